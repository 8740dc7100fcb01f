//! The keys that a sender may have made of a secret.

use crate::{
    crypto::{SHARED_PREFIX, base64},
    refusal::Hint,
    scheme::{Algorithm, KeyFormat, Scheme},
    secret::{Material, Secret},
    util::text::trim_quotes,
};

/// Each other key, with the hint to give if it matches. The scheme's own key may be among them, which
/// is harmless, since that one has failed already.
pub(super) fn readings(secret: &Secret, scheme: &Scheme) -> Vec<(Hint, Secret)> {
    use Hint::*;
    let mut readings = Vec::new();
    if secret.expires_at.is_some() {
        readings.push((ExpiredSecret, Secret { expires_at: None, ..secret.clone() }));
    }
    let (given, format) = match &secret.material {
        Material::Pasted(text) => (text.as_str(), scheme.key_format),
        Material::Exact(bytes) => (str::from_utf8(bytes).unwrap_or_default(), KeyFormat::Text),
    };
    let (text, _) = trim_quotes(given);
    let is_public_key = text.starts_with("whpk_")
        || !(scheme.signatures[0].algorithm.is_hmac()
            || scheme.signatures[0].algorithm == Algorithm::Token);
    if text.is_empty() || is_public_key {
        return readings;
    }

    let unprefixed = text.strip_prefix(SHARED_PREFIX).unwrap_or(text);
    let (other_end, other_prefix, as_decoded) = match format {
        KeyFormat::Text => (SecretNewline, SecretPrefix, SecretDecoded),
        KeyFormat::Base64IfPrefixed if unprefixed == text => {
            (SecretNewline, SecretPrefix, SecretDecoded)
        }
        KeyFormat::TextOrBase64 => (SecretNewline, SecretPrefix, SecretEncoding),
        _ => (SecretAsText, SecretAsText, SecretEncoding),
    };
    let texts = [
        (other_end, [text, ""]),
        (other_prefix, [unprefixed, ""]),
        (other_prefix, [SHARED_PREFIX, unprefixed]),
        (other_end, [text, "\n"]),
        (other_end, [text, "\r\n"]),
    ];
    readings.extend(texts.map(|(hint, pieces)| (hint, Secret::from_bytes(pieces.concat()))));
    let decoded =
        [base64(unprefixed).ok().map(|key| key.to_vec()), const_hex::decode(unprefixed).ok()];
    readings.extend(decoded.into_iter().flatten().map(|key| (as_decoded, Secret::from_bytes(key))));
    readings
}
