//! A handler's private account of a failure, for the attempt's record.

use std::{convert::Infallible, error::Error, fmt, iter::successors};

use axum::response::{IntoResponse, IntoResponseParts, Response, ResponseParts};
use http::StatusCode;

/// Errors that are read from one chain. The bound also ends a chain that is a cycle.
const MAX_CHAIN: usize = 32;

/// Why a handler failed, for the operator and not for the sender.
///
/// Attach it to a failing reply. In the [inbox](crate::manual::inbox), a worker stores it as the
/// error of the attempt and of the dead letter. Inline, and on a success, it is ignored. It never
/// reaches the reply's body or headers or the log, and `Debug` does not print it.
///
/// In axum it is a part of a response, or by itself an empty 500:
///
/// ```
/// use axum::response::IntoResponse;
/// use tower_webhook::{Cause, Permanent};
///
/// # async fn book() -> anyhow::Result<()> { Ok(()) }
/// async fn paid() -> Result<(), Cause> {
///     book().await.map_err(Cause::new)
/// }
///
/// async fn refunded() -> impl IntoResponse {
///     (Cause::new("account 4242 was closed in May"), Permanent("no such account"))
/// }
/// ```
///
/// In any other service, it is an extension of the response. tonic puts a handler's `Status` among
/// those, so a layer inside the `WebhookLayer` can pass its source on:
///
/// ```
/// use std::error::Error;
/// use tower_webhook::Cause;
///
/// fn with_cause<B>(mut reply: http::Response<B>) -> http::Response<B> {
///     let status = reply.extensions().get::<tonic::Status>();
///     if let Some(cause) = status.and_then(Error::source).map(Cause::of) {
///         reply.extensions_mut().insert(cause);
///     }
///     reply
/// }
///
/// let layer = tower::util::MapResponseLayer::new(with_cause::<tonic::body::Body>);
/// ```
#[derive(Clone)]
#[must_use = "a cause does nothing until it is attached to a reply"]
#[cfg_attr(
    not(any(feature = "fetch", feature = "postgres", feature = "sqlite")),
    expect(dead_code)
)]
pub struct Cause(pub(crate) String);

impl Cause {
    /// The cause for some text, or for an error and its sources. It takes an `anyhow::Error` too.
    pub fn new<'a>(error: impl Into<Box<dyn Error + Send + Sync + 'a>>) -> Self {
        Self::of(&*error.into())
    }

    /// As [`new`](Self::new), for an error that is borrowed or is not `Send`. For a
    /// `Box<dyn Error>`, write `Cause::of(&*error)`.
    pub fn of(error: &dyn Error) -> Self {
        let mut text = error.to_string();
        for source in successors(error.source(), |&error| error.source()).take(MAX_CHAIN) {
            let message = format!(": {source}");
            // Many errors print their source themselves, and the record has little room.
            if !text.ends_with(&message) {
                text.push_str(&message);
            }
        }
        Self(text)
    }
}

impl IntoResponseParts for Cause {
    type Error = Infallible;

    fn into_response_parts(self, mut parts: ResponseParts) -> Result<ResponseParts, Infallible> {
        parts.extensions_mut().insert(self);
        Ok(parts)
    }
}

impl IntoResponse for Cause {
    fn into_response(self) -> Response {
        (self, StatusCode::INTERNAL_SERVER_ERROR).into_response()
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cause").finish_non_exhaustive()
    }
}
