//! What a caller's session, a pooler and an outage can do on Postgres.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use tower_webhook::{
    outbox::OutboxError,
    sqlx::{self, PgPool, postgres::PgConnectOptions},
    store::PostgresStore,
};

use crate::{
    databases::*,
    receiver::Receiver,
    servers::{Postgres, proxy::Proxy},
    support::*,
};

#[tokio::test]
async fn a_callers_search_path_neither_misleads_nor_changes() {
    let public = postgres().await;
    run(&public, r#"CREATE SCHEMA "Odd.name""#).await;
    let options = PgConnectOptions::clone(&public.pool().connect_options());
    let pool = PgPool::connect_lazy_with(options.options([("search_path", r#""Odd.name""#)]));
    let store = PostgresStore::from_pool(&pool).await.unwrap();
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    add(&outbox, receiver.config()).await;

    // The first path leads to another set of the tables, and the second to none.
    for path in ["public", "nowhere"] {
        let mut transaction = pool.begin().await.unwrap();
        let shadow = format!(
            "SET LOCAL search_path = {path}; CREATE TEMP TABLE tower_webhook_messages () ON COMMIT DROP"
        );
        sqlx::Postgres::run(&mut transaction, &shadow).await;
        assert_eq!(outbox.publish_in(&mut transaction, message(path)).await.unwrap().deliveries, 1);
        let settings = "SHOW search_path; SHOW enable_seqscan; SHOW lock_timeout";
        assert_eq!(sqlx::Postgres::run(&mut transaction, settings).await, [path, "on", "0"]);
        transaction.commit().await.unwrap();
    }
    work(&outbox).await;
    assert_eq!(receiver.sorted_ids(), ["nowhere", "public"]);
    assert_eq!(rows(&public, "messages").await, 0);
}

#[tokio::test]
async fn strict_isolation_does_not_clash_with_the_workers() {
    let store = postgres().await;
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    let endpoint = add(&outbox, receiver.config().rate_limit(1000, Duration::from_secs(1))).await;
    for (number, level) in ["REPEATABLE READ", "SERIALIZABLE"].into_iter().enumerate() {
        let ordered = |id: &str| message(&format!("{id}{number}")).ordering_key("k");
        let mut transaction = store.pool().begin().await.unwrap();
        let snapshot = format!("SET TRANSACTION ISOLATION LEVEL {level}; SELECT 1");
        sqlx::Postgres::run(&mut transaction, &snapshot).await;

        // The endpoint's row and the ordering key both change after the snapshot.
        outbox.publish(ordered("outside")).await.unwrap();
        endpoint.rotate().await.unwrap();
        work(&outbox).await;
        outbox.publish_in(&mut transaction, ordered("inside")).await.unwrap();
        transaction.commit().await.unwrap();
        work(&outbox).await;
    }
    assert_eq!(receiver.ids(), ["outside0", "inside0", "outside1", "inside1"]);
}

#[tokio::test]
async fn a_transaction_that_commits_late_holds_up_nothing_and_is_still_sent() {
    let store = postgres().await;
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    let endpoint = add(&outbox, receiver.config()).await;
    start(&crate::support::outbox(&replica(&store).await));

    let mut transaction = store.pool().begin().await.unwrap();
    outbox.publish_in(&mut transaction, message("late")).await.unwrap();
    outbox.publish_in(&mut transaction, message("late-ordered").ordering_key("k")).await.unwrap();
    let an_hour_ago = "UPDATE tower_webhook_inbox SET due_at = due_at - 3600000 WHERE due_at > 0";
    sqlx::Postgres::run(&mut transaction, an_hour_ago).await;

    endpoint.update(|config| config.event_types(["invoice.*"])).await.unwrap();
    outbox.publish(message("prompt").ordering_key("k")).await.unwrap();
    until_done(&outbox, 1).await;
    assert_eq!(receiver.ids(), ["prompt"]);
    transaction.commit().await.unwrap();
    until_done(&outbox, 3).await;
}

#[tokio::test]
async fn an_id_that_an_open_transaction_holds_fails_alone() {
    let store = postgres().await;
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    add(&outbox, receiver.config()).await;
    let mut transaction = store.pool().begin().await.unwrap();
    outbox.publish_in(&mut transaction, message("held")).await.unwrap();

    // It must not be called a duplicate, since the transaction may yet roll back.
    let results = join_all(["a", "held", "b"].map(|id| outbox.publish(message(id)))).await;
    assert!(matches!(results[..], [Ok(_), Err(OutboxError::Store(_)), Ok(_)]), "{results:?}");
    transaction.rollback().await.unwrap();
    assert!(outbox.publish(message("held")).await.unwrap().is_new);
    work(&outbox).await;
    assert_eq!(receiver.sorted_ids(), ["a", "b", "held"]);
}

#[tokio::test]
async fn a_commit_after_the_endpoints_removal_sends_nothing() {
    let store = postgres().await;
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    let endpoint = add(&outbox, receiver.config()).await;
    let mut transaction = store.pool().begin().await.unwrap();
    for message in [message("a"), message("b").ordering_key("k"), message("c").ordering_key("k")] {
        outbox.publish_in(&mut transaction, message).await.unwrap();
    }
    endpoint.remove().await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!((work(&outbox).await.unhandled, receiver.count()), (3, 0));
}

#[tokio::test]
async fn it_works_behind_pgbouncer_even_when_callers_hold_every_connection() {
    let server = Postgres::start(&["fsync=off"]);
    let (_pooler, url) = server.behind_pgbouncer();
    let store = PostgresStore::connect(&url).await.unwrap();
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    let endpoint = add(&outbox, receiver.config().rate_limit(1000, Duration::from_secs(1))).await;

    let mut transactions = join_all([(); 3].map(|()| store.pool().begin())).await;
    for (transaction, id) in transactions.iter_mut().zip(["x", "y", "z"]) {
        let publishing = outbox.publish_in(transaction.as_mut().unwrap(), message(id));
        timeout(Duration::from_secs(20), publishing).await.expect("it needs no other").unwrap();
    }
    for transaction in transactions {
        transaction.unwrap().commit().await.unwrap();
    }
    for id in ids(10) {
        outbox.publish(message(&id).ordering_key("k")).await.unwrap();
        endpoint.update(|config| config.description(&id)).await.unwrap();
    }
    start(&outbox);
    until_done(&outbox, 13).await;
    assert_eq!(outbox.prune(Duration::ZERO).await.unwrap(), 13);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_crash_of_the_database_loses_and_repeats_nothing() {
    let mut server = Postgres::start(&[]);
    let store = PostgresStore::connect(&server.url()).await.unwrap();
    let (outbox, (receiver, gate)) = (outbox(&store), Receiver::gated().await);
    add(&outbox, receiver.config()).await;
    publish(&outbox, ids(10)).await;
    start(&outbox);
    receiver.until(2).await;

    server.process.kill();
    gate.open();
    let during = outbox.publish(message("m010")).await;
    assert!(matches!(during, Err(OutboxError::Store(_))), "{during:?}");
    server.restart();
    eventually("it publishes", async || outbox.publish(message("m010")).await.is_ok()).await;
    receiver.until(11).await;
    outbox.shutdown().await.unwrap();
    let restarted = crate::support::outbox(&replica(&store).await);
    assert_eq!((counts(&restarted).await.done, receiver.sorted_ids()), (11, ids(11)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_slow_database_takes_none_of_the_receivers_time() {
    let server = Postgres::start(&["fsync=off"]);
    let proxy = Proxy::to(server.port);
    let url = server.url().replace(&server.port.to_string(), &proxy.port.to_string());
    let direct = outbox(&PostgresStore::connect(&server.url()).await.unwrap());
    let slow = builder(&PostgresStore::connect(&url).await.unwrap());
    let (slow, receiver) = (slow.timeout(Duration::from_secs(1)), Receiver::accepting().await);
    let slow = slow.build().unwrap();
    add(&direct, receiver.config().rate_limit(1000, Duration::from_secs(1))).await;
    publish(&direct, ids(2)).await;

    // A first fetch and a first booking each take longer than the timeout.
    proxy.set_delay(Duration::from_millis(90));
    start(&slow);
    until_done(&direct, 2).await;
    assert_eq!(receiver.sorted_ids(), ids(2));
}
