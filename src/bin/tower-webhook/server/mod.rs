//! Serves HTTP/1.1 until a signal comes, then finishes the requests that have begun.

mod connections;

use std::{
    convert::Infallible,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use axum::{Router, response::Response, serve::Listener};
use http::{HeaderValue, Request, header::CONNECTION};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_service::Service;

use self::connections::{Connections, Slot, Upload};

/// The size of a connection's read buffer, and so of a request's head. The layer's bound on memory
/// does not count these buffers, which hyper would let grow to 400 kB each.
const MAX_BUFFER: usize = 64 << 10;

pub(crate) struct Limits {
    pub(crate) max_connections: usize,
    /// How long to wait for open requests after the signal, since a client may never read its response.
    pub(crate) shutdown_timeout: Duration,
}

/// Serves `app` until `stop` is cancelled and the requests that have begun are answered.
///
/// `axum::serve` would not do: it bounds neither its connections nor the wait for a request's head.
pub(crate) async fn serve(
    mut listener: TcpListener,
    app: Router,
    stop: &CancellationToken,
    limits: Limits,
) {
    let (mut connections, tasks) = (Connections::new(limits.max_connections), TaskTracker::new());
    let accepting = async {
        loop {
            let (stream, _) = Listener::accept(&mut listener).await;
            let (slot, app, stop) = (connections.admit().await, app.clone(), stop.clone());
            tasks.spawn(async move {
                // The connection is polled first, so that a request that has arrived is not lost.
                tokio::select! {
                    biased;
                    () = connection(stream, &app, &slot, &stop) => {}
                    () = slot.evicted() => {}
                }
            });
        }
    };
    stop.run_until_cancelled(accepting).await;
    drop(listener);
    tasks.close();
    let _ = timeout(limits.shutdown_timeout, tasks.wait()).await;
}

async fn connection(stream: TcpStream, app: &Router, slot: &Slot, stop: &CancellationToken) {
    // A forwarded response goes out in pieces, which Nagle's algorithm would delay.
    let _ = stream.set_nodelay(true);
    let has_begun = AtomicBool::new(false);
    let service = service_fn(|request| {
        has_begun.store(true, Ordering::Relaxed);
        respond(app.clone(), slot, request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).max_buf_size(MAX_BUFFER);
    let mut served = pin!(http.serve_connection(TokioIo::new(stream), service));
    // A connection that has had no request is dropped at once, because hyper's graceful shutdown
    // would wait for the rest of its first head.
    if stop.run_until_cancelled(&mut served).await.is_none() && has_begun.load(Ordering::Relaxed) {
        served.as_mut().graceful_shutdown();
        let _ = served.await;
    }
}

async fn respond(
    mut app: Router,
    slot: &Slot,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    slot.activity.set_busy();
    let mut response =
        app.call(request.map(|body| Upload::new(body, slot.activity.clone()))).await?;
    slot.activity.set_idle(Instant::now());
    // Clients that send request after request are never idle, so they give way here.
    if slot.is_wanted() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}
