//! Hides the parts of a stored request that may be credentials.
//!
//! The inbox drops what is named like a credential, but a token can have any name. So only what is
//! known to be harmless is shown.

use http::{HeaderName, HeaderValue, Uri};

use super::Entry;

const MASK: &str = "***";

/// Headers that describe the message or its way here, and grant nothing.
const HARMLESS_HEADERS: [&str; 19] = [
    "accept",
    "accept-encoding",
    "cache-control",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "date",
    "expect",
    "host",
    "traceparent",
    "transfer-encoding",
    "user-agent",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-proto",
    "x-request-id",
];

/// The header's value if it is harmless or `entry` shows it anyway, and otherwise the mask.
///
/// The signature is masked too, because with the body it is a delivery that can be sent again.
pub(super) fn header<'a>(name: &HeaderName, value: &'a HeaderValue, entry: &Entry) -> &'a [u8] {
    let shown_anyway = [&entry.id, &entry.event_type, &entry.action, &entry.ordering_key];
    if is_harmless(name) || shown_anyway.into_iter().flatten().any(|text| value == text) {
        value.as_bytes()
    } else {
        MASK.as_bytes()
    }
}

fn is_harmless(name: &HeaderName) -> bool {
    HARMLESS_HEADERS.contains(&name.as_str()) || name.as_str().ends_with("-timestamp")
}

/// The path and the query, without their parameters' values. It keeps the segments that `route` spells
/// out, so where no route matched, it keeps none.
pub(super) fn target(uri: &Uri, route: &str) -> String {
    let mut fixed = route.split('/');
    let segments = uri.path().split('/').map(|segment| {
        if fixed.next() == Some(segment) || segment.is_empty() { segment } else { MASK }
    });
    let mut target = Vec::from_iter(segments).join("/");
    if let Some(query) = uri.query() {
        target += "?";
        target += &Vec::from_iter(query.split('&').map(parameter)).join("&");
    }
    target
}

fn parameter(parameter: &str) -> String {
    match parameter.split_once('=') {
        Some((name, value)) if !value.trim_matches('=').is_empty() => format!("{name}={MASK}"),
        _ if parameter.is_empty() => String::new(),
        // Text without a value may be a bare token, and a last `=` its base64 padding.
        _ => MASK.into(),
    }
}
