//! The history of deliveries, and sending them again.

use std::{fmt, sync::Arc};

use super::{
    attempt::Attempt,
    config::Settings,
    delivery::{Delivery, Details, Page},
    error::Result,
    event_type,
    id::{DeliveryKey, EndpointId, Tenants},
    shared::{PAGE, Shared},
};
use crate::{
    error::StoreError,
    key::Key,
    queue::{Action, Bulk, Change, Counts, Cursor, Filter, JobId, Millis, State},
    store::sql::outbox::EndpointRow,
};

/// Finds and resends the deliveries of an [outbox](super::Outbox::deliveries), a tenant or an
/// [endpoint](super::EndpointHandle::deliveries).
///
/// In a [`Filter`], the id is the message's, and the times are those of publishing. A key that is not one
/// of these deliveries' is not found.
#[derive(Clone)]
pub struct Deliveries {
    pub(super) shared: Arc<Shared>,
    pub(super) tenants: Tenants,
    pub(super) endpoint: Option<EndpointId>,
}

impl Deliveries {
    /// One page of the deliveries that `filter` picks.
    pub async fn list(&self, filter: &Filter) -> Result<Page> {
        let (jobs, next) = self.shared.operator.list(&self.job_filters(filter).await?).await?;
        Ok(Page { entries: jobs.iter().filter_map(Delivery::of).collect(), next })
    }

    /// How many of the deliveries that `filter` picks are in each state. Its limit does not apply.
    pub async fn count(&self, filter: &Filter) -> Result<Counts> {
        let mut total = Counts::default();
        for filter in self.job_filters(filter).await? {
            let mut counts = self.shared.operator.count_states(&filter, &State::ALL).await?;
            State::ALL.into_iter().for_each(|state| *total.of(state) += *counts.of(state));
            total.oldest_waiting = total.oldest_waiting.max(counts.oldest_waiting);
        }
        Ok(total)
    }

    /// One delivery, with its message and its attempts.
    pub async fn get(&self, key: &Key) -> Result<Option<Details>> {
        let Some(parts) = self.covered(key) else { return Ok(None) };
        let Some(job) = self.shared.operator.get(key).await? else { return Ok(None) };
        let message = self.shared.reader.message(parts.message).await?;
        // A dead letter is shown even if its message has been lost, so that its hook is called.
        let message = message.or((job.summary.job.state == State::Dead).then(Default::default));
        Ok(Delivery::of(&job.summary).zip(message).map(|(delivery, message)| Details {
            delivery,
            content_type: message.content_type,
            body: message.body,
            attempts: job.attempts.into_iter().map(Attempt::of).collect(),
            waits_for: job.waits_for,
        }))
    }

    /// Has a delivery made now, with a whole schedule of retries, even if it has succeeded before. It
    /// keeps its id, so a receiver that took it the first time can tell.
    pub async fn resend(&self, key: &Key) -> Result<Change> {
        let Some(parts) = self.covered(key) else { return Ok(Change::NotFound) };
        self.shared.operator.wake.afresh(EndpointId(parts.endpoint.into()).group());
        Ok(self.shared.operator.requeue(key, Action::ForceRequeue).await?)
    }

    /// [Resends](Self::resend) the dead letters that `filter` picks, and tells how many. If the filter
    /// names another state, it resends those instead.
    pub async fn resend_failed(&self, filter: &Filter) -> Result<u64> {
        let filter = filter.clone().state(filter.state.unwrap_or(State::Dead));
        self.in_bulk(&filter, async |bulk| bulk.force().replay().await).await
    }

    /// Delivers the messages that an endpoint takes but has no delivery of, and tells how many: those
    /// from while it was disabled, or had other types.
    ///
    /// Of `filter`, the tenant, id, type, times and limit apply. With no start, each endpoint's range begins
    /// when it was added. Disabled endpoints are left out, and so are messages past their retention.
    pub async fn resend_missed(&self, filter: &Filter) -> Result<u64> {
        let (mut added, limit) = (0, filter.limit.unwrap_or(usize::MAX));
        for row in self.endpoints(filter).await?.iter().filter(|row| row.disabled_for.is_none()) {
            let adding = self.add_missed(row, filter, limit - added);
            added += self.shared.operator.waking(adding).await?;
        }
        Ok(added as u64)
    }

    /// Sets a delivery aside as a dead letter that holds up no other with its ordering key.
    pub async fn skip(&self, key: &Key) -> Result<Change> {
        let Some(_) = self.covered(key) else { return Ok(Change::NotFound) };
        Ok(self.shared.operator.skip(key).await?)
    }

