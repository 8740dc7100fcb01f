//! Where a [`KeyCache`](super::KeyCache) gets its keys.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use crate::{error::BoxError, verify::Keys};

pub(super) trait KeySource: Send + Sync + 'static {
    /// The keys that a request's text names, or `None` if there are none.
    fn load(&self, text: String) -> BoxFuture<'_, Result<Option<Loaded>, BoxError>>;
}

pub(super) struct Loaded {
    /// The one name of what was found, however a request spells it.
    pub(super) name: Arc<str>,
    pub(super) keys: Keys,
    /// How long they are used before they are looked up again.
    pub(super) lifetime: Duration,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct CacheSettings {
    pub(super) secrecy: Secrecy,
    pub(super) capacity: u64,
    pub(super) concurrency: usize,
    pub(super) timeout: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Secrecy {
    /// Secrets, from the user's own database. They are cached only once a signature has verified, and
    /// are dropped when their lifetime ends.
    Secret,
    /// Public keys, from the sender's server. They are cached as soon as they are found, and outlast their
    /// lifetime while that server fails. Requests can cause only so many lookups.
    Public,
}
