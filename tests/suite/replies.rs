//! Each sender gets the status and the headers that it takes for what the layer means.

use std::convert::Infallible;

use axum::{
    Router,
    body::Body,
    response::{IntoResponse, Response},
    routing::post,
};
use futures_util::stream;
use http::StatusCode;
use tower_webhook::{OutcomeKind, Permanent, StoreOutage, scheme::Scheme};

use crate::support::*;

/// The senders that take any other 2xx for a failure.
const ONE_STATUS: [(&str, u16); 30] = [
    ("airtable", 200),
    ("app-store", 200),
    ("chargebee", 200),
    ("coinbase-commerce", 200),
    ("discord-events", 204),
    ("docusign", 200),
    ("dropbox", 200),
    ("elevenlabs", 200),
    ("jira", 200),
    ("lemonsqueezy", 200),
    ("linear", 200),
    ("mailgun", 200),
    ("mandrill", 200),
    ("mercadopago", 200),
    ("meta", 200),
    ("mollie", 200),
    ("paddle", 200),
    ("paystack", 200),
    ("paystack-timestamp", 200),
    ("plaid", 200),
    ("postmark", 200),
    ("pubsub", 200),
    ("quickbooks", 200),
    ("slack", 200),
    ("trello", 200),
    ("vonage", 200),
    ("webflow", 200),
    ("workos", 200),
    ("xero", 200),
    ("zoom", 200),
];

/// The senders that give an event up on a 3xx or a 4xx, or do not document that they retry it.
const NEED_5XX: [&str; 25] = [
    "asana",
    "bitbucket",
    "discord-events",
    "gitlab",
    "gitlab-signed",
    "grafana",
    "grafana-timestamp",
    "hubspot",
    "intercom",
    "jira",
    "mailgun",
    "okta",
    "pagerduty",
    "postmark",
    "sanity",
    "sentry",
    "sns",
    "trello",
    "twitch",
    "typeform",
    "vercel",
    "woocommerce",
    "workos",
    "xero",
    "zoom",
];

fn event(scheme: &Scheme) -> Delivery {
    kit(scheme.clone()).signed().unwrap().into()
}

fn answering<R>(name: &str, reply: impl Fn() -> R + Clone + Send + Sync + 'static) -> Router
where
    R: IntoResponse,
{
    let handler = move || std::future::ready::<Response>(reply().into_response());
    Router::new().route("/hook", post(handler).route_layer(builder_of(name).build().unwrap()))
}

#[tokio::test]
async fn a_sender_that_demands_one_status_gets_it_and_the_others_get_the_handlers() {
    for scheme in usable_presets() {
        let name = scheme.name();
        let demanded = ONE_STATUS.iter().find(|(sender, _)| *sender == name);
        for status in [200, 201, 202, 204] {
            let app = answering(name, move || StatusCode::from_u16(status).unwrap());
            let reply = event(&scheme).send(&app).await;
            let expected = demanded.map_or(status, |(_, status)| *status);
            assert_eq!(reply.status, expected, "{name}");
            assert_eq!(reply.outcome().kind(), OutcomeKind::Handled, "{name}");
        }
    }
}

#[cfg(feature = "ed25519")]
#[tokio::test]
async fn a_success_that_becomes_a_204_loses_its_body() {
    let app = answering("discord-events", || ([("content-length", "2")], "ok"));
    let reply = event(&preset("discord-events")).send(&app).await.is(204, OutcomeKind::Handled);
    assert_eq!(reply.body, "");
    assert!(reply.headers.get("content-length").is_none_or(|length| length == "0"));
}

#[tokio::test]
async fn a_failure_is_a_5xx_where_any_other_would_drop_the_event() {
    for scheme in usable_presets() {
        let name = scheme.name();
        for status in [302, 400, 404, 409, 422, 429, 502] {
            let app = Handler::default().then(Step::Answer(status));
            let app = app.behind(&builder_of(name).build().unwrap());
            let (event, is_changed) = (event(&scheme), NEED_5XX.contains(&name) && status < 500);
            let reply = event.send(&app).await;
            assert_eq!(reply.status, if is_changed { 500 } else { status }, "{name}");
            assert_eq!(reply.body, "from the handler");
            assert_eq!(event.send(&app).await.outcome().kind(), OutcomeKind::Handled, "{name}");
        }
    }
}

#[tokio::test]
async fn a_permanent_failure_keeps_its_4xx() {
    let app = answering("pagerduty", || (StatusCode::CONFLICT, Permanent("no such incident")));
    event(&preset("pagerduty")).send(&app).await.is(409, OutcomeKind::HandlerFailed);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_fails_is_retried_by_a_sender_that_needs_a_5xx() {
    for (name, statuses) in [("pagerduty", [503, 503]), ("stripe", [408, 400])] {
        let (app, event) = (app_of(name).0, event(&preset(name)));
        let stalled = Body::from_stream(stream::pending::<Result<String, Infallible>>());
        let broken = Body::from_stream(stream::iter([Err::<String, _>("reset")]));
        for (body, status) in [stalled, broken].into_iter().zip(statuses) {
            call(&app, event.request_with(body)).await.is(status, OutcomeKind::Refused);
        }
        event.body("forged").send(&app).await.refused();
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_sent_only_for_a_claimed_event_and_never_to_telegram() {
    for scheme in usable_presets() {
        let (name, event) = (scheme.name(), event(&scheme));
        let builder = || builder_of(name).id_fn(|_| Some("1".into()));
        let delay = |reply: Reply| {
            assert_eq!(reply.status, 503, "{name}");
            reply.headers.get("retry-after").map(|delay| delay.to_str().unwrap().to_owned())
        };
        let lease = (name != "telegram").then(|| LEASE.as_secs().to_string());

        let (slow, _, gate) = gated_app(&builder().build().unwrap(), 200);
        let first = event.spawn(&slow);
        gate.reached().await;
        assert_eq!(delay(event.send(&slow).await.in_flight()), lease, "{name}");
        assert_eq!(delay(first.await.unwrap()), lease, "{name}");

        let store = FaultyStore::new();
        store.go_down();
        let down = builder().store("shop", store).on_store_outage(StoreOutage::Refuse);
        assert_eq!(delay(event.send(&app(&down.build().unwrap()).0).await), None, "{name}");
    }
}

#[tokio::test]
async fn a_handlers_own_retry_after_is_kept_from_telegram_alone() {
    for (name, is_kept) in [("telegram", false), ("standard", true)] {
        let app = answering(name, || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "60")]));
        let reply = event(&preset(name)).send(&app).await.is(429, OutcomeKind::HandlerFailed);
        assert_eq!(reply.headers.contains_key("retry-after"), is_kept, "{name}");
    }
}

#[tokio::test]
async fn the_largest_body_that_a_sender_documents_is_read() {
    for (name, bytes) in [("shopify", 5 << 20), ("linear", 5 << 20), ("meta", 3 << 20)] {
        let start = format!(r#"{{"webhookTimestamp":{NOW}000}}"#);
        let body = format!("{start}{}", " ".repeat(bytes - start.len()));
        Delivery::new(body).signed_for(name).send(&app_of(name).0).await.handled();
    }
}
