//! The queue's runner for the outbox: one attempt at one delivery, and the hooks.

use std::{
    panic::{AssertUnwindSafe, resume_unwind},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, join},
};
use moka::sync::Cache;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::Instrument;

use super::{
    attempt::Record,
    deliveries::Deliveries,
    delivery::Details,
    destination::{Answer, Destination, Outgoing, Sent},
    endpoint::{DisabledFor, Endpoint},
    error::{OutboxError, Result},
    id::{DeliveryKey, Tenants, tenant_of},
    rate::{Booker, Booking, HORIZON, max_slots},
    running::Running,
    shared::Shared,
};
use crate::{
    attempt::AttemptState,
    error::StoreError,
    key::Key,
    queue::{Access, DeadJob, Failure, Feedback, Payload, Report, Retry, Runner, Signal, Verdict},
    store::sql::outbox::{Failing, Tables, Target},
    util::{batcher::Batcher, sync::lock},
};

/// How long an attempt waits for the database, before its request and again after it.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(2);
/// The time that an attempt has beside its request's: to book a slot, wait for it, and note a failure.
pub(super) const OVERHEAD: Duration = DATABASE_TIMEOUT.saturating_add(HORIZON).saturating_mul(2);
/// How long an endpoint is held after this process was unable to send to it, and the time between two
/// log lines about that.
const FAULT_PAUSE: Duration = Duration::from_secs(5);
/// Deliveries of a disabled endpoint that become dead letters at once.
const MAX_UNSENT: usize = 32;
/// How many endpoints are kept decrypted, and for how long each.
const MAX_CACHED: u64 = 65_536;
const CACHED_FOR: Duration = Duration::from_secs(300);

pub(super) type Hook<T> = Box<dyn Fn(T) -> BoxFuture<'static, ()> + Send + Sync>;

#[derive(Default)]
pub(super) struct Hooks {
    pub(super) on_dead: Option<Hook<Details>>,
    pub(super) on_disabled: Option<Hook<Endpoint>>,
}

/// The latest reason why this process could not send, and when it was logged.
pub(super) type Fault = Arc<Mutex<Option<(OutboxError, Instant)>>>;

pub(super) struct OutboxRunner {
    shared: Arc<Shared>,
    hooks: Hooks,
    health: Tables,
    slots: Batcher<Booker>,
    running: Running,
    /// By an endpoint's id and version. Each fetch brings the version, so no entry is ever stale.
    destinations: Cache<(String, i64), Arc<Destination>>,
    fault: Fault,
}

impl OutboxRunner {
    pub(super) fn new(shared: Arc<Shared>, hooks: Hooks, fault: Fault) -> Self {
        let connect = || shared.writer.new_connection(Access::Write);
        Self {
            health: connect(),
            slots: Batcher::start(Booker(connect()), &shared.runtime),
            running: Running::default(),
            destinations: Cache::builder()
                .max_capacity(MAX_CACHED)
                .time_to_live(CACHED_FOR)
                .build(),
            shared,
            hooks,
            fault,
        }
    }

