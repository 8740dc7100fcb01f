//! Encrypts what the outbox keeps secret at rest, with XChaCha20-Poly1305.
//!
//! A sealed text is the id of its key in hex, a dot, and the nonce and the ciphertext in base64.

use base64::{Engine, engine::general_purpose::STANDARD};
use chacha20poly1305::{
    XChaCha20Poly1305, XNonce,
    aead::{Aead, Payload},
};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

use super::parse;
use crate::{
    error::{ConfigError, ConfigErrorKind},
    scheme,
    secret::Secret,
};

/// A shorter key was not generated, and could be guessed from a copy of the database.
const MIN_KEY_BYTES: usize = 24;
const NONCE_BYTES: usize = 24;

/// The key that seals, and any others that can still open.
pub(crate) struct Cipher(Vec<Key>);

struct Key {
    id: String,
    cipher: Box<XChaCha20Poly1305>,
}

/// Why a sealed text could not be opened.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Unopened {
    UnknownKey,
    Altered,
}

impl Cipher {
    pub(crate) fn new(key: &Secret, others: &[Secret]) -> Result<Self, ConfigError> {
        [key].into_iter().chain(others).map(Key::new).collect::<Result<_, _>>().map(Self)
    }

    /// Encrypts `plain` so that it opens only for the same `owner`.
    pub(crate) fn seal(&self, owner: &str, plain: &[u8]) -> String {
        let (Key { id, cipher }, nonce) = (&self.0[0], random::<NONCE_BYTES>());
        let payload = Payload { msg: plain, aad: owner.as_bytes() };
        let sealed =
            cipher.encrypt(&XNonce::from(*nonce), payload).expect("it takes up to 256 GiB");
        format!("{id}.{}", STANDARD.encode([&nonce[..], &sealed].concat()))
    }

    pub(crate) fn open(&self, owner: &str, sealed: &str) -> Result<Zeroizing<Vec<u8>>, Unopened> {
        let (id, encoded) = sealed.split_once('.').ok_or(Unopened::Altered)?;
        let key = self.0.iter().find(|key| key.id == id).ok_or(Unopened::UnknownKey)?;
        let bytes = STANDARD.decode(encoded).map_err(|_| Unopened::Altered)?;
        let (nonce, msg) = bytes.split_first_chunk::<NONCE_BYTES>().ok_or(Unopened::Altered)?;
        let plain =
            key.cipher.decrypt(&XNonce::from(*nonce), Payload { msg, aad: owner.as_bytes() });
        plain.map(Zeroizing::new).map_err(|_| Unopened::Altered)
    }

    /// Whether the text was sealed with the key that seals now.
    pub(crate) fn is_current(&self, sealed: &str) -> bool {
        sealed.starts_with(&self.0[0].id)
    }

    pub(crate) fn knows_key_of(&self, sealed: &str) -> bool {
        self.0.iter().any(|key| sealed.starts_with(&key.id))
    }
}

impl Key {
    fn new(secret: &Secret) -> Result<Self, ConfigError> {
        let error = |cause: &dyn std::fmt::Display| {
            let message =
                format!("the outbox's key {cause}; `tower-webhook secret` prints a good one");
            ConfigError::new(ConfigErrorKind::Secret, message)
        };
        let read =
            parse::read(&secret.material, &scheme::standard()).map_err(|cause| error(&cause))?;
        let Some(key) =
            read.first().filter(|key| key.half.is_none() && key.bytes.len() >= MIN_KEY_BYTES)
        else {
            return Err(error(&format!(
                "must be a shared secret of {MIN_KEY_BYTES} random bytes or more"
            )));
        };
        let derive = |purpose: &str| {
            let mac =
                Hmac::<Sha256>::new_from_slice(&key.bytes).expect("HMAC takes a key of any length");
            mac.chain_update(purpose).finalize()
        };
        Ok(Self {
            id: const_hex::encode(&derive("tower-webhook outbox key id").as_bytes()[..8]),
            cipher: Box::new(XChaCha20Poly1305::new(
                derive("tower-webhook outbox cipher").as_bytes(),
            )),
        })
    }
}

/// Bytes from the system's generator.
pub(crate) fn random<const N: usize>() -> Zeroizing<[u8; N]> {
    let mut bytes = Zeroizing::new([0; N]);
    getrandom::fill(&mut *bytes)
        .expect("the system gives random bytes, as every claim's token needs too");
    bytes
}
