//! How many attempts a group may have at once, where each group is another party's server. The
//! decision reads no clock and does no I/O.
//!
//! A group starts with a small window, which grows with each answer and halves with each failure. So a
//! server that hangs holds few workers. After several failures in a row the group is held, and one
//! attempt at a time probes it, while its other jobs wait and spend no attempts.

use std::time::Duration;

use tokio::time::Instant;

use super::Millis;

pub(super) const FIRST_WINDOW: usize = 2;
/// Failures in a row after which a group is only probed.
const MAX_FAILURES: u32 = 5;
/// The pause before a probe doubles from the first to the last of these. The last also bounds the wait
/// that a server can ask of a whole group, since no other process can end that wait.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// How long a group is remembered after its last attempt.
const MEMORY: Duration = Duration::from_secs(5 * 60);

/// What an attempt has learnt of its group.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Feedback {
    pub(crate) signal: Signal,
    /// The most attempts that the group may have at once.
    pub(crate) max_running: usize,
    /// How long no attempt should begin.
    pub(crate) wait: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    /// The server works, whatever it made of this one job.
    Answered,
    Failed,
    /// The server was not called.
    Untried,
}

pub(super) struct Pace {
    window: usize,
    failures: u32,
    /// The pause before the latest probe, and when it ends.
    probe: Option<(Duration, Instant)>,
    wait_until: Instant,
    used_at: Instant,
    /// If set, the next probe takes a job that has fallen due since then. Every other one does, so that
    /// a backlog of jobs that the server cannot handle does not hide that it takes new ones.
    pub(super) probe_from: Option<Millis>,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            window: FIRST_WINDOW,
            failures: 0,
            probe: None,
            wait_until: now,
            used_at: now,
            probe_from: None,
        }
    }

    /// When the next attempt may begin, if that is after `now`.
    pub(super) fn held_until(&self, now: Instant) -> Option<Instant> {
        let until = self.probe.map_or(self.wait_until, |(_, at)| at.max(self.wait_until));
        (until > now).then_some(until)
    }

    pub(super) fn max_running(&self, now: Instant) -> usize {
        match (self.held_until(now), self.probe) {
            (Some(_), _) => 0,
            (None, Some(_)) => 1,
            (None, None) => self.window,
        }
    }

    pub(super) fn is_stale(&self, now: Instant) -> bool {
        now > self.used_at + MEMORY
    }

    /// Notes the end of an attempt, which was one of `running`. No pause is longer than `longest_retry`.
    pub(super) fn note(
        &mut self,
        Feedback { signal, max_running, wait }: Feedback,
        running: usize,
        longest_retry: Duration,
        (now, database_now): (Instant, Millis),
    ) {
        match signal {
            Signal::Answered => {
                (self.failures, self.probe, self.probe_from) = (0, None, None);
                // A window that is not being used proves nothing of a larger one.
                self.window += usize::from(self.window < 4 * running);
            }
            // Attempts that were running when the group was held do not lengthen its pause.
            Signal::Failed if self.probe.is_some_and(|(_, at)| now < at) => {}
            Signal::Failed => {
                (self.failures, self.window) = (self.failures + 1, self.window / 2);
                if self.failures >= MAX_FAILURES {
                    let pause = self.probe.map_or(FIRST_PAUSE, |(last, _)| 2 * last);
                    let pause = pause.min(longest_retry.clamp(FIRST_PAUSE, MAX_PAUSE));
                    self.probe = Some((pause, now + pause));
                    self.probe_from = self.failures.is_multiple_of(2).then_some(database_now);
                }
            }
            Signal::Untried => {}
        }
        self.window = self.window.min(max_running).max(1);
        self.wait_until = self.wait_until.max(now + wait.min(MAX_PAUSE));
        self.used_at = now;
    }
}
