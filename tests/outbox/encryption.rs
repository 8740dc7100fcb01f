//! Secrets and header values at rest, and the key that they are under.

use std::future::ready;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::StatusCode;
use tower_webhook::{
    outbox::{Filter, Outbox, OutboxError},
    store::SqlStore,
};

use crate::{databases::*, receiver::Receiver, support::*};

const NEW_KEY: &str = "whsec_YW5vdGhlciBrZXksIHdoaWNoIGlzIGFzIGxvbmcgYXM=";
const TOKEN: &str = "t0ken-of-the-customer";

on_both!(
    no_table_and_no_debug_output_holds_a_secret,
    under_a_wrong_key_deliveries_wait_and_the_error_says_why,
    the_key_can_be_changed_while_replicas_have_either,
);

async fn no_table_and_no_debug_output_holds_a_secret<DB: Sql>(store: SqlStore<DB>) {
    let echo = |request: crate::receiver::Received| {
        ready((StatusCode::BAD_REQUEST, format!("{:?}", request.headers)))
    };
    let (outbox, receiver) = (outbox(&store), Receiver::answering(echo).await);
    let config = receiver.config().header("Authorization", &format!("Bearer {TOKEN}"));
    let (mut secrets, mut shown) = (vec![KEY.to_owned(), TOKEN.into()], String::new());
    // Telegram's scheme sends the secret itself.
    for config in [config.clone().secret(NEW_KEY), config.scheme("telegram")] {
        let added = outbox.add(config.clone()).await.unwrap();
        let endpoint = outbox.endpoint(&added.endpoint.id);
        let (rotated, test) = (endpoint.rotate().await.unwrap(), endpoint.test().await.unwrap());
        shown +=
            &format!("{config:?} {added:?} {endpoint:?} {rotated:?} {test:?} {:?}", test.reply);
        shown += &serde_json::to_string(&added.endpoint).unwrap();
        secrets.extend([added.secret, rotated].map(|secret| secret.expose().to_owned()));
    }
    publish(&outbox, ["a"]).await;
    assert_eq!(work(&outbox).await.dead, 2);
    assert_eq!(receiver.last().header("authorization"), format!("Bearer {TOKEN}"));

    let (stored, workers) = (dump(&store).await, outbox.workers());
    assert!(stored.contains("user-agent"), "the replies are among what was searched");
    shown += &format!("{outbox:?} {workers:?} {:?}", builder(&store).other_key(NEW_KEY));
    for bad in [format!("{TOKEN}!"), format!("{NEW_KEY} {NEW_KEY}"), format!("whsk_{TOKEN}")] {
        shown += &invalid(outbox.add(receiver.config().secret(&bad)).await);
        shown += &format!("{:?}", Outbox::new(&store, &*bad).unwrap_err());
    }
    shown += &invalid(outbox.add(receiver.config().header("a", &format!("{TOKEN}\nb"))).await);
    shown += &invalid(outbox.add(receiver.config().header(&format!("a: {TOKEN}"), "")).await);
    for secret in &secrets {
        let bare = secret.trim_start_matches("whsec_");
        let decoded = STANDARD.decode(bare).unwrap_or(bare.into());
        for spelling in [bare, &String::from_utf8_lossy(&decoded), &const_hex::encode(&decoded)] {
            assert!(!stored.contains(spelling) && !shown.contains(spelling), "{spelling}");
        }
    }
}

async fn under_a_wrong_key_deliveries_wait_and_the_error_says_why<DB: Sql>(store: SqlStore<DB>) {
    let (right, wrong) = (outbox(&store), builder_with_key(&store, NEW_KEY).build().unwrap());
    let receiver = Receiver::accepting().await;
    let endpoint = wrong.endpoint(&right.add(receiver.config()).await.unwrap().endpoint.id);
    publish(&wrong, ids(5)).await;

    let errors = [
        wrong.workers().run_until_idle().await.unwrap_err().to_string(),
        wrong.add(receiver.config()).await.unwrap_err().to_string(),
        wrong.reencrypt().await.unwrap_err().to_string(),
        endpoint.rotate().await.unwrap_err().to_string(),
        endpoint.test().await.unwrap_err().to_string(),
    ];
    assert!(errors.iter().all(|error| error.contains("the outbox's key is wrong")), "{errors:?}");
    let waiting = wrong.deliveries().list(&Filter::new()).await.unwrap().entries;
    assert!(waiting.iter().map(|delivery| delivery.attempts).eq([0; 5]));

    make_due(&store).await;
    assert_eq!((work(&right).await.succeeded, receiver.count()), (5, 5));
}

async fn the_key_can_be_changed_while_replicas_have_either<DB: Sql>(store: SqlStore<DB>) {
    let with = |key, other| builder_with_key(&store, key).other_key(other).build().unwrap();
    let (old, prepared, swapped) = (outbox(&store), with(KEY, NEW_KEY), with(NEW_KEY, KEY));
    let receiver = Receiver::accepting().await;
    let first = old.add(receiver.config().header("x-token", TOKEN)).await.unwrap();
    add(&swapped, receiver.config().header("x-token", TOKEN)).await;
    publish(&old, ["a"]).await;
    assert_eq!(work(&prepared).await.succeeded, 2);

    assert_eq!([swapped.reencrypt().await.unwrap(), swapped.reencrypt().await.unwrap()], [1, 0]);
    let new = builder_with_key(&store, NEW_KEY).build().unwrap();
    publish(&new, ["b"]).await;
    assert_eq!(work(&new).await.succeeded, 2);
    assert!(receiver.received().iter().all(|request| request.header("x-token") == TOKEN));
    let id = &first.endpoint.id;
    assert_eq!(new.endpoint(id).secret().await.unwrap().expose(), first.secret.expose());
    assert!(matches!(old.endpoint(id).secret().await, Err(OutboxError::SetUp(_))));
}

#[tokio::test]
async fn a_row_that_was_tampered_with_sends_nothing_and_holds_up_no_other() {
    let (_folder, store) = sqlite().await;
    let (outbox, ours, theirs) =
        (outbox(&store), Receiver::accepting().await, Receiver::accepting().await);
    add(&outbox.tenant("victim"), ours.config()).await;
    let thief = add(&outbox.tenant("thief"), theirs.config()).await;
    let tamper = "UPDATE tower_webhook_endpoints SET
        settings = (SELECT settings FROM tower_webhook_endpoints WHERE tenant = 'thief'),
        sealed = (SELECT sealed FROM tower_webhook_endpoints WHERE tenant = 'victim')";
    run(&store, tamper).await;
    for tenant in ["victim", "thief"] {
        publish(&outbox.tenant(tenant), [tenant]).await;
    }
    let error = outbox.workers().run_until_idle().await.unwrap_err().to_string();
    assert!(error.contains("changed or damaged"), "{error}");
    assert_eq!((ours.ids(), theirs.count()), (vec!["victim".into()], 0));
    thief.secret().await.unwrap_err();
    thief.remove().await.unwrap();
}
