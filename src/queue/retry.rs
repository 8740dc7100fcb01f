//! When a failed job runs again. The decision takes no clock and does no I/O.

use std::time::Duration;

use crate::error::{ConfigError, check_duration};

/// The longest delay that a handler can ask for.
const MAX_ASKED_DELAY: Duration = Duration::from_secs(30 * 24 * 3600);

/// What a failed attempt asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retry {
    OnSchedule,
    /// This delay in place of the schedule's. It still uses up one of the schedule's retries.
    After(Duration),
    /// The schedule's delay or this one, whichever is longer.
    NotBefore(Duration),
    Never,
}

/// The delay before each retry, and so their number.
#[derive(Debug, Clone)]
pub(crate) struct RetryPolicy(pub(crate) Vec<Duration>);

impl RetryPolicy {
    /// Whether an attempt that follows this many others is the job's last.
    pub(super) fn is_last(&self, earlier_attempts: usize) -> bool {
        earlier_attempts == self.0.len()
    }

    /// Whether this many attempts have used up the schedule, so that no other may run.
    pub(super) fn is_exhausted(&self, earlier_attempts: usize) -> bool {
        earlier_attempts > self.0.len()
    }

    /// The delay after a failed attempt that followed this many others, or `None` if the job is dead.
    pub(super) fn delay(&self, earlier_attempts: usize, asked: Retry) -> Option<Duration> {
        let scheduled = self.0.get(earlier_attempts)?;
        match asked {
            Retry::OnSchedule => Some(jittered(*scheduled)),
            Retry::After(delay) => Some(delay.min(MAX_ASKED_DELAY)),
            Retry::NotBefore(delay) => Some(jittered(delay.max(*scheduled))),
            Retry::Never => None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let mut delays = self.0.iter().filter(|delay| !delay.is_zero());
        delays.try_for_each(|delay| check_duration("delay of a retry", *delay))
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self(
            [5, 60, 5 * 60, 30 * 60, 2 * 3600, 6 * 3600, 15 * 3600].map(Duration::from_secs).into(),
        )
    }
}

/// Lengthens a delay by up to a tenth, so that jobs that failed together do not return together.
pub(super) fn jittered(delay: Duration) -> Duration {
    delay.mul_f64(1.0 + fastrand::f64() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn delays_follow_the_schedule_with_up_to_a_tenth_of_jitter() {
        fastrand::seed(1);
        let policy = RetryPolicy(vec![MINUTE, 10 * MINUTE]);
        for (earlier, scheduled) in [(0, MINUTE), (1, 10 * MINUTE)] {
            let delays =
                Vec::from_iter((0..200).flat_map(|_| policy.delay(earlier, Retry::OnSchedule)));
            let (shortest, longest) =
                (*delays.iter().min().unwrap(), *delays.iter().max().unwrap());
            assert!(scheduled <= shortest && shortest < scheduled.mul_f64(1.01), "{shortest:?}");
            assert!(
                scheduled.mul_f64(1.09) < longest && longest <= scheduled.mul_f64(1.1),
                "{longest:?}"
            );
        }
        assert_eq!(policy.delay(2, Retry::OnSchedule), None);
    }

    #[test]
    fn an_asked_delay_is_exact_and_capped_and_gives_no_extra_retry() {
        let policy = RetryPolicy(vec![MINUTE]);
        assert_eq!(policy.delay(0, Retry::After(3 * MINUTE)), Some(3 * MINUTE));
        assert_eq!(policy.delay(0, Retry::After(Duration::MAX)), Some(30 * 24 * 60 * MINUTE));
        assert_eq!(policy.delay(1, Retry::After(MINUTE)), None);
        assert_eq!(policy.delay(0, Retry::Never), None);
    }

    #[test]
    fn there_is_one_attempt_more_than_there_are_delays() {
        let policy = RetryPolicy(vec![MINUTE; 2]);
        let stages =
            [1, 2, 3].map(|earlier| (policy.is_last(earlier), policy.is_exhausted(earlier)));
        assert_eq!(stages, [(false, false), (true, false), (false, true)]);
    }
}
