//! How the layer knows a worker's request, runs its handler and reports back.
//!
//! The verdict travels beside the response and not in it, so outer middleware cannot change it.

use std::{
    pin::pin,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode, Version, request::Parts};
use http_body::Body;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout, timeout_at},
};
use tracing::{Instrument, Span};

use super::reply::Reply;
use crate::{
    attempt::{self, Ended},
    dedup::Detach,
    error::BoxError,
    inbox::StoredDelivery,
    layer::{
        RequestBody, ResponseBody,
        body::for_handler,
        handler::{self, Inner, NoSuccess},
        moves::fixed_text,
        response::LayerResponse,
    },
    queue::{Failure, Verdict},
    util::{route::Route, sync::lock},
    verify::Verified,
};

/// How long after its deadline a handler's verdict may take to arrive.
const VERDICT_GRACE: Duration = Duration::from_secs(2);

/// The extension that marks a worker's request. No request from outside can have it, because
/// extensions do not travel over the network and no other crate can name this type.
#[derive(Clone)]
pub(in crate::layer) struct WorkerRequest(Arc<Shared>);

struct Shared {
    endpoint: Arc<str>,
    /// The template of the route that must get the request, if the layer saw one when it arrived.
    route: Option<String>,
    /// Or else the prefix of the nested service that must get it, if it arrived at one.
    nest: Option<String>,
    /// The attempt's span.
    span: Span,
    /// Taken by the first of: the layer that runs it, and the worker that gives up waiting for that.
    handover: Mutex<Option<Handover>>,
}

/// What the layer needs to run the attempt.
struct Handover {
    verified: Verified,
    headers: HeaderMap,
    version: Version,
    deadline: Instant,
    verdict: oneshot::Sender<Judged>,
}

/// What the layer found.
pub(super) enum Judged {
    Verdict(Verdict),
    /// The inner service gave an error. The layer cannot print one, so it passes it on to the worker.
    ServiceError,
}

/// The worker's end: it yields the verdict of the layer.
pub(super) struct Judgement {
    shared: Weak<Shared>,
    verdict: oneshot::Receiver<Judged>,
}

impl WorkerRequest {
    /// The marked request for a stored delivery, and the means to wait for its verdict.
    pub(super) fn wrap(
        endpoint: Arc<str>,
        delivery: StoredDelivery,
    ) -> (Request<RequestBody>, Judgement) {
        let StoredDelivery { request, verified, route, nest, deadline } = delivery;
        let (sender, verdict) = oneshot::channel();
        let (headers, version) = (request.headers().clone(), request.version());
        let handover =
            Mutex::new(Some(Handover { verified, headers, version, deadline, verdict: sender }));
        let shared = Arc::new(Shared { endpoint, route, nest, span: Span::current(), handover });
        let judgement = Judgement { shared: Arc::downgrade(&shared), verdict };
        let mut request = request.map(RequestBody::from);
        request.extensions_mut().insert(Self(shared));
        (request, judgement)
    }

    /// The mark, if this endpoint's workers sent the request.
    pub(in crate::layer) fn of(parts: &Parts, endpoint: &str) -> Option<Self> {
        parts.extensions.get().filter(|Self(shared)| *shared.endpoint == *endpoint).cloned()
    }

    /// Runs the handler of a request that has been verified and claimed already.
    pub(in crate::layer) async fn dispatch<S: Inner<Out>, Out>(
        self,
        mut inner: S,
        mut parts: Parts,
    ) -> Result<LayerResponse<Out>, S::Error>
    where
        Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        // If the event's route is gone, another route or the fallback may have taken its path.
        if !self.0.belongs_on(&Route::of(&parts)) {
            return Ok(empty(StatusCode::NOT_FOUND));
        }
        // Where the layer stands twice on one route, the outer one has begun the attempt.
        if parts.extensions.get::<Begun>().is_some()
            && let Some(verified) = parts.extensions.remove::<Verified>()
        {
            handler::ready(&mut inner).await?;
            return Ok(inner.call(for_handler(parts, verified)).await?.map(ResponseBody::streamed));
        }
        // Middleware has sent the request a second time, or the worker has stopped waiting for it.
        let Some(handover) = lock(&self.0.handover).take() else {
            return Ok(empty(StatusCode::SERVICE_UNAVAILABLE));
        };
        // Middleware that moves the request to another task leaves the attempt's span behind.
        let span = if Span::current().is_none() { self.0.span.clone() } else { Span::none() };
        // Detached, so that the handler finishes though middleware, such as a timeout, drops the request.
        Detach::new(handover.run(inner, parts).instrument(span)).await
    }
}

