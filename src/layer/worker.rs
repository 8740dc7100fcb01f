//! How the inbox's workers call a service, and how the layer knows them.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use axum::extract::MatchedPath;
use bytes::Bytes;
use futures_util::FutureExt;
use http::{
    HeaderMap, Request, Response, StatusCode, header::RETRY_AFTER, request::Parts, response,
};
use http_body::Body;
use http_body_util::BodyExt;
use tower_service::Service;

use super::{
    RequestBody, ResponseBody, Unhandled, WebhookLayer,
    answer::{Answer, judge},
    body::for_handler,
    grpc,
};
use crate::{
    error::{BoxError, ConfigError},
    inbox::{Delivery, Failure, Handled, Inbox, Retry, SHOULD_RETRY, Workers},
    lock::lock,
    verify::Verified,
};

/// Enough of a failing reply to tell what went wrong.
const QUOTED_BYTES: usize = 1024;

/// Marks a worker's request. No request from outside has extensions, and no other crate this type.
#[derive(Clone)]
pub(super) struct FromWorker(Arc<Errand>);

struct Errand {
    endpoint: Arc<str>,
    verified: Verified,
    had_route: bool,
    met_the_layer: AtomicBool,
}

impl FromWorker {
    /// The mark, if this endpoint's workers sent the request.
    pub(super) fn on(parts: &Parts, endpoint: &str) -> Option<Self> {
        parts.extensions.get().filter(|Self(errand)| *errand.endpoint == *endpoint).cloned()
    }

    /// What the layer does with such a request: it has been verified and claimed already.
    pub(super) async fn pass<S, Out>(
        self,
        mut inner: S,
        parts: Parts,
    ) -> Result<Answer<Out>, S::Error>
    where
        S: Service<Request<RequestBody>, Response = Response<Out>>,
    {
        // Its route is gone, and `Router::layer` guards the fallback too.
        if self.0.had_route && parts.extensions.get::<MatchedPath>().is_none() {
            let mut answer = Answer::default();
            *answer.status_mut() = StatusCode::NOT_FOUND;
            return Ok(answer);
        }
        self.0.met_the_layer.store(true, Ordering::Release);
        poll_fn(|cx| inner.poll_ready(cx)).await?;
        Ok(inner
            .call(for_handler(parts, self.0.verified.clone()))
            .await?
            .map(ResponseBody::streamed))
    }
}

impl WebhookLayer {
    /// Workers that run this endpoint's stored events through `service`.
    ///
    /// Give them the router or service that you serve, with this layer in it: each event comes with
    /// its method, path, headers and body, and the layer lets it through.
    ///
    /// # Errors
    ///
    /// If the layer has no [inbox](super::WebhookBuilder::inbox).
    pub fn workers<S, Out>(&self, service: S) -> Result<Workers, ConfigError>
    where
        S: Service<Request<RequestBody>, Response = Response<Out>> + Clone + Send + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
        Out: Body<Data = Bytes> + Send + 'static,
        Out::Error: Into<BoxError>,
    {
        let queue = self.endpoint.queue.clone().ok_or_else(|| {
            ConfigError::setting("workers need an inbox; build the layer with .inbox(name, store)")
        })?;
        // tonic's services are not `Sync`.
        let (service, endpoint) =
            (Mutex::new(service), Arc::<str>::from(self.endpoint.dedup.endpoint()));
        let handler =
            move |delivery| deliver(lock(&service).clone(), endpoint.clone(), delivery).boxed();
        Ok(Workers::new(queue, Box::new(handler)))
    }

    /// This endpoint's stored events, if it has an [inbox](super::WebhookBuilder::inbox).
    pub fn inbox(&self) -> Option<&Inbox> {
        self.endpoint.queue.as_ref().map(|queue| &queue.inbox)
    }
}

async fn deliver<S, Out>(
    mut service: S,
    endpoint: Arc<str>,
    Delivery { request, verified, had_route }: Delivery,
) -> Result<Handled, Failure>
where
    S: Service<Request<RequestBody>, Response = Response<Out>, Error: Into<BoxError>>,
    Out: Body<Data = Bytes, Error: Into<BoxError>>,
{
    let errand =
        Arc::new(Errand { endpoint, verified, had_route, met_the_layer: AtomicBool::new(false) });
    let mut request = request.map(RequestBody::from);
    request.extensions_mut().insert(FromWorker(errand.clone()));

    let failed = |error: S::Error| Failure::new(error.into().to_string());
    poll_fn(|cx| service.poll_ready(cx)).await.map_err(failed)?;
    let reply = service.call(request).await.map_err(failed)?;
    // Or a fallback's 200, after a route was renamed, would count as the handler's.
    if !errand.met_the_layer.load(Ordering::Acquire) {
        return Err(Failure {
            error: format!(
                "{}, without meeting the layer; the workers need the router that has it, on the event's path",
                reply.status()
            ),
            retry: if reply.status().is_success() { Retry::Never } else { Retry::OnSchedule },
        });
    }
    match judge(reply).await {
        Ok(reply) if reply.extensions().get::<Unhandled>().is_some() => Ok(Handled::NoHandler),
        Ok(_) => Ok(Handled::Yes),
        Err(reply) => Err(describe(reply).await),
    }
}

async fn describe<B: Body<Data = Bytes>>(reply: Response<ResponseBody<B>>) -> Failure {
    let (response::Parts { status, mut headers, .. }, body) = reply.into_parts();
    let (mut body, mut quoted) = (pin!(body), Vec::new());
    let is_grpc = grpc::is_grpc(&headers);
    while quoted.len() < QUOTED_BYTES {
        match body.frame().await.and_then(Result::ok).map(|frame| frame.into_data()) {
            Some(Ok(_)) if is_grpc => {}
            Some(Ok(data)) => quoted.extend(data.iter().take(QUOTED_BYTES)),
            Some(Err(frame)) => headers.extend(frame.into_trailers().unwrap_or_default()),
            None => break,
        }
    }
    let error =
        grpc::describe(&headers).unwrap_or_else(|| match String::from_utf8_lossy(&quoted).trim() {
            "" => status.to_string(),
            text => format!("{status}: {text}"),
        });
    Failure { error, retry: asked_retry(&headers) }
}

fn asked_retry(headers: &HeaderMap) -> Retry {
    if headers.get(SHOULD_RETRY).is_some_and(|value| value == "false") {
        return Retry::Never;
    }
    let asked = headers.get(RETRY_AFTER).and_then(|value| {
        let text = value.to_str().ok()?.trim();
        text.parse().ok().map(Duration::from_secs).or_else(|| {
            Some(
                httpdate::parse_http_date(text)
                    .ok()?
                    .duration_since(SystemTime::now())
                    .unwrap_or_default(),
            )
        })
    });
    asked.map_or(Retry::OnSchedule, Retry::After)
}
