use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    routing::{MethodFilter, MethodRouter, on},
};
use bytes::Bytes;
use http::StatusCode;
use tower_webhook::{Verified, WebhookLayer, testing::Gate};

pub(crate) enum Step {
    Answer(u16),
    Wait(Gate, u16),
    Panic,
}

/// A handler that follows a script, then answers 200, and keeps what it was given.
#[derive(Clone, Default)]
pub(crate) struct Handler {
    script: Arc<Mutex<VecDeque<Step>>>,
    seen: Arc<Mutex<Vec<(Verified, Bytes)>>>,
}

impl Handler {
    pub(crate) fn then(self, step: Step) -> Self {
        self.script.lock().unwrap().push_back(step);
        self
    }

    pub(crate) fn route(&self) -> MethodRouter {
        let handler = self.clone();
        on(
            MethodFilter::POST.or(MethodFilter::GET),
            async move |verified: Verified, body: Bytes| {
                handler.seen.lock().unwrap().push((verified, body));
                let step = handler.script.lock().unwrap().pop_front();
                let status = match step.unwrap_or(Step::Answer(200)) {
                    Step::Answer(status) => status,
                    Step::Wait(gate, status) => {
                        gate.pass().await;
                        status
                    }
                    Step::Panic => std::panic::resume_unwind(Box::new("the handler's own panic")),
                };
                (StatusCode::from_u16(status).unwrap(), "from the handler")
            },
        )
    }

    pub(crate) fn at(&self, route: &str, layer: &WebhookLayer) -> Router {
        Router::new().route(route, self.route().route_layer(layer.clone()))
    }

    pub(crate) fn behind(&self, layer: &WebhookLayer) -> Router {
        self.at("/hook", layer)
    }

    pub(crate) fn runs(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub(crate) fn last(&self) -> (Verified, Bytes) {
        self.seen.lock().unwrap().last().expect("the handler never ran").clone()
    }
}

/// A handler that always succeeds, at `/hook`.
pub(crate) fn app(layer: &WebhookLayer) -> (Router, Handler) {
    let handler = Handler::default();
    (handler.behind(layer), handler)
}

/// As [`app`], with a first run that waits at the gate and then answers `status`.
pub(crate) fn gated_app(layer: &WebhookLayer, status: u16) -> (Router, Handler, Gate) {
    let gate = Gate::default();
    let handler = Handler::default().then(Step::Wait(gate.clone(), status));
    (handler.behind(layer), handler, gate)
}
