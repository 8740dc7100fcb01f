//! The `testing` feature, as a user's tests call it.

use std::time::Duration;

use serde_json::{Value, json};
use tower_webhook::{
    Clock, OutcomeKind, RefusalKind,
    scheme::{self, Algorithm, Encoding, KeyFormat, Scheme, Setting},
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
        if name == "app-store" {
            fails_with(delivery.stale(), "has no window");
        } else if verified.timestamp().is_some() {
            let stale = call(&app, delivery.stale().unwrap()).await.refused();
            assert_eq!(stale.refusal().kind(), RefusalKind::Stale, "{name}");
            timed += 1;
        } else {
            fails_with(delivery.stale(), "signs no time");
        }
    }
    assert!(timed >= 25, "{timed}");
}

#[tokio::test]
async fn the_id_and_the_type_go_where_each_preset_reads_them() {
    for scheme in usable_presets() {
        let name = scheme.name().to_owned();
        let verify = async |delivery: testing::Delivery| {
            let delivery = Delivery::from(delivery.signed()?);
            Ok::<_, DeliveryError>(delivery.verify_async(&verifier_of(&name)).await.expect(&name))
        };
        let plain = verify(kit(scheme.clone())).await.unwrap();
        match verify(kit(scheme.clone()).id("4200")).await {
            Ok(verified) => assert_eq!(verified.id(), Some("4200"), "{name}"),
            Err(error) => assert_eq!(plain.id(), None, "{name}: {error}"),
        }
        // SNS has only three types.
        let chosen = if name == "sns" { "UnsubscribeConfirmation" } else { "paid" };
        match verify(kit(scheme).event_type(chosen)).await {
            Ok(verified) => assert_eq!(verified.event_type().as_deref(), Some(chosen), "{name}"),
            Err(error) => assert_eq!(plain.event_type(), None, "{name}: {error}"),
        }
    }
}

#[tokio::test]
async fn a_retry_that_is_signed_later_is_a_duplicate_wherever_there_is_an_id() {
    for scheme in usable_presets() {
        let (name, clock) = (scheme.name().to_owned(), FakeClock::at(NOW));
        let ((app, handler), delivery) = (app_of(&name), kit(scheme).clock(clock.clone()));
        call(&app, delivery.signed().unwrap()).await;
        clock.advance(secs(5));
        let retry = call(&app, delivery.signed().unwrap()).await;
        if handler.last().0.id().is_some() || name == "adyen" {
            assert_eq!(retry.outcome().kind(), OutcomeKind::Duplicate, "{name}");
        }
    }
}

