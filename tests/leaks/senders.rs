//! Takes each sender's secrets through signing, verifying, the layer and the diagnosis.

use std::io;

use axum::{
    Router,
    body::Body,
    routing::{MethodRouter, post},
};
use bytes::Bytes;
use http::{Request, StatusCode, request::Parts};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt};
use tower_webhook::{
    Diagnoser, Dispatch, Event, Outcome, RequestBody, Secret, SignLayer, Signer, Tenant, Tenants,
    Verified, Verifier, WebhookLayer, scheme,
    testing::{self, Delivery, DeliveryError},
};

use crate::{UNUSABLE_SECRET, VERIFY_TOKEN, WRONG_SECRET, evidence::*};

/// As off the wire, where no header is marked as sensitive.
pub(crate) fn received(request: Result<Request<RequestBody>, DeliveryError>) -> Request<Bytes> {
    let mut request = shown(request.unwrap()).map(RequestBody::into_bytes);
    request.headers_mut().values_mut().for_each(|value| value.set_sensitive(false));
    request
}

/// A careless handler: it prints all that it is given, and fails with it if the id says so.
pub(crate) fn talkative() -> MethodRouter {
    let handler = async |head: Parts, event: Verified| {
        show_result(Event::<u8>::parse(&event));
        let fails = event.id() == Some("666");
        let status = if fails { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
        (status, format!("{:?}", shown((head.headers, event))))
    };
    post(handler).get(handler)
}

pub(crate) async fn send(app: &Router, request: Request<Bytes>) -> u16 {
    let (head, body) = app.clone().oneshot(request.map(Body::from)).await.unwrap().into_parts();
    let outcome = head.extensions.get::<Outcome>().unwrap();
    shown((outcome, outcome.to_string()));
    outcome.refusal().inspect(|&refusal| show_error(refusal));
    outcome.store_error().inspect(|&error| show_error(error));
    Source::Replies.keep(format!("{head:?}"));
    Source::Replies.keep(body.collect().await.unwrap().to_bytes());
    head.status.as_u16()
}

pub(crate) async fn every_preset() {
    let mut signers = 0;
    for scheme in scheme::all() {
        let scheme = shown(testing::configured(scheme));
        let (secret, signing) = (testing::secret(&scheme), testing::signing_secret(&scheme));
        if let Some(signer) = show_result(Signer::new(scheme.clone(), [signing])) {
            signers += 1;
            shown(shown(SignLayer::new(signer.clone())).layer(()));
            let mut unfit =
                Request::post("/").header("webhook-timestamp", "never").body("").unwrap();
            show_result(signer.sign(&mut unfit));
        }

        let given = scheme.uses_secrets().then_some(secret);
        let verifier = shown(Verifier::new(scheme.clone(), given).unwrap());
        let diagnoser =
            given.map(|secret| shown(Diagnoser::new(scheme.clone(), [secret]).unwrap()));
        let layer = shown(shown(testing::builder(scheme.clone())).build().unwrap());
        shown(layer.layer(()));
        let app = Router::new().route("/", talkative().route_layer(layer.clone()));

        let delivery = shown(Delivery::new(scheme.clone()).secret(signing));
        let success = if scheme.name() == "discord-events" { 204 } else { 200 };
        assert_eq!(send(&app, received(delivery.signed())).await, success, "{}", scheme.name());
        let by_another = Delivery::new(scheme.clone()).secret(WRONG_SECRET).signed();
        let pasted_twice = delivery.signed().map(|mut request| {
            for (name, value) in &request.headers().clone() {
                request.headers_mut().append(name, value.clone());
            }
            request
        });
        let requests =
            [delivery.signed(), delivery.tampered(), delivery.stale(), by_another, pasted_twice];
        for request in requests.into_iter().filter_map(show_result) {
            let request = received(Ok(request));
            let (head, body) = request.clone().into_parts();
            show_result(verifier.verify(&head, body.clone()));
            show_result(verifier.verify_async(&head, body.clone()).await);
            let found = diagnoser.as_ref().and_then(|diagnoser| diagnoser.diagnose(&head, body));
            shown(found.map(|found| (found.to_string(), found)));
            send(&app, request).await;
        }
        show_result(layer.set_secrets([secret, WRONG_SECRET]));
        shown(layer);
    }
    assert_eq!(signers, 70);
    let _ = shown(Dispatch::<()>::new().on("paid", async || ()).unwrap());
}

pub(crate) async fn the_handshake_with_a_token() {
    let meta = shown(scheme::meta().verify_token(VERIFY_TOKEN));
    let verifier = shown(Verifier::new(meta.clone(), [WRONG_SECRET]).unwrap());
    let diagnoser = shown(Diagnoser::new(meta.clone(), [WRONG_SECRET]).unwrap());
    let cases = [
        (meta.clone(), VERIFY_TOKEN.into(), 200),
        (meta, format!("{VERIFY_TOKEN}x"), 401),
        (scheme::meta(), VERIFY_TOKEN.into(), 401),
    ];
    for (scheme, token, status) in cases {
        let layer = shown(shown(testing::builder(scheme)).build().unwrap());
        let app = Router::new().route("/", talkative().route_layer(layer));
        let request = Request::get(subscription(&token)).body(Bytes::new()).unwrap();
        let (head, body) = request.clone().into_parts();
        let _ = shown((verifier.handshake(&head, &body), diagnoser.diagnose(&head, body)));
        assert_eq!(send(&app, request).await, status);
    }
}

pub(crate) fn subscription(token: &str) -> String {
    format!("/?hub.mode=subscribe&hub.challenge=a-challenge&hub.verify_token={token}")
}

pub(crate) async fn tenants() {
    for (scheme, unusable) in [(scheme::standard(), 503), (scheme::gitlab(), 401)] {
        let right = testing::secret(&scheme);
        let tenants = shown(Tenants::by_path("tenant", move |name: String| async move {
            let secret = match &*name {
                "right" => right,
                "wrong" => WRONG_SECRET,
                "unusable" => UNUSABLE_SECRET,
                "down" => return Err(io::Error::other("the database is down")),
                _ => return Ok(None),
            };
            Ok(Some(shown(Tenant::new(name, [secret]))))
        }));
        let layer = shown(WebhookLayer::builder(scheme.clone()).tenants(tenants)).build().unwrap();
        let app = Router::new().route("/{tenant}", talkative().route_layer(layer.clone()));
        let answers =
            [("right", 200), ("wrong", 401), ("unusable", unusable), ("down", 503), ("none", 401)];
        for (tenant, status) in answers {
            let delivery = Delivery::new(scheme.clone()).to(format!("/{tenant}"));
            assert_eq!(send(&app, received(delivery.signed())).await, status, "{tenant}");
        }
        shown(layer);
    }
}

/// Each kind of secret under each scheme, whether it fits or not, and pasted badly.
pub(crate) fn mistakes_in_secrets() {
    let keys = [scheme::discord(), scheme::sendgrid(), scheme::wise()]
        .map(|of| testing::signing_secret(&of));
    let secrets = [
        Secret::new(UNUSABLE_SECRET),
        Secret::new(format!("\"{WRONG_SECRET}\"")),
        Secret::new(format!("WEBHOOK_SECRET={WRONG_SECRET}\n{WRONG_SECRET}")),
        Secret::new(WRONG_SECRET.replace("whsec", "whsk")),
        Secret::new(WRONG_SECRET).label("expired").expires_at(std::time::UNIX_EPOCH),
        Secret::from_bytes(WRONG_SECRET),
        keys[0].into(),
        keys[1].into(),
        keys[2].into(),
    ];
    for scheme in scheme::all().map(testing::configured) {
        for secret in &secrets {
            show_result(Verifier::new(scheme.clone(), [shown(secret).clone()]));
            show_result(Signer::new(scheme.clone(), [secret.clone()]));
        }
    }
    let with_password = format!("https://app:{}@hooks.example.com", crate::WRONG_PASSWORD);
    show_result(WebhookLayer::new(scheme::twilio().public_origin(with_password), WRONG_SECRET));
}
