//! The layer's settings, and the checks on them.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Response, request::Parts};

use super::{
    Endpoint, WebhookLayer,
    admission::{Admission, Secrets},
    key::{Destinations, IdFn, Keying},
    moves::Move,
    response::{DuplicateReply, Responder},
    secret_offer::{OnSecret, SecretOffer},
};
use crate::{
    budget::{Budget, DEFAULT_BUDGET},
    clock::{Clock, SharedClock},
    dedup::{DedupBuilder, StoreOutage},
    error::{ConfigError, check_duration},
    keys::{TenantKeys, Tenants},
    scheme::{Scheme, Setting, Trust},
    secret::Secret,
    store::Store,
    verifier::Verifier,
    verify::{Engine, Verified},
};

/// Settings for a [`WebhookLayer`]. Most schemes need only a secret.
///
/// ```
/// use std::time::Duration;
/// use tower_webhook::{Secret, WebhookLayer, scheme, store::MemoryStore};
///
/// let webhooks = WebhookLayer::builder(scheme::generic_timestamp())
///     .secret(Secret::new("this month's secret").label("current"))
///     .secret(Secret::new("last month's secret").label("previous"))
///     .store("billing", MemoryStore::with_capacity(50_000))
///     .handler_timeout(Duration::from_secs(10))
///     .build()?;
/// # Ok::<(), tower_webhook::ConfigError>(())
/// ```
#[must_use]
pub struct WebhookBuilder {
    scheme: Scheme,
    secrets: Vec<Secret>,
    dedup: DedupBuilder,
    tenants: Option<Tenants>,
    on_secret: Option<Box<OnSecret>>,
    id: Option<Box<IdFn>>,
    /// Every rule for destinations that was set. Only rules of one kind go together.
    destinations: Vec<Destinations>,
    moves: Vec<Move>,
    pub(super) stores_given: usize,
    duplicate_reply: Option<Box<DuplicateReply>>,
    body_timeout: Duration,
    unverified_memory: Option<usize>,
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(super) inbox: super::inbox::InboxSettings,
}

impl WebhookBuilder {
    pub(super) fn new(scheme: Scheme) -> Self {
        let outage = if scheme.retries { StoreOutage::Refuse } else { StoreOutage::RunAnyway };
        Self {
            dedup: DedupBuilder::new(scheme.name()).on_store_outage(outage),
            scheme,
            secrets: Vec::new(),
            tenants: None,
            on_secret: None,
            id: None,
            destinations: Vec::new(),
            moves: Vec::new(),
            stores_given: 0,
            duplicate_reply: None,
            body_timeout: Duration::from_secs(30),
            unverified_memory: None,
            #[cfg(any(feature = "postgres", feature = "sqlite"))]
            inbox: Default::default(),
        }
    }

    /// Adds a secret. A signature under any live secret passes.
    pub fn secret(self, secret: impl Into<Secret>) -> Self {
        self.secrets([secret])
    }

    /// Adds several secrets.
    pub fn secrets(mut self, secrets: impl IntoIterator<Item = impl Into<Secret>>) -> Self {
        self.secrets.extend(secrets.into_iter().map(Into::into));
        self
    }

    /// Looks the secrets up for each tenant, in place of fixed ones.
    pub fn tenants(self, tenants: Tenants) -> Self {
        Self { tenants: Some(tenants), ..self }
    }

