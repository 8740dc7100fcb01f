//! `inbox replay` and `inbox discard`, by key or by filter.

use anyhow::{Result, ensure};
use tower_webhook::{
    Key,
    inbox::{Change, Counts, Inbox, State},
    store::StoreError,
};

use crate::{output, report::Report, selection::Selection};

#[derive(clap::Args)]
pub(super) struct Targets {
    /// The events' keys, as list prints them. Give either keys or filters
    #[arg(value_name = "KEY", conflicts_with = "filters")]
    keys: Vec<Key>,

    #[command(flatten)]
    selection: Selection,

    /// Change nothing, and count the events that would be changed
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Replay,
    ForceReplay,
    Discard,
}

impl Targets {
    /// Applies `--dead`, which is short for `--state dead`.
    pub(super) fn only_dead(&mut self) {
        self.selection.state = Some(State::Dead);
    }

    /// Refuses a call that names no events, such as one whose list of keys came out empty.
    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            !self.keys.is_empty() || !self.selection.is_everything(),
            "give a KEY, or a filter such as --state dead"
        );
        Ok(())
    }

    pub(super) async fn apply(
        &self,
        operation: Operation,
        inbox: &Inbox,
        report: &mut Report,
    ) -> Result<()> {
        let total = if self.keys.is_empty() {
            self.apply_to_selection(operation, inbox, report).await?
        } else if self.dry_run {
            report.change_each(&self.keys, async |key| operation.predict(inbox, key).await).await?
        } else {
            report.change_each(&self.keys, async |key| operation.apply(inbox, key).await).await?
        };
        let name = match (operation, self.dry_run) {
            (Operation::Discard, false) => "discarded",
            (Operation::Discard, true) => "would_discard",
            (_, false) => "replayed",
            (_, true) => "would_replay",
        };
        report.format.total(name, total)
    }

    async fn apply_to_selection(
        &self,
        operation: Operation,
        inbox: &Inbox,
        report: &mut Report,
    ) -> Result<u64> {
        let filter = self.selection.filter();
        let bulk = if self.dry_run { inbox.bulk(&filter).dry_run() } else { inbox.bulk(&filter) };
        let total = match operation {
            Operation::Replay => bulk.replay().await?,
            Operation::ForceReplay => bulk.force().replay().await?,
            Operation::Discard => bulk.discard().await?,
        };
        if total == 0 {
            // These flags ask for particular events, as a key does. The others are expected to
            // match events that are done.
            let Selection { id, state, outcome, .. } = &self.selection;
            let is_particular = id.is_some() || state.is_some() || outcome.is_some();
            for reason in operation.reasons_for_leaving(inbox.count(&filter).await?) {
                if is_particular { report.miss(reason) } else { output::note(reason) }
            }
        }
        Ok(total)
    }
}

impl Operation {
    async fn apply(self, inbox: &Inbox, key: &Key) -> Result<Change, StoreError> {
        match self {
            Self::Replay => inbox.replay(key).await,
            Self::ForceReplay => inbox.force_replay(key).await,
            Self::Discard => inbox.discard(key).await,
        }
    }

    /// What [`apply`](Self::apply) would give now.
    async fn predict(self, inbox: &Inbox, key: &Key) -> Result<Change, StoreError> {
        Ok(match inbox.get(key).await?.map(|details| details.entry.state) {
            None => Change::NotFound,
            Some(State::Running) => Change::Running,
            Some(State::Blocked) if self != Self::Discard => Change::Blocked,
            Some(State::Done) if self == Self::Replay => Change::AlreadyDone,
            Some(_) => Change::Made,
        })
    }

    /// Why a filter that matches these events changed none of them.
    fn reasons_for_leaving(self, counts: Counts) -> impl Iterator<Item = String> {
        let done = match self {
            Self::Discard => "done; --state done discards those too",
            Self::Replay | Self::ForceReplay => {
                "done; --force runs them again and repeats their effects"
            }
        };
        [
            (counts.running, "running"),
            (counts.blocked, "blocked behind earlier events with their ordering keys"),
            (counts.done, done),
        ]
        .into_iter()
        .filter(|(events, _)| *events > 0)
        .map(|(events, why)| format!("left alone: {events} {why}"))
    }
}
