//! The queries of operators and of the sweeper, which both databases share.

use std::{cmp::Reverse, sync::Arc};

use serde_json::{Value, json};

use super::{
    backend::{Backend, Fragments},
    driver::{CANDIDATE, IN_LANE, IN_QUEUES, SUMMARY, SqlDriver, read_now},
    filter::{AFTER_KEYS, Search},
    rows::{self, Columns},
    statement::{Binds, Sql},
};
use crate::{
    key::Key,
    queue::{
        Access, Action, AdminDriver, Candidate, Counts, Cursor, DriverFuture, Filter, JobId,
        JobSummary, Millis, PARKED, Pause, Paused, Queues, Selection, State,
    },
    util::batcher::DatabaseError,
};

/// The condition that picks the row of the pause that [`bind_pause`] gave.
const THIS_PAUSE: &str = "tenant = @tenant AND event_type = @type";

impl<B: Backend<DB: Binds>> SqlDriver<B> {
    pub(super) fn on(connection: Arc<B>) -> Arc<dyn AdminDriver> {
        Arc::new(Self(connection))
    }

    /// The statement that does `action` to the candidates in `@calls`, and returns the `seq` of each.
    fn change(action: Action<'_>) -> Option<String> {
        let Fragments { now, picked, row_id, in_query, by_index, is_paused, .. } = B::SQL;
        let (with, Millis(parked)) = (format!("WITH picked AS MATERIALIZED ({picked})"), PARKED);
        let update = |set: String, condition: &str| {
            format!(
                "{with} UPDATE tower_webhook_inbox AS job SET {set} FROM picked WHERE job.{row_id} = picked.place AND {condition} RETURNING seq"
            )
        };
        Some(match action {
            Action::Advance => return None,
            Action::Delete => {
                let picked = in_query("SELECT place FROM picked");
                format!(
                    "{with} DELETE FROM tower_webhook_inbox WHERE {row_id} {picked} RETURNING seq"
                )
            }
            Action::Requeue | Action::ForceRequeue => {
                let rejoins = format!("lane IS NOT NULL AND NOT ({IN_LANE})");
                let tail = format!(
                    "SELECT lane_position FROM tower_webhook_inbox AS tail {} WHERE tail.lane = job.lane AND {IN_LANE}
                     ORDER BY lane_position DESC LIMIT 1",
                    by_index("lanes")
                );
                let set = format!(
                    "token = NULL, replayed_after = attempts, state = CASE WHEN {rejoins} THEN 'blocked' ELSE 'pending' END,
                     due_at = CASE WHEN state = 'pending' AND due_at < {now} THEN due_at ELSE {now} END,
                     lane_position = CASE WHEN {rejoins} THEN coalesce(({tail}), 0) + rank ELSE lane_position END"
                );
                update(set, "true")
            }
            Action::Skip => {
                let died_at = format!("CASE state WHEN 'dead' THEN due_at ELSE {now} END");
                update(
                    format!(
                        "state = 'dead', token = NULL, lane_position = NULL, due_at = {died_at}"
                    ),
                    "true",
                )
            }
            Action::Park => update(format!("due_at = due_at + {parked}"), is_paused),
            Action::Unpark => update(format!("due_at = due_at % {parked}"), "true"),
            Action::Label(_) => {
                let set = "type_action = new_type_action, sender_id = new_sender_id, last_outcome = (
                    SELECT nullif(outcome, 'succeeded') FROM tower_webhook_attempts AS attempt WHERE attempt.seq = job.seq AND number = job.attempts)";
                update(set.into(), "true")
            }
        })
    }
}

