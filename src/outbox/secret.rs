//! The secrets with which an endpoint's deliveries are signed, and their rotation.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::error::{Result, invalid, require};
use crate::{
    crypto::cipher::random, queue::Millis, scheme::KeyFormat, secret::Secret, sign::Signer,
};

/// How long the old secret signs beside the new one, unless the caller says otherwise.
pub(super) const OVERLAP: Duration = Duration::from_secs(24 * 3600);
/// Secrets that sign at once. Each lengthens a header, and receivers limit how many they check.
const MAX_SECRETS: usize = 5;
const MAX_OVERLAP: Duration = Duration::from_secs(365 * 24 * 3600);

const SHARED: &str = "whsec_";
const PRIVATE: &str = "whsk_";

/// What a receiver verifies deliveries with: a `whsec_` secret, or the public half of a key pair.
///
/// It is wiped on drop, and `Debug` does not print it.
#[derive(Clone)]
pub struct EndpointSecret(Zeroizing<String>);

/// Where an endpoint's next secret comes from.
#[derive(Clone)]
pub(super) enum NewSecret {
    Shared,
    KeyPair,
    Given(Zeroizing<String>),
}

/// An endpoint's secrets, the oldest first. So under a scheme with room for one signature, the old
/// secret signs until its overlap ends, and the receiver has time to add the new one.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Secrets(Vec<Entry>);

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    text: Zeroizing<String>,
    /// In milliseconds since 1970.
    expires_at: Option<i64>,
}

impl EndpointSecret {
    /// The text to show the endpoint's owner.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl Secrets {
    /// Adds a secret, and has the others sign for `overlap` at most. `None` makes one like the last.
    pub(super) fn rotate(
        &mut self,
        new: Option<NewSecret>,
        format: KeyFormat,
        overlap: Duration,
    ) -> Result<()> {
        require(overlap <= MAX_OVERLAP, "the overlap is longer than a year")?;
        let is_pair = self.0.last().is_some_and(|last| last.text.starts_with(PRIVATE));
        let generate = |prefix| {
            let mut text = Zeroizing::new(String::with_capacity(64) + prefix);
            STANDARD.encode_string(&random::<32>()[..], &mut text);
            text
        };
        let text = match new.unwrap_or(if is_pair { NewSecret::KeyPair } else { NewSecret::Shared })
        {
            NewSecret::Shared if format == KeyFormat::Hex => {
                const_hex::encode(&random::<32>()[..]).into()
            }
            NewSecret::Shared if format == KeyFormat::Pem => {
                return Err(invalid(
                    "this scheme needs a key in PEM, and none is generated; give one as the endpoint's secret",
                ));
            }
            NewSecret::Shared if format == KeyFormat::UserAndPassword => {
                return Err(invalid(
                    "this scheme needs `user:password`, and none is generated; give one as the endpoint's secret",
                ));
            }
            NewSecret::Shared => generate(SHARED),
            NewSecret::KeyPair => generate(PRIVATE),
            NewSecret::Given(text) => text,
        };
        let now = SystemTime::now();
        let (Millis(now), Millis(end)) = (now.into(), (now + overlap).into());
        for entry in &mut self.0 {
            entry.expires_at = Some(entry.expires_at.map_or(end, |own| own.min(end)));
        }
        self.0.retain(|entry| entry.expires_at > Some(now) && entry.text != text);
        require(
            self.0.len() < MAX_SECRETS,
            format_args!(
                "{MAX_SECRETS} secrets are in use already; wait until one expires, or rotate with no overlap"
            ),
        )?;
        self.0.push(Entry { text, expires_at: None });
        Ok(())
    }

    pub(super) fn for_signing(&self) -> impl Iterator<Item = Secret> {
        self.0.iter().map(|Entry { text, expires_at }| {
            let expires_at = expires_at.map(|time| Millis(time).into());
            Secret { expires_at, ..Secret::new(text.as_str()) }
        })
    }

    /// The newest secret or its public half. `signer` signs with these secrets.
    pub(super) fn for_receiver(&self, signer: &Signer) -> EndpointSecret {
        let shared = || self.0.last().map(|last| last.text.clone()).unwrap_or_default();
        EndpointSecret(signer.public_key().map_or_else(shared, Zeroizing::new))
    }
}

impl From<&EndpointSecret> for Secret {
    fn from(secret: &EndpointSecret) -> Self {
        Self::new(secret.expose())
    }
}

impl fmt::Debug for EndpointSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointSecret").finish_non_exhaustive()
    }
}
