//! Shares the workers out among groups. The decision takes no clock and does no I/O.
//!
//! The groups that have due jobs stand in a line, and one that has been served goes to its end. That
//! stops a flood. A group whose attempts hang is stopped by a bound on how many it may have at once.

use std::collections::{HashMap, VecDeque, hash_map::Entry};

use super::{Group, Millis, Round, Share};

/// A group that has attempts running may have this many for each other worker that stays free. So one
/// group gets three quarters of the workers at most, and the next three quarters of the rest.
const MAX_RUNNING_PER_FREE_WORKER: usize = 3;

#[derive(Default)]
pub(super) struct Turns {
    line: VecDeque<Group>,
    /// For each group in the line, a time before which none of its jobs is known to have fallen due.
    due_from: HashMap<Group, Millis>,
    running: HashMap<Group, usize>,
}

impl Turns {
    pub(super) fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    /// Notes that the group may have jobs that fell due at `due_from` or later.
    pub(super) fn add(&mut self, group: Group, due_from: Millis) {
        match self.due_from.entry(group) {
            Entry::Occupied(mut known) => *known.get_mut() = due_from.min(*known.get()),
            Entry::Vacant(new) => {
                self.line.push_back(new.key().clone());
                new.insert(due_from);
            }
        }
    }

    pub(super) fn began(&mut self, group: Group) {
        *self.running.entry(group).or_default() += 1;
    }

    pub(super) fn ended(&mut self, group: Group) {
        if let Entry::Occupied(mut running) = self.running.entry(group) {
            *running.get_mut() -= 1;
            if *running.get() == 0 {
                running.remove();
            }
        }
    }

    /// Deals out up to `max_jobs` of the `free` workers, one at a time, from the front of the line.
    pub(super) fn shares(&self, free: usize, max_jobs: usize) -> Vec<Share> {
        let mut dealt = 0;
        let mut deal = |group: &Group, has: usize| {
            let running = self.running.get(group).unwrap_or(&0) + has;
            let gets = dealt < max_jobs
                && (running == 0 || running < MAX_RUNNING_PER_FREE_WORKER * (free - dealt - 1));
            dealt += usize::from(gets);
            gets
        };
        let first = self.line.iter().filter(|group| deal(group, 0)).take(max_jobs);
        let mut hands = Vec::from_iter(first.map(|group| (group, 1)));
        let mut has_dealt = true;
        while has_dealt {
            has_dealt = false;
            for (_, has) in hands.iter_mut().filter(|(group, has)| deal(group, *has)) {
                (*has, has_dealt) = (*has + 1, true);
            }
        }
        let share = |(group, max_jobs): (&Group, usize)| Share {
            group: Some(group.clone()),
            due_from: self.due_from[group],
            max_jobs,
        };
        hands.into_iter().map(share).collect()
    }

    /// Sends each group that was served to the end of the line, or out of it if it has run dry.
    pub(super) fn note(&mut self, shares: &[Share], round: &Round) {
        for Share { group, due_from, max_jobs } in shares {
            let position = self.line.iter().position(|waiting| Some(waiting) == group.as_ref());
            let Some(group) = position.and_then(|position| self.line.remove(position)) else {
                continue;
            };
            self.due_from.remove(&group);
            let jobs = round.jobs.iter().filter(|job| job.lease.key.tenant_field() == &*group.0);
            let (fetched, latest) = (jobs.clone().count(), jobs.map(|job| job.due_at).max());
            if fetched + round.parked >= *max_jobs {
                self.add(group, latest.unwrap_or(*due_from));
            }
        }
    }
}
