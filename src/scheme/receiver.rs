//! What a scheme must be told about the receiver.
//!
//! Where one key of the vendor's signs for all its customers, a good signature shows only that the vendor
//! sent something to someone. These settings tie a delivery to this receiver, so they are required.

use std::{borrow::Cow, fmt, str::FromStr};

use super::{Algorithm, Encoding, Field, KeyFormat, Place, Protocol, Scheme, SignatureFormat};
use crate::{
    error::ConfigError,
    util::text::{printable, trim_quotes},
};

/// A fact about the receiver, for [`Scheme::setting`]. Each preset's documentation names those that it takes.
///
/// It prints and parses as its name in snake case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Setting {
    /// The id of the webhook, from PayPal's dashboard.
    WebhookId,
    /// The ARN of an SNS topic. Give it once for each topic.
    TopicArns,
    /// The audience of a Pub/Sub subscription's tokens, which is by default its push URL.
    Audience,
    /// The email address of the service account that a Pub/Sub subscription pushes as.
    ServiceAccount,
    /// `production` or `sandbox`.
    Environment,
    /// Plaid's client id.
    ClientId,
    /// The app's bundle id.
    BundleId,
    /// The app's Apple ID, a number.
    AppAppleId,
    /// The id of a Wise subscription. Give it once for each.
    SubscriptionIds,
    /// The `keyid` of an RFC 9421 signature.
    Keyid,
    /// Its algorithm: `ed25519`, `hmac-sha256`, `ecdsa-p256-sha256`, `rsa-v1_5-sha256` or `rsa-pss-sha512`.
    Alg,
    /// The name of the header with the time.
    TimestampHeader,
}

/// What the user has said of the receiver, and what the scheme asks for.
#[derive(Debug, Clone, Default)]
pub(crate) struct Receiver {
    pub(crate) required: Vec<Setting>,
    pub(crate) optional: Vec<Setting>,
    values: Vec<(Setting, String)>,
    /// Signed fields that must equal a setting.
    pub(crate) bound: Vec<(Field, Setting)>,
    /// Certificates in PEM or DER, which replace the sender's own roots.
    pub(crate) roots: Vec<Vec<u8>>,
    #[cfg(feature = "fetch")]
    pub(crate) fetcher: Option<super::ErasedFetcher>,
}

const NAMES: [(Setting, &str); 12] = [
    (Setting::WebhookId, "webhook_id"),
    (Setting::TopicArns, "topic_arns"),
    (Setting::Audience, "audience"),
    (Setting::ServiceAccount, "service_account"),
    (Setting::Environment, "environment"),
    (Setting::ClientId, "client_id"),
    (Setting::BundleId, "bundle_id"),
    (Setting::AppAppleId, "app_apple_id"),
    (Setting::SubscriptionIds, "subscription_ids"),
    (Setting::Keyid, "keyid"),
    (Setting::Alg, "alg"),
    (Setting::TimestampHeader, "timestamp_header"),
];

/// RFC 9421's names of algorithms, and how a key for each is written.
const HTTP_ALGORITHMS: [(&str, Algorithm, KeyFormat); 5] = [
    ("ed25519", Algorithm::Ed25519, KeyFormat::Pem),
    ("hmac-sha256", Algorithm::HmacSha256, KeyFormat::Base64),
    ("ecdsa-p256-sha256", Algorithm::EcdsaP256Raw, KeyFormat::Pem),
    ("rsa-v1_5-sha256", Algorithm::RsaSha256, KeyFormat::Pem),
    ("rsa-pss-sha512", Algorithm::RsaPssSha512, KeyFormat::Pem),
];

pub(crate) const PRODUCTION: &str = "production";

impl Scheme {
    /// Tells the scheme a fact about the receiver. A list takes one call for each of its values.
    ///
    /// Building a verifier or a layer fails if a required setting is missing, or the scheme takes no such one.
    pub fn setting(mut self, setting: Setting, value: impl AsRef<str>) -> Self {
        let (value, _) = trim_quotes(value.as_ref());
        let ignores_case = matches!(setting, Setting::Environment | Setting::Alg);
        let value = if ignores_case { value.to_ascii_lowercase() } else { value.into() };
        self.receiver.values.push((setting, value));
        self
    }

