//! A check of the user's own gets all that the layer does.

use std::sync::{Arc, Mutex};

use axum::{Router, routing::post};
use bytes::Bytes;
use http::request::Parts;
use serde::Deserialize;
use tower_webhook::{
    Dispatch, Event,
    OutcomeKind::{LookupFailed, Queued, Refused, Unhandled},
    RefusalKind, Verified, Verifier, VerifyError, WebhookBuilder, WebhookLayer,
    scheme::{Check, Coverage, Genuine, Scheme},
};

use crate::{inbox::sqlite, support::*};

/// Does what the header `verdict` says, after a wait.
struct Acme;

impl Check for Acme {
    async fn check(&self, head: &Parts, body: &Bytes) -> Result<Genuine, VerifyError> {
        tokio::task::yield_now().await;
        let header = |name| head.headers.get(name).map_or("", |line| line.to_str().unwrap());
        assert_eq!(body, BODY);
        match header("verdict") {
            "genuine" => Ok(Genuine::with_id(header("id"))
                .event_type(header("type"))
                .signed_at(time(header("time").parse().unwrap()))),
            "down" => Err(VerifyError::Unavailable("Acme is down\n\x1b[2J".into())),
            "panic" => std::panic::resume_unwind(Box::new("the check's own panic")),
            "hang" => std::future::pending().await,
            _ => Err(RefusalKind::SignatureMismatch.into()),
        }
    }
}

const BODY: &str = r#"{"amount": 7}"#;

fn acme() -> Scheme {
    Scheme::custom("acme", Coverage::Fields, Acme)
}

fn acme_builder() -> WebhookBuilder {
    WebhookLayer::builder(acme()).clock(FakeClock::at(NOW))
}

fn event(id: &str) -> Delivery {
    let delivery = Delivery::new(BODY).set("verdict", "genuine").set("id", id);
    delivery.set("type", "paid").set("time", &NOW.to_string())
}

#[tokio::test]
async fn its_word_reaches_the_handler_once() {
    let (app, handler) = app(&acme_builder().build().unwrap());
    event("1").send(&app).await.handled();
    event("1").set("time", &(NOW + 5).to_string()).send(&app).await.duplicate();
    event("2").send(&app).await.handled();
    let (verified, body) = handler.last();
    assert_eq!((verified.id(), verified.event_type().as_deref()), (Some("2"), Some("paid")));
    assert_eq!((verified.timestamp(), verified.coverage()), (Some(time(NOW)), Coverage::Fields));
    assert_eq!(body, BODY);
}

#[tokio::test]
async fn a_refusal_a_time_outside_the_window_and_a_large_body_stop_the_request() {
    let (app, handler) = app(&acme_builder().body_limit(100).build().unwrap());
    for (delivery, kind) in [
        (event("1").set("verdict", "forged"), RefusalKind::SignatureMismatch),
        (event("1").set("time", &(NOW - 301).to_string()), RefusalKind::Stale),
        (event("1").set("time", &(NOW + 301).to_string()), RefusalKind::FromTheFuture),
    ] {
        assert_eq!(delivery.send(&app).await.refused().refusal().kind(), kind);
    }
    event("1").body(vec![0; 101]).send(&app).await.is(413, Refused);
    assert_eq!(handler.runs(), 0);
    event("1").set("time", &(NOW - 300).to_string()).send(&app).await.handled();
}

#[tokio::test(start_paused = true)]
async fn an_outage_a_panic_and_a_hang_ask_for_a_retry() {
    let (app, handler) = app(&acme_builder().build().unwrap());
    for (verdict, cause) in
        [("down", "Acme is down"), ("panic", "panicked"), ("hang", "within 10s")]
    {
        let reply = event("1").set("verdict", verdict).send(&app).await.is(503, LookupFailed);
        let logged = reply.outcome().to_string();
        assert!(logged.contains(cause) && !logged.contains(char::is_control), "{logged}");
        assert!(!String::from_utf8_lossy(&reply.body).contains(cause));
    }
    assert_eq!(handler.runs(), 0);
    event("1").send(&app).await.handled();
}

#[tokio::test]
async fn a_verifier_runs_it_only_where_it_can_wait() {
    let verifier = Verifier::with_clock(acme(), [""; 0], FakeClock::at(NOW)).unwrap();
    assert_eq!(event("1").verify_with(&verifier).unwrap_err().kind(), RefusalKind::NeedsAsync);
    let (parts, body) = event("1").0.into_parts();
    assert_eq!(verifier.verify_async(&parts, body).await.unwrap().id(), Some("1"));
}

#[derive(Deserialize)]
struct Paid {
    amount: u32,
}

#[tokio::test]
async fn dispatch_and_event_work_inline_and_from_the_inbox() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let app = |layer: &WebhookLayer| {
        let seen = seen.clone();
        let paid = async move |verified: Verified, Event(paid): Event<Paid>| {
            let id = verified.id().unwrap().to_owned();
            seen.lock().unwrap().push((id, paid.amount, verified.timestamp(), verified.attempt()));
        };
        let handlers = Dispatch::new().on("paid", paid).unwrap();
        Router::new().route("/hook", post(handlers).route_layer(layer.clone()))
    };
    let inline = app(&acme_builder().build().unwrap());
    event("1").send(&inline).await.handled();
    event("2").set("type", "refunded").send(&inline).await.is(200, Unhandled);

    let (store, _folder) = sqlite().await;
    let layer = acme_builder().inbox("acme", store).build().unwrap();
    let queued = app(&layer);
    let workers = layer.workers(queued.clone()).unwrap();
    event("3").send(&queued).await.is(200, Queued);
    event("3").send(&queued).await.duplicate();
    workers.run_until_idle().await.unwrap();
    let now = Some(time(NOW));
    assert_eq!(*seen.lock().unwrap(), [("1".into(), 7, now, None), ("3".into(), 7, now, Some(1))]);
}
