//! The cache of keys, and the lookups that fill it.

use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use tokio::{
    sync::Semaphore,
    task::JoinHandle,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    LookupError,
    allowance::Allowance,
    known::{Known, KnownKeys},
    source::{CacheSettings, KeySource, Loaded, Secrecy},
};
use crate::{
    error::BoxError,
    scheme::Scheme,
    util::{sync::lock, time::Backoff},
    verify::Keys,
};

/// The least time between two lookups that mismatched signatures cause for one tenant. It bounds
/// the load that forged requests put on the user's database.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// How long after its first failure a lookup is tried again, where the sender never retries. With
/// two default timeouts, it stays under the 10 s after which GitHub hangs up.
const RETRY_PERIOD: Duration = Duration::from_secs(5);

/// The least time between two sweeps for expired keys, each of which reads the whole cache.
const MIN_SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// How long public keys are used past their lifetime, after each lookup that fails.
const GRACE: Duration = Duration::from_secs(30);

pub(crate) struct KeyCache {
    source: Box<dyn KeySource>,
    settings: CacheSettings,
    /// A sender that retries gets 503 for a failed lookup at once. For any other, that would lose the event.
    retry_period: Duration,
    /// Of secrets, it holds only those under which a signature has verified. So unauthenticated clients can neither
    /// grow it nor push anything out, and a tenant that was just created is not refused as unknown.
    known: KnownKeys,
    flights: Mutex<Flights>,
    /// Bounds the lookups that run at once.
    permits: Semaphore,
    /// Bounds those for texts that are not in the cache, so that a flood leaves permits for the rest.
    unknown_permits: Semaphore,
}

/// The result of checking a request, and whether its signature matched the keys.
pub(crate) enum KeyCheck<T> {
    Matched(T),
    Mismatched(T),
}

/// Why the cache could not serve a request.
pub(crate) struct Miss {
    arrived: Instant,
    /// The cached keys that the signature did not match, if there were any.
    mismatched: Option<Arc<Known>>,
}

type Found = Result<Option<Arc<Known>>, LookupError>;

#[derive(Default)]
struct Flights {
    running: HashMap<String, Weak<Flight>>,
    /// Counts invalidations, so that a lookup that began before one is not cached after it.
    epoch: u64,
    /// The task that drops expired keys. It runs only while the cache holds some keys.
    sweeper: Option<JoinHandle<()>>,
    allowance: Allowance,
}

/// A single-flight lookup: concurrent requests share it. One for secrets is cancelled when the last one goes.
struct Flight {
    result: Shared<BoxFuture<'static, Found>>,
    key_cache: Arc<KeyCache>,
    text: String,
}

impl KeyCache {
    pub(super) fn new(
        source: impl KeySource,
        settings: CacheSettings,
        scheme: &Scheme,
    ) -> Arc<Self> {
        Arc::new(Self {
            source: Box::new(source),
            settings,
            retry_period: if scheme.retries { Duration::ZERO } else { RETRY_PERIOD },
            known: KnownKeys::new(settings.capacity),
            flights: Mutex::default(),
            permits: Semaphore::new(settings.concurrency),
            unknown_permits: Semaphore::new(settings.concurrency.div_ceil(2)),
        })
    }

    /// The longest that [`look_further`](Self::look_further) takes: a lookup that fails, the
    /// retries, and a last lookup.
    pub(crate) fn longest_wait(&self) -> Duration {
        2 * (self.settings.timeout + MIN_REFRESH_INTERVAL) + self.retry_period
    }

    /// What `verify` gives, if the text's keys are cached and match.
    pub(crate) fn try_cached<T>(
        &self,
        text: &str,
        verify: impl FnOnce(&Keys) -> KeyCheck<T>,
    ) -> Result<T, Miss> {
        let arrived = Instant::now();
        let cached = self.known.get(text, arrived);
        match cached.as_ref().map(|cached| verify(&cached.keys)) {
            Some(KeyCheck::Matched(output)) => Ok(output),
            _ => Err(Miss { arrived, mismatched: cached }),
        }
    }

