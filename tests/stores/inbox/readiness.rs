//! The readiness of an inbox and its workers.

use tower_webhook::{
    StoreHealth,
    WorkerHealth::{self, *},
    store::SqliteStore,
    testing::Gate,
};

use super::*;
use crate::{every_store::eventually, postgres::open, servers::Postgres, sqlite::file};

on_both!(the_workers_are_followed_from_start_to_stop);

async fn becomes(shop: &Shop, workers: WorkerHealth, is_ready: bool) {
    eventually(&format!("the workers are {workers:?}"), async || {
        let readiness = shop.layer.readiness().await;
        (readiness.store, readiness.workers, readiness.is_ready())
            == (StoreHealth::Available, workers, is_ready)
    })
    .await;
}

async fn the_workers_are_followed_from_start_to_stop<DB: Sql>(store: SqlStore<DB>) {
    let (shop, stop) = (Shop::succeeding(inbox_on(&store)), Gate::default());
    shop.work().await;
    becomes(&shop, NotStarted, true).await;
    assert_eq!(run(store.pool(), "SELECT count(*) FROM tower_webhook_events").await, 0);

    let signal = stop.clone();
    let workers = shop.workers().poll_interval(Duration::from_millis(10));
    workers.with_graceful_shutdown(async move { signal.pass().await }).start().unwrap();
    becomes(&shop, Running, true).await;

    run(store.pool(), "ALTER TABLE tower_webhook_inbox RENAME TO elsewhere").await;
    becomes(&shop, Failing, false).await;
    run(store.pool(), "ALTER TABLE elsewhere RENAME TO tower_webhook_inbox").await;
    becomes(&shop, Running, true).await;

    stop.open();
    becomes(&shop, Stopped, false).await;
    shop.workers().start().unwrap();
    becomes(&shop, Running, true).await;
    shop.layer.shutdown().await.unwrap();
    becomes(&shop, Stopped, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_whose_runtime_has_stopped_are_not_ready() {
    let (_folder, url) = file();
    let shop = Shop::succeeding(inbox_on(&SqliteStore::connect(&url).await.unwrap()));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    {
        let _entered = runtime.enter();
        shop.workers().start().unwrap();
    }
    runtime.shutdown_background();
    assert_eq!(shop.layer.readiness().await.workers, Stopped);
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_whose_round_hangs_are_failing() {
    let server = Postgres::start(&[]);
    let store = open(&server).await;
    let shop = Shop::succeeding(inbox_on(&store).handler_timeout(Duration::from_millis(100)));
    assert_eq!(shop.deliver("a").await, QUEUED);
    let hang = "CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(600); END $$;
        CREATE TRIGGER hang BEFORE UPDATE ON tower_webhook_inbox FOR EACH ROW EXECUTE FUNCTION hang()";
    run(store.pool(), hang).await;
    shop.workers().start().unwrap();
    becomes(&shop, Failing, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_postgres_that_only_reads_is_not_ready() {
    let mut server = Postgres::start(&[]);
    let store = open(&server).await;
    let shop = Shop::succeeding(inbox_on(&store));
    assert!(shop.layer.readiness().await.is_ready());

    run(store.pool(), "ALTER SYSTEM SET default_transaction_read_only = on").await;
    server.process.kill();
    server.restart();
    eventually("it reads again", async || shop.inbox().counts().await.is_ok()).await;
    assert_eq!(shop.layer.readiness().await.store, StoreHealth::Unavailable);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sqlite_whose_write_lock_is_held_is_not_ready() {
    let (_folder, url) = file();
    let store = SqliteStore::connect(&url).await.unwrap();
    let shop = Shop::succeeding(inbox_on(&store).store_timeout(Duration::from_millis(500)));
    let writer = store.pool().begin_with("BEGIN IMMEDIATE").await.unwrap();
    assert_eq!(shop.layer.readiness().await.store, StoreHealth::Unavailable);
    writer.rollback().await.unwrap();
    becomes(&shop, NotStarted, true).await;
}
