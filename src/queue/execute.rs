//! One attempt at one fetched job: whether to run it, and which state its verdict leads to.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{sync::Mutex, time::Instant};

use super::{
    AttemptOutcome, DeadHead, Failure, Finished, Job, KeyState, Kind, LeasedJob, Next, Payload,
    Queue, Report, Retry, RetryPolicy, Runner, Verdict, job::Run, load::NotStarted,
};
use crate::attempt::{AttemptState, CommittedBy, EventKey};

/// How long a handler's own commit keeps the key. The job's end may be recorded much later, and until
/// then only the key shows that it succeeded. Recording the end sets the real retention.
const UNTIL_RECORDED: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// What all the attempts of one pool share.
pub(super) struct Executor {
    pub(super) queue: Arc<Queue>,
    pub(super) runner: Box<dyn Runner>,
    pub(super) policy: RetryPolicy,
    dead_head: DeadHead,
    /// Held from reading a dead letter until its body counts against the memory bound.
    pub(super) reading_dead_letter: Mutex<()>,
}

impl Executor {
    pub(super) fn new(
        queue: Arc<Queue>,
        runner: impl Runner,
        policy: RetryPolicy,
        dead_head: DeadHead,
    ) -> Self {
        Self {
            queue,
            runner: Box::new(runner),
            policy,
            dead_head,
            reading_dead_letter: Mutex::new(()),
        }
    }

    /// `leased_at` is a time before the database began the job's lease.
    pub(super) async fn execute(&self, job: Job, mut leased_at: Instant) -> Finished {
        let Job { lease, key_state, earlier_attempts, head, body, .. } = job;
        let loaded = match key_state {
            KeyState::Theirs => return Finished::deferred(lease),
            KeyState::Done => return Finished::new(lease, None, Next::Done),
            KeyState::DoneAtOtherPath => Err(NotStarted::Failed(other_path())),
            // Its last attempt was interrupted or left a commit in doubt, or the schedule has been shortened.
            KeyState::Ours if self.policy.is_exhausted(earlier_attempts) => {
                return Finished::new(lease, None, self.dead());
            }
            KeyState::Ours => self.queue.load(&lease, body, &mut leased_at).await,
        };
        let state = lease.attempt_state(self.queue.timing.lease());
        let started = Instant::now();
        let Report { verdict, record, feedback } = match loaded {
            Ok((body, _charge)) => {
                let deadline = self.queue.timing.deadline(leased_at);
                let running = self.runner.run(Payload { head, body }, state.clone(), deadline);
                let caught = AssertUnwindSafe(running).catch_unwind().await;
                caught.unwrap_or_else(|panic| Verdict::Failed(Failure::of_panic(&*panic)).into())
            }
            Err(NotStarted::Failed(failure)) => Verdict::Failed(failure).into(),
            Err(NotStarted::Deferred) => return Finished::deferred(lease),
        };

        // A transaction that committed has finished the job, whatever the handler did afterwards.
        let committed_by = state.decide(CommittedBy::Layer);
        let (outcome, failure) = match (verdict, committed_by) {
            // Its group was only full, so it can go as soon as there is room.
            (Verdict::Deferred, _) if feedback.is_some_and(|feedback| feedback.wait.is_zero()) => {
                let next = Next::RetryIn(Duration::ZERO);
                return Finished { feedback, ..Finished::new(lease, None, next) };
            }
            (Verdict::Deferred, _) => return Finished { feedback, ..Finished::deferred(lease) },
            (Verdict::Ineffective(failure), _) => {
                (AttemptOutcome::Failed, Some(failure.retry(Retry::Never)))
            }
            (Verdict::Succeeded, _) | (_, CommittedBy::Transaction) => {
                (AttemptOutcome::Succeeded, None)
            }
            (Verdict::Unhandled, _) => (AttemptOutcome::Unhandled, None),
            (Verdict::Failed(failure), _) => (AttemptOutcome::Failed, Some(failure)),
            (Verdict::TimedOut, _) => {
                (AttemptOutcome::TimedOut, Some(Failure::new(self.queue.kind().timed_out())))
            }
        };
        let next = failure.as_ref().map_or(Next::Done, |failure| {
            let mut delay = self.policy.delay(earlier_attempts, failure.retry);
            // A commit whose answer was lost may have succeeded. So the job is fetched once more,
            // and is then found either done or out of attempts.
            if committed_by == CommittedBy::OpenTransaction && failure.retry != Retry::Never {
                delay = delay.or(Some(Duration::ZERO));
            }
            // What a timed-out handler started may still be going on, so its lease must lapse first.
            let lease_left = match outcome {
                AttemptOutcome::TimedOut if self.queue.kind() == Kind::Inbox => {
                    self.queue.timing.lease().saturating_sub(leased_at.elapsed())
                }
                _ => Duration::ZERO,
            };
            delay.map_or(self.dead(), |delay| Next::RetryIn(delay.max(lease_left)))
        });
        let run = Run { outcome, took: started.elapsed(), failure, record };
        Finished { feedback, ..Finished::new(lease, Some(run), next) }
    }

    fn dead(&self) -> Next {
        let hook_due_in = self.runner.has_dead_letter_hook().then(|| self.queue.timing.lease());
        Next::Dead { hook_due_in, lane: self.dead_head }
    }
}

fn other_path() -> Failure {
    let cause =
        "its id has since succeeded at another path; force a replay if it must run here too";
    Failure::new(cause).retry(Retry::Never)
}

impl LeasedJob {
    /// This attempt, as the runner and a handler's transaction know it.
    fn attempt_state(&self, lease: Duration) -> Arc<AttemptState> {
        let event = EventKey {
            key: self.key.clone(),
            path: self.path,
            retention: UNTIL_RECORDED,
            former_keys: Vec::new(),
        };
        AttemptState::for_worker(event, self.token, lease, self.number)
    }
}
