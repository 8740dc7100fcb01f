//! Requests for keys that do not exist. Each test counts every allocation, so it has a process to itself.

use std::{alloc::System, env, process::Command, time::Instant};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures_util::future::join_all;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tower_webhook::{RefusalKind, Verifier, VerifyError};

use crate::{
    key_server::{KeyServer, Sender},
    keys::ONE,
    signing::paypal_url,
    support::*,
};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ALONE: &str = "SENDERS_TEST_IS_ALONE";
const FORGED: usize = 100_000;
const AT_ONCE: usize = 100;

#[test]
fn of_ids_in_a_key_set() {
    alone("of_ids_in_a_key_set", Sender::PubSub);
}

#[test]
fn of_certificate_urls() {
    alone("of_certificate_urls", Sender::PayPal);
}

#[test]
fn of_plaids_ids() {
    alone("of_plaids_ids", Sender::Plaid);
}

fn alone(test: &str, sender: Sender) {
    if env::var_os(ALONE).is_some() {
        return flood(sender);
    }
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args(["--exact", &format!("floods::{test}")]).env(ALONE, "1").output();
    let printed = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(printed.contains("ok. 1 passed"), "{printed}");
}

/// The genuine delivery, naming another key.
fn forged(sender: Sender, genuine: &Delivery, number: usize) -> Delivery {
    let id = format!("forged-{number}");
    let (name, start, algorithm) = match sender {
        Sender::PubSub => ("authorization", "Bearer ", "RS256"),
        Sender::Plaid => ("plaid-verification", "", "ES256"),
        _ => return genuine.clone().set("paypal-cert-url", &paypal_url(&id)),
    };
    let header = URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"{algorithm}","kid":"{id}"}}"#));
    let token = genuine.get(name);
    genuine.clone().set(name, &format!("{start}{header}.{}", token.split_once('.').unwrap().1))
}

fn bytes_in_use() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

#[tokio::main(flavor = "current_thread")]
async fn flood(sender: Sender) {
    let server = KeyServer::with(&[&ONE]).await;
    let verifier =
        Verifier::with_clock(sender.scheme(&server), sender.secret(), FakeClock::at(NOW));
    let (verifier, genuine) = (verifier.unwrap(), sender.event(&ONE, "1"));
    let verify = async |delivery: Delivery| {
        let (parts, body) = delivery.0.into_parts();
        verifier.verify_async(&parts, body).await
    };
    let (start, mut warmed_up) = (Instant::now(), 0);
    for first in (0..FORGED).step_by(AT_ONCE) {
        verify(genuine.clone()).await.unwrap();
        let wave = (first..first + AT_ONCE).map(|number| verify(forged(sender, &genuine, number)));
        for verdict in join_all(wave).await {
            if let VerifyError::Refused(refusal) = verdict.unwrap_err() {
                assert_eq!(refusal.kind(), RefusalKind::UntrustedKey);
            }
        }
        // A server lets its runtime run between requests, and so frees the tasks that have ended.
        tokio::task::yield_now().await;
        if first == FORGED / 10 {
            warmed_up = bytes_in_use();
        }
    }
    // Twenty at once, and then two a second.
    let allowed = 20 + 2 * (start.elapsed().as_secs() + 1);
    let (fetches, growth) = (server.fetches(), bytes_in_use().saturating_sub(warmed_up));
    println!("{fetches} fetches in {:?}, and {growth} bytes more", start.elapsed());
    assert!((20..=allowed).contains(&fetches));
    // Under a byte for each id, which leaves room for a connection that has not closed yet.
    assert!(growth < 64 << 10);
}
