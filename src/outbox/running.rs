//! Counts each endpoint's attempts that are under way. The queue learns an endpoint's concurrency only
//! from attempts that have ended, so at first, and after a change, it may fetch too many.

use std::{collections::HashMap, sync::Mutex};

use crate::util::sync::lock;

#[derive(Default)]
pub(super) struct Running(Mutex<HashMap<String, usize>>);

/// One attempt, which counts until this is dropped.
pub(super) struct Permit<'a> {
    running: &'a Running,
    endpoint: &'a str,
}

impl Running {
    /// `None` if the endpoint has `max` attempts already, which is at least one.
    pub(super) fn admit<'a>(&'a self, endpoint: &'a str, max: usize) -> Option<Permit<'a>> {
        let mut counts = lock(&self.0);
        match counts.get_mut(endpoint) {
            Some(count) if *count >= max => return None,
            Some(count) => *count += 1,
            None => _ = counts.insert(endpoint.into(), 1),
        }
        Some(Permit { running: self, endpoint })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut counts = lock(&self.running.0);
        match counts.get_mut(self.endpoint) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = counts.remove(self.endpoint),
        }
    }
}
