//! How fast an endpoint is sent to, and that it holds up no other.

use std::{future::ready, time::Duration};

use http::StatusCode;
use tokio::{sync::watch, time::Instant};
use tower_webhook::{
    outbox::{Filter, Outbox},
    store::SqlStore,
};

use crate::{databases::*, receiver::Receiver, support::*};

on_both!(
    replicas_share_a_rate,
    receivers_that_hang_hold_up_no_other,
    a_failing_receiver_is_probed_while_its_backlog_spends_no_attempts,
);

/// Has a message go to another endpoint, which shows that the workers have had their chance.
async fn let_workers_look(outbox: &Outbox, tenant: &str) {
    let (other, receiver) = (outbox.tenant(tenant), Receiver::accepting().await);
    add(&other, receiver.config()).await;
    for (id, done) in ids(3).iter().zip(1..) {
        publish(&other, [id]).await;
        until_done(&other, done).await;
    }
}

/// Accepts each request, but not while the flag is set.
async fn holding() -> (Receiver, watch::Sender<bool>) {
    let (hold, is_held) = watch::channel(false);
    let answer = move |_| {
        let mut is_held = is_held.clone();
        async move { _ = is_held.wait_for(|is_held| !is_held).await }
    };
    (Receiver::answering(answer).await, hold)
}

#[tokio::test]
async fn concurrency_is_bounded_from_the_first_attempt_and_after_a_change_elsewhere() {
    let (_folder, store) = sqlite().await;
    let (worker, (receiver, hold)) = (outbox(&replica(&store).await), holding().await);
    let acme = outbox(&store).tenant("acme");
    let endpoint = add(&acme, receiver.config().concurrency(1)).await;
    start(&worker);
    let mut sent = 0;
    for (round, bound) in [1, 8, 3].into_iter().enumerate() {
        let batch =
            |name, count| ids(count).into_iter().map(move |id| format!("{name}{round}{id}"));
        endpoint.update(|config| config.concurrency(bound)).await.unwrap();
        if bound == 8 {
            // The window grows only with answers.
            publish(&acme, batch("warm", 100)).await;
            sent += 100;
            until_done(&acme, sent as u64).await;
        }
        hold.send_replace(true);
        publish(&acme, batch("held", 20)).await;
        receiver.until(sent + bound).await;
        let_workers_look(&worker, &round.to_string()).await;
        assert_eq!(receiver.count() - sent, bound);
        hold.send_replace(false);
        sent += 20;
        until_done(&acme, sent as u64).await;
    }
    assert_eq!(receiver.count(), sent);
}

#[tokio::test]
async fn a_run_until_idle_finishes_an_endpoint_that_takes_one_at_a_time() {
    let (_folder, store) = sqlite().await;
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    add(&outbox, receiver.config().concurrency(1)).await;
    publish(&outbox, ids(4)).await;
    assert_eq!(work(&outbox).await.succeeded, 4);
}

async fn replicas_share_a_rate<DB: Sql>(store: SqlStore<DB>) {
    const INTERVAL: Duration = Duration::from_millis(50);
    let replicas = [outbox(&store), outbox(&replica(&store).await)];
    let receiver = Receiver::accepting().await;
    add(&replicas[0], receiver.config().rate_limit(20, 20 * INTERVAL)).await;
    publish(&replicas[0], ids(40)).await;
    let began = Instant::now().into_std();
    replicas.iter().for_each(start);
    until_done(&replicas[0], 40).await;

    // A slow machine only makes them later. The allowance is for the database's whole milliseconds.
    assert_eq!(receiver.sorted_ids(), ids(40));
    for (number, request) in receiver.received().iter().enumerate() {
        let since = request.at - began + Duration::from_millis(5);
        assert!(since >= INTERVAL * number as u32, "request {number} came after {since:?}");
    }
}

