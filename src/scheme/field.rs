use std::{borrow::Cow, fmt};

use super::format::Text;
use crate::payload::{self, json};

/// Where a request carries a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub(crate) place: Place,
    required: Option<Text>,
    excluded: Option<Text>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Place {
    Header(Text),
    Entry(Text),
    Query(Text),
    Form(Text),
    Json(Text),
    EmptyList(Text),
    KeyBeside(Text),
    /// Wherever the scheme's protocol finds it. It is then kept as a header's value is.
    Found,
}

impl Field {
    /// A header of its own.
    pub fn header(name: impl Into<Cow<'static, str>>) -> Self {
        Place::Header(name.into()).into_field()
    }

    /// The entry of the signature header that starts with `prefix`, such as `t=`. For a timestamp.
    pub fn signature_entry(prefix: impl Into<Cow<'static, str>>) -> Self {
        Place::Entry(prefix.into()).into_field()
    }

    /// A parameter of the query. For an unsigned handshake.
    pub fn query(name: impl Into<Cow<'static, str>>) -> Self {
        Place::Query(name.into()).into_field()
    }

    /// A field of a form body.
    pub fn form(name: impl Into<Cow<'static, str>>) -> Self {
        Place::Form(name.into()).into_field()
    }

    /// A string or number in a JSON body, at a path of keys and list indexes, such as `id`,
    /// `event.id` or `items.0.id`.
    ///
    /// The JSON may also be the one field, named `payload`, of a form.
    pub fn json(path: impl Into<Cow<'static, str>>) -> Self {
        Place::Json(path.into()).into_field()
    }

    /// A field that is there only if the JSON list at `path` is empty. For a handshake.
    pub fn empty_json_list(path: impl Into<Cow<'static, str>>) -> Self {
        Place::EmptyList(path.into()).into_field()
    }

    /// The name of the first top-level JSON key other than `known`.
    pub fn json_key_beside(known: impl Into<Cow<'static, str>>) -> Self {
        Place::KeyBeside(known.into()).into_field()
    }

    pub(super) fn found() -> Self {
        Place::Found.into_field()
    }

    /// Counts the field as there only if it has this value.
    #[must_use]
    pub fn equal_to(self, value: impl Into<Cow<'static, str>>) -> Self {
        Self { required: Some(value.into()), ..self }
    }

    /// Counts the field as there only if it has another value than this.
    #[must_use]
    pub fn other_than(self, value: impl Into<Cow<'static, str>>) -> Self {
        Self { excluded: Some(value.into()), ..self }
    }

    /// The field's value, given that of its header if it is one.
    pub(crate) fn read<'a>(
        &self,
        header: Option<&'a str>,
        query: &'a str,
        body: &'a [u8],
    ) -> Option<Cow<'a, str>> {
        let value = self.place.read(header, query, body)?;
        let counts =
            self.required.as_ref().map_or(!value.is_empty(), |required| *required == value);
        (counts && self.excluded.as_deref() != Some(&value)).then_some(value)
    }

    /// Whether the field counts as present whatever its value is.
    #[cfg(feature = "testing")]
    pub(crate) fn is_unconditional(&self) -> bool {
        self.required.is_none() && self.excluded.is_none()
    }

    /// Whether this is a JSON path that may lead through a list.
    pub(crate) fn has_index(&self) -> bool {
        let path = self.place.json_path();
        path.is_some_and(|path| path.split('.').any(|step| json::index(step).is_some()))
    }

    pub(crate) fn is_in(&self, body: &[u8]) -> bool {
        // Searching for a word is many times quicker than walking the JSON to find it absent.
        let last_key = match &self.place {
            Place::Json(path) => path.rsplit('.').find(|step| json::index(step).is_none()),
            _ => None,
        };
        let word = self.required.as_deref().or(last_key).filter(|word| {
            word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
        });
        let may_have_an_empty_list = || {
            payload::is_form(body)
                || memchr::memchr_iter(b']', body)
                    .any(|end| body[..end].trim_ascii_end().ends_with(b"["))
        };
        let has = |text: &str| memchr::memmem::find(body, text.as_bytes()).is_some();
        // A body with escapes, in JSON or in a form, could spell the word another way.
        word.is_none_or(|word| has(word) || has("\\u00") || payload::is_form(body))
            && (!matches!(self.place, Place::EmptyList(_)) || may_have_an_empty_list())
            && self.read(None, "", body).is_some()
    }
}

impl Place {
    pub(crate) fn read<'a>(
        &self,
        header: Option<&'a str>,
        query: &'a str,
        body: &'a [u8],
    ) -> Option<Cow<'a, str>> {
        Some(match self {
            Self::Header(_) | Self::Entry(_) | Self::Found => header?.into(),
            Self::Query(name) => payload::form_field(query.as_bytes(), name)?,
            Self::Form(name) => {
                payload::form_field(Some(body).filter(|body| payload::is_form(body))?, name)?
            }
            Self::Json(path) => match payload::document(body)? {
                Cow::Borrowed(document) => json::text_at(document, path)?,
                Cow::Owned(document) => json::text_at(&document, path)?.into_owned().into(),
            },
            Self::EmptyList(path) => {
                json::is_empty_list_at(&payload::document(body)?, path).then_some("[]")?.into()
            }
            Self::KeyBeside(known) => json::key_beside(&payload::document(body)?, known)?.into(),
        })
    }

    pub(crate) fn is_body(&self) -> bool {
        !matches!(self, Self::Header(_) | Self::Entry(_) | Self::Query(_) | Self::Found)
    }

    pub(crate) fn header_name(&self) -> Option<&str> {
        match self {
            Self::Header(name) => Some(name),
            _ => None,
        }
    }

    pub(super) fn json_path(&self) -> Option<&str> {
        match self {
            Self::Json(path) | Self::EmptyList(path) => Some(path),
            _ => None,
        }
    }

    fn into_field(self) -> Field {
        Field { place: self, required: None, excluded: None }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = match self {
            Self::Found => return f.write_str("what was verified"),
            Self::Header(name) => ("the header", name),
            Self::Entry(prefix) => ("the signature entry", prefix),
            Self::Query(name) => ("the query parameter", name),
            Self::Form(name) => ("the form field", name),
            Self::Json(path) | Self::EmptyList(path) => ("the JSON field", path),
            Self::KeyBeside(known) => ("the JSON key beside", known),
        };
        write!(f, "{kind} `{name}`")
    }
}
