//! Changing, pausing, testing and removing one endpoint.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use super::{
    attempt::Attempt,
    config::{Config, EndpointConfig, Settings},
    deliveries::Deliveries,
    destination::Outgoing,
    endpoint::Endpoint,
    error::{OutboxError, Result},
    id::{EndpointId, Tenants},
    message::Message,
    secret::{EndpointSecret, OVERLAP},
    shared::Shared,
};
use crate::{
    error::StoreError,
    queue::{self, Bulk, Filter, OUTBOX, Pause},
    store::sql::outbox::EndpointRow,
};

/// The type of the message that [`EndpointHandle::test`] sends.
const TEST_TYPE: &str = "webhook.test";

/// One endpoint of an [`Outbox`](super::Outbox::endpoint). A change holds for every attempt that begins
/// after it, on every replica.
///
/// Every method fails with [`NoSuchEndpoint`](OutboxError::NoSuchEndpoint) if the endpoint does not
/// exist or is another tenant's.
#[derive(Clone)]
pub struct EndpointHandle {
    pub(super) shared: Arc<Shared>,
    pub(super) tenants: Tenants,
    pub(super) id: EndpointId,
}

impl EndpointHandle {
    /// The endpoint as it is now.
    pub async fn get(&self) -> Result<Endpoint> {
        let (row, pauses) = (self.row().await?, self.shared.operator.pauses().await?);
        Endpoint::of_all(&[row], &pauses)?.pop().ok_or(OutboxError::NoSuchEndpoint)
    }

    /// Its deliveries.
    pub fn deliveries(&self) -> Deliveries {
        let Self { shared, tenants, id } = self.clone();
        Deliveries { shared, tenants, endpoint: Some(id) }
    }

    /// Changes its settings. `change` is called again if another change comes between.
    ///
    /// Waiting deliveries go to the new URL. New types apply to the messages that are published from now on.
    ///
    /// ```no_run
    /// # async fn move_it(endpoint: tower_webhook::outbox::EndpointHandle) -> Result<(), tower_webhook::outbox::OutboxError> {
    /// endpoint.update(|config| config.url("https://acme.example/v2/webhooks")).await?;
    /// # Ok(()) }
    /// ```
    pub async fn update(
        &self,
        mut change: impl FnMut(EndpointConfig) -> EndpointConfig,
    ) -> Result<Endpoint> {
        self.change(|old| {
            self.shared.checked(change(EndpointConfig::of(old.clone())), old.secrets)
        })
        .await?;
        self.get().await
    }

    /// What its owner verifies deliveries with: the newest secret, or its public half.
    pub async fn secret(&self) -> Result<EndpointSecret> {
        self.shared.secret_for_receiver(&self.config(&self.row().await?)?)
    }

    /// Generates a new secret. For 24 hours, deliveries are signed with the old one too.
    pub async fn rotate(&self) -> Result<EndpointSecret> {
        self.rotate_within(OVERLAP).await
    }

    /// As [`rotate`](Self::rotate), with another overlap. After a leak, give zero.
    pub async fn rotate_within(&self, overlap: Duration) -> Result<EndpointSecret> {
        let rotate = |mut config: Config| {
            let format = self.shared.scheme(&config)?.key_format;
            config.secrets.rotate(None, format, overlap)?;
            self.shared.signer(&config).map(|_| config)
        };
        self.shared.secret_for_receiver(&self.change(rotate).await?)
    }

    /// Has its deliveries wait, without spending attempts. Tells whether it was not paused already.
    pub async fn pause(&self) -> Result<bool> {
        self.row().await?;
        Ok(self.shared.operator.pause(OUTBOX, &self.as_pause()).await?)
    }

    /// Makes a paused or disabled endpoint active, and tells whether it was either.
    ///
    /// After it was disabled, [resend](Deliveries::resend_failed) what failed and
    /// [what it missed](Deliveries::resend_missed).
    pub async fn resume(&self) -> Result<bool> {
        self.row().await?;
        let was_disabled = self.shared.writer.enable(self.id.as_str()).await?;
        self.shared.operator.wake.afresh(self.id.group());
        Ok(self.shared.operator.resume(&self.as_pause()).await? || was_disabled)
    }

