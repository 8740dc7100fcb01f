//! No query of the outbox scans a table, though the planner has no statistics. Cost is counted in
//! blocks and bytes, not in time.

use std::time::Duration;

use tower_webhook::{
    outbox::{Filter, Message, Outbox},
    sqlx::{SqlitePool, sqlite::SqliteConnectOptions},
    store::{PostgresStore, SqlStore, SqliteStore},
};

use crate::{
    databases::*,
    receiver::Receiver,
    servers::{Postgres, meter::Meter},
    support::*,
};

/// What a call that concerns a few rows may read on Postgres, on average. Each index is larger.
const MAX_BLOCKS: i64 = 150;

/// Gives other tenants many endpoints, messages and deliveries, none of them due or expired.
async fn fill<DB: Sql>(store: &SqlStore<DB>, rows: usize) {
    let (later, pad) = (4_000_000_000_000_i64, "x".repeat(40));
    let numbers = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows})"
    );
    let no_bytes = "(SELECT body FROM tower_webhook_messages WHERE key = 'seed:')";
    outbox(store).publish(Message::exact("seed", "").id("seed")).await.unwrap();
    let fill = format!(
        "{numbers} INSERT INTO tower_webhook_endpoints (id, tenant, created_at, settings, sealed, lane_salt)
            SELECT 'ep_z{pad}' || n, '{pad}' || n, 0, {no_bytes}, '', n FROM numbers;
         INSERT INTO tower_webhook_subscriptions SELECT tenant, '*', id FROM tower_webhook_endpoints WHERE id >= 'ep_z';
         {numbers} INSERT INTO tower_webhook_messages (key, tenant, event_type, content_type, published_at, expires_at, sweep_at, body)
            SELECT 'z:{pad}' || n, '{pad}' || n, 'z', '', {later}, {later}, {later} + n, {no_bytes} FROM numbers;
         {numbers} INSERT INTO tower_webhook_inbox (key, endpoint, event_type, type_action, sender_id, received_at, retention, state, due_at)
            SELECT '@outbox:ep_z{pad}' || n || ':z:{pad}' || n, '@outbox', {no_bytes}, {no_bytes}, 'z:{pad}' || n, {later} + n, 0,
                CASE n % 2 WHEN 0 THEN 'done' ELSE 'pending' END, {later} + n FROM numbers;
         INSERT INTO tower_webhook_attempts (seq, number, started_at) SELECT seq, 1, 0 FROM tower_webhook_inbox WHERE sender_id >= 'z'"
    );
    run(store, &fill).await;
}

/// Makes every query that concerns one tenant, and calls `check` after each step.
async fn use_everything(outbox: &Outbox, tenant: &str, mut check: impl FnMut(&str)) {
    let (acme, receiver) = (outbox.tenant(tenant), Receiver::with_status(410).await);
    let endpoint = add(&acme, receiver.config().rate_limit(1000, Duration::from_secs(1))).await;
    endpoint.update(|config| config.event_types(["invoice.*"])).await.unwrap();
    assert_eq!(acme.endpoints().await.unwrap().len(), 1);
    check("adding");
    acme.publish(message("dead").ordering_key("k")).await.unwrap();
    check("publishing");
    outbox
        .workers()
        .on_disabled(async |_| ())
        .on_dead(async |_| ())
        .run_until_idle()
        .await
        .unwrap();
    check("disabling");

    receiver.set_status(200);
    publish(&acme, ["missed"]).await;
    endpoint.pause().await.unwrap();
    let (deliveries, all) = (acme.deliveries(), Filter::new());
    assert_eq!(deliveries.resend_failed(&all).await.unwrap(), 1);
    endpoint.resume().await.unwrap();
    assert_eq!(deliveries.resend_missed(&all).await.unwrap(), 1);
    check("recovering");
    assert_eq!(work(outbox).await.succeeded, 2);
    check("working");
    assert_eq!(
        (counts(&acme).await.done, deliveries.list(&all).await.unwrap().entries.len()),
        (2, 2)
    );
    details(outbox, "missed").await;
    check("looking");

    endpoint.remove().await.unwrap();
    check("removing");
}

/// Has the tenant's messages expire, and sweeps them.
async fn sweep<DB: Sql>(store: &SqlStore<DB>, outbox: &Outbox, tenant: &str) {
    let ours = format!("key IN ('dead:{tenant}', 'missed:{tenant}')");
    run(store, &format!("UPDATE tower_webhook_messages SET sweep_at = 1 WHERE {ours}")).await;
    work(outbox).await;
    assert!(
        run(store, &format!("SELECT key FROM tower_webhook_messages WHERE {ours}"))
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn on_postgres() {
    let server = Postgres::start(&[
        "autovacuum=off",
        "shared_preload_libraries=pg_stat_statements",
        "fsync=off",
    ]);
    let store = PostgresStore::connect(&server.url()).await.unwrap();
    let outbox = outbox(&store);
    // The connections keep the plans that they make while the tables are nearly empty.
    use_everything(&outbox, "empty", |_| ()).await;
    add(&outbox, Receiver::accepting().await.config().event_types(["none"])).await;
    fill(&store, 25_000).await;
    run(&store, "CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()").await;
    use_everything(&outbox, "filled", |_| ()).await;
    sweep(&store, &outbox, "filled").await;

    let costs = r"SELECT (shared_blks_hit + shared_blks_read) / calls, query FROM pg_stat_statements
        WHERE query LIKE '%tower\_webhook\_%' AND query !~ 'pg_stat|pg_class|key IN \(\$' ORDER BY 1 DESC";
    let costs = run(&store, costs).await;
    assert!(costs.iter().any(|query| query.contains("tower_webhook_publish")));
    assert!(costs[0].parse::<i64>().unwrap() <= MAX_BLOCKS, "{:#?}", &costs[..10]);
}

#[tokio::test]
async fn on_sqlite() {
    const THREADS: &str = "outbox plans";
    let (_folder, url) = sqlite_url();
    let options =
        url.parse::<SqliteConnectOptions>().unwrap().create_if_missing(true).page_size(512);
    let store =
        SqliteStore::from_pool(&SqlitePool::connect_lazy_with(options.clone())).await.unwrap();
    add(&outbox(&store), Receiver::accepting().await.config().event_types(["none"])).await;
    fill(&store, 10_000).await;

    let measured = SqlitePool::connect_lazy_with(options.thread_name(|_| THREADS.into()));
    let (mut meter, measured) =
        (Meter::of(THREADS), SqliteStore::from_pool(&measured).await.unwrap());
    let outbox = outbox(&measured);
    meter.check("starting");
    use_everything(&outbox, "filled", |step| meter.check(step)).await;
    sweep(&store, &outbox, "filled").await;
    meter.check("sweeping");
}
