mod hint;

use std::{error::Error, fmt, time::Duration};

use http::HeaderName;

pub use self::hint::{Hint, UrlDifference};

/// Why a request was not accepted.
///
/// The sender is told only the [`kind`](Self::kind). The rest is for the receiver's logs, and
/// holds nothing that the sender wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    kind: RefusalKind,
    header: Option<HeaderName>,
    skew: Option<Duration>,
    hint: Option<Hint>,
}

/// The check that a request failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalKind {
    /// A header that the scheme requires is absent.
    MissingHeader,
    /// A signature or an id cannot be read.
    MalformedHeader,
    /// The signed time cannot be read.
    MalformedTimestamp,
    /// The signed time is too far in the past.
    Stale,
    /// The signed time is too far in the future.
    FromTheFuture,
    /// No signature matches a live secret.
    SignatureMismatch,
    /// The lookup knows no such tenant, or it has no live secret. The sender is told of a mismatch.
    UnknownTenant,
    /// The delivery verified, but its sender does not use this method.
    WrongMethod,
    /// A handshake needs a verify token, and none was set.
    VerifyTokenUnset,
    /// A handshake brought the wrong verify token.
    VerifyTokenMismatch,
    /// A handshake's challenge is absent, too long or not plain text.
    MalformedChallenge,
    /// The body is larger than the limit.
    BodyTooLarge,
    /// The body did not arrive in time.
    BodyTimedOut,
    /// The body broke off.
    BodyBroken,
    /// The body should hold the signature or what is signed, and does not, or repeats a field.
    MalformedBody,
    /// It is not meant for this receiver: it names another topic, audience, app or URL.
    OtherReceiver,
    /// The key that it names is unknown, is not at one of the sender's URLs, or has no trusted certificate.
    UntrustedKey,
    /// Its signature does not cover all that it must.
    IncompleteSignature,
    /// Its signature does not cover the body, and has come with another body before.
    ReusedSignature,
    /// It was not checked: this scheme needs [`verify_async`](crate::Verifier::verify_async).
    NeedsAsync,
}

/// Why a request was not verified, where that can take a call to another service.
#[derive(Debug)]
#[non_exhaustive]
pub enum VerifyError {
    /// The request is not genuine.
    Refused(Refusal),
    /// There is no verdict, because a key or a service could not be reached. The layer logs the error and
    /// answers 503, so that the sender tries again. It must hold no secret.
    Unavailable(Box<dyn Error + Send + Sync>),
}

impl Refusal {
    /// The check that failed.
    pub fn kind(&self) -> RefusalKind {
        self.kind
    }

    /// The header that failed the check.
    pub fn header(&self) -> Option<&HeaderName> {
        self.header.as_ref()
    }

    /// How far the signed time is from ours. The kind gives the direction.
    pub fn skew(&self) -> Option<Duration> {
        self.skew
    }

    /// A likely cause that cost nothing to find. A `Diagnoser` looks further.
    pub fn hint(&self) -> Option<Hint> {
        self.hint
    }

    pub(crate) fn in_header(self, header: &HeaderName) -> Self {
        Self { header: Some(header.clone()), ..self }
    }

    pub(crate) fn with_skew(self, skew: Duration) -> Self {
        Self { skew: Some(skew), ..self }
    }

    pub(crate) fn with_hint(self, hint: impl Into<Option<Hint>>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    /// A refusal from a [`Check`](crate::scheme::Check) of your own.
    pub fn new(kind: RefusalKind) -> Self {
        Self { kind, header: None, skew: None, hint: None }
    }
}

impl RefusalKind {
    /// The fixed text that the sender is told.
    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::MissingHeader => "a required webhook header is missing",
            Self::MalformedHeader => "a webhook header is malformed",
            Self::MalformedTimestamp => "the webhook timestamp is missing or malformed",
            Self::Stale => "the webhook timestamp is too old",
            Self::FromTheFuture => "the webhook timestamp is in the future",
            Self::SignatureMismatch | Self::UnknownTenant => "the webhook signature does not match",
            Self::WrongMethod => "webhooks are not delivered by this method",
            Self::VerifyTokenUnset => {
                "this endpoint has no verify token set, so it cannot answer the handshake"
            }
            Self::VerifyTokenMismatch => "the verify token does not match",
            Self::MalformedChallenge => "the handshake's challenge is missing or malformed",
            Self::BodyTooLarge => "the body is too large",
            Self::BodyTimedOut => "the body did not arrive in time",
            Self::BodyBroken => "the body broke off",
            Self::MalformedBody => "the body lacks a signed field, or has one twice",
            Self::OtherReceiver => "the webhook is meant for another receiver",
            Self::UntrustedKey => "the webhook's key is unknown or not trusted",
            Self::IncompleteSignature => {
                "the webhook signature does not cover the method, the URL and the body"
            }
            Self::ReusedSignature => "the webhook signature has been used with another body",
            Self::NeedsAsync => "this scheme's check has to wait, so it needs verify_async",
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.kind == RefusalKind::UnknownTenant {
            "the tenant is unknown"
        } else {
            self.kind.text()
        })?;
        if let Some(header) = &self.header {
            write!(f, " ({header})")?;
        }
        if let Some(skew) = self.skew {
            write!(f, ", {} s from our clock", skew.as_secs())?;
        }
        if let Some(hint) = self.hint {
            write!(f, ": {hint}")?;
        }
        Ok(())
    }
}

impl Error for Refusal {}

impl From<RefusalKind> for Refusal {
    fn from(kind: RefusalKind) -> Self {
        Self::new(kind)
    }
}

impl From<Refusal> for VerifyError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<RefusalKind> for VerifyError {
    fn from(kind: RefusalKind) -> Self {
        Self::Refused(kind.into())
    }
}

impl fmt::Display for VerifyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Unavailable(error) => error.fmt(f),
        }
    }
}

impl Error for VerifyError {}
