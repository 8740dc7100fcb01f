//! Tenants do not see each other, and neither do an inbox and an outbox.

use std::time::{Duration, SystemTime};

use axum::{Router, body::Body, routing::post};
use tower::ServiceExt;
use tower_webhook::{
    inbox::{Inbox, Pause},
    outbox::{Change, Counts, EndpointState, Filter, OutboxError, State},
    scheme,
    store::SqlStore,
    testing::{self, Delivery},
};

use crate::{databases::*, receiver::Receiver, support::*};

on_both!(a_tenant_neither_sees_nor_touches_another, an_inbox_and_an_outbox_share_only_the_store);

async fn a_tenant_neither_sees_nor_touches_another<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), Receiver::with_status(400).await);
    let acme = outbox.tenant("ac:me");
    let id = acme.add(receiver.config()).await.unwrap().endpoint.id;
    publish(&acme, ["a", "missed"]).await;
    work(&outbox).await;
    acme.deliveries().discard_all(&Filter::new().id("missed")).await.unwrap();
    let (key, before) = (details(&acme, "a").await.delivery.key, dump(&store).await);

    let others =
        ["", "ac", "me", "AC:ME", "ac:me ", "ac%3Ame", "%", "="].map(|name| outbox.tenant(name));
    let widened = outbox.tenant("other").tenant("ac:me");
    for other in others.iter().chain([&widened]) {
        let endpoint = other.endpoint(&id);
        let results = [
            endpoint.get().await.map(drop),
            endpoint.update(|config| config.description("mine")).await.map(drop),
            endpoint.secret().await.map(drop),
            endpoint.rotate().await.map(drop),
            endpoint.pause().await.map(drop),
            endpoint.resume().await.map(drop),
            endpoint.test().await.map(drop),
            endpoint.remove().await,
        ];
        assert!(results.iter().all(|result| matches!(result, Err(OutboxError::NoSuchEndpoint))));
        assert_eq!(
            (other.endpoints().await.unwrap(), other.reencrypt().await.unwrap()),
            (vec![], 0)
        );
        for deliveries in [other.deliveries(), endpoint.deliveries()] {
            assert!(deliveries.get(&key).await.unwrap().is_none());
            let changes = [
                deliveries.resend(&key).await,
                deliveries.skip(&key).await,
                deliveries.discard(&key).await,
            ];
            assert_eq!(changes.map(Result::unwrap), [Change::NotFound; 3]);
            let all = Filter::new().since(SystemTime::UNIX_EPOCH);
            let (named, by_endpoint) =
                (all.clone().tenant("ac:me"), all.clone().tenant(id.as_str()));
            for filter in [
                all.clone().id("a"),
                all.clone().id("a:ac"),
                named.clone().id("a"),
                named,
                by_endpoint,
                all,
            ] {
                assert_eq!(deliveries.list(&filter).await.unwrap().entries, []);
                assert_eq!(deliveries.count(&filter).await.unwrap(), Counts::default());
                assert_eq!(deliveries.resend_failed(&filter).await.unwrap(), 0);
                assert_eq!(deliveries.resend_missed(&filter).await.unwrap(), 0);
                assert_eq!(deliveries.discard_all(&filter).await.unwrap(), 0);
            }
        }
        invalid(other.prune(Duration::ZERO).await);
        invalid(other.shutdown().await);
        other.workers().start().unwrap_err();
    }
    invalid(widened.publish(message("b")).await);
    invalid(widened.add(receiver.config()).await);
    assert_eq!((dump(&store).await, receiver.count()), (before, 2));

    for other in others {
        let published = other.publish(message("a")).await.unwrap();
        assert_eq!((published.is_new, published.deliveries), (true, 0));
    }
    let sibling = add(&acme, receiver.config()).await.deliveries();
    assert_eq!(sibling.discard(&key).await.unwrap(), Change::NotFound);
}

async fn an_inbox_and_an_outbox_share_only_the_store<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), Receiver::with_status(400).await);
    let endpoint = add(&outbox, receiver.config()).await;
    for (id, status) in [("dead", 400), ("done", 200)] {
        receiver.set_status(status);
        publish(&outbox, [id]).await;
        work(&outbox).await;
    }
    publish(&outbox, ["a"]).await;
    endpoint.pause().await.unwrap();
    let named = |name| testing::builder(scheme::standard()).inbox(name, store.clone()).build();
    named("@outbox").unwrap_err();
    let layer = named("shop").unwrap();
    let app = Router::new().route("/", post(async || ()).route_layer(layer.clone()));
    let event = Delivery::new(scheme::standard()).to("/").id("a").signed().unwrap();
    assert_eq!(app.clone().oneshot(event.map(Body::new)).await.unwrap().status(), 200);

    let (all, deliveries, dead) =
        (Filter::new(), outbox.deliveries(), details(&outbox, "dead").await);
    let events = Inbox::new(&store).list(&all).await.unwrap().entries;
    assert_eq!(
        (events.len(), Inbox::new(&store).endpoints().await.unwrap()),
        (1, vec!["shop".into()])
    );
    assert_eq!(deliveries.list(&all.clone().id("a")).await.unwrap().entries.len(), 1);
    assert!(deliveries.get(&events[0].key).await.unwrap().is_none());
    assert_eq!(deliveries.discard(&events[0].key).await.unwrap(), Change::NotFound);
    assert_eq!(work(&outbox).await, Default::default());
    assert_eq!(layer.workers(app).unwrap().run_until_idle().await.unwrap().succeeded, 1);

    for inbox in [Inbox::new(&store), Inbox::new(&store).endpoint("@outbox")] {
        assert!(inbox.get(&dead.delivery.key).await.unwrap().is_none());
        assert_eq!(inbox.replay(&dead.delivery.key).await.unwrap(), Change::NotFound);
        assert_eq!(
            (inbox.counts().await.unwrap().dead, inbox.replay_dead().await.unwrap()),
            (0, 0)
        );
        assert_eq!(inbox.bulk(&all).discard().await.unwrap(), 0);
        assert!(inbox.pauses().await.unwrap().is_empty());
        let pause = Pause::all().tenant(dead.delivery.endpoint.as_str());
        assert!(!inbox.resume(&pause).await.unwrap_or(false));
    }
    assert_eq!(endpoint.get().await.unwrap().state, EndpointState::Paused);
    assert_eq!(Inbox::new(&store).prune(Duration::ZERO).await.unwrap(), 1);
    assert_eq!(details(&outbox, "done").await.delivery.state, State::Done);

    Inbox::new(&store).endpoint("shop").pause(&Pause::all()).await.unwrap();
    endpoint.resume().await.unwrap();
    assert_eq!(work(&outbox).await.succeeded, 1);
}
