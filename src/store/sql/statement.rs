//! A query with named values, on either database. In its text, a value is written `@name`.

use sqlx::{AssertSqlSafe, Encode, Type};

use super::backend::Query;
use crate::queue::{Cursor, OUTBOX, Queues};

/// A query that is being given its values. No name may be the start of another in the same query.
pub(super) struct Sql {
    text: String,
    values: Vec<Value>,
}

enum Value {
    Text(Option<String>),
    Integer(Option<i64>),
    Bytes(Vec<u8>),
}

impl Sql {
    pub(super) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), values: Vec::new() }
    }

    pub(super) fn text(self, name: &str, value: impl Into<String>) -> Self {
        self.with(name, Value::Text(Some(value.into())))
    }

    pub(super) fn optional_text(self, name: &str, value: Option<&str>) -> Self {
        self.with(name, Value::Text(value.map(String::from)))
    }

    pub(super) fn integer(self, name: &str, value: impl Into<Option<i64>>) -> Self {
        self.with(name, Value::Integer(value.into()))
    }

    pub(super) fn bytes(self, name: &str, value: &[u8]) -> Self {
        self.with(name, Value::Bytes(value.into()))
    }

    /// Gives `@queue` the one queue that is meant, or NULL for every queue but `@except`.
    pub(super) fn queues(self, queues: &Queues) -> Self {
        let except = if matches!(queues, Queues::Inboxes) { OUTBOX } else { "" };
        let name = match queues {
            Queues::All | Queues::Inboxes => None,
            Queues::One(name) => Some(name.to_string()),
            // No queue has a blank name.
            Queues::Nothing => Some(String::new()),
        };
        self.with("@queue", Value::Text(name)).text("@except", except)
    }

    /// Gives `@cursor_time` and `@cursor_id`.
    pub(super) fn cursor(self, cursor: Cursor) -> Self {
        self.integer("@cursor_time", cursor.time.0).integer("@cursor_id", cursor.id.0)
    }

    /// The drivers take only numbered placeholders, so the name is replaced by the next number.
    fn with(mut self, name: &str, value: Value) -> Self {
        if self.text.contains(name) {
            self.values.push(value);
            self.text = self.text.replace(name, &format!("${}", self.values.len()));
        }
        self
    }

    pub(super) fn bound<DB: Binds>(self) -> Query<DB> {
        debug_assert!(!self.text.contains('@'), "a value was not given: {}", self.text);
        self.values.iter().fold(sqlx::query(AssertSqlSafe(self.text)), |query, value| match value {
            Value::Text(text) => DB::text(query, text.as_deref()),
            Value::Integer(integer) => DB::integer(query, *integer),
            Value::Bytes(bytes) => DB::bytes(query, bytes),
        })
    }
}

/// A database to which the shared queries can bind their values.
pub(super) trait Binds: sqlx::Database {
    fn text(query: Query<Self>, value: Option<&str>) -> Query<Self>;
    fn integer(query: Query<Self>, value: Option<i64>) -> Query<Self>;
    fn bytes(query: Query<Self>, value: &[u8]) -> Query<Self>;
}

impl<DB: sqlx::Database> Binds for DB
where
    for<'t> Option<&'t str>: Encode<'t, DB> + Type<DB>,
    for<'t> Option<i64>: Encode<'t, DB> + Type<DB>,
    for<'t> &'t [u8]: Encode<'t, DB> + Type<DB>,
{
    fn text(query: Query<DB>, value: Option<&str>) -> Query<DB> {
        query.bind(value)
    }

    fn integer(query: Query<DB>, value: Option<i64>) -> Query<DB> {
        query.bind(value)
    }

    fn bytes(query: Query<DB>, value: &[u8]) -> Query<DB> {
        query.bind(value)
    }
}
