//! Sends a stored delivery down the user's service, and waits for the layer inside it to judge it.

use std::{
    future::poll_fn,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode, Uri, Version};
use http_body::Body;
use tower_service::Service;
use tracing::Instrument;

use super::{
    WorkerRequest, span,
    worker_request::{Judged, how_to_declare_a_move},
};
use crate::{
    error::{BoxError, ConfigError},
    inbox::{Inbox, StoredDelivery, Workers},
    layer::{RequestBody, WebhookLayer, grpc, moves::Move},
    queue::{Failure, Retry, Verdict},
    util::{sync::lock, time::within},
};

impl WebhookLayer {
    /// Workers that run this endpoint's stored events through `service`.
    ///
    /// Give them the router or service that you serve, with this layer in it: each event comes with
    /// its method, path, headers and body, and the layer lets it through. An axum router must
    /// have had its `with_state`.
    ///
    /// The layer judges the handler's own reply. Middleware outside it cannot change that verdict,
    /// and if such middleware gives up on the request, the handler still finishes.
    ///
    /// Each attempt runs in a [span](crate::manual::on_call#spans) that names its event.
    ///
    /// # Errors
    ///
    /// If the layer has no [inbox](crate::WebhookBuilder::inbox).
    pub fn workers<S, Out>(&self, service: S) -> Result<Workers, ConfigError>
    where
        S: Service<Request<RequestBody>, Response = Response<Out>> + Clone + Send + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
        Out: Body<Data = Bytes> + Send + 'static,
        Out::Error: Into<BoxError>,
    {
        let intake = self.endpoint.intake.as_ref().ok_or_else(|| {
            ConfigError::setting("workers need an inbox; build the layer with .inbox(name, store)")
        })?;
        intake.queue.health.share_drop_warning(self.endpoint.dedup.drop_warning());
        // The lock is there because tonic's services are not `Sync`.
        let service = Mutex::new(service);
        let (endpoint, moves) = (intake.queue.name().clone(), self.endpoint.keying.moves.clone());
        let deliver = move |mut delivery: StoredDelivery| {
            follow_moves(&mut delivery, &moves);
            let span = span::of_attempt(&endpoint, &delivery.verified);
            deliver(lock(&service).clone(), endpoint.clone(), delivery).instrument(span).boxed()
        };
        Ok(Workers::new(intake, Box::new(deliver)))
    }

    /// This endpoint's stored events, if it has an [inbox](crate::WebhookBuilder::inbox).
    pub fn inbox(&self) -> Option<&Inbox> {
        self.endpoint.intake.as_ref().map(|intake| &intake.inbox)
    }
}

/// Redirects a delivery that was received on a route that has since moved.
fn follow_moves(delivery: &mut StoredDelivery, moves: &[Move]) {
    let uri = delivery.request.uri();
    let moved = moves.iter().find_map(|moved| {
        let (route, mut target) = moved.forward(delivery.route.as_deref(), uri.path())?;
        target.extend(uri.query().into_iter().flat_map(|query| ["?", query]));
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = Some(target.parse().ok()?);
        Some((route, Uri::from_parts(parts).ok()?))
    });
    if let Some((route, uri)) = moved {
        (delivery.route, delivery.nest, *delivery.request.uri_mut()) = (route, None, uri);
    }
}

async fn deliver<S, Out>(mut service: S, endpoint: Arc<str>, delivery: StoredDelivery) -> Verdict
where
    S: Service<Request<RequestBody>, Response = Response<Out>, Error: Into<BoxError>>,
{
    let (deadline, route) = (delivery.deadline, delivery.route.clone());
    let (mut request, judgement) = WorkerRequest::wrap(endpoint, delivery);
    // A `GrpcWebLayer` outside has turned a gRPC-Web call into gRPC before it was stored, and lets
    // that through only as HTTP/2. The layer gives the handler the stored version back.
    if grpc::is_grpc(request.headers()) {
        *request.version_mut() = Version::HTTP_2;
    }
    // The block drops the service's future before the wait below, which detaches a running handler.
    let outer = {
        let call = async {
            let message = |error: S::Error| error.into().to_string();
            poll_fn(|cx| service.poll_ready(cx)).await.map_err(message)?;
            service.call(request).await.map(|reply| reply.status()).map_err(message)
        };
        within(|| deadline, pin!(AssertUnwindSafe(call).catch_unwind())).await
    };
    match (judgement.wait(deadline).await, outer) {
        (Some(Judged::Verdict(verdict)), _) => verdict,
        (_, Some(Ok(Err(message)))) => {
            Verdict::Failed(Failure::new("the service failed").quoting(message))
        }
        (Some(Judged::ServiceError), _) => Verdict::Failed(Failure::new("the service failed")),
        (None, Some(Ok(Ok(status)))) => Verdict::Failed(never_reached(status, route)),
        (None, Some(Err(panic))) => Verdict::Failed(Failure::of_panic(&*panic)),
        (None, None) => Verdict::TimedOut,
    }
}

/// The failure of an attempt that something other than the layer answered.
fn never_reached(status: StatusCode, route: Option<String>) -> Failure {
    let failure = Failure::new(format!(
        "{status}, without meeting the layer; the workers need the router that has it. {}",
        how_to_declare_a_move(route.as_deref())
    ));
    // Some other handler has answered with success, and must not get the event again.
    if status.is_success() { failure.retry(Retry::Never) } else { failure }
}
