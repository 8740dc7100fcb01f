//! Keeps the manual's tables of senders equal to the presets.

use std::time::Duration;

use super::{
    Accepts, Algorithm, CompiledScheme, Coverage, FailsWith, Field, IdNames, Jwt, JwtTimes,
    KeysFrom, Part, Place, Protocol, ReplyMatters, Scheme, Setting, WithoutId, all,
};

const HEADER: &str = "| Scheme | Check | Signed content | Window | Id | Id signed | Kept for | Type, action |\n\
                      | --- | --- | --- | --- | --- | --- | --- | --- |\n";

fn row(scheme: Scheme) -> String {
    let compiled = CompiledScheme::new(scheme).unwrap();
    let scheme = &compiled.scheme;
    let (id, id_signed, kept) = match (identity(scheme), &scheme.timestamp) {
        (Some(id), _) => (id, is_id_signed(&compiled), span(scheme.retention)),
        (None, Some(_)) => ("time and body".into(), "yes", "the window".into()),
        (None, None) => ("none".into(), "", String::new()),
    };
    line(
        scheme,
        [&check(scheme), &content(scheme), &window(scheme), &id, id_signed, &kept, &types(scheme)],
    )
}

fn line<const N: usize>(scheme: &Scheme, cells: [&str; N]) -> String {
    let function =
        if scheme.name == "box" { "r#box".into() } else { scheme.name.replace('-', "_") };
    format!("| `{function}` | {} |\n", cells.join(" | "))
}

fn check(scheme: &Scheme) -> String {
    let algorithms = scheme.signatures.iter().map(|format| match format.algorithm {
        Algorithm::HmacSha256 => "HMAC-SHA256",
        Algorithm::HmacSha512 => "HMAC-SHA512",
        Algorithm::HmacSha1 => "HMAC-SHA1",
        Algorithm::Ed25519 => "Ed25519",
        Algorithm::EcdsaP256 | Algorithm::EcdsaP256Raw => "ECDSA P-256",
        Algorithm::RsaSha256 => "RSA-SHA256",
        Algorithm::RsaSha1 => "RSA-SHA1",
        Algorithm::RsaPssSha512 => "RSA-PSS",
        Algorithm::Token => "token",
    });
    let algorithms = Vec::from_iter(algorithms).join(" or ");
    match scheme.protocol {
        Protocol::Jwt(_) | Protocol::AppStore => format!("JWS, {algorithms}"),
        Protocol::Graph => "token in the body".into(),
        Protocol::Rfc9421 => "as `alg` says".into(),
        Protocol::Sns => format!("{algorithms} or RSA-SHA1"),
        _ => algorithms,
    }
}

fn content(scheme: &Scheme) -> String {
    let parts = match &scheme.protocol {
        _ if scheme.sends_token() => vec!["nothing"],
        Protocol::Template => scheme.content.iter().filter_map(part).collect(),
        Protocol::Jwt(jwt) => claims(jwt),
        Protocol::Adyen => vec!["eight fields of each item"],
        Protocol::AppStore => vec!["the claims in `signedPayload`"],
        Protocol::Mailgun => vec!["time", "a random token"],
        Protocol::MercadoPago => vec!["`data.id`", "request id", "time"],
        Protocol::PayPal => vec!["transmission id", "time", "webhook id", "CRC-32 of the body"],
        Protocol::Rfc9421 => vec!["method", "URL", "time", "body"],
        Protocol::Sns => vec!["message", "id", "subject", "time", "topic", "type"],
        other => panic!("the table has no words for {other:?}"),
    };
    let rest = match scheme.coverage() {
        Coverage::Nothing if !scheme.sends_token() => "; **not the body**",
        Coverage::Fields => "; **no other field**",
        Coverage::Checksum => " **only**",
        _ => "",
    };
    parts.join(", ") + rest
}

fn part(part: &Part) -> Option<&'static str> {
    Some(match part {
        Part::Text(_) => return None,
        Part::Id => "id",
        Part::Timestamp => "time",
        Part::Body | Part::JsonBody | Part::JsonObject | Part::Payload => "body",
        Part::Method => "method",
        Part::Url(_) => "URL",
        Part::SortedForm(_) | Part::SortedFields => "form fields",
    })
}

fn claims(jwt: &Jwt) -> Vec<&'static str> {
    let claims = [
        (jwt.url.is_some(), "URL"),
        (!jwt.receiver.is_empty(), "receiver"),
        (jwt.times != JwtTimes::None, "time"),
        (jwt.body_hash.is_some(), "body"),
    ];
    claims.into_iter().filter_map(|(has, claim)| has.then_some(claim)).collect()
}

fn window(scheme: &Scheme) -> String {
    match scheme.protocol {
        _ if scheme.timestamp.is_none() => "none".into(),
        Protocol::Jwt(jwt) if jwt.times == JwtTimes::Lifetime => {
            format!("the token's life and {}", span(scheme.tolerance))
        }
        _ => span(scheme.tolerance),
    }
}

/// What names an event for as long as the scheme's retention, if anything does.
fn identity(scheme: &Scheme) -> Option<String> {
    Some(match (&scheme.protocol, &scheme.id) {
        (Protocol::Adyen, _) => "the signed fields".into(),
        (Protocol::AppStore, _) => "claim `notificationUUID`".into(),
        (Protocol::Mailgun, _) => "all of `event-data`".into(),
        (Protocol::Jwt(_), Some(id)) if id.place == Place::Found => {
            "`message.messageId` and `subscription`".into()
        }
        (_, Some(id)) if scheme.id_names == IdNames::Anything => name(id) + " and body",
        (_, Some(id)) => name(id),
        (_, None) if scheme.without_id == WithoutId::Body => "body".into(),
        (_, None) => return None,
    })
}