    /// Looks the text up and tries `verify` on its keys. Cached keys that did not match may have
    /// been rotated since. `None` is an unknown text.
    pub(crate) async fn look_further<T>(
        self: &Arc<Self>,
        text: &str,
        miss: Miss,
        verify: impl Fn(&Keys) -> KeyCheck<T>,
    ) -> Result<Option<T>, LookupError> {
        let Some(found) = self.find_with_retries(text, &miss).await? else {
            return Ok(None);
        };
        let verdict = verify(&found.keys);
        match (&verdict, self.settings.secrecy) {
            (KeyCheck::Matched(_), Secrecy::Secret) => {
                let mut flights = lock(&self.flights);
                if flights.epoch == found.epoch && !self.known.contains(text) {
                    self.remember(&mut flights, text, found);
                }
            }
            // The key may have been published since, so this is no reason to refuse.
            (KeyCheck::Mismatched(_), Secrecy::Public) if found.asked_at < miss.arrived => {
                return Err(LookupError::new(
                    "the request names a key that is not among those last fetched",
                ));
            }
            _ => {}
        }
        Ok(Some(verdict.into_output()))
    }

    pub(crate) fn invalidate(&self, name: &str) {
        let mut flights = lock(&self.flights);
        flights.epoch += 1;
        flights.running.clear();
        self.known.invalidate(name);
    }

    async fn find_with_retries(self: &Arc<Self>, text: &str, miss: &Miss) -> Found {
        let mut found = self.find(text, miss).await;
        let (give_up_at, mut backoff) = (Instant::now() + self.retry_period, Backoff::new());
        while found.is_err() && Instant::now() < give_up_at {
            sleep_until(give_up_at.min(Instant::now() + backoff.next_pause())).await;
            found = self.find(text, miss).await;
        }
        found
    }

    /// Joins the lookup that is running for this text, or starts one.
    async fn find(self: &Arc<Self>, text: &str, miss: &Miss) -> Found {
        let flight = {
            let mut flights = lock(&self.flights);
            // Another request's lookup may have filled the cache since the miss.
            let cached = self.known.get(text, miss.arrived);
            if cached.as_ref().map(Arc::as_ptr) != miss.mismatched.as_ref().map(Arc::as_ptr)
                && cached.is_some()
            {
                return Ok(cached);
            }
            let is_running =
                flights.running.get(text).is_some_and(|flight| flight.strong_count() > 0);
            let is_unknown = miss.mismatched.is_some() || !self.known.contains(text);
            if self.settings.secrecy == Secrecy::Public
                && is_unknown
                && !is_running
                && !flights.allowance.take()
            {
                return Err(LookupError::new("too many requests name keys that are not known"));
            }
            let epoch = flights.epoch;
            let running = flights.running.entry(text.into()).or_default();
            running.upgrade().unwrap_or_else(|| {
                let lookup = self.clone().look_up(text.into(), miss.mismatched.clone(), epoch);
                let result = lookup.boxed().shared();
                let flight =
                    Arc::new(Flight { result, key_cache: self.clone(), text: text.into() });
                *running = Arc::downgrade(&flight);
                // A fetch outlives its requests. Otherwise clients that hang up could start any number
                // for expired keys, and a source that hangs would never count as failing.
                if self.settings.secrecy == Secrecy::Public {
                    let flight = flight.clone();
                    tokio::spawn(async move { drop(flight.result.clone().await) });
                }
                flight
            })
        };
        flight.result.clone().await
    }

