//! What is published.

use std::{fmt, time::SystemTime};

use bytes::Bytes;
use http::HeaderValue;
use serde::Serialize;
use uuid::Uuid;

use super::{
    error::{Result, invalid, require},
    event_type,
    id::message_key,
};
use crate::{
    key::MAX_FIELD,
    queue::{Lane, OUTBOX},
    store::sql::outbox::NewMessage,
};

const MAX_CONTENT_TYPE: usize = 256;

/// A message to [publish](super::Outbox::publish).
#[derive(Clone)]
#[must_use = "a message does nothing until it is published"]
pub struct Message {
    pub(super) id: String,
    pub(super) event_type: String,
    pub(super) content_type: String,
    ordering_key: Option<String>,
    pub(super) body: Bytes,
}

/// What became of a published message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Published {
    /// The id that receivers get with every attempt.
    pub id: String,
    /// `false` if the tenant had a message with this id already. Then nothing was stored.
    pub is_new: bool,
    /// How many endpoints it will go to.
    pub deliveries: usize,
}

#[derive(Serialize)]
struct Envelope<'a, T: ?Sized> {
    r#type: &'a str,
    timestamp: String,
    data: &'a T,
}

impl Message {
    /// The largest body, in bytes. Standard Webhooks advises staying under 20 kB.
    pub const MAX_BYTES: usize = 8 << 20;

    /// A message in the envelope of Standard Webhooks: `{"type":…,"timestamp":…,"data":…}`.
    ///
    /// # Errors
    ///
    /// If `data` cannot be written as JSON.
    pub fn new(event_type: &str, data: &(impl Serialize + ?Sized)) -> Result<Self> {
        let timestamp = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let body = serde_json::to_vec(&Envelope { r#type: event_type, timestamp, data }).map_err(
            |error| invalid(format_args!("the message cannot be written as JSON: {error}")),
        )?;
        Ok(Self::exact(event_type, body))
    }

    /// A message that is sent as exactly these bytes. The type chooses its endpoints, and is sent only
    /// under a scheme that has a header for it.
    pub fn exact(event_type: &str, body: impl Into<Bytes>) -> Self {
        Self {
            // Ids that grow with time keep the writes to an index together.
            id: format!("msg_{}", Uuid::now_v7().simple()),
            event_type: event_type.into(),
            content_type: "application/json".into(),
            ordering_key: None,
            body: body.into(),
        }
    }

    /// Gives it an id in place of a random one. While the tenant has a message with that id, publishing
    /// another does nothing, whatever its body.
    ///
    /// An id is up to 128 ASCII letters, digits and marks other than the dot, which Standard Webhooks forbids.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), ..self }
    }

    /// Has each endpoint get the messages with this key one at a time, in the order of their publishing.
    /// An empty key counts as none.
    pub fn ordering_key(self, key: impl Into<String>) -> Self {
        Self { ordering_key: Some(key.into()).filter(|key| !key.is_empty()), ..self }
    }

    /// Sets the `Content-Type`. The default is `application/json`.
    pub fn content_type(self, content_type: impl Into<String>) -> Self {
        Self { content_type: content_type.into(), ..self }
    }

    /// Checks the message, and gives its id and what is stored of it for a tenant.
    pub(super) fn for_tenant(self, tenant: String) -> Result<(String, NewMessage)> {
        let Self { id, event_type, content_type, ordering_key, body } = self;
        event_type::check(&event_type)?;
        require(
            (1..=MAX_FIELD).contains(&id.len())
                && id.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'.'),
            format_args!(
                "a message's id is 1 to {MAX_FIELD} ASCII letters, digits and marks other than the dot"
            ),
        )?;
        let is_header = content_type.is_ascii() && HeaderValue::from_str(&content_type).is_ok();
        require(
            is_header && (1..=MAX_CONTENT_TYPE).contains(&content_type.len()),
            "the content type cannot be sent as a header",
        )?;
        require(
            body.len() <= Self::MAX_BYTES,
            format_args!(
                "the message has {} bytes, and the limit is {} MiB",
                body.len(),
                Self::MAX_BYTES >> 20
            ),
        )?;
        let message = NewMessage {
            key: message_key(&id, &tenant),
            lane: ordering_key.map(|key| Lane::new(OUTBOX, &tenant, &key)),
            patterns: event_type::patterns_of(&event_type),
            tenant,
            event_type,
            content_type,
            body,
        };
        Ok((id, message))
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("id", &self.id)
            .field("event_type", &self.event_type)
            .field("bytes", &self.body.len())
            .finish_non_exhaustive()
    }
}