#[tokio::test]
async fn a_slow_rate_spends_no_attempts_and_outlasts_other_changes() {
    let (_folder, store) = sqlite().await;
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    let endpoint = add(&outbox, receiver.config().rate_limit(1, HOUR)).await;
    publish(&outbox, ids(3)).await;
    let work_now = async || {
        make_due(&store).await;
        work(&outbox).await.succeeded
    };
    assert_eq!(work_now().await, 1);
    endpoint.rotate().await.unwrap();
    endpoint.update(|config| config.description("the same rate")).await.unwrap();
    assert_eq!(work_now().await, 0);
    assert_eq!(rows(&store, "attempts").await, 1);

    endpoint.update(|config| config.rate_limit(2, HOUR)).await.unwrap();
    assert_eq!(work_now().await, 1);
    endpoint.update(|config| config.without_rate_limit()).await.unwrap();
    assert_eq!(work_now().await, 1);
}

async fn receivers_that_hang_hold_up_no_other<DB: Sql>(store: SqlStore<DB>) {
    let outbox = builder(&store).timeout(HOUR).build().unwrap();
    let ((hanging, _gate), healthy) = (Receiver::gated().await, Receiver::accepting().await);
    for _ in 0..6 {
        add(&outbox, hanging.config()).await;
    }
    publish(&outbox, ids(50)).await;
    outbox.workers().concurrency(16).start().unwrap();
    hanging.until(6).await;

    add(&outbox.tenant("healthy"), healthy.config()).await;
    publish(&outbox.tenant("healthy"), ids(50)).await;
    until_done(&outbox, 50).await;
    assert!(hanging.count() <= 12, "{}", hanging.count());
}

async fn a_failing_receiver_is_probed_while_its_backlog_spends_no_attempts<DB: Sql>(
    store: SqlStore<DB>,
) {
    let outbox = builder(&store).retries([HOUR]).build().unwrap();
    let (acme, failing) = (outbox.tenant("acme"), Receiver::with_status(502).await);
    add(&acme, failing.config()).await;
    publish(&acme, ids(100)).await;
    start(&outbox);
    let_workers_look(&outbox, "healthy").await;
    failing.until(8).await;
    failing.set_status(200);
    eventually("the backlog is sent", async || failing.count() == 100).await;
    outbox.shutdown().await.unwrap();

    let requests = failing.received();
    assert!(requests[7].at - requests[6].at >= Duration::from_millis(500));
    let counts = counts(&acme).await;
    assert!((7..=12).contains(&counts.pending) && counts.dead == 0, "{counts:?}");
    assert_eq!(rows(&store, "attempts").await, 103);
}

#[tokio::test]
async fn messages_that_are_rejected_do_not_slow_the_endpoint() {
    let (_folder, store) = sqlite().await;
    let (outbox, receiver) = (outbox(&store), Receiver::with_status(422).await);
    add(&outbox, receiver.config()).await;
    publish(&outbox, ids(30)).await;
    assert_eq!(work(&outbox).await.dead, 30);
}

#[tokio::test]
async fn retry_after_holds_the_whole_endpoint_until_it_is_changed() {
    let (_folder, store) = sqlite().await;
    let outbox = builder(&store).retries([HOUR]).build().unwrap();
    let busy = (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "600")]);
    let (busy, mended) =
        (Receiver::answering(move |_| ready(busy)).await, Receiver::accepting().await);
    let endpoint = add(&outbox, busy.config()).await;
    start(&outbox);
    publish(&outbox, ["first"]).await;
    eventually("it has failed", async || statuses(&outbox, "first").await == [503]).await;
    publish(&outbox, ids(5)).await;
    let_workers_look(&outbox, "other").await;
    assert_eq!(busy.count(), 1);

    endpoint.update(|config| config.url(&mended.url)).await.unwrap();
    let deliveries = endpoint.deliveries();
    eventually("they go", async || deliveries.count(&Filter::new()).await.unwrap().done == 5).await;
}
