//! Publishing inside the caller's transaction.

use std::time::Duration;

use axum::{Router, body::Body, routing::post};
use futures_util::FutureExt;
use http::StatusCode;
use tower::ServiceExt;
use tower_webhook::{
    Transaction, Verified, scheme,
    sqlx::Acquire,
    store::SqlStore,
    testing::{self, Delivery},
};

use crate::{databases::*, receiver::Receiver, support::*};

on_both!(
    a_commit_sends_and_a_rollback_does_not,
    a_handlers_transaction_publishes_once_with_its_event,
    a_call_that_is_dropped_stores_all_of_its_message_or_nothing,
    a_commit_in_this_process_needs_no_poll,
);

async fn a_commit_sends_and_a_rollback_does_not<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    add(&outbox, receiver.config()).await;

    let mut transaction = store.pool().begin().await.unwrap();
    outbox.publish_in(&mut transaction, message("rolled-back").ordering_key("k")).await.unwrap();
    transaction.rollback().await.unwrap();

    let mut transaction = store.pool().begin().await.unwrap();
    outbox.publish_in(&mut transaction, message("dropped")).await.unwrap();
    drop(transaction);

    let mut transaction = store.pool().begin().await.unwrap();
    outbox.publish_in(&mut transaction, message("first").ordering_key("k")).await.unwrap();
    let mut savepoint = transaction.begin().await.unwrap();
    outbox.publish_in(&mut savepoint, message("undone").ordering_key("k")).await.unwrap();
    savepoint.rollback().await.unwrap();
    invalid(outbox.publish_in(&mut transaction, message("no.dots")).await);
    outbox.publish_in(&mut transaction, message("second").ordering_key("k")).await.unwrap();
    assert!(!outbox.publish_in(&mut transaction, message("first")).await.unwrap().is_new);
    transaction.commit().await.unwrap();

    work(&outbox).await;
    assert_eq!(receiver.ids(), ["first", "second"]);
    assert_eq!(rows(&store, "messages").await, 2);
    assert!(outbox.publish(message("rolled-back")).await.unwrap().is_new);
}

async fn a_handlers_transaction_publishes_once_with_its_event<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    add(&outbox, receiver.config()).await;
    let layer = testing::builder(scheme::standard()).inbox("shop", store.clone()).build().unwrap();
    let (sender, pool) = (outbox.clone(), store.pool().clone());
    let handler = move |event: Verified| async move {
        let attempt = event.attempt().unwrap();
        let mut transaction = Transaction::begin(&event, &pool).await.unwrap();
        sender.publish_in(&mut transaction, message(&format!("attempt-{attempt}"))).await.unwrap();
        if attempt == 2 {
            transaction.commit().await.unwrap();
        }
        StatusCode::INTERNAL_SERVER_ERROR
    };
    let app = Router::new().route("/", post(handler).route_layer(layer.clone()));
    let event = Delivery::new(scheme::standard()).to("/").signed().unwrap();
    assert_eq!(app.clone().oneshot(event.map(Body::new)).await.unwrap().status(), 200);

    layer.workers(app).unwrap().retries([AT_ONCE; 5]).run_until_idle().await.unwrap();
    work(&outbox).await;
    assert_eq!(receiver.ids(), ["attempt-2"]);
}

async fn a_call_that_is_dropped_stores_all_of_its_message_or_nothing<DB: Sql>(store: SqlStore<DB>) {
    let outbox = outbox(&store);
    add(&outbox, Receiver::accepting().await.config()).await;
    publish(&outbox, ["first"]).await;
    run(&store, "CREATE TABLE tower_webhook_effects (n bigint)").await;
    for (number, id) in ids(32).iter().enumerate() {
        let mut transaction = store.pool().begin().await.unwrap();
        DB::run(&mut transaction, "INSERT INTO tower_webhook_effects VALUES (1)").await;
        let mut publishing = outbox.publish_in(&mut transaction, message(id));
        for _ in 0..number % 8 {
            if (&mut publishing).now_or_never().is_some() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(number as u64 / 8)).await;
        }
        drop(publishing);
        transaction.commit().await.unwrap();
    }
    assert_eq!(rows(&store, "effects").await, 32);
    assert_eq!(rows(&store, "messages").await, rows(&store, "inbox").await);
}

async fn a_commit_in_this_process_needs_no_poll<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    add(&outbox, receiver.config()).await;
    // The test would give up before the first poll.
    outbox.workers().poll_interval(Duration::from_secs(45)).start().unwrap();
    publish(&outbox, ["a"]).await;
    until_done(&outbox, 1).await;
    outbox.publish(message("ordered").ordering_key("k")).await.unwrap();
    until_done(&outbox, 2).await;

    let mut transaction = store.pool().begin().await.unwrap();
    outbox.publish_in(&mut transaction, message("b")).await.unwrap();
    transaction.commit().await.unwrap();
    until_done(&outbox, 3).await;
}

#[tokio::test]
async fn a_transaction_on_another_kind_of_database_is_refused() {
    let ((_folder, other), outbox) = (sqlite().await, outbox(&postgres().await));
    let mut transaction = other.pool().begin().await.unwrap();
    assert!(invalid(outbox.publish_in(&mut transaction, message("a")).await).contains("is not"));
}
