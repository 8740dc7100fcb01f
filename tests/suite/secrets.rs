//! Secrets as people paste them, and rotation.

use std::sync::atomic::{AtomicBool, Ordering};

use tower_webhook::{
    ConfigErrorKind, Hint, Secret, Signer, Verifier, WebhookLayer,
    scheme::{self, Scheme},
};

use crate::support::*;

const PUBLIC_KEY: &str = "whpk_11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=";
const PRIVATE_KEY: &str = "whsk_nWGxne/9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A=";

#[track_caller]
fn refused_with(scheme: Scheme, secret: impl Into<Secret>, cause: &str) {
    let error = WebhookLayer::new(scheme, secret).unwrap_err();
    assert_eq!(error.kind(), ConfigErrorKind::Secret);
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn a_pasted_secret_gives_the_same_key() {
    let around = |text: &str| {
        [
            format!("{text}\n"),
            format!("{text}\r\n"),
            format!("\u{feff}{text}\r\n\r\n"),
            format!(" \t{text}\u{a0}"),
        ]
    };
    let base64_only = [
        SECRET.trim_end_matches('=').to_owned(),
        SECRET.trim_start_matches("whsec_").to_owned(),
        format!("\"{SECRET}\"\n"),
        format!("'{SECRET}'"),
    ];
    for pasted in around(SECRET).iter().chain(&base64_only) {
        delivery("msg_1").verify_as(scheme::standard(), pasted).unwrap();
    }
    for pasted in around(SECRET) {
        Delivery::new("{}")
            .signed_as(scheme::generic_body())
            .verify_as(scheme::generic_body(), pasted)
            .unwrap();
    }
}

#[test]
fn raw_bytes_are_neither_trimmed_nor_decoded() {
    delivery("msg_1")
        .verify_as(scheme::standard(), Secret::from_bytes("the current secret of these tests!"))
        .unwrap();

    let exact = || Secret::from_bytes(" key\n");
    let delivery = Delivery::new("{}").signed_by(&signer(scheme::generic_body(), exact(), NOW));
    delivery.verify_as(scheme::generic_body(), exact()).unwrap();
    delivery.verify_as(scheme::generic_body(), " key\n").unwrap_err();
}

#[test]
fn an_ambiguous_secret_is_an_error_that_names_the_cause() {
    refused_with(scheme::generic_body(), "\"hunter2\"", "quotation marks");
    refused_with(scheme::generic_body(), "first\nsecond", "line break");
    refused_with(scheme::standard(), format!("{SECRET}\n{OTHER_SECRET}"), "line break");
    refused_with(scheme::standard(), format!("WEBHOOK_SECRET={SECRET}"), "configuration file");
    refused_with(
        scheme::standard(),
        Secret::new("sk_live_123").label("prod"),
        "the secret \"prod\" is not base64",
    );
}

#[test]
fn no_secret_never_means_no_check() {
    for scheme in [scheme::standard, scheme::generic_body] {
        for blank in ["", " \n", "whsec_", "\"\"", "\u{feff}"] {
            refused_with(scheme(), blank, "secret 1 is empty");
        }
        refused_with(scheme(), Secret::from_bytes([]), "is empty");
        refused_with(scheme(), Secret::from_bytes([0; 32]), "all zeros");
        assert_eq!(
            WebhookLayer::builder(scheme()).build().unwrap_err().to_string(),
            "no secret was given"
        );
        assert!(Verifier::new(scheme(), [""; 0]).is_err());
        assert!(Signer::new(scheme(), [""; 0]).is_err());
        assert_eq!(
            Verifier::new(scheme(), [SECRET, ""]).unwrap_err().to_string(),
            "secret 2 is empty"
        );
    }
    refused_with(scheme::standard(), "whsec_!!!!", "not base64");
    refused_with(scheme::standard(), "whsec_AAAA", "all zeros");
}

#[test]
fn the_scheme_decides_what_the_prefix_means() {
    let decoded = || Secret::from_bytes("the current secret of these tests!");
    let literal = || Secret::from_bytes(SECRET);
    delivery("msg_1").verify_as(scheme::standard(), literal()).unwrap_err();
    let generic = Delivery::new("{}").signed_as(scheme::generic_body());
    generic.verify_as(scheme::generic_body(), literal()).unwrap();
    generic.verify_as(scheme::generic_body(), decoded()).unwrap_err();
}

#[test]
fn half_of_a_key_pair_in_the_wrong_place_is_an_error() {
    refused_with(scheme::generic_body(), PUBLIC_KEY, "Ed25519 key, which this scheme does not use");
    refused_with(scheme::standard(), Secret::from_bytes(PUBLIC_KEY), "give it to Secret::new");
    refused_with(scheme::standard(), PRIVATE_KEY, "needs the public one");
    let error = Signer::new(scheme::standard(), [PUBLIC_KEY]).unwrap_err();
    assert!(error.to_string().contains("needs the private one"), "{error}");
}

#[cfg(not(feature = "ed25519"))]
#[test]
fn a_public_key_names_the_feature_that_it_needs() {
    refused_with(scheme::standard(), PUBLIC_KEY, "`ed25519` feature");
}

#[cfg(feature = "ed25519")]
mod ed25519 {
    use base64::{Engine, engine::general_purpose::STANDARD};

    use super::*;

    #[test]
    fn a_seed_or_a_whole_pair_signs_for_its_public_key() {
        let bytes = |key: &str| STANDARD.decode(&key["whsk_".len()..]).unwrap();
        let pair =
            format!("whsk_{}", STANDARD.encode([bytes(PRIVATE_KEY), bytes(PUBLIC_KEY)].concat()));
        for private in [PRIVATE_KEY, &pair] {
            let delivery = Delivery::new("{}").signed_by(&signer(scheme::standard(), private, NOW));
            assert!(delivery.get("webhook-signature").starts_with("v1a,"));
            delivery.verify_as(scheme::standard(), PUBLIC_KEY).unwrap();
            assert_eq!(delivery.verify().unwrap_err().hint(), Some(Hint::OtherAlgorithm));
        }
    }

    #[test]
    fn a_public_key_is_never_an_hmac_key() {
        let as_shared = PUBLIC_KEY.replace("whpk_", "whsec_");
        let forged = Delivery::new("{}").signed_by(&signer(scheme::standard(), as_shared, NOW));
        forged.verify_as(scheme::standard(), PUBLIC_KEY).unwrap_err();
    }

    #[test]
    fn a_short_or_weak_public_key_is_an_error() {
        refused_with(scheme::standard(), "whpk_c2hvcnQ=", "32 bytes");
        refused_with(
            scheme::standard(),
            "whpk_AQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=",
            "Ed25519 public key",
        );
    }

    #[test]
    fn only_the_first_four_signatures_are_tried() {
        let signer = signer(scheme::standard(), PRIVATE_KEY, NOW);
        let genuine = Delivery::new("{}").signed_by(&signer);
        let wrong = Delivery::new("other").signed_by(&signer).get("webhook-signature") + " ";
        for (before, passes) in [(3, true), (4, false)] {
            let header = wrong.repeat(before) + &genuine.get("webhook-signature");
            let verified = genuine
                .clone()
                .set("webhook-signature", &header)
                .verify_as(scheme::standard(), PUBLIC_KEY);
            assert_eq!(verified.is_ok(), passes);
        }
    }
}

#[tokio::test]
async fn the_handler_can_tell_which_secret_matched() {
    let secrets = [Secret::new(OTHER_SECRET).label("new"), Secret::new(SECRET).label("old")];
    let layer = WebhookLayer::builder(scheme::standard())
        .secrets(secrets)
        .clock(FakeClock::at(NOW))
        .build()
        .unwrap();
    let (app, handler) = app(&layer);
    let cases = [
        (&[SECRET][..], 1, "old"),
        (&[OTHER_SECRET], 0, "new"),
        (&[SECRET], 1, "old"),
        (&[SECRET, OTHER_SECRET], 0, "new"),
    ];
    for (signing, index, label) in cases {
        let signer =
            Signer::with_clock(scheme::standard(), signing.iter().copied(), FakeClock::at(NOW))
                .unwrap();
        Delivery::new("{}").signed_by(&signer).send(&app).await.handled();
        let (verified, _) = handler.last();
        assert_eq!((verified.secret_index(), verified.secret_label()), (index, Some(label)));
    }
}

#[test]
fn a_secret_stops_at_its_expiry() {
    let clock = FakeClock::at(NOW);
    let expiring = || Secret::new(SECRET).expires_at(time(NOW + 60));
    let both =
        Verifier::with_clock(scheme::standard(), [OTHER_SECRET.into(), expiring()], clock.clone())
            .unwrap();
    let alone = Verifier::with_clock(scheme::standard(), [expiring()], clock.clone()).unwrap();
    let signer = Signer::with_clock(scheme::standard(), [expiring()], clock.clone()).unwrap();
    clock.advance(secs(59));
    delivery("msg_1").verify_with(&both).unwrap();

    clock.advance(secs(1));
    assert_eq!(delivery("msg_1").verify_with(&both).unwrap_err().hint(), None);
    assert_eq!(
        delivery("msg_1").verify_with(&alone).unwrap_err().hint(),
        Some(Hint::SecretsExpired)
    );
    assert!(signer.sign(&mut Delivery::new("{}").0).is_err());
    assert_eq!(
        both.set_secrets([expiring()]).unwrap_err().to_string(),
        "every secret has already expired"
    );
}

#[tokio::test]
async fn rotation_keeps_the_memory_of_ids_and_a_bad_list_changes_nothing() {
    let layer = layer();
    let (app, _) = app(&layer);
    delivery("msg_1").send(&app).await.handled();

    layer.set_secrets([OTHER_SECRET, "whsec_!!!!"]).unwrap_err();
    layer.set_secrets([""; 0]).unwrap_err();
    delivery("msg_2").send(&app).await.handled();

    layer.set_secrets([OTHER_SECRET]).unwrap();
    delivery("msg_3").send(&app).await.refused();
    delivery("msg_1")
        .signed_by(&signer(scheme::standard(), OTHER_SECRET, NOW))
        .send(&app)
        .await
        .duplicate();
}

#[test]
fn swapping_secrets_under_traffic_refuses_nothing_genuine() {
    let verifier = Verifier::with_clock(scheme::standard(), [SECRET], FakeClock::at(NOW)).unwrap();
    let (genuine, finished) = (delivery("msg_1"), AtomicBool::new(false));
    let mut seen_at = [0; 2];
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !finished.load(Ordering::Relaxed) {
                verifier.set_secrets([OTHER_SECRET, SECRET]).unwrap();
                verifier.set_secrets([SECRET, OTHER_SECRET]).unwrap();
            }
        });
        let refusal = loop {
            match genuine.verify_with(&verifier) {
                Ok(verified) => seen_at[verified.secret_index()] += 1,
                Err(refusal) => break Some(refusal),
            }
            if seen_at.iter().all(|count| *count > 1000) {
                break None;
            }
        };
        finished.store(true, Ordering::Relaxed);
        assert_eq!(refusal, None);
    });
}

