//! The ordered mode: which key each event has, what the handlers note, and how that is judged.

use std::{
    collections::HashMap,
    env::var,
    fs::{File, OpenOptions},
    io::Write,
    process,
};

use tokio::sync::{Mutex, MutexGuard};
use tower_webhook::Verified;

const KEYS: usize = 1000;
/// Events in a row that have one key, so that an insert often meets the end of its head.
const BURST: usize = 3;
/// The events that give every key one burst.
pub(crate) const LEAST_EVENTS: usize = KEYS * BURST;

pub(crate) fn key_of(event: usize) -> usize {
    event / BURST % KEYS
}

/// Each key's events, in the order in which they were acknowledged.
pub(crate) struct Accepted(Vec<Mutex<Vec<usize>>>);

/// What the handlers did wrong, and how often a kill left a key's head unfinished.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub(crate) overlaps: usize,
    /// Keys whose events did not begin in the order in which they were accepted.
    pub(crate) inverted: usize,
    pub(crate) killed_heads: usize,
}

impl Accepted {
    pub(crate) fn new() -> Self {
        Self(Vec::from_iter((0..KEYS).map(|_| Mutex::default())))
    }

    /// Waits until no other event of this one's key is being sent. Hold the guard until it is acknowledged.
    pub(crate) async fn take_turn(&self, event: usize) -> MutexGuard<'_, Vec<usize>> {
        let mut events = self.0[key_of(event)].lock().await;
        events.push(event);
        events
    }

    /// Compares this with the lines that each [`Trace`] wrote.
    pub(crate) fn judge(self, trace: &str) -> Findings {
        let (mut findings, mut begun) = (Findings::default(), vec![Vec::new(); KEYS]);
        // Only a run that a kill cut short has no end, so an end must follow its own beginning.
        let mut running = HashMap::new();
        for line in trace.lines() {
            let (step, run) = line.split_once(' ').unwrap();
            let event = run.split(' ').next().unwrap().parse().unwrap();
            let key = key_of(event);
            if step == "begin" {
                findings.killed_heads += usize::from(running.insert(key, run).is_some());
                begun[key].push(event);
            } else {
                findings.overlaps += usize::from(running.remove(&key) != Some(run));
            }
        }
        for (mut begun, accepted) in begun.into_iter().zip(self.0) {
            begun.dedup();
            findings.inverted += usize::from(!accepted.into_inner().starts_with(&begun));
        }
        findings
    }
}

/// Notes the beginning and the end of one run of a handler, in a file that all replicas append to.
pub(crate) struct Trace {
    file: File,
    run: String,
}

impl Trace {
    pub(crate) fn begin(event: &Verified) -> Self {
        let file = OpenOptions::new().append(true).create(true).open(var("TRACE").unwrap());
        let number = event.id().unwrap().trim_start_matches("msg_");
        let run = format!("{number} {} {}", event.attempt().unwrap(), process::id());
        let mut trace = Self { file: file.unwrap(), run };
        trace.write("begin");
        trace
    }

    fn write(&mut self, step: &str) {
        self.file.write_all(format!("{step} {}\n", self.run).as_bytes()).unwrap();
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.write("end");
    }
}
