//! The warning that an endpoint's work was dropped with no `shutdown`.
//!
//! Running work keeps its endpoint alive, so the drop of a layer's last clone says nothing about it.
//! The work is lost only when its runtime stops, and so the work itself has to notice.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::panicking,
};

/// Warns once for an endpoint, however much of its work is dropped.
pub(crate) struct DropWarning {
    endpoint: String,
    is_spent: AtomicBool,
}

/// Gives the warning if it is dropped before [`finish`](Self::finish).
#[must_use]
pub(crate) struct Unfinished<W: Deref<Target = DropWarning>>(Option<W>);

impl DropWarning {
    pub(crate) fn new(endpoint: &str) -> Arc<Self> {
        Arc::new(Self { endpoint: endpoint.into(), is_spent: AtomicBool::new(false) })
    }

    pub(crate) fn give(&self) {
        if !self.is_spent.swap(true, Ordering::Relaxed) {
            let endpoint = &*self.endpoint;
            tracing::warn!(target: "tower_webhook", endpoint, "events were running or unrecorded when the runtime stopped, and may run again; await `shutdown` before `main` returns");
        }
    }

    /// Called when a shutdown has ended. Its result has told of anything that is left.
    pub(crate) fn cancel(&self) {
        self.is_spent.store(true, Ordering::Relaxed);
    }
}

impl<W: Deref<Target = DropWarning>> Unfinished<W> {
    pub(crate) fn new(warning: W) -> Self {
        Self(Some(warning))
    }

    pub(crate) fn finish(mut self) {
        self.0 = None;
    }
}

impl<W: Deref<Target = DropWarning>> Drop for Unfinished<W> {
    fn drop(&mut self) {
        // A handler's panic unwinds through its guard, and no shutdown would have prevented that.
        if let Some(warning) = self.0.as_ref().filter(|_| !panicking()) {
            warning.give();
        }
    }
}
