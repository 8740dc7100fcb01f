//! What the inbox tells of its events.

use std::{fmt, time::SystemTime};

use bytes::Bytes;
use http::Request;

use super::{Attempt, AttemptOutcome, Cursor, State, stored_request::StoredHead};
use crate::{
    error::StoreError,
    key::Key,
    queue::{JobDetails, JobSummary},
};

/// One event, without its request. The id and the type are the sender's text.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The key that [`Inbox`](super::Inbox)'s methods take.
    pub key: Key,
    /// The name of the endpoint that received it.
    pub endpoint: String,
    /// The sender's id, up to 1,024 characters of it.
    pub id: Option<String>,
    /// The sender's type, up to 256 characters of it.
    pub event_type: Option<String>,
    /// The word that narrows the type, where the sender has one.
    pub action: Option<String>,
    /// The tenant whose secret matched.
    pub tenant: Option<String>,
    /// Its [ordering key](crate::WebhookBuilder::order_by), up to 1,024 characters of it.
    pub ordering_key: Option<String>,
    /// Where it stands.
    pub state: State,
    /// Whether it is pending, and held back by a [pause](super::Inbox::pause).
    pub paused: bool,
    /// Whether it is a dead letter that halts its ordering key.
    pub halted: bool,
    /// How its latest attempt ended.
    pub outcome: Option<AttemptOutcome>,
    /// How many attempts have begun, those before a replay included.
    pub attempts: u32,
    /// When it was stored.
    pub received_at: SystemTime,
    /// When a pending event falls due, unless it is paused.
    pub next_attempt_at: Option<SystemTime>,
}

/// One event in full.
#[derive(Clone)]
#[non_exhaustive]
pub struct Details {
    /// What a list shows of it.
    pub entry: Entry,
    /// The request as it was stored: the exact body, and the headers without credentials.
    pub request: Request<Bytes>,
    /// The route template that axum matched, if the layer saw one.
    pub route: Option<String>,
    /// The names of the headers and query parameters that were not stored, since they looked like
    /// credentials. See [`keep_in_inbox`](crate::WebhookBuilder::keep_in_inbox).
    pub dropped: Vec<String>,
    /// Its attempts, the oldest first.
    pub attempts: Vec<Attempt>,
    /// If it is blocked, the event that is first with its ordering key.
    pub waits_for: Option<Key>,
}

/// One page of a list.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Page {
    /// The events, the newest first.
    pub entries: Vec<Entry>,
    /// Give it to [`Filter::after`](super::Filter::after) for the next page. The last page has none.
    pub next: Option<Cursor>,
}

impl Entry {
    pub(super) fn of(summary: &JobSummary) -> Self {
        let JobSummary { job, event_type, type_action, .. } = summary;
        let head = StoredHead::read(&summary.head);
        Self {
            key: job.key.clone(),
            endpoint: summary.queue.clone(),
            id: head.id().map(String::from),
            event_type: Some(event_type.clone()).filter(|name| !name.is_empty()),
            action: type_action.get(event_type.len() + 1..).map(String::from),
            tenant: head.tenant().map(String::from),
            ordering_key: head.ordering_key().map(String::from),
            state: job.state,
            paused: job.is_parked(),
            halted: summary.halts_lane,
            outcome: summary.outcome,
            attempts: summary.attempts,
            received_at: job.cursor.time.into(),
            next_attempt_at: job.next_attempt_at(),
        }
    }
}

impl Details {
    pub(super) fn of(
        JobDetails { summary, body, attempts, waits_for }: JobDetails,
    ) -> Result<Self, StoreError> {
        let head = StoredHead::read(&summary.head);
        Ok(Self {
            entry: Entry::of(&summary),
            request: head.request(body).map_err(StoreError::new)?,
            route: head.route().map(String::from),
            dropped: head.dropped().map(String::from).collect(),
            attempts,
            waits_for,
        })
    }
}

// The request has a signature and a body, which stay out of logs.
impl fmt::Debug for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Details")
            .field("entry", &self.entry)
            .field("attempts", &self.attempts)
            .finish_non_exhaustive()
    }
}
