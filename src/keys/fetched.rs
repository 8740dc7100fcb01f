//! A sender's public keys: certificates, key sets, and Plaid's lookup.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{
    HeaderMap, Request, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, USER_AGENT},
};
use serde_json::json;
use tokio::time::timeout;
use zeroize::Zeroizing;

use super::{
    KeyCache, KeyCheck, LookupError,
    https::{Https, MAX_DOCUMENT},
    source::{CacheSettings, KeySource, Loaded, Secrecy},
};
use crate::{
    crypto::{
        self, jwk,
        x509::{Anchors, Certificate, Der, chain_of},
    },
    error::{BoxError, ConfigError, ConfigErrorKind},
    payload::{json, object::Object},
    refusal::{Refusal, RefusalKind, VerifyError},
    scheme::{ErasedFetcher, KeysFrom, Protocol, Setting},
    secret::Secret,
    verify::{Engine, Envelope, Head, KeyRef, Keys, Verified, protocol},
};

const SETTINGS: CacheSettings = CacheSettings {
    secrecy: Secrecy::Public,
    capacity: 1024,
    concurrency: 16,
    timeout: Duration::from_secs(5),
};
/// How long keys are used before they are fetched again, unless their server says, and the bounds on what it may say.
const LIFETIME: Duration = Duration::from_secs(3600);
const MIN_LIFETIME: Duration = Duration::from_secs(60);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Keys that are read from one set.
const MAX_KEYS: usize = 64;
const AGENT: &str = concat!("tower-webhook/", env!("CARGO_PKG_VERSION"));

/// PayPal has changed its authority before, so any that the system trusts will do. Its certificate must
/// also have its name, and come from its own host.
static SYSTEM_ROOTS: LazyLock<Anchors> =
    LazyLock::new(|| Anchors::of(&rustls_native_certs::load_native_certs().certs));

pub(crate) struct FetchedKeys {
    engine: Engine,
    fetcher: ErasedFetcher,
    cache: Arc<KeyCache>,
}

struct Source {
    engine: Engine,
    fetcher: ErasedFetcher,
    /// `None` stands for the system's.
    roots: Option<Anchors>,
    /// What Plaid's lookup asks for.
    api_secret: Zeroizing<String>,
}

impl FetchedKeys {
    /// `secrets` must be empty, except for Plaid's API secret.
    pub(crate) fn new(engine: &Engine, secrets: &[Secret]) -> Result<Self, ConfigError> {
        let scheme = &engine.compiled.scheme;
        let error = |problem: &str| {
            ConfigError::new(
                ConfigErrorKind::Secret,
                format!("the scheme {:?} {problem}", scheme.name),
            )
        };
        let has_client_id = scheme.receiver.first(Setting::ClientId).is_some();
        let api_secret = match (scheme.protocol.keys(), secrets) {
            (KeysFrom::PlaidLookup, [secret]) if has_client_id => crypto::secret_text(secret)?,
            (KeysFrom::PlaidLookup, _)
                if scheme.receiver.fetcher.is_none() || !secrets.is_empty() =>
            {
                return Err(error(
                    "fetches its keys with the setting client_id and one secret, that of Plaid's API",
                ));
            }
            (_, []) => Zeroizing::default(),
            _ => return Err(error("takes no secret: it fetches the sender's public keys")),
        };
        let roots = (!scheme.receiver.roots.is_empty())
            .then(|| Anchors::parse(&scheme.receiver.roots))
            .transpose()?;
        let fetcher =
            scheme.receiver.fetcher.clone().unwrap_or_else(|| ErasedFetcher::new(Https::default()));
        let source = Source { engine: engine.clone(), fetcher: fetcher.clone(), roots, api_secret };
        Ok(Self { engine: engine.clone(), fetcher, cache: KeyCache::new(source, SETTINGS, scheme) })
    }

    pub(crate) async fn verify(
        &self,
        head: &Head<'_>,
        body: &Bytes,
    ) -> Result<Verified, VerifyError> {
        let envelope = self.engine.open(head, body)?;
        let KeyRef::Fetched { document, id } = &envelope.key else {
            return Err(RefusalKind::UntrustedKey.into());
        };
        let check = |keys: &Keys| self.check(head, &envelope, body, keys, id.is_some());
        let verdict = match self.cache.try_cached(document, check) {
            Ok(verdict) => Some(verdict),
            Err(miss) => {
                let looked_up = Box::pin(self.cache.look_further(document, miss, check)).await;
                looked_up.map_err(|error| {
                    VerifyError::Unavailable(error.of("fetching the sender's key").into())
                })?
            }
        };
        Ok(verdict.ok_or(RefusalKind::UntrustedKey)??)
    }

