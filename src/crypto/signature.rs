use base64::{
    Engine,
    engine::general_purpose::{
        STANDARD_PAD_INDIFFERENT as BASE64, URL_SAFE_NO_PAD_INDIFFERENT as BASE64_URL,
    },
};
use subtle::ConstantTimeEq;

use crate::scheme::{Algorithm, Encoding, SignatureFormat};

/// Room for the longest HMAC, in whole words.
const CAPACITY: usize = WORDS * 16;
const WORDS: usize = 5;

pub(crate) struct Signature {
    len: usize,
    /// The signature, with zeros past `len`.
    bytes: [u8; CAPACITY],
}

/// A signature as a request offers it: of the right length, and not decoded yet.
#[derive(Clone, Copy)]
pub(crate) struct Offered<'a> {
    pub(crate) algorithm: Algorithm,
    encoding: Encoding,
    pub(super) text: &'a [u8],
}

impl<'a> Offered<'a> {
    pub(crate) fn new(format: &SignatureFormat, text: &'a [u8]) -> Option<Self> {
        let SignatureFormat { algorithm, encoding, .. } = *format;
        let text = match encoding {
            Encoding::HexAfterKeyId => &text[memchr::memrchr(b':', text)? + 1..],
            _ => text,
        };
        let len = match (encoding, text) {
            (Encoding::Text, _) => text.len(),
            (Encoding::Hex | Encoding::HexAfterKeyId, _) => text.len() / 2,
            (
                Encoding::Base64 | Encoding::Base64Url,
                [digits @ .., b'=', b'='] | [digits @ .., b'='] | digits,
            ) => digits.len() * 3 / 4,
        };
        let fits = match algorithm {
            Algorithm::HmacSha256 => len == 32,
            Algorithm::HmacSha1 => len == 20,
            Algorithm::HmacSha512 | Algorithm::Ed25519 | Algorithm::EcdsaP256Raw => len == 64,
            Algorithm::RsaSha256 | Algorithm::RsaSha1 | Algorithm::RsaPssSha512 => {
                (256..=1024).contains(&len)
            }
            Algorithm::EcdsaP256 => (8..=72).contains(&len),
            Algorithm::Token => len > 0,
        };
        fits.then_some(Self { algorithm, encoding, text })
    }

    /// Its bytes, however many.
    #[cfg(any(feature = "ecdsa", feature = "ed25519", feature = "rsa"))]
    pub(super) fn decoded(&self) -> Option<Vec<u8>> {
        decode(self.text, self.encoding)
    }

    /// Whether this decodes to an HMAC that `accepts` takes.
    pub(super) fn is(&self, accepts: impl FnOnce(&Signature) -> bool) -> bool {
        let mut signature = Signature { len: self.text.len() / 2, bytes: [0; CAPACITY] };
        let decoded = match self.encoding {
            Encoding::Text => false,
            Encoding::Hex | Encoding::HexAfterKeyId => {
                const_hex::decode_to_slice(self.text, &mut signature.bytes[..signature.len]).is_ok()
            }
            Encoding::Base64 => BASE64
                .decode_slice(self.text, &mut signature.bytes)
                .map(|len| signature.len = len)
                .is_ok(),
            Encoding::Base64Url => BASE64_URL
                .decode_slice(self.text, &mut signature.bytes)
                .map(|len| signature.len = len)
                .is_ok(),
        };
        decoded && accepts(&signature)
    }
}

impl Signature {
    pub(super) fn new(value: &[u8]) -> Self {
        let mut bytes = [0; CAPACITY];
        bytes[..value.len()].copy_from_slice(value);
        Self { len: value.len(), bytes }
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    /// Compares in constant time. It goes by 16-byte words, because `subtle` pays for an optimisation
    /// barrier on each element.
    pub(super) fn ct_eq(&self, other: &Self) -> bool {
        let words = |signature: &Self| -> [u128; WORDS] {
            std::array::from_fn(|word| u128::from_ne_bytes(signature.bytes.as_chunks().0[word]))
        };
        let used = self.len.div_ceil(16);
        self.len == other.len && bool::from(words(self)[..used].ct_eq(&words(other)[..used]))
    }
}

pub(crate) fn encode(bytes: &[u8], encoding: Encoding) -> String {
    match encoding {
        Encoding::Base64 => BASE64.encode(bytes),
        Encoding::Base64Url => BASE64_URL.encode(bytes),
        Encoding::Hex | Encoding::Text => const_hex::encode(bytes),
        // Receivers try each of their keys, so any id will do.
        Encoding::HexAfterKeyId => format!("00000000:{}", const_hex::encode(bytes)),
    }
}

pub(crate) fn decode(text: &[u8], encoding: Encoding) -> Option<Vec<u8>> {
    match encoding {
        Encoding::Base64 => BASE64.decode(text).ok(),
        Encoding::Base64Url => BASE64_URL.decode(text).ok(),
        Encoding::Hex | Encoding::HexAfterKeyId => const_hex::decode(text).ok(),
        Encoding::Text => Some(text.into()),
    }
}
