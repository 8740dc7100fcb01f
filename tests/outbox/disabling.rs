//! An endpoint that is gone or keeps failing is disabled, and the hooks hear of it.

use tower_webhook::{
    outbox::{DisabledFor, EndpointState, Filter},
    store::SqlStore,
};

use crate::{databases::*, receiver::Receiver, support::*};

on_both!(
    gone_disables_and_every_waiting_delivery_becomes_a_dead_letter,
    five_days_of_failure_disable_unless_a_success_or_a_silence_comes_between,
);

async fn gone_disables_and_every_waiting_delivery_becomes_a_dead_letter<DB: Sql>(
    store: SqlStore<DB>,
) {
    let outbox = builder(&store).retries([AT_ONCE; 3]).build().unwrap();
    let (acme, gone) = (outbox.tenant("acme"), Receiver::with_status(410).await);
    let (endpoint, healthy) = (add(&acme, gone.config()).await, Receiver::accepting().await);
    add(&acme, healthy.config()).await;
    publish(&acme, ids(40)).await;
    let (dead, disabled) = (Calls::new(), Calls::new());
    let workers = outbox.workers().on_dead(dead.hook()).on_disabled(disabled.hook());
    let summary = workers.run_until_idle().await.unwrap();

    assert_eq!((summary.succeeded, summary.dead), (40, 40));
    assert!(gone.count() <= 2, "{}", gone.count());
    let mut letters = Vec::from_iter(dead.all().into_iter().map(|letter| letter.delivery.id));
    letters.sort();
    assert_eq!(letters, ids(40));
    assert!(dead.all().iter().all(|letter| letter.body == "{}"));
    let last = endpoint.deliveries().list(&Filter::new().id("m039")).await.unwrap().entries;
    let last = acme.deliveries().get(&last[0].key).await.unwrap().unwrap().attempts;
    assert_eq!(last[0].error.as_deref(), Some("the endpoint is disabled"));

    let endpoint = endpoint.get().await.unwrap();
    assert_eq!(
        (endpoint.state, endpoint.disabled_for),
        (EndpointState::Disabled, Some(DisabledFor::Gone))
    );
    assert_eq!(disabled.all(), [endpoint]);
    assert_eq!(acme.publish(message("later")).await.unwrap().deliveries, 1);
}

async fn five_days_of_failure_disable_unless_a_success_or_a_silence_comes_between<DB: Sql>(
    store: SqlStore<DB>,
) {
    let outbox = builder(&store).retries([HOUR]).build().unwrap();
    let (receiver, disabled) = (Receiver::accepting().await, Calls::new());
    let endpoint = add(&outbox, receiver.config()).await;
    let steps =
        [(0, 500), (100, 200), (1, 500), (119, 500), (121, 500), (60, 400), (59, 500), (2, 500)];
    for (number, (hours_later, status)) in steps.into_iter().enumerate() {
        assert!(disabled.all().is_empty(), "before step {number}");
        let millis = hours_later * 3_600_000;
        let pass = format!(
            "UPDATE tower_webhook_endpoints SET failing_since = failing_since - {millis}, last_failed_at = last_failed_at - {millis}"
        );
        run(&store, &pass).await;
        receiver.set_status(status);
        publish(&outbox, [number.to_string()]).await;
        outbox.workers().on_disabled(disabled.hook()).run_until_idle().await.unwrap();
        assert_eq!(endpoint.get().await.unwrap().failing_since.is_none(), status == 200);
    }
    assert_eq!(disabled.all()[0].disabled_for, Some(DisabledFor::Failing));

    assert!(endpoint.resume().await.unwrap());
    publish(&outbox, ["afresh"]).await;
    work(&outbox).await;
    assert_eq!(endpoint.get().await.unwrap().state, EndpointState::Active);
}

#[tokio::test]
async fn a_late_410_from_the_old_url_does_not_disable() {
    let (_folder, store) = sqlite().await;
    let outbox = builder(&store).retries([AT_ONCE]).build().unwrap();
    let (gate, new) = (tower_webhook::testing::Gate::default(), Receiver::accepting().await);
    let waiting = gate.clone();
    let old = Receiver::answering(move |_| {
        let gate = waiting.clone();
        async move { (http::StatusCode::GONE, gate.pass().await) }
    });
    let endpoint = add(&outbox, old.await.config()).await;
    start(&outbox);
    publish(&outbox, ["a"]).await;
    gate.reached().await;
    endpoint.update(|config| config.url(&new.url)).await.unwrap();
    gate.open();
    until_done(&outbox, 1).await;
    assert_eq!(statuses(&outbox, "a").await, [410, 204]);
}

#[tokio::test]
async fn a_hook_that_panics_does_not_cost_the_other_its_call() {
    let (_folder, store) = sqlite().await;
    let (outbox, dead) = (outbox(&store), Calls::new());
    add(&outbox, Receiver::with_status(410).await.config()).await;
    publish(&outbox, ["a"]).await;
    let panics = async |_| panic!("a test's own panic");
    outbox.workers().on_disabled(panics).on_dead(dead.hook()).run_until_idle().await.unwrap();
    assert_eq!(dead.all().len(), 1);
}
