//! Serves the layer's metrics to Prometheus, at `/metrics`.
//!
//! ```sh
//! cargo run --features metrics --example prometheus
//! ```

use std::error::Error;

use axum::{
    Router,
    body::{Body, to_bytes},
    routing::{get, post},
};
use http::Request;
use metrics_exporter_prometheus::PrometheusBuilder;
use tower::ServiceExt;
use tower_webhook::{Secret, Signer, WebhookLayer, scheme};

mod common;

const SECRET: &str = "whsec_from_the_stripe_dashboard";

fn app() -> Result<Router, Box<dyn Error>> {
    // With buckets, the histograms of several replicas can be added up.
    let prometheus = PrometheusBuilder::new()
        .set_buckets(&[0.001, 0.01, 0.1, 1.0, 10.0, 60.0])?
        .install_recorder()?;
    let webhooks = WebhookLayer::new(scheme::stripe(), Secret::new(SECRET).label("current"))?;
    Ok(Router::new()
        .route("/stripe", post(async || "paid").route_layer(webhooks))
        // Keep this route off the public internet.
        .route("/metrics", get(async move || prometheus.render())))
}

/// Plays the sender, a forger, and then Prometheus.
async fn run() -> Result<String, Box<dyn Error>> {
    let app = app()?;
    for secret in [SECRET, SECRET, "a guess"] {
        let request = Request::post("/stripe").body(r#"{"id":"evt_1"}"#)?;
        common::deliver(&app, &Signer::new(scheme::stripe(), [secret])?, request).await?;
    }
    let page = app.oneshot(Request::get("/metrics").body(Body::empty())?).await?.into_body();
    Ok(String::from_utf8(to_bytes(page, usize::MAX).await?.into())?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    println!("\n{}", run().await?);
    Ok(())
}

#[tokio::test]
async fn it_counts_each_outcome() {
    let page = run().await.unwrap();
    assert_eq!(
        page.lines().filter(|line| line.starts_with("webhook_requests_total{")).count(),
        3,
        "{page}"
    );
}
