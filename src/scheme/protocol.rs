//! The ways of signing that are more than a template, and what each one vouches for.
//!
//! This file only names them. `verify/protocol` has the code that reads each one's requests.

use super::{Encoding, ErasedCheck, Setting};

/// How much of a delivery's body its signature vouches for.
///
/// Where that is not the whole, whoever has seen one delivery can change the rest. Take such a delivery
/// as a hint, and read what matters from the sender's API.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Coverage {
    /// All of it.
    Body,
    /// Some of its fields, which the scheme's documentation lists.
    Fields,
    /// Only its CRC-32, which stops accidents and no forger.
    Checksum,
    /// None of it.
    Nothing,
}

#[derive(Debug, Clone)]
pub(crate) enum Protocol {
    /// The scheme's parts, signed in a header.
    Template,
    /// A JSON Web Token in a header.
    Jwt(&'static Jwt),
    Adyen,
    AppStore,
    Graph,
    Mailgun,
    MercadoPago,
    PayPal,
    Rfc9421,
    Sns,
    Custom(Coverage, ErasedCheck),
}

/// The claims that a sender's tokens must have.
#[derive(Debug)]
#[cfg_attr(not(feature = "jws"), expect(dead_code))]
pub(crate) struct Jwt {
    pub(crate) keys: KeysFrom,
    /// Any issuer passes if there are none.
    pub(crate) issuers: &'static [&'static str],
    pub(crate) times: JwtTimes,
    /// The claim with the body's SHA-256.
    pub(crate) body_hash: Option<(&'static str, Encoding)>,
    /// The claim with the receiver's URL.
    pub(crate) url: Option<&'static str>,
    /// Claims that must equal one of the receiver's settings.
    pub(crate) receiver: &'static [(&'static str, Setting)],
    pub(crate) must_be_true: &'static [&'static str],
    pub(crate) names_events: EventNames,
}

/// How a sender's events are told apart.
#[derive(Debug, Clone, Copy)]
pub(crate) enum EventNames {
    /// By the scheme's id.
    AsDescribed,
    /// By a message's id and its subscription, in the body or in headers.
    AsPubSub,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum JwtTimes {
    None,
    /// `iat` must be within the tolerance.
    IssuedAt,
    /// The time must be between `iat` and `exp`, give or take the tolerance.
    Lifetime,
}

/// Where the keys that verify come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeysFrom {
    Secrets,
    /// The request brings a chain of certificates, or the check needs no key of ours.
    Nowhere,
    /// A certificate at a URL that the request names.
    CertificateUrl,
    /// A JSON Web Key Set at this URL.
    KeySet(&'static str),
    /// Plaid's lookup of one key by its id.
    PlaidLookup,
}

impl Protocol {
    pub(crate) fn keys(&self) -> KeysFrom {
        match self {
            Self::Jwt(jwt) => jwt.keys,
            Self::PayPal | Self::Sns => KeysFrom::CertificateUrl,
            Self::AppStore | Self::Custom(..) => KeysFrom::Nowhere,
            _ => KeysFrom::Secrets,
        }
    }

    pub(crate) fn is_template(&self) -> bool {
        matches!(self, Self::Template)
    }

    /// Whether its signature is in a header, as opposed to the body or wherever a user's check looks.
    pub(crate) fn has_signature_header(&self) -> bool {
        !matches!(
            self,
            Self::Adyen
                | Self::AppStore
                | Self::Graph
                | Self::Mailgun
                | Self::Sns
                | Self::Custom(..)
        )
    }

    /// The feature that it needs, if that is off.
    pub(crate) fn missing_feature(&self) -> Option<&'static str> {
        self.feature().and_then(|(feature, is_on)| (!is_on).then_some(feature))
    }

    /// The feature that it needs, and whether that is on.
    pub(super) fn feature(&self) -> Option<(&'static str, bool)> {
        Some(match self {
            _ if self.keys().is_fetched() => ("fetch", cfg!(feature = "fetch")),
            Self::Jwt(_) => ("jws", cfg!(feature = "jws")),
            Self::AppStore => ("x509", cfg!(feature = "x509")),
            Self::Rfc9421 => ("rfc9421", cfg!(feature = "rfc9421")),
            _ => return None,
        })
    }
}

impl KeysFrom {
    pub(crate) fn is_fetched(self) -> bool {
        !matches!(self, Self::Secrets | Self::Nowhere)
    }
}
