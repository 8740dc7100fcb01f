//! `inbox pause`, `resume` and `pauses`. Each ends by listing the pauses that are in force.

use anyhow::Result;
use tower_webhook::inbox::{Inbox, Pause, Paused};

use crate::{input, report::Report};

#[derive(clap::Args)]
pub(super) struct Scope {
    /// Only the events of this type, or of this type.action
    #[arg(long = "type", value_name = "TYPE", value_parser = input::exact)]
    event_type: Option<String>,

    /// Only the events of this tenant
    #[arg(long, value_parser = input::exact)]
    tenant: Option<String>,
}

impl From<Scope> for Pause {
    fn from(Scope { event_type, tenant }: Scope) -> Self {
        let pause = event_type.into_iter().fold(Self::all(), Self::event_type);
        tenant.into_iter().fold(pause, Self::tenant)
    }
}

pub(super) async fn pause(inbox: &Inbox, scope: Scope, report: &Report) -> Result<()> {
    inbox.pause(&scope.into()).await?;
    list(inbox, report).await
}

pub(super) async fn resume(inbox: &Inbox, scope: Scope, report: &mut Report) -> Result<()> {
    if !inbox.resume(&scope.into()).await? {
        report
            .miss("no pause in force has exactly this --type and --tenant, so nothing was resumed");
    }
    list(inbox, report).await
}

pub(super) async fn list(inbox: &Inbox, report: &Report) -> Result<()> {
    let pauses = inbox.pauses().await?;
    report.format.heading::<Paused>();
    report.format.rows(&pauses)
}
