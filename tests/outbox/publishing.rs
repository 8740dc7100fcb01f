//! What is stored of a message, and which endpoints get it.

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tower_webhook::{outbox::Message, store::SqlStore};

use crate::{databases::*, receiver::Receiver, support::*};

on_both!(
    an_id_is_published_once_whichever_replicas_race,
    the_body_is_stored_once_for_all_endpoints,
    bodies_arrive_exactly_up_to_the_limit,
    patterns_choose_by_type_and_by_whole_words,
);

async fn an_id_is_published_once_whichever_replicas_race<DB: Sql>(store: SqlStore<DB>) {
    let replicas = [outbox(&store), outbox(&replica(&store).await)];
    let receiver = Receiver::accepting().await;
    add(&replicas[0], receiver.config()).await;

    // One replica has the ids in the opposite order, which could deadlock.
    let ids = ids(20);
    let forwards = ids.iter().chain(&ids).map(|id| replicas[0].publish(message(id)));
    let backwards = ids.iter().rev().map(|id| replicas[1].publish(message(id)));
    let published = try_join_all(forwards.chain(backwards)).await.unwrap();
    assert_eq!(published.iter().filter(|one| one.is_new).count(), 20);
    assert_eq!(published.iter().map(|one| one.deliveries).sum::<usize>(), 20);
    work(&replicas[1]).await;

    let mut transaction = store.pool().begin().await.unwrap();
    let other_body = Message::exact("other", "other").id("m000");
    assert!(!replicas[0].publish_in(&mut transaction, other_body).await.unwrap().is_new);
    transaction.commit().await.unwrap();
    work(&replicas[1]).await;
    assert_eq!(receiver.sorted_ids(), ids);
    assert_eq!(details(&replicas[0], "m000").await.body, "{}");

    assert!(replicas[0].tenant("acme").publish(message("m000")).await.unwrap().is_new);
    let without_id = Message::exact("paid", "{}");
    let copies = [without_id.clone(), without_id, Message::exact("paid", "{}")];
    let published = try_join_all(copies.map(|one| replicas[0].publish(one))).await.unwrap();
    assert!(published.iter().map(|one| one.is_new).eq([true, false, true]));
}

async fn the_body_is_stored_once_for_all_endpoints<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    for _ in 0..5 {
        add(&outbox, receiver.config()).await;
    }
    let published = outbox.publish(Message::exact("paid", "the one body")).await.unwrap();
    assert_eq!((published.deliveries, work(&outbox).await.succeeded), (5, 5));
    assert_eq!(receiver.ids(), [&*published.id; 5]);
    assert!(receiver.received().iter().all(|request| request.body == "the one body"));
    assert_eq!(dump(&store).await.matches("the one body").count(), 1);
}

async fn bodies_arrive_exactly_up_to_the_limit<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    add(&outbox, receiver.config()).await;
    let large = Vec::from_iter((0..300_000).map(|number| (number % 251) as u8));
    for body in [vec![], vec![0xff, 0xfe, 0], "\u{1f980} \r\n".into(), large] {
        let exact = Message::exact("file.made", body.clone()).content_type("text/csv; a=\"b\"");
        let id = outbox.publish(exact).await.unwrap().id;
        assert_eq!(work(&outbox).await.succeeded, 1);
        assert_eq!(receiver.last().header("content-type"), "text/csv; a=\"b\"");
        assert!(receiver.last().body == body && details(&outbox, &id).await.body == body);
    }

    let too_large = Message::exact("file.made", vec![0; Message::MAX_BYTES + 1]);
    let problem = invalid(outbox.publish(too_large).await);
    assert_eq!(problem, "the message has 8388609 bytes, and the limit is 8 MiB");
    assert_eq!(rows(&store, "messages").await, 4);
}

#[tokio::test]
async fn a_typed_message_has_the_standard_envelope() {
    let (_folder, store) = sqlite().await;
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    add(&outbox, receiver.config()).await;
    let before = moment().await;
    outbox.publish(Message::new("invoice.paid", &json!({"cents": 42})).unwrap()).await.unwrap();
    work(&outbox).await;

    assert_eq!(receiver.last().header("content-type"), "application/json");
    let mut body: Value = serde_json::from_slice(&receiver.last().body).unwrap();
    let time = humantime::parse_rfc3339(body["timestamp"].take().as_str().unwrap()).unwrap();
    assert!((before..moment().await).contains(&time));
    assert_eq!(body, json!({"type": "invoice.paid", "timestamp": null, "data": {"cents": 42}}));

    let not_json = std::collections::BTreeMap::from([((1, 2), 3)]);
    assert!(invalid(Message::new("paid", &not_json)).contains("JSON"));
}

async fn patterns_choose_by_type_and_by_whole_words<DB: Sql>(store: SqlStore<DB>) {
    const TYPES: [&str; 8] = ["007", "7", "A.b", "a", "a.b", "a.b.c", "a_b", "ab.c"];
    let cases: [(&[&str], &[&str]); 8] = [
        (&[], &TYPES),
        (&["*", "a.b"], &TYPES),
        (&["a"], &["a"]),
        (&["a.b"], &["a.b"]),
        (&["a.*"], &["a.b", "a.b.c"]),
        (&["a.b.*", " a.* ", "a.b", "a.*"], &["a.b", "a.b.c"]),
        (&["a.b.*", "ab.c", "007"], &["007", "a.b.c", "ab.c"]),
        (&["%", "a_b", "_._"], &["a_b"]),
    ];
    let (outbox, mut receivers) = (outbox(&store), Vec::new());
    for (patterns, _) in cases {
        let receiver = Receiver::accepting().await;
        add(&outbox, receiver.config().event_types(patterns.iter().copied())).await;
        receivers.push(receiver);
    }
    try_join_all(TYPES.map(|name| outbox.publish(Message::exact(name, name)))).await.unwrap();
    work(&outbox).await;
    for (receiver, (patterns, expected)) in receivers.iter().zip(cases) {
        let mut types = Vec::from_iter(receiver.received().into_iter().map(|one| one.body));
        types.sort();
        assert_eq!(types, expected, "{patterns:?}");
    }

    for pattern in ["", "a*", "*.b", "a.*.c", "a.**", ".*", "a,b", "a b"] {
        let refused = outbox.add(receivers[0].config().event_types([pattern])).await;
        assert!(invalid(refused).contains("is not a pattern"), "{pattern}");
    }
}
