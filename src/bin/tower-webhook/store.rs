//! Opens the store that `--store` names. Its URL can hold a password, so no error repeats it.

use anyhow::{Result, bail};
use tower_webhook::{
    Secret, WebhookBuilder,
    inbox::Inbox,
    outbox::{Outbox, OutboxBuilder},
    sqlx::{Postgres, Sqlite},
    store::{MemoryStore, PostgresStore, RedisStore, SqlDatabase, SqlStore, SqliteStore},
};

use crate::util::text::trim_quotes;

const NO_INBOX: &str = "an inbox needs the store postgres://… or sqlite:PATH";

pub(crate) struct StoreUrl<'a> {
    kind: Kind,
    url: &'a str,
}

enum Kind {
    Memory,
    Redis,
    Postgres,
    Sqlite,
}

/// A store that other processes use too.
pub(crate) enum SharedStore {
    Redis(RedisStore),
    Postgres(PostgresStore),
    Sqlite(SqliteStore),
}

/// What a command may do to the schema.
#[derive(Clone, Copy)]
pub(crate) enum Schema {
    Migrate,
    CreateIfAbsent,
    Keep,
}

impl Schema {
    async fn connect<DB: SqlDatabase>(self, url: &str) -> Result<SqlStore<DB>> {
        Ok(match self {
            Self::Migrate => SqlStore::connect(url).await?,
            Self::CreateIfAbsent => SqlStore::connect_or_create(url).await?,
            Self::Keep => SqlStore::connect_existing(url).await?,
        })
    }
}

impl<'a> StoreUrl<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self> {
        let (url, _) = trim_quotes(text);
        let kind = match url.split_once(':') {
            None if url == "memory" => Kind::Memory,
            Some(("redis" | "rediss", _)) => Kind::Redis,
            Some(("postgres" | "postgresql", _)) => Kind::Postgres,
            Some(("sqlite", _)) => Kind::Sqlite,
            _ => bail!("the store must be memory, redis://…, postgres://… or sqlite:PATH"),
        };
        Ok(Self { kind, url })
    }

    /// Whether other processes can use this store too.
    pub(crate) fn is_shared(&self) -> bool {
        !matches!(self.kind, Kind::Memory)
    }

    pub(crate) async fn as_store(
        &self,
        name: &str,
        layer: WebhookBuilder,
    ) -> Result<WebhookBuilder> {
        Ok(match self.kind {
            Kind::Memory => layer.store(name, MemoryStore::new()),
            Kind::Redis => layer.store(name, RedisStore::connect(self.url).await?),
            Kind::Postgres => layer.store(name, PostgresStore::connect(self.url).await?),
            Kind::Sqlite => layer.store(name, SqliteStore::connect(self.url).await?),
        })
    }

    pub(crate) async fn as_inbox(
        &self,
        name: &str,
        layer: WebhookBuilder,
    ) -> Result<WebhookBuilder> {
        Ok(match self.kind {
            Kind::Memory | Kind::Redis => bail!(NO_INBOX),
            Kind::Postgres => layer.inbox(name, PostgresStore::connect(self.url).await?),
            Kind::Sqlite => layer.inbox(name, SqliteStore::connect(self.url).await?),
        })
    }

    pub(crate) async fn as_outbox(&self, schema: Schema, key: Secret) -> Result<OutboxBuilder> {
        Ok(match self.kind {
            Kind::Memory | Kind::Redis => {
                bail!("an outbox needs the store postgres://… or sqlite:PATH")
            }
            Kind::Postgres => Outbox::builder(&schema.connect::<Postgres>(self.url).await?, key),
            Kind::Sqlite => Outbox::builder(&schema.connect::<Sqlite>(self.url).await?, key),
        })
    }

    /// Opens the store without creating or migrating anything.
    pub(crate) async fn existing_store(&self) -> Result<SharedStore> {
        Ok(match self.kind {
            Kind::Memory => bail!("the memory store belongs to one process; give a shared store"),
            Kind::Redis => SharedStore::Redis(RedisStore::connect(self.url).await?),
            Kind::Postgres => {
                SharedStore::Postgres(PostgresStore::connect_existing(self.url).await?)
            }
            Kind::Sqlite => SharedStore::Sqlite(SqliteStore::connect_existing(self.url).await?),
        })
    }

    /// Opens an inbox without creating or migrating anything, so that a wrong URL is an error and
    /// does not look like an inbox with no dead letters.
    pub(crate) async fn existing_inbox(&self) -> Result<Inbox> {
        Ok(match self.kind {
            Kind::Memory | Kind::Redis => bail!(NO_INBOX),
            Kind::Postgres => Inbox::new(&PostgresStore::connect_existing(self.url).await?),
            Kind::Sqlite => Inbox::new(&SqliteStore::connect_existing(self.url).await?),
        })
    }
}
