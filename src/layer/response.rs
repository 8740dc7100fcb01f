//! The answers that the layer gives in the handler's place, and its verdict on the handler's own.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{
        ALLOW, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, TRANSFER_ENCODING,
    },
};
use http_body::Body;

use super::{
    Outcome, OutcomeKind, ResponseBody, Unhandled,
    grpc::{self, Code},
};
use crate::{
    error::BoxError,
    permanent::is_permanent,
    refusal::{Refusal, RefusalKind},
    scheme::{Accepts, CompiledScheme, FailsWith},
    verify::Verified,
};

pub(super) type LayerResponse<B> = Response<ResponseBody<B>>;

/// The protocol that the request claims. That claim is unsigned, so it picks only the form of the layer's own answers.
#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Http,
    Grpc,
}

impl Protocol {
    pub(super) fn of(request: &HeaderMap) -> Self {
        if grpc::is_grpc(request) { Self::Grpc } else { Self::Http }
    }
}

pub(super) type DuplicateReply = dyn Fn(&Verified) -> Response<Bytes> + Send + Sync;

pub(super) struct Responder {
    pub(super) compiled: Arc<CompiledScheme>,
    /// One lease: by then, a claim that blocks the event now has been settled or has lapsed.
    pub(super) retry_after: Duration,
    pub(super) duplicate_reply: Option<Box<DuplicateReply>>,
}

impl Responder {
    pub(super) fn duplicate<B>(
        &self,
        protocol: Protocol,
        verified: Option<&Verified>,
    ) -> LayerResponse<B> {
        match (protocol, verified, &self.duplicate_reply) {
            (Protocol::Http, Some(verified), Some(reply)) => {
                reply(verified).map(|body| ResponseBody::buffered(body, None))
            }
            (_, Some(verified), _) if verified.reply_matters() => {
                self.unavailable(protocol, OutcomeKind::Duplicate)
            }
            _ => self.success(protocol),
        }
    }

    pub(super) fn unhandled<B>(&self, protocol: Protocol) -> LayerResponse<B> {
        let mut answer = self.success(protocol);
        // The mark stays on the answer, so that a second layer further out does not record the event.
        answer.extensions_mut().insert(Unhandled);
        answer
    }

    pub(super) fn failure<B>(&self, protocol: Protocol, outcome: &Outcome) -> LayerResponse<B> {
        let Some(kind) = outcome.refusal().map(Refusal::kind) else {
            return self.unavailable(protocol, outcome.kind());
        };
        let text = if self.compiled.scheme.explains_refusals { kind.text() } else { "" };
        let mut answer = with_text(protocol, refusal_status(kind), text);
        if kind == RefusalKind::WrongMethod {
            for method in
                self.compiled.scheme.methods.iter().flat_map(|method| method.as_str().parse())
            {
                answer.headers_mut().append(ALLOW, method);
            }
        }
        answer
    }

    pub(super) fn success<B>(&self, protocol: Protocol) -> LayerResponse<B> {
        if let Protocol::Grpc = protocol {
            return grpc::empty_success();
        }
        let mut answer = LayerResponse::default();
        *answer.status_mut() = self.compiled.scheme.success;
        answer
    }

    /// Changes an answer, the layer's or the handler's, so that this sender takes it as it is meant.
    pub(super) fn adapt<B>(&self, answer: &mut LayerResponse<B>, outcome: &Outcome) {
        let scheme = &self.compiled.scheme;
        if !scheme.allows_retry_after {
            answer.headers_mut().remove(RETRY_AFTER);
        }
        let needs_5xx = scheme.fails_with == FailsWith::ServerError;
        let is_broken_upload = || {
            let kind = outcome.refusal().map(Refusal::kind);
            matches!(kind, Some(RefusalKind::BodyTimedOut | RefusalKind::BodyBroken))
        };
        let status = match outcome.kind() {
            OutcomeKind::Handled | OutcomeKind::Duplicate
                if scheme.accepts == Accepts::OneStatus && answer.status().is_success() =>
            {
                scheme.success
            }
            OutcomeKind::HandlerFailed
                if needs_5xx
                    && !answer.status().is_server_error()
                    && !is_permanent(answer.headers()) =>
            {
                StatusCode::INTERNAL_SERVER_ERROR
            }
            OutcomeKind::Refused if needs_5xx && is_broken_upload() => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => return,
        };
        // gRPC has a status of its own, inside an HTTP 200.
        if status == answer.status()
            || grpc::is_grpc(answer.headers())
            || grpc::is_web(answer.headers())
        {
            return;
        }
        *answer.status_mut() = status;
        if status == StatusCode::NO_CONTENT {
            *answer.body_mut() = ResponseBody::default();
            for name in [CONTENT_LENGTH, CONTENT_ENCODING, TRANSFER_ENCODING] {
                answer.headers_mut().remove(name);
            }
        }
    }

