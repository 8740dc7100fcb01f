use std::{borrow::Cow, time::Duration};

use http::{Method, StatusCode};

use super::{
    Accepts, Coverage, FailsWith, Field, Handshake, KeysFrom, Place, Protocol, Receiver,
    ReplyMatters,
    format::{Algorithm, Encoding, KeyFormat, Part, SignatureFormat, Text, TimeFormat},
};
use crate::secret::Secret;

/// What a sender signs, where it puts the signature and the id, and how long it retries.
///
/// A scheme is checked when a verifier, signer or layer is built from it.
///
/// ```
/// use tower_webhook::Verifier;
/// use tower_webhook::scheme::{Algorithm, Encoding, Field, Part, Scheme, TimeFormat};
///
/// // Acme-Signature: t=1798761600,v1=5257a869…
/// let acme = Scheme::new("acme", "Acme-Signature")
///     .signature(Algorithm::HmacSha256, "v1=", Encoding::Hex)
///     .timestamp(Field::signature_entry("t="), TimeFormat::Seconds)
///     .signs([Part::Timestamp, Part::Text("."), Part::Body])
///     .id(Field::json("event.id"));
/// Verifier::new(acme, ["a shared secret"])?;
/// # Ok::<(), tower_webhook::ConfigError>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Scheme {
    pub(crate) name: Text,
    pub(crate) protocol: Protocol,
    pub(crate) receiver: Receiver,
    /// Empty if the signature is not in a header.
    pub(crate) signature_header: Text,
    /// How the names of further headers with signatures begin.
    pub(crate) more_signature_headers: Option<Text>,
    pub(crate) signatures: Vec<SignatureFormat>,
    pub(crate) separator: Option<char>,
    pub(crate) key_format: KeyFormat,
    pub(crate) content: Vec<Part>,
    pub(crate) timestamp: Option<(Place, TimeFormat)>,
    pub(crate) id: Option<Field>,
    pub(crate) id_names: IdNames,
    pub(crate) without_id: WithoutId,
    pub(crate) event_type: Vec<Field>,
    pub(crate) action: Option<Field>,
    pub(crate) handshakes: Vec<Handshake>,
    pub(crate) methods: Vec<Method>,
    pub(crate) success: StatusCode,
    pub(crate) accepts: Accepts,
    pub(crate) fails_with: FailsWith,
    pub(crate) reply_matters: ReplyMatters,
    /// The field of a reply that makes it a call to the sender's API.
    pub(crate) call_field: Option<Text>,
    pub(crate) allows_retry_after: bool,
    pub(crate) retries: bool,
    pub(crate) explains_refusals: bool,
    pub(crate) public_origin: Option<String>,
    pub(crate) stripped_prefix: String,
    pub(crate) verify_token: Option<Secret>,
    pub(crate) renamings: Vec<(Text, Text)>,
    pub(crate) tolerance: Duration,
    pub(crate) retention: Duration,
    pub(crate) body_limit: usize,
}

/// What the sender's id is known to name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IdNames {
    OneEvent,
    /// Perhaps an order or a user, which many events share.
    Anything,
}

/// What tells a delivery that has no id from other events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WithoutId {
    /// Different events can have equal bodies, so only an exact replay is a duplicate.
    TimeAndBody,
    Body,
}

impl Scheme {
    pub(crate) const DEFAULT_TOLERANCE: Duration = Duration::from_secs(300);
    pub(crate) const DEFAULT_RETENTION: Duration = Duration::from_secs(4 * 24 * 3600);

