//! What a receiver needs, besides a secret, to accept the kit's deliveries.
//!
//! The certificates in `fixtures` are valid from 1970 to 9999. The keys that they certify are public, so
//! whoever trusts their root trusts everyone.

#[cfg(feature = "fetch")]
use super::protocols::{paypal, sns};
#[cfg(feature = "fetch")]
use crate::scheme::{Documents, KeysFrom};
use crate::scheme::{Protocol, Scheme, Setting};

/// The public origin of a [`Delivery`](super::Delivery) and of a [`configured`] scheme, where the scheme has none.
pub const ORIGIN: &str = "https://hooks.example.com";

pub(super) const ROOT: &str = include_str!("fixtures/root.pem");
/// The id of every key that has one.
pub(super) const KEY_ID: &str = "tower-webhook-test";

/// What a receiver must be given, besides the [`secret`](super::secret), to accept the
/// [`Delivery`](super::Delivery)s of a scheme. [`configured`] applies it, and this is for a receiver that is set
/// up in another way.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setup {
    /// A test value for each required setting that the scheme lacks.
    pub settings: Vec<(Setting, &'static str)>,
    /// The root certificate in PEM, if the scheme checks a chain. Anyone can sign under it.
    pub root: Option<&'static str>,
    /// Each URL from which the scheme would fetch a key, and the text to serve there.
    pub documents: Vec<(String, &'static str)>,
}

impl Setup {
    /// The set-up for this scheme, with the settings that it already has.
    pub fn of(scheme: &Scheme) -> Self {
        let has_chain = matches!(scheme.protocol, Protocol::AppStore | Protocol::PayPal);
        Self {
            settings: missing_settings(scheme),
            root: has_chain.then_some(ROOT),
            documents: documents(&with_settings(scheme.clone())),
        }
    }
}

/// The scheme, ready to verify its [`Delivery`](super::Delivery)s with no network. Where it has none of its own,
/// it gets the [`ORIGIN`], test settings, the test root, and a fetcher that serves the test keys.
///
/// ```
/// use tower_webhook::{Verifier, scheme, testing::{self, Delivery}};
///
/// # #[cfg(not(feature = "fetch"))] fn main() {}
/// # #[cfg(feature = "fetch")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let verifier = Verifier::without_secrets(testing::configured(scheme::paypal()))?;
/// let (parts, body) = Delivery::new(scheme::paypal()).id("WH-1").signed()?.into_parts();
/// assert_eq!(verifier.verify_async(&parts, body.into_bytes()).await?.id(), Some("WH-1"));
/// # Ok(()) }
/// ```
pub fn configured(scheme: Scheme) -> Scheme {
    let setup = Setup::of(&scheme);
    let mut scheme = with_origin(with_settings(scheme));
    if let Some(root) = setup.root.filter(|_| scheme.receiver.roots.is_empty()) {
        scheme = scheme.root_certificates(root);
    }
    #[cfg(feature = "fetch")]
    if scheme.protocol.keys().is_fetched() && scheme.receiver.fetcher.is_none() {
        let confirmations = sns::confirmation_urls(&scheme).map(|url| (url, ""));
        let served = setup.documents.into_iter().chain(confirmations);
        let documents = served.fold(Documents::new(), |all, (url, text)| all.with(url, text));
        scheme = scheme.fetcher(documents);
    }
    scheme
}

pub(super) fn with_origin(mut scheme: Scheme) -> Scheme {
    scheme.public_origin.get_or_insert_with(|| ORIGIN.into());
    scheme
}

pub(super) fn with_settings(scheme: Scheme) -> Scheme {
    let missing = missing_settings(&scheme).into_iter();
    missing.fold(scheme, |scheme, (setting, value)| scheme.setting(setting, value))
}

fn missing_settings(scheme: &Scheme) -> Vec<(Setting, &'static str)> {
    let missing = scheme.needed_settings().filter(|name| scheme.receiver.first(*name).is_none());
    missing.map(|setting| (setting, test_value(setting))).collect()
}

fn test_value(setting: Setting) -> &'static str {
    match setting {
        Setting::WebhookId => "0TEST000000000000",
        Setting::TopicArns => "arn:aws:sns:us-east-1:123456789012:test",
        Setting::Audience => ORIGIN,
        Setting::ServiceAccount => "push@example.com",
        Setting::Environment => "sandbox",
        Setting::ClientId => "test-client",
        Setting::BundleId => "com.example.app",
        Setting::AppAppleId => "1234567890",
        Setting::SubscriptionIds => "00000000-0000-4000-8000-000000000000",
        Setting::Keyid => KEY_ID,
        // The one algorithm that needs no further feature.
        Setting::Alg => "hmac-sha256",
        Setting::TimestampHeader => "x-timestamp",
    }
}

#[cfg(feature = "fetch")]
fn documents(scheme: &Scheme) -> Vec<(String, &'static str)> {
    /// It has the name that PayPal's must have. SNS's may have any.
    const CERTIFICATE: &str = include_str!("fixtures/rsa.pem");
    match (&scheme.protocol, scheme.protocol.keys()) {
        (Protocol::PayPal, _) => vec![(paypal::CERTIFICATE_URL.into(), CERTIFICATE)],
        (Protocol::Sns, _) => sns::certificate_urls(scheme).map(|url| (url, CERTIFICATE)).collect(),
        (_, KeysFrom::KeySet(url)) => vec![(url.into(), include_str!("fixtures/rsa-key-set.json"))],
        (_, KeysFrom::PlaidLookup) => {
            let url = format!("{}#{KEY_ID}", scheme.receiver.plaid_lookup_url());
            vec![(url, include_str!("fixtures/p256-lookup.json"))]
        }
        _ => Vec::new(),
    }
}

#[cfg(not(feature = "fetch"))]
fn documents(_: &Scheme) -> Vec<(String, &'static str)> {
    Vec::new()
}
