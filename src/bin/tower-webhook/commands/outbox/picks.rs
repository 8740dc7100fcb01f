//! The flags that pick deliveries, by key or by filter.

use anyhow::{Result, ensure};
use tower_webhook::{
    Key,
    outbox::{Deliveries, EndpointId, Outbox},
};

use crate::selection::Selection;

#[derive(clap::Args)]
pub(super) struct Filters {
    /// Only those to this endpoint
    #[arg(long, value_name = "ENDPOINT")]
    pub(super) endpoint: Option<EndpointId>,

    #[command(flatten)]
    pub(super) selection: Selection,
}

#[derive(clap::Args)]
pub(super) struct Targets {
    /// The deliveries' keys, as list prints them. Give either keys or filters
    #[arg(value_name = "KEY")]
    pub(super) keys: Vec<Key>,

    #[command(flatten)]
    pub(super) filters: Filters,

    /// Change nothing, and count the deliveries that would be changed
    #[arg(long)]
    pub(super) dry_run: bool,
}

impl Filters {
    /// An endpoint that does not exist is an error, because its zero counts would read as "nothing is wrong".
    pub(super) async fn deliveries(&self, outbox: &Outbox) -> Result<Deliveries> {
        let Some(id) = &self.endpoint else { return Ok(outbox.deliveries()) };
        let endpoint = outbox.endpoint(id);
        endpoint.get().await?;
        Ok(endpoint.deliveries())
    }
}

impl Targets {
    /// Refuses a call that names no deliveries, such as one whose list of keys came out empty.
    /// `is_narrowed` tells whether another of the command's flags picks some.
    pub(super) fn check(&self, is_narrowed: bool) -> Result<()> {
        let Filters { endpoint, selection } = &self.filters;
        if self.keys.is_empty() {
            let has_filter = is_narrowed || endpoint.is_some() || !selection.is_everything();
            ensure!(has_filter, "give a KEY, or a filter such as --endpoint, --tenant or --since");
        } else {
            // `--tenant` and `--endpoint` go with keys too, and limit which of them are found.
            ensure!(selection.is_whole_tenant(), "give either keys or filters");
        }
        Ok(())
    }
}
