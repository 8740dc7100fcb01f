//! The stores on Postgres and SQLite.
//!
//! Each database implements [`Backend`](backend::Backend). The [`Store`] and the queue's driver are
//! written once, over that.

mod admin;
mod backend;
mod claims;
mod database;
mod dialect;
mod driver;
mod filter;
#[cfg(feature = "outbox")]
pub(crate) mod outbox;
#[cfg(feature = "postgres")]
mod postgres;
mod rows;
#[cfg(feature = "sqlite")]
mod sqlite;
mod statement;

use std::{fmt, sync::Arc, time::Duration};

use sqlx::Pool;

pub(crate) use self::database::Database;
#[cfg(feature = "outbox")]
pub(crate) use self::database::SWEEP_INTERVAL;
pub use self::dialect::SqlDatabase;
use self::{
    claims::{Action, Answer, Call},
    dialect::SetUp,
};
use super::{Claim, PathClaim, Record, Store, StoreError, Token};
use crate::key::{Key, PathDigest};

/// A store on Postgres 12 or later, directly or behind PgBouncer.
///
/// ```no_run
/// use tower_webhook::{WebhookLayer, scheme, store::PostgresStore};
///
/// # async fn build(secret: &str) -> Result<(), Box<dyn std::error::Error>> {
/// let store = PostgresStore::connect("postgres://app@127.0.0.1/shop").await?;
/// let webhooks = WebhookLayer::builder(scheme::stripe()).secret(secret).store("billing", store).build()?;
/// # Ok(()) }
/// ```
#[cfg(feature = "postgres")]
pub type PostgresStore = SqlStore<sqlx::Postgres>;

/// A store in a SQLite file, which the processes of one host can share. It puts the file in WAL mode.
///
/// ```no_run
/// use tower_webhook::{WebhookLayer, scheme, store::SqliteStore};
///
/// # async fn build(secret: &str) -> Result<(), Box<dyn std::error::Error>> {
/// let store = SqliteStore::connect("sqlite:webhooks.db").await?;
/// let webhooks = WebhookLayer::builder(scheme::stripe()).secret(secret).store("billing", store).build()?;
/// # Ok(()) }
/// ```
#[cfg(feature = "sqlite")]
pub type SqliteStore = SqlStore<sqlx::Sqlite>;

/// A store in a SQL database: a `PostgresStore` or a `SqliteStore`.
///
/// It makes or migrates its tables, commits each change durably, and sweeps expired rows.
/// Calls that arrive together share one transaction. It has connections of its own, so handlers
/// that exhaust your pool cannot stall it. Clones share them.
///
/// A handler can commit its own writes together with the record; see [`Transaction`](crate::Transaction).
pub struct SqlStore<DB: SqlDatabase> {
    pool: Pool<DB>,
    pub(crate) database: Arc<Database>,
}

impl<DB: SqlDatabase> SqlStore<DB> {
    /// The SQL that makes the tables, for teams that run their own migrations.
    ///
    /// Once it has been run, the store needs no right to change the schema.
    pub const SCHEMA: &'static str = DB::DIALECT.schema;

