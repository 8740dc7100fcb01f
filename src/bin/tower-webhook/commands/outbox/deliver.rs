//! `outbox run`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use axum::BoxError;
use serde_json::json;
use tower_webhook::outbox::{Outbox, OutboxBuilder, OutboxError, Summary, Workers};

use super::open::{Exceptions, Opener};
use crate::{
    file_limit, input, log, output, report::Report, signal::stop_on_signal, store::Schema,
};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The wait before each further attempt, such as 1s,5s,30s [default: nine, over three days]
    #[arg(long, value_name = "DELAYS", value_delimiter = ',', value_parser = input::delay)]
    retry: Option<Vec<Duration>>,

    /// How long one whole attempt may take
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = input::timeout)]
    timeout: Duration,

    /// How many attempts are under way at once, over all endpoints [default: 4096, if the limit on open files allows]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,

    /// Go on with the later messages of an ordering key when one is dead [default: wait for a replay, skip or discard]
    #[arg(long)]
    continue_after_dead: bool,

    /// Disable an endpoint at which every attempt has failed for this long [default: 5d]
    #[arg(long, value_name = "DURATION", value_parser = input::timeout)]
    disable_after: Option<Duration>,

    /// How often to look for new messages [default: 1s]
    #[arg(long, value_name = "DURATION", value_parser = input::timeout)]
    poll_interval: Option<Duration>,

    /// Stop once nothing can be sent now. Retries that are not yet due are left for the next run
    #[arg(long)]
    until_idle: bool,

    #[command(flatten)]
    exceptions: Exceptions,
}

pub(super) async fn run(
    arguments: Arguments,
    opener: &Opener<'_>,
    report: &mut Report,
) -> Result<()> {
    ensure!(opener.tenant.is_none(), "run delivers for every tenant, so leave --tenant out");
    output::write_in_background().context("cannot start the threads that write the output")?;
    log::to_stdout(report.format);
    file_limit::make_room_for_deliveries(arguments.concurrency)?;
    let outbox = opener.with_key(Schema::Migrate, |builder| arguments.configure(builder)).await?;
    let stop = stop_on_signal()?;
    let workers = arguments.workers(&outbox).with_graceful_shutdown(stop.clone().cancelled_owned());
    if arguments.until_idle {
        let Summary { succeeded, failed, dead, .. } =
            workers.run_until_idle().await.map_err(unboxed)?;
        return report
            .format
            .fields(json!({ "succeeded": succeeded, "failed": failed, "dead": dead }));
    }
    workers.start()?;
    output::note("delivering");
    stop.run_until_cancelled(warn_of_a_wrong_key(&outbox)).await;
    stop.cancelled().await;
    output::note("stopping, once the attempts that are under way have ended");
    if let Err(error) = outbox.shutdown().await {
        report.miss(error);
    }
    Ok(())
}

/// Gives an error of the outbox its own type back, by which it gets its hint.
fn unboxed(error: BoxError) -> anyhow::Error {
    error.downcast::<OutboxError>().map_or_else(|other| anyhow!(other), |error| anyhow!(*error))
}

/// The workers log a wrong key too, but only once a delivery is due.
async fn warn_of_a_wrong_key(outbox: &Outbox) {
    if let Some(endpoint) = outbox.endpoints().await.unwrap_or_default().first()
        && let Err(error @ OutboxError::SetUp(_)) = outbox.endpoint(&endpoint.id).secret().await
    {
        output::note(format!("deliveries will wait: {error}; check WEBHOOK_OUTBOX_KEY"));
    }
}

impl Arguments {
    fn configure(&self, builder: OutboxBuilder) -> OutboxBuilder {
        let builder = self.retry.clone().into_iter().fold(builder, OutboxBuilder::retries);
        let builder = self.disable_after.into_iter().fold(builder, OutboxBuilder::disable_after);
        self.exceptions.apply(builder.timeout(self.timeout))
    }

    fn workers(&self, outbox: &Outbox) -> Workers {
        let workers = self.concurrency.into_iter().fold(outbox.workers(), Workers::concurrency);
        let workers = self.poll_interval.into_iter().fold(workers, Workers::poll_interval);
        if self.continue_after_dead { workers.continue_after_dead() } else { workers }
    }
}