#[test]
fn the_first_secret_that_matches_is_reported_whichever_matched_last() {
    let secrets = [SECRET, OTHER_SECRET];
    let verifier = Verifier::with_clock(scheme::standard(), secrets, FakeClock::at(NOW)).unwrap();
    let with_a_third = ["whsec_YSB0aGlyZA==", OTHER_SECRET];
    for (signing, index) in
        [(&secrets[1..], 1), (&with_a_third, 1), (&secrets, 0), (&secrets[..1], 0)]
    {
        let signer = tower_webhook::Signer::with_clock(
            scheme::standard(),
            signing.to_vec(),
            FakeClock::at(NOW),
        )
        .unwrap();
        assert_eq!(
            Delivery::new("{}").signed_by(&signer).verify_with(&verifier).unwrap().secret_index(),
            index
        );
    }
}

#[test]
fn a_line_of_a_configuration_file_is_never_a_key() {
    let lines = [
        "webhook_secret=",
        "webhook_secrets=",
        "SECRET=",
        "stripe=",
        "E2E_HOOK=",
        "webhookSecret=",
        "Stripe:WebhookSecret=",
        "secret:",
        "#WEBHOOK_SECRET=",
        "signing.key = \"\"",
        "\"webhook_secret\": \"\"",
        "GITHUB_HOOK=VALUE",
        "STRIPE_WEBHOOK=VALUE\n",
        "export hook=VALUE",
        "webhook_secret: VALUE",
        "  - token='VALUE'",
        "{\"secret\":\"VALUE\"}",
    ];
    for scheme in presets_with_secrets() {
        let (name, value) = (scheme.name(), keys_for(scheme.name()).1);
        for line in lines {
            let line = line.replace("VALUE", value);
            let error = WebhookLayer::new(preset(name), &line).expect_err(&line).to_string();
            assert!(error.contains("line of a configuration file"), "{name} {line}: {error}");
            assert!(!error.contains(&value[8..]), "{error}");
            assert!(Signer::new(preset(name), [&line]).is_err(), "{name} {line}");
        }
    }
    refused_with(scheme::meta().verify_token("VERIFY_TOKEN="), SECRET, "the verify token looks");
}

