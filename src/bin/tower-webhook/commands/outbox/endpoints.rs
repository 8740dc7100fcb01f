//! The commands that add, list and change endpoints.

use std::{convert::identity, time::Duration};

use anyhow::Result;
use serde_json::json;
use tower_webhook::outbox::{
    Added, AttemptOutcome, Endpoint, EndpointConfig, EndpointId, EndpointSecret, OutboxBuilder,
};

use super::{
    open::{Exceptions, Opener},
    settings::Settings,
};
use crate::{deliveries, format::Format, input, output, report::Report, store::Schema};

#[derive(clap::Args)]
pub(super) struct Which {
    /// The endpoint's id, as add and endpoints print it
    #[arg(value_name = "ENDPOINT")]
    id: EndpointId,
}

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// Add an endpoint, and print its id and its secret
    Add {
        /// Where its messages go
        url: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        exceptions: Exceptions,
    },
    /// List the endpoints, the oldest first
    Endpoints,
    /// Change an endpoint. What no flag names stays, and a new secret is a rotation
    Update {
        #[command(flatten)]
        which: Which,
        /// Where its messages go, those that wait included
        #[arg(long)]
        url: Option<String>,
        #[command(flatten)]
        settings: Settings,
        /// Stop sending this header. Repeatable
        #[arg(long = "remove-header", value_name = "NAME", value_parser = input::name)]
        removed_headers: Vec<String>,
        #[command(flatten)]
        exceptions: Exceptions,
    },
    /// Give an endpoint a new secret, and print it
    Rotate {
        #[command(flatten)]
        which: Which,
        /// How long the old secret signs too. After a leak, give 0s
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = input::delay)]
        overlap: Duration,
    },
    /// Print what an endpoint's owner verifies deliveries with
    Secret(Which),
    /// Send an endpoint a message of the type webhook.test now. It is not stored or retried
    Test {
        #[command(flatten)]
        which: Which,
        /// How long the attempt may take
        #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = input::timeout)]
        timeout: Duration,
        #[command(flatten)]
        exceptions: Exceptions,
    },
    /// Have an endpoint's deliveries wait, without spending attempts
    Pause(Which),
    /// Make a paused or disabled endpoint active
    Resume(Which),
    /// Delete an endpoint, with its deliveries and their history
    Remove(Which),
    /// Encrypt under WEBHOOK_OUTBOX_KEY what is still under one of WEBHOOK_OUTBOX_OTHER_KEYS
    Reencrypt,
}

pub(super) async fn run(action: Action, opener: &Opener<'_>, report: &mut Report) -> Result<()> {
    let format = report.format;
    let with_key = async || opener.with_key(Schema::Keep, identity).await;
    let without_key = async || opener.without_key(Schema::Keep, identity).await;
    match action {
        Action::Add { url, settings, exceptions } => {
            let config = settings.read()?(EndpointConfig::new(url));
            let configure = |builder| exceptions.apply(builder);
            let outbox = opener.with_key(Schema::CreateIfAbsent, configure).await?;
            print_added(&outbox.add(config).await?, format)
        }
        Action::Endpoints => {
            let endpoints = without_key().await?.endpoints().await?;
            format.heading::<Endpoint>();
            format.rows(&endpoints)
        }
        Action::Update { which, url, settings, removed_headers, mut exceptions } => {
            // A URL that stays was allowed when it was saved.
            exceptions.allow_http |= url.is_none();
            let apply = settings.read()?;
            let change = |config: EndpointConfig| {
                let config =
                    removed_headers.iter().fold(config, |config, name| config.without_header(name));
                apply(url.iter().fold(config, EndpointConfig::url))
            };
            let outbox = opener.with_key(Schema::Keep, |builder| exceptions.apply(builder)).await?;
            format.fields(outbox.endpoint(&which.id).update(change).await?)
        }
        Action::Rotate { which: Which { id }, overlap } => print_secret(
            &id,
            &with_key().await?.endpoint(&id).rotate_within(overlap).await?,
            format,
        ),
        Action::Secret(Which { id }) => {
            print_secret(&id, &with_key().await?.endpoint(&id).secret().await?, format)
        }
        Action::Test { which, timeout, exceptions } => {
            let configure = |builder: OutboxBuilder| exceptions.apply(builder.timeout(timeout));
            let outbox = opener.with_key(Schema::Keep, configure).await?;
            let attempt = outbox.endpoint(&which.id).test().await?;
            if attempt.outcome != AttemptOutcome::Succeeded {
                report.miss("the test was not delivered");
            }
            deliveries::print_attempt(&attempt, format)
        }
        Action::Pause(Which { id }) => {
            let endpoint = without_key().await?.endpoint(&id);
            endpoint.pause().await?;
            format.fields(endpoint.get().await?)
        }
        Action::Resume(Which { id }) => {
            let endpoint = without_key().await?.endpoint(&id);
            let was_disabled = endpoint.get().await?.disabled_for.is_some();
            endpoint.resume().await?;
            if was_disabled {
                output::note(format!(
                    "it was disabled; `outbox replay --endpoint {id}` sends what failed and what it missed"
                ));
            }
            format.fields(endpoint.get().await?)
        }
        Action::Remove(Which { id }) => {
            without_key().await?.endpoint(&id).remove().await?;
            format.total("removed", 1)
        }
        Action::Reencrypt => format.total("reencrypted", with_key().await?.reencrypt().await?),
    }
}

fn print_added(Added { endpoint, secret, .. }: &Added, format: Format) -> Result<()> {
    let Format::Json = format else { return print_secret(&endpoint.id, secret, format) };
    let mut view = serde_json::to_value(endpoint)?;
    view["secret"] = secret.expose().into();
    format.fields(view)
}

fn print_secret(id: &EndpointId, secret: &EndpointSecret, format: Format) -> Result<()> {
    format.fields(json!({ "id": id, "secret": secret.expose() }))
}
