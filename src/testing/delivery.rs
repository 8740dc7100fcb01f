use std::{
    fmt,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Request, Uri, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::{
    DeliveryError,
    event::{Body, Event, Text},
    protocols::{self, Proof, Sender},
    setup::{with_origin, with_settings},
    signing_secret,
};
use crate::{
    clock::{Clock, SharedClock},
    layer::RequestBody,
    payload,
    scheme::{Coverage, FORM, Place, Protocol, Scheme, WithoutId},
    secret::Secret,
    sign::{Signer, random_id},
};

/// How far outside the window a stale request is, so that a slow test cannot bring it back in.
const STALE_MARGIN: Duration = Duration::from_secs(60);

/// One event from a sender, which gives a request for each attempt.
///
/// Unless it is told otherwise, it is a POST to `/` of a small JSON object with a random id and the
/// type `test.event`, signed with the [`signing_secret`]. The id stays the same, so a second request
/// is a retry. A mistake in any setting is reported when a request is made.
///
/// It is addressed to the receiver that the scheme's [settings](Scheme::setting) name, and to that of the
/// kit's [`Setup`](super::Setup) where they name none.
#[derive(Clone)]
#[must_use]
pub struct Delivery {
    scheme: Scheme,
    secrets: Vec<Secret>,
    clock: SharedClock,
    head: Result<Request<()>, DeliveryError>,
    event: Event,
}

impl Delivery {
    /// A new event from this sender.
    pub fn new(scheme: Scheme) -> Self {
        let mut head = Request::new(());
        *head.method_mut() = scheme.methods.first().cloned().unwrap_or_default();
        // Where the body is what identifies an event, each new event needs a body of its own.
        let document = match scheme.without_id {
            WithoutId::Body => json!({ "nonce": random_id() }),
            WithoutId::TimeAndBody => json!({}),
        };
        let event = Event {
            body: Body::Json(document),
            id: Text::Fallback(random_id()),
            event_type: Text::Fallback("test.event".into()),
            nonce: random_id(),
        };
        Self { scheme, secrets: Vec::new(), clock: SharedClock::system(), head: Ok(head), event }
    }

    /// Signs with this secret or private key, and with any others that are added.
    pub fn secret(mut self, secret: impl Into<Secret>) -> Self {
        self.secrets.push(secret.into());
        self
    }

    /// Takes the time from `clock`.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: SharedClock::new(clock), ..self }
    }

    /// Sets the path, or the whole URL.
    pub fn to(self, url: impl TryInto<Uri>) -> Self {
        self.edit(|head| {
            *head.uri_mut() = url.try_into().map_err(|_| "the URL is malformed")?;
            Ok(())
        })
    }

    /// Sets the method.
    pub fn method(self, method: Method) -> Self {
        self.edit(|head| {
            *head.method_mut() = method;
            Ok(())
        })
    }

    /// Adds a header. `Content-Type` is JSON or a form, as the body is, unless it is given here.
    pub fn header(self, name: impl TryInto<HeaderName>, value: impl TryInto<HeaderValue>) -> Self {
        self.edit(|head| {
            let name = name.try_into().map_err(|_| "a header's name is malformed")?;
            let value = value.try_into().map_err(|_| "a header's value is malformed")?;
            head.headers_mut().try_append(name, value).map_err(|_| "there are too many headers")?;
            Ok(())
        })
    }

    /// Sets the event's id, in its header or in the JSON.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.event.id = Text::Chosen(id.into());
        self
    }

    /// Sets the event's type, in its header or in the JSON.
    pub fn event_type(mut self, event_type: impl Into<String>) -> Self {
        self.event.event_type = Text::Chosen(event_type.into());
        self
    }

    /// Starts the body from this JSON. Where the sender keeps them in the body, the time is written
    /// into it, and so are an id, a type and the sender's other required fields if it lacks them.
    ///
    /// For the App Store it is the token's claims, and for Mandrill one event or a list of them.
    pub fn json(mut self, document: Value) -> Self {
        self.event.body = Body::Json(document);
        self
    }

    /// Sends exactly these bytes. An id, a type or a time that belongs in them is yours to write.
    ///
    /// Where the sender keeps its signature in the body, they are read as [`json`](Self::json) instead.
    pub fn body(mut self, bytes: impl Into<Bytes>) -> Self {
        self.event.body = Body::Exact(bytes.into());
        self
    }

    /// A genuine request, signed now.
    ///
    /// # Errors
    ///
    /// If a setting is malformed, a secret is unusable, or the id or the type has nowhere to go.
    pub fn signed(&self) -> Result<Request<RequestBody>, DeliveryError> {
        Ok(self.signed_at(self.clock.since_epoch(), Proof::Genuine)?.map(Into::into))
    }

    /// A request that is refused for its signature: a byte was added to its body after signing. If the
    /// sender does not sign the whole body, it was added to what is signed, or to the token.
    ///
    /// # Errors
    ///
    /// As for [`signed`](Self::signed).
    pub fn tampered(&self) -> Result<Request<RequestBody>, DeliveryError> {
        let now = self.clock.since_epoch();
        let covers_body = matches!(self.scheme.coverage(), Coverage::Body | Coverage::Checksum);
        if !covers_body && !self.scheme.protocol.is_template() {
            return Ok(self.signed_at(now, Proof::Forged)?.map(Into::into));
        }
        let mut request = self.signed_at(now, Proof::Genuine)?;
        if covers_body {
            // A space leaves JSON valid, so that only the signature can refuse it.
            return Ok(request.map(|body| Bytes::from([&body, &b" "[..]].concat()).into()));
        }
        if let Some(token) = request.headers_mut().get_mut(self.scheme.signature_header.trim()) {
            *token = [token.as_bytes(), b"x"].concat().try_into().map_err(DeliveryError::new)?;
            token.set_sensitive(true);
        }
        Ok(request.map(Into::into))
    }

    /// A genuine request that was signed a minute too long ago for the scheme's tolerance.
    ///
    /// # Errors
    ///
    /// As for [`signed`](Self::signed), or if the sender has no window, or keeps the time in a
    /// [`body`](Self::body) that is not to be changed.
    pub fn stale(&self) -> Result<Request<RequestBody>, DeliveryError> {
        let age =
            self.scheme.tolerance.saturating_add(protocols::lifetime(&self.scheme) + STALE_MARGIN);
        let then = self.clock.since_epoch().checked_sub(age);
        let problem = match (&self.scheme.timestamp, &self.event.body, then) {
            _ if matches!(self.scheme.protocol, Protocol::AppStore) => {
                "this sender has no window, so its requests are never stale"
            }
            (None, ..) => "this sender signs no time, so its requests are never stale",
            (Some((Place::Json(_), _)), Body::Exact(_), _) => {
                "this sender keeps the time in the body, so give the body as JSON"
            }
            (.., None) => "the clock is too near 1970 for a request to be stale",
            (.., Some(then)) => return Ok(self.signed_at(then, Proof::Genuine)?.map(Into::into)),
        };
        Err(DeliveryError::new(problem))
    }

    fn signed_at(&self, time: Duration, proof: Proof) -> Result<Request<Bytes>, DeliveryError> {
        let (mut head, mut event) = (self.head.clone()?, self.event.clone());
        let mut scheme = with_settings(self.scheme.clone());
        scheme.check_settings().map_err(DeliveryError::new)?;
        protocols::prepare(&mut scheme, &mut event, &mut head)?;
        let body = event.write(&scheme, time, head.headers_mut())?;
        let media_type = if payload::is_form(&body) { FORM } else { "application/json" };
        head.headers_mut().entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(media_type));

        let scheme = if head.uri().scheme().is_some() { scheme } else { with_origin(scheme) };
        let secrets = match &self.secrets[..] {
            [] => vec![signing_secret(&scheme).into()],
            given => given.to_vec(),
        };
        let mut request = head.map(|()| body);
        if scheme.protocol.is_template() {
            let signer = Signer::with_clock(scheme, secrets, move || SystemTime::UNIX_EPOCH + time);
            signer.map_err(DeliveryError::new)?.sign(&mut request).map_err(DeliveryError::new)?;
        } else {
            protocols::sign(&Sender::new(scheme, secrets, time, proof)?, &mut request)?;
        }
        Ok(request)
    }

    fn edit(mut self, edit: impl FnOnce(&mut Request<()>) -> Result<(), &'static str>) -> Self {
        if let Ok(Err(problem)) = self.head.as_mut().map(edit) {
            self.head = Err(DeliveryError::new(problem));
        }
        self
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("scheme", &self.scheme.name).finish_non_exhaustive()
    }
}
