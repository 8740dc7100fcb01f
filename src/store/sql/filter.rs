//! From a [`Filter`] to queries that each read one range of one index, in the order of receipt.
//!
//! An index gives that order only within one state and one value of its first column. So a filter
//! becomes several branches, which share no job, and their results are merged.

use super::{backend::Fragments, driver::IN_QUEUES, statement::Sql};
use crate::{
    key::Key,
    queue::{AttemptOutcome, Cursor, Filter, JobId, Millis, Only, PARKED, Queues, State},
};

/// Greater than every character of a key.
pub(crate) const AFTER_KEYS: char = '~';

/// The outcome of the latest attempt at `job`. It is empty if none was recorded.
const LAST_OUTCOME: &str = "(SELECT coalesce(outcome, '') FROM tower_webhook_attempts AS attempt
    WHERE attempt.seq = job.seq AND number = job.attempts)";

/// A filter on a tenant and a type reads the type's jobs in each state that has fewer than this, and
/// otherwise the tenant's. Counting that many costs less than reading a page.
const COMMON_TYPE_JOBS: usize = 300;

pub(super) struct Search<'a> {
    pub(super) sql: &'a Fragments,
    pub(super) queues: &'a Queues,
    pub(super) filter: &'a Filter,
}

impl Search<'_> {
    /// The query that joins the branches of these states, or `None` if no job can match. `select` makes
    /// each branch's query from its state and its `FROM … WHERE …`, and `merge` the whole from their union.
    pub(super) fn query(
        &self,
        states: &[State],
        select: impl Fn(State, &str) -> String,
        merge: impl Fn(&str) -> String,
    ) -> Option<Sql> {
        let (conditions, mut branches) = (self.conditions(), Vec::new());
        for state in states.iter().filter(|state| self.filter.admits(**state)) {
            for (by_index, range) in self.ranges(*state) {
                let from = format!(
                    "FROM tower_webhook_inbox AS job {by_index} WHERE {range} AND {conditions}"
                );
                branches.push(format!("SELECT * FROM ({}) AS branch", select(*state, &from)));
            }
        }
        let with = match self.filter {
            Filter { messages: Some(_), .. } => self.keys_of_messages(),
            Filter { id: Some(_), .. } => self.keys_with_id(),
            Filter { tenant: Some(_), event_type: Some(_), .. } => self.choices_of_index(),
            _ => String::new(),
        };
        (!branches.is_empty())
            .then(|| self.bind(format!("{with} {}", merge(&branches.join(" UNION ALL ")))))
    }

    /// The hint and the condition for each index range that may hold matching jobs of this state.
    /// The first condition in this order that the filter has picks the index.
    fn ranges(&self, state: State) -> Vec<(String, String)> {
        let (Fragments { by_index, in_query, tenant, .. }, filter) = (self.sql, self.filter);
        let of_state = format!("state || '' = '{state}'");
        let range = |index, range: &str| self.range(index, range, state);
        let unlabelled = range("unlabelled", "type_action IS NULL");
        let is_named = |name: &Option<String>| name.as_ref().is_some_and(|name| !name.is_empty());
        let by_state = (by_index("list"), format!("state = '{state}'"));
        if filter.id.is_some() || filter.messages.is_some() {
            vec![(
                String::new(),
                format!("key {} AND {of_state}", in_query("SELECT key FROM with_id")),
            )]
        } else if state == State::Running {
            // Few jobs are running, so the other indexes leave them out.
            vec![by_state]
        } else if filter.only == Some(Only::Unlabelled) {
            vec![unlabelled]
        } else if let Some(
            AttemptOutcome::Unhandled | AttemptOutcome::Failed | AttemptOutcome::TimedOut,
        ) = filter.outcome
        {
            vec![
                range("by_outcome", "last_outcome = @outcome AND length(type_action) >= 0"),
                unlabelled,
            ]
        } else {
            let of_tenant =
                |name: &str| range("by_tenant", &format!("{tenant} = {name} AND {tenant} <> ''"));
            match (is_named(&filter.tenant), is_named(&filter.event_type)) {
                (false, false) => vec![by_state],
                (true, false) => vec![of_tenant("@tenant")],
                (false, true) => self.ranges_of_type("@type", state).into(),
                (true, true) => {
                    let chosen = |column| format!("(SELECT {column} FROM choice_{state})");
                    let of_type = self.ranges_of_type(&chosen("rare_type"), state);
                    of_type.into_iter().chain([of_tenant(&chosen("tenant"))]).collect()
                }
            }
        }
    }

    /// A job's type is shorter than its type and action, so it is never in both ranges.
    fn ranges_of_type(&self, name: &str, state: State) -> [(String, String); 2] {
        [("by_type", "event_type"), ("by_action", "type_action")].map(|(index, column)| {
            self.range(index, &format!("{column} = {name} AND length({column}) > 0"), state)
        })
    }

    /// A table such as `choice_dead` for each state. Its one row has the filter's type if few such jobs
    /// have that, and otherwise its tenant. The other column is NULL, which makes that range empty.
    fn choices_of_index(&self) -> String {
        let tables = State::ALL.map(|state| {
            let [of_type, of_action] = self.ranges_of_type("@type", state).map(|(by_index, range)| {
                format!("SELECT 1 FROM tower_webhook_inbox {by_index} WHERE {range}")
            });
            format!(
                "choice_{state} (rare_type, tenant) AS MATERIALIZED (
                     SELECT CASE WHEN count(*) < {COMMON_TYPE_JOBS} THEN @type END, CASE WHEN count(*) = {COMMON_TYPE_JOBS} THEN @tenant END
                     FROM ({of_type} UNION ALL {of_action} LIMIT {COMMON_TYPE_JOBS}) AS found
                 )"
            )
        });
        format!("WITH {}", tables.join(", "))
    }

    /// The hint and the condition for the jobs of one state, within a range of an index for filters.
    fn range(&self, index: &'static str, range: &str, state: State) -> (String, String) {
        (
            (self.sql.by_index)(index),
            format!("{range} AND state || '' = '{state}' AND state <> 'running'"),
        )
    }

    /// Every other condition, spelled so that no index serves it but the one that was picked.
    fn conditions(&self) -> String {
        let (Fragments { tenant, is_paused, .. }, filter, Millis(parked)) =
            (self.sql, self.filter, PARKED);
        let conditions = [
            Some(format!("received_at >= @since AND (received_at, seq) < (@end_time, @end_id) AND {IN_QUEUES}")),
            filter.tenant.as_ref().map(|_| format!("{tenant} || '' = @tenant")),
            filter.event_type.as_deref().map(|name| match name {
                // An empty `type_action` only says that there is no action.
                "" => "length(event_type) = 0".into(),
                _ => "@type IN (event_type, type_action)".into(),
            }),
            filter.outcome.map(|_| format!("{LAST_OUTCOME} = @outcome")),
            filter.halted.then(|| "lane_position + 0 > 0".into()),
            filter.only.map(|only| match only {
                Only::EndedBy(_) => {
                    "CASE state WHEN 'done' THEN due_at - retention WHEN 'dead' THEN due_at ELSE 0 END <= @ended_by".into()
                }
                Only::NotParked => format!("due_at - {parked} < 0"),
                Only::Resumed => format!("due_at - {parked} >= 0 AND NOT {is_paused}"),
                Only::Unlabelled => "type_action IS NULL".into(),
            }),
        ];
        Vec::from_iter(conditions.into_iter().flatten()).join(" AND ")
    }

    /// The table `with_id`: the keys of the jobs that have the filter's id.
    ///
    /// Nearly every key ends in its sender's id, so the index of keys serves, and storing a job writes
    /// no other. The query jumps from one `endpoint:tenant:scope:` to the next, and appends the id to each.
    fn keys_with_id(&self) -> String {
        let prefix_after = |start: &str| {
            format!(
                "(SELECT rtrim(key, replace(key, ':', '')) FROM tower_webhook_inbox WHERE key > {start} AND key < @keys_end ORDER BY key LIMIT 1)"
            )
        };
        format!(
            "WITH RECURSIVE prefixes (prefix) AS (
                 SELECT {} UNION ALL SELECT {} FROM prefixes WHERE prefix IS NOT NULL
             ), possible (key) AS (
                 SELECT prefix || @id FROM prefixes UNION ALL SELECT prefix || 'chosen=' || @id FROM prefixes
                 UNION ALL SELECT key FROM tower_webhook_inbox {} WHERE sender_id = @id
             ), with_id (key) AS MATERIALIZED (SELECT key FROM tower_webhook_inbox WHERE key {})",
            prefix_after("@keys_start"),
            prefix_after(&format!("prefix || '{AFTER_KEYS}'")),
            (self.sql.by_index)("by_id"),
            (self.sql.in_query)("SELECT key FROM possible")
        )
    }

    /// The table `with_id` for the outbox, whose deliveries all name their message.
    fn keys_of_messages(&self) -> String {
        format!(
            "WITH with_id (key) AS MATERIALIZED (
                 SELECT key FROM tower_webhook_inbox {} WHERE sender_id BETWEEN @first_message AND @last_message)",
            (self.sql.by_index)("by_id")
        )
    }

    fn bind(&self, text: String) -> Sql {
        let Filter {
            id, tenant, event_type, outcome, since, before, after, only, messages, ..
        } = self.filter;
        let field = |text: &Option<String>| Key::field(text.as_deref().unwrap_or_default());
        let before = Cursor { time: before.map_or(Millis(i64::MAX), Millis::from), id: JobId(0) };
        let end = after.map_or(before, |after| after.min(before));
        let keys_start = match (self.queues, tenant) {
            (Queues::One(queue), Some(_)) => format!("{}:{}:", Key::field(queue), field(tenant)),
            (Queues::One(queue), None) => format!("{}:", Key::field(queue)),
            _ => String::new(),
        };
        let recorded = outcome.filter(|outcome| {
            !matches!(outcome, AttemptOutcome::Running | AttemptOutcome::Interrupted)
        });
        Sql::new(text)
            .queues(self.queues)
            .text("@id", field(id))
            .optional_text("@first_message", messages.as_ref().map(|keys| &**keys.start()))
            .optional_text("@last_message", messages.as_ref().map(|keys| &**keys.end()))
            .text("@keys_end", format!("{keys_start}{AFTER_KEYS}"))
            .text("@keys_start", keys_start)
            .text("@tenant", field(tenant))
            .bytes("@type", event_type.as_deref().unwrap_or_default().as_bytes())
            .text("@outcome", recorded.map_or("", AttemptOutcome::as_str))
            .integer("@since", since.map_or(0, |since| Millis::from(since).0))
            .integer("@end_time", end.time.0)
            .integer("@end_id", end.id.0)
            .integer("@ended_by", if let Some(Only::EndedBy(time)) = only { time.0 } else { 0 })
    }
}
