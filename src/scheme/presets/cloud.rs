//! Clouds, queues and hosting.

use http::{Method, StatusCode};

use super::{days, hours, token};
use crate::scheme::{
    Algorithm, Encoding, EventNames, Field, Handshake, Jwt, JwtTimes, KeysFrom, Protocol, Reply,
    Scheme, Setting,
};

/// Amazon SNS. It takes no secret, and requires [`Setting::TopicArns`] and the `fetch` feature. It confirms a
/// subscription to one of those topics by itself.
///
/// The message, its id, subject, time, topic and type are signed. **`MessageAttributes` are not.** Raw message
/// delivery has no signature, and is refused. A retry keeps its time, so the window is two hours; widen it to
/// replay an archive.
pub fn sns() -> Scheme {
    Scheme::of_protocol("sns", "", Protocol::Sns)
        .signature(Algorithm::RsaSha256, "", Encoding::Base64)
        .requires([Setting::TopicArns])
        .timed()
        .tolerance(hours(2))
        .id(Field::json("MessageId"))
        .event_type([Field::json("Type")])
        .handshake(Handshake::signed(
            Field::json("Type").equal_to("SubscriptionConfirmation"),
            Reply::Empty,
        ))
        .fails_with_5xx()
}

/// Google Pub/Sub's authenticated push. It takes no secret, and requires [`Setting::Audience`],
/// [`Setting::ServiceAccount`] and the `fetch` feature.
///
/// **Nothing of the body is signed**, and one token serves for an hour, so treat `Authorization` as a secret. An
/// unwrapped message is deduplicated only if its subscription writes metadata.
pub fn pubsub() -> Scheme {
    const TOKEN: Jwt = Jwt {
        keys: KeysFrom::KeySet("https://www.googleapis.com/oauth2/v3/certs"),
        issuers: &["https://accounts.google.com", "accounts.google.com"],
        times: JwtTimes::Lifetime,
        body_hash: None,
        url: None,
        // Any Google account can get a token for any audience.
        receiver: &[("aud", Setting::Audience), ("email", Setting::ServiceAccount)],
        must_be_true: &["email_verified"],
        names_events: EventNames::AsPubSub,
    };
    Scheme::of_protocol("pubsub", "authorization", Protocol::Jwt(&TOKEN))
        .signature(Algorithm::RsaSha256, "Bearer ", Encoding::Base64Url)
        .requires([Setting::Audience, Setting::ServiceAccount])
        .timed()
        .id(Field::found())
        .required_success(StatusCode::OK)
        .retention(days(8))
        .body_limit(16 << 20)
}

/// Upstash QStash. Give both the current and the next signing key. It signs the URL, so it needs a
/// [`public_origin`](Scheme::public_origin), and the `jws` feature.
pub fn qstash() -> Scheme {
    const TOKEN: Jwt = Jwt {
        keys: KeysFrom::Secrets,
        issuers: &["Upstash"],
        times: JwtTimes::Lifetime,
        body_hash: Some(("body", Encoding::Base64Url)),
        url: Some("sub"),
        receiver: &[],
        must_be_true: &[],
        names_events: EventNames::AsDescribed,
    };
    Scheme::of_protocol("qstash", "upstash-signature", Protocol::Jwt(&TOKEN))
        .signature(Algorithm::HmacSha256, "", Encoding::Base64Url)
        .timed()
        .id(Field::header("upstash-message-id"))
        .body_limit(50 << 20)
}

/// Netlify's deploy notifications. The secret is the JWS secret token, which needs the `jws` feature. They have
/// no id and no time, so nothing is deduplicated.
pub fn netlify() -> Scheme {
    const TOKEN: Jwt = Jwt {
        keys: KeysFrom::Secrets,
        issuers: &["netlify"],
        times: JwtTimes::None,
        body_hash: Some(("sha256", Encoding::Hex)),
        url: None,
        receiver: &[],
        must_be_true: &[],
        names_events: EventNames::AsDescribed,
    };
    Scheme::of_protocol("netlify", "x-webhook-signature", Protocol::Jwt(&TOKEN))
        .signature(Algorithm::HmacSha256, "", Encoding::Base64Url)
        .event_type([Field::header("x-netlify-event")])
        .never_retries()
}

/// Microsoft Graph's change notifications. The secret is the subscription's `clientState`.
///
/// **Nothing is signed, and the body holds the secret**, so log only its
/// [`redacted_body`](crate::Verified::redacted_body). That is also what the inbox stores. A delivery is a batch
/// with no id, so nothing is deduplicated.
pub fn microsoft_graph() -> Scheme {
    let challenge = || Field::query("validationToken");
    Scheme::of_protocol("microsoft-graph", "", Protocol::Graph)
        .signature(Algorithm::Token, "", Encoding::Text)
        .handshake(Handshake::unsigned(challenge(), Reply::Echo(challenge())).by(Method::POST))
}

/// Okta's event hooks. The secret is the whole value of `Authorization`, and **nothing is signed**. A delivery
/// is a batch.
pub fn okta() -> Scheme {
    let challenge = || Field::header("x-okta-verification-challenge");
    token("okta", "authorization")
        .id(Field::json("eventId"))
        .handshake(
            Handshake::unsigned(challenge(), Reply::EchoAs("verification", challenge()))
                .by(Method::GET),
        )
        .fails_with_5xx()
}
