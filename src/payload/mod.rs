//! Reads single values out of a body or a query.
//!
//! A body's shape is told from its bytes, which are signed, and never from `Content-Type`, which is
//! not: a JSON string holding `&command=…` must not be read as a form.

pub(crate) mod json;
pub(crate) mod object;

use std::borrow::Cow;

pub(crate) fn is_form(body: &[u8]) -> bool {
    body.first().is_some_and(|first| first.is_ascii_alphanumeric() || b"%_".contains(first))
        && body.contains(&b'=')
}

/// The body's JSON document. GitHub and Slack can wrap it in a form with the one field `payload`.
pub(crate) fn document(body: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !is_form(body) {
        return Some(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).into());
    }
    if !body.starts_with(b"payload=") || body.contains(&b'&') {
        return None;
    }
    form_field(body, "payload").map(|text| text.into_owned().into_bytes().into())
}

/// The first value of a field in a form or a query.
pub(crate) fn form_field<'a>(form: &'a [u8], name: &str) -> Option<Cow<'a, str>> {
    form_urlencoded::parse(form).find_map(|(key, value)| (key == name).then_some(value))
}
