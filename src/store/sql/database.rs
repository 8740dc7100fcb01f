//! An open store, and the tasks that it runs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak, atomic::AtomicBool},
    time::Duration,
};

use tokio::runtime::Handle;

#[cfg(feature = "outbox")]
use super::outbox::Tables;
use super::{
    backend::Backend, claims::Claims, dialect::SetUp, driver::SqlDriver, statement::Binds,
};
use crate::{
    queue::{self, Access, AdminDriver, Operator, Queues, Wake},
    util::batcher::Batcher,
};

pub(crate) const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// What the clones of a store share. The type of the database is erased.
pub(crate) struct Database {
    pub(super) claims: Batcher<Claims>,
    /// For the sweeper and for operators' changes.
    pub(crate) maintenance: Arc<dyn AdminDriver>,
    /// For operators' queries and the metrics.
    pub(crate) reader: Arc<dyn AdminDriver>,
    #[cfg(feature = "outbox")]
    pub(crate) outbox: Tables,
    pub(crate) runtime: Handle,
    /// Set once the inbox has all its indexes.
    pub(crate) is_indexed: Arc<AtomicBool>,
    /// Why the store can remember ids but cannot hold an inbox, if that is so.
    pub(crate) unusable_inbox: Option<String>,
    /// The name of the scheme of each inbox that has been built on this store, by the inbox's name.
    pub(crate) inbox_schemes: Mutex<HashMap<String, String>>,
}

impl Database {
    pub(super) fn start<B: Backend<DB: Binds>>(
        connection: Arc<B>,
        set_up: SetUp,
        unusable_inbox: Option<String>,
    ) -> Arc<Self> {
        let runtime = Handle::current();
        let maintenance = SqlDriver::on(connection.new_connection(Access::Write));
        if set_up == SetUp::Migrate {
            runtime.spawn(sweep(Arc::downgrade(&maintenance), unusable_inbox.is_none()));
        }
        Arc::new(Self {
            reader: SqlDriver::on(connection.new_connection(Access::Read)),
            #[cfg(feature = "outbox")]
            outbox: Tables::on(connection.new_connection(Access::Write)),
            claims: Batcher::start(Claims(connection), &runtime),
            maintenance,
            runtime,
            is_indexed: Arc::default(),
            unusable_inbox,
            inbox_schemes: Mutex::default(),
        })
    }

    pub(crate) fn operator(&self, queues: Queues, wake: Wake) -> Operator {
        Operator { writer: self.maintenance.clone(), reader: self.reader.clone(), queues, wake }
    }
}

/// Reclaims the space of expired rows until the store is dropped. No answer depends on it, because
/// every query takes an expired row for absent.
async fn sweep(driver: Weak<dyn AdminDriver>, has_inbox: bool) {
    while let Some(driver) = driver.upgrade() {
        if let Err(error) = queue::sweep(&*driver, has_inbox).await {
            tracing::warn!(target: "tower_webhook", %error, "expired events were not swept");
        }
        if has_inbox && let Err(error) = queue::finish_resuming(&*driver, &Queues::All).await {
            tracing::warn!(target: "tower_webhook", %error, "some resumed events are not due again yet");
        }
        drop(driver);
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}
