//! What became of a request, and its line in the log.

use std::{fmt, sync::Arc};

use http::Response;
use tracing::Level;

use super::labels;
use crate::{
    key::Key,
    keys::LookupError,
    metrics::{Metric, Stopwatch},
    refusal::Refusal,
    store::StoreError,
};

/// What the layer did with a request. It is in the extensions of every response.
///
/// The same facts go out as one `tracing` event, with the target `tower_webhook`. That event also
/// comes when there is no response: after a verified sender's hang-up, an error of the inner service or a panic.
#[derive(Debug, Clone)]
pub struct Outcome {
    kind: OutcomeKind,
    key: Option<Key>,
    without_dedup: bool,
    cause: Option<Arc<Cause>>,
}

#[derive(Debug)]
enum Cause {
    Refusal(Refusal),
    Store(StoreError),
    Lookup(LookupError),
    OtherPath,
    UnlistedPath,
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    StoredBefore,
}

/// A handler's way to have an event acknowledged but not recorded, so that a redelivery runs.
///
/// Return it from an axum handler, or put it in the extensions of any 2xx response. The sender gets
/// the scheme's empty success.
#[derive(Debug, Clone, Copy)]
pub struct Unhandled;

/// The detail of an extractor's rejection. It goes in the response's extensions, so that the inbox can
/// record it and the sender does not see it.
#[derive(Clone)]
#[cfg_attr(not(any(feature = "postgres", feature = "sqlite")), expect(dead_code))]
pub(crate) struct Explanation(pub(crate) String);

impl Unhandled {
    pub(super) fn is_on<B>(reply: &Response<B>) -> bool {
        reply.status().is_success() && reply.extensions().get::<Self>().is_some()
    }
}

/// The ways in which a request can end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OutcomeKind {
    /// The handler succeeded, and the event is remembered if it has a key.
    Handled,
    /// The handler answered [`Unhandled`]. The event is acknowledged and not remembered.
    Unhandled,
    /// The event is durably in the inbox, and has been acknowledged.
    Queued,
    /// The request was a handshake, and the layer answered it.
    Handshake,
    /// The handler failed. A retry will run.
    HandlerFailed,
    /// The handler began a transaction and answered 2xx, but no commit can be found.
    Uncommitted,
    /// The handler, or the wait for it to be ready, passed the deadline.
    HandlerTimedOut,
    /// The event had succeeded before, or is in the inbox already.
    Duplicate,
    /// The event is running now.
    InFlight,
    /// The event's id is taken under another path, or the path is not one of those that were
    /// [listed](crate::WebhookBuilder::separate_paths). Nothing ran, and nothing was acknowledged.
    OtherPath,
    /// The store failed, and the handler did not run.
    StoreUnavailable,
    /// The tenant lookup failed or was too slow.
    LookupFailed,
    /// The memory bound on bodies had no room for this one.
    Overloaded,
    /// The layer has been shut down.
    ShuttingDown,
    /// The request did not verify; see [`Outcome::refusal`].
    Refused,
}

impl Outcome {
    /// How the request ended.
    pub fn kind(&self) -> OutcomeKind {
        self.kind
    }

    /// The event's key. A refused request has none, nor has one with neither an id nor a signed time.
    pub fn key(&self) -> Option<&Key> {
        self.key.as_ref()
    }

    /// Whether the handler ran with nothing to stop a second run: the event has no key, or the
    /// store was down under [`StoreOutage::RunAnyway`](crate::StoreOutage::RunAnyway).
    pub fn ran_without_dedup(&self) -> bool {
        self.without_dedup
    }

    /// Why the request was refused.
    pub fn refusal(&self) -> Option<&Refusal> {
        match self.cause.as_deref()? {
            Cause::Refusal(refusal) => Some(refusal),
            _ => None,
        }
    }

    /// How the store failed.
    pub fn store_error(&self) -> Option<&StoreError> {
        match self.cause.as_deref()? {
            Cause::Store(error) => Some(error),
            _ => None,
        }
    }

    pub(super) fn new(kind: OutcomeKind, key: Option<Key>) -> Self {
        Self { kind, key, without_dedup: false, cause: None }
    }

    pub(super) fn after(self, attempt_was_claimed: bool) -> Self {
        Self { without_dedup: !attempt_was_claimed, ..self }
    }

    pub(super) fn refused(refusal: Refusal) -> Self {
        Self {
            cause: Some(Arc::new(Cause::Refusal(refusal))),
            ..Self::new(OutcomeKind::Refused, None)
        }
    }

