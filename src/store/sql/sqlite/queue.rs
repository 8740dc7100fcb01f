//! The queue's calls that every job makes. Their SQL is in `queries/`.

use std::{collections::HashMap, sync::LazyLock};

use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, query, sqlite::SqliteRow};

use super::{
    Connection,
    claims::{BEGIN, COMMIT, PEEK, call_json, changes, now, script},
    connection::Session,
    disk::Write,
};
use crate::{
    queue::{Fetch, Finished, Kind, NewJob, NotRecorded, Round, Share},
    store::sql::{
        claims::{Action, Answer},
        rows::{self, Columns, next_columns, path_column},
        statement::Sql,
    },
    util::{batcher::DatabaseError, time::millis},
};

const ENQUEUE: &str = include_str!("queries/enqueue.sql");
const FINISH: &str = include_str!("queries/finish.sql");
const BEGIN_ATTEMPTS: &str = include_str!("queries/begin_attempts.sql");
const FETCHED_EVENTS: &str = include_str!("queries/fetched_events.sql");
const FETCHED_DELIVERIES: &str = include_str!("queries/fetched_deliveries.sql");
pub(super) const ADVANCE_LANES: &str = include_str!("queries/advance_lanes.sql");
pub(super) const IS_PAUSED: &str = include_str!("queries/is_paused.sql");

/// A query with [`IS_PAUSED`] written into it.
macro_rules! with_is_paused {
    ($file:literal) => {
        LazyLock::new(|| format!(include_str!($file), is_paused = IS_PAUSED))
    };
}

static PARK: LazyLock<String> = with_is_paused!("queries/park.sql");
static DUE_JOBS: LazyLock<String> = with_is_paused!("queries/due_jobs.sql");
static DUE_JOBS_OF_TENANTS: LazyLock<String> = with_is_paused!("queries/due_jobs_of_tenants.sql");

pub(super) async fn enqueue(
    connection: &Connection,
    queue: &str,
    jobs: &[&NewJob],
) -> Result<Vec<Answer>, DatabaseError> {
    // Each job is also a peek, which answers those that are not stored.
    let list = Value::from_iter(jobs.iter().map(|job| {
        let mut object = call_json(job.key.as_str(), Action::Peek);
        object["path"] = path_column(job.path).into();
        object["is_own_key"] = true.into();
        object["millis"] = millis(job.retention).into();
        object["lane"] = job.lane.map(|lane| lane.0).into();
        object["event_type"] = const_hex::encode(&job.labels.event_type).into();
        object["type_action"] = const_hex::encode(&job.labels.type_action).into();
        object["sender_id"] = job.labels.sender_id.as_deref().into();
        object
    }));
    let bytes = jobs.iter().map(|job| (job.head.len() + job.body.len()) as u64).sum();
    let mut session = connection.write(Write::NewEvents { bytes }).await?;
    let advance = if jobs.iter().any(|job| job.lane.is_some()) { ADVANCE_LANES } else { "" };
    let store = script(&[BEGIN, ENQUEUE, advance, &PARK], &list).text("@queue", queue);
    let stored = session.fetch(store.bound()).await?;
    let ids = stored.iter().map(|row| Ok((row.text("key")?.unwrap_or_default(), row.id()?)));
    let ids = ids.collect::<Result<HashMap<_, _>, DatabaseError>>()?;
    let mut answers = vec![Answer::Applied; jobs.len()];
    if ids.len() < jobs.len() {
        let found =
            rows::answers(jobs.len(), &session.fetch(script(&[PEEK], &list).bound()).await?)?;
        let refused = answers
            .iter_mut()
            .zip(found)
            .zip(jobs)
            .filter(|(_, job)| !ids.contains_key(job.key.as_str()));
        refused.for_each(|((answer, found), _)| *answer = found);
    }
    let last = match ids.len() {
        0 => COMMIT.into(),
        count => format!(
            "INSERT INTO tower_webhook_requests (seq, head, body) VALUES {}; {COMMIT}",
            vec!["(?, ?, ?)"; count].join(", ")
        ),
    };
    let new = jobs.iter().filter_map(|job| Some((ids.get(job.key.as_str())?, job)));
    let last = new.fold(query(AssertSqlSafe(last)), |insert, (id, job)| {
        insert.bind(id.0).bind(&job.head).bind(&job.body[..])
    });
    session.commit(last).await.map(|_| answers)
}

pub(super) async fn finish_and_fetch(
    connection: &Connection,
    queue: &str,
    finished: &[Finished],
    fetch: &Fetch,
) -> Result<Round, DatabaseError> {
    let mut session = connection.write(Write::Progress).await?;
    let not_recorded = begin_and_finish(&mut session, finished).await?;
    Ok(Round { not_recorded, ..fetch_and_commit(session, queue, fetch).await? })
}

