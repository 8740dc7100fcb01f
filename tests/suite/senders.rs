//! What is particular to single senders, and to schemes that users describe.

use axum::{Json, Router, routing::post};
use bytes::Bytes;
use http::{Method, Request, Response};
use tower::{Layer, service_fn};
use tower_webhook::{
    Event, Hint, OutcomeKind, RequestBody, Secret, WebhookLayer,
    scheme::{self, Algorithm, Encoding, Field, Part, Scheme, TimeFormat},
};

use crate::support::*;

#[test]
fn one_whsec_text_is_literal_for_stripe_and_decoded_for_standard() {
    let (literal, decoded) = (
        || Secret::from_bytes(SECRET),
        || Secret::from_bytes("the current secret of these tests!"),
    );
    let stripe = Delivery::new("{}").signed_for("stripe");
    stripe.verify_as(scheme::stripe(), literal()).unwrap();
    stripe.verify_as(scheme::stripe(), decoded()).unwrap_err();
    delivery("msg_1").verify_as(scheme::standard(), decoded()).unwrap();
    delivery("msg_1").verify_as(scheme::standard(), literal()).unwrap_err();
}

#[test]
fn stripes_header_passes_with_a_bad_signature_beside_it_and_after_a_proxy() {
    let genuine = Delivery::new("{}").signed_for("stripe");
    let header = genuine.get("stripe-signature");
    let (t, v1) = header.split_once(',').unwrap();
    for header in [format!("{t},v1=bad,{v1}"), format!("{t}, {v1}, v0=x")] {
        genuine
            .clone()
            .set("stripe-signature", &header)
            .verify_as(scheme::stripe(), SECRET)
            .unwrap();
    }
}

#[test]
fn every_kind_of_key_can_be_pasted_and_none_can_be_blank() {
    for scheme in presets_with_secrets() {
        let name = scheme.name().to_owned();
        let genuine = Delivery::from(kit(scheme).signed().unwrap());
        genuine.verify_as(preset(&name), format!("\u{feff}{}\r\n", keys_for(&name).1)).unwrap();
        for blank in ["", "\n", "whsec_", "''"] {
            WebhookLayer::new(preset(&name), blank).expect_err(&name);
        }
    }
}

#[cfg(feature = "ecdsa")]
#[test]
fn a_pem_key_can_come_from_a_file_or_a_variable() {
    let genuine = Delivery::new("[]").signed_for("sendgrid");
    let (private, public) = keys_for("sendgrid");
    let (first, second) = public.split_at(64);
    for line_end in ["\n", "\r\n", "\\n", " "] {
        let pem = ["-----BEGIN PUBLIC KEY-----", first, second, "-----END PUBLIC KEY-----", ""]
            .join(line_end);
        genuine.verify_as(scheme::sendgrid(), pem).unwrap();
    }
    let error = WebhookLayer::new(scheme::sendgrid(), private).unwrap_err();
    assert_eq!(error.to_string(), "secret 1 is not a P-256 public key");
}

