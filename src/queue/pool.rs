//! Keeps a number of workers busy. Each round is one transaction, which records the attempts that
//! have finished and fetches a job for each free worker.

use std::{
    collections::BTreeSet, panic::AssertUnwindSafe, pin::pin, sync::Arc, task::Poll, time::Duration,
};

use futures_util::{FutureExt, future::poll_fn};
use tokio::{
    runtime::Handle,
    sync::{Mutex, OwnedMutexGuard},
    task::{JoinError, JoinHandle, JoinSet, yield_now},
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    Body, Fetch, Finished, Job, JobId, Kind, Next, NotRecorded, PoolSettings, Queue, Runner,
    Summary,
    execute::Executor,
    health::Heartbeat,
    kind::labels,
    scan::Found,
    schedule::{MAX_FETCH_JOBS, Schedule},
    wake::{Due, WakeReceiver},
};
use crate::{
    attempt::Token,
    budget::Charge,
    error::{ConfigError, StoreError},
    key::Key,
    util::time::{Backoff, SHUTDOWN_FLUSH},
};

/// The largest body that comes with its fetch. A larger one is read on another connection, so that
/// it does not delay the recording of finished attempts.
const MAX_FETCH_BODY: usize = 256 << 10;
/// A retry that is due within this time gets a timer. A later one is left to the poll.
const MAX_TIMED_RETRY: Duration = Duration::from_secs(60);
/// Timers for retries that are kept at once. Past this, the latest are left to the poll.
const MAX_TIMERS: usize = 4096;
/// How often a finished attempt whose row is locked is sent again, if nothing else causes a round.
const RESEND_INTERVAL: Duration = Duration::from_millis(500);
/// How often the pool looks for dead jobs whose hook another process never called, and for failed
/// heads of lanes that have since succeeded outside the queue.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// Failed heads that one such look covers. The next look goes on from there.
const MAX_CHECKED_HEADS: usize = 1024;
/// The longest that a round is put off so that more deliveries can share it.
const MAX_GATHER: Duration = Duration::from_millis(5);

/// When a pool stops fetching, apart from a shutdown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Until {
    Stopped,
    /// When no job is due or running, or the database fails.
    Idle,
}

pub(crate) struct Pool {
    queue: Arc<Queue>,
    executor: Arc<Executor>,
    concurrency: usize,
    poll_interval: Duration,
    until: Until,
    stop: CancellationToken,
    wake: WakeReceiver,
    /// Attempts, and calls of the dead-letter hook, which leave nothing to record.
    running: JoinSet<Option<Finished>>,
    /// Attempts that have finished and are not recorded yet.
    finished: Vec<Finished>,
    /// How many of those, at the front, the last round found locked.
    locked: usize,
    /// Fetched jobs that start once every job that was deferred beside them has been given back.
    /// If one of them crashed the process sooner, the deferred jobs would lose an attempt unrun.
    fetched: Vec<Fetched>,
    gathering: Option<Gathering>,
    /// A poison message can crash its worker and the jobs beside it, so a job that was interrupted
    /// makes its final attempt while no other such job runs.
    final_attempt: Arc<Mutex<()>>,
    /// When to fetch again though nothing else has happened.
    timers: BTreeSet<Instant>,
    schedule: Schedule,
    check_hooks_at: Instant,
    check_heads_at: Instant,
    checked_heads: JobId,
    summary: Summary,
    heartbeat: Arc<Heartbeat>,
    has_ended: bool,
}

struct Fetched {
    job: Job,
    leased_at: Instant,
    charge: Option<Charge>,
    final_attempt: Option<OwnedMutexGuard<()>>,
}

/// A wait for the deliveries that the last round began. A quick receiver answers them within moments of
/// each other, and a round for the first answers alone would double the rounds that its window needs.
struct Gathering {
    token: Token,
    left: usize,
    /// The wait is no longer than that round took, since one round is all that it can save.
    until: Instant,
}

