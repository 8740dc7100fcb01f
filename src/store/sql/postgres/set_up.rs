//! What a store does at its start: it migrates the tables, and checks that it can use them.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, PgConnection, Pool, Postgres, postgres::PgRow, raw_sql};

use super::connection::open_connection;
use crate::{
    error::StoreError,
    store::sql::{
        dialect::{FORMAT, SetUp},
        rows::Columns,
    },
    util::batcher::DatabaseError,
};

/// The files of this folder, joined at compile time.
macro_rules! files {
    ($($file:literal),*) => { concat!($(include_str!($file)),*) };
}

macro_rules! format_3 {
    () => {
        concat!(
            files!("migrations/3-events.sql", "migrations/3-inbox.sql", "migrations/3.sql"),
            functions!()
        )
    };
}

macro_rules! functions {
    () => {
        files!(
            "functions/keys.sql",
            "functions/lanes.sql",
            "functions/pauses.sql",
            "functions/jobs.sql",
            "functions/messages.sql",
            "functions/download.sql",
            "functions/settings.sql",
            "functions/rights.sql"
        )
    };
}

pub(super) const MIGRATIONS: [&str; FORMAT] = [
    files!("migrations/1.sql"),
    files!("migrations/2.sql"),
    concat!(format_3!(), files!("migrations/3-indexes.sql")),
];
pub(super) const SCHEMA: &str = concat!(
    files!("migrations/1.sql", "migrations/2.sql"),
    format_3!(),
    files!("migrations/3-indexes.sql")
);

/// The steps of format 3 that each lock a whole table. Running replicas lock these two tables in
/// either order, so each step has its own transaction.
const TABLE_LOCKING_STEPS: [(&str, &str); 2] = [
    ("tower_webhook_events", files!("migrations/3-events.sql")),
    ("tower_webhook_inbox", files!("migrations/3-inbox.sql")),
];

/// Finds the tables that this role owns and on which a role that `rights.sql` shuts out has a right.
const EXPOSED_TABLES: &str = r"SELECT FROM pg_class, aclexplode(relacl), pg_roles
    WHERE relname LIKE 'tower\_webhook\_%' AND pg_table_is_visible(pg_class.oid) AND pg_has_role(relowner, 'USAGE')
        AND rolname IN ('anon', 'anonymous', 'authenticated', 'web_anon') AND rolname <> current_user AND grantee IN (0, pg_roles.oid)";

const KEY_FUNCTIONS: &str =
    "'tower_webhook_begin_3', 'tower_webhook_claim_3', 'tower_webhook_complete_3',
    'tower_webhook_write_one_3', 'tower_webhook_remove_3', 'tower_webhook_peek_3'";
const JOB_FUNCTIONS: &str = "'tower_webhook_enqueue_3', 'tower_webhook_finish_3', 'tower_webhook_fetch_3', 'tower_webhook_allow_download_3',
    'tower_webhook_lock_lanes_3', 'tower_webhook_try_lanes_3', 'tower_webhook_advance_lanes_3', 'tower_webhook_is_paused_3',
    'tower_webhook_publish_3', 'tower_webhook_begin_deliveries_3'";
const KEY_TABLES: &str = "'tower_webhook_events'";
const JOB_TABLES: &str = "'tower_webhook_inbox', 'tower_webhook_requests', 'tower_webhook_attempts', 'tower_webhook_queues', 'tower_webhook_owed_hooks', 'tower_webhook_pauses'";

