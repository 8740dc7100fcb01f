//! Sends a webhook from a transaction to a receiver that fails once, on a SQLite file that it makes itself.
//!
//! ```sh
//! cargo run --features outbox,sqlite --example outbox
//! ```

use std::{
    error::Error,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use axum::{Router, routing::post};
use http::StatusCode;
use serde_json::json;
use tokio::net::TcpListener;
use tower_webhook::{
    Verified, WebhookLayer,
    outbox::{EndpointConfig, Filter, Message, Outbox},
    scheme, sqlx,
    store::SqliteStore,
};

/// Yours comes from the environment, and `tower-webhook secret` prints one.
const KEY: &str = "whsec_dGhlIGtleSBvZiB0aGlzIGV4YW1wbGUncyBvdXRib3g=";

/// The customer's handler, whose first try fails.
async fn receive(event: Verified) -> (StatusCode, &'static str) {
    static IS_WARM: AtomicBool = AtomicBool::new(false);
    println!("the customer got {}", String::from_utf8_lossy(event.body()));
    match IS_WARM.swap(true, Ordering::Relaxed) {
        false => (StatusCode::SERVICE_UNAVAILABLE, "still starting"),
        true => (StatusCode::OK, "thanks"),
    }
}

async fn run() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let store =
        SqliteStore::connect(&format!("sqlite:{}/shop.db", folder.path().display())).await?;
    sqlx::query("CREATE TABLE payments (invoice TEXT)").execute(store.pool()).await?;

    // The two exceptions are for this example's receiver. By default only public HTTPS URLs are allowed.
    let outbox = Outbox::builder(&store, KEY)
        .allow_http()
        .allow_network("127.0.0.1")
        .retries([Duration::from_millis(200), Duration::from_secs(60)])
        .build()?;
    outbox.workers().start()?;

    // A customer adds an endpoint, and guards it with the secret that they are shown.
    let acme = outbox.tenant("acme");
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/webhooks", listener.local_addr()?);
    let added = acme.add(EndpointConfig::new(url).event_types(["invoice.*"])).await?;
    let webhooks = WebhookLayer::new(scheme::standard(), added.secret.expose())?;
    let customer = Router::new().route("/webhooks", post(receive).route_layer(webhooks));
    tokio::spawn(axum::serve(listener, customer).into_future());

    // A message is sent if, and only if, its payment is committed.
    for (invoice, is_paid) in [("in_declined", false), ("in_paid", true)] {
        let mut transaction = store.pool().begin().await?;
        sqlx::query("INSERT INTO payments VALUES (?)")
            .bind(invoice)
            .execute(&mut *transaction)
            .await?;
        let message = Message::new("invoice.paid", &json!({ "invoice": invoice }))?;
        acme.publish_in(&mut transaction, message).await?;
        if is_paid { transaction.commit().await? } else { transaction.rollback().await? }
    }

    let (deliveries, all) = (acme.deliveries(), Filter::new());
    while deliveries.count(&all).await?.oldest_waiting.is_some() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    outbox.shutdown().await?;

    let [delivery] = &deliveries.list(&all).await?.entries[..] else { panic!("one was committed") };
    let history = deliveries.get(&delivery.key).await?.ok_or("the delivery is gone")?.attempts;
    println!("{} {} is {}", delivery.event_type, delivery.id, delivery.state);
    for attempt in &history {
        println!("  attempt {}: {:?} {:?}", attempt.number, attempt.status, attempt.reply);
    }
    assert!(history.iter().map(|attempt| attempt.status).eq([Some(503), Some(200)]));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    run().await
}

#[tokio::test]
async fn it_runs() {
    run().await.unwrap();
}
