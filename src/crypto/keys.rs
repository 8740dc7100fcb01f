//! Keys that are ready to use. Each is boxed, so that moving it leaves no copy to wipe.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Sha256, Sha512};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

#[cfg(feature = "ecdsa")]
use super::ecdsa;
#[cfg(feature = "ed25519")]
use super::ed25519;
#[cfg(feature = "rsa")]
use super::rsa;
use super::{
    Offered, Signature, TokenDigest, encode,
    parse::{Half, KeyBytes, Unusable},
};
use crate::{
    error::{ConfigError, ConfigErrorKind},
    scheme::{Algorithm, Content, Encoding},
};

/// A key that both sides hold, with its HMAC state computed once.
#[derive(Clone)]
pub(crate) enum SharedKey {
    Sha256(Box<Hmac<Sha256>>),
    Sha512(Box<Hmac<Sha512>>),
    #[cfg(feature = "sha1")]
    Sha1(Box<Hmac<sha1::Sha1>>),
}

#[derive(Clone)]
pub(crate) enum VerifyingKey {
    Shared(SharedKey),
    Token(Box<TokenDigest>),
    #[cfg(feature = "ed25519")]
    Ed25519(Box<ed25519_dalek::VerifyingKey>),
    #[cfg(feature = "ecdsa")]
    Ecdsa(Box<p256::ecdsa::VerifyingKey>),
    #[cfg(feature = "rsa")]
    Rsa(rsa::PublicKey),
}

pub(crate) enum SigningKey {
    Shared(SharedKey),
    Token(Zeroizing<String>),
    #[cfg(feature = "ed25519")]
    Ed25519(Box<ed25519_dalek::SigningKey>),
    #[cfg(feature = "ecdsa")]
    Ecdsa(Box<p256::ecdsa::SigningKey>, Algorithm),
    #[cfg(feature = "rsa")]
    Rsa(Box<ring::signature::RsaKeyPair>, Algorithm),
}

impl SharedKey {
    /// Makes an HMAC key. Verifying and signing keys both fall back to this, so it also reports an
    /// algorithm whose feature is off.
    fn new(key: &KeyBytes) -> Result<Self, Unusable> {
        fn keyed<M: KeyInit>(key: &KeyBytes) -> Box<M> {
            Box::new(M::new_from_slice(&key.bytes).expect("HMAC takes a key of any length"))
        }
        match key.algorithm {
            Algorithm::HmacSha256 => Ok(Self::Sha256(keyed(key))),
            Algorithm::HmacSha512 => Ok(Self::Sha512(keyed(key))),
            #[cfg(feature = "sha1")]
            Algorithm::HmacSha1 => Ok(Self::Sha1(keyed(key))),
            other => Err(Unusable::NeedsFeature(other)),
        }
    }

    pub(crate) fn sign(&self, content: &Content<'_>) -> Signature {
        fn mac<M: Mac + Clone>(keyed: &M, content: &Content<'_>) -> Signature {
            let mut mac = keyed.clone();
            content.pieces().for_each(|piece| mac.update(piece));
            Signature::new(mac.finalize().as_bytes())
        }
        match self {
            Self::Sha256(keyed) => mac(&**keyed, content),
            Self::Sha512(keyed) => mac(&**keyed, content),
            #[cfg(feature = "sha1")]
            Self::Sha1(keyed) => mac(&**keyed, content),
        }
    }
}

impl TryFrom<&KeyBytes> for VerifyingKey {
    type Error = Unusable;

    fn try_from(key: &KeyBytes) -> Result<Self, Unusable> {
        Ok(match key.algorithm {
            _ if key.half == Some(Half::Private) => return Err(Unusable::PrivateKeyAtReceiver),
            Algorithm::Token => Self::Token(Box::new(TokenDigest::new(&key.bytes))),
            #[cfg(feature = "ed25519")]
            Algorithm::Ed25519 => Self::Ed25519(Box::new(ed25519::verifying_key(&key.bytes)?)),
            #[cfg(feature = "ecdsa")]
            Algorithm::EcdsaP256 | Algorithm::EcdsaP256Raw => {
                Self::Ecdsa(Box::new(ecdsa::verifying_key(&key.bytes)?))
            }
            #[cfg(feature = "rsa")]
            Algorithm::RsaSha256 | Algorithm::RsaSha1 | Algorithm::RsaPssSha512 => {
                Self::Rsa(rsa::verifying_key(&key.bytes)?)
            }
            _ => Self::Shared(SharedKey::new(key)?),
        })
    }
}

