use std::{fmt, str::FromStr, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::{error::ConfigError, util::text::trim_quotes};

/// What is left unescaped is inert in a log line, a shell and a Redis key.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

/// A longer field is written as its digest, which bounds the key.
pub(crate) const MAX_FIELD: usize = 128;

/// The name under which a store remembers an event: `endpoint:tenant:scope:id`.
///
/// Different events never share a key. It is under 2 KiB of letters, digits and `-_./:%=@`, and it
/// appears in the logs; parse it back to [`forget`](crate::WebhookLayer::forget) the event.
///
/// ```
/// let key: tower_webhook::Key = "billing::/webhooks:msg_1".parse()?;
/// assert_eq!(key.as_str(), "billing::/webhooks:msg_1");
/// # Ok::<(), tower_webhook::ConfigError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<Inner>);

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Inner {
    text: String,
    fingerprint: u128,
}

/// A short digest of a request's path, which a store keeps with an event's record.
///
/// Where one key covers several paths, it tells a retry from a delivery to another destination.
/// See [`Store::claim_at`](crate::store::Store::claim_at).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PathDigest([u8; 8]);

impl PathDigest {
    /// The digest as a store keeps it.
    pub fn to_bytes(self) -> [u8; 8] {
        self.0
    }

    /// The digest that [`to_bytes`](Self::to_bytes) gave these bytes for.
    pub fn from_bytes(bytes: [u8; 8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn of(path: &str) -> Self {
        let mut first = [0; 8];
        first.copy_from_slice(&Sha256::digest(path)[..8]);
        Self(first)
    }

    /// Whether two deliveries are known to have come to different paths. An absent digest matches
    /// any path.
    pub(crate) fn conflict(one: Option<Self>, other: Option<Self>) -> bool {
        one.zip(other).is_some_and(|(one, other)| one != other)
    }
}

/// One field of a key. No two variants are written alike, since `=` and `@` are escaped in text.
#[derive(Clone, Copy)]
pub(crate) enum KeyField<'a> {
    Text(&'a str),
    /// An id that the user's function chose, kept apart from the sender's own ids.
    ChosenId(&'a str),
    /// A request's path, which may hold a token and so is written as its digest.
    Path(&'a str),
    /// An id that different events may share, and the digest of the body that tells them apart.
    IdAndBody {
        id: &'a str,
        body: &'a [u8],
    },
    /// The digest of a body that has no id, but that no other event can have.
    Body(&'a [u8]),
    /// Stands in for the id of a delivery that has none, so that an exact replay is a duplicate.
    ReplayGuard {
        timestamp_nanos: u128,
        body: &'a [u8],
    },
    /// A random id, which lets the inbox hold a delivery that nothing identifies.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    Unique([u8; 16]),
    /// The digest of the signed values that name an event, where the body is not signed as a whole.
    Signed(&'a [u8]),
    /// A signature that does not cover its body, and with it the one body that it has come with.
    Signature {
        signed: &'a [u8],
        body: Option<&'a [u8]>,
    },
    /// The random id under which a readiness check writes, which is no event's.
    Probe([u8; 16]),
}

impl Key {
    /// The key as text.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    pub(crate) fn new(endpoint: &str, tenant: &str, scope: KeyField<'_>, id: KeyField<'_>) -> Self {
        let mut text = String::with_capacity(MAX_FIELD);
        for field in [KeyField::Text(endpoint), KeyField::Text(tenant), scope] {
            field.write(&mut text);
            text.push(':');
        }
        id.write(&mut text);
        Self::from_text(text)
    }

    /// The first 128 bits of the key's SHA-256.
    pub(crate) fn fingerprint(&self) -> u128 {
        self.0.fingerprint
    }

    fn from_text(text: String) -> Self {
        let mut first = [0; 16];
        first.copy_from_slice(&Sha256::digest(&text)[..16]);
        Self(Arc::new(Inner { text, fingerprint: u128::from_be_bytes(first) }))
    }
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
impl Key {
    /// `text` as it is written in a field of a key.
    pub(crate) fn field(text: &str) -> String {
        let mut field = String::new();
        KeyField::Text(text).write(&mut field);
        field
    }

    pub(crate) fn tenant_field(&self) -> &str {
        self.as_str().split(':').nth(1).unwrap_or_default()
    }

    pub(crate) fn id_field(&self) -> &str {
        self.as_str().rsplit(':').next().unwrap_or_default()
    }
}

impl KeyField<'_> {
    fn write(self, key: &mut String) {
        match self {
            Self::Text(text) if text.len() > MAX_FIELD => write_digest(key, "", &[text.as_bytes()]),
            Self::Text(text) => key.extend(percent_encode(text.as_bytes(), ESCAPED)),
            Self::ChosenId(id) => {
                key.push_str("chosen=");
                Self::Text(id).write(key);
            }
            #[cfg(any(feature = "postgres", feature = "sqlite"))]
            Self::Unique(random) => key.extend(["unique=", &const_hex::encode(random)]),
            Self::Probe(random) => key.extend(["probe=", &const_hex::encode(random)]),
            Self::Signed(values) => write_digest(key, "signed=", &[values]),
            Self::Signature { signed, body } => {
                write_digest(key, "signature=", &[signed]);
                body.inspect(|body| write_digest(key, "", &[body]));
            }
            Self::Path(path) => write_digest(key, "path=", &[path.as_bytes()]),
            Self::IdAndBody { id, body } => {
                Self::Text(id).write(key);
                write_digest(key, "", &[body]);
            }
            Self::Body(body) => write_digest(key, "body=", &[body]),
            Self::ReplayGuard { timestamp_nanos, body } => {
                write_digest(key, "replay=", &[&timestamp_nanos.to_be_bytes(), body]);
            }
        }
    }
}

fn write_digest(key: &mut String, label: &str, pieces: &[&[u8]]) {
    let digest = pieces.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
    key.push_str(label);
    key.push('@');
    key.push_str(const_hex::Buffer::<32>::new().format(&digest.into()));
}

impl FromStr for Key {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let (text, _) = trim_quotes(text);
        let text = text.strip_prefix("key=").unwrap_or(text);
        // Stores rely on this alphabet and this length.
        let is_inert =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./:%=@".contains(&byte));
        if text.split(':').count() != 4 || text.len() >= 2048 || !is_inert {
            return Err(ConfigError::setting(
                "a key has the form endpoint:tenant:scope:id; copy it whole from the log",
            ));
        }
        Ok(Self::from_text(text.into()))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.0.text).finish()
    }
}
