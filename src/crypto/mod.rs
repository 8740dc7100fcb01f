//! From secrets to keys, and from keys to signatures. The cryptography itself is in other crates.

mod api_key;
#[cfg(all(feature = "outbox", any(feature = "postgres", feature = "sqlite")))]
pub(crate) mod cipher;
mod config_line;
#[cfg(feature = "ecdsa")]
mod ecdsa;
#[cfg(feature = "ed25519")]
mod ed25519;
#[cfg(feature = "fetch")]
pub(crate) mod jwk;
mod keyring;
mod keys;
mod parse;
#[cfg(all(feature = "outbox", any(feature = "postgres", feature = "sqlite")))]
mod public_half;
#[cfg(feature = "rsa")]
mod rsa;
mod signature;
mod token;
#[cfg(feature = "x509")]
pub(crate) mod x509;

pub(crate) use keyring::{Entry, Keyring, Origin};
pub(crate) use keys::{SigningKey, VerifyingKey};
#[cfg(feature = "fetch")]
pub(crate) use parse::secret_text;
#[cfg(feature = "diagnosis")]
pub(crate) use parse::{SHARED_PREFIX, base64};
#[cfg(all(feature = "outbox", any(feature = "postgres", feature = "sqlite")))]
pub(crate) use public_half::public_half;
pub(crate) use signature::{Offered, Signature, decode, encode};
pub(crate) use token::TokenDigest;
