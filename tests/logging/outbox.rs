//! What the outbox logs of a delivery, and what it keeps out of the log.

use std::net::SocketAddr;

use futures_util::{FutureExt, future::BoxFuture};
use http::StatusCode;
use tokio::net::{TcpListener, TcpStream};
use tower_webhook::outbox::{EndpointConfig, Filter, Message, Network, Outbox, State};

use super::*;

const OTHER_KEY: &str = "whsec_YW5vdGhlciBrZXksIHdoaWNoIGlzIGFzIGxvbmcgYXM=";

/// Logs from inside an attempt.
struct Logging;

impl Network for Logging {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<TcpStream>> {
        tracing::info!(target: "network", "dialling");
        TcpStream::connect(address).boxed()
    }
}

#[tokio::test]
async fn the_log_names_the_delivery_and_holds_none_of_the_customers_secrets() {
    subscribe();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hush-path?hush-query", listener.local_addr().unwrap());
    let app = Router::new().fallback(async || (StatusCode::GONE, "hush-reply"));
    tokio::spawn(axum::serve(listener, app).into_future());
    let (_folder, store) = sqlite().await;
    let [outbox, wrong] = [SECRET, OTHER_KEY].map(|key| {
        let builder = Outbox::builder(&store, key).allow_http().allow_network("127.0.0.1");
        builder.network(Logging).build().unwrap()
    });
    let acme = outbox.tenant("ac me\n");
    let added = acme.add(EndpointConfig::new(url).header("x-token", "hush-header")).await.unwrap();
    acme.publish(Message::exact("paid", "hush-body").id("m:1")).await.unwrap();

    let id = added.endpoint.id.as_str();
    wrong.workers().run_until_idle().await.unwrap_err();
    assert_eq!(
        logged(&["ERROR", "deliveries are waiting: the outbox's key is wrong", id]).len(),
        1
    );
    acme.deliveries().resend_failed(&Filter::new().state(State::Pending)).await.unwrap();
    outbox.workers().run_until_idle().await.unwrap();

    let key = format!("key=@outbox:{id}:m%3A1:ac%20me%0A");
    let span = format!(
        r#"webhook_delivery{{endpoint="{id}" {key} id="m:1" event_type="paid" tenant="ac me\n" attempt=1}}: network: dialling"#
    );
    for texts in [
        &[&*span][..],
        &["WARN", "an attempt failed: the receiver answered 410 Gone", &key],
        &["ERROR", "the endpoint has been disabled", id, "gone"],
        &["ERROR", "dead letter", &key],
    ] {
        assert_eq!(logged(texts).len(), 1, "{texts:?} in {:#?}", logged(&[id]));
    }
    for secret in ["hush", &added.secret.expose()[6..], &OTHER_KEY[6..]] {
        assert_eq!(logged(&[secret]), [""; 0]);
    }
}
