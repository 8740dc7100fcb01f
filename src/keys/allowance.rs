//! Bounds the fetches that requests for unknown keys cause, since strangers choose those.

use std::time::Duration;

use tokio::time::Instant;

/// Fetches that may follow one another at once, and the time in which one more is earned.
const BURST: u32 = 20;
const INTERVAL: Duration = Duration::from_millis(500);

/// When every fetch so far will have been paid for.
#[derive(Default)]
pub(super) struct Allowance(Option<Instant>);

impl Allowance {
    /// Takes one fetch, if there is one left.
    pub(super) fn take(&mut self) -> bool {
        let now = Instant::now();
        let paid_at = self.0.map_or(now, |paid_at| paid_at.max(now)) + INTERVAL;
        let is_allowed = paid_at <= now + BURST * INTERVAL;
        if is_allowed {
            self.0 = Some(paid_at);
        }
        is_allowed
    }
}
