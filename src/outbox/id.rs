//! How endpoints, tenants, messages and deliveries are named.
//!
//! A message's key is `id:tenant`, and that of its delivery `@outbox:endpoint:id:tenant`.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::error::{OutboxError, Result, require};
use crate::{
    crypto::cipher::random,
    key::{Key, MAX_FIELD},
    queue::{Group, Kind},
    store::sql::outbox::AFTER_KEYS,
    util::text::trim_quotes,
};

const PREFIX: &str = "ep_";
const RANDOM_BYTES: usize = 12;

/// The id of an endpoint, such as `ep_5f0c1e9a7b3d42c68e1f0a9d`. It prints and parses.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct EndpointId(pub(super) String);

/// The tenants that a handle covers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Tenants {
    All,
    One(String),
    /// What is left when one tenant is narrowed to another.
    Nothing,
}

/// The parts of a delivery's key.
pub(super) struct DeliveryKey<'a> {
    pub(super) endpoint: &'a str,
    pub(super) message: &'a str,
}

impl EndpointId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn random() -> Self {
        Self(format!("{PREFIX}{}", const_hex::encode(*random::<RANDOM_BYTES>())))
    }

    pub(super) fn group(&self) -> Group {
        Group(self.as_str().into())
    }
}

impl FromStr for EndpointId {
    type Err = OutboxError;

    fn from_str(text: &str) -> Result<Self> {
        let (text, _) = trim_quotes(text);
        let is_id = text.strip_prefix(PREFIX).is_some_and(|hex| {
            hex.len() == 2 * RANDOM_BYTES && hex.bytes().all(|byte| byte.is_ascii_hexdigit())
        });
        require(is_id, "an endpoint's id is ep_ and 24 hex digits")?;
        Ok(Self(text.to_ascii_lowercase()))
    }
}

impl fmt::Display for EndpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Tenants {
    pub(super) fn narrowed(&self, tenant: &str) -> Self {
        match self {
            Self::All => Self::One(tenant.into()),
            Self::One(own) if own == tenant => self.clone(),
            Self::One(_) | Self::Nothing => Self::Nothing,
        }
    }

    /// The one tenant that is covered, as it stands in a key, or `None` for all.
    pub(super) fn field(&self) -> Option<String> {
        match self {
            Self::All => None,
            Self::One(tenant) => Some(Key::field(tenant)),
            // No field has a bare equals sign.
            Self::Nothing => Some("=".into()),
        }
    }

    /// The tenant that new endpoints and messages belong to, as it stands in a key.
    pub(super) fn owner(&self) -> Result<String> {
        require(*self != Self::Nothing, "this handle is another tenant's")?;
        let fits = !matches!(self, Self::One(tenant) if tenant.len() > MAX_FIELD);
        require(fits, format_args!("a tenant's name has up to {MAX_FIELD} bytes"))?;
        Ok(self.field().unwrap_or_default())
    }

    /// The keys that a message with this id has among these tenants.
    pub(super) fn message_keys(&self, id: &str) -> RangeInclusive<String> {
        match self.field() {
            Some(tenant) => message_key(id, &tenant)..=message_key(id, &tenant),
            None => message_key(id, "")..=message_key(id, &AFTER_KEYS.to_string()),
        }
    }
}

impl<'a> DeliveryKey<'a> {
    pub(super) fn of(key: &'a Key) -> Option<Self> {
        let (_, rest) = key.as_str().split_once(':').filter(|_| Kind::of(key) == Kind::Outbox)?;
        rest.split_once(':').map(|(endpoint, message)| Self { endpoint, message })
    }

    pub(super) fn message_id(&self) -> String {
        text_of(self.message.split(':').next().unwrap_or_default())
    }

    /// As it stands in the key.
    pub(super) fn tenant(&self) -> &'a str {
        self.message.rsplit(':').next().unwrap_or_default()
    }
}

pub(super) fn message_key(id: &str, tenant_field: &str) -> String {
    format!("{}:{tenant_field}", Key::field(id))
}

/// The name in a tenant's field, or `None` for the tenant with no name.
pub(super) fn tenant_of(field: &str) -> Option<String> {
    (!field.is_empty()).then(|| text_of(field))
}

fn text_of(field: &str) -> String {
    percent_decode_str(field).decode_utf8_lossy().into()
}
