//! Storing, finding and deleting messages, and adding the deliveries that an endpoint missed.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use serde_json::Value;

use super::{Result, Tables, text};
use crate::{
    key::Key,
    queue::{Cursor, Lane, Millis, OUTBOX},
    store::sql::{backend::Fragments, rows::Columns, statement::Sql},
    util::time::millis,
};

/// How long the sweeping of an expired message is put off while it has a delivery.
const SWEEP_AGAIN_IN: Duration = Duration::from_secs(24 * 3600);
/// A message this close to its expiry gains no delivery, since the sweeper may be deleting it.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);

pub(crate) struct NewMessage {
    /// Its id, a colon and its tenant.
    pub(crate) key: String,
    pub(crate) tenant: String,
    pub(crate) event_type: String,
    /// Every pattern that matches its type.
    pub(crate) patterns: Vec<String>,
    pub(crate) content_type: String,
    pub(crate) lane: Option<Lane>,
    pub(crate) body: Bytes,
}

/// Messages with distinct keys, to store together.
#[derive(Clone, Copy)]
pub(crate) struct Publication<'a> {
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) schema: &'a str,
    pub(crate) messages: &'a [&'a NewMessage],
    pub(crate) retention: Duration,
}

/// The keys of the deliveries of each message that was new, by the message's key.
pub(crate) struct Stored(pub(crate) HashMap<String, Vec<Key>>);

#[derive(Default)]
pub(crate) struct MessageRow {
    pub(crate) content_type: String,
    pub(crate) body: Bytes,
}

/// What tells whether an endpoint takes a message.
pub(crate) struct MessageLabel {
    pub(crate) key: String,
    pub(crate) event_type: String,
    /// Its place among its tenant's messages.
    pub(crate) cursor: Cursor,
}

impl Publication<'_> {
    pub(in crate::store::sql) fn bytes(self) -> usize {
        self.messages.iter().map(|message| message.body.len()).sum()
    }
}

impl Stored {
    pub(in crate::store::sql) fn read(rows: &[impl Columns]) -> Result<Self> {
        let mut stored = HashMap::<_, Vec<_>>::new();
        for row in rows {
            let delivery = row.text("delivery")?.and_then(|key| key.parse().ok());
            stored.entry(text(row, "message")?).or_default().extend(delivery);
        }
        Ok(Self(stored))
    }
}

impl Tables {
    pub(crate) async fn publish(&self, publication: Publication<'_>) -> Result<Stored> {
        self.connection.publish(publication).await
    }

    pub(crate) async fn message(&self, key: &str) -> Result<Option<MessageRow>> {
        let select = format!(
            "SELECT content_type, body FROM tower_webhook_messages WHERE key = @key AND {}",
            self.sql.allow_download
        );
        let rows = self.read(Sql::new(select).text("@key", key)).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let (content_type, body) = (text(&**row, "content_type")?, row.body()?.unwrap_or_default());
        Ok(Some(MessageRow { content_type, body }))
    }

    /// Up to `max` of a tenant's messages from `after` on, the oldest first.
    pub(crate) async fn messages(
        &self,
        tenant: &str,
        after: Cursor,
        before: Millis,
        max: usize,
    ) -> Result<Vec<MessageLabel>> {
        let select = "SELECT key, event_type, published_at, seq FROM tower_webhook_messages
            WHERE tenant = @tenant AND (published_at, seq) > (@cursor_time, @cursor_id) AND published_at < @end
            ORDER BY published_at, seq LIMIT @max";
        let select = Sql::new(select).text("@tenant", tenant).cursor(after);
        let rows = self.read(select.integer("@end", before.0).integer("@max", max as i64)).await?;
        let label = |row: &dyn Columns| {
            let cursor = Cursor { time: row.time("published_at")?, id: row.id()? };
            Ok(MessageLabel {
                key: text(row, "key")?,
                event_type: text(row, "event_type")?,
                cursor,
            })
        };
        rows.iter().map(|row| label(&**row)).collect()
    }