/// Sets the database up. If the store can remember ids but cannot hold an inbox, it tells why.
pub(super) async fn run(pool: &Pool<Postgres>, mode: SetUp) -> Result<Option<String>, StoreError> {
    let mut connection = open_connection(pool).await.map_err(StoreError::new)?;
    let found = format(&mut connection).await?;
    mode.check_format(found)?;
    let mut unusable_inbox = None;
    if mode.changes(found) {
        check_writable(&mut connection).await?;
        // A migration waits only briefly for a table, since other replicas' queries queue behind it.
        while let Err(error) = migrate(&mut connection, mode).await {
            let DatabaseError::RowLocked(_) = error else { return Err(error.into()) };
            query(&mut connection, "ROLLBACK").await?;
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        if let Some(missing) = missing_rights(&mut connection, KEY_TABLES, KEY_FUNCTIONS).await? {
            return Err(StoreError::new(missing));
        }
        unusable_inbox = missing_rights(&mut connection, JOB_TABLES, JOB_FUNCTIONS).await?;
    }
    let _ = connection.close().await;
    Ok(unusable_inbox)
}

async fn migrate(connection: &mut PgConnection, mode: SetUp) -> Result<(), DatabaseError> {
    // Without the advisory lock, replicas that start together collide even on IF NOT EXISTS.
    let begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('tower_webhook')); SET LOCAL lock_timeout = 100";
    if mode == SetUp::Migrate && format(connection).await? == 2 {
        for (table, step) in TABLE_LOCKING_STEPS {
            // Autovacuum gives way only to a lock that has waited for `deadlock_timeout`. This weaker
            // lock can wait that long, because no query of a replica queues behind it.
            let stop_autovacuum = format!(
                "SET LOCAL lock_timeout = 5000; LOCK {table} IN SHARE UPDATE EXCLUSIVE MODE; SET LOCAL lock_timeout = 100"
            );
            change_schema(connection, &format!("{begin}; {stop_autovacuum}; {step}; COMMIT"), 2)
                .await?;
        }
    }
    query(connection, begin).await?;
    let format = format(connection).await?;
    mode.check_format(format)?;
    // An inbox that exists may be large, so its indexes are built afterwards, without blocking it.
    for step in if format == 2 { &[format_3!()] } else { &MIGRATIONS[format..] } {
        change_schema(connection, step, format).await?;
    }
    // A later release may have added functions without raising the format.
    let missing = format!(
        "SELECT FROM unnest(ARRAY[{KEY_FUNCTIONS}, {JOB_FUNCTIONS}]) AS name
         WHERE NOT EXISTS (SELECT FROM pg_proc WHERE proname = name AND pg_function_is_visible(oid))"
    );
    if !query(connection, &missing).await?.is_empty() {
        change_schema(connection, functions!(), format).await?;
    }
    // A restored dump or a blanket GRANT can expose the tables again after they were made.
    if !query(connection, EXPOSED_TABLES).await?.is_empty() {
        query(connection, files!("functions/rights.sql")).await?;
    }
    query(connection, "COMMIT").await.map(drop)
}

async fn change_schema(
    connection: &mut PgConnection,
    sql: &str,
    format: usize,
) -> Result<(), DatabaseError> {
    query(connection, sql).await.map(drop).map_err(|error| match error {
        DatabaseError::Other(error) => StoreError::new(format!(
            "its tables could not be brought from format {format} to {FORMAT}: {}. A role that may change the schema can run PostgresStore::MIGRATIONS",
            error.get_ref()
        ))
        .into(),
        locked => locked,
    })
}

/// The format of the tables, or zero if there are none.
async fn format(connection: &mut PgConnection) -> Result<usize, DatabaseError> {
    let table =
        "SELECT FROM pg_class WHERE relname = 'tower_webhook_format' AND pg_table_is_visible(oid)";
    if query(connection, table).await?.is_empty() {
        return Ok(0);
    }
    let rows =
        query(connection, "SELECT max(version)::bigint AS version FROM tower_webhook_format")
            .await?;
    let version = rows.first().map(|row| row.integer("version")).transpose()?.flatten();
    let hidden = || {
        StoreError::new(
            "tower_webhook_format has no row that this role can see; is row-level security on?",
        )
    };
    Ok(version.ok_or_else(hidden)? as usize)
}

async fn check_writable(connection: &mut PgConnection) -> Result<(), StoreError> {
    match query(connection, "SELECT WHERE current_setting('transaction_read_only') = 'on'")
        .await?
        .is_empty()
    {
        true => Ok(()),
        false => Err(StoreError::new(
            "the server is read-only: it is a standby, or default_transaction_read_only is on",
        )),
    }
}

/// What the role lacks to use these tables and functions, in words, if anything.
async fn missing_rights(
    connection: &mut PgConnection,
    tables: &str,
    functions: &str,
) -> Result<Option<String>, DatabaseError> {
    let missing = format!(
        "SELECT privilege || ' on ' || name AS lack
         FROM unnest(ARRAY[{tables}]) AS name, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
         WHERE NOT has_table_privilege(name, privilege)
         UNION ALL SELECT 'exemption from row-level security on ' || name FROM unnest(ARRAY[{tables}]) AS name
         WHERE row_security_active(name)
             AND NOT EXISTS (SELECT FROM pg_policy, unnest(polroles) AS role WHERE polrelid = name::regclass AND (role = 0 OR pg_has_role(role, 'USAGE')))
         UNION ALL SELECT 'EXECUTE on ' || name FROM unnest(ARRAY[{functions}]) AS name
         WHERE NOT has_function_privilege(name::regproc, 'EXECUTE')"
    );
    let rows = query(connection, &missing).await?;
    let lacks = rows
        .iter()
        .map(|row| Ok(row.text("lack")?.unwrap_or_default()))
        .collect::<Result<Vec<_>, DatabaseError>>()?;
    Ok((!lacks.is_empty())
        .then(|| format!("permission denied: the database's role lacks {}", lacks.join(", "))))
}

pub(super) async fn query(
    connection: &mut PgConnection,
    sql: &str,
) -> Result<Vec<PgRow>, DatabaseError> {
    Ok(raw_sql(AssertSqlSafe(sql)).fetch_all(connection).await?)
}
