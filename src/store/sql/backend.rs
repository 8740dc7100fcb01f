//! What each database implements, and the tasks that a store runs on it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak, atomic::AtomicBool},
    time::Duration,
};

use tokio::runtime::Handle;

use super::{
    claims::{Answer, Call, Claims, DoCalls},
    dialect::SetUp,
    rows::Columns,
};
use crate::{
    queue::{self, Access, AdminDriver, Fetch, Finished, NewJob, Queues, Round},
    util::batcher::{Batcher, DatabaseError},
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(super) type Query<DB> = sqlx::query::Query<'static, DB, <DB as sqlx::Database>::Arguments>;
pub(super) type Rows<DB> = Vec<<DB as sqlx::Database>::Row>;

/// One connection to one database. It is opened when it is needed, and replaced when it is in doubt.
///
/// The calls that every event makes are written for each database, to save round trips. All others
/// are shared SQL, which goes through [`run`](Self::run).
pub(super) trait Backend: Send + Sync + Sized + 'static {
    type DB: sqlx::Database<Row: Columns>;

    /// The pieces of the shared SQL that differ.
    const SQL: Fragments;

    /// A connection that this one does not hold up, unless the database would anyway.
    fn new_connection(self: &Arc<Self>, access: Access) -> Arc<Self>;

    /// Runs queries in one durable transaction, and gives the rows of each once it has committed.
    /// One that is `None` is left out, and has no rows.
    fn run<const N: usize>(
        &self,
        access: Access,
        queries: [Option<Query<Self::DB>>; N],
    ) -> impl Future<Output = Result<[Rows<Self::DB>; N], DatabaseError>> + Send;

    /// Does the [`Store`](crate::store::Store)'s calls in one transaction, and answers each in order.
    /// They are sorted by the kind of action and then by key.
    fn claims(
        &self,
        calls: &[&Call],
    ) -> impl Future<Output = Result<Vec<Answer>, DatabaseError>> + Send;

    /// As the queue's driver does. A job that is not stored is answered with what stood in its way.
    fn enqueue(
        &self,
        queue: &str,
        jobs: &[&NewJob],
    ) -> impl Future<Output = Result<Vec<Answer>, DatabaseError>> + Send;

    fn finish_and_fetch(
        &self,
        queue: &str,
        finished: &[Finished],
        fetch: &Fetch,
    ) -> impl Future<Output = Result<Round, DatabaseError>> + Send;
}

pub(super) struct Fragments {
    /// The database's clock, in milliseconds since 1970.
    pub(super) now: &'static str,
    /// A key's `expires_at` for a lease of `@lease` milliseconds from now.
    pub(super) lease_end: &'static str,
    /// Follows the inbox's table in a query that must use the index `tower_webhook_inbox_` and this name.
    pub(super) by_index: fn(&str) -> String,
    /// The first and the second field of the `key` of a row of the inbox.
    pub(super) endpoint_field: &'static str,
    pub(super) tenant: &'static str,
    /// The column by which a row of the inbox is found quickest, within one statement.
    pub(super) row_id: &'static str,
    /// The path that the record `held` of `tower_webhook_events` keeps.
    pub(super) held_path: &'static str,
    /// Follows a column, and tests whether it is among the results of a query, by looking each up.
    pub(super) in_query: fn(&str) -> String,
    /// Follows a column, and tests whether it is among the numbers of the JSON list `@ids`.
    pub(super) in_json_numbers: &'static str,
    /// Likewise for the texts of the JSON list with the given name.
    pub(super) in_json_texts: fn(&str) -> String,
    /// A query of the jobs that the JSON list `@calls` names, which have not changed and are not locked.
    /// It gives each one's `place` (its `row_id`), `rank`, `new_type_action` and `new_sender_id`.
    pub(super) picked: &'static str,
    /// Statements on the lanes of `@calls`: one that locks them, if that is needed, and one that makes
    /// the first job of each its head.
    pub(super) lock_lanes: Option<&'static str>,
    pub(super) advance_lanes: &'static str,
    /// Whether a pause that is in force covers the row `job`.
    pub(super) is_paused: &'static str,
    /// Statements that keep parking jobs and lifting a pause apart, if that is needed.
    pub(super) lock_for_parking: Option<&'static str>,
    pub(super) lock_for_lifting: Option<&'static str>,
    /// Ends a query that picks rows to change, so that it passes over locked ones.
    pub(super) skip_locked: &'static str,
    /// Deletes up to `@max` records of keys that expired at `@from` or later, and returns `expired_at`.
    pub(super) delete_expired_keys: &'static str,
}

impl<B: Backend> DoCalls for B {
    fn do_calls<'a>(&'a self, calls: &'a [&'a Call]) -> queue::DriverFuture<'a, Vec<Answer>> {
        Box::pin(self.claims(calls))
    }
}

/// What the clones of a store share. The type of the database is erased.
pub(crate) struct Database {
    pub(super) claims: Batcher<Claims>,
    /// For the sweeper and for operators' changes.
    pub(crate) maintenance: Arc<dyn AdminDriver>,
    /// For operators' queries and the metrics.
    pub(crate) reader: Arc<dyn AdminDriver>,
    pub(crate) runtime: Handle,
    /// Set once the inbox has all its indexes.
    pub(crate) is_indexed: Arc<AtomicBool>,
    /// Why the store can remember ids but cannot hold an inbox, if that is so.
    pub(crate) unusable_inbox: Option<String>,
    /// The name of the scheme of each inbox that has been built on this store, by the inbox's name.
    pub(crate) inbox_schemes: Mutex<HashMap<String, String>>,
}

impl Database {
    pub(super) fn start<B: Backend>(
        connection: Arc<B>,
        driver: fn(Arc<B>) -> Arc<dyn AdminDriver>,
        set_up: SetUp,
        unusable_inbox: Option<String>,
    ) -> Arc<Self> {
        let runtime = Handle::current();
        let maintenance = driver(connection.new_connection(Access::Write));
        if set_up == SetUp::Migrate {
            runtime.spawn(sweep(Arc::downgrade(&maintenance), unusable_inbox.is_none()));
        }
        Arc::new(Self {
            reader: driver(connection.new_connection(Access::Read)),
            claims: Batcher::start(Claims(connection), &runtime),
            maintenance,
            runtime,
            is_indexed: Arc::default(),
            unusable_inbox,
            inbox_schemes: Mutex::default(),
        })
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
