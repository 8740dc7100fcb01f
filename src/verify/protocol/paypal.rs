//! PayPal: an RSA signature over the transmission's id and time, the webhook's id and the body's CRC-32.

use http::{HeaderMap, HeaderName};

use crate::{
    crypto::decode,
    refusal::{Refusal, RefusalKind},
    scheme::{Algorithm, Encoding, Setting, TimeFormat},
    verify::{
        Engine,
        envelope::{Envelope, KeyRef},
        headers::{malformed, missing, single},
        verified::Extra,
    },
};

pub(crate) const ID: HeaderName = HeaderName::from_static("paypal-transmission-id");
pub(crate) const TIME: HeaderName = HeaderName::from_static("paypal-transmission-time");
pub(crate) const ALGORITHM: HeaderName = HeaderName::from_static("paypal-auth-algo");
pub(crate) const CERTIFICATE: HeaderName = HeaderName::from_static("paypal-cert-url");
pub(crate) const SHA256_WITH_RSA: &str = "SHA256withRSA";

const HOSTS: [&str; 4] =
    ["api.paypal.com", "api-m.paypal.com", "api.sandbox.paypal.com", "api-m.sandbox.paypal.com"];
const MAX_CERTIFICATE_NAME: usize = 64;

pub(super) fn open<'a>(
    engine: &Engine,
    headers: &'a HeaderMap,
    body: &[u8],
) -> Result<Envelope<'a>, Refusal> {
    let header = |name: &HeaderName| single(headers, name)?.ok_or_else(|| missing(name));
    let (id, time, url) = (header(&ID)?, header(&TIME)?, header(&CERTIFICATE)?);
    let name = &engine.compiled.header_set.signature;
    let signature =
        decode(header(name)?.as_bytes(), Encoding::Base64).ok_or_else(|| malformed(name))?;
    if header(&ALGORITHM)? != SHA256_WITH_RSA {
        return Err(malformed(&ALGORITHM));
    }
    if id.contains('|') {
        return Err(malformed(&ID));
    }
    let signed_at = engine
        .check_time(time, TimeFormat::Rfc3339AnyOffset)
        .map_err(|refusal| refusal.in_header(&TIME))?;
    if !is_certificate_url(url) {
        return Err(Refusal::new(RefusalKind::UntrustedKey).in_header(&CERTIFICATE));
    }
    let webhook_id = engine.compiled.scheme.receiver.first(Setting::WebhookId).unwrap_or_default();
    let content = content(id, time, webhook_id, body).into_bytes();
    Ok(Envelope {
        key: KeyRef::Fetched { document: url.into(), id: None },
        signed_at: Some(signed_at),
        extra: Extra { identity: None, single_use: Some(content.clone()) },
        ..Envelope::new(Algorithm::RsaSha256, content, signature)
    })
}

/// What is signed.
pub(crate) fn content(transmission_id: &str, time: &str, webhook_id: &str, body: &[u8]) -> String {
    [transmission_id, time, webhook_id, &crc32fast::hash(body).to_string()].join("|")
}

fn is_certificate_url(url: &str) -> bool {
    let parts = url
        .strip_prefix("https://")
        .and_then(|rest| rest.split_once("/v1/notifications/certs/CERT-"));
    parts.is_some_and(|(host, name)| {
        HOSTS.contains(&host)
            && (1..=MAX_CERTIFICATE_NAME).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    })
}

/// Whether a certificate with this common name is one with which PayPal signs webhooks.
pub(crate) fn is_signer(name: &str) -> bool {
    name.starts_with("messageverificationcerts.") && name.ends_with(".paypal.com")
}