    /// Only a key that a set lacks is a reason to fetch it again. A wrong signature is none.
    fn check(
        &self,
        head: &Head<'_>,
        envelope: &Envelope<'_>,
        body: &Bytes,
        keys: &Keys,
        is_set: bool,
    ) -> KeyCheck<Result<Verified, Refusal>> {
        let verdict = self.engine.check_envelope(head, envelope, body, keys);
        match is_set && !keys.entries().iter().any(|entry| envelope.names(entry)) {
            true => KeyCheck::Mismatched(verdict),
            false => KeyCheck::Matched(verdict),
        }
    }

    /// Does what a verified handshake asks for: SNS's has a URL that confirms the subscription.
    pub(crate) async fn confirm(&self, handshake: &Verified) -> Result<(), VerifyError> {
        let message = Object::parse(handshake.body())
            .ok()
            .filter(|_| matches!(self.engine.compiled.scheme.protocol, Protocol::Sns));
        let Some(url) =
            message.and_then(|message| protocol::sns::confirmation_url(&message).ok()?)
        else {
            return Ok(());
        };
        let visit = async { succeeded(get(&self.fetcher, &url).await?).map(drop) };
        let cause = match timeout(SETTINGS.timeout, AssertUnwindSafe(visit).catch_unwind()).await {
            Ok(Ok(Ok(()))) => return Ok(()),
            // The URL holds a token, and a fetcher's error may quote it.
            Ok(Ok(Err(error))) => error.to_string().replace(&*url, "its URL"),
            Ok(Err(_)) => "it panicked".into(),
            Err(_) => "no answer in time".into(),
        };
        Err(VerifyError::Unavailable(
            LookupError::new(cause).of("confirming the subscription").into(),
        ))
    }
}

impl KeySource for Source {
    fn load(&self, text: String) -> BoxFuture<'_, Result<Option<Loaded>, BoxError>> {
        Box::pin(async move {
            let found = match self.engine.compiled.scheme.protocol.keys() {
                KeysFrom::KeySet(_) => Some(self.key_set(&text).await?),
                KeysFrom::PlaidLookup => self.plaid_key(&text).await?,
                _ => self.certificate(&text).await?,
            };
            Ok(found.map(|(keys, lifetime)| Loaded { name: text.into(), keys, lifetime }))
        })
    }
}

impl Source {
    /// A certificate that is not to be trusted gives no keys, so that it is not fetched for each request.
    async fn certificate(&self, url: &str) -> Result<Option<(Keys, Duration)>, BoxError> {
        let response = get(&self.fetcher, url).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let chain = chain_of(succeeded(response)?.body());
        let leaf = chain
            .first()
            .and_then(|leaf| Certificate::parse(leaf))
            .ok_or("the answer is not a certificate")?;
        let (scheme, now) = (&self.engine.compiled.scheme, self.engine.now());
        let is_trusted = match scheme.protocol {
            // SNS serves no chain. Its certificate is trusted for the host that it came from.
            Protocol::Sns => true,
            _ => self.is_paypals(&leaf, &chain, now)?,
        };
        let validity = leaf.validity();
        Ok(Some(
            match leaf
                .key(scheme.signatures[0].algorithm)
                .filter(|_| is_trusted && validity.contains(&now))
            {
                // A new certificate gets a new URL, so this one is never fetched again.
                Some(key) => {
                    let lifetime = (*validity.end() - now).clamp(MIN_LIFETIME, 3650 * MAX_LIFETIME);
                    (
                        Keys::empty().with_found(
                            &self.engine.compiled,
                            None,
                            key,
                            Some(*validity.end()),
                        ),
                        lifetime,
                    )
                }
                None => (Keys::empty(), MIN_LIFETIME),
            },
        ))
    }

