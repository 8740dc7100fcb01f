//! A job as it passes between the queue and its driver.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::{AttemptOutcome, Failure, Feedback, Kind, kind::labels, retry::jittered};
use crate::{
    attempt::Token,
    key::{Key, PathDigest},
};

/// The wait of a job whose attempt could not start, and so does not count.
const DEFERRAL: Duration = Duration::from_secs(1);

/// The number that the database gave a job. A key that is enqueued again later gets a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct JobId(pub(crate) i64);

/// A time on the database's clock, in milliseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Millis(pub(crate) i64);

/// The digest of an ordering key. The jobs of a lane run one at a time, in the order in which they
/// were stored: the first is its head, and the others are blocked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lane(pub(crate) i64);

/// The jobs whose keys have one tenant field. Groups take turns at the workers.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Group(pub(crate) Arc<str>);

/// What operators find and pause a job by, beside its key.
#[derive(Debug, Default)]
pub(crate) struct Labels {
    pub(crate) event_type: String,
    /// The type, a dot and the action that narrows it. Empty if there is no action.
    pub(crate) type_action: String,
    /// The sender's id as a field of a key, if the job's key does not end in it.
    pub(crate) sender_id: Option<String>,
}

/// A job to store.
pub(crate) struct NewJob {
    pub(crate) key: Key,
    /// Kept with the job and with its key's record.
    pub(crate) path: Option<PathDigest>,
    pub(crate) lane: Option<Lane>,
    pub(crate) labels: Labels,
    /// The small part of the payload, which lists show. Only the runner knows its format.
    pub(crate) head: Vec<u8>,
    pub(crate) body: Bytes,
    /// How long the job and its key are kept once it is done.
    pub(crate) retention: Duration,
}

/// What became of a [`NewJob`]. The path is the one that the existing job or record keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Enqueued {
    New,
    /// Its key is in the queue already, or has succeeded.
    Known(Option<PathDigest>),
    /// Its key is claimed by an attempt outside the queue, which may yet fail.
    Claimed(Option<PathDigest>),
    /// It was not stored, because another transaction kept its lane locked.
    LaneLocked,
}

/// Which due jobs to fetch.
#[derive(Debug, Clone)]
pub(crate) struct Fetch {
    /// No job is in two of these.
    pub(crate) shares: Vec<Share>,
    /// The fencing token of all the attempts that this fetch begins.
    pub(crate) token: Token,
    pub(crate) lease: Duration,
    /// A larger body is left in the database.
    pub(crate) max_body_bytes: usize,
}

/// A part of a fetch: the jobs of one group, or of any, that have been due longest.
#[derive(Debug, Clone)]
pub(crate) struct Share {
    pub(crate) group: Option<Group>,
    /// Jobs that fell due before this are passed over.
    pub(crate) due_from: Millis,
    pub(crate) max_jobs: usize,
}

/// The groups that have due jobs, each with the time when its first fell due.
pub(crate) struct Survey {
    /// The database's time, from before the groups were read.
    pub(crate) now: Millis,
    /// The one that has waited longest is first.
    pub(crate) groups: Vec<(Group, Millis)>,
}

/// One attempt's hold on one job.
#[derive(Debug, Clone)]
pub(crate) struct LeasedJob {
    pub(crate) id: JobId,
    pub(crate) key: Key,
    pub(crate) path: Option<PathDigest>,
    /// The lane whose head it is.
    pub(crate) lane: Option<Lane>,
    pub(crate) token: Token,
    /// The attempt's number, from 1, counting those before any replay.
    pub(crate) number: u32,
    pub(crate) retention: Duration,
}

/// A fetched job. Its attempt has been counted already, so that a crash uses it up.
pub(crate) struct Job {
    pub(crate) lease: LeasedJob,
    pub(crate) key_state: KeyState,
    /// When it had fallen due.
    pub(crate) due_at: Millis,
    /// How many attempts it has had since it was stored or last replayed, apart from this one.
    pub(crate) earlier_attempts: usize,
    /// Whether the end of the attempt before this one was never recorded.
    pub(crate) follows_interruption: bool,
    pub(crate) head: Vec<u8>,
    pub(crate) body: Body,
}

/// What the fetch found when it claimed the job's key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyState {
    /// This attempt holds the key.
    Ours,
    /// Another attempt holds it.
    Theirs,
    /// The job has succeeded already: outside the queue, or in a transaction whose process then died.
    Done,
    /// The key has succeeded under another path, so that was not this job.
    DoneAtOtherPath,
}

pub(crate) enum Body {
    Loaded(Bytes),
    /// The fetch left it in the database.
    InDatabase {
        bytes: usize,
    },
}

/// The end of an attempt, to be recorded. Recording it twice changes nothing.
pub(crate) struct Finished {
    pub(crate) lease: LeasedJob,
    /// `None` if the attempt is withdrawn and does not count: it was deferred, or there was nothing to run.
    pub(crate) run: Option<Run>,
    pub(crate) next: Next,
    /// Whether an earlier try to record it met a lock.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "SQLite locks no rows"))]
    pub(crate) was_locked: bool,
    pub(crate) feedback: Option<Feedback>,
}