impl Shared {
    fn belongs_on(&self, route: &Route<'_>) -> bool {
        let is_in_nest = |nest: &String| {
            let depth = nest.matches('/').count();
            let prefix = route
                .template
                .match_indices('/')
                .nth(depth)
                .map_or(route.template, |(end, _)| &route.template[..end]);
            is_same_route(nest, prefix)
        };
        self.route.as_ref().is_none_or(|template| is_same_route(template, route.matched))
            && self.nest.as_ref().is_none_or(is_in_nest)
    }
}

/// Marks a worker's request that has passed the layer.
#[derive(Clone)]
struct Begun;

impl Handover {
    async fn run<S: Inner<Out>, Out>(
        self,
        mut inner: S,
        mut parts: Parts,
    ) -> Result<LayerResponse<Out>, S::Error>
    where
        Out: Body<Data = Bytes, Error: Into<BoxError>>,
    {
        let Self { verified, headers, version, deadline, verdict: worker } = self;
        // The head was stored after outer middleware had been over it, and has now been through that
        // middleware again. The stored values are the ones that the handler would have got inline.
        if parts.headers != headers {
            parts.headers.extend(headers);
        }
        parts.version = version;
        parts.extensions.insert(Begun);
        let sees_route = !Route::of(&parts).matched.is_empty();
        let mut request = for_handler(parts, verified.clone());
        let ended = {
            let work = pin!(async {
                handler::ready(&mut inner).await.map_err(NoSuccess::Error)?;
                handler::call(&mut inner, &mut request).await
            });
            attempt::run(verified.attempt_state.as_deref(), || deadline, work).await
        };

        let failed = |failure, status| (Verdict::Failed(failure), empty(status));
        let (verdict, response) = match ended {
            Ended::Succeeded(response) => {
                let reply = Reply::read(response).await;
                (reply.verdict_of_success(&verified.compiled().scheme), reply.into_response())
            }
            Ended::Failed(NoSuccess::Reply(response)) => {
                // Where the router is inside the layer, a route that has moved shows only as its 404.
                let may_have_moved = !sees_route && response.status() == StatusCode::NOT_FOUND;
                let reply = Reply::read(*response).await;
                let mut failure = reply.failure();
                if may_have_moved {
                    failure.cause = format!("{}. {}", failure.cause, how_to_declare_a_move(None));
                }
                (Verdict::Failed(failure), reply.into_response())
            }
            Ended::Failed(NoSuccess::Unhandled) => (Verdict::Unhandled, empty(StatusCode::OK)),
            Ended::Failed(NoSuccess::Error(error)) => {
                let _ = worker.send(Judged::ServiceError);
                return Err(error);
            }
            Ended::Uncommitted(_) => failed(
                Failure::new("the handler answered without committing its transaction"),
                StatusCode::SERVICE_UNAVAILABLE,
            ),
            Ended::Panicked(panic) => {
                failed(Failure::of_panic(&*panic), StatusCode::INTERNAL_SERVER_ERROR)
            }
            Ended::TimedOut => (Verdict::TimedOut, empty(StatusCode::SERVICE_UNAVAILABLE)),
        };
        let _ = worker.send(Judged::Verdict(verdict));
        Ok(response)
    }
}

impl Judgement {
    /// The layer's verdict, or `None` if the request did not reach the layer and now never will.
    pub(super) async fn wait(mut self, deadline: Instant) -> Option<Judged> {
        // Middleware may have answered already and still hold the request, as a buffer does.
        if let Ok(verdict) = timeout_at(deadline, &mut self.verdict).await {
            return verdict.ok();
        }
        if self.shared.upgrade().is_some_and(|shared| lock(&shared.handover).take().is_some()) {
            return None;
        }
        timeout(VERDICT_GRACE, self.verdict)
            .await
            .map_or(Some(Judged::Verdict(Verdict::TimedOut)), Result::ok)
    }
}

/// The advice for an event that could not be delivered to `route`, where it was received.
pub(super) fn how_to_declare_a_move(route: Option<&str>) -> String {
    let old = route.map_or("old".into(), |route| format!("{route:?}"));
    format!(
        "If the event's route has moved, declare that with .moved_route({old}, new), ending both \
         with /{{*rest}} for a prefix or a nested service, and replay the event"
    )
}

fn empty<B>(status: StatusCode) -> LayerResponse<B> {
    let mut response = LayerResponse::default();
    *response.status_mut() = status;
    response
}

/// Whether two templates match the same paths, whatever their parameters are named.
fn is_same_route(one: &str, other: &str) -> bool {
    fixed_text(one).eq(fixed_text(other))
}