    fn is_paypals(
        &self,
        leaf: &Certificate,
        chain: &[Der],
        now: Duration,
    ) -> Result<bool, BoxError> {
        if !leaf.common_name().is_some_and(|name| protocol::paypal::is_signer(&name)) {
            return Ok(false);
        }
        let roots = match (&self.roots, chain) {
            (Some(roots), _) => roots,
            // PayPal serves its certificate without the issuer's, which changes over the years. Such a one
            // leads to no root, and is trusted for the host that it came from.
            (None, [_]) => return Ok(!leaf.is_self_issued()),
            (None, _) if SYSTEM_ROOTS.is_empty() => {
                return Err("cannot load the root certificates; set SSL_CERT_FILE".into());
            }
            (None, _) => &SYSTEM_ROOTS,
        };
        Ok(roots.vouch_for(chain, now, |_| true))
    }

    async fn key_set(&self, url: &str) -> Result<(Keys, Duration), BoxError> {
        let response = succeeded(get(&self.fetcher, url).await?)?;
        let listed =
            Object::parse(response.body()).and_then(|set| set.list("keys")).unwrap_or_default();
        let keys =
            listed.iter().take(MAX_KEYS).fold(Keys::empty(), |keys, jwk| self.with_jwk(keys, jwk));
        if keys.entries().is_empty() {
            return Err("the answer has no usable key".into());
        }
        Ok((
            keys,
            max_age(response.headers())
                .map_or(LIFETIME, |age| age.clamp(MIN_LIFETIME, MAX_LIFETIME)),
        ))
    }

    async fn plaid_key(&self, key_id: &str) -> Result<Option<(Keys, Duration)>, BoxError> {
        let setting =
            |setting| self.engine.compiled.scheme.receiver.first(setting).unwrap_or_default();
        let body = json!({ "client_id": setting(Setting::ClientId), "secret": *self.api_secret, "key_id": key_id });
        let url = self.engine.compiled.scheme.receiver.plaid_lookup_url();
        let request =
            Request::post(url).header(USER_AGENT, AGENT).header(CONTENT_TYPE, "application/json");
        let response = (self.fetcher.0)(request.body(body.to_string().into())?).await?;
        // Plaid answers 400 both for an unknown key and for wrong credentials.
        match (response.status(), json::text_at(response.body(), "error_code").as_deref()) {
            (StatusCode::NOT_FOUND, None) | (_, Some("INVALID_WEBHOOK_VERIFICATION_KEY_ID")) => {
                return Ok(None);
            }
            (status, Some(code)) => {
                return Err(format!("Plaid answered {status} with {code}").into());
            }
            _ => {}
        }
        let response = succeeded(response)?;
        let jwk =
            Object::parse(response.body()).and_then(|answer| answer.raw("key")).ok().flatten();
        let keys = self.with_jwk(Keys::empty(), jwk.unwrap_or_default());
        if keys.entries().is_empty() {
            Err("the answer has no usable key".into())
        } else {
            Ok(Some((keys, LIFETIME)))
        }
    }

    /// Adds a JSON Web Key, unless it is for something else.
    fn with_jwk(&self, keys: Keys, jwk: &str) -> Keys {
        let (compiled, Ok(jwk)) = (&self.engine.compiled, Object::parse(jwk.as_bytes())) else {
            return keys;
        };
        let Some(key) = jwk::verifying_key(&jwk, compiled.scheme.signatures[0].algorithm) else {
            return keys;
        };
        let text = |name| jwk.text(name).ok().flatten();
        // Plaid keeps serving a retired key, with this field. One that cannot be read has passed.
        let expired_at = text("expired_at")
            .map(|seconds| Duration::from_secs(seconds.parse().unwrap_or_default()));
        keys.with_found(compiled, text("kid").map(String::from), key, expired_at)
    }
}

async fn get(fetcher: &ErasedFetcher, url: &str) -> Result<Response<Bytes>, BoxError> {
    (fetcher.0)(Request::get(url).header(USER_AGENT, AGENT).body(Bytes::new())?).await
}

fn succeeded(response: Response<Bytes>) -> Result<Response<Bytes>, BoxError> {
    match response.status() {
        _ if response.body().len() > MAX_DOCUMENT => Err("the answer is too large".into()),
        StatusCode::OK => Ok(response),
        status => Err(format!("the server answered {status}").into()),
    }
}

fn max_age(headers: &HeaderMap) -> Option<Duration> {
    let mut directives = headers.get(CACHE_CONTROL)?.to_str().ok()?.split(',');
    directives
        .find_map(|directive| directive.trim().strip_prefix("max-age=")?.parse().ok())
        .map(Duration::from_secs)
}
