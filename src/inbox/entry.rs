//! What the inbox tells of its events.

use std::{
    fmt,
    str::FromStr,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::Request;

use crate::{error::ConfigError, key::Key};

/// Where an event stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum State {
    /// It waits for its first attempt or its next.
    Pending,
    /// A worker has it. If that worker has died, another takes it when the lease lapses.
    Running,
    /// It has been handled, and is kept for its retention.
    Done,
    /// It has no attempts left, and stays until it is replayed or discarded.
    Dead,
}

/// One event, without its request. The id and the type are the sender's text.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The key that [`Inbox`](super::Inbox)'s methods take.
    pub key: Key,
    /// The name of the endpoint that received it.
    pub endpoint: String,
    /// The sender's id, up to 1,024 characters of it.
    pub id: Option<String>,
    /// The sender's type, up to 256 characters of it.
    pub event_type: Option<String>,
    /// The tenant whose secret matched.
    pub tenant: Option<String>,
    /// Where it stands.
    pub state: State,
    /// How many attempts have begun, those before a replay included.
    pub attempts: u32,
    /// When it was stored.
    pub received_at: SystemTime,
    /// When a pending event falls due.
    pub next_attempt_at: Option<SystemTime>,
}

/// One event in full.
#[derive(Clone)]
#[non_exhaustive]
pub struct Details {
    /// What a list shows of it.
    pub entry: Entry,
    /// The request as it was stored: the exact body, and the headers without credentials.
    pub request: Request<Bytes>,
    /// Its attempts, the oldest first.
    pub attempts: Vec<Attempt>,
}

/// The record of one attempt.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// Counts from 1.
    pub number: u32,
    /// When a worker took the event.
    pub started_at: SystemTime,
    /// How long the handler ran, once that is known.
    pub duration: Option<Duration>,
    /// How it ended.
    pub outcome: AttemptOutcome,
    /// Why it failed, in up to 1,024 characters, with control characters escaped.
    pub error: Option<String>,
}

/// How an attempt ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AttemptOutcome {
    /// The handler succeeded, or committed its [`Transaction`](crate::Transaction).
    Succeeded,
    /// The handler answered [`Unhandled`](crate::Unhandled). A redelivery runs.
    Unhandled,
    /// The handler failed or panicked.
    Failed,
    /// The handler passed its deadline.
    TimedOut,
    /// It has not ended yet.
    Running,
    /// Its end was never recorded: the process died, or lost the database.
    Interrupted,
}

/// How many events are in each [`State`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Those that wait for an attempt.
    pub pending: u64,
    /// Those that a worker has.
    pub running: u64,
    /// Those that were handled and are still kept.
    pub done: u64,
    /// The dead letters.
    pub dead: u64,
    /// How long ago the oldest pending or running event was received.
    pub oldest_waiting: Option<Duration>,
}

impl State {
    pub(super) const ALL: [Self; 4] = [Self::Pending, Self::Running, Self::Done, Self::Dead];

    /// `pending`, `running`, `done` or `dead`, which also parse.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Done => "done",
            Self::Dead => "dead",
        }
    }
}

impl FromStr for State {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let state = Self::ALL.into_iter().find(|state| state.as_str() == text);
        state.ok_or_else(|| ConfigError::setting("a state is pending, running, done or dead"))
    }
}

impl AttemptOutcome {
    /// Those that are stored. The others are told from there being none.
    pub(super) const RECORDED: [Self; 4] =
        [Self::Succeeded, Self::Unhandled, Self::Failed, Self::TimedOut];

    /// The outcome as one word, such as `timed_out`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Unhandled => "unhandled",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Running => "running",
            Self::Interrupted => "interrupted",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Display for AttemptOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

// The request has a signature and a body, which stay out of logs.
impl fmt::Debug for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Details")
            .field("entry", &self.entry)
            .field("attempts", &self.attempts)
            .finish_non_exhaustive()
    }
}
