//! Acknowledges at once and processes later, on a SQLite file that it makes itself.
//!
//! ```sh
//! cargo run --features sqlite --example inbox
//! ```

use std::{error::Error, time::Duration};

use axum::{
    Router,
    response::{IntoResponse, Response},
    routing::post,
};
use http::{Request, StatusCode};
use tokio::sync::mpsc;
use tower_webhook::{
    Signer, Verified, WebhookLayer,
    inbox::{Filter, Permanent, State},
    scheme,
    store::SqliteStore,
};

mod common;

const SECRET: &str = "whsec_from_the_stripe_dashboard";

/// An ordinary handler. It may take its time, since the sender already has its 200.
async fn handle(event: Verified) -> Response {
    println!("  attempt {:?} at {:?}", event.attempt(), event.id());
    match (event.id(), event.attempt()) {
        (Some("evt_flaky"), Some(1)) => StatusCode::BAD_GATEWAY.into_response(),
        (Some("evt_early"), Some(1)) => Permanent("there is no such customer yet").into_response(),
        _ => StatusCode::OK.into_response(),
    }
}

async fn run() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let store =
        SqliteStore::connect(&format!("sqlite:{}/inbox.db", folder.path().display())).await?;

    let webhooks =
        WebhookLayer::builder(scheme::stripe()).secret(SECRET).inbox("billing", store).build()?;
    let app = Router::new().route("/stripe", post(handle).route_layer(webhooks.clone()));
    let (alert, mut alerts) = mpsc::unbounded_channel();
    webhooks
        .workers(app.clone())?
        .retries([Duration::from_millis(100), Duration::from_secs(60)])
        .on_dead(move |letter| std::future::ready(_ = alert.send(letter)))
        .start()?;

    // Your program serves `app` here. This one plays the sender, and then the operator.
    let signer = Signer::new(scheme::stripe(), [SECRET])?;
    for id in ["evt_paid", "evt_paid", "evt_flaky", "evt_early"] {
        let request = Request::post("/stripe").body(format!(r#"{{"id":"{id}"}}"#))?;
        common::deliver(&app, &signer, request).await?;
    }

    let letter = alerts.recv().await.ok_or("the workers have stopped")?;
    println!("dead letter {:?}: {}", letter.event.id(), letter.error);
    let inbox = webhooks.inbox().ok_or("the layer has no inbox")?;
    assert_eq!(inbox.replay_dead().await?, 1);
    while inbox.counts().await?.oldest_waiting.is_some() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    webhooks.shutdown().await?;

    let done = inbox.list(&Filter::new().state(State::Done)).await?.entries;
    done.iter()
        .for_each(|entry| println!("{} is done after {} attempts", entry.key, entry.attempts));
    assert!(done.iter().map(|entry| entry.attempts).eq([2, 2, 1]));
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
