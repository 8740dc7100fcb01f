//! No query on SQLite scans a table, whatever its statistics say.
//!
//! Work is counted as the bytes that the store's threads read. A new store has nothing cached, so the
//! first query that scans a table or an index reads all of it.

use std::time::Duration;

use tower_webhook::{
    Key,
    inbox::{Filter, State},
    sqlx::{SqlitePool, sqlite::SqliteConnectOptions},
    store::{SqliteStore, Store, Token},
};

use crate::{
    every_store::{HOUR, eventually},
    servers::meter::Meter,
    sql::run,
    sqlite::file,
    sqlite_support::Endpoint,
};

const ROWS: u32 = 20_000;

/// Adds rows to every table. Half of the events are done, and nothing is due or expired.
async fn add_rows(pool: &SqlitePool, first: u32, last: u32) {
    let (later, new) = (
        "unixepoch('now', '+1 day') * 1000",
        format!("FROM tower_webhook_inbox WHERE seq >= {first}"),
    );
    let sql = format!(
        "WITH RECURSIVE numbers(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})
        INSERT INTO tower_webhook_inbox (seq, key, endpoint, event_type, type_action, received_at, retention, state, due_at)
        SELECT n, 'shop::/hook:' || n, 'shop', x'', x'', unixepoch() * 1000, 1, iif(n % 2, 'done', 'pending'), {later} FROM numbers;
        INSERT INTO tower_webhook_requests SELECT seq, x'', zeroblob(20) {new};
        INSERT INTO tower_webhook_attempts (seq, number, started_at) SELECT seq, 1, received_at {new};
        INSERT INTO tower_webhook_events SELECT key, NULL, due_at {new};
        INSERT INTO tower_webhook_paths SELECT key, 1 {new};
        INSERT INTO tower_webhook_owed_hooks SELECT key, endpoint, due_at {new};"
    );
    run(pool, &sql).await;
}

async fn nothing_is_scanned(threads: &'static str, analysed_at: Option<u32>) {
    let (_folder, url) = file();
    let options =
        url.parse::<SqliteConnectOptions>().unwrap().create_if_missing(true).page_size(512);
    let pool = SqlitePool::connect_lazy_with(options.clone());
    run(&pool, SqliteStore::SCHEMA).await;
    run(&pool, "CREATE TABLE orders (id); INSERT INTO orders VALUES (1)").await;
    if let Some(rows) = analysed_at {
        add_rows(&pool, 1, rows).await;
        run(&pool, "ANALYZE").await;
    }
    add_rows(&pool, analysed_at.unwrap_or(0) + 1, ROWS).await;
    run(&pool, "UPDATE tower_webhook_inbox SET due_at = 1 WHERE seq = 1; UPDATE tower_webhook_events SET expires_at = 1 WHERE key LIKE '%:1'").await;

    let mut meter = Meter::of(threads);
    let measured = SqlitePool::connect_lazy_with(options.thread_name(move |_| threads.into()));
    let store = SqliteStore::from_pool(&measured).await.unwrap();
    let is_swept = async || run(&pool, "SELECT min(seq) FROM tower_webhook_inbox").await == 2;
    eventually("the sweep is over", is_swept).await;
    meter.check("starting and sweeping");

    let key = |id: &str| format!("shop::/hook:{id}").parse::<Key>().unwrap();
    let (inline, token) = (key("inline"), Token::unique());
    let _ = store.claim(&inline, token, HOUR).await.unwrap();
    store.release(&inline, token).await.unwrap();
    store.complete(&inline, HOUR).await.unwrap();
    store.peek(&inline).await.unwrap().unwrap();
    assert!(store.forget(&inline).await.unwrap());
    meter.check("claiming");

    let endpoint = Endpoint::with_inbox(&store);
    for id in ["good", "good", "bad"] {
        assert_eq!(endpoint.deliver(id, 2).await, 200);
    }
    meter.check("receiving");
    endpoint.work().await;
    meter.check("working");

    let inbox = endpoint.inbox();
    inbox.get(&key("good")).await.unwrap().unwrap();
    assert_eq!(inbox.list(&Filter::new().state(State::Dead)).await.unwrap().entries.len(), 1);
    meter.check("looking");
    assert_eq!(inbox.replay_dead().await.unwrap(), 1);
    inbox.replay(&key("bad")).await.unwrap();
    inbox.discard(&key("bad")).await.unwrap();
    meter.check("replaying and discarding");
    run(
        &pool,
        "UPDATE tower_webhook_inbox SET received_at = 1, due_at = 1 WHERE key = 'shop::/hook:good'",
    )
    .await;
    assert_eq!(inbox.prune(Duration::from_secs(600)).await.unwrap(), 1);
    meter.check("pruning");

    // A large body is read by a query and a connection of its own.
    assert_eq!(endpoint.deliver("large", 270_000).await, 200);
    endpoint.work().await;
    meter.bytes_read += 270_000;
    meter.check("reading a large body");

    if analysed_at.is_some() {
        assert_eq!(run(&pool, "SELECT count(*) FROM sqlite_stat1 WHERE tbl = 'orders'").await, 1);
    }
}

#[tokio::test]
async fn nothing_is_scanned_without_statistics() {
    nothing_is_scanned("not analysed", None).await;
}

#[tokio::test]
async fn nothing_is_scanned_after_an_analysis_of_nearly_empty_tables() {
    nothing_is_scanned("analysed at 1", Some(1)).await;
    nothing_is_scanned("analysed at 2", Some(2)).await;
}
