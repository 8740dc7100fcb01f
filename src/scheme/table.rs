//! Keeps the manual's tables of senders equal to the presets.

use std::time::Duration;

use super::{
    Accepts, Algorithm, CompiledScheme, FailsWith, Field, IdNames, Part, Place, ReplyMatters,
    Scheme, WithoutId, all,
};

const HEADER: &str = "| Scheme | Check | Signed content | Window | Id | Id signed | Kept for | Type, action |\n\
                      | --- | --- | --- | --- | --- | --- | --- | --- |\n";

fn row(scheme: Scheme) -> String {
    let compiled = CompiledScheme::new(scheme).unwrap();
    let scheme = &compiled.scheme;
    let check = scheme.signatures.iter().map(|format| match format.algorithm {
        Algorithm::HmacSha256 => "HMAC-SHA256",
        Algorithm::HmacSha512 => "HMAC-SHA512",
        Algorithm::HmacSha1 => "HMAC-SHA1",
        Algorithm::Ed25519 => "Ed25519",
        Algorithm::EcdsaP256 => "ECDSA P-256",
        Algorithm::EcdsaP256Raw => "ECDSA P-256",
        Algorithm::RsaSha256 | Algorithm::RsaSha1 | Algorithm::RsaPssSha512 => "RSA",
        Algorithm::Token => "token",
    });
    let content = scheme.content.iter().filter_map(|part| match part {
        _ if scheme.sends_token() => Some("nothing"),
        Part::Text(_) => None,
        Part::Id => Some("id"),
        Part::Timestamp => Some("time"),
        Part::Body | Part::JsonBody | Part::JsonObject | Part::Payload => Some("body"),
        Part::Method => Some("method"),
        Part::Url(_) => Some("URL"),
        Part::SortedForm(_) | Part::SortedFields => Some("form fields"),
    });
    let (id, id_signed, kept) = match (&scheme.id, &scheme.timestamp) {
        (Some(id), _) => {
            let body = if scheme.id_names == IdNames::Anything { " and body" } else { "" };
            (
                name(id) + body,
                if compiled.signs_id() { "yes" } else { "no" },
                span(scheme.retention),
            )
        }
        _ if scheme.without_id == WithoutId::Body => ("body".into(), "yes", span(scheme.retention)),
        (None, Some(_)) => ("time and body".into(), "yes", "the window".into()),
        (None, None) => ("none".into(), "", String::new()),
    };
    let types = Vec::from_iter(scheme.event_type.iter().map(name)).join(" or ");
    let cells = [
        format!("`{}`", scheme.name.replace('-', "_")),
        Vec::from_iter(check).join(" or "),
        Vec::from_iter(content).join(", "),
        scheme.timestamp.as_ref().map_or("none".into(), |_| span(scheme.tolerance)),
        id,
        id_signed.into(),
        kept,
        scheme.action.iter().fold(types, |types, action| format!("{types}, {}", name(action))),
    ];
    format!("| {} |\n", cells.join(" | "))
}

const REPLIES_HEADER: &str = "| Scheme | Success | Failure | Reply matters | Retries a 503 | Largest body |\n\
                              | --- | --- | --- | --- | --- | --- |\n";

fn replies_row(scheme: Scheme) -> String {
    let cells: [&str; 6] = [
        &format!("`{}`", scheme.name.replace('-', "_")),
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
    format!("| {} |\n", cells.join(" | "))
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
        REPLIES_HEADER.to_owned() + &String::from_iter(all().map(replies_row)),
    ];
    for table in tables {
        assert!(page.contains(&format!("\n{table}\n")), "docs/senders.md should have:\n\n{table}");
    }
}
