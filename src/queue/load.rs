//! Gets a fetched job ready to run: its body in memory, and a lease that leaves the runner its whole time.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::{Body, Driver, Failure, JobId, LeasedJob, Queue};
use crate::{
    budget::Charge,
    error::StoreError,
    key::Key,
    util::batcher::{Batch, DatabaseError},
};

/// Why an attempt's runner was not called.
pub(super) enum NotStarted {
    /// The lease was lost, or the pool is stopping. The attempt does not count.
    Deferred,
    /// The attempt counts, so that a job that can never start still becomes a dead letter.
    Failed(Failure),
}

impl Queue {
    /// Gets the job's body, and sees that the runner still has its whole time inside the lease.
    ///
    /// Waiting for memory or for a slow database must not use up the handler's time, so the lease is
    /// renewed meanwhile. That is safe only here, before the runner has been called.
    pub(super) async fn load(
        &self,
        lease: &LeasedJob,
        body: Body,
        leased_at: &mut Instant,
    ) -> Result<(Bytes, Option<Charge>), NotStarted> {
        let Queue { timing, budget, bodies, stop, .. } = self;
        let loaded = match body {
            Body::Loaded(body) => (body, None),
            Body::InDatabase { bytes } => {
                let mut reading = pin!(stop.run_until_cancelled(async {
                    let charge = budget.charge_for_worker(bytes).await;
                    Ok((
                        bodies.call(((lease.id, lease.key.clone()), bytes), None).await??,
                        Some(charge),
                    ))
                }));
                let read: Option<Result<_, StoreError>> = loop {
                    match timeout_at(*leased_at + timing.lease() / 2, &mut reading).await {
                        Ok(read) => break read,
                        Err(_) => *leased_at = self.renew(lease).await?,
                    }
                };
                let failed = |cause: &dyn std::fmt::Display| {
                    NotStarted::Failed(Failure::new(format!("the body could not be read: {cause}")))
                };
                let (body, charge) =
                    read.ok_or(NotStarted::Deferred)?.map_err(|error| failed(&error))?;
                (body.ok_or_else(|| failed(&"it is not in the database"))?, charge)
            }
        };
        // The first renewal may itself have waited behind a slow fetch.
        for _ in 0..2 {
            if leased_at.elapsed() > timing.store_timeout {
                *leased_at = self.renew(lease).await?;
            }
        }
        Ok(loaded)
    }

    /// Starts the lease anew, and gives a time from before the database did so.
    async fn renew(&self, lease: &LeasedJob) -> Result<Instant, NotStarted> {
        match self.stop.run_until_cancelled(self.renewals.call(lease.clone(), None)).await {
            Some(Ok(Some(sent))) => Ok(sent),
            Some(Ok(None)) | None => Err(NotStarted::Deferred),
            Some(Err(error)) => {
                let cause = format!("the lease could not be renewed: {error}");
                Err(NotStarted::Failed(Failure::new(cause)))
            }
        }
    }
}

/// Reads the bodies that fetches left in the database, several to a query.
pub(super) struct BodyReader(pub(super) Arc<dyn Driver>);

impl Batch for BodyReader {
    /// A job, and the size of its body.
    type Call = ((JobId, Key), usize);
    type Answer = Result<Option<Bytes>, StoreError>;

    fn bytes((_, bytes): &Self::Call) -> usize {
        *bytes
    }

    async fn run(&self, calls: &[&Self::Call]) -> Result<Vec<Self::Answer>, DatabaseError> {
        let jobs = Vec::from_iter(calls.iter().map(|(job, _)| job.clone()));
        let found: HashMap<_, _> = match self.0.bodies(&jobs).await {
            Ok(found) => found.into_iter().collect(),
            Err(error) if jobs.len() == 1 => return Err(error),
            // One damaged body fails the whole query, so each is read alone to spare the others.
            Err(_) => {
                let mut answers = Vec::new();
                for job in jobs {
                    let found = self.0.bodies(&[job]).await.map_err(StoreError::from);
                    answers.push(found.map(|mut found| found.pop().map(|(_, body)| body)));
                }
                return Ok(answers);
            }
        };
        Ok(jobs.iter().map(|(id, _)| Ok(found.get(id).cloned())).collect())
    }
}

/// Renews leases, several to a transaction. One by one, the renewals of a whole fetch could take
/// longer than a lease.
pub(super) struct Renewer {
    pub(super) driver: Arc<dyn Driver>,
    pub(super) lease: Duration,
}

impl Batch for Renewer {
    type Call = LeasedJob;
    /// A time from before the database renewed the lease, or `None` if the lease was lost.
    type Answer = Option<Instant>;

    fn bytes(_: &LeasedJob) -> usize {
        0
    }

    async fn run(&self, leases: &[&LeasedJob]) -> Result<Vec<Option<Instant>>, DatabaseError> {
        let sent = Instant::now();
        let renewed = self.driver.renew(leases, self.lease).await?;
        Ok(renewed.into_iter().map(|is_renewed| is_renewed.then_some(sent)).collect())
    }
}
