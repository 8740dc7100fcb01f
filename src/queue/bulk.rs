//! Replaying or discarding every event that a filter picks.

use super::{Action, Filter, Only, Operator, State, apply_to_all};
use crate::error::StoreError;

/// The events that a filter picks, to replay or discard. [`Inbox::bulk`](crate::inbox::Inbox::bulk) makes it.
///
/// It works in short transactions, the oldest events first, so workers and deliveries go on meanwhile.
/// It leaves alone the events that are running, and those that arrive or finish after it has begun.
/// If it fails half-way, it is safe to repeat, unless it was [forced](Self::force).
///
/// ```no_run
/// use tower_webhook::inbox::{Filter, Inbox};
///
/// # async fn recover(inbox: Inbox) -> Result<(), tower_webhook::store::StoreError> {
/// let invoices = Filter::new().tenant("acme").event_type("invoice.paid");
/// println!("{} would run", inbox.bulk(&invoices).dry_run().replay().await?);
/// inbox.bulk(&invoices).replay().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until `replay` or `discard` is awaited"]
pub struct Bulk<'a> {
    operator: &'a Operator,
    filter: Filter,
    is_dry_run: bool,
    is_forced: bool,
}

impl<'a> Bulk<'a> {
    pub(crate) fn new(operator: &'a Operator, filter: Filter) -> Self {
        Self { operator, filter, is_dry_run: false, is_forced: false }
    }

    /// Only counts the events that would be changed.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Also covers the events that are done. Replaying those repeats their effects, as
    /// [`force_replay`](crate::inbox::Inbox::force_replay) does.
    pub fn force(self) -> Self {
        Self { is_forced: true, ..self }
    }

    /// [Replays](crate::inbox::Inbox::replay) the pending and the dead events, and tells how many.
    ///
    /// # Errors
    ///
    /// If the database fails, or another transaction keeps some events locked for several seconds.
    pub async fn replay(self) -> Result<u64, StoreError> {
        // Pending events come first, since the others become pending and must not count twice. And one
        // that dies or succeeds after the start is left, since it may be one that this has replayed.
        let now = self.operator.writer.now().await?;
        let filter = self.filter.clone().stored_by(now).only(Only::EndedBy(now));
        match self.is_forced {
            true => {
                self.apply(
                    &filter,
                    &[State::Pending, State::Dead, State::Done],
                    Action::ForceRequeue,
                )
                .await
            }
            false => self.apply(&filter, &[State::Pending, State::Dead], Action::Requeue).await,
        }
    }

    /// [Discards](crate::inbox::Inbox::discard) the blocked, the pending and the dead events, and tells how many.
    /// Those that are done are covered too if the filter names that state.
    ///
    /// # Errors
    ///
    /// As for [`replay`](Self::replay).
    pub async fn discard(self) -> Result<u64, StoreError> {
        // Blocked events come first, or discarding a head would let the next one run.
        let mut states = vec![State::Blocked, State::Pending, State::Dead];
        states.extend(
            (self.is_forced || self.filter.state == Some(State::Done)).then_some(State::Done),
        );
        let filter = self.filter.clone().stored_by(self.operator.writer.now().await?);
        self.apply(&filter, &states, Action::Delete).await
    }

    async fn apply(
        &self,
        filter: &Filter,
        states: &[State],
        action: Action<'_>,
    ) -> Result<u64, StoreError> {
        if self.is_dry_run {
            let mut counts = self.operator.count_states(filter, states).await?;
            let total: u64 = states.iter().map(|state| *counts.of(*state)).sum();
            return Ok(filter.limit.map_or(total, |limit| total.min(limit as u64)));
        }
        let Operator { writer, queues, .. } = self.operator;
        self.operator.waking(apply_to_all(&**writer, queues, filter, states, action)).await
    }
}
