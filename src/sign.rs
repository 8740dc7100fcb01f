//! The one engine that signs for every scheme. It does no I/O.

use std::{
    error::Error,
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{
    clock::{Clock, SharedClock},
    crypto::{Keyring, SigningKey},
    error::{ConfigError, ConfigErrorKind},
    payload,
    refusal::Refusal,
    scheme::{CompiledScheme, Content, Place, Scheme, TimeFormat, form_payload, sorted_form, url},
    secret::Secret,
    verify::read_id,
};

/// Signs requests as a sender would. It needs neither tower nor a runtime.
///
/// ```
/// use tower_webhook::{Signer, scheme};
///
/// let signer = Signer::new(scheme::standard(), ["whsec_dGhlIHNlY3JldCBvZiB0aGlzIGV4YW1wbGU="])?;
/// let mut request = http::Request::post("/webhooks").body(r#"{"type":"invoice.paid"}"#)?;
/// signer.sign(&mut request)?;
/// assert!(request.headers()["webhook-signature"].as_bytes().starts_with(b"v1,"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Signer {
    pub(crate) compiled: Arc<CompiledScheme>,
    keyring: Arc<Keyring<SigningKey>>,
    clock: SharedClock,
}

impl Signer {
    /// A signer that signs with every live secret, or with the first where the scheme's header
    /// holds one signature.
    ///
    /// # Errors
    ///
    /// If no secret is live, a secret is unusable under the scheme, or the scheme is invalid or is one of
    /// those that sign with tokens, in the body or with the vendor's own keys.
    pub fn new(
        scheme: Scheme,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
    ) -> Result<Self, ConfigError> {
        Self::with_clock(scheme, secrets, SystemTime::now)
    }

    /// As [`new`](Self::new), with the time taken from `clock`.
    pub fn with_clock(
        scheme: Scheme,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
        clock: impl Clock,
    ) -> Result<Self, ConfigError> {
        let clock = SharedClock::new(clock);
        if !scheme.protocol.is_template() {
            let problem = format!(
                "a Signer cannot sign as {}; for tests, `testing::Delivery` does",
                scheme.name
            );
            return Err(ConfigError::new(ConfigErrorKind::Scheme, problem));
        }
        let compiled = Arc::new(CompiledScheme::new(scheme)?);
        let keyring = Arc::new(Keyring::new(&compiled, None, secrets, clock.since_epoch())?);
        Ok(Self { compiled, keyring, clock })
    }

    /// Writes the signature and the current time into the request's headers.
    ///
    /// Where the scheme has an id header, the request's own is kept, and a random one is added if
    /// it has none. To retry, sign the same request again: same id, fresh time. The body is never
    /// changed, so an id or a time that the scheme keeps there is the caller's to write.
    ///
    /// # Errors
    ///
    /// If every secret has expired, a receiver would refuse the id, or the scheme signs the URL and
    /// the request has only a path.
    pub fn sign<B: AsRef<[u8]>>(&self, request: &mut Request<B>) -> Result<(), SignError> {
        let CompiledScheme { scheme, header_set, .. } = &*self.compiled;
        self.ensure_id(request.headers_mut());
        let form = self.cover_body(request)?;
        let id = read_id(&self.compiled, request.headers())
            .map_err(|refusal| SignError(Cause::Id(refusal)))?;
        let now = self.clock.since_epoch();
        let timestamp = scheme
            .timestamp
            .as_ref()
            .map_or_else(String::new, |(_, format)| write_time(now, *format));
        let content = Content {
            parts: &scheme.content,
            id: id.unwrap_or_default(),
            timestamp: timestamp.as_bytes(),
            body: request.body().as_ref(),
            method: request.method().as_str(),
            url: &signed_url(&self.compiled, request.uri())?,
            form: form.as_deref(),
        };

        let mut entries = self.signatures(&content, now);
        if entries.is_empty() {
            return Err(SignError(Cause::SecretsExpired));
        }
        if let Some((Place::Entry(prefix), _)) = &scheme.timestamp {
            entries.insert(0, format!("{prefix}{timestamp}"));
        }

        let headers = request.headers_mut();
        if let Some(name) = &header_set.timestamp {
            headers.insert(name, header_value(timestamp));
        }
        let mut signatures =
            header_value(entries.join(scheme.separator.unwrap_or(',').encode_utf8(&mut [0; 4])));
        signatures.set_sensitive(true);
        headers.insert(&header_set.signature, signatures);
        Ok(())
    }

    /// The public half of the last secret, if that is a private key.
    #[cfg(all(feature = "outbox", any(feature = "postgres", feature = "sqlite")))]
    pub(crate) fn public_key(&self) -> Option<String> {
        let newest = self.keyring.entries().last()?;
        crate::crypto::public_half(&newest.key, newest.algorithm, &self.compiled.scheme)
    }

