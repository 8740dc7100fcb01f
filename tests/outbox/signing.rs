//! What a receiver can verify.

use std::time::{Duration, SystemTime};

use http::Request;
use tower_webhook::{
    Verifier,
    outbox::{EndpointHandle, Message, Outbox},
    scheme::{self, Algorithm, Encoding, Field, KeyFormat, Part, Scheme, Setting, TimeFormat},
    testing,
};

use crate::{
    databases::*,
    protocols::OTHER_PROTOCOLS,
    receiver::{Received, Receiver},
    support::*,
};

fn verifies(scheme: Scheme, secret: &str, Received { uri, headers, body, .. }: Received) -> bool {
    let (mut parts, ()) = Request::post(uri).body(()).unwrap().into_parts();
    parts.headers = headers;
    Verifier::new(scheme, [secret]).unwrap().verify(&parts, body).is_ok()
}

const SUBSCRIPTION: &str = "00000000-0000-4000-8000-000000000001";

async fn send(outbox: &Outbox, receiver: &Receiver) -> Received {
    // Linear keeps its time in the body and Wise its receiver, and the body is the publisher's to write.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let body = format!(r#"{{"webhookTimestamp":{now},"subscription_id":"{SUBSCRIPTION}"}}"#);
    outbox.publish(Message::exact("invoice.paid", body)).await.unwrap();
    assert_eq!(work(outbox).await.succeeded, 1);
    receiver.last()
}

async fn secret(endpoint: &EndpointHandle) -> String {
    endpoint.secret().await.unwrap().expose().into()
}

