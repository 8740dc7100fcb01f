use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{
    api_key,
    parse::{self, KeyBytes, Unusable},
};
use crate::{
    clock::since_epoch,
    error::{ConfigError, ConfigErrorKind},
    scheme::{Algorithm, CompiledScheme},
    secret::Secret,
};

/// The keys that a list of secrets gives under one scheme, or that were fetched.
pub(crate) struct Keyring<K> {
    entries: Vec<Entry<K>>,
    last_match: AtomicUsize,
}

#[derive(Clone)]
pub(crate) struct Entry<K> {
    pub(crate) key: K,
    pub(crate) algorithm: Algorithm,
    pub(crate) origin: Arc<Origin>,
    pub(crate) resembles_api_key: bool,
    expires_at: Option<Duration>,
}

/// What a verified delivery may keep of the secret that matched: nothing secret.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(crate) compiled: Arc<CompiledScheme>,
    pub(crate) tenant: Option<Arc<str>>,
    pub(crate) index: usize,
    pub(crate) label: Option<String>,
}

impl<K: for<'a> TryFrom<&'a KeyBytes, Error = Unusable>> Keyring<K> {
    pub(crate) fn new(
        compiled: &Arc<CompiledScheme>,
        tenant: Option<&Arc<str>>,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
        now: Duration,
    ) -> Result<Self, ConfigError> {
        let error = |message: String| ConfigError::new(ConfigErrorKind::Secret, message);
        let mut entries = Vec::new();
        for (index, secret) in secrets.into_iter().enumerate() {
            let Secret { material, label, expires_at } = secret.into();
            let unusable = |cause: Unusable| match &label {
                Some(label) => error(format!("the secret {label:?} {cause}")),
                None => error(format!("secret {} {cause}", index + 1)),
            };
            let tenant = tenant.cloned();
            let origin = Arc::new(Origin {
                compiled: compiled.clone(),
                tenant,
                index,
                label: label.clone(),
            });
            for bytes in parse::read(&material, &compiled.scheme).map_err(unusable)? {
                entries.push(Entry {
                    key: K::try_from(&bytes).map_err(unusable)?,
                    algorithm: bytes.algorithm,
                    origin: origin.clone(),
                    resembles_api_key: str::from_utf8(&bytes.bytes).is_ok_and(api_key::resembles),
                    expires_at: expires_at.map(since_epoch),
                });
            }
        }
        if entries.is_empty() {
            return Err(error("no secret was given".into()));
        }
        if !entries.iter().any(|entry| entry.is_live(|| now)) {
            return Err(error("every secret has already expired".into()));
        }
        Ok(Self { entries, last_match: AtomicUsize::new(0) })
    }
}

impl<K> Keyring<K> {
    /// A keyring that no signature matches.
    pub(crate) fn empty() -> Self {
        Self { entries: Vec::new(), last_match: AtomicUsize::new(0) }
    }

    /// Adds a public key that was found. Its id becomes its label.
    #[cfg(feature = "x509")]
    pub(crate) fn with_found(
        mut self,
        compiled: &Arc<CompiledScheme>,
        id: Option<String>,
        key: K,
        expires_at: Option<Duration>,
    ) -> Self {
        let origin =
            Arc::new(Origin { compiled: compiled.clone(), tenant: None, index: 0, label: id });
        let algorithm = compiled.scheme.signatures[0].algorithm;
        self.entries.push(Entry { key, algorithm, origin, resembles_api_key: false, expires_at });
        self
    }

    /// These keys, and after them those of one more secret.
    pub(crate) fn followed_by(&self, later: &Self) -> Self
    where
        K: Clone,
    {
        let index = self.entries.last().map_or(0, |last| last.origin.index + 1);
        let renumbered = later.entries.iter().map(|entry| {
            let Origin { compiled, tenant, label, .. } = &*entry.origin;
            let origin = Origin {
                compiled: compiled.clone(),
                tenant: tenant.clone(),
                index,
                label: label.clone(),
            };
            Entry { origin: Arc::new(origin), ..entry.clone() }
        });
        Self {
            entries: self.entries.iter().cloned().chain(renumbered).collect(),
            last_match: AtomicUsize::new(0),
        }
    }

    pub(crate) fn entries(&self) -> &[Entry<K>] {
        &self.entries
    }

    /// A key that `matches`, trying first the one that did last time: a sender keeps to one secret
    /// for days, and each try hashes the body.
    #[inline]
    pub(crate) fn find_likeliest(&self, matches: impl Fn(&Entry<K>) -> bool) -> Option<&Entry<K>> {
        let last = self.last_match.load(Relaxed);
        if matches(self.entries.get(last)?) {
            return Some(&self.entries[last]);
        }
        let (index, entry) = self
            .entries
            .iter()
            .enumerate()
            .find(|(index, entry)| *index != last && matches(entry))?;
        self.last_match.store(index, Relaxed);
        Some(entry)
    }
}

impl<K> Entry<K> {
    pub(crate) fn is_live(&self, now: impl FnOnce() -> Duration) -> bool {
        self.expires_at.is_none_or(|expiry| now() < expiry)
    }
}
