//! The workers' settings, and the upkeep that goes on beside them.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{task::JoinHandle, time::sleep};

use super::{
    delivery::Details,
    endpoint::Endpoint,
    id::Tenants,
    runner::{Fault, Hooks, OutboxRunner},
    shared::{Shared, default_concurrency},
};
use crate::{
    error::{BoxError, ConfigError, StoreError},
    queue::{DeadHead, GAUGE_INTERVAL, Pool, PoolSettings, Summary, Until},
    store::sql::SWEEP_INTERVAL,
    util::sync::lock,
};

/// Delivers an outbox's messages. [`Outbox::workers`](super::Outbox::workers) makes it.
///
/// Any number of processes can run workers on one outbox.
#[must_use = "workers do nothing until they are started"]
pub struct Workers {
    shared: Arc<Shared>,
    tenants: Tenants,
    hooks: Hooks,
    settings: PoolSettings,
}

impl Workers {
    pub(super) fn new(shared: Arc<Shared>, tenants: Tenants) -> Self {
        let settings = PoolSettings {
            concurrency: default_concurrency(),
            policy: shared.settings.retries.clone(),
            ..PoolSettings::default()
        };
        Self { shared, tenants, hooks: Hooks::default(), settings }
    }

    /// Sets how many attempts this process has under way at once, over all endpoints, up to 10,000.
    ///
    /// The default is 4,096, or a quarter of the process's limit on open files if that is less. It is high
    /// because a receiver that hangs holds a connection until the timeout.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.settings.concurrency = concurrency;
        self
    }

    /// Sets how often the workers look for what other processes have published. The default is 1 s.
    pub fn poll_interval(mut self, poll_interval: Duration) -> Self {
        self.settings.poll_interval = poll_interval;
        self
    }

    /// Lets an endpoint get the later messages with a dead letter's [ordering key](super::Message::ordering_key).
    ///
    /// By default they wait until it is resent, skipped or discarded.
    pub fn continue_after_dead(mut self) -> Self {
        self.settings.dead_head = DeadHead::Leaves;
        self
    }

    /// Calls `hook` after a delivery has become a dead letter.
    ///
    /// It is called at least once. If the process dies before the call has ended, any worker that has a
    /// hook makes it again. A call is cut off a few seconds after the outbox's timeout.
    pub fn on_dead<F: Future<Output = ()> + Send + 'static>(
        mut self,
        hook: impl Fn(Details) -> F + Send + Sync + 'static,
    ) -> Self {
        self.hooks.on_dead = Some(Box::new(move |details| hook(details).boxed()));
        self
    }

    /// Calls `hook` after an endpoint has been disabled, so that you can tell its owner. It is called on
    /// the same terms as [`on_dead`](Self::on_dead).
    pub fn on_disabled<F: Future<Output = ()> + Send + 'static>(
        mut self,
        hook: impl Fn(Endpoint) -> F + Send + Sync + 'static,
    ) -> Self {
        self.hooks.on_disabled = Some(Box::new(move |endpoint| hook(endpoint).boxed()));
        self
    }

    /// Begins no more attempts once `signal` has completed. [`shutdown`](super::Outbox::shutdown) still
    /// waits for those that are under way.
    pub fn with_graceful_shutdown(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.settings.stop_signal = Some(signal.boxed()).into();
        self
    }

    /// Starts the workers. They run until [`shutdown`](super::Outbox::shutdown), and wait out an outage
    /// of the database.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, there are no root certificates, the handle is one tenant's, the outbox
    /// has been shut down, or there is no tokio runtime.
    pub fn start(self) -> Result<(), ConfigError> {
        let shared = self.shared.clone();
        let pool = self.spawn(Until::Stopped, Fault::default())?;
        let upkeep = [tokio::spawn(sweep(shared.clone())), tokio::spawn(report_gauges(shared))];
        tokio::spawn(pool.map(move |_| upkeep.iter().for_each(JoinHandle::abort)));
        Ok(())
    }

    /// Delivers until nothing can be sent now: for a scheduled job, or a test.
    ///
    /// A receiver that fails is no error here; the [`Summary`] tells of it. Deliveries that wait for a
    /// retry, a probe or a rate limit are left.
    ///
    /// # Errors
    ///
    /// As for [`start`](Self::start), if the database fails, or if deliveries had to wait because of this
    /// process, as with a wrong key.
    pub async fn run_until_idle(self) -> Result<Summary, BoxError> {
        let (shared, fault) = (self.shared.clone(), Fault::default());
        let summary = self.spawn(Until::Idle, fault.clone())?.await??;
        shared.sweep_messages().await?;
        lock(&fault).take().map_or(Ok(summary), |(error, _)| Err(error.into()))
    }

    fn spawn(
        self,
        until: Until,
        fault: Fault,
    ) -> Result<JoinHandle<Result<Summary, StoreError>>, ConfigError> {
        if self.tenants != Tenants::All {
            return Err(ConfigError::setting(
                "workers serve every tenant, so start them on the whole outbox",
            ));
        }
        self.shared.client()?;
        let queue = self.shared.queue.clone();
        Pool::start(queue, OutboxRunner::new(self.shared, self.hooks, fault), self.settings, until)
    }
}

async fn sweep(shared: Arc<Shared>) {
    loop {
        if let Err(error) = shared.sweep_messages().await {
            tracing::warn!(target: "tower_webhook", %error, "expired messages were not swept");
        }
        sleep(SWEEP_INTERVAL).await;
    }
}

async fn report_gauges(shared: Arc<Shared>) {
    loop {
        shared.operator.set_gauges().await;
        sleep(GAUGE_INTERVAL).await;
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers")
            .field("concurrency", &self.settings.concurrency)
            .finish_non_exhaustive()
    }
}
