//! The queue's driver on SQL, with the queries that both databases share.
//!
//! Values are always bound. Only the constant [`Fragments`](super::backend::Fragments) are written
//! into a query. A query that looks a job up by its key compares `state || ''`, which no index has,
//! so that the key's index is the planner's only choice whatever its statistics say.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde_json::Value;

use super::{
    backend::{Backend, Fragments, Rows},
    claims::Answer,
    rows::{self, Columns},
    statement::{Binds, Sql},
};
use crate::{
    key::Key,
    queue::{
        Access, Driver, DriverFuture, Enqueued, Fetch, Finished, Group, HeadCheck, JobDetails,
        JobId, Kind, LeasedJob, Millis, NewJob, Queues, Round, Survey,
    },
    store::Record,
    util::{batcher::DatabaseError, time::millis},
};

/// The condition of a query whose `@queue` is the queue's name, or NULL for every queue but `@except`.
pub(super) const IN_QUEUES: &str = "(@queue IS NULL AND endpoint <> @except OR endpoint = @queue)";

/// The condition of the index for lanes.
pub(super) const IN_LANE: &str = "lane_position IS NOT NULL AND state <> 'done'";

/// The columns of `tower_webhook_inbox AS job` that [`rows::candidate`] reads, apart from `ordered_by`.
pub(super) const CANDIDATE: &str = "key, seq, state, due_at, lane,
    (SELECT CAST(length(body) AS bigint) FROM tower_webhook_requests AS request WHERE request.seq = job.seq) AS body_bytes";

/// The further columns that [`rows::summary`] reads.
pub(super) const SUMMARY: &str = "received_at AS ordered_by, endpoint, event_type, type_action, attempts, lane_position,
    (SELECT outcome FROM tower_webhook_attempts AS attempt WHERE attempt.seq = job.seq AND number = job.attempts) AS outcome,
    (SELECT head FROM tower_webhook_requests AS request WHERE request.seq = job.seq) AS head";

/// A key that is kept for longer was committed by a worker's own transaction, and not outside the queue.
const MAX_OUTSIDE_RETENTION: Duration = Duration::from_secs(5 * 365 * 24 * 3600);

pub(super) struct SqlDriver<B>(pub(super) Arc<B>);

impl<B: Backend<DB: Binds>> SqlDriver<B> {
    /// Runs queries in one transaction, and reads the result from their rows.
    pub(super) fn run<'a, T, const N: usize>(
        &'a self,
        access: Access,
        queries: [impl Into<Option<Sql>>; N],
        read: impl FnOnce([Rows<B::DB>; N]) -> Result<T, DatabaseError> + Send + 'a,
    ) -> DriverFuture<'a, T> {
        let queries = queries.map(Into::into);
        Box::pin(
            async move { read(self.0.run(access, queries.map(|sql| sql.map(Sql::bound))).await?) },
        )
    }

    pub(super) fn select_now() -> Sql {
        Sql::new(format!("SELECT {} AS now", B::SQL.now))
    }
}

pub(super) fn read_now(rows: &[impl Columns]) -> Result<Millis, DatabaseError> {
    rows.first().ok_or(sqlx::Error::RowNotFound)?.time("now")
}

impl<B: Backend<DB: Binds>> Driver for SqlDriver<B> {
    fn new_connection(&self, access: Access) -> Arc<dyn Driver> {
        Arc::new(Self(self.0.new_connection(access)))
    }

