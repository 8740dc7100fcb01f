//! The workers' settings, and the queue's runner that turns a job back into a delivery.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::Request;
use tokio::{task::JoinHandle, time::Instant};

use super::{Intake, stored_request::StoredHead};
use crate::{
    attempt::AttemptState,
    error::{BoxError, ConfigError, StoreError},
    queue::{
        DeadHead, DeadJob, Failure, Payload, Pool, PoolSettings, Queue, Report, RetryPolicy,
        Runner, Summary, Until, Verdict,
    },
    scheme::CompiledScheme,
    verify::Verified,
};

/// Takes a stored delivery to the user's service.
type Deliver = dyn Fn(StoredDelivery) -> BoxFuture<'static, Verdict> + Send + Sync;
type Hook = dyn Fn(DeadLetter) -> BoxFuture<'static, ()> + Send + Sync;

/// Runs an endpoint's stored events through your service. [`WebhookLayer::workers`] makes it.
///
/// Any number of processes can run workers on one inbox. Each attempt has the layer's
/// [`handler_timeout`](crate::WebhookBuilder::handler_timeout), and events run in no fixed order
/// unless the layer has [`order_by`](crate::WebhookBuilder::order_by).
///
/// [`WebhookLayer::workers`]: crate::WebhookLayer::workers
#[must_use = "workers do nothing until they are started"]
pub struct Workers {
    queue: Arc<Queue>,
    runner: InboxRunner,
    settings: PoolSettings,
}

/// An event that has no attempts left, as [`Workers::on_dead`] gets it.
#[derive(Clone)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The delivery, with its key, id and body.
    pub event: Verified,
    /// How many attempts it has had.
    pub attempts: u32,
    /// Why the last one failed.
    pub error: String,
}

/// One attempt at a stored delivery.
pub(crate) struct StoredDelivery {
    pub(crate) request: Request<Bytes>,
    pub(crate) verified: Verified,
    /// The template that axum had matched when it was received.
    pub(crate) route: Option<String>,
    /// With no template, the prefix of the nested service that received it.
    pub(crate) nest: Option<String>,
    pub(crate) deadline: Instant,
}

impl Workers {
    pub(crate) fn new(intake: &Intake, deliver: Box<Deliver>) -> Self {
        Self {
            queue: intake.queue.clone(),
            runner: InboxRunner { compiled: intake.compiled.clone(), deliver, on_dead: None },
            settings: PoolSettings::default(),
        }
    }

    /// Sets how many events run at once in this process, up to 10,000. The default is 16.
    ///
    /// With [`Tenants`](crate::Tenants), one tenant gets three quarters of them at most.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.settings.concurrency = concurrency;
        self
    }

    /// Sets the delay before each retry, and so their number. Each is lengthened by up to a tenth.
    ///
    /// The default is 5 s, 1 min, 5 min, 30 min, 2 h, 6 h and 15 h.
    pub fn retries(mut self, delays: impl IntoIterator<Item = Duration>) -> Self {
        self.settings.policy = RetryPolicy(delays.into_iter().collect());
        self
    }

    /// Sets how often free workers look for what other processes have stored. The default is 1 s.
    pub fn poll_interval(mut self, poll_interval: Duration) -> Self {
        self.settings.poll_interval = poll_interval;
        self
    }

    /// Lets the later events with a dead letter's [ordering key](crate::WebhookBuilder::order_by) run.
    ///
    /// By default they wait until it is replayed, skipped or discarded.
    pub fn continue_after_dead(mut self) -> Self {
        self.settings.dead_head = DeadHead::Leaves;
        self
    }

    /// Calls `hook` after an event has become a dead letter, for up to the handler timeout.
    ///
    /// It is called at least once. If the process dies before the call has ended, any worker that
    /// has a hook makes it again after one lease.
    pub fn on_dead<F: Future<Output = ()> + Send + 'static>(
        mut self,
        hook: impl Fn(DeadLetter) -> F + Send + Sync + 'static,
    ) -> Self {
        self.runner.on_dead = Some(Box::new(move |letter| hook(letter).boxed()));
        self
    }

    /// Begins no more attempts once `signal` has completed.
    ///
    /// Give it the signal that stops your server, so that the workers do not go on while the server
    /// waits for its last requests. [`shutdown`](crate::WebhookLayer::shutdown) still waits for the
    /// attempts that are running.
    pub fn with_graceful_shutdown(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.settings.stop_signal = Some(signal.boxed()).into();
        self
    }

    /// Starts the workers. They run until [`shutdown`](crate::WebhookLayer::shutdown), and wait out
    /// an outage of the database.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, the layer has been shut down, or there is no tokio runtime.
    pub fn start(self) -> Result<(), ConfigError> {
        self.spawn(Until::Stopped).map(drop)
    }

    /// Runs events until none is due: for a scheduled job, or a test.
    ///
    /// A handler that fails is no error here; the [`Summary`] tells of it.
    ///
    /// # Errors
    ///
    /// As for [`start`](Self::start), or if the database fails.
    pub async fn run_until_idle(self) -> Result<Summary, BoxError> {
        Ok(self.spawn(Until::Idle)?.await??)
    }

    fn spawn(self, until: Until) -> Result<JoinHandle<Result<Summary, StoreError>>, ConfigError> {
        Pool::start(self.queue, self.runner, self.settings, until)
    }
}

