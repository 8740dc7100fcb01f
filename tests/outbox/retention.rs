//! What is deleted, and when.

use std::time::Duration;

use tower_webhook::{
    outbox::{Filter, Outbox},
    store::SqlStore,
};

use crate::{databases::*, receiver::Receiver, support::*};

on_both!(
    pruning_keeps_dead_and_waiting_deliveries_with_their_messages,
    expiry_keeps_dead_and_waiting_deliveries_with_their_messages,
);

/// Leaves a delivery that is done, one that is dead, one that waits, and a message with none.
async fn fill(outbox: &Outbox) -> Receiver {
    let receiver = Receiver::accepting().await;
    add(outbox, receiver.config()).await;
    for (id, status) in [("done", 200), ("dead", 400)] {
        receiver.set_status(status);
        publish(outbox, [id]).await;
        work(outbox).await;
    }
    publish(outbox, ["waiting"]).await;
    publish(&outbox.tenant("nobody"), ["unsent"]).await;
    receiver.set_status(200);
    moment().await;
    receiver
}

async fn assert_unfinished_are_kept<DB: Sql>(store: &SqlStore<DB>, outbox: &Outbox) {
    let kept = run(store, "SELECT key FROM tower_webhook_messages ORDER BY key").await;
    assert_eq!(kept, ["dead:", "waiting:"]);
    assert!(!outbox.publish(message("dead")).await.unwrap().is_new);
    assert_eq!(outbox.deliveries().resend_missed(&Filter::new()).await.unwrap(), 0);
    assert_eq!(outbox.deliveries().resend_failed(&Filter::new()).await.unwrap(), 1);
    work(outbox).await;
}

async fn pruning_keeps_dead_and_waiting_deliveries_with_their_messages<DB: Sql>(
    store: SqlStore<DB>,
) {
    let outbox = outbox(&store);
    let receiver = fill(&outbox).await;
    for age in [HOUR, Duration::MAX] {
        assert_eq!((outbox.prune(age).await.unwrap(), rows(&store, "messages").await), (0, 4));
    }
    assert_eq!(outbox.prune(Duration::ZERO).await.unwrap(), 1);
    assert_unfinished_are_kept(&store, &outbox).await;
    assert_eq!(receiver.sorted_ids(), ["dead", "dead", "done", "waiting"]);

    assert_eq!(outbox.prune(Duration::ZERO).await.unwrap(), 2);
    for table in ["messages", "inbox", "attempts"] {
        assert_eq!(rows(&store, table).await, 0, "{table}");
    }
}

async fn expiry_keeps_dead_and_waiting_deliveries_with_their_messages<DB: Sql>(
    store: SqlStore<DB>,
) {
    let outbox = builder(&store).retention(HOUR).build().unwrap();
    let receiver = fill(&outbox).await;
    let an_hour_passes = "UPDATE tower_webhook_inbox SET due_at = due_at - 3600001;
        UPDATE tower_webhook_messages SET expires_at = expires_at - 3600000, sweep_at = sweep_at - 3600000";
    run(&store, an_hour_passes).await;

    // A store sweeps when it starts, and so do workers.
    let restarted = replica(&store).await;
    eventually("the delivery is swept", async || counts(&outbox).await.done == 0).await;
    let sweeper = crate::support::outbox(&restarted);
    let endpoint = outbox.endpoint(&outbox.endpoints().await.unwrap()[0].id);
    endpoint.pause().await.unwrap();
    start(&sweeper);
    eventually("messages are swept", async || rows(&store, "messages").await == 2).await;
    sweeper.shutdown().await.unwrap();
    endpoint.resume().await.unwrap();
    assert_unfinished_are_kept(&store, &outbox).await;
    assert_eq!(receiver.sorted_ids(), ["dead", "dead", "done", "waiting"]);
}
