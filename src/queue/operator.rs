//! What operators do with stored jobs. The inbox and the outbox each give it a public face.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    Action, AdminDriver, Change, Counts, Cursor, Filter, JobDetails, JobSummary, Kind, Millis,
    Only, Pause, Paused, Queues, State, Wake,
    batch::{apply_to_all, apply_to_one},
    kind::labels,
    pause,
};
use crate::{error::StoreError, key::Key, metrics::is_recorded};

/// How often the gauges of a queue's depth are set.
pub(crate) const GAUGE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Operator {
    pub(crate) writer: Arc<dyn AdminDriver>,
    pub(crate) reader: Arc<dyn AdminDriver>,
    pub(crate) queues: Queues,
    /// Tells this process's workers that a replayed job is due.
    pub(crate) wake: Wake,
}

impl Operator {
    pub(crate) async fn count_states(
        &self,
        filter: &Filter,
        states: &[State],
    ) -> Result<Counts, StoreError> {
        Ok(self.reader.counts(&self.queues, filter, states).await?)
    }

    /// One page of the jobs that any of `filters` picks, and where the next begins. The filters share
    /// no job, and have one size of page.
    pub(crate) async fn list(
        &self,
        filters: &[Filter],
    ) -> Result<(Vec<JobSummary>, Option<Cursor>), StoreError> {
        let (mut jobs, size) = (Vec::new(), filters.first().map_or(0, Filter::page_size));
        for filter in filters {
            jobs.extend(self.reader.list(&self.queues, filter).await?);
            jobs.sort_by_key(|summary| std::cmp::Reverse(summary.job.cursor));
            jobs.truncate(size + 1);
        }
        let next = (jobs.len() > size).then(|| jobs[size - 1].job.cursor);
        jobs.truncate(size);
        Ok((jobs, next))
    }

    pub(crate) async fn get(&self, key: &Key) -> Result<Option<JobDetails>, StoreError> {
        Ok(self.reader.get(&self.queues, key).await?)
    }

    /// `action` is one of the two that requeue.
    pub(crate) async fn requeue(
        &self,
        key: &Key,
        action: Action<'static>,
    ) -> Result<Change, StoreError> {
        let choose = |state| match (state, action) {
            (State::Running, _) => Err(Change::Running),
            (State::Blocked, _) => Ok(Action::Advance),
            (State::Done, Action::Requeue) => Err(Change::AlreadyDone),
            _ => Ok(action),
        };
        self.change(key, choose).await
    }

    pub(crate) async fn discard(&self, key: &Key) -> Result<Change, StoreError> {
        let choose =
            |state| if state == State::Running { Err(Change::Running) } else { Ok(Action::Delete) };
        self.change(key, choose).await
    }

    pub(crate) async fn skip(&self, key: &Key) -> Result<Change, StoreError> {
        let choose = |state| match state {
            State::Running => Err(Change::Running),
            State::Done => Err(Change::AlreadyDone),
            State::Pending | State::Blocked | State::Dead => Ok(Action::Skip),
        };
        self.change(key, choose).await
    }

    pub(crate) async fn pause(&self, queue: &str, pause: &Pause) -> Result<bool, StoreError> {
        pause::pause(&*self.writer, queue, pause).await
    }

    pub(crate) async fn resume(&self, pause: &Pause) -> Result<bool, StoreError> {
        self.waking(pause::resume(&*self.writer, &self.queues, pause)).await
    }

    /// The pauses that are in force, the oldest first.
    pub(crate) async fn pauses(&self) -> Result<Vec<Paused>, StoreError> {
        let mut pauses = self.reader.pauses(&self.queues).await?;
        pauses.retain(|paused| paused.lifted_at.is_none());
        Ok(pauses)
    }

    /// The database's time, less `age`.
    pub(crate) async fn ago(&self, age: Duration) -> Result<Millis, StoreError> {
        let age = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
        Ok(Millis(self.writer.now().await?.0 - age))
    }

    /// Deletes the jobs that were done by then, and tells how many.
    pub(crate) async fn prune(&self, done_by: Millis) -> Result<u64, StoreError> {
        // A job was stored before it was done, so `stored_by` only ends the search early.
        let filter = Filter::new().stored_by(done_by).only(Only::EndedBy(done_by));
        apply_to_all(&*self.writer, &self.queues, &filter, &[State::Done], Action::Delete).await
    }

    /// Sets the gauges of one queue's depth, if a recorder is installed and the database answers.
    pub(crate) async fn set_gauges(&self) {
        // Done jobs are left out: they are the most costly to count, and need no attention.
        let states = [State::Pending, State::Blocked, State::Running, State::Dead];
        if let Queues::One(name) = &self.queues
            && is_recorded()
            && let Ok(mut counts) = self.count_states(&Filter::new(), &states).await
        {
            let metrics = Kind::of_queue(name).metrics();
            for state in states {
                let labels = labels(name, Some(("state", state.as_str())));
                metrics.jobs.record(&labels, *counts.of(state) as f64);
            }
            let oldest = counts.oldest_waiting.unwrap_or_default();
            metrics.age_seconds.record(&labels(name, None), oldest.as_secs_f64());
        }
    }

    async fn change(
        &self,
        key: &Key,
        choose: impl Fn(State) -> Result<Action<'static>, Change>,
    ) -> Result<Change, StoreError> {
        self.waking(apply_to_one(&*self.writer, &self.queues, key, choose)).await
    }

    /// Wakes this process's workers after a change, which may have made jobs due even if it failed.
    pub(crate) async fn waking<T>(&self, change: impl Future<Output = T>) -> T {
        let result = change.await;
        self.wake.anywhere();
        result
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.queues.fmt(f)
    }
}
