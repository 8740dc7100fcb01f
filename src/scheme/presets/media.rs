//! Content, video and voice.

use http::StatusCode;

use super::{hex_hmac, hours, timed_entries};
use crate::scheme::{Algorithm, Encoding, Field, Part, Scheme, TimeFormat};

/// ElevenLabs. It retries only if you ask it to, and a retry may keep its time, so the window is an hour. A
/// delivery has no id, and holds its own time, so it is deduplicated on its body.
pub fn elevenlabs() -> Scheme {
    timed_entries(hex_hmac("elevenlabs", "elevenlabs-signature", "v0="), "t=")
        .tolerance(hours(1))
        .event_type([Field::json("type")])
        .unique_bodies()
        .required_success(StatusCode::OK)
        .never_retries()
        // It can send a call's audio.
        .body_limit(64 << 20)
}

/// Mux.
pub fn mux() -> Scheme {
    timed_entries(hex_hmac("mux", "mux-signature", "v1="), "t=")
        .id(Field::json("id"))
        .event_type([Field::json("type")])
}

/// Sanity. A retry may keep its time, so the window is an hour.
pub fn sanity() -> Scheme {
    timed_entries(Scheme::new("sanity", "sanity-webhook-signature"), "t=")
        .signature(Algorithm::HmacSha256, "v1=", Encoding::Base64Url)
        .timestamp(Field::signature_entry("t="), TimeFormat::Milliseconds)
        .tolerance(hours(1))
        .id(Field::header("idempotency-key"))
        .event_type([Field::header("sanity-operation")])
        .fails_with_5xx()
}

/// Webflow. A retry may keep its time, so the window is an hour.
pub fn webflow() -> Scheme {
    hex_hmac("webflow", "x-webflow-signature", "")
        .timestamp(Field::header("x-webflow-timestamp"), TimeFormat::Milliseconds)
        .signs([Part::Timestamp, Part::Text(":"), Part::Body])
        .tolerance(hours(1))
        .event_type([Field::json("triggerType")])
        .required_success(StatusCode::OK)
}
