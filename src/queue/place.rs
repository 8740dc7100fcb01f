//! Gives the outbox's ordered jobs their places in their lanes.
//!
//! Such a job is stored in its publisher's transaction, where a lock on its lane would stall the workers.
//! So it is stored as blocked and without a place, and joins the tail of its lane once it is committed.

use super::{Action, Cursor, MAX_BATCH_JOBS, Queue, Queues, Selection};
use crate::error::StoreError;

/// Batches in one call, so that a flood of ordered jobs does not keep a survey from being made.
const MAX_BATCHES: usize = 16;

impl Queue {
    /// Places the jobs that have been committed, the oldest first.
    pub(super) async fn place(&self) -> Result<(), StoreError> {
        let Some(driver) = &self.discipline.places_with else { return Ok(()) };
        let queue = Queues::One(self.name.clone());
        for _ in 0..MAX_BATCHES {
            let jobs = driver
                .candidates(&queue, Selection::Unplaced, Cursor::START, MAX_BATCH_JOBS)
                .await?;
            if !jobs.is_empty() {
                driver.apply(Action::Requeue, &jobs).await?;
            }
            if jobs.len() < MAX_BATCH_JOBS {
                return Ok(());
            }
        }
        self.wake.anywhere();
        Ok(())
    }
}
