use p256::{
    ecdsa::{
        Signature, SigningKey, VerifyingKey,
        signature::{MultipartSigner, MultipartVerifier},
    },
    pkcs8::{DecodePrivateKey, DecodePublicKey},
};

use super::parse::Unusable;
use crate::scheme::Algorithm;

pub(super) fn verifying_key(der: &[u8]) -> Result<VerifyingKey, Unusable> {
    VerifyingKey::from_public_key_der(der).map_err(|_| Unusable::NotAKey("a P-256 public key"))
}

pub(super) fn signing_key(der: &[u8]) -> Result<SigningKey, Unusable> {
    SigningKey::from_pkcs8_der(der).map_err(|_| Unusable::NotAKey("a P-256 private key in PKCS #8"))
}

pub(super) fn verify(
    key: &VerifyingKey,
    algorithm: Algorithm,
    message: &[&[u8]],
    signature: &[u8],
) -> bool {
    let signature = match algorithm {
        Algorithm::EcdsaP256 => Signature::from_der(signature),
        Algorithm::EcdsaP256Raw => Signature::from_slice(signature),
        _ => return false,
    };
    signature.is_ok_and(|signature| key.multipart_verify(message, &signature).is_ok())
}

pub(super) fn sign(key: &SigningKey, algorithm: Algorithm, message: &[&[u8]]) -> Vec<u8> {
    let signature: Signature = key.multipart_sign(message);
    match algorithm {
        Algorithm::EcdsaP256Raw => signature.to_vec(),
        _ => signature.to_der().as_bytes().into(),
    }
}
