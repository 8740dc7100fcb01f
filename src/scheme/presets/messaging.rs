//! Chat, calls, mail and streams.

use http::{Method, StatusCode};

use super::{base64_hmac, hex_hmac, hours, minutes, token};
use crate::scheme::{
    Algorithm, Encoding, EventNames, Field, Handshake, Jwt, JwtTimes, KeyFormat, KeysFrom, Part,
    Protocol, Reply, Scheme, TimeFormat, UrlForm,
};

/// Slack: events, slash commands and interactions.
pub fn slack() -> Scheme {
    let url_verification = Field::json("type").equal_to("url_verification");
    v0("slack", "x-slack-signature", "x-slack-request-timestamp")
        .id(Field::json("event_id"))
        .event_type([Field::json("event.type"), Field::json("type"), Field::form("command")])
        .handshake(Handshake::signed(
            url_verification,
            Reply::EchoAs("challenge", Field::json("challenge")),
        ))
        .handshake(Handshake::unsigned(Field::form("ssl_check").equal_to("1"), Reply::Empty))
        .reply_matters_with([Field::form("command"), Field::form("payload")])
        .required_success(StatusCode::OK)
}

/// Zoom. It gives no id, but each body holds its own time. The window covers its retries.
pub fn zoom() -> Scheme {
    let proof = Reply::Proof {
        challenge: Field::json("payload.plainToken"),
        echo_as: "plainToken",
        proof_as: "encryptedToken",
    };
    v0("zoom", "x-zm-signature", "x-zm-request-timestamp")
        .tolerance(hours(2))
        .unique_bodies()
        .event_type([Field::json("event")])
        .handshake(Handshake::signed(
            Field::json("event").equal_to("endpoint.url_validation"),
            proof,
        ))
        .required_success(StatusCode::OK)
        .fails_with_5xx()
}

fn v0(name: &'static str, signature: &'static str, timestamp: &'static str) -> Scheme {
    hex_hmac(name, signature, "v0=")
        .timestamp(Field::header(timestamp), TimeFormat::Seconds)
        .signs([Part::Text("v0:"), Part::Timestamp, Part::Text(":"), Part::Body])
}

