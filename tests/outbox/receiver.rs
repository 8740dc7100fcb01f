//! A customer's server, on loopback, that keeps what it gets.

use std::{
    future::ready,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, Ordering::SeqCst},
    },
    time::Instant,
};

use axum::{
    Router,
    extract::{ConnectInfo, DefaultBodyLimit},
    response::IntoResponse,
};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri};
use tokio::net::TcpListener;
use tower_webhook::{outbox::EndpointConfig, testing::Gate};

use crate::support::eventually;

#[derive(Clone)]
pub(crate) struct Received {
    pub(crate) uri: Uri,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) peer: SocketAddr,
    pub(crate) at: Instant,
}

#[derive(Clone)]
pub(crate) struct Receiver {
    pub(crate) address: SocketAddr,
    pub(crate) url: String,
    status: Arc<AtomicU16>,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Received {
    pub(crate) fn id(&self) -> &str {
        self.header("webhook-id")
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

impl Receiver {
    pub(crate) async fn accepting() -> Self {
        Self::with_status(204).await
    }

    pub(crate) async fn with_status(first: u16) -> Self {
        let status = Arc::new(AtomicU16::new(first));
        let current = status.clone();
        let answer = move |_| ready(StatusCode::from_u16(current.load(SeqCst)).unwrap());
        Self { status, ..Self::answering(answer).await }
    }

    /// Accepts each request once the gate is open.
    pub(crate) async fn gated() -> (Self, Gate) {
        let gate = Gate::default();
        let waiting = gate.clone();
        let answer = move |_| {
            let gate = waiting.clone();
            async move { gate.pass().await }
        };
        (Self::answering(answer).await, gate)
    }

    pub(crate) async fn answering<F: Future<Output: IntoResponse> + Send + 'static>(
        answer: impl Fn(Received) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("http://{address}/hook");
        let receiver = Self { address, url, status: Arc::default(), received: Arc::default() };
        let received = receiver.received.clone();
        let handle = move |ConnectInfo(peer), uri, headers, body| {
            let request = Received { uri, headers, body, peer, at: Instant::now() };
            received.lock().unwrap().push(request.clone());
            answer(request)
        };
        let app = Router::new().fallback(handle).layer(DefaultBodyLimit::disable());
        let app = app.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, app).into_future());
        receiver
    }

    /// Changes the answer of one that was made [`with_status`](Self::with_status).
    pub(crate) fn set_status(&self, status: u16) {
        self.status.store(status, SeqCst);
    }

    pub(crate) fn config(&self) -> EndpointConfig {
        EndpointConfig::new(&self.url)
    }

    pub(crate) fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    pub(crate) fn count(&self) -> usize {
        self.received.lock().unwrap().len()
    }

    pub(crate) fn last(&self) -> Received {
        self.received().pop().unwrap()
    }

    /// The id of each request, in the order of their arrival.
    pub(crate) fn ids(&self) -> Vec<String> {
        self.received().iter().map(|request| request.id().into()).collect()
    }

    pub(crate) fn sorted_ids(&self) -> Vec<String> {
        let mut ids = self.ids();
        ids.sort();
        ids
    }

    pub(crate) async fn until(&self, count: usize) {
        eventually(&format!("{count} requests came"), async || self.count() >= count).await;
    }
}
