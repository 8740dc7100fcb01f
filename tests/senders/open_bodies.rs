//! Senders whose signatures leave the body open, wholly or in part.

use futures_util::future::join_all;
use serde_json::json;
use tower_webhook::{
    OutcomeKind::{Duplicate, Handled, HandlerFailed, InFlight, Refused, StoreUnavailable},
    RefusalKind, WebhookBuilder,
    scheme::{self, Coverage},
    store::{MemoryStore, Store},
};

use crate::{
    inbox::sqlite,
    key_server::{KeyServer, Sender},
    keys::ONE,
    signing::*,
    support::*,
};

/// Makes the delivery with this signature and this one of many bodies.
type Sign = fn(&str, usize) -> Delivery;

async fn single_use_senders() -> [(WebhookBuilder, Sign); 3] {
    [
        (builder_for(scheme::mailgun()), |token, body| mailgun(token, &json!({ "id": body }))),
        (builder_for(scheme::mercadopago()), |id, body| mercadopago(id, &body.to_string())),
        (Sender::PayPal.builder(&KeyServer::with(&[&ONE]).await), |id, body| {
            // Whatever ends in its own CRC-32 has one and the same CRC-32.
            let body = json!({ "id": body }).to_string();
            paypal(
                &ONE,
                id,
                [body.as_bytes(), &crc32fast::hash(body.as_bytes()).to_le_bytes()].concat(),
            )
        }),
    ]
}

async fn admits_one_body(store: impl Store + Clone) {
    for (index, (builder, sign)) in single_use_senders().await.into_iter().enumerate() {
        let layer = builder.store(format!("sender-{index}"), store.clone()).build().unwrap();
        let handler = Handler::default().then(Step::Answer(500));
        let app = handler.behind(&layer);

        sign("first", 0).send(&app).await.is(500, HandlerFailed);
        let reply = sign("first", 1).send(&app).await.refused();
        assert_eq!(reply.refusal().kind(), RefusalKind::ReusedSignature);
        sign("first", 0).send(&app).await.handled();
        sign("first", 0).send(&app).await.duplicate();
        sign("a-retry", 0).send(&app).await.duplicate();
        sign("a-retry", 1).send(&app).await.refused();
        sign("second", 1).send(&app).await.handled();

        for round in 1..=5 {
            let bodies = (0..16).map(|n| sign(&format!("raced-{round}"), 100 * round + n % 8));
            let (bodies, before) = (Vec::from_iter(bodies), handler.runs());
            for reply in join_all(bodies.iter().map(|body| body.spawn(&app))).await {
                let kind = reply.unwrap().outcome().kind();
                assert!([Handled, Duplicate, InFlight, Refused].contains(&kind), "{kind:?}");
            }
            for body in &bodies {
                let reply = body.send(&app).await;
                let has_won = *body.0.body() == handler.last().1;
                assert_eq!(reply.outcome().kind(), if has_won { Duplicate } else { Refused });
            }
            assert_eq!(handler.runs(), before + 1);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn one_signature_admits_one_body_in_memory() {
    admits_one_body(MemoryStore::new()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn one_signature_admits_one_body_in_sqlite() {
    let (store, _folder) = sqlite().await;
    admits_one_body(store).await;
}

#[tokio::test(start_paused = true)]
async fn a_store_that_fails_never_turns_the_genuine_body_into_another() {
    // The claim of the signature, and each of the two records that follow.
    for failing in 0..3 {
        let (store, mut calls) = (FaultyStore::new(), 0..);
        store.decide_by(move |_, _| (calls.next() >= Some(failing)).then_some(Fault::Refuse));
        let (app, _) =
            app(&builder_for(scheme::mailgun()).store("mail", store.clone()).build().unwrap());
        let event = mailgun("token", &json!({ "id": "1" }));
        event.send(&app).await.is(503, StoreUnavailable);
        store.heal();
        tokio::time::advance(LEASE).await;
        event.send(&app).await.handled();
        mailgun("token", &json!({ "id": "2" })).send(&app).await.refused();
    }
}

#[tokio::test]
async fn adyen_runs_once_for_its_signed_fields() {
    let layer = tower_webhook::WebhookLayer::new(scheme::adyen(), ADYEN_KEY).unwrap();
    let (app, _) = app(&layer);
    adyen("AUTHORISATION", "as sent").send(&app).await.handled();
    adyen("AUTHORISATION", "changed").send(&app).await.duplicate();
    adyen("CAPTURE", "as sent").send(&app).await.handled();
}

#[tokio::test]
async fn one_token_of_pubsub_serves_many_messages() {
    let server = KeyServer::with(&[&ONE]).await;
    let (app, _) = app(&Sender::PubSub.builder(&server).build().unwrap());
    let first = pubsub(&ONE, "1");
    first.send(&app).await.handled();
    pubsub(&ONE, "2").send(&app).await.handled();
    first.send(&app).await.duplicate();
    // An id is unique only within its topic.
    let body = json!({ "message": { "messageId": "1" }, "subscription": "another" });
    first.clone().body(body.to_string()).send(&app).await.handled();

    // Unwrapped messages can have one body and one token, and still be two.
    let unwrapped = first.body("tick");
    unwrapped.send(&app).await.handled();
    unwrapped.send(&app).await.handled();
    let named =
        unwrapped.set("x-goog-pubsub-message-id", "3").set("x-goog-pubsub-subscription-name", "s");
    named.send(&app).await.handled();
    named.send(&app).await.duplicate();
}

#[test]
fn each_preset_says_how_much_it_covers() {
    let with = |coverage| {
        let schemes = scheme::all().filter(|scheme| scheme.coverage() == coverage);
        let mut names = Vec::from_iter(schemes.map(|scheme| scheme.name().to_owned()));
        names.sort();
        names.join(" ")
    };
    assert_eq!(with(Coverage::Checksum), "paypal");
    assert_eq!(with(Coverage::Fields), "adyen app-store mercadopago sns");
    assert_eq!(
        with(Coverage::Nothing),
        "chargebee gitlab mailgun microsoft-graph okta postmark pubsub telegram"
    );
}

#[tokio::test]
async fn the_handler_can_ask_how_much_is_covered() {
    let server = KeyServer::with(&[&ONE]).await;
    for (sender, coverage) in [
        (Sender::PayPal, Coverage::Checksum),
        (Sender::Sns, Coverage::Fields),
        (Sender::PubSub, Coverage::Nothing),
        (Sender::Plaid, Coverage::Body),
    ] {
        let (app, handler) = app(&sender.builder(&server).build().unwrap());
        sender.event(&ONE, "1").send(&app).await.handled();
        assert_eq!(handler.last().0.coverage(), coverage);
    }
}
