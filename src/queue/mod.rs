//! A durable queue of jobs, with retries and dead letters. It knows no HTTP, scheme or SQL.
//!
//! The way of a job, and the file that has each step:
//!
//! 1. [`Queue::enqueue`] stores it as *pending*, unless its key is known (`enqueue`).
//! 2. The [`Pool`] fetches it when it is due. That makes it *running*, counts the attempt and claims
//!    its key under a lease, all in one transaction (`pool`).
//! 3. Its body is read (`load`), and the [`Runner`] runs it (`execute`). The inbox's runner is in
//!    `inbox/workers.rs`, and sends the job to the user's service through `layer/inbox/deliver.rs`. The
//!    outbox's is in `outbox/runner.rs`.
//! 4. `execute` turns the verdict into the next state. After a failure that is *pending*, if the
//!    [`RetryPolicy`] has a delay left (`retry`), and otherwise *dead*.
//! 5. The pool records it as *done*, *pending* or *dead*, together with its next fetch. A running
//!    job whose end is never recorded falls due again when its lease lapses.
//! 6. A dead job is passed to the runner's hook, and stays until an operator acts (`dead_letter`).
//!
//! Three things hold a job back, and each keeps it out of the way of the fetch:
//!
//! - Behind the head of its [`Lane`] it is *blocked*, until the transaction that ends the head.
//! - While a [`Pause`] covers it, it is parked: pending, but due only in the far future (`pause`).
//! - Its [`Group`] waits for its turn, and leaves workers for the others (`turns`). In the outbox
//!   a group is one receiver, which is also spared while it fails (`pace`).
//!
//! A [`Driver`] does each step's reads and writes in one database.

mod batch;
mod bulk;
mod dead_letter;
mod driver;
mod enqueue;
mod execute;
mod filter;
mod health;
mod job;
mod kind;
mod load;
mod operator;
mod pace;
mod pause;
mod place;
mod pool;
mod query;
mod retry;
mod runner;
mod scan;
mod schedule;
mod settings;
mod summary;
mod survey;
#[cfg(test)]
mod tests;
mod turns;
mod views;
mod wake;

use std::{
    pin::pin,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use futures_util::{
    FutureExt,
    future::{Either, select},
};
use tokio::{runtime::Handle, time::sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub(crate) use self::{
    batch::{MAX_BATCH_JOBS, apply_to_all, batches, sweep},
    driver::{Access, Action, AdminDriver, Driver, DriverFuture, HeadCheck, Selection},
    filter::Only,
    job::{
        Body, DeadHead, Enqueued, Fetch, Finished, Group, Job, JobId, KeyState, Labels, Lane,
        LeasedJob, Millis, NewJob, Next, NotRecorded, Round, Share, Survey,
    },
    kind::{Kind, OUTBOX},
    operator::{GAUGE_INTERVAL, Operator},
    pace::{Feedback, Signal},
    pause::{PARKED, finish_resuming},
    pool::{Pool, Until},
    query::{Candidate, JobDetails, JobSummary, Queues},
    retry::{Retry, RetryPolicy},
    runner::{DeadJob, Failure, Payload, Report, Runner, Verdict},
    settings::PoolSettings,
    views::Rfc3339,
    wake::Wake,
};
pub use self::{
    bulk::Bulk,
    filter::{Cursor, Filter},
    pause::{Pause, Paused},
    query::{Attempt, AttemptOutcome, Change, Counts, State},
    summary::Summary,
};
use self::{
    enqueue::JobWriter,
    health::Health,
    load::{BodyReader, Renewer},
};
use crate::{
    attempt::Timing,
    budget::Budget,
    error::StoreError,
    util::{batcher::Batcher, time::SHUTDOWN_FLUSH},
};

/// One named queue, as the producers and the pools of one process share it.
///
/// Each kind of work has its own connection, so that a large body holds up only other large bodies.
pub(crate) struct Queue {
    name: Arc<str>,
    timing: Timing,
    budget: Arc<Budget>,
    small_jobs: Batcher<JobWriter>,
    large_jobs: Batcher<JobWriter>,
    pool_connection: Arc<dyn Driver>,
    body_connection: Arc<dyn Driver>,
    bodies: Batcher<BodyReader>,
    renewals: Batcher<Renewer>,
    survey_connection: Arc<dyn Driver>,
    discipline: Discipline,
    wake: Wake,
    /// Cancelled by `shutdown`.
    stop: CancellationToken,
    /// What `shutdown` waits for: the pools, and the jobs that are being stored.
    tasks: TaskTracker,
    /// Why a pool ended without recording every attempt, if one did.
    failure: OnceLock<StoreError>,
    pub(crate) health: Health,
}

/// How a queue's jobs are held back. What it does not use costs it nothing.
#[derive(Default)]
pub(crate) struct Discipline {
    /// Whether it has lanes whose heads can also succeed outside the queue.
    pub(crate) has_lanes: bool,
    /// Set if ordered jobs are stored without a place in their lanes (`place`).
    pub(crate) places_with: Option<Arc<dyn AdminDriver>>,
    /// Groups take turns while this is set, and otherwise the jobs that have been due longest go first.
    /// It is shared with the store, which sets it once the index for groups has been built.
    pub(crate) takes_turns: Option<Arc<AtomicBool>>,
}

impl Queue {
    /// The queue opens its connections from `driver` when it first needs them.
    pub(crate) fn new(
        name: Arc<str>,
        timing: Timing,
        discipline: Discipline,
        budget: Arc<Budget>,
        driver: &dyn Driver,
        runtime: &Handle,
    ) -> Arc<Self> {
        let wake = Wake::new();
        let writer = || {
            let driver = driver.new_connection(Access::Write);
            Batcher::start(JobWriter { driver, queue: name.clone(), wake: wake.clone() }, runtime)
        };
        let body_connection = driver.new_connection(Access::Read);
        let pool_connection = driver.new_connection(Access::Write);
        let renewer = Renewer { driver: pool_connection.clone(), lease: timing.lease() };
        Arc::new(Self {
            timing,
            budget,
            small_jobs: writer(),
            large_jobs: writer(),
            pool_connection,
            renewals: Batcher::start(renewer, runtime),
            bodies: Batcher::start(BodyReader(body_connection.clone()), runtime),
            body_connection,
            survey_connection: driver.new_connection(Access::Read),
            discipline,
            name,
            wake,
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
            failure: OnceLock::new(),
            health: Health::default(),
        })
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    fn kind(&self) -> Kind {
        Kind::of_queue(&self.name)
    }

    /// A handle that wakes this process's pools.
    pub(crate) fn waker(&self) -> Wake {
        self.wake.clone()
    }

    pub(crate) fn has_pool(&self) -> bool {
        self.wake.has_receiver()
    }

    /// Runs a call to the database, which can hang for as long as a commit does. During a shutdown it
    /// is abandoned after [`SHUTDOWN_FLUSH`], so that the shutdown ends.
    async fn unless_abandoned<T>(
        &self,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let abandoned = self.stop.cancelled().then(|()| sleep(SHUTDOWN_FLUSH));
        match select(pin!(call), pin!(abandoned)).await {
            Either::Left((answer, _)) => answer,
            Either::Right(_) => {
                Err(StoreError::new("the database did not answer during the shutdown"))
            }
        }
    }

    /// Stops the pools, and waits until they have finished and recorded their running attempts.
    pub(crate) async fn shutdown(&self) -> Result<(), StoreError> {
        self.tasks.close();
        self.stop.cancel();
        self.tasks.wait().await;
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}
