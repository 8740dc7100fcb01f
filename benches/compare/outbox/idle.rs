//! How soon idle workers send a message that their own process has committed.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use tower_webhook::{outbox::EndpointConfig, store::SqlDatabase};

use super::{
    sender::{Call, Sender, on_postgres, on_sqlite, outbox, runtime},
    traffic::{Receiver, message},
};
use crate::{
    report::{Goal, Report},
    timing::Times,
};

const ROUNDS: usize = 21;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn run(report: &mut Report) {
    runtime().block_on(async {
        compare(report, on_postgres().await).await;
        compare(report, on_sqlite().await).await;
    });
}

async fn compare<DB: SqlDatabase>(report: &mut Report, sender: Sender<DB>) {
    let (receiver, outbox) = (Receiver::start(), outbox(&sender.store));
    outbox.add(EndpointConfig::new(receiver.url("acme.example", "/"))).await.unwrap();
    outbox.workers().start().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for call in Call::ALL {
        let mut waits = Vec::new();
        for number in 0..ROUNDS {
            // Uneven pauses, so that the commits do not keep step with the workers' looks.
            sleep(Duration::from_millis(random.u64(100..200))).await;
            let mut start = Instant::now();
            match call {
                Call::Publish => drop(outbox.publish(message(number)).await.unwrap()),
                Call::PublishIn => {
                    let mut transaction = sender.store.pool().begin().await.unwrap();
                    outbox.publish_in(&mut transaction, message(number)).await.unwrap();
                    sleep(Duration::from_millis(random.u64(..50))).await;
                    start = Instant::now();
                    transaction.commit().await.unwrap();
                }
            }
            receiver.arrivals(1).await;
            waits.push(start.elapsed());
        }
        report.add(
            &call.row::<DB>("commit to arrival when idle / the poll interval"),
            &Times::from_iter(waits),
            &Times::from_iter([POLL_INTERVAL; ROUNDS]),
            Goal::Cost(Some(0.1)),
        );
    }
    outbox.shutdown().await.unwrap();
}
