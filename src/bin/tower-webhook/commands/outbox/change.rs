//! `outbox replay` and `outbox discard`.

use anyhow::Result;
use serde_json::json;
use tower_webhook::{
    Key,
    outbox::{Change, Counts, Deliveries, Outbox, OutboxError, State},
};

use super::picks::{Filters, Targets};
use crate::{output, report::Report};

#[derive(clap::Args)]
pub(super) struct Replay {
    #[command(flatten)]
    targets: Targets,

    /// Only the dead letters
    #[arg(long, alias = "dead", conflicts_with_all = ["keys", "state"])]
    failed: bool,

    /// Only the messages that an endpoint has no delivery of, as from while it was disabled
    #[arg(long, conflicts_with_all = ["keys", "failed", "state", "outcome", "halted", "dry_run"])]
    missed: bool,
}

impl Replay {
    pub(super) fn check(&self) -> Result<()> {
        self.targets.check(self.failed || self.missed)
    }

    pub(super) async fn run(&self, outbox: &Outbox, report: &mut Report) -> Result<()> {
        let Targets { keys, filters, dry_run } = &self.targets;
        let (deliveries, filter) = (filters.deliveries(outbox).await?, filters.selection.filter());
        if !keys.is_empty() {
            let replay = async |key: &Key| match dry_run {
                true => predict(&deliveries, key, Change::Blocked).await,
                false => deliveries.resend(key).await,
            };
            let total = report.change_each(keys, replay).await?;
            return report.format.total(if *dry_run { "would_replay" } else { "replayed" }, total);
        }
        note_disabled(outbox, filters).await?;
        let covers_missed = !self.failed && !filters.selection.is_about_progress();
        if *dry_run {
            if covers_missed {
                output::note(
                    "missed messages cannot be counted; a replay sends them too, unless --failed is given",
                );
            }
            let state = filters.selection.state.unwrap_or(State::Dead);
            let Counts { pending, done, dead, .. } = deliveries.count(&filter.state(state)).await?;
            return report.format.total("would_replay", pending + done + dead);
        }
        // What failed is older than what was missed, so it goes first.
        let failed = if self.missed { 0 } else { deliveries.resend_failed(&filter).await? };
        let missed = if covers_missed { deliveries.resend_missed(&filter).await? } else { 0 };
        report.format.fields(json!({ "replayed": failed + missed, "missed": missed }))
    }
}

pub(super) async fn discard(targets: &Targets, outbox: &Outbox, report: &mut Report) -> Result<()> {
    let Targets { keys, filters, dry_run } = targets;
    let (deliveries, filter) = (filters.deliveries(outbox).await?, filters.selection.filter());
    let total = match (keys.is_empty(), dry_run) {
        (false, false) => {
            report.change_each(keys, async |key| deliveries.discard(key).await).await?
        }
        (false, true) => {
            report
                .change_each(keys, async |key| predict(&deliveries, key, Change::Made).await)
                .await?
        }
        (true, false) => deliveries.discard_all(&filter).await?,
        (true, true) => {
            let Counts { blocked, pending, done, dead, .. } = deliveries.count(&filter).await?;
            blocked
                + pending
                + dead
                + if filters.selection.state == Some(State::Done) { done } else { 0 }
        }
    };
    report.format.total(if *dry_run { "would_discard" } else { "discarded" }, total)
}

/// What a replay or a discard would give now. They differ only for a delivery that is blocked.
async fn predict(
    deliveries: &Deliveries,
    key: &Key,
    if_blocked: Change,
) -> Result<Change, OutboxError> {
    Ok(match deliveries.get(key).await?.map(|details| details.delivery.state) {
        None => Change::NotFound,
        Some(State::Running) => Change::Running,
        Some(State::Blocked) => if_blocked,
        Some(_) => Change::Made,
    })
}

async fn note_disabled(outbox: &Outbox, filters: &Filters) -> Result<()> {
    let mut disabled = outbox.endpoints().await?;
    disabled.retain(|endpoint| {
        endpoint.disabled_for.is_some()
            && filters.endpoint.as_ref().is_none_or(|id| *id == endpoint.id)
    });
    if let [first, others @ ..] = &disabled[..] {
        let more =
            if others.is_empty() { String::new() } else { format!(", like {} more", others.len()) };
        output::note(format!(
            "{} is disabled{more}, and gets nothing; resume it and replay again",
            first.id
        ));
    }
    Ok(())
}
