use std::{fmt::Display, ops::Deref};

use axum::extract::FromRequestParts;
use http::request::Parts;
use serde::de::DeserializeOwned;

use super::{Cause, ExtractRejection, verified};
use crate::{payload, util::text::printable, verify::Verified};

/// Extracts the verified body as a `T`, from JSON or from a form. Unknown fields are ignored.
///
/// A body that does not fit `T` gets 500, so that the sender retries once `T` is mended. The log
/// has the field's path and what was expected there, and never the value.
///
/// ```
/// use tower_webhook::Event;
///
/// #[derive(serde::Deserialize)]
/// struct Invoice {
///     amount: u64,
/// }
///
/// async fn paid(Event(invoice): Event<Invoice>) {
///     println!("{} cents", invoice.amount);
/// }
/// # let _: axum::routing::MethodRouter = axum::routing::post(paid);
/// ```
#[derive(Debug, Clone)]
pub struct Event<T>(pub T);

impl<T: DeserializeOwned> Event<T> {
    /// Does the same outside axum.
    ///
    /// # Errors
    ///
    /// If the body does not fit `T`.
    pub fn parse(verified: &Verified) -> Result<Self, ExtractRejection> {
        let body = &verified.payload();
        let parsed = match payload::document(body) {
            // Tracking the path slows parsing, so it is done only to explain a failure.
            Some(json) => serde_json::from_slice(&json).map_err(|error| {
                let tracked = serde_path_to_error::deserialize::<_, T>(
                    &mut serde_json::Deserializer::from_slice(&json),
                );
                let path =
                    tracked.err().map_or_else(|| ".".into(), |error| error.path().to_string());
                (
                    path,
                    if error.is_data() {
                        problem(&error)
                    } else {
                        format!("the body is not JSON: {error}")
                    },
                )
            }),
            None => serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(
                form_urlencoded::parse(body),
            ))
            .map_err(|error| (error.path().to_string(), problem(error.inner()))),
        };
        parsed.map(Self).map_err(|(path, problem)| {
            ExtractRejection(Cause::Unfit {
                type_name: std::any::type_name::<T>(),
                path: printable(&path, 256),
                problem,
            })
        })
    }
}

/// The part of serde's message that speaks of the type. The rest quotes the body.
fn problem(error: &impl Display) -> String {
    let message = error.to_string();
    let of_the_type = [
        "invalid type: ",
        "invalid value: ",
        "invalid length ",
        "unknown variant ",
        "unknown field ",
    ];
    match message.rsplit_once(", expected ") {
        _ if message.starts_with("missing field `") || message.starts_with("duplicate field `") => {
            message
        }
        Some((_, expected)) if of_the_type.iter().any(|start| message.starts_with(start)) => {
            format!("expected {}", printable(expected, 256))
        }
        _ => "the value was not accepted".into(),
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Event<T> {
    type Rejection = ExtractRejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ExtractRejection> {
        Self::parse(verified(&parts.extensions)?)
    }
}

impl<T> Deref for Event<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
