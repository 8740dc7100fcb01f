//! Claim, run, record. It knows no HTTP.

mod attempt;
mod backlog;
mod builder;
mod detach;
mod error;
mod event_id;
mod probe;
mod single_use;
mod timed_store;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod transaction;

use std::{fmt, panic::resume_unwind, pin::pin, sync::Arc, time::Duration};

use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use self::transaction::{Transaction, TransactionError};
pub(crate) use self::{
    attempt::{InlineAttempt, NotRun},
    detach::Detach,
    single_use::SignatureUse,
};
use self::{backlog::Backlog, probe::Probe, timed_store::TimedStore};
pub use self::{
    builder::{DedupBuilder, StoreOutage},
    error::RunError,
    event_id::EventId,
};
use crate::{
    attempt::{AttemptState, Ended, EventKey, FormerKey, Timing, Token},
    drop_warning::DropWarning,
    key::{Key, KeyField},
    store::{PathClaim, StoreError},
};

/// The layer's deduplication, around any future: an actix handler, or one element of a batch.
///
/// It needs a tokio runtime with timers. Clones share their store and their shutdown.
///
/// ```
/// use tower_webhook::{Dedup, Run, RunError};
///
/// # #[tokio::main] async fn main() {
/// let dedup = Dedup::new();
///
/// let failed = dedup.run("evt_1", async { Err::<u32, _>("declined") }).await;
/// assert!(matches!(failed, Err(RunError::Failed("declined"))));
///
/// let retried = dedup.run("evt_1", async { Ok::<_, &str>(42) }).await;
/// assert_eq!(retried.unwrap(), Run::Succeeded(42));
///
/// let repeated = dedup.run("evt_1", async { Ok::<_, &str>(43) }).await;
/// assert_eq!(repeated.unwrap(), Run::Duplicate);
/// # }
/// ```
#[derive(Clone)]
pub struct Dedup(Arc<Shared>);

struct Shared {
    store: TimedStore,
    timing: Timing,
    retention: Option<Duration>,
    outage: StoreOutage,
    /// What `shutdown` waits for: admitted events, and the releases that dropped attempts left behind.
    work: TaskTracker,
    backlog: Backlog,
    probe: Probe,
    drop_warning: Arc<DropWarning>,
}

/// The two ends of [`Dedup::run`] after which the event may be acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Run<T> {
    /// The work ran now, and gave this.
    Succeeded(T),
    /// The work had succeeded before, and did not run.
    Duplicate,
}

impl Dedup {
    /// Deduplicates in a new [`MemoryStore`](crate::store::MemoryStore), with the default settings.
    pub fn new() -> Self {
        Self::builder().assemble()
    }

    /// Chooses the store and the timings.
    pub fn builder() -> DedupBuilder {
        DedupBuilder::new("dedup")
    }