    /// [`SCHEMA`](Self::SCHEMA) in steps: tables of format `n` need those from index `n` on.
    pub const MIGRATIONS: &'static [&'static str] = DB::DIALECT.migrations;

    /// Connects to a `postgres://` URL, or to `sqlite:` and the path of a file, which is created.
    ///
    /// # Errors
    ///
    /// If the URL is invalid or has a parameter that would be ignored, the database cannot be reached,
    /// set up or written to, or its tables are of a newer format.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::open_url(url, SetUp::Migrate).await
    }

    /// As [`connect`](Self::connect), for an operator's tool: it creates, migrates and sweeps nothing.
    ///
    /// # Errors
    ///
    /// If the URL is invalid, the database cannot be reached, or it has no tables of this release's format.
    pub async fn connect_existing(url: &str) -> Result<Self, StoreError> {
        Self::open_url(url, SetUp::Existing).await
    }

    /// As [`connect_existing`](Self::connect_existing), but it makes the tables where there are none.
    ///
    /// # Errors
    ///
    /// If the URL is invalid, the database cannot be reached or set up, or its tables are of another format.
    pub async fn connect_or_create(url: &str) -> Result<Self, StoreError> {
        Self::open_url(url, SetUp::Create).await
    }

    /// Connects as your pool does, with its options but not its `after_connect`.
    ///
    /// So on Postgres, choose the store's schema with the option `search_path`. A path that
    /// `after_connect` sets applies only to your own queries.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub async fn from_pool(pool: &Pool<DB>) -> Result<Self, StoreError> {
        Self::open(pool.clone(), SetUp::Migrate).await
    }

    /// A pool on the same database, for your handlers: the one that you gave, or one for the URL.
    pub fn pool(&self) -> &Pool<DB> {
        &self.pool
    }

    async fn open_url(url: &str, set_up: SetUp) -> Result<Self, StoreError> {
        Self::open(Pool::connect_lazy_with((DB::DIALECT.parse)(url, set_up)?), set_up).await
    }

    async fn open(pool: Pool<DB>, set_up: SetUp) -> Result<Self, StoreError> {
        Ok(Self { database: (DB::DIALECT.open)(pool.clone(), set_up).await?, pool })
    }

    async fn call(&self, key: &Key, action: Action) -> Result<Answer, StoreError> {
        self.database.claims.call(Call { key: key.clone(), action }, None).await
    }

    async fn claim_with(
        &self,
        key: &Key,
        path: Option<PathDigest>,
        token: Token,
        lease: Duration,
    ) -> Result<PathClaim, StoreError> {
        Ok(match self.call(key, Action::Claim { token, path, lease }).await? {
            Answer::Applied => PathClaim::SamePath(Claim::New),
            Answer::Found(Some(record)) => record.refuse(path),
            // Another transaction is changing the record, so the event may be running.
            Answer::Found(None) | Answer::Locked => PathClaim::SamePath(Claim::InFlight),
        })
    }
}

impl<DB: SqlDatabase> Store for SqlStore<DB> {
    async fn claim(&self, key: &Key, token: Token, lease: Duration) -> Result<Claim, StoreError> {
        self.claim_with(key, None, token, lease).await.map(PathClaim::without_path)
    }

    async fn claim_at(
        &self,
        key: &Key,
        path: PathDigest,
        token: Token,
        lease: Duration,
    ) -> Result<PathClaim, StoreError> {
        self.claim_with(key, Some(path), token, lease).await
    }

    async fn complete(&self, key: &Key, retention: Duration) -> Result<(), StoreError> {
        self.call(key, Action::Complete { path: None, retention }).await?.was_applied().map(drop)
    }

    async fn complete_at(
        &self,
        key: &Key,
        path: PathDigest,
        retention: Duration,
    ) -> Result<(), StoreError> {
        self.call(key, Action::Complete { path: Some(path), retention })
            .await?
            .was_applied()
            .map(drop)
    }

    async fn release(&self, key: &Key, token: Token) -> Result<(), StoreError> {
        self.call(key, Action::Release { token }).await?.was_applied().map(drop)
    }

    async fn forget(&self, key: &Key) -> Result<bool, StoreError> {
        self.call(key, Action::Forget).await?.was_applied()
    }

    /// An event that waits in the inbox, or is a dead letter there, counts as done for its retention:
    /// it is safe to acknowledge, and must not run under another key too.
    async fn peek(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        Ok(self.call(key, Action::Peek).await?.record())
    }
}

impl<DB: SqlDatabase> Clone for SqlStore<DB> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), database: self.database.clone() }
    }
}

impl<DB: SqlDatabase> fmt::Debug for SqlStore<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlStore").field("database", &DB::NAME).finish_non_exhaustive()
    }
}
