//! The vocabulary that schemes are written in.

use std::borrow::Cow;

pub(crate) type Text = Cow<'static, str>;

/// How a signature is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Algorithm {
    /// HMAC with SHA-256.
    HmacSha256,
    /// HMAC with SHA-512.
    HmacSha512,
    /// HMAC with SHA-1. Its keys need the `sha1` feature.
    HmacSha1,
    /// Ed25519. Its keys need the `ed25519` feature.
    Ed25519,
    /// ECDSA on P-256 with SHA-256, in DER. Its keys need the `ecdsa` feature.
    EcdsaP256,
    /// As `EcdsaP256`, with the signature as its two numbers end to end.
    EcdsaP256Raw,
    /// RSA with PKCS #1 v1.5 and SHA-256, of 2,048 bits or more. Its keys need the `rsa` feature.
    RsaSha256,
    /// Likewise with SHA-1. It can only verify.
    RsaSha1,
    /// RSA-PSS with SHA-512, likewise.
    RsaPssSha512,
    /// No signature: the header holds the secret itself, and nothing else is authenticated.
    Token,
}

/// How a signature is written in its header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Encoding {
    /// Hexadecimal, in either case.
    Hex,
    /// Standard base64, with or without padding.
    Base64,
    /// Base64 with `-` and `_`, with or without padding.
    Base64Url,
    /// Hexadecimal, after the key's id and a colon. The id is ignored.
    HexAfterKeyId,
    /// The rest of the header as it is, for [`Algorithm::Token`].
    Text,
}

/// How the text of a [`Secret`](crate::Secret) becomes a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum KeyFormat {
    /// The text is the key, prefix and all.
    Text,
    /// Base64 after an optional `whsec_`, or an Ed25519 key after `whpk_` or `whsk_`.
    Base64,
    /// Base64 after `whsec_`. Without that prefix, the text is the key.
    Base64IfPrefixed,
    /// Both the text and, if it is base64, its decoding are keys. Signing uses the text.
    TextOrBase64,
    /// Hexadecimal.
    Hex,
    /// Base64, with or without PEM's first and last lines.
    Pem,
    /// `user:password`, whose base64 is the token of HTTP Basic authentication.
    UserAndPassword,
}

/// How a signed time is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum TimeFormat {
    /// Whole seconds since 1970.
    Seconds,
    /// Whole milliseconds since 1970.
    Milliseconds,
    /// RFC 3339 in UTC, such as `2027-01-01T00:00:00.5Z`.
    Rfc3339,
    /// RFC 3339 with any offset, such as `2026-12-31T17:00:00-07:00`.
    Rfc3339AnyOffset,
}

/// One part of the signed content.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// Fixed text, such as a delimiter.
    Text(&'static str),
    /// The id header, as received.
    Id,
    /// The timestamp, as received.
    Timestamp,
    /// The raw body.
    Body,
    /// The raw body, right after the URL. It must open as a JSON object or a list of them, so that
    /// no byte can move from one to the other.
    JsonBody,
    /// The raw body, right before the URL. It must be exactly one JSON object, for the same reason.
    JsonObject,
    /// The raw body or, if that is a form with the one field `payload`, the field's decoded value.
    Payload,
    /// The request's method.
    Method,
    /// The public URL, with its query. The receiver needs a
    /// [`public_origin`](super::Scheme::public_origin).
    Url(UrlForm),
    /// A form's decoded names and values, sorted, with nothing between them. Any other body must
    /// instead have its SHA-256, in hex, in the last query parameter, which is named here.
    SortedForm(&'static str),
    /// As `SortedForm`, for a sender whose bodies are all forms.
    SortedFields,
}

/// How a sender writes the URL that it signs.
///
/// Under each, a query passes in any of the common ways to escape the same names and values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum UrlForm {
    /// As it is called.
    Exact,
    /// As it is called, with or without its port.
    EitherPort,
    /// With the percent-escapes of these ASCII characters decoded, and no others.
    Unescaped(&'static str),
}

#[derive(Debug, Clone)]
pub(crate) struct SignatureFormat {
    pub(crate) algorithm: Algorithm,
    pub(crate) prefix: Text,
    pub(crate) encoding: Encoding,
}

impl Algorithm {
    pub(crate) fn is_hmac(self) -> bool {
        matches!(self, Self::HmacSha256 | Self::HmacSha512 | Self::HmacSha1)
    }
}
