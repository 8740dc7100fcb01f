//! Reads a secret as people paste it: to the key they meant, or to an error that names the cause.

use std::fmt;

use base64::{
    Engine, alphabet,
    engine::{GeneralPurpose, general_purpose::PAD_INDIFFERENT},
};
use zeroize::Zeroizing;

use super::{
    api_key,
    config_line::{Mistake, find_mistake},
};
use crate::{
    scheme::{Algorithm, KeyFormat, Scheme},
    secret::Material,
    util::text::trim_quotes,
};

/// A decoder as lenient as the senders' own, since some make secrets of random base64 characters.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, PAD_INDIFFERENT.with_decode_allow_trailing_bits(true));

pub(crate) const SHARED_PREFIX: &str = "whsec_";

const PEM_DASHES: &str = "-----";

const HALVES: [(&str, Half); 2] = [("whpk_", Half::Public), ("whsk_", Half::Private)];

pub(crate) struct KeyBytes {
    pub(super) algorithm: Algorithm,
    /// Which half of a key pair the text says that it is.
    pub(super) half: Option<Half>,
    pub(super) bytes: Zeroizing<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Half {
    Public,
    Private,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Unusable {
    Empty,
    AllZero,
    Unprintable,
    Quoted,
    NotAlone(Mistake),
    NotBase64,
    ApiKey,
    NotHex,
    NotUserAndPassword,
    TextAsBytes,
    NotAHeaderValue,
    KeyPairForSharedScheme,
    PrivateKeyAtReceiver,
    PublicKeyAtSender,
    #[cfg(any(feature = "ecdsa", feature = "ed25519", feature = "rsa"))]
    NotAKey(&'static str),
    NeedsFeature(Algorithm),
}

/// The keys that one secret stands for: one, or two where the sender may use the secret either
/// as text or decoded.
pub(super) fn read(material: &Material, scheme: &Scheme) -> Result<Vec<KeyBytes>, Unusable> {
    let shared = |bytes| KeyBytes { algorithm: scheme.signatures[0].algorithm, half: None, bytes };
    let text = match material {
        // A key pair's text that was read from a file must not become an HMAC key either.
        Material::Exact(bytes) if spells_key_pair(bytes) => return Err(Unusable::TextAsBytes),
        Material::Exact(bytes) if scheme.key_format == KeyFormat::UserAndPassword => {
            return Ok(vec![shared(basic_token(bytes)?)]);
        }
        Material::Exact(bytes) if scheme.sends_token() && !survives_as_header(bytes) => {
            return Err(Unusable::NotAHeaderValue);
        }
        Material::Exact(_) => return Ok(vec![shared(verbatim(material)?)]),
        Material::Pasted(text) => text,
    };
    let (bare, quoted) = trim_quotes(text);
    // `webhooks:…` would read as a line of YAML, so only the password is judged.
    if let Some(password) = password_in(bare)
        && scheme.key_format == KeyFormat::UserAndPassword
    {
        check_alone(password)?;
        return Ok(vec![shared(basic_token(&printable(bare, quoted)?)?)]);
    }
    // A PEM block's first and last lines show where the key is, whatever stands around them.
    if !(scheme.key_format == KeyFormat::Pem && bare.contains(PEM_DASHES)) {
        check_alone(bare)?;
    }
    for (prefix, half) in HALVES {
        let Some(encoded) = bare.strip_prefix(prefix) else { continue };
        // Used as an HMAC key, a public key would let anyone sign.
        if !scheme.signatures.iter().any(|format| format.algorithm == Algorithm::Ed25519) {
            return Err(Unusable::KeyPairForSharedScheme);
        }
        return Ok(vec![KeyBytes {
            algorithm: Algorithm::Ed25519,
            half: Some(half),
            bytes: base64(encoded)?,
        }]);
    }
    let prefixed = bare.strip_prefix(SHARED_PREFIX);
    let decoded = || base64(prefixed.unwrap_or(bare));
    let keys = match scheme.key_format {
        KeyFormat::Base64IfPrefixed if prefixed.is_some() => vec![decoded()?],
        KeyFormat::Text | KeyFormat::Base64IfPrefixed => vec![verbatim(material)?],
        KeyFormat::Base64 => vec![decoded()?],
        KeyFormat::TextOrBase64 => {
            std::iter::once(verbatim(material)?).chain(decoded().ok()).collect()
        }
        KeyFormat::Hex => {
            vec![not_empty(const_hex::decode(bare).map_err(|_| Unusable::NotHex)?.into())?]
        }
        KeyFormat::UserAndPassword => vec![basic_token(&verbatim(material)?)?],
        KeyFormat::Pem => vec![base64(&without_armour(bare))?],
    };
    Ok(keys.into_iter().map(shared).collect())
}

/// Refuses a secret that came with other text.
fn check_alone(text: &str) -> Result<(), Unusable> {
    match find_mistake(text) {
        Some(Mistake::Several | Mistake::Comment | Mistake::TextAfter) if text.contains('\n') => {
            Err(Unusable::Unprintable)
        }
        mistake => mistake.map(Unusable::NotAlone).map_or(Ok(()), Err),
    }
}

/// Whether this is the text of half a key pair, with whatever a file may have around it.
fn spells_key_pair(bytes: &[u8]) -> bool {
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    HALVES.iter().any(|(prefix, _)| trim_quotes(text).0.starts_with(prefix))
}

/// The password, if this is `user:password` and not a line of YAML, JSON or a shell.
fn password_in(text: &str) -> Option<&str> {
    let (user, password) = text.split_once(':')?;
    let is_user = user.chars().all(|c| c.is_alphanumeric() || "_-.@+".contains(c));
    let is_password = password.starts_with(|c: char| !c.is_whitespace() && !"\"'".contains(c));
    (is_user && is_password).then_some(password)
}

/// The token that HTTP Basic authentication makes of `user:password`.
fn basic_token(pair: &[u8]) -> Result<Zeroizing<Vec<u8>>, Unusable> {
    match pair.iter().position(|byte| *byte == b':') {
        Some(colon) if colon + 1 < pair.len() => Ok(BASE64.encode(pair).into_bytes().into()),
        _ => Err(Unusable::NotUserAndPassword),
    }
}

/// Whether a header can carry these bytes: HTTP trims a value, and allows no line break in it.
fn survives_as_header(bytes: &[u8]) -> bool {
    bytes.trim_ascii().len() == bytes.len()
        && !bytes.iter().any(|byte| byte.is_ascii_control() && *byte != b'\t')
}

/// The secret itself as the key.
pub(super) fn verbatim(material: &Material) -> Result<Zeroizing<Vec<u8>>, Unusable> {
    let (bare, quoted) = match material {
        Material::Exact(bytes) => return not_empty(bytes.clone()),
        Material::Pasted(text) => trim_quotes(text),
    };
    check_alone(bare)?;
    printable(bare, quoted)
}

fn printable(bare: &str, quoted: bool) -> Result<Zeroizing<Vec<u8>>, Unusable> {
    if bare.is_empty() || bare == SHARED_PREFIX {
        Err(Unusable::Empty)
    } else if bare.contains(char::is_control) {
        Err(Unusable::Unprintable)
    } else if quoted {
        Err(Unusable::Quoted)
    } else {
        Ok(Zeroizing::new(bare.into()))
    }
}

/// A secret that is sent to the vendor's API as it is.
#[cfg(feature = "fetch")]
pub(crate) fn secret_text(secret: &crate::Secret) -> Result<Zeroizing<String>, crate::ConfigError> {
    let unusable = |cause| {
        crate::ConfigError::new(crate::ConfigErrorKind::Secret, format!("the secret {cause}"))
    };
    Ok(Zeroizing::new(
        String::from_utf8_lossy(&verbatim(&secret.material).map_err(unusable)?).into(),
    ))
}

/// The base64 of a PEM block, whose line breaks may have become spaces or `\n` on the way.
fn without_armour(text: &str) -> Zeroizing<String> {
    let inside = text.split(PEM_DASHES).nth(2).unwrap_or(text);
    let words = inside.split("\\n").flat_map(str::split_whitespace);
    let mut joined = Zeroizing::new(String::with_capacity(inside.len()));
    joined.extend(words);
    joined
}

fn not_empty(bytes: Zeroizing<Vec<u8>>) -> Result<Zeroizing<Vec<u8>>, Unusable> {
    if bytes.is_empty() {
        Err(Unusable::Empty)
    } else if bytes.iter().all(|byte| *byte == 0) {
        // HMAC pads its key with zeros, so this is the empty key too.
        Err(Unusable::AllZero)
    } else {
        Ok(bytes)
    }
}

pub(crate) fn base64(text: &str) -> Result<Zeroizing<Vec<u8>>, Unusable> {
    if text.contains(char::is_control) {
        return Err(Unusable::Unprintable);
    }
    let mut bytes = Zeroizing::new(Vec::new());
    // The decoder's own error is discarded, because it quotes a byte of the secret.
    let cause = if api_key::resembles(text) { Unusable::ApiKey } else { Unusable::NotBase64 };
    BASE64.decode_vec(text, &mut bytes).map_err(|_| cause)?;
    not_empty(bytes)
}

impl fmt::Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("is empty"),
            Self::AllZero => f.write_str("is all zeros, which is the same as an empty key"),
            Self::Unprintable => f.write_str(
                "has a line break or control character inside it; give each secret on its own, \
                 or use Secret::from_bytes for a binary key",
            ),
            Self::Quoted => f.write_str(
                "is in quotation marks; remove them, or use Secret::from_bytes if they are part of it",
            ),
            Self::NotAlone(mistake) => mistake.fmt(f),
            Self::NotBase64 => f.write_str(
                "is not base64, which this scheme expects after the prefix; check that it is the \
                 whole signing secret, or use Secret::from_bytes if the text itself is the key",
            ),
            Self::ApiKey => f.write_str(
                "is not base64, and looks like an API key; use the endpoint's signing secret",
            ),
            Self::TextAsBytes => f.write_str("is the text of an Ed25519 key; give it to Secret::new"),
            Self::NotUserAndPassword => f.write_str("is not a user name and a password with a colon between them"),
            Self::NotHex => f.write_str("is not hexadecimal; check that it is the whole key, and for Discord the public key"),
            Self::NotAHeaderValue => f.write_str(
                "cannot be sent in a header; give it to Secret::new if white space is around it",
            ),
            Self::KeyPairForSharedScheme => f.write_str("is an Ed25519 key, which this scheme does not use"),
            Self::PrivateKeyAtReceiver => {
                f.write_str("is a private key (whsk_); a receiver needs the public one (whpk_)")
            }
            Self::PublicKeyAtSender => f.write_str("is a public key (whpk_); signing needs the private one (whsk_)"),
            #[cfg(any(feature = "ecdsa", feature = "ed25519", feature = "rsa"))]
            Self::NotAKey(expected) => write!(f, "is not {expected}"),
            Self::NeedsFeature(algorithm) => {
                let feature = match algorithm {
                    Algorithm::Ed25519 => "ed25519",
                    Algorithm::EcdsaP256 | Algorithm::EcdsaP256Raw => "ecdsa",
                    Algorithm::RsaSha256 | Algorithm::RsaSha1 | Algorithm::RsaPssSha512 => "rsa",
                    _ => "sha1",
                };
                write!(f, "needs the `{feature}` feature of tower-webhook")
            }
        }
    }
}
