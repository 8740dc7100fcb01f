//! Operators' changes to jobs, in batches that are small enough not to hold other writers up.
//!
//! Jobs are read first, and changed only if they are still as they were read. So workers can go on,
//! and a job that finishes meanwhile is left alone.

use std::{slice, time::Duration};

use tokio::time::sleep;

use super::{
    Action, AdminDriver, Candidate, Change, Cursor, Filter, Millis, Queues, Selection, State,
};
use crate::{error::StoreError, key::Key};

pub(crate) const MAX_BATCH_JOBS: usize = 256;
/// Bytes of bodies that one batch reads or deletes, unless it is of one job.
const MAX_BATCH_BYTES: usize = 16 << 20;
/// Keys that one batch deletes. Each may change a page of its own, and a full disk has little room for them.
const MAX_BATCH_KEYS: usize = 256;
/// How often, and at what interval, jobs that were locked are tried again before giving up.
const LOCKED_TRIES: u32 = 20;
const LOCKED_PAUSE: Duration = Duration::from_millis(250);

/// Does to one job what `choose` picks for its state, or gives the reason for doing nothing.
pub(crate) async fn apply_to_one(
    driver: &dyn AdminDriver,
    queues: &Queues,
    key: &Key,
    choose: impl Fn(State) -> Result<Action<'static>, Change>,
) -> Result<Change, StoreError> {
    for tries in 0..LOCKED_TRIES {
        // The first miss is most often a worker that has just taken the job.
        if tries > 1 {
            sleep(LOCKED_PAUSE).await;
        }
        let found = read(driver, queues, slice::from_ref(key)).await?;
        let action = match found.first().map_or(Err(Change::NotFound), |job| choose(job.state)) {
            Ok(action) => action,
            Err(reason) => return Ok(reason),
        };
        let changed = driver.apply(action, &found).await?;
        match action {
            Action::Advance => return Ok(Change::Blocked),
            _ if !changed.is_empty() => return Ok(Change::Made),
            _ => {}
        }
    }
    Err(StoreError::new("another transaction keeps the event's row locked"))
}

/// Acts on the matching jobs of each state in turn, and tells how many. Success means that the work
/// is complete, apart from jobs that moved to another state meanwhile.
pub(crate) async fn apply_to_all(
    driver: &dyn AdminDriver,
    queues: &Queues,
    filter: &Filter,
    states: &[State],
    action: Action<'_>,
) -> Result<u64, StoreError> {
    let mut tally = Tally::up_to(filter.limit.unwrap_or(usize::MAX));
    for state in states {
        tally.pass(driver, queues, Selection::Matching(filter, *state), action).await?;
        // Missed jobs come before the next state, or a blocked job could outlast its discarded head.
        tally.retry_missed(driver, queues, action).await?;
    }
    match tally.missed.len() {
        0 => Ok(tally.changed as u64),
        locked => Err(StoreError::new(format!(
            "{} events were changed, but another transaction keeps {locked} more locked",
            tally.changed
        ))),
    }
}

/// Deletes the records of expired keys and, if `has_jobs`, the jobs whose retention has ended.
pub(crate) async fn sweep(driver: &dyn AdminDriver, has_jobs: bool) -> Result<(), StoreError> {
    let keys = sweep_keys(driver).await;
    // Jobs are swept even if keys were not, since on a full disk their bodies free the most room.
    if has_jobs {
        let mut tally = Tally::up_to(usize::MAX);
        tally.pass(driver, &Queues::All, Selection::Expired, Action::Delete).await?;
    }
    keys
}

async fn sweep_keys(driver: &dyn AdminDriver) -> Result<(), StoreError> {
    // Each batch starts where the last ended. While a snapshot is open, the index still holds the
    // deleted rows, and starting anew would walk over them all.
    let mut from = Millis::default();
    loop {
        let deleted = driver.delete_expired_keys(from, MAX_BATCH_KEYS).await?;
        match deleted.iter().max().filter(|_| deleted.len() == MAX_BATCH_KEYS) {
            Some(latest) => from = *latest,
            None => return Ok(()),
        }
    }
}

