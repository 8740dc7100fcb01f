//! What a worker makes of a handler's reply, which no sender is waiting for.

use std::{panic::AssertUnwindSafe, pin::pin, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, Response, response::Parts};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::Instant;

use crate::{
    cause::Cause,
    layer::{Explanation, ResponseBody, grpc, response::LayerResponse},
    permanent::is_permanent,
    queue::{Failure, Retry, Verdict},
    scheme::Scheme,
    util::time::{retry_after, within},
};

/// How much of a reply is read, and for how long. Reading it to its end lets a handler that forwards
/// the event use its connection again.
const MAX_BYTES: usize = Scheme::MAX_INSPECTED_REPLY;
const MAX_WAIT: Duration = Duration::from_secs(1);

/// A handler's reply, with the start of its body.
pub(super) struct Reply {
    head: Parts,
    body: Vec<u8>,
    trailers: Option<HeaderMap>,
}

impl Reply {
    /// The handler has been judged by now, so a body that breaks off, stalls or panics changes nothing.
    pub(super) async fn read<B: Body<Data = Bytes>>(response: LayerResponse<B>) -> Self {
        let (head, body) = response.into_parts();
        let mut reply = Self { head, body: Vec::new(), trailers: None };
        let reading = async {
            let mut body = pin!(body);
            while reply.body.len() < MAX_BYTES {
                match body.frame().await.and_then(Result::ok).map(|frame| frame.into_data()) {
                    Some(Ok(data)) => reply
                        .body
                        .extend_from_slice(&data[..data.len().min(MAX_BYTES - reply.body.len())]),
                    Some(Err(frame)) => reply.trailers = frame.into_trailers().ok(),
                    None => break,
                }
            }
        };
        within(|| Instant::now() + MAX_WAIT, pin!(AssertUnwindSafe(reading).catch_unwind())).await;
        reply
    }

    pub(super) fn verdict_of_success(&self, scheme: &Scheme) -> Verdict {
        if !scheme.reply_is_a_call(&self.head.headers, &self.body) {
            return Verdict::Succeeded;
        }
        Verdict::Ineffective(Failure::new(format!(
            "the handler ran, and its reply is a call to {0}, which the inbox had already answered; \
             make that call through {0}'s API, or handle the event inline",
            scheme.name()
        )))
    }

    /// What a failing reply says, and when it asks to be retried.
    pub(super) fn failure(&self) -> Failure {
        let mut headers = self.head.headers.clone();
        headers.extend(self.trailers.clone().unwrap_or_default());
        let status = self.head.status.to_string();
        let (status, said) = match (grpc::status_of(&headers), self.head.extensions.get()) {
            (Some((code, message)), _) => (format!("gRPC status {code}"), message),
            (None, Some(Explanation(text))) => (status, text.clone()),
            (None, None) if grpc::is_grpc(&headers) => (status, String::new()),
            (None, None) => (status, String::from_utf8_lossy(&self.body).trim().into()),
        };
        // The cause comes first, so that a long reply does not push it out of the record.
        let quote = match self.head.extensions.get() {
            Some(Cause(cause)) if said.is_empty() => cause.clone(),
            Some(Cause(cause)) => format!("{cause}; the reply said: {said}"),
            None => said,
        };
        Failure::new(status).quoting(quote).retry(asked_retry(&headers))
    }

    /// The reply as middleware outside the layer gets it.
    pub(super) fn into_response<B>(self) -> LayerResponse<B> {
        Response::from_parts(
            self.head,
            ResponseBody::buffered(self.body, self.trailers.map(Box::new)),
        )
    }
}

fn asked_retry(headers: &HeaderMap) -> Retry {
    if is_permanent(headers) {
        return Retry::Never;
    }
    retry_after(headers).map_or(Retry::OnSchedule, Retry::After)
}
