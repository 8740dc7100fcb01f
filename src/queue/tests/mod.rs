//! The queue on paused time, over a driver in memory. `tests/stores` runs it on both databases.

mod attempts;
mod memory;
mod pace;
mod pool;
mod turns;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::{
    runtime::Handle,
    task::JoinHandle,
    time::{Instant, sleep, timeout_at},
};

use self::memory::{MemoryDriver, Row};
use super::*;
use crate::{
    attempt::AttemptState,
    key::Key,
    util::{batcher::Patience, sync::lock},
};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
/// These give a lease of 77 s.
const TIMING: Timing =
    Timing { handler_timeout: Duration::from_secs(60), store_timeout: Duration::from_secs(2) };
const LEASE: Duration = Duration::from_secs(77);
const MIB: usize = 1 << 20;

/// What an attempt does, given its job's id and its state: how long it takes, and its verdict.
type Script = fn(&str, &AttemptState) -> (Duration, Verdict);

#[derive(Clone)]
struct Rig {
    driver: MemoryDriver,
    queue: Arc<Queue>,
    script: Script,
    /// How long the dead-letter hook takes, if there is one.
    hook: Option<Duration>,
    started: Instant,
    /// The id, the start and the time allowed of each call of the runner.
    runs: Arc<Mutex<Vec<(String, Duration, Duration)>>>,
    /// The id, the attempts and the error of each call of the hook.
    dead: Arc<Mutex<Vec<(String, u32, String)>>>,
}

/// An id such as `acme/1` is that of a job of the tenant `acme`.
fn key(id: &str) -> Key {
    let (tenant, _) = id.split_once('/').unwrap_or_default();
    format!("q:{tenant}::{id}").parse().unwrap()
}

fn id_of(attempt: &AttemptState) -> String {
    attempt.event.key.id_field().into()
}

fn succeed(_: &str, _: &AttemptState) -> (Duration, Verdict) {
    (SECOND, Verdict::Succeeded)
}

fn fail(_: &str, _: &AttemptState) -> (Duration, Verdict) {
    (Duration::ZERO, Verdict::Failed(Failure::new("no").quoting("luck")))
}

fn job(id: &str, bytes: usize) -> Arc<NewJob> {
    let (labels, head, body) = (Labels::default(), Vec::new(), vec![0; bytes].into());
    Arc::new(NewJob { key: key(id), path: None, lane: None, labels, head, body, retention: HOUR })
}

fn settings(concurrency: usize, delays: &[u32]) -> PoolSettings {
    let policy = RetryPolicy(delays.iter().map(|seconds| *seconds * SECOND).collect());
    PoolSettings { concurrency, policy, poll_interval: HOUR, ..PoolSettings::default() }
}

impl Rig {
    fn new(script: Script) -> Self {
        Self::on(MemoryDriver::new(), script)
    }

    /// Another process on the same database.
    fn on(driver: MemoryDriver, script: Script) -> Self {
        Self::with(driver, Discipline::default(), script)
    }

    fn with(driver: MemoryDriver, discipline: Discipline, script: Script) -> Self {
        let queue = Queue::new(
            "q".into(),
            TIMING,
            discipline,
            Budget::new(64 * MIB),
            &driver,
            &Handle::current(),
        );
        let (runs, dead) = Default::default();
        Self {
            driver,
            queue,
            script,
            hook: Some(Duration::ZERO),
            started: Instant::now(),
            runs,
            dead,
        }
    }

    async fn enqueue(&self, job: Arc<NewJob>) -> Enqueued {
        self.queue.enqueue(job, Patience { since: Instant::now(), timeout: HOUR }).await.unwrap()
    }

    async fn add(&self, ids: impl IntoIterator<Item = impl ToString>) {
        for id in ids {
            assert_eq!(self.enqueue(job(&id.to_string(), 10)).await, Enqueued::New);
        }
    }

    fn start(
        &self,
        settings: PoolSettings,
        until: Until,
    ) -> JoinHandle<Result<Summary, StoreError>> {
        Pool::start(self.queue.clone(), self.clone(), settings, until).unwrap()
    }

    async fn run_until_idle(&self, settings: PoolSettings) {
        tokio::time::timeout(HOUR / 2, self.start(settings, Until::Idle))
            .await
            .unwrap()
            .unwrap()
            .unwrap();
    }

    fn row<T>(&self, id: &str, with: impl FnOnce(&mut Row) -> T) -> T {
        with(self.driver.tables().jobs.get_mut(&key(id)).unwrap())
    }

    /// The job's state, and the outcomes of the attempts that count.
    fn history(&self, id: &str) -> (State, Vec<AttemptOutcome>) {
        let outcome = |attempt: &Option<(AttemptOutcome, _)>| {
            attempt.as_ref().map_or(AttemptOutcome::Interrupted, |(outcome, _)| *outcome)
        };
        self.row(id, |row| (row.state, row.attempts.iter().map(outcome).collect()))
    }

    /// The whole second at which each call of the runner began.
    fn starts(&self) -> Vec<u64> {
        lock(&self.runs).iter().map(|(_, start, _)| start.as_secs()).collect()
    }

    fn dead(&self) -> Vec<(String, u32, String)> {
        lock(&self.dead).clone()
    }

    fn rounds(&self) -> usize {
        self.driver.tables().fetches.len()
    }
}

impl Runner for Rig {
    fn run(
        &self,
        _: Payload,
        attempt: Arc<AttemptState>,
        deadline: Instant,
    ) -> BoxFuture<'_, Report> {
        Box::pin(async move {
            lock(&self.runs).push((
                id_of(&attempt),
                self.started.elapsed(),
                deadline - Instant::now(),
            ));
            let (time, verdict) = (self.script)(&id_of(&attempt), &attempt);
            timeout_at(deadline, sleep(time)).await.map_or(Verdict::TimedOut, |()| verdict).into()
        })
    }

    fn has_dead_letter_hook(&self) -> bool {
        self.hook.is_some()
    }

    fn on_dead(
        &self,
        DeadJob { attempt, error, .. }: DeadJob,
    ) -> BoxFuture<'_, Result<(), StoreError>> {
        lock(&self.dead).push((id_of(&attempt), attempt.number.unwrap(), error));
        Box::pin(futures_util::FutureExt::map(sleep(self.hook.unwrap()), Ok))
    }
}
