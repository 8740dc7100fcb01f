//! What the outbox tells of its deliveries.

use std::{fmt, time::SystemTime};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use serde::{Serialize, Serializer};

use super::{
    attempt::Attempt,
    id::{DeliveryKey, EndpointId, tenant_of},
};
use crate::{
    key::Key,
    queue::{AttemptOutcome, Cursor, JobSummary, Rfc3339, State},
};

/// One message on its way to one endpoint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Delivery {
    /// The key that the methods of [`Deliveries`](super::Deliveries) take.
    pub key: Key,
    /// The message's id.
    pub id: String,
    /// The message's type.
    #[serde(rename = "type")]
    pub event_type: String,
    /// The tenant that the message and the endpoint belong to, if it has a name.
    pub tenant: Option<String>,
    /// Where it goes.
    pub endpoint: EndpointId,
    /// Where it stands.
    pub state: State,
    /// Whether it is pending, and its endpoint is paused.
    pub paused: bool,
    /// Whether it is a dead letter that halts its ordering key.
    pub halted: bool,
    /// How its latest attempt ended.
    pub outcome: Option<AttemptOutcome>,
    /// How many attempts have begun, those before a resend included.
    pub attempts: u32,
    /// When the message was published.
    #[serde(serialize_with = "time")]
    pub published_at: SystemTime,
    /// When a pending delivery falls due, unless it is paused. It waits longer while its endpoint fails.
    #[serde(serialize_with = "optional_time")]
    pub next_attempt_at: Option<SystemTime>,
}

/// One delivery in full.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct Details {
    /// What a list shows of it.
    #[serde(flatten)]
    pub delivery: Delivery,
    /// The message's `Content-Type`.
    pub content_type: String,
    /// The message's exact bytes. They serialize as `body` if they are text, and as `body_base64`.
    #[serde(flatten, serialize_with = "body")]
    pub body: Bytes,
    /// Its attempts, the oldest first.
    #[serde(rename = "history")]
    pub attempts: Vec<Attempt>,
    /// If it is blocked, the delivery that is first with its ordering key.
    pub waits_for: Option<Key>,
}

/// One page of a list.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Page {
    /// The deliveries, the newest first.
    pub entries: Vec<Delivery>,
    /// Give it to [`Filter::after`](super::Filter::after) for the next page. The last page has none.
    pub next: Option<Cursor>,
}

impl Delivery {
    pub(super) fn of(summary: &JobSummary) -> Option<Self> {
        let (job, parts) = (&summary.job, DeliveryKey::of(&summary.job.key)?);
        Some(Self {
            key: job.key.clone(),
            id: parts.message_id(),
            event_type: summary.event_type.clone(),
            tenant: tenant_of(parts.tenant()),
            endpoint: EndpointId(parts.endpoint.into()),
            state: job.state,
            paused: job.is_parked(),
            halted: summary.halts_lane,
            outcome: summary.outcome,
            attempts: summary.attempts,
            published_at: job.cursor.time.into(),
            next_attempt_at: job.next_attempt_at(),
        })
    }
}

pub(super) fn time<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    Rfc3339(*time).serialize(serializer)
}

pub(super) fn optional_time<S: Serializer>(
    time: &Option<SystemTime>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    time.map(Rfc3339).serialize(serializer)
}

fn body<S: Serializer>(body: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    let encoded = STANDARD.encode(body);
    serializer.collect_map([("body", str::from_utf8(body).ok()), ("body_base64", Some(&*encoded))])
}

impl fmt::Debug for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Details")
            .field("delivery", &self.delivery)
            .field("attempts", &self.attempts)
            .finish_non_exhaustive()
    }
}
