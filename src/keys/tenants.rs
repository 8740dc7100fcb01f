//! Secrets that are looked up for each tenant.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http::request::Parts;
use tokio::sync::Semaphore;

use super::{
    KeyCache, LookupError,
    selector::Selector,
    source::{CacheSettings, KeySource, Loaded, Secrecy},
};
use crate::{
    clock::since_epoch,
    crypto::VerifyingKey,
    error::{BoxError, ConfigError, check_duration},
    secret::Secret,
    verify::Engine,
};

type Lookup = dyn Fn(String) -> BoxFuture<'static, Result<Option<Tenant>, BoxError>> + Send + Sync;

/// What a lookup finds: a tenant's name and its secrets.
#[derive(Debug, Clone)]
pub struct Tenant {
    name: String,
    secrets: Vec<Secret>,
}

impl Tenant {
    /// A tenant with this name and these secrets.
    ///
    /// `name` becomes part of each event's key, so give the one name that your records use, and not
    /// the request's text: `01` and `1` may be one customer.
    pub fn new(
        name: impl Into<String>,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
    ) -> Self {
        Self { name: name.into(), secrets: secrets.into_iter().map(Into::into).collect() }
    }
}

/// A secret for each customer, from an async lookup on the request's head.
///
/// Give each tenant a secret of its own: it is the only proof of whose event a delivery is.
///
/// The lookup gets unauthenticated text of up to 256 bytes. It answers `Ok(None)` for an unknown
/// tenant, which gets the answer of a wrong signature, and `Err` for a failure, which is logged and
/// answered 503. Where the sender [never retries](crate::scheme::Scheme::never_retries), a failed lookup is
/// first tried again for 5 s. Concurrent requests share one lookup, and a tenant is cached once a
/// signature has verified.
///
/// ```
/// use axum::{Router, routing::post};
/// use tower_webhook::{Tenant, Tenants, Verified, WebhookLayer, scheme};
///
/// async fn find(customer: String) -> std::io::Result<Option<Tenant>> {
///     Ok((customer == "acme").then(|| Tenant::new("acme", ["whsec_acme"])))
/// }
///
/// async fn handle(event: Verified) {
///     println!("an event of {:?}", event.tenant());
/// }
///
/// let webhooks = WebhookLayer::builder(scheme::stripe()).tenants(Tenants::by_path("customer", find)).build()?;
/// let app: Router = Router::new().route("/stripe/{customer}", post(handle).route_layer(webhooks));
/// # Ok::<(), tower_webhook::ConfigError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tenants {
    selector: Selector,
    lookup: Arc<Lookup>,
    capacity: u64,
    lifetime: Duration,
    concurrency: usize,
    timeout: Duration,
}

impl Tenants {
    /// Looks tenants up by a path parameter of axum's route, such as `customer` in `/hooks/{customer}`.
    pub fn by_path<F, E>(
        parameter: impl Into<String>,
        lookup: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<Tenant>, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self::new(Selector::Path(parameter.into()), lookup)
    }

    /// Looks tenants up by a header, such as `X-Account`.
    pub fn by_header<F, E>(
        name: impl Into<String>,
        lookup: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<Tenant>, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self::new(Selector::Header(name.into().trim().to_ascii_lowercase()), lookup)
    }

    /// Looks tenants up by whatever `select` finds in the request's head.
    pub fn by<F, E>(
        select: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
        lookup: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<Tenant>, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self::new(Selector::Custom(Arc::new(select)), lookup)
    }

    /// Sets how many tenants are cached. The default is 50,000.
    pub fn capacity(self, capacity: u64) -> Self {
        Self { capacity, ..self }
    }

    /// Sets how long cached secrets are trusted and kept in memory. The default is 5 minutes.
    ///
    /// A signature that they do not match waits for a new lookup, of which there is at most one a second.
    pub fn lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }

    /// Sets how many lookups run at once. The default is 16.
    ///
    /// Half of them are kept for tenants that have been found before.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Sets how long a lookup may take, of which half may go to waiting for other lookups. The default is 2 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    fn new<F, E>(selector: Selector, lookup: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<Tenant>, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Self {
            selector,
            lookup: Arc::new(move |text| lookup(text).map_err(Into::into).boxed()),
            capacity: 50_000,
            lifetime: Duration::from_secs(300),
            concurrency: 16,
            timeout: Duration::from_secs(2),
        }
    }
}

/// The tenants of one layer.
pub(crate) struct TenantKeys {
    selector: Selector,
    pub(crate) cache: Arc<KeyCache>,
}

/// The user's lookup, whose secrets become keys under one scheme.
struct Source {
    lookup: Arc<Lookup>,
    lifetime: Duration,
    engine: Engine,
}

impl TenantKeys {
    pub(crate) fn new(tenants: Tenants, engine: &Engine) -> Result<Self, ConfigError> {
        let (Tenants { selector, lookup, capacity, lifetime, concurrency, timeout }, scheme) =
            (tenants, &engine.compiled.scheme);
        if !scheme.uses_secrets() {
            return Err(ConfigError::setting(format!(
                "the scheme {:?} has no secrets, so tenants cannot have their own",
                scheme.name
            )));
        }
        selector.check()?;
        VerifyingKey::check_built_in(scheme.signatures[0].algorithm)?;
        check_duration("lifetime of a tenant", lifetime)?;
        check_duration("lookup timeout", timeout)?;
        if capacity == 0 || !(1..=Semaphore::MAX_PERMITS).contains(&concurrency) {
            return Err(ConfigError::setting(
                "the tenants' capacity and concurrency must be at least 1, and the concurrency at most what a tokio Semaphore holds",
            ));
        }
        let settings = CacheSettings { secrecy: Secrecy::Secret, capacity, concurrency, timeout };
        Ok(Self {
            selector,
            cache: KeyCache::new(
                Source { lookup, lifetime, engine: engine.clone() },
                settings,
                scheme,
            ),
        })
    }

    /// The request's text for its tenant.
    pub(crate) fn select(&self, parts: &mut Parts) -> Result<Option<String>, LookupError> {
        self.selector.read(parts)
    }
}

impl KeySource for Source {
    /// A tenant with no live secret counts as unknown.
    fn load(&self, text: String) -> BoxFuture<'_, Result<Option<Loaded>, BoxError>> {
        Box::pin(async move {
            let Some(Tenant { name, secrets }) = (self.lookup)(text).await? else {
                return Ok(None);
            };
            let now = self.engine.now();
            if secrets
                .iter()
                .all(|secret| secret.expires_at.is_some_and(|expiry| since_epoch(expiry) <= now))
            {
                return Ok(None);
            }
            if name.is_empty() {
                return Err("it gave a tenant with no name".into());
            }
            let name = Arc::from(name);
            let keys = self
                .engine
                .keys(Some(&name), secrets)
                .map_err(|error| format!("for the tenant {name}, {error}"))?;
            Ok(Some(Loaded { name, keys, lifetime: self.lifetime }))
        })
    }
}

impl fmt::Debug for Tenants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tenants")
            .field("capacity", &self.capacity)
            .field("lifetime", &self.lifetime)
            .field("concurrency", &self.concurrency)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
