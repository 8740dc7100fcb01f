//! Finds the groups with due jobs that this process has not heard of: those that another replica
//! stored, retries, and lapsed leases.
//!
//! A survey may read every due job, so it runs beside the pool's rounds, on a connection of its own. Most
//! cover only the time since the last. Whole ones are spaced by their cost, as rescans are.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{task::JoinSet, time::Instant};

use super::{Group, Millis, Queue, Survey, scan::INTERVAL_FACTOR};
use crate::{error::StoreError, util::batcher::DatabaseError};

/// Groups that one survey finds. The others are found once these have been served.
const MAX_GROUPS: usize = 100_000;
/// A survey reaches this far back before the last one, for jobs that were committed late.
const OVERLAP_MILLIS: i64 = 1000;
/// After a job has been stored in a transaction that is not ours, surveys come this many times as often
/// for this long, since nothing tells when it commits.
const HURRY_FACTOR: u32 = 25;
const HURRY_FOR: Duration = Duration::from_secs(10);

pub(super) struct Surveyor {
    queue: Arc<Queue>,
    interval: Duration,
    /// The survey that is under way, if any.
    running: JoinSet<Ended>,
    ended: Option<Ended>,
    /// When the next survey is wanted.
    next_at: Instant,
    hurry_until: Instant,
    /// From when on a survey is a whole one.
    whole_at: Instant,
    /// Whether the next whole survey is wanted as soon as it is allowed.
    wants_whole: bool,
    /// The database's time at the last survey, and an instant that came after it.
    clock: Option<(Millis, Instant)>,
    /// How often the pool has changed jobs, and how often it had when the last whole survey began.
    changes: u64,
    changes_surveyed: Option<u64>,
}

struct Ended {
    found: Result<Survey, DatabaseError>,
    was_whole: bool,
    changes: u64,
    began_at: Instant,
    ended_at: Instant,
}

impl Surveyor {
    pub(super) fn new(queue: Arc<Queue>, interval: Duration) -> Self {
        let now = Instant::now();
        Self {
            queue,
            interval,
            running: JoinSet::new(),
            ended: None,
            next_at: now,
            hurry_until: now,
            whole_at: now,
            wants_whole: false,
            clock: None,
            changes: 0,
            changes_surveyed: None,
        }
    }

    /// When the next survey begins, or `None` while one is under way.
    pub(super) fn next_at(&self) -> Option<Instant> {
        let at = if self.wants_whole { self.next_at.min(self.whole_at) } else { self.next_at };
        (self.running.is_empty() && self.ended.is_none()).then_some(at)
    }

    /// Notes that the pool has changed jobs, which an earlier survey cannot have seen.
    pub(super) fn note_change(&mut self) {
        self.changes += 1;
    }

    /// Whether a whole survey has been made since the last change.
    pub(super) fn is_current(&self) -> bool {
        self.changes_surveyed == Some(self.changes)
    }

    /// Asks for a survey of what has just fallen due.
    pub(super) fn look(&mut self) {
        self.next_at = Instant::now();
    }

    /// Asks for that, and for a whole survey as soon as its cost allows.
    pub(super) fn look_everywhere(&mut self) {
        (self.next_at, self.wants_whole) = (Instant::now(), true);
    }

    /// Asks for frequent surveys for a while.
    pub(super) fn hurry(&mut self) {
        let now = Instant::now();
        self.hurry_until = now + HURRY_FOR;
        self.next_at = self.next_at.min(now + self.interval / HURRY_FACTOR);
    }

    /// Asks for a whole survey at once.
    pub(super) fn look_everywhere_now(&mut self) {
        (self.whole_at, self.wants_whole) = (Instant::now(), true);
    }

    /// A time on the database's clock that is no later than `instant`.
    pub(super) fn database_time(&self, instant: Instant) -> Millis {
        self.clock.map_or(Millis::default(), |(Millis(then), after)| {
            let (later, earlier) = (instant - after, after - instant);
            // The rest covers rounding, and a clock that is being slewed.
            Millis(then + later.as_millis() as i64 - earlier.as_millis() as i64 - 5)
        })
    }

    /// Completes once a survey has ended, so that `advance` has groups to give.
    pub(super) fn poll_ended(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Poll::Ready(Some(joined)) = self.running.poll_join_next(cx) else {
            return Poll::Pending;
        };
        self.ended = joined.ok();
        Poll::Ready(())
    }

    /// Gives the groups of a survey that has ended, and begins the next if it is time.
    pub(super) fn advance(&mut self) -> Result<Option<Vec<(Group, Millis)>>, StoreError> {
        let ended = self.ended.take().or_else(|| self.running.try_join_next()?.ok());
        let groups = ended.map(|ended| self.note(ended)).transpose()?;
        if self.next_at().is_some_and(|at| at <= Instant::now()) {
            self.begin();
        }
        Ok(groups)
    }

    fn note(&mut self, ended: Ended) -> Result<Vec<(Group, Millis)>, StoreError> {
        let Ended { found, was_whole, changes, began_at, ended_at } = ended;
        let Survey { now, groups } = found.inspect_err(|_| self.look_everywhere())?;
        self.clock = Some((now, ended_at));
        if was_whole {
            self.whole_at = ended_at + INTERVAL_FACTOR * (ended_at - began_at);
            self.changes_surveyed = Some(changes);
        }
        Ok(groups)
    }

    fn begin(&mut self) {
        let (queue, changes, began_at) = (self.queue.clone(), self.changes, Instant::now());
        let since = self.clock.filter(|_| began_at < self.whole_at);
        let from = since.map_or(Millis::default(), |(then, _)| Millis(then.0 - OVERLAP_MILLIS));
        let was_whole = since.is_none();
        self.wants_whole &= !was_whole;
        let factor = if began_at < self.hurry_until { HURRY_FACTOR } else { 1 };
        self.next_at = began_at + self.interval / factor;
        self.running.spawn(async move {
            // Jobs that cannot be placed must not hold up those that have no lane.
            if let Err(error) = queue.place().await {
                tracing::warn!(target: "tower_webhook", %error, "some ordered deliveries have no place yet");
            }
            let began_at = Instant::now();
            let found = queue.survey_connection.survey(&queue.name, from, MAX_GROUPS).await;
            Ended { found, was_whole, changes, began_at, ended_at: Instant::now() }
        });
    }
}
