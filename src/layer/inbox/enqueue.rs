//! The way of a verified request into the inbox.

use std::sync::Arc;

use bytes::Bytes;
use http_body::Body;

use crate::{
    attempt::{EventKey, Token},
    dedup::{Detach, NotRun},
    error::BoxError,
    inbox::Intake,
    key::{Key, KeyField},
    layer::{
        Outcome, OutcomeKind,
        endpoint::{Accepted, Endpoint},
        handler::Inner,
        response::LayerResponse,
    },
    verify::Verified,
};

impl Endpoint {
    /// Stores the request and acknowledges it. The write outlives a sender that hangs up, since that
    /// sender may never send the event again.
    pub(in crate::layer) fn enqueue<S: Inner<Out>, Out>(
        self: Arc<Self>,
        intake: Arc<Intake>,
        inner: S,
        accepted: Accepted,
    ) -> impl Future<Output = Result<LayerResponse<Out>, S::Error>>
    where
        Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let event = accepted.event.clone().unwrap_or_else(|| self.unique_key(&accepted.verified));
        let job = intake.job(&event, &accepted.parts, &accepted.verified);
        let order = if job.lane.is_some() { " and out of order" } else { "" };
        // Storing is safe at any time, so a request that arrives during a shutdown is stored too.
        let writing = self.dedup.track_even_in_shutdown();
        Detach::new(async move {
            let (info, stored) = (accepted.info, intake.store(&event, job).await);
            drop(writing);
            match stored {
                Ok(()) => {
                    let reply = self.responder.success(info.protocol);
                    Ok(self.finish(info, reply, Outcome::new(OutcomeKind::Queued, Some(event.key))))
                }
                Err(NotRun::Store(error)) if self.dedup.runs_through_outages() => {
                    tracing::error!(target: "tower_webhook", key = %event.key, %error, "running an event inline{order}, since the inbox is down");
                    let prepared = self.prepare(accepted);
                    Box::pin(self.run_once(inner, prepared)).await
                }
                Err(NotRun::Duplicate(key)) => {
                    let reply = self.responder.duplicate(info.protocol, Some(&accepted.verified));
                    Ok(self.finish(info, reply, Outcome::stored_before(key)))
                }
                Err(not_run) => {
                    Ok(self.decline(not_run, info, Some(&accepted.verified), Some(event.key)))
                }
            }
        })
    }

    /// A key for a delivery that has nothing to deduplicate on, since every job needs one.
    fn unique_key(&self, verified: &Verified) -> EventKey {
        let (tenant, id) =
            (verified.tenant().unwrap_or_default(), KeyField::Unique(Token::unique().to_bytes()));
        EventKey {
            key: Key::new(self.dedup.endpoint(), tenant, KeyField::Text(""), id),
            path: None,
            retention: verified.compiled().scheme.retention,
            former_keys: Vec::new(),
        }
    }
}