/// Discord interactions. The secret is the app's public key. It needs the `ed25519` feature.
pub fn discord() -> Scheme {
    signed_by_discord("discord")
        .id(Field::json("id"))
        .event_type([Field::json("type")])
        .action(Field::json("data.name"))
        // A ping is of type 1, but so is a webhook event, which Discord signs with the same key.
        .handshake(
            Handshake::signed(Field::json("type").equal_to("1"), Reply::Json(r#"{"type":1}"#))
                .unless(Field::json("event.type")),
        )
        .reply_matters()
        .never_retries()
}

/// Discord webhook events, with the key and the feature of [`discord`].
///
/// It gives no id, but each body holds its own time.
pub fn discord_events() -> Scheme {
    signed_by_discord("discord-events")
        .tolerance(minutes(15))
        .unique_bodies()
        .event_type([Field::json("event.type")])
        .handshake(Handshake::signed(Field::json("type").equal_to("0"), Reply::Empty))
        .required_success(StatusCode::NO_CONTENT)
        .fails_with_5xx()
}

fn signed_by_discord(name: &'static str) -> Scheme {
    Scheme::new(name, "x-signature-ed25519")
        .signature(Algorithm::Ed25519, "", Encoding::Hex)
        .key_format(KeyFormat::Hex)
        .timestamp(Field::header("x-signature-timestamp"), TimeFormat::Seconds)
        .signs([Part::Timestamp, Part::Body])
}

/// Twilio. The secret is the auth token. It needs the `sha1` feature and a
/// [`public_origin`](Scheme::public_origin).
///
/// The reply matters for everything but status callbacks and Event Streams.
pub fn twilio() -> Scheme {
    // An incoming message is `received`, and its reply matters.
    let outgoing_statuses = [
        "accepted",
        "canceled",
        "delivered",
        "failed",
        "partially_delivered",
        "queued",
        "read",
        "scheduled",
        "sending",
        "sent",
        "undelivered",
    ];
    let message_callbacks =
        outgoing_statuses.map(|status| Field::form("MessageStatus").equal_to(status));
    // `CallStatus` is no such mark, since the requests that ask for TwiML have it too.
    let other_callbacks = [
        Field::form("CallbackSource").equal_to("call-progress-events"),
        Field::form("RecordingStatus"),
        Field::form("TranscriptionStatus"),
        Field::form("StatusCallbackEvent"),
        Field::json("0.specversion"),
    ];
    Scheme::new("twilio", "x-twilio-signature")
        .signature(Algorithm::HmacSha1, "", Encoding::Base64)
        .signs([Part::Url(UrlForm::EitherPort), Part::SortedForm("bodySHA256")])
        // A SID would not do: all the callbacks of one message or call share it.
        .id(Field::header("i-twilio-idempotency-token"))
        .methods([Method::POST, Method::GET])
        .reply_matters_unless(other_callbacks.into_iter().chain(message_callbacks))
        // Twilio logs an empty 200 with no content type as an error.
        .success(StatusCode::NO_CONTENT)
        .never_retries()
}

/// SendGrid's event webhook. The secret is its verification key. It needs the `ecdsa` feature.
///
/// A delivery is a batch, which is deduplicated on its body. A retry may group events anew, so also
/// pass it with each element's `sg_event_id` to [`Dedup`](crate::Dedup).
pub fn sendgrid() -> Scheme {
    Scheme::new("sendgrid", "x-twilio-email-event-webhook-signature")
        .signature(Algorithm::EcdsaP256, "", Encoding::Base64)
        .key_format(KeyFormat::Pem)
        .timestamp(Field::header("x-twilio-email-event-webhook-timestamp"), TimeFormat::Seconds)
        .signs([Part::Timestamp, Part::Body])
        .tolerance(hours(26))
        .unique_bodies()
}

/// Meta and WhatsApp. The secret is the app secret, and the GET handshake needs a
/// [`verify_token`](Scheme::verify_token).
///
/// A delivery is a batch with no id, which is deduplicated on its body. The reply matters for the
/// data requests of WhatsApp Flows.
pub fn meta() -> Scheme {
    let subscribe = Field::query("hub.mode").equal_to("subscribe");
    let echo = Reply::Echo(Field::query("hub.challenge"));
    hex_hmac("meta", "x-hub-signature-256", "sha256=")
        .event_type([Field::json("object")])
        .handshake(Handshake::with_token(subscribe, Field::query("hub.verify_token"), echo))
        .unique_bodies()
        // WhatsApp retries for 7 days.
        .retention(hours(8 * 24))
        .reply_matters_with([Field::json("encrypted_flow_data")])
        .required_success(StatusCode::OK)
}

/// Telegram with a secret token, which authenticates the sender and not the body.
pub fn telegram() -> Scheme {
    token("telegram", "x-telegram-bot-api-secret-token")
        .id(Field::json("update_id"))
        .event_type([Field::json_key_beside("update_id")])
        .reply_calls_with("method")
        // Telegram drops an update if the delay would outlast it, and some live for only 30 s.
        .no_retry_after()
}

/// Twitch EventSub. The type is the subscription's, and the action is its version.
///
/// A revocation has its reason for a type, such as `authorization_revoked`.
pub fn twitch() -> Scheme {
    // A revocation is told from the body, because the message-type header is not signed.
    let revocation = Field::json("subscription.status").other_than("enabled");
    hex_hmac("twitch", "twitch-eventsub-message-signature", "sha256=")
        .timestamp(Field::header("twitch-eventsub-message-timestamp"), TimeFormat::Rfc3339)
        .id(Field::header("twitch-eventsub-message-id"))
        .signs([Part::Id, Part::Timestamp, Part::Body])
        .tolerance(minutes(10))
        .event_type([revocation, Field::json("subscription.type")])
        .action(Field::json("subscription.version"))
        .handshake(Handshake::signed(
            Field::json("challenge"),
            Reply::Echo(Field::json("challenge")),
        ))
        .fails_with_5xx()
}

/// LINE. The secret is the channel secret. It retries only if you ask it to. A delivery is a batch, whose events
/// have their own ids, so it is deduplicated on its body.
pub fn line() -> Scheme {
    base64_hmac("line", "x-line-signature")
        .handshake(Handshake::signed(Field::empty_json_list("events"), Reply::Empty))
        .unique_bodies()
        .never_retries()
}

/// Microsoft Teams' outgoing webhooks. The secret is the security token. The reply is shown to the user, and
/// nothing is retried.
pub fn teams() -> Scheme {
    Scheme::new("teams", "authorization")
        .signature(Algorithm::HmacSha256, "HMAC ", Encoding::Base64)
        .key_format(KeyFormat::Base64)
        .ambiguous_id(Field::json("id"))
        .event_type([Field::json("type")])
        .reply_matters()
        .never_retries()
}

/// Telnyx. The secret is the account's public key, which needs the `ed25519` feature.
pub fn telnyx() -> Scheme {
    Scheme::new("telnyx", "telnyx-signature-ed25519")
        .signature(Algorithm::Ed25519, "", Encoding::Base64)
        .key_format(KeyFormat::Base64)
        .timestamp(Field::header("telnyx-timestamp"), TimeFormat::Seconds)
        .signs([Part::Timestamp, Part::Text("|"), Part::Body])
        .ambiguous_id(Field::json("data.id"))
        .event_type([Field::json("data.event_type")])
}

/// Vonage's signed webhooks, by POST. The secret is the signature secret, which needs the `jws` feature.
///
/// A retry may keep its time, so the window is 25 hours. A delivery has no id, and holds its own time, so it is
/// deduplicated on its body.
pub fn vonage() -> Scheme {
    const TOKEN: Jwt = Jwt {
        keys: KeysFrom::Secrets,
        issuers: &[],
        times: JwtTimes::IssuedAt,
        body_hash: Some(("payload_hash", Encoding::Hex)),
        url: None,
        receiver: &[],
        must_be_true: &[],
        names_events: EventNames::AsDescribed,
    };
    Scheme::of_protocol("vonage", "authorization", Protocol::Jwt(&TOKEN))
        .signature(Algorithm::HmacSha256, "Bearer ", Encoding::Base64Url)
        .timed()
        .tolerance(hours(25))
        .unique_bodies()
        .required_success(StatusCode::OK)
}
