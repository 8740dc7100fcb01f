//! `outbox show`.

use std::path::PathBuf;

use anyhow::Result;
use tower_webhook::{
    Key,
    outbox::{Deliveries, Filter, Outbox},
};

use crate::{deliveries, input, output, report::Report};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A delivery's key, a message's id for each of its deliveries, or an endpoint's id
    #[arg(value_name = "KEY|ID", value_parser = input::name)]
    subject: String,

    /// Also write the message's exact body to this file
    #[arg(long, value_name = "FILE")]
    save_body: Option<PathBuf>,
}

pub(super) async fn run(arguments: Arguments, outbox: &Outbox, report: &mut Report) -> Result<()> {
    let Arguments { subject, save_body } = arguments;
    if let Ok(id) = subject.parse() {
        return report.format.fields(outbox.endpoint(&id).get().await?);
    }
    let (all, mut is_found) = (outbox.deliveries(), false);
    for key in keys_of(&subject, &all).await? {
        let Some(details) = all.get(&key).await? else { continue };
        if let Some(path) = save_body.as_ref().filter(|_| !is_found) {
            output::save(path, &details.body)?;
        }
        deliveries::print_details(&details, report.format)?;
        is_found = true;
    }
    if !is_found {
        report.miss(format!("there is no delivery with the key or the message id {subject}"));
    }
    Ok(())
}

async fn keys_of(subject: &str, deliveries: &Deliveries) -> Result<Vec<Key>> {
    if subject.contains("@outbox:") {
        return Ok(vec![subject.parse()?]);
    }
    let (mut keys, mut filter) = (Vec::new(), Filter::new().id(subject));
    loop {
        let page = deliveries.list(&filter).await?;
        keys.extend(page.entries.into_iter().map(|delivery| delivery.key));
        let Some(next) = page.next else { return Ok(keys) };
        filter = filter.after(next);
    }
}
