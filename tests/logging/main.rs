//! Spans, private causes, and the lines about dropped work and outages. The tests share the global
//! subscriber, so each has an endpoint name of its own.

mod causes;
mod dropped;
mod outage;
mod outbox;
mod spans;

use std::{
    io,
    sync::{Mutex, Once},
};

use axum::{Router, body::Body, response::Response};
use tempfile::TempDir;
use tower::ServiceExt;
use tower_webhook::{WebhookBuilder, WebhookLayer, scheme, store::SqliteStore, testing::Delivery};

const SECRET: &str = "whsec_dGhlIHNlY3JldCBvZiB0aGVzZSB0ZXN0cw==";

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Log;

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The lines of the log that hold every one of these texts.
fn logged(texts: &[&str]) -> Vec<String> {
    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    let matches = |line: &&str| texts.iter().all(|text| line.contains(text));
    log.lines().filter(matches).map(String::from).collect()
}

fn subscribe() {
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| {
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
        subscriber.without_time().with_writer(|| Log).init();
    });
}

fn builder() -> WebhookBuilder {
    subscribe();
    WebhookLayer::builder(scheme::standard())
}

async fn sqlite() -> (TempDir, SqliteStore) {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", folder.path().join("inbox.db").display());
    (folder, SqliteStore::connect(&url).await.unwrap())
}

async fn inbox(endpoint: &str) -> (TempDir, WebhookLayer) {
    let builder = builder().secret(SECRET);
    let (folder, store) = sqlite().await;
    (folder, builder.inbox(endpoint, store).build().unwrap())
}

fn event(id: &str) -> Delivery {
    Delivery::new(scheme::standard()).secret(SECRET).to("/hook").id(id)
}

async fn send(app: Router, event: Delivery) -> Response {
    app.oneshot(event.signed().unwrap().map(Body::new)).await.unwrap()
}
