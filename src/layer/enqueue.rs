//! The way of a verified request into the inbox.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::request::Parts;
use http_body::Body;

use super::{
    Outcome, OutcomeKind,
    answer::Answer,
    ending::Arrival,
    endpoint::{Endpoint, Inner},
};
use crate::{
    dedup::{Detach, NotRun},
    error::BoxError,
    inbox::{Intake, Queue},
    key::{Key, KeyField},
    token::Token,
    verify::Verified,
};

impl Endpoint {
    /// It outlives a sender that hangs up, which may never send the event again.
    pub(super) fn enqueue<S: Inner<Out>, Out>(
        self: Arc<Self>,
        queue: Arc<Queue>,
        inner: S,
        arrival: Arrival,
        parts: Parts,
        verified: Verified,
        keyed: Option<(Key, Duration)>,
    ) -> impl Future<Output = Result<Answer<Out>, S::Error>>
    where
        Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (key, retention) = keyed.clone().unwrap_or_else(|| {
            let (tenant, id) =
                (verified.tenant().unwrap_or_default(), KeyField::Unique(Token::unique()));
            (
                Key::new(self.dedup.endpoint(), tenant, KeyField::Text(""), id),
                verified.plan().scheme.retention,
            )
        });
        let intake = Intake::new(key.clone(), retention, &parts, &verified);
        Detach::new(async move {
            let Err(not_run) = queue.receive(&intake).await else {
                let answer = self.answers.success(arrival.protocol);
                return Ok(self.finish(
                    arrival,
                    answer,
                    Outcome::new(OutcomeKind::Queued, Some(key)),
                ));
            };
            match not_run {
                NotRun::Store(error) if self.dedup.runs_through_outages() => {
                    tracing::error!(target: "tower_webhook", %key, %error, "running an event inline, since the inbox is down");
                    let delivery = self.prepare(arrival, parts, verified, keyed);
                    Box::pin(self.run_once(inner, delivery)).await
                }
                NotRun::Duplicate => {
                    let answer = self.answers.duplicate(arrival.protocol, Some(&verified));
                    Ok(self.finish(arrival, answer, Outcome::stored_before(key)))
                }
                not_run => Ok(self.decline(not_run, arrival, Some(&verified), Some(key))),
            }
        })
    }
}