fn is_id_signed(compiled: &CompiledScheme) -> &'static str {
    match compiled.scheme.protocol {
        Protocol::MercadoPago => "no; one body per request id",
        Protocol::Mailgun | Protocol::PayPal => "no; one body per signature",
        _ if compiled.signs_id() => "yes",
        _ => "no",
    }
}

fn types(scheme: &Scheme) -> String {
    if matches!(scheme.protocol, Protocol::AppStore) {
        return "claim `notificationType`, claim `subtype`".into();
    }
    let types = Vec::from_iter(scheme.event_type.iter().map(name)).join(" or ");
    scheme.action.iter().fold(types, |types, action| format!("{types}, {}", name(action)))
}

const NEEDS_HEADER: &str = "| Scheme | Feature | Key | Required settings | Optional settings |\n\
                            | --- | --- | --- | --- | --- |\n";

/// `None` for a scheme that needs nothing but its secret.
fn needs_row(scheme: Scheme) -> Option<String> {
    let algorithm = scheme.signatures[0].algorithm;
    let feature = match (&scheme.protocol, scheme.protocol.feature(), algorithm) {
        (Protocol::Rfc9421, ..) => "`rfc9421` and the algorithm's".into(),
        (_, Some((feature, _)), _) => format!("`{feature}`"),
        (.., Algorithm::HmacSha1) => "`sha1`".into(),
        (.., Algorithm::Ed25519) => "`ed25519`".into(),
        (.., Algorithm::EcdsaP256) => "`ecdsa`".into(),
        (.., Algorithm::RsaSha256) => "`rsa`".into(),
        _ => String::new(),
    };
    let key = match scheme.protocol.keys() {
        _ if matches!(scheme.protocol, Protocol::Rfc9421) => "a public key or a secret",
        KeysFrom::Secrets if algorithm.is_hmac() || scheme.sends_token() => "a secret",
        KeysFrom::Secrets => "a public key",
        KeysFrom::Nowhere => "certificates in the request",
        KeysFrom::CertificateUrl => "a fetched certificate",
        KeysFrom::KeySet(_) => "a fetched key set",
        KeysFrom::PlaidLookup => "fetched with `client_id` and the API's secret",
    };
    let quoted = |setting: &Setting| match setting {
        Setting::AppAppleId => format!("`{setting}` (required in production)"),
        Setting::ClientId => format!("`{setting}` (required with the default fetcher)"),
        _ => format!("`{setting}`"),
    };
    let origin = scheme.signs_url().then(|| "`public_origin`".into());
    let required =
        Vec::from_iter(scheme.receiver.required.iter().map(quoted).chain(origin)).join(", ");
    let optional = Vec::from_iter(scheme.receiver.optional.iter().map(quoted)).join(", ");
    let needs_more = [&feature, &required, &optional].iter().any(|cell| !cell.is_empty());
    needs_more.then(|| line(&scheme, [&feature, key, &required, &optional]))
}

const REPLIES_HEADER: &str = "| Scheme | Success | Failure | Reply matters | Retries a 503 | Largest body |\n\
                              | --- | --- | --- | --- | --- | --- |\n";

fn replies_row(scheme: Scheme) -> String {
    let cells: [&str; 5] = [
        if scheme.accepts == Accepts::OneStatus { scheme.success.as_str() } else { "any 2xx" },
        if scheme.fails_with == FailsWith::ServerError { "5xx" } else { "any" },
        match &scheme.reply_matters {
            ReplyMatters::Always => "always",
            rule if rule.fields().is_empty() && scheme.call_field.is_none() => "never",
            _ => "sometimes",
        },
        if scheme.retries { "yes" } else { "no" },
        &format!("{} MiB", scheme.body_limit >> 20),
    ];
    line(&scheme, cells)
}

fn name(field: &Field) -> String {
    match &field.place {
        Place::Header(name) => format!("header `{name}`"),
        Place::Form(name) => format!("form `{name}`"),
        Place::Json(path) => format!("`{path}`"),
        Place::KeyBeside(known) => format!("the key beside `{known}`"),
        other => panic!("the table has no words for {other:?}"),
    }
}

fn span(duration: Duration) -> String {
    let units = [(86_400, "days"), (3600, "h"), (60, "min"), (1, "s")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| duration.as_secs().is_multiple_of(*size)).unwrap();
    format!("{} {unit}", duration.as_secs() / size)
}

#[test]
fn the_tables_of_senders_are_those_of_the_presets() {
    let page = include_str!("../../docs/senders.md").replace('\r', "");
    let tables = [
        HEADER.to_owned() + &String::from_iter(all().map(row)),
        NEEDS_HEADER.to_owned() + &String::from_iter(all().filter_map(needs_row)),
        REPLIES_HEADER.to_owned() + &String::from_iter(all().map(replies_row)),
    ];
    let stale =
        Vec::from_iter(tables.into_iter().filter(|table| !page.contains(&format!("\n{table}\n"))));
    assert!(stale.is_empty(), "docs/senders.md should have:\n\n{}", stale.join("\n"));
}
