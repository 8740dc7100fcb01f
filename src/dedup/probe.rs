//! Finds out whether the store takes writes, by claiming a key of no event and releasing it.

use std::sync::Mutex;

use futures_util::FutureExt;
use tokio::sync::watch;

use super::Dedup;
use crate::{
    attempt::Token,
    key::{Key, KeyField},
    readiness::StoreHealth,
    util::sync::lock,
};

pub(super) struct Probe {
    /// Every probe has this token and the key made of it, so each removes what an earlier one left.
    token: Token,
    /// The answer of the latest probe, which is `None` while that runs.
    latest: Mutex<Option<watch::Receiver<Option<StoreHealth>>>>,
}

impl Probe {
    pub(super) fn new() -> Self {
        Self { token: Token::unique(), latest: Mutex::default() }
    }
}

impl Dedup {
    pub(crate) async fn store_health(&self) -> StoreHealth {
        let mut answer = self.join_or_start_probe();
        let health = answer.wait_for(Option::is_some).await.ok().and_then(|health| *health);
        health.unwrap_or(StoreHealth::Unavailable)
    }

    /// Probes are single-flight, because a health route is often open to anyone.
    fn join_or_start_probe(&self) -> watch::Receiver<Option<StoreHealth>> {
        let mut latest = lock(&self.0.probe.latest);
        // The channel is closed with no answer if the probe's runtime has stopped.
        let running = latest
            .clone()
            .filter(|answer| answer.borrow().is_none() && answer.has_changed().is_ok());
        running.unwrap_or_else(|| {
            let (sender, answer) = watch::channel(None);
            // In a task of its own, the probe releases its claim even if its caller gives up.
            tokio::spawn(probe(self.clone(), sender));
            latest.insert(answer).clone()
        })
    }
}

async fn probe(dedup: Dedup, answer: watch::Sender<Option<StoreHealth>>) {
    let (timed, token, endpoint) = (&dedup.0.store, dedup.0.probe.token, dedup.endpoint());
    let key = Key::new(endpoint, "", KeyField::Text(""), KeyField::Probe(token.to_bytes()));
    let release = || timed.store.release(&key, token);
    let claim_and_release = || {
        async {
            timed.store.claim(&key, None, token, timed.timeout).await?;
            release().await
        }
        .boxed()
    };
    match timed.call("probe", claim_and_release).await {
        Ok(()) => _ = answer.send(Some(StoreHealth::Available)),
        Err(error) => {
            tracing::warn!(target: "tower_webhook", endpoint, %error, "the store failed a readiness check");
            let _ = answer.send(Some(StoreHealth::Unavailable));
            // A claim may take effect even though its answer never comes. If this fails too, it lapses.
            let _ = timed.call("release", release).await;
        }
    }
}
