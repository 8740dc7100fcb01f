//! The outbox, on real databases, against receivers on loopback.

/// Runs each check on both databases.
macro_rules! on_both {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            use tower_webhook::store::{PostgresStore, SqliteStore};

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                let url = format!("sqlite:{}/outbox.db", folder.path().display());
                super::$check(SqliteStore::connect(&url).await.unwrap()).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn postgres() {
                let server = crate::servers::Postgres::start(&[]);
                super::$check(PostgresStore::connect(&server.url()).await.unwrap()).await;
            }
        }
    )*};
}

mod lifecycle;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../servers/mod.rs"]
mod servers;
mod support;
