//! Finds the cause of a refusal, by undoing one common accident at a time and verifying again.

mod body;
mod json;
mod secrets;
mod url;

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::extract::OriginalUri;
use bytes::Bytes;
use http::{HeaderValue, Uri, header::CONTENT_TYPE, request::Parts};

use crate::{
    clock::{Clock, SharedClock},
    error::ConfigError,
    refusal::{Hint, Refusal, RefusalKind},
    scheme::{CompiledScheme, FORM, Scheme},
    secret::Secret,
    verify::{Engine, Keys},
};

/// The most bytes of body that are hashed while the orders of a query are tried.
const MAX_REORDERED_BYTES: usize = 64 << 20;

/// Tells why a request does not verify. It never lets one pass: only a [`Verifier`](crate::Verifier)
/// or the layer does.
///
/// It hashes the request again for each accident that it knows, which can be hundreds of times.
/// So run it on a request that you chose, and not on all that unauthenticated clients send. The
/// [manual](crate::manual::troubleshooting) lists what it finds.
///
/// ```
/// use tower_webhook::{Diagnoser, Hint, Signer, scheme};
///
/// let mut request = http::Request::post("/").body(r#"{"id":"evt_1"}"#)?;
/// Signer::new(scheme::stripe(), ["whsec_example"])?.sign(&mut request)?;
/// let (parts, body) = request.into_parts();
///
/// let diagnoser = Diagnoser::new(scheme::stripe(), ["whsec_example"])?;
/// assert!(diagnoser.diagnose(&parts, body).is_none());
///
/// let diagnosis = diagnoser.diagnose(&parts, r#"{ "id": "evt_1" }"#).unwrap();
/// assert_eq!(diagnosis.hints(), [Hint::Reserialised]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Diagnoser {
    engine: Engine,
    /// An engine that accepts any time, so that a signature is judged on its own.
    timeless: Engine,
    keys: Keys,
    /// The other keys that a sender may have made of the same secrets.
    other_keys: Vec<(Hint, Keys)>,
}

/// A refusal, and its likely causes. It holds no secret and nothing that the sender wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnosis {
    refusal: Refusal,
    hints: Vec<Hint>,
}

impl Diagnoser {
    /// A diagnoser for what a [`Verifier`](crate::Verifier) with the same arguments refuses.
    ///
    /// # Errors
    ///
    /// As for [`Verifier::new`](crate::Verifier::new).
    pub fn new(
        scheme: Scheme,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
    ) -> Result<Self, ConfigError> {
        Self::with_clock(scheme, secrets, SystemTime::now)
    }

    /// As [`new`](Self::new), with times and expiries judged by `clock`.
    pub fn with_clock(
        scheme: Scheme,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
        clock: impl Clock,
    ) -> Result<Self, ConfigError> {
        let secrets = Vec::from_iter(secrets.into_iter().map(Into::into));
        let engine = Engine::new(scheme.clone(), SharedClock::new(clock))?;
        if !scheme.uses_secrets() {
            return Err(ConfigError::setting(
                "a diagnosis tries secrets, and this scheme has none",
            ));
        }
        let scheme = scheme.settled();
        let keys = engine.keys(None, secrets.clone())?;
        let other_keys = secrets
            .iter()
            .flat_map(|secret| secrets::readings(secret, &scheme))
            .filter_map(|(hint, reading)| Some((hint, engine.keys(None, [reading]).ok()?)))
            .collect();
        Ok(Self { timeless: timeless(&engine, scheme)?, engine, keys, other_keys })
    }

    /// Why the request is refused, or `None` if it is not.
    pub fn diagnose(&self, parts: &Parts, body: impl Into<Bytes>) -> Option<Diagnosis> {
        let body = body.into();
        let refusal = check(&self.engine, parts, body.clone(), &self.keys).err()?;
        let skew = refusal.skew().unwrap_or_default();
        let hints = match refusal.kind() {
            RefusalKind::SignatureMismatch => [self.cause(&refusal, parts, &body), None, None],
            RefusalKind::Stale => self.beyond_time(&refusal, Hint::Late(skew), parts, &body),
            RefusalKind::FromTheFuture => {
                self.beyond_time(&refusal, Hint::Early(skew), parts, &body)
            }
            _ => [refusal.hint(), None, None],
        };
        let hints = hints.into_iter().flatten().collect();
        Some(Diagnosis { refusal: refusal.with_hint(None), hints })
    }

    /// Judges the signature of a request whose time is outside the window. A captured request is often
    /// stale by now, and that must not hide why it was refused at first.
    fn beyond_time(
        &self,
        refusal: &Refusal,
        if_genuine: Hint,
        parts: &Parts,
        body: &Bytes,
    ) -> [Option<Hint>; 3] {
        match check(&self.timeless, parts, body.clone(), &self.keys) {
            Ok(()) => [refusal.hint().or(Some(if_genuine)), None, None],
            Err(mismatch) => {
                [refusal.hint(), Some(Hint::AlsoMismatched), self.cause(&mismatch, parts, body)]
            }
        }
    }

