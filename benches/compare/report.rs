//! Prints each comparison, and saves it in `target/compare.tsv` or, if it has no target, beside that.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use crate::timing::Times;

/// Which way a row's ratio reads, and the bound on it if there is one.
#[derive(Clone, Copy)]
pub(crate) enum Goal {
    /// The baseline's time over ours.
    Speedup(Option<f64>),
    /// Our time over the baseline's.
    Cost(Option<f64>),
}

pub(crate) struct Report {
    with_target: File,
    without: File,
}

fn paths() -> [PathBuf; 2] {
    ["compare.tsv", "compare-other.tsv"]
        .map(|name| Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(name))
}

impl Report {
    pub(crate) fn start() -> io::Result<()> {
        println!("{:<72} {:>11} {:>11} {:>13}  target", "row", "ours, µs", "theirs, µs", "ratio");
        let [with_target, without] = paths();
        fs::write(with_target, "row\tours\tbaseline\tratio\ttarget\tmet\n")?;
        fs::write(without, "row\tours\tbaseline\tratio\n")
    }

    pub(crate) fn open() -> io::Result<Self> {
        let [with_target, without] = paths().map(|path| File::options().append(true).open(path));
        Ok(Self { with_target: with_target?, without: without? })
    }

    pub(crate) fn add(&mut self, row: &str, ours: &Times, baseline: &Times, goal: Goal) {
        let micros = [ours, baseline].map(|times| times.median() / 1000.0);
        self.write(row, micros, ours.over(baseline), goal);
    }

    /// A row that is not of times. Its name gives the unit.
    pub(crate) fn add_figures(&mut self, row: &str, ours: f64, baseline: f64, goal: Goal) {
        self.write(row, [ours, baseline], ours / baseline, goal);
    }

    fn write(&mut self, row: &str, [ours, baseline]: [f64; 2], cost: f64, goal: Goal) {
        let (ratio, reading, target) = match goal {
            Goal::Speedup(least) => (
                1.0 / cost,
                "as fast",
                least.map(|least| (format!(">={least}"), 1.0 / cost >= least)),
            ),
            Goal::Cost(most) => {
                (cost, "the cost", most.map(|most| (format!("<={most}"), cost <= most)))
            }
        };
        let (target, met) = target
            .map_or((String::new(), ""), |(text, met)| (text, if met { "yes" } else { "no" }));
        println!(
            "{row:<72} {ours:>11.3} {baseline:>11.3} {ratio:>7.2}x {reading:<8} {target} {met}"
        );
        let figures = format!("{row}\t{ours:.3}\t{baseline:.3}\t{ratio:.3}");
        match met {
            "" => writeln!(self.without, "{figures}").unwrap(),
            _ => writeln!(self.with_target, "{figures}\t{target}\t{met}").unwrap(),
        }
    }
}