    fn signatures(&self, content: &Content<'_>, now: Duration) -> Vec<String> {
        let scheme = &self.compiled.scheme;
        // Where one secret gives two keys, the first is the one that the sender uses.
        let secrets = self
            .keyring
            .entries()
            .chunk_by(|a, b| a.origin.index == b.origin.index)
            .map(|keys| &keys[0]);
        let live = secrets
            .filter(|entry| entry.is_live(|| now))
            .take(if scheme.separator.is_some() { usize::MAX } else { 1 });
        live.filter_map(|entry| {
            let format =
                scheme.signatures.iter().find(|format| format.algorithm == entry.algorithm)?;
            Some(format!("{}{}", format.prefix, entry.key.sign(content, format.encoding)))
        })
        .collect()
    }

    /// The text that the scheme makes of a form. Where it signs sorted forms, any other body's digest is
    /// added to the query.
    fn cover_body<B: AsRef<[u8]>>(
        &self,
        request: &mut Request<B>,
    ) -> Result<Option<String>, SignError> {
        let (scheme, query, body) =
            (&self.compiled.scheme, request.uri().query(), request.body().as_ref());
        if !scheme.signs_sorted_form() {
            return Ok(self.compiled.signs_payload.then(|| form_payload(body)).flatten());
        }
        let parameter = scheme.digest_parameter();
        if let Some(form) =
            sorted_form(parameter, query.unwrap_or_default(), request.headers(), body)
        {
            return Ok(Some(form));
        }
        let parameter = parameter.ok_or(SignError(Cause::NotAForm))?;
        if payload::form_field(query.unwrap_or_default().as_bytes(), parameter).is_some() {
            return Err(SignError(Cause::BodyDigest));
        }
        let mark = if query.is_some() { '&' } else { '?' };
        let url = format!(
            "{}{mark}{parameter}={}",
            request.uri(),
            const_hex::encode(Sha256::digest(body))
        );
        *request.uri_mut() = url.parse().map_err(|_| SignError(Cause::BodyDigest))?;
        Ok(None)
    }

    /// Gives the request an id header if it has none. An id under one of the scheme's other header
    /// names is copied, or each retry would look like a new event.
    fn ensure_id(&self, headers: &mut HeaderMap) {
        let Some(own_name) = &self.compiled.header_set.id else { return };
        if !headers.contains_key(own_name) {
            let given = |name: &Option<HeaderName>| headers.get(name.as_ref()?).cloned();
            let id = self.compiled.header_sets().find_map(|header_set| given(&header_set.id));
            headers.insert(own_name, id.unwrap_or_else(|| header_value(random_id())));
        }
    }
}

/// The URL as the scheme signs it, which is empty if it signs none.
pub(crate) fn signed_url(compiled: &CompiledScheme, uri: &Uri) -> Result<String, SignError> {
    let Some(form) = compiled.url_form else { return Ok(String::new()) };
    let given = uri.to_string();
    let url = match &compiled.public_base {
        Some(base) if !base.is_start_of(&given) => base.spellings(form, uri).next(),
        _ => uri.scheme().map(|_| url::written(form, given)),
    };
    url.ok_or(SignError(Cause::RelativeUrl))
}

pub(crate) fn random_id() -> String {
    format!("msg_{}", Uuid::new_v4().simple())
}

pub(crate) fn write_time(now: Duration, format: TimeFormat) -> String {
    match format {
        TimeFormat::Seconds => now.as_secs().to_string(),
        TimeFormat::Milliseconds => now.as_millis().to_string(),
        TimeFormat::Rfc3339 | TimeFormat::Rfc3339AnyOffset => {
            humantime::format_rfc3339_nanos(SystemTime::UNIX_EPOCH + now).to_string()
        }
    }
}

fn header_value(text: String) -> HeaderValue {
    HeaderValue::from_bytes(text.as_bytes()).expect("a checked scheme writes no control characters")
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signer").field("scheme", &self.compiled.scheme.name).finish_non_exhaustive()
    }
}

/// Why a request could not be signed.
#[derive(Debug, Clone)]
pub struct SignError(Cause);

#[derive(Debug, Clone)]
enum Cause {
    SecretsExpired,
    Id(Refusal),
    RelativeUrl,
    BodyDigest,
    NotAForm,
}

impl fmt::Display for SignError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::SecretsExpired => f.write_str("every signing secret has expired"),
            Cause::RelativeUrl => {
                f.write_str("this scheme signs the URL, so it needs a whole URL or a public origin")
            }
            Cause::NotAForm => f.write_str("this scheme signs only forms, with their Content-Type"),
            Cause::BodyDigest => f.write_str("the URL cannot carry the digest of this body"),
            Cause::Id(refusal) => write!(f, "a receiver would refuse this id: {refusal}"),
        }
    }
}

impl Error for SignError {}
