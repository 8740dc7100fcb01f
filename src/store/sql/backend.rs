//! What each database implements.

use std::sync::Arc;

#[cfg(feature = "outbox")]
use super::outbox::{Publication, Stored};
use super::{
    claims::{Answer, Call, DoCalls},
    rows::Columns,
};
use crate::{
    queue::{self, Access, Fetch, Finished, NewJob, Round},
    util::batcher::DatabaseError,
};

pub(super) type Query<DB> = sqlx::query::Query<'static, DB, <DB as sqlx::Database>::Arguments>;
pub(super) type Rows<DB> = Vec<<DB as sqlx::Database>::Row>;

/// One connection to one database. It is opened when it is needed, and replaced when it is in doubt.
///
/// The calls that every event makes are written for each database, to save round trips. All others
/// are shared SQL, which goes through [`run`](Self::run).
pub(super) trait Backend: Send + Sync + Sized + 'static {
    type DB: sqlx::Database<Row: Columns>;

    /// The pieces of the shared SQL that differ.
    const SQL: Fragments;

    /// A connection that this one does not hold up, unless the database would anyway.
    fn new_connection(self: &Arc<Self>, access: Access) -> Arc<Self>;

    /// Runs queries in one durable transaction, and gives the rows of each once it has committed.
    /// One that is `None` is left out, and has no rows.
    fn run<const N: usize>(
        &self,
        access: Access,
        queries: [Option<Query<Self::DB>>; N],
    ) -> impl Future<Output = Result<[Rows<Self::DB>; N], DatabaseError>> + Send;

    /// Does the [`Store`](crate::store::Store)'s calls in one transaction, and answers each in order.
    /// They are sorted by the kind of action and then by key.
    fn claims(
        &self,
        calls: &[&Call],
    ) -> impl Future<Output = Result<Vec<Answer>, DatabaseError>> + Send;

    /// As the queue's driver does. A job that is not stored is answered with what stood in its way.
    fn enqueue(
        &self,
        queue: &str,
        jobs: &[&NewJob],
    ) -> impl Future<Output = Result<Vec<Answer>, DatabaseError>> + Send;

    #[cfg(feature = "outbox")]
    fn publish(
        &self,
        publication: Publication<'_>,
    ) -> impl Future<Output = Result<Stored, DatabaseError>> + Send;

    fn finish_and_fetch(
        &self,
        queue: &str,
        finished: &[Finished],
        fetch: &Fetch,
    ) -> impl Future<Output = Result<Round, DatabaseError>> + Send;
}

#[cfg_attr(not(feature = "outbox"), expect(dead_code, reason = "the outbox uses the rest"))]
pub(super) struct Fragments {
    /// The database's clock, in milliseconds since 1970.
    pub(super) now: &'static str,
    /// A key's `expires_at` for a lease of `@lease` milliseconds from now.
    pub(super) lease_end: &'static str,
    /// Follows the inbox's table in a query that must use the index `tower_webhook_inbox_` and this name.
    pub(super) by_index: fn(&str) -> String,
    /// The first and the second field of the `key` of a row of the inbox.
    pub(super) endpoint_field: &'static str,
    pub(super) tenant: &'static str,
    /// The column by which a row of the inbox is found quickest, within one statement.
    pub(super) row_id: &'static str,
    /// The path that the record `held` of `tower_webhook_events` keeps.
    pub(super) held_path: &'static str,
    /// Follows a column, and tests whether it is among the results of a query, by looking each up.
    pub(super) in_query: fn(&str) -> String,
    /// A condition that is always true, and gives a row's `body` time to cross a slow link.
    pub(super) allow_download: &'static str,
    /// A query of the `name` of the schema that has the tables, quoted for use in SQL.
    pub(super) schema: &'static str,
    /// The bytes of a text.
    pub(super) utf8: fn(&str) -> String,
    /// Follows a column, and tests whether it is among the numbers of the JSON list `@ids`.
    pub(super) in_json_numbers: &'static str,
    /// Likewise for the texts of the JSON list with the given name.
    pub(super) in_json_texts: fn(&str) -> String,
    /// A query of the jobs that the JSON list `@calls` names, which have not changed and are not locked.
    /// It gives each one's `place` (its `row_id`), `rank`, `new_type_action` and `new_sender_id`.
    pub(super) picked: &'static str,
    /// Statements on the lanes of `@calls`: one that locks them, if that is needed, and one that makes
    /// the first job of each its head.
    pub(super) lock_lanes: Option<&'static str>,
    pub(super) advance_lanes: &'static str,
    /// Whether a pause that is in force covers the row `job`.
    pub(super) is_paused: &'static str,
    /// Statements that keep parking jobs and lifting a pause apart, if that is needed.
    pub(super) lock_for_parking: Option<&'static str>,
    pub(super) lock_for_lifting: Option<&'static str>,
    /// Ends a query that picks rows to change, so that it passes over locked ones.
    pub(super) skip_locked: &'static str,
    /// Deletes up to `@max` records of keys that expired at `@from` or later, and returns `expired_at`.
    pub(super) delete_expired_keys: &'static str,
}

impl<B: Backend> DoCalls for B {
    fn do_calls<'a>(&'a self, calls: &'a [&'a Call]) -> queue::DriverFuture<'a, Vec<Answer>> {
        Box::pin(self.claims(calls))
    }
}
