//! The operator's side. Its SQL is the same on both databases.

use std::{cmp::Reverse, fmt, sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{
    Counts, Cursor, Details, Filter, Page, State,
    columns::{
        ATTEMPT, BODY, ENTRY, duration, number_in, read_attempt, read_details, read_entry,
        state_in, to_millis,
    },
};
use crate::{
    key::Key,
    store::{
        SqlDatabase, SqlStore, StoreError,
        sql::{Access, Argument, EVENTS_AT_ONCE, Row, Session},
    },
};

/// In every statement, `$1` is the endpoint's name or, for them all, a space, which no name is.
const OURS: &str = "($1 = ' ' OR endpoint = $1)";

/// Counts, lists, replays and discards the stored events. It needs neither a layer nor a secret.
///
/// Every method fails only if the database does.
///
/// ```no_run
/// use tower_webhook::inbox::{Filter, Inbox, State};
///
/// # async fn mend(inbox: Inbox) -> Result<(), tower_webhook::store::StoreError> {
/// for entry in inbox.list(&Filter::new().state(State::Dead)).await?.entries {
///     println!("{} failed {} times", entry.key, entry.attempts);
///     inbox.replay(&entry.key).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Inbox {
    pub(super) writer: Arc<dyn Session>,
    reader: Arc<dyn Session>,
    endpoint: Arc<str>,
    /// Tells this process's workers that something is due.
    pub(super) wake: watch::Sender<()>,
}

impl Inbox {
    /// The events of every endpoint on this store.
    pub fn new<DB: SqlDatabase>(store: &SqlStore<DB>) -> Self {
        Self {
            writer: store.session.clone().beside(Access::Write),
            reader: store.session.clone().beside(Access::Read),
            endpoint: " ".into(),
            wake: watch::Sender::default(),
        }
    }

    /// Only the events of the endpoint with this name.
    #[must_use]
    pub fn endpoint(self, name: &str) -> Self {
        Self { endpoint: name.trim().into(), ..self }
    }

    /// How many events are in each state, and the age of the oldest that waits.
    pub async fn counts(&self) -> Result<Counts, StoreError> {
        self.count(&State::ALL).await
    }

    /// One page of the events that `filter` picks.
    pub async fn list(&self, filter: &Filter) -> Result<Page, StoreError> {
        // A statement for each state, since only then does the index give the order.
        let states =
            State::ALL.into_iter().filter(|state| filter.state.is_none_or(|only| only == *state));
        let statements = states.map(|state| {
            format!(
                "SELECT {ENTRY} FROM tower_webhook_inbox AS event
                 WHERE state = '{state}' AND received_at >= $2 AND (received_at, seq) < ($3, $4) AND {OURS}
                     AND (length($5) = 0 OR event_type = $5)
                 ORDER BY received_at DESC, seq DESC LIMIT $6"
            )
        });
        let before = Cursor { received_at: filter.before.map_or(i64::MAX, to_millis), seq: 0 };
        let end = filter.after.map_or(before, |after| after.min(before));
        let arguments = [
            Argument::Number(filter.since.map_or(0, to_millis)),
            Argument::Number(end.received_at),
            Argument::Number(end.seq),
            Argument::Bytes(filter.event_type.as_deref().unwrap_or_default().as_bytes()),
            Argument::Number(filter.limit as i64 + 1),
        ];
        let mut found =
            self.query(Access::Read, &Vec::from_iter(statements), &arguments, read_entry).await?;
        found.sort_by_key(|(cursor, _)| Reverse(*cursor));
        let next = (found.len() > filter.limit).then(|| found[filter.limit - 1].0);
        let entries = found.into_iter().take(filter.limit).map(|(_, entry)| entry).collect();
        Ok(Page { entries, next })
    }

    /// One event with its request and its attempts.
    pub async fn get(&self, key: &Key) -> Result<Option<Details>, StoreError> {
        let this_event = format!("FROM tower_webhook_inbox AS event WHERE key = $2 AND {OURS}");
        let statements = [
            format!("SELECT {ENTRY}, {BODY} {this_event}"),
            format!(
                "SELECT {ATTEMPT} FROM tower_webhook_attempts WHERE seq = (SELECT seq {this_event}) ORDER BY number"
            ),
        ];
        let mut found: Option<Details> = None;
        let read = |row: &dyn Row| {
            match &mut found {
                None => found = Some(read_details(row)?),
                Some(details) => details.attempts.push(read_attempt(row, &details.entry)?),
            }
            Ok(())
        };
        self.query(Access::Read, &statements, &[Argument::Text(key.as_str())], read).await?;
        Ok(found)
    }

    /// Has an event run now, with a whole schedule of retries. One that is done runs a second time.
    ///
    /// It gives `false` if there is no such event, or it is running.
    pub async fn replay(&self, key: &Key) -> Result<bool, StoreError> {
        let forget = format!(
            "DELETE FROM tower_webhook_events WHERE key = $2 AND token IS NULL
             AND EXISTS (SELECT 1 FROM tower_webhook_inbox WHERE key = $2 AND state = 'done' AND {OURS})"
        );
        let replay = self.revive(&format!("key = $2 AND state <> 'running' AND {OURS}"));
        Ok(!self.change(&[forget, replay], &[Argument::Text(key.as_str())]).await?.is_empty())
    }

