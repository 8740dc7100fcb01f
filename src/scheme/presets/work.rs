//! Documents, tasks, forms and support.

use http::{Method, StatusCode};

use super::{base64_hmac, days, hex_hmac, hours, timed_entries};
use crate::scheme::{
    Algorithm, Encoding, Field, Handshake, KeyFormat, Part, Reply, Scheme, TimeFormat, UrlForm,
};

/// Airtable. The secret is the webhook's `macSecretBase64`. A delivery only says that there are payloads to
/// fetch, and is deduplicated on its body, which holds its time.
pub fn airtable() -> Scheme {
    hex_hmac("airtable", "x-airtable-content-mac", "hmac-sha256=")
        .key_format(KeyFormat::Base64)
        .unique_bodies()
        .required_success(StatusCode::OK)
}

/// Asana, which delivers the secret in its first request: see [`on_secret`](crate::WebhookBuilder::on_secret). A
/// delivery is a batch with no id, and holds its own times, so it is deduplicated on its body.
pub fn asana() -> Scheme {
    let secret = || Field::header("x-hook-secret");
    hex_hmac("asana", "x-hook-signature", "")
        .handshake(Handshake::delivers_secret(secret(), Reply::EchoHeader(secret())))
        .handshake(Handshake::signed(Field::empty_json_list("events"), Reply::Empty))
        .unique_bodies()
        // A 410 deletes the webhook.
        .fails_with_5xx()
}

/// Box. Give its primary and its secondary key. A retry may keep its time, so the window is three hours.
pub fn r#box() -> Scheme {
    base64_hmac("box", "box-signature-primary")
        .more_signature_headers("box-signature-secondary")
        .timestamp(Field::header("box-delivery-timestamp"), TimeFormat::Rfc3339AnyOffset)
        .signs([Part::Body, Part::Timestamp])
        .tolerance(hours(3))
        // `Box-Delivery-Id` changes on a retry.
        .id(Field::json("id"))
        .event_type([Field::json("trigger")])
}

/// Calendly. A retry may keep its time, so the window is 25 hours. A delivery has no id, and holds its own
/// times, so it is deduplicated on its body.
pub fn calendly() -> Scheme {
    timed_entries(hex_hmac("calendly", "calendly-webhook-signature", "v1="), "t=")
        .tolerance(hours(25))
        .event_type([Field::json("event")])
        .unique_bodies()
}

/// DocuSign Connect, under any of its keys. It retries only if you ask it to. A delivery has no id, and holds
/// its own time, so it is deduplicated on its body.
pub fn docusign() -> Scheme {
    base64_hmac("docusign", "x-docusign-signature-1")
        .more_signature_headers("x-docusign-signature-")
        .event_type([Field::json("event")])
        .unique_bodies()
        .required_success(StatusCode::OK)
        .never_retries()
        .retention(days(16))
        // It can send the signed documents themselves.
        .body_limit(64 << 20)
}

/// Intercom. The secret is the app's client secret. It needs the `sha1` feature.
pub fn intercom() -> Scheme {
    Scheme::new("intercom", "x-hub-signature")
        .signature(Algorithm::HmacSha1, "sha1=", Encoding::Hex)
        .ambiguous_id(Field::json("id"))
        .event_type([Field::json("topic")])
        // A 410 ends the subscription.
        .fails_with_5xx()
}

/// Notion, which delivers the secret, its verification token, in its first request: see
/// [`on_secret`](crate::WebhookBuilder::on_secret).
pub fn notion() -> Scheme {
    let token = || Field::json("verification_token");
    hex_hmac("notion", "x-notion-signature", "sha256=")
        .id(Field::json("id"))
        .event_type([Field::json("type")])
        .handshake(Handshake::delivers_secret(token(), Reply::Empty))
        .handshake(Handshake::signed(token(), Reply::Empty).unless(Field::json("id")))
}

/// Trello. The secret is the app's. It signs the URL, so it needs a [`public_origin`](Scheme::public_origin),
/// and the `sha1` feature. Its handshake is a `HEAD`, so route that method too.
pub fn trello() -> Scheme {
    Scheme::new("trello", "x-trello-webhook")
        .signature(Algorithm::HmacSha1, "", Encoding::Base64)
        .signs([Part::JsonObject, Part::Url(UrlForm::Exact)])
        .ambiguous_id(Field::json("action.id"))
        .event_type([Field::json("action.type")])
        .handshake(Handshake::head())
        .required_success(StatusCode::OK)
        // A 410 deletes the webhook.
        .fails_with_5xx()
}

/// Typeform.
pub fn typeform() -> Scheme {
    Scheme::new("typeform", "typeform-signature")
        .signature(Algorithm::HmacSha256, "sha256=", Encoding::Base64)
        .ambiguous_id(Field::json("event_id"))
        .event_type([Field::json("event_type")])
        // A 404 or a 410 disables the webhook.
        .fails_with_5xx()
}

/// Zendesk, by any method that a webhook can be given. A retry may keep its time, so the window is an hour.
pub fn zendesk() -> Scheme {
    base64_hmac("zendesk", "x-zendesk-webhook-signature")
        .timestamp(Field::header("x-zendesk-webhook-signature-timestamp"), TimeFormat::Rfc3339)
        .signs([Part::Timestamp, Part::Body])
        .tolerance(hours(1))
        .id(Field::header("x-zendesk-webhook-invocation-id"))
        .event_type([Field::json("type")])
        .methods([Method::POST, Method::PUT, Method::PATCH, Method::GET, Method::DELETE])
}
