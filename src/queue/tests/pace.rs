//! One group's pace. It reads no clock, so the tests step the time themselves.

use std::time::Duration;

use tokio::time::Instant;

use crate::queue::{Feedback, Millis, Signal, pace::Pace};

const DAY: Duration = Duration::from_secs(24 * 3600);

struct Group {
    pace: Pace,
    now: Instant,
    longest_retry: Duration,
}

impl Group {
    fn new() -> Self {
        let now = Instant::now();
        Self { pace: Pace::new(now), now, longest_retry: DAY }
    }

    /// Ends one of `running` attempts, and gives how many may run then.
    fn ends(&mut self, signal: Signal, running: usize, wait: Duration) -> usize {
        let feedback = Feedback { signal, max_running: 10, wait };
        self.pace.note(feedback, running, self.longest_retry, (self.now, Millis(7)));
        self.pace.max_running(self.now)
    }

    fn answers(&mut self, running: usize) -> usize {
        self.ends(Signal::Answered, running, Duration::ZERO)
    }

    fn fails(&mut self) -> usize {
        self.ends(Signal::Failed, 1, Duration::ZERO)
    }

    /// Lets the hold pass, and gives its length in milliseconds.
    fn waits(&mut self) -> u128 {
        let began = self.now;
        self.now = self.pace.held_until(began).unwrap_or(began);
        (self.now - began).as_millis()
    }

    fn held() -> Self {
        let mut group = Self::new();
        assert_eq!([(); 5].map(|()| group.fails()), [1, 1, 1, 1, 0]);
        group
    }
}

#[test]
fn the_window_grows_only_while_it_is_used_and_halves_on_failure() {
    let mut group = Group::new();
    assert_eq!([1; 4].map(|running| group.answers(running)), [3, 4, 4, 4]);
    assert_eq!([4; 7].map(|running| group.answers(running)), [5, 6, 7, 8, 9, 10, 10]);
    assert_eq!([(); 4].map(|()| group.fails()), [5, 2, 1, 1]);
    // An answer ends the run of failures.
    assert_eq!([group.answers(1), group.fails()], [2, 1]);
}

#[test]
fn probes_go_one_at_a_time_after_pauses_that_double_up_to_a_minute() {
    let mut group = Group::held();
    let pauses = [(); 10].map(|()| {
        let pause = group.waits();
        assert_eq!((group.pace.max_running(group.now), group.fails()), (1, 0));
        pause
    });
    assert_eq!(pauses, [250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000, 60_000, 60_000]);

    group.longest_retry = Duration::from_secs(3);
    group.waits();
    assert_eq!((group.fails(), group.waits(), group.answers(1)), (0, 3000, 2));
}

#[test]
fn attempts_that_were_already_running_do_not_lengthen_the_pause() {
    let mut group = Group::held();
    assert_eq!([(); 20].map(|()| group.fails()), [0; 20]);
    assert_eq!(group.waits(), 250);
}

#[test]
fn every_other_probe_takes_a_new_job() {
    let mut group = Group::held();
    let starts = [(); 3].map(|()| {
        group.waits();
        group.fails();
        group.pace.probe_from
    });
    assert_eq!(starts, [Some(Millis(7)), None, Some(Millis(7))]);
}

#[test]
fn an_asked_wait_is_capped_and_outlasts_another_attempts_answer() {
    let mut group = Group::new();
    assert_eq!((group.ends(Signal::Failed, 2, DAY), group.answers(1)), (0, 0));
    assert_eq!(group.waits(), 60_000);

    // A wait of our own is no failure, however often it comes.
    for _ in 0..10 {
        group.ends(Signal::Untried, 1, Duration::from_secs(1));
        assert_eq!((group.waits(), group.pace.max_running(group.now)), (1000, 2));
    }
    assert!(!group.pace.is_stale(group.now) && group.pace.is_stale(group.now + DAY));
}
