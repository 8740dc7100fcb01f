//! How the inbox's events serialize. Scripts read these fields, so they can only be added to.

use std::borrow::Cow;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Serialize, Serializer, ser::SerializeStruct};

use super::{Details, Entry, Page, mask};
use crate::queue::Rfc3339;

const ENTRY_FIELDS: usize = 14;

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Entry", ENTRY_FIELDS)?;
        write_entry(self, &mut fields)?;
        fields.end()
    }
}

fn write_entry<F: SerializeStruct>(entry: &Entry, fields: &mut F) -> Result<(), F::Error> {
    fields.serialize_field("key", &entry.key)?;
    fields.serialize_field("endpoint", &entry.endpoint)?;
    fields.serialize_field("id", &entry.id)?;
    fields.serialize_field("type", &entry.event_type)?;
    fields.serialize_field("action", &entry.action)?;
    fields.serialize_field("tenant", &entry.tenant)?;
    fields.serialize_field("ordering_key", &entry.ordering_key)?;
    fields.serialize_field("state", &entry.state)?;
    fields.serialize_field("paused", &entry.paused)?;
    fields.serialize_field("halted", &entry.halted)?;
    fields.serialize_field("outcome", &entry.outcome)?;
    fields.serialize_field("attempts", &entry.attempts)?;
    fields.serialize_field("received_at", &Rfc3339(entry.received_at))?;
    fields.serialize_field("next_attempt_at", &entry.next_attempt_at.map(Rfc3339))
}

impl Serialize for Page {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Page", 2)?;
        fields.serialize_field("entries", &self.entries)?;
        fields.serialize_field("next", &self.next)?;
        fields.end()
    }
}

/// Writes `***` for whatever could be a credential: path parameters, query values, the signature, and
/// the values of all but well-known headers. [`revealed`](Details::revealed) writes those too.
///
/// The body and the attempts' errors are written as they are, so this is for operators only.
impl Serialize for Details {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        DetailsView { details: self, is_masked: true }.serialize(serializer)
    }
}

impl Details {
    /// A view that serializes with nothing masked. Its path and its headers may hold credentials, and
    /// with its signature the delivery can be sent again.
    pub fn revealed(&self) -> impl Serialize + '_ {
        DetailsView { details: self, is_masked: false }
    }
}

struct DetailsView<'a> {
    details: &'a Details,
    is_masked: bool,
}

impl DetailsView<'_> {
    fn path(&self) -> String {
        let Details { request, route, .. } = self.details;
        match self.is_masked {
            true => mask::target(request.uri(), route.as_deref().unwrap_or_default()),
            false => request.uri().to_string(),
        }
    }

    fn headers(&self) -> Vec<(&str, Cow<'_, str>)> {
        let Details { entry, request, .. } = self.details;
        Vec::from_iter(request.headers().iter().map(|(name, value)| {
            let value = match self.is_masked {
                true => mask::header(name, value, entry),
                false => value.as_bytes(),
            };
            (name.as_str(), String::from_utf8_lossy(value))
        }))
    }
}

impl Serialize for DetailsView<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Details { entry, request, route, dropped, attempts, waits_for } = self.details;
        let mut fields = serializer.serialize_struct("Details", ENTRY_FIELDS + 9)?;
        write_entry(entry, &mut fields)?;
        fields.serialize_field("waits_for", waits_for)?;
        fields.serialize_field("method", request.method().as_str())?;
        fields.serialize_field("path", &self.path())?;
        fields.serialize_field("route", route)?;
        fields.serialize_field("headers", &self.headers())?;
        fields.serialize_field("dropped", dropped)?;
        fields.serialize_field("body", &str::from_utf8(request.body()).ok())?;
        fields.serialize_field("body_base64", &STANDARD.encode(request.body()))?;
        fields.serialize_field("history", attempts)?;
        fields.end()
    }
}
