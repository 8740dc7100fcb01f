//! One endpoint's side of the inbox: what its layer and its workers share.

use std::sync::{
    Arc, Once,
    atomic::{AtomicBool, Ordering},
};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Inbox, Intake, intake::IntakeWriter};
use crate::{
    dedup::{Dedup, NotRun},
    scheme::Plan,
    store::{
        StoreError,
        sql::{Access, Answer, Batcher},
    },
};

pub(crate) struct Queue {
    pub(crate) inbox: Inbox,
    pub(super) dedup: Dedup,
    pub(super) plan: Arc<Plan>,
    intake: Batcher<Arc<Intake>>,
    pub(super) stop: CancellationToken,
    /// The workers, and the writes on their way in.
    pub(super) tasks: TaskTracker,
    /// Set by workers that stopped before they could record every attempt.
    pub(super) left_unrecorded: AtomicBool,
    no_workers: Once,
}

impl Queue {
    pub(crate) fn new(inbox: Inbox, runtime: &Handle, dedup: Dedup, plan: Arc<Plan>) -> Arc<Self> {
        let writer = IntakeWriter {
            session: inbox.writer.clone().beside(Access::Write),
            endpoint: dedup.endpoint().into(),
            wake: inbox.wake.clone(),
        };
        Arc::new(Self {
            inbox: inbox.endpoint(dedup.endpoint()),
            dedup,
            plan,
            intake: Batcher::start(writer, runtime),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
            left_unrecorded: AtomicBool::new(false),
            no_workers: Once::new(),
        })
    }

    /// Succeeds once the delivery is durable, and is new.
    pub(crate) async fn receive(&self, intake: &Arc<Intake>) -> Result<(), NotRun> {
        // Counted before the check, so that `shutdown` either waits for it or is seen by it.
        let _writing = self.tasks.token();
        if self.tasks.is_closed() {
            return Err(NotRun::ShuttingDown);
        }
        if self.dedup.has_unrecorded(&intake.key) {
            return Err(NotRun::Duplicate);
        }
        if self.inbox.wake.is_closed() {
            self.no_workers.call_once(|| {
                let endpoint = self.dedup.endpoint();
                tracing::warn!(target: "tower_webhook", endpoint, "this process has no workers, so events wait for another's");
            });
        }
        let send = || self.intake.call(intake.clone()).boxed();
        match self.dedup.call_store(send).await.map_err(NotRun::Store)? {
            Answer::Yes => Ok(()),
            Answer::Done => Err(NotRun::Duplicate),
            Answer::No | Answer::Locked => Err(NotRun::InFlight),
        }
    }

    pub(crate) async fn shutdown(&self) -> Result<(), StoreError> {
        self.tasks.close();
        self.stop.cancel();
        self.tasks.wait().await;
        match self.left_unrecorded.load(Ordering::Acquire) {
            true => Err(StoreError::new("the workers could not record every attempt")),
            false => Ok(()),
        }
    }
}
