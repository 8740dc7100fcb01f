use std::sync::{Arc, Mutex};

use axum::Router;
use bytes::Bytes;
use http::{Request, StatusCode, request::Parts};
use tokio::{net::TcpListener, runtime::Runtime};
use tower_webhook::testing::Gate;

use crate::servers::wait_until;

/// A server that answers with a list of statuses and then with 200, and keeps what it was sent.
pub(crate) struct Target {
    pub(crate) url: String,
    pub(crate) gate: Gate,
    seen: Arc<Mutex<Vec<Request<Bytes>>>>,
    _runtime: Runtime,
}

impl Target {
    pub(crate) fn answering(statuses: &'static [u16]) -> Self {
        let target = Self::gated(statuses);
        target.gate.open();
        target
    }

    /// It answers only once its gate is open.
    pub(crate) fn gated(statuses: &'static [u16]) -> Self {
        let (gate, seen) = (Gate::default(), Arc::new(Mutex::new(Vec::new())));
        let shared = (gate.clone(), seen.clone());
        let app = Router::new().fallback(async move |parts: Parts, body: Bytes| {
            let (gate, seen) = shared;
            let status = {
                let mut seen = seen.lock().unwrap();
                seen.push(Request::from_parts(parts, body));
                statuses.get(seen.len() - 1).copied().unwrap_or(200)
            };
            gate.pass().await;
            let headers = [("location", "/moved"), ("keep-alive", "timeout=5"), ("x-target", "1")];
            (StatusCode::from_u16(status).unwrap(), headers, "from the \x1b[2Jtarget")
        });
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/target", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, app).into_future());
        Self { url, gate, seen, _runtime: runtime }
    }

    pub(crate) fn seen(&self) -> Vec<Request<Bytes>> {
        self.seen.lock().unwrap().clone()
    }

    /// Every value of this header, over all the requests so far.
    pub(crate) fn header(&self, name: &str) -> Vec<String> {
        let seen = self.seen();
        let values = seen.iter().flat_map(|request| request.headers().get_all(name));
        values.map(|value| value.to_str().unwrap().into()).collect()
    }

    pub(crate) fn bodies(&self) -> Vec<String> {
        self.seen().iter().map(|request| String::from_utf8_lossy(request.body()).into()).collect()
    }

    pub(crate) fn wait_for(&self, requests: usize) {
        wait_until("the target has its requests", || self.seen().len() >= requests);
    }
}
