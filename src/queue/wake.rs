//! Tells this process's pools that jobs have fallen due, so that they need not wait for a poll.

use std::sync::Arc;

use tokio::{sync::broadcast, time::Instant};

use super::Group;
use crate::key::Key;

/// Messages that a pool may fall behind by. Past this, it looks everywhere.
const MAX_UNREAD: usize = 256;

#[derive(Clone)]
pub(crate) struct Wake(broadcast::Sender<Due>);

/// Where the jobs that have fallen due are.
#[derive(Clone)]
pub(super) enum Due {
    /// In these groups, and none fell due before this time.
    In(Arc<[Group]>, Instant),
    Anywhere,
    /// Anywhere, once a transaction that is not ours has committed.
    Soon,
    /// What was learnt of this group's server no longer holds.
    Afresh(Group),
}

pub(super) struct WakeReceiver(broadcast::Receiver<Due>);

impl Wake {
    pub(crate) fn new() -> Self {
        Self(broadcast::Sender::new(MAX_UNREAD))
    }

    /// Tells of jobs with these keys, which were sent to the database at `sent`.
    pub(crate) fn stored<'a>(&self, keys: impl Iterator<Item = &'a Key>, sent: Instant) {
        let mut keys = Vec::from_iter(keys);
        keys.dedup_by(|a, b| a.tenant_field() == b.tenant_field());
        if !keys.is_empty() {
            let _ = self.0.send(Due::In(keys.into_iter().map(Group::of).collect(), sent));
        }
    }

    /// Tells of jobs that have been stored in a transaction that is still open.
    pub(crate) fn soon(&self) {
        let _ = self.0.send(Due::Soon);
    }

    /// Tells that a group's server has been changed or mended, so that it need not wait for a probe.
    pub(crate) fn afresh(&self, group: Group) {
        let _ = self.0.send(Due::Afresh(group));
    }

    /// Tells that an operator has made jobs due.
    pub(crate) fn anywhere(&self) {
        let _ = self.0.send(Due::Anywhere);
    }

    pub(super) fn subscribe(&self) -> WakeReceiver {
        WakeReceiver(self.0.subscribe())
    }

    pub(super) fn has_receiver(&self) -> bool {
        self.0.receiver_count() > 0
    }
}

impl WakeReceiver {
    pub(super) async fn next(&mut self) -> Due {
        self.0.recv().await.unwrap_or(Due::Anywhere)
    }

    pub(super) fn try_next(&mut self) -> Option<Due> {
        match self.0.try_recv() {
            Err(broadcast::error::TryRecvError::Lagged(_)) => Some(Due::Anywhere),
            received => received.ok(),
        }
    }
}
