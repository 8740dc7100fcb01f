//! Mistakes in set-up, and a database that the released version made.

use std::time::Duration;

use tower_webhook::{
    inbox::Inbox,
    outbox::Outbox,
    scheme::Scheme,
    sqlx::{PgPool, Pool, SqlitePool},
    store::SqlStore,
};

use crate::{databases::*, receiver::Receiver, support::*};

#[tokio::test]
async fn a_mistake_is_an_error_from_build() {
    let (_folder, store) = sqlite().await;
    let good = || builder(&store);
    for (builder, reason) in [
        (Outbox::builder(&store, ""), "is empty"),
        (Outbox::builder(&store, "whsec_c2hvcnQ="), "24 random bytes"),
        (good().other_key("not a key"), "the outbox's key"),
        (good().timeout(Duration::ZERO), "timeout"),
        (good().timeout(Duration::MAX), "timeout"),
        (good().retention(Duration::MAX), "retention"),
        (good().disable_after(Duration::ZERO), "disabled"),
        (good().retries([Duration::MAX]), "retry"),
        (good().allow_network("10.0.0.0/33"), "not a range"),
        (good().allow_network("localhost"), "not a range"),
        (good().root_certificates("/etc/ssl/ca.pem"), "PEM"),
        (good().scheme(Scheme::new("bare", "x-signature")), "signature"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(reason), "{reason}: {error}");
    }
    let error = outbox(&store).workers().concurrency(0).start().unwrap_err();
    assert!(error.to_string().contains("concurrency"));
}

async fn sends_after_migrating<DB: Sql>(pool: Pool<DB>, fixture: &str) {
    DB::run(&mut pool.acquire().await.unwrap(), fixture).await;
    let store = SqlStore::from_pool(&pool).await.unwrap();
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    add(&outbox, receiver.config()).await;
    let mut transaction = pool.begin().await.unwrap();
    for id in ["b", "a"] {
        outbox.publish_in(&mut transaction, message(id).ordering_key("k")).await.unwrap();
    }
    transaction.commit().await.unwrap();
    work(&outbox).await;
    assert_eq!(receiver.ids(), ["b", "a"]);
    assert_eq!(outbox.prune(Duration::ZERO).await.unwrap(), 2);
    assert_eq!(Inbox::new(&store).counts().await.unwrap().pending, 1);
}

#[tokio::test]
async fn a_released_sqlite_file_is_migrated_and_sends() {
    let (_folder, url) = sqlite_url();
    let pool = SqlitePool::connect(&format!("{url}?mode=rwc")).await.unwrap();
    sends_after_migrating(pool, include_str!("../formats/sqlite-2.sql")).await;
}

#[tokio::test]
async fn a_released_postgres_database_is_migrated_and_sends() {
    let pool = PgPool::connect(&postgres_url().await).await.unwrap();
    sends_after_migrating(pool, include_str!("../formats/postgres-2.sql")).await;
}
