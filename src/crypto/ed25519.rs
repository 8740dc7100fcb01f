use ed25519_dalek::{
    SigningKey, VerifyingKey,
    ed25519::signature::{MultipartSigner, MultipartVerifier},
};

use super::{Signature, parse::Unusable};
use crate::scheme::Content;

pub(super) fn verifying_key(bytes: &[u8]) -> Result<VerifyingKey, Unusable> {
    // A weak key is refused, because under it one signature fits almost any message.
    let key = VerifyingKey::try_from(bytes).ok().filter(|key| !key.is_weak());
    key.ok_or(Unusable::NotAKey("an Ed25519 public key of 32 bytes"))
}

pub(super) fn signing_key(bytes: &[u8]) -> Result<SigningKey, Unusable> {
    let key = match bytes.try_into() {
        Ok(pair) => SigningKey::from_keypair_bytes(pair),
        Err(_) => SigningKey::try_from(bytes),
    };
    key.map_err(|_| {
        Unusable::NotAKey("an Ed25519 seed of 32 bytes, or one followed by its public key")
    })
}

pub(super) fn verify(key: &VerifyingKey, content: &Content<'_>, signature: &Signature) -> bool {
    ed25519_dalek::Signature::from_slice(signature.as_bytes()).is_ok_and(|signature| {
        key.multipart_verify(&Vec::from_iter(content.pieces()), &signature).is_ok()
    })
}

pub(super) fn sign(key: &SigningKey, content: &Content<'_>) -> Signature {
    Signature::new(&key.multipart_sign(&Vec::from_iter(content.pieces())).to_bytes())
}
