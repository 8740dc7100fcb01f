//! A check of the user's own, for a sender that no scheme can describe.

use std::{fmt, sync::Arc, time::SystemTime};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::request::Parts;

use super::{Coverage, Field, Protocol, Scheme};
use crate::refusal::VerifyError;

/// Tells whether a request is genuine, in place of a described signature. See [`Scheme::custom`].
///
/// The layer does the rest as for any sender: it bounds and buffers the body, holds the time to the
/// tolerance, deduplicates on the id, and gives the handler a [`Verified`](crate::Verified).
///
/// ```
/// use bytes::Bytes;
/// use http::request::Parts;
/// use tower_webhook::scheme::{Check, Coverage, Genuine, Scheme};
/// use tower_webhook::{RefusalKind, VerifyError, WebhookLayer};
///
/// # async fn acme_sent(_: &[u8], _: &[u8]) -> std::io::Result<Option<String>> { Ok(None) }
/// struct AskAcme;
///
/// impl Check for AskAcme {
///     async fn check(&self, head: &Parts, body: &Bytes) -> Result<Genuine, VerifyError> {
///         let receipt = head.headers.get("acme-receipt").ok_or(RefusalKind::MissingHeader)?;
///         let asked = acme_sent(receipt.as_bytes(), body).await;
///         let id = asked.map_err(|error| VerifyError::Unavailable(error.into()))?;
///         Ok(Genuine::with_id(id.ok_or(RefusalKind::SignatureMismatch)?))
///     }
/// }
///
/// let webhooks = WebhookLayer::builder(Scheme::custom("acme", Coverage::Body, AskAcme)).build()?;
/// # Ok::<(), tower_webhook::ConfigError>(())
/// ```
pub trait Check: Send + Sync + 'static {
    /// Checks the request's head and its exact body. Anyone can cause this call, so keep it cheap, and
    /// compare secrets in constant time.
    ///
    /// A panic, or no answer within 10 s, counts as [`VerifyError::Unavailable`].
    fn check(
        &self,
        head: &Parts,
        body: &Bytes,
    ) -> impl Future<Output = Result<Genuine, VerifyError>> + Send;
}

/// A [`Check`]'s word that a request is genuine, and what it says of the event. Give only what the check
/// has authenticated.
#[derive(Debug, Clone)]
#[must_use]
pub struct Genuine {
    pub(crate) id: String,
    pub(crate) event_type: String,
    pub(crate) time: Option<SystemTime>,
}

impl Genuine {
    /// The request is genuine, and is the event with this id, which stays the same over retries.
    pub fn with_id(id: impl Into<String>) -> Self {
        Self { id: id.into(), event_type: String::new(), time: None }
    }

    /// The request is genuine, and has no id. Its retries then run again, unless the scheme has
    /// [`unique_bodies`](Scheme::unique_bodies).
    pub fn without_id() -> Self {
        Self::with_id("")
    }

    /// Gives the event's type.
    pub fn event_type(self, event_type: impl Into<String>) -> Self {
        Self { event_type: event_type.into(), ..self }
    }

    /// Gives the time of signing, which must then be within the scheme's [`tolerance`](Scheme::tolerance).
    pub fn signed_at(self, time: SystemTime) -> Self {
        Self { time: Some(time), ..self }
    }
}

impl Scheme {
    /// A scheme whose requests `check` verifies. It takes no secrets.
    ///
    /// `coverage` is how much of the body the check authenticates, which a handler can ask. The methods
    /// that describe ids, types, replies and limits apply as usual; those that describe a signature do not.
    pub fn custom(
        name: impl Into<std::borrow::Cow<'static, str>>,
        coverage: Coverage,
        check: impl Check,
    ) -> Self {
        Self::of_protocol(name, "", Protocol::Custom(coverage, ErasedCheck(Arc::new(check))))
            .timed()
            .id(Field::found())
            .event_type([Field::found()])
    }
}

#[derive(Clone)]
pub(crate) struct ErasedCheck(Arc<dyn BoxedCheck>);

trait BoxedCheck: Send + Sync {
    fn check<'a>(
        &'a self,
        head: &'a Parts,
        body: &'a Bytes,
    ) -> BoxFuture<'a, Result<Genuine, VerifyError>>;
}

impl<C: Check> BoxedCheck for C {
    fn check<'a>(
        &'a self,
        head: &'a Parts,
        body: &'a Bytes,
    ) -> BoxFuture<'a, Result<Genuine, VerifyError>> {
        Box::pin(Check::check(self, head, body))
    }
}

impl ErasedCheck {
    pub(crate) async fn check(&self, head: &Parts, body: &Bytes) -> Result<Genuine, VerifyError> {
        self.0.check(head, body).await
    }
}

impl fmt::Debug for ErasedCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Check")
    }
}