    /// The settings without which it cannot be used.
    pub fn required_settings(&self) -> &[Setting] {
        &self.receiver.required
    }

    /// The further settings that it takes. The preset's documentation says when it needs them.
    pub fn optional_settings(&self) -> &[Setting] {
        &self.receiver.optional
    }

    /// Requires `setting`, and refuses a delivery unless this field of its body has one of the setting's values.
    pub fn names_receiver_in(mut self, field: Field, setting: Setting) -> Self {
        self.receiver.bound.push((field, setting));
        self.requires([setting])
    }

    /// Trusts the certificates in this PEM or DER text in place of the sender's own roots. Calls add up.
    pub fn root_certificates(mut self, certificates: impl Into<Vec<u8>>) -> Self {
        self.receiver.roots.push(certificates.into());
        self
    }

    pub(super) fn requires(mut self, settings: impl IntoIterator<Item = Setting>) -> Self {
        self.receiver.required.extend(settings);
        self
    }

    pub(super) fn takes(mut self, setting: Setting) -> Self {
        self.receiver.optional.push(setting);
        self
    }

    /// Applies the settings that change how the scheme signs.
    pub(crate) fn settled(mut self) -> Self {
        if let Some((name, (place, _))) =
            self.receiver.first(Setting::TimestampHeader).zip(self.timestamp.as_mut())
        {
            *place = Place::Header(name.to_owned().into());
        }
        let alg = self.receiver.first(Setting::Alg);
        if let Some(&(_, algorithm, key_format)) =
            HTTP_ALGORITHMS.iter().find(|(name, ..)| Some(*name) == alg)
        {
            self.signatures = vec![SignatureFormat {
                algorithm,
                prefix: Cow::Borrowed(""),
                encoding: Encoding::Base64,
            }];
            self.key_format = key_format;
        }
        self
    }

    /// The required settings, and any that their values call for.
    pub(crate) fn needed_settings(&self) -> impl Iterator<Item = Setting> {
        let is_live_app = matches!(self.protocol, Protocol::AppStore)
            && self.receiver.first(Setting::Environment) == Some(PRODUCTION);
        self.receiver.required.iter().copied().chain(is_live_app.then_some(Setting::AppAppleId))
    }

    /// Checks that the receiver's settings are all there, and that each can be right.
    pub(crate) fn check_settings(&self) -> Result<(), ConfigError> {
        let (Receiver { required, optional, values, roots, .. }, name) =
            (&self.receiver, &self.name);
        let fail =
            |problem: String| Err(ConfigError::setting(format!("the scheme {name:?} {problem}")));
        for (setting, value) in values {
            if !required.contains(setting) && !optional.contains(setting) {
                return fail(format!("takes no setting {setting}"));
            }
            if !setting.is_list() && self.receiver.first(*setting) != Some(value) {
                return fail(format!("was given two values of the setting {setting}"));
            }
            if let Some(expected) = setting.expected_instead_of(value) {
                return fail(format!(
                    "cannot use \"{}\" as its setting {setting}: give {expected}",
                    printable(value, 128)
                ));
            }
        }
        let mut needed = self.needed_settings();
        if let Some(missing) = needed.find(|setting| self.receiver.first(*setting).is_none()) {
            return fail(format!(
                "needs the setting {missing}, without which it cannot tell your deliveries from others'"
            ));
        }
        if !roots.is_empty() && !matches!(self.protocol, Protocol::AppStore | Protocol::PayPal) {
            return fail("checks no chain of certificates, so it takes no root".into());
        }
        Ok(())
    }
}

impl Receiver {
    pub(crate) fn first(&self, setting: Setting) -> Option<&str> {
        self.values.iter().find(|(own, _)| *own == setting).map(|(_, value)| &**value)
    }

