//! Bounds the memory of all unverified bodies together.
//!
//! A request that must wait leaves its bytes here, and when there are too many, the oldest request
//! loses its own. A genuine delivery arrives whole within moments, so strangers can push it out only
//! by sending half the budget in that time: a buffer is charged for up to twice what it holds.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex},
    task::Waker,
};

use bytes::Bytes;

use super::buffer::Buffer;
use crate::lock::lock;

pub(super) const DEFAULT_BUDGET: usize = 256 << 20;

pub(super) struct Budget {
    limit: usize,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// By the order in which their requests first waited.
    deposits: BTreeMap<u64, (Buffer, Waker)>,
    bytes: usize,
    issued: u64,
}

/// One request's place in a [`Budget`].
pub(super) struct Account<'a> {
    budget: &'a Budget,
    place: Option<u64>,
}

/// The request's bytes were dropped to make room for a later one's.
pub(super) struct Evicted;

impl Budget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, ledger: Mutex::default() })
    }

    pub(super) fn of_the_process() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Budget>> = LazyLock::new(|| Budget::new(DEFAULT_BUDGET));
        SHARED.clone()
    }

    pub(super) fn account(&self) -> Account<'_> {
        Account { budget: self, place: None }
    }
}

impl Account<'_> {
    /// `waker` is woken if the bytes are evicted.
    pub(super) fn deposit(&mut self, buffer: Buffer, waker: &Waker) {
        let mut ledger = lock(&self.budget.ledger);
        ledger.issued += 1;
        ledger.bytes += buffer.size();
        let place = *self.place.get_or_insert(ledger.issued);
        ledger.deposits.insert(place, (buffer, waker.clone()));
        let mut evicted = Vec::new();
        while ledger.bytes > self.budget.limit
            && let Some((_, oldest)) = ledger.deposits.pop_first()
        {
            ledger.bytes -= oldest.0.size();
            evicted.push(oldest);
        }
        drop(ledger);
        evicted.into_iter().for_each(|(_, waker)| waker.wake());
    }

    pub(super) fn withdraw(&mut self) -> Result<Buffer, Evicted> {
        let place = self.place.ok_or(Evicted)?;
        let mut ledger = lock(&self.budget.ledger);
        let (buffer, _) = ledger.deposits.remove(&place).ok_or(Evicted)?;
        ledger.bytes -= buffer.size();
        Ok(buffer)
    }

    /// The whole body that was deposited, which stays there.
    pub(super) fn peek(&self) -> Result<Bytes, Evicted> {
        let ledger = lock(&self.budget.ledger);
        let (buffer, _) =
            self.place.and_then(|place| ledger.deposits.get(&place)).ok_or(Evicted)?;
        Ok(buffer.to_bytes())
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        let _ = self.withdraw();
    }
}
