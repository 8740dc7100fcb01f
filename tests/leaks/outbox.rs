//! Takes the outbox's keys, its endpoints' secrets and their header values through each of its parts.

use std::{sync::Mutex, time::Duration};

use axum::{Router, routing::post};
use http::StatusCode;
use tokio::net::TcpListener;
use tower_webhook::{
    outbox::{EndpointConfig, Filter, Message, Outbox},
    store::{SqlDatabase, SqlStore},
};

use crate::{UNUSABLE_SECRET, WRONG_SECRET, evidence::*};

pub(crate) const OLD_KEY: &str = "whsec_UnE3VnoyS3A5WG00VGI4TndjNkhkM0ZqNUxzMUdhMFk=";
pub(crate) const KEY: &str = "whsec_WnU0SmUxQ3k4TW8zUWk2RWt4MlByOVZmN0JuNVR3MEg=";
pub(crate) const HEADER_VALUE: &str = "Hv6Tn1Qs8Zc3Jw5Ye9Mb";

static GENERATED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Has a secret that the outbox generated searched for too.
pub(crate) fn generated(secret: &str) {
    GENERATED.lock().unwrap().push(secret.into());
}

pub(crate) fn secrets() -> Vec<String> {
    let mut all = GENERATED.lock().unwrap().clone();
    all.extend([OLD_KEY, KEY, HEADER_VALUE].map(String::from));
    all
}

pub(crate) async fn through_the_outbox<DB: SqlDatabase>(store: &SqlStore<DB>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = Router::new().route("/", post(StatusCode::OK)).fallback(StatusCode::GONE);
    tokio::spawn(axum::serve(listener, app).into_future());
    let builder = |key| {
        let builder = Outbox::builder(store, key).allow_http().allow_network("127.0.0.1");
        shown(builder.retries([Duration::from_millis(1)]))
    };
    assert!(show_result(builder(UNUSABLE_SECRET).build()).is_none());

    let old = shown(builder(OLD_KEY).build().unwrap());
    let config =
        |path| EndpointConfig::new(format!("{url}{path}")).header("x-outbox-token", HEADER_VALUE);
    for mistake in [
        config("/").secret(UNUSABLE_SECRET),
        config("/").header(&format!("authorization: {HEADER_VALUE}"), ""),
        config("/").header("authorization", &format!("{HEADER_VALUE}\n{HEADER_VALUE}")),
        config("/").url(url.replace("//", &format!("//app:{HEADER_VALUE}@"))),
    ] {
        assert!(show_result(old.add(shown(mistake)).await).is_none());
    }
    let mut ids = Vec::new();
    for config in [config("/"), config("/gone").secret(WRONG_SECRET)] {
        let added = shown(old.add(shown(config)).await.unwrap());
        generated(added.secret.expose());
        generated(shown(old.endpoint(&added.endpoint.id).rotate().await.unwrap()).expose());
        ids.push(added.endpoint.id);
    }

    let wrong = builder(KEY).build().unwrap();
    assert!(show_result(wrong.endpoint(&ids[0]).test().await).is_none());
    let outbox = shown(builder(KEY).other_key(OLD_KEY)).build().unwrap();
    assert_eq!(outbox.reencrypt().await.unwrap(), 2);
    shown(outbox.publish(shown(Message::new("paid", &1).unwrap())).await.unwrap());
    let workers = outbox.workers().on_dead(async |details| drop(shown(details)));
    let workers = shown(workers.on_disabled(async |endpoint| drop(shown(endpoint))));
    let summary = workers.run_until_idle().await.unwrap();
    assert_eq!((summary.succeeded, summary.dead), (1, 1));

    for id in &ids {
        let endpoint = shown(outbox.endpoint(id));
        Source::Values.keep(serde_json::to_vec(&shown(endpoint.get().await.unwrap())).unwrap());
        Source::Values.keep(serde_json::to_vec(&shown(endpoint.test().await.unwrap())).unwrap());
    }
    for delivery in shown(outbox.deliveries().list(&Filter::new()).await.unwrap()).entries {
        let details = shown(outbox.deliveries().get(&delivery.key).await.unwrap());
        Source::Values.keep(serde_json::to_vec(&details).unwrap());
    }
}
