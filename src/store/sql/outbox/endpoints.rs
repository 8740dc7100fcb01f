//! Adding, changing, finding and removing endpoints.

use serde_json::Value;

use super::{Result, Tables, text};
use crate::{
    queue::Millis,
    store::sql::{backend::Fragments, rows::Columns, statement::Sql},
};

/// What is written of an endpoint.
#[derive(Clone)]
pub(crate) struct EndpointRecord {
    pub(crate) id: String,
    pub(crate) tenant: String,
    pub(crate) settings: Vec<u8>,
    pub(crate) sealed: String,
}

pub(crate) struct EndpointRow {
    pub(crate) record: EndpointRecord,
    /// Grows with each change of the record.
    pub(crate) version: i64,
    pub(crate) created_at: Millis,
    pub(crate) failing_since: Option<Millis>,
    pub(crate) disabled_for: Option<String>,
    pub(crate) disabled_by: Option<String>,
}

/// The endpoints that a query covers. `None` stands for any.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reach<'a> {
    pub(crate) tenant: Option<&'a str>,
    pub(crate) id: Option<&'a str>,
}

impl Tables {
    /// Up to `max` endpoints whose ids follow `after`, in that order.
    pub(crate) async fn endpoints(
        &self,
        Reach { tenant, id }: Reach<'_>,
        after: &str,
        max: usize,
    ) -> Result<Vec<EndpointRow>> {
        let condition = match (tenant, id) {
            (Some(_), Some(_)) => "id = @id AND tenant || '' = @tenant",
            (None, Some(_)) => "id = @id",
            (Some(_), None) => "tenant = @tenant",
            (None, None) => "true",
        };
        let select = Sql::new(format!(
            "SELECT * FROM tower_webhook_endpoints WHERE {condition} AND id > @after ORDER BY id LIMIT @max"
        ));
        let select = select.optional_text("@id", id).optional_text("@tenant", tenant);
        let rows = self.read(select.text("@after", after).integer("@max", max as i64)).await?;
        rows.iter().map(|row| endpoint(&**row)).collect()
    }

    /// No pattern may cover another, or a message would be delivered twice.
    pub(crate) async fn add_endpoint(
        &self,
        record: &EndpointRecord,
        patterns: &[String],
    ) -> Result<()> {
        let insert = format!(
            "INSERT INTO tower_webhook_endpoints (id, tenant, created_at, settings, sealed, lane_salt)
             VALUES (@id, @tenant, {}, @settings, @sealed, @salt)",
            self.sql.now
        );
        let salt = uuid::Uuid::new_v4().as_u64_pair().1 as i64;
        let insert = bind(insert, record).integer("@salt", salt);
        self.write([insert, self.subscribe(record, patterns)]).await.map(drop)
    }

    /// Replaces an endpoint's record and its `old` patterns, unless it has changed since `version` was read.
    /// A new rate frees the time that was booked under the old one.
    pub(crate) async fn change_endpoint(
        &self,
        record: &EndpointRecord,
        version: i64,
        (old, new): (&[String], &[String]),
        has_new_rate: bool,
    ) -> Result<bool> {
        // Each sealing has a new nonce, so the later statements can tell from it that the first applied.
        let update = "UPDATE tower_webhook_endpoints SET settings = @settings, sealed = @sealed, version = version + 1,
                next_slot = CASE @has_new_rate WHEN 0 THEN next_slot ELSE 0 END
            WHERE id = @id AND version = @version";
        let update = bind(update.into(), record)
            .integer("@version", version)
            .integer("@has_new_rate", i64::from(has_new_rate));
        let unsubscribe = self.unsubscribe(record, old);
        Ok(!self.write([update, unsubscribe, self.subscribe(record, new)]).await?.is_empty())
    }

    /// Deletes an endpoint and its patterns, unless it has changed since its record was read.
    pub(crate) async fn remove_endpoint(
        &self,
        record: &EndpointRecord,
        patterns: &[String],
    ) -> Result<bool> {
        let lock = "UPDATE tower_webhook_endpoints SET version = version WHERE id = @id";
        let delete =
            "DELETE FROM tower_webhook_endpoints WHERE id = @id AND sealed = @sealed RETURNING id";
        let [lock, delete] = [lock, delete].map(|sql| bind(sql.into(), record));
        Ok(!self.write([lock, self.unsubscribe(record, patterns), delete]).await?.is_empty())
    }

    fn subscribe(&self, record: &EndpointRecord, patterns: &[String]) -> Sql {
        let values =
            Vec::from_iter((0..patterns.len()).map(|index| format!("(@pattern_{index}_)")));
        let insert = format!(
            "WITH wanted (pattern) AS (VALUES {})
             INSERT INTO tower_webhook_subscriptions (tenant, pattern, endpoint)
             SELECT @tenant, pattern, @id FROM wanted WHERE {IS_OURS} RETURNING endpoint",
            values.join(", ")
        );
        patterns.iter().enumerate().fold(bind(insert, record), |insert, (index, pattern)| {
            insert.text(&format!("@pattern_{index}_"), pattern)
        })
    }

    fn unsubscribe(&self, record: &EndpointRecord, patterns: &[String]) -> Sql {
        let Fragments { in_json_texts, .. } = self.sql;
        let delete = format!(
            "DELETE FROM tower_webhook_subscriptions WHERE tenant = @tenant AND pattern {} AND endpoint = @id AND {IS_OURS}",
            in_json_texts("@patterns")
        );
        bind(delete, record).text("@patterns", Value::from(patterns).to_string())
    }
}

/// Whether the endpoint's row has the record that was bound.
const IS_OURS: &str = "(SELECT sealed FROM tower_webhook_endpoints WHERE id = @id) = @sealed";

fn bind(sql: String, EndpointRecord { id, tenant, settings, sealed }: &EndpointRecord) -> Sql {
    Sql::new(sql)
        .text("@id", id)
        .text("@tenant", tenant)
        .bytes("@settings", settings)
        .text("@sealed", sealed)
}

fn endpoint(row: &dyn Columns) -> Result<EndpointRow> {
    Ok(EndpointRow {
        record: EndpointRecord {
            id: text(row, "id")?,
            tenant: text(row, "tenant")?,
            settings: row.bytes("settings")?.unwrap_or_default().into(),
            sealed: text(row, "sealed")?,
        },
        version: row.integer("version")?.unwrap_or_default(),
        created_at: row.time("created_at")?,
        failing_since: row.integer("failing_since")?.map(Millis),
        disabled_for: row.text("disabled_for")?.map(String::from),
        disabled_by: row.text("disabled_by")?.map(String::from),
    })
}
