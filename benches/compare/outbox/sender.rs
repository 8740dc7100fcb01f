//! An outbox on a new database, whose customers' names all lead to one receiver.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::runtime::{Builder, Runtime};
use tower_webhook::{
    outbox::{Network, Outbox},
    store::{PostgresStore, SqlDatabase, SqlStore, SqliteStore},
};

use super::traffic::{Receiver, builder, message, publish_in};
use crate::{
    servers::Postgres,
    stores::{folder, sqlite_url},
};

#[derive(Clone, Copy)]
pub(super) enum Call {
    Publish,
    PublishIn,
}

pub(super) struct Sender<DB: SqlDatabase> {
    pub(super) store: SqlStore<DB>,
    pub(super) url: String,
    /// The server or the folder.
    _home: Box<dyn Send + Sync>,
}

struct Loopback;

impl Network for Loopback {
    fn resolve<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        async { Ok(vec![Ipv4Addr::LOCALHOST.into()]) }.boxed()
    }
}

impl Call {
    pub(super) const ALL: [Self; 2] = [Self::Publish, Self::PublishIn];

    pub(super) fn row<DB: SqlDatabase>(self, what: &str) -> String {
        let database = if DB::NAME == "SQLite" { "SQLite" } else { "Postgres" };
        match self {
            Self::Publish => format!("outbox, {database}, publish, {what}"),
            Self::PublishIn => format!("outbox, {database}, publish_in, {what}"),
        }
    }
}

pub(super) fn runtime() -> Runtime {
    Builder::new_multi_thread().enable_all().build().unwrap()
}

pub(super) async fn on_postgres() -> Sender<tower_webhook::sqlx::Postgres> {
    let server = Postgres::start(&[]);
    let store = PostgresStore::connect(&server.url()).await.unwrap();
    Sender { store, url: server.url(), _home: Box::new(server) }
}

pub(super) async fn on_sqlite() -> Sender<tower_webhook::sqlx::Sqlite> {
    let folder = folder();
    let url = sqlite_url(&folder, "outbox");
    Sender { store: SqliteStore::connect(&url).await.unwrap(), url, _home: Box::new(folder) }
}

pub(super) fn outbox<DB: SqlDatabase>(store: &SqlStore<DB>) -> Outbox {
    builder(store).network(Loopback).build().unwrap()
}

/// One turn, with workers of its own, so that no contender's upkeep falls into another's time.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) call: Call,
    pub(super) messages: usize,
    pub(super) arrivals: usize,
    /// The tenant of the message with this number.
    pub(super) tenant: fn(usize) -> String,
}

impl Turn {
    pub(super) fn all_arriving(call: Call, messages: usize, tenant: fn(usize) -> String) -> Self {
        Self { call, messages, arrivals: messages, tenant }
    }

    /// The time for each arrival.
    pub(super) async fn time<DB: SqlDatabase>(
        &self,
        store: &SqlStore<DB>,
        receiver: &Receiver,
    ) -> Duration {
        let (Self { call, messages, arrivals, tenant }, outbox) = (*self, outbox(store));
        outbox.workers().start().unwrap();
        let (publisher, store) = (outbox.clone(), store.clone());
        let publish = move |number| {
            let (outbox, store) = (publisher.tenant(&tenant(number)), store.clone());
            async move {
                match call {
                    Call::Publish => drop(outbox.publish(message(number)).await.unwrap()),
                    Call::PublishIn => publish_in(outbox, store, number).await,
                }
            }
        };
        let took = receiver.time(messages, arrivals, publish).await;
        receiver.hangs.send_replace(false);
        outbox.shutdown().await.unwrap();
        took / arrivals as u32
    }
}
