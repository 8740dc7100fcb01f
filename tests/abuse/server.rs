//! An axum server that counts what comes in and how it ends.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn},
    routing::{MethodRouter, post},
};
use tokio::{net::TcpListener, time::sleep};
use tower_webhook::{Outcome, OutcomeKind, Verified, scheme::Scheme, testing};

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Default)]
struct Tally {
    arrived: usize,
    ended: HashMap<OutcomeKind, usize>,
}

pub(crate) fn accept() -> MethodRouter {
    post(async |_: Verified| ())
}

pub(crate) fn guarded(scheme: Scheme, handler: MethodRouter) -> MethodRouter {
    handler.route_layer(testing::builder(scheme).build().unwrap())
}

impl Server {
    pub(crate) async fn start(app: Router) -> Self {
        let tally = Arc::new(Mutex::new(Tally::default()));
        let counted = tally.clone();
        let app = app.layer(from_fn(move |request: Request, next: Next| {
            let tally = counted.clone();
            async move {
                tally.lock().unwrap().arrived += 1;
                let response = next.run(request).await;
                let kind = response.extensions().get::<Outcome>().unwrap().kind();
                *tally.lock().unwrap().ended.entry(kind).or_default() += 1;
                response
            }
        }));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app).into_future());
        Self { address, tally }
    }

    pub(crate) fn arrived(&self) -> usize {
        self.tally.lock().unwrap().arrived
    }

    /// Counted here, since a client that is still sending may see a reset and not its answer.
    pub(crate) fn ended(&self, kind: OutcomeKind) -> usize {
        self.tally.lock().unwrap().ended.get(&kind).copied().unwrap_or_default()
    }
}

pub(crate) async fn until(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..2_000 {
        if holds() {
            return;
        }
        sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting until {what}");
}
