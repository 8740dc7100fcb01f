//! The bytes that a signature covers.

use http::{HeaderMap, header::CONTENT_TYPE};
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};

use super::Part;
use crate::payload;

pub(crate) const FORM: &str = "application/x-www-form-urlencoded";

/// The most fields in a signed form. They are sorted before the signature is checked, which takes
/// more than linear time. Twilio sends a few dozen.
const MAX_FORM_FIELDS: usize = 10_000;

/// The signed content of one request.
#[derive(Default, Clone, Copy)]
pub(crate) struct Content<'a> {
    pub(crate) parts: &'a [Part],
    pub(crate) id: &'a str,
    pub(crate) timestamp: &'a [u8],
    pub(crate) body: &'a [u8],
    pub(crate) method: &'a str,
    pub(crate) url: &'a str,
    /// The text that a part makes of a form body, if there is such a part.
    pub(crate) form: Option<&'a str>,
}

impl<'a> Content<'a> {
    /// Exactly these bytes.
    pub(crate) fn of(message: &'a [u8]) -> Self {
        Self { parts: &[Part::Body], body: message, ..Self::default() }
    }

    /// The signed bytes in one piece, for a library that takes no other.
    #[cfg(feature = "rsa")]
    pub(crate) fn joined(&self) -> std::borrow::Cow<'a, [u8]> {
        match self.parts {
            [Part::Body] => self.body.into(),
            _ => Vec::from_iter(self.pieces()).concat().into(),
        }
    }

    /// Whether bytes may have moved between the URL and a JSON body beside it.
    pub(crate) fn could_have_moved(&self) -> bool {
        let opens_as_json =
            matches!(self.body, [] | [b'{', ..] | [b'[', b'{' | b' ' | b'\r' | b'\n', ..] | b"[]");
        // An empty list is the one body that fits in a URL whole and has no brace.
        let url_holds_json = self.url.contains('{')
            || self.url.ends_with('[')
            || (self.body.is_empty() && self.url.ends_with("[]"));
        let is_one_object = || {
            self.body.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(self.body).is_ok()
        };
        (self.parts.contains(&Part::JsonBody) && (!opens_as_json || url_holds_json))
            || (self.parts.contains(&Part::JsonObject) && !is_one_object())
    }

    /// The signed bytes, in pieces so that the body is not copied.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.parts.iter().map(|part| match part {
            Part::Text(text) => text.as_bytes(),
            Part::Id => self.id.as_bytes(),
            Part::Timestamp => self.timestamp,
            Part::Body | Part::JsonBody | Part::JsonObject => self.body,
            Part::Payload => self.form.map_or(self.body, str::as_bytes),
            Part::Method => self.method.as_bytes(),
            Part::Url(_) => self.url.as_bytes(),
            Part::SortedForm(_) | Part::SortedFields => self.form.unwrap_or_default().as_bytes(),
        })
    }
}

/// The text of [`Part::Payload`] for a form that has no other field.
pub(crate) fn form_payload(body: &[u8]) -> Option<String> {
    let document = payload::document(body).filter(|_| payload::is_form(body))?;
    // Decoding replaces bytes that are not UTF-8, so a form with such bytes would not be the one signed.
    let is_text = percent_encoding::percent_decode(body).decode_utf8().is_ok();
    String::from_utf8(document.into_owned()).ok().filter(|_| is_text)
}

/// The text of [`Part::SortedForm`], or `None` if neither it nor the URL would cover the body.
pub(crate) fn sorted_form(
    digest_parameter: Option<&str>,
    query: &str,
    headers: &HeaderMap,
    body: &[u8],
) -> Option<String> {
    // The digest counts only as the last parameter. Anywhere else, it could be the text of a signed
    // form that was shifted into the URL.
    let last_parameter = query.rsplit('&').next().unwrap_or_default();
    if let Some(digest) =
        digest_parameter.and_then(|name| payload::form_field(last_parameter.as_bytes(), name))
    {
        return digest
            .eq_ignore_ascii_case(&const_hex::encode(Sha256::digest(body)))
            .then(String::new);
    }
    let is_form = is_labelled_form(headers) && payload::is_form(body);
    if !is_form && !body.is_empty() {
        return None;
    }
    let mut fields: Vec<_> = form_urlencoded::parse(body).take(MAX_FORM_FIELDS + 1).collect();
    if fields.len() > MAX_FORM_FIELDS {
        return None;
    }
    fields.sort_unstable();
    fields.dedup();
    let mut text = String::with_capacity(body.len());
    text.extend(fields.iter().flat_map(|(name, value)| [&**name, &**value]));
    Some(text)
}

pub(crate) fn is_labelled_form(headers: &HeaderMap) -> bool {
    is_labelled(headers, FORM)
}

/// Whether `Content-Type` names this media type, whatever parameters follow it.
pub(super) fn is_labelled(headers: &HeaderMap, media_type: &str) -> bool {
    let label = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().split(|byte| *byte == b';').next());
    label.is_some_and(|name| name.trim_ascii().eq_ignore_ascii_case(media_type.as_bytes()))
}
