//! The operator's side of the inbox.

use std::{fmt, sync::Arc, time::Duration};

use super::{Bulk, Change, Counts, Details, Entry, Filter, Page, Pause, Paused, State};
use crate::{
    key::Key,
    queue::{self, Action, AdminDriver, Millis, Only, Queue, Queues, Wake},
    store::{SqlDatabase, SqlStore, StoreError, sql::Database},
};

/// Finds, replays, discards and pauses the stored events. It needs neither a layer nor a secret.
///
/// Every method fails only if the database does.
///
/// ```no_run
/// use tower_webhook::inbox::{Filter, Inbox, State};
///
/// # async fn replay_the_dead(inbox: Inbox) -> Result<(), tower_webhook::store::StoreError> {
/// for entry in inbox.list(&Filter::new().state(State::Dead)).await?.entries {
///     println!("{} failed {} times", entry.key, entry.attempts);
///     inbox.replay(&entry.key).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Inbox {
    pub(super) writer: Arc<dyn AdminDriver>,
    reader: Arc<dyn AdminDriver>,
    pub(super) queues: Queues,
    /// Tells this process's workers that a replayed event is due.
    wake: Wake,
}

impl Inbox {
    /// The events of every endpoint on this store.
    pub fn new<DB: SqlDatabase>(store: &SqlStore<DB>) -> Self {
        Self::on(&store.database, Queues::All, Wake::new())
    }

    pub(super) fn of_queue(database: &Database, queue: &Queue) -> Self {
        Self::on(database, Queues::One(queue.name().clone()), queue.waker())
    }

    fn on(database: &Database, queues: Queues, wake: Wake) -> Self {
        Self { writer: database.maintenance.clone(), reader: database.reader.clone(), queues, wake }
    }

    /// Only those of these events that the endpoint with this name received.
    ///
    /// It only narrows, so one endpoint's handle gives no access to another's events.
    #[must_use]
    pub fn endpoint(self, name: &str) -> Self {
        Self { queues: self.queues.narrowed(name.trim()), ..self }
    }

    /// The names of the endpoints that have had an inbox here, in order, even with no events.
    pub async fn endpoints(&self) -> Result<Vec<String>, StoreError> {
        let mut names = self.reader.queues().await?;
        names.retain(|name| !matches!(self.queues.narrowed(name), Queues::Nothing));
        Ok(names)
    }

    /// How many events are in each state, and the age of the oldest that waits.
    pub async fn counts(&self) -> Result<Counts, StoreError> {
        self.count(&Filter::new()).await
    }

    /// As [`counts`](Self::counts), for the events that `filter` picks. Its limit does not apply.
    pub async fn count(&self, filter: &Filter) -> Result<Counts, StoreError> {
        self.count_states(filter, &State::ALL).await
    }

    pub(super) async fn count_states(
        &self,
        filter: &Filter,
        states: &[State],
    ) -> Result<Counts, StoreError> {
        Ok(self.reader.counts(&self.queues, filter, states).await?)
    }

    /// One page of the events that `filter` picks.
    pub async fn list(&self, filter: &Filter) -> Result<Page, StoreError> {
        let (jobs, size) = (self.reader.list(&self.queues, filter).await?, filter.page_size());
        let next = (jobs.len() > size).then(|| jobs[size - 1].job.cursor);
        Ok(Page { entries: jobs.iter().take(size).map(Entry::of).collect(), next })
    }

    /// One event with its request and its attempts.
    pub async fn get(&self, key: &Key) -> Result<Option<Details>, StoreError> {
        self.reader.get(&self.queues, key).await?.map(Details::of).transpose()
    }

    /// Has a pending or dead event run now, with a whole schedule of retries.
    ///
    /// An event that is running or done is left alone, also if it finishes at this very moment. So
    /// it is safe to replay the keys of a list that is no longer current.
    ///
    /// A blocked event keeps its place. One that had left its [ordering key](crate::WebhookBuilder::order_by)
    /// runs after those that wait there now.
    pub async fn replay(&self, key: &Key) -> Result<Change, StoreError> {
        self.requeue(key, Action::Requeue).await
    }

    /// As [`replay`](Self::replay), but an event that has succeeded runs a second time.
    ///
    /// Its effects are repeated, even those in a [`Transaction`](crate::Transaction).
    pub async fn force_replay(&self, key: &Key) -> Result<Change, StoreError> {
        self.requeue(key, Action::ForceRequeue).await
    }

