//! Standard Webhooks, and the senders that follow it.

use super::GIT_HOST_BODY_LIMIT;
use crate::scheme::{
    Algorithm, Encoding, Field, KeyFormat, Part, Protocol, Scheme, Setting, TimeFormat,
};

/// [Standard Webhooks](https://www.standardwebhooks.com), under `webhook-*` or `svix-*` headers.
///
/// It takes `whsec_` secrets and, with the `ed25519` feature, `whpk_` public keys. A
/// [`Signer`](crate::Signer) takes `whsec_` and `whsk_`.
pub fn standard() -> Scheme {
    in_full("standard", "webhook-", "svix-")
}

/// Svix, and senders built on it such as Clerk and Resend: [`standard`], with `svix-*` first.
pub fn svix() -> Scheme {
    in_full("svix", "svix-", "webhook-")
}

/// OpenAI. A secret without `whsec_` is used as text, as its SDK does.
pub fn openai() -> Scheme {
    symmetric("openai", "webhook-").key_format(KeyFormat::Base64IfPrefixed)
}

/// Polar, which signs with the secret's whole text. Its decoding is accepted too, as in Polar's SDK.
pub fn polar() -> Scheme {
    symmetric("polar", "webhook-").key_format(KeyFormat::TextOrBase64)
}

/// GitLab with a signing token. Prefer it to [`gitlab`](super::gitlab) where your GitLab has it.
pub fn gitlab_signed() -> Scheme {
    symmetric("gitlab-signed", "webhook-")
        .event_type([Field::json("object_kind"), Field::json("event_name")])
        .action(Field::json("object_attributes.action"))
        .fails_with_5xx()
        .body_limit(GIT_HOST_BODY_LIMIT)
        .never_retries()
}

fn in_full(name: &'static str, prefix: &'static str, other_prefix: &'static str) -> Scheme {
    symmetric(name, prefix)
        .signature(Algorithm::Ed25519, "v1a,", Encoding::Base64)
        .also_prefixed(prefix, other_prefix)
}

fn symmetric(name: &'static str, prefix: &str) -> Scheme {
    Scheme::new(name, format!("{prefix}signature"))
        .signature(Algorithm::HmacSha256, "v1,", Encoding::Base64)
        .separator(' ')
        .key_format(KeyFormat::Base64)
        .timestamp(Field::header(format!("{prefix}timestamp")), TimeFormat::Seconds)
        .id(Field::header(format!("{prefix}id")))
        .signs([Part::Id, Part::Text("."), Part::Timestamp, Part::Text("."), Part::Body])
        .event_type([Field::json("type")])
}

/// HTTP Message Signatures, RFC 9421. It requires [`Setting::Keyid`], [`Setting::Alg`], a
/// [`public_origin`](Scheme::public_origin), the `rfc9421` feature and that of the algorithm. The secret is a
/// public key in PEM, or for `hmac-sha256` the key in base64.
///
/// A signature must have `created`, and cover `@method`, `content-digest`, and either `@target-uri` or both
/// `@authority` and `@path`. The RFC has no ids or types, so add the sender's with [`id`](Scheme::id) and
/// [`event_type`](Scheme::event_type).
pub fn rfc9421() -> Scheme {
    Scheme::of_protocol("rfc9421", "signature", Protocol::Rfc9421)
        .signature(Algorithm::Ed25519, "", Encoding::Base64)
        .key_format(KeyFormat::Pem)
        .requires([Setting::Keyid, Setting::Alg])
        .timed()
}
