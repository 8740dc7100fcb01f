//! A real axum server on loopback, with the layer and without. It has one core, and the client the other.

use std::{
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use axum::{Router, routing::post};
use bytes::Bytes;
use futures_util::future::join_all;
use http::Request;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};
use tower_webhook::{WebhookLayer, scheme};

use crate::{
    inputs::SECRET,
    layer::{new_events, runtime},
    report::{Goal, Report},
    timing::{Contender, race_for},
};

const CONNECTIONS: usize = 64;

pub(crate) fn run(report: &mut Report) {
    let route = post(async |body: Bytes| drop(body));
    let guarded = route.clone().route_layer(WebhookLayer::new(scheme::standard(), SECRET).unwrap());
    let (runtime, mut latencies) = (&runtime(), [Vec::new(), Vec::new()]);
    let [with, without] = latencies.each_mut();
    let clients = [(guarded, with), (route, without)].map(|(route, latencies)| {
        client(runtime, serve(Router::new().route("/webhooks", route)), latencies)
    });
    let [ours, bare] = race_for(41, Duration::from_millis(50), clients);
    report.add(
        "axum on loopback, 1 KiB, 64 connections / no layer",
        &ours,
        &bare,
        Goal::Speedup(Some(0.85)),
    );
    let [ours, bare] = latencies.map(|mut latencies| {
        latencies.sort();
        latencies[latencies.len() * 99 / 100].as_secs_f64() * 1e6
    });
    report.add_figures("axum on loopback, p99 in µs / no layer", ours, bare, Goal::Cost(None));
}

fn serve(app: Router) -> SocketAddr {
    let runtime = runtime();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        runtime.block_on(axum::serve(listener, app.into_make_service()).into_future())
    });
    address
}

/// It writes bytes that were made beforehand, so that it is the server that sets the pace.
fn client<'a>(
    runtime: &'a Runtime,
    address: SocketAddr,
    latencies: &'a mut Vec<Duration>,
) -> Contender<'a> {
    let connect = async |_| TcpStream::connect(address).await.unwrap();
    let mut connections = runtime.block_on(join_all((0..CONNECTIONS).map(connect)));
    let mut next = new_events(1 << 10, 4);
    Box::new(move |times| {
        let requests = Vec::from_iter((0..times).map(|_| on_the_wire(&next())));
        let start = Instant::now();
        let shares = connections.iter_mut().zip(requests.chunks(times.div_ceil(CONNECTIONS)));
        let waits = runtime.block_on(join_all(shares.map(async |(connection, requests)| {
            let (mut waits, mut reply) = (Vec::new(), [0; 256]);
            for request in requests {
                let sent = Instant::now();
                connection.write_all(request).await.unwrap();
                let length = connection.read(&mut reply).await.unwrap();
                assert!(
                    reply.starts_with(b"HTTP/1.1 200") && reply[..length].ends_with(b"\r\n\r\n")
                );
                waits.push(sent.elapsed());
            }
            waits
        })));
        let took = start.elapsed();
        latencies.extend(waits.concat());
        took
    })
}

fn on_the_wire(request: &Request<Bytes>) -> Vec<u8> {
    let lines = request
        .headers()
        .iter()
        .map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()));
    [
        format!("POST /webhooks HTTP/1.1\r\n{}\r\n", String::from_iter(lines)).as_bytes(),
        request.body(),
    ]
    .concat()
}