    async fn attempt(
        &self,
        key: &Key,
        Payload { head, body }: Payload,
        number: Option<u32>,
        deadline: Instant,
    ) -> Result<Report> {
        // The endpoint has been removed.
        let Some(parts) = DeliveryKey::of(key).filter(|_| !head.is_empty()) else {
            return Ok(Verdict::Unhandled.into());
        };
        let target: Target<'_> = serde_json::from_slice(&head).map_err(StoreError::new)?;
        if target.disabled_for.is_some() {
            let failure = Failure::new("the endpoint is disabled").retry(Retry::Never);
            let feedback = Feedback {
                signal: Signal::Answered,
                max_running: MAX_UNSENT,
                wait: Duration::ZERO,
            };
            return Ok(Report { feedback: Some(feedback), ..Verdict::Failed(failure).into() });
        }
        let destination = self.destination(parts.endpoint, &target)?;
        let client = self.shared.client().map_err(|error| OutboxError::SetUp(error.to_string()))?;
        let interval = destination.rate.map(|rate| rate.interval());
        let max_running = destination.concurrency.min(interval.map_or(usize::MAX, max_slots));
        let Some(_permit) = self.running.admit(parts.endpoint, destination.concurrency) else {
            return Ok(deferred(max_running, Duration::ZERO));
        };
        if let Some(interval) = interval {
            match self.book(parts.endpoint, interval).await? {
                Some(slot) => sleep_until(slot).await,
                None => return Ok(deferred(max_running, interval.clamp(HORIZON / 4, HORIZON))),
            }
        }

        let id = parts.message_id();
        let span = tracing::info_span!(
            target: "tower_webhook",
            parent: None,
            "webhook_delivery",
            endpoint = parts.endpoint,
            %key,
            id,
            event_type = target.event_type,
            tenant = tenant_of(parts.tenant()),
            attempt = number,
        );
        let message = Outgoing {
            id: &id,
            event_type: &target.event_type,
            content_type: &target.content_type,
            body,
        };
        let deadline =
            (deadline - DATABASE_TIMEOUT).min(Instant::now() + self.shared.settings.timeout);
        let Sent { answer, record } =
            destination.send(client, message, deadline).instrument(span).await;
        if answer == Answer::NoSocket {
            let cause = record.error.unwrap_or_default();
            return Err(OutboxError::SetUp(format!("no connection can be opened: {cause}")));
        }
        let has_disabled = self.note_health(key, &target, answer).await;
        Ok(report(answer, record, has_disabled, max_running))
    }

    fn destination(&self, id: &str, target: &Target<'_>) -> Result<Arc<Destination>> {
        let open = || self.shared.open(id, target.sealed).map(Arc::new);
        self.destinations
            .try_get_with((id.into(), target.version), open)
            .map_err(Arc::unwrap_or_clone)
    }

    async fn book(&self, endpoint: &str, interval: Duration) -> Result<Option<Instant>> {
        let booking = self.slots.call(Booking { endpoint: endpoint.into(), interval }, None);
        Ok(timeout(DATABASE_TIMEOUT, booking).await.unwrap_or(Ok(None))?)
    }

    /// Begins, extends or ends the endpoint's run of failures, and tells whether that disabled it. If
    /// this cannot be written, the next attempt tries again.
    async fn note_health(&self, delivery: &Key, target: &Target<'_>, answer: Answer) -> bool {
        let (disable_after, reason) = match answer {
            Answer::Accepted if target.failing_since.is_none() => return false,
            Answer::Gone => (Duration::ZERO, DisabledFor::Gone),
            _ => (self.shared.settings.disable_after, DisabledFor::Failing),
        };
        let (endpoint, reason) = (delivery.tenant_field(), reason.as_str());
        let failing = Failing { delivery, version: target.version, disable_after, reason };
        let noting = async {
            match answer {
                Answer::Accepted => self.health.note_success(endpoint).await.map(|()| false),
                _ => self.health.note_failure(failing).await,
            }
        };
        let noted = timeout(DATABASE_TIMEOUT, noting).await;
        let has_disabled = matches!(noted, Ok(Ok(true)));
        if has_disabled {
            tracing::error!(target: "tower_webhook", endpoint, reason, "the endpoint has been disabled");
        }
        has_disabled
    }

    /// Has the delivery wait without spending an attempt, since the fault is ours and not the receiver's.
    fn note_fault(&self, error: OutboxError) -> Report {
        let mut fault = lock(&self.fault);
        if fault.as_ref().is_none_or(|(_, logged_at)| logged_at.elapsed() >= FAULT_PAUSE) {
            tracing::error!(target: "tower_webhook", "deliveries are waiting: {error}");
            *fault = Some((error, Instant::now()));
        }
        deferred(1, FAULT_PAUSE)
    }

