//! Counts the work of SQLite as the bytes that its threads read.

use std::fs;

/// Less than the smallest index. Pages are small, so that lookups stay well below it.
const MAX_BYTES_READ: u64 = 100_000;

pub(crate) struct Meter {
    threads: &'static str,
    pub(crate) bytes_read: u64,
}

impl Meter {
    /// Counts what the threads with this name read.
    pub(crate) fn of(threads: &'static str) -> Self {
        Self { threads, bytes_read: 0 }
    }

    pub(crate) fn check(&mut self, step: &str) {
        let tasks = fs::read_dir("/proc/self/task").unwrap().flatten().map(|task| task.path());
        let ours = tasks.filter(|task| {
            fs::read_to_string(task.join("comm")).is_ok_and(|name| name.trim() == self.threads)
        });
        let counts = ours.map(|task| {
            let io = fs::read_to_string(task.join("io")).unwrap();
            io.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse::<u64>().ok()).unwrap()
        });
        let before = std::mem::replace(&mut self.bytes_read, counts.sum());
        let bytes = self.bytes_read - before;
        assert!(self.bytes_read > 0 && bytes < MAX_BYTES_READ, "{step} read {bytes} bytes");
    }
}
