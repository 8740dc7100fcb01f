//! An endpoint from its adding to its removal.

use std::time::Duration;

use tower_webhook::{
    outbox::{DisabledFor, EndpointConfig, EndpointState, Filter, Message, State},
    store::{SqlDatabase, SqlStore},
};

use crate::{
    receiver::Receiver,
    support::{Calls, builder, eventually, message},
};

on_both!(
    a_message_reaches_each_endpoint_that_takes_it,
    an_endpoint_is_paused_disabled_and_recovered
);

async fn a_message_reaches_each_endpoint_that_takes_it<DB: SqlDatabase>(store: SqlStore<DB>) {
    let outbox = builder(&store).build().unwrap();
    let (acme, all, invoices) =
        (outbox.tenant("ac me"), Receiver::accepting().await, Receiver::accepting().await);
    acme.add(EndpointConfig::new(&all.url).rate_limit(500, Duration::from_secs(1))).await.unwrap();
    acme.add(EndpointConfig::new(&invoices.url).event_types(["invoice.*", "invoice.paid"]))
        .await
        .unwrap();
    outbox.workers().start().unwrap();

    let large = Message::exact("report.made", vec![b'x'; Message::MAX_BYTES]).id("large");
    assert_eq!(acme.publish(large).await.unwrap().deliveries, 1);
    let ids = Vec::from_iter((0..20).map(|number| format!("order:{number}")));
    for (number, id) in ids.iter().enumerate() {
        let message = message(id).ordering_key("cus_1");
        let published = if number % 3 == 0 {
            let mut transaction = store.pool().begin().await.unwrap();
            let published = acme.publish_in(&mut transaction, message).await.unwrap();
            transaction.commit().await.map(|()| published).unwrap()
        } else {
            acme.publish(message).await.unwrap()
        };
        assert_eq!((published.is_new, published.deliveries), (true, 2));
    }
    assert!(!acme.publish(message("order:7")).await.unwrap().is_new);

    let deliveries = acme.deliveries();
    eventually("all are done", async || deliveries.count(&Filter::new()).await.unwrap().done == 41)
        .await;
    assert_eq!(invoices.ids(), ids);
    assert!(all.received().iter().any(|request| request.body.len() == Message::MAX_BYTES));
    for handle in [&acme, &outbox] {
        let found = handle.deliveries().list(&Filter::new().id("order:1")).await.unwrap().entries;
        assert!(
            found
                .iter()
                .map(|one| (&*one.id, one.tenant.as_deref()))
                .eq([("order:1", Some("ac me")); 2])
        );
    }

    assert_eq!(outbox.prune(Duration::ZERO).await.unwrap(), 41);
    assert!(acme.publish(message("order:7")).await.unwrap().is_new);
    outbox.shutdown().await.unwrap();
}

async fn an_endpoint_is_paused_disabled_and_recovered<DB: SqlDatabase>(store: SqlStore<DB>) {
    let (outbox, receiver) = (builder(&store).build().unwrap(), Receiver::with_status(410).await);
    let endpoint =
        outbox.endpoint(&outbox.add(EndpointConfig::new(&receiver.url)).await.unwrap().endpoint.id);
    let disabled = Calls::new();
    let run =
        async || outbox.workers().on_disabled(disabled.hook()).run_until_idle().await.unwrap();

    assert!(endpoint.pause().await.unwrap());
    outbox.publish(message("failed")).await.unwrap();
    assert_eq!(
        (run().await.failed, endpoint.get().await.unwrap().state),
        (0, EndpointState::Paused)
    );

    assert!(endpoint.resume().await.unwrap());
    assert_eq!(run().await.dead, 1);
    assert_eq!(disabled.all()[0].disabled_for, Some(DisabledFor::Gone));
    assert_eq!(outbox.publish(message("missed").ordering_key("k")).await.unwrap().deliveries, 0);

    receiver.set_status(200);
    assert!(endpoint.resume().await.unwrap());
    endpoint
        .update(|config| config.header("X-Token", "t0ken").event_types(["invoice.paid"]))
        .await
        .unwrap();
    endpoint.rotate().await.unwrap();
    let (deliveries, all) = (endpoint.deliveries(), Filter::new());
    assert_eq!(deliveries.resend_failed(&all).await.unwrap(), 1);
    assert_eq!(deliveries.resend_missed(&all).await.unwrap(), 1);
    assert_eq!(run().await.succeeded, 2);
    let last = receiver.received().pop().unwrap();
    assert_eq!(last.headers["x-token"], "t0ken");
    assert_eq!(last.headers["webhook-signature"].to_str().unwrap().split(' ').count(), 2);

    let failed =
        deliveries.list(&Filter::new().id("failed").state(State::Done)).await.unwrap().entries;
    let history = deliveries.get(&failed[0].key).await.unwrap().unwrap().attempts;
    assert!(history.iter().map(|attempt| attempt.status).eq([Some(410), Some(200)]));
    assert_eq!(endpoint.test().await.unwrap().status, Some(200));

    endpoint.remove().await.unwrap();
    assert_eq!(outbox.publish(message("later")).await.unwrap().deliveries, 0);
    assert!(outbox.deliveries().list(&all).await.unwrap().entries.is_empty());
}
