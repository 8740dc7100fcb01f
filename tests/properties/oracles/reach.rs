//! Counts the cases that an oracle judges, so that a test can tell when its inputs miss them.

use std::{cell::RefCell, collections::BTreeMap};

thread_local! {
    pub(crate) static REACHED: RefCell<BTreeMap<&'static str, u32>> = RefCell::default();
}

pub(super) fn reached(case: &'static str) {
    // A fuzzer would take the growing map for new coverage.
    if cfg!(test) {
        REACHED.with_borrow_mut(|counts| *counts.entry(case).or_default() += 1);
    }
}

pub(super) fn reached_if(condition: bool, case: &'static str) {
    if condition {
        reached(case);
    }
}