    /// Starts a scheme that signs the body alone, with the secret's text as the key.
    ///
    /// It needs at least one [`signature`](Self::signature).
    pub fn new(
        name: impl Into<Cow<'static, str>>,
        signature_header: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            name: name.into(),
            protocol: Protocol::Template,
            receiver: Receiver::default(),
            signature_header: signature_header.into(),
            more_signature_headers: None,
            signatures: Vec::new(),
            separator: None,
            key_format: KeyFormat::Text,
            content: vec![Part::Body],
            timestamp: None,
            id: None,
            id_names: IdNames::OneEvent,
            without_id: WithoutId::TimeAndBody,
            event_type: Vec::new(),
            action: None,
            handshakes: Vec::new(),
            methods: vec![Method::POST],
            success: StatusCode::OK,
            accepts: Accepts::Any2xx,
            fails_with: FailsWith::AnyStatus,
            reply_matters: ReplyMatters::With(Vec::new()),
            call_field: None,
            allows_retry_after: true,
            retries: true,
            explains_refusals: true,
            public_origin: None,
            stripped_prefix: String::new(),
            verify_token: None,
            renamings: Vec::new(),
            tolerance: Self::DEFAULT_TOLERANCE,
            retention: Self::DEFAULT_RETENTION,
            body_limit: 4 << 20,
        }
    }

    pub(super) fn of_protocol(
        name: impl Into<Text>,
        signature_header: &'static str,
        protocol: Protocol,
    ) -> Self {
        Self { protocol, ..Self::new(name, signature_header) }
    }

    /// Says that the protocol finds a signed time.
    pub(super) fn timed(self) -> Self {
        self.timestamp(Field::found(), TimeFormat::Seconds)
    }

    /// The scheme's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the signature covers the URL, so that a receiver needs a
    /// [`public_origin`](Self::public_origin).
    pub fn signs_url(&self) -> bool {
        self.url_form().is_some()
    }

    /// How much of a delivery's body the signature vouches for.
    pub fn coverage(&self) -> Coverage {
        match &self.protocol {
            Protocol::Custom(coverage, _) => *coverage,
            Protocol::Adyen | Protocol::AppStore | Protocol::MercadoPago | Protocol::Sns => {
                Coverage::Fields
            }
            Protocol::PayPal => Coverage::Checksum,
            Protocol::Graph | Protocol::Mailgun => Coverage::Nothing,
            Protocol::Jwt(jwt) if jwt.body_hash.is_none() => Coverage::Nothing,
            Protocol::Template if self.sends_token() => Coverage::Nothing,
            Protocol::Template | Protocol::Jwt(_) | Protocol::Rfc9421 => Coverage::Body,
        }
    }

    /// Whether deliveries are checked against secrets or keys that the receiver is given. If not, the
    /// keys are fetched or come with the request, or a [`Check`](super::Check) has its own.
    pub fn uses_secrets(&self) -> bool {
        self.protocol.keys() == KeysFrom::Secrets
    }

    /// Accepts signatures that follow `prefix`, which may be empty.
    ///
    /// The header may list several, separated by spaces, commas or semicolons. Entries with another
    /// prefix are ignored. Secrets serve the first algorithm added, except that `whpk_` and
    /// `whsk_` keys serve Ed25519.
    pub fn signature(
        mut self,
        algorithm: Algorithm,
        prefix: impl Into<Cow<'static, str>>,
        encoding: Encoding,
    ) -> Self {
        self.signatures.push(SignatureFormat { algorithm, prefix: prefix.into(), encoding });
        self
    }

    /// Has a [`Signer`](crate::Signer) list a signature for every secret, with `separator` between them.
    ///
    /// Without it, only the first live secret signs.
    pub fn separator(mut self, separator: char) -> Self {
        self.separator = Some(separator);
        self
    }

    /// Also reads signatures from every header whose name begins with `prefix`, for a sender that uses
    /// one header for each of its keys.
    pub fn more_signature_headers(mut self, prefix: impl Into<Cow<'static, str>>) -> Self {
        self.more_signature_headers = Some(prefix.into());
        self
    }

    /// Sets how a secret's text becomes a key.
    pub fn key_format(mut self, format: KeyFormat) -> Self {
        self.key_format = format;
        self
    }

    /// Sets the signed content: these parts, with nothing between them.
    pub fn signs(mut self, content: impl IntoIterator<Item = Part>) -> Self {
        self.content = content.into_iter().collect();
        self
    }

    /// Sets where the delivery's time is. The signature must cover it.
    pub fn timestamp(mut self, field: Field, format: TimeFormat) -> Self {
        self.timestamp = Some((field.place, format));
        self
    }

    /// Sets where the event's id is: a value that stays the same over retries and differs between
    /// events.
    ///
    /// A delivery that lacks it is logged as a warning, since its retries would run again.
    pub fn id(self, field: Field) -> Self {
        Self { id: Some(field), id_names: IdNames::OneEvent, ..self }
    }

    /// As [`id`](Self::id), for a value that different events may share, such as an order's id.
    ///
    /// A delivery is then a duplicate only if its body is the same too.
    pub fn ambiguous_id(self, field: Field) -> Self {
        Self { id: Some(field), id_names: IdNames::Anything, ..self }
    }

    /// Says that each body holds its own time or ids, so that different events never have equal
    /// bodies. A delivery with no id is then deduplicated on its body, for the whole
    /// [`retention`](Self::retention).
    pub fn unique_bodies(self) -> Self {
        Self { without_id: WithoutId::Body, ..self }
    }

    /// Sets where the event's type is: in the first of these fields that a delivery has.
    pub fn event_type(mut self, fields: impl IntoIterator<Item = Field>) -> Self {
        self.event_type = fields.into_iter().collect();
        self
    }

    /// Sets where the word is that narrows the type, as `opened` narrows `pull_request`.
    pub fn action(mut self, field: Field) -> Self {
        self.action = Some(field);
        self
    }

    /// Adds a request that the layer answers itself.
    pub fn handshake(mut self, handshake: Handshake) -> Self {
        self.handshakes.push(handshake);
        self
    }

    /// Sets the methods that deliveries come by. The default is POST; the layer refuses any other.
    pub fn methods(mut self, methods: impl IntoIterator<Item = Method>) -> Self {
        self.methods = methods.into_iter().collect();
        self
    }

    /// Sets the 2xx status of the layer's own empty successes. The default is 200.
    pub fn success(mut self, status: StatusCode) -> Self {
        self.success = status;
        self
    }

    /// As [`success`](Self::success), for a sender that takes any other 2xx for a failure. A
    /// handler's success is sent with this status too, and with no body if it is 204.
    pub fn required_success(self, status: StatusCode) -> Self {
        Self { success: status, accepts: Accepts::OneStatus, ..self }
    }

    /// Says that the sender may give an event up on a 3xx or a 4xx.
    ///
    /// A handler's failure is then sent as a 500, unless it is [`Permanent`](crate::Permanent),
    /// and an upload that stalled or broke off gets 503.
    pub fn fails_with_5xx(self) -> Self {
        Self { fails_with: FailsWith::ServerError, ..self }
    }

    /// Keeps `Retry-After` out of every reply, for a sender that drops an event if the delay would
    /// outlast it.
    pub fn no_retry_after(self) -> Self {
        Self { allows_retry_after: false, ..self }
    }

    /// Says that the sender acts on every reply, so that a duplicate never gets an empty success.
    pub fn reply_matters(mut self) -> Self {
        self.reply_matters = ReplyMatters::Always;
        self
    }

    /// As [`reply_matters`](Self::reply_matters), for bodies that have one of these fields.
    pub fn reply_matters_with(mut self, fields: impl IntoIterator<Item = Field>) -> Self {
        self.reply_matters = ReplyMatters::With(fields.into_iter().collect());
        self
    }

    /// As [`reply_matters`](Self::reply_matters), except for bodies that have one of these fields.
    ///
    /// Where the scheme signs the URL, the query of a GET is read as its form.
    pub fn reply_matters_unless(mut self, fields: impl IntoIterator<Item = Field>) -> Self {
        self.reply_matters = ReplyMatters::Unless(fields.into_iter().collect());
        self
    }

    /// Says that the sender ignores a reply unless it has the top-level JSON or form field `name`,
    /// which makes it a call to the sender's API.
    ///
    /// The inbox cannot pass such a reply on, so it makes the event a dead letter that says so.
    pub fn reply_calls_with(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { call_field: Some(name.into()), ..self }
    }

    /// Says that the sender does not retry after a 503, so that the layer runs an event even while
    /// the store is down.
    pub fn never_retries(mut self) -> Self {
        self.retries = false;
        self
    }

    /// Leaves the body of a refusal empty, for a sender that requires it.
    pub fn empty_refusals(mut self) -> Self {
        self.explains_refusals = false;
        self
    }

    /// Sets the scheme, host and port that the sender calls, such as `https://example.com`.
    ///
    /// A scheme that signs the URL requires it. The path and the query come from each request, and
    /// `Host` and forwarded headers are never read.
    pub fn public_origin(mut self, origin: impl Into<String>) -> Self {
        self.public_origin = Some(origin.into());
        self
    }

    /// Sets the start of the public path that a proxy removes, such as `/api`.
    ///
    /// A prefix that an axum router removes by nesting needs no setting.
    pub fn stripped_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.stripped_prefix = prefix.into();
        self
    }

    /// Sets the token that a handshake must bring, which Meta calls the verify token.
    pub fn verify_token(mut self, token: impl Into<Secret>) -> Self {
        self.verify_token = Some(token.into());
        self
    }

    /// Also accepts the scheme's headers, as a whole set, with the prefix `from` replaced by `to`.
    pub fn also_prefixed(
        mut self,
        from: impl Into<Cow<'static, str>>,
        to: impl Into<Cow<'static, str>>,
    ) -> Self {
        self.renamings.push((from.into(), to.into()));
        self
    }

    /// Sets how far the signed time may be from ours, either way. The default is 300 s.
    pub fn tolerance(mut self, tolerance: Duration) -> Self {
        self.tolerance = tolerance;
        self
    }

    /// Sets how long a finished event is remembered. The default is 4 days.
    ///
    /// It should outlast the sender's retries. The layer raises it where a captured delivery could
    /// otherwise be forgotten while its time is still accepted.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// Sets the largest body that the layer reads, in bytes. The default is 4 MiB.
    pub fn body_limit(mut self, bytes: usize) -> Self {
        self.body_limit = bytes;
        self
    }
}