    /// Takes the secret that Asana or Notion delivers in its first request, if `is_expected` says so.
    ///
    /// Anyone can send such a request, and whoever plants a secret can forge deliveries. So answer `true` only
    /// while you are creating a webhook, and only once. Store the secret before you do: this process accepts
    /// it from then on, but other replicas and the next start must be given it. With this, the layer can be
    /// built with no secret.
    ///
    /// ```
    /// use std::sync::{Arc, atomic::{AtomicBool, Ordering}};
    /// use tower_webhook::{WebhookLayer, scheme};
    ///
    /// # async fn save(_: &str) -> std::io::Result<()> { Ok(()) }
    /// // Set this just before you ask Asana to create the webhook, and clear it afterwards.
    /// let is_creating = Arc::new(AtomicBool::new(false));
    /// let webhooks = WebhookLayer::builder(scheme::asana())
    ///     .on_secret(move |offer| {
    ///         let is_expected = is_creating.swap(false, Ordering::SeqCst);
    ///         async move { is_expected && save(offer.expose()).await.is_ok() }
    ///     })
    ///     .build()?;
    /// # Ok::<(), tower_webhook::ConfigError>(())
    /// ```
    pub fn on_secret<F: Future<Output = bool> + Send + 'static>(
        self,
        is_expected: impl Fn(SecretOffer) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { on_secret: Some(Box::new(move |offer| is_expected(offer).boxed())), ..self }
    }

    /// Gives the scheme a [`setting`](Scheme::setting).
    pub fn setting(self, setting: Setting, value: impl AsRef<str>) -> Self {
        Self { scheme: self.scheme.setting(setting, value), ..self }
    }

    /// Sets the scheme's [`public_origin`](Scheme::public_origin).
    pub fn public_origin(self, origin: impl Into<String>) -> Self {
        Self { scheme: self.scheme.public_origin(origin), ..self }
    }

    /// Sets the scheme's [`stripped_prefix`](Scheme::stripped_prefix).
    pub fn stripped_prefix(self, prefix: impl Into<String>) -> Self {
        Self { scheme: self.scheme.stripped_prefix(prefix), ..self }
    }

    /// Sets the scheme's [`verify_token`](Scheme::verify_token).
    pub fn verify_token(self, token: impl Into<Secret>) -> Self {
        Self { scheme: self.scheme.verify_token(token), ..self }
    }

    /// Answers duplicates of finished events with what `reply` returns.
    ///
    /// Without it they get the scheme's empty success or, where the
    /// [reply matters](Scheme::reply_matters), 503.
    pub fn duplicate_reply<B: Into<Bytes>>(
        mut self,
        reply: impl Fn(&Verified) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        self.duplicate_reply = Some(Box::new(move |verified| reply(verified).map(Into::into)));
        self
    }

    /// Remembers events in `store`, under the name `endpoint`, instead of in a new
    /// [`MemoryStore`](crate::store::MemoryStore).
    ///
    /// Replicas of one endpoint share the name. Anything else on that store needs another.
    pub fn store(self, endpoint: impl Into<String>, store: impl Store) -> Self {
        Self {
            dedup: self.dedup.store(endpoint, store),
            stores_given: self.stores_given + 1,
            ..self
        }
    }

    /// Overrides the scheme's [`tolerance`](Scheme::tolerance).
    pub fn tolerance(self, tolerance: Duration) -> Self {
        Self { scheme: self.scheme.tolerance(tolerance), ..self }
    }

    /// Overrides the scheme's [`retention`](Scheme::retention).
    pub fn retention(self, retention: Duration) -> Self {
        Self { scheme: self.scheme.retention(retention), ..self }
    }

    /// Overrides the scheme's [`body_limit`](Scheme::body_limit).
    pub fn body_limit(self, bytes: usize) -> Self {
        Self { scheme: self.scheme.body_limit(bytes), ..self }
    }

    /// Sets how long the whole body may take to arrive. The default is 30 s.
    pub fn body_timeout(self, body_timeout: Duration) -> Self {
        Self { body_timeout, ..self }
    }

    /// Gives this layer a bound of its own on the memory of all bodies, verified or not.
    ///
    /// A body counts from its first byte until its handler, or its write to the inbox, has ended. So
    /// do the stored bodies that workers read. By default, all the layers of a process share 256 MiB.
    /// Past the bound, requests get 503. Choose several times the body limit.
    pub fn unverified_memory(self, bytes: usize) -> Self {
        Self { unverified_memory: Some(bytes), ..self }
    }

    /// Sets how long the handler may take before it is dropped. The default is 60 s.
    ///
    /// After that, or after a crash, the event can run again when its lease lapses: this long after
    /// it started, plus the store timeout and a margin of a quarter as long, from 1 s to 15 s.
    pub fn handler_timeout(self, timeout: Duration) -> Self {
        Self { dedup: self.dedup.handler_timeout(timeout), ..self }
    }

    /// Sets how long each call to the store may take. The default is 2 s.
    pub fn store_timeout(self, timeout: Duration) -> Self {
        Self { dedup: self.dedup.store_timeout(timeout), ..self }
    }

    /// Sets what happens while the store is down. The default is to answer 503, unless the sender
    /// [never retries](Scheme::never_retries).
    pub fn on_store_outage(self, outage: StoreOutage) -> Self {
        Self { dedup: self.dedup.on_store_outage(outage), ..self }
    }

    /// Deduplicates on what `id` finds in the verified delivery, and as usual where it finds nothing.
    pub fn id_fn(
        mut self,
        id: impl Fn(&Verified) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.id = Some(Box::new(id));
        self
    }

    /// Replaces the scope: one event runs once in each. The default is the route that axum matched.
    ///
    /// Whoever holds a captured delivery can have it run in every scope that they can reach, so
    /// choose from a fixed set, and never return the raw path. To list the paths that are scopes of
    /// their own, [`separate_paths`](Self::separate_paths) is simpler.
    pub fn scope_fn(mut self, scope: impl Fn(&Parts) -> String + Send + Sync + 'static) -> Self {
        self.destinations.push(Destinations::Chosen(Box::new(scope)));
        self
    }

    /// Says that all the paths of a route are one destination. It changes no key.
    ///
    /// By default, a signed id that comes to a second path of one route gets 503, since it may be
    /// either a replay or a delivery to another handler. With this, it is a duplicate. See the
    /// [manual](crate::manual::deduplication).
    pub fn one_destination(mut self) -> Self {
        self.destinations.push(Destinations::RoutesAtAnyPath);
        self
    }

    /// Says that each of these whole paths is a destination of its own, so one event runs at each.
    ///
    /// It applies where one route covers several paths: with a parameter, in a nested service, or
    /// around a whole router, a hyper service or a tonic server. Any other path there gets 503, so
    /// that a captured delivery cannot be run again at a path that someone makes up.
    pub fn separate_paths(mut self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let paths = paths.into_iter().map(|path| path.as_ref().trim().to_owned());
        self.destinations.push(Destinations::Paths(paths.collect()));
        self
    }

    /// Says that the route `old` is now served as `new`. Its ids stay remembered, and its events that
    /// wait in the inbox go to the new route.
    ///
    /// Both are whole axum routes with as many parameters. For everything under a prefix, end both
    /// with a wildcard: `moved_route("/api/{*rest}", "/api/v2/{*rest}")`. Each event costs one more
    /// read, so remove the call once the old ids have expired and none of their events is left.
    pub fn moved_route(mut self, old: impl AsRef<str>, new: impl AsRef<str>) -> Self {
        self.moves.push(Move { from: old.as_ref().trim().into(), to: new.as_ref().trim().into() });
        self
    }

    /// Replaces the clock that judges times and expiries, and that the default store runs on.
    ///
    /// Timeouts run on tokio's clock, which tests can pause.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.dedup.clock = Some(SharedClock::new(clock));
        self
    }

    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// If no secret is live or one is unusable, the scheme is faulty or lacks a setting or its public origin,
    /// the endpoint name is blank or another sender's inbox has it, settings contradict one another,
    /// or a limit is out of range.
    pub fn build(self) -> Result<WebhookLayer, ConfigError> {
        check_duration("body timeout", self.body_timeout)?;
        let destinations = Destinations::merge(self.destinations)?;
        self.moves.iter().try_for_each(|moved| moved.check(&self.moves))?;
        let engine =
            Engine::new(self.scheme, self.dedup.clock.clone().unwrap_or_else(SharedClock::system))?;
        let mut handshakes = engine.compiled.scheme.handshakes.iter();
        if self.on_secret.is_some()
            && !handshakes.any(|handshake| matches!(handshake.trust, Trust::Expected(_)))
        {
            return Err(ConfigError::setting(
                "this sender delivers no secret, so on_secret would never be called",
            ));
        }
        let secrets = match self.tenants {
            None if self.secrets.is_empty() && self.on_secret.is_some() => {
                Secrets::Fixed(Verifier::with_no_keys(engine.clone()))
            }
            None => Secrets::Fixed(Verifier::from_engine(engine.clone(), self.secrets)?),
            Some(tenants) if self.secrets.is_empty() => {
                Secrets::ByTenant(TenantKeys::new(tenants, &engine)?)
            }
            Some(_) => {
                return Err(ConfigError::setting("give either secrets or tenants, not both"));
            }
        };
        let dedup = self.dedup.build()?;
        let compiled = engine.compiled.clone();
        let budget = match (self.unverified_memory, compiled.scheme.body_limit) {
            (None, body_limit) if body_limit <= DEFAULT_BUDGET / 2 => Budget::of_the_process(),
            (None, body_limit) => Budget::new(body_limit.saturating_mul(2)),
            (Some(bytes), body_limit) if bytes >= body_limit => Budget::new(bytes),
            _ => {
                return Err(ConfigError::setting(
                    "the unverified memory must be at least the body limit",
                ));
            }
        };
        let admission = Admission {
            engine,
            secrets,
            on_secret: self.on_secret,
            body_timeout: self.body_timeout,
            budget,
        };
        // A replay passes the time check first, and reaches the store only after the waits for its
        // body, the inner service and the store. The record must outlast all of them.
        let min_retention =
            compiled.replay_span() + admission.longest_wait() + dedup.timing().lease();
        let endpoint = Endpoint {
            #[cfg(any(feature = "postgres", feature = "sqlite"))]
            intake: self.inbox.build(self.stores_given, &dedup, &admission)?,
            admission,
            keying: Keying { id: self.id, destinations, moves: self.moves, min_retention },
            responder: Responder {
                compiled,
                retry_after: dedup.timing().lease(),
                duplicate_reply: self.duplicate_reply,
            },
            dedup,
        };
        Ok(WebhookLayer { endpoint: Arc::new(endpoint) })
    }
}

impl fmt::Debug for WebhookBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebhookBuilder")
            .field("scheme", &self.scheme.name)
            .field("secrets", &self.secrets)
            .field("dedup", &self.dedup)
            .finish_non_exhaustive()
    }
}
