//! A driver that keeps its jobs in memory, on tokio's clock.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use crate::{
    attempt::Token,
    error::StoreError,
    key::Key,
    queue::*,
    util::{batcher::DatabaseError, sync::lock},
};

#[derive(Clone)]
pub(super) struct MemoryDriver {
    tables: Arc<Mutex<Tables>>,
    started: Instant,
}

#[derive(Default)]
pub(super) struct Tables {
    pub(super) jobs: BTreeMap<Key, Row>,
    /// When each owed call of the dead-letter hook falls due.
    pub(super) owed_hooks: BTreeMap<Key, Millis>,
    /// Every fetch so far.
    pub(super) fetches: Vec<Fetch>,
    /// The time from which each survey looked.
    pub(super) surveys: Vec<Millis>,
    pub(super) renewals: usize,
    /// The second of each look for owed calls of the hook.
    pub(super) hook_checks: Vec<u64>,
    /// The number of jobs in each `enqueue`.
    pub(super) enqueues: Vec<usize>,
    /// How long a round takes, and how long a body takes to write or read.
    pub(super) round_time: Duration,
    pub(super) body_time: Duration,
    pub(super) health: Health,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Health {
    #[default]
    Up,
    Down,
    PanicsOnce,
    CannotReadBodies,
    CannotRenew,
    HangsAfterHooks,
}

pub(super) struct Row {
    id: JobId,
    body: Bytes,
    pub(super) state: State,
    pub(super) due_at: Millis,
    pub(super) token: Option<Token>,
    /// The outcome and the error of each attempt. One that has not been recorded has none.
    pub(super) attempts: Vec<Option<(AttemptOutcome, Option<String>)>>,
    pub(super) key_state: KeyState,
    pub(super) is_locked: bool,
    /// What the last finished attempt did to the key: completed it, and released it.
    pub(super) key_change: (bool, bool),
}

impl Row {
    fn is_due(&self, from: Millis, now: Millis) -> bool {
        matches!(self.state, State::Pending | State::Running) && (from..=now).contains(&self.due_at)
    }
}

impl MemoryDriver {
    pub(super) fn new() -> Self {
        Self { tables: Arc::default(), started: Instant::now() }
    }

    pub(super) fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.tables)
    }

    pub(super) fn now_plus(&self, delay: Duration) -> Millis {
        Millis(1_000_000 + (self.started.elapsed() + delay).as_millis() as i64)
    }

    fn fails_if(&self, health: Health) -> Result<(), DatabaseError> {
        match [Health::Down, health].contains(&self.tables().health) {
            true => Err(StoreError::new("it is down").into()),
            false => Ok(()),
        }
    }

    fn finish(&self, tables: &mut Tables, end: &Finished) -> Option<NotRecorded> {
        let row = tables.jobs.get_mut(&end.lease.key)?;
        if row.is_locked {
            return Some(NotRecorded::Locked);
        }
        if row.token != Some(end.lease.token) {
            return Some(NotRecorded::Superseded);
        }
        row.attempts.pop();
        row.attempts.extend(end.outcome().map(|outcome| Some((outcome, end.error()))));
        row.key_change = (end.completes_key(), end.releases_key());
        row.state = match end.next {
            Next::Done => State::Done,
            Next::Dead { .. } => State::Dead,
            Next::RetryIn(delay) => {
                row.due_at = self.now_plus(delay);
                State::Pending
            }
        };
        if let Some(delay) = end.hook_due_in() {
            tables.owed_hooks.insert(end.lease.key.clone(), self.now_plus(delay));
        }
        None
    }

    fn begin(&self, key: &Key, row: &mut Row, fetch: &Fetch) -> Job {
        let (earlier_attempts, due_at) = (row.attempts.len(), row.due_at);
        let follows_interruption = row.attempts.last().is_some_and(Option::is_none);
        (row.state, row.token, row.due_at) =
            (State::Running, Some(fetch.token), self.now_plus(fetch.lease));
        row.attempts.push(None);
        let (bytes, attempt) = (row.body.len(), row.attempts.len() as u32);
        Job {
            lease: LeasedJob {
                id: row.id,
                key: key.clone(),
                path: None,
                lane: None,
                token: fetch.token,
                number: attempt,
                retention: Duration::ZERO,
            },
            key_state: row.key_state,
            due_at,
            earlier_attempts,
            follows_interruption,
            head: Vec::new(),
            body: if bytes <= fetch.max_body_bytes {
                Body::Loaded(row.body.clone())
            } else {
                Body::InDatabase { bytes }
            },
        }
    }
}

impl Driver for MemoryDriver {
    fn new_connection(&self, _: Access) -> Arc<dyn Driver> {
        Arc::new(self.clone())
    }

