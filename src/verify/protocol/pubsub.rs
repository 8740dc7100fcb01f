//! What names a message of Google Pub/Sub. None of it is signed.

use http::request::Parts;

use crate::{
    payload::json,
    scheme::Place,
    verify::{Engine, envelope::Envelope, verified::Extra},
};

pub(crate) const ID: &str = "message.messageId";
pub(crate) const ID_HEADER: &str = "x-goog-pubsub-message-id";
pub(crate) const SUBSCRIPTION_HEADER: &str = "x-goog-pubsub-subscription-name";

/// Gives the envelope its message's id. An id is unique only within its topic, so the subscription is
/// part of what names the event.
pub(super) fn named<'a>(
    engine: &Engine,
    envelope: Envelope<'a>,
    parts: &'a Parts,
    body: &'a [u8],
) -> Envelope<'a> {
    // An unwrapped message has these in headers, if its subscription writes metadata.
    let header = |name| parts.headers.get(name)?.to_str().ok().map(Into::into);
    let in_headers = header(ID_HEADER).and_then(|id| Some((id, header(SUBSCRIPTION_HEADER)?)));
    let in_body = || json::text_at(body, ID).zip(json::text_at(body, "subscription"));
    let is_wanted = engine.compiled.scheme.id.as_ref().is_some_and(|id| id.place == Place::Found);
    let Some((id, subscription)) = in_headers.or_else(in_body).filter(|_| is_wanted) else {
        return envelope;
    };
    let identity = [&id.len().to_string(), ":", &id, &subscription].concat().into_bytes();
    Envelope {
        labels: [Some(id), None, None],
        extra: Extra { identity: Some(identity), single_use: None },
        ..envelope
    }
}