    fn enqueue<'a>(
        &'a self,
        queue: &'a str,
        jobs: &'a [&'a NewJob],
    ) -> DriverFuture<'a, Vec<Enqueued>> {
        let enqueued = |answer| match answer {
            Answer::Applied => Enqueued::New,
            Answer::Found(Some(Record::Done(path))) => Enqueued::Known(path),
            Answer::Found(Some(Record::Pending(path))) => Enqueued::Claimed(path),
            // The claim that stood in the way has been released since, so nothing proves a duplicate.
            Answer::Found(None) => Enqueued::Claimed(None),
            Answer::Locked => Enqueued::LaneLocked,
        };
        Box::pin(async move {
            Ok(self.0.enqueue(queue, jobs).await?.into_iter().map(enqueued).collect())
        })
    }

    fn finish_and_fetch<'a>(
        &'a self,
        queue: &'a str,
        finished: &'a [Finished],
        fetch: &'a Fetch,
    ) -> DriverFuture<'a, Round> {
        Box::pin(self.0.finish_and_fetch(queue, finished, fetch))
    }

    fn survey<'a>(&'a self, queue: &'a str, from: Millis, max: usize) -> DriverFuture<'a, Survey> {
        let select = match Kind::of_queue(queue) {
            Kind::Outbox if from == Millis::default() => survey_by_group(B::SQL),
            _ => survey_by_job(B::SQL),
        };
        let select = Sql::new(select)
            .text("@queue", queue)
            .integer("@from", from.0)
            .integer("@max", max as i64);
        self.run(Access::Read, [Self::select_now(), select], |[now, groups]| {
            let groups = groups.iter().map(|row| {
                Ok((
                    Group(row.text("tenant_field")?.unwrap_or_default().into()),
                    row.time("first_due_at")?,
                ))
            });
            Ok(Survey {
                now: read_now(&now)?,
                groups: groups.collect::<Result<_, DatabaseError>>()?,
            })
        })
    }

    fn wake_completed_heads<'a>(
        &'a self,
        queue: &'a str,
        after: JobId,
        max: usize,
    ) -> DriverFuture<'a, HeadCheck> {
        let Fragments {
            now, lease_end, by_index, in_query, row_id, held_path, skip_locked, ..
        } = B::SQL;
        let page = format!(
            "FROM tower_webhook_inbox {} WHERE endpoint = @queue AND seq > @after
                 AND lane_position IS NOT NULL AND attempts > 0 AND state IN ('pending', 'dead')
             ORDER BY seq LIMIT @max",
            by_index("failed_heads")
        );
        let completed = in_query(&format!(
            "SELECT (SELECT {row_id} FROM tower_webhook_inbox WHERE key = head.key {skip_locked}) FROM (SELECT key, path {page}) AS head
             WHERE (SELECT token IS NULL AND expires_at > {} AND expires_at < {lease_end} AND coalesce({held_path} = head.path, true)
                 FROM tower_webhook_events AS held WHERE held.key = head.key)",
            lease_end.replace("@lease", "0")
        ));
        let queries = [
            format!("SELECT count(*) AS heads, max(seq) AS seq FROM (SELECT seq {page}) AS head"),
            format!(
                "UPDATE tower_webhook_inbox SET state = 'pending', token = NULL, due_at = {now}
                 WHERE {row_id} {completed} AND state || '' IN ('pending', 'dead') AND lane_position + 0 > 0 RETURNING seq"
            ),
        ];
        let bind = |sql| {
            Sql::new(sql)
                .text("@queue", queue)
                .integer("@after", after.0)
                .integer("@max", max as i64)
                .integer("@lease", millis(MAX_OUTSIDE_RETENTION) as i64)
        };
        self.run(Access::Write, queries.map(bind), move |[page, woken]| {
            let page = page.first().ok_or(sqlx::Error::RowNotFound)?;
            let next = if page.count("heads")? == max { page.id()? } else { JobId(0) };
            Ok(HeadCheck { woken: woken.len(), next })
        })
    }

    fn renew<'a>(
        &'a self,
        leases: &'a [&'a LeasedJob],
        duration: Duration,
    ) -> DriverFuture<'a, Vec<bool>> {
        let Fragments { now, lease_end, in_json_texts, .. } = B::SQL;
        let held = format!(
            "WHERE key {} AND token {} RETURNING key, token",
            in_json_texts("@keys"),
            in_json_texts("@tokens")
        );
        // The keys first, so that a job falls due only after its claim has lapsed.
        let queries = [
            format!("UPDATE tower_webhook_events SET expires_at = {lease_end} {held}"),
            format!("UPDATE tower_webhook_inbox SET due_at = {now} + @lease + 1 {held}"),
        ];
        let keys = Value::from_iter(leases.iter().map(|lease| lease.key.as_str())).to_string();
        let tokens =
            Value::from_iter(leases.iter().map(|lease| lease.token.to_string())).to_string();
        let bind = |sql| {
            Sql::new(sql)
                .text("@keys", &keys)
                .text("@tokens", &tokens)
                .integer("@lease", millis(duration) as i64)
        };
        self.run(Access::Write, queries.map(bind), |[claims, jobs]| {
            let is_renewed = |lease: &&LeasedJob| {
                let token = lease.token.to_string();
                let has = |row: &<B::DB as sqlx::Database>::Row, column, value: &str| {
                    row.text(column).is_ok_and(|text| text == Some(value))
                };
                let has_claim = Kind::of(&lease.key) == Kind::Inbox;
                has_claim.then_some(&claims).into_iter().chain([&jobs]).all(|rows| {
                    rows.iter()
                        .any(|row| has(row, "key", lease.key.as_str()) && has(row, "token", &token))
                })
            };
            Ok(leases.iter().map(is_renewed).collect())
        })
    }

    fn bodies<'a>(&'a self, jobs: &'a [(JobId, Key)]) -> DriverFuture<'a, Vec<(JobId, Bytes)>> {
        let Fragments { in_json_numbers, in_json_texts, allow_download, .. } = B::SQL;
        let select = match jobs.first().map(|(_, key)| Kind::of(key)) {
            Some(Kind::Outbox) => Sql::new(format!(
                "SELECT seq, (SELECT body FROM tower_webhook_messages AS message WHERE message.key = job.sender_id AND {allow_download}) AS body
                 FROM tower_webhook_inbox AS job WHERE key {}",
                in_json_texts("@keys")
            ))
            .text("@keys", Value::from_iter(jobs.iter().map(|(_, key)| key.as_str())).to_string()),
            _ => Sql::new(format!(
                "SELECT seq, body FROM tower_webhook_requests WHERE seq {in_json_numbers} AND {allow_download}"
            ))
            .text("@ids", Value::from_iter(jobs.iter().map(|(id, _)| id.0)).to_string()),
        };
        self.run(Access::Read, [select], |[rows]| {
            let found = |row: <B::DB as sqlx::Database>::Row| {
                let id = row.id()?;
                Ok(row.body()?.map(|body| (id, body)))
            };
            rows.into_iter().map(found).filter_map(Result::transpose).collect()
        })
    }

    fn get<'a>(&'a self, queues: &'a Queues, key: &'a Key) -> DriverFuture<'a, Option<JobDetails>> {
        let this_job = format!("FROM tower_webhook_inbox AS job WHERE key = @key AND {IN_QUEUES}");
        let queries = [
            format!(
                "SELECT {CANDIDATE}, {SUMMARY}, (SELECT body FROM tower_webhook_requests AS request WHERE request.seq = job.seq) AS body {this_job}"
            ),
            format!(
                "SELECT number, started_at, took, outcome, error FROM tower_webhook_attempts WHERE seq = (SELECT seq {this_job}) ORDER BY number"
            ),
            format!(
                "SELECT key FROM tower_webhook_inbox {} WHERE lane = (SELECT lane {this_job} AND state || '' = 'blocked') AND {IN_LANE}
                 ORDER BY lane_position LIMIT 1",
                (B::SQL.by_index)("lanes")
            ),
        ];
        self.run(
            Access::Read,
            queries.map(|sql| Sql::new(sql).queues(queues).text("@key", key.as_str())),
            |[jobs, attempts, head]| {
                let Some(job) = jobs.first() else { return Ok(None) };
                let summary = rows::summary(job)?;
                let attempts = attempts
                    .iter()
                    .map(|row| rows::attempt(row, &summary))
                    .collect::<Result<_, _>>()?;
                let (body, waits_for) =
                    (job.body()?.unwrap_or_default(), head.first().map(Columns::key).transpose()?);
                Ok(Some(JobDetails { summary, body, attempts, waits_for }))
            },
        )
    }

    fn take_owed_hooks<'a>(
        &'a self,
        queue: &'a str,
        max: usize,
        lease: Duration,
    ) -> DriverFuture<'a, Vec<Key>> {
        let Fragments { now, skip_locked, .. } = B::SQL;
        let take = format!(
            "UPDATE tower_webhook_owed_hooks SET due_at = {now} + @lease WHERE key IN (
                SELECT key FROM tower_webhook_owed_hooks WHERE endpoint = @queue AND due_at <= {now} ORDER BY due_at LIMIT @max {skip_locked})
             RETURNING key"
        );
        let take = Sql::new(take)
            .text("@queue", queue)
            .integer("@max", max as i64)
            .integer("@lease", millis(lease) as i64);
        self.run(Access::Write, [take], |[rows]| rows.iter().map(Columns::key).collect())
    }

    fn mark_hook_called<'a>(&'a self, key: &'a Key) -> DriverFuture<'a, ()> {
        let delete = Sql::new("DELETE FROM tower_webhook_owed_hooks WHERE key = @key")
            .text("@key", key.as_str());
        self.run(Access::Write, [delete], |_| Ok(()))
    }
}

