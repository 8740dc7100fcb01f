//! Blocked, paused and finished events cost nothing to the fetch, to a lookup or to a filtered page,
//! though the tables were never analysed. Cost is counted as in the other tests of plans.

use tower_webhook::{
    inbox::{Change, Filter, Pause, State},
    sqlx::Pool,
};

use super::{
    postgres_plans::{MAX_BLOCKS, costs},
    tenants::{by_type, with_action, with_tenants},
    *,
};
use crate::{postgres::open, servers::Postgres};

const HEAD: &str = "shop:busy:/hook:ordered-head";

fn in_order(builder: WebhookBuilder) -> Shop {
    by_type(builder.order_by_fn(|event| event.id()?.starts_with("ordered").then(|| "key".into())))
}

/// Halts a key of the tenant `busy`, and pauses the type `held`.
async fn halt_and_pause(shop: &Shop) {
    shop.deliver_to("busy", "ordered-head", "bad").await;
    shop.work().await;
    shop.inbox().pause(&Pause::all().event_type("held")).await.unwrap();
}

/// Adds `rows` events of the tenant `busy`. A third each are blocked, paused and done, and all are
/// newer than the events that the filters look for.
async fn add_backlog<DB: Sql>(pool: &Pool<DB>, rows: u32) {
    let (bytes, ours) = (DB::BYTES, "FROM tower_webhook_inbox WHERE retention = 1");
    let kind = "CASE n % 3 WHEN 1 THEN 'held' ELSE 'paid' END";
    let sql = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows})
        INSERT INTO tower_webhook_inbox (key, endpoint, event_type, type_action, received_at, retention, state, due_at, lane, lane_position)
        SELECT 'shop:busy:/hook:an-event-with-a-long-id-' || n, 'shop', CAST({kind} AS {bytes}), CAST({kind} || '.now' AS {bytes}),
            4000000000000 + n, 1, CASE n % 3 WHEN 0 THEN 'blocked' WHEN 1 THEN 'pending' ELSE 'done' END,
            CASE n % 3 WHEN 0 THEN 0 WHEN 1 THEN 100000000000000 ELSE 4000000000000 END + n,
            CASE n % 3 WHEN 0 THEN (SELECT lane FROM tower_webhook_inbox WHERE key = '{HEAD}') END, CASE n % 3 WHEN 0 THEN 100 + n END
        FROM numbers;
        INSERT INTO tower_webhook_requests SELECT seq, CAST('' AS {bytes}), CAST('' AS {bytes}) {ours};
        INSERT INTO tower_webhook_attempts (seq, number, started_at) SELECT seq, 1, 0 {ours}"
    );
    run(pool, &sql).await;
}

