//! What the tests share: requests to take apart, a handler to step through, and servers.

mod handler;
mod net;
mod presets;

use std::{
    fmt::Debug,
    time::{Duration, SystemTime},
};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::BodyExt;
use tower::{Service, ServiceExt};
pub(crate) use tower_webhook::testing::{Call, FakeClock, Fault, FaultyStore, Gate};
use tower_webhook::{
    Outcome, OutcomeKind, Refusal, RequestBody, Secret, Signer, Verified, Verifier, WebhookBuilder,
    WebhookLayer,
    scheme::{self, Scheme},
    testing,
};

pub(crate) use self::{handler::*, net::*, presets::*};

/// The test kit's shared secret.
pub(crate) const SECRET: &str = "whsec_dGhlIGN1cnJlbnQgc2VjcmV0IG9mIHRoZXNlIHRlc3RzIQ==";
pub(crate) const OTHER_SECRET: &str = "whsec_YW5vdGhlciBzZWNyZXQsIG9mIDMwIGJ5dGVzLi4u";
pub(crate) const NOW: u64 = 1_798_761_600;
/// The default handler timeout, store timeout and margin together.
pub(crate) const LEASE: Duration = secs(77);

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn time(unix: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + secs(unix)
}

/// A layer under [`SECRET`], with its clock stopped at [`NOW`].
pub(crate) fn builder_for(scheme: Scheme) -> WebhookBuilder {
    WebhookLayer::builder(scheme).secret(SECRET).clock(FakeClock::at(NOW))
}

pub(crate) fn builder() -> WebhookBuilder {
    builder_for(scheme::standard())
}

pub(crate) fn layer() -> WebhookLayer {
    builder().build().unwrap()
}

pub(crate) fn signer(scheme: Scheme, secret: impl Into<Secret>, at: u64) -> Signer {
    Signer::with_clock(scheme, [secret], FakeClock::at(at)).unwrap()
}

/// A request to `/hook` that can be changed after it is signed, or malformed on purpose.
#[derive(Clone)]
pub(crate) struct Delivery(pub(crate) Request<Bytes>);

/// A genuine Standard Webhooks delivery, signed at [`NOW`].
pub(crate) fn delivery(id: &str) -> Delivery {
    kit(scheme::standard()).id(id).body("{}").signed().unwrap().into()
}

/// The test kit's delivery, to `/hook` at [`NOW`].
pub(crate) fn kit(scheme: Scheme) -> testing::Delivery {
    testing::Delivery::new(scheme).to("/hook").clock(FakeClock::at(NOW))
}

impl From<Request<RequestBody>> for Delivery {
    fn from(request: Request<RequestBody>) -> Self {
        Self(request.map(RequestBody::into_bytes))
    }
}

impl Delivery {
    pub(crate) fn new(body: impl Into<Bytes>) -> Self {
        Self(Request::post("/hook").body(body.into()).unwrap())
    }

    pub(crate) fn id(self, id: &str) -> Self {
        self.set("webhook-id", id)
    }

    pub(crate) fn signed(self) -> Self {
        self.signed_at(NOW)
    }

    pub(crate) fn signed_at(self, unix: u64) -> Self {
        self.signed_by(&signer(scheme::standard(), SECRET, unix))
    }

    pub(crate) fn signed_as(self, scheme: Scheme) -> Self {
        self.signed_by(&signer(scheme, SECRET, NOW))
    }

    pub(crate) fn signed_by(mut self, signer: &Signer) -> Self {
        signer.sign(&mut self.0).unwrap();
        self
    }

    pub(crate) fn to(mut self, uri: &str) -> Self {
        *self.0.uri_mut() = uri.parse().unwrap();
        self
    }

    pub(crate) fn body(self, body: impl Into<Bytes>) -> Self {
        Self(self.0.map(|_| body.into()))
    }

    pub(crate) fn get(&self, name: &str) -> String {
        self.0.headers()[name].to_str().unwrap().into()
    }

    pub(crate) fn set(self, name: &str, value: &str) -> Self {
        self.without(name).and(name, value)
    }

    /// Adds a line, beside any that the header has.
    pub(crate) fn and(mut self, name: &str, value: &str) -> Self {
        self.0.headers_mut().append(
            name.parse::<http::HeaderName>().unwrap(),
            http::HeaderValue::from_bytes(value.as_bytes()).unwrap(),
        );
        self
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.0.headers_mut().remove(name);
        self
    }

    pub(crate) fn request(&self) -> Request<Body> {
        self.0.clone().map(Body::from)
    }

    /// The same head over another body, such as a stream.
    pub(crate) fn request_with<B>(&self, body: B) -> Request<B> {
        self.0.clone().map(|_| body)
    }

    pub(crate) fn verify_with(&self, verifier: &Verifier) -> Result<Verified, Refusal> {
        let (parts, body) = self.0.clone().into_parts();
        verifier.verify(&parts, body)
    }

    pub(crate) fn verify_as(
        &self,
        scheme: Scheme,
        secret: impl Into<Secret>,
    ) -> Result<Verified, Refusal> {
        self.verify_with(&Verifier::with_clock(scheme, [secret], FakeClock::at(NOW)).unwrap())
    }

    pub(crate) fn verify(&self) -> Result<Verified, Refusal> {
        self.verify_as(scheme::standard(), SECRET)
    }

    pub(crate) async fn send<S, B>(&self, service: &S) -> Reply
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Debug> + Clone,
        B: http_body::Body<Error: Debug>,
    {
        call(service, self.request()).await
    }

    /// Sends it from a task, which can be awaited or aborted.
    pub(crate) fn spawn(&self, app: &axum::Router) -> tokio::task::JoinHandle<Reply> {
        let (delivery, app) = (self.clone(), app.clone());
        tokio::spawn(async move { delivery.send(&app).await })
    }
}

pub(crate) async fn call<S, In, Out>(service: &S, request: Request<In>) -> Reply
where
    S: Service<Request<In>, Response = Response<Out>, Error: Debug> + Clone,
    Out: http_body::Body<Error: Debug>,
{
    let (mut parts, body) = service.clone().oneshot(request).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    Reply { status: parts.status, headers: parts.headers, body, outcome: parts.extensions.remove() }
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    outcome: Option<Outcome>,
}

impl Reply {
    pub(crate) fn outcome(&self) -> &Outcome {
        self.outcome.as_ref().expect("the response has no outcome")
    }

    pub(crate) fn refusal(&self) -> &Refusal {
        self.outcome().refusal().expect("the request was not refused")
    }

    pub(crate) fn key(&self) -> &str {
        self.outcome().key().expect("the event has no key").as_str()
    }

    #[track_caller]
    pub(crate) fn is(self, status: u16, kind: OutcomeKind) -> Self {
        assert_eq!(
            (self.status.as_u16(), self.outcome().kind()),
            (status, kind),
            "{}",
            self.outcome()
        );
        self
    }

    #[track_caller]
    pub(crate) fn handled(self) -> Self {
        self.is(200, OutcomeKind::Handled)
    }

    #[track_caller]
    pub(crate) fn duplicate(self) -> Self {
        self.is(200, OutcomeKind::Duplicate)
    }

    #[track_caller]
    pub(crate) fn refused(self) -> Self {
        self.is(401, OutcomeKind::Refused)
    }

    #[track_caller]
    pub(crate) fn other_path(self) -> Self {
        self.is(503, OutcomeKind::OtherPath)
    }

    #[track_caller]
    pub(crate) fn in_flight(self) -> Self {
        self.is(503, OutcomeKind::InFlight)
    }
}