#[tokio::test]
async fn both_secrets_sign_until_the_overlap_ends() {
    let (_folder, store) = sqlite().await;
    let (worker, outbox) = (outbox(&replica(&store).await), outbox(&store));
    let receiver = Receiver::accepting().await;
    let added = outbox.add(receiver.config()).await.unwrap();
    let (endpoint, mut secrets) = (outbox.endpoint(&added.endpoint.id), vec![added.secret]);
    start(&worker);
    let accepted_by = async |secrets: &[tower_webhook::outbox::EndpointSecret]| {
        let count = receiver.count();
        outbox.publish(Message::exact("paid", "{}")).await.unwrap();
        receiver.until(count + 1).await;
        let Received { headers, body, .. } = receiver.last();
        Vec::from_iter(secrets.iter().map(|secret| {
            standardwebhooks::Webhook::new(secret.expose()).unwrap().verify(&body, &headers).is_ok()
        }))
    };
    assert_eq!(accepted_by(&secrets).await, [true]);
    secrets.push(endpoint.rotate().await.unwrap());
    assert_eq!(accepted_by(&secrets).await, [true, true]);
    assert_eq!(secret(&endpoint).await, secrets[1].expose());
    secrets.push(endpoint.rotate_within(Duration::ZERO).await.unwrap());
    assert_eq!(accepted_by(&secrets).await, [false, false, true]);

    // The worker has the endpoint decrypted by the time that the old secret expires.
    secrets.push(endpoint.rotate_within(Duration::from_millis(500)).await.unwrap());
    eventually("it expires", async || accepted_by(&secrets).await == [false, false, false, true])
        .await;

    for _ in 0..4 {
        endpoint.rotate().await.unwrap();
    }
    assert!(invalid(endpoint.rotate().await).contains("5 secrets are in use"));
    assert!(invalid(endpoint.rotate_within(Duration::MAX).await).contains("a year"));
    endpoint.rotate_within(Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn a_key_pair_signs_as_v1a_and_only_its_public_half_is_shown() {
    let (_folder, store) = sqlite().await;
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    let endpoint = add(&outbox, receiver.config().key_pair()).await;
    let (first, request) = (secret(&endpoint).await, send(&outbox, &receiver).await);
    assert!(first.starts_with("whpk_") && request.header("webhook-signature").starts_with("v1a,"));

    let second = endpoint.rotate().await.unwrap();
    assert!(second.expose().starts_with("whpk_"));
    assert!(!verifies(scheme::standard(), second.expose(), request));
    endpoint.update(|config| config.secret(&format!("\"{KEY}\"\n"))).await.unwrap();
    let request = send(&outbox, &receiver).await;
    for secret in [&first, second.expose(), KEY] {
        assert!(verifies(scheme::standard(), secret, request.clone()));
    }
    invalid(outbox.add(receiver.config().secret(&first)).await);
    invalid(outbox.add(receiver.config().key_pair().scheme("github")).await);
}

#[tokio::test]
async fn a_preset_that_cannot_be_sent_under_is_refused_when_the_endpoint_is_added() {
    let (_folder, store) = sqlite().await;
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    for name in OTHER_PROTOCOLS {
        let secret = testing::signing_secret(&scheme::named(name).unwrap());
        let problem = invalid(outbox.add(receiver.config().scheme(name).secret(secret)).await);
        assert!(problem.contains(&format!("cannot sign as {name}")), "{problem}");
    }
}

#[tokio::test]
async fn every_preset_verifies_under_the_secret_that_is_shown() {
    let (_folder, store) = sqlite().await;
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    for scheme in scheme::all().filter(|scheme| !OTHER_PROTOCOLS.contains(&scheme.name())) {
        let name = scheme.name().to_owned();
        let config = receiver.config().scheme(&name);
        let given = add(&outbox, config.clone().secret(testing::signing_secret(&scheme))).await;
        assert_eq!(secret(&given).await, testing::secret(&scheme), "{name}");
        given.remove().await.unwrap();

        // No P-256 key, RSA key or user name is generated.
        let config = if ["sendgrid", "wise", "chargebee", "postmark"].contains(&name.as_str()) {
            assert!(invalid(outbox.add(config.clone()).await).contains("none is generated"));
            config.secret(testing::signing_secret(&scheme))
        } else {
            config
        };
        let endpoint = add(&outbox, config).await;
        let request = if name == "mandrill" {
            // It signs forms alone.
            let form = Message::exact("sent", "mandrill_events=1")
                .content_type("application/x-www-form-urlencoded");
            outbox.publish(form).await.unwrap();
            assert_eq!(work(&outbox).await.succeeded, 1);
            receiver.last()
        } else {
            send(&outbox, &receiver).await
        };
        assert!(
            request.headers.values().any(|value| value.as_bytes().starts_with(b"msg_")),
            "{name}"
        );
        let origin = format!("http://{}", receiver.address);
        let scheme = if scheme.signs_url() { scheme.public_origin(origin) } else { scheme };
        let scheme = if name == "wise" {
            scheme.setting(Setting::SubscriptionIds, SUBSCRIPTION)
        } else {
            scheme
        };
        assert!(verifies(scheme, &secret(&endpoint).await, request), "{name}");
        endpoint.remove().await.unwrap();
    }
}

#[tokio::test]
async fn an_ed25519_key_is_shown_in_the_format_of_its_scheme() {
    let (_folder, store) = sqlite().await;
    let receiver = Receiver::accepting().await;
    for format in [KeyFormat::Base64, KeyFormat::Hex, KeyFormat::Pem] {
        let scheme = Scheme::new("acme", "acme-signature")
            .signature(Algorithm::Ed25519, "", Encoding::Base64)
            .key_format(format)
            .signs([Part::Body]);
        let outbox = builder(&store).scheme(scheme.clone()).build().unwrap();
        let config = receiver.config().scheme("acme").secret(testing::signing_secret(&scheme));
        let endpoint = add(&outbox, config).await;
        assert_eq!(secret(&endpoint).await, testing::secret(&scheme), "{format:?}");
    }
}

#[tokio::test]
async fn a_scheme_of_ones_own_signs_and_a_replica_without_it_waits() {
    let own = |name, algorithm| {
        Scheme::new(name, "acme-signature")
            .signature(algorithm, "s=", Encoding::Hex)
            .key_format(KeyFormat::Base64)
            .timestamp(Field::header("acme-time"), TimeFormat::Milliseconds)
            .id(Field::header("acme-id"))
            .event_type([Field::header("acme-type")])
            .signs([Part::Id, Part::Text("."), Part::Timestamp, Part::Text("."), Part::Body])
    };
    for scheme in [own("acme", Algorithm::HmacSha512), own("acme", Algorithm::Ed25519)] {
        let (_folder, store) = sqlite().await;
        let (without, receiver) = (outbox(&store), Receiver::accepting().await);
        let outbox = builder(&store).scheme(scheme.clone()).build().unwrap();
        let config = receiver.config().scheme("acme");
        assert!(invalid(without.add(config.clone()).await).contains("no scheme named \"acme\""));
        let endpoint = add(&outbox, config).await;

        publish(&outbox, ["a"]).await;
        let error = without.workers().run_until_idle().await.unwrap_err();
        assert!(error.to_string().contains("no scheme named"), "{error}");
        make_due(&store).await;
        work(&outbox).await;
        let (request, old) = (receiver.last(), secret(&endpoint).await);
        assert_eq!((request.header("acme-id"), request.header("acme-type")), ("a", "invoice.paid"));
        assert!(verifies(scheme.clone(), &old, request));

        // The header has room for one signature, so the receiver gets time to add the new secret.
        endpoint.rotate().await.unwrap();
        assert!(verifies(scheme.clone(), &old, send(&outbox, &receiver).await));
        let new = endpoint.rotate_within(Duration::ZERO).await.unwrap();
        assert!(verifies(scheme, new.expose(), send(&outbox, &receiver).await));
    }
}

#[tokio::test]
async fn every_attempt_has_the_same_id_and_a_fresh_time() {
    let (_folder, store) = sqlite().await;
    let outbox = builder(&store).retries([HOUR]).build().unwrap();
    let receiver = Receiver::with_status(500).await;
    let secret = secret(&add(&outbox, receiver.config()).await).await;
    let first = outbox.publish(Message::new("paid", &1).unwrap()).await.unwrap();
    work(&outbox).await;
    let time = |request: Received| request.header("webhook-timestamp").parse::<u64>().unwrap();
    let (first_time, now) = (time(receiver.last()), || SystemTime::UNIX_EPOCH.elapsed().unwrap());
    eventually("a second has begun", async || now().as_secs() > first_time).await;
    make_due(&store).await;
    work(&outbox).await;

    assert_eq!(receiver.ids(), [&*first.id; 2]);
    assert_eq!(receiver.received()[0].body, receiver.last().body);
    assert!(time(receiver.last()) > first_time);
    assert!(verifies(scheme::standard(), &secret, receiver.last()));
}
