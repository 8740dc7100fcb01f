//! The outbox as an application holds it.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use sqlx::Acquire;
use tokio::time::timeout;

use super::{
    config::EndpointConfig,
    deliveries::Deliveries,
    endpoint::{Added, Endpoint},
    endpoint_handle::EndpointHandle,
    error::{OutboxError, Result, require},
    id::{EndpointId, Tenants},
    message::{Message, Published},
    secret::Secrets,
    shared::{PAGE, Shared},
    workers::Workers,
};
use crate::{
    error::StoreError,
    key::Key,
    readiness::WorkerHealth,
    store::{
        SqlDatabase,
        sql::outbox::{Reach, Stored},
    },
    util::batcher::DatabaseError,
};

/// How long [`Outbox::publish`] waits for the database.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(30);

/// Keeps endpoints, and takes messages for them. Clones share everything.
///
/// The outbox that you build sees every tenant. What it adds and publishes belongs to the tenant with no
/// name, which is all that an application without tenants needs. [`tenant`](Self::tenant) gives a handle
/// that is limited to one.
#[derive(Clone)]
pub struct Outbox {
    pub(super) shared: Arc<Shared>,
    pub(super) tenants: Tenants,
}

impl Outbox {
    /// A handle that sees, changes and publishes to only this tenant's endpoints and messages.
    ///
    /// It only narrows, so one tenant's handle gives no access to another's. A name has up to 128 bytes,
    /// and is compared exactly.
    #[must_use]
    pub fn tenant(&self, name: &str) -> Self {
        Self { shared: self.shared.clone(), tenants: self.tenants.narrowed(name) }
    }

    /// Stores a message, with a delivery for each of the tenant's endpoints that takes its type. It is
    /// durable when this returns. Messages that are published at the same time share one commit.
    ///
    /// # Errors
    ///
    /// If the message is invalid, or the database fails or does not answer within 30 s. The message may then
    /// have been stored, so publish a clone of it again: that has the same id.
    pub async fn publish(&self, message: Message) -> Result<Published> {
        let (id, message) = message.for_tenant(self.tenants.owner()?)?;
        let stored = timeout(PUBLISH_TIMEOUT, self.shared.publisher.call(message, None)).await;
        let deliveries =
            stored.map_err(|_| StoreError::new("the database did not answer in time"))??;
        Ok(published(id, deliveries))
    }