impl Pool {
    pub(crate) fn start(
        queue: Arc<Queue>,
        runner: impl Runner,
        settings: PoolSettings,
        until: Until,
    ) -> Result<JoinHandle<Result<Summary, StoreError>>, ConfigError> {
        settings.check()?;
        let schedule = Schedule::new(&queue, &settings);
        let PoolSettings { concurrency, policy, poll_interval, dead_head, stop_signal } = settings;
        if queue.stop.is_cancelled() {
            return Err(ConfigError::setting(
                "the layer or the outbox has been shut down, so its workers cannot start",
            ));
        }
        let runtime = Handle::try_current()
            .map_err(|_| ConfigError::setting("start the workers inside a tokio runtime"))?;
        let (stop, now) = (queue.stop.child_token(), Instant::now());
        let pool = Self {
            executor: Arc::new(Executor::new(queue.clone(), runner, policy, dead_head)),
            concurrency,
            poll_interval,
            until,
            stop: stop.clone(),
            wake: queue.wake.subscribe(),
            running: JoinSet::new(),
            finished: Vec::new(),
            locked: 0,
            fetched: Vec::new(),
            gathering: None,
            final_attempt: Arc::default(),
            timers: BTreeSet::new(),
            schedule,
            check_hooks_at: now,
            check_heads_at: now,
            checked_heads: JobId(0),
            summary: Summary::default(),
            heartbeat: Heartbeat::new(stop.clone(), queue.timing.lease()),
            has_ended: false,
            queue: queue.clone(),
        };
        if until == Until::Stopped {
            queue.health.watch(&pool.heartbeat);
        }
        if let Ok(Some(signal)) = stop_signal.into_inner() {
            runtime.spawn(async move {
                stop.run_until_cancelled(signal).await;
                stop.cancel();
            });
        }
        Ok(queue.tasks.spawn_on(pool.run(), &runtime))
    }

    async fn run(mut self) -> Result<Summary, StoreError> {
        let worked = self.work().await;
        let drained = self.drain().await;
        self.has_ended = true;
        if let Err(error) = &drained {
            let _ = self.queue.failure.set(error.clone());
        }
        worked.and(drained).map(|()| self.summary)
    }

    /// Fetches and runs jobs until the pool is to stop.
    async fn work(&mut self) -> Result<(), StoreError> {
        let (mut backoff, queue) = (Backoff::new(), self.queue.clone());
        while !self.stop.is_cancelled() {
            let found = match queue.unless_abandoned(self.round(Fetching::Yes)).await {
                Ok(found) => found,
                Err(error) if self.until == Until::Idle => return Err(error),
                Err(_) => {
                    self.stop.run_until_cancelled(sleep(backoff.next_pause())).await;
                    continue;
                }
            };
            backoff = Backoff::new();
            self.gather().await;
            let is_idle = self.running.is_empty() && self.until == Until::Idle;
            match found {
                // Attempts were gathered, or some fetched jobs were deferred and are given back at once.
                _ if self.finished.len() > self.locked => {}
                Found::MaybeMore if self.free_workers() > 0 => {}
                Found::NoneAtAll if is_idle => break,
                Found::NoneAhead if is_idle => self.schedule.rescan(),
                _ => self.wait(found).await,
            }
        }
        Ok(())
    }

    /// Lets the running attempts finish, and records them. Once they have all finished, it keeps
    /// trying for [`SHUTDOWN_FLUSH`].
    async fn drain(&mut self) -> Result<(), StoreError> {
        let unstarted = self.fetched.drain(..).map(|fetched| Finished::deferred(fetched.job.lease));
        self.finished.extend(unstarted);
        let (mut backoff, mut give_up_at) = (Backoff::new(), None);
        let mut cause = "another transaction keeps their rows locked".to_owned();
        loop {
            self.collect();
            if self.finished.is_empty() {
                match self.running.join_next().await {
                    Some(joined) => self.ended(joined),
                    None => return Ok(()),
                }
                continue;
            }
            let limit = Instant::now() + SHUTDOWN_FLUSH;
            let limit =
                if self.running.is_empty() { *give_up_at.get_or_insert(limit) } else { limit };
            match timeout_at(limit, self.round(Fetching::No)).await {
                Ok(Ok(_)) if self.locked == 0 => continue,
                Ok(Ok(_)) => {}
                Ok(Err(error)) => cause = error.get_ref().to_string(),
                Err(_) => cause = "the database did not answer".into(),
            }
            if self.running.is_empty() && Instant::now() >= limit {
                let count = self.finished.len();
                return Err(StoreError::new(format!(
                    "the workers could not record {count} attempts: {cause}"
                )));
            }
            sleep(backoff.next_pause()).await;
        }
    }

    /// Moves the attempts that have finished from `running` to `finished`.
    fn collect(&mut self) {
        while let Some(joined) = self.running.try_join_next() {
            self.ended(joined);
        }
    }

    fn ended(&mut self, joined: Result<Option<Finished>, JoinError>) {
        if let Ok(Some(finished)) = joined {
            self.schedule.ended(&finished);
            self.finished.push(finished);
        }
    }

    fn free_workers(&self) -> usize {
        self.concurrency.saturating_sub(self.running.len())
    }