#[tokio::test]
async fn a_delivery_is_addressed_to_the_receiver_that_the_settings_name() {
    use Setting::*;
    let cases: [(_, &[_]); 8] = [
        ("app-store", &[(BundleId, "shop.app"), (Environment, "production"), (AppAppleId, "7")]),
        ("grafana-timestamp", &[(TimestampHeader, "x-time")]),
        ("paypal", &[(WebhookId, "1JE4291016473214C")]),
        ("plaid", &[(Environment, "production"), (ClientId, "shop")]),
        ("pubsub", &[(Audience, "shop")]),
        ("rfc9421", &[(Keyid, r#"a "quoted\ key"#)]),
        (
            "sns",
            &[
                (TopicArns, "arn:aws-cn:sns:cn-north-1:1:a"),
                (TopicArns, "arn:aws:sns:eu-west-1:1:b"),
            ],
        ),
        ("wise", &[(SubscriptionIds, "ours")]),
    ];
    for (name, settings) in cases.into_iter().filter(|case| missing_feature(case.0).is_none()) {
        let plain = scheme::named(name).unwrap();
        let ours =
            settings.iter().fold(plain.clone(), |ours, (name, value)| ours.setting(*name, value));
        let (app, _) =
            app(&testing::builder(ours.clone()).clock(FakeClock::at(NOW)).build().unwrap());
        call(&app, kit(ours).signed().unwrap()).await.handled();
        // Nothing in Plaid's deliveries names a receiver.
        if name != "plaid" {
            call(&app, kit(plain).signed().unwrap()).await.refused();
        }
    }
}

#[cfg(feature = "fetch")]
#[tokio::test]
async fn the_setup_is_all_that_another_receiver_needs() {
    for sender in usable_presets().filter(|scheme| !scheme.uses_secrets()) {
        let testing::Setup { settings, root, documents, .. } = testing::Setup::of(&sender);
        let served = documents
            .into_iter()
            .fold(scheme::Documents::new(), |all, (url, text)| all.with(url, text));
        let receiver =
            root.into_iter().fold(sender.clone().fetcher(served), Scheme::root_certificates);
        let receiver =
            settings.into_iter().fold(receiver, |all, (name, value)| all.setting(name, value));
        assert_eq!(testing::Setup::of(&receiver).settings, []);
        let verifier =
            tower_webhook::Verifier::with_clock(receiver, [""; 0], FakeClock::at(NOW)).unwrap();
        Delivery::from(kit(sender).signed().unwrap()).verify_async(&verifier).await.unwrap();
    }

    let own_fetcher = testing::builder(scheme::pubsub().fetcher(scheme::Documents::new()));
    let (app, _) = app(&own_fetcher.clock(FakeClock::at(NOW)).build().unwrap());
    assert_eq!(call(&app, kit(scheme::pubsub()).signed().unwrap()).await.status, 503);
}

#[cfg(feature = "fetch")]
#[tokio::test]
async fn other_forms_of_a_delivery_are_signed_too() {
    let (app, handler) = app_of("sns");
    let confirmation = kit(scheme::sns()).event_type("SubscriptionConfirmation");
    call(&app, confirmation.signed().unwrap()).await.is(200, OutcomeKind::Handshake);
    assert_eq!(handler.runs(), 0);
    fails_with(kit(scheme::sns()).event_type("paid").signed(), "must be Notification");

    let (app, handler) = app_of("pubsub");
    call(&app, kit(scheme::pubsub()).body("raw").id("7").signed().unwrap()).await.handled();
    assert_eq!((handler.last().0.id(), &handler.last().1[..]), (Some("7"), &b"raw"[..]));

    let captured = kit(scheme::app_store()).id("7").signed().unwrap().into_body().into_bytes();
    let (app, handler) = app_of("app-store");
    call(&app, kit(scheme::app_store()).body(captured).signed().unwrap()).await.handled();
    assert_eq!(handler.last().0.id(), Some("7"));
}

#[cfg(all(feature = "ecdsa", feature = "ed25519", feature = "rfc9421", feature = "rsa"))]
#[tokio::test]
async fn each_algorithm_of_rfc_9421_has_a_key() {
    for alg in ["ed25519", "hmac-sha256", "ecdsa-p256-sha256", "rsa-v1_5-sha256", "rsa-pss-sha512"]
    {
        let scheme = scheme::rfc9421().setting(Setting::Alg, alg);
        let (app, _) =
            app(&testing::builder(scheme.clone()).clock(FakeClock::at(NOW)).build().unwrap());
        call(&app, kit(scheme.clone()).tampered().unwrap()).await.refused();
        call(&app, kit(scheme).signed().unwrap()).await.handled();
    }
}

#[tokio::test]
async fn each_element_of_a_batch_is_signed() {
    let item =
        |id| json!({ "NotificationRequestItem": { "pspReference": id, "amount": { "value": 1 } } });
    let batches = [
        ("adyen", json!({ "notificationItems": [item("a"), item("b")] })),
        ("microsoft-graph", json!({ "value": [{}, {}] })),
    ];
    for (name, batch) in batches {
        call(&app_of(name).0, kit(preset(name)).json(batch).signed().unwrap()).await.handled();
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
    fails_with(kit(scheme::stripe().setting(Setting::Keyid, "a")).signed(), "takes no setting");
    fails_with(kit(scheme::mailgun()).body("a=1").signed(), "must be a JSON object");
    fails_with(kit(scheme::adyen()).json(json!({ "notificationItems": 1 })).signed(), "no place");
    fails_with(kit(scheme::adyen()).event_type("a:b").signed(), "colon");
    for scheme in scheme::all() {
        if let Some(feature) = missing_feature(scheme.name()) {
            fails_with(kit(scheme).signed(), &format!("`{feature}` feature"));
        }
    }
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