    #[cfg(all(feature = "fetch", feature = "testing"))]
    pub(crate) fn all(&self, setting: Setting) -> impl Iterator<Item = &str> {
        self.values.iter().filter(move |(own, _)| *own == setting).map(|(_, value)| &**value)
    }

    #[cfg(feature = "fetch")]
    pub(crate) fn plaid_lookup_url(&self) -> String {
        let environment = self.first(Setting::Environment).unwrap_or_default();
        format!("https://{environment}.plaid.com/webhook_verification_key/get")
    }

    pub(crate) fn has(&self, setting: Setting, value: &str) -> bool {
        self.values.iter().any(|(own, known)| *own == setting && known == value)
    }
}

impl Setting {
    pub(crate) fn name(self) -> &'static str {
        NAMES.iter().find(|(setting, _)| *setting == self).map_or("", |(_, name)| name)
    }

    fn is_list(self) -> bool {
        matches!(
            self,
            Self::TopicArns | Self::SubscriptionIds | Self::Audience | Self::ServiceAccount
        )
    }

    /// What a value should be, if this one cannot be right.
    fn expected_instead_of(self, value: &str) -> Option<&'static str> {
        let only = |is_allowed: fn(&u8) -> bool| value.as_bytes().iter().all(is_allowed);
        let (fits, expected) = match self {
            _ if value.is_empty() => (false, "a value"),
            // PayPal's simulator, which anyone can aim anywhere, signs for this id.
            Self::WebhookId => (
                value != "WEBHOOK_ID" && only(u8::is_ascii_alphanumeric),
                "the webhook's own id from PayPal's dashboard, such as 1JE4291016473214C",
            ),
            Self::TopicArns => (
                sns_host(value).is_some(),
                "a topic's ARN, such as arn:aws:sns:eu-west-1:123456789012:orders",
            ),
            Self::ServiceAccount => {
                (value.contains('@') && only(u8::is_ascii_graphic), "one email address")
            }
            Self::Environment => (matches!(value, PRODUCTION | "sandbox"), "production or sandbox"),
            Self::AppAppleId => (only(u8::is_ascii_digit), "the app's Apple ID, which is a number"),
            Self::Alg => (
                HTTP_ALGORITHMS.iter().any(|(name, ..)| *name == value),
                "ed25519, hmac-sha256, ecdsa-p256-sha256, rsa-v1_5-sha256 or rsa-pss-sha512",
            ),
            Self::Keyid => (only(|byte| (b' '..=b'~').contains(byte)), "printable ASCII"),
            Self::Audience => (!value.contains(char::is_control), "one line"),
            _ => (
                only(|byte| byte.is_ascii_graphic() && *byte != b','),
                "one value, and repeat the setting for more",
            ),
        };
        (!fits).then_some(expected)
    }
}

/// The host that serves a topic's certificates and confirms its subscriptions.
pub(crate) fn sns_host(topic_arn: &str) -> Option<String> {
    let ["arn", partition, "sns", region, account, topic] =
        Vec::from_iter(topic_arn.splitn(7, ':'))[..]
    else {
        return None;
    };
    let domain = match partition {
        "aws" | "aws-us-gov" => "amazonaws.com",
        "aws-cn" => "amazonaws.com.cn",
        "aws-eusc" => "amazonaws.eu",
        _ => return None,
    };
    let is_word = |text: &str, marks: &[u8]| {
        !text.is_empty()
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
    };
    (is_word(region, b"-") && is_word(account, b"") && is_word(topic, b"-_."))
        .then(|| format!("sns.{region}.{domain}"))
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Setting {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let found = NAMES.iter().find(|(_, name)| *name == text.trim().replace('-', "_"));
        found.map(|(setting, _)| *setting).ok_or_else(|| {
            ConfigError::setting(format!(
                "a setting is one of {}",
                NAMES.map(|(_, name)| name).join(", ")
            ))
        })
    }
}