impl<B: Backend<DB: Binds>> AdminDriver for SqlDriver<B> {
    fn now(&self) -> DriverFuture<'_, Millis> {
        self.run(Access::Read, [Self::select_now()], |[rows]| read_now(&rows))
    }

    fn register<'a>(&'a self, queue: &'a str) -> DriverFuture<'a, ()> {
        let insert = Sql::new(
            "INSERT INTO tower_webhook_queues (endpoint) VALUES (@queue) ON CONFLICT DO NOTHING",
        );
        self.run(Access::Write, [insert.text("@queue", queue)], |_| Ok(()))
    }

    fn queues(&self) -> DriverFuture<'_, Vec<String>> {
        // Releases before format 3 registered no queue, so theirs are known only by their jobs.
        // The query jumps through the index of keys, from the first key of one queue to that of the next.
        let select = format!(
            "WITH RECURSIVE firsts (key) AS (
                 SELECT (SELECT key FROM tower_webhook_inbox ORDER BY key LIMIT 1)
                 UNION ALL SELECT (SELECT key FROM tower_webhook_inbox WHERE key > {} || ':{AFTER_KEYS}' ORDER BY key LIMIT 1)
                 FROM firsts WHERE key IS NOT NULL
             )
             SELECT endpoint FROM tower_webhook_queues
             UNION SELECT (SELECT endpoint FROM tower_webhook_inbox AS job WHERE job.key = firsts.key) FROM firsts WHERE key IS NOT NULL",
            B::SQL.endpoint_field.replace("key", "firsts.key")
        );
        self.run(Access::Read, [Sql::new(select)], |[rows]| {
            let names =
                rows.iter().map(|row| Ok(row.text("endpoint")?.unwrap_or_default().to_owned()));
            let mut names = names.collect::<Result<Vec<_>, DatabaseError>>()?;
            names.sort();
            Ok(names)
        })
    }

    fn counts<'a>(
        &'a self,
        queues: &'a Queues,
        filter: &'a Filter,
        states: &'a [State],
    ) -> DriverFuture<'a, Counts> {
        let now = B::SQL.now;
        let count = |state, from: &str| {
            // Without an order, Postgres may look for running jobs in an index of all that are due.
            let from = match state {
                State::Running => {
                    &format!("FROM (SELECT received_at {from} ORDER BY received_at, seq) AS job")
                }
                _ => from,
            };
            format!(
                "SELECT '{state}' AS state, count(*) AS jobs, {now} - min(received_at) AS age {from}"
            )
        };
        self.run(
            Access::Read,
            [Search { sql: &B::SQL, queues, filter }.query(states, count, str::to_owned)],
            |[rows]| {
                let mut counts = Counts::default();
                for row in rows {
                    let state = row.state()?;
                    *counts.of(state) += row.count("jobs")? as u64;
                    if let State::Pending | State::Blocked | State::Running = state {
                        counts.oldest_waiting = counts.oldest_waiting.max(row.duration("age")?);
                    }
                }
                Ok(counts)
            },
        )
    }

    fn list<'a>(
        &'a self,
        queues: &'a Queues,
        filter: &'a Filter,
    ) -> DriverFuture<'a, Vec<JobSummary>> {
        // The heads are read only once the branches have been merged into one page.
        let newest = "ORDER BY received_at DESC, seq DESC LIMIT @max";
        let branch = |_, from: &str| format!("SELECT job.* {from} {newest}");
        let page =
            |jobs: &str| format!("SELECT {CANDIDATE}, {SUMMARY} FROM ({jobs} {newest}) AS job");
        let select = Search { sql: &B::SQL, queues, filter }.query(&State::ALL, branch, page);
        let select = select.map(|select| select.integer("@max", filter.page_size() as i64 + 1));
        self.run(Access::Read, [select], |[rows]| {
            let mut jobs = rows.iter().map(rows::summary).collect::<Result<Vec<_>, _>>()?;
            jobs.sort_by_key(|summary| Reverse(summary.job.cursor));
            Ok(jobs)
        })
    }

    fn candidates<'a>(
        &'a self,
        queues: &'a Queues,
        selection: Selection<'a>,
        after: Cursor,
        max: usize,
    ) -> DriverFuture<'a, Vec<Candidate>> {
        let Fragments { now, by_index, in_json_texts, .. } = B::SQL;
        let select = match selection {
            Selection::Matching(filter, state) => {
                let branch = |_, from: &str| {
                    format!(
                        "SELECT received_at AS ordered_by, {CANDIDATE} {from} AND (received_at, seq) > (@cursor_time, @cursor_id)
                         ORDER BY received_at, seq LIMIT @max"
                    )
                };
                let merged = |jobs: &str| format!("{jobs} ORDER BY ordered_by, seq LIMIT @max");
                Search { sql: &B::SQL, queues, filter }.query(&[state], branch, merged)
            }
            Selection::Expired => Some(Sql::new(format!(
                "SELECT due_at AS ordered_by, {CANDIDATE} FROM tower_webhook_inbox AS job {}
                 WHERE state = 'done' AND {IN_QUEUES} AND due_at >= @cursor_time AND due_at <= {now} ORDER BY due_at LIMIT @max",
                by_index("expiry")
            ))),
            Selection::Unplaced => Some(Sql::new(format!(
                "SELECT received_at AS ordered_by, {CANDIDATE} FROM tower_webhook_inbox AS job {}
                 WHERE state = 'blocked' AND lane_position IS NULL AND {IN_QUEUES} ORDER BY seq LIMIT @max",
                by_index("unplaced")
            ))),
            Selection::Keys(keys) => {
                let select = format!(
                    "SELECT received_at AS ordered_by, {CANDIDATE} FROM tower_webhook_inbox AS job WHERE key {} AND {IN_QUEUES}",
                    in_json_texts("@keys")
                );
                Some(Sql::new(select).text("@keys", Value::from_iter(keys.iter().map(Key::as_str)).to_string()))
            }
        };
        let select =
            select.map(|select| select.queues(queues).cursor(after).integer("@max", max as i64));
        self.run(Access::Read, [select], |[rows]| rows.iter().map(rows::candidate).collect())
    }

    fn apply<'a>(
        &'a self,
        action: Action<'a>,
        candidates: &'a [Candidate],
    ) -> DriverFuture<'a, Vec<JobId>> {
        let Fragments { now, lock_lanes, advance_lanes, lock_for_parking, in_json_texts, .. } =
            B::SQL;
        let moves_lanes = !matches!(action, Action::Park | Action::Unpark | Action::Label(_))
            && candidates.iter().any(|job| {
                job.lane.is_some()
                    && (job.state != State::Done || !matches!(action, Action::Delete))
            });
        let lock = match action {
            Action::Park => lock_for_parking,
            _ => lock_lanes.filter(|_| moves_lanes),
        };
        let forget = matches!(action, Action::ForceRequeue).then(|| {
            format!(
                "DELETE FROM tower_webhook_events AS held WHERE key {} AND token IS NULL AND (
                     SELECT state IN ('pending', 'blocked') AND replayed_after = attempts FROM tower_webhook_inbox AS job WHERE job.key = held.key)",
                in_json_texts("@keys")
            )
        });
        let advance = moves_lanes.then(|| advance_lanes.replace("@now", now));
        let calls = calls_json(action, candidates);
        let keys = Value::from_iter(candidates.iter().map(|job| job.key.as_str())).to_string();
        let queries = [lock.map(String::from), Self::change(action), forget, advance]
            .map(|sql| Some(Sql::new(sql?).text("@calls", &calls).text("@keys", &keys)));
        self.run(Access::Write, queries, |[_, changed, _, _]| {
            changed.iter().map(Columns::id).collect()
        })
    }

    fn add_pause<'a>(&'a self, queue: &'a str, pause: &'a Pause) -> DriverFuture<'a, bool> {
        let insert = format!(
            "INSERT INTO tower_webhook_pauses AS pause (endpoint, tenant, event_type, tenant_name, paused_at)
             VALUES (@queue, @tenant, @type, @name, {})
             ON CONFLICT (endpoint, tenant, event_type) DO UPDATE SET paused_at = excluded.paused_at, lifted_at = NULL
             WHERE pause.lifted_at IS NOT NULL RETURNING paused_at",
            B::SQL.now
        );
        self.run(Access::Write, [bind_pause(insert, pause).text("@queue", queue)], |[rows]| {
            Ok(!rows.is_empty())
        })
    }

    fn lift_pause<'a>(&'a self, queues: &'a Queues, pause: &'a Pause) -> DriverFuture<'a, bool> {
        let Fragments { now, lock_for_lifting, .. } = B::SQL;
        let lift = format!(
            "UPDATE tower_webhook_pauses SET lifted_at = {now} WHERE {IN_QUEUES} AND {THIS_PAUSE} AND lifted_at IS NULL RETURNING lifted_at"
        );
        let queries =
            [lock_for_lifting.map(Sql::new), Some(bind_pause(lift, pause).queues(queues))];
        self.run(Access::Write, queries, |[_, lifted]| Ok(!lifted.is_empty()))
    }

    fn pauses<'a>(&'a self, queues: &'a Queues) -> DriverFuture<'a, Vec<Paused>> {
        let select = format!(
            "SELECT * FROM tower_webhook_pauses WHERE {IN_QUEUES} ORDER BY paused_at, endpoint"
        );
        self.run(Access::Read, [Sql::new(select).queues(queues)], |[rows]| {
            rows.iter().map(rows::paused).collect()
        })
    }

    fn remove_pause<'a>(&'a self, lifted: &'a Paused) -> DriverFuture<'a, ()> {
        let delete = format!(
            "DELETE FROM tower_webhook_pauses WHERE endpoint = @queue AND {THIS_PAUSE} AND lifted_at = @lifted_at"
        );
        let delete = bind_pause(delete, &lifted.pause)
            .text("@queue", &lifted.endpoint)
            .integer("@lifted_at", lifted.lifted_at.map(|time| time.0));
        self.run(Access::Write, [delete], |_| Ok(()))
    }

    fn delete_expired_keys(&self, from: Millis, max: usize) -> DriverFuture<'_, Vec<Millis>> {
        let delete = Sql::new(B::SQL.delete_expired_keys)
            .integer("@from", from.0)
            .integer("@max", max as i64);
        self.run(Access::Write, [delete], |[rows]| {
            rows.iter().map(|row| row.time("expired_at")).collect()
        })
    }
}

/// The candidates as the statements read them.
fn calls_json(action: Action<'_>, candidates: &[Candidate]) -> String {
    let call = |(position, job): (usize, &Candidate)| {
        let mut call = json!({
            "key": job.key.as_str(),
            "id": job.cursor.id.0,
            "state": job.state.as_str(),
            "due_at": job.due_at.0,
            "lane": job.lane.map(|lane| lane.0),
            "rank": position + 1,
        });
        if let Action::Label(labels) = action {
            call["type_action"] = const_hex::encode(&labels[position].type_action).into();
            call["sender_id"] = labels[position].sender_id.as_deref().into();
        }
        call
    };
    Value::from_iter(candidates.iter().enumerate().map(call)).to_string()
}

/// Gives `@type`, `@tenant` as it stands in a key, and the tenant's `@name`.
fn bind_pause(sql: String, Pause { event_type, tenant }: &Pause) -> Sql {
    let [event_type, tenant] = [event_type, tenant].map(|name| name.as_deref().unwrap_or_default());
    Sql::new(sql)
        .bytes("@type", event_type.as_bytes())
        .text("@tenant", Key::field(tenant))
        .bytes("@name", tenant.as_bytes())
}
