//! The `testing` feature, as a user's tests call it.

use std::time::Duration;

use serde_json::{Value, json};
use tower_webhook::{
    Clock, OutcomeKind, RefusalKind,
    scheme::{self, Algorithm, Encoding, KeyFormat, Scheme},
    store::conformance,
    testing::{self, DeliveryError},
};

use crate::support::*;

#[track_caller]
fn fails_with<T>(made: Result<T, DeliveryError>, cause: &str) {
    let error = made.err().expect("a request was made").to_string();
    assert!(error.contains(cause), "{error}");
}

#[tokio::test]
async fn every_preset_has_a_signed_a_tampered_and_a_stale_form() {
    let mut timed = 0;
    for scheme in usable_presets() {
        let name = scheme.name().to_owned();
        let handler = Handler::default();
        let app = handler.at("/", &testing::builder(scheme.clone()).build().unwrap());
        let delivery = testing::Delivery::new(scheme);

        let tampered = call(&app, delivery.tampered().unwrap()).await.refused();
        assert_eq!(tampered.refusal().kind(), RefusalKind::SignatureMismatch, "{name}");
        let genuine = call(&app, delivery.signed().unwrap()).await;
        assert_eq!((genuine.outcome().kind(), handler.runs()), (OutcomeKind::Handled, 1), "{name}");

        let (verified, _) = handler.last();
        if verified.id().is_some() {
            let retry = call(&app, delivery.signed().unwrap()).await;
            assert_eq!(retry.outcome().kind(), OutcomeKind::Duplicate, "{name}");
        }
        if verified.timestamp().is_some() {
            let stale = call(&app, delivery.stale().unwrap()).await.refused();
            assert_eq!(stale.refusal().kind(), RefusalKind::Stale, "{name}");
            timed += 1;
        } else {
            fails_with(delivery.stale(), "signs no time");
        }
    }
    assert!(timed >= 14, "{timed}");
}

#[test]
fn the_id_and_the_type_go_where_each_preset_reads_them() {
    for scheme in usable_presets() {
        let name = scheme.name().to_owned();
        let verify = |delivery: testing::Delivery| {
            let delivery = Delivery::from(delivery.signed()?);
            Ok::<_, DeliveryError>(delivery.verify_as(preset(&name), keys_for(&name).1).unwrap())
        };
        let plain = verify(kit(scheme.clone())).unwrap();
        match verify(kit(scheme.clone()).id("4200")) {
            Ok(verified) => assert_eq!(verified.id(), Some("4200"), "{name}"),
            Err(error) => assert_eq!(plain.id(), None, "{name}: {error}"),
        }
        match verify(kit(scheme).event_type("paid")) {
            Ok(verified) => assert_eq!(verified.event_type().as_deref(), Some("paid"), "{name}"),
            Err(error) => assert_eq!(plain.event_type(), None, "{name}: {error}"),
        }
    }
}

#[test]
fn json_keeps_its_own_fields_and_gains_the_missing_ones() {
    let body = |delivery: testing::Delivery| -> Value {
        serde_json::from_slice(&delivery.signed().unwrap().into_body().into_bytes()).unwrap()
    };
    let issue = json!({ "type": "Issue", "webhookTimestamp": 1, "n": 2 });
    assert_eq!(
        body(kit(scheme::linear()).json(issue)),
        json!({ "type": "Issue", "webhookTimestamp": NOW * 1000, "n": 2 })
    );
    let update = json!({ "update_id": 1, "message": {} });
    assert_eq!(
        body(kit(scheme::telegram()).json(update).id("7")),
        json!({ "update_id": 7, "message": {} })
    );
    assert_eq!(body(kit(scheme::stripe()).json(json!([1]))), json!([1]));
}

#[test]
fn bytes_are_sent_as_they_are() {
    for bytes in [&b"\xef\xbb\xbf{ }\r\n"[..], b"\xff\xfe\0", b""] {
        let request = kit(scheme::stripe()).body(bytes).signed().unwrap();
        assert_eq!(request.into_body().into_bytes(), bytes);
    }
    let stripe = || kit(scheme::stripe()).body(r#"{"id":"evt_1"}"#);
    stripe().id("evt_1").signed().unwrap();
    fails_with(stripe().id("evt_2").signed(), "keeps the id in the body");
    fails_with(kit(scheme::linear()).body("{}").stale(), "keeps the time in the body");
}

#[test]
fn a_mistake_is_an_error_that_names_it() {
    let standard = || kit(scheme::standard());
    fails_with(standard().to("no such url").signed(), "URL");
    fails_with(standard().header("a b", "c").signed(), "name");
    fails_with(standard().header("a", "b\n").signed(), "value");
    fails_with(standard().id("a\nb").signed(), "control character");
    fails_with(standard().id(" ").signed(), "empty");
    fails_with(standard().secret("whsec_!").signed(), "not base64");
    fails_with(standard().clock(FakeClock::at(0)).stale(), "1970");
    fails_with(kit(Scheme::new("acme", "x-acme")).signed(), "accepts no signature");
}

#[tokio::test]
async fn a_scheme_of_ones_own_gets_keys_and_keeps_its_origin() {
    let acme = |algorithm| Scheme::new("acme", "X-Acme").signature(algorithm, "", Encoding::Hex);
    let schemes = [
        acme(Algorithm::HmacSha512).key_format(KeyFormat::Hex),
        #[cfg(feature = "ed25519")]
        acme(Algorithm::Ed25519),
        scheme::square().public_origin("https://shop.example").stripped_prefix("/api"),
    ];
    for scheme in schemes {
        let (app, _) = app(&testing::builder(scheme.clone()).build().unwrap());
        call(&app, kit(scheme).signed().unwrap()).await.handled();
    }
}

#[test]
fn clones_of_the_clock_share_a_time_that_cannot_overflow() {
    let clock = FakeClock::at(NOW);
    clock.clone().advance(secs(5));
    assert_eq!(clock.now(), time(NOW + 5));
    clock.advance(Duration::MAX);
    kit(scheme::twitch()).clock(clock).signed().unwrap();
}

#[tokio::test]
async fn a_healed_store_keeps_the_contract() {
    let store = FaultyStore::new();
    store.go_down();
    store.heal();
    conformance::check(store).await.unwrap();
}