impl VerifyingKey {
    /// Checks that the algorithm's feature is on. Tenants' keys arrive only with the first request,
    /// and this lets set-up fail before that.
    pub(crate) fn check_built_in(algorithm: Algorithm) -> Result<(), ConfigError> {
        match Self::try_from(&KeyBytes { algorithm, half: None, bytes: Zeroizing::default() }) {
            Err(cause @ Unusable::NeedsFeature(_)) => {
                Err(ConfigError::new(ConfigErrorKind::Scheme, format!("this scheme {cause}")))
            }
            _ => Ok(()),
        }
    }

    /// Whether any of `signatures`, all of this key's algorithm, signs `content`.
    pub(crate) fn accepts<'a>(
        &self,
        content: &Content<'_>,
        mut signatures: impl Iterator<Item = Offered<'a>>,
    ) -> bool {
        match self {
            Self::Shared(key) => {
                let expected = key.sign(content);
                signatures.any(|offered| offered.is(|signature| expected.ct_eq(signature)))
            }
            Self::Token(token) => signatures.any(|offered| token.matches(offered.text)),
            // Only the first few are checked, because each check hashes the body again and an
            // unauthenticated client chooses how many there are.
            #[cfg(any(feature = "ecdsa", feature = "ed25519", feature = "rsa"))]
            _ => signatures.take(4).any(|offered| {
                offered
                    .decoded()
                    .is_some_and(|signature| self.verifies(offered.algorithm, content, &signature))
            }),
        }
    }

    /// Whether `signature` signs `content`. The caller has fixed the algorithm, and a request never does.
    #[cfg_attr(not(any(feature = "ecdsa", feature = "rsa")), expect(unused_variables))]
    pub(crate) fn verifies(
        &self,
        algorithm: Algorithm,
        content: &Content<'_>,
        signature: &[u8],
    ) -> bool {
        match self {
            Self::Shared(key) => key.sign(content).as_bytes().ct_eq(signature).into(),
            Self::Token(token) => token.matches(signature),
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => {
                ed25519::verify(key, &Vec::from_iter(content.pieces()), signature)
            }
            #[cfg(feature = "ecdsa")]
            Self::Ecdsa(key) => {
                ecdsa::verify(key, algorithm, &Vec::from_iter(content.pieces()), signature)
            }
            #[cfg(feature = "rsa")]
            Self::Rsa(key) => rsa::verify(key, algorithm, &content.joined(), signature),
        }
    }
}

impl TryFrom<&KeyBytes> for SigningKey {
    type Error = Unusable;

    fn try_from(key: &KeyBytes) -> Result<Self, Unusable> {
        Ok(match key.algorithm {
            _ if key.half == Some(Half::Public) => return Err(Unusable::PublicKeyAtSender),
            Algorithm::Token => {
                let text =
                    str::from_utf8(&key.bytes).ok().filter(|text| !text.contains(char::is_control));
                Self::Token(Zeroizing::new(text.ok_or(Unusable::NotAHeaderValue)?.into()))
            }
            #[cfg(feature = "ed25519")]
            Algorithm::Ed25519 => Self::Ed25519(Box::new(ed25519::signing_key(&key.bytes)?)),
            #[cfg(feature = "ecdsa")]
            Algorithm::EcdsaP256 | Algorithm::EcdsaP256Raw => {
                Self::Ecdsa(Box::new(ecdsa::signing_key(&key.bytes)?), key.algorithm)
            }
            #[cfg(feature = "rsa")]
            Algorithm::RsaSha1 => {
                return Err(Unusable::NotAKey(
                    "usable, since nothing is signed with RSA and SHA-1 any more",
                ));
            }
            #[cfg(feature = "rsa")]
            Algorithm::RsaSha256 | Algorithm::RsaPssSha512 => {
                Self::Rsa(Box::new(rsa::signing_key(&key.bytes)?), key.algorithm)
            }
            _ => Self::Shared(SharedKey::new(key)?),
        })
    }
}

impl SigningKey {
    pub(crate) fn sign(&self, content: &Content<'_>, encoding: Encoding) -> String {
        match self {
            Self::Shared(key) => encode(key.sign(content).as_bytes(), encoding),
            Self::Token(token) => token.to_string(),
            #[cfg(feature = "ed25519")]
            Self::Ed25519(key) => {
                encode(&ed25519::sign(key, &Vec::from_iter(content.pieces())), encoding)
            }
            #[cfg(feature = "ecdsa")]
            Self::Ecdsa(key, algorithm) => {
                encode(&ecdsa::sign(key, *algorithm, &Vec::from_iter(content.pieces())), encoding)
            }
            #[cfg(feature = "rsa")]
            Self::Rsa(key, algorithm) => {
                encode(&rsa::sign(key, *algorithm, &content.joined()), encoding)
            }
        }
    }
}
