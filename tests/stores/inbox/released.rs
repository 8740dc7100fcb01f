//! An inbox that version 0.1.0 filled gains its labels and its indexes while it is in use.

use tower_webhook::{
    inbox::{Filter, Pause, State},
    sqlx::{self, PgPool, Pool, SqlitePool},
    store::PostgresStore,
};

use super::{
    ordering::ordered,
    tenants::{by_type, with_tenants},
    *,
};
use crate::{every_store::eventually, postgres::open, servers::Postgres, sqlite::file};

const POSTGRES_FIXTURE: &str = include_str!("../../formats/postgres-2.sql");

/// Adds 600 events of the tenant `south` as that version stored them, which is more than one batch of
/// labels. They are done and closed, but `old-7` is waiting, `old-300` is unhandled, and both are opened.
async fn add_released_events<DB: Sql>(pool: &Pool<DB>) {
    let (bytes, id) = (DB::BYTES, "substr(key, 18)");
    let ours = "FROM tower_webhook_inbox WHERE key LIKE 'shop:south:%'";
    let sql = format!(
        r#"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 600)
        INSERT INTO tower_webhook_inbox (key, endpoint, event_type, received_at, retention, state, due_at, attempts)
        SELECT 'shop:south:/hook:old-' || n, 'shop', CAST('issue' AS {bytes}), 1000000000000 + n / 3, 1000,
            CASE n WHEN 7 THEN 'pending' ELSE 'done' END, CASE n WHEN 7 THEN 1 ELSE 32503680000000 END, 1 FROM numbers;
        INSERT INTO tower_webhook_requests SELECT seq,
            CAST(':id ' || {id} || '\n:tenant south\n:route /hook\n:scheme standard\n:method POST\n:target /hook\n'
                || ':id-header ' || {id} || '\nwebhook-id ' || {id} || '\n' AS {bytes}),
            CAST('{{"type":"issue","action":"' || CASE WHEN {id} IN ('old-7', 'old-300') THEN 'opened' ELSE 'closed' END || '"}}' AS {bytes}) {ours};
        INSERT INTO tower_webhook_attempts (seq, number, started_at, took, outcome) SELECT seq, 1, received_at, 1,
            CASE {id} WHEN 'old-7' THEN 'failed' WHEN 'old-300' THEN 'unhandled' ELSE 'succeeded' END {ours};
        UPDATE tower_webhook_inbox SET key = 'shop:south:/hook:chosen=mine' WHERE key = 'shop:south:/hook:old-600'"#
    );
    run(pool, &sql.replace(r"\n", "\n")).await;
}

async fn released_events_are_found<DB: Sql>(pool: Pool<DB>, fixture: &str) {
    run(&pool, fixture).await;
    add_released_events(&pool).await;
    let store = SqlStore::from_pool(&pool).await.unwrap();
    let all = Filter::new;
    let check = async |inbox: &Inbox, cases: &[(Filter, &str)]| {
        for (filter, expected) in cases {
            let entries = inbox.list(filter).await.unwrap().entries;
            let ids = Vec::from_iter(entries.into_iter().map(|entry| entry.id.unwrap()));
            assert_eq!(ids.join(" "), *expected, "{filter:?}");
        }
    };

    // These need no layer, and so no labels.
    let at_once = [
        (all().id("msg_1"), "msg_1"),
        (all().id("old-30"), "old-30"),
        (all().id("mine"), "old-600"),
        (all().tenant("north"), "msg_1"),
        (all().tenant("south").state(State::Pending), "old-7"),
        (all().event_type("paid"), "msg_1"),
        (all().outcome(AttemptOutcome::Unhandled), "old-300"),
        (all().outcome(AttemptOutcome::Failed), "old-7 msg_1"),
    ];
    let operator = Inbox::new(&store).endpoint("shop");
    check(&operator, &at_once).await;
    check(&Inbox::new(&store), &[(all().id("finished"), "finished")]).await;

    let shop = by_type(with_tenants(&store));
    let unlabelled =
        "SELECT count(*) FROM tower_webhook_inbox WHERE endpoint = 'shop' AND type_action IS NULL";
    eventually("they are labelled", async || run(&pool, unlabelled).await == 0).await;
    check(&operator, &at_once).await;
    let labelled =
        [(all().event_type("issue.opened"), "old-300 old-7"), (all().id("old-600"), "old-600")];
    check(&operator, &labelled).await;
    assert_eq!(operator.count(&all().event_type("issue.closed")).await.unwrap().done, 598);

    let pause = Pause::all().event_type("issue.opened");
    operator.pause(&pause).await.unwrap();
    shop.work().await;
    assert_eq!(shop.runs(), 0);
    operator.resume(&pause).await.unwrap();
    shop.work().await;
    assert_eq!(shop.ran(""), ["old-7"]);
}

