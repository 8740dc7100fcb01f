//! What the queue needs of a database. No SQL, column or database type crosses this seam.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::{
    Candidate, Counts, Cursor, Enqueued, Fetch, Filter, Finished, JobDetails, JobId, JobSummary,
    Labels, LeasedJob, Millis, NewJob, Pause, Paused, Queues, Round, State, Survey,
};
use crate::{key::Key, util::batcher::DatabaseError};

pub(crate) type DriverFuture<'a, T> = BoxFuture<'a, Result<T, DatabaseError>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Stores and moves jobs, over one connection.
///
/// Each method is one durable transaction, whose cost does not depend on the database's statistics.
/// After an error it may or may not have committed, and it can be sent again.
pub(crate) trait Driver: Send + Sync {
    /// A driver that this one does not hold up, unless the database would anyway.
    fn new_connection(&self, access: Access) -> Arc<dyn Driver>;

    /// Stores each job whose key is neither in the queue nor claimed nor done, and answers each in
    /// order. The jobs have distinct keys, and join their lanes in this order.
    fn enqueue<'a>(
        &'a self,
        queue: &'a str,
        jobs: &'a [&'a NewJob],
    ) -> DriverFuture<'a, Vec<Enqueued>>;

    /// Records finished attempts and advances the lanes that they leave, then begins attempts at due
    /// jobs. It passes over any row that another transaction has locked.
    fn finish_and_fetch<'a>(
        &'a self,
        queue: &'a str,
        finished: &'a [Finished],
        fetch: &'a Fetch,
    ) -> DriverFuture<'a, Round>;

    /// Finds up to `max` groups with jobs that have fallen due at `from` or later.
    fn survey<'a>(&'a self, queue: &'a str, from: Millis, max: usize) -> DriverFuture<'a, Survey>;

    /// Looks at up to `max` heads of lanes that have failed, from `after` on, and makes each due whose
    /// key has since succeeded outside the queue.
    fn wake_completed_heads<'a>(
        &'a self,
        queue: &'a str,
        after: JobId,
        max: usize,
    ) -> DriverFuture<'a, HeadCheck>;

    /// Starts the leases anew, for attempts whose runners have not been called yet. Gives `false` for
    /// an attempt that has lost its job or its key.
    fn renew<'a>(
        &'a self,
        leases: &'a [&'a LeasedJob],
        duration: Duration,
    ) -> DriverFuture<'a, Vec<bool>>;

    /// The bodies of those of these jobs that still exist. They are of one queue.
    fn bodies<'a>(&'a self, jobs: &'a [(JobId, Key)]) -> DriverFuture<'a, Vec<(JobId, Bytes)>>;

    fn get<'a>(&'a self, queues: &'a Queues, key: &'a Key) -> DriverFuture<'a, Option<JobDetails>>;

    /// Takes up to `max` dead jobs whose hook is overdue, and makes each due again after `lease`.
    fn take_owed_hooks<'a>(
        &'a self,
        queue: &'a str,
        max: usize,
        lease: Duration,
    ) -> DriverFuture<'a, Vec<Key>>;

    /// Notes that a dead job's hook has been called.
    fn mark_hook_called<'a>(&'a self, key: &'a Key) -> DriverFuture<'a, ()>;
}

/// The queries of operators and of the sweeper, on the same terms as a [`Driver`]'s.
pub(crate) trait AdminDriver: Driver {
    fn now(&self) -> DriverFuture<'_, Millis>;

    /// Notes that a queue exists, so that it is known before its first job.
    fn register<'a>(&'a self, queue: &'a str) -> DriverFuture<'a, ()>;

    /// The name of every queue that is registered or has a job, in order.
    fn queues(&self) -> DriverFuture<'_, Vec<String>>;

    /// Counts the matching jobs that are in one of `states`.
    fn counts<'a>(
        &'a self,
        queues: &'a Queues,
        filter: &'a Filter,
        states: &'a [State],
    ) -> DriverFuture<'a, Counts>;

    /// The newest jobs that match, and one more than the filter's page if there are that many.
    fn list<'a>(
        &'a self,
        queues: &'a Queues,
        filter: &'a Filter,
    ) -> DriverFuture<'a, Vec<JobSummary>>;

    /// Up to `max` selected jobs, in the order of their cursors, from `after` on.
    fn candidates<'a>(
        &'a self,
        queues: &'a Queues,
        selection: Selection<'a>,
        after: Cursor,
        max: usize,
    ) -> DriverFuture<'a, Vec<Candidate>>;

    /// Acts on the candidates that have not changed since they were read and are not locked, and
    /// advances their lanes. Tells which jobs it changed.
    fn apply<'a>(
        &'a self,
        action: Action<'a>,
        candidates: &'a [Candidate],
    ) -> DriverFuture<'a, Vec<JobId>>;

    /// Puts a pause in force, and tells whether it is new.
    fn add_pause<'a>(&'a self, queue: &'a str, pause: &'a Pause) -> DriverFuture<'a, bool>;

    /// Takes a pause out of force, and tells whether it was in force. Once this has returned, no
    /// transaction can still park a job because of it.
    fn lift_pause<'a>(&'a self, queues: &'a Queues, pause: &'a Pause) -> DriverFuture<'a, bool>;

    /// Every pause, in force or lifted, the oldest first.
    fn pauses<'a>(&'a self, queues: &'a Queues) -> DriverFuture<'a, Vec<Paused>>;

    /// Deletes a lifted pause, unless it has been put in force since it was read.
    fn remove_pause<'a>(&'a self, lifted: &'a Paused) -> DriverFuture<'a, ()>;

    /// Deletes up to `max` records of keys that expired at `from` or later. Gives the expiry of each.
    fn delete_expired_keys(&self, from: Millis, max: usize) -> DriverFuture<'_, Vec<Millis>>;
}

pub(crate) struct HeadCheck {
    pub(crate) woken: usize,
    /// Where the next check begins.
    pub(crate) next: JobId,
}

/// The jobs that an operation is for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Selection<'a> {
    /// Done, and past their retention.
    Expired,
    /// Blocked, and with no place in their lanes yet, in the order in which they were stored.
    Unplaced,
    /// Those in this state that match, the oldest first.
    Matching(&'a Filter, State),
    /// These, in any order and all at once.
    Keys(&'a [Key]),
}

/// What an operator does to a job.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Action<'a> {
    /// Makes it due, with a whole schedule of retries. One that has left its lane joins the tail.
    Requeue,
    /// As `Requeue`, and forgets its key, so that it runs even if it has succeeded.
    ForceRequeue,
    Delete,
    /// Makes it dead, and takes it out of its lane.
    Skip,
    /// Only advances its lane, which sleeps if its head was removed by hand or by an earlier release.
    Advance,
    /// Parks it if a pause covers it.
    Park,
    Unpark,
    /// Gives each candidate the labels at its position.
    Label(&'a [Labels]),
}
