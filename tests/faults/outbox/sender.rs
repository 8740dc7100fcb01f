//! One sender: it runs workers, and publishes until it is told to stop.

use std::{fs::OpenOptions, future::pending, io::Write, path::Path, time::Duration};

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_webhook::{
    outbox::{EndpointConfig, Message, Outbox},
    sqlx::{self, AssertSqlSafe, Executor},
    store::{PostgresStore, SqlDatabase, SqlStore, SqliteStore},
};

use crate::replica::SECRET;

pub(super) const STOP_FILE: &str = "stop";
/// It has a byte for each message that was rolled back on purpose.
pub(super) const ROLLBACKS_FILE: &str = "rollbacks";
/// The start of the id of a message that is published outside a transaction.
pub(super) const ALONE: &str = "alone";
const ORDERED: &str = "ordered";
const KEY: &str = "whsec_dGhlIGtleSBvZiB0aGUgdGVzdHMnIG91dGJveGVz";
const PUBLISHERS: usize = 3;
const PER_TRANSACTION: usize = 4;
/// The most that a publisher rests between transactions, in ms, so that the receiver can keep up.
const MAX_REST: u64 = if cfg!(debug_assertions) { 150 } else { 40 };

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn outbox<DB: SqlDatabase>(store: &SqlStore<DB>) -> Outbox {
    let builder = Outbox::builder(store, KEY).allow_http().allow_network("127.0.0.1");
    builder
        .timeout(Duration::from_secs(1))
        .retries([Duration::from_millis(50); 500])
        .build()
        .unwrap()
}

pub(super) async fn add_endpoint(url: &str, port: u16) {
    let outbox = match url.starts_with("postgres") {
        true => outbox(&PostgresStore::connect(url).await.unwrap()),
        false => outbox(&SqliteStore::connect(url).await.unwrap()),
    };
    outbox
        .add(EndpointConfig::new(format!("http://127.0.0.1:{port}/")).secret(SECRET))
        .await
        .unwrap();
}

/// The ordering key of the message with this id, if it has one, and its place there.
pub(super) fn place_of(id: &str) -> Option<(&str, usize)> {
    let (key, place) = id.rsplit_once('_').filter(|_| id.starts_with(ORDERED))?;
    Some((key, place.parse().unwrap()))
}

pub(super) async fn publish<DB: SqlDatabase>(store: SqlStore<DB>)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let outbox = outbox(&store);
    outbox.workers().start().unwrap();
    let publisher = async |_| {
        while !Path::new(STOP_FILE).exists() {
            let kind = fastrand::choice([ALONE, ORDERED, "plain", "plain"]).unwrap();
            let series = format!("{kind}_{:x}", fastrand::u64(..));
            for first in (0..3).map(|transaction| transaction * PER_TRANSACTION) {
                let places = first..first + PER_TRANSACTION;
                let ids = Vec::from_iter(places.map(|place| format!("{series}_{place}")));
                // After an error, only the orders can tell whether it was committed.
                let _ = match kind {
                    ALONE => alone(&outbox, &store, &ids).await,
                    _ => in_transaction(&outbox, &store, &ids).await,
                };
                sleep(Duration::from_millis(fastrand::u64(..MAX_REST))).await;
            }
        }
    };
    join_all((0..PUBLISHERS).map(publisher)).await;
    pending().await
}

fn message(id: &str) -> Message {
    let key = place_of(id).map(|(key, _)| key);
    let body = format!(r#"{{"key":"{}"}}"#, key.unwrap_or(id));
    Message::exact("order.placed", body).id(id).ordering_key(key.unwrap_or_default())
}

fn insert(ids: &[String]) -> sqlx::RawSql {
    sqlx::raw_sql(AssertSqlSafe(format!("INSERT INTO orders VALUES ('{}')", ids.join("'), ('"))))
}

async fn alone<DB: SqlDatabase>(outbox: &Outbox, store: &SqlStore<DB>, ids: &[String]) -> Result<()>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    for published in join_all(ids.iter().map(|id| outbox.publish(message(id)))).await {
        published?;
    }
    insert(ids).execute(store.pool()).await?;
    Ok(())
}

async fn in_transaction<DB: SqlDatabase>(
    outbox: &Outbox,
    store: &SqlStore<DB>,
    ids: &[String],
) -> Result<()>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let mut transaction = store.pool().begin().await?;
    insert(ids).execute(&mut *transaction).await?;
    for id in ids {
        outbox.publish_in(&mut transaction, message(id)).await?;
    }
    if fastrand::u8(..8) > 0 {
        return Ok(transaction.commit().await?);
    }
    transaction.rollback().await?;
    let mut file = OpenOptions::new().append(true).create(true).open(ROLLBACKS_FILE)?;
    Ok(file.write_all(&[b'.'; PER_TRANSACTION])?)
}