    /// As [`publish`](Self::publish), inside your own transaction: a commit sends the message, and a
    /// rollback sends nothing.
    ///
    /// It takes `&mut` a `sqlx::Transaction`, a handler's [`Transaction`](crate::Transaction) or a
    /// connection, which must be to the store's database.
    ///
    /// # Errors
    ///
    /// If the message is invalid, which leaves the transaction as it was, or the database fails.
    pub fn publish_in<'a, DB: SqlDatabase>(
        &'a self,
        transaction: impl Acquire<'a, Database = DB, Connection: 'a>,
        message: Message,
    ) -> BoxFuture<'a, Result<Published>> {
        // An `async fn` would keep `transaction`'s type in its future, which then could not be spawned.
        let (connection, Shared { storage, operator, database, .. }) =
            (transaction.acquire(), &*self.shared);
        Box::pin(async move {
            require(
                DB::NAME == *database,
                format_args!("the outbox is on {database}, and the transaction is not"),
            )?;
            let (id, message) = message.for_tenant(self.tenants.owner()?)?;
            let messages = [&message];
            let publication = storage.publication(&messages).await?;
            let mut connection = connection.await.map_err(DatabaseError::from)?;
            let Stored(mut stored) = (DB::DIALECT.publish)(&mut connection, publication).await?;
            operator.wake.soon();
            Ok(published(id, stored.remove(&message.key)))
        })
    }

    /// Adds an endpoint, which gets the messages that are published from now on.
    ///
    /// # Errors
    ///
    /// If a setting is invalid, the URL is not allowed, other endpoints show that the outbox's key is wrong,
    /// or the database fails.
    pub async fn add(&self, config: EndpointConfig) -> Result<Added> {
        let Shared { reader, writer, cipher, settings, .. } = &*self.shared;
        let (tenant, id) = (self.tenants.owner()?, EndpointId::random());
        let config = self.shared.checked(config.with_first_secret(), Secrets::default())?;
        settings.urls.check_host(&settings.urls.parse(&config.settings.url)?).await?;
        // Under a wrong key, this endpoint would be one that the workers cannot decrypt.
        let others = reader.endpoints(Reach::default(), "", 1).await?;
        if others.iter().any(|other| !cipher.knows_key_of(&other.record.sealed)) {
            return Err(OutboxError::SetUp(
                "the outbox's key is wrong: its endpoints were encrypted with another key".into(),
            ));
        }
        writer.add_endpoint(&config.seal(cipher, &id, &tenant)?, &config.settings.patterns).await?;
        let rows = self.shared.endpoint_rows(&self.tenants, Some(id.as_str())).await?;
        let endpoint = Endpoint::of_all(&rows, &[])?.pop().ok_or(OutboxError::NoSuchEndpoint)?;
        Ok(Added { endpoint, secret: self.shared.secret_for_receiver(&config)? })
    }

    /// The endpoints, the oldest first.
    pub async fn endpoints(&self) -> Result<Vec<Endpoint>> {
        let mut rows = self.shared.endpoint_rows(&self.tenants, None).await?;
        rows.sort_by_key(|row| row.created_at);
        Endpoint::of_all(&rows, &self.shared.operator.pauses().await?)
    }

    /// One endpoint, to change, pause, test, rotate or remove.
    pub fn endpoint(&self, id: &EndpointId) -> EndpointHandle {
        let Self { shared, tenants } = self.clone();
        EndpointHandle { shared, tenants, id: id.clone() }
    }

    /// The deliveries to all the endpoints, to list or resend.
    pub fn deliveries(&self) -> Deliveries {
        let Self { shared, tenants } = self.clone();
        Deliveries { shared, tenants, endpoint: None }
    }

    /// The delay before each retry, to publish to your customers. Each is lengthened by up to a tenth.
    pub fn retries(&self) -> &[Duration] {
        &self.shared.settings.retries.0
    }

    /// The workers that deliver every tenant's messages.
    pub fn workers(&self) -> Workers {
        Workers::new(self.shared.clone(), self.tenants.clone())
    }

    /// Whether this process's workers are alive and reach the database, for a readiness probe.
    pub fn worker_health(&self) -> WorkerHealth {
        self.shared.queue.health.of_workers()
    }

    /// Encrypts each endpoint anew that is still under an [other key](super::OutboxBuilder::other_key), and
    /// tells how many. It is safe beside running workers, and safe to repeat.
    pub async fn reencrypt(&self) -> Result<u64> {
        let mut changed = 0;
        for row in self.shared.endpoint_rows(&self.tenants, None).await? {
            if !self.shared.cipher.is_current(&row.record.sealed) {
                match self.endpoint(&EndpointId(row.record.id)).change(Ok).await {
                    Ok(_) => changed += 1,
                    Err(OutboxError::NoSuchEndpoint) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(changed)
    }

    /// Deletes the deliveries that succeeded at least `age` ago, and tells how many. Messages of that age
    /// go too once they have no delivery, and their ids can then be published again.
    ///
    /// Without this, both go when their [retention](super::OutboxBuilder::retention) ends.
    ///
    /// # Errors
    ///
    /// If the handle is one tenant's, or the database fails.
    pub async fn prune(&self, age: Duration) -> Result<u64> {
        self.require_whole("pruning")?;
        let Shared { writer, operator, .. } = &*self.shared;
        // The messages expire first, or one whose delivery is gone would count as missed.
        let (time, mut after) = (operator.ago(age).await?, Some(String::new()));
        while let Some(key) = after {
            after = writer.expire_messages(time, &key, PAGE).await?;
        }
        let pruned = operator.prune(time).await?;
        self.shared.sweep_messages().await.map(|()| pruned)
    }

    /// Stops this process's workers, and waits until the attempts that are under way have ended and been
    /// recorded. Publishing still works afterwards.
    ///
    /// # Errors
    ///
    /// If the handle is one tenant's, or some attempts could not be recorded. Those deliveries are made again.
    pub async fn shutdown(&self) -> Result<()> {
        self.require_whole("a shutdown")?;
        Ok(self.shared.queue.shutdown().await?)
    }

    fn require_whole(&self, what: &str) -> Result<()> {
        require(
            self.tenants == Tenants::All,
            format_args!("{what} is for the whole outbox, not for one tenant"),
        )
    }
}

fn published(id: String, deliveries: Option<Vec<Key>>) -> Published {
    Published {
        id,
        is_new: deliveries.is_some(),
        deliveries: deliveries.map_or(0, |keys| keys.len()),
    }
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").field("tenants", &self.tenants).finish_non_exhaustive()
    }
}