async fn begin_and_finish(
    session: &mut Session<'_>,
    finished: &[Finished],
) -> Result<Vec<(usize, NotRecorded)>, DatabaseError> {
    let list = Value::from_iter(finished.iter().map(|end| {
        let (mut object, (state, due_in)) =
            (call_json(end.lease.key.as_str(), key_action(end)), next_columns(end));
        object["id"] = end.lease.id.0.into();
        object["holder"] = end.lease.token.to_string().into();
        object["number"] = end.lease.number.into();
        object["state"] = state.into();
        object["due_in"] = due_in.into();
        object["outcome"] = end.outcome().map(|outcome| outcome.as_str()).into();
        object["took"] = end.took().map(|took| took.as_millis() as u64).into();
        object["error"] = end.error().map(const_hex::encode).into();
        object["hook_due_in"] = end.hook_due_in().map(millis).into();
        object["lane"] = end.left_lane().map(|lane| lane.0).into();
        object
    }));
    let [write, write_paths, remove] = changes(finished.iter().map(key_action));
    let finish = if finished.is_empty() { "" } else { FINISH };
    let advance =
        if finished.iter().any(|end| end.left_lane().is_some()) { ADVANCE_LANES } else { "" };
    let refused = session
        .fetch(script(&[BEGIN, write, write_paths, remove, finish, advance], &list).bound())
        .await?;
    refused.iter().map(rows::not_recorded).collect()
}

/// What the end of an attempt does to its key's record. A peek leaves it as it is.
fn key_action(end: &Finished) -> Action {
    match (end.completes_key(), end.releases_key()) {
        (true, _) => Action::Complete { path: end.lease.path, retention: end.lease.retention },
        (_, true) => Action::Release { token: end.lease.token },
        _ => Action::Peek,
    }
}

async fn fetch_and_commit(
    mut session: Session<'_>,
    queue: &str,
    fetch: &Fetch,
) -> Result<Round, DatabaseError> {
    let mut due = due_jobs(&mut session, queue, &fetch.shares).await?;
    let paused = due.extract_if(.., |row| matches!(row.integer("is_paused"), Ok(Some(1))));
    let paused = Vec::from_iter(paused.map(|row| json!({ "key": row.text("key").ok().flatten() })));
    let parked = paused.len();
    if parked > 0 {
        session.fetch(script(&[&PARK], &paused.into()).text("@queue", queue).bound()).await?;
    }
    let (mut claims, mut list) = (Vec::new(), Vec::new());
    for row in due {
        let claim =
            Action::Claim { token: fetch.token, path: row.path("path")?, lease: fetch.lease };
        let mut object = call_json(row.text("key")?.unwrap_or_default(), claim);
        object["id"] = row.id()?.0.into();
        object["was_due_at"] = row.time("due_at")?.0.into();
        claims.push(claim);
        list.push(object);
    }
    let [write, write_paths, _] = changes(claims.iter().copied());
    let pieces: &[_] = match Kind::of_queue(queue) {
        _ if list.is_empty() => &[COMMIT],
        Kind::Inbox => &[write, write_paths, BEGIN_ATTEMPTS, FETCHED_EVENTS, COMMIT],
        Kind::Outbox => &[BEGIN_ATTEMPTS, FETCHED_DELIVERIES, COMMIT],
    };
    let last =
        script(pieces, &list.into()).integer("@max_body", fetch.max_body_bytes as i64).bound();
    let jobs = rows::jobs(&session.commit(last).await?, fetch);
    Ok(Round { jobs, parked, not_recorded: Vec::new() })
}

/// The rows of the jobs that the shares pick.
async fn due_jobs(
    session: &mut Session<'_>,
    queue: &str,
    shares: &[Share],
) -> Result<Vec<SqliteRow>, DatabaseError> {
    let (mut due, mut tenants) = (Vec::new(), HashMap::new());
    for share in shares {
        match share.group.as_ref().map(|group| &*group.0) {
            tenant @ (None | Some("")) => {
                let select = Sql::new(&*DUE_JOBS)
                    .integer("@now", now())
                    .text("@queue", queue)
                    .optional_text("@tenant", tenant)
                    .integer("@due_from", share.due_from.0)
                    .integer("@max_jobs", share.max_jobs as i64);
                due.extend(session.fetch(select.bound()).await?);
            }
            Some(tenant) => _ = tenants.insert(tenant, share.clone()),
        }
    }
    let Some(most) = tenants.values().map(|share| share.max_jobs).max() else { return Ok(due) };
    let list = tenants
        .iter()
        .map(|(tenant, share)| json!({ "tenant": tenant, "due_from": share.due_from.0 }));
    let select = script(&[&DUE_JOBS_OF_TENANTS], &Value::from_iter(list))
        .text("@queue", queue)
        .integer("@max_jobs", most as i64);
    for row in session.fetch(select.bound()).await? {
        let tenant = row.text("key")?.and_then(|key| key.split(':').nth(1)).unwrap_or_default();
        if let Some(share) = tenants.get_mut(tenant).filter(|share| share.max_jobs > 0) {
            share.max_jobs -= 1;
            due.push(row);
        }
    }
    Ok(due)
}
