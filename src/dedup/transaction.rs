//! A handler's own writes, committed together with the event's record.

use std::{
    error::Error,
    fmt,
    ops::{Deref, DerefMut},
    ptr,
    sync::Arc,
};

use futures_util::future::BoxFuture;
use sqlx::{Acquire, Pool};

use super::{Dedup, EventId, Run, RunError};
use crate::{
    attempt::{AttemptState, CommittedBy},
    store::SqlDatabase,
    verify::Verified,
};

/// A SQL transaction whose commit also marks the event done, so that its writes happen exactly once.
///
/// That holds even if a replica is killed, or paused past its lease. The layer's store must be in
/// the same database. Use it as sqlx's own: pass `&mut *transaction` to a query, and
/// `&mut transaction` to a helper that takes an [`Acquire`]. A helper that takes a
/// `&mut sqlx::Transaction` gets one from [`lend`](Self::lend).
///
/// A transaction that a helper begins inside this one is a savepoint: its commit makes nothing
/// durable, and its rollback undoes only its own writes. As with sqlx's own, end or drop each one,
/// and never leak it with `mem::forget` or send `COMMIT` as SQL.
///
/// Once a transaction has begun, only a commit finishes the event. If the handler answers 2xx
/// without one, the sender gets 503 instead and tries again.
///
/// A commit finishes the whole delivery. For a batch, call [`Dedup::transact`] on each element.
///
/// ```
/// use axum::extract::State;
/// use tower_webhook::{Transaction, TransactionError, Verified, sqlx};
///
/// # #[cfg(feature = "sqlite")]
/// async fn paid(State(pool): State<sqlx::SqlitePool>, event: Verified) -> Result<(), TransactionError> {
///     let mut transaction = Transaction::begin(&event, &pool).await?;
///     sqlx::query("UPDATE accounts SET cents = cents + 4200").execute(&mut *transaction).await?;
///     transaction.commit().await
/// }
/// ```
#[must_use = "dropping it rolls it back"]
pub struct Transaction<DB: SqlDatabase> {
    /// While this lives, SQLite's commit hook refuses every commit. It is the first field, so that
    /// it is dropped before the connection goes back to its pool.
    unfenced: Arc<()>,
    inner: sqlx::Transaction<'static, DB>,
    state: Arc<AttemptState>,
}

/// Why a [`Transaction`] did not commit, or may not have. In axum it answers 503.
#[derive(Debug)]
#[non_exhaustive]
pub enum TransactionError {
    /// The event has no key: it has no id, or did not come through the layer.
    NoKey,
    /// The event has been settled: its handler has answered, or a transaction has committed.
    Settled,
    /// Another attempt has the event, or the store is not in this database. Nothing was written.
    Superseded,
    /// A helper put another transaction in the place of the one that it was [lent](Transaction::lend).
    /// That other one was rolled back.
    Replaced,
    /// The database failed.
    Database(sqlx::Error),
}

impl<DB: SqlDatabase> Transaction<DB> {
    /// Begins a transaction for the event that the handler is running.
    ///
    /// On SQLite it takes the write lock at once, and claims wait for it; so keep it short. It also
    /// sets `synchronous = FULL` and a commit hook on the connection.
    ///
    /// # Errors
    ///
    /// If the event has no key or has been settled, or the database fails.
    pub fn begin(
        event: &Verified,
        pool: &Pool<DB>,
    ) -> impl Future<Output = Result<Self, TransactionError>> + Send + use<DB> {
        Self::begin_for(event.attempt_state.clone(), pool.clone())
    }

    /// Marks the attempt as transactional before the future is first polled, since the handler may
    /// move the future to another task and answer meanwhile.
    fn begin_for(
        state: Option<Arc<AttemptState>>,
        pool: Pool<DB>,
    ) -> impl Future<Output = Result<Self, TransactionError>> {
        let state = state.ok_or(TransactionError::NoKey).and_then(|state| {
            match state.decide(CommittedBy::OpenTransaction) {
                CommittedBy::OpenTransaction => Ok(state),
                _ => Err(TransactionError::Settled),
            }
        });
        async move {
            let (state, unfenced) = (state?, Arc::new(()));
            Ok(Self {
                inner: (DB::DIALECT.begin)(pool, state.lease, Arc::downgrade(&unfenced)).await?,
                state,
                unfenced,
            })
        }
    }

