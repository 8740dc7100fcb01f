//! How long a quiet tenant's event waits while another tenant floods the endpoint.

use std::time::{Duration, Instant};

use http::Request;
use http_body_util::Full;
use tokio::{sync::mpsc::unbounded_channel, time::sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_webhook::{RequestBody, WebhookLayer, scheme};

use super::{
    database::{Events, Kind},
    traffic::{TENANT, deliveries, with_tenants},
};
use crate::{
    layer::{handle, runtime},
    report::{Goal, Report},
    timing::Times,
};

const FLOOD: u64 = 100_000;
/// More than the workers drain while the waits are timed.
const SPARE: u64 = 40_000;
const QUIET: &str = "quiet";

pub(crate) fn run(report: &mut Report) {
    for kind in Kind::ALL {
        // One after the other, since a flood would also slow a baseline that ran beside it.
        let alone = waits(kind, None);
        for (handlers, time) in [("instant", 0), ("100 ms", 100)] {
            let beside = waits(kind, Some(Duration::from_millis(time)));
            let row = format!("a quiet tenant's wait, beside 100,000 {handlers} events / alone");
            report.add(&kind.row(&row), &beside, &alone, Goal::Cost(Some(10.0)));
        }
    }
}

/// From a request's arrival to its handler's start. `flood` is the time that each of the flood's events takes.
fn waits(kind: Kind, flood: Option<Duration>) -> Times {
    let runtime = &runtime();
    let _context = runtime.enter();
    let database = kind.start(runtime);
    if flood.is_some() {
        database.fill(runtime, Events { tenant: "'loud'", ..Events::pending(FLOOD + SPARE) });
    }
    let builder = with_tenants(WebhookLayer::builder(scheme::standard()));
    let layer = database.as_inbox_of(builder).build().unwrap();
    let (began, mut beginnings) = unbounded_channel();
    let service = layer.layer(service_fn(move |request: Request<RequestBody>| {
        let began = began.clone();
        async move {
            match flood {
                _ if request.headers()[TENANT] == QUIET => began.send(Instant::now()).unwrap(),
                Some(time) if !time.is_zero() => sleep(time).await,
                _ => {}
            }
            handle(request).await
        }
    }));
    runtime.block_on(async {
        layer.workers(service.clone()).unwrap().start().unwrap();
        let (mut next, mut waits) = (deliveries(1 << 10), Vec::new());
        sleep(Duration::from_millis(500)).await;
        for _ in 0..61 {
            sleep(Duration::from_millis(fastrand::u64(20..40))).await;
            let mut request = next().map(Full::new);
            request.headers_mut().insert(TENANT, QUIET.parse().unwrap());
            let arrived = Instant::now();
            assert!(service.clone().oneshot(request).await.unwrap().status().is_success());
            waits.push(beginnings.recv().await.unwrap() - arrived);
        }
        let counts = layer.inbox().unwrap().counts().await.unwrap();
        assert!(flood.is_none() || (counts.pending >= FLOOD && counts.done > 200), "{counts:?}");
        layer.shutdown().await.unwrap();
        Times::from_iter(waits)
    })
}