    /// Asks the sender to try again. It is a 503, because some senders drop the event on a 4xx.
    ///
    /// Only an event that is still claimed gets a `Retry-After`. Nobody knows when any other cause
    /// will pass: a long delay would hold the event up, and a short one would use up the sender's
    /// attempts faster than its own back-off does.
    fn unavailable<B>(&self, protocol: Protocol, kind: OutcomeKind) -> LayerResponse<B> {
        let mut answer =
            with_text(protocol, (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable), kind.text());
        if matches!(kind, OutcomeKind::InFlight | OutcomeKind::HandlerTimedOut) {
            answer.headers_mut().insert(RETRY_AFTER, self.retry_after.as_secs().into());
        }
        answer
    }
}

fn with_text<B>(
    protocol: Protocol,
    (status, code): (StatusCode, Code),
    text: &'static str,
) -> LayerResponse<B> {
    if let Protocol::Grpc = protocol {
        return grpc::failure(code, text);
    }
    let mut answer = Response::new(ResponseBody::buffered(text, None));
    *answer.status_mut() = status;
    answer
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    answer
}

fn refusal_status(kind: RefusalKind) -> (StatusCode, Code) {
    match kind {
        RefusalKind::BodyTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted),
        RefusalKind::BodyTimedOut => (StatusCode::REQUEST_TIMEOUT, Code::DeadlineExceeded),
        RefusalKind::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, Code::Internal),
        RefusalKind::BodyBroken | RefusalKind::MalformedChallenge => {
            (StatusCode::BAD_REQUEST, Code::Internal)
        }
        RefusalKind::MissingHeader
        | RefusalKind::MalformedHeader
        | RefusalKind::MalformedTimestamp
        | RefusalKind::Stale
        | RefusalKind::FromTheFuture
        | RefusalKind::UnknownTenant
        | RefusalKind::VerifyTokenUnset
        | RefusalKind::VerifyTokenMismatch
        | RefusalKind::MalformedBody
        | RefusalKind::OtherReceiver
        | RefusalKind::UntrustedKey
        | RefusalKind::IncompleteSignature
        | RefusalKind::ReusedSignature
        | RefusalKind::NeedsAsync
        | RefusalKind::SignatureMismatch => (StatusCode::UNAUTHORIZED, Code::Unauthenticated),
    }
}

/// Gives the handler's reply back as `Ok` if it reports success. The request is not consulted, since
/// its unsigned headers could otherwise change the verdict.
pub(super) async fn judge<B>(reply: Response<B>) -> Result<LayerResponse<B>, LayerResponse<B>>
where
    B: Body<Data = Bytes, Error: Into<BoxError>>,
{
    let succeeded = match grpc::succeeded(reply.headers()) {
        _ if !reply.status().is_success() => false,
        Some(succeeded) => succeeded,
        // This future is boxed so that its state does not enlarge that of every plain request.
        None if grpc::is_grpc(reply.headers()) || grpc::is_web(reply.headers()) => {
            return Box::pin(grpc::judge_by_trailers(reply)).await;
        }
        None => true,
    };
    let answer = reply.map(ResponseBody::streamed);
    if succeeded { Ok(answer) } else { Err(answer) }
}