#[tokio::test]
async fn its_events_are_found_by_id_tenant_action_and_outcome_on_sqlite() {
    let (_folder, url) = file();
    let pool = SqlitePool::connect(&format!("{url}?mode=rwc")).await.unwrap();
    released_events_are_found(pool, include_str!("../../formats/sqlite-2.sql")).await;
}

#[tokio::test]
async fn its_events_are_found_by_id_tenant_action_and_outcome_on_postgres() {
    let server = Postgres::start(&[]);
    released_events_are_found(PgPool::connect(&server.url()).await.unwrap(), POSTGRES_FIXTURE)
        .await;
}

/// How many of the inbox's indexes meet this condition.
async fn indexes(pool: &PgPool, condition: &str) -> i64 {
    let all = "SELECT count(*) FROM pg_index WHERE indrelid = 'tower_webhook_inbox'::regclass";
    run(pool, &format!("{all} AND {condition}")).await
}

/// Starts a store on the released tables, beside a snapshot that its build of indexes must wait for.
async fn start_beside_a_snapshot(
    server: &Postgres,
) -> (PostgresStore, sqlx::Transaction<'static, sqlx::Postgres>) {
    let pool = PgPool::connect(&server.url()).await.unwrap();
    run(&pool, POSTGRES_FIXTURE).await;
    let mut snapshot = pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await.unwrap();
    sqlx::raw_sql("SELECT").execute(&mut *snapshot).await.unwrap();
    let store = open(server).await;
    eventually("a build waits", async || indexes(&pool, "NOT indisvalid").await == 1).await;
    (store, snapshot)
}

async fn all_indexes_get_built(pool: &PgPool) {
    let new = PostgresStore::SCHEMA.matches("CREATE INDEX IF NOT EXISTS tower_webhook_inbox_");
    let (count, is_new) = (new.count() as i64, "indisvalid AND indpred IS NOT NULL");
    // Two of the released indexes are partial too.
    eventually("they are built", async || indexes(pool, is_new).await == count + 2).await;
    assert_eq!(indexes(pool, "NOT indisvalid").await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn replicas_work_in_order_while_an_open_snapshot_delays_the_indexes() {
    let server = Postgres::start(&[]);
    let (store, snapshot) = start_beside_a_snapshot(&server).await;
    let second = open(&server).await;
    let (receiver, worker) =
        (Shop::succeeding(ordered(&store)), Shop::succeeding(ordered(&second)));
    receiver.accept(&["a3", "a1", "a2"]).await;
    assert_eq!(receiver.found(Filter::new().state(State::Blocked)).await, "a1 a2");
    worker.work().await;
    assert_eq!(worker.ran(""), ["a3", "a1", "a2"]);
    assert_eq!(receiver.found(Filter::new().id("a1")).await, "a1");
    assert_eq!(indexes(store.pool(), "NOT indisvalid").await, 1);

    snapshot.commit().await.unwrap();
    all_indexes_get_built(store.pool()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_index_whose_build_was_interrupted_is_built_again() {
    let server = Postgres::start(&[]);
    let (store, snapshot) = start_beside_a_snapshot(&server).await;
    let cancel =
        "SELECT count(pg_terminate_backend(pid, 10000)) FROM pg_stat_progress_create_index";
    assert_eq!(run(store.pool(), cancel).await, 1);
    snapshot.commit().await.unwrap();
    let _next_replica = open(&server).await;
    all_indexes_get_built(store.pool()).await;
}
