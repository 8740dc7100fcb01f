//! One whole exchange under one deadline, and what is kept of its reply.

use std::{io, time::Duration};

use http::{HeaderMap, HeaderValue, Request, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::Client;
use crate::error::BoxError;

/// How much of a reply's body is read, and for how long. The status has decided by then, so a body that
/// is longer or slower only costs its connection.
const MAX_BYTES: usize = 16 << 10;
const MAX_WAIT: Duration = Duration::from_secs(1);
/// A shorter word of a secret header is too likely to stand in a reply by chance.
const MIN_SECRET: usize = 8;

/// A response with the start of its body.
#[derive(Debug)]
pub struct Reply {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    /// The start of the body, less any sensitive header of the request that it repeats.
    pub text: String,
}

impl<B: Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static> Client<B> {
    /// Sends a request and reads its reply. If no head has come by the deadline, which covers the look-up
    /// and the connection too, the error is of the kind `TimedOut`.
    pub async fn exchange(&self, request: Request<B>, deadline: Instant) -> io::Result<Reply> {
        let sensitive = request.headers().values().filter(|value| value.is_sensitive());
        let sensitive = Vec::from_iter(sensitive.cloned());
        let response = timeout_at(deadline, self.request(request)).await?;
        let (head, mut body) = response.map_err(io::Error::other)?.into_parts();
        let mut bytes = Vec::new();
        let reading = async {
            while bytes.len() < MAX_BYTES
                && let Some(Ok(frame)) = body.frame().await
            {
                let data = frame.into_data().unwrap_or_default();
                bytes.extend_from_slice(&data[..data.len().min(MAX_BYTES - bytes.len())]);
            }
        };
        let _ = timeout_at(deadline.min(Instant::now() + MAX_WAIT), reading).await;
        let text = sensitive.iter().fold(String::from_utf8_lossy(&bytes).into_owned(), without);
        Ok(Reply { status: head.status, headers: head.headers, text: text.trim().into() })
    }
}

/// Cuts a header's value out of a text, and also its long words, such as the token after `Bearer`.
fn without(text: String, secret: &HeaderValue) -> String {
    let secret = String::from_utf8_lossy(secret.as_bytes());
    let words = secret.split(' ').filter(|word| word.len() >= MIN_SECRET);
    let pieces = [&*secret].into_iter().filter(|whole| whole.len() >= MIN_SECRET / 2).chain(words);
    pieces.fold(
        text,
        |text, piece| if text.contains(piece) { text.replace(piece, "…") } else { text },
    )
}
