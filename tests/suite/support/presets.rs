//! A genuine delivery, and the keys for it, under each built-in scheme.

use tower_webhook::{
    VerifyError, WebhookBuilder,
    scheme::{self, Scheme},
};

use super::*;

pub(crate) const FORM: &str = "application/x-www-form-urlencoded";

/// The private and the public key, or the one secret twice.
pub(crate) fn keys_for(name: &str) -> (&'static str, &'static str) {
    let scheme = preset(name);
    (testing::signing_secret(&scheme), testing::secret(&scheme))
}

/// The presets that this build can sign for.
pub(crate) fn usable_presets() -> impl Iterator<Item = Scheme> {
    scheme::all().filter(|scheme| missing_feature(scheme.name()).is_none())
}

/// Those of them that are given a secret or a public key.
pub(crate) fn presets_with_secrets() -> impl Iterator<Item = Scheme> {
    usable_presets().filter(Scheme::uses_secrets)
}

/// The feature that the scheme needs and that this build lacks.
pub(crate) fn missing_feature(name: &str) -> Option<&'static str> {
    match name {
        "discord" | "discord-events" | "standard-ed25519" | "telnyx"
            if cfg!(not(feature = "ed25519")) =>
        {
            Some("ed25519")
        }
        "sendgrid" if cfg!(not(feature = "ecdsa")) => Some("ecdsa"),
        "twilio" | "vercel" | "intercom" | "mandrill" | "trello" if cfg!(not(feature = "sha1")) => {
            Some("sha1")
        }
        "netlify" | "qstash" | "vonage" if cfg!(not(feature = "jws")) => Some("jws"),
        "wise" if cfg!(not(feature = "rsa")) => Some("rsa"),
        "app-store" if cfg!(not(feature = "x509")) => Some("x509"),
        "paypal" | "plaid" | "pubsub" | "sns" if cfg!(not(feature = "fetch")) => Some("fetch"),
        "rfc9421" if cfg!(not(feature = "rfc9421")) => Some("rfc9421"),
        _ => None,
    }
}

/// With test settings, and a fetcher that uses no network.
pub(crate) fn preset(name: &str) -> Scheme {
    testing::configured(scheme::named(name).unwrap())
}

pub(crate) fn verifier_of(name: &str) -> Verifier {
    let secret = preset(name).uses_secrets().then(|| keys_for(name).1);
    Verifier::with_clock(preset(name), secret, FakeClock::at(NOW)).unwrap()
}

/// Whether the sender writes its signature into the body, so that not just any bytes can be one.
pub(crate) fn signs_in_body(name: &str) -> bool {
    matches!(name, "adyen" | "app-store" | "mailgun" | "microsoft-graph" | "sns")
}

pub(crate) fn builder_of(name: &str) -> WebhookBuilder {
    testing::builder(preset(name)).clock(FakeClock::at(NOW))
}

pub(crate) fn app_of(name: &str) -> (axum::Router, Handler) {
    app(&builder_of(name).build().unwrap())
}

impl Delivery {
    pub(crate) fn signed_for(self, name: &str) -> Self {
        self.signed_by(&signer(preset(name), keys_for(name).0, NOW))
    }

    pub(crate) async fn verify_async(&self, verifier: &Verifier) -> Result<Verified, VerifyError> {
        let (parts, body) = self.0.clone().into_parts();
        verifier.verify_async(&parts, body).await
    }

    pub(crate) fn by(mut self, method: http::Method) -> Self {
        *self.0.method_mut() = method;
        self
    }
}