    /// Deletes a delivery that is not running, with its attempts. Its message then counts as missed.
    pub async fn discard(&self, key: &Key) -> Result<Change> {
        let Some(_) = self.covered(key) else { return Ok(Change::NotFound) };
        Ok(self.shared.operator.discard(key).await?)
    }

    /// [Discards](Self::discard) the blocked, pending and dead deliveries that `filter` picks, and tells
    /// how many. Those that are done are covered too if the filter names that state.
    pub async fn discard_all(&self, filter: &Filter) -> Result<u64> {
        self.in_bulk(filter, async |bulk| bulk.discard().await).await
    }

    async fn in_bulk(
        &self,
        filter: &Filter,
        change: impl AsyncFn(Bulk<'_>) -> std::result::Result<u64, StoreError>,
    ) -> Result<u64> {
        let mut changed = 0;
        for mut part in self.job_filters(filter).await? {
            part.limit = filter.limit.map(|limit| limit - changed as usize);
            changed += change(Bulk::new(&self.shared.operator, part)).await?;
        }
        Ok(changed)
    }

    async fn add_missed(
        &self,
        endpoint: &EndpointRow,
        filter: &Filter,
        limit: usize,
    ) -> Result<usize> {
        let Shared { reader, writer, settings, operator, .. } = &*self.shared;
        let (record, patterns) = (&endpoint.record, Settings::of(&endpoint.record)?.patterns);
        let keys = filter.id.as_deref().map(|id| Tenants::All.message_keys(id));
        let mut after =
            Cursor { time: filter.since.map_or(endpoint.created_at, Millis::from), id: JobId(0) };
        let before = filter
            .clone()
            .stored_by(operator.writer.now().await?)
            .before
            .map(Millis::from)
            .unwrap_or_default();
        let mut added = 0;
        while added < limit {
            let page =
                reader.messages(&record.tenant, after, before, PAGE.min(limit - added)).await?;
            let Some(last) = page.last() else { break };
            let taken = page.iter().filter(|message| {
                event_type::matches(&patterns, &message.event_type)
                    && filter.event_type.as_ref().is_none_or(|only| *only == message.event_type)
                    && keys.as_ref().is_none_or(|keys| keys.contains(&message.key))
            });
            let taken = Vec::from_iter(taken.map(|message| &*message.key));
            if !taken.is_empty() {
                added += writer.add_deliveries(&record.id, &taken, settings.retention).await?;
            }
            after = last.cursor;
        }
        Ok(added)
    }

    /// The parts of the key, if it is that of one of these deliveries.
    fn covered<'a>(&self, key: &'a Key) -> Option<DeliveryKey<'a>> {
        DeliveryKey::of(key).filter(|parts| {
            self.tenants.field().is_none_or(|tenant| tenant == parts.tenant())
                && self.endpoint.as_ref().is_none_or(|id| id.as_str() == parts.endpoint)
        })
    }

    fn tenants_of(&self, filter: &Filter) -> Tenants {
        filter
            .tenant
            .as_ref()
            .map_or_else(|| self.tenants.clone(), |name| self.tenants.narrowed(name))
    }

    async fn endpoints(&self, filter: &Filter) -> Result<Vec<EndpointRow>> {
        let id = self.endpoint.as_ref().map(EndpointId::as_str);
        self.shared.endpoint_rows(&self.tenants_of(filter), id).await
    }

    /// The queue's filters that together pick these deliveries. To the queue, a delivery's tenant is its
    /// endpoint, so a tenant's deliveries are those of each of its endpoints.
    async fn job_filters(&self, filter: &Filter) -> Result<Vec<Filter>> {
        let tenants = self.tenants_of(filter);
        let messages = filter.id.as_deref().map(|id| tenants.message_keys(id));
        let jobs = Filter { id: None, tenant: None, messages, ..filter.clone() };
        if self.endpoint.is_none() && (tenants == Tenants::All || jobs.messages.is_some()) {
            return Ok(vec![jobs]);
        }
        let endpoints = self.endpoints(filter).await?;
        Ok(endpoints.into_iter().map(|row| jobs.clone().tenant(row.record.id)).collect())
    }
}

impl fmt::Debug for Deliveries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deliveries")
            .field("tenants", &self.tenants)
            .field("endpoint", &self.endpoint)
            .finish_non_exhaustive()
    }
}
