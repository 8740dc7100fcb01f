//! The record of each attempt, and sending again.

use std::future::ready;

use http::StatusCode;
use serde_json::json;
use tower_webhook::{
    outbox::{AttemptOutcome, Change, Filter, Message, State},
    store::SqlStore,
};

use crate::{databases::*, receiver::Receiver, support::*};

on_both!(
    every_attempt_is_a_record,
    a_resend_gets_a_whole_schedule_even_after_a_success,
    failures_are_resent_by_time_and_type,
    missed_messages_are_sent_once_and_in_order,
    a_long_backlog_is_recovered_and_listed_whole,
);

async fn every_attempt_is_a_record<DB: Sql>(store: SqlStore<DB>) {
    let outbox = builder(&store).retries([AT_ONCE]).build().unwrap();
    let receiver = Receiver::answering(|_| ready((StatusCode::BAD_GATEWAY, "{\"é\": 1}\n"))).await;
    let (acme, before) = (outbox.tenant("acme"), moment().await);
    add(&acme, receiver.config()).await;
    publish(&acme, ["a"]).await;
    work(&outbox).await;

    let (details, during) = (details(&acme, "a").await, before..moment().await);
    assert!(during.contains(&details.delivery.published_at));
    assert_eq!((details.delivery.state, details.attempts.len()), (State::Dead, 2));
    for (attempt, number) in details.attempts.iter().zip(1..) {
        assert!(during.contains(&(attempt.started_at + attempt.duration.unwrap())));
        let mut shown = serde_json::to_value(attempt).unwrap();
        assert!(shown["started_at"].take().is_string() && shown["seconds"].take().is_number());
        let expected = json!({
            "number": number, "started_at": null, "seconds": null, "outcome": "failed", "url": receiver.url,
            "status": 502, "reply": "{\"é\": 1}", "error": "the receiver answered 502 Bad Gateway",
        });
        assert_eq!(shown, expected);
    }
    let failed = acme.deliveries().count(&Filter::new().outcome(AttemptOutcome::Failed)).await;
    assert_eq!(failed.unwrap().dead, 1);
}

async fn a_resend_gets_a_whole_schedule_even_after_a_success<DB: Sql>(store: SqlStore<DB>) {
    let outbox = builder(&store).retries([AT_ONCE]).build().unwrap();
    let (receiver, other) = (Receiver::with_status(400).await, Receiver::accepting().await);
    let deliveries = add(&outbox, receiver.config()).await.deliveries();
    add(&outbox, other.config()).await;
    publish(&outbox, ["a"]).await;
    work(&outbox).await;
    let key = deliveries.list(&Filter::new()).await.unwrap().entries.remove(0).key;
    for status in [409, 200, 201] {
        receiver.set_status(status);
        assert_eq!(deliveries.resend(&key).await.unwrap(), Change::Made);
        work(&outbox).await;
    }
    let attempts = deliveries.get(&key).await.unwrap().unwrap().attempts;
    assert!(attempts.iter().flat_map(|one| one.status).eq([400, 400, 409, 409, 200, 201]));
    assert_eq!((receiver.ids(), other.count()), (vec!["a".into(); 6], 1));
}

async fn failures_are_resent_by_time_and_type<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), Receiver::with_status(400).await);
    add(&outbox, receiver.config()).await;
    publish(&outbox, ["early"]).await;
    let since = moment().await;
    publish(&outbox, ["within"]).await;
    outbox.publish(Message::exact("other", "").id("other")).await.unwrap();
    let before = moment().await;
    publish(&outbox, ["late"]).await;
    assert_eq!(work(&outbox).await.dead, 4);

    receiver.set_status(200);
    let range = Filter::new().since(since).before(before);
    let filters = [range.clone().event_type("other"), range, Filter::new().limit(1), Filter::new()];
    for filter in filters {
        assert_eq!(outbox.deliveries().resend_failed(&filter).await.unwrap(), 1);
        work(&outbox).await;
    }
    assert_eq!(receiver.ids()[4..], ["other", "within", "early", "late"]);
}

async fn missed_messages_are_sent_once_and_in_order<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), Receiver::with_status(410).await);
    let epoch = moment().await;
    publish(&outbox, ["before-it-was-added"]).await;
    moment().await;
    let endpoint = add(&outbox, receiver.config().event_types(["invoice.*"])).await;
    publish(&outbox, ["failed"]).await;
    work(&outbox).await;
    for id in ["c", "a", "b"] {
        outbox.publish(message(id).ordering_key("k")).await.unwrap();
    }
    outbox.publish(Message::exact("order.made", "").id("unwanted")).await.unwrap();
    let before = moment().await;
    publish(&outbox, ["late"]).await;
    publish(&outbox.tenant("other"), ["anothers"]).await;

    let resend = async |filter: Filter| {
        let (count, added) = (receiver.count(), outbox.deliveries().resend_missed(&filter).await);
        assert_eq!(work(&outbox).await.succeeded, added.unwrap());
        receiver.ids().split_off(count)
    };
    assert_eq!(resend(Filter::new()).await, [""; 0], "it is still disabled");
    receiver.set_status(200);
    endpoint.resume().await.unwrap();
    assert_eq!(resend(Filter::new().before(before)).await, ["c", "a", "b"]);
    assert_eq!(resend(Filter::new().id("late")).await, ["late"]);
    assert_eq!(resend(Filter::new()).await, [""; 0]);
    assert_eq!(resend(Filter::new().since(epoch)).await, ["before-it-was-added"]);
    endpoint.update(|config| config.event_types(["*"])).await.unwrap();
    assert_eq!(resend(Filter::new()).await, ["unwanted"]);
}

async fn a_long_backlog_is_recovered_and_listed_whole<DB: Sql>(store: SqlStore<DB>) {
    let (acme, receiver) = (outbox(&store).tenant("acme"), Receiver::accepting().await);
    let config = receiver.config().event_types(["other"]);
    let endpoints = [add(&acme, config.clone()).await, add(&acme, config).await];
    publish(&acme, ids(600)).await;
    for endpoint in endpoints {
        endpoint.update(|config| config.event_types(["*"])).await.unwrap();
    }
    let (deliveries, all) = (acme.deliveries(), Filter::new());
    assert_eq!(deliveries.resend_missed(&all.clone().limit(700)).await.unwrap(), 700);
    assert_eq!(deliveries.resend_missed(&all).await.unwrap(), 500);

    let (mut filter, mut keys) = (Some(all.clone().limit(500)), Vec::new());
    while let Some(current) = filter {
        let page = deliveries.list(&current).await.unwrap();
        keys.extend(page.entries.iter().map(|delivery| delivery.key.to_string()));
        filter = page.next.map(|next| current.after(next));
    }
    assert_eq!((keys.len(), std::collections::HashSet::<_>::from_iter(&keys).len()), (1200, 1200));
    assert_eq!(deliveries.discard_all(&all.clone().limit(700)).await.unwrap(), 700);
    assert_eq!(deliveries.discard_all(&all).await.unwrap(), 500);
}
