use std::{error::Error, fmt};

use axum::response::{IntoResponse, Response};
use http::StatusCode;

/// Why a handler could not be given its event.
///
/// The fault is the receiver's, so it is logged and answered with 500, and the event can run again.
#[derive(Debug)]
pub struct ExtractRejection(pub(super) Cause);

#[derive(Debug)]
pub(super) enum Cause {
    LayerMissing,
    NoType,
    Unfit { type_name: &'static str, path: String, problem: String },
}

impl ExtractRejection {
    /// The fixed text that the sender is told.
    fn text(&self) -> &'static str {
        match self.0 {
            Cause::LayerMissing => "this route is not behind a WebhookLayer",
            Cause::NoType => "the event has no type where the scheme looks for one",
            Cause::Unfit { .. } => "the event does not fit the handler's type",
        }
    }
}

impl IntoResponse for ExtractRejection {
    fn into_response(self) -> Response {
        tracing::error!(target: "tower_webhook", "{self}");
        (StatusCode::INTERNAL_SERVER_ERROR, self.text()).into_response()
    }
}

impl fmt::Display for ExtractRejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())?;
        match &self.0 {
            Cause::Unfit { type_name, path, problem } => {
                write!(f, " {type_name}, at `{path}`: {problem}")
            }
            Cause::NoType => {
                f.write_str("; set Scheme::event_type, or give the Dispatch a fallback")
            }
            Cause::LayerMissing => Ok(()),
        }
    }
}

impl Error for ExtractRejection {}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
impl IntoResponse for crate::dedup::TransactionError {
    fn into_response(self) -> Response {
        // A database's own message can quote a value from the body.
        let refused = match &self {
            Self::Database(error) => error.as_database_error(),
            _ => None,
        };
        match refused {
            Some(error) => {
                let (code, kind, constraint) = (error.code(), error.kind(), error.constraint());
                tracing::error!(target: "tower_webhook", code = code.as_deref(), ?kind, constraint, "the database refused a transaction");
            }
            None => tracing::error!(target: "tower_webhook", "a transaction failed: {self}"),
        }
        (StatusCode::SERVICE_UNAVAILABLE, "a transaction failed").into_response()
    }
}
