//! A receiver that keeps what it gets, and an outbox that may reach it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, response::IntoResponse};
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tokio::{net::TcpListener, time::sleep};
use tower_webhook::{
    outbox::{Message, Outbox, OutboxBuilder},
    store::{SqlDatabase, SqlStore},
};

pub(crate) const KEY: &str = "whsec_dGhlIGtleSBvZiB0aGUgdGVzdHMnIG91dGJveGVz";

#[derive(Clone)]
pub(crate) struct Received {
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

#[derive(Clone)]
pub(crate) struct Receiver {
    pub(crate) url: String,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Received {
    pub(crate) fn id(&self) -> &str {
        self.headers["webhook-id"].to_str().unwrap()
    }
}

impl Receiver {
    pub(crate) async fn accepting() -> Self {
        Self::answering(|_| async { StatusCode::NO_CONTENT }).await
    }

    pub(crate) async fn answering<F: Future<Output: IntoResponse> + Send + 'static>(
        answer: impl Fn(Received) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let receiver = Self { url, received: Arc::default() };
        let received = receiver.received.clone();
        let handle = move |headers, body| {
            let request = Received { headers, body };
            received.lock().unwrap().push(request.clone());
            answer(request)
        };
        let app = Router::new().fallback(handle).layer(axum::extract::DefaultBodyLimit::disable());
        tokio::spawn(axum::serve(listener, app).into_future());
        receiver
    }

    pub(crate) fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    /// The id of each request, in the order of their arrival.
    pub(crate) fn ids(&self) -> Vec<String> {
        self.received().iter().map(|request| request.id().into()).collect()
    }
}

/// An outbox that may send to loopback, and makes no retries.
pub(crate) fn builder<DB: SqlDatabase>(store: &SqlStore<DB>) -> OutboxBuilder {
    Outbox::builder(store, KEY).allow_http().allow_network("127.0.0.1").retries([])
}

pub(crate) fn message(id: &str) -> Message {
    Message::exact("invoice.paid", "{}").id(id)
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if holds().await {
            return;
        }
        sleep(Duration::from_millis(10)).await;
    }
    panic!("never saw that {what}");
}
