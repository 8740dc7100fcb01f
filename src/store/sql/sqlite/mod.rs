//! SQLite. A batch is as few scripts as can be, since each trip to the driver's thread costs more
//! than a row. In every script, `@now` is the time in milliseconds and `@calls` a JSON list of the calls.

mod claims;
mod connection;
mod disk;
mod files;
#[cfg(unix)]
mod privacy;
#[cfg(feature = "outbox")]
mod publish;
mod queue;
#[cfg(feature = "outbox")]
mod savepoint;
mod set_up;
mod statistics;
mod transaction;

use std::sync::{Arc, atomic::Ordering};

use sqlx::{Pool, Sqlite};

use self::{connection::Connection, disk::Write};
#[cfg(feature = "outbox")]
use super::outbox::{Publication, Stored};
use super::{
    Database,
    backend::{Backend, Fragments, Query, Rows},
    claims::{Answer, Call},
    dialect::{Dialect, SetUp, SqlDatabase, in_time},
};
use crate::{
    error::StoreError,
    queue::{Access, Fetch, Finished, NewJob, Round},
    util::batcher::DatabaseError,
};

impl SqlDatabase for Sqlite {
    const DIALECT: Dialect<Self> = Dialect {
        migrations: &set_up::MIGRATIONS,
        schema: set_up::SCHEMA,
        parse: set_up::parse,
        open: |pool, mode| Box::pin(open(pool, mode)),
        begin: |pool, _, unfenced| Box::pin(transaction::begin(pool, unfenced)),
        fence: |connection, attempt| Box::pin(transaction::fence(connection, attempt)),
        #[cfg(feature = "outbox")]
        publish: |connection, publication| Box::pin(publish::inside(connection, publication)),
    };
}

async fn open(pool: Pool<Sqlite>, mode: SetUp) -> Result<Arc<Database>, StoreError> {
    let mut connection = in_time(set_up::run(&pool, mode)).await?;
    set_up::build_indexes(&mut connection, mode).await?;
    let connection = Arc::new(in_time(Connection::new(pool, connection)).await?);
    let database = Database::start(connection, mode, None);
    database.is_indexed.store(true, Ordering::Relaxed);
    Ok(database)
}

impl Backend for Connection {
    type DB = Sqlite;

    const SQL: Fragments = Fragments {
        now: "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
        lease_end: "CAST(unixepoch('subsec') * 1000 AS INTEGER) + @lease",
        by_index: |name| format!("INDEXED BY tower_webhook_inbox_{name}"),
        endpoint_field: "substr(key, 1, instr(key, ':') - 1)",
        tenant: "tenant",
        row_id: "seq",
        held_path: "(SELECT kept.path FROM tower_webhook_paths AS kept WHERE kept.key = held.key)",
        in_query: |query| format!("IN ({query})"),
        in_json_numbers: "IN (SELECT value FROM json_each(@ids))",
        allow_download: "true",
        schema: "SELECT 'main' AS name",
        utf8: |text| format!("CAST({text} AS BLOB)"),
        in_json_texts: |list| format!("IN (SELECT value FROM json_each({list}))"),
        picked: "SELECT seq AS place, value ->> 'rank' AS rank,
                CAST(unhex(value ->> 'type_action') AS BLOB) AS new_type_action, value ->> 'sender_id' AS new_sender_id
            FROM json_each(@calls) CROSS JOIN tower_webhook_inbox ON seq = value ->> 'id'
            WHERE +state = value ->> 'state' AND +due_at = value ->> 'due_at'",
        advance_lanes: queue::ADVANCE_LANES,
        is_paused: queue::IS_PAUSED,
        // There is one writer at a time.
        lock_lanes: None,
        lock_for_parking: None,
        lock_for_lifting: None,
        skip_locked: "",
        delete_expired_keys: "DELETE FROM tower_webhook_events WHERE key IN (
                SELECT key FROM tower_webhook_events INDEXED BY tower_webhook_events_expiry
                WHERE expires_at BETWEEN @from AND unixepoch('subsec') * 1000 ORDER BY expires_at LIMIT @max)
            RETURNING expires_at AS expired_at",
    };

    /// All writers share one connection: SQLite would have them sleep on one another's lock, and a
    /// queue is quicker.
    fn new_connection(self: &Arc<Self>, access: Access) -> Arc<Self> {
        match access {
            Access::Write => self.clone(),
            Access::Read => Arc::new(self.another_reader()),
        }
    }

    async fn run<const N: usize>(
        &self,
        access: Access,
        queries: [Option<Query<Sqlite>>; N],
    ) -> Result<[Rows<Sqlite>; N], DatabaseError> {
        let (mut session, begin) = match access {
            Access::Read => (self.read().await?, "BEGIN"),
            Access::Write => (self.write(Write::Progress).await?, "BEGIN IMMEDIATE"),
        };
        session.fetch(sqlx::query(begin)).await?;
        let mut results = [const { Vec::new() }; N];
        for (rows, query) in results.iter_mut().zip(queries) {
            if let Some(query) = query {
                *rows = session.fetch(query).await?;
            }
        }
        session.commit(sqlx::query("COMMIT")).await.map(|_| results)
    }

    async fn claims(&self, calls: &[&Call]) -> Result<Vec<Answer>, DatabaseError> {
        claims::run(self, calls).await
    }

    async fn enqueue(&self, queue: &str, jobs: &[&NewJob]) -> Result<Vec<Answer>, DatabaseError> {
        queue::enqueue(self, queue, jobs).await
    }

    #[cfg(feature = "outbox")]
    async fn publish(&self, publication: Publication<'_>) -> Result<Stored, DatabaseError> {
        publish::alone(self, publication).await
    }

    async fn finish_and_fetch(
        &self,
        queue: &str,
        finished: &[Finished],
        fetch: &Fetch,
    ) -> Result<Round, DatabaseError> {
        queue::finish_and_fetch(self, queue, finished, fetch).await
    }
}
