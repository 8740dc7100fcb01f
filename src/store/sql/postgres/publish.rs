//! Stores the outbox's messages, on the store's connection or on a caller's. The SQL is in
//! `functions/messages.sql`.

use sqlx::{AssertSqlSafe, PgConnection, Postgres, query};

use super::{Connection, queue::each};
use crate::{
    queue::Access,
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
    // An open transaction that has published one of these ids must not hold up the others.
    let settings = "SET LOCAL lock_timeout = 250";
    let mut transaction = connection.begin(Access::Write, publication.bytes(), settings).await?;
    let rows = transaction.fetch(call(publication)).await?;
    transaction.commit().await?;
    Stored::read(&rows)
}

pub(super) async fn inside(
    connection: &mut PgConnection,
    publication: Publication<'_>,
) -> Result<Stored, DatabaseError> {
    Stored::read(&call(publication).persistent(false).fetch_all(connection).await?)
}

/// A caller's search path may lead elsewhere, so the function is named with its schema, which the
/// database itself has quoted.
fn call(Publication { schema, messages, retention }: Publication<'_>) -> Query<Postgres> {
    let call = format!(
        "SELECT * FROM {schema}.tower_webhook_publish_3(home => $1, keys => $2, tenants => $3, event_types => $4,
             patterns => $5, content_types => $6, lanes => $7, bodies => $8, retention => $9)"
    );
    query(AssertSqlSafe(call))
        .bind(schema)
        .bind(each(messages, |message| &*message.key))
        .bind(each(messages, |message| &*message.tenant))
        .bind(each(messages, |message| &*message.event_type))
        .bind(each(messages, |message| message.patterns.join(" ")))
        .bind(each(messages, |message| &*message.content_type))
        .bind(each(messages, |message| message.lane.map(|lane| lane.0)))
        .bind(each(messages, |message| &message.body[..]))
        .bind(millis(retention) as i64)
}
