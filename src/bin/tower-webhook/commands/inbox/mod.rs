mod change;
mod forget;
mod pause;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use tower_webhook::{
    Key,
    inbox::{Filter, Inbox},
};

use self::change::{Operation, Targets};
use crate::{
    entries, input, output,
    report::{Report, Subject},
    selection::Selection,
    store::StoreUrl,
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,

    /// The inbox's store: postgres://… or sqlite:PATH. forget also takes redis://…
    #[arg(long, global = true, value_name = "URL", env = "WEBHOOK_STORE", hide_env_values = true)]
    store: Option<String>,

    /// Only the events of the endpoint with this name
    #[arg(long, global = true, value_parser = input::name)]
    name: Option<String>,

    /// Print one JSON object on each line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List events, the newest first
    List {
        #[command(flatten)]
        selection: Selection,
        /// At most this many [default: all]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Count the events in each state
    Count(Selection),
    /// Show one event, with what it waits for, its attempts and its request
    Show {
        /// The event's key, as list prints it
        key: Key,
        /// Also write the exact body to this file
        #[arg(long, value_name = "FILE")]
        save_body: Option<PathBuf>,
        /// Print the path, the query and the headers unmasked. They may hold credentials
        #[arg(long)]
        reveal: bool,
    },
    /// Have dead or pending events run now, with a whole schedule of retries
    Replay {
        #[command(flatten)]
        targets: Targets,
        /// The same as --state dead
        #[arg(long, conflicts_with_all = ["keys", "state"])]
        dead: bool,
        /// Also run events that are done, which repeats their effects
        #[arg(long, conflicts_with = "dead")]
        force: bool,
    },
    /// Delete events. A filter covers those that are done only with --state done
    Discard(Targets),
    /// Set events aside as dead letters, so that the next ones with their ordering keys run
    Skip {
        /// The events' keys
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<Key>,
    },
    /// Forget that events have succeeded, so that a redelivery runs. It needs no inbox
    Forget {
        /// The events' keys, as the log has them
        #[arg(value_name = "KEY", required = true)]
        keys: Vec<Key>,
    },
    /// Have the workers of every replica begin no attempt at these events. They are still received
    Pause(pause::Scope),
    /// End the pause that was made with exactly these flags
    Resume(pause::Scope),
    /// List the pauses that are in force
    Pauses,
    /// Delete events that are done. Their ids are still remembered
    Prune {
        /// How long they have been done, such as 7d
        #[arg(long, value_name = "DURATION", value_parser = input::delay)]
        older_than: Duration,
    },
}

pub(crate) async fn run(Arguments { action, store, name, json }: Arguments) -> Result<ExitCode> {
    let store = store.context("no store was given; use --store or WEBHOOK_STORE")?;
    let (store, name) = (StoreUrl::parse(&store)?, name.as_deref());
    let inbox = async || open(&store, name).await;
    let mut report = Report::new(Subject::Event, json);
    let format = report.format;
    match action {
        Action::List { selection, limit } => {
            let inbox = inbox().await?;
            let page =
                async |filter| inbox.list(&filter).await.map(|page| (page.entries, page.next));
            format.pages(selection.filter(), limit, page).await?
        }
        Action::Count(selection) => {
            format.fields(inbox().await?.count(&selection.filter()).await?)?
        }
        Action::Show { key, save_body, reveal } => match inbox().await?.get(&key).await? {
            Some(details) => {
                save_body.map(|path| output::save(&path, details.request.body())).transpose()?;
                entries::print_details(&details, reveal, format)?;
            }
            None => report.miss(format!("there is no event {key}")),
        },
        Action::Replay { mut targets, dead, force } => {
            if dead {
                targets.only_dead();
            }
            targets.check()?;
            let operation = if force { Operation::ForceReplay } else { Operation::Replay };
            targets.apply(operation, &inbox().await?, &mut report).await?;
        }
        Action::Discard(targets) => {
            targets.check()?;
            targets.apply(Operation::Discard, &inbox().await?, &mut report).await?;
        }
        Action::Skip { keys } => {
            let inbox = inbox().await?;
            let skipped = report.change_each(&keys, async |key| inbox.skip(key).await).await?;
            format.total("skipped", skipped)?;
        }
        Action::Forget { keys } => forget::run(&store, name, &keys, &mut report).await?,
        Action::Pause(scope) => pause::pause(&inbox().await?, scope, &report).await?,
        Action::Resume(scope) => pause::resume(&inbox().await?, scope, &mut report).await?,
        Action::Pauses => pause::list(&inbox().await?, &report).await?,
        Action::Prune { older_than } => {
            format.total("pruned", inbox().await?.prune(older_than).await?)?
        }
    }
    report.exit_code()
}

/// The inbox of the endpoint `name`, or of all. One that does not exist is an error, because its
/// zero counts would read as "nothing is wrong".
async fn open(store: &StoreUrl<'_>, name: Option<&str>) -> Result<Inbox> {
    let inbox = store.existing_inbox().await?;
    // One event proves that the inbox exists, and is far quicker to find than every endpoint's name.
    let chosen = name.into_iter().fold(inbox.clone(), Inbox::endpoint);
    if !chosen.list(&Filter::new().limit(1)).await?.entries.is_empty() {
        return Ok(chosen);
    }
    let endpoints = inbox.endpoints().await?;
    ensure!(!endpoints.is_empty(), "no endpoint has an inbox on this store");
    let Some(name) = name else { return Ok(inbox) };
    ensure!(
        endpoints.iter().any(|endpoint| endpoint == name),
        "no endpoint named {name} has an inbox on this store; those that do are {}",
        endpoints.join(", ")
    );
    Ok(inbox.endpoint(name))
}
