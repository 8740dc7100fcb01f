//! The keys that have been found.
//!
//! The cache is read for every request and written every few minutes. So it is a map under a
//! read-write lock, which unlike moka records nothing on a read.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use foldhash::fast::RandomState;
use tokio::time::Instant;

use crate::verify::Keys;

/// The keys that one lookup found.
pub(super) struct Known {
    pub(super) name: Arc<str>,
    pub(super) keys: Keys,
    pub(super) asked_at: Instant,
    pub(super) expires_at: Instant,
    /// How many invalidations there had been when the lookup began.
    pub(super) epoch: u64,
    /// When the tenant was last looked up, with or without success.
    pub(super) tried_at: Mutex<Instant>,
}

/// An entry outlives its keys, so that the tenant's next lookup is not queued with those of
/// unknown tenants.
struct Entry {
    name: Arc<str>,
    expires_at: Instant,
    /// `None` once the keys have expired or been invalidated.
    known: Option<Arc<Known>>,
}

/// How many request texts that name one tenant, such as `1` and `01`, a full cache keeps.
const MAX_SPELLINGS: usize = 4;

type ByText = HashMap<Box<str>, Entry, RandomState>;

pub(super) struct KnownKeys {
    capacity: usize,
    entries: RwLock<ByText>,
}

impl KnownKeys {
    pub(super) fn new(capacity: u64) -> Self {
        Self { capacity: capacity.try_into().unwrap_or(usize::MAX), entries: RwLock::default() }
    }

    /// The tenant's keys, if they had not expired at `time`.
    pub(super) fn get(&self, text: &str, time: Instant) -> Option<Arc<Known>> {
        self.read().get(text).filter(|entry| time < entry.expires_at)?.known.clone()
    }

    /// Has keys that are still held, though expired, be used until `time`, and gives them.
    pub(super) fn prolong(&self, text: &str, time: Instant) -> Option<Arc<Known>> {
        let mut entries = self.write();
        let entry = entries.get_mut(text)?;
        entry.expires_at = entry.expires_at.max(time);
        entry.known.clone()
    }

    /// Whether a signature has verified under this text, even if the keys have gone since.
    pub(super) fn contains(&self, text: &str) -> bool {
        self.read().contains_key(text)
    }

    pub(super) fn insert(&self, text: &str, known: Arc<Known>) {
        let mut entries = self.write();
        if entries.len() >= self.capacity && !entries.contains_key(text) {
            make_room(&mut entries, self.capacity - self.capacity / 8 - 1);
        }
        let (name, expires_at) = (known.name.clone(), known.expires_at);
        entries.insert(text.into(), Entry { name, expires_at, known: Some(known) });
    }

    pub(super) fn remove(&self, text: &str) {
        self.write().remove(text);
    }

    /// Drops the keys of the tenant with this name or text.
    pub(super) fn invalidate(&self, name: &str) {
        for (text, entry) in self.write().iter_mut() {
            entry.known.take_if(|known| *known.name == *name || **text == *name);
        }
    }

    /// Drops the keys that have expired, and tells when the next ones will.
    pub(super) fn drop_expired(&self) -> Option<Instant> {
        let now = Instant::now();
        let mut entries = self.write();
        let expiries = entries.values_mut().filter_map(|entry| {
            entry.known.take_if(|known| known.expires_at <= now);
            entry.known.as_ref().map(|known| known.expires_at)
        });
        expiries.min()
    }

    fn read(&self) -> RwLockReadGuard<'_, ByText> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, ByText> {
        self.entries.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Shrinks a full cache to the `kept` entries that were looked up last, since a tenant in use is
/// looked up once a lifetime. Surplus spellings of one name go first, or one captured delivery,
/// replayed under many spellings, could push every other tenant out.
fn make_room(entries: &mut ByText, kept: usize) {
    let mut all = Vec::from_iter(entries.drain());
    all.sort_by_key(|(_, entry)| Reverse(entry.expires_at));
    let mut spellings = HashMap::<_, usize, RandomState>::default();
    let worth_keeping = all.into_iter().filter(|(_, entry)| {
        let count = spellings.entry(entry.name.clone()).or_default();
        *count += 1;
        *count <= MAX_SPELLINGS
    });
    entries.extend(worth_keeping.take(kept));
}
