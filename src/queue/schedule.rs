//! Chooses what a pool fetches next: the jobs that have been due longest, or each group's in turn.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
};

use tokio::time::Instant;

use super::{
    Finished, Group, Kind, LeasedJob, PoolSettings, Queue, Round, Share,
    scan::{Found, Scan},
    survey::Surveyor,
    turns::{Pacing, Turns},
    wake::Due,
};
use crate::error::StoreError;

/// Jobs in one fetch.
pub(super) const MAX_FETCH_JOBS: usize = 64;

pub(super) struct Schedule {
    scan: Scan,
    /// `None` if the queue has no groups.
    groups: Option<Groups>,
    /// When the workers were last shared out. A hold that has ended since then calls for a round.
    shared_at: Instant,
}

struct Groups {
    is_enabled: Arc<AtomicBool>,
    turns: Turns,
    surveyor: Surveyor,
}

impl Schedule {
    pub(super) fn new(queue: &Arc<Queue>, settings: &PoolSettings) -> Self {
        let pacing = (queue.kind() == Kind::Outbox).then(|| Pacing {
            reserve: settings.concurrency / 4,
            longest_retry: settings.policy.0.iter().max().copied().unwrap_or_default(),
        });
        let groups = queue.discipline.takes_turns.clone().map(|is_enabled| Groups {
            is_enabled,
            turns: Turns::new(pacing),
            surveyor: Surveyor::new(queue.clone(), settings.poll_interval),
        });
        Self { scan: Scan::new(), groups, shared_at: Instant::now() }
    }

    fn by_turns(&mut self) -> Option<&mut Groups> {
        self.groups.as_mut().filter(|groups| groups.is_enabled.load(Ordering::Relaxed))
    }

    /// What to fetch for this many free workers.
    pub(super) fn shares(&mut self, free: usize) -> Result<Vec<Share>, StoreError> {
        let (max_jobs, now) = (free.min(MAX_FETCH_JOBS), Instant::now());
        self.shared_at = now;
        let Some(Groups { turns, surveyor, .. }) = self.by_turns() else {
            return Ok(Vec::from_iter((max_jobs > 0).then(|| self.scan.share(max_jobs))));
        };
        if let Some(found) = surveyor.advance()? {
            found.into_iter().for_each(|(group, due_from)| turns.add(group, due_from));
            turns.forget_stale(now);
        }
        Ok(turns.shares(free, max_jobs, now))
    }

    /// Notes the result of a round that was sent at `sent`, and that leaves `free` workers.
    pub(super) fn note(
        &mut self,
        shares: &[Share],
        sent: Instant,
        round: &Round,
        free: usize,
    ) -> Found {
        if let [share @ Share { group: None, .. }] = shares {
            return self.scan.note(share, sent, round);
        }
        let Some(Groups { turns, .. }) = self.by_turns() else { return Found::Waiting };
        turns.note(shares, round);
        if turns.shares(free, free.min(1), Instant::now()).is_empty() {
            self.without_fetch()
        } else {
            Found::MaybeMore
        }
    }

    /// What is known of the due jobs when there is nothing to fetch.
    pub(super) fn without_fetch(&mut self) -> Found {
        match self.by_turns().filter(|groups| groups.turns.is_idle(Instant::now())) {
            Some(groups) if groups.surveyor.is_current() => Found::NoneAtAll,
            Some(groups) if groups.surveyor.next_at().is_some() => Found::NoneAhead,
            _ => Found::Waiting,
        }
    }

    pub(super) fn began(&mut self, lease: &LeasedJob) {
        if let Some(groups) = &mut self.groups {
            groups.turns.began(Group::of(&lease.key));
        }
    }

    pub(super) fn ended(&mut self, finished: &Finished) {
        if let Some(groups) = &mut self.groups {
            let now = Instant::now();
            let now = (now, groups.surveyor.database_time(now));
            groups.turns.ended(Group::of(&finished.lease.key), finished.feedback, now);
        }
    }

    /// Notes that these attempts are about to be recorded, which may give their lanes new heads.
    pub(super) fn recording(&mut self, finished: &[Finished]) {
        let Some(Groups { turns, surveyor, .. }) = self.by_turns() else { return };
        for finished in finished.iter().filter(|finished| finished.left_lane().is_some()) {
            turns.add(Group::of(&finished.lease.key), surveyor.database_time(Instant::now()));
        }
    }

    /// Notes that attempts have just been recorded, so that no earlier survey shows the queue idle.
    pub(super) fn recorded(&mut self) {
        self.groups.iter_mut().for_each(|groups| groups.surveyor.note_change());
    }

    pub(super) fn woken(&mut self, due: Due) {
        let Some(Groups { turns, surveyor, .. }) = self.by_turns() else { return };
        match due {
            Due::In(groups, since) => groups
                .iter()
                .for_each(|group| turns.add(group.clone(), surveyor.database_time(since))),
            Due::Anywhere => surveyor.look_everywhere(),
            Due::Soon => surveyor.hurry(),
            Due::Afresh(group) => turns.reset(&group),
        }
    }

    /// Notes that a retry has fallen due.
    pub(super) fn timer_fired(&mut self) {
        self.by_turns().into_iter().for_each(|groups| groups.surveyor.look());
    }

    /// Has the next look cover every due job.
    pub(super) fn rescan(&mut self) {
        self.scan.rescan_at = Instant::now();
        self.by_turns().into_iter().for_each(|groups| groups.surveyor.look_everywhere_now());
    }

    /// When to look again, after a round that found this.
    pub(super) fn next_look(&mut self, found: Found) -> Option<Instant> {
        let shared_at = self.shared_at;
        match self.by_turns() {
            Some(Groups { turns, surveyor, .. }) => {
                surveyor.next_at().into_iter().chain(turns.next_release(shared_at)).min()
            }
            None => (found == Found::NoneAhead).then_some(self.scan.rescan_at),
        }
    }

    /// Completes once a survey has ended.
    pub(super) fn poll_survey(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.by_turns().map_or(Poll::Pending, |groups| groups.surveyor.poll_ended(cx))
    }
}
