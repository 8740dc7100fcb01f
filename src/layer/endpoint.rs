//! The way of a request: admission, claim, handler, record, response.
//!
//! With an inbox, a verified request leaves this way for `inbox/enqueue.rs`, and comes back later as
//! a worker's request.
#![expect(
    clippy::manual_async_fn,
    reason = "an async fn holds its arguments twice, and allocators slow down above a kilobyte"
)]

use std::{fmt, panic::resume_unwind, pin::pin, sync::Arc};

use bytes::Bytes;
use http::{Request, header::Entry, request::Parts};
use http_body::Body;
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    Outcome, OutcomeKind, RequestBody,
    admission::Admission,
    body::for_handler,
    handler::{self, Inner, NoSuccess},
    key::{Keying, UnlistedPath},
    report::RequestInfo,
    response::{LayerResponse, Responder},
};
use crate::{
    attempt::{AttemptState, Ended, EventKey, Token},
    budget::Charge,
    dedup::{Dedup, Detach, InlineAttempt, SignatureUse},
    drop_warning::Unfinished,
    error::BoxError,
    key::Key,
    refusal::RefusalKind,
    util::time::within,
    verify::Verified,
};

/// Everything that the clones of one layer share.
pub(super) struct Endpoint {
    pub(super) admission: Admission,
    pub(super) keying: Keying,
    pub(super) dedup: Dedup,
    pub(super) responder: Responder,
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(super) intake: Option<Arc<crate::inbox::Intake>>,
}

/// A request that has verified.
pub(super) struct Accepted {
    pub(super) info: RequestInfo,
    pub(super) parts: Parts,
    pub(super) verified: Verified,
    /// `None` if the delivery has nothing to deduplicate on.
    pub(super) event: Option<EventKey>,
    /// Counts the body against the memory bound until the request has ended.
    pub(super) charge: Charge,
    /// Has `shutdown` wait for this request. `None` if the shutdown had begun before it verified.
    pub(super) tracked: Option<TaskTrackerToken>,
}

/// A verified request as the handler will get it.
pub(super) struct Prepared {
    request: Request<RequestBody>,
    info: RequestInfo,
    state: Option<Arc<AttemptState>>,
    tracked: Option<TaskTrackerToken>,
    _charge: Charge,
}

