//! Checks that hold on both SQL databases.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tower_webhook::{
    inbox::Inbox,
    sqlx::{self, AssertSqlSafe, Executor, Pool, Row},
    store::{Claim, SqlDatabase, SqlStore, Store, Token},
};

use crate::every_store::*;

/// What the tests need of a database beside the store.
pub(crate) trait Sql: SqlDatabase {
    fn run(
        connection: &mut Self::Connection,
        sql: &str,
    ) -> impl Future<Output = sqlx::Result<Option<i64>>> + Send;
    /// A time long past, in the column's own terms.
    const PAST: &str;
    const IN_A_YEAR: &str;
    const HEAD_AS_TEXT: &str;
    /// The type of a column of bytes.
    const BYTES: &str;
}

macro_rules! impl_sql {
    ($database:ty, $past:literal, $later:literal, $head:literal, $bytes:literal) => {
        impl Sql for $database {
            const PAST: &str = $past;
            const IN_A_YEAR: &str = $later;
            const HEAD_AS_TEXT: &str = $head;
            const BYTES: &str = $bytes;

            async fn run(
                connection: &mut Self::Connection,
                sql: &str,
            ) -> sqlx::Result<Option<i64>> {
                let rows =
                    connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql.to_owned()))).await?;
                Ok(rows.first().and_then(|row| row.try_get(0).ok()))
            }
        }
    };
}
impl_sql!(
    sqlx::Postgres,
    "'2001-01-01'",
    "now() + interval '1 year'",
    "encode(head, 'escape')",
    "bytea"
);
impl_sql!(sqlx::Sqlite, "1", "unixepoch('now', '+1 year') * 1000", "CAST(head AS TEXT)", "BLOB");

/// Runs `sql`, and gives the number that it selects, if any.
pub(crate) async fn run<DB: Sql>(pool: &Pool<DB>, sql: &str) -> i64 {
    DB::run(&mut pool.acquire().await.unwrap(), sql).await.unwrap().unwrap_or_default()
}

pub(crate) async fn holds_the_fixture(store: &impl Store) {
    for (id, expected) in
        [("done", Claim::Done), ("running", Claim::InFlight), ("expired", Claim::New)]
    {
        let key = format!("billing:north:/hooks/%7Bn%7D:{id}").parse().unwrap();
        assert_eq!(store.claim(&key, Token::unique(), HOUR).await.unwrap(), expected);
    }
}

pub(crate) async fn replicas_start_together_and_agree<DB: Sql>(url: &str) {
    let replicas = try_join_all((0..8).map(|_| SqlStore::<DB>::connect(url))).await.unwrap();
    assert_eq!(run(replicas[0].pool(), "SELECT count(*) FROM tower_webhook_format").await, 1);

    // Overlapping batches in different orders, with each key twice in one of them.
    for round in 0..5 {
        let claims = replicas.iter().enumerate().flat_map(|(seed, store)| {
            let mut ids: Vec<_> = (0..100).map(|n| n / 2).collect();
            fastrand::Rng::with_seed(seed as u64).shuffle(&mut ids);
            ids.into_iter()
                .map(move |id| async move { (id, claim(store, format!("{round}-{id}")).await) })
        });
        let mut winners: Vec<_> = join_all(claims)
            .await
            .into_iter()
            .filter(|(_, claim)| *claim == Claim::New)
            .map(|(id, _)| id)
            .collect();
        winners.sort();
        assert_eq!(winners, Vec::from_iter(0..50));
    }
}

pub(crate) async fn expired_rows_are_swept_and_retaken_ones_are_not<DB: Sql>(url: &str) {
    let store = SqlStore::<DB>::connect(url).await.unwrap();
    try_join_all((0..2500).map(async |id| store.complete(&key(id), HOUR).await)).await.unwrap();
    run(store.pool(), &format!("UPDATE tower_webhook_events SET expires_at = {}", DB::PAST)).await;

    // A store sweeps when it starts, while the first takes some of the rows over.
    let (_sweeper, claims) =
        tokio::join!(SqlStore::<DB>::connect(url), join_all((0..500).map(|id| claim(&store, id))));
    let taken = claims.iter().filter(|claim| **claim == Claim::New).count() as i64;
    let rows = async || run(store.pool(), "SELECT count(*) FROM tower_webhook_events").await;
    eventually("the sweep is over", async || rows().await <= taken).await;
    assert!(taken > 0 && rows().await == taken);
}

pub(crate) async fn a_fixture_opens_and_a_newer_format_does_not<DB: Sql>(
    pool: Pool<DB>,
    fixture: &str,
) {
    assert!(
        fixture.starts_with(SqlStore::<DB>::MIGRATIONS[0]),
        "the schema changed, so the format needs a new version"
    );
    run(&pool, fixture).await;
    let replicas = try_join_all((0..4).map(|_| SqlStore::from_pool(&pool))).await.unwrap();
    holds_the_fixture(&replicas[0]).await;
    assert_eq!(Inbox::new(&replicas[1]).counts().await.unwrap().pending, 0);

    run(&pool, "UPDATE tower_webhook_format SET version = 4").await;
    let error = SqlStore::from_pool(&pool).await.unwrap_err().to_string();
    assert!(error.contains("format 4") && error.contains("upgrade"), "{error}");
}

pub(crate) async fn the_queue_is_bounded_and_odd_durations_fit<DB: Sql>(store: &SqlStore<DB>) {
    // Unconstrained on one thread, so that all are queued before any is sent.
    let flood = (0..9000)
        .map(async |id| store.claim(&key(format!("flood-{id}")), Token::unique(), HOUR).await);
    let mut flood: Vec<_> = flood.map(Box::pin).collect();
    let answers = flood.iter_mut().filter_map(futures_util::FutureExt::now_or_never);
    assert!(answers.last().unwrap().unwrap_err().to_string().contains("too many calls"));
    drop(flood);

    eventually("the queue has drained", async || {
        store.complete(&key("for-ever"), Duration::MAX).await.is_ok()
    })
    .await;
    assert_eq!(claim(store, "for-ever").await, Claim::Done);
    // Claims that nobody waited for any more were never written.
    assert_eq!(claim(store, "flood-0").await, Claim::New);
}
