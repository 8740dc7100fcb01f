//! Memory is measured in a process of its own, as Linux counts what is resident.

use std::{env, fs, process::Command};

const PROBE: &str = "COMPARE_PROBE";

/// Runs this program again for one probe, and gives the bytes by which its peak grew.
pub(crate) fn in_child(probe: &str, argument: &str) -> f64 {
    let child =
        Command::new(env::current_exe().unwrap()).env(PROBE, probe).arg(argument).output().unwrap();
    assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stderr));
    String::from_utf8(child.stdout).unwrap().trim().parse().unwrap()
}

/// The probe that this process is for, and its argument.
pub(crate) fn asked_probe() -> Option<(String, String)> {
    Some((env::var(PROBE).ok()?, env::args().nth(1)?))
}

/// Prints how far `work` raises the peak over what is resident before it.
pub(crate) fn report_growth<T>(work: impl FnOnce() -> T) {
    fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = status("VmRSS:");
    let _kept = work();
    println!("{}", status("VmHWM:") - before);
}

fn status(name: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    1024 * line.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
}
