//! Writes the public half of a private key, for the receiver of an outbox's deliveries.

#[cfg(any(feature = "ecdsa", feature = "ed25519", feature = "rsa"))]
use base64::{Engine, engine::general_purpose::STANDARD};

use super::SigningKey;
use crate::scheme::KeyFormat;

/// The text that a verifier takes under this format, or `None` if both sides hold the same key.
pub(crate) fn public_half(key: &SigningKey, format: KeyFormat) -> Option<String> {
    match (key, format) {
        (SigningKey::Shared(_) | SigningKey::Token(_), _) => None,
        #[cfg(feature = "ed25519")]
        (SigningKey::Ed25519(key), KeyFormat::Hex) => Some(const_hex::encode(key.verifying_key())),
        #[cfg(feature = "ed25519")]
        (SigningKey::Ed25519(key), _) => {
            Some(format!("whpk_{}", STANDARD.encode(key.verifying_key())))
        }
        #[cfg(feature = "ecdsa")]
        (SigningKey::Ecdsa(key, _), _) => {
            let der = p256::pkcs8::EncodePublicKey::to_public_key_der(key.verifying_key());
            let der = der.expect("every point of the curve can be written");
            Some(match format {
                KeyFormat::Hex => const_hex::encode(der),
                _ => STANDARD.encode(der),
            })
        }
        #[cfg(feature = "rsa")]
        (SigningKey::Rsa(key, _), KeyFormat::Hex) => Some(const_hex::encode(key.public())),
        #[cfg(feature = "rsa")]
        (SigningKey::Rsa(key, _), _) => Some(STANDARD.encode(key.public())),
    }
}
