//! Everything before the claim: headers, time, body, secrets, signature, handshakes.

use std::{pin::Pin, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Response, request::Parts};
use http_body::Body;
use tokio::time::{Instant, timeout};
use zeroize::Zeroizing;

use super::{
    body::{ReadError, read},
    secret_offer::{OnSecret, SecretOffer},
};
use crate::{
    budget::{Budget, Charge, Expected, NoRoom, Reservation},
    error::BoxError,
    keys::{KeyCache, KeyCheck, LookupError, Miss, TenantKeys},
    refusal::{Refusal, RefusalKind, VerifyError},
    util::time::within,
    verifier::{MAX_WAIT, Verifier},
    verify::{Engine, HANDSHAKE_LIMIT, Head, Keys, Unsigned, Verified, declared_length},
};

pub(super) struct Admission {
    pub(super) engine: Engine,
    pub(super) secrets: Secrets,
    pub(super) on_secret: Option<Box<OnSecret>>,
    pub(super) body_timeout: Duration,
    pub(super) budget: Arc<Budget>,
}

pub(super) enum Secrets {
    Fixed(Verifier),
    ByTenant(TenantKeys),
}

/// Why a request does not go on to the handler.
pub(super) enum Stopped {
    Refused(Refusal),
    Handshake(Box<Response<Bytes>>),
    LookupFailed(LookupError),
    Overloaded,
}

impl Admission {
    /// The longest that a request can take from its time check to its verdict.
    pub(super) fn longest_wait(&self) -> Duration {
        match &self.secrets {
            Secrets::Fixed(verifier) if verifier.waits() => self.body_timeout + MAX_WAIT,
            Secrets::Fixed(_) => self.body_timeout,
            Secrets::ByTenant(tenants) => self.body_timeout + tenants.cache.longest_wait(),
        }
    }

    /// Reads and verifies a request. Its body counts against the memory bound until the [`Charge`]
    /// is dropped.
    pub(super) async fn admit<B>(
        &self,
        parts: &mut Parts,
        body: Pin<&mut B>,
    ) -> Result<(Verified, Charge), Stopped>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>>,
    {
        let tenant = match &self.secrets {
            Secrets::Fixed(_) => None,
            Secrets::ByTenant(tenants) => tenants.select(parts)?,
        };
        let head = self.engine.check_head(parts);
        let may_be_handshake = self.engine.unsigned_handshakes(parts).next().is_some();
        let limit = match &head {
            Ok(_) => self.engine.compiled.scheme.body_limit,
            Err(_) if may_be_handshake => HANDSHAKE_LIMIT,
            Err(refusal) => return Err(refusal.clone().into()),
        };
        // An outer middleware may hide the length from the body's own hint.
        let length = declared_length(&parts.headers).max(body.size_hint().exact());
        let length = length.map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let mut reservation =
            self.budget.reservation(Expected { length, limit, timeout: self.body_timeout });
        let body = match length {
            Some(length) if length > limit => Some(Err(ReadError::TooLarge)),
            // Refused unread, since it would only take other uploads' bandwidth and then be dropped.
            Some(length) if !self.budget.could_admit(length) => Some(Err(ReadError::NoRoom)),
            _ => {
                let deadline = || Instant::now() + self.body_timeout;
                within(deadline, read(body, limit, Some(&mut reservation))).await
            }
        };
        if may_be_handshake
            && let Some(Ok(whole)) = &body
            && self.engine.answer_unsigned(parts, &whole.data).is_some()
        {
            Box::pin(self.answer_unsigned(parts, &whole.data)).await?;
        }
        let head = head.as_ref().map_err(Refusal::clone)?;
        let body = body.ok_or(Refusal::new(RefusalKind::BodyTimedOut))??.data;
        let verified = match &self.secrets {
            Secrets::Fixed(verifier) if verifier.waits() => {
                // The wait holds the body, which therefore counts as if it had verified.
                let charge = reservation.charge(body.len())?;
                return Ok((Box::pin(self.wait_and_check(verifier, head, body)).await?, charge));
            }
            Secrets::Fixed(verifier) => verifier.with_keys(|keys| self.check(head, body, keys))?,
            // The tenant is looked up after the body has arrived, so that an unknown tenant gets the
            // same answers as a wrong signature, and a secret that is withdrawn during a slow upload
            // no longer counts.
            Secrets::ByTenant(TenantKeys { cache: key_cache, .. }) => {
                let text = tenant.ok_or(Refusal::new(RefusalKind::UnknownTenant))?;
                match key_cache.try_cached(&text, |keys| self.judge(head, body.clone(), keys)) {
                    Ok(checked) => checked?,
                    Err(miss) => {
                        // Before the lookup, or the kind of refusal would reveal which tenants exist.
                        self.engine.check_form(head, &body)?;
                        reservation.park_whole(body);
                        // Boxed, or the lookup's state would enlarge the future of every request.
                        Box::pin(self.look_up(key_cache, &text, miss, head, &reservation)).await?
                    }
                }
            }
        };
        let charge = reservation.charge(verified.body().len())?;
        Ok((verified, charge))
    }

