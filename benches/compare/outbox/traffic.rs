//! A receiver on loopback, and publishers that keep it busy. `benches/webhooksmith` uses this file too.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use bytes::Bytes;
use tokio::{
    net::TcpSocket,
    sync::{Semaphore, watch},
    task::JoinSet,
};
use tower_webhook::{
    outbox::{Message, Outbox, OutboxBuilder},
    store::{SqlDatabase, SqlStore},
};

pub(crate) const PUBLISHERS: usize = 64;
pub(crate) const EVENT_TYPE: &str = "invoice.paid";
const KEY: &str = "whsec_dGhlIGtleSBvZiB0aGUgYmVuY2htYXJrcycgb3V0Ym94";

/// It answers 503 at `/dead`, and nothing at `/flaky` while it hangs. Any other request is an arrival.
pub(crate) struct Receiver {
    pub(crate) port: u16,
    #[allow(dead_code, reason = "the comparison with webhooksmith never hangs")]
    pub(crate) hangs: watch::Sender<bool>,
    arrivals: Arc<Semaphore>,
}

impl Receiver {
    pub(crate) fn start() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let port = socket.local_addr().unwrap().port();
        let (arrivals, hangs) = (Arc::new(Semaphore::new(0)), watch::Sender::new(false));
        let receiver = Self { port, hangs: hangs.clone(), arrivals: arrivals.clone() };
        let handle = async move |uri: Uri, _: Bytes| {
            match uri.path() {
                "/dead" => return StatusCode::SERVICE_UNAVAILABLE,
                "/flaky" if *hangs.borrow() => {
                    drop(hangs.subscribe().wait_for(|hangs| !hangs).await);
                    return StatusCode::SERVICE_UNAVAILABLE;
                }
                _ => arrivals.add_permits(1),
            }
            StatusCode::NO_CONTENT
        };
        let app = Router::new().fallback(handle);
        tokio::spawn(axum::serve(socket.listen(4096).unwrap(), app).into_future());
        receiver
    }

    pub(crate) fn url(&self, host: &str, path: &str) -> String {
        format!("http://{host}:{}{path}", self.port)
    }

    pub(crate) async fn arrivals(&self, count: usize) {
        self.arrivals.acquire_many(count as u32).await.unwrap().forget();
    }

    /// The time from the first publish to the last of `arrivals`. `publish` gets each message's number.
    pub(crate) async fn time<F: Future<Output = ()> + Send>(
        &self,
        messages: usize,
        arrivals: usize,
        publish: impl Fn(usize) -> F + Clone + Send + 'static,
    ) -> Duration {
        self.arrivals.forget_permits(usize::MAX);
        let start = Instant::now();
        let publishers = JoinSet::from_iter((0..PUBLISHERS).map(|first| {
            let publish = publish.clone();
            async move {
                for number in (first..messages).step_by(PUBLISHERS) {
                    publish(number).await;
                }
            }
        }));
        publishers.join_all().await;
        self.arrivals(arrivals).await;
        start.elapsed()
    }
}

/// The default settings, and the exceptions that loopback needs.
pub(crate) fn builder<DB: SqlDatabase>(store: &SqlStore<DB>) -> OutboxBuilder {
    Outbox::builder(store, KEY).allow_http().allow_network("127.0.0.1")
}

/// 1 KiB of JSON.
pub(crate) fn body(number: usize) -> String {
    format!(r#"{{"invoice":"{}"}}"#, format!("{number:010}").repeat(101))
}

pub(crate) fn message(number: usize) -> Message {
    Message::exact(EVENT_TYPE, body(number))
}

/// Publishes one message in a transaction of its own.
pub(crate) async fn publish_in<DB: SqlDatabase>(
    outbox: Outbox,
    store: SqlStore<DB>,
    number: usize,
) {
    let mut transaction = store.pool().begin().await.unwrap();
    outbox.publish_in(&mut transaction, message(number)).await.unwrap();
    transaction.commit().await.unwrap();
}