    /// Runs `work` unless the event has succeeded before or is running now.
    ///
    /// An `Ok` from `work` is recorded before it is returned. After an `Err` or a panic, which both
    /// pass through, the event can run again at once.
    ///
    /// `work` may borrow, so dropping this future drops it too; the event can then run again when
    /// its lease lapses. Spawn the call where it should outlive its caller.
    ///
    /// # Errors
    ///
    /// Whenever the event must not be acknowledged; see [`RunError`].
    pub async fn run<'a, T, E>(
        &self,
        id: impl Into<EventId<'a>>,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Run<T>, RunError<E>> {
        self.run_for(self.state(id.into()), work).await
    }

    fn state(&self, id: EventId<'_>) -> Option<Arc<AttemptState>> {
        let legacy = id.legacy_field.filter(|_| self.outlives_a_release());
        let legacy = self.key(EventId { field: legacy, ..id });
        let event = EventKey {
            key: self.key(id)?,
            path: None,
            retention: self.0.retention.unwrap_or(id.retention).max(id.min_retention),
            former_keys: legacy.map(|key| FormerKey { key, path: None }).into_iter().collect(),
        };
        Some(AttemptState::new(event, Token::unique(), self.timing().lease()))
    }

    async fn run_for<T, E>(
        &self,
        state: Option<Arc<AttemptState>>,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<Run<T>, RunError<E>> {
        if state.is_none() {
            tracing::warn!(target: "tower_webhook", "the event has no id, so it is not deduplicated");
        }
        let tracked = self.track().ok_or(RunError::ShuttingDown)?;
        let mut attempt = match InlineAttempt::begin(self, tracked, state).await {
            Ok(attempt) => attempt,
            Err(NotRun::Duplicate(_)) => return Ok(Run::Duplicate),
            Err(NotRun::InFlight | NotRun::OtherPath) => return Err(RunError::InFlight),
            Err(NotRun::Store(error)) => return Err(RunError::Store(error)),
        };
        #[expect(
            clippy::redundant_async_block,
            reason = "it drops the work before its claim is released"
        )]
        let work = pin!(async { work.await });
        match attempt.run(work).await {
            Ended::Succeeded(value) => Ok(Run::Succeeded(value)),
            Ended::Failed(error) => Err(RunError::Failed(error)),
            // Only `transact` begins a transaction here, and it reports a failed commit itself.
            Ended::Uncommitted(_) => Err(RunError::InFlight),
            Ended::TimedOut => Err(RunError::TimedOut),
            Ended::Panicked(panic) => resume_unwind(panic),
        }
    }

    /// The key under which [`run`](Self::run) records this event.
    pub fn key<'a>(&self, id: impl Into<EventId<'a>>) -> Option<Key> {
        let id = id.into();
        Some(Key::new(self.endpoint(), id.tenant, KeyField::Text(""), id.field?))
    }

    /// Forgets a finished event, so that it can run again. Tells whether it was remembered.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn forget(&self, key: &Key) -> Result<bool, StoreError> {
        let unrecorded = self.0.backlog.remove(key).await;
        Ok(self.0.store.forget(key).await? || unrecorded)
    }

    /// Refuses new events, waits for the running ones, and records what the store still lacks.
    ///
    /// It waits for up to the handler timeout and a few store timeouts, then records for up to 30 s.
    ///
    /// # Errors
    ///
    /// If some successes could not be recorded. Those events run again if they are delivered again.
    pub async fn shutdown(&self) -> Result<(), StoreError> {
        let drained = self.drain().await;
        self.0.drop_warning.cancel();
        drained
    }

    /// The part of a shutdown that concerns inline events.
    pub(crate) async fn drain(&self) -> Result<(), StoreError> {
        self.0.work.close();
        self.0.work.wait().await;
        self.0.backlog.flush_for_shutdown(&self.0.store).await
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.0.work.is_closed()
    }

    pub(crate) fn drop_warning(&self) -> &Arc<DropWarning> {
        &self.0.drop_warning
    }

    pub(crate) fn endpoint(&self) -> &str {
        &self.0.store.endpoint
    }

    pub(crate) fn timing(&self) -> Timing {
        self.0.timing
    }

    pub(crate) fn runs_through_outages(&self) -> bool {
        self.0.outage == StoreOutage::RunAnyway
    }

    /// Whether the store can hold records that an earlier release wrote. The memory store cannot.
    pub(crate) fn outlives_a_release(&self) -> bool {
        self.0.store.store.in_memory().is_none()
    }

    /// A token that `shutdown` waits for, or `None` if the shutdown has begun.
    pub(crate) fn track(&self) -> Option<TaskTrackerToken> {
        // The token is taken before the check, so a concurrent `shutdown` is either seen or waits.
        Some(self.track_even_in_shutdown()).filter(|_| !self.0.work.is_closed())
    }

    pub(crate) fn track_even_in_shutdown(&self) -> TaskTrackerToken {
        self.0.work.token()
    }

    /// Fails if the event has succeeded in this process, though the store does not know it yet.
    pub(crate) fn check_unrecorded(&self, event: &EventKey) -> Result<(), NotRun> {
        let unrecorded = self.0.backlog.get(&event.key);
        unrecorded.map_or(Ok(()), |record| NotRun::check(record.refuse(event.path), &event.key))
    }

    /// Fails if the event is known under a key that it had earlier.
    pub(crate) async fn check_former_keys(&self, former_keys: &[FormerKey]) -> Result<(), NotRun> {
        let peeks = former_keys.iter().map(|former| self.0.store.peek(&former.key));
        let records = futures_util::future::try_join_all(peeks).await.map_err(NotRun::Store)?;
        former_keys.iter().zip(records).try_for_each(|(former, record)| {
            match record.map(|record| record.refuse(former.path)) {
                None | Some(PathClaim::OtherPath) => Ok(()),
                Some(claim) => NotRun::check(claim, &former.key),
            }
        })
    }

    /// Makes the inbox's write with the timeout, retry and metric of the store's own calls.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(crate) async fn call_store<'a, T>(
        &self,
        send: impl Fn() -> futures_util::future::BoxFuture<'a, Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.0.store.call("enqueue", send).await
    }
}

impl Default for Dedup {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Dedup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dedup")
            .field("endpoint", &self.0.store.endpoint)
            .field("handler_timeout", &self.0.timing.handler_timeout)
            .field("retention", &self.0.retention)
            .finish_non_exhaustive()
    }
}
