use ed25519_dalek::{
    SigningKey, VerifyingKey,
    ed25519::signature::{MultipartSigner, MultipartVerifier},
};

use super::parse::Unusable;

/// What stands before the key's bytes in a PEM `PUBLIC KEY` and `PRIVATE KEY`, after RFC 8410.
pub(super) const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const PRIVATE_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

pub(super) fn verifying_key(bytes: &[u8]) -> Result<VerifyingKey, Unusable> {
    let bytes = bytes.strip_prefix(PUBLIC_PREFIX).unwrap_or(bytes);
    // A weak key is refused, because under it one signature fits almost any message.
    let key = VerifyingKey::try_from(bytes).ok().filter(|key| !key.is_weak());
    key.ok_or(Unusable::NotAKey("an Ed25519 public key of 32 bytes"))
}

pub(super) fn signing_key(bytes: &[u8]) -> Result<SigningKey, Unusable> {
    let bytes = bytes.strip_prefix(PRIVATE_PREFIX).unwrap_or(bytes);
    let key = match bytes.try_into() {
        Ok(pair) => SigningKey::from_keypair_bytes(pair),
        Err(_) => SigningKey::try_from(bytes),
    };
    key.map_err(|_| {
        Unusable::NotAKey("an Ed25519 seed of 32 bytes, or one followed by its public key")
    })
}

pub(super) fn verify(key: &VerifyingKey, message: &[&[u8]], signature: &[u8]) -> bool {
    ed25519_dalek::Signature::from_slice(signature)
        .is_ok_and(|signature| key.multipart_verify(message, &signature).is_ok())
}

pub(super) fn sign(key: &SigningKey, message: &[&[u8]]) -> Vec<u8> {
    key.multipart_sign(message).to_bytes().into()
}
