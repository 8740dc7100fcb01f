//! One connection of the store's own, and its use for one transaction.

use std::{sync::Arc, time::Duration};

use sqlx::{
    AssertSqlSafe, ConnectOptions, Pool, Sqlite, SqliteConnection, query_scalar, raw_sql,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteRow, SqliteSynchronous},
};
use tokio::sync::{Mutex, MutexGuard};

use super::{
    disk::Write,
    files::{Files, Room},
    statistics::Statistics,
};
use crate::{queue::Access, store::sql::backend::Query, util::batcher::DatabaseError};

pub(super) struct Connection {
    /// Used only for its options.
    pool: Pool<Sqlite>,
    access: Access,
    slot: Mutex<Option<Open>>,
    files: Arc<Files>,
}

struct Open {
    connection: SqliteConnection,
    statistics: Statistics,
}

/// The use of a connection for one transaction. If it is dropped unfinished, the connection closes,
/// which rolls the transaction back.
pub(super) struct Session<'a> {
    files: &'a Files,
    open: Open,
    /// The `max_page_count` to go back to, if it was lowered for this transaction.
    usual_max_pages: Option<i64>,
    _room: Option<Room<'a>>,
    slot: MutexGuard<'a, Option<Open>>,
}

impl Connection {
    /// Opens the store's first connection, beside the one that set the database up.
    pub(super) async fn new(
        pool: Pool<Sqlite>,
        set_up_by: SqliteConnection,
    ) -> Result<Self, DatabaseError> {
        let files = Arc::new(Files::of(set_up_by).await?);
        let mut first = Self { pool, access: Access::Write, files, slot: Mutex::new(None) };
        *first.slot.get_mut() = Some(first.open().await?);
        Ok(first)
    }

    pub(super) fn another_reader(&self) -> Self {
        Self {
            pool: self.pool.clone(),
            access: Access::Read,
            files: self.files.clone(),
            slot: Mutex::new(None),
        }
    }

    pub(super) async fn read(&self) -> Result<Session<'_>, DatabaseError> {
        let slot = self.slot.lock().await;
        self.files.check().await?;
        self.session(slot, None).await
    }

    pub(super) async fn write(&self, write: Write) -> Result<Session<'_>, DatabaseError> {
        let slot = self.slot.lock().await;
        self.session(slot, Some(self.files.make_room(write).await?)).await
    }

    async fn session<'a>(
        &'a self,
        mut slot: MutexGuard<'a, Option<Open>>,
        room: Option<Room<'a>>,
    ) -> Result<Session<'a>, DatabaseError> {
        let mut open = match slot.take() {
            Some(open) => open,
            None => self.open().await?,
        };
        let access = if room.is_some() { Access::Write } else { Access::Read };
        open.statistics.discard(&mut open.connection, access).await?;
        let mut usual_max_pages = None;
        if room.as_ref().is_some_and(|room| !room.may_grow) {
            // SQLite raises a limit that is too low to the present size of the database.
            let freeze = query_scalar("PRAGMA max_page_count; PRAGMA max_page_count = 1");
            usual_max_pages = freeze.fetch_all(&mut open.connection).await?.first().copied();
        }
        Ok(Session { files: &self.files, open, usual_max_pages, _room: room, slot })
    }

    async fn open(&self) -> Result<Open, DatabaseError> {
        self.files.check().await?;
        let mut options = (*self.pool.connect_options()).clone().create_if_missing(false);
        if self.files.has_log() {
            // The application's options may ask for another mode, which would fail to be set.
            options = options.journal_mode(SqliteJournalMode::Wal);
        }
        if self.access == Access::Write {
            // A statement keeps a copy of each page that it changes, and past 64 KiB would open a file for
            // those. Writes come in bounded batches, whereas a reader may sort every job.
            options = options.pragma("temp_store", "MEMORY");
        }
        Ok(Open { connection: open_connection(options).await?, statistics: Statistics::default() })
    }
}

impl Session<'_> {
    pub(super) async fn fetch(
        &mut self,
        query: Query<Sqlite>,
    ) -> Result<Vec<SqliteRow>, DatabaseError> {
        Ok(query.fetch_all(&mut self.open.connection).await?)
    }

    /// Runs the query that ends the transaction, and keeps the connection for the next.
    pub(super) async fn commit(
        mut self,
        last: Query<Sqlite>,
    ) -> Result<Vec<SqliteRow>, DatabaseError> {
        let rows = self.fetch(last).await?;
        self.files.check().await?;
        if let Some(pages) = self.usual_max_pages {
            let restore = raw_sql(AssertSqlSafe(format!("PRAGMA max_page_count = {pages}")));
            if restore.execute(&mut self.open.connection).await.is_err() {
                // The commit stands, and the next connection starts with the usual limit.
                return Ok(rows);
            }
        }
        *self.slot = Some(self.open);
        Ok(rows)
    }
}

pub(super) async fn open_connection(
    options: SqliteConnectOptions,
) -> sqlx::Result<SqliteConnection> {
    let options = options.synchronous(SqliteSynchronous::Full).busy_timeout(Duration::from_secs(4));
    options.pragma("cache_size", "-32768").disable_statement_logging().connect().await
}
