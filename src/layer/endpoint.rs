//! The way of a request: admission, claim, handler, record, answer.

use std::{fmt, future::poll_fn, panic::resume_unwind, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response, header::Entry, request::Parts};
use http_body::Body;
use tokio::time::Instant;
use tower_service::Service;

use super::{
    Outcome, OutcomeKind, RequestBody, ResponseBody, Unhandled,
    admission::{Admission, Stopped},
    answer::{Answer, Answers, Protocol, judge},
    body::for_handler,
    keying::Keying,
};
use crate::{
    deadline::within,
    dedup::{Dedup, Detach, Ended, NotRun},
    error::BoxError,
    key::Key,
    ticket::Ticket,
    token::Token,
    verify::Verified,
};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
use {
    super::worker::FromWorker,
    crate::{
        inbox::{Intake, Queue},
        key::KeyField,
    },
};

pub(super) struct Endpoint {
    pub(super) admission: Admission,
    pub(super) keying: Keying,
    pub(super) dedup: Dedup,
    pub(super) answers: Answers,
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(super) queue: Option<Arc<Queue>>,
}

/// A verified request, ready for the handler.
struct Delivery {
    request: Request<RequestBody>,
    protocol: Protocol,
    ticket: Option<Arc<Ticket>>,
}

enum Failure<B, E> {
    Reply(Answer<B>),
    Unhandled,
    Error(E),
}

