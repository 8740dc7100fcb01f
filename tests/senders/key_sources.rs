//! Fetched keys through rotations and outages.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tower_webhook::{
    OutcomeKind::{Handled, LookupFailed},
    RefusalKind, WebhookLayer,
    scheme::{self, Setting},
};

use crate::{
    key_server::*,
    keys::{ONE, ROOT, TWO},
    signing::*,
    support::*,
};

/// Longer than a key set or one of Plaid's keys is cached.
const PAST_THE_LIFETIME: Duration = secs(2 * 3600);

/// Moves the runtime's time on. It then runs again, or it would leap over each wait for a socket.
async fn pass(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rotation_under_traffic_refuses_nothing() {
    for sender in SENDERS {
        let server = KeyServer::with(&[&ONE]).await;
        let (app, handler) = app(&sender.builder(&server).build().unwrap());
        // Each stage's keys are published while the requests of the one before are still running.
        let stages = [[&*ONE, &*ONE], [&*ONE, &*TWO], [&*TWO, &*TWO]];
        let mut requests = Vec::new();
        for (stage, keys) in stages.iter().enumerate() {
            let events = (0..40).map(|n| sender.event(keys[n % 2], &format!("{stage}-{n}")));
            let events = Vec::from_iter(events);
            server.publish(keys);
            requests.extend(events.iter().map(|event| event.spawn(&app)));
            for first in requests.drain(..requests.len() - 20) {
                first.await.unwrap().handled();
            }
        }
        for reply in join_all(requests).await {
            reply.unwrap().handled();
        }
        assert_eq!((handler.runs(), server.fetches()), (120, 2), "{sender:?}");
    }
}

#[tokio::test]
async fn an_event_that_is_signed_again_under_a_new_key_is_a_duplicate() {
    for sender in SENDERS {
        let server = KeyServer::with(&[&ONE, &TWO]).await;
        let (app, _) = app(&sender.builder(&server).build().unwrap());
        let first = sender.event(&ONE, "7").send(&app).await.handled();
        let again = sender.event(&TWO, "7").send(&app).await.duplicate();
        assert_eq!(first.key(), again.key());
        assert!(!first.key().contains(ONE.id), "{}", first.key());
    }
}

#[tokio::test]
async fn an_outage_loses_nothing() {
    for sender in SENDERS {
        let server = KeyServer::with(&[&ONE]).await;
        let (app, handler) = app(&sender.builder(&server).build().unwrap());
        let send = async |key, id| sender.event(key, id).send(&app).await;

        server.state().is_down = true;
        send(&ONE, "1").await.is(503, LookupFailed);
        server.state().is_down = false;
        send(&ONE, "1").await.handled();

        server.state().is_down = true;
        send(&ONE, "2").await.handled();
        for id in ["3", "4"] {
            pass(PAST_THE_LIFETIME).await;
            let before = server.fetches();
            send(&ONE, id).await.handled();
            send(&ONE, id).await.duplicate();
            let expires = matches!(sender, Sender::PubSub | Sender::Plaid);
            assert_eq!(server.fetches() - before, u64::from(expires), "{sender:?}");
        }

        server.publish(&[&ONE, &TWO]);
        send(&TWO, "5").await.is(503, LookupFailed);
        server.state().is_down = false;
        send(&TWO, "5").await.handled();
        assert_eq!(handler.runs(), 5);
    }
}

#[tokio::test]
async fn a_server_that_hangs_counts_as_down_though_each_sender_hangs_up_first() {
    let server = KeyServer::with(&[&ONE]).await;
    let (app, _) = app(&Sender::PubSub.builder(&server).build().unwrap());
    pubsub(&ONE, "1").send(&app).await.handled();
    pass(PAST_THE_LIFETIME).await;

    let (gate, event) = (Gate::default(), pubsub(&ONE, "2"));
    server.state().gate = Some(gate.clone());
    for _ in 0..3 {
        let request = event.spawn(&app);
        gate.reached().await;
        request.abort();
        assert!(request.await.unwrap_err().is_cancelled());
    }
    pass(secs(6)).await;
    event.send(&app).await.handled();
    assert_eq!(server.fetches(), 2);
}

#[tokio::test]
async fn a_key_that_was_withdrawn_ends_with_its_lifetime() {
    for sender in [Sender::PubSub, Sender::Plaid] {
        let server = KeyServer::with(&[&ONE]).await;
        let (app, _) = app(&sender.builder(&server).build().unwrap());
        sender.event(&ONE, "1").send(&app).await.handled();
        server.publish(&[&TWO]);
        pass(PAST_THE_LIFETIME).await;
        let reply = sender.event(&ONE, "2").send(&app).await.refused();
        assert_eq!(reply.refusal().kind(), RefusalKind::UntrustedKey);
    }
}

#[tokio::test]
async fn a_key_that_plaid_has_retired_is_refused() {
    let server = KeyServer::with(&[]).await;
    let mut key = plaid_jwk(&ONE);
    key["expired_at"] = (NOW - 1).into();
    let url = format!("{PLAID_LOOKUP}#{}", ONE.id);
    server.state().documents.insert(url, json!({ "key": key }).to_string());
    let (app, _) = app(&Sender::Plaid.builder(&server).build().unwrap());
    plaid(&ONE, "1").send(&app).await.refused();
}

#[tokio::test]
async fn wrong_credentials_for_plaid_are_our_failure_and_are_not_shown() {
    let (server, secret) = (KeyServer::with(&[&ONE]).await, "b2f0a7c1d94e4e6f8a3c5d7e9f1b3d");
    let builder = WebhookLayer::builder(Sender::Plaid.scheme(&server)).secret(secret);
    let shown = format!("{builder:?}");
    let layer = builder.clock(FakeClock::at(NOW)).build().unwrap();
    let reply = plaid(&ONE, "1").send(&app(&layer).0).await.is(503, LookupFailed);
    let shown = format!("{shown} {layer:?} {reply:?} {}", reply.outcome());
    assert!(shown.contains("INVALID_API_KEYS") && !shown.contains(secret), "{shown}");
}

#[tokio::test]
async fn paypals_certificate_may_come_without_its_issuers() {
    let with_root = format!("{}{ROOT}", ONE.certificate);
    let cases = [
        (ONE.certificate, None, true),
        (include_str!("keys/other-name.pem"), None, false),
        (include_str!("keys/self-signed.pem"), None, false),
        // The system does not trust the tests' root.
        (&with_root, None, false),
        (&with_root, Some(ROOT), true),
        (ONE.certificate, Some(TWO.certificate), false),
    ];
    for (index, (served, root, is_trusted)) in cases.into_iter().enumerate() {
        let server = KeyServer::with(&[]).await;
        server.state().documents.insert(paypal_url(ONE.id), served.into());
        let scheme = scheme::paypal().setting(Setting::WebhookId, WEBHOOK_ID).fetcher(server);
        let scheme = root.into_iter().fold(scheme, scheme::Scheme::root_certificates);
        let layer = WebhookLayer::builder(scheme).clock(FakeClock::at(NOW)).build().unwrap();
        let reply = Sender::PayPal.event(&ONE, "1").send(&app(&layer).0).await;
        assert_eq!(reply.outcome().kind() == Handled, is_trusted, "{index}: {}", reply.outcome());
    }
}