    pub(super) fn store_failed(error: StoreError, key: Option<Key>) -> Self {
        Self {
            cause: Some(Arc::new(Cause::Store(error))),
            ..Self::new(OutcomeKind::StoreUnavailable, key)
        }
    }

    pub(super) fn other_path(key: Option<Key>) -> Self {
        Self { cause: Some(Arc::new(Cause::OtherPath)), ..Self::new(OutcomeKind::OtherPath, key) }
    }

    pub(super) fn unlisted_path() -> Self {
        Self {
            cause: Some(Arc::new(Cause::UnlistedPath)),
            ..Self::new(OutcomeKind::OtherPath, None)
        }
    }

    pub(super) fn lookup_failed(error: LookupError) -> Self {
        Self {
            cause: Some(Arc::new(Cause::Lookup(error))),
            ..Self::new(OutcomeKind::LookupFailed, None)
        }
    }

    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(super) fn stored_before(key: Key) -> Self {
        Self {
            cause: Some(Arc::new(Cause::StoredBefore)),
            ..Self::new(OutcomeKind::Duplicate, Some(key))
        }
    }

    pub(super) fn measure(&self, endpoint: &str, stopwatch: Stopwatch) {
        let outcome = labels::outcome(self.kind);
        let reason = self.refusal().map_or("", |refusal| labels::reason(refusal.kind()));
        let labels = [("endpoint", endpoint), ("outcome", outcome), ("reason", reason)];
        Metric::Requests.record(&labels, 1.0);
        stopwatch.record(Metric::RequestSeconds, &labels[..2]);
    }

    pub(super) fn log(&self, endpoint: &str) {
        // A macro, because `tracing` needs the level as a constant at each call site.
        macro_rules! log_at {
            ($level:expr) => {
                tracing::event!(
                    target: "tower_webhook",
                    $level,
                    endpoint,
                    outcome = ?self.kind,
                    key = self.key.as_ref().map(tracing::field::display),
                    "{self}"
                )
            };
        }
        match self.kind {
            OutcomeKind::Handled
            | OutcomeKind::Unhandled
            | OutcomeKind::Queued
            | OutcomeKind::Handshake
            | OutcomeKind::Duplicate
            | OutcomeKind::InFlight
            | OutcomeKind::ShuttingDown => {
                log_at!(Level::INFO);
            }
            OutcomeKind::Refused | OutcomeKind::HandlerFailed | OutcomeKind::Overloaded => {
                log_at!(Level::WARN)
            }
            OutcomeKind::HandlerTimedOut
            | OutcomeKind::StoreUnavailable
            | OutcomeKind::LookupFailed
            | OutcomeKind::OtherPath
            | OutcomeKind::Uncommitted => log_at!(Level::ERROR),
        }
    }
}

impl OutcomeKind {
    /// The fixed text that the sender is told.
    pub(super) fn text(self) -> &'static str {
        match self {
            Self::Handled => "the event was handled",
            Self::Unhandled => "the event has no handler, and was not recorded",
            Self::Queued => "the event is in the inbox",
            Self::Handshake => "a handshake was answered",
            Self::LookupFailed => "the secrets could not be looked up",
            Self::HandlerFailed => "the handler failed",
            Self::Uncommitted => "the handler answered without committing its transaction",
            Self::HandlerTimedOut => "the handler took too long",
            Self::Duplicate => "the event was handled before",
            Self::InFlight => "the event is being handled",
            Self::OtherPath => "the event is not accepted at this path",
            Self::StoreUnavailable => "the event store is unavailable",
            Self::Overloaded => "too many bodies are arriving at once",
            Self::ShuttingDown => "the endpoint is shutting down",
            Self::Refused => "the request was refused",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause.as_deref() {
            Some(Cause::Refusal(refusal)) => refusal.fmt(f),
            Some(Cause::Store(error)) => error.fmt(f),
            Some(Cause::Lookup(error)) => error.fmt(f),
            Some(Cause::OtherPath) => f.write_str(
                "the event came to another path before, and this is either a replay or a second destination. \
                 If the paths are one destination, call .one_destination() (listen: --one-scope); if each \
                 is its own, list them with .separate_paths([..]) (listen: --path)",
            ),
            Some(Cause::UnlistedPath) => f.write_str(
                "the path is not one of those listed with .separate_paths([..]) (listen: --path)",
            ),
            #[cfg(any(feature = "postgres", feature = "sqlite"))]
            Some(Cause::StoredBefore) => f.write_str(
                "the event was stored before; a dead letter runs only when it is replayed",
            ),
            None if self.ran_without_dedup() => {
                write!(f, "{}, without deduplication", self.kind.text())
            }
            None => f.write_str(self.kind.text()),
        }
    }
}
