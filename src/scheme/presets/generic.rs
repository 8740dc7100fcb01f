//! Two common shapes, for senders of your own.

use super::hex_hmac;
use crate::scheme::{Field, Part, Scheme, TimeFormat};

/// `X-Webhook-Signature: sha256=<hex>` over the body, with the id in the JSON field `id`.
///
/// That id must name the event, and not the order or the user that it is about.
/// No time is signed, so only deduplication limits a replay.
pub fn generic_body() -> Scheme {
    hex_hmac("generic-body", "x-webhook-signature", "sha256=")
        .id(Field::json("id"))
        .event_type([Field::json("type")])
}

/// `X-Signature: <hex>` over `X-Timestamp`, a dot and the body, with the id in the JSON field `id`.
///
/// That id must name the event, and not the order or the user that it is about.
pub fn generic_timestamp() -> Scheme {
    hex_hmac("generic-timestamp", "x-signature", "")
        .timestamp(Field::header("x-timestamp"), TimeFormat::Seconds)
        .signs([Part::Timestamp, Part::Text("."), Part::Body])
        .id(Field::json("id"))
        .event_type([Field::json("type")])
}
