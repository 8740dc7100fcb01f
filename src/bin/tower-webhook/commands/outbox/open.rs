//! Opens the outbox, with the keys from the environment and the operator's exceptions to the guard.

use std::env::{self, VarError};

use anyhow::{Context, Result, bail};
use tower_webhook::{
    Secret,
    outbox::{Outbox, OutboxBuilder, OutboxError},
};

use crate::store::{Schema, StoreUrl};

const KEY: &str = "WEBHOOK_OUTBOX_KEY";
const OTHER_KEYS: &str = "WEBHOOK_OUTBOX_OTHER_KEYS";

/// The outbox that `--store` and `--tenant` name.
pub(super) struct Opener<'a> {
    pub(super) store: StoreUrl<'a>,
    pub(super) tenant: Option<&'a str>,
}

#[derive(clap::Args)]
pub(super) struct Exceptions {
    /// Allow http:// URLs, over which anyone on the way can read the messages
    #[arg(long)]
    pub(super) allow_http: bool,

    /// Allow addresses that are not public, such as 127.0.0.1 or 10.20.0.0/16. Repeatable
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    allow_network: Vec<String>,
}

impl Opener<'_> {
    /// For a command that reads or writes an endpoint's secrets.
    pub(super) async fn with_key(
        &self,
        schema: Schema,
        configure: impl FnOnce(OutboxBuilder) -> OutboxBuilder,
    ) -> Result<Outbox> {
        let key = variable(KEY)?.with_context(|| {
            format!(
                "{KEY} is not set; it encrypts the endpoints' secrets, so make it once with \
                 `tower-webhook secret`, and keep it"
            )
        })?;
        let others = variable(OTHER_KEYS)?.unwrap_or_default();
        let others = others.split([',', '\n']).filter(|key| !key.trim().is_empty());
        let others = others.map(|key| Secret::new(key).label(OTHER_KEYS));
        let builder = self.store.as_outbox(schema, Secret::new(key).label(KEY)).await?;
        self.build(configure(others.fold(builder, OutboxBuilder::other_key)))
    }

    /// For a command that touches no secret. It gets a key that nothing was encrypted with.
    pub(super) async fn without_key(
        &self,
        schema: Schema,
        configure: impl FnOnce(OutboxBuilder) -> OutboxBuilder,
    ) -> Result<Outbox> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).context("the system gave no random bytes")?;
        self.build(configure(self.store.as_outbox(schema, Secret::from_bytes(key)).await?))
    }

    fn build(&self, builder: OutboxBuilder) -> Result<Outbox> {
        let outbox = builder.build()?;
        Ok(self.tenant.map(|name| outbox.tenant(name)).unwrap_or(outbox))
    }
}

impl Exceptions {
    pub(super) fn apply(&self, builder: OutboxBuilder) -> OutboxBuilder {
        let builder = if self.allow_http { builder.allow_http() } else { builder };
        self.allow_network.iter().fold(builder, |builder, range| builder.allow_network(range))
    }
}

/// Adds the flag that lifts a refusal. The library's text has none, since a customer may be shown it.
pub(super) fn with_hint(error: &OutboxError) -> String {
    let text = error.to_string();
    if text.contains("must begin with https://") {
        format!("{text}; --allow-http also allows http://")
    } else if text.contains("address is not public") {
        format!("{text}; --allow-network CIDR allows a range")
    } else {
        text
    }
}

/// A blank variable counts as unset, because it is what a missing secret of a deployment leaves.
pub(super) fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Ok(text) => Ok(Some(text).filter(|text| !text.trim().is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => bail!("{name} is not UTF-8"),
    }
}
