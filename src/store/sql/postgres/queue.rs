//! The queue's calls that every job makes. Their SQL is in `functions/jobs.sql`.

use sqlx::{Postgres, postgres::PgRow, query};

use super::Connection;
use crate::{
    queue::{Access, Fetch, Finished, NewJob, Round},
    store::sql::{
        backend::Query,
        claims::Answer,
        rows::{self, Columns, next_columns, path_column},
    },
    util::{batcher::DatabaseError, time::millis},
};

const ENQUEUE: &str = "SELECT * FROM tower_webhook_enqueue_3(
    queue => $1, keys => $2, paths => $3, lanes => $4, event_types => $5, type_actions => $6, sender_ids => $7,
    retentions => $8, heads => $9, bodies => $10)";

/// One statement, since each costs two round trips. `ROWS FROM` calls the functions in order, and sets
/// their rows side by side, padded with NULL.
const FINISH_AND_FETCH: &str = "SELECT * FROM ROWS FROM (
    tower_webhook_finish_3(
        queue => $1, keys => $2, ids => $3, tokens => $4, numbers => $5, states => $6, due_in => $7,
        outcomes => $8, durations => $9, errors => $10, hook_due_in => $11, left_lanes => $12, awaited_lanes => $13,
        completed_keys => $14, completed_paths => $15, completed_millis => $16, released_keys => $17, released_tokens => $18),
    tower_webhook_fetch_3(
        queue => $1, tenants => $19, due_from => $20, max_jobs => $21, new_token => $22, lease => $23, max_body => $24))";

/// One value of each item, as an array to bind.
pub(super) fn each<'a, I, T>(items: &[&'a I], value: impl Fn(&'a I) -> T) -> Vec<T> {
    items.iter().map(|item| value(item)).collect()
}

pub(super) async fn enqueue(
    connection: &Connection,
    queue: &str,
    jobs: &[&NewJob],
) -> Result<Vec<Answer>, DatabaseError> {
    // Replicas that insert keys in one order cannot deadlock. Jobs in lanes keep the order in which
    // they came, and their lanes' locks keep replicas apart.
    let mut order = Vec::from_iter(0..jobs.len());
    order.sort_by_key(|position| jobs[*position].lane.is_none().then_some(&jobs[*position].key));
    let jobs = &Vec::from_iter(order.iter().map(|position| jobs[*position]));
    let enqueue = query(ENQUEUE)
        .bind(queue)
        .bind(each(jobs, |job| job.key.as_str()))
        .bind(each(jobs, |job| path_column(job.path)))
        .bind(each(jobs, |job| job.lane.map(|lane| lane.0)))
        .bind(each(jobs, |job| job.labels.event_type.as_bytes()))
        .bind(each(jobs, |job| job.labels.type_action.as_bytes()))
        .bind(each(jobs, |job| job.labels.sender_id.as_deref()))
        .bind(each(jobs, |job| millis(job.retention) as i64))
        .bind(each(jobs, |job| &job.head[..]))
        .bind(each(jobs, |job| &job.body[..]));
    let upload = jobs.iter().map(|job| job.body.len()).sum();
    let mut transaction = connection.begin(Access::Write, upload, "").await?;
    let refused = transaction.fetch(enqueue).await?;
    transaction.commit().await?;
    let mut answers = Vec::from_iter(order.into_iter().zip(rows::answers(jobs.len(), &refused)?));
    answers.sort_by_key(|(position, _)| *position);
    Ok(answers.into_iter().map(|(_, answer)| answer).collect())
}

pub(super) async fn finish_and_fetch(
    connection: &Connection,
    queue: &str,
    finished: &[Finished],
    fetch: &Fetch,
) -> Result<Round, DatabaseError> {
    let shares = &Vec::from_iter(&fetch.shares);
    let query = bind_finished(query(FINISH_AND_FETCH).bind(queue), finished)
        .bind(each(shares, |share| share.group.as_ref().map(|group| &*group.0)))
        .bind(each(shares, |share| share.due_from.0))
        .bind(each(shares, |share| share.max_jobs as i64))
        .bind(fetch.token.to_string())
        .bind(millis(fetch.lease) as i64)
        .bind(fetch.max_body_bytes as i64);
    let mut transaction = connection.begin(Access::Write, 0, "").await?;
    let both = transaction.fetch(query).await?;
    let not_recorded =
        rows_with(&both, "call").iter().map(rows::not_recorded).collect::<Result<_, _>>()?;
    let fetched = rows_with(&both, "seq");
    let parked = fetched.partition_point(|row| matches!(row.text("answer"), Ok(Some("paused"))));
    let jobs = rows::jobs(&fetched[parked..], fetch);
    transaction.commit().await.map(|()| Round { not_recorded, jobs, parked })
}

/// The rows before the first in which `column` is padding.
fn rows_with<'a>(rows: &'a [PgRow], column: &str) -> &'a [PgRow] {
    &rows[..rows.partition_point(|row| !matches!(row.integer(column), Ok(None)))]
}

fn bind_finished(query: Query<Postgres>, finished: &[Finished]) -> Query<Postgres> {
    let all = &Vec::from_iter(finished);
    let completed = &Vec::from_iter(finished.iter().filter(|end| end.completes_key()));
    let released = &Vec::from_iter(finished.iter().filter(|end| end.releases_key()));
    query
        .bind(each(all, |end| end.lease.key.as_str()))
        .bind(each(all, |end| end.lease.id.0))
        .bind(each(all, |end| end.lease.token.to_string()))
        .bind(each(all, |end| i64::from(end.lease.number)))
        .bind(each(all, |end| next_columns(end).0))
        .bind(each(all, |end| next_columns(end).1))
        .bind(each(all, |end| end.outcome().map(|outcome| outcome.as_str())))
        .bind(each(all, |end| end.took().map(|took| took.as_millis() as i64)))
        .bind(each(all, |end| end.error().map(String::into_bytes)))
        .bind(each(all, |end| end.hook_due_in().map(|time| millis(time) as i64)))
        .bind(each(all, |end| end.left_lane().map(|lane| lane.0)))
        .bind(each(all, |end| end.left_lane().filter(|_| !end.was_locked).map(|lane| lane.0)))
        .bind(each(completed, |end| end.lease.key.as_str()))
        .bind(each(completed, |end| path_column(end.lease.path)))
        .bind(each(completed, |end| millis(end.lease.retention) as i64))
        .bind(each(released, |end| end.lease.key.as_str()))
        .bind(each(released, |end| end.lease.token.to_string()))
}
