//! A new store for each test, and SQL beside it.

use std::sync::{
    LazyLock,
    atomic::{AtomicU32, Ordering},
};

use tempfile::TempDir;
use tower_webhook::{
    sqlx::{self, AssertSqlSafe, Connection, Executor, PgConnection, Row},
    store::{PostgresStore, SqlDatabase, SqlStore, SqliteStore},
};

use crate::servers::Postgres;

pub(crate) trait Sql: SqlDatabase {
    /// Selects the name of every table.
    const TABLES: &str;

    /// Runs `sql`, and gives each value that it selects, as text.
    fn run(
        connection: &mut Self::Connection,
        sql: &str,
    ) -> impl Future<Output = Vec<String>> + Send;
}

macro_rules! impl_sql {
    ($database:ty, $tables:literal) => {
        impl Sql for $database {
            const TABLES: &str = $tables;

            async fn run(connection: &mut Self::Connection, sql: &str) -> Vec<String> {
                let query = sqlx::raw_sql(AssertSqlSafe(sql.to_owned()));
                let rows = connection.fetch_all(query).await.unwrap();
                let cells = rows.iter().flat_map(|row| (0..row.len()).map(move |at| (row, at)));
                Vec::from_iter(cells.filter_map(|(row, at)| {
                    let number = row.try_get::<i64, _>(at).map(|number| number.to_string());
                    let bytes = row.try_get::<Vec<u8>, _>(at);
                    let bytes = bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
                    number.or(bytes).or(row.try_get(at)).ok()
                }))
            }
        }
    };
}
impl_sql!(sqlx::Postgres, "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'");
impl_sql!(sqlx::Sqlite, "SELECT name FROM sqlite_schema WHERE type = 'table'");

pub(crate) fn sqlite_url() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}/outbox.db", folder.path().display());
    (folder, url)
}

pub(crate) async fn sqlite() -> (TempDir, SqliteStore) {
    let (folder, url) = sqlite_url();
    (folder, SqliteStore::connect(&url).await.unwrap())
}

/// A new database on a server that the tests share, since starting one takes longer than most tests.
pub(crate) async fn postgres_url() -> String {
    static SERVER: LazyLock<String> =
        LazyLock::new(|| Postgres::start(&["fsync=off", "max_connections=1000"]).until_exit());
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let mut connection = PgConnection::connect(&SERVER).await.unwrap();
    sqlx::Postgres::run(&mut connection, &format!("CREATE DATABASE postgres_{number}")).await;
    format!("{}_{number}", *SERVER)
}

pub(crate) async fn postgres() -> PostgresStore {
    PostgresStore::connect(&postgres_url().await).await.unwrap()
}

/// The store of another process on the same database.
pub(crate) async fn replica<DB: Sql>(store: &SqlStore<DB>) -> SqlStore<DB> {
    SqlStore::from_pool(store.pool()).await.unwrap()
}

pub(crate) async fn run<DB: Sql>(store: &SqlStore<DB>, sql: &str) -> Vec<String> {
    DB::run(&mut store.pool().acquire().await.unwrap(), sql).await
}

pub(crate) async fn rows<DB: Sql>(store: &SqlStore<DB>, table: &str) -> usize {
    run(store, &format!("SELECT count(*) FROM tower_webhook_{table}")).await[0].parse().unwrap()
}

/// Every value in every table.
pub(crate) async fn dump<DB: Sql>(store: &SqlStore<DB>) -> String {
    let mut values = Vec::new();
    for table in run(store, DB::TABLES).await {
        values.extend(run(store, &format!("SELECT * FROM {table}")).await);
    }
    values.join("\n")
}

/// Has every retry fall due, and every lease lapse.
pub(crate) async fn make_due<DB: Sql>(store: &SqlStore<DB>) {
    let update = "UPDATE tower_webhook_inbox SET due_at = 1 WHERE state IN ('pending', 'running');
        UPDATE tower_webhook_owed_hooks SET due_at = 1";
    run(store, update).await;
}
