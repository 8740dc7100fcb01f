//! RSA, on ring, which takes keys of 2,048 to 8,192 bits.

use ring::{
    rand::SystemRandom,
    signature::{self, RsaKeyPair, RsaPublicKeyComponents},
};
use spki::{
    ObjectIdentifier, SubjectPublicKeyInfoRef,
    der::{Decode, asn1::UintRef},
};

use super::parse::Unusable;
use crate::scheme::Algorithm;

const RSA_ENCRYPTION: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const MODULUS_BYTES: std::ops::RangeInclusive<usize> = 256..=1024;

pub(crate) type PublicKey = RsaPublicKeyComponents<Vec<u8>>;

/// Reads a `PUBLIC KEY`, or the `RSA PUBLIC KEY` inside one.
pub(super) fn verifying_key(der: &[u8]) -> Result<PublicKey, Unusable> {
    let info = SubjectPublicKeyInfoRef::from_der(der)
        .ok()
        .filter(|info| info.algorithm.oid == RSA_ENCRYPTION);
    let numbers =
        <Vec<UintRef<'_>>>::from_der(info.map_or(der, |info| info.subject_public_key.raw_bytes()));
    let key = match numbers.as_deref() {
        Ok([n, e]) => of_numbers(n.as_bytes(), e.as_bytes()),
        _ => None,
    };
    key.ok_or(Unusable::NotAKey("an RSA public key of 2,048 to 8,192 bits"))
}

pub(super) fn of_numbers(modulus: &[u8], exponent: &[u8]) -> Option<PublicKey> {
    let [n, e] = [modulus, exponent]
        .map(|number| Vec::from_iter(number.iter().copied().skip_while(|byte| *byte == 0)));
    MODULUS_BYTES.contains(&n.len()).then_some(PublicKey { n, e })
}

pub(super) fn signing_key(der: &[u8]) -> Result<RsaKeyPair, Unusable> {
    let key = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der));
    key.map_err(|_| Unusable::NotAKey("an RSA private key of 2,048 to 4,096 bits"))
}

/// The key's `PUBLIC KEY`, which more libraries read than the `RSA PUBLIC KEY` inside it.
#[cfg(all(feature = "outbox", any(feature = "postgres", feature = "sqlite")))]
pub(super) fn public_key_der(key: &RsaKeyPair) -> Vec<u8> {
    use spki::der::{AnyRef, Encode, asn1::BitStringRef};

    let algorithm =
        spki::AlgorithmIdentifier { oid: RSA_ENCRYPTION, parameters: Some(AnyRef::NULL) };
    BitStringRef::from_bytes(key.public().as_ref())
        .and_then(|subject_public_key| {
            SubjectPublicKeyInfoRef { algorithm, subject_public_key }.to_der()
        })
        .expect("a key of 4,096 bits at most can be written")
}

pub(super) fn verify(
    key: &PublicKey,
    algorithm: Algorithm,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let parameters = match algorithm {
        Algorithm::RsaSha256 => &signature::RSA_PKCS1_2048_8192_SHA256,
        Algorithm::RsaSha1 => &signature::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
        Algorithm::RsaPssSha512 => &signature::RSA_PSS_2048_8192_SHA512,
        _ => return false,
    };
    key.verify(parameters, message, signature).is_ok()
}

pub(super) fn sign(key: &RsaKeyPair, algorithm: Algorithm, message: &[u8]) -> Vec<u8> {
    let padding: &dyn signature::RsaEncoding = match algorithm {
        Algorithm::RsaPssSha512 => &signature::RSA_PSS_SHA512,
        _ => &signature::RSA_PKCS1_SHA256,
    };
    let mut signature = vec![0; key.public().modulus_len()];
    // It fails only if the system gives no random bytes, and the signature then stays one that nobody accepts.
    let _ = key.sign(padding, &SystemRandom::new(), message, &mut signature);
    signature
}