#[test]
fn text_that_came_along_with_a_secret_is_named() {
    let cases = [
        (format!("{SECRET} # test mode"), "has a comment"),
        (format!("\"{SECRET}\"  #live"), "has a comment"),
        ("0123abcd # test mode".into(), "has a comment"),
        ("# put the secret here".into(), "has a comment"),
        (format!("v1,{SECRET}"), "has other text before its whsec_"),
        (format!("Your signing secret is {SECRET}"), "has other text before its whsec_"),
        (format!("v1a,{PUBLIC_KEY}"), "has other text before its whpk_"),
        (format!("{SECRET} (^C to quit)"), "has other text after it"),
        (format!("{SECRET}\\n"), "has other text after it"),
        (format!("{SECRET},{OTHER_SECRET}"), "holds several secrets"),
    ];
    let placeholders = [
        "${HOOK}",
        "$WEBHOOK_SECRET",
        "%SECRET%",
        "{{ .Values.a }}",
        "<your secret>",
        "null",
        "whsec_…",
    ];
    let placeholders = placeholders.map(|text| (text.to_owned(), "is a placeholder"));
    for scheme in presets_with_secrets() {
        for (text, cause) in cases.iter().chain(&placeholders) {
            refused_with(preset(scheme.name()), text, cause);
        }
    }
}

