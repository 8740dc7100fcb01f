//! What the workers of every replica share about an endpoint: how long it has failed, and its rate.

use std::{collections::HashMap, time::Duration};

use serde::Deserialize;

use super::{Result, Tables, text};
use crate::{key::Key, store::sql::statement::Sql, util::time::millis};

/// The head of a fetched delivery: its endpoint as that is now, and its message's types.
#[derive(Deserialize)]
pub(crate) struct Target<'a> {
    pub(crate) content_type: String,
    pub(crate) event_type: String,
    pub(crate) version: i64,
    pub(crate) sealed: &'a str,
    pub(crate) failing_since: Option<i64>,
    pub(crate) disabled_for: Option<&'a str>,
}

/// A failed attempt at one version of an endpoint.
pub(crate) struct Failing<'a> {
    pub(crate) delivery: &'a Key,
    pub(crate) version: i64,
    /// The endpoint is disabled, for `reason`, if every attempt has now failed for this long.
    pub(crate) disable_after: Duration,
    pub(crate) reason: &'static str,
}

impl Tables {
    /// Notes a failure, unless the endpoint has been changed or disabled. Tells whether this disabled it.
    pub(crate) async fn note_failure(&self, failing: Failing<'_>) -> Result<bool> {
        let now = self.sql.now;
        // After a silence as long as the limit, nothing shows that it kept failing.
        let since =
            format!("CASE WHEN last_failed_at > {now} - @limit THEN failing_since ELSE {now} END");
        let when_disabled = |value| format!("CASE WHEN {since} <= {now} - @limit THEN {value} END");
        let update = Sql::new(format!(
            "UPDATE tower_webhook_endpoints SET failing_since = {since}, last_failed_at = {now},
                 disabled_at = {}, disabled_for = {}, disabled_by = {}
             WHERE id = @id AND version = @version AND disabled_at IS NULL RETURNING disabled_at",
            when_disabled(now),
            when_disabled("@reason"),
            when_disabled("@delivery"),
        ))
        .text("@id", failing.delivery.tenant_field())
        .integer("@version", failing.version)
        .integer("@limit", failing.disable_after.as_millis() as i64)
        .text("@reason", failing.reason)
        .text("@delivery", failing.delivery.as_str());
        let rows = self.write([update]).await?;
        Ok(rows.first().map(|row| row.integer("disabled_at")).transpose()?.flatten().is_some())
    }

    /// Ends the endpoint's run of failures.
    pub(crate) async fn note_success(&self, id: &str) -> Result<()> {
        let update = "UPDATE tower_webhook_endpoints SET failing_since = NULL, last_failed_at = NULL WHERE id = @id";
        self.write([Sql::new(update).text("@id", id)]).await.map(drop)
    }

    /// Enables the endpoint, with no failures to its name. Tells whether it was disabled.
    pub(crate) async fn enable(&self, id: &str) -> Result<bool> {
        let statements = [
            "UPDATE tower_webhook_endpoints SET failing_since = NULL, last_failed_at = NULL WHERE id = @id",
            "UPDATE tower_webhook_endpoints SET disabled_at = NULL, disabled_for = NULL, disabled_by = NULL
             WHERE id = @id AND disabled_at IS NOT NULL RETURNING id",
        ];
        Ok(!self.write(statements.map(|sql| Sql::new(sql).text("@id", id))).await?.is_empty())
    }

    /// Books a span of each endpoint's time, if that can begin within `max_wait`. For those that were
    /// booked, it tells how long it is until the span ends. The ids are distinct and sorted.
    pub(crate) async fn book(
        &self,
        spans: &[(&str, Duration)],
        max_wait: Duration,
    ) -> Result<HashMap<String, Duration>> {
        let now = format!("{} * 1000", self.sql.now);
        let values = (0..spans.len()).map(|index| format!("(@id_{index}_, @span_{index}_)"));
        let update = Sql::new(format!(
            "WITH wanted (wanted_id, span) AS (VALUES {})
             UPDATE tower_webhook_endpoints SET next_slot = CASE WHEN next_slot > {now} THEN next_slot ELSE {now} END + span
             FROM wanted WHERE id = wanted_id AND next_slot <= {now} + @max_wait * 1000
             RETURNING id, next_slot - {now} AS ends_in",
            Vec::from_iter(values).join(", ")
        ));
        let update = spans.iter().enumerate().fold(update, |update, (index, (id, span))| {
            let update = update.text(&format!("@id_{index}_"), *id);
            update.integer(&format!("@span_{index}_"), span.as_micros() as i64)
        });
        let rows = self.write([update.integer("@max_wait", millis(max_wait) as i64)]).await?;
        let booked = rows.iter().map(|row| {
            Ok((text(&**row, "id")?, Duration::from_micros(row.count("ends_in")? as u64)))
        });
        booked.collect()
    }
}
