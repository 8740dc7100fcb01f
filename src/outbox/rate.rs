//! An endpoint's rate limit, which all replicas share through its row. Each attempt books a slot of the
//! endpoint's time, and waits for it.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::{
    store::sql::outbox::Tables,
    util::batcher::{Batch, DatabaseError},
};

/// How far ahead a batch of slots may begin, and how long it may be. An attempt that would wait longer
/// gives its delivery back, so that it holds no worker and no lease.
pub(super) const HORIZON: Duration = Duration::from_secs(1);

pub(super) struct Booker(pub(super) Tables);

pub(super) struct Booking {
    pub(super) endpoint: String,
    pub(super) interval: Duration,
}

/// How many slots of this length are worth booking at once.
pub(super) fn max_slots(interval: Duration) -> usize {
    (HORIZON.div_duration_f64(interval) as usize).max(1)
}

impl Batch for Booker {
    type Call = Booking;
    /// When the attempt may begin, or `None` if the endpoint has no slot soon.
    type Answer = Option<Instant>;

    fn bytes(_: &Booking) -> usize {
        0
    }

    async fn run(&self, bookings: &[&Booking]) -> Result<Vec<Option<Instant>>, DatabaseError> {
        // Each booking's offset in its endpoint's span, unless the span is full.
        let mut spans = BTreeMap::<&str, Duration>::new();
        let offsets = Vec::from_iter(bookings.iter().map(|Booking { endpoint, interval }| {
            let span = spans.entry(endpoint).or_default();
            let offset = (*span < HORIZON).then_some(*span)?;
            *span += *interval;
            Some(offset)
        }));
        let ends = self.0.book(&Vec::from_iter(spans.clone()), HORIZON).await?;
        let now = Instant::now();
        let slot = |(Booking { endpoint, .. }, offset): (&Booking, Option<Duration>)| {
            Some(now + ends.get(endpoint)?.saturating_sub(spans[&**endpoint]) + offset?)
        };
        Ok(bookings.iter().copied().zip(offsets).map(slot).collect())
    }
}
