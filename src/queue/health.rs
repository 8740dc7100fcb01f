//! What the pools of one queue tell of themselves: whether they are alive, and how they ended.

use std::{
    sync::{Arc, Mutex, OnceLock, Weak},
    time::Duration,
};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{drop_warning::DropWarning, readiness::WorkerHealth, util::sync::lock};

#[derive(Default)]
pub(crate) struct Health {
    /// The pools that are meant to keep running, or `None` if there has never been one.
    pools: Mutex<Option<Vec<Weak<Heartbeat>>>>,
    drop_warning: OnceLock<Arc<DropWarning>>,
}

/// One pool's signs of life. Only the pool owns it, so it is gone however the pool ends.
pub(super) struct Heartbeat {
    stop: CancellationToken,
    /// A round that takes longer than this has lost whatever it fetched, and counts as failed.
    lease: Duration,
    rounds: Mutex<Rounds>,
}

#[derive(Default)]
struct Rounds {
    running_since: Option<Instant>,
    last_failed: bool,
}

impl Health {
    pub(super) fn watch(&self, pool: &Arc<Heartbeat>) {
        let mut pools = lock(&self.pools);
        let pools = pools.get_or_insert_default();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(pool));
    }

    pub(crate) fn of_workers(&self) -> WorkerHealth {
        let Some(pools) = &*lock(&self.pools) else { return WorkerHealth::NotStarted };
        let alive =
            Vec::from_iter(pools.iter().filter_map(Weak::upgrade).map(|pool| pool.health()));
        [WorkerHealth::Running, WorkerHealth::Failing]
            .into_iter()
            .find(|health| alive.contains(health))
            .unwrap_or(WorkerHealth::Stopped)
    }

    /// Has the pools share the endpoint's warning, so that it is given once for all of its work.
    pub(crate) fn share_drop_warning(&self, warning: &Arc<DropWarning>) {
        self.drop_warning.get_or_init(|| warning.clone());
    }

    pub(super) fn warn_of_dropped_work(&self, queue: &str) {
        self.drop_warning.get_or_init(|| DropWarning::new(queue)).give();
    }
}

impl Heartbeat {
    pub(super) fn new(stop: CancellationToken, lease: Duration) -> Arc<Self> {
        Arc::new(Self { stop, lease, rounds: Mutex::default() })
    }

    pub(super) fn begin_round(&self) {
        lock(&self.rounds).running_since = Some(Instant::now());
    }

    pub(super) fn end_round<T, E>(&self, result: &Result<T, E>) {
        *lock(&self.rounds) = Rounds { running_since: None, last_failed: result.is_err() };
    }

    fn health(&self) -> WorkerHealth {
        let rounds = lock(&self.rounds);
        let is_stuck = rounds.running_since.is_some_and(|since| since.elapsed() > self.lease);
        if self.stop.is_cancelled() {
            WorkerHealth::Stopped
        } else if rounds.last_failed || is_stuck {
            WorkerHealth::Failing
        } else {
            WorkerHealth::Running
        }
    }
}