    /// Sends a message of the type `webhook.test` now, from this process, and gives what came of it.
    ///
    /// It works on a paused or disabled endpoint too. It is not stored, retried or counted.
    pub async fn test(&self) -> Result<Attempt> {
        let destination = self.shared.open(self.id.as_str(), &self.row().await?.record.sealed)?;
        let client = self.shared.client().map_err(|error| OutboxError::SetUp(error.to_string()))?;
        let Message { id, content_type, body, .. } =
            Message::new(TEST_TYPE, &serde_json::json!({ "endpoint": self.id }))?;
        let message =
            Outgoing { id: &id, event_type: TEST_TYPE, content_type: &content_type, body };
        let (started_at, started) = (SystemTime::now(), Instant::now());
        let sent = destination.send(client, message, started + self.shared.settings.timeout).await;
        let (duration, outcome) = (Some(started.elapsed()), sent.answer.outcome());
        Ok(Attempt::with(
            queue::Attempt { number: 1, started_at, duration, outcome, error: None },
            sent.record,
        ))
    }

    /// Deletes the endpoint, and then its deliveries with their history. An attempt that is under way goes on.
    ///
    /// It runs to its end even if the future is dropped. After a failure or a crash, call it again: that
    /// deletes what was left, though it may then find no such endpoint.
    pub async fn remove(&self) -> Result<()> {
        let handle = self.clone();
        let removing = self.shared.runtime.spawn(async move {
            let removed = handle.remove_row().await;
            // An endpoint that is still there is another tenant's, or could not be removed.
            let id = Some(handle.id.as_str());
            if removed.is_ok() || handle.shared.endpoint_rows(&Tenants::All, id).await?.is_empty() {
                handle.remove_deliveries().await?;
            }
            removed
        });
        removing.await.map_err(StoreError::new)?
    }

    async fn remove_row(&self) -> Result<()> {
        loop {
            let EndpointRow { record, .. } = self.row().await?;
            let patterns = Settings::of(&record)?.patterns;
            if self.shared.writer.remove_endpoint(&record, &patterns).await? {
                return Ok(());
            }
        }
    }

    /// Workers send nothing to an endpoint that is gone, so any delivery that this misses ends unsent.
    async fn remove_deliveries(&self) -> Result<()> {
        let operator = &self.shared.operator;
        Bulk::new(operator, Filter::new().tenant(self.id.as_str())).force().discard().await?;
        Ok(operator.resume(&self.as_pause()).await.map(drop)?)
    }

    /// Saves what `change` makes of the settings, and gives that.
    pub(super) async fn change(
        &self,
        mut change: impl FnMut(Config) -> Result<Config>,
    ) -> Result<Config> {
        let Shared { writer, cipher, settings, operator, .. } = &*self.shared;
        loop {
            let row = self.row().await?;
            let old = self.config(&row)?;
            let new = change(old.clone())?;
            let has_moved = new.settings.url != old.settings.url;
            if has_moved {
                settings.urls.check_host(&settings.urls.parse(&new.settings.url)?).await?;
            }
            let record = new.seal(cipher, &self.id, &row.record.tenant)?;
            let patterns = (&old.settings.patterns[..], &new.settings.patterns[..]);
            let has_new_rate = new.settings.rate != old.settings.rate;
            if writer.change_endpoint(&record, row.version, patterns, has_new_rate).await? {
                if has_moved {
                    writer.note_success(&record.id).await?;
                }
                operator.wake.afresh(self.id.group());
                return Ok(new);
            }
        }
    }

    async fn row(&self) -> Result<EndpointRow> {
        let mut rows = self.shared.endpoint_rows(&self.tenants, Some(self.id.as_str())).await?;
        rows.pop().ok_or(OutboxError::NoSuchEndpoint)
    }

    fn config(&self, row: &EndpointRow) -> Result<Config> {
        Config::open(&self.shared.cipher, self.id.as_str(), &row.record.sealed)
    }

    /// To the queue, a delivery's tenant is its endpoint.
    fn as_pause(&self) -> Pause {
        Pause::all().tenant(self.id.as_str())
    }
}

impl fmt::Debug for EndpointHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointHandle").field("id", &self.id).finish_non_exhaustive()
    }
}
