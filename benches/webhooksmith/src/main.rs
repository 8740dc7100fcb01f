//! The outbox beside webhooksmith, from publishing to arrival. `docs/performance.md` explains the rows.
//!
//! `cargo run --release --manifest-path benches/webhooksmith/Cargo.toml -- [publish|publish_in|search]`
//!
//! Each turn has a new Postgres server with its default settings, so every commit is flushed.

#[path = "../../../tests/servers/mod.rs"]
mod servers;
#[path = "../../compare/outbox/traffic.rs"]
mod traffic;

use std::{sync::Arc, time::Duration};

use tokio::task::JoinSet;
use tower_webhook::{outbox::EndpointConfig, store::PostgresStore};
use webhooksmith::WebhookEngine;

use crate::{
    servers::Postgres,
    traffic::{EVENT_TYPE, Receiver, body, builder, message, publish_in},
};

const MESSAGES: usize = 10_000;
const ROUNDS: usize = 3;
const TARGET: f64 = 4.0;
/// The quickest that `search` found.
const BEST: Tuning = Tuning { batch_size: 500, connections: 8, workers: 1 };

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Alone,
    InTransaction,
}

#[derive(Debug, Clone, Copy)]
struct Tuning {
    batch_size: i64,
    connections: u32,
    workers: usize,
}

#[tokio::main]
async fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("search") => search().await,
        Some("publish") => compare("publish / send", Call::Alone).await,
        Some("publish_in") => compare("publish_in / send_in_tx", Call::InTransaction).await,
        _ => eprintln!("give one of publish, publish_in and search"),
    }
}

async fn search() {
    for (batch_size, connections, workers) in [
        (50, 20, 1),
        (500, 20, 1),
        (5000, 20, 1),
        (500, 4, 1),
        (500, 8, 1),
        (500, 8, 2),
        (500, 64, 1),
    ] {
        let tuning = Tuning { batch_size, connections, workers };
        println!("{tuning:?}: {:.0} a second", theirs(Call::Alone, tuning).await);
    }
}

async fn compare(row: &str, call: Call) {
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS {
        let (ours, theirs) = (ours(call).await, theirs(call, BEST).await);
        println!("{row}: {ours:.0} and {theirs:.0} a second");
        ratios.push(ours / theirs);
    }
    ratios.sort_by(f64::total_cmp);
    let ratio = ratios[ROUNDS / 2];
    let met = if ratio >= TARGET { "yes" } else { "no" };
    println!("{row}: {ratio:.2}x as fast >={TARGET} {met}");
}

/// Arrivals a second.
async fn ours(call: Call) -> f64 {
    let (server, receiver) = (Postgres::start(&[]), Receiver::start());
    let store = PostgresStore::connect(&server.url()).await.unwrap();
    let outbox = builder(&store).build().unwrap();
    outbox.add(EndpointConfig::new(receiver.url("127.0.0.1", "/"))).await.unwrap();
    outbox.workers().start().unwrap();
    let publisher = outbox.clone();
    let publish = move |number| {
        let (outbox, store) = (publisher.clone(), store.clone());
        async move {
            match call {
                Call::Alone => drop(outbox.publish(message(number)).await.unwrap()),
                Call::InTransaction => publish_in(outbox, store, number).await,
            }
        }
    };
    let took = receiver.time(MESSAGES, MESSAGES, publish).await;
    outbox.shutdown().await.unwrap();
    MESSAGES as f64 / took.as_secs_f64()
}

async fn theirs(call: Call, tuning: Tuning) -> f64 {
    let (server, receiver) = (Postgres::start(&[]), Receiver::start());
    let engine = WebhookEngine::builder()
        .database_url(server.url())
        .allow_insecure_urls()
        .batch_size(tuning.batch_size)
        .max_connections(tuning.connections)
        // Its worker is not woken by a send, so the default of 500 ms would count against it.
        .poll_interval(Duration::from_millis(10));
    let engine = Arc::new(engine.build().await.unwrap());
    engine.migrate().await.unwrap();
    let url = receiver.url("127.0.0.1", "/");
    let endpoint = engine.register(&url, "the secret of this benchmark").await.unwrap().id;
    let mut workers = JoinSet::<()>::from_iter((0..tuning.workers).map(|_| {
        let engine = engine.clone();
        async move { engine.run().await }
    }));
    let publish = move |number| {
        let (engine, payload) = (engine.clone(), serde_json::from_str(&body(number)).unwrap());
        async move {
            match call {
                Call::Alone => drop(engine.send(EVENT_TYPE, payload, endpoint).await.unwrap()),
                Call::InTransaction => {
                    let mut transaction = engine.pool().begin().await.unwrap();
                    engine
                        .send_in_tx(EVENT_TYPE, payload, endpoint, &mut transaction)
                        .await
                        .unwrap();
                    transaction.commit().await.unwrap();
                }
            }
        }
    };
    let took = receiver.time(MESSAGES, MESSAGES, publish).await;
    workers.shutdown().await;
    MESSAGES as f64 / took.as_secs_f64()
}
