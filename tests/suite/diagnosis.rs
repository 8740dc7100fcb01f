//! Each cause of a refusal is named, and none is invented.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{
    Compression,
    read::{GzEncoder, ZlibEncoder},
};
use tower_webhook::{
    Diagnoser, Diagnosis, Hint, RefusalKind, Secret, UrlDifference, Verifier,
    scheme::{self, Field, Scheme, TimeFormat},
};

use crate::support::*;

const COMPACT: &str = r#"{"z":1.50,"a":[true,{}],"s":"é </a>, \"b\": \\"}"#;
const PRETTY: &str = "{\n  \"z\": 1.50,\n  \"a\": [\n    true,\n    {}\n  ],\n  \"s\": \"é </a>, \\\"b\\\": \\\\\"\n}";

fn diagnose(delivery: &Delivery, scheme: Scheme, secrets: &[Secret]) -> Diagnosis {
    let diagnoser = Diagnoser::with_clock(scheme, secrets.to_vec(), FakeClock::at(NOW)).unwrap();
    let (parts, body) = delivery.0.clone().into_parts();
    diagnoser.diagnose(&parts, body).expect("the request verifies")
}

fn hints(delivery: &Delivery, scheme: Scheme, secret: impl Into<Secret>) -> Vec<Hint> {
    diagnose(delivery, scheme, &[secret.into()]).hints().into()
}

/// The hints for a body that was signed as one thing and arrived as another.
fn changed(signed: impl AsRef<[u8]>, arrived: impl AsRef<[u8]>) -> Vec<Hint> {
    let delivery = Delivery::new(signed.as_ref().to_vec()).signed().body(arrived.as_ref().to_vec());
    hints(&delivery, scheme::standard(), SECRET)
}

fn signed_with(scheme: Scheme, key: impl Into<Vec<u8>>) -> Delivery {
    kit(scheme).secret(Secret::from_bytes(key)).signed().unwrap().into()
}

fn all_of(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    all_of(GzEncoder::new(plain, Compression::fast()))
}

#[test]
fn a_genuine_request_has_no_diagnosis() {
    let (parts, body) = delivery("msg_1").0.into_parts();
    let diagnoser = Diagnoser::with_clock(scheme::standard(), [SECRET], FakeClock::at(NOW));
    assert_eq!(diagnoser.unwrap().diagnose(&parts, body), None);
}

#[test]
fn a_stale_or_early_time_and_by_how_much() {
    let at = |unix| hints(&Delivery::new("{}").signed_at(unix), scheme::standard(), SECRET);
    assert_eq!(at(NOW - 3600), [Hint::Late(secs(3600))]);
    assert_eq!(at(NOW + 301), [Hint::Early(secs(301))]);
    assert!(Hint::Late(secs(3600)).to_string().contains("stale by 3600 s"));

    let in_body = kit(scheme::linear()).stale().unwrap().into();
    assert_eq!(hints(&in_body, scheme::linear(), SECRET), [Hint::Late(secs(8 * 3600 + 60))]);
}

#[test]
fn a_stale_time_does_not_hide_another_cause() {
    let old = Delivery::new("{}").signed_at(NOW - 3600);
    assert_eq!(hints(&old, scheme::standard(), OTHER_SECRET), [Hint::AlsoMismatched]);

    let diagnosis = diagnose(&old.body("{}\n"), scheme::standard(), &[SECRET.into()]);
    assert_eq!(diagnosis.refusal().kind(), RefusalKind::Stale);
    assert_eq!(diagnosis.hints(), [Hint::AlsoMismatched, Hint::NewlineAdded]);
}

#[test]
fn milliseconds() {
    let sender = scheme::stripe().timestamp(Field::signature_entry("t="), TimeFormat::Milliseconds);
    let delivery = kit(sender).signed().unwrap().into();
    assert_eq!(hints(&delivery, scheme::stripe(), SECRET), [Hint::Milliseconds]);
}