    /// Stops with the answer to an unsigned handshake, unless it offers a secret that is not expected.
    async fn answer_unsigned(&self, parts: &Parts, body: &[u8]) -> Result<(), Stopped> {
        match self.engine.answer_unsigned(parts, body) {
            Some(Unsigned::Answered(answer)) => Err(answer.into()),
            Some(Unsigned::Offer(secret, Ok(answer))) if self.takes(parts, &secret).await => {
                Err(Ok(answer).into())
            }
            _ => Ok(()),
        }
    }

    /// Whether the application expects this secret. If so, it verifies deliveries from now on.
    async fn takes(&self, parts: &Parts, secret: &Zeroizing<String>) -> bool {
        let (Some(on_secret), Ok(keys)) =
            (&self.on_secret, self.engine.keys(None, [secret.as_str()]))
        else {
            return false;
        };
        let offer = SecretOffer { head: parts.clone(), secret: secret.clone() };
        let is_taken = timeout(MAX_WAIT, on_secret(offer)).await == Ok(true);
        if let (Secrets::Fixed(verifier), true) = (&self.secrets, is_taken) {
            verifier.add_keys(&keys);
        }
        is_taken
    }

    /// As [`check`](Self::check), where a key is fetched or the user's own check is asked.
    async fn wait_and_check(
        &self,
        verifier: &Verifier,
        head: &Head<'_>,
        body: Bytes,
    ) -> Result<Verified, Stopped> {
        let verified = verifier.check_body(head, body).await?;
        self.check_method(head)?;
        match verifier.answer(&verified).await? {
            Some(answer) => Err(Ok(answer).into()),
            None => Ok(verified),
        }
    }

    /// Verifies a parked body with the keys that a lookup of its tenant finds.
    async fn look_up(
        &self,
        key_cache: &Arc<KeyCache>,
        text: &str,
        miss: Miss,
        head: &Head<'_>,
        reservation: &Reservation<'_>,
    ) -> Result<Verified, Stopped> {
        let verify = |keys: &Keys| match reservation.peek() {
            Ok(body) => self.judge(head, body, keys),
            Err(NoRoom) => KeyCheck::Mismatched(Err(Stopped::Overloaded)),
        };
        key_cache.look_further(text, miss, verify).await?.unwrap_or_else(|| {
            // An evicted body gets 503 here too, or the status would reveal which tenants exist.
            reservation.peek()?;
            Err(Refusal::new(RefusalKind::UnknownTenant).into())
        })
    }

    /// As [`check`](Self::check), and tells the cache of tenants whether the keys matched.
    fn judge(
        &self,
        head: &Head<'_>,
        body: Bytes,
        keys: &Keys,
    ) -> KeyCheck<Result<Verified, Stopped>> {
        // A protocol's parser refuses before any key is tried, so its refusals are no sign of a match.
        let is_template = self.engine.compiled.scheme.protocol.is_template();
        match self.check(head, body, keys) {
            Err(Stopped::Refused(refusal))
                if refusal.kind() == RefusalKind::SignatureMismatch || !is_template =>
            {
                KeyCheck::Mismatched(Err(refusal.into()))
            }
            verdict => KeyCheck::Matched(verdict),
        }
    }

    fn check(&self, head: &Head<'_>, body: Bytes, keys: &Keys) -> Result<Verified, Stopped> {
        let verified = self.engine.check_body(head, body, keys)?;
        self.check_method(head)?;
        match self.engine.answer_signed(&verified, keys) {
            Some(answer) => Err(answer.into()),
            None => Ok(verified),
        }
    }

    /// Few senders sign the method. Replayed under another one, a captured delivery could reach a
    /// different handler, whose success would mark the event done.
    fn check_method(&self, head: &Head<'_>) -> Result<(), Refusal> {
        let is_known = self.engine.compiled.scheme.methods.contains(&head.parts.method);
        if is_known { Ok(()) } else { Err(RefusalKind::WrongMethod.into()) }
    }
}

impl From<VerifyError> for Stopped {
    fn from(error: VerifyError) -> Self {
        match error {
            VerifyError::Refused(refusal) => Self::Refused(refusal),
            VerifyError::Unavailable(error) => Self::LookupFailed(
                error
                    .downcast()
                    .map_or_else(|other| LookupError::new(other.to_string()), |own| *own),
            ),
        }
    }
}

impl From<Refusal> for Stopped {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<ReadError> for Stopped {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::TooLarge => Refusal::new(RefusalKind::BodyTooLarge).into(),
            ReadError::Broken => Refusal::new(RefusalKind::BodyBroken).into(),
            ReadError::NoRoom => Self::Overloaded,
        }
    }
}

impl From<NoRoom> for Stopped {
    fn from(NoRoom: NoRoom) -> Self {
        Self::Overloaded
    }
}

impl From<LookupError> for Stopped {
    fn from(error: LookupError) -> Self {
        Self::LookupFailed(error)
    }
}

impl From<Result<Response<Bytes>, Refusal>> for Stopped {
    fn from(answer: Result<Response<Bytes>, Refusal>) -> Self {
        answer.map_or_else(Self::Refused, |response| Self::Handshake(Box::new(response)))
    }
}
