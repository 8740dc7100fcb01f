//! Setting an outbox up.

use std::{
    fmt,
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use ipnet::IpNet;

use super::{
    handle::Outbox,
    id::Tenants,
    publisher::{Publisher, Storage},
    runner::OVERHEAD,
    shared::{Settings, Shared},
    url::UrlPolicy,
};
use crate::{
    attempt::Timing,
    budget::{Budget, DEFAULT_BUDGET},
    client::{Guard, Network, Roots},
    crypto::cipher::Cipher,
    error::{ConfigError, check_duration},
    queue::{Access, Discipline, OUTBOX, Queue, Queues, RetryPolicy},
    scheme::{CompiledScheme, Scheme},
    secret::Secret,
    store::{SqlDatabase, SqlStore, sql::Database},
    util::{batcher::Batcher, text::trim_quotes},
};

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// The schedule that Standard Webhooks recommends, in seconds.
const RETRIES: [u64; 9] =
    [5, 5 * MINUTE, 30 * MINUTE, 2 * HOUR, 5 * HOUR, 10 * HOUR, 14 * HOUR, 20 * HOUR, DAY];
/// How long a fetch may take before its leases are renewed.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);

/// The settings of an [`Outbox`]. Give every process the same ones.
#[must_use]
pub struct OutboxBuilder {
    database: Arc<Database>,
    database_name: &'static str,
    key: Secret,
    other_keys: Vec<Secret>,
    settings: Settings,
    /// The first mistake, which `build` reports.
    mistake: Option<ConfigError>,
}

impl Outbox {
    /// An outbox on this store, with the default settings.
    ///
    /// `key` encrypts the endpoints' secrets and headers. Make it with `tower-webhook secret` or
    /// `openssl rand -base64 32`, and keep it outside the database.
    ///
    /// # Errors
    ///
    /// If the key is unusable, or the store's role lacks rights on the tables.
    pub fn new<DB: SqlDatabase>(
        store: &SqlStore<DB>,
        key: impl Into<Secret>,
    ) -> Result<Self, ConfigError> {
        Self::builder(store, key).build()
    }

    /// As [`new`](Self::new), with settings to change.
    pub fn builder<DB: SqlDatabase>(store: &SqlStore<DB>, key: impl Into<Secret>) -> OutboxBuilder {
        let settings = Settings {
            urls: UrlPolicy { guard: Guard::public_only(), allows_http: false },
            roots: Roots::none(),
            schemes: Vec::new(),
            retries: RetryPolicy(RETRIES.map(Duration::from_secs).into()),
            timeout: Duration::from_secs(15),
            retention: Duration::from_secs(30 * DAY),
            disable_after: Duration::from_secs(5 * DAY),
        };
        OutboxBuilder {
            database: store.database.clone(),
            database_name: DB::NAME,
            key: key.into(),
            other_keys: Vec::new(),
            settings,
            mistake: None,
        }
    }
}

impl OutboxBuilder {
    /// Adds a key that only decrypts, for [changing the key](crate::manual::outbox#changing-the-key).
    pub fn other_key(mut self, key: impl Into<Secret>) -> Self {
        self.other_keys.push(key.into());
        self
    }

    /// Sets the delay before each retry, and so their number.
    ///
    /// The default is that of Standard Webhooks: 5 s, 5 min, 30 min, and 2, 5, 10, 14, 20 and 24 h.
    pub fn retries(mut self, delays: impl IntoIterator<Item = Duration>) -> Self {
        self.settings.retries = RetryPolicy(delays.into_iter().collect());
        self
    }

    /// Sets the time for one whole attempt, from resolving the name to reading the reply. The default is 15 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Sets how long a message and the history of its successful deliveries are kept. The default is 30 days.
    ///
    /// That is how long its id is remembered, and how far back an endpoint can get what it missed. A dead
    /// letter stays, with its message, until it is resent or discarded.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.settings.retention = retention;
        self
    }

    /// Sets how long every attempt at an endpoint must have failed before it is disabled. The default is 5 days.
    pub fn disable_after(mut self, time: Duration) -> Self {
        self.settings.disable_after = time;
        self
    }

    /// Lets endpoints [be signed](super::EndpointConfig::scheme) under a scheme of your own, by its name.
    pub fn scheme(mut self, scheme: Scheme) -> Self {
        let checked = CompiledScheme::new(scheme.clone()).map(drop);
        self.settings.schemes.push(scheme);
        self.noting(checked)
    }

    /// Allows `http://` URLs, over which anyone on the way can read the messages and the headers.
    pub fn allow_http(mut self) -> Self {
        self.settings.urls.allows_http = true;
        self
    }

    /// Allows a range of addresses that is not public, such as `10.20.0.0/16`, or one address.
    ///
    /// Whoever can add an endpoint can then send requests there, and read the start of the replies.
    pub fn allow_network(mut self, range: &str) -> Self {
        let (range, _) = trim_quotes(range);
        let parsed = range.parse::<IpNet>().or_else(|_| range.parse::<IpAddr>().map(IpNet::from));
        let allowed = parsed.map(|range| self.settings.urls.guard.allowed.push(range));
        self.noting(allowed.map_err(|_| {
            ConfigError::setting(format!(
                "{range:?} is not a range of addresses, such as 10.20.0.0/16"
            ))
        }))
    }

    /// Trusts the certificates in this PEM text, beside the system's.
    pub fn root_certificates(mut self, pem: impl AsRef<[u8]>) -> Self {
        let added = self.settings.roots.add_pem(pem.as_ref());
        self.noting(added)
    }

    /// Resolves names and dials addresses through `network`, in place of the system's.
    pub fn network(mut self, network: impl Network) -> Self {
        self.settings.urls.guard.network = Arc::new(network);
        self
    }

    /// Checks the settings, and makes the outbox.
    ///
    /// # Errors
    ///
    /// If a key or a setting is unusable, or the store's role lacks rights on the tables.
    pub fn build(self) -> Result<Outbox, ConfigError> {
        let Self { database, database_name, key, other_keys, settings, mistake } = self;
        mistake.map_or(Ok(()), Err)?;
        settings.retries.check()?;
        check_duration("timeout", settings.timeout)?;
        check_duration("retention", settings.retention)?;
        check_duration("time after which an endpoint is disabled", settings.disable_after)?;
        if let Some(fault) = &database.unusable_inbox {
            return Err(ConfigError::setting(format!("this store cannot hold an outbox: {fault}")));
        }
        let cipher = Cipher::new(&key, &other_keys)?;
        let Database { maintenance, outbox: tables, runtime, .. } = &*database;
        // Turns are what spares a failing receiver, so they do not wait for their index to be built.
        let queue = Queue::new(
            OUTBOX.into(),
            Timing { handler_timeout: settings.timeout + OVERHEAD, store_timeout: STORE_TIMEOUT },
            Discipline {
                has_lanes: false,
                places_with: Some(maintenance.clone()),
                takes_turns: Some(Arc::new(true.into())),
            },
            Budget::new(DEFAULT_BUDGET),
            &**maintenance,
            runtime,
        );
        let reader = tables.new_connection(Access::Read);
        let storage = Arc::new(Storage { reader: reader.clone(), retention: settings.retention });
        let publisher = Publisher {
            writer: tables.new_connection(Access::Write),
            storage: storage.clone(),
            wake: queue.waker(),
        };
        let shared = Shared {
            operator: database.operator(Queues::One(OUTBOX.into()), queue.waker()),
            queue,
            reader,
            writer: tables.clone(),
            storage,
            publisher: Batcher::start(publisher, runtime),
            cipher,
            settings,
            client: OnceLock::new(),
            runtime: runtime.clone(),
            database: database_name,
        };
        Ok(Outbox { shared: Arc::new(shared), tenants: Tenants::All })
    }

    fn noting(self, result: Result<(), ConfigError>) -> Self {
        Self { mistake: self.mistake.or(result.err()), ..self }
    }
}

impl fmt::Debug for OutboxBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OutboxBuilder").field("urls", &self.settings.urls).finish_non_exhaustive()
    }
}
