//! The same deduplication around any future.

use std::{cell::Cell, future::pending, rc::Rc};

use futures_util::poll;
use tokio::time::sleep;
use tower_webhook::{Dedup, Run, RunError, scheme};

use crate::support::*;

async fn succeed() -> Result<(), String> {
    Ok(())
}

#[tokio::test]
async fn the_work_may_borrow_and_need_not_be_send() {
    let (dedup, runs) = (Dedup::new(), Rc::new(Cell::new(0)));
    for id in ["a", "b", "a", "", ""] {
        let work = async {
            runs.set(runs.get() + 1);
            succeed().await
        };
        dedup.run(id, work).await.unwrap();
    }
    assert_eq!(runs.get(), 4);

    assert!(dedup.forget(&dedup.key("a").unwrap()).await.unwrap());
    assert_eq!(dedup.run("a", succeed()).await.unwrap(), Run::Succeeded(()));
}

#[tokio::test]
async fn a_verified_delivery_brings_its_id_or_its_replay_guard() {
    let dedup = Dedup::new();
    let with_id = delivery("msg_1").verify().unwrap();
    let without = Delivery::new("{}")
        .signed_as(scheme::generic_timestamp())
        .verify_as(scheme::generic_timestamp(), SECRET)
        .unwrap();
    for verified in [&with_id, &without] {
        assert_eq!(dedup.run(verified, succeed()).await.unwrap(), Run::Succeeded(()));
        assert_eq!(dedup.run(verified, succeed()).await.unwrap(), Run::Duplicate);
    }
    assert_eq!(dedup.key(&with_id), dedup.key("msg_1"));
}

#[tokio::test(start_paused = true)]
async fn a_short_retention_still_covers_a_verified_deliverys_window() {
    let dedup = Dedup::builder().retention(secs(1)).build().unwrap();
    let verified = delivery("msg_1").verify().unwrap();
    dedup.run(&verified, succeed()).await.unwrap();
    dedup.run("plain", succeed()).await.unwrap();
    sleep(secs(601)).await;
    assert_eq!(dedup.run(&verified, succeed()).await.unwrap(), Run::Duplicate);
    assert_eq!(dedup.run("plain", succeed()).await.unwrap(), Run::Succeeded(()));
}

#[tokio::test(start_paused = true)]
async fn whatever_must_not_be_acknowledged_is_an_error() {
    let store = FaultyStore::new();
    let dedup = Dedup::builder().store("batch", store.clone()).build().unwrap();
    assert!(matches!(dedup.run("a", pending::<Result<(), ()>>()).await, Err(RunError::TimedOut)));
    assert!(matches!(dedup.run("a", succeed()).await, Err(RunError::InFlight)));
    store.go_down();
    assert!(matches!(dedup.run("b", succeed()).await, Err(RunError::Store(_))));
    dedup.shutdown().await.unwrap();
    assert!(matches!(dedup.run("b", succeed()).await, Err(RunError::ShuttingDown)));
}

#[tokio::test(start_paused = true)]
async fn dropped_at_any_await_a_success_is_kept_and_anything_else_runs_again() {
    for polls in 1.. {
        let dedup = Dedup::builder().store("batch", FaultyStore::new()).build().unwrap();
        let (started, succeeded) = (Cell::new(false), Cell::new(false));
        let mut run = Box::pin(dedup.run("a", async {
            started.set(true);
            tokio::task::yield_now().await;
            succeeded.set(true);
            succeed().await
        }));
        for _ in 0..polls {
            if poll!(&mut run).is_ready() {
                return assert!(polls > 5, "only {polls} awaits were tried");
            }
        }
        drop(run);
        sleep(secs(1)).await;
        if started.get() && !succeeded.get() {
            assert!(matches!(dedup.run("a", succeed()).await, Err(RunError::InFlight)));
            sleep(LEASE).await;
        }
        let expected = if succeeded.get() { Run::Duplicate } else { Run::Succeeded(()) };
        assert_eq!(dedup.run("a", succeed()).await.unwrap(), expected, "after {polls} polls");
    }
}

#[tokio::test(start_paused = true)]
async fn a_verified_delivery_is_kept_for_its_schemes_retention() {
    let dedup = Dedup::new();
    let verified = delivery("msg_1")
        .verify_as(scheme::standard().retention(secs(30 * 86_400)), SECRET)
        .unwrap();
    dedup.run(&verified, succeed()).await.unwrap();
    sleep(secs(29 * 86_400)).await;
    assert_eq!(dedup.run(&verified, succeed()).await.unwrap(), Run::Duplicate);
}

#[tokio::test]
async fn work_that_fails_is_dropped_before_its_claim_is_released() {
    let (store, held) = (FaultyStore::new(), std::sync::Arc::new(()));
    let holders = std::sync::Arc::downgrade(&held);
    store.decide_by(move |call, _| {
        (call == Call::Release && holders.strong_count() > 0).then_some(Fault::Refuse)
    });
    let dedup = Dedup::builder().store("test", store).build().unwrap();
    // Unlike an async block, this keeps what it owns after it has ended.
    let work = std::future::poll_fn(move |_| {
        std::task::Poll::Ready(Err::<(), _>(std::sync::Arc::strong_count(&held)))
    });
    assert!(matches!(dedup.run("a", work).await, Err(RunError::Failed(1))));
    assert_eq!(dedup.run("a", succeed()).await.unwrap(), Run::Succeeded(()));
}

#[tokio::test]
async fn the_elements_of_a_batch_are_kept_apart_by_tenant() {
    let lookup = async |name| {
        Ok::<_, std::convert::Infallible>(Some(tower_webhook::Tenant::new(name, [SECRET])))
    };
    let tenants = tower_webhook::Tenants::by_header("x-tenant", lookup);
    let layer = tower_webhook::WebhookLayer::builder(scheme::standard())
        .tenants(tenants)
        .clock(FakeClock::at(NOW));
    let (app, handler) = app(&layer.build().unwrap());
    let dedup = Dedup::new();
    for (tenant, batch, expected) in
        [("a", "1", Run::Succeeded(())), ("b", "1", Run::Succeeded(())), ("a", "2", Run::Duplicate)]
    {
        delivery(batch).set("x-tenant", tenant).send(&app).await.handled();
        assert_eq!(dedup.run((&handler.last().0, "123"), succeed()).await.unwrap(), expected);
    }
}
