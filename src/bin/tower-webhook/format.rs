//! Prints the library's `Serialize` views, as JSON or as text.

use std::time::SystemTime;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use tower_webhook::inbox::{Cursor, Filter};

use crate::output;

#[derive(Clone, Copy)]
pub(crate) enum Format {
    Text,
    Json,
}

/// What a list is made of: a line of a table, or one JSON object.
pub(crate) trait Row: Serialize {
    fn heading() -> String;
    fn line(&self) -> String;
}

impl Format {
    pub(crate) fn heading<R: Row>(self) {
        if let Self::Text = self {
            output::line(R::heading());
        }
    }

    pub(crate) fn rows(self, rows: &[impl Row]) -> Result<()> {
        for row in rows {
            match self {
                Self::Json => output::json(&serde_json::to_value(row)?),
                Self::Text => output::line(row.line()),
            }
        }
        Ok(())
    }

    /// Prints up to `limit` rows, and holds only one page of them at a time.
    pub(crate) async fn pages<R: Row, E: Into<anyhow::Error>>(
        self,
        mut filter: Filter,
        limit: Option<usize>,
        page: impl AsyncFn(Filter) -> Result<(Vec<R>, Option<Cursor>), E>,
    ) -> Result<()> {
        let mut left = limit.unwrap_or(usize::MAX);
        self.heading::<R>();
        while left > 0 {
            let (rows, next) = page(filter.clone().limit(left)).await.map_err(Into::into)?;
            self.rows(&rows)?;
            let Some(next) = next else { break };
            (filter, left) = (filter.after(next), left - rows.len());
        }
        Ok(())
    }

    pub(crate) fn total(self, what: &str, total: u64) -> Result<()> {
        self.fields(json!({ what: total }))
    }

    /// Prints one object. As text, it has a line for each field that is neither null nor false.
    pub(crate) fn fields(self, object: impl Serialize) -> Result<()> {
        let object = serde_json::to_value(object)?;
        if let Self::Json = self {
            output::json(&object);
            return Ok(());
        }
        for (name, value) in object.as_object().into_iter().flatten() {
            match value {
                Value::Null | Value::Bool(false) => {}
                Value::String(text) => output::line(format!("{name}: {text}")),
                other => output::line(format!("{name}: {other}")),
            }
        }
        Ok(())
    }
}

pub(crate) fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
