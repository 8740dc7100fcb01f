//! Email.

use http::StatusCode;

use super::{basic, hours};
use crate::scheme::{
    Algorithm, Encoding, Field, Handshake, Part, Protocol, Reply, Scheme, UrlForm,
};

/// Mailgun's events. The secret is the HTTP webhook signing key.
///
/// **Nothing of the event is signed**, only a time and a token. So each token passes with one body only. A retry
/// may keep its time, so the window is nine hours.
pub fn mailgun() -> Scheme {
    Scheme::of_protocol("mailgun", "", Protocol::Mailgun)
        .signature(Algorithm::HmacSha256, "", Encoding::Hex)
        .timed()
        .tolerance(hours(9))
        .ambiguous_id(Field::json("event-data.id"))
        .event_type([Field::json("event-data.event")])
        .required_success(StatusCode::OK)
        // A 406 ends the event.
        .fails_with_5xx()
}

/// Mailchimp Transactional, once Mandrill. It signs the URL, so it needs a
/// [`public_origin`](Scheme::public_origin), and the `sha1` feature. One of its handshakes is a `HEAD`, so route
/// that method too. A delivery is a form with a batch in `mandrill_events`, and nothing is deduplicated.
pub fn mandrill() -> Scheme {
    Scheme::new("mandrill", "x-mandrill-signature")
        .signature(Algorithm::HmacSha1, "", Encoding::Base64)
        .signs([Part::Url(UrlForm::Exact), Part::SortedFields])
        .handshake(Handshake::head())
        // This one is signed with a key that everyone knows.
        .handshake(Handshake::unsigned(Field::form("mandrill_events").equal_to("[]"), Reply::Empty))
        .required_success(StatusCode::OK)
        .body_limit(MAIL_BODY_LIMIT)
}

/// Postmark. The secret is `user:password` for HTTP Basic authentication, and **nothing is signed**. It has no
/// id, so nothing is deduplicated.
pub fn postmark() -> Scheme {
    basic("postmark")
        .event_type([Field::json("RecordType")])
        .required_success(StatusCode::OK)
        // A 403 ends the event.
        .fails_with_5xx()
        .body_limit(MAIL_BODY_LIMIT)
}

/// Room for an inbound mail with its attachments in base64.
const MAIL_BODY_LIMIT: usize = 64 << 20;
