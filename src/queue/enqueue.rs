//! Storing jobs: the one durable write that both deduplicates and enqueues.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use tokio::time::Instant;

use super::{Driver, Enqueued, NewJob, Queue, Wake};
use crate::{
    error::StoreError,
    util::batcher::{Batch, DatabaseError, Patience},
};

/// A job with a larger body is written on another connection, so that small ones need not wait for it.
const MAX_SMALL_BODY: usize = 128 << 10;

impl Queue {
    /// Stores a job, and answers once that is durable. It works after `shutdown` too.
    ///
    /// A job that could not be written before the caller's `patience` ends is refused unwritten.
    pub(crate) async fn enqueue(
        &self,
        job: Arc<NewJob>,
        patience: Patience,
    ) -> Result<Enqueued, StoreError> {
        let _writing = self.tasks.token();
        let writer =
            if job.body.len() <= MAX_SMALL_BODY { &self.small_jobs } else { &self.large_jobs };
        let queued =
            QueuedJob { job: Arc::downgrade(&job), bytes: job.head.len() + job.body.len() };
        writer.call(queued, Some(patience)).await
    }
}

/// A job that waits for its batch. The reference is weak, so that a caller that gives up frees the
/// body at once, even while the batch in front hangs.
pub(super) struct QueuedJob {
    job: Weak<NewJob>,
    bytes: usize,
}

pub(super) struct JobWriter {
    pub(super) driver: Arc<dyn Driver>,
    pub(super) queue: Arc<str>,
    pub(super) wake: Wake,
}

impl Batch for JobWriter {
    type Call = QueuedJob;
    type Answer = Enqueued;

    fn bytes(queued: &QueuedJob) -> usize {
        queued.bytes
    }

    async fn run(&self, queued: &[&QueuedJob]) -> Result<Vec<Enqueued>, DatabaseError> {
        let jobs = Vec::from_iter(queued.iter().map(|queued| queued.job.upgrade()));
        // Only the first copy of each job is written. They stay in the order in which they came.
        let (mut firsts, mut position_of) = (Vec::new(), HashMap::with_capacity(jobs.len()));
        for job in jobs.iter().flatten() {
            position_of.entry(&job.key).or_insert_with(|| {
                firsts.push(&**job);
                firsts.len() - 1
            });
        }
        let sent = Instant::now();
        let mut enqueued = self.driver.enqueue(&self.queue, &firsts).await?;
        let new = firsts.iter().zip(&enqueued).filter(|(_, answer)| **answer == Enqueued::New);
        self.wake.stored(new.map(|(job, _)| &job.key), sent);
        let mut answer = |job: &Option<Arc<NewJob>>| {
            let position = position_of[&job.as_ref()?.key];
            let answer = *enqueued.get(position)?;
            // Further copies of a new job are duplicates of it, and have waited for its commit too.
            if answer == Enqueued::New {
                enqueued[position] = Enqueued::Known(firsts[position].path);
            }
            Some(answer)
        };
        Ok(jobs.iter().map(|job| answer(job).unwrap_or(Enqueued::Claimed(None))).collect())
    }
}