struct InboxRunner {
    compiled: Arc<CompiledScheme>,
    deliver: Box<Deliver>,
    on_dead: Option<Box<Hook>>,
}

impl InboxRunner {
    fn verified(&self, head: &StoredHead<'_>, body: Bytes, attempt: Arc<AttemptState>) -> Verified {
        let mut verified = head.verified(&self.compiled, body);
        verified.attempt_state = Some(attempt);
        verified
    }

    fn restore(
        &self,
        Payload { head, body }: Payload,
        attempt: Arc<AttemptState>,
        deadline: Instant,
    ) -> Result<StoredDelivery, Failure> {
        let (head, ours) = (StoredHead::read(&head), self.compiled.scheme.name());
        if let Some(theirs) = head.scheme().filter(|theirs| *theirs != ours) {
            return Err(Failure::new(format!(
                "it was received under the scheme {theirs}, and these workers have {ours}; give each sender an inbox name of its own"
            )));
        }
        let request = head.request(body.clone());
        Ok(StoredDelivery {
            request: request.map_err(|error| {
                Failure::new(format!("the stored request cannot be read: {error}"))
            })?,
            verified: self.verified(&head, body, attempt),
            nest: head.nest().map(String::from),
            route: head.route().map(String::from),
            deadline,
        })
    }
}

impl Runner for InboxRunner {
    fn run(
        &self,
        payload: Payload,
        attempt: Arc<AttemptState>,
        deadline: Instant,
    ) -> BoxFuture<'_, Report> {
        Box::pin(async move {
            match self.restore(payload, attempt, deadline) {
                Ok(delivery) => (self.deliver)(delivery).await.into(),
                Err(failure) => Verdict::Failed(failure).into(),
            }
        })
    }

    fn has_dead_letter_hook(&self) -> bool {
        self.on_dead.is_some()
    }

    fn on_dead(
        &self,
        DeadJob { payload, attempt, error }: DeadJob,
    ) -> BoxFuture<'_, Result<(), StoreError>> {
        let attempts = attempt.number.unwrap_or_default();
        let event = self.verified(&StoredHead::read(&payload.head), payload.body, attempt);
        match &self.on_dead {
            Some(hook) => hook(DeadLetter { event, attempts, error }).map(Ok).boxed(),
            None => Box::pin(async { Ok(()) }),
        }
    }
}

// The error can hold a handler's private cause, which stays out of logs.
impl fmt::Debug for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetter")
            .field("event", &self.event)
            .field("attempts", &self.attempts)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers")
            .field("endpoint", self.queue.name())
            .field("concurrency", &self.settings.concurrency)
            .field("retries", &self.settings.policy.0)
            .finish_non_exhaustive()
    }
}
