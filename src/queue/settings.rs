//! What a user can choose of a pool.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{DeadHead, RetryPolicy};
use crate::error::{ConfigError, check_duration};

const MAX_CONCURRENCY: usize = 10_000;

pub(crate) struct PoolSettings {
    pub(crate) concurrency: usize,
    pub(crate) policy: RetryPolicy,
    pub(crate) poll_interval: Duration,
    pub(crate) dead_head: DeadHead,
    /// Stops this pool alone. It is behind a lock only so that the settings are `Sync`.
    pub(crate) stop_signal: std::sync::Mutex<Option<BoxFuture<'static, ()>>>,
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self {
            concurrency: 16,
            policy: RetryPolicy::default(),
            poll_interval: Duration::from_secs(1),
            dead_head: DeadHead::Halts,
            stop_signal: None.into(),
        }
    }
}

impl PoolSettings {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        check_duration("poll interval", self.poll_interval)?;
        self.policy.check()?;
        if !(1..=MAX_CONCURRENCY).contains(&self.concurrency) {
            return Err(ConfigError::setting("the workers' concurrency must be from 1 to 10,000"));
        }
        Ok(())
    }
}