impl Endpoint {
    pub(super) fn receive<S, In, Out>(
        self: Arc<Self>,
        inner: S,
        request: Request<In>,
    ) -> impl Future<Output = Result<LayerResponse<Out>, S::Error>>
    where
        S: Inner<Out>,
        In: Body<Data = Bytes, Error: Into<BoxError>>,
        Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut parts, body) = request.into_parts();
        async move {
            // A worker's request was verified and claimed earlier, so it goes straight to the handler.
            #[cfg(any(feature = "postgres", feature = "sqlite"))]
            if let Some(worker) = super::inbox::WorkerRequest::of(&parts, self.dedup.endpoint()) {
                return Box::pin(worker.dispatch(inner, parts)).await;
            }
            let info = RequestInfo::of(&parts);
            // The block ends the life of its values, so that the future does not hold them while it waits.
            let running = {
                let (verified, charge) = match self.admission.admit(&mut parts, pin!(body)).await {
                    Ok(verified) => verified,
                    Err(stopped) => return Ok(self.stop(info, stopped)),
                };
                self.measure(info, &verified);
                if verified.single_use_content().is_some()
                    && let Err(outcome) = Box::pin(self.use_signature(&verified)).await
                {
                    return Ok(self.fail(info, outcome));
                }
                let event = match self.keying.key(&self.dedup, &parts, &verified) {
                    Ok(event) => event,
                    Err(UnlistedPath) => return Ok(self.fail(info, Outcome::unlisted_path())),
                };
                // Refusing a sender that never retries would end its event, so that one still runs.
                let tracked = match verified.compiled().scheme.retries {
                    true => self.dedup.track(),
                    false => Some(self.dedup.track_even_in_shutdown()),
                };
                let accepted = Accepted { info, parts, verified, event, charge, tracked };
                #[cfg(any(feature = "postgres", feature = "sqlite"))]
                if let Some(intake) =
                    self.intake.clone().filter(|_| !accepted.verified.reply_matters())
                {
                    return self.enqueue(intake, inner, accepted).await;
                }
                let prepared = self.prepare(accepted);
                Detach::new(self.run_once(inner, prepared))
            };
            running.await
        }
    }

    /// Refuses a signature that leaves its body open, if it has come with another.
    async fn use_signature(&self, verified: &Verified) -> Result<(), Outcome> {
        let (tenant, signed) = (
            verified.tenant().unwrap_or_default(),
            verified.single_use_content().unwrap_or_default(),
        );
        match self
            .dedup
            .use_signature(tenant, signed, verified.body(), self.keying.min_retention)
            .await
        {
            Ok(SignatureUse::ThisBody) => Ok(()),
            Ok(SignatureUse::OtherBody) => {
                Err(Outcome::refused(RefusalKind::ReusedSignature.into()))
            }
            Ok(SignatureUse::InFlight) => Err(Outcome::new(OutcomeKind::InFlight, None)),
            Err(error) => Err(Outcome::store_failed(error, None)),
        }
    }

    pub(super) fn prepare(&self, accepted: Accepted) -> Prepared {
        let Accepted { info, mut parts, mut verified, event, charge, tracked } = accepted;
        let state = event.map(|event| {
            // Where two layers guard one route, the inner one would always find the outer one's claim
            // in its way. So it claims under the same token, which makes that claim its own.
            let outer =
                parts.extensions.get::<Verified>().and_then(|outer| outer.attempt_state.as_ref());
            let token = outer
                .filter(|outer| outer.event.key == event.key)
                .map_or_else(Token::unique, |outer| outer.token);
            AttemptState::new(event, token, self.dedup.timing().lease())
        });
        verified.attempt_state.clone_from(&state);

        // A header that would pass with any body is marked, so that the application's logs leave it out.
        let compiled = &self.admission.engine.compiled;
        if compiled.scheme.hides_signature()
            && let Entry::Occupied(mut token) = parts.headers.entry(&compiled.header_set.signature)
        {
            token.iter_mut().for_each(|line| line.set_sensitive(true));
        }
        Prepared { request: for_handler(parts, verified), info, state, tracked, _charge: charge }
    }

    /// Claims the event, runs the handler and records the result. Callers [`Detach`] this, so that it
    /// outlives a sender that hangs up.
    pub(super) fn run_once<S: Inner<Out>, Out>(
        self: Arc<Self>,
        mut inner: S,
        mut prepared: Prepared,
    ) -> impl Future<Output = Result<LayerResponse<Out>, S::Error>>
    where
        Out: Body<Data = Bytes, Error: Into<BoxError>>,
    {
        async move {
            let unfinished = Unfinished::new(&**self.dedup.drop_warning());
            let answer = self.claim_and_run(&mut inner, &mut prepared).await;
            unfinished.finish();
            answer
        }
    }

    fn claim_and_run<S: Inner<Out>, Out>(
        &self,
        inner: &mut S,
        prepared: &mut Prepared,
    ) -> impl Future<Output = Result<LayerResponse<Out>, S::Error>>
    where
        Out: Body<Data = Bytes, Error: Into<BoxError>>,
    {
        async move {
            let (key, info) = (prepared.key(), prepared.info);
            let Some(tracked) = prepared.tracked.take() else {
                return Ok(self.fail(info, Outcome::new(OutcomeKind::ShuttingDown, key)));
            };
            // The inner service is readied only now, so that an unauthenticated client's upload holds
            // none of its permits, and before the claim, so that the wait does not use up the lease.
            let deadline = || Instant::now() + self.dedup.timing().handler_timeout;
            let Some(ready) = within(deadline, handler::ready(inner)).await else {
                return Ok(self.fail(info, Outcome::new(OutcomeKind::HandlerTimedOut, key)));
            };
            ready.inspect_err(|_| {
                self.report(info, &Outcome::new(OutcomeKind::HandlerFailed, key.clone()))
            })?;
            let mut attempt =
                match InlineAttempt::begin(&self.dedup, tracked, prepared.state.take()).await {
                    Ok(attempt) => attempt,
                    Err(not_run) => {
                        return Ok(self.decline(
                            not_run,
                            info,
                            prepared.request.extensions().get(),
                            key,
                        ));
                    }
                };
            let claimed = attempt.is_claimed();
            let work = pin!(handler::call(inner, &mut prepared.request));
            let ended = attempt.run(work).await;
            let outcome = |kind| Outcome::new(kind, key).after(claimed);
            match ended {
                Ended::Succeeded(reply) => {
                    Ok(self.finish(info, reply, outcome(OutcomeKind::Handled)))
                }
                Ended::Failed(NoSuccess::Reply(reply)) => {
                    Ok(self.finish(info, *reply, outcome(OutcomeKind::HandlerFailed)))
                }
                Ended::Failed(NoSuccess::Unhandled) => {
                    let reply = self.responder.unhandled(info.protocol);
                    Ok(self.finish(info, reply, outcome(OutcomeKind::Unhandled)))
                }
                Ended::Uncommitted(_) => Ok(self.fail(info, outcome(OutcomeKind::Uncommitted))),
                Ended::TimedOut => Ok(self.fail(info, outcome(OutcomeKind::HandlerTimedOut))),
                Ended::Failed(NoSuccess::Error(error)) => {
                    self.report(info, &outcome(OutcomeKind::HandlerFailed));
                    Err(error)
                }
                Ended::Panicked(panic) => {
                    self.report(info, &outcome(OutcomeKind::HandlerFailed));
                    resume_unwind(panic)
                }
            }
        }
    }
}

impl Prepared {
    fn key(&self) -> Option<Key> {
        self.state.as_ref().map(|state| state.event.key.clone())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("name", &self.dedup.endpoint())
            .field("scheme", &self.admission.engine.compiled.scheme.name)
            .finish_non_exhaustive()
    }
}