    /// Lends the transaction to `work` as sqlx's own type, for helpers that take that.
    ///
    /// `work` gets a savepoint, which is kept if it returns `Ok` and rolled back otherwise. That costs
    /// two more statements. It never holds the transaction itself, so even if it takes the savepoint
    /// with `mem::swap` and commits that, nothing is durable before [`commit`](Self::commit).
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # mod example {
    /// use tower_webhook::{Transaction, TransactionError, Verified, sqlx};
    ///
    /// async fn credit(transaction: &mut sqlx::Transaction<'_, sqlx::Sqlite>) -> sqlx::Result<()> {
    ///     sqlx::query("UPDATE accounts SET cents = cents + 4200").execute(&mut **transaction).await?;
    ///     Ok(())
    /// }
    ///
    /// async fn paid(event: Verified, pool: sqlx::SqlitePool) -> Result<(), TransactionError> {
    ///     let mut transaction = Transaction::begin(&event, &pool).await?;
    ///     transaction.lend(async |lent| credit(lent).await).await??;
    ///     transaction.commit().await
    /// }
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// If the database fails, or `work` leaves another transaction in the savepoint's place. The
    /// inner result is that of `work`.
    pub async fn lend<T, E>(
        &mut self,
        work: impl AsyncFnOnce(&mut sqlx::Transaction<'_, DB>) -> Result<T, E>,
    ) -> Result<Result<T, E>, TransactionError> {
        // A savepoint borrows our connection, so its address tells it from any other transaction.
        let address = |connection: &DB::Connection| ptr::from_ref(connection).addr();
        let ours = address(&self.inner);
        let mut savepoint = Acquire::begin(&mut self.inner).await?;
        let result = work(&mut savepoint).await;
        if address(&savepoint) != ours {
            return Err(TransactionError::Replaced);
        }
        // After an error, dropping the savepoint rolls it back.
        if result.is_ok() {
            savepoint.commit().await?;
        }
        Ok(result)
    }

    /// Marks the event done and commits, or does neither.
    ///
    /// # Errors
    ///
    /// If another attempt has taken the event over, or the database fails.
    pub async fn commit(mut self) -> Result<(), TransactionError> {
        if !(DB::DIALECT.fence)(&mut self.inner, &self.state).await? {
            self.inner.rollback().await?;
            return Err(TransactionError::Superseded);
        }
        drop(self.unfenced);
        self.inner.commit().await?;
        self.state.progress().committed_by = CommittedBy::Transaction;
        Ok(())
    }
}

impl Dedup {
    /// As [`run`](Self::run), in a [`Transaction`] that is committed if `work` returns `Ok`.
    ///
    /// # Errors
    ///
    /// As for `run`. An error of the transaction comes as the work's own.
    pub async fn transact<'a, DB: SqlDatabase, T, E: From<TransactionError>>(
        &self,
        id: impl Into<EventId<'a>>,
        pool: &Pool<DB>,
        work: impl AsyncFnOnce(&mut DB::Connection) -> Result<T, E>,
    ) -> Result<Run<T>, RunError<E>> {
        let state = self.state(id.into());
        let work = async {
            let mut transaction = Transaction::begin_for(state.clone(), pool.clone()).await?;
            let value = work(&mut transaction).await?;
            transaction.commit().await?;
            Ok(value)
        };
        self.run_for(state.clone(), work).await
    }
}

impl<DB: SqlDatabase> Deref for Transaction<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.inner
    }
}

impl<DB: SqlDatabase> DerefMut for Transaction<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.inner
    }
}

impl<'a, DB: SqlDatabase> Acquire<'a> for &'a mut Transaction<DB> {
    type Database = DB;
    type Connection = &'a mut DB::Connection;

    fn acquire(self) -> BoxFuture<'a, sqlx::Result<Self::Connection>> {
        Acquire::acquire(&mut self.inner)
    }

    fn begin(self) -> BoxFuture<'a, sqlx::Result<sqlx::Transaction<'a, DB>>> {
        Acquire::begin(&mut self.inner)
    }
}

impl<DB: SqlDatabase> fmt::Debug for Transaction<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("key", &self.state.event.key).finish_non_exhaustive()
    }
}

impl From<sqlx::Error> for TransactionError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl fmt::Display for TransactionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoKey => f.write_str("the event has no id or did not come through the layer, so it cannot be committed once"),
            Self::Settled => f.write_str("the event is already settled, so a retry may not run; use one transaction, before the \
                 handler answers, or Dedup::transact for each element of a batch"),
            Self::Superseded => f.write_str("rolled back: another attempt has the event, or the layer's store is not in this database"),
            Self::Replaced => f.write_str("a helper replaced the transaction that it was lent, so its writes would not be committed with the event"),
            Self::Database(error) => error.fmt(f),
        }
    }
}

impl Error for TransactionError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Database(error) => error.source(),
            _ => None,
        }
    }
}