#[tokio::test]
async fn a_large_github_push_reaches_any_extractor() {
    #[derive(serde::Deserialize)]
    struct Push {
        text: String,
    }
    let app = Router::new()
        .route(
            "/bytes",
            post(async |body: Bytes| (body.len() - r#"{"text":""}"#.len()).to_string()),
        )
        .route("/json", post(async |Json(push): Json<Push>| push.text.len().to_string()))
        .route("/event", post(async |push: Event<Push>| push.text.len().to_string()))
        .route_layer(builder_of("github").build().unwrap());
    for size in [3_000_000, 25_000_000] {
        let push = Delivery::new(format!(r#"{{"text":"{}"}}"#, "x".repeat(size)))
            .set("content-type", "application/json");
        let push = push.signed_for("github");
        for path in ["/bytes", "/json", "/event"] {
            assert_eq!(push.clone().to(path).send(&app).await.handled().body, size.to_string());
        }
    }
}

#[tokio::test]
async fn different_events_that_look_alike_are_not_merged() {
    for name in ["github", "shopify", "razorpay", "dropbox", "sentry", "lemonsqueezy"] {
        let (app, _) = app_of(name);
        for _ in 0..2 {
            Delivery::new(r#"{"id":1}"#)
                .set("x-shopify-event-id", "1")
                .signed_for(name)
                .send(&app)
                .await
                .handled();
        }
    }
    let bots = Handler::default().at("/bot/{n}", &builder_of("telegram").build().unwrap());
    for path in ["/bot/1", "/bot/2"] {
        Delivery::new(r#"{"update_id":7}"#)
            .to(path)
            .signed_for("telegram")
            .send(&bots)
            .await
            .handled();
    }
}

#[tokio::test]
async fn a_last_retry_that_keeps_its_original_time_still_passes() {
    let retry_periods = [
        ("linear", 7 * 3600 + 60),
        ("zoom", 85 * 60),
        ("sendgrid", 24 * 3600),
        ("discord-events", 600),
        ("box", 2 * 3600),
        ("calendly", 24 * 3600),
        ("elevenlabs", 40 * 60),
        ("mailgun", 8 * 3600),
        ("paypal", 3 * 86_400),
        ("sanity", 60),
        ("sns", 3600),
        ("vonage", 24 * 3600),
        ("webflow", 30 * 60),
    ];
    for (name, period) in
        retry_periods.into_iter().filter(|(name, _)| missing_feature(name).is_none())
    {
        let clock = FakeClock::at(NOW);
        let (app, handler) = app(&builder_of(name).clock(clock.clone()).build().unwrap());
        let sent = |n| {
            Delivery::from(kit(preset(name)).json(serde_json::json!({ "n": n })).signed().unwrap())
        };
        let early = sent(1);
        assert_eq!(early.send(&app).await.outcome().kind(), OutcomeKind::Handled);
        clock.advance(secs(period + 120));
        assert_eq!(sent(2).send(&app).await.outcome().kind(), OutcomeKind::Handled);
        assert_eq!(
            (early.send(&app).await.outcome().kind(), handler.runs()),
            (OutcomeKind::Duplicate, 2),
            "{name}"
        );
    }
}

#[test]
fn seconds_where_milliseconds_belong_get_a_hint() {
    let in_seconds = scheme::workos().timestamp(Field::signature_entry("t="), TimeFormat::Seconds);
    let refusal =
        Delivery::new("{}").signed_as(in_seconds).verify_as(scheme::workos(), SECRET).unwrap_err();
    assert_eq!(refusal.hint(), Some(Hint::Seconds));
}

#[tokio::test]
async fn where_the_reply_matters_a_duplicate_gets_503_or_the_users_reply() {
    let forms =
        ["command=%2Forder&trigger_id=1", "payload=%7B%22type%22%3A%22view_submission%22%7D"];
    let (plain, handler) = app_of("slack");
    let replying = builder_of("slack").duplicate_reply(|verified| {
        Response::new(format!("{} is on its way", verified.event_type().unwrap()))
    });
    let (replying, _) = app(&replying.build().unwrap());
    for (body, event_type) in forms.into_iter().zip(["/order", "view_submission"]) {
        let form = Delivery::new(body).set("content-type", FORM).signed_for("slack");
        form.send(&plain).await.handled();
        assert_eq!(handler.last().0.event_type().unwrap(), event_type);
        form.send(&plain).await.is(503, OutcomeKind::Duplicate);

        form.send(&replying).await.handled();
        assert_eq!(
            form.send(&replying).await.duplicate().body,
            format!("{event_type} is on its way")
        );
    }
}

#[tokio::test]
async fn text_inside_json_is_never_read_as_a_form() {
    let (app, handler) = app_of("slack");
    let event = Delivery::new(r#"{"event_id":"e1","text":"&ssl_check=1&command=x&"}"#)
        .set("content-type", FORM)
        .signed_for("slack");
    event.send(&app).await.handled();
    assert_eq!(handler.last().0.event_type(), None);
    event.send(&app).await.duplicate();
}

#[tokio::test]
async fn a_token_is_the_whole_header_and_stays_out_of_debug_output() {
    let token = "a token, with; separators";
    let service = WebhookLayer::new(scheme::gitlab(), token).unwrap().layer(service_fn(
        async |request: Request<RequestBody>| {
            Ok::<_, std::convert::Infallible>(Response::new(format!("{request:?}")))
        },
    ));
    let with = |token| Delivery::new("{}").set("x-gitlab-token", token);
    let printed = with(token).send(&service).await.handled().body;
    assert!(!String::from_utf8_lossy(&printed).contains("separators"));
    for part in ["a token", "separators", "guess, a token, with; separators"] {
        with(part).send(&service).await.refused();
    }
}

#[test]
fn a_twitch_delivery_cannot_be_split_at_a_time_in_its_body() {
    const ID: &str = "twitch-eventsub-message-id";
    let captured =
        Delivery::new(r#"{"at":"2027-01-01T00:00:00Z"}"#).set(ID, "e1").signed_for("twitch");
    let shifted = captured
        .clone()
        .set(ID, &format!(r#"e1{}{{"at":""#, captured.get("twitch-eventsub-message-timestamp")))
        .set("twitch-eventsub-message-timestamp", "2027-01-01T00:00:00Z")
        .body(r#""}"#);
    assert_eq!(
        shifted.verify_as(scheme::twitch(), SECRET).unwrap_err().hint(),
        Some(Hint::ShiftedId)
    );
}

#[test]
fn a_users_scheme_resists_delimiter_shifting_too() {
    let acme = || {
        Scheme::new("acme", "Acme-Signature")
            .signature(Algorithm::HmacSha512, "", Encoding::Base64)
            .signature(Algorithm::HmacSha512, "sha512=", Encoding::Hex)
            .timestamp(Field::header("Acme-Time"), TimeFormat::Milliseconds)
            .id(Field::header("Acme-Id"))
            .signs([Part::Timestamp, Part::Text("."), Part::Id, Part::Text("."), Part::Body])
    };
    let captured = Delivery::new("amount=1.50").set("acme-id", "e1").signed_as(acme());
    captured.verify_as(acme(), SECRET).unwrap();
    let shifted = captured.clone().set("acme-id", "e1.amount=1").body("50");
    assert_eq!(shifted.verify_as(acme(), SECRET).unwrap_err().hint(), Some(Hint::ShiftedId));

    // An id that comes first holds no delimiter either, unless one byte and the time follow it.
    for (first, between) in [("", "::"), ("v1:", "::")] {
        let scheme = || {
            acme().signs([
                Part::Text(first),
                Part::Id,
                Part::Text(between),
                Part::Timestamp,
                Part::Text("."),
                Part::Body,
            ])
        };
        let refusal = Delivery::new("")
            .set("acme-id", "e1")
            .signed_as(scheme())
            .set("acme-id", "e:1")
            .verify_as(scheme(), SECRET);
        assert_eq!(refusal.unwrap_err().hint(), Some(Hint::ShiftedId));
    }

    // Computed with Python's hmac. The format with no prefix does not hide the other.
    captured.set("acme-signature", "sha512=98c45edf4cf02bbc538a3bac03c6e3649d635fd38e5d4d4923c382b39f5af72cdc3886ee10c7a81a7eb38c336b85aa73173a2eeda3b89df8e8db0c194cb45533").verify_as(acme(), SECRET).unwrap();
}

#[tokio::test]
async fn a_captured_delivery_cannot_be_marked_done_by_another_methods_handler() {
    let handler = Handler::default().then(Step::Answer(500));
    let app = handler.behind(&layer());
    delivery("msg_1").send(&app).await.is(500, OutcomeKind::HandlerFailed);
    assert_eq!(
        delivery("msg_1").by(Method::GET).send(&app).await.is(405, OutcomeKind::Refused).headers["allow"],
        "POST"
    );
    delivery("msg_1").send(&app).await.handled();

    let by_get = builder_for(scheme::standard().methods([Method::GET])).build().unwrap();
    delivery("msg_1").by(Method::GET).send(&handler.behind(&by_get)).await.handled();
}
