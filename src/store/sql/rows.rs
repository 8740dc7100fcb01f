//! From rows to values and back. Both databases give their columns the same names and types.

use std::time::Duration;

use bytes::Bytes;
use sqlx::{ColumnIndex, Decode, Row, Type};

use super::claims::Answer;
use crate::{
    error::StoreError,
    key::{Key, PathDigest},
    queue::{
        Attempt, AttemptOutcome, Body, Candidate, Cursor, Fetch, Finished, Job, JobId, JobSummary,
        KeyState, Lane, LeasedJob, Millis, Next, NotRecorded, Pause, Paused, State,
    },
    store::Record,
    util::batcher::DatabaseError,
};

type Result<T> = std::result::Result<T, DatabaseError>;

/// A row of either database, read by the names of its columns. `None` stands for NULL.
pub(super) trait Columns: Send + Sync {
    fn integer(&self, column: &str) -> Result<Option<i64>>;
    fn text(&self, column: &str) -> Result<Option<&str>>;
    fn bytes(&self, column: &str) -> Result<Option<&[u8]>>;

    fn count(&self, column: &str) -> Result<usize> {
        Ok(self.integer(column)?.unwrap_or_default().max(0) as usize)
    }

    fn time(&self, column: &str) -> Result<Millis> {
        Ok(Millis(self.integer(column)?.unwrap_or_default()))
    }

    fn duration(&self, column: &str) -> Result<Option<Duration>> {
        Ok(self.integer(column)?.map(|millis| Duration::from_millis(millis.max(0) as u64)))
    }

    fn path(&self, column: &str) -> Result<Option<PathDigest>> {
        Ok(self.integer(column)?.map(|number| PathDigest::from_bytes(number.to_be_bytes())))
    }

    /// Text that is stored as bytes, since Postgres's text cannot hold every character. NULL is empty.
    fn label(&self, column: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes(column)?.unwrap_or_default()).into())
    }

    fn lane(&self) -> Result<Option<Lane>> {
        Ok(self.integer("lane")?.map(Lane))
    }

    fn id(&self) -> Result<JobId> {
        Ok(JobId(self.integer("seq")?.unwrap_or_default()))
    }

    fn key(&self) -> Result<Key> {
        Ok(self.text("key")?.unwrap_or_default().parse().map_err(StoreError::new)?)
    }

    fn state(&self) -> Result<State> {
        Ok(self.text("state")?.unwrap_or_default().parse().map_err(StoreError::new)?)
    }

    fn body(&self) -> Result<Option<Bytes>> {
        Ok(self.bytes("body")?.map(Bytes::copy_from_slice))
    }

    /// The position, from zero, of the call that this row answers. The column counts from one.
    fn position(&self) -> Result<usize> {
        Ok(self.count("call")?.wrapping_sub(1))
    }
}

impl<R: Row> Columns for R
where
    for<'c> &'c str: ColumnIndex<R>,
    for<'r> i64: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> &'r str: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> &'r [u8]: Decode<'r, R::Database> + Type<R::Database>,
{
    fn integer(&self, column: &str) -> Result<Option<i64>> {
        Ok(self.try_get(column)?)
    }

    fn text(&self, column: &str) -> Result<Option<&str>> {
        Ok(self.try_get(column)?)
    }

    fn bytes(&self, column: &str) -> Result<Option<&[u8]>> {
        Ok(self.try_get(column)?)
    }
}

impl From<sqlx::Error> for DatabaseError {
    fn from(error: sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|error| error.code());
        let kind = match code.as_deref() {
            // Postgres's lock_not_available and deadlock_detected.
            Some("55P03" | "40P01") => Self::RowLocked,
            // SQLITE_BUSY, and the form that it takes while another process recovers the log.
            Some("5" | "261") => Self::Busy,
            _ => Self::Other,
        };
        kind(StoreError::new(error))
    }
}

/// A path's digest as it is stored.
pub(super) fn path_column(path: Option<PathDigest>) -> Option<i64> {
    path.map(|path| i64::from_be_bytes(path.to_bytes()))
}

/// The state that a finished attempt gives its job, and the job's `due_at` in milliseconds from now.
pub(super) fn next_columns(finished: &Finished) -> (&'static str, i64) {
    let (state, due_in) = match finished.next {
        Next::Done => (State::Done, finished.lease.retention),
        Next::RetryIn(delay) => (State::Pending, delay),
        Next::Dead { .. } => (State::Dead, Duration::ZERO),
    };
    (state.as_str(), due_in.as_millis() as i64)
}

fn answer(row: &impl Columns, path_column: &str) -> Result<Answer> {
    Ok(match row.text("answer")? {
        None => Answer::Applied,
        Some("absent") => Answer::Found(None),
        Some("pending") => Answer::Found(Some(Record::Pending(row.path(path_column)?))),
        Some("done") => Answer::Found(Some(Record::Done(row.path(path_column)?))),
        Some("locked") => Answer::Locked,
        Some(_) => return Err(altered()),
    })
}

