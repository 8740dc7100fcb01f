//! Each endpoint gets the messages of one ordering key one at a time, and in order.

use std::{
    collections::HashSet,
    future::ready,
    sync::{Arc, Mutex},
};

use http::StatusCode;
use tower_webhook::{
    outbox::{Change, Filter, Outbox, State},
    store::SqlStore,
};

use crate::{databases::*, receiver::Receiver, support::*};

on_both!(
    order_holds_across_retries_and_replicas,
    a_dead_head_halts_only_its_key_at_its_endpoint,
    later_messages_can_pass_a_dead_head,
);

async fn publish_in_order(outbox: &Outbox, ids: &[&str]) {
    for id in ids {
        outbox.publish(message(id).ordering_key(&id[..1])).await.unwrap();
    }
}

async fn refusing(id: &'static str) -> Receiver {
    let status = move |is_bad| if is_bad { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    Receiver::answering(move |request| ready(status(request.id() == id))).await
}

async fn order_holds_across_retries_and_replicas<DB: Sql>(store: SqlStore<DB>) {
    let stores = [replica(&store).await, store];
    let replicas = stores.each_ref().map(|one| builder(one).retries([AT_ONCE]).build().unwrap());
    let seen = Arc::new(Mutex::new(HashSet::new()));
    let receiver = Receiver::answering(move |request| {
        let fails =
            request.id().ends_with('3') && seen.lock().unwrap().insert(request.id().to_owned());
        ready(if fails { StatusCode::CONFLICT } else { StatusCode::OK })
    })
    .await;
    add(&replicas[0], receiver.config()).await;
    replicas.iter().for_each(start);

    for (number, id) in ids(30).iter().enumerate() {
        let outbox = &replicas[number % 2];
        let ordered = |key: &str| message(&format!("{key}{id}")).ordering_key(key);
        outbox.publish(ordered("a")).await.unwrap();
        let mut transaction = stores[0].pool().begin().await.unwrap();
        outbox.publish_in(&mut transaction, ordered("b")).await.unwrap();
        transaction.commit().await.unwrap();
    }
    until_done(&replicas[0], 60).await;

    let twice = |id: String| vec![id.clone(); 1 + usize::from(id.ends_with('3'))];
    let (arrived, expected) = (receiver.ids(), Vec::from_iter(ids(30).into_iter().flat_map(twice)));
    for key in ["a", "b"] {
        assert_eq!(Vec::from_iter(arrived.iter().filter_map(|id| id.strip_prefix(key))), expected);
    }
}

async fn a_dead_head_halts_only_its_key_at_its_endpoint<DB: Sql>(store: SqlStore<DB>) {
    let outbox = outbox(&store);
    let (picky, other) = (refusing("a1").await, Receiver::accepting().await);
    let deliveries = add(&outbox, picky.config()).await.deliveries();
    add(&outbox, other.config()).await;
    publish_in_order(&outbox, &["a1", "a2", "a3", "b1"]).await;
    work(&outbox).await;
    assert_eq!((picky.sorted_ids(), other.count()), (vec!["a1".into(), "b1".into()], 4));

    let head = deliveries.list(&Filter::new().halted()).await.unwrap().entries.remove(0);
    let last = deliveries.list(&Filter::new().id("a3")).await.unwrap().entries.remove(0);
    assert_eq!((&*head.id, head.halted, last.state), ("a1", true, State::Blocked));
    assert_eq!(deliveries.get(&last.key).await.unwrap().unwrap().waits_for, Some(head.key.clone()));
    assert_eq!(deliveries.resend(&last.key).await.unwrap(), Change::Blocked);

    assert_eq!(deliveries.resend(&head.key).await.unwrap(), Change::Made);
    work(&outbox).await;
    assert_eq!(deliveries.skip(&head.key).await.unwrap(), Change::Made);
    work(&outbox).await;
    assert_eq!(picky.ids()[2..], ["a1", "a2", "a3"]);
}

async fn later_messages_can_pass_a_dead_head<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), refusing("a2").await);
    add(&outbox, receiver.config()).await;
    publish_in_order(&outbox, &["a1", "a2", "a3"]).await;
    let summary = outbox.workers().continue_after_dead().run_until_idle().await.unwrap();
    assert_eq!((summary.succeeded, summary.dead), (2, 1));
    assert_eq!(receiver.ids(), ["a1", "a2", "a3"]);
}