#[test]
fn a_newline_added_or_removed() {
    for (without, with) in [("{}", "{}\n"), ("{}", "{}\r\n"), ("a\n", "a\n\n"), ("", "\n")] {
        assert_eq!(changed(without, with), [Hint::NewlineAdded], "{with:?}");
        assert_eq!(changed(with, without), [Hint::NewlineRemoved], "{with:?}");
    }
    assert_eq!(changed("{}", "{}\n\n\n"), [Hint::NewlineAdded]);
}

#[test]
fn changed_line_ends() {
    let windows = PRETTY.replace('\n', "\r\n");
    assert_eq!(changed(PRETTY, &windows), [Hint::LineEnds]);
    assert_eq!(changed(&windows, PRETTY), [Hint::LineEnds]);
    assert_eq!(changed(PRETTY, format!("{windows}\r\n")), [Hint::LineEnds]);
    assert_eq!(changed("{}\r\n", "{}\n"), [Hint::LineEnds]);
}

#[test]
fn a_byte_order_mark() {
    assert_eq!(changed("{}", "\u{feff}{}"), [Hint::ByteOrderMark]);
}

#[test]
fn reserialised_json() {
    let spellings = [
        COMPACT,
        PRETTY,
        &PRETTY.replace("  ", "    "),
        &PRETTY.replace("  ", "\t"),
        r#"{"z": 1.50, "a": [true, {}], "s": "\u00e9 </a>, \"b\": \\"}"#,
        r#"{"z":1.50,"a":[true,{}],"s":"\u00e9 <\/a>, \"b\": \\"}"#,
        "{\"z\":1.50,\"a\":[true,{}],\"s\":\"é \\u003c/a\\u003e, \\\"b\\\": \\\\\"}\n",
    ];
    for signed in spellings {
        for arrived in spellings.iter().filter(|arrived| **arrived != signed) {
            assert_eq!(changed(signed, arrived), [Hint::Reserialised], "{signed} as {arrived}");
        }
    }
    assert_eq!(changed(r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#), [Hint::Reserialised]);
    assert_eq!(changed(r#"["\ud83d\ude00"]"#, r#"["😀"]"#), [Hint::Reserialised]);
    assert_eq!(changed(r#"{"a":"b c"}"#, r#"{"a":"bc"}"#), []);
}

#[test]
fn json_as_python_writes_it() {
    let arrived =
        "{\"é\":[2,1e-07],\"a b\":{\"y\":\"\x7f\",\"x\":10000000000000000000000},\"a\":1.50}";
    let by_default = r#"{"\u00e9": [2, 1e-07], "a b": {"y": "\u007f", "x": 10000000000000000000000}, "a": 1.50}"#;
    let with_sorted_keys = r#"{"a": 1.50, "a b": {"x": 10000000000000000000000, "y": "\u007f"}, "\u00e9": [2, 1e-07]}"#;
    assert_eq!(changed(by_default, arrived), [Hint::Reserialised]);
    assert_eq!(changed(arrived, by_default), [Hint::Reserialised]);
    assert_eq!(changed(with_sorted_keys, arrived), [Hint::Reserialised]);
    assert_eq!(changed(with_sorted_keys, by_default), [Hint::Reserialised]);
}

#[test]
fn a_compressed_body() {
    let plain = COMPACT.as_bytes();
    assert_eq!(changed(plain, gzip(plain)), [Hint::Compressed]);
    assert_eq!(
        changed(plain, all_of(ZlibEncoder::new(plain, Compression::fast()))),
        [Hint::Compressed]
    );

    let unknown_encoding = delivery("msg_1").body("?").set("content-encoding", "br");
    assert_eq!(hints(&unknown_encoding, scheme::standard(), SECRET), [Hint::Compressed]);
}

#[test]
fn a_body_that_is_not_as_long_as_it_says() {
    let emptied = delivery("msg_1").set("content-length", "2").body("");
    assert_eq!(emptied.verify().unwrap_err().hint(), Some(Hint::LengthDiffers));
    assert_eq!(hints(&emptied, scheme::standard(), SECRET), [Hint::LengthDiffers]);
}

#[test]
fn the_secret_as_text_instead_of_decoded() {
    for text in [SECRET, &SECRET["whsec_".len()..]] {
        let delivery = signed_with(scheme::standard(), text);
        assert_eq!(hints(&delivery, scheme::standard(), SECRET), [Hint::SecretAsText]);
    }
}

#[test]
fn the_secret_decoded_instead_of_as_text() {
    let key = STANDARD.decode(&SECRET["whsec_".len()..]).unwrap();
    let delivery = signed_with(scheme::stripe(), key.clone());
    assert_eq!(hints(&delivery, scheme::stripe(), SECRET), [Hint::SecretDecoded]);
    assert_eq!(hints(&delivery, scheme::stripe(), const_hex::encode(key)), [Hint::SecretDecoded]);

    let as_bytes = Secret::from_bytes(SECRET);
    let delivery = Delivery::new("{}").signed();
    assert_eq!(hints(&delivery, scheme::standard(), as_bytes), [Hint::SecretDecoded]);
}

#[test]
fn a_hint_about_the_secret_fits_how_the_scheme_reads_it() {
    use scheme::KeyFormat::*;
    let (hex, unprefixed) = ("ab".repeat(16), &SECRET["whsec_".len()..]);
    let cases = [
        (Base64, &*hex, vec![0xab; 16], Hint::SecretEncoding),
        (Hex, &hex, STANDARD.decode(&hex).unwrap(), Hint::SecretEncoding),
        (Base64, SECRET, format!("{SECRET}\n").into(), Hint::SecretAsText),
        (TextOrBase64, SECRET, unprefixed.into(), Hint::SecretPrefix),
        (Base64IfPrefixed, unprefixed, SECRET.into(), Hint::SecretPrefix),
    ];
    for (format, secret, key, hint) in cases {
        let delivery = signed_with(scheme::github(), key);
        assert_eq!(
            hints(&delivery, scheme::github().key_format(format), secret),
            [hint],
            "{format:?}"
        );
    }
}

#[test]
fn a_hint_claims_no_more_than_is_known() {
    let told = |delivery| diagnose(&delivery, scheme::standard(), &[SECRET.into()]).to_string();
    let inflated = Delivery::new(gzip(b"{}")).signed().body("{}").set("content-encoding", "gzip");
    assert!(told(inflated).contains("or its Content-Encoding says so"));
    assert!(told(Delivery::new("{}").signed_at(NOW * 1_000_000)).contains("another unit"));
}

#[test]
fn a_prefix_or_a_newline_on_one_sides_secret() {
    let between = |sender: &str, receiver: Secret| {
        hints(&signed_with(scheme::stripe(), sender), scheme::stripe(), receiver)
    };
    assert_eq!(between("whsec_hunter2", "hunter2".into()), [Hint::SecretPrefix]);
    assert_eq!(between("hunter2", "whsec_hunter2".into()), [Hint::SecretPrefix]);
    assert_eq!(between("hunter2\n", "hunter2".into()), [Hint::SecretNewline]);
    assert_eq!(between("hunter2", Secret::from_bytes("hunter2\n")), [Hint::SecretNewline]);
}

#[test]
fn a_secret_that_has_expired() {
    let secrets = [OTHER_SECRET.into(), Secret::new(SECRET).expires_at(time(NOW - 1))];
    let diagnosis = diagnose(&delivery("msg_1"), scheme::standard(), &secrets);
    assert_eq!(diagnosis.hints(), [Hint::ExpiredSecret]);
}

#[test]
fn an_api_key_in_place_of_the_signing_secret() {
    let delivery: Delivery = kit(scheme::stripe()).signed().unwrap().into();
    let refusal = delivery.verify_as(scheme::stripe(), " sk_test_hunter2\n").unwrap_err();
    assert_eq!(refusal.hint(), Some(Hint::ApiKey));

    let diagnosis = diagnose(&delivery, scheme::stripe(), &["sk_test_hunter2".into()]);
    assert_eq!(diagnosis.hints(), [Hint::ApiKey]);
    assert!(!format!("{diagnosis} {diagnosis:?}").contains("hunter2"));

    let unusable =
        Verifier::new(scheme::openai().key_format(scheme::KeyFormat::Base64), ["sk-proj-1"]);
    assert!(unusable.unwrap_err().to_string().contains("API key"));

    // Some senders do sign with such a key.
    let altered = signed_with(scheme::generic_body(), "sk_test_1");
    let altered = altered.clone().body([altered.0.body(), &b"\n"[..]].concat());
    assert_eq!(hints(&altered, scheme::generic_body(), "sk_test_1"), [Hint::NewlineAdded]);
}

#[test]
fn another_senders_headers_with_its_name() {
    let hint =
        |delivery: &Delivery, receiver| delivery.verify_as(receiver, SECRET).unwrap_err().hint();
    for sender in usable_presets() {
        let name = sender.name().to_owned();
        let receiver = if name == "stripe" { scheme::standard() } else { scheme::stripe() };
        let delivery = Delivery::from(kit(sender).signed().unwrap());
        if signs_in_body(&name) || delivery.0.headers().contains_key("authorization") {
            assert_eq!(hint(&delivery, receiver), None, "{name}");
            continue;
        }
        let Some(Hint::OtherSender(names)) = hint(&delivery, receiver) else {
            panic!("{name} is not recognised");
        };
        let alike: &[&str] = match &*name {
            "discord" | "discord-events" => &["discord", "discord-events"],
            "gitlab-signed" | "openai" | "polar" | "standard" => {
                &["gitlab-signed", "openai", "polar", "standard"]
            }
            "grafana" => &["grafana", "grafana-timestamp"],
            "lemonsqueezy" => &["generic-timestamp", "lemonsqueezy"],
            "meta" => &["github", "meta"],
            _ => &[&name],
        };
        assert_eq!(names, alike, "{name}");
    }

    let github: Delivery = kit(scheme::github()).signed().unwrap().into();
    assert_eq!(hint(&github, scheme::stripe()), Some(Hint::OtherSender(&["github"])));
    let older = |delivery: &Delivery| {
        delivery.clone().set("x-hub-signature", "sha1=0").set("signature", "proxy=::")
    };
    assert_eq!(hint(&older(&github), scheme::stripe()), Some(Hint::OtherSender(&["github"])));
    let meta = older(&kit(scheme::meta()).signed().unwrap().into());
    assert_eq!(hint(&meta, scheme::stripe()), Some(Hint::OtherSender(&["github", "meta"])));
    let bare = github.without("x-github-delivery").without("x-github-event");
    assert!(hint(&bare, scheme::stripe()).unwrap().to_string().ends_with("github or meta"));
    let renamed = Delivery::new("{}").set("shopify-hmac-sha256", "a");
    assert_eq!(hint(&renamed, scheme::stripe()), Some(Hint::OtherSender(&["shopify"])));

    assert_eq!(hint(&Delivery::new("{}"), scheme::stripe()), None);
    assert_eq!(hint(&delivery("msg_1").without("webhook-id"), scheme::standard()), None);
}

#[test]
fn a_sender_that_has_no_secret_set() {
    let unsigned =
        Delivery::from(kit(scheme::github()).signed().unwrap()).without("x-hub-signature-256");
    assert_eq!(hints(&unsigned, scheme::github(), SECRET), [Hint::Unsigned]);
}

#[test]
fn a_different_url() {
    use UrlDifference::*;
    let cases = [
        ("http://hooks.example.com/api/hook?n=1", Protocol),
        ("https://www.hooks.example.com/api/hook?n=1", Www),
        ("https://hooks.example.com/api/hook/?n=1", FinalSlash),
        ("https://hooks.example.com/hook?n=1", PathPrefix),
        ("https://edge.example/v1/api/hook?n=1", Forwarded),
        ("https://hooks.example.com:443/api/hook?n=1", Port),
        ("https://hooks.example.com/api/hook", Query),
    ];
    let seen = |scheme: Scheme, called: &str| {
        let delivery = Delivery::from(kit(scheme).to(called).signed().unwrap()).to("/api/hook?n=1");
        delivery.set("x-forwarded-host", "edge.example, inner").set("x-forwarded-prefix", "/v1")
    };
    for name in ["square", "hubspot"] {
        let sender = || scheme::named(name).unwrap();
        for (called, difference) in cases {
            let found = hints(&seen(sender(), called), preset(name), SECRET);
            assert_eq!(found, [Hint::OtherUrl(difference)], "{name} {called}");
        }
        assert_eq!(hints(&seen(sender(), "https://elsewhere.example/"), preset(name), SECRET), []);
    }
}

#[test]
fn a_url_that_a_proxy_changed() {
    let seen = |called| Delivery::from(kit(scheme::square()).to(called).signed().unwrap()).to("/x");
    let at =
        |origin: &str, delivery| hints(&delivery, scheme::square().public_origin(origin), SECRET);
    assert_eq!(at("http://h:3000", seen("https://h/x")), [Hint::OtherUrl(UrlDifference::Protocol)]);

    let balanced = seen("https://h:4433/x").set("host", "h").set("x-forwarded-port", "4433");
    assert_eq!(at("http://app", balanced), [Hint::OtherUrl(UrlDifference::Forwarded)]);
}

#[cfg(feature = "sha1")]
#[test]
fn a_form_that_lost_its_content_type() {
    let form = Delivery::from(kit(scheme::twilio()).body("a=1&b=2").signed().unwrap());
    let found = hints(&form.without("content-type"), preset("twilio"), SECRET);
    assert_eq!(found, [Hint::UnlabelledForm]);
}

/// Whether the sender's signature can be checked only for a body of its own shape.
fn reads_its_body(name: &str) -> bool {
    signs_in_body(name) || matches!(name, "mandrill" | "mercadopago")
}

#[test]
fn a_plainly_wrong_secret_gets_no_explanation() {
    let bodies = [COMPACT.into(), format!("{PRETTY}\r\n").into_bytes(), gzip(b"{}"), Vec::new()];
    for scheme in presets_with_secrets().filter(|scheme| keys_for(scheme.name()).1 == SECRET) {
        let name = scheme.name().to_owned();
        let with_body = |body: &Vec<u8>| {
            kit(scheme.clone()).body(body.clone()).header("content-length", body.len())
        };
        let others = bodies.iter().filter(|_| !reads_its_body(&name)).map(with_body);
        for delivery in others.chain([kit(scheme.clone())]) {
            let delivery = delivery.signed().unwrap().into();
            let diagnosis = diagnose(&delivery, preset(&name), &[OTHER_SECRET.into()]);
            assert_eq!(diagnosis.to_string(), "the webhook signature does not match", "{name}");
        }
    }
}

#[test]
fn a_tampered_body_gets_no_explanation_under_any_kind_of_key() {
    for scheme in presets_with_secrets() {
        let name = scheme.name().to_owned();
        let delivery = match &*name {
            "mandrill" => Delivery::from(kit(scheme).body("a=1").signed().unwrap()).body("a=2"),
            name if reads_its_body(name) => kit(scheme).tampered().unwrap().into(),
            _ => Delivery::from(kit(scheme).body("[{},1]").tampered().unwrap()).body("[{},2]"),
        };
        assert_eq!(hints(&delivery, preset(&name), keys_for(&name).1), [], "{name}");
    }
}

#[test]
fn the_search_stops_at_its_bounds() {
    let delivery = Delivery::new(vec![0; 2000]).signed();
    let bomb = delivery.clone().body(all_of(ZlibEncoder::new(&[0; 2000][..], Compression::fast())));
    let within = |limit, delivery| hints(delivery, scheme::standard().body_limit(limit), SECRET);
    assert_eq!((within(2000, &bomb), within(1999, &bomb)), (vec![Hint::Compressed], vec![]));

    let ended = delivery.body([&[0; 2000][..], b"\n"].concat());
    assert_eq!((within(2001, &ended), within(2000, &ended)), (vec![Hint::NewlineAdded], vec![]));

    let nested = |depth| ["[".repeat(depth), "]".repeat(depth)].concat();
    assert_eq!(changed(nested(100), format!(" {}", nested(100))), [Hint::Reserialised]);
    assert_eq!(changed(nested(100_000), format!(" {}", nested(100_000))), []);
}

#[test]
fn mangled_bodies_are_never_explained_under_a_wrong_secret() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut body = PRETTY.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let (from, to) = (random.usize(..body.len()), random.usize(..body.len()));
            body[to] = body[from];
        }
        let delivery = Delivery::new(body).signed();
        assert_eq!(hints(&delivery, scheme::standard(), OTHER_SECRET), [], "seed {seed}");
    }
}

#[test]
fn a_body_in_base64_from_a_gateways_log() {
    let encoded = STANDARD.encode(PRETTY);
    let (first, second) = encoded.split_at(76);
    let logged = [
        format!("{encoded}\n"),
        format!("\"{encoded}\""),
        format!("{first}\r\n{second}"),
        base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(PRETTY),
        STANDARD.encode(gzip(PRETTY.as_bytes())),
    ];
    for arrived in logged {
        assert_eq!(changed(PRETTY, &arrived), [Hint::Base64Body], "{arrived}");
    }
    assert_eq!(changed(COMPACT, encoded), []);
}

#[test]
fn a_query_that_a_proxy_sorted() {
    let sorted = |query: &str, secret: &str| {
        let mut parameters = Vec::from_iter(query.split('&'));
        parameters.sort_unstable();
        let signed = Delivery::new("{}").to(&format!("/hook?{query}")).signed_for("square");
        hints(&signed.to(&format!("/hook?{}", parameters.join("&"))), preset("square"), secret)
    };
    for query in ["b=1&a=2", "f=1&b=2&d=3&a=4&e=5&c=6"] {
        assert_eq!(sorted(query, SECRET), [Hint::OtherUrl(UrlDifference::QueryOrder)]);
        assert_eq!(sorted(query, OTHER_SECRET), []);
    }
    assert_eq!(sorted("g=0&f=1&b=2&d=3&a=4&e=5&c=6", SECRET), [Hint::SortedQuery]);
}

#[test]
fn json_in_a_senders_own_style_that_was_parsed_and_written_again() {
    let arrived = r#"[{"a":"é <b> @/&'=+%"},{"b":[1,2]}]"#;
    let with_text = |text| format!(r#"[{{"a":"{text}"}},{{"b":[1,2]}}]"#);
    let styles = [
        ("Shopify", with_text(r"é \u003cb\u003e @\/\u0026'=+%")),
        ("Meta", with_text(r"\u00e9 \u003Cb> \u0040\/&'=+\u0025")),
        ("PHP", with_text(r"é <b> @\/&'=+%")),
        ("Gson", with_text(r"é \u003cb\u003e @/\u0026\u0027\u003d+%")),
        (".NET", with_text(r"\u00E9 \u003Cb\u003E @/\u0026\u0027=\u002B%")),
        ("SendGrid", format!("{}\r\n", arrived.replace("},{", "},\r\n{"))),
    ];
    for (style, signed) in styles {
        assert_eq!(changed(signed, arrived), [Hint::Reserialised], "{style}");
    }
    assert_eq!(changed(format!("{COMPACT}\r\n"), PRETTY), [Hint::Reserialised]);
    assert_eq!(changed(PRETTY.replace('\n', "\r\n"), COMPACT), [Hint::Reserialised]);
}
