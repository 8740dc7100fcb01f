//! What the sender is told, and how the layer sits among other middleware.

use std::convert::Infallible;

use axum::{
    Router,
    body::Body,
    middleware::{self, Next},
    routing::post,
};
use futures_util::stream;
use http::{Request, Response};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_webhook::{OutcomeKind, RefusalKind, RequestBody};

use crate::support::*;

#[tokio::test]
async fn a_success_is_the_handlers_and_its_duplicate_is_an_empty_200() {
    let app = Handler::default().then(Step::Answer(202)).behind(&layer());
    let first = delivery("msg_1").send(&app).await.is(202, OutcomeKind::Handled);
    assert_eq!(
        (&first.body[..], first.outcome().ran_without_dedup()),
        (&b"from the handler"[..], false)
    );
    assert_eq!(delivery("msg_1").send(&app).await.duplicate().body, "");
}

#[tokio::test]
async fn a_refusal_is_a_fixed_text_that_echoes_nothing() {
    let (app, handler) = app(&layer());
    let genuine = delivery("<script>");
    let cases = [
        (
            genuine.clone().without("webhook-timestamp"),
            RefusalKind::MissingHeader,
            "a required webhook header is missing",
        ),
        (
            genuine.clone().set("webhook-signature", "<b>"),
            RefusalKind::MalformedHeader,
            "a webhook header is malformed",
        ),
        (
            genuine.clone().signed_at(NOW - 999),
            RefusalKind::Stale,
            "the webhook timestamp is too old",
        ),
        (
            genuine.clone().body("<i>"),
            RefusalKind::SignatureMismatch,
            "the webhook signature does not match",
        ),
    ];
    for (delivery, kind, text) in cases {
        let reply = delivery.send(&app).await.refused();
        assert_eq!((reply.refusal().kind(), &reply.body[..]), (kind, text.as_bytes()));
        assert_eq!(reply.headers["content-type"], "text/plain; charset=utf-8");
        assert_eq!(reply.outcome().key(), None);
    }
    assert_eq!(handler.runs(), 0);
    // None of them marked the id.
    genuine.send(&app).await.handled();
}

#[tokio::test]
async fn the_extractor_fails_closed_where_the_layer_is_missing() {
    let handler = Handler::default();
    let app = Router::new()
        .route("/guarded", handler.route())
        .route_layer(layer())
        .route("/hook", handler.route());
    let reply = delivery("msg_1").send(&app).await;
    assert_eq!((reply.status.as_u16(), handler.runs()), (500, 0));
    assert_eq!(reply.body, "this route is not behind a WebhookLayer");
}

#[tokio::test]
async fn route_layer_on_the_method_leaves_404_and_405_to_axum() {
    let app = Router::new().route("/hook", post(async || ()).route_layer(layer()));
    assert_eq!(call(&app, Request::get("/hook").body(Body::empty()).unwrap()).await.status, 405);
    assert_eq!(Delivery::new("").to("/other").send(&app).await.status, 404);
}

#[tokio::test]
async fn a_grpc_content_type_on_the_request_cannot_turn_a_failure_into_a_success() {
    let handler = Handler::default().then(Step::Answer(500));
    let app = handler.behind(&layer());
    let disguised = delivery("msg_1").set("content-type", "application/grpc");
    disguised.send(&app).await.is(500, OutcomeKind::HandlerFailed);
    // Nor a success into a failure, which would let a captured delivery run again and again.
    disguised.send(&app).await.handled();
    delivery("msg_1").send(&app).await.duplicate();
}

#[tokio::test]
async fn an_error_of_the_inner_service_passes_through_and_frees_the_event() {
    let layer = layer();
    let failing = layer.layer(service_fn(async |_: Request<RequestBody>| {
        Err::<Response<String>, _>("the inner error")
    }));
    assert_eq!(
        failing.clone().oneshot(delivery("msg_1").request()).await.unwrap_err(),
        "the inner error"
    );
    assert_eq!(failing.oneshot(delivery("msg_1").request()).await.unwrap_err(), "the inner error");
}

#[tokio::test]
async fn the_layer_twice_on_one_route_does_not_meet_its_own_claim() {
    let layer = layer();
    let (app, handler) = app(&layer);
    let app = app.layer(layer);
    delivery("msg_1").send(&app).await.handled();
    delivery("msg_1").send(&app).await.duplicate();
    assert_eq!(handler.runs(), 1);
}

#[tokio::test]
async fn middleware_from_a_function_works_on_either_side() {
    let pass =
        || middleware::from_fn(async |request: Request<Body>, next: Next| next.run(request).await);
    let route =
        Handler::default().route().route_layer(pass()).route_layer(layer()).route_layer(pass());
    delivery("msg_1").send(&Router::new().route("/hook", route)).await.handled();
}

#[tokio::test]
async fn an_unverified_upload_holds_no_permit_of_the_inner_service() {
    let inner = service_fn(async |_: Request<RequestBody>| {
        Ok::<_, Infallible>(Response::new(String::new()))
    });
    let service = ServiceBuilder::new().layer(layer()).concurrency_limit(1).service(inner);
    let stalled = delivery("msg_1")
        .request_with(Body::from_stream(stream::pending::<Result<String, Infallible>>()));
    let mut upload = Box::pin(call(&service, stalled));
    assert!(futures_util::poll!(&mut upload).is_pending());

    let genuine = delivery("msg_2");
    let Some(reply) = futures_util::FutureExt::now_or_never(genuine.send(&service)) else {
        panic!("it had to wait")
    };
    reply.handled();
}

#[tokio::test(start_paused = true)]
async fn an_inner_service_that_is_never_ready_gives_503_and_takes_no_claim() {
    let layer = layer();
    let inner = service_fn(async |_: Request<RequestBody>| {
        Ok::<_, Infallible>(Response::new(String::new()))
    });
    let blocked = ServiceBuilder::new().layer(layer.clone()).concurrency_limit(0).service(inner);
    delivery("msg_1").send(&blocked).await.is(503, OutcomeKind::HandlerTimedOut);
    delivery("msg_1").send(&layer.layer(inner)).await.handled();
}

#[tokio::test]
async fn two_layers_on_one_route_each_use_their_own_store() {
    let shared = tower_webhook::store::MemoryStore::new();
    let on_shared = || builder().store("standard", shared.clone()).build().unwrap();
    let replica = || app(&on_shared()).0.layer(layer());
    delivery("msg_1").send(&replica()).await.handled();
    assert_eq!(delivery("msg_1").send(&replica()).await.body, "");
    delivery("msg_2").send(&app(&on_shared()).0.layer(on_shared())).await.handled();
}

#[tokio::test]
async fn an_event_that_waits_for_the_inner_service_outlives_its_sender() {
    let layer = layer();
    let (first, handler, gate) = gated_app(&builder().build().unwrap(), 200);
    let one_at_a_time =
        tower::ServiceBuilder::new().layer(layer).concurrency_limit(1).service(first);
    let running = tokio::spawn(tower::ServiceExt::oneshot(
        one_at_a_time.clone(),
        delivery("msg_1").request(),
    ));
    gate.reached().await;
    assert!(
        futures_util::FutureExt::now_or_never(delivery("msg_2").send(&one_at_a_time)).is_none()
    );
    gate.open();
    running.await.unwrap().unwrap();
    let both_ran = async {
        while handler.runs() < 2 {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(secs(10), both_ran).await.unwrap();
}