/// Takes each step, and then calls `check` with its name. It leaves two more events of `busy` waiting.
async fn use_everything(shops: &[Shop; 2], round: &str, mut check: impl AsyncFnMut(&str)) {
    let ([shop, without_tenants], all) = (shops, Filter::new);
    let (inbox, id) = (shop.inbox(), |name: &str| format!("{name}-{round}"));
    for (tenant, name, kind) in [
        ("busy", "ordered-tail", "paid"),
        ("busy", "paused", "held"),
        ("quiet", "ordered-1", "issue/opened"),
        ("quiet", "ordered-2", "unknown"),
        ("quiet", "dead", "bad"),
    ] {
        shop.deliver_to(tenant, &id(name), kind).await;
    }
    shop.deliver_to("busy", &id("free"), "paid").await;
    check("receiving").await;
    let work = async |shop: &Shop| shop.workers().concurrency(1).run_until_idle().await.unwrap();
    assert_eq!(work(shop).await.dead, 1);
    check("working by turns").await;
    without_tenants.deliver_to("", &id("ordered"), "paid").await;
    assert_eq!(work(without_tenants).await.succeeded, 1);
    check("working in the order of arrival").await;

    for (filter, expected) in [
        (all().id(id("free")), 1),
        (all().id("unknown"), 0),
        (all().tenant("quiet"), 2),
        (all().tenant("busy").state(State::Dead), 1),
        (all().tenant("busy").state(State::Blocked).limit(1), 1),
        (all().event_type("issue"), 1),
        (all().event_type("issue.opened"), 1),
        (all().event_type("paid"), 2),
        (all().tenant("busy").event_type("bad"), 1),
        (all().tenant("busy").event_type("paid"), 2),
        (all().tenant("quiet").event_type("paid"), 0),
        (all().outcome(AttemptOutcome::Unhandled), 1),
        (all().outcome(AttemptOutcome::Failed), 2),
        (all().halted(), 1),
    ] {
        let page = inbox.list(&filter.clone().limit(expected.max(1))).await.unwrap();
        assert_eq!(page.entries.len(), expected, "{filter:?}");
        if let Some(next) = page.next {
            inbox.list(&filter.clone().limit(1).after(next)).await.unwrap();
        }
        check(&format!("listing {filter:?}")).await;
    }
    let tail = format!("shop:busy:/hook:{}", id("ordered-tail")).parse().unwrap();
    assert_eq!(inbox.get(&tail).await.unwrap().unwrap().waits_for.unwrap().as_str(), HEAD);
    assert_eq!(inbox.replay(&tail).await.unwrap(), Change::Blocked);
    check("looking at a blocked event").await;

    let (quiet, pause) = (all().tenant("quiet"), Pause::all().tenant("quiet"));
    assert_eq!(inbox.bulk(&quiet).dry_run().replay().await.unwrap(), 1);
    assert_eq!(inbox.bulk(&quiet).replay().await.unwrap(), 1);
    assert!(inbox.pause(&pause).await.unwrap() && inbox.resume(&pause).await.unwrap());
    assert_eq!(inbox.bulk(&quiet).force().discard().await.unwrap(), 3);
    check("replaying, pausing and discarding a quiet tenant's events").await;
}

fn shops<DB: Sql>(store: &SqlStore<DB>) -> [Shop; 2] {
    [with_tenants(store), builder(with_action()).inbox("shop", store.clone())].map(in_order)
}

#[tokio::test]
async fn on_postgres() {
    let server = Postgres::start(&[
        "autovacuum=off",
        "shared_preload_libraries=pg_stat_statements",
        "fsync=off",
    ]);
    let store = open(&server).await;
    let (pool, shops) = (store.pool(), shops(&store));
    run(pool, "CREATE EXTENSION pg_stat_statements").await;
    halt_and_pause(&shops[0]).await;
    // The connections make their plans while the tables are nearly empty.
    use_everything(&shops, "empty", async |_| ()).await;
    add_backlog(pool, 120_000).await;
    let reset = "SELECT pg_stat_statements_reset()";
    run(pool, reset).await;
    use_everything(&shops, "filled", async |step| {
        let (blocks, query) = costs(pool).await.remove(0);
        assert!(blocks <= MAX_BLOCKS, "{step} read {blocks} blocks in {query}");
        run(pool, reset).await;
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn on_sqlite() {
    use tower_webhook::{
        sqlx::{SqlitePool, sqlite::SqliteConnectOptions},
        store::SqliteStore,
    };

    let (_folder, url) = crate::sqlite::file();
    let options =
        url.parse::<SqliteConnectOptions>().unwrap().create_if_missing(true).page_size(512);
    let pool = SqlitePool::connect_lazy_with(options.clone());
    halt_and_pause(&shops(&SqliteStore::from_pool(&pool).await.unwrap())[0]).await;
    add_backlog(&pool, 60_000).await;
    run(&pool, "PRAGMA wal_checkpoint(TRUNCATE)").await;

    let mut meter = crate::servers::meter::Meter::of("backlog");
    let measured = SqlitePool::connect_lazy_with(options.thread_name(|_| "backlog".into()));
    let shops = shops(&SqliteStore::from_pool(&measured).await.unwrap());
    meter.check("starting");
    use_everything(&shops, "filled", async |step| meter.check(step)).await;
}
