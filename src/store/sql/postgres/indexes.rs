//! Builds the indexes that an existing inbox lacks, while replicas go on writing to it.
//!
//! Every query is right without them, only slower. So the store starts meanwhile: a concurrent build
//! waits for each open transaction in the database, which can take hours.

use std::{
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use sqlx::{Connection, PgConnection, Pool, Postgres};
use tokio::time::{sleep, timeout};

use super::{connection::open_connection, set_up::query};
use crate::{
    error::StoreError,
    store::sql::{Database, dialect::Index},
    util::batcher::DatabaseError,
};

const INDEXES: &str = include_str!("migrations/3-indexes.sql");
/// How long the start waits, which is enough for all but a large inbox.
const START_DELAY: Duration = Duration::from_secs(3);
const BUSY_PAUSE: Duration = Duration::from_secs(1);
const FAILURE_PAUSE: Duration = Duration::from_secs(60);

pub(super) async fn build_in_background(pool: Pool<Postgres>, database: &Arc<Database>) {
    let _ =
        timeout(START_DELAY, tokio::spawn(build_until_done(pool, Arc::downgrade(database)))).await;
}

async fn build_until_done(pool: Pool<Postgres>, database: Weak<Database>) {
    while let Some(is_indexed) = database.upgrade().map(|database| database.is_indexed.clone()) {
        match build_missing(&pool).await.map_err(StoreError::from) {
            Ok(Build::Complete) => return is_indexed.store(true, Ordering::Relaxed),
            Ok(Build::Elsewhere) => sleep(BUSY_PAUSE).await,
            Err(error) => {
                tracing::warn!(target: "tower_webhook", %error, "the inbox lacks indexes, so tenants do not take turns, and ordering and filters are slow; its owner can run those that end PostgresStore::MIGRATIONS");
                sleep(FAILURE_PAUSE).await
            }
        }
    }
}

enum Build {
    Complete,
    /// Another replica is building them.
    Elsewhere,
}

async fn build_missing(pool: &Pool<Postgres>) -> Result<Build, DatabaseError> {
    let mut guard = open_connection(pool).await?;
    let mut build = Build::Complete;
    if !missing(&mut guard).await?.is_empty() {
        // A concurrent build cannot be in a transaction, and a session's lock does not survive a pooler.
        // So a second connection builds, while this one holds the lock that keeps other replicas away.
        let lock = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0;
            SELECT WHERE pg_try_advisory_xact_lock(hashtext('tower_webhook_indexes'), 'tower_webhook_inbox'::regclass::oid::integer)";
        if query(&mut guard, lock).await?.is_empty() {
            build = Build::Elsewhere;
        } else {
            let mut builder = open_connection(pool).await?;
            for Index { name, create } in missing(&mut builder).await? {
                // A build that was interrupted leaves an index that is not valid.
                query(&mut builder, &format!("DROP INDEX CONCURRENTLY IF EXISTS {name}")).await?;
                query(&mut builder, &create.replacen("INDEX", "INDEX CONCURRENTLY", 1)).await?;
            }
            let _ = builder.close().await;
        }
        query(&mut guard, "COMMIT").await?;
    }
    let _ = guard.close().await;
    Ok(build)
}

async fn missing(connection: &mut PgConnection) -> Result<Vec<Index>, DatabaseError> {
    let valid =
        "SELECT relname::text AS name FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
        WHERE indrelid = 'tower_webhook_inbox'::regclass AND indisvalid";
    Index::missing(INDEXES, &query(connection, valid).await?)
}
