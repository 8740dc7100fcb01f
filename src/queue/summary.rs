//! What a pool has done.

use super::{AttemptOutcome, Finished, Next};

/// What [`run_until_idle`](crate::inbox::Workers::run_until_idle) did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Attempts that succeeded.
    pub succeeded: u64,
    /// Attempts that were answered with [`Unhandled`](crate::Unhandled).
    pub unhandled: u64,
    /// Attempts that failed, panicked or timed out, even if a retry then succeeded.
    pub failed: u64,
    /// Events that became dead letters.
    pub dead: u64,
}

impl Summary {
    pub(super) fn count(&mut self, finished: &Finished) {
        match finished.outcome() {
            Some(AttemptOutcome::Succeeded) => self.succeeded += 1,
            Some(AttemptOutcome::Unhandled) => self.unhandled += 1,
            Some(_) => self.failed += 1,
            None => {}
        }
        self.dead += u64::from(matches!(finished.next, Next::Dead { .. }));
    }
}
