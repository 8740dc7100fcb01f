use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams, rejection::RawPathParamsRejection};
use futures_util::FutureExt;
use http::{HeaderName, request::Parts};

use super::LookupError;
use crate::{error::ConfigError, verify::without_repeats};

const MAX_TEXT: usize = 256;

type Select = dyn Fn(&Parts) -> Option<String> + Send + Sync;

/// Where a request names its tenant.
#[derive(Clone)]
pub(super) enum Selector {
    Path(String),
    Header(String),
    Custom(Arc<Select>),
}

impl Selector {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        match self {
            Self::Header(name) if HeaderName::try_from(name).is_err() => {
                Err(ConfigError::setting(format!("{name:?} is not a header name")))
            }
            Self::Path(name) if name.is_empty() || name.contains(['{', '}', '/']) => {
                Err(ConfigError::setting(
                    "give only the name of the tenant's path parameter, such as customer for /hooks/{customer}",
                ))
            }
            _ => Ok(()),
        }
    }

    /// The text to look up, unless it is one that no tenant can have.
    pub(super) fn read(&self, parts: &mut Parts) -> Result<Option<String>, LookupError> {
        let text = match self {
            Self::Path(name) => path_parameter(name, parts)?,
            Self::Header(name) => {
                let mut lines = parts
                    .headers
                    .get_all(name)
                    .iter()
                    .map(|line| without_repeats(line.as_bytes().trim_ascii()));
                let only = lines.next().filter(|first| lines.all(|line| line == *first));
                only.and_then(|value| String::from_utf8(value.into()).ok())
            }
            Self::Custom(select) => select(parts),
        };
        // Control characters are refused here. A NUL would make a database query fail, and the 503
        // would tell an unauthenticated client more than a 401 does.
        Ok(text.filter(|text| {
            (1..=MAX_TEXT).contains(&text.len()) && !text.contains(char::is_control)
        }))
    }
}

fn path_parameter(name: &str, parts: &mut Parts) -> Result<Option<String>, LookupError> {
    // The extractor only reads an extension, so its future is ready at once.
    let parameters = match RawPathParams::from_request_parts(parts, &()).now_or_never() {
        Some(Err(RawPathParamsRejection::InvalidUtf8InPathParam(_))) => return Ok(None),
        parameters => parameters.and_then(Result::ok),
    };
    let value = parameters
        .iter()
        .flatten()
        .find_map(|(key, value)| (key == name).then(|| value.to_owned()));
    let missing = || {
        LookupError::new(format!(
            "the route has no parameter {{{name}}}; put the layer on a route that has it"
        ))
    };
    value.map(Some).ok_or_else(missing)
}
