//! The public name of a supported database, and the private table of what differs between them.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::BoxFuture;
use sqlx::{Connection, Pool, Transaction};

use super::{Database, rows::Columns};
use crate::{
    attempt::AttemptState, error::StoreError, store::OPEN_TIMEOUT, util::batcher::DatabaseError,
};
#[cfg(feature = "outbox")]
use crate::{
    queue::DriverFuture,
    store::sql::outbox::{Publication, Stored},
};

/// `sqlx::Postgres` or `sqlx::Sqlite`. It cannot be implemented for others.
pub trait SqlDatabase: sqlx::Database {
    #[doc(hidden)]
    const DIALECT: Dialect<Self>;
}

/// The version of the stored format that this release reads and writes.
pub(super) const FORMAT: usize = 3;

pub(super) type Options<DB> = <<DB as sqlx::Database>::Connection as Connection>::Options;

/// No other crate can make one or use its fields, which seals [`SqlDatabase`].
#[expect(missing_debug_implementations, clippy::type_complexity, reason = "a table of functions")]
pub struct Dialect<DB: sqlx::Database> {
    /// The step to each format from the one before.
    pub(super) migrations: &'static [&'static str],
    pub(super) schema: &'static str,
    pub(super) parse: fn(&str, SetUp) -> Result<Options<DB>, StoreError>,
    /// Checks or sets up the tables, and starts the store's tasks.
    pub(super) open: fn(Pool<DB>, SetUp) -> BoxFuture<'static, Result<Arc<Database>, StoreError>>,
    /// Opens a handler's transaction, given the attempt's lease. Where the database can end a
    /// transaction by itself, nothing commits on its connection while the `Weak` is alive.
    pub(crate) begin: fn(
        Pool<DB>,
        Duration,
        Weak<()>,
    ) -> BoxFuture<'static, sqlx::Result<Transaction<'static, DB>>>,
    /// Marks the event done inside a handler's transaction, and gives `false` if another attempt has
    /// it. It fails if that transaction has ended.
    pub(crate) fence:
        for<'a> fn(&'a mut DB::Connection, &'a AttemptState) -> BoxFuture<'a, sqlx::Result<bool>>,
    /// Stores the outbox's messages on a caller's connection, whole or not at all.
    #[cfg(feature = "outbox")]
    pub(crate) publish:
        for<'a> fn(&'a mut DB::Connection, Publication<'a>) -> DriverFuture<'a, Stored>,
}

/// What opening a store may do to the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SetUp {
    /// A server's start: create or migrate the tables, and sweep them.
    Migrate,
    /// A tool that may be the first to write: create the tables if there are none, and else change nothing.
    Create,
    /// An operator's tool: change nothing.
    Existing,
}

impl SetUp {
    /// Whether it may change the schema of a database whose tables are of this format.
    pub(super) fn changes(self, format: usize) -> bool {
        matches!((self, format), (Self::Migrate, _) | (Self::Create, 0))
    }

    /// Checks the format of the tables that were found, which is zero if there are none.
    pub(super) fn check_format(self, format: usize) -> Result<(), StoreError> {
        Err(StoreError::new(match (self, format) {
            (_, FORMAT) | (Self::Migrate, ..FORMAT) | (Self::Create, 0) => return Ok(()),
            (_, 0) => "this database has no tables of tower-webhook; check that it is the one that the server uses".into(),
            (_, ..FORMAT) => format!(
                "its tables are of the older format {format}; start a server of this release to migrate them to format {FORMAT}, or use the release that wrote them"
            ),
            _ => format!("its tables are of the newer format {format}, and this release of tower-webhook knows only {FORMAT}; upgrade it"),
        }))
    }
}

/// Runs the set-up of the tables, which fails if it takes too long.
pub(super) async fn in_time<T>(
    set_up: impl Future<Output = Result<T, impl Into<StoreError>>>,
) -> Result<T, StoreError> {
    let too_slow = |_| {
        StoreError::new(
            "the database did not answer, or another transaction kept its tables locked",
        )
    };
    tokio::time::timeout(OPEN_TIMEOUT, set_up).await.map_err(too_slow)?.map_err(Into::into)
}

/// One statement of a migration's file of indexes.
pub(super) struct Index {
    pub(super) name: &'static str,
    pub(super) create: &'static str,
}

impl Index {
    /// The indexes of `file` that are not in the column `name` of `existing`.
    pub(super) fn missing(
        file: &'static str,
        existing: &[impl Columns],
    ) -> Result<Vec<Self>, DatabaseError> {
        const START: &str = "CREATE INDEX IF NOT EXISTS ";
        let existing =
            existing.iter().map(|row| row.text("name")).collect::<Result<Vec<_>, _>>()?;
        let indexes = file.split(';').filter_map(|statement| {
            let create = &statement[statement.find(START)?..];
            Some(Self { name: create[START.len()..].split(' ').next()?, create })
        });
        Ok(indexes.filter(|index| !existing.contains(&Some(index.name))).collect())
    }
}
