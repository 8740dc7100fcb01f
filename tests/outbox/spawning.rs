//! Every future of the outbox can be spawned, and so can stand in an axum handler.

use std::time::Duration;

use axum::{Router, body::Body, extract::State, routing::post};
use http::Request;
use tower::ServiceExt;
use tower_webhook::{
    outbox::{EndpointConfig, Filter, Outbox},
    sqlx::PgPool,
};

use crate::{databases::postgres, receiver::Receiver, support::*};

async fn use_everything(State((outbox, pool)): State<(Outbox, PgPool)>, url: String) -> String {
    let id = outbox.add(EndpointConfig::new(&url)).await.unwrap().endpoint.id;
    let endpoint = outbox.endpoint(&id);
    outbox.publish(message("a")).await.unwrap();
    let mut transaction = pool.begin().await.unwrap();
    outbox.publish_in(&mut transaction, message("b")).await.unwrap();
    outbox.tenant("").publish_in(&mut *transaction, message("c")).await.unwrap();
    transaction.commit().await.unwrap();
    outbox.publish_in(&mut pool.acquire().await.unwrap(), message("d")).await.unwrap();
    let summary = outbox.workers().run_until_idle().await.unwrap();

    outbox.endpoints().await.unwrap();
    endpoint.get().await.unwrap();
    endpoint.update(|config| config.description(&url)).await.unwrap();
    endpoint.secret().await.unwrap();
    endpoint.rotate().await.unwrap();
    endpoint.rotate_within(Duration::ZERO).await.unwrap();
    endpoint.pause().await.unwrap();
    endpoint.resume().await.unwrap();
    endpoint.test().await.unwrap();

    let (deliveries, all) = (endpoint.deliveries(), Filter::new());
    let key = deliveries.list(&all).await.unwrap().entries.remove(0).key;
    deliveries.count(&all).await.unwrap();
    deliveries.get(&key).await.unwrap();
    deliveries.resend(&key).await.unwrap();
    deliveries.skip(&key).await.unwrap();
    deliveries.resend_failed(&all).await.unwrap();
    deliveries.discard(&key).await.unwrap();
    deliveries.resend_missed(&all).await.unwrap();
    deliveries.discard_all(&all).await.unwrap();

    outbox.reencrypt().await.unwrap();
    outbox.prune(Duration::ZERO).await.unwrap();
    endpoint.remove().await.unwrap();
    outbox.shutdown().await.unwrap();
    summary.succeeded.to_string()
}

#[tokio::test]
async fn an_axum_handler_can_call_every_method() {
    let (store, receiver) = (postgres().await, Receiver::accepting().await);
    let state = (outbox(&store), store.pool().clone());
    let app = Router::new().route("/", post(use_everything)).with_state(state);
    let request = Request::post("/").body(Body::from(receiver.url)).unwrap();
    let response = tokio::spawn(app.oneshot(request)).await.unwrap().unwrap();
    assert_eq!(axum::body::to_bytes(response.into_body(), 8).await.unwrap(), "4");
}
