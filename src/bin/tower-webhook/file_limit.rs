//! Shares the process's limit on open files among the parts of a server that hold sockets.
//!
//! Without shares, idle clients could take every file, and then neither the store nor the target
//! could be reached.

use anyhow::{Result, ensure};

/// Files for the standard streams, the runtime, DNS look-ups and the store's connections.
const RESERVED: usize = 64;
/// Clients' connections at most, however high the limit, because each has buffers in memory.
const MAX_CONNECTIONS: usize = 4096;
const MIN_CONNECTIONS: usize = 8;
/// The limit at which the outbox's workers have their highest default concurrency.
const OUTBOX_FILES: usize = 16_384;

/// Who calls the `--forward` target, each call with a socket of its own.
#[derive(Clone, Copy)]
pub(crate) enum Forwarding {
    None,
    /// Each client's request may, and so may this many inbox workers.
    With {
        workers: usize,
    },
}

/// How many clients may be connected at once. As many requests may be forwarded inline.
///
/// It first raises the soft limit as far as it has use for, if the hard limit allows.
pub(crate) fn max_connections(forwarding: Forwarding) -> Result<usize> {
    let (fixed, per_connection) = match forwarding {
        Forwarding::None => (RESERVED, 1),
        Forwarding::With { workers } => (RESERVED.saturating_add(workers), 2),
    };
    let files_for = |connections: usize| fixed.saturating_add(connections * per_connection);
    let limit = raise_or_refuse(files_for(MAX_CONNECTIONS), files_for(MIN_CONNECTIONS))?;
    Ok(((limit - fixed) / per_connection).min(MAX_CONNECTIONS))
}

/// Raises the soft limit for the outbox's workers. Without a `concurrency`, they choose one that fits.
pub(crate) fn make_room_for_deliveries(concurrency: Option<usize>) -> Result<()> {
    let needed = RESERVED.saturating_add(concurrency.unwrap_or(0));
    raise_or_refuse(OUTBOX_FILES.max(needed), needed).map(drop)
}

fn raise_or_refuse(wanted: usize, needed: usize) -> Result<usize> {
    let limit = raise_limit(wanted);
    ensure!(
        limit >= needed,
        "the process may open {limit} files and needs at least {needed}; \
         raise `ulimit -n`, or lower --concurrency"
    );
    Ok(limit)
}

/// Raises the soft limit towards `wanted`, and gives the limit that then holds.
#[cfg(unix)]
fn raise_limit(wanted: usize) -> usize {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};

    let limit = getrlimit(Nofile);
    let raised = limit.maximum.unwrap_or(u64::MAX).min(wanted as u64);
    if limit.current.is_some_and(|current| current < raised) {
        // If the system refuses, the old limit holds and is read below.
        let _ = setrlimit(Nofile, Rlimit { current: Some(raised), ..limit });
    }
    getrlimit(Nofile).current.and_then(|files| files.try_into().ok()).unwrap_or(usize::MAX)
}

/// Windows has no such limit on sockets.
#[cfg(not(unix))]
fn raise_limit(wanted: usize) -> usize {
    wanted
}
