//! The settings of a `Dedup`.

use std::{fmt, sync::Arc, time::Duration};

use tokio_util::task::TaskTracker;

use super::{Backlog, Dedup, Probe, Shared, TimedStore};
use crate::{
    attempt::Timing,
    clock::SharedClock,
    drop_warning::DropWarning,
    error::{ConfigError, check_duration},
    store::{ErasedStore, MemoryStore, Store},
};

/// What happens to an event while the store is down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreOutage {
    /// Do not run it, so that the sender tries again.
    Refuse,
    /// Run it with no claim, at the risk of running it twice. For senders that never retry.
    RunAnyway,
}

/// Settings for a [`Dedup`].
#[must_use]
pub struct DedupBuilder {
    endpoint: String,
    store: Option<Box<dyn ErasedStore>>,
    /// The clock that the default store runs on, where a test has replaced it.
    pub(crate) clock: Option<SharedClock>,
    store_timeout: Duration,
    handler_timeout: Duration,
    retention: Option<Duration>,
    outage: StoreOutage,
}

impl DedupBuilder {
    pub(crate) fn new(endpoint: &str) -> Self {
        Self {
            endpoint: endpoint.into(),
            store: None,
            clock: None,
            store_timeout: Duration::from_secs(2),
            handler_timeout: Duration::from_secs(60),
            retention: None,
            outage: StoreOutage::Refuse,
        }
    }

    /// Remembers events in `store`, under the name `endpoint`.
    ///
    /// Replicas of one endpoint share the name. Anything else on that store needs another.
    pub fn store(self, endpoint: impl Into<String>, store: impl Store) -> Self {
        Self { endpoint: endpoint.into(), store: Some(Box::new(store)), ..self }
    }

    /// Sets how long each call to the store may take. The default is 2 s.
    pub fn store_timeout(self, store_timeout: Duration) -> Self {
        Self { store_timeout, ..self }
    }

    /// Sets how long the work may take. The default is 60 s.
    pub fn handler_timeout(self, handler_timeout: Duration) -> Self {
        Self { handler_timeout, ..self }
    }

    /// Sets how long a finished event is remembered.
    ///
    /// The default is the scheme's for a verified delivery, and 4 days for any other id.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// Sets what happens while the store is down. The default is to refuse.
    pub fn on_store_outage(self, outage: StoreOutage) -> Self {
        Self { outage, ..self }
    }

    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// If the endpoint name is blank, or a duration is zero or above ten years.
    pub fn build(self) -> Result<Dedup, ConfigError> {
        if self.endpoint.trim().is_empty() {
            return Err(ConfigError::setting("the endpoint name is empty"));
        }
        check_duration("store timeout", self.store_timeout)?;
        check_duration("handler timeout", self.handler_timeout)?;
        self.retention.map_or(Ok(()), |retention| check_duration("retention", retention))?;
        Ok(self.assemble())
    }

    pub(super) fn assemble(self) -> Dedup {
        let memory = || Box::new(self.clock.map_or_else(MemoryStore::new, MemoryStore::on)) as _;
        Dedup(Arc::new(Shared {
            store: TimedStore {
                endpoint: self.endpoint.trim().into(),
                store: self.store.unwrap_or_else(memory),
                timeout: self.store_timeout,
            },
            timing: Timing {
                handler_timeout: self.handler_timeout,
                store_timeout: self.store_timeout,
            },
            retention: self.retention,
            outage: self.outage,
            work: TaskTracker::new(),
            backlog: Backlog::default(),
            probe: Probe::new(),
            drop_warning: DropWarning::new(self.endpoint.trim()),
        }))
    }
}

impl fmt::Debug for DedupBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DedupBuilder").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}
