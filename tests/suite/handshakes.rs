//! Requests by which senders test an endpoint.

use axum::{Router, routing::post};
use http::Method;
use tower_webhook::{
    OutcomeKind::{Handshake, Refused},
    RefusalKind, Verifier, WebhookLayer,
    scheme::{self, Field, Reply as SchemeReply},
};

use crate::support::*;

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

/// Mounted as the manual teaches for senders that also use GET.
fn mounted(layer: WebhookLayer) -> Router {
    let handle = async || "the handler ran";
    Router::new().route("/hook", post(handle).get(handle).route_layer(layer))
}

fn get(query: &str) -> Delivery {
    Delivery::new("").by(Method::GET).to(&format!("/hook?{query}"))
}

#[track_caller]
fn inert(reply: Reply, status: u16, content_type: &str, body: &str) {
    let reply = reply.is(status, Handshake);
    assert_eq!(
        (reply.headers["content-type"].to_str().unwrap(), &reply.body[..]),
        (content_type, body.as_bytes())
    );
    assert_eq!(reply.headers["x-content-type-options"], "nosniff");
}

#[tokio::test]
async fn a_signed_handshake_is_answered_each_time_and_only_once_it_verifies() {
    let cases = [
        (
            "slack",
            r#"{"type":"url_verification","challenge":"<a\"b>"}"#,
            200,
            JSON,
            r#"{"challenge":"<a\"b>"}"#,
        ),
        ("twitch", r#"{"challenge":"<abc>","subscription":{}}"#, 200, TEXT, "<abc>"),
        ("discord", r#"{"id":"1","type":1}"#, 200, JSON, r#"{"type":1}"#),
        ("discord-events", r#"{"type":0}"#, 204, TEXT, ""),
        ("xero", r#"{"events": [ ],"entropy":"A"}"#, 200, TEXT, ""),
        (
            "zoom",
            r#"{"payload":{"plainToken":"abc"},"event":"endpoint.url_validation"}"#,
            200,
            JSON,
            r#"{"encryptedToken":"b20ec1e8b84ceab8a5a143e2a9786dc006af0d143caf350d2f4885da5ab9135f","plainToken":"abc"}"#,
        ),
    ];
    for (name, body, status, content_type, answer) in
        cases.into_iter().filter(|case| missing_feature(case.0).is_none())
    {
        // A handshake needs no store, and is signed with the secret that is second in the list.
        let store = FaultyStore::new();
        store.go_down();
        let layer = builder_of(name).store("shop", store).build().unwrap();
        if keys_for(name).1 == SECRET {
            layer.set_secrets([OTHER_SECRET, SECRET]).unwrap();
        }
        let (app, handler) = app(&layer);
        let genuine = Delivery::new(body).signed_for(name);
        for _ in 0..2 {
            inert(genuine.send(&app).await, status, content_type, answer);
        }
        for forged in [Delivery::new(body), genuine.clone().body(format!("{body} "))] {
            assert_eq!(forged.send(&app).await.refused().body.is_empty(), name == "xero");
        }
        assert_eq!(handler.runs(), 0);

        let verifier =
            Verifier::with_clock(preset(name), [keys_for(name).1], FakeClock::at(NOW)).unwrap();
        let (parts, body) = genuine.0.into_parts();
        assert_eq!(verifier.handshake(&parts, &body).unwrap().unwrap().body(), answer);
        assert!(verifier.handshake(&Delivery::new("").0.into_parts().0, &body).is_err());
        assert!(verifier.handshake(&parts, &"{}".into()).unwrap().is_none());
    }
}

#[tokio::test]
async fn an_event_that_resembles_a_handshake_reaches_the_handler() {
    let cases = [
        ("slack", r#"{"type":"event_callback","event":{"type":"url_verification"}}"#),
        ("zoom", r#"{"event":"chat.sent","payload":{"event":"endpoint.url_validation"}}"#),
        ("twitch", r#"{"event":{"challenge":"abc"}}"#),
        ("xero", r#"{"events":[{"events":[]}]}"#),
        ("dropbox", "{}"),
        ("discord", r#"{"type":1,"event":{"type":"APPLICATION_AUTHORIZED"}}"#),
    ];
    for (name, body) in cases.into_iter().filter(|(name, _)| missing_feature(name).is_none()) {
        let event = Delivery::new(body)
            .to("/hook?challenge=abc")
            .set("twitch-eventsub-message-type", "webhook_callback_verification");
        event.signed_for(name).send(&app_of(name).0).await.handled();
    }
}

#[tokio::test]
async fn dropbox_gets_its_challenge_back_bounded_and_inert() {
    let app = mounted(builder_of("dropbox").build().unwrap());
    inert(get("challenge=%3Cscript%3E+1").send(&app).await, 200, TEXT, "<script> 1");
    inert(
        get(&format!("challenge={}", "a".repeat(1024))).send(&app).await,
        200,
        TEXT,
        &"a".repeat(1024),
    );
    for unfit in ["a".repeat(1025), "a%0D%0Ab".into(), "%1B".into()] {
        let reply = get(&format!("challenge={unfit}")).send(&app).await.is(400, Refused);
        assert_eq!(reply.refusal().kind(), RefusalKind::MalformedChallenge);
    }
    get("other=1").send(&app).await.refused();
    get("challenge=a").by(Method::POST).send(&app).await.refused();
    assert_eq!(
        Wire::open(serve(app).await, &get("challenge=a"), "accept: */*").await.status().await,
        200
    );
}

#[tokio::test]
async fn meta_gets_its_challenge_only_with_the_verify_token() {
    let subscribe = |token: &str| {
        get(&format!("hub.mode=subscribe&hub.challenge=1158201444&hub.verify_token={token}"))
    };
    let app = mounted(builder_of("meta").verify_token("my token\n").build().unwrap());
    inert(subscribe("my+token").send(&app).await, 200, TEXT, "1158201444");
    for wrong in ["", "my", "my+token+", SECRET] {
        assert_eq!(
            subscribe(wrong).send(&app).await.refused().refusal().kind(),
            RefusalKind::VerifyTokenMismatch
        );
    }
    assert_eq!(
        Delivery::new("{}").signed_for("meta").send(&app).await.handled().body,
        "the handler ran"
    );
    assert_eq!(
        Wire::open(serve(app).await, &subscribe("my%20token"), "accept: */*").await.status().await,
        200
    );

    let without = mounted(builder_of("meta").build().unwrap());
    let reply = subscribe("").send(&without).await.refused();
    assert_eq!(
        reply.body,
        "this endpoint has no verify token set, so it cannot answer the handshake"
    );
    Delivery::new("{}").signed_for("meta").send(&without).await.handled();

    assert_eq!(
        builder_of("meta").verify_token(" ").build().unwrap_err().to_string(),
        "the verify token is empty"
    );
    assert!(builder_of("stripe").verify_token("a").build().is_err());
    assert!(!format!("{:?}", scheme::meta().verify_token("hunter2")).contains("hunter2"));
}

#[tokio::test]
async fn slacks_ssl_check_needs_no_signature_and_never_reaches_the_handler() {
    let (app, handler) = app_of("slack");
    let form = |body: String| Delivery::new(body).set("content-type", FORM);
    let check = form("ssl_check=1&token=abc&command=%2Fdelete".into());
    inert(check.send(&app).await, 200, TEXT, "");
    inert(check.signed_for("slack").send(&app).await, 200, TEXT, "");
    for other in [
        "ssl_check=0".into(),
        "command=%2Fdelete".into(),
        format!("ssl_check=1&a={}", "a".repeat(1024)),
    ] {
        assert_eq!(
            form(other).send(&app).await.refused().refusal().kind(),
            RefusalKind::MissingHeader
        );
    }
    assert_eq!(handler.runs(), 0);
}

#[test]
fn a_scheme_cannot_be_made_to_sign_a_strangers_text() {
    let proof =
        SchemeReply::Proof { challenge: Field::query("text"), echo_as: "text", proof_as: "proof" };
    let oracle =
        scheme::generic_body().handshake(scheme::Handshake::unsigned(Field::query("text"), proof));
    assert!(
        WebhookLayer::new(oracle, SECRET)
            .unwrap_err()
            .to_string()
            .contains("a proof needs a signed handshake")
    );
}

#[tokio::test]
async fn a_handshake_is_found_however_its_json_is_spelled() {
    for (name, body) in [("twitch", r#"{"chall\u0065nge":"c"}"#), ("xero", "{\"events\": [\n ]}")] {
        let (app, _) = app_of(name);
        Delivery::new(body).signed_for(name).send(&app).await.is(200, Handshake);
    }
}

#[tokio::test]
async fn a_signed_handshake_is_not_answered_for_being_labelled_a_form() {
    let challenge = Delivery::new(r#"{"type":"url_verification","challenge":"c"}"#);
    challenge.set("content-type", FORM).send(&app_of("slack").0).await.refused();
}
