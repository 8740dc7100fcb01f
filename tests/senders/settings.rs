//! What ties a delivery to its receiver must be given, and must be able to be right.

use tower_webhook::{
    Secret, Tenant, Tenants, Verifier, WebhookLayer,
    scheme::{self, Documents, Scheme, Setting, Setting::*},
    testing::{self, ORIGIN},
};

use crate::signing::*;

const REQUIRED: [(&str, &[(Setting, &str)]); 7] = [
    (
        "app-store",
        &[(BundleId, "com.example.app"), (Environment, "Production"), (AppAppleId, "12")],
    ),
    ("paypal", &[(WebhookId, WEBHOOK_ID)]),
    ("plaid", &[(Environment, "sandbox")]),
    ("pubsub", &[(Audience, AUDIENCE), (ServiceAccount, ACCOUNT)]),
    ("rfc9421", &[(Keyid, "key"), (Alg, "ed25519")]),
    ("sns", &[(TopicArns, TOPIC)]),
    ("wise", &[(SubscriptionIds, "01234567-89ab")]),
];

fn with<'a>(name: &str, settings: impl IntoIterator<Item = &'a (Setting, &'a str)>) -> Scheme {
    let scheme = scheme::named(name).unwrap().public_origin(ORIGIN).fetcher(Documents::new());
    settings.into_iter().fold(scheme, |scheme, (setting, value)| scheme.setting(*setting, value))
}

/// The error, which a verifier and a layer must agree on.
fn error(scheme: Scheme) -> Option<String> {
    let secret = scheme.uses_secrets().then(|| Secret::from(testing::secret(&scheme)));
    let of_layer = WebhookLayer::builder(scheme.clone()).secrets(secret.clone()).build().err();
    let error = Verifier::new(scheme, secret).err().map(|error| error.to_string());
    assert_eq!(of_layer.map(|error| error.to_string()), error);
    error
}

#[test]
fn each_required_setting_is_named_when_it_is_missing() {
    let asking = scheme::all().filter(|scheme| !scheme.required_settings().is_empty());
    let mut asking = Vec::from_iter(asking.map(|scheme| scheme.name().to_owned()));
    asking.sort();
    assert_eq!(asking, REQUIRED.map(|(name, _)| name));
    for (name, settings) in REQUIRED {
        assert_eq!(error(with(name, settings)), None, "{name}");
        for (missing, _) in settings {
            let others = settings.iter().filter(|(setting, _)| setting != missing);
            let error = error(with(name, others)).unwrap();
            assert!(error.contains(&format!("needs the setting {missing}")), "{error}");
        }
    }
    assert_eq!(error(with("app-store", &[(BundleId, "a.b"), (Environment, "sandbox")])), None);
}

#[test]
fn a_setting_that_cannot_be_right_is_an_error_that_says_what_to_give() {
    let cases: [(_, &[_], _); 10] = [
        ("paypal", &[(WebhookId, "WEBHOOK_ID")], "PayPal's dashboard"),
        ("paypal", &[(WebhookId, " ")], "give a value"),
        ("paypal", &[(WebhookId, "A1"), (WebhookId, "B2")], "two values"),
        ("sns", &[(TopicArns, "orders")], "a topic's ARN"),
        ("sns", &[(TopicArns, "arn:aws:sns:example.com/:1:orders")], "a topic's ARN"),
        ("pubsub", &[(ServiceAccount, "push\x1b[2J")], "email address"),
        ("plaid", &[(Environment, "example.com/")], "production or sandbox"),
        ("rfc9421", &[(Alg, "none")], "ed25519"),
        ("wise", &[(SubscriptionIds, "a,b")], "repeat the setting"),
        ("stripe", &[(WebhookId, WEBHOOK_ID)], "takes no setting webhook_id"),
    ];
    for (name, settings, advice) in cases {
        let error = error(with(name, settings)).unwrap();
        assert!(error.contains(advice) && !error.contains(char::is_control), "{error}");
    }
}

#[test]
fn what_a_scheme_would_ignore_is_an_error() {
    let paypal = || with("paypal", &[(WebhookId, WEBHOOK_ID)]);
    let tenants = Tenants::by_header("x-shop", async |_| Ok::<Option<Tenant>, String>(None));
    let plaid = with("plaid", &[(Environment, "sandbox")]);
    for (builder, expected) in [
        (WebhookLayer::builder(paypal()).secret("a secret"), "takes no secret"),
        (WebhookLayer::builder(paypal()).tenants(tenants), "has no secrets"),
        (WebhookLayer::builder(paypal().root_certificates("none")), "neither PEM nor DER"),
        (WebhookLayer::builder(paypal()).on_secret(async |_| true), "delivers no secret"),
        (WebhookLayer::builder(plaid).secret("a secret"), "client_id"),
        (testing::builder(scheme::stripe().root_certificates(crate::keys::ROOT)), "takes no root"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