    async fn look_up(
        self: Arc<Self>,
        text: String,
        mismatched: Option<Arc<Known>>,
        epoch: u64,
    ) -> Found {
        let is_public = self.settings.secrecy == Secrecy::Public;
        if let Some(mismatched) = mismatched.filter(|_| !is_public) {
            let not_before = *lock(&mismatched.tried_at) + MIN_REFRESH_INTERVAL;
            if Instant::now() < not_before {
                sleep_until(not_before).await;
            }
            *lock(&mismatched.tried_at) = Instant::now();
        }
        let (asked_at, was_cached) = (Instant::now(), self.known.contains(&text));
        let call = AssertUnwindSafe(self.call_with_permits(text.clone(), was_cached));
        let found = match timeout(self.settings.timeout, call.catch_unwind()).await {
            Ok(Ok(Ok(loaded))) => Ok(loaded.map(|Loaded { name, keys, lifetime }| {
                let (expires_at, tried_at) = (asked_at + lifetime, Mutex::new(asked_at));
                Arc::new(Known { name, keys, asked_at, expires_at, epoch, tried_at })
            })),
            Ok(Ok(Err(error))) => Err(LookupError::new(error.to_string())),
            Ok(Err(_)) => Err(LookupError::new("it panicked")),
            Err(_) => {
                Err(LookupError::new(format!("no answer within {:?}", self.settings.timeout)))
            }
        };
        let mut flights = lock(&self.flights);
        if flights.epoch == epoch {
            flights.running.remove(&text);
            match &found {
                Ok(Some(known)) if was_cached || is_public => {
                    self.remember(&mut flights, &text, known.clone())
                }
                Ok(None) if was_cached => self.known.remove(&text),
                Err(error) if is_public => {
                    if let Some(known) = self.known.prolong(&text, Instant::now() + GRACE) {
                        let cause = error.clone().of("fetching the sender's keys");
                        tracing::warn!(target: "tower_webhook", "{cause}; those fetched before are still used");
                        return Ok(Some(known));
                    }
                }
                _ => {}
            }
        }
        found
    }

    /// Calls the source, within the bounds on concurrency.
    async fn call_with_permits(
        &self,
        text: String,
        was_cached: bool,
    ) -> Result<Option<Loaded>, BoxError> {
        let permits = async {
            let as_unknown =
                if was_cached { None } else { Some(self.unknown_permits.acquire().await) };
            (as_unknown, self.permits.acquire().await)
        };
        // The wait gets only half of the timeout. Otherwise, in a long queue, every lookup would
        // start too late to finish.
        let _permits = timeout(self.settings.timeout / 2, permits)
            .await
            .map_err(|_| "too many lookups are waiting")?;
        self.source.load(text).await
    }

    /// Caches the keys, and makes sure that a task will drop secret ones when they expire.
    fn remember(self: &Arc<Self>, flights: &mut Flights, text: &str, known: Arc<Known>) {
        let expires_at = known.expires_at;
        self.known.insert(text, known);
        // A sweeper is also finished if the runtime that it ran on has stopped.
        if self.settings.secrecy == Secrecy::Secret
            && flights.sweeper.as_ref().is_none_or(JoinHandle::is_finished)
        {
            flights.sweeper = Some(tokio::spawn(Self::sweep(Arc::downgrade(self), expires_at)));
        }
    }

    /// Drops keys as they expire, so that an idle tenant's secrets do not stay in memory.
    async fn sweep(key_cache: Weak<Self>, mut next_expiry: Instant) {
        loop {
            sleep(MIN_SWEEP_INTERVAL.max(next_expiry - Instant::now())).await;
            let Some(key_cache) = key_cache.upgrade() else { return };
            // Locked, so that no keys are cached between finding none and ending.
            let mut flights = lock(&key_cache.flights);
            let Some(expiry) = key_cache.known.drop_expired() else {
                flights.sweeper = None;
                return;
            };
            next_expiry = expiry;
        }
    }
}

impl<T> KeyCheck<T> {
    fn into_output(self) -> T {
        let (Self::Matched(output) | Self::Mismatched(output)) = self;
        output
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let running = &mut lock(&self.key_cache.flights).running;
        if running.get(&self.text).is_some_and(|flight| flight.strong_count() == 0) {
            running.remove(&self.text);
        }
    }
}
