//! Begins a savepoint in a caller's transaction, in a way that is safe to drop at any moment.
//!
//! If sqlx's nested `begin` is dropped half-way, both its worker and its `Transaction` roll back. The
//! second rollback ends the caller's transaction, whose commit then succeeds with nothing stored.

use std::{thread::sleep, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Fuse, FusedFuture},
};
use sqlx::{Connection, Sqlite, SqliteConnection, Transaction};

/// Finishes the `begin` on drop. The connection's own thread answers it, and waits for no lock to do so.
struct Beginning<'a>(Fuse<BoxFuture<'a, sqlx::Result<Transaction<'a, Sqlite>>>>);

/// On a connection with no transaction, it begins one.
pub(super) async fn begin(
    connection: &mut SqliteConnection,
) -> sqlx::Result<Transaction<'_, Sqlite>> {
    // The thread must be idle, or a drop would wait for whatever it still has to do.
    connection.ping().await?;
    let mut beginning = Beginning(connection.begin().boxed().fuse());
    (&mut beginning.0).await
}

impl Drop for Beginning<'_> {
    fn drop(&mut self) {
        while !self.0.is_terminated() && (&mut self.0).now_or_never().is_none() {
            sleep(Duration::from_micros(50));
        }
    }
}
