//! Verification with its keys, for any server.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::FutureExt;
use http::{Response, request::Parts};
use tokio::time::timeout;

#[cfg(feature = "fetch")]
use crate::keys::FetchedKeys;
use crate::{
    clock::{Clock, SharedClock},
    error::{ConfigError, ConfigErrorKind},
    keys::LookupError,
    refusal::{Refusal, RefusalKind, VerifyError},
    scheme::{ErasedCheck, Protocol, Scheme},
    secret::Secret,
    verify::{Engine, Head, Keys, Unsigned, Verified},
};

/// How long a user's own check may take. No fetch of a key takes longer.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(10);

/// Checks a request's signature and time. It needs no tower, and a runtime only to fetch keys or
/// to run a [`Check`](crate::scheme::Check).
///
/// It does not deduplicate; [`Dedup`](crate::Dedup) does. Clones share their secrets.
///
/// ```
/// use tower_webhook::{RefusalKind, Signer, Verifier, scheme};
///
/// let secret = "whsec_dGhlIHNlY3JldCBvZiB0aGlzIGV4YW1wbGU=";
/// let mut request = http::Request::post("/").header("webhook-id", "msg_1").body("{}")?;
/// Signer::new(scheme::standard(), [secret])?.sign(&mut request)?;
/// let (parts, body) = request.into_parts();
///
/// let verifier = Verifier::new(scheme::standard(), [secret])?;
/// assert_eq!(verifier.verify(&parts, body)?.id(), Some("msg_1"));
///
/// let refusal = verifier.verify(&parts, "{ }").unwrap_err();
/// assert_eq!(refusal.kind(), RefusalKind::SignatureMismatch);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Verifier {
    engine: Engine,
    /// Empty where the scheme has no secrets.
    keyring: Arc<ArcSwap<Keys>>,
    #[cfg(feature = "fetch")]
    fetched: Option<Arc<FetchedKeys>>,
}

impl Verifier {
    /// A verifier that accepts a signature under any of `secrets`.
    ///
    /// # Errors
    ///
    /// If no secret is live, a secret is unusable under the scheme, or the scheme is invalid.
    pub fn new(
        scheme: Scheme,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
    ) -> Result<Self, ConfigError> {
        Self::from_engine(Engine::new(scheme, SharedClock::system())?, secrets)
    }

    /// A verifier for a scheme that has [no secrets](Scheme::uses_secrets).
    ///
    /// # Errors
    ///
    /// If the scheme is invalid, lacks a setting, or needs a secret.
    pub fn without_secrets(scheme: Scheme) -> Result<Self, ConfigError> {
        Self::new(scheme, [""; 0])
    }

    /// As [`new`](Self::new), with times and expiries judged by `clock`.
    pub fn with_clock(
        scheme: Scheme,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
        clock: impl Clock,
    ) -> Result<Self, ConfigError> {
        Self::from_engine(Engine::new(scheme, SharedClock::new(clock))?, secrets)
    }

    /// Checks one request. The body is taken as it is, never copied.
    ///
    /// # Errors
    ///
    /// If a header is missing or malformed, the time is outside the window, or no signature matches.
    /// A scheme that fetches keys or has a check of your own needs [`verify_async`](Self::verify_async).
    pub fn verify(&self, parts: &Parts, body: impl Into<Bytes>) -> Result<Verified, Refusal> {
        if self.waits() {
            return Err(RefusalKind::NeedsAsync.into());
        }
        let head = self.engine.check_head(parts)?;
        self.with_keys(|keys| self.engine.check_body(&head, body.into(), keys))
    }

    /// As [`verify`](Self::verify), for any scheme. It fetches a key that it needs, and caches it.
    ///
    /// Where the body is [not signed](Verified::coverage), only the layer keeps one signature from passing
    /// with several bodies, since that takes a store.
    ///
    /// # Errors
    ///
    /// If the request is refused, or there is no verdict because a key or a service could not be reached.
    pub async fn verify_async(
        &self,
        parts: &Parts,
        body: impl Into<Bytes>,
    ) -> Result<Verified, VerifyError> {
        self.check_body(&self.engine.check_head(parts)?, body.into()).await
    }

    /// The reply to send if this request is one of the sender's handshakes. Ask before
    /// [`verify`](Self::verify), since some handshakes are not signed. One that delivers a secret is left to
    /// the layer's [`on_secret`](crate::WebhookBuilder::on_secret).
    ///
    /// # Errors
    ///
    /// If it is a handshake whose signature, token or challenge is wrong.
    pub fn handshake(
        &self,
        parts: &Parts,
        body: &Bytes,
    ) -> Result<Option<Response<Bytes>>, Refusal> {
        if self.engine.compiled.scheme.signed_handshake(body).is_none() {
            return match self.engine.answer_unsigned(parts, body) {
                Some(Unsigned::Answered(answer)) => answer.map(Some),
                Some(Unsigned::Offer(..)) | None => Ok(None),
            };
        }
        if self.waits() {
            return Err(RefusalKind::NeedsAsync.into());
        }
        let head = self.engine.check_head(parts)?;
        self.with_keys(|keys| {
            self.engine
                .answer_signed(&self.engine.check_body(&head, body.clone(), keys)?, keys)
                .transpose()
        })
    }

