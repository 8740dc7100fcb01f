//! Stores the outbox's messages, on the store's connection or on a caller's.

use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Sqlite, SqliteConnection, query};

use super::{
    Connection,
    claims::{BEGIN, COMMIT, now},
    disk::Write,
    savepoint,
};
use crate::{
    store::sql::{
        backend::Query,
        outbox::{Publication, Stored},
    },
    util::{batcher::DatabaseError, time::millis},
};

pub(super) async fn alone(
    connection: &Connection,
    publication: Publication<'_>,
) -> Result<Stored, DatabaseError> {
    let session = connection.write(Write::NewEvents { bytes: publication.bytes() as u64 }).await?;
    Stored::read(&session.commit(script(BEGIN, publication, COMMIT)).await?)
}

pub(super) async fn inside(
    connection: &mut SqliteConnection,
    publication: Publication<'_>,
) -> Result<Stored, DatabaseError> {
    // The savepoint keeps the script whole, even if the caller commits after an error or after dropping this.
    let mut savepoint = savepoint::begin(connection).await?;
    let rows = script("", publication, "").fetch_all(&mut *savepoint).await?;
    savepoint.commit().await?;
    Stored::read(&rows)
}

fn script(before: &str, publication: Publication<'_>, after: &str) -> Query<Sqlite> {
    let Publication { messages, retention, .. } = publication;
    let list = Value::from_iter(messages.iter().map(|message| {
        json!({
            "key": message.key,
            "tenant": message.tenant,
            "event_type": message.event_type,
            "patterns": message.patterns,
            "content_type": message.content_type,
            "lane": message.lane.map(|lane| lane.0),
        })
    }));
    let bodies = (0..messages.len()).map(|index| format!("WHEN {index} THEN ${} ", index + 4));
    let publish = format!(include_str!("queries/publish.sql"), bodies = String::from_iter(bodies));
    let script = query(AssertSqlSafe([before, &publish, after].concat()))
        .bind(now())
        .bind(millis(retention) as i64)
        .bind(list.to_string());
    messages.iter().fold(script, |script, message| script.bind(&message.body[..]))
}
