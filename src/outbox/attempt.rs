//! The record of one attempt at a delivery.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize, Serializer, ser::SerializeStruct};

use crate::queue::{self, AttemptOutcome, Rfc3339};

/// The record of one attempt at a delivery. The reply is the receiver's text.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// Counts from 1.
    pub number: u32,
    /// When a worker took the delivery.
    pub started_at: SystemTime,
    /// How long it took, once that is known.
    pub duration: Option<Duration>,
    /// How it ended.
    pub outcome: AttemptOutcome,
    /// Where it was sent. The endpoint's URL may have changed since.
    pub url: Option<String>,
    /// The status of the reply, if there was one.
    pub status: Option<u16>,
    /// Up to 1,024 characters of the reply's body, with control characters escaped.
    pub reply: Option<String>,
    /// Why it failed.
    pub error: Option<String>,
}

/// What is stored of an attempt, beside what the queue keeps.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reply: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) error: Option<String>,
}

impl Attempt {
    pub(super) fn of(mut attempt: queue::Attempt) -> Self {
        // Where the queue itself failed the attempt, it stored plain text.
        let read = |text: String| {
            serde_json::from_str(&text).unwrap_or(Record { error: Some(text), ..Record::default() })
        };
        let record = attempt.error.take().map(read).unwrap_or_default();
        Self::with(attempt, record)
    }

    pub(super) fn with(
        attempt: queue::Attempt,
        Record { url, status, reply, error }: Record,
    ) -> Self {
        let queue::Attempt { number, started_at, duration, outcome, .. } = attempt;
        Self { number, started_at, duration, outcome, url, status, reply, error }
    }
}

impl Serialize for Attempt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Attempt", 8)?;
        fields.serialize_field("number", &self.number)?;
        fields.serialize_field("started_at", &Rfc3339(self.started_at))?;
        fields.serialize_field("seconds", &self.duration.map(|took| took.as_secs_f64()))?;
        fields.serialize_field("outcome", &self.outcome)?;
        fields.serialize_field("url", &self.url)?;
        fields.serialize_field("status", &self.status)?;
        fields.serialize_field("reply", &self.reply)?;
        fields.serialize_field("error", &self.error)?;
        fields.end()
    }
}

// A URL can hold a token, and a reply can quote the message, so both stay out of logs.
impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt")
            .field("number", &self.number)
            .field("outcome", &self.outcome)
            .field("status", &self.status)
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}
