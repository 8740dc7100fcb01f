//! Where among the due jobs the next fetch starts.
//!
//! While any old snapshot is open, Postgres keeps the index entries of finished jobs, and a fetch from
//! the start walks over them all. So fetches resume where the last one ended, and only now and then
//! rescan from the start, for jobs that were locked or committed late.

use std::time::Duration;

use tokio::time::Instant;

use super::{Millis, Round, Share};

/// The time between rescans is this many times what the last one took, up to [`MAX_INTERVAL`].
pub(super) const INTERVAL_FACTOR: u32 = 20;
const MAX_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Scan {
    resume_from: Millis,
    pub(super) rescan_at: Instant,
}

/// What a fetch says of the jobs that are due.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Found {
    /// It took as many jobs as it asked for, or it asked for none.
    MaybeMore,
    /// No more are due after the point where it resumed.
    NoneAhead,
    NoneAtAll,
    /// No fetch can find more until an attempt or a survey has ended.
    Waiting,
}

impl Scan {
    pub(super) fn new() -> Self {
        Self { resume_from: Millis::default(), rescan_at: Instant::now() }
    }

    /// The share of a fetch that is sent now. A rescan looks from zero.
    pub(super) fn share(&self, max_jobs: usize) -> Share {
        let resumes = Instant::now() < self.rescan_at;
        Share {
            group: None,
            due_from: if resumes { self.resume_from } else { Millis::default() },
            max_jobs,
        }
    }

    /// Notes what a fetch of `share`, which was sent at `sent`, has found.
    pub(super) fn note(&mut self, share: &Share, sent: Instant, round: &Round) -> Found {
        let was_rescan = share.due_from == Millis::default();
        let was_full = round.jobs.len() + round.parked == share.max_jobs;
        if was_rescan {
            self.rescan_at = Instant::now() + (INTERVAL_FACTOR * sent.elapsed()).min(MAX_INTERVAL);
        }
        // Parked jobs do not move the cursor, so it stays where the fetch began.
        let unmoved = if round.parked > 0 { share.due_from } else { self.resume_from };
        self.resume_from = round.jobs.iter().map(|job| job.due_at).max().unwrap_or(unmoved);
        match (was_full, was_rescan) {
            (true, _) => Found::MaybeMore,
            (false, false) => Found::NoneAhead,
            (false, true) => Found::NoneAtAll,
        }
    }
}
