//! 10,000 endpoints, each with a tenant and a host of its own, beside one; and a tenth of them hanging.

use futures_util::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tower_webhook::{
    outbox::{EndpointConfig, Filter, State},
    store::SqlDatabase,
};

use super::{
    sender::{Call, Sender, Turn, on_postgres, on_sqlite, outbox, runtime},
    traffic::Receiver,
};
use crate::{
    report::{Goal, Report},
    timing::Times,
};

const ENDPOINTS: usize = 10_000;
const ROUNDS: usize = 3;

pub(super) fn postgres(report: &mut Report) {
    runtime().block_on(async { compare(report, on_postgres().await).await });
}

pub(super) fn sqlite(report: &mut Report) {
    runtime().block_on(async { compare(report, on_sqlite().await).await });
}

fn each_in_turn(number: usize) -> String {
    (number % ENDPOINTS).to_string()
}

async fn compare<DB: SqlDatabase>(report: &mut Report, sender: Sender<DB>) {
    // Both ends of every connection are in this process.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let (store, receiver) = (&sender.store, &Receiver::start());
    let outbox = outbox(store);
    let adding = stream::iter(0..ENDPOINTS).for_each_concurrent(8, async |number| {
        let path = if number % 10 == 0 { "/flaky" } else { "/" };
        let url = receiver.url(&format!("customer-{number}.example"), path);
        outbox.tenant(&each_in_turn(number)).add(EndpointConfig::new(url)).await.unwrap();
    });
    adding.await;

    for (call, rounds) in [(Call::Publish, ROUNDS), (Call::PublishIn, 1)] {
        let turns = [each_in_turn, |_| "1".into()]
            .map(|tenant| Turn::all_arriving(call, ENDPOINTS, tenant));
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..rounds {
            for (turn, times) in turns.iter().zip(&mut times) {
                times.push(turn.time(store, receiver).await);
            }
        }
        let [many, one] = times.map(Times::from_iter);
        let row = call.row::<DB>("10,000 endpoints / one");
        report.add(&row, &many, &one, Goal::Speedup(Some(0.5)));
    }

    // Long enough for the first attempts to time out. It stands between two turns with none hanging.
    let healthy = Turn::all_arriving(Call::Publish, 3 * ENDPOINTS, each_in_turn);
    let hanging = Turn { messages: 8 * ENDPOINTS, arrivals: 8 * ENDPOINTS / 10 * 9, ..healthy };
    let before = healthy.time(store, receiver).await;
    receiver.hangs.send_replace(true);
    let beside_hanging = hanging.time(store, receiver).await;
    outbox.deliveries().discard_all(&Filter::new().state(State::Pending)).await.unwrap();
    let after = healthy.time(store, receiver).await;
    report.add(
        &Call::Publish.row::<DB>("a tenth of 10,000 endpoints hanging / none"),
        &Times::from_iter([beside_hanging]),
        &Times::from_iter([(before + after) / 2]),
        Goal::Speedup(Some(0.8)),
    );
}
