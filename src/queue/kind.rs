//! What a queue is for. Inboxes and the outbox share their tables, and are told apart by name.

use crate::{key::Key, metrics::Metric};

/// The name of the outbox's queue, and the first field of its keys. No inbox may take it. The stores'
/// SQL has it too.
pub(crate) const OUTBOX: &str = "@outbox";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A job has a request of its own, and claims its key, since a delivery may also run outside the queue.
    Inbox,
    /// A job is one delivery of a message that is stored once. Its group is the endpoint that receives it.
    Outbox,
}

/// The metrics of one kind of queue.
pub(super) struct Metrics {
    pub(super) attempts: Metric,
    pub(super) attempt_seconds: Metric,
    pub(super) dead_letters: Metric,
    pub(super) jobs: Metric,
    pub(super) age_seconds: Metric,
}

impl Kind {
    pub(crate) fn of_queue(name: &str) -> Self {
        if name == OUTBOX { Self::Outbox } else { Self::Inbox }
    }

    pub(crate) fn of(key: &Key) -> Self {
        Self::of_queue(key.as_str().split(':').next().unwrap_or_default())
    }

    /// The failure of an attempt that passed its deadline.
    pub(crate) fn timed_out(self) -> &'static str {
        match self {
            Self::Inbox => "the handler took too long",
            Self::Outbox => "the receiver did not answer in time",
        }
    }

    pub(super) fn metrics(self) -> Metrics {
        match self {
            Self::Inbox => Metrics {
                attempts: Metric::Attempts,
                attempt_seconds: Metric::HandlerSeconds,
                dead_letters: Metric::DeadLetters,
                jobs: Metric::InboxEvents,
                age_seconds: Metric::InboxAgeSeconds,
            },
            Self::Outbox => Metrics {
                attempts: Metric::OutboxAttempts,
                attempt_seconds: Metric::OutboxAttemptSeconds,
                dead_letters: Metric::OutboxDeadLetters,
                jobs: Metric::OutboxDeliveries,
                age_seconds: Metric::OutboxAgeSeconds,
            },
        }
    }
}

/// The labels of a queue's metric. There is only one outbox, so it needs no name.
pub(super) fn labels<'a>(
    queue: &'a str,
    other: Option<(&'static str, &'a str)>,
) -> smallvec::SmallVec<[(&'static str, &'a str); 2]> {
    let name = (Kind::of_queue(queue) == Kind::Inbox).then_some(("endpoint", queue));
    name.into_iter().chain(other).collect()
}
