//! The handshakes of these senders, and the secrets that two of them deliver.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use http::Method;
use tower_webhook::{
    OutcomeKind::{Handshake, LookupFailed, Refused},
    RefusalKind, Tenant, Tenants, WebhookLayer,
};

use crate::{
    key_server::{KeyServer, Sender},
    keys::{ONE, TWO},
    signing::*,
    support::*,
};

const DELIVERED: &str = "b537207f20cbfa02357cf448134da559";

fn form(body: &'static str) -> Delivery {
    Delivery::new(body).set("content-type", FORM)
}

#[tokio::test]
async fn each_handshake_is_answered_without_the_handler() {
    let okta = Delivery::new("").by(Method::GET).set("x-okta-verification-challenge", "a\"b");
    let cases = [
        ("asana", Delivery::new(r#"{"events":[]}"#).signed_for("asana"), ""),
        ("line", Delivery::new(r#"{"destination":"U1","events":[]}"#).signed_for("line"), ""),
        ("mandrill", Delivery::new("").by(Method::HEAD), ""),
        ("mandrill", form("mandrill_events=%5B%5D").set("x-mandrill-signature", "AAAA"), ""),
        ("microsoft-graph", Delivery::new("").to("/hook?validationToken=a%3A+%3Cb%3E"), "a: <b>"),
        ("notion", Delivery::new(r#"{"verification_token":"a"}"#).signed_for("notion"), ""),
        ("okta", okta, r#"{"verification":"a\"b"}"#),
        ("trello", Delivery::new("").by(Method::HEAD), ""),
        ("woocommerce", form("webhook_id=12"), ""),
    ];
    for (name, delivery, answer) in cases {
        let (app, handler) = app_of(name);
        let reply = delivery.send(&app).await.is(200, Handshake);
        assert_eq!((&reply.body[..], handler.runs()), (answer.as_bytes(), 0), "{name}");
        assert_eq!(reply.headers["x-content-type-options"], "nosniff");
    }
}

#[tokio::test]
async fn an_event_that_resembles_a_handshake_reaches_the_handler() {
    let graph = format!(r#"{{"value":[{{"clientState":"{SECRET}"}}],"validationToken":"a"}}"#);
    let okta = Delivery::new(r#"{"eventId":"1"}"#).set("x-okta-verification-challenge", "a");
    let cases = [
        ("asana", Delivery::new(r#"{"events":[{"events":[]}]}"#).set("x-hook-secret", DELIVERED)),
        ("line", Delivery::new(r#"{"events":[{"events":[]}]}"#)),
        ("mandrill", form("mandrill_events=%5B%7B%7D%5D")),
        ("notion", Delivery::new(r#"{"id":"1","verification_token":"a"}"#)),
        ("okta", okta),
        ("woocommerce", form(r#"{"note":"a&webhook_id=12"}"#)),
    ];
    for (name, delivery) in cases {
        delivery.signed_for(name).send(&app_of(name).0).await.handled();
    }
    Delivery::new(graph).send(&app_of("microsoft-graph").0).await.handled();
}

#[tokio::test]
async fn a_heartbeat_needs_its_signature_and_a_challenge_must_be_one_line() {
    for name in ["asana", "line"] {
        Delivery::new(r#"{"events":[]}"#).send(&app_of(name).0).await.refused();
    }
    let challenge = Delivery::new("").to("/hook?validationToken=a%0Ab");
    challenge.send(&app_of("microsoft-graph").0).await.is(400, Refused);
}

#[tokio::test]
async fn sns_is_confirmed_only_for_a_genuine_request_about_our_topic() {
    let server = KeyServer::with(&[&ONE]).await;
    let (app, handler) = app(&Sender::Sns.builder(&server).build().unwrap());
    sns(&ONE, "UnsubscribeConfirmation", TOPIC, "1").send(&app).await.handled();
    let other = sns(&ONE, "SubscriptionConfirmation", &TOPIC.replace("123", "999"), "2");
    assert_eq!(other.send(&app).await.refusal().kind(), RefusalKind::OtherReceiver);
    let forged = sns(&TWO, "SubscriptionConfirmation", TOPIC, "2");
    let body = str::from_utf8(forged.0.body()).unwrap().replace("keytwo", "keyone");
    assert_eq!(forged.body(body).send(&app).await.refusal().kind(), RefusalKind::SignatureMismatch);
    assert_eq!(server.fetches(), 1, "only the certificate has been fetched");

    let genuine = sns(&ONE, "SubscriptionConfirmation", TOPIC, "2");
    server.state().is_down = true;
    let reply = genuine.send(&app).await.is(503, LookupFailed);
    assert!(!reply.outcome().to_string().contains("2336412f37fb"));
    server.state().is_down = false;
    genuine.send(&app).await.is(200, Handshake);
    assert_eq!((server.fetches(), handler.runs()), (3, 1));
    assert_eq!(server.state().last_url, SUBSCRIBE_URL);
}

fn offer(name: &str, secret: &str) -> Delivery {
    match name {
        "asana" => Delivery::new("").set("x-hook-secret", secret),
        _ => {
            let body = format!(r#"{{"verification_token":"{secret}"}}"#);
            Delivery::new(body).signed_by(&signer(preset(name), secret, NOW))
        }
    }
}

fn event_under(name: &str, secret: &str) -> Delivery {
    Delivery::new(r#"{"id":"1","events":[{}]}"#).signed_by(&signer(preset(name), secret, NOW))
}

#[tokio::test]
async fn a_secret_is_taken_only_while_it_is_expected() {
    for name in ["asana", "notion"] {
        let (plain, _) = app_of(name);
        offer(name, DELIVERED).send(&plain).await.refused();
        event_under(name, DELIVERED).send(&plain).await.refused();

        let is_expected = Arc::new(AtomicBool::new(false));
        let flag = is_expected.clone();
        let builder = WebhookLayer::builder(preset(name)).on_secret(move |offer| {
            assert!(!format!("{offer:?}").contains(offer.expose()));
            std::future::ready(flag.swap(false, SeqCst))
        });
        let (app, handler) = app(&builder.build().unwrap());
        let reply = offer(name, DELIVERED).send(&app).await.refused();
        assert!(!reply.headers.contains_key("x-hook-secret"));
        event_under(name, DELIVERED).send(&app).await.refused();

        is_expected.store(true, SeqCst);
        let reply = offer(name, DELIVERED).send(&app).await.is(200, Handshake);
        assert!(name != "asana" || reply.headers["x-hook-secret"] == DELIVERED);
        assert!(!format!("{reply:?}").contains(DELIVERED));

        offer(name, "planted-by-a-stranger").send(&app).await.refused();
        event_under(name, "planted-by-a-stranger").send(&app).await.refused();
        event_under(name, DELIVERED).send(&app).await.handled();
        assert_eq!(handler.runs(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_secret_is_not_taken_if_the_application_never_answers() {
    let builder = WebhookLayer::builder(preset("asana")).on_secret(|_| std::future::pending());
    let (app, _) = app(&builder.build().unwrap());
    offer("asana", DELIVERED).send(&app).await.refused();
    event_under("asana", DELIVERED).send(&app).await.refused();
}

#[tokio::test]
async fn a_tenants_delivered_secret_serves_that_tenant_alone() {
    let saved = Arc::new(Mutex::new(HashMap::from([("other".to_owned(), SECRET.to_owned())])));
    let (read, write) = (saved.clone(), saved.clone());
    let tenants = Tenants::by_path("shop", move |shop| {
        let secret = read.lock().unwrap().get(&shop).cloned();
        async move { Ok::<_, Infallible>(secret.map(|secret| Tenant::new(shop, [secret]))) }
    });
    let builder = WebhookLayer::builder(preset("asana")).tenants(tenants).on_secret(move |offer| {
        let is_expected = offer.head().uri.path() == "/acme";
        write.lock().unwrap().extend(is_expected.then(|| ("acme".into(), offer.expose().into())));
        async move { is_expected }
    });
    let handler = Handler::default();
    let app = handler.at("/{shop}", &builder.build().unwrap());

    event_under("asana", DELIVERED).to("/acme").send(&app).await.refused();
    offer("asana", DELIVERED).to("/other").send(&app).await.refused();
    offer("asana", DELIVERED).to("/acme").send(&app).await.is(200, Handshake);
    event_under("asana", DELIVERED).to("/other").send(&app).await.refused();
    event_under("asana", DELIVERED).to("/acme").send(&app).await.handled();
    assert_eq!(handler.last().0.tenant(), Some("acme"));
}
