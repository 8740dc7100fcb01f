//! How the queue's public types serialize. Scripts read these fields, so they can only be added to.

use std::time::SystemTime;

use serde::{Serialize, Serializer, ser::SerializeStruct};

use super::{Attempt, AttemptOutcome, Counts, Cursor, Paused, State, Summary};

/// A time that serializes as RFC 3339 text, in UTC and whole seconds.
pub(crate) struct Rfc3339(pub(crate) SystemTime);

impl Serialize for Rfc3339 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_rfc3339_seconds(self.0))
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Serialize for AttemptOutcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The error is included, with any private [`Cause`](crate::Cause), so this is for operators only.
impl Serialize for Attempt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { number, started_at, duration, outcome, error } = self;
        let mut fields = serializer.serialize_struct("Attempt", 5)?;
        fields.serialize_field("number", number)?;
        fields.serialize_field("started_at", &Rfc3339(*started_at))?;
        fields.serialize_field("seconds", &duration.map(|took| took.as_secs_f64()))?;
        fields.serialize_field("outcome", outcome)?;
        fields.serialize_field("error", error)?;
        fields.end()
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { pending, blocked, running, done, dead, oldest_waiting } = self;
        let mut fields = serializer.serialize_struct("Counts", 6)?;
        fields.serialize_field("pending", pending)?;
        fields.serialize_field("blocked", blocked)?;
        fields.serialize_field("running", running)?;
        fields.serialize_field("done", done)?;
        fields.serialize_field("dead", dead)?;
        fields
            .serialize_field("oldest_waiting_seconds", &oldest_waiting.map(|age| age.as_secs()))?;
        fields.end()
    }
}

impl Serialize for Paused {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Paused", 4)?;
        fields.serialize_field("endpoint", &self.endpoint)?;
        fields.serialize_field("type", &self.pause.event_type)?;
        fields.serialize_field("tenant", &self.pause.tenant)?;
        fields.serialize_field("since", &Rfc3339(self.since))?;
        fields.end()
    }
}

impl Serialize for Summary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { succeeded, unhandled, failed, dead } = self;
        let mut fields = serializer.serialize_struct("Summary", 4)?;
        fields.serialize_field("succeeded", succeeded)?;
        fields.serialize_field("unhandled", unhandled)?;
        fields.serialize_field("failed", failed)?;
        fields.serialize_field("dead", dead)?;
        fields.end()
    }
}
