//! What a job means. The queue stores and schedules jobs, and a [`Runner`] runs them.

use std::{any::Any, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::{Feedback, Retry};
use crate::{
    attempt::AttemptState,
    error::StoreError,
    util::text::{first_characters, printable},
};

/// Characters of a failure that the attempt's record keeps.
const MAX_ERROR: usize = 1024;

pub(crate) trait Runner: Send + Sync + 'static {
    /// Runs one attempt, which must end by `deadline`.
    fn run(
        &self,
        payload: Payload,
        attempt: Arc<AttemptState>,
        deadline: Instant,
    ) -> BoxFuture<'_, Report>;

    /// Whether [`on_dead`](Self::on_dead) does anything. If not, the queue notes no calls as owed.
    fn has_dead_letter_hook(&self) -> bool;

    /// Called at least once for each job that dies, after that has been recorded. After an error, the
    /// call is still owed.
    fn on_dead(&self, job: DeadJob) -> BoxFuture<'_, Result<(), StoreError>>;
}

/// A job's head and body, as they were enqueued.
pub(crate) struct Payload {
    pub(crate) head: Vec<u8>,
    pub(crate) body: Bytes,
}

pub(crate) struct DeadJob {
    pub(crate) payload: Payload,
    /// Its last attempt, which has ended.
    pub(crate) attempt: Arc<AttemptState>,
    pub(crate) error: String,
}

/// What a runner tells of an attempt.
pub(crate) struct Report {
    pub(crate) verdict: Verdict,
    /// What the attempt's record keeps, in place of the failure's text.
    pub(crate) record: Option<String>,
    pub(crate) feedback: Option<Feedback>,
}

impl From<Verdict> for Report {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, record: None, feedback: None }
    }
}

/// How an attempt ended, as its runner saw it.
pub(crate) enum Verdict {
    Succeeded,
    /// It succeeded, but not with the effect that was wanted, and running it again would not help.
    /// The job becomes a dead letter even if it committed a transaction.
    Ineffective(Failure),
    /// Nothing handles this job. It is done, but its key is not remembered.
    Unhandled,
    Failed(Failure),
    TimedOut,
    /// Nothing was tried, so the attempt does not count and the job waits a moment.
    Deferred,
}

pub(crate) struct Failure {
    /// Our own words, which may be logged.
    pub(crate) cause: String,
    /// The handler's words. They can quote the body, so they are stored and never logged.
    quote: String,
    pub(crate) retry: Retry,
}

impl Failure {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), quote: String::new(), retry: Retry::OnSchedule }
    }

    pub(crate) fn of_panic(panic: &(dyn Any + Send)) -> Self {
        let owned = panic.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(panic.downcast_ref::<&str>().copied());
        Self::new("the handler panicked").quoting(message.unwrap_or_default())
    }

    pub(crate) fn quoting(self, quote: impl Into<String>) -> Self {
        Self { quote: quote.into(), ..self }
    }

    pub(crate) fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// The text for the attempt's record: bounded, with control characters escaped.
    pub(crate) fn to_stored(&self) -> String {
        let mark = if self.quote.is_empty() { "" } else { ": " };
        let escaped = printable(&[&self.cause, mark, &self.quote].concat(), MAX_ERROR);
        first_characters(&escaped, MAX_ERROR).into()
    }
}