/// Splits jobs into batches whose bodies are not too large together.
pub(crate) fn batches(jobs: &[Candidate]) -> Vec<&[Candidate]> {
    let mut bytes = 0;
    Vec::from_iter(jobs.chunk_by(|previous, next| {
        bytes += previous.body_bytes;
        let fits = bytes + next.body_bytes <= MAX_BATCH_BYTES;
        bytes = if fits { bytes } else { 0 };
        fits
    }))
}

async fn read(
    driver: &dyn AdminDriver,
    queues: &Queues,
    keys: &[Key],
) -> Result<Vec<Candidate>, StoreError> {
    Ok(driver.candidates(queues, Selection::Keys(keys), Cursor::START, keys.len()).await?)
}

pub(super) struct Tally {
    limit: usize,
    changed: usize,
    /// Jobs that were locked, or that changed after they were read.
    missed: Vec<Candidate>,
}

impl Tally {
    pub(super) fn up_to(limit: usize) -> Self {
        Self { limit, changed: 0, missed: Vec::new() }
    }

    /// Goes over the selected jobs once.
    pub(super) async fn pass(
        &mut self,
        driver: &dyn AdminDriver,
        queues: &Queues,
        selection: Selection<'_>,
        action: Action<'_>,
    ) -> Result<(), StoreError> {
        let mut after = Cursor::START;
        loop {
            let max = MAX_BATCH_JOBS.min(self.limit - self.changed - self.missed.len());
            let jobs = driver.candidates(queues, selection, after, max).await?;
            let changed_before = self.changed;
            self.apply(driver, action, &jobs).await?;
            // Expired jobs are ordered by time alone, so locked ones can come again in the next page.
            let is_stuck =
                matches!(selection, Selection::Expired) && self.changed == changed_before;
            match jobs.last().filter(|_| jobs.len() == MAX_BATCH_JOBS && !is_stuck) {
                Some(last) => after = last.cursor,
                None => return Ok(()),
            }
        }
    }

    async fn apply(
        &mut self,
        driver: &dyn AdminDriver,
        action: Action<'_>,
        jobs: &[Candidate],
    ) -> Result<(), StoreError> {
        // Only the time to delete a job grows with its body.
        let batches = match action {
            Action::Delete => batches(jobs),
            _ => Vec::from_iter(jobs.chunks(MAX_BATCH_JOBS)),
        };
        for batch in batches {
            let changed = driver.apply(action, batch).await?;
            self.changed += changed.len();
            self.missed
                .extend(batch.iter().filter(|job| !changed.contains(&job.cursor.id)).cloned());
        }
        Ok(())
    }

    /// Reads the missed jobs again, and acts on those that are still meant, until only locked ones are left.
    async fn retry_missed(
        &mut self,
        driver: &dyn AdminDriver,
        queues: &Queues,
        action: Action<'_>,
    ) -> Result<(), StoreError> {
        let mut fruitless = 0;
        while !self.missed.is_empty() && fruitless < LOCKED_TRIES {
            if fruitless > 0 {
                sleep(LOCKED_PAUSE).await;
            }
            let missed = std::mem::take(&mut self.missed);
            for batch in missed.chunks(MAX_BATCH_JOBS) {
                let keys = Vec::from_iter(batch.iter().map(|job| job.key.clone()));
                let found = read(driver, queues, &keys).await?;
                let meant = batch.iter().filter_map(|was| found.iter().find(|is| is_same(was, is)));
                self.apply(driver, action, &Vec::from_iter(meant.cloned())).await?;
            }
            fruitless = if self.missed.len() < missed.len() { 0 } else { fruitless + 1 };
        }
        Ok(())
    }
}

/// Whether a job is still the one that was selected. A pending job's time also changes when it is parked.
fn is_same(was: &Candidate, is: &Candidate) -> bool {
    (was.cursor.id, was.state) == (is.cursor.id, is.state)
        && (was.due_at == is.due_at || is.state == State::Pending)
}