impl Endpoint {
    pub(super) async fn receive<S, In, Out>(
        self: Arc<Self>,
        inner: S,
        request: Request<In>,
    ) -> Result<Answer<Out>, S::Error>
    where
        S: Service<Request<RequestBody>, Response = Response<Out>, Error: Send, Future: Send>
            + Send
            + 'static,
        In: Body<Data = Bytes, Error: Into<BoxError>>,
        Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut parts, body) = request.into_parts();
        #[cfg(any(feature = "postgres", feature = "sqlite"))]
        if let Some(mark) = FromWorker::on(&parts, self.dedup.endpoint()) {
            return mark.pass(inner, parts).await;
        }
        let protocol = Protocol::of(&parts.headers);
        let verified = match self.admission.admit(&mut parts, body).await {
            Ok(verified) => verified,
            Err(Stopped::Refused(refusal)) => {
                return Ok(self.fail(protocol, Outcome::refused(refusal)));
            }
            Err(Stopped::LookupFailed(error)) => {
                return Ok(self.fail(protocol, Outcome::lookup_failed(error)));
            }
            Err(Stopped::Handshake(reply)) => {
                let reply = reply.map(|body| ResponseBody::buffered(body, None));
                return Ok(self.finish(reply, Outcome::new(OutcomeKind::Handshake, None)));
            }
        };
        let keyed = self.keying.key(self.dedup.endpoint(), &parts, &verified);

        #[cfg(any(feature = "postgres", feature = "sqlite"))]
        if let Some(queue) = self.queue.clone().filter(|_| !verified.reply_matters()) {
            let (key, retention) = keyed.clone().unwrap_or_else(|| {
                let (tenant, id) =
                    (verified.tenant().unwrap_or_default(), KeyField::Unique(Token::unique()));
                (
                    Key::new(self.dedup.endpoint(), tenant, KeyField::Text(""), id),
                    verified.plan().scheme.retention,
                )
            });
            let intake = Intake::new(key.clone(), retention, &parts, &verified);
            let delivery = self.prepare(parts, protocol, verified, keyed);
            // A sender that hangs up may never send it again.
            return Detach::new(async move {
                match queue.receive(&intake).await {
                    Ok(()) => Ok(self.finish(self.answers.success(protocol), Outcome::new(OutcomeKind::Queued, Some(key)))),
                    Err(NotRun::Store(error)) if self.dedup.runs_through_outages() => {
                        tracing::error!(target: "tower_webhook", %key, %error, "running an event inline, since the inbox is down");
                        self.run_inline(inner, delivery).await
                    }
                    Err(not_run) => Ok(self.decline(not_run, &delivery, Some(key))),
                }
            })
            .await;
        }
        let delivery = self.prepare(parts, protocol, verified, keyed);
        self.run_inline(inner, delivery).await
    }

    async fn run_inline<S, Out>(
        self: Arc<Self>,
        mut inner: S,
        delivery: Delivery,
    ) -> Result<Answer<Out>, S::Error>
    where
        S: Service<Request<RequestBody>, Response = Response<Out>, Error: Send, Future: Send>
            + Send
            + 'static,
        Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let protocol = delivery.protocol;
        // After verifying, so that a stranger's upload holds no permit of the inner service.
        let deadline = || Instant::now() + self.dedup.handler_timeout();
        let ready = within(deadline, pin!(poll_fn(|cx| inner.poll_ready(cx)))).await;
        match ready {
            Some(ready) => ready.inspect_err(|_| {
                self.log(&Outcome::new(OutcomeKind::HandlerFailed, delivery.key()))
            })?,
            None => {
                return Ok(
                    self.fail(protocol, Outcome::new(OutcomeKind::HandlerTimedOut, delivery.key()))
                );
            }
        }
        Detach::new(async move { self.run_once(inner, delivery).await }).await
    }

    fn prepare(
        &self,
        mut parts: Parts,
        protocol: Protocol,
        mut verified: Verified,
        keyed: Option<(Key, Duration)>,
    ) -> Delivery {
        let ticket = keyed.map(|(key, retention)| {
            // Where two layers guard one route, the inner one would meet the outer one's claim for
            // ever. Under the same token, it is its own.
            let outer = parts.extensions.get::<Verified>().and_then(|outer| outer.ticket.as_ref());
            let token = outer
                .filter(|outer| outer.key == key)
                .map_or_else(Token::unique, |outer| outer.token);
            Ticket::new(key, token, self.dedup.lease(), retention)
        });
        verified.ticket.clone_from(&ticket);

        let plan = &self.admission.engine.plan;
        if plan.scheme.sends_token()
            && let Entry::Occupied(mut token) = parts.headers.entry(&plan.family.signature)
        {
            token.iter_mut().for_each(|line| line.set_sensitive(true));
        }
        Delivery { request: for_handler(parts, verified), protocol, ticket }
    }

    /// Everything from the claim on, which outlives a sender that hangs up.
    async fn run_once<S, Out>(
        &self,
        mut inner: S,
        mut delivery: Delivery,
    ) -> Result<Answer<Out>, S::Error>
    where
        S: Service<Request<RequestBody>, Response = Response<Out>>,
        Out: Body<Data = Bytes, Error: Into<BoxError>>,
    {
        let key = delivery.key();
        let attempt = match self.dedup.begin(delivery.ticket.take()).await {
            Ok(attempt) => attempt,
            Err(not_run) => return Ok(self.decline(not_run, &delivery, key)),
        };
        let Delivery { request, protocol, .. } = delivery;
        let claimed = attempt.is_claimed();
        let outcome = |kind| Outcome::new(kind, key).after(claimed);
        let work = async {
            let reply = inner.call(request).await.map_err(Failure::Error)?;
            if reply.status().is_success() && reply.extensions().get::<Unhandled>().is_some() {
                return Err(Failure::Unhandled);
            }
            judge(reply).await.map_err(Failure::Reply)
        };
        match attempt.run(work).await {
            Ended::Succeeded(reply) => Ok(self.finish(reply, outcome(OutcomeKind::Handled))),
            Ended::Failed(Failure::Reply(reply)) => {
                Ok(self.finish(reply, outcome(OutcomeKind::HandlerFailed)))
            }
            Ended::Failed(Failure::Unhandled) => {
                Ok(self.finish(self.answers.unhandled(protocol), outcome(OutcomeKind::Unhandled)))
            }
            Ended::Uncommitted => Ok(self.fail(protocol, outcome(OutcomeKind::Uncommitted))),
            Ended::TimedOut => Ok(self.fail(protocol, outcome(OutcomeKind::HandlerTimedOut))),
            Ended::Failed(Failure::Error(error)) => {
                self.log(&outcome(OutcomeKind::HandlerFailed));
                Err(error)
            }
            Ended::Panicked(panic) => {
                self.log(&outcome(OutcomeKind::HandlerFailed));
                resume_unwind(panic)
            }
        }
    }

    fn decline<B>(&self, not_run: NotRun, delivery: &Delivery, key: Option<Key>) -> Answer<B> {
        let Delivery { request, protocol, .. } = delivery;
        let outcome = match not_run {
            NotRun::Duplicate => {
                let answer = self.answers.duplicate(*protocol, request.extensions().get());
                return self.finish(answer, Outcome::new(OutcomeKind::Duplicate, key));
            }
            NotRun::InFlight => Outcome::new(OutcomeKind::InFlight, key),
            NotRun::ShuttingDown => Outcome::new(OutcomeKind::ShuttingDown, key),
            NotRun::Store(error) => Outcome::store_failed(error, key),
        };
        self.fail(*protocol, outcome)
    }

    fn fail<B>(&self, protocol: Protocol, outcome: Outcome) -> Answer<B> {
        self.finish(self.answers.failure(protocol, &outcome), outcome)
    }

    fn finish<B>(&self, mut answer: Answer<B>, outcome: Outcome) -> Answer<B> {
        self.log(&outcome);
        answer.extensions_mut().insert(outcome);
        answer
    }

    fn log(&self, outcome: &Outcome) {
        outcome.log(self.dedup.endpoint());
    }
}

impl Delivery {
    fn key(&self) -> Option<Key> {
        self.ticket.as_ref().map(|ticket| ticket.key.clone())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("name", &self.dedup.endpoint())
            .field("scheme", &self.admission.engine.plan.scheme.name)
            .finish_non_exhaustive()
    }
}
