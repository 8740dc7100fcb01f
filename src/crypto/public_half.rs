//! Writes the public half of a private key, for the receiver of an outbox's deliveries.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::SigningKey;
use crate::scheme::{Algorithm, KeyFormat, Scheme};

/// The text that the scheme's verifiers take, or `None` if both sides hold the same key.
pub(crate) fn public_half(
    key: &SigningKey,
    algorithm: Algorithm,
    scheme: &Scheme,
) -> Option<String> {
    let bytes: Vec<u8> = match key {
        SigningKey::Shared(_) | SigningKey::Token(_) => None,
        #[cfg(feature = "ed25519")]
        SigningKey::Ed25519(key) => {
            let is_pem = scheme.key_format == KeyFormat::Pem;
            let prefix = if is_pem { super::ed25519::PUBLIC_PREFIX } else { &[] };
            Some([prefix, key.verifying_key().as_bytes()].concat())
        }
        #[cfg(feature = "ecdsa")]
        SigningKey::Ecdsa(key, _) => {
            let der = p256::pkcs8::EncodePublicKey::to_public_key_der(key.verifying_key());
            Some(der.expect("every point of the curve can be written").into_vec())
        }
        #[cfg(feature = "rsa")]
        SigningKey::Rsa(key, _) => Some(super::rsa::public_key_der(key)),
    }?;
    // Where a scheme has several algorithms, only its prefix tells an Ed25519 key from a shared secret.
    let needs_prefix = algorithm == Algorithm::Ed25519 && scheme.signatures.len() > 1;
    Some(match scheme.key_format {
        KeyFormat::Hex => const_hex::encode(bytes),
        _ if needs_prefix => format!("whpk_{}", STANDARD.encode(bytes)),
        _ => STANDARD.encode(bytes),
    })
}