    /// A failure is logged, and so is a panic, which would otherwise leave the queue with no workers.
    async fn round(&mut self, fetching: Fetching) -> Result<Found, StoreError> {
        self.heartbeat.begin_round();
        let caught = AssertUnwindSafe(self.try_round(fetching)).catch_unwind().await;
        let found = caught.unwrap_or_else(|_| Err(StoreError::new("the workers' round panicked")));
        self.heartbeat.end_round(&found);
        found.inspect_err(|error| {
            let (endpoint, waiting) = (&*self.queue.name, self.finished.len());
            tracing::error!(target: "tower_webhook", endpoint, waiting, %error, "the workers could not record or fetch events, and will try again");
        })
    }

    async fn try_round(&mut self, fetching: Fetching) -> Result<Found, StoreError> {
        self.collect();
        while let Some(due) = self.wake.try_next() {
            self.schedule.woken(due);
        }
        let now = Instant::now();
        while self.timers.first().is_some_and(|due| *due <= now) {
            self.timers.pop_first();
            self.schedule.timer_fired();
        }
        self.schedule.recording(&self.finished);
        let (mut shares, may_fetch) =
            (Vec::new(), fetching == Fetching::Yes && self.fetched.is_empty());
        if may_fetch {
            self.take_up_owed_hooks().await?;
            self.wake_completed_heads().await?;
            shares = self.schedule.shares(self.free_workers())?;
        }
        if shares.is_empty() && self.finished.is_empty() {
            return Ok(self.schedule.without_fetch());
        }
        let max_jobs: usize = shares.iter().map(|share| share.max_jobs).sum();
        let fetch = Fetch {
            shares,
            token: Token::unique(),
            lease: self.queue.timing.lease(),
            max_body_bytes: MAX_FETCH_BODY
                .min(self.queue.budget.room_for_workers() / max_jobs.max(1)),
        };
        let (Queue { name, pool_connection, .. }, leased_at) = (&*self.queue, Instant::now());
        let round = pool_connection.finish_and_fetch(name, &self.finished, &fetch).await?;
        if round.not_recorded.len() < self.finished.len() {
            self.schedule.recorded();
        }
        let free = self.free_workers().saturating_sub(round.jobs.len());
        let found = self.schedule.note(&fetch.shares, leased_at, &round, free);
        for (position, finished) in std::mem::take(&mut self.finished).into_iter().enumerate() {
            match round.not_recorded.iter().find(|(theirs, _)| *theirs == position) {
                Some((_, NotRecorded::Locked)) => {
                    self.finished.push(Finished { was_locked: true, ..finished })
                }
                Some((_, NotRecorded::Superseded)) => finished.report(&self.queue.name),
                None => self.follow_up(finished),
            }
        }
        self.locked = self.finished.len();
        round.jobs.into_iter().for_each(|job| self.accept(job, leased_at));
        if self.finished.len() == self.locked {
            // After a full fetch, other endpoints may be waiting for their turns.
            let gathers = self.queue.kind() == Kind::Outbox && max_jobs < MAX_FETCH_JOBS;
            self.gathering = gathers.then(|| Gathering {
                token: fetch.token,
                left: self.fetched.len(),
                until: Instant::now() + leased_at.elapsed().min(MAX_GATHER),
            });
            self.start_fetched();
        }
        Ok(if may_fetch { found } else { Found::MaybeMore })
    }

    /// What follows once an attempt has been recorded: its log line, and a timer or a dead letter.
    fn follow_up(&mut self, finished: Finished) {
        let endpoint = &*self.queue.name;
        finished.report(endpoint);
        self.summary.count(&finished);
        match finished.next {
            Next::RetryIn(delay) if delay < MAX_TIMED_RETRY => {
                self.timers.insert(Instant::now() + delay);
                if self.timers.len() > MAX_TIMERS {
                    self.timers.pop_last();
                }
            }
            Next::Dead { hook_due_in, .. } => {
                let halts = finished.lease.lane.is_some() && finished.left_lane().is_none();
                let Finished { lease, run, .. } = finished;
                let attempts = lease.number - u32::from(run.is_none());
                let halts =
                    if halts { ", and halts the later events with its ordering key" } else { "" };
                tracing::error!(target: "tower_webhook", endpoint, key = %lease.key, attempts, "the event is a dead letter{halts}");
                self.queue.kind().metrics().dead_letters.record(&labels(endpoint, None), 1.0);
                if hook_due_in.is_some() {
                    self.call_hook(lease.key);
                }
            }
            Next::RetryIn(_) | Next::Done => {}
        }
    }

    fn call_hook(&mut self, key: Key) {
        let executor = self.executor.clone();
        self.running.spawn(async move { executor.call_hook(key).map(|()| None).await });
    }

