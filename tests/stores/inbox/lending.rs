//! A `Transaction` in the hands of helpers that were written for sqlx.

use std::mem::replace;

use tower_webhook::{
    Transaction, TransactionError,
    sqlx::{self, Acquire},
};

use super::*;

on_both!(
    what_helpers_write_is_committed_with_the_event_and_only_then,
    a_helper_that_takes_the_lent_transaction_cannot_commit_it
);

const BOOK: &str = "INSERT INTO effects VALUES (1)";

async fn book<DB: Sql>(transaction: &mut sqlx::Transaction<'_, DB>) -> sqlx::Result<()> {
    DB::run(transaction, BOOK).await.map(drop)
}

#[expect(clippy::manual_async_fn, reason = "sqlx's advice for an `Acquire` in a `Send` future")]
fn book_and_commit<'a, DB: Sql>(
    source: impl Acquire<'a, Database = DB> + Send,
) -> impl Future<Output = sqlx::Result<()>> + Send {
    async move {
        let mut nested = source.begin().await?;
        book(&mut nested).await?;
        nested.commit().await
    }
}

async fn what_helpers_write_is_committed_with_the_event_and_only_then<DB: Sql>(
    store: SqlStore<DB>,
) {
    run(store.pool(), "CREATE TABLE effects (n integer)").await;
    let pool = store.pool().clone();
    let shop = Shop::new(inbox_on(&store), move |event| {
        let pool = pool.clone();
        async move {
            let mut transaction = Transaction::begin(&event, &pool).await?;
            transaction.lend(async |lent| book(lent).await).await??;
            book_and_commit(&mut transaction).await?;
            let failing = transaction.lend(async |lent| {
                book(lent).await?;
                DB::run(lent, "SELECT * FROM nowhere").await
            });
            assert!(failing.await?.is_err());
            if event.attempt() == Some(1) { Ok(()) } else { transaction.commit().await }
        }
    });
    assert_eq!(shop.deliver("a").await, QUEUED);
    shop.workers().retries([AT_ONCE]).run_until_idle().await.unwrap();
    assert_eq!(shop.outcomes("a").await, [AttemptOutcome::Failed, AttemptOutcome::Succeeded]);
    assert_eq!(run(store.pool(), "SELECT count(*) FROM effects").await, 2);
}

async fn a_helper_that_takes_the_lent_transaction_cannot_commit_it<DB: Sql>(store: SqlStore<DB>) {
    run(store.pool(), "CREATE TABLE effects (n integer)").await;
    let pool = store.pool().clone();
    let shop = Shop::new(inbox_on(&store), move |event| {
        let pool = pool.clone();
        async move {
            let other = pool.begin().await?;
            let mut transaction = Transaction::begin(&event, &pool).await?;
            let taking = transaction.lend(async |lent| {
                book(lent).await?;
                replace(lent, other).commit().await
            });
            taking.await??;
            transaction.commit().await
        }
    });
    assert_eq!(shop.deliver("a").await, QUEUED);
    shop.work().await;
    let error = shop.get("a").await.attempts.remove(0).error.unwrap();
    assert!(error.contains(&TransactionError::Replaced.to_string()), "{error}");
    assert_eq!(run(store.pool(), "SELECT count(*) FROM effects").await, 0);
}