/// The answers to `count` calls, from a row for each call that was not applied.
pub(super) fn answers<'a>(
    count: usize,
    rows: impl IntoIterator<Item = &'a (impl Columns + 'a)>,
) -> Result<Vec<Answer>> {
    let mut answers = vec![Answer::Applied; count];
    for row in rows {
        *answers.get_mut(row.position()?).ok_or_else(altered)? = answer(row, "path")?;
    }
    Ok(answers)
}

pub(super) fn not_recorded(row: &impl Columns) -> Result<(usize, NotRecorded)> {
    let reason = match row.text("refusal")? {
        Some("locked") => NotRecorded::Locked,
        Some("superseded") => NotRecorded::Superseded,
        _ => return Err(altered()),
    };
    Ok((row.position()?, reason))
}

/// The fetched jobs, the longest due first. A row that cannot be read is logged and left out, so
/// that it does not stop the others.
pub(super) fn jobs(rows: &[impl Columns], fetch: &Fetch) -> Vec<Job> {
    let read = |row| {
        job(row, fetch).map_err(StoreError::from).inspect_err(|error| {
            tracing::error!(target: "tower_webhook", %error, "a row of the inbox cannot be read");
        })
    };
    let mut jobs = Vec::from_iter(rows.iter().flat_map(read));
    jobs.sort_by_key(|job| (job.due_at, job.lease.id));
    jobs
}

fn job(row: &impl Columns, fetch: &Fetch) -> Result<Job> {
    let (path, attempt) = (row.path("path")?, row.count("attempts")?);
    let key_state = match answer(row, "held_path")? {
        Answer::Applied => KeyState::Ours,
        Answer::Found(Some(Record::Done(held))) if PathDigest::conflict(held, path) => {
            KeyState::DoneAtOtherPath
        }
        Answer::Found(Some(Record::Done(_))) => KeyState::Done,
        Answer::Found(_) | Answer::Locked => KeyState::Theirs,
    };
    Ok(Job {
        lease: LeasedJob {
            id: row.id()?,
            key: row.key()?,
            path,
            lane: row.lane()?,
            token: fetch.token,
            number: attempt as u32,
            retention: row.duration("retention")?.unwrap_or_default(),
        },
        key_state,
        due_at: row.time("was_due_at")?,
        earlier_attempts: attempt.saturating_sub(row.count("replayed_after")? + 1),
        follows_interruption: row.count("interrupted")? > 0,
        head: row.bytes("head")?.unwrap_or_default().into(),
        body: row
            .body()?
            .map_or(Body::InDatabase { bytes: row.count("body_bytes")? }, Body::Loaded),
    })
}

pub(super) fn summary(row: &impl Columns) -> Result<JobSummary> {
    let (job, attempts) = (candidate(row)?, row.count("attempts")? as u32);
    Ok(JobSummary {
        queue: row.text("endpoint")?.unwrap_or_default().into(),
        event_type: row.label("event_type")?,
        type_action: row.label("type_action")?,
        head: row.bytes("head")?.unwrap_or_default().into(),
        attempts,
        outcome: (attempts > 0).then(|| outcome(row, job.state == State::Running)).transpose()?,
        halts_lane: job.state == State::Dead && row.integer("lane_position")?.is_some(),
        job,
    })
}

/// An attempt with no recorded outcome is running, or else was interrupted.
fn outcome(row: &impl Columns, is_running: bool) -> Result<AttemptOutcome> {
    let unrecorded = if is_running { AttemptOutcome::Running } else { AttemptOutcome::Interrupted };
    Ok(row.text("outcome")?.and_then(|name| name.parse().ok()).unwrap_or(unrecorded))
}

pub(super) fn attempt(row: &impl Columns, of: &JobSummary) -> Result<Attempt> {
    let number = row.count("number")? as u32;
    Ok(Attempt {
        number,
        started_at: row.time("started_at")?.into(),
        duration: row.duration("took")?,
        outcome: outcome(row, of.job.state == State::Running && of.attempts == number)?,
        error: row.bytes("error")?.map(|text| String::from_utf8_lossy(text).into()),
    })
}

pub(super) fn candidate(row: &impl Columns) -> Result<Candidate> {
    Ok(Candidate {
        key: row.key()?,
        cursor: Cursor { time: row.time("ordered_by")?, id: row.id()? },
        state: row.state()?,
        due_at: row.time("due_at")?,
        lane: row.lane()?,
        body_bytes: row.count("body_bytes")?,
    })
}

pub(super) fn paused(row: &impl Columns) -> Result<Paused> {
    let unless_any =
        |column| row.label(column).map(|name| Some(name).filter(|name| !name.is_empty()));
    Ok(Paused {
        endpoint: row.text("endpoint")?.unwrap_or_default().into(),
        pause: Pause { event_type: unless_any("event_type")?, tenant: unless_any("tenant_name")? },
        since: row.time("paused_at")?.into(),
        lifted_at: row.integer("lifted_at")?.map(Millis),
    })
}

fn altered() -> DatabaseError {
    StoreError::new("the database's answer makes no sense; has the schema been altered?").into()
}
