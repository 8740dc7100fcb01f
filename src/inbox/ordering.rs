//! Reads the ordering key of a verified delivery.

use std::borrow::Cow;

use http::{HeaderName, request::Parts};

use crate::{
    error::ConfigError,
    scheme::{Field, Place, is_foreign_path},
    util::route::original_uri,
    verify::Verified,
};

type OrderFn = dyn Fn(&Verified) -> Option<String> + Send + Sync;

pub(crate) enum OrderBy {
    Field(Field),
    Function(Box<OrderFn>),
}

impl OrderBy {
    /// Refuses a field that could never be found, since every event would then run unordered.
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let Self::Field(Field { place, .. }) = self else { return Ok(()) };
        let problem = match place {
            Place::Entry(_) => "it must be in a header, the query or the body",
            Place::Header(name) if HeaderName::try_from(&**name).is_err() => {
                "that is not a header's name"
            }
            Place::Json(path) if is_foreign_path(path) || path.trim() != path => {
                "a JSON path must be keys and list indexes with dots between them, such as items.0.id"
            }
            _ => return Ok(()),
        };
        Err(ConfigError::setting(format!("events cannot be ordered by {place}: {problem}")))
    }

    /// The delivery's ordering key. An empty one counts as none.
    pub(super) fn key(&self, parts: &Parts, verified: &Verified) -> Option<String> {
        let key = match self {
            Self::Function(function) => function(verified),
            Self::Field(field) => {
                let header = match &field.place {
                    Place::Header(name) => parts.headers.get(&**name),
                    _ => None,
                };
                let header = header.map(|value| String::from_utf8_lossy(value.as_bytes()));
                let query = original_uri(parts).query().unwrap_or_default();
                field
                    .read(header.as_deref().map(str::trim), query, verified.body())
                    .map(Cow::into_owned)
            }
        };
        key.filter(|key| !key.is_empty())
    }
}
