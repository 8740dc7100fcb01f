//! Measures the heap of the whole process, clients included, and caps it and the time.

use std::{
    alloc::System,
    io::{Write, stderr},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

pub(crate) const MIB: usize = 1 << 20;
const MEMORY_CAP: usize = 1024 * MIB;
const TIME_CAP: Duration = Duration::from_secs(180);

fn heap() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated)
}

pub(crate) struct Meter {
    before: AtomicUsize,
    peak: AtomicUsize,
}

impl Meter {
    /// Leaves out what the test has prepared.
    pub(crate) fn reset(&self) {
        self.before.store(heap(), Relaxed);
        self.peak.store(0, Relaxed);
    }

    pub(crate) fn held(&self) -> usize {
        heap().saturating_sub(self.before.load(Relaxed))
    }

    /// The most of the samples, which are a millisecond apart.
    pub(crate) fn peak(&self) -> usize {
        self.peak.load(Relaxed).max(self.held())
    }
}

pub(crate) fn in_mib(bytes: usize) -> String {
    format!("{:.1} MiB", bytes as f64 / MIB as f64)
}

/// Runs one test at a time, since they share the heap and the layers' bound.
pub(crate) fn capped(mut runtime: Builder, test: impl AsyncFnOnce(&Meter)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let meter = Arc::new(Meter { before: heap().into(), peak: 0.into() });
    let (watched, start) = (Arc::downgrade(&meter), Instant::now());
    // On a thread, so that it also stops a server that spins.
    thread::spawn(move || {
        while let Some(meter) = watched.upgrade() {
            let held = meter.held();
            meter.peak.fetch_max(held, Relaxed);
            if held > MEMORY_CAP || start.elapsed() > TIME_CAP {
                let _ = writeln!(stderr(), "past a cap: {} at {:?}", in_mib(held), start.elapsed());
                std::process::exit(1);
            }
            thread::sleep(Duration::from_millis(1));
        }
    });
    runtime.enable_all().build().unwrap().block_on(test(&meter));
}

/// A server's runtime, of one size on every machine.
pub(crate) fn two_threads() -> Builder {
    let mut runtime = Builder::new_multi_thread();
    runtime.worker_threads(2);
    runtime
}