    async fn call_hooks(&self, key: &Key) -> Result<()> {
        // The queue takes a call that overruns for made, so a slow database must fail it sooner.
        let read =
            timeout(self.shared.settings.timeout + DATABASE_TIMEOUT, self.hook_arguments(key));
        let (endpoint, details) =
            read.await.map_err(|_| StoreError::new("the database did not answer in time"))??;
        // One hook that hangs or panics must not cost the other its call.
        let Hooks { on_dead, on_disabled } = &self.hooks;
        let (first, second) = join(call(on_disabled, endpoint), call(on_dead, details)).await;
        first.and(second).map_err(|panic| resume_unwind(panic))
    }

    /// What each hook is to be told of this dead letter, if anything.
    async fn hook_arguments(&self, key: &Key) -> Result<(Option<Endpoint>, Option<Details>)> {
        let (mut endpoint, mut details) = (None, None);
        if self.hooks.on_disabled.is_some() {
            // The delivery that disables an endpoint dies with it, and so its hook is owed as surely.
            let mut rows =
                self.shared.endpoint_rows(&Tenants::All, Some(key.tenant_field())).await?;
            rows.retain(|row| row.disabled_by.as_deref() == Some(key.as_str()));
            endpoint = Endpoint::of_all(&rows, &[])?.pop();
        }
        if self.hooks.on_dead.is_some() {
            let shared = self.shared.clone();
            details = Deliveries { shared, tenants: Tenants::All, endpoint: None }.get(key).await?;
        }
        Ok((endpoint, details))
    }
}

impl Runner for OutboxRunner {
    fn run(
        &self,
        payload: Payload,
        attempt: Arc<AttemptState>,
        deadline: Instant,
    ) -> BoxFuture<'_, Report> {
        Box::pin(async move {
            let attempted =
                self.attempt(&attempt.event.key, payload, attempt.number, deadline).await;
            attempted.unwrap_or_else(|error| self.note_fault(error))
        })
    }

    fn has_dead_letter_hook(&self) -> bool {
        self.hooks.on_dead.is_some() || self.hooks.on_disabled.is_some()
    }

    fn on_dead(&self, job: DeadJob) -> BoxFuture<'_, std::result::Result<(), StoreError>> {
        async move { self.call_hooks(&job.attempt.event.key).await.map_err(StoreError::new) }
            .boxed()
    }
}

async fn call<T>(hook: &Option<Hook<T>>, argument: Option<T>) -> std::thread::Result<()> {
    let Some((hook, argument)) = hook.as_ref().zip(argument) else { return Ok(()) };
    AssertUnwindSafe(async { hook(argument).await }).catch_unwind().await
}

fn deferred(max_running: usize, wait: Duration) -> Report {
    Report {
        feedback: Some(Feedback { signal: Signal::Untried, max_running, wait }),
        ..Verdict::Deferred.into()
    }
}

/// What an answer means for the delivery, and for the pace of its endpoint.
fn report(answer: Answer, record: Record, has_disabled: bool, max_running: usize) -> Report {
    let failure = Failure::new(record.error.clone().unwrap_or_default());
    let wait = if let Answer::Failed(asked) = answer { asked } else { None };
    let verdict = match answer {
        Answer::Accepted => Verdict::Succeeded,
        _ if has_disabled => Verdict::Failed(failure.retry(Retry::Never)),
        Answer::TimedOut => Verdict::TimedOut,
        _ => Verdict::Failed(failure.retry(wait.map_or(Retry::OnSchedule, Retry::NotBefore))),
    };
    let signal = match answer {
        Answer::Accepted | Answer::Rejected => Signal::Answered,
        // The other deliveries of a disabled endpoint are not sent, so they need not wait for a probe.
        _ if has_disabled => Signal::Answered,
        _ => Signal::Failed,
    };
    let wait = wait.filter(|_| matches!(record.status, Some(429 | 503))).unwrap_or_default();
    Report {
        verdict,
        record: serde_json::to_string(&record).ok(),
        feedback: Some(Feedback { signal, max_running, wait }),
    }
}