    fn enqueue<'a>(
        &'a self,
        _: &'a str,
        jobs: &'a [&'a NewJob],
    ) -> DriverFuture<'a, Vec<Enqueued>> {
        let store = |job: &&NewJob| {
            let (mut tables, due_at) = (self.tables(), self.now_plus(Duration::ZERO));
            if tables.jobs.contains_key(&job.key) {
                return Enqueued::Known(None);
            }
            let row = Row {
                id: JobId(tables.jobs.len() as i64),
                body: job.body.clone(),
                state: State::Pending,
                due_at,
                token: None,
                attempts: Vec::new(),
                key_state: KeyState::Ours,
                is_locked: false,
                key_change: (false, false),
            };
            tables.jobs.insert(job.key.clone(), row);
            Enqueued::New
        };
        Box::pin(async move {
            let upload = self.tables().body_time
                * u32::from(jobs.iter().any(|job| job.body.len() > 1 << 17));
            sleep(upload).await;
            self.tables().enqueues.push(jobs.len());
            Ok(jobs.iter().map(store).collect())
        })
    }

    fn finish_and_fetch<'a>(
        &'a self,
        _: &'a str,
        finished: &'a [Finished],
        fetch: &'a Fetch,
    ) -> DriverFuture<'a, Round> {
        Box::pin(async move {
            self.tables().fetches.push(fetch.clone());
            assert!(self.tables().fetches.len() < 20_000, "the pool is spinning");
            self.fails_if(Health::Down)?;
            if self.tables().health == Health::PanicsOnce {
                self.tables().health = Health::Up;
                std::panic::resume_unwind(Box::new(()));
            }
            let (round, time) = {
                let tables = &mut *self.tables();
                let ends = finished.iter().enumerate();
                let not_recorded = ends
                    .filter_map(|(position, end)| Some((position, self.finish(tables, end)?)))
                    .collect();
                let (mut jobs, now) = (Vec::new(), self.now_plus(Duration::ZERO));
                for Share { group, due_from, max_jobs } in &fetch.shares {
                    let mut due = Vec::from_iter(tables.jobs.iter_mut().filter(|(key, row)| {
                        row.is_due(*due_from, now)
                            && !row.is_locked
                            && group.as_ref().is_none_or(|group| *group == Group::of(key))
                    }));
                    due.sort_by_key(|(_, row)| (row.due_at, row.id));
                    jobs.extend(
                        due.into_iter()
                            .take(*max_jobs)
                            .map(|(key, row)| self.begin(key, row, fetch)),
                    );
                }
                (Round { not_recorded, jobs, parked: 0 }, tables.round_time)
            };
            if !time.is_zero() {
                sleep(time).await;
            }
            Ok(round)
        })
    }

    fn survey<'a>(&'a self, _: &'a str, from: Millis, _: usize) -> DriverFuture<'a, Survey> {
        Box::pin(async move {
            self.fails_if(Health::Down)?;
            let (mut tables, now) = (self.tables(), self.now_plus(Duration::ZERO));
            tables.surveys.push(from);
            let due = tables.jobs.iter().filter(|(_, row)| row.is_due(from, now));
            let mut groups = Vec::from_iter(due.map(|(key, row)| (Group::of(key), row.due_at)));
            groups.sort_by_key(|(_, due_at)| *due_at);
            Ok(Survey { now, groups })
        })
    }

    fn wake_completed_heads<'a>(
        &'a self,
        _: &'a str,
        _: JobId,
        _: usize,
    ) -> DriverFuture<'a, HeadCheck> {
        unreachable!("these queues have no lanes")
    }

    fn renew<'a>(
        &'a self,
        leases: &'a [&'a LeasedJob],
        duration: Duration,
    ) -> DriverFuture<'a, Vec<bool>> {
        Box::pin(async move {
            self.fails_if(Health::CannotRenew)?;
            let tables = &mut *self.tables();
            tables.renewals += leases.len();
            let renew = |lease: &&LeasedJob| {
                let row =
                    tables.jobs.get_mut(&lease.key).filter(|row| row.token == Some(lease.token));
                row.map(|row| row.due_at = self.now_plus(duration)).is_some()
            };
            Ok(leases.iter().map(renew).collect())
        })
    }

    fn bodies<'a>(&'a self, jobs: &'a [(JobId, Key)]) -> DriverFuture<'a, Vec<(JobId, Bytes)>> {
        let time = self.tables().body_time;
        Box::pin(sleep(time).map(|()| {
            self.fails_if(Health::CannotReadBodies)?;
            Ok(self
                .tables()
                .jobs
                .values()
                .filter(|row| jobs.iter().any(|(id, _)| *id == row.id))
                .map(|row| (row.id, row.body.clone()))
                .collect())
        }))
    }

    fn get<'a>(&'a self, _: &'a Queues, key: &'a Key) -> DriverFuture<'a, Option<JobDetails>> {
        let details = self.tables().jobs.get(key).map(|row| JobDetails {
            summary: JobSummary {
                job: Candidate {
                    key: key.clone(),
                    cursor: Cursor::START,
                    state: row.state,
                    due_at: row.due_at,
                    lane: None,
                    body_bytes: row.body.len(),
                },
                queue: String::new(),
                event_type: String::new(),
                type_action: String::new(),
                head: Vec::new(),
                attempts: row.attempts.len() as u32,
                outcome: None,
                halts_lane: false,
            },
            body: row.body.clone(),
            waits_for: None,
            attempts: Vec::from_iter(row.attempts.iter().cloned().map(|recorded| {
                let (outcome, error) = recorded.unwrap_or((AttemptOutcome::Interrupted, None));
                Attempt { number: 0, started_at: Millis(0).into(), duration: None, outcome, error }
            })),
        });
        Box::pin(async { Ok(details) })
    }

    fn take_owed_hooks<'a>(
        &'a self,
        _: &'a str,
        max: usize,
        lease: Duration,
    ) -> DriverFuture<'a, Vec<Key>> {
        let mut tables = self.tables();
        tables.hook_checks.push(self.started.elapsed().as_secs());
        let overdue = tables
            .owed_hooks
            .iter_mut()
            .filter(|(_, due_at)| **due_at <= self.now_plus(Duration::ZERO));
        let keys = Vec::from_iter(overdue.take(max).map(|(key, due_at)| {
            *due_at = self.now_plus(lease);
            key.clone()
        }));
        Box::pin(async { Ok(keys) })
    }

    fn mark_hook_called<'a>(&'a self, key: &'a Key) -> DriverFuture<'a, ()> {
        if self.tables().health == Health::HangsAfterHooks {
            return Box::pin(std::future::pending());
        }
        self.tables().owed_hooks.remove(key);
        Box::pin(async { Ok(()) })
    }
}