/// What the attempt's record says.
pub(crate) struct Run {
    pub(crate) outcome: AttemptOutcome,
    pub(crate) took: Duration,
    pub(crate) failure: Option<Failure>,
    /// As in the runner's [`Report`](super::Report).
    pub(crate) record: Option<String>,
}

/// The state that a job goes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    Done,
    RetryIn(Duration),
    /// If `hook_due_in` is set, the job is noted as owing a call of the dead-letter hook, which
    /// any pool takes up once that time has passed.
    Dead {
        hook_due_in: Option<Duration>,
        lane: DeadHead,
    },
}

/// What becomes of a lane whose head has died.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeadHead {
    /// The dead job stays the head until an operator acts.
    Halts,
    /// The dead job leaves the lane, and the next becomes the head.
    Leaves,
}

/// The result of one transaction that records finished attempts and fetches due jobs.
#[derive(Default)]
pub(crate) struct Round {
    /// The finished attempts that did not move their jobs, by position. All the others did.
    pub(crate) not_recorded: Vec<(usize, NotRecorded)>,
    pub(crate) jobs: Vec<Job>,
    /// How many due jobs the fetch found paused, and parked in place of beginning an attempt.
    pub(crate) parked: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NotRecorded {
    /// Another transaction holds the job's row or its key's. Send it again.
    Locked,
    /// The job is no longer this attempt's: another took it when the lease lapsed, it is gone, or this
    /// end was recorded by a transaction whose answer was lost.
    Superseded,
}

impl Lane {
    /// Equal ordering keys are different lanes in different queues and groups.
    pub(crate) fn new(queue: &str, group: &str, ordering_key: &str) -> Self {
        let fields = [&Key::field(queue), group, ordering_key];
        let mut first = [0; 8];
        first.copy_from_slice(&Sha256::digest(fields.join(":"))[..8]);
        Self(i64::from_be_bytes(first))
    }
}

impl Group {
    pub(crate) fn of(key: &Key) -> Self {
        Self(key.tenant_field().into())
    }
}

impl Finished {
    pub(super) fn new(lease: LeasedJob, run: Option<Run>, next: Next) -> Self {
        Self { lease, run, next, was_locked: false, feedback: None }
    }

    /// Gives a job back for a moment, and withdraws its attempt.
    pub(super) fn deferred(lease: LeasedJob) -> Self {
        Self::new(lease, None, Next::RetryIn(jittered(DEFERRAL)))
    }

    /// Logs and counts the attempt, unless it was withdrawn.
    pub(super) fn report(&self, endpoint: &str) {
        let Some(run) = &self.run else { return };
        let (key, attempt, outcome) = (&self.lease.key, self.lease.number, run.outcome.as_str());
        let metrics = Kind::of_queue(endpoint).metrics();
        metrics.attempts.record(&labels(endpoint, Some(("outcome", outcome))), 1.0);
        metrics.attempt_seconds.record(&labels(endpoint, None), run.took.as_secs_f64());
        match &run.failure {
            None => {
                tracing::info!(target: "tower_webhook", endpoint, %key, attempt, outcome, "an attempt ended")
            }
            Some(Failure { cause, .. }) => {
                tracing::warn!(target: "tower_webhook", endpoint, %key, attempt, outcome, "an attempt failed: {cause}")
            }
        }
    }

    pub(crate) fn outcome(&self) -> Option<AttemptOutcome> {
        self.run.as_ref().map(|run| run.outcome)
    }

    pub(crate) fn took(&self) -> Option<Duration> {
        self.run.as_ref().map(|run| run.took)
    }

    /// Why the attempt failed, as its record keeps it.
    pub(crate) fn error(&self) -> Option<String> {
        let run = self.run.as_ref()?;
        run.record.clone().or_else(|| run.failure.as_ref().map(Failure::to_stored))
    }

    pub(crate) fn hook_due_in(&self) -> Option<Duration> {
        match self.next {
            Next::Dead { hook_due_in, .. } => hook_due_in,
            Next::Done | Next::RetryIn(_) => None,
        }
    }

    /// The lane that the job leaves, so that the next job there becomes its head.
    pub(crate) fn left_lane(&self) -> Option<Lane> {
        let leaves = matches!(self.next, Next::Done | Next::Dead { lane: DeadHead::Leaves, .. });
        self.lease.lane.filter(|_| leaves)
    }

    /// Whether the key is to be marked done. An unhandled job's is not, so that it can come again.
    pub(crate) fn completes_key(&self) -> bool {
        self.has_claim()
            && self.next == Next::Done
            && self.outcome() != Some(AttemptOutcome::Unhandled)
    }

    /// Whether the claim is to be released. After a timeout it is left to lapse, because what the
    /// runner started may still be going on.
    pub(crate) fn releases_key(&self) -> bool {
        self.has_claim()
            && !self.completes_key()
            && self.outcome() != Some(AttemptOutcome::TimedOut)
    }

    fn has_claim(&self) -> bool {
        Kind::of(&self.lease.key) == Kind::Inbox
    }
}
