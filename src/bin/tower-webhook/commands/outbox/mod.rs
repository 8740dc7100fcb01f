// A module imports only from the groups above it.
mod lines;
mod open;
mod picks;

mod settings;

mod change;
mod deliver;
mod endpoints;
mod publish;
mod show;

use std::{convert::identity, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tower_webhook::{Key, outbox::OutboxError};

use self::{
    open::{Opener, with_hint},
    picks::{Filters, Targets},
};
use crate::{
    input,
    report::{Report, Subject},
    store::{Schema, StoreUrl},
};

#[derive(clap::Args)]
#[command(
    after_help = "add, run, update, rotate, secret, test and reencrypt need WEBHOOK_OUTBOX_KEY, which \
                        encrypts the endpoints' secrets. `tower-webhook secret` prints one."
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,

    /// The outbox's store: postgres://… or sqlite:PATH
    #[arg(long, global = true, value_name = "URL", env = "WEBHOOK_STORE", hide_env_values = true)]
    store: Option<String>,

    /// Act for this tenant only. Without it, add and publish are for the tenant with no name, and the others for all
    #[arg(long, global = true, value_parser = input::exact)]
    tenant: Option<String>,

    /// Print one JSON object on each line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a message for each of the tenant's endpoints that takes its type
    Publish(publish::Arguments),
    /// Deliver what is published, until SIGTERM or Ctrl-C
    Run(deliver::Arguments),
    #[command(flatten)]
    Endpoint(endpoints::Action),
    /// List deliveries, the newest first
    List {
        #[command(flatten)]
        filters: Filters,
        /// At most this many [default: all]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Count the deliveries in each state
    Count(Filters),
    /// Show a delivery with its attempts and its message, or an endpoint
    Show(show::Arguments),
    /// Send deliveries again. A filter covers all that failed or were missed
    Replay(change::Replay),
    /// Set deliveries aside as dead letters, so that the next ones with their ordering keys are sent
    Skip {
        /// The deliveries' keys
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<Key>,
    },
    /// Delete deliveries. A filter covers those that are done only with --state done
    Discard(Targets),
    /// Delete deliveries that are done, and messages that have none left. Their ids are forgotten
    Prune {
        /// How long they have been done, such as 7d
        #[arg(long, value_name = "DURATION", value_parser = input::delay)]
        older_than: Duration,
    },
}

pub(crate) async fn run(Arguments { action, store, tenant, json }: Arguments) -> Result<ExitCode> {
    let store = store.context("no store was given; use --store or WEBHOOK_STORE")?;
    let opener = Opener { store: StoreUrl::parse(&store)?, tenant: tenant.as_deref() };
    let mut report = Report::new(Subject::Delivery, json);
    if let Err(error) = action.run(&opener, &mut report).await {
        match error.chain().next().and_then(|outermost| outermost.downcast_ref()) {
            Some(missing @ OutboxError::NoSuchEndpoint) => report.miss(missing),
            Some(refusal @ (OutboxError::Invalid(_) | OutboxError::SetUp(_))) => {
                bail!(with_hint(refusal))
            }
            _ => return Err(error),
        }
    }
    report.exit_code()
}

impl Action {
    async fn run(self, opener: &Opener<'_>, report: &mut Report) -> Result<()> {
        let format = report.format;
        let outbox = async || opener.without_key(Schema::Keep, identity).await;
        match self {
            Self::Publish(arguments) => publish::run(arguments, opener, format).await,
            Self::Run(arguments) => deliver::run(arguments, opener, report).await,
            Self::Endpoint(action) => endpoints::run(action, opener, report).await,
            Self::List { filters, limit } => {
                let deliveries = filters.deliveries(&outbox().await?).await?;
                let page = async |filter| {
                    deliveries.list(&filter).await.map(|page| (page.entries, page.next))
                };
                format.pages(filters.selection.filter(), limit, page).await
            }
            Self::Count(filters) => {
                let deliveries = filters.deliveries(&outbox().await?).await?;
                format.fields(deliveries.count(&filters.selection.filter()).await?)
            }
            Self::Show(arguments) => show::run(arguments, &outbox().await?, report).await,
            Self::Replay(replay) => {
                replay.check()?;
                replay.run(&outbox().await?, report).await
            }
            Self::Skip { keys } => {
                let deliveries = outbox().await?.deliveries();
                let skipped =
                    report.change_each(&keys, async |key| deliveries.skip(key).await).await?;
                format.total("skipped", skipped)
            }
            Self::Discard(targets) => {
                targets.check(false)?;
                change::discard(&targets, &outbox().await?, report).await
            }
            Self::Prune { older_than } => {
                ensure!(
                    opener.tenant.is_none(),
                    "prune covers every tenant, so leave --tenant out"
                );
                format.total("pruned", outbox().await?.prune(older_than).await?)
            }
        }
    }
}
