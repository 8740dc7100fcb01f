use http::Method;

use super::{Field, Scheme};

/// A request by which a sender tests an endpoint. It never reaches the handler or the store.
#[derive(Debug, Clone)]
pub struct Handshake {
    /// `None` if the method alone marks it.
    pub(crate) mark: Option<Field>,
    pub(crate) method: Option<Method>,
    pub(crate) unless: Option<Field>,
    pub(crate) trust: Trust,
    pub(crate) reply: Reply,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Trust {
    Signature,
    VerifyToken(Field),
    Anyone,
    /// It delivers a secret in this field, and the application must be expecting one.
    Expected(Field),
}

/// The answer to a [`Handshake`]. A challenge may be up to 1 KiB, with no control characters.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Reply {
    /// The scheme's success, with no body.
    Empty,
    /// This JSON text.
    Json(&'static str),
    /// The challenge, as plain text.
    Echo(Field),
    /// No body, and this header of the request sent back.
    EchoHeader(Field),
    /// A JSON object with the challenge under this key.
    EchoAs(&'static str, Field),
    /// A JSON object with the challenge and, in hex, its HMAC under the secret that matched.
    Proof {
        /// Where the request has the challenge.
        challenge: Field,
        /// The key of the challenge in the reply.
        echo_as: &'static str,
        /// The key of its HMAC.
        proof_as: &'static str,
    },
}

impl Handshake {
    /// A delivery whose body has `mark`. It is answered only after it verifies.
    pub fn signed(mark: Field, reply: Reply) -> Self {
        Self::new(Some(mark), Trust::Signature, reply)
    }

    /// A GET whose query has `mark`, or a form of up to 1 KiB that has it. Anyone is answered.
    pub fn unsigned(mark: Field, reply: Reply) -> Self {
        Self::new(Some(mark), Trust::Anyone, reply)
    }

    /// As [`unsigned`](Self::unsigned), but answered only if `token` holds the scheme's
    /// [`verify_token`](Scheme::verify_token).
    pub fn with_token(mark: Field, token: Field, reply: Reply) -> Self {
        Self::new(Some(mark), Trust::VerifyToken(token), reply)
    }

    /// A `HEAD`, by which a sender sees that the URL exists. Anyone is answered.
    pub fn head() -> Self {
        Self::new(None, Trust::Anyone, Reply::Empty).by(Method::HEAD)
    }

    /// A POST of up to 1 KiB that delivers the endpoint's secret in `secret`. It is a handshake only if
    /// [`on_secret`](crate::WebhookBuilder::on_secret) takes the secret, and is otherwise checked as a delivery.
    pub fn delivers_secret(secret: Field, reply: Reply) -> Self {
        Self::new(Some(secret.clone()), Trust::Expected(secret), reply).by(Method::POST)
    }

    /// Has an unsigned handshake come by this method. Its mark may then be a header too.
    #[must_use]
    pub fn by(self, method: Method) -> Self {
        Self { method: Some(method), ..self }
    }

    fn new(mark: Option<Field>, trust: Trust, reply: Reply) -> Self {
        Self { mark, method: None, unless: None, trust, reply }
    }

    /// Leaves a request to the handler if it also has `field`.
    #[must_use]
    pub fn unless(self, field: Field) -> Self {
        Self { unless: Some(field), ..self }
    }

    /// Every field that the handshake reads.
    pub(super) fn fields(&self) -> impl Iterator<Item = &Field> + Clone {
        let token = match &self.trust {
            Trust::VerifyToken(token) => Some(token),
            Trust::Signature | Trust::Anyone | Trust::Expected(_) => None,
        };
        [self.mark.as_ref(), self.unless.as_ref(), token, self.reply.challenge()]
            .into_iter()
            .flatten()
    }

    pub(crate) fn is_marked(&self, has: impl Fn(&Field) -> bool) -> bool {
        self.mark.as_ref().is_none_or(&has) && !self.unless.as_ref().is_some_and(has)
    }
}

impl Scheme {
    pub(crate) fn signed_handshake(&self, body: &[u8]) -> Option<&Handshake> {
        self.handshakes.iter().find(|handshake| {
            handshake.trust == Trust::Signature && handshake.is_marked(|field| field.is_in(body))
        })
    }
}

impl Reply {
    pub(crate) fn challenge(&self) -> Option<&Field> {
        match self {
            Self::Empty | Self::Json(_) => None,
            Self::Echo(challenge)
            | Self::EchoHeader(challenge)
            | Self::EchoAs(_, challenge)
            | Self::Proof { challenge, .. } => Some(challenge),
        }
    }
}
