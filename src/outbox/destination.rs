//! An endpoint that is ready to send to: signing one request, sending it, and judging the reply.

use std::{io, iter::successors, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri,
    header::{CONTENT_TYPE, USER_AGENT},
};
use http_body_util::Full;
use tokio::time::Instant;

use super::{
    attempt::Record,
    config::{Config, Rate},
    error::{Result, invalid, require},
    url::UrlPolicy,
};
use crate::{
    cause::Cause,
    client::{Client, Reply},
    queue::{AttemptOutcome, Kind},
    sign::Signer,
    util::{
        text::{first_characters, printable},
        time::retry_after,
    },
};

const AGENT: &str = concat!("tower-webhook/", env!("CARGO_PKG_VERSION"));
/// Carries the id under a scheme that has no header for it.
const WEBHOOK_ID: HeaderName = HeaderName::from_static("webhook-id");
/// Headers that frame a request or describe its body, and so are not the owner's to set.
const RESERVED: [&str; 12] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "webhook-id",
];
const MAX_HEADERS: usize = 32;
const MAX_HEADER_BYTES: usize = 16 << 10;
/// Characters of a reply, and of an error, that a record keeps.
const MAX_TEXT: usize = 1024;
/// The longest `Retry-After` that is honoured.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Destination {
    uri: Uri,
    headers: HeaderMap,
    signer: Signer,
    pub(super) concurrency: usize,
    pub(super) rate: Option<Rate>,
}

/// One message, as it is sent.
pub(super) struct Outgoing<'a> {
    pub(super) id: &'a str,
    pub(super) event_type: &'a str,
    pub(super) content_type: &'a str,
    pub(super) body: Bytes,
}

/// What came of one request.
pub(super) struct Sent {
    pub(super) answer: Answer,
    pub(super) record: Record,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    Accepted,
    /// The receiver works, and did not take this message.
    Rejected,
    /// The receiver wants no more messages.
    Gone,
    /// The receiver failed or could not be reached. It may have asked for a wait.
    Failed(Option<Duration>),
    TimedOut,
    /// This process had no socket to spare, so the receiver is not to blame.
    NoSocket,
}

impl Destination {
    /// Fails as `Invalid` if no request could be made of the settings.
    pub(super) fn new(config: &Config, signer: Signer, policy: &UrlPolicy) -> Result<Self> {
        let Config { settings, header_values, .. } = config;
        let bytes: usize = settings
            .header_names
            .iter()
            .zip(header_values)
            .map(|(name, value)| name.len() + value.len())
            .sum();
        require(
            header_values.len() <= MAX_HEADERS && bytes <= MAX_HEADER_BYTES,
            format_args!("an endpoint has up to {MAX_HEADERS} headers, of 16 KiB together"),
        )?;
        let mut headers = HeaderMap::from_iter([(USER_AGENT, HeaderValue::from_static(AGENT))]);
        for (name, value) in settings.header_names.iter().zip(header_values) {
            // A malformed name may be a whole line that was pasted, so it is not repeated.
            let name = HeaderName::try_from(name).map_err(|_| {
                invalid("a header's name is letters, digits and hyphens, with no colon")
            })?;
            let is_ours = signer.compiled.header_sets().any(|set| set.role_of(&name).is_some());
            require(
                !is_ours && !RESERVED.contains(&name.as_str()),
                format_args!("the header {name} is written by the outbox, and cannot be set"),
            )?;
            let mut value = HeaderValue::from_str(value).map_err(|_| {
                invalid(format_args!(
                    "the value of the header {name} has a line break or a control character"
                ))
            })?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let uri = policy.parse(&settings.url)?;
        Ok(Self { uri, headers, signer, concurrency: settings.concurrency, rate: settings.rate })
    }

    /// Signs the message with the present time, and sends it.
    pub(super) async fn send(
        &self,
        client: &Client<Full<Bytes>>,
        message: Outgoing<'_>,
        deadline: Instant,
    ) -> Sent {
        let exchanged = match self.request(message) {
            Ok(request) => {
                client.exchange(request.map(Full::new), deadline).await.map_err(unanswered)
            }
            Err(error) => Err((Answer::Rejected, format!("the message cannot be signed: {error}"))),
        };
        let (answer, error, status, reply) = match exchanged {
            Ok(reply) => {
                let (answer, error) = judge(&reply);
                (
                    answer,
                    error,
                    Some(reply.status.as_u16()),
                    Some(reply.text).filter(|text| !text.is_empty()),
                )
            }
            Err((answer, error)) => (answer, Some(error), None, None),
        };
        let kept = |text: String| first_characters(&printable(&text, MAX_TEXT), MAX_TEXT).into();
        let record = Record {
            url: Some(self.uri.to_string()),
            status,
            reply: reply.map(kept),
            error: error.map(kept),
        };
        Sent { answer, record }
    }

    fn request(
        &self,
        Outgoing { id, event_type, content_type, body }: Outgoing<'_>,
    ) -> Result<Request<Bytes>> {
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.uri.clone());
        *request.headers_mut() = self.headers.clone();
        let names = &self.signer.compiled.header_set;
        let values = [
            (Some(CONTENT_TYPE), content_type),
            (Some(names.id.clone().unwrap_or(WEBHOOK_ID)), id),
            (names.event_type().cloned(), event_type),
        ];
        for (name, value) in values {
            request.headers_mut().extend(name.zip(Some(value.try_into().map_err(invalid)?)));
        }
        self.signer.sign(&mut request).map_err(invalid)?;
        Ok(request)
    }
}

impl Answer {
    pub(super) fn outcome(self) -> AttemptOutcome {
        match self {
            Self::Accepted => AttemptOutcome::Succeeded,
            Self::TimedOut => AttemptOutcome::TimedOut,
            _ => AttemptOutcome::Failed,
        }
    }
}

/// What a reply means, and why it is a failure if it is one.
fn judge(Reply { status, headers, .. }: &Reply) -> (Answer, Option<String>) {
    let answer = match *status {
        status if status.is_success() => return (Answer::Accepted, None),
        StatusCode::GONE => Answer::Gone,
        StatusCode::BAD_REQUEST
        | StatusCode::CONFLICT
        | StatusCode::PAYLOAD_TOO_LARGE
        | StatusCode::UNSUPPORTED_MEDIA_TYPE
        | StatusCode::UNPROCESSABLE_ENTITY => Answer::Rejected,
        _ => Answer::Failed(retry_after(headers).map(|wait| wait.min(MAX_RETRY_AFTER))),
    };
    let note = if status.is_redirection() { ", and a redirect is not followed" } else { "" };
    (answer, Some(format!("the receiver answered {status}{note}")))
}

/// What an exchange that got no reply means, and its cause.
fn unanswered(error: io::Error) -> (Answer, String) {
    /// `ENFILE` and `EMFILE`, which have these numbers on every Unix.
    const OUT_OF_FILES: [i32; 2] = [23, 24];
    let Some(inner) = error.get_ref() else {
        return (Answer::TimedOut, Kind::Outbox.timed_out().into());
    };
    // The client's own words only say at which step it failed.
    let cause = inner.source().unwrap_or(inner);
    let mut codes = successors(Some(cause), |cause| cause.source())
        .filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    let is_ours = cfg!(unix) && codes.any(|code| OUT_OF_FILES.contains(&code));
    (if is_ours { Answer::NoSocket } else { Answer::Failed(None) }, Cause::of(cause).0)
}