/// Reads every job that has fallen due since `@from`.
fn survey_by_job(Fragments { now, tenant, by_index, .. }: Fragments) -> String {
    format!(
        "SELECT {tenant} AS tenant_field, min(due_at) AS first_due_at FROM tower_webhook_inbox {}
         WHERE endpoint = @queue AND state IN ('pending', 'running') AND due_at BETWEEN @from AND {now}
         GROUP BY 1 ORDER BY 2 LIMIT @max",
        by_index("due")
    )
}

/// Reads the due jobs if they are few, and otherwise one job of each group by a loose index scan, so that
/// a dead endpoint's backlog costs little. It suits only the outbox, since that index lacks jobs with no group.
fn survey_by_group(Fragments { now, tenant, by_index, .. }: Fragments) -> String {
    const MANY: usize = 1000;
    let from = |index| {
        format!(
            "FROM tower_webhook_inbox {} WHERE endpoint = @queue AND state IN ('pending', 'running')",
            by_index(index)
        )
    };
    let (by_time, by_group) = (from("due"), format!("{} AND {tenant} <> ''", from("turns")));
    format!(
        "WITH RECURSIVE oldest (name, since) AS MATERIALIZED (
             SELECT {tenant}, due_at {by_time} AND due_at <= {now} ORDER BY due_at LIMIT {MANY}
         ), waiting (name) AS (
             SELECT (SELECT {tenant} {by_group} ORDER BY 1 LIMIT 1) WHERE (SELECT count(*) FROM oldest) = {MANY}
             UNION ALL SELECT (SELECT {tenant} {by_group} AND {tenant} > name ORDER BY 1 LIMIT 1) FROM waiting WHERE name IS NOT NULL
         ), found AS MATERIALIZED (
             SELECT * FROM oldest
             UNION ALL SELECT name, (SELECT due_at + 0 {by_group} AND {tenant} = name ORDER BY 1 LIMIT 1) FROM waiting
         )
         SELECT name AS tenant_field, min(since) AS first_due_at FROM found WHERE since <= {now} GROUP BY 1 ORDER BY 2 LIMIT @max"
    )
}
