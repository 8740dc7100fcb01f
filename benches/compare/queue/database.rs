//! A new database with its default settings, and a quick way to fill its inbox.

use tempfile::TempDir;
use tokio::runtime::Runtime;
use tower_webhook::{
    WebhookBuilder,
    store::{PostgresStore, SqliteStore},
};

use super::traffic::{ENDPOINT, deliveries, with_tenants};
use crate::{
    inbox::{Endpoint, Settings, execute},
    servers::Postgres,
    stores::{folder, sqlite_url},
};

#[derive(Debug, Clone, Copy)]
pub(super) enum Kind {
    Postgres,
    Sqlite,
}

pub(super) enum Database {
    Postgres { store: PostgresStore, _server: Box<Postgres> },
    Sqlite { store: SqliteStore, _folder: TempDir },
}

/// The columns of events to copy in, as SQL in terms of an event's number `n` and its `received` time.
#[derive(Clone, Copy)]
pub(super) struct Events<'a> {
    pub(super) count: u64,
    pub(super) tenant: &'a str,
    pub(super) event_type: &'a str,
    pub(super) type_action: &'a str,
    pub(super) state: &'a str,
    pub(super) due_at: &'a str,
    /// That of its one attempt, or NULL if it has had none.
    pub(super) outcome: &'a str,
    pub(super) lane: &'a str,
    pub(super) lane_position: &'a str,
}

/// Ids are this multiple of an event's number, modulo 2³², which scatters them as random ones would be.
const SCATTER: u64 = 2_654_435_761;
const ID_PADDING: &str = "xxxxxxxxxxxxxxxxx";

impl Kind {
    pub(super) const ALL: [Self; 2] = [Self::Postgres, Self::Sqlite];

    pub(super) fn row(self, what: &str) -> String {
        match self {
            Self::Postgres => format!("queue, Postgres, {what}"),
            Self::Sqlite => format!("queue, SQLite, {what}"),
        }
    }

    pub(super) fn start(self, runtime: &Runtime) -> Database {
        match self {
            Self::Postgres => {
                let server = Box::new(Postgres::start(&[]));
                let store = runtime.block_on(PostgresStore::connect(&server.url())).unwrap();
                Database::Postgres { store, _server: server }
            }
            Self::Sqlite => {
                let folder = folder();
                let url = sqlite_url(&folder, "queue");
                let store = runtime.block_on(SqliteStore::connect(&url)).unwrap();
                Database::Sqlite { store, _folder: folder }
            }
        }
    }
}

impl Events<'_> {
    /// Events that are due, with no tenant and no ordering key.
    pub(super) fn pending(count: u64) -> Self {
        Self {
            count,
            tenant: "''",
            event_type: "'invoice.paid'",
            type_action: "''",
            state: "'pending'",
            due_at: "received",
            outcome: "CAST(NULL AS text)",
            lane: "CAST(NULL AS bigint)",
            lane_position: "CAST(NULL AS bigint)",
        }
    }

    /// The sender's id of the event with this number.
    pub(super) fn id(n: u64) -> String {
        format!("msg_{}{ID_PADDING}", n * SCATTER % (1 << 32))
    }
}

impl Database {
    pub(super) fn endpoint(&self, configure: fn(WebhookBuilder) -> WebhookBuilder) -> Endpoint {
        let settings = Settings { configure, ..Settings::default() };
        match self {
            Self::Postgres { store, .. } => Endpoint::with(ENDPOINT, store, settings),
            Self::Sqlite { store, .. } => Endpoint::with(ENDPOINT, store, settings),
        }
    }

    pub(super) fn as_inbox_of(&self, builder: WebhookBuilder) -> WebhookBuilder {
        match self {
            Self::Postgres { store, .. } => builder.inbox(ENDPOINT, store.clone()),
            Self::Sqlite { store, .. } => builder.inbox(ENDPOINT, store.clone()),
        }
    }

    pub(super) fn execute(&self, runtime: &Runtime, sql: &str) {
        match self {
            Self::Postgres { store, .. } => execute(runtime, store, sql),
            Self::Sqlite { store, .. } => execute(runtime, store, sql),
        }
    }

    /// Fills an empty inbox with copies of one real delivery, a millisecond apart and numbered from zero.
    /// The bodies are of 256 bytes, since no row that is timed reads many of them.
    pub(super) fn fill(&self, runtime: &Runtime, events: Events<'_>) {
        let request = deliveries(256)();
        assert!(runtime.block_on(self.endpoint(with_tenants).send(request)));
        let (bytes, before, after) = match self {
            Self::Postgres { .. } => ("bytea", "", "CHECKPOINT"),
            Self::Sqlite { .. } => {
                ("BLOB", "PRAGMA cache_size = -1000000;", "PRAGMA wal_checkpoint(TRUNCATE)")
            }
        };
        let Events {
            count,
            tenant,
            event_type,
            type_action,
            state,
            due_at,
            outcome,
            lane,
            lane_position,
        } = events;
        let copies = format!(
            "{before}
             WITH RECURSIVE numbers (n) AS (SELECT CAST(0 AS bigint) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count})
             INSERT INTO tower_webhook_inbox (
                 key, endpoint, event_type, type_action, received_at, retention, state, due_at, attempts, last_outcome, lane, lane_position)
             SELECT '{ENDPOINT}:' || {tenant} || '::msg_' || (n * {SCATTER} % 4294967296) || '{ID_PADDING}', '{ENDPOINT}',
                 CAST({event_type} AS {bytes}), CAST({type_action} AS {bytes}), received, retention, {state}, {due_at},
                 CASE WHEN {outcome} IS NULL THEN 0 ELSE 1 END, nullif({outcome}, 'succeeded'), {lane}, {lane_position}
             FROM (SELECT n, received_at - {count} + n AS received, retention
                 FROM numbers, (SELECT * FROM tower_webhook_inbox LIMIT 1) AS first) AS copies;
             INSERT INTO tower_webhook_requests SELECT event.seq, head, body
             FROM tower_webhook_inbox AS event, (SELECT * FROM tower_webhook_requests LIMIT 1) AS first WHERE event.seq > 1 ORDER BY event.seq;
             INSERT INTO tower_webhook_attempts (seq, number, started_at, took, outcome)
             SELECT seq, 1, received_at, 1, coalesce(last_outcome, 'succeeded') FROM tower_webhook_inbox WHERE attempts = 1;
             DELETE FROM tower_webhook_inbox WHERE seq = 1"
        );
        self.execute(runtime, &copies);
        self.execute(runtime, after);
    }
}
