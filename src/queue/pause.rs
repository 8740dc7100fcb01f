//! Pausing and resuming jobs, for every replica.
//!
//! A job that a pause covers is parked: [`PARKED`] is added to its due time, which puts it beyond any
//! fetch. That is done when the pause begins, and when a job is stored. The fetch parks any that it
//! still meets, such as a retry, so no paused job runs whichever way it became due.

use std::time::SystemTime;

use super::{
    Action, AdminDriver, Filter, Millis, Only, Queues, Selection, State, apply_to_all, batch::Tally,
};
use crate::error::StoreError;

/// About three thousand years, so every real due time is less. The stores' SQL has it too.
pub(crate) const PARKED: Millis = Millis(100_000_000_000_000);

/// The events to [pause](crate::inbox::Inbox::pause) or resume: all of an endpoint's, or those of a
/// type, of a tenant, or of both.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct Pause {
    /// The type or `type.action` that it is limited to.
    pub event_type: Option<String>,
    /// The tenant that it is limited to.
    pub tenant: Option<String>,
}

/// A pause that is in force.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Paused {
    /// The name of its endpoint.
    pub endpoint: String,
    /// The events that it covers there.
    pub pause: Pause,
    /// When it began.
    pub since: SystemTime,
    /// Set once it is out of force. It is kept until its jobs have all been unparked.
    pub(crate) lifted_at: Option<Millis>,
}

impl Pause {
    /// Every event.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only those of this type, as in [`Filter::event_type`].
    pub fn event_type(self, event_type: impl Into<String>) -> Self {
        Self { event_type: Some(event_type.into()), ..self }
    }

    /// Only those of this tenant.
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Whether it names an empty type or tenant. That covers no job, and is stored as "any".
    fn is_blank(&self) -> bool {
        [&self.event_type, &self.tenant].iter().any(|name| name.as_deref() == Some(""))
    }

    fn filter(&self, only: Only) -> Filter {
        let Self { event_type, tenant } = self.clone();
        Filter { event_type, tenant, ..Filter::new() }.only(only)
    }
}

/// Puts a pause in force on one queue, and tells whether it is new.
pub(crate) async fn pause(
    driver: &dyn AdminDriver,
    queue: &str,
    pause: &Pause,
) -> Result<bool, StoreError> {
    if pause.is_blank() {
        return Ok(false);
    }
    let is_new = driver.add_pause(queue, pause).await?;
    // One pass is enough, since the fetch parks the jobs that it misses.
    let filter = pause.filter(Only::NotParked).stored_by(driver.now().await?);
    let (queue, selection) =
        (Queues::One(queue.into()), Selection::Matching(&filter, State::Pending));
    Tally::up_to(usize::MAX).pass(driver, &queue, selection, Action::Park).await?;
    Ok(is_new)
}

/// Ends exactly this pause, and tells whether it was in force.
pub(crate) async fn resume(
    driver: &dyn AdminDriver,
    queues: &Queues,
    pause: &Pause,
) -> Result<bool, StoreError> {
    let was_in_force = !pause.is_blank() && driver.lift_pause(queues, pause).await?;
    finish_resuming(driver, queues).await.map(|()| was_in_force)
}

/// Unparks the jobs of every lifted pause. The sweeper does this too, in case an operator's process died.
pub(crate) async fn finish_resuming(
    driver: &dyn AdminDriver,
    queues: &Queues,
) -> Result<(), StoreError> {
    for lifted in driver.pauses(queues).await?.iter().filter(|pause| pause.lifted_at.is_some()) {
        let (queue, filter) =
            (Queues::One((*lifted.endpoint).into()), lifted.pause.filter(Only::Resumed));
        apply_to_all(driver, &queue, &filter, &[State::Pending], Action::Unpark).await?;
        driver.remove_pause(lifted).await?;
    }
    Ok(())
}
