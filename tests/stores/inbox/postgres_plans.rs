//! No query's cost depends on the planner's statistics. Cost is counted in blocks, not in time.

use tower_webhook::{
    Run,
    inbox::{Change, Filter, State},
    sqlx::{self, PgPool},
    store::{PostgresStore, Store},
};

use super::*;
use crate::{
    every_store::{dedup, eventually, succeed},
    postgres::open,
    servers::Postgres,
};

/// With keys this long, each table and each index is several times [`MAX_BLOCKS`] in size.
const FILL: &str = "
    WITH job AS (
        INSERT INTO tower_webhook_inbox (key, endpoint, event_type, type_action, received_at, retention, state, due_at)
        SELECT 'shop::/hook:' || lpad(n::text, 40, '0'), 'shop', '', '', 4e12 + n, 0, (ARRAY['pending', 'done'])[n % 2 + 1], 4e12 + n
        FROM generate_series(1, 80000) AS n RETURNING key, seq
    ), request AS (INSERT INTO tower_webhook_requests SELECT seq, '', '' FROM job
    ), attempt AS (INSERT INTO tower_webhook_attempts SELECT seq, 1, 0 FROM job)
    INSERT INTO tower_webhook_events SELECT key, NULL, now() + interval '1 day' + seq * interval '1 second' FROM job";

/// What a call that concerns one or two events may read, on average.
pub(super) const MAX_BLOCKS: i64 = 120;

struct Site {
    server: Postgres,
    store: PostgresStore,
    shop: Shop,
}

impl Site {
    async fn new() -> Self {
        let server = Postgres::start(&[
            "autovacuum=off",
            "shared_preload_libraries=pg_stat_statements",
            "fsync=off",
        ]);
        let store = open(&server).await;
        run(store.pool(), "CREATE EXTENSION pg_stat_statements").await;
        let shop = Shop::new(inbox_on(&store), async |event| {
            match event.id().unwrap().starts_with("bad") {
                true => http::StatusCode::INTERNAL_SERVER_ERROR,
                false => http::StatusCode::OK,
            }
        });
        Self { server, store, shop }
    }

    /// Makes every query of receiving, working, operating and sweeping, apart from counting all events.
    async fn use_everything(&self, round: &str) {
        let (shop, inbox, dedup) = (&self.shop, self.shop.inbox(), dedup(self.store.clone()));
        let [good, bad, large] = ["good", "bad", "large"].map(|name| format!("{name}-{round}"));
        assert!(dedup.run(&good, async { Err::<(), ()>(()) }).await.is_err());
        eventually("it has run", async || {
            matches!(dedup.run(&good, succeed()).await, Ok(Run::Succeeded(())))
        })
        .await;
        assert_eq!(dedup.run(&good, succeed()).await.unwrap(), Run::Duplicate);

        let work = async || {
            shop.workers().concurrency(1).retries([AT_ONCE]).run_until_idle().await.unwrap()
        };
        assert_eq!([shop.deliver(&good).await, shop.deliver(&bad).await], [QUEUED; 2]);
        assert_eq!(send(&shop.app, event(&large, "x".repeat(270_000))).await, QUEUED);
        work().await;
        assert_eq!(shop.deliver(&good).await, DUPLICATE);
        assert_eq!(shop.outcomes(&bad).await, [AttemptOutcome::Failed; 2]);

        let page = inbox.list(&Filter::new().limit(1)).await.unwrap();
        inbox.list(&Filter::new().limit(1).after(page.next.unwrap())).await.unwrap();
        assert_eq!(inbox.list(&Filter::new().state(State::Dead)).await.unwrap().entries.len(), 1);
        assert_eq!(inbox.replay_dead().await.unwrap(), 1);
        assert_eq!(inbox.discard(&key(&bad)).await.unwrap(), Change::Made);
        assert_eq!(inbox.force_replay(&key(&good)).await.unwrap(), Change::Made);
        work().await;
        assert!(self.store.forget(&key(&good)).await.unwrap());

        // A store sweeps when it starts. The body is emptied, since deleting it rightly takes many blocks.
        let large = key(&large);
        let expire = format!(
            "UPDATE tower_webhook_events SET expires_at = '2001-01-01' WHERE key = '{large}';
             UPDATE tower_webhook_inbox SET due_at = 1 WHERE key = '{large}';
             UPDATE tower_webhook_requests SET body = '' WHERE length(body) > 2"
        );
        run(self.store.pool(), &expire).await;
        let _sweeper = open(&self.server).await;
        eventually("it is swept", async || inbox.get(&large).await.unwrap().is_none()).await;
        assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 1);
    }

    /// The store's connections keep the plans that they made while the tables were nearly empty.
    async fn stays_cheap_once_filled(&self) {
        self.use_everything("empty").await;
        run(self.store.pool(), &format!("{FILL}; SELECT pg_stat_statements_reset()")).await;
        self.use_everything("filled").await;
        assert_cheap(self.store.pool()).await;
    }
}

async fn assert_cheap(pool: &PgPool) {
    let costs = costs(pool).await;
    assert!(costs.iter().any(|(_, query)| query.contains("tower_webhook_fetch")));
    assert!(costs[0].0 <= MAX_BLOCKS, "{costs:#?}");
}

/// Each query with the blocks that it has read on average, the most costly first.
pub(super) async fn costs(pool: &PgPool) -> Vec<(i64, String)> {
    // The statements of this test, and those by which a store reads the catalog at its start, do not count.
    let costs = "SELECT (shared_blks_hit + shared_blks_read) / calls, query FROM pg_stat_statements
        WHERE query LIKE '%tower_webhook_%' AND query !~ 'pg_stat|unnest|pg_class|^UPDATE tower_webhook_requests' ORDER BY 1 DESC";
    sqlx::query_as(costs).fetch_all(pool).await.unwrap()
}

#[tokio::test]
async fn on_tables_that_were_never_analysed() {
    Site::new().await.stays_cheap_once_filled().await;
}

#[tokio::test]
async fn on_tables_that_were_analysed_while_empty() {
    let site = Site::new().await;
    run(site.store.pool(), "VACUUM ANALYZE").await;
    site.stays_cheap_once_filled().await;
}

#[tokio::test]
async fn while_an_old_snapshot_keeps_finished_events_in_the_indexes() {
    let Site { server: _server, store, shop } = Site::new().await;
    let mut snapshot =
        store.pool().begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await.unwrap();
    sqlx::raw_sql("SELECT").execute(&mut *snapshot).await.unwrap();
    let finished = "INSERT INTO tower_webhook_inbox (key, endpoint, event_type, type_action, received_at, retention, due_at)
        SELECT 'shop::/hook:old' || n, 'shop', '', '', n, 0, n FROM generate_series(1, 30000) AS n;
        UPDATE tower_webhook_inbox SET state = 'done', due_at = 4e12; SELECT pg_stat_statements_reset()";
    run(store.pool(), finished).await;
    for id in 0..200 {
        assert_eq!(shop.deliver(&id.to_string()).await, QUEUED);
    }
    shop.workers().concurrency(1).run_until_idle().await.unwrap();
    assert_eq!(shop.runs(), 200);
    assert_cheap(store.pool()).await;
}
