//! Sends whatever queued up during the last transaction as the next one. There is no timer.

use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
};

use super::dialect::{Answer, blames_one_row};
use crate::{key::Key, store::StoreError};

const QUEUE: usize = 8192;
const BATCH: usize = 256;
/// A batch is cut at this size, unless it is of one call.
const BATCH_BYTES: usize = 4 << 20;

/// One task does all the writing: larger batches gain more than a second one would, and a release
/// never overtakes its claim.
pub(crate) struct Batcher<C>(mpsc::Sender<Waiting<C>>);

pub(crate) trait Batched: Send + Sync + 'static {
    fn key(&self) -> &Key;

    fn bytes(&self) -> usize;

    /// Whether the call is worth making after its caller has given up.
    fn outlives_its_caller(&self) -> bool;
}

pub(crate) trait Writer<C>: Send + Sync + 'static {
    /// Does calls that are sorted by key in one transaction, and gives a letter for each [`Answer`].
    fn apply(&self, calls: &[&C]) -> impl Future<Output = sqlx::Result<String>> + Send;
}

struct Waiting<C> {
    call: C,
    reply: oneshot::Sender<Result<Answer, StoreError>>,
}

impl<C: Batched> Waiting<C> {
    fn is_wanted(&self) -> bool {
        !self.reply.is_closed() || self.call.outlives_its_caller()
    }
}

impl<C: Batched> Batcher<C> {
    /// The task ends when the last clone is dropped.
    pub(crate) fn start(writer: impl Writer<C>, runtime: &Handle) -> Self {
        let (sender, queue) = mpsc::channel(QUEUE);
        runtime.spawn(write(writer, queue));
        Self(sender)
    }

    pub(crate) async fn call(&self, call: C) -> Result<Answer, StoreError> {
        let stopped = || StoreError::new("the runtime that the store was opened on has stopped");
        let (reply, answer) = oneshot::channel();
        self.0.try_send(Waiting { call, reply }).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => {
                StoreError::new("too many calls are waiting for the database")
            }
            mpsc::error::TrySendError::Closed(_) => stopped(),
        })?;
        answer.await.map_err(|_| stopped())?
    }
}

impl<C> Clone for Batcher<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

async fn write<C: Batched>(writer: impl Writer<C>, mut queue: mpsc::Receiver<Waiting<C>>) {
    let mut waiting = Vec::new();
    while !waiting.is_empty() || queue.recv_many(&mut waiting, BATCH).await > 0 {
        waiting.retain(Waiting::is_wanted);
        let mut bytes = 0;
        let fitting = waiting.iter().take_while(|next| {
            bytes += next.call.bytes();
            bytes <= BATCH_BYTES
        });
        let count = fitting.count().max(1).min(waiting.len());
        let mut batch: Vec<_> = waiting.drain(..count).collect();
        // Replicas that lock rows in one order cannot deadlock. The sort is stable.
        batch.sort_by(|a, b| a.call.key().cmp(b.call.key()));
        if !batch.is_empty() {
            answer(&writer, batch).await;
        }
    }
}

async fn answer<C: Batched>(writer: &impl Writer<C>, batch: Vec<Waiting<C>>) {
    let calls: Vec<_> = batch.iter().map(|waiting| &waiting.call).collect();
    match writer.apply(&calls).await {
        Err(error) if batch.len() > 1 && blames_one_row(&error) => {
            for alone in batch.into_iter().filter(Waiting::is_wanted) {
                let answers = writer.apply(&[&alone.call]).await;
                reply([alone], answers);
            }
        }
        answers => reply(batch, answers),
    }
}

fn reply<C>(batch: impl IntoIterator<Item = Waiting<C>>, answers: sqlx::Result<String>) {
    let answers = answers.map_err(StoreError::new);
    for (position, waiting) in batch.into_iter().enumerate() {
        let answer = answers.as_ref().map_err(Clone::clone).and_then(|letters| {
            let answer = letters.as_bytes().get(position).copied().and_then(Answer::from_letter);
            answer.ok_or_else(|| {
                StoreError::new(
                    "the database's answer makes no sense; has the schema been altered?",
                )
            })
        });
        let _ = waiting.reply.send(answer);
    }
}
