//! Successes whose write to the store failed, and the task that writes them again.

use std::{
    collections::HashMap,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use tokio::{
    runtime::Handle,
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{Dedup, TimedStore};
use crate::{
    attempt::EventKey,
    drop_warning::Unfinished,
    key::{Key, PathDigest},
    store::{Record, StoreError},
    util::{
        sync::lock,
        time::{Backoff, SHUTDOWN_FLUSH},
    },
};

const MAX_KEYS: usize = 100_000;
const WRITES_AT_ONCE: usize = 64;

/// Successes that the store has not recorded yet. This process treats them as done meanwhile.
#[derive(Default)]
pub(super) struct Backlog {
    unrecorded: Mutex<HashMap<Key, Unrecorded>>,
    /// Whether there may be keys. While it is unset, `get` needs no lock.
    /// Changed only under the lock.
    retrying: AtomicBool,
    /// The task that retries. A runtime that stops takes it along, and then another is started.
    task: Mutex<Option<JoinHandle<()>>>,
    /// Keeps a retried write from landing after the `forget` of its key.
    writing: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy)]
struct Unrecorded {
    path: Option<PathDigest>,
    retention: Duration,
}

impl Backlog {
    /// The record that the store should have of this key, if it is waiting to be written.
    pub(super) fn get(&self, key: &Key) -> Option<Record> {
        let find = || self.lock().get(key).map(|unrecorded| Record::Done(unrecorded.path));
        self.retrying.load(Ordering::Acquire).then(find)?
    }

    pub(super) async fn remove(&self, key: &Key) -> bool {
        let _writing = self.writing.lock().await;
        self.lock().remove(key).is_some()
    }

    pub(super) fn add(dedup: &Dedup, event: &EventKey) {
        let EventKey { key, path, retention, .. } = event.clone();
        let backlog = &dedup.0.backlog;
        let mut unrecorded = backlog.lock();
        let Some(runtime) = Handle::try_current().ok().filter(|_| unrecorded.len() < MAX_KEYS)
        else {
            tracing::error!(target: "tower_webhook", %key, "a success cannot be recorded; a retry of it would run again");
            return;
        };
        unrecorded.insert(key, Unrecorded { path, retention });
        let was_retrying = backlog.retrying.swap(true, Ordering::AcqRel);
        let mut task = lock(&backlog.task);
        if !was_retrying || task.as_ref().is_none_or(JoinHandle::is_finished) {
            // The guard is made out here, since a runtime that is stopping never polls the task.
            let unfinished = Unfinished::new(dedup.0.drop_warning.clone());
            *task = Some(runtime.spawn(retry(dedup.clone()).map(|()| unfinished.finish())));
        }
    }

    /// Keeps writing until every success is recorded, for as long as a shutdown waits.
    pub(super) async fn flush_for_shutdown(&self, store: &TimedStore) -> Result<(), StoreError> {
        let (mut backoff, mut cause) = (Backoff::new(), "it did not answer".to_owned());
        let flushed = timeout(SHUTDOWN_FLUSH, async {
            while let Err(error) = self.flush(store).await {
                cause = error.get_ref().to_string();
                sleep(backoff.next_pause()).await;
            }
        });
        flushed.await.map_err(|_| {
            let waiting = self.lock().len();
            StoreError::new(format!("the shutdown could not record {waiting} successes: {cause}"))
        })
    }

    /// Writes every key once, and stops early when a whole batch fails.
    async fn flush(&self, store: &TimedStore) -> Result<(), StoreError> {
        let keys: Vec<Key> = self.lock().keys().cloned().collect();
        let mut outcome = Ok(());
        for batch in keys.chunks(WRITES_AT_ONCE) {
            let _writing = self.writing.lock().await;
            let written = join_all(batch.iter().map(|key| self.write(store, key))).await;
            let store_is_down = written.iter().all(Result::is_err);
            outcome = written.into_iter().fold(outcome, Result::and);
            if store_is_down {
                break;
            }
        }
        outcome
    }

    async fn write(&self, store: &TimedStore, key: &Key) -> Result<(), StoreError> {
        let Some(Unrecorded { path, retention }) = self.lock().get(key).copied() else {
            return Ok(());
        };
        store.complete(key, path, retention).await?;
        self.lock().remove(key);
        Ok(())
    }

    fn stop_if_empty(&self) -> bool {
        let mut unrecorded = self.lock();
        if unrecorded.is_empty() {
            unrecorded.shrink_to_fit();
            self.retrying.store(false, Ordering::Release);
        }
        unrecorded.is_empty()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Key, Unrecorded>> {
        lock(&self.unrecorded)
    }
}

async fn retry(dedup: Dedup) {
    let (backlog, store) = (&dedup.0.backlog, &dedup.0.store);
    let mut backoff = Backoff::new();
    while !backlog.stop_if_empty() {
        sleep(backoff.next_pause()).await;
        match backlog.flush(store).await {
            Ok(()) => backoff = Backoff::new(),
            Err(error) => {
                let waiting = backlog.lock().len();
                tracing::warn!(target: "tower_webhook", waiting, %error, "successes are waiting to be recorded");
            }
        }
    }
}
