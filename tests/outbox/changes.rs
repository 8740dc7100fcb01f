//! A change to an endpoint holds at once, on every replica.

use std::time::Duration;

use futures_util::{
    FutureExt,
    future::{join_all, try_join_all},
};
use tower_webhook::{
    outbox::{AttemptOutcome, EndpointState, Filter, Message, OutboxError},
    store::SqlStore,
};

use crate::{databases::*, receiver::Receiver, support::*};

on_both!(
    another_replica_sends_under_the_new_settings,
    a_pause_holds_deliveries_without_spending_attempts,
    a_removed_endpoint_gets_nothing_more_and_leaves_nothing,
    a_removal_that_is_cut_short_is_finished,
    changes_at_the_same_time_all_apply,
);

async fn another_replica_sends_under_the_new_settings<DB: Sql>(store: SqlStore<DB>) {
    let worker = builder(&replica(&store).await).retries([HOUR]).build().unwrap();
    let (outbox, old, new) =
        (outbox(&store), Receiver::with_status(500).await, Receiver::accepting().await);
    let endpoint = add(&outbox, old.config().header("X-Old", "1").header("X-Kept", "2")).await;
    start(&worker);
    publish(&outbox, ["a"]).await;
    eventually("it has failed", async || statuses(&outbox, "a").await == [500]).await;

    let changed = endpoint.update(|config| {
        config.url(&new.url).without_header("x-OLD").header("X-New", "3").event_types(["order.*"])
    });
    assert_eq!(changed.await.unwrap().headers, ["x-kept", "x-new"]);
    assert_eq!(endpoint.get().await.unwrap().failing_since, None);
    assert_eq!(worker.publish(message("b")).await.unwrap().deliveries, 0);
    make_due(&store).await;
    until_done(&outbox, 1).await;

    let request = new.last();
    assert_eq!((request.header("x-kept"), request.header("x-new")), ("2", "3"));
    assert!(!request.headers.contains_key("x-old"));
    let urls = details(&outbox, "a").await.attempts.into_iter().map(|one| one.url.unwrap());
    assert_eq!(Vec::from_iter(urls), [old.url, new.url]);
    assert_eq!(worker.publish(Message::exact("order.made", "")).await.unwrap().deliveries, 1);
}

async fn a_pause_holds_deliveries_without_spending_attempts<DB: Sql>(store: SqlStore<DB>) {
    let (worker, outbox) = (outbox(&replica(&store).await), outbox(&store));
    let (paused, other) = (Receiver::accepting().await, Receiver::accepting().await);
    let endpoint = add(&outbox, paused.config()).await;
    add(&outbox, other.config()).await;
    publish(&outbox, ["a"]).await;
    assert!(endpoint.pause().await.unwrap() && !endpoint.pause().await.unwrap());
    publish(&outbox, ["b"]).await;
    for id in ["c", "d"] {
        outbox.publish(message(id).ordering_key("k")).await.unwrap();
    }
    assert_eq!((work(&worker).await.succeeded, paused.count()), (4, 0));
    let waiting = endpoint.deliveries().list(&Filter::new()).await.unwrap().entries;
    assert!(waiting.iter().all(|one| one.attempts == 0 && one.paused == (one.id != "d")));
    let states = outbox.endpoints().await.unwrap().into_iter().map(|endpoint| endpoint.state);
    assert_eq!(states.filter(|state| *state == EndpointState::Paused).count(), 1);

    let test = endpoint.test().await.unwrap();
    assert_eq!((test.outcome, test.status), (AttemptOutcome::Succeeded, Some(204)));
    assert!(paused.last().body.starts_with(br#"{"type":"webhook.test""#));

    start(&worker);
    assert!(endpoint.resume().await.unwrap() && !endpoint.resume().await.unwrap());
    until_done(&outbox, 8).await;
}

async fn a_removed_endpoint_gets_nothing_more_and_leaves_nothing<DB: Sql>(store: SqlStore<DB>) {
    let (worker, outbox) = (outbox(&replica(&store).await), outbox(&store));
    let (receiver, gate) = Receiver::gated().await;
    let endpoint = add(&outbox, receiver.config()).await;
    for id in ids(5) {
        outbox.publish(message(&id).ordering_key("k")).await.unwrap();
    }
    start(&worker);
    gate.reached().await;
    endpoint.pause().await.unwrap();
    endpoint.remove().await.unwrap();
    assert_eq!(worker.publish(message("later")).await.unwrap().deliveries, 0);
    gate.open();
    until_done(&outbox, 1).await;

    assert_eq!(receiver.ids(), ["m000"]);
    assert!(matches!(endpoint.get().await, Err(OutboxError::NoSuchEndpoint)));
    assert!(matches!(endpoint.remove().await, Err(OutboxError::NoSuchEndpoint)));
    outbox.prune(Duration::ZERO).await.unwrap();
    for table in ["endpoints", "subscriptions", "pauses", "inbox", "attempts", "messages"] {
        assert_eq!(rows(&store, table).await, 0, "{table}");
    }
}

async fn a_removal_that_is_cut_short_is_finished<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    let paused_with_backlog = async |ids: [&str; 2]| {
        let endpoint = add(&outbox, receiver.config()).await;
        endpoint.pause().await.unwrap();
        publish(&outbox, ids).await;
        endpoint
    };
    let is_clean = async || rows(&store, "inbox").await + rows(&store, "pauses").await == 0;

    // The caller hangs up.
    let endpoint = paused_with_backlog(["a", "b"]).await;
    endpoint.remove().now_or_never();
    eventually("nothing is left", is_clean).await;

    // The process dies after the first step, and the call is made again.
    let endpoint = paused_with_backlog(["c", "d"]).await;
    run(&store, "DELETE FROM tower_webhook_subscriptions; DELETE FROM tower_webhook_endpoints")
        .await;
    assert!(matches!(endpoint.remove().await, Err(OutboxError::NoSuchEndpoint)));
    assert!(is_clean().await);
}

async fn changes_at_the_same_time_all_apply<DB: Sql>(store: SqlStore<DB>) {
    let replicas = [outbox(&store), outbox(&replica(&store).await)];
    let id = replicas[0].add(Receiver::accepting().await.config()).await.unwrap().endpoint.id;
    let (endpoints, names) = (replicas.each_ref().map(|outbox| outbox.endpoint(&id)), ids(8));
    let changes = names.iter().zip(endpoints.iter().cycle()).map(|(name, endpoint)| {
        endpoint.update(move |config| config.header(name, "1").event_types([name]))
    });
    try_join_all(changes).await.unwrap();

    let mut endpoint = endpoints[0].get().await.unwrap();
    endpoint.headers.sort();
    assert_eq!(endpoint.headers, names);
    let published =
        join_all(names.iter().map(|name| replicas[1].publish(Message::exact(name, ""))));
    let taken =
        names.iter().zip(published.await).filter(|(_, one)| one.as_ref().unwrap().deliveries > 0);
    assert!(taken.map(|(name, _)| name).eq(&endpoint.event_types));
}
