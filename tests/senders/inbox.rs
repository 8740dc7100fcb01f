//! What the inbox keeps of these senders' requests, and what its workers then get.

use std::sync::{Arc, Mutex};

use axum::{Router, routing::post};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;
use tower_webhook::{
    Dispatch, Event,
    OutcomeKind::Queued,
    Verified, WebhookBuilder, WebhookLayer,
    inbox::Filter,
    scheme::{self, Setting},
    store::SqliteStore,
};

use crate::{
    key_server::{KeyServer, Sender},
    keys::ONE,
    signing::*,
    support::*,
};

pub(crate) async fn sqlite() -> (SqliteStore, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}/inbox.db", folder.path().display());
    (SqliteStore::connect(&url).await.unwrap(), folder)
}

/// Queues the delivery and runs it. Gives what the handler got, and all that the database's files hold.
async fn through_the_inbox(builder: WebhookBuilder, delivery: &Delivery) -> (Verified, String) {
    let (store, folder) = sqlite().await;
    let layer = builder.inbox("hooks", store).build().unwrap();
    let (app, handler) = app(&layer);
    let workers = layer.workers(app.clone()).unwrap();
    delivery.clone().set("x-kept", "an ordinary header").send(&app).await.is(200, Queued);
    let entries = layer.inbox().unwrap().list(&Filter::new()).await.unwrap().entries;
    assert_eq!(entries.len(), 1, "{entries:?}");
    let files = std::fs::read_dir(folder.path()).unwrap();
    let bytes = Vec::from_iter(files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()));
    let stored = String::from_utf8_lossy(&bytes).into_owned();
    assert!(stored.contains("an ordinary header"));
    workers.run_until_idle().await.unwrap();
    assert_eq!(layer.inbox().unwrap().list(&Filter::new()).await.unwrap().entries.len(), 1);
    (handler.last().0, stored)
}

#[tokio::test]
async fn graphs_secret_is_not_stored() {
    let body = |secret| {
        json!({ "value": [{ "clientState": secret, "id": 1 }, { "clientState": secret }] })
            .to_string()
    };
    let (delivery, builder) = (Delivery::new(body(SECRET)), || builder_of("microsoft-graph"));
    let (verified, stored) = through_the_inbox(builder(), &delivery).await;
    assert!(!stored.contains(SECRET));
    assert_eq!(*verified.body(), body("***"));

    let (app, handler) = app(&builder().build().unwrap());
    delivery.send(&app).await.handled();
    let (verified, received) = handler.last();
    assert_eq!((received, verified.redacted_body()), (body(SECRET).into(), body("***").into()));
    assert!(!format!("{verified:?}").contains(SECRET));
}

#[tokio::test]
async fn a_header_that_would_pass_with_another_body_is_not_stored() {
    let server = KeyServer::with(&[&ONE]).await;
    let basic = Delivery::new(r#"{"id":"1"}"#)
        .set("authorization", &format!("Basic {}", STANDARD.encode("user:a long password")));
    let okta = Delivery::new(r#"{"eventId":"1"}"#).set("authorization", SECRET);
    let chargebee = WebhookLayer::builder(scheme::chargebee()).secret("user:a long password");
    let cases = [
        (Sender::PubSub.builder(&server), pubsub(&ONE, "1"), "authorization"),
        (
            Sender::PayPal.builder(&server),
            Sender::PayPal.event(&ONE, "1"),
            "paypal-transmission-sig",
        ),
        (builder_for(scheme::mercadopago()), mercadopago("request", "paid"), "x-signature"),
        (builder_for(scheme::okta()), okta, "authorization"),
        (chargebee, basic, "authorization"),
    ];
    for (builder, delivery, header) in cases {
        let (verified, stored) = through_the_inbox(builder.keep_in_inbox(header), &delivery).await;
        let line = delivery.get(header);
        assert!(!stored.contains(&line[line.len() - 20..]), "{verified:?}");
        assert_eq!((verified.id(), verified.body()), (Some("1"), delivery.0.body()));
    }
}

#[tokio::test]
async fn the_app_stores_event_is_its_claims_inline_and_from_the_inbox() {
    let vector = include_str!("../vectors/app-store.jsonl").lines().next().unwrap();
    let vector: Value = serde_json::from_str(vector).unwrap();
    let scheme = scheme::app_store()
        .setting(Setting::BundleId, vector["settings"]["bundle_id"].as_str().unwrap())
        .setting(Setting::AppAppleId, vector["settings"]["app_apple_id"].to_string())
        .setting(Setting::Environment, "production")
        .root_certificates(vector["roots"][0].as_str().unwrap());
    let delivery = Delivery::new(STANDARD.decode(vector["body_base64"].as_str().unwrap()).unwrap());

    let seen = Arc::new(Mutex::new(Vec::new()));
    let app = |layer: &WebhookLayer| {
        let seen = seen.clone();
        let renewed = async move |verified: Verified, Event(claims): Event<Value>| {
            seen.lock().unwrap().push(json!([verified.id(), claims["data"]["bundleId"]]));
        };
        let handlers = Dispatch::new().on("DID_RENEW", renewed).unwrap();
        Router::new().route("/hook", post(handlers).route_layer(layer.clone()))
    };
    delivery.send(&app(&WebhookLayer::builder(scheme.clone()).build().unwrap())).await.handled();

    let (store, _folder) = sqlite().await;
    let layer = WebhookLayer::builder(scheme).inbox("apple", store).build().unwrap();
    let workers = layer.workers(app(&layer)).unwrap();
    delivery.send(&app(&layer)).await.is(200, Queued);
    workers.run_until_idle().await.unwrap();
    let expected = json!([vector["id"], vector["settings"]["bundle_id"]]);
    assert_eq!(*seen.lock().unwrap(), [expected.clone(), expected]);
}
