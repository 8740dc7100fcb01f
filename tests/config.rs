//! Schemes that are read from configuration.

use std::time::{Duration, SystemTime};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{Method, Request, StatusCode, Uri};
use serde_json::{Value, json};
use tower_webhook::{
    Verifier,
    scheme::{
        self, Algorithm, Encoding, Field, Handshake, KeyFormat, Part, Reply, Scheme, Setting,
        UrlForm,
    },
};

const STRIPE: &str = r#"
    name = "described"
    signature_header = "Stripe-Signature"
    signatures = [{ algorithm = "hmac_sha256", prefix = "v1=", encoding = "hex" }]
    timestamp = { field = { signature_entry = "t=" }, format = "seconds" }
    signs = ["timestamp", { text = "." }, "body"]
    id = { json = "id" }
"#;

const SQUARE: &str = r#"{
    "name": "described",
    "signature_header": "x-square-hmacsha256-signature",
    "signatures": [{ "algorithm": "hmac_sha256", "encoding": "base64" }],
    "signs": [{ "url": "exact" }, "json_body"],
    "id": { "json": "event_id" }
}"#;

fn from_toml(text: &str) -> Scheme {
    toml::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn assert_same(read: Scheme, built: Scheme) {
    assert_eq!(format!("{read:#?}"), format!("{built:#?}"));
}

#[test]
fn a_described_scheme_gives_a_presets_vectors_their_verdicts_and_ids() {
    let described = [
        (from_toml(STRIPE), include_str!("vectors/stripe.jsonl")),
        (serde_json::from_str(SQUARE).unwrap(), include_str!("vectors/square.jsonl")),
    ];
    for (scheme, lines) in described {
        for line in lines.lines() {
            let vector: Value = serde_json::from_str(line).unwrap();
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            let list = |name: &str| vector[name].as_array().unwrap().iter();
            let url: Uri = text(&vector["url"]).parse().unwrap();
            let origin = format!("{}://{}", url.scheme().unwrap(), url.authority().unwrap());
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(vector["now"].as_u64().unwrap());
            let scheme = scheme.clone().public_origin(origin);
            let verifier =
                Verifier::with_clock(scheme, list("secrets").map(text), move || now).unwrap();

            let request = list("headers").fold(Request::post(url), |it, header| {
                it.header(text(&header[0]), text(&header[1]))
            });
            let body = STANDARD.decode(text(&vector["body_base64"])).unwrap();
            let verified = verifier.verify(&request.body(()).unwrap().into_parts().0, body).ok();
            assert_eq!(verified.is_some(), vector["expect"] == "accept", "{line}");
            assert_eq!(verified.as_ref().and_then(|it| it.id()), vector["id"].as_str(), "{line}");
        }
    }
}

#[test]
fn every_preset_is_read_by_its_name() {
    for preset in scheme::all() {
        let by_function = json!({ "preset": preset.name().replace('-', "_") });
        assert_same(serde_json::from_value(by_function).unwrap(), preset.clone());
        assert_same(serde_json::from_value(json!(preset.name())).unwrap(), preset);
    }
}

#[test]
fn a_preset_takes_settings_and_overrides() {
    assert_same(
        from_toml(
            "preset = 'app-store'\nretention = '9d'\nroot_certificates = 'PEM'\nsettings.app_apple_id = 12",
        ),
        scheme::app_store()
            .retention(Duration::from_secs(9 * 86_400))
            .root_certificates("PEM")
            .setting(Setting::AppAppleId, "12"),
    );
    assert_same(
        from_toml("preset = 'wise'\nreply_matters = true\nsettings.subscription_ids = ['a', 'b']"),
        scheme::wise()
            .reply_matters()
            .setting(Setting::SubscriptionIds, "a")
            .setting(Setting::SubscriptionIds, "b"),
    );
    assert_same(
        from_toml(
            "preset = 'stripe'\ntolerance = '10m'\nsuccess = 202\nreply_matters_unless = [{ form = 'a' }]",
        ),
        scheme::stripe()
            .tolerance(Duration::from_secs(600))
            .success(StatusCode::ACCEPTED)
            .reply_matters_unless([Field::form("a")]),
    );
}

#[test]
fn each_key_does_what_its_method_does() {
    let read = from_toml(
        r#"
        name = "acme"
        signature_header = "a-sig"
        signatures = [{ algorithm = "hmac_sha512", encoding = "base64_url" }]
        separator = ","
        more_signature_headers = "a-sig-"
        also_prefixed = [{ from = "a-", to = "b-" }]
        key_format = "base64_if_prefixed"
        signs = ["method", { url = { unescaped = ":/" } }, { sorted_form = "digest" }]
        ambiguous_id = { form = "id" }
        unique_bodies = true
        event_type = [{ header = "a-type" }, { json_key_beside = "id" }]
        action = { json = "action", other_than = "none" }
        methods = ["post", "PUT"]
        required_success = 204
        fails_with_5xx = true
        no_retry_after = true
        never_retries = true
        empty_refusals = true
        reply_matters = false
        reply_matters_with = [{ json = "ask", equal_to = "yes" }]
        reply_calls_with = "call"
        names_receiver_in = [{ field = { json = "to" }, setting = "audience" }]
        public_origin = "https://example.com"
        stripped_prefix = "/api"
        body_limit = 1000
        handshakes = [
            { head = true },
            { signed = { empty_json_list = "events" }, unless = { json = "id" }, reply = { json = "{}" } },
            { signed = { json = "c" }, reply.proof = { challenge.json = "c", echo_as = "e", proof_as = "p" } },
            { unsigned = { header = "c" }, by = "GET", reply.echo_as = { key = "k", challenge.header = "c" } },
            { with_token = { mark.query = "m", token.query = "t" }, reply.echo.query = "c" },
            { delivers_secret = { header = "s" }, reply.echo_header.header = "s" },
        ]
        "#,
    );
    let (header, json, query) = (Field::header, Field::json, Field::query);
    let built = Scheme::new("acme", "a-sig")
        .signature(Algorithm::HmacSha512, "", Encoding::Base64Url)
        .separator(',')
        .more_signature_headers("a-sig-")
        .also_prefixed("a-", "b-")
        .key_format(KeyFormat::Base64IfPrefixed)
        .signs([Part::Method, Part::Url(UrlForm::Unescaped(":/")), Part::SortedForm("digest")])
        .ambiguous_id(Field::form("id"))
        .unique_bodies()
        .event_type([header("a-type"), Field::json_key_beside("id")])
        .action(json("action").other_than("none"))
        .methods([Method::POST, Method::PUT])
        .required_success(StatusCode::NO_CONTENT)
        .fails_with_5xx()
        .no_retry_after()
        .never_retries()
        .empty_refusals()
        .reply_matters_with([json("ask").equal_to("yes")])
        .reply_calls_with("call")
        .names_receiver_in(json("to"), Setting::Audience)
        .public_origin("https://example.com")
        .stripped_prefix("/api")
        .body_limit(1000)
        .handshake(Handshake::head())
        .handshake(
            Handshake::signed(Field::empty_json_list("events"), Reply::Json("{}"))
                .unless(json("id")),
        )
        .handshake(Handshake::signed(
            json("c"),
            Reply::Proof { challenge: json("c"), echo_as: "e", proof_as: "p" },
        ))
        .handshake(
            Handshake::unsigned(header("c"), Reply::EchoAs("k", header("c"))).by(Method::GET),
        )
        .handshake(Handshake::with_token(query("m"), query("t"), Reply::Echo(query("c"))))
        .handshake(Handshake::delivers_secret(header("s"), Reply::EchoHeader(header("s"))));
    assert_same(read, built);
}

#[test]
fn an_unsafe_or_mistaken_description_is_refused_with_its_cause() {
    let stripe = |from, to| STRIPE.replace(from, to);
    let preset = |line| format!("preset = 'github'\n{line}");
    let cases = [
        (stripe(r#", "body""#, ""), "leaves out the body"),
        (stripe(r#""timestamp", "#, ""), "timestamp is not in the signed content"),
        (stripe(r#"json = "id""#, r#"json = "$.id""#), "a JSON path must be"),
        (stripe("hmac_sha256", "none"), "unknown variant `none`"),
        (stripe("prefix", "prefx"), "unknown field `prefx`"),
        (stripe("format", "unit"), "unknown field `unit`"),
        (stripe("json =", "path ="), "unknown field `path`"),
        (stripe("json =", "header = 'a', json ="), "exactly one place"),
        (stripe("name =", "# name ="), "needs a `preset`"),
        (stripe("name =", "preset ="), "has its own"),
        ("preset = 'strip'".into(), "there is no preset"),
        ("preset = 'sns'\nsigns = ['id']".into(), "its way of signing is fixed"),
        (preset("tolerence = '5m'"), "unknown field `tolerence`"),
        (preset("tolerance = '5h'"), "signs no time"),
        (preset("never_retries = false"), "cannot be turned off"),
        (preset("id.json = 'a'\nambiguous_id.json = 'a'"), "only one of"),
        (preset("settings.webhook = 'a'"), "a setting is one of"),
        (preset("settings.audience = 1.5"), "a setting's value is"),
        (preset("success = 500"), "not 2xx"),
        (preset("handshakes = [{ head = true, by = 'POST' }]"), "takes no `reply` or `by`"),
        (preset("handshakes = [{ reply = 'empty' }]"), "exactly one of"),
        (preset("handshakes = [{ unsigned.json = 'ping' }]"), "an unsigned handshake must be"),
    ];
    for (text, cause) in cases {
        let error = toml::from_str::<Scheme>(&text).expect_err(&text);
        assert!(error.message().contains(cause), "{text}: {error}");
    }
    let error = Verifier::new(from_toml("preset = 'sns'"), [""; 0]).unwrap_err().to_string();
    assert!(error.contains("topic_arns") || !cfg!(feature = "fetch"), "{error}");
}