    /// As [`handshake`](Self::handshake), for any scheme. It confirms a subscription to one of your SNS topics.
    ///
    /// # Errors
    ///
    /// As for `handshake`, or if a key or a service could not be reached.
    pub async fn handshake_async(
        &self,
        parts: &Parts,
        body: &Bytes,
    ) -> Result<Option<Response<Bytes>>, VerifyError> {
        match self.handshake(parts, body) {
            Err(refusal) if refusal.kind() == RefusalKind::NeedsAsync => {
                self.answer(&self.verify_async(parts, body.clone()).await?).await
            }
            answer => Ok(answer?),
        }
    }

    /// Replaces the secrets of this verifier and its clones, in one step.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new); the current secrets then stay.
    pub fn set_secrets(
        &self,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
    ) -> Result<(), ConfigError> {
        if !self.engine.compiled.scheme.uses_secrets() {
            return Err(no_secrets(&self.engine));
        }
        self.keyring.store(Arc::new(self.engine.keys(None, secrets)?));
        Ok(())
    }

    pub(crate) fn from_engine(
        engine: Engine,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
    ) -> Result<Self, ConfigError> {
        let secrets = Vec::from_iter(secrets.into_iter().map(Into::into));
        let (scheme, verifier) = (&engine.compiled.scheme, Self::with_no_keys(engine.clone()));
        #[cfg(feature = "fetch")]
        if scheme.protocol.keys().is_fetched() {
            return Ok(Self {
                fetched: Some(Arc::new(FetchedKeys::new(&engine, &secrets)?)),
                ..verifier
            });
        }
        if scheme.uses_secrets() || !secrets.is_empty() {
            verifier.set_secrets(secrets)?;
        }
        Ok(verifier)
    }

    /// A verifier that refuses everything until it is given a secret.
    pub(crate) fn with_no_keys(engine: Engine) -> Self {
        Self {
            engine,
            keyring: Arc::new(ArcSwap::from_pointee(Keys::empty())),
            #[cfg(feature = "fetch")]
            fetched: None,
        }
    }

    /// Accepts these keys too.
    pub(crate) fn add_keys(&self, keys: &Keys) {
        self.keyring.rcu(|known| known.followed_by(keys));
    }

    /// Whether checking a request may have to wait.
    #[inline]
    pub(crate) fn waits(&self) -> bool {
        let protocol = &self.engine.compiled.scheme.protocol;
        matches!(protocol, Protocol::Custom(..)) || protocol.keys().is_fetched()
    }

    pub(crate) async fn check_body(
        &self,
        head: &Head<'_>,
        body: Bytes,
    ) -> Result<Verified, VerifyError> {
        #[cfg(feature = "fetch")]
        if let Some(fetched) = &self.fetched {
            return fetched.verify(head, &body).await;
        }
        match &self.engine.compiled.scheme.protocol {
            Protocol::Custom(_, check) => self.ask(check, head, &body).await,
            _ => Ok(self.with_keys(|keys| self.engine.check_body(head, body, keys))?),
        }
    }

    async fn ask(
        &self,
        check: &ErasedCheck,
        head: &Head<'_>,
        body: &Bytes,
    ) -> Result<Verified, VerifyError> {
        let cause =
            match timeout(MAX_WAIT, AssertUnwindSafe(check.check(head.parts, body)).catch_unwind())
                .await
            {
                Ok(Ok(Ok(genuine))) => return Ok(self.engine.accept(head, &genuine, body)?),
                Ok(Ok(Err(VerifyError::Refused(refusal)))) => return Err(refusal.into()),
                Ok(Ok(Err(VerifyError::Unavailable(error)))) => error.to_string(),
                Ok(Err(_)) => "it panicked".into(),
                Err(_) => format!("no answer within {MAX_WAIT:?}"),
            };
        Err(VerifyError::Unavailable(LookupError::new(cause).of("the scheme's own check").into()))
    }

    /// Does what a verified request asks for if it is a handshake, and gives the reply.
    pub(crate) async fn answer(
        &self,
        verified: &Verified,
    ) -> Result<Option<Response<Bytes>>, VerifyError> {
        let answer =
            self.with_keys(|keys| self.engine.answer_signed(verified, keys)).transpose()?;
        #[cfg(feature = "fetch")]
        if let Some(fetched) = self.fetched.as_ref().filter(|_| answer.is_some()) {
            fetched.confirm(verified).await?;
        }
        Ok(answer)
    }

    #[inline]
    pub(crate) fn with_keys<T>(&self, check: impl FnOnce(&Keys) -> T) -> T {
        check(&self.keyring.load())
    }
}

fn no_secrets(engine: &Engine) -> ConfigError {
    let name = &engine.compiled.scheme.name;
    ConfigError::new(ConfigErrorKind::Secret, format!("the scheme {name:?} takes no secret"))
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier")
            .field("scheme", &self.engine.compiled.scheme.name)
            .finish_non_exhaustive()
    }
}
