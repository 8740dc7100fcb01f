//! What a store does at its start: it makes the file, puts it in WAL mode and migrates the tables.

use std::time::{Duration, Instant};

use sqlx::{
    Pool, Sqlite, SqliteConnection, query_scalar, raw_sql,
    sqlite::{SqliteConnectOptions, SqliteSynchronous},
};

#[cfg(unix)]
use super::privacy::{self, Creator};
use super::{connection::open_connection, disk::Disk, files::path_of};
use crate::{
    error::StoreError,
    store::sql::dialect::{FORMAT, Index, SetUp},
    util::{batcher::DatabaseError, text::trim_quotes},
};

pub(super) const MIGRATIONS: [&str; FORMAT] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    concat!(include_str!("migrations/3.sql"), include_str!("migrations/3-indexes.sql")),
];
pub(super) const SCHEMA: &str = concat!(
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/3-indexes.sql")
);

/// How long other processes get to write between two indexes.
const INDEX_PAUSE: Duration = Duration::from_millis(120);

pub(super) fn parse(url: &str, mode: SetUp) -> Result<SqliteConnectOptions, StoreError> {
    let (url, _) = trim_quotes(url);
    if url.contains("://") && !url.starts_with("sqlite:") {
        return Err(StoreError::new("the URL must be sqlite: and the path of a file"));
    }
    let options = url.parse::<SqliteConnectOptions>().map_err(StoreError::new)?;
    if mode == SetUp::Existing && !options.get_filename().exists() {
        return Err(StoreError::new(format!(
            "there is no such file as {}",
            options.get_filename().display()
        )));
    }
    Ok(options.create_if_missing(mode != SetUp::Existing).synchronous(SqliteSynchronous::Full))
}

/// Sets the database up, and gives the connection that did.
pub(super) async fn run(
    pool: &Pool<Sqlite>,
    mode: SetUp,
) -> Result<SqliteConnection, DatabaseError> {
    let options = (*pool.connect_options()).clone();
    #[cfg(unix)]
    let creator = privacy::create_if_missing(pool);
    if let Ok(path) = options.get_filename().canonicalize() {
        Disk::of(&path).release_if_full();
    }
    let mut connection = open_connection(options).await?;
    if mode != SetUp::Migrate {
        let found = format(&mut connection).await?;
        if !mode.changes(found) {
            mode.check_format(found)?;
            return Ok(connection);
        }
    }
    #[cfg(unix)]
    if creator == Creator::MaybeSqlite {
        privacy::restrict_if_new(&mut connection).await?;
    }
    use_write_ahead_log(&mut connection).await?;
    raw_sql("BEGIN IMMEDIATE").execute(&mut connection).await?;
    let format = format(&mut connection).await?;
    mode.check_format(format)?;
    // An inbox that exists may be large, so its indexes are left to `build_indexes`.
    for step in
        if format == 2 { &[include_str!("migrations/3.sql")] } else { &MIGRATIONS[format..] }
    {
        raw_sql(*step).execute(&mut connection).await?;
    }
    // A file that is read-only fails only at a write, so one is made even if nothing was migrated.
    raw_sql("UPDATE tower_webhook_format SET version = version; COMMIT")
        .execute(&mut connection)
        .await?;
    // The store works without a reserve, and another replica may have just made it.
    let _ = Disk::of(&path_of(&mut connection).await?).create_reserve();
    Ok(connection)
}

/// Builds the indexes that the inbox lacks. Each holds the write lock while it reads the whole table,
/// so each has a transaction of its own, and the start has no time limit here.
pub(super) async fn build_indexes(
    connection: &mut SqliteConnection,
    mode: SetUp,
) -> Result<(), DatabaseError> {
    let existing = raw_sql("SELECT name FROM sqlite_schema").fetch_all(&mut *connection).await?;
    let missing = Index::missing(include_str!("migrations/3-indexes.sql"), &existing)?;
    if mode != SetUp::Migrate && !missing.is_empty() {
        return Err(StoreError::new(
            "its indexes have not all been built; start a server of this release, and let it finish starting",
        )
        .into());
    }
    for Index { create, .. } in missing {
        let started = Instant::now();
        while let Err(error) = raw_sql(create).execute(&mut *connection).await {
            // Another replica may be building the same index.
            let error = DatabaseError::from(error);
            let DatabaseError::Busy(_) = error else { return Err(error) };
            tokio::time::sleep(INDEX_PAUSE).await;
        }
        tokio::time::sleep(started.elapsed().min(INDEX_PAUSE)).await;
    }
    Ok(())
}

async fn use_write_ahead_log(connection: &mut SqliteConnection) -> Result<(), DatabaseError> {
    loop {
        let mode = query_scalar::<_, String>("PRAGMA journal_mode = WAL")
            .fetch_one(&mut *connection)
            .await;
        match mode.map_err(DatabaseError::from) {
            // While processes race to change the mode, SQLite does not wait by itself.
            Err(DatabaseError::Busy(_)) => tokio::time::sleep(Duration::from_millis(10)).await,
            Err(error) => return Err(error),
            Ok(mode) if mode == "wal" => return Ok(()),
            Ok(_) => {
                return Err(StoreError::new(
                    "the store needs a file; to keep ids in memory, use MemoryStore",
                )
                .into());
            }
        }
    }
}

/// The format of the tables, or zero if there are none.
async fn format(connection: &mut SqliteConnection) -> sqlx::Result<usize> {
    let table = "SELECT 1 FROM sqlite_schema WHERE name = 'tower_webhook_format'";
    if raw_sql(table).fetch_all(&mut *connection).await?.is_empty() {
        return Ok(0);
    }
    let version: u32 =
        query_scalar("SELECT max(version) FROM tower_webhook_format").fetch_one(connection).await?;
    Ok(version as usize)
}