    /// Gives the endpoint a delivery of each of these messages that it has none of, and tells how many.
    pub(crate) async fn add_deliveries(
        &self,
        endpoint: &str,
        messages: &[&str],
        retention: Duration,
    ) -> Result<usize> {
        let Fragments { now, in_json_texts, utf8, .. } = self.sql;
        let salt = "(SELECT lane_salt FROM tower_webhook_endpoints WHERE id = @id)";
        let insert = Sql::new(format!(
            "WITH message AS MATERIALIZED (
                 SELECT key, event_type, lane, published_at, seq FROM tower_webhook_messages WHERE key {} AND expires_at > {now} + @margin)
             INSERT INTO tower_webhook_inbox (key, endpoint, event_type, type_action, sender_id, received_at, retention, lane, state, due_at)
             SELECT @queue || ':' || @id || ':' || key, @queue, {}, {}, key, published_at, @retention, (lane | {salt}) & ~(lane & {salt}),
                 CASE WHEN lane IS NULL THEN 'pending' ELSE 'blocked' END, CASE WHEN lane IS NULL THEN {now} ELSE 0 END
             FROM message WHERE true ORDER BY published_at, seq ON CONFLICT DO NOTHING RETURNING seq",
            in_json_texts("@keys"),
            utf8("event_type"),
            utf8("''"),
        ))
        .text("@keys", Value::from(messages).to_string())
        .text("@queue", OUTBOX)
        .text("@id", endpoint)
        .integer("@margin", millis(EXPIRY_MARGIN.min(retention / 10)) as i64)
        .integer("@retention", millis(retention) as i64);
        Ok(self.write([insert]).await?.len())
    }

    /// Looks at up to `max` messages whose keys follow `after`, and ends the retention of those that were
    /// published by `time`. Gives the last key, unless there were none.
    pub(crate) async fn expire_messages(
        &self,
        time: Millis,
        after: &str,
        max: usize,
    ) -> Result<Option<String>> {
        let page =
            "SELECT key FROM tower_webhook_messages WHERE key > @after ORDER BY key LIMIT @max";
        let statements = [
            format!(
                "UPDATE tower_webhook_messages SET expires_at = 0, sweep_at = 0 WHERE key {} AND published_at + 0 <= @time",
                (self.sql.in_query)(page)
            ),
            format!("SELECT max(key) AS key FROM ({page}) AS page"),
        ];
        let bind = |sql| {
            Sql::new(sql).text("@after", after).integer("@max", max as i64).integer("@time", time.0)
        };
        let rows = self.write(statements.map(bind)).await?;
        Ok(rows.first().map(|row| row.text("key")).transpose()?.flatten().map(String::from))
    }

    /// Looks at up to `max` messages whose retention has ended, from `from` on, and deletes those that
    /// have no delivery. Gives the time at which the next call goes on, unless there were none.
    pub(crate) async fn sweep_messages(&self, from: Millis, max: usize) -> Result<Option<Millis>> {
        let Fragments { now, in_json_texts, by_index, .. } = self.sql;
        let select = format!(
            "SELECT key, sweep_at FROM tower_webhook_messages WHERE sweep_at BETWEEN @from AND {now} ORDER BY sweep_at LIMIT @max"
        );
        let rows = self
            .read(Sql::new(select).integer("@from", from.0).integer("@max", max as i64))
            .await?;
        let Some(last) = rows.last() else { return Ok(None) };
        let keys =
            rows.iter().map(|row| text(&**row, "key")).collect::<Result<Value>>()?.to_string();
        let expired = format!("key {} AND sweep_at + 0 <= {now}", in_json_texts("@keys"));
        let statements = [
            format!(
                "DELETE FROM tower_webhook_messages AS message WHERE {expired}
                     AND (SELECT true FROM tower_webhook_inbox {} WHERE sender_id = message.key LIMIT 1) IS NULL",
                by_index("by_id")
            ),
            format!("UPDATE tower_webhook_messages SET sweep_at = {now} + @later WHERE {expired}"),
        ];
        let later = millis(SWEEP_AGAIN_IN) as i64;
        self.write(
            statements.map(|sql| Sql::new(sql).text("@keys", &keys).integer("@later", later)),
        )
        .await?;
        last.time("sweep_at").map(Some)
    }
}
