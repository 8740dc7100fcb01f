//! The outbox, on real databases, against receivers on loopback.

/// Runs each check on both databases.
macro_rules! on_both {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                let (_folder, store) = crate::databases::sqlite().await;
                super::$check(store).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn postgres() {
                super::$check(crate::databases::postgres().await).await;
            }
        }
    )*};
}

mod databases;
mod network;
mod receiver;
#[path = "../servers/mod.rs"]
mod servers;
mod support;

mod backlog;
mod changes;
mod crashes;
mod disabling;
mod encryption;
mod exchange;
mod guard;
mod hostile;
mod isolation;
mod lifecycle;
mod ordering;
mod pacing;
mod plans;
mod postgres;
#[path = "../properties/oracles/protocols.rs"]
mod protocols;
mod publishing;
mod recovery;
mod retention;
mod set_up;
mod signing;
mod spawning;
mod tls;
mod transactions;