    /// [Replays](Self::replay) every dead letter, and tells how many.
    pub async fn replay_dead(&self) -> Result<u64, StoreError> {
        // Those that die again meanwhile are left alone.
        let dead = format!("state = 'dead' AND due_at <= $2 AND {OURS}");
        self.change_all(&dead, self.now().await?, |some| self.revive(some)).await
    }

    /// Deletes an event with its request and its attempts. Unless it had succeeded, a redelivery runs.
    ///
    /// It gives `false` if there is no such event, or it is running.
    pub async fn discard(&self, key: &Key) -> Result<bool, StoreError> {
        let discard = delete(&format!("key = $2 AND state <> 'running' AND {OURS}"));
        Ok(!self.change(&[discard], &[Argument::Text(key.as_str())]).await?.is_empty())
    }

    /// Deletes the events that have been done for at least `age`, and tells how many.
    ///
    /// Their ids are still remembered. Without this, they go when their retention ends.
    pub async fn prune(&self, age: Duration) -> Result<u64, StoreError> {
        let done =
            format!("state = 'done' AND received_at <= $2 AND due_at - retention <= $2 AND {OURS}");
        let age = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
        self.change_all(&done, self.now().await? - age, delete).await
    }

    pub(super) async fn count(&self, states: &[State]) -> Result<Counts, StoreError> {
        let now = self.reader.flavour().now();
        let statements = states.iter().map(|state| {
            format!("SELECT '{state}', count(*), {now} - min(received_at) FROM tower_webhook_inbox WHERE state = '{state}' AND {OURS}")
        });
        let read = |row: &dyn Row| Ok((state_in(row, 0)?, row.number(1)?, row.number(2)?));
        let mut counts = Counts::default();
        for (state, count, age) in
            self.query(Access::Read, &Vec::from_iter(statements), &[], read).await?
        {
            *match state {
                State::Pending => &mut counts.pending,
                State::Running => &mut counts.running,
                State::Done => &mut counts.done,
                State::Dead => &mut counts.dead,
            } = count.unwrap_or_default() as u64;
            if let State::Pending | State::Running = state {
                counts.oldest_waiting = counts.oldest_waiting.max(age.map(duration));
            }
        }
        Ok(counts)
    }

    fn revive(&self, condition: &str) -> String {
        let now = self.writer.flavour().now();
        format!(
            "UPDATE tower_webhook_inbox SET state = 'pending', due_at = {now}, token = NULL, replayed_after = attempts
             WHERE {condition} RETURNING received_at"
        )
    }

    async fn now(&self) -> Result<i64, StoreError> {
        let select = format!("SELECT {}", self.reader.flavour().now());
        let now = self.query(Access::Read, &[select], &[], |row| row.number(0)).await?;
        Ok(now.into_iter().flatten().sum())
    }

    /// A few rows at a time, so that no acknowledgement waits for long.
    async fn change_all(
        &self,
        condition: &str,
        moment: i64,
        statement: impl Fn(&str) -> String,
    ) -> Result<u64, StoreError> {
        let condition = format!("{condition} AND received_at >= $3 ORDER BY received_at");
        let statement = [statement(&self.writer.flavour().keys_among(
            "tower_webhook_inbox",
            &condition,
            EVENTS_AT_ONCE,
        ))];
        let (mut total, mut reached) = (0, 0);
        loop {
            let changed = self
                .change(&statement, &[Argument::Number(moment), Argument::Number(reached)])
                .await?;
            let Some(latest) = changed.iter().max() else { return Ok(total) };
            (total, reached) = (total + changed.len() as u64, *latest);
        }
    }

    /// Gives the time of receipt of each event that it changed.
    async fn change(
        &self,
        statements: &[String],
        arguments: &[Argument<'_>],
    ) -> Result<Vec<i64>, StoreError> {
        let changed =
            self.query(Access::Write, statements, arguments, |row| number_in(row, 0)).await?;
        self.wake.send_replace(());
        Ok(changed)
    }

    async fn query<T>(
        &self,
        access: Access,
        statements: &[String],
        arguments: &[Argument<'_>],
        mut read: impl FnMut(&dyn Row) -> sqlx::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        let session = if access == Access::Write { &self.writer } else { &self.reader };
        let statements = Vec::from_iter(statements.iter().map(String::as_str));
        let arguments = [&[Argument::Text(&self.endpoint)], arguments].concat();
        let rows = session.query(access, &statements, &arguments).await;
        rows.and_then(|rows| rows.iter().map(|row| read(&**row)).collect()).map_err(StoreError::new)
    }
}

fn delete(condition: &str) -> String {
    format!("DELETE FROM tower_webhook_inbox WHERE {condition} RETURNING received_at")
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}
