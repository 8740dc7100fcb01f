//! What operators ask of a queue, and what it tells them.

use std::{
    fmt,
    str::FromStr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;

use super::{Cursor, Kind, Lane, Millis, PARKED};
use crate::{clock::since_epoch, error::ConfigError, key::Key};

/// The queues that an operator's query covers.
#[derive(Debug, Clone)]
pub(crate) enum Queues {
    /// Every inbox and the outbox, for the sweeper.
    All,
    Inboxes,
    One(Arc<str>),
    /// What is left when one queue is narrowed to another.
    Nothing,
}

/// A job as it was read, so that an operation can act on it if it has not changed.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub(crate) key: Key,
    /// Its place in the order in which it was selected.
    pub(crate) cursor: Cursor,
    pub(crate) state: State,
    /// Every change of state changes this, so it tells whether the job is still as it was read.
    pub(crate) due_at: Millis,
    pub(crate) lane: Option<Lane>,
    pub(crate) body_bytes: usize,
}

/// One job, without its body and its attempts. Its cursor has the time when it was stored.
pub(crate) struct JobSummary {
    pub(crate) job: Candidate,
    pub(crate) queue: String,
    pub(crate) event_type: String,
    /// Empty if there is no action, or if the job is not labelled yet.
    pub(crate) type_action: String,
    pub(crate) head: Vec<u8>,
    pub(crate) attempts: u32,
    /// That of its latest attempt.
    pub(crate) outcome: Option<AttemptOutcome>,
    /// Whether it is dead and still the head of its lane.
    pub(crate) halts_lane: bool,
}

pub(crate) struct JobDetails {
    pub(crate) summary: JobSummary,
    pub(crate) body: Bytes,
    /// The oldest first.
    pub(crate) attempts: Vec<Attempt>,
    /// The head of its lane, if it is blocked.
    pub(crate) waits_for: Option<Key>,
}

/// What became of a request to replay, skip or discard one event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// The event was replayed, skipped or discarded.
    Made,
    /// There is no such event.
    NotFound,
    /// A worker has the event, so it was left alone.
    Running,
    /// The event is done, so it was not replayed or skipped.
    AlreadyDone,
    /// The event waits for an earlier one with its ordering key, so it was not replayed.
    Blocked,
}

/// Where an event stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It waits for its first attempt or its next.
    Pending,
    /// It waits for an earlier event with its [ordering key](crate::WebhookBuilder::order_by).
    Blocked,
    /// A worker has it. If that worker has died, another takes it when the lease lapses.
    Running,
    /// It has been handled, and is kept for its retention.
    Done,
    /// It has no attempts left or was skipped, and stays until it is replayed or discarded.
    Dead,
}

/// The record of one attempt.
#[derive(Clone, PartialEq, Eq)]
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
    /// Those that wait for an attempt, paused or not.
    pub pending: u64,
    /// Those that wait for an earlier event with their ordering key.
    pub blocked: u64,
    /// Those that a worker has.
    pub running: u64,
    /// Those that were handled and are still kept.
    pub done: u64,
    /// The dead letters.
    pub dead: u64,
    /// How long ago the oldest pending, blocked or running event was received.
    pub oldest_waiting: Option<Duration>,
}

impl Candidate {
    /// Whether it is pending, and held back by a pause.
    pub(crate) fn is_parked(&self) -> bool {
        self.state == State::Pending && self.due_at >= PARKED
    }

    pub(crate) fn next_attempt_at(&self) -> Option<SystemTime> {
        (self.state == State::Pending && !self.is_parked()).then(|| self.due_at.into())
    }
}

impl State {
    pub(crate) const ALL: [Self; 5] =
        [Self::Pending, Self::Blocked, Self::Running, Self::Done, Self::Dead];

    /// `pending`, `blocked`, `running`, `done` or `dead`, which also parse.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Blocked => "blocked",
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
        state.ok_or_else(|| {
            ConfigError::setting("a state is pending, blocked, running, done or dead")
        })
    }
}

impl AttemptOutcome {
    const ALL: [Self; 6] = [
        Self::Succeeded,
        Self::Unhandled,
        Self::Failed,
        Self::TimedOut,
        Self::Running,
        Self::Interrupted,
    ];

    /// The outcome as one word, such as `timed_out`, which also parses.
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

impl FromStr for AttemptOutcome {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let outcome = Self::ALL.into_iter().find(|outcome| outcome.as_str() == text);
        outcome.ok_or_else(|| {
            ConfigError::setting(
                "an outcome is succeeded, unhandled, failed, timed_out, running or interrupted",
            )
        })
    }
}

impl Counts {
    pub(crate) fn of(&mut self, state: State) -> &mut u64 {
        match state {
            State::Pending => &mut self.pending,
            State::Blocked => &mut self.blocked,
            State::Running => &mut self.running,
            State::Done => &mut self.done,
            State::Dead => &mut self.dead,
        }
    }
}

// The error can hold a handler's private cause, which stays out of logs.
impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt")
            .field("number", &self.number)
            .field("started_at", &self.started_at)
            .field("duration", &self.duration)
            .field("outcome", &self.outcome)
            .finish_non_exhaustive()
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

impl Queues {
    /// The part of these queues that is the named queue.
    pub(crate) fn narrowed(&self, queue: &str) -> Self {
        match self {
            Self::Inboxes if Kind::of_queue(queue) == Kind::Outbox => Self::Nothing,
            Self::All | Self::Inboxes => Self::One(queue.into()),
            Self::One(name) if **name == *queue => self.clone(),
            Self::One(_) | Self::Nothing => Self::Nothing,
        }
    }
}

impl From<SystemTime> for Millis {
    fn from(time: SystemTime) -> Self {
        Self(since_epoch(time).as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl From<Millis> for SystemTime {
    fn from(Millis(millis): Millis) -> Self {
        Self::UNIX_EPOCH + Duration::from_millis(millis.max(0) as u64)
    }
}
