//! The operator's side of the inbox.

use std::{fmt, slice, time::Duration};

use super::{Bulk, Change, Counts, Details, Entry, Filter, Page, Pause, Paused, State};
use crate::{
    key::Key,
    queue::{Action, Operator, Queues, Wake},
    store::{SqlDatabase, SqlStore, StoreError},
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
pub struct Inbox(pub(super) Operator);

impl Inbox {
    /// The events of every endpoint on this store.
    pub fn new<DB: SqlDatabase>(store: &SqlStore<DB>) -> Self {
        Self(store.database.operator(Queues::Inboxes, Wake::new()))
    }

    /// Only those of these events that the endpoint with this name received.
    ///
    /// It only narrows, so one endpoint's handle gives no access to another's events.
    #[must_use]
    pub fn endpoint(self, name: &str) -> Self {
        Self(Operator { queues: self.0.queues.narrowed(name.trim()), ..self.0 })
    }

    /// The names of the endpoints that have had an inbox here, in order, even with no events.
    pub async fn endpoints(&self) -> Result<Vec<String>, StoreError> {
        let mut names = self.0.reader.queues().await?;
        names.retain(|name| !matches!(self.0.queues.narrowed(name), Queues::Nothing));
        Ok(names)
    }

    /// How many events are in each state, and the age of the oldest that waits.
    pub async fn counts(&self) -> Result<Counts, StoreError> {
        self.count(&Filter::new()).await
    }

    /// As [`counts`](Self::counts), for the events that `filter` picks. Its limit does not apply.
    pub async fn count(&self, filter: &Filter) -> Result<Counts, StoreError> {
        self.0.count_states(filter, &State::ALL).await
    }

    /// One page of the events that `filter` picks.
    pub async fn list(&self, filter: &Filter) -> Result<Page, StoreError> {
        let (jobs, next) = self.0.list(slice::from_ref(filter)).await?;
        Ok(Page { entries: jobs.iter().map(Entry::of).collect(), next })
    }

    /// One event with its request and its attempts.
    pub async fn get(&self, key: &Key) -> Result<Option<Details>, StoreError> {
        self.0.get(key).await?.map(Details::of).transpose()
    }

    /// Has a pending or dead event run now, with a whole schedule of retries.
    ///
    /// An event that is running or done is left alone, also if it finishes at this very moment. So
    /// it is safe to replay the keys of a list that is no longer current.
    ///
    /// A blocked event keeps its place. One that had left its [ordering key](crate::WebhookBuilder::order_by)
    /// runs after those that wait there now.
    pub async fn replay(&self, key: &Key) -> Result<Change, StoreError> {
        self.0.requeue(key, Action::Requeue).await
    }

    /// As [`replay`](Self::replay), but an event that has succeeded runs a second time.
    ///
    /// Its effects are repeated, even those in a [`Transaction`](crate::Transaction).
    pub async fn force_replay(&self, key: &Key) -> Result<Change, StoreError> {
        self.0.requeue(key, Action::ForceRequeue).await
    }

    /// [Replays](Self::replay) every dead letter, and tells how many.
    pub async fn replay_dead(&self) -> Result<u64, StoreError> {
        self.bulk(&Filter::new().state(State::Dead)).replay().await
    }

    /// Deletes an event that is not running, with its request and its attempts. Unless it had
    /// succeeded, a redelivery runs.
    pub async fn discard(&self, key: &Key) -> Result<Change, StoreError> {
        self.0.discard(key).await
    }

    /// Sets an event aside as a dead letter that holds up no other, so that the next one with its
    /// [ordering key](crate::WebhookBuilder::order_by) runs. It can still be replayed later.
    pub async fn skip(&self, key: &Key) -> Result<Change, StoreError> {
        self.0.skip(key).await
    }

    /// The events that `filter` picks, to replay or discard all at once.
    pub fn bulk(&self, filter: &Filter) -> Bulk<'_> {
        Bulk::new(&self.0, filter.clone())
    }

    /// Has the workers of every replica begin no attempt at these events, until they are resumed. Tells
    /// whether they were not paused that way already.
    ///
    /// They are still received, stay pending, and spend no attempts. Running attempts finish. On a handle
    /// for several endpoints, it pauses each of those that there are now.
    pub async fn pause(&self, pause: &Pause) -> Result<bool, StoreError> {
        let endpoints = match &self.0.queues {
            Queues::One(name) => vec![name.to_string()],
            _ => self.endpoints().await?,
        };
        let mut is_new = false;
        for endpoint in endpoints {
            is_new |= self.0.pause(&endpoint, pause).await?;
        }
        Ok(is_new)
    }

    /// Ends exactly this pause, and tells whether it was in force. Events that another pause covers stay paused.
    pub async fn resume(&self, pause: &Pause) -> Result<bool, StoreError> {
        self.0.resume(pause).await
    }

    /// The pauses that are in force, the oldest first.
    pub async fn pauses(&self) -> Result<Vec<Paused>, StoreError> {
        self.0.pauses().await
    }

    /// Deletes the events that have been done for at least `age`, and tells how many.
    ///
    /// Their ids are still remembered. Without this, they go when their retention ends. It fails if
    /// another transaction keeps some of them locked for several seconds.
    pub async fn prune(&self, age: Duration) -> Result<u64, StoreError> {
        self.0.prune(self.0.ago(age).await?).await
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").field("scope", &self.0).finish_non_exhaustive()
    }
}
