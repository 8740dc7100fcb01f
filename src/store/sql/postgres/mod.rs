//! Postgres, by simple queries, and by unnamed statements inside a transaction.
//!
//! Neither leaves state in the session, so any pooler will do. A named statement behind an older
//! PgBouncer can silently resolve to another client's.

mod claims;
mod connection;
mod indexes;
mod literal;
#[cfg(feature = "outbox")]
mod publish;
mod queue;
mod set_up;
mod transaction;
mod url;

use std::sync::Arc;

use sqlx::{Pool, Postgres};

use self::connection::Connection;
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

impl SqlDatabase for Postgres {
    const DIALECT: Dialect<Self> = Dialect {
        migrations: &set_up::MIGRATIONS,
        schema: set_up::SCHEMA,
        parse: |text, _| url::parse(text),
        open: |pool, mode| Box::pin(open(pool, mode)),
        begin: |pool, lease, _| Box::pin(transaction::begin(pool, lease)),
        fence: |connection, attempt| Box::pin(transaction::fence(connection, attempt)),
        #[cfg(feature = "outbox")]
        publish: |connection, publication| Box::pin(publish::inside(connection, publication)),
    };
}

async fn open(pool: Pool<Postgres>, mode: SetUp) -> Result<Arc<Database>, StoreError> {
    let unusable_inbox = in_time(set_up::run(&pool, mode)).await?;
    let connection = Arc::new(Connection::to(pool.clone()));
    let database = Database::start(connection, mode, unusable_inbox);
    // A caller's transaction cannot wait for this, since a pooler may have no other connection to give.
    // If it fails here, the first publisher tries again.
    #[cfg(feature = "outbox")]
    let _ = in_time(database.outbox.schema()).await;
    if mode == SetUp::Migrate && database.unusable_inbox.is_none() {
        indexes::build_in_background(pool, &database).await;
    }
    Ok(database)
}

impl Backend for Connection {
    type DB = Postgres;

    const SQL: Fragments = Fragments {
        now: "(extract(epoch FROM statement_timestamp()) * 1000)::bigint",
        lease_end: "statement_timestamp() + @lease * interval '1 millisecond'",
        // With sorting turned off, a query's order decides its index.
        by_index: |_| String::new(),
        endpoint_field: "split_part(key, ':', 1)",
        tenant: "split_part(key, ':', 2)",
        row_id: "ctid",
        held_path: "held.path",
        in_query: |query| format!("= ANY (ARRAY({query}))"),
        in_json_numbers: "= ANY (ARRAY(SELECT jsonb_array_elements_text(@ids::jsonb)::bigint))",
        allow_download: "tower_webhook_allow_download_3(length(body))",
        schema: "SELECT relnamespace::regnamespace::text AS name FROM pg_class WHERE oid = 'tower_webhook_messages'::regclass",
        utf8: |text| format!("convert_to({text}, 'UTF8')"),
        in_json_texts: |list| format!("= ANY (ARRAY(SELECT jsonb_array_elements_text({list}::jsonb)))"),
        picked: "SELECT job.ctid AS place, rank, decode(type_action, 'hex') AS new_type_action, sender_id AS new_sender_id
            FROM jsonb_to_recordset(@calls::jsonb)
                AS call (key text, id bigint, state text, due_at bigint, rank bigint, type_action text, sender_id text),
            LATERAL (SELECT ctid FROM tower_webhook_inbox
                WHERE key = call.key AND seq + 0 = call.id AND state || '' = call.state AND due_at - 0 = call.due_at
                FOR UPDATE SKIP LOCKED) AS job",
        lock_lanes: Some(
            "SELECT tower_webhook_lock_lanes_3(array_agg(lane)) FROM jsonb_to_recordset(@calls::jsonb) AS call (lane bigint)",
        ),
        advance_lanes: "SELECT tower_webhook_advance_lanes_3(array_agg(DISTINCT lane)) FROM jsonb_to_recordset(@calls::jsonb) AS call (lane bigint)",
        is_paused: "tower_webhook_is_paused_3(job.endpoint, job.key, job.event_type, job.type_action)",
        lock_for_parking: Some("SELECT pg_advisory_xact_lock_shared(hashtext('tower_webhook_pauses'), 0)"),
        lock_for_lifting: Some("SELECT pg_advisory_xact_lock(hashtext('tower_webhook_pauses'), 0)"),
        skip_locked: "FOR UPDATE SKIP LOCKED",
        // Without the locks, it could delete a record that has just been claimed anew.
        delete_expired_keys: "DELETE FROM tower_webhook_events WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM tower_webhook_events WHERE expires_at BETWEEN to_timestamp(@from / 1000.0) AND now()
                ORDER BY expires_at LIMIT @max FOR UPDATE SKIP LOCKED))
            RETURNING floor(extract(epoch FROM expires_at) * 1000)::bigint AS expired_at",
    };

    fn new_connection(self: &Arc<Self>, _: Access) -> Arc<Self> {
        Arc::new(self.another())
    }

    async fn run<const N: usize>(
        &self,
        access: Access,
        queries: [Option<Query<Postgres>>; N],
    ) -> Result<[Rows<Postgres>; N], DatabaseError> {
        // The same limits on the planner as the functions have.
        let settings = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
            SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off; SET LOCAL lock_timeout = 5000";
        let mut transaction = self.begin(access, 0, settings).await?;
        let mut results = [const { Vec::new() }; N];
        for (rows, query) in results.iter_mut().zip(queries) {
            if let Some(query) = query {
                *rows = transaction.fetch(query).await?;
            }
        }
        transaction.commit().await.map(|()| results)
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
