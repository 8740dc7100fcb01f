//! Interleaved timing: on a noisy machine, only neighbours in time can be compared.

use std::time::{Duration, Instant};

/// Does its work this many times, and tells how long the part that counts took.
pub(crate) type Contender<'a> = Box<dyn FnMut(usize) -> Duration + 'a>;

/// A contender whose whole call counts. It is given a number that counts up.
pub(crate) fn each<'a>(mut work: impl FnMut(usize) + 'a) -> Contender<'a> {
    Box::new(move |times| {
        let start = Instant::now();
        (0..times).for_each(&mut work);
        start.elapsed()
    })
}

/// Nanoseconds for one call, in each round.
pub(crate) struct Times(Vec<f64>);

impl FromIterator<Duration> for Times {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        Self(times.into_iter().map(|time| time.as_nanos() as f64).collect())
    }
}

impl Times {
    pub(crate) fn median(&self) -> f64 {
        median(self.0.clone())
    }

    /// The median, over rounds, of this time divided by the other.
    pub(crate) fn over(&self, other: &Self) -> f64 {
        median(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect())
    }
}

pub(crate) fn race<const N: usize>(contenders: [Contender<'_>; N]) -> [Times; N] {
    race_for(201, Duration::from_millis(2), contenders)
}

/// Each contender's turn lasts from one to two times `least`.
pub(crate) fn race_for<const N: usize>(
    rounds: usize,
    least: Duration,
    mut contenders: [Contender<'_>; N],
) -> [Times; N] {
    let batches = contenders.each_mut().map(|contender| {
        contender(1);
        let mut times = 1;
        while contender(times) < least {
            times *= 2;
        }
        times
    });
    let mut results = [(); N].map(|()| Times(Vec::new()));
    for round in 0..rounds {
        for turn in (0..N).map(|turn| (turn + round) % N) {
            let took = contenders[turn](batches[turn]);
            results[turn].0.push(took.as_nanos() as f64 / batches[turn] as f64);
        }
    }
    results
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