#[test]
fn a_user_may_be_named_as_a_setting_is() {
    for pair in ["webhook:s3cret", "API_KEY:s3cret", "token:a:b"] {
        let request = Delivery::new("{}").signed_by(&signer(
            scheme::postmark(),
            Secret::from_bytes(pair),
            NOW,
        ));
        request.verify_as(scheme::postmark(), pair).unwrap();
    }
    refused_with(scheme::postmark(), "webhook:${PASSWORD}", "is a placeholder");
    refused_with(scheme::postmark(), "'webhook:s3cret'", "quotation marks");
}

#[test]
fn secrets_that_only_resemble_such_mistakes_still_work() {
    use base64::{
        Engine,
        engine::general_purpose::{STANDARD, URL_SAFE},
    };
    let random = &mut fastrand::Rng::with_seed(5);
    let generated = (0..20_000).map(|n| {
        let bytes = Vec::from_iter((0..random.usize(16..=64)).map(|_| random.u8(..)));
        let prefix = if n % 3 == 0 { "whsec_" } else { "" };
        format!("{prefix}{}", [STANDARD, URL_SAFE][n % 2].encode(bytes))
    });
    let chosen = [
        "a=b",
        "x9$Kq=7#pL",
        "user:pass",
        "my secret is #1",
        "$ecret",
        "MZXW6YQ=",
        "MFKEY2LTMU======",
        "MFKEY2Q=",
        "#1fan",
    ];
    for text in generated.chain(chosen.map(String::from)) {
        let exact = signer(scheme::github(), Secret::from_bytes(text.clone()), NOW);
        Delivery::new("{}").signed_by(&exact).verify_as(scheme::github(), &text).unwrap();
    }
    WebhookLayer::new(scheme::github(), Secret::from_bytes("secret=all of this")).unwrap();
}
