//! Shares the workers out among groups. The decision reads no clock and does no I/O.
//!
//! The groups that have due jobs stand in a line, and one that has been served goes to its end. That
//! stops a flood. A group whose attempts hang is stopped by a bound on how many it may have at once.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    time::Duration,
};

use foldhash::fast::RandomState;
use tokio::time::Instant;

use super::{
    Feedback, Group, Millis, Round, Share,
    pace::{FIRST_WINDOW, Pace},
};

/// A group that has attempts running may have this many for each other worker that stays free. So one
/// group gets three quarters of the workers at most, and the next three quarters of the rest.
const MAX_RUNNING_PER_FREE_WORKER: usize = 3;

type ByGroup<T> = HashMap<Group, T, RandomState>;

#[derive(Default)]
pub(super) struct Turns {
    line: VecDeque<Group>,
    /// For each group in the line, a time before which none of its jobs is known to have fallen due.
    due_from: ByGroup<Millis>,
    running: ByGroup<usize>,
    /// `None` unless each group goes at a [`Pace`] of its own.
    pacing: Option<Pacing>,
    paces: ByGroup<Pace>,
}

#[derive(Clone, Copy)]
pub(super) struct Pacing {
    /// Workers that go only to groups with no attempt running, so that very many groups can hang at once.
    pub(super) reserve: usize,
    pub(super) longest_retry: Duration,
}

impl Turns {
    pub(super) fn new(pacing: Option<Pacing>) -> Self {
        Self { pacing, ..Self::default() }
    }

    /// Whether every group with due jobs, if there is any, is held.
    pub(super) fn is_idle(&self, now: Instant) -> bool {
        self.line.iter().all(|group| self.max_running(group, now) == 0)
    }

    /// When the next hold ends.
    pub(super) fn next_release(&self, now: Instant) -> Option<Instant> {
        self.pacing?;
        self.line.iter().filter_map(|group| self.paces.get(group)?.held_until(now)).min()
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

    /// `now` is the time here and in the database.
    pub(super) fn ended(
        &mut self,
        group: Group,
        feedback: Option<Feedback>,
        now: (Instant, Millis),
    ) {
        if let Some((feedback, pacing)) = feedback.zip(self.pacing) {
            let running = self.running(&group);
            let pace = self.paces.entry(group.clone()).or_insert_with(|| Pace::new(now.0));
            pace.note(feedback, running, pacing.longest_retry, now);
        }
        if let Entry::Occupied(mut running) = self.running.entry(group) {
            *running.get_mut() -= 1;
            if *running.get() == 0 {
                running.remove();
            }
        }
    }

    /// Has a group start afresh, because its server is another or has been mended.
    pub(super) fn reset(&mut self, group: &Group) {
        self.paces.remove(group);
    }

    pub(super) fn forget_stale(&mut self, now: Instant) {
        self.paces.retain(|group, pace| !pace.is_stale(now) || self.running.contains_key(group));
    }

    fn running(&self, group: &Group) -> usize {
        self.running.get(group).copied().unwrap_or_default()
    }

    fn max_running(&self, group: &Group, now: Instant) -> usize {
        match self.pacing {
            Some(_) => self.paces.get(group).map_or(FIRST_WINDOW, |pace| pace.max_running(now)),
            None => usize::MAX,
        }
    }

    /// Deals out up to `max_jobs` of the `free` workers, one at a time, from the front of the line.
    pub(super) fn shares(&self, free: usize, max_jobs: usize, now: Instant) -> Vec<Share> {
        let (mut dealt, reserve) = (0, self.pacing.map_or(0, |pacing| pacing.reserve));
        let mut deal = |group: &Group, has: usize| {
            let running = self.running(group) + has;
            let spare = free.saturating_sub(dealt + 1 + reserve);
            let gets = dealt < max_jobs
                && (running == 0 || running < MAX_RUNNING_PER_FREE_WORKER * spare)
                && running < self.max_running(group, now);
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
        let share = |(group, max_jobs): (&Group, usize)| {
            let probe_from = self.paces.get(group).and_then(|pace| pace.probe_from);
            let due_from = self.due_from[group].max(probe_from.unwrap_or_default());
            Share { group: Some(group.clone()), due_from, max_jobs }
        };
        hands.into_iter().map(share).collect()
    }

    /// Sends each group that was served to the end of the line, or out of it if it has run dry.
    pub(super) fn note(&mut self, shares: &[Share], round: &Round) {
        let mut fetched = HashMap::<&str, (usize, Millis), RandomState>::default();
        for job in &round.jobs {
            let (count, latest) = fetched.entry(job.lease.key.tenant_field()).or_default();
            (*count, *latest) = (*count + 1, job.due_at.max(*latest));
        }
        // The shares are in the order of the line, so one pass finds them all.
        let mut position = 0;
        for Share { group, max_jobs, .. } in shares {
            let ahead = self.line.range(position..).position(|next| Some(next) == group.as_ref());
            position += ahead.unwrap_or_default();
            let Some(group) = ahead.and_then(|_| self.line.remove(position)) else { continue };
            let due_from = self.due_from.remove(&group).unwrap_or_default();
            let (count, latest) = fetched.get(&*group.0).copied().unwrap_or((0, due_from));
            if self.paces.get_mut(&group).and_then(|pace| pace.probe_from.take()).is_some() {
                // That probe passed over the older jobs.
                self.add(group, due_from);
            } else if count + round.parked >= *max_jobs {
                self.add(group, latest);
            }
        }
    }
}
