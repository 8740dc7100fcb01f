//! The readiness check, on stores of the user's own.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{body::to_bytes, response::IntoResponse};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_webhook::{
    Key, StoreHealth, WebhookLayer, scheme,
    store::{Claim, Store, StoreError, Token},
    testing::{Call, Fault, FaultyStore, Gate},
};

/// Has only the required methods, and no expiry, so whatever a check leaves behind stays.
#[derive(Default)]
struct Records {
    keys: Mutex<HashSet<Key>>,
    claims: Mutex<usize>,
}

impl Store for Records {
    async fn claim(&self, key: &Key, _: Token, _: Duration) -> Result<Claim, StoreError> {
        self.keys.lock().unwrap().insert(key.clone());
        *self.claims.lock().unwrap() += 1;
        Ok(Claim::New)
    }

    async fn complete(&self, key: &Key, _: Duration) -> Result<(), StoreError> {
        self.keys.lock().unwrap().insert(key.clone());
        Ok(())
    }

    async fn release(&self, key: &Key, _: Token) -> Result<(), StoreError> {
        self.keys.lock().unwrap().remove(key);
        Ok(())
    }

    async fn forget(&self, _: &Key) -> Result<bool, StoreError> {
        Ok(false)
    }
}

impl Records {
    /// How many claims there have been, and how many records are left, once every task is idle.
    async fn settled(&self) -> (usize, usize) {
        sleep(Duration::from_secs(60)).await;
        (*self.claims.lock().unwrap(), self.keys.lock().unwrap().len())
    }
}

fn set_up() -> (WebhookLayer, FaultyStore<Arc<Records>>, Arc<Records>) {
    let records = Arc::new(Records::default());
    let store = FaultyStore::around(records.clone());
    let builder = WebhookLayer::builder(scheme::stripe()).secret("whsec_secret");
    (builder.store("shop", store.clone()).build().unwrap(), store, records)
}

async fn answer(layer: &WebhookLayer) -> String {
    let (head, body) = layer.readiness().await.into_response().into_parts();
    assert_eq!(head.headers["content-type"], "application/json");
    let body = to_bytes(body, 1024).await.unwrap();
    format!("{} {}", head.status.as_u16(), str::from_utf8(&body).unwrap())
}

#[tokio::test]
async fn the_answer_follows_the_store_and_the_shutdown() {
    let (layer, store, _) = set_up();
    store.go_down();
    assert_eq!(
        answer(&layer).await,
        r#"503 {"ready":false,"store":"unavailable","workers":"not_started","shutting_down":false}"#
    );
    store.heal();
    assert_eq!(
        answer(&layer).await,
        r#"200 {"ready":true,"store":"available","workers":"not_started","shutting_down":false}"#
    );
    layer.shutdown().await.unwrap();
    assert_eq!(
        answer(&layer).await,
        r#"503 {"ready":false,"store":"available","workers":"not_started","shutting_down":true}"#
    );
}

#[tokio::test(start_paused = true)]
async fn concurrent_checks_share_one_write_and_leave_nothing() {
    let (layer, _, records) = set_up();
    let checks = join_all((0..100).map(|_| layer.readiness())).await;
    assert!(checks.iter().all(|check| check.is_ready()));
    assert_eq!(records.settled().await, (1, 0));
    assert!(layer.readiness().await.is_ready());
    assert_eq!(records.settled().await, (2, 0));
}

#[tokio::test(start_paused = true)]
async fn any_fault_fails_the_check_within_the_store_timeout_and_leaves_nothing() {
    for call in [Call::Claim, Call::Release] {
        for fault in [Fault::LoseReply, Fault::Stall, Fault::Panic, Fault::Refuse] {
            let ((layer, store, records), start) = (set_up(), Instant::now());
            store.fail(call, fault.clone());
            assert_eq!(layer.readiness().await.store, StoreHealth::Unavailable);
            assert!(start.elapsed() <= Duration::from_secs(2));

            // What a store refused to release is removed by the next check.
            if call == Call::Release {
                store.heal();
                assert!(layer.readiness().await.is_ready());
            }
            assert_eq!(records.settled().await.1, 0, "{call:?} {fault:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_that_is_dropped_leaves_nothing() {
    let ((layer, store, records), gate) = (set_up(), Gate::default());
    store.fail(Call::Release, Fault::Wait(gate.clone()));
    tokio::select! {
        _ = layer.readiness() => unreachable!("the gate is shut"),
        () = gate.reached() => gate.open(),
    }
    assert_eq!(records.settled().await, (1, 0));
}