    async fn take_up_owed_hooks(&mut self) -> Result<(), StoreError> {
        let free = self.free_workers().min(MAX_FETCH_JOBS);
        if !self.executor.runner.has_dead_letter_hook()
            || free == 0
            || Instant::now() < self.check_hooks_at
        {
            return Ok(());
        }
        let Queue { name, timing, pool_connection, .. } = &*self.queue;
        let keys = pool_connection.take_owed_hooks(name, free, timing.lease()).await?;
        if keys.len() < free {
            self.check_hooks_at = Instant::now() + CHECK_INTERVAL;
        }
        keys.into_iter().for_each(|key| self.call_hook(key));
        Ok(())
    }

    async fn wake_completed_heads(&mut self) -> Result<(), StoreError> {
        let Queue { name, discipline, pool_connection, .. } = &*self.queue;
        if !discipline.has_lanes || Instant::now() < self.check_heads_at {
            return Ok(());
        }
        // Set first, so that a check that fails does not stop the rounds.
        self.check_heads_at = Instant::now() + CHECK_INTERVAL;
        let check = pool_connection
            .wake_completed_heads(name, self.checked_heads, MAX_CHECKED_HEADS)
            .await?;
        self.checked_heads = check.next;
        if check.woken > 0 {
            self.schedule.woken(Due::Anywhere);
        }
        Ok(())
    }

    /// Readies a fetched job to start, or defers it if it must make its final attempt alone.
    fn accept(&mut self, job: Job, leased_at: Instant) {
        let runs_alone =
            job.follows_interruption && self.executor.policy.is_last(job.earlier_attempts);
        let Ok(final_attempt) =
            runs_alone.then(|| self.final_attempt.clone().try_lock_owned()).transpose()
        else {
            return self.finished.push(Finished::deferred(job.lease));
        };
        let charge = match &job.body {
            Body::Loaded(body) => Some(self.queue.budget.charge(body.len())),
            Body::InDatabase { .. } => None,
        };
        self.fetched.push(Fetched { job, leased_at, charge, final_attempt });
    }

    fn start_fetched(&mut self) {
        for Fetched { job, leased_at, charge, final_attempt } in self.fetched.drain(..) {
            let executor = self.executor.clone();
            self.schedule.began(&job.lease);
            self.running.spawn(async move {
                let _held = (charge, final_attempt);
                Some(executor.execute(job, leased_at).await)
            });
        }
    }

    async fn gather(&mut self) {
        let Some(Gathering { token, mut left, until }) = self.gathering.take() else { return };
        while left > 0
            && let Ok(Some(joined)) = timeout_at(until, self.running.join_next()).await
        {
            left -= usize::from(matches!(&joined, Ok(Some(end)) if end.lease.token == token));
            self.ended(joined);
        }
    }

    /// Waits until an attempt finishes, the pool is stopped, or a free worker may find a job.
    async fn wait(&mut self, found: Found) {
        let (now, is_looking) = (Instant::now(), self.free_workers() > 0);
        let next_look = self.schedule.next_look(found);
        let looks = [Some(now + self.poll_interval), self.timers.first().copied(), next_look];
        let looks = looks.into_iter().flatten().filter(|_| is_looking);
        let next_round = looks.chain((self.locked > 0).then(|| now + RESEND_INTERVAL)).min();
        let joined = {
            let mut timer = pin!(sleep_until(next_round.unwrap_or(now)));
            let mut woken = pin!(self.wake.next());
            let mut stopped = pin!(self.stop.cancelled());
            poll_fn(|cx| {
                if let Poll::Ready(Some(joined)) = self.running.poll_join_next(cx) {
                    return Poll::Ready(Some(joined));
                }
                let has_news = stopped.poll_unpin(cx).is_ready()
                    || (next_round.is_some() && timer.poll_unpin(cx).is_ready())
                    || (is_looking && self.schedule.poll_survey(cx).is_ready())
                    || (is_looking
                        && woken.poll_unpin(cx).map(|due| self.schedule.woken(due)).is_ready());
                if has_news { Poll::Ready(None) } else { Poll::Pending }
            })
            .await
        };
        joined.into_iter().for_each(|joined| self.ended(joined));
        // Other attempts that are about to finish can then share the next round.
        yield_now().await;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fetching {
    Yes,
    No,
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !self.has_ended {
            let cause = "the workers ended early: they panicked, or their runtime stopped";
            if std::thread::panicking() {
                tracing::error!(target: "tower_webhook", endpoint = &*self.queue.name, "{cause}");
            } else if self.running.len() + self.fetched.len() + self.finished.len() > 0 {
                self.queue.health.warn_of_dropped_work(&self.queue.name);
            }
            let _ = self.queue.failure.set(StoreError::new(cause));
        }
    }
}