    /// The accident whose undoing makes the signature match, or else the refusal's own guess.
    fn cause(&self, mismatch: &Refusal, parts: &Parts, body: &Bytes) -> Option<Hint> {
        let limit = self.engine.compiled.scheme.body_limit;
        if body.len() > limit {
            return mismatch.hint();
        }
        let inflated = body::inflated(body, limit);
        // An encoding that can be undone is proved or disproved here, and needs no guess.
        let guess = mismatch.hint().filter(|hint| *hint != Hint::Compressed || inflated.is_none());
        let inflated = inflated.map(|body| (Hint::Compressed, body));
        // A gateway that logs a compressed body encodes the compressed bytes.
        let decoded = body::from_base64(body)
            .into_iter()
            .flat_map(|decoded| [body::inflated(&decoded, limit), Some(decoded)])
            .filter_map(|body| Some((Hint::Base64Body, body?)));
        let mut bodies = inflated.into_iter().chain(decoded).chain(body::originals(body));
        let is_sorted = url::has_long_sorted_query(&self.engine.compiled, parts);
        self.in_keys(parts, body)
            .or_else(|| self.in_url(parts, body))
            .or_else(|| self.in_content_type(parts, body))
            .or_else(|| bodies.find_map(|(hint, body)| self.matches(parts, body).then_some(hint)))
            .or(guess)
            .or(is_sorted.then_some(Hint::SortedQuery))
    }

    fn in_keys(&self, parts: &Parts, body: &Bytes) -> Option<Hint> {
        self.other_keys.iter().find_map(|(hint, keys)| {
            check(&self.timeless, parts, body.clone(), keys).ok().map(|()| *hint)
        })
    }

    fn in_url(&self, parts: &Parts, body: &Bytes) -> Option<Hint> {
        let compiled = &self.engine.compiled;
        let reorderings = url::reorderings(compiled, parts).into_iter();
        let affordable = reorderings.take(MAX_REORDERED_BYTES / body.len().max(1));
        let mut candidates = url::candidates(compiled, parts).into_iter().chain(affordable);
        candidates.find_map(|(difference, url)| {
            let scheme = self.engine.compiled.scheme.clone().stripped_prefix("");
            let engine = timeless(&self.engine, scheme.public_origin(url.origin())).ok()?;
            let mut parts = parts.clone();
            parts.extensions.insert(OriginalUri(Uri::try_from(url.target()).ok()?));
            check(&engine, &parts, body.clone(), &self.keys).ok()?;
            Some(Hint::OtherUrl(difference))
        })
    }

    fn in_content_type(&self, parts: &Parts, body: &Bytes) -> Option<Hint> {
        self.engine.compiled.scheme.signs_sorted_form().then_some(())?;
        let mut parts = parts.clone();
        parts.headers.insert(CONTENT_TYPE, HeaderValue::from_static(FORM));
        self.matches(&parts, body.clone()).then_some(Hint::UnlabelledForm)
    }

    fn matches(&self, parts: &Parts, body: Bytes) -> bool {
        check(&self.timeless, parts, body, &self.keys).is_ok()
    }
}

/// Verifies and discards the result. This module calls the engine only here, so that a repaired
/// request never yields a `Verified`.
fn check(engine: &Engine, parts: &Parts, body: Bytes, keys: &Keys) -> Result<(), Refusal> {
    engine.check_body(&engine.check_head(parts)?, body, keys).map(drop)
}

fn timeless(engine: &Engine, scheme: Scheme) -> Result<Engine, ConfigError> {
    let mut compiled = CompiledScheme::new(scheme)?;
    compiled.scheme.tolerance = Duration::MAX;
    let mut engine = engine.clone();
    engine.compiled = Arc::new(compiled);
    Ok(engine)
}

impl Diagnosis {
    /// The check that failed. Its own hint, if that holds up, is among the [`hints`](Self::hints).
    pub fn refusal(&self) -> &Refusal {
        &self.refusal
    }

    /// The likely causes. A mismatch has none if the secret is simply wrong, or what was signed has
    /// changed beyond repair.
    pub fn hints(&self) -> &[Hint] {
        &self.hints
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.refusal.fmt(f)?;
        self.hints.iter().try_for_each(|hint| write!(f, "; {hint}"))
    }
}

impl fmt::Debug for Diagnoser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Diagnoser")
            .field("scheme", &self.engine.compiled.scheme.name)
            .finish_non_exhaustive()
    }
}
