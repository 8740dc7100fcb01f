//! One endpoint's way into the inbox: from a verified request to a job in its queue.

use std::{
    sync::{Arc, Once, Weak},
    time::Duration,
};

use futures_util::FutureExt;
use http::request::Parts;
use tokio::time::{Instant, sleep};

use super::{Inbox, OrderBy, Redaction, labels, stored_request};
use crate::{
    attempt::EventKey,
    budget::Budget,
    dedup::{Dedup, NotRun},
    error::{ConfigError, StoreError},
    queue::{Discipline, Enqueued, GAUGE_INTERVAL, Kind, Lane, NewJob, Queue, Queues},
    scheme::{CompiledScheme, ReplyMatters},
    store::{Record, sql::Database},
    util::{batcher::Patience, sync::lock, time::Backoff},
    verify::Verified,
};

/// How often to look for events that replicas of an earlier release have stored.
const LABEL_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Intake {
    pub(crate) queue: Arc<Queue>,
    /// This endpoint's events, for its operators.
    pub(crate) inbox: Inbox,
    pub(super) compiled: Arc<CompiledScheme>,
    dedup: Dedup,
    settings: IntakeSettings,
    warn_of_no_workers: Once,
}

#[derive(Default)]
pub(crate) struct IntakeSettings {
    pub(crate) redaction: Redaction,
    pub(crate) order_by: Option<OrderBy>,
    pub(crate) has_tenants: bool,
}

impl Intake {
    pub(crate) fn new(
        database: &Database,
        dedup: Dedup,
        compiled: Arc<CompiledScheme>,
        budget: Arc<Budget>,
        settings: IntakeSettings,
    ) -> Result<Arc<Self>, ConfigError> {
        let (name, scheme) = (dedup.endpoint(), compiled.scheme.name());
        if matches!(compiled.scheme.reply_matters, ReplyMatters::Always) {
            return Err(ConfigError::setting(format!(
                "{scheme} acts on every reply, so no event could go to an inbox; use a store in its place"
            )));
        }
        if Kind::of_queue(name) == Kind::Outbox {
            return Err(ConfigError::setting(format!(
                "{name} is the outbox's name; give the inbox another"
            )));
        }
        if let Some(fault) = &database.unusable_inbox {
            return Err(ConfigError::setting(format!("this store cannot hold an inbox: {fault}")));
        }
        settings.order_by.iter().try_for_each(OrderBy::check)?;
        let owner = lock(&database.inbox_schemes)
            .entry(name.into())
            .or_insert_with(|| scheme.into())
            .clone();
        if owner != scheme {
            return Err(ConfigError::setting(format!(
                "the inbox {name:?} is {owner}'s already, and their workers would take one another's events; give {scheme} another name"
            )));
        }
        let queue = Queue::new(
            name.into(),
            dedup.timing(),
            Discipline {
                has_lanes: settings.order_by.is_some(),
                takes_turns: settings.has_tenants.then(|| database.is_indexed.clone()),
                places_with: None,
            },
            budget,
            &*database.maintenance,
            &database.runtime,
        );
        let inbox = Inbox(database.operator(Queues::One(queue.name().clone()), queue.waker()));
        let intake = Arc::new(Self {
            queue,
            inbox,
            compiled,
            dedup,
            settings,
            warn_of_no_workers: Once::new(),
        });
        database.runtime.spawn(register(Arc::downgrade(&intake)));
        database.runtime.spawn(label_older_events(Arc::downgrade(&intake)));
        if cfg!(feature = "metrics") {
            database.runtime.spawn(report_gauges(Arc::downgrade(&intake)));
        }
        Ok(intake)
    }

    /// The job that stands for this delivery.
    pub(crate) fn job(&self, event: &EventKey, parts: &Parts, verified: &Verified) -> Arc<NewJob> {
        let IntakeSettings { redaction, order_by, .. } = &self.settings;
        let ordering_key = order_by.as_ref().and_then(|order_by| order_by.key(parts, verified));
        Arc::new(NewJob {
            key: event.key.clone(),
            path: event.path,
            lane: ordering_key
                .as_ref()
                .map(|text| Lane::new(self.queue.name(), event.key.tenant_field(), text)),
            labels: labels::of(&event.key, verified),
            head: stored_request::write(parts, verified, ordering_key.as_deref(), redaction),
            body: verified.redacted_body(),
            retention: event.retention,
        })
    }

    /// Succeeds once the job is durable, and was new.
    pub(crate) async fn store(&self, event: &EventKey, job: Arc<NewJob>) -> Result<(), NotRun> {
        self.dedup.check_unrecorded(event)?;
        if !event.former_keys.is_empty() {
            Box::pin(self.dedup.check_former_keys(&event.former_keys)).await?;
        }
        if !self.queue.has_pool() {
            self.warn_of_no_workers.call_once(|| {
                let endpoint = self.dedup.endpoint();
                tracing::warn!(target: "tower_webhook", endpoint, "this process has no workers, so events wait for another's");
            });
        }
        let patience =
            Patience { since: Instant::now(), timeout: self.dedup.timing().store_timeout };
        let send = || self.queue.enqueue(job.clone(), patience).boxed();
        let in_the_way = match self.dedup.call_store(send).await.map_err(NotRun::Store)? {
            Enqueued::New => return Ok(()),
            Enqueued::Known(path) => Record::Done(path),
            Enqueued::Claimed(path) => Record::Pending(path),
            Enqueued::LaneLocked => {
                let cause = "another transaction keeps the event's ordering key locked";
                return Err(NotRun::Store(StoreError::new(cause)));
            }
        };
        NotRun::check(in_the_way.refuse(event.path), &event.key)
    }
}

/// Makes the endpoint's name known to operators before its first event. It ends with the layer.
async fn register(intake: Weak<Intake>) {
    let mut backoff = Backoff::new();
    while let Some((driver, name)) =
        intake.upgrade().map(|intake| (intake.inbox.0.writer.clone(), intake.queue.name().clone()))
    {
        match driver.register(&name).await.map_err(StoreError::from) {
            Ok(()) => return,
            Err(error) => {
                tracing::debug!(target: "tower_webhook", %error, "the inbox's name is not registered yet")
            }
        }
        sleep(backoff.next_pause()).await;
    }
}

/// Gives the events that an earlier release stored the labels that it did not, until the layer is dropped.
async fn label_older_events(intake: Weak<Intake>) {
    let mut after = None;
    while let Some((driver, name, compiled)) = intake.upgrade().map(|intake| {
        (intake.inbox.0.writer.clone(), intake.queue.name().clone(), intake.compiled.clone())
    }) {
        after = labels::add_missing(&*driver, name, &compiled, after).await.unwrap_or_else(|error| {
            tracing::debug!(target: "tower_webhook", %error, "older events are not labelled yet");
            None
        });
        drop(driver);
        if after.is_none() {
            sleep(LABEL_INTERVAL).await;
        }
    }
}

/// Sets the gauges of the inbox's depth until the layer is dropped. This is no job of the workers,
/// because the depth matters most when there are none.
async fn report_gauges(intake: Weak<Intake>) {
    while let Some(inbox) = intake.upgrade().map(|intake| intake.inbox.clone()) {
        inbox.0.set_gauges().await;
        drop(inbox);
        sleep(GAUGE_INTERVAL).await;
    }
}
