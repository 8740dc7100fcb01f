//! Calls the runner's hook for a dead job, at least once.
//!
//! The transaction that makes a job dead also notes that its hook is owed. The note is removed after
//! the call, so if the process dies in between, another pool finds it and calls the hook.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::{FutureExt, TryFutureExt};
use tokio::time::timeout;

use super::{DeadJob, JobDetails, Payload, Queue, Queues, State, execute::Executor};
use crate::{
    attempt::{AttemptState, CommittedBy, EventKey, Token},
    error::StoreError,
    key::Key,
};

const INTERRUPTED: &str =
    "its last attempt was interrupted: the process died, or lost the database";

impl Executor {
    pub(super) async fn call_hook(&self, key: Key) {
        if let Err(error) = self.try_to_call_hook(&key).await {
            let endpoint = &*self.queue.name;
            tracing::warn!(target: "tower_webhook", endpoint, %key, %error, "the dead-letter hook is still owed, and will be called after one lease");
        }
    }

    async fn try_to_call_hook(&self, key: &Key) -> Result<(), StoreError> {
        let Queue { name, timing, budget, body_connection, pool_connection, .. } = &*self.queue;
        let read = self.queue.unless_abandoned(async {
            let _reading = self.reading_dead_letter.lock().await;
            let found = body_connection.get(&Queues::One(name.clone()), key).await?;
            // An operator may have replayed or discarded the job since it died.
            let Some(details) = found.filter(|job| job.summary.job.state == State::Dead) else {
                return Ok(None);
            };
            Ok(Some((budget.charge_for_worker(details.body.len()).await, details)))
        });
        if let Some((_charge, details)) = read.await? {
            let hook = async { self.runner.on_dead(dead_job(details)).await };
            let fault = match timeout(timing.handler_timeout, AssertUnwindSafe(hook).catch_unwind())
                .await
            {
                Ok(Ok(called)) => called.map(|()| None)?,
                Ok(Err(_)) => Some("panicked"),
                Err(_) => Some("took too long"),
            };
            if let Some(fault) = fault {
                tracing::error!(target: "tower_webhook", endpoint = &**name, %key, "the dead-letter hook {fault}");
            }
        }
        self.queue.unless_abandoned(pool_connection.mark_hook_called(key).err_into()).await
    }
}

fn dead_job(JobDetails { summary, body, mut attempts, .. }: JobDetails) -> DeadJob {
    let event = EventKey {
        key: summary.job.key,
        path: None,
        retention: Duration::ZERO,
        former_keys: Vec::new(),
    };
    let attempt =
        AttemptState::for_worker(event, Token::unique(), Duration::ZERO, summary.attempts);
    // The attempt is over, so the hook cannot begin a transaction for it.
    attempt.decide(CommittedBy::Layer);
    let error = attempts.pop().and_then(|last| last.error).unwrap_or_else(|| INTERRUPTED.into());
    DeadJob { payload: Payload { head: summary.head, body }, attempt, error }
}