    async fn requeue(&self, key: &Key, action: Action<'static>) -> Result<Change, StoreError> {
        let choose = |state| match (state, action) {
            (State::Running, _) => Err(Change::Running),
            (State::Blocked, _) => Ok(Action::Advance),
            (State::Done, Action::Requeue) => Err(Change::AlreadyDone),
            _ => Ok(action),
        };
        self.change(key, choose).await
    }

    /// [Replays](Self::replay) every dead letter, and tells how many.
    pub async fn replay_dead(&self) -> Result<u64, StoreError> {
        self.bulk(&Filter::new().state(State::Dead)).replay().await
    }

    /// Deletes an event that is not running, with its request and its attempts. Unless it had
    /// succeeded, a redelivery runs.
    pub async fn discard(&self, key: &Key) -> Result<Change, StoreError> {
        self.change(key, |state| {
            if state == State::Running { Err(Change::Running) } else { Ok(Action::Delete) }
        })
        .await
    }

    /// Sets an event aside as a dead letter that holds up no other, so that the next one with its
    /// [ordering key](crate::WebhookBuilder::order_by) runs. It can still be replayed later.
    pub async fn skip(&self, key: &Key) -> Result<Change, StoreError> {
        let choose = |state| match state {
            State::Running => Err(Change::Running),
            State::Done => Err(Change::AlreadyDone),
            State::Pending | State::Blocked | State::Dead => Ok(Action::Skip),
        };
        self.change(key, choose).await
    }

    /// The events that `filter` picks, to replay or discard all at once.
    pub fn bulk(&self, filter: &Filter) -> Bulk<'_> {
        Bulk::new(self, filter.clone())
    }

    /// Has the workers of every replica begin no attempt at these events, until they are resumed. Tells
    /// whether they were not paused that way already.
    ///
    /// They are still received, stay pending, and spend no attempts. Running attempts finish. On a handle
    /// for several endpoints, it pauses each of those that there are now.
    pub async fn pause(&self, pause: &Pause) -> Result<bool, StoreError> {
        let endpoints = match &self.queues {
            Queues::One(name) => vec![name.to_string()],
            Queues::All | Queues::Nothing => self.endpoints().await?,
        };
        let mut is_new = false;
        for endpoint in endpoints {
            is_new |= queue::pause(&*self.writer, &endpoint, pause).await?;
        }
        Ok(is_new)
    }

    /// Ends exactly this pause, and tells whether it was in force. Events that another pause covers stay paused.
    pub async fn resume(&self, pause: &Pause) -> Result<bool, StoreError> {
        self.waking(queue::resume(&*self.writer, &self.queues, pause)).await
    }

    /// The pauses that are in force, the oldest first.
    pub async fn pauses(&self) -> Result<Vec<Paused>, StoreError> {
        let mut pauses = self.reader.pauses(&self.queues).await?;
        pauses.retain(|paused| paused.lifted_at.is_none());
        Ok(pauses)
    }

    /// Deletes the events that have been done for at least `age`, and tells how many.
    ///
    /// Their ids are still remembered. Without this, they go when their retention ends. It fails if
    /// another transaction keeps some of them locked for several seconds.
    pub async fn prune(&self, age: Duration) -> Result<u64, StoreError> {
        let age = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
        let done_by = Millis(self.writer.now().await?.0 - age);
        // An event was received before it was done, so `stored_by` only ends the search early.
        let filter = Filter::new().stored_by(done_by).only(Only::EndedBy(done_by));
        queue::apply_to_all(&*self.writer, &self.queues, &filter, &[State::Done], Action::Delete)
            .await
    }

    async fn change(
        &self,
        key: &Key,
        choose: impl Fn(State) -> Result<Action<'static>, Change>,
    ) -> Result<Change, StoreError> {
        self.waking(queue::apply_to_one(&*self.writer, &self.queues, key, choose)).await
    }

    /// Wakes this process's workers after a change, which may have made events due even if it failed.
    pub(super) async fn waking<T>(&self, change: impl Future<Output = T>) -> T {
        let result = change.await;
        self.wake.anywhere();
        result
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").field("scope", &self.queues).finish_non_exhaustive()
    }
}
