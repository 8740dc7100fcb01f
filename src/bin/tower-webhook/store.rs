//! Opens the store that `--store` names. Its URL can hold a password, so no error repeats it.

use anyhow::{Result, bail};
use tower_webhook::store::{MemoryStore, PostgresStore, RedisStore, SqliteStore};

use crate::pasted_text::unwrap;

pub(crate) enum AnyStore {
    Memory(MemoryStore),
    Redis(RedisStore),
    Postgres(PostgresStore),
    Sqlite(SqliteStore),
}

impl AnyStore {
    pub(crate) async fn open(url: &str) -> Result<Self> {
        let (url, _) = unwrap(url);
        Ok(match url.split_once(':') {
            None if url == "memory" => Self::Memory(MemoryStore::new()),
            Some(("redis" | "rediss", _)) => Self::Redis(RedisStore::connect(url).await?),
            Some(("postgres" | "postgresql", _)) => {
                Self::Postgres(PostgresStore::connect(url).await?)
            }
            Some(("sqlite", _)) => Self::Sqlite(SqliteStore::connect(url).await?),
            _ => bail!("the store must be memory, redis://…, postgres://… or sqlite:PATH"),
        })
    }
}
