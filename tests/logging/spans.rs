//! Each attempt of a worker has a span.

use std::time::Duration;

use axum::{
    extract::Request,
    middleware::{Next, from_fn},
    routing::post,
};
use http::{HeaderMap, StatusCode};
use tower_webhook::{Tenant, Tenants, Verified, testing::Gate};

use super::*;

#[tokio::test]
async fn the_logs_of_handler_and_middleware_name_the_event_and_the_attempt() {
    const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let find = async |name: String| io::Result::Ok(Some(Tenant::new(name, [SECRET])));
    let builder = builder().tenants(Tenants::by_path("tenant", find));
    let (_folder, store) = sqlite().await;
    let layer = builder.inbox("named", store).build().unwrap();
    let handler = async |event: Verified, headers: HeaderMap| {
        tracing::info!(target: "app", "handling {:?}", headers["traceparent"]);
        if event.attempt() == Some(1) { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
    };
    let app = Router::new().route("/{tenant}", post(handler).route_layer(layer.clone()));
    let event = event("a").to("/acme").event_type("paid").header("traceparent", TRACEPARENT);
    assert_eq!(send(app.clone(), event).await.status(), 200);

    let app = app.layer(from_fn(async |request: Request, next: Next| {
        tracing::info!(target: "app", "passing");
        next.run(request).await
    }));
    layer.workers(app).unwrap().retries([Duration::ZERO]).run_until_idle().await.unwrap();

    let lines = [1, 2].map(|attempt| {
        let span = format!(
            r#" INFO webhook_attempt{{endpoint="named" key=named:acme:/%7Btenant%7D:a attempt={attempt} id="a" event_type="paid" tenant="acme"}}"#
        );
        [format!("{span}: app: passing"), format!("{span}: app: handling {TRACEPARENT:?}")]
    });
    assert_eq!(logged(&["named", ": app: "]), lines.concat());
}

#[tokio::test]
async fn a_senders_text_is_bounded_and_escaped() {
    let (_folder, layer) = inbox("escaped").await;
    let handler = async || tracing::info!(target: "app", "handling");
    let app = Router::new().route("/hook", post(handler).route_layer(layer.clone()));
    let event = event(&"i".repeat(200)).event_type(format!("\n\u{1b}{}", "t".repeat(5000)));
    assert_eq!(send(app.clone(), event).await.status(), 200);
    layer.workers(app).unwrap().run_until_idle().await.unwrap();

    let (id, rest) = ("i".repeat(128), "t".repeat(126));
    let fields = format!(r#" id="{id}" event_type="\\n\\u{{1b}}{rest}"}}: app: handling"#);
    assert_eq!(logged(&["escaped", &fields]).len(), 1, "{:?}", logged(&["escaped"]));
}

#[tokio::test]
async fn a_handler_stays_in_the_span_when_middleware_drops_or_spawns_the_request() {
    let (_folder, layer) = inbox("detached").await;
    let gate = Gate::default();
    let waiting = gate.clone();
    let handler = async move || {
        waiting.pass().await;
        tracing::info!(target: "app", "finishing");
    };
    let app = Router::new().route("/hook", post(handler).route_layer(layer.clone()));
    let dropping = from_fn(move |request: Request, next: Next| {
        let gate = gate.clone();
        async move {
            tokio::select! {
                _ = next.run(request) => unreachable!("the gate is shut"),
                () = gate.reached() => gate.open(),
            }
            StatusCode::REQUEST_TIMEOUT
        }
    });
    let spawning = from_fn(async |request: Request, next: Next| {
        tokio::spawn(next.run(request)).await.unwrap()
    });

    for (id, outer) in [("a", app.clone().layer(dropping)), ("b", app.clone().layer(spawning))] {
        assert_eq!(send(app.clone(), event(id)).await.status(), 200);
        layer.workers(outer).unwrap().run_until_idle().await.unwrap();
        let span = format!(r#"webhook_attempt{{endpoint="detached" key=detached::/hook:{id} "#);
        assert_eq!(logged(&[&span, "app: finishing"]).len(), 1, "{id}");
    }
}
