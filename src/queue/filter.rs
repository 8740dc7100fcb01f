//! Which jobs an operator's query is about.

use std::{fmt, ops::RangeInclusive, str::FromStr, time::SystemTime};

use super::{AttemptOutcome, JobId, Millis, State};
use crate::error::ConfigError;

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

/// Picks events to [list](crate::inbox::Inbox::list), [count](crate::inbox::Inbox::count), or
/// [replay or discard](crate::inbox::Inbox::bulk). An event must meet every condition.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Filter {
    pub(crate) id: Option<String>,
    pub(crate) tenant: Option<String>,
    pub(crate) state: Option<State>,
    pub(crate) event_type: Option<String>,
    pub(crate) outcome: Option<AttemptOutcome>,
    pub(crate) halted: bool,
    pub(crate) since: Option<SystemTime>,
    pub(crate) before: Option<SystemTime>,
    pub(crate) after: Option<Cursor>,
    pub(crate) limit: Option<usize>,
    pub(crate) only: Option<Only>,
    /// Only the outbox's deliveries of the messages with these keys.
    pub(crate) messages: Option<RangeInclusive<String>>,
}

/// A condition that the queue's own operations add to a filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Only {
    /// Not done or dead since after this time.
    EndedBy(Millis),
    NotParked,
    /// Parked, though no pause covers it any more.
    Resumed,
    /// Stored by a release that did not write all the [`Labels`](super::Labels).
    Unlabelled,
}

/// A place in a list, which holds while events come and change. It prints and parses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub(crate) time: Millis,
    pub(crate) id: JobId,
}

impl Filter {
    /// Every event, 100 to a page.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those that the sender, or [`id_fn`](crate::WebhookBuilder::id_fn), gave exactly this id.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Only those of this [tenant](crate::Verified::tenant).
    pub fn tenant(self, tenant: impl Into<String>) -> Self {
        Self { tenant: Some(tenant.into()), ..self }
    }

    /// Only those in this state.
    pub fn state(self, state: State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only those that [`Dispatch`](crate::Dispatch) would match with this: a type such as
    /// `pull_request`, or a type and an action such as `pull_request.opened`.
    pub fn event_type(self, event_type: impl Into<String>) -> Self {
        Self { event_type: Some(event_type.into()), ..self }
    }

    /// Only those whose latest attempt ended this way.
    pub fn outcome(self, outcome: AttemptOutcome) -> Self {
        Self { outcome: Some(outcome), ..self }
    }

    /// Only the dead letters that halt their [ordering key](crate::WebhookBuilder::order_by).
    pub fn halted(self) -> Self {
        Self { halted: true, ..self }
    }

    /// Only those received at `time` or later.
    pub fn since(self, time: SystemTime) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Only those received before `time`.
    pub fn before(self, time: SystemTime) -> Self {
        Self { before: Some(time), ..self }
    }

    /// The page that follows the one with this [`next`](crate::inbox::Page::next).
    pub fn after(self, cursor: Cursor) -> Self {
        Self { after: Some(cursor), ..self }
    }

    /// Sets the size of a page, which is held between 1 and 1,000. It also bounds how many events
    /// are replayed or discarded, the oldest first.
    pub fn limit(self, events: usize) -> Self {
        Self { limit: Some(events), ..self }
    }

    pub(crate) fn page_size(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE)
    }

    pub(crate) fn only(self, only: Only) -> Self {
        Self { only: Some(only), ..self }
    }

    /// Leaves out the jobs that were stored after `time`.
    pub(crate) fn stored_by(self, Millis(time): Millis) -> Self {
        let end = SystemTime::from(Millis(time + 1));
        Self { before: Some(self.before.map_or(end, |before| before.min(end))), ..self }
    }

    /// Whether a job in this state can match.
    pub(crate) fn admits(&self, state: State) -> bool {
        let fits_outcome = match self.outcome {
            None => true,
            // A running job's latest attempt is the one that runs.
            Some(outcome) => (outcome == AttemptOutcome::Running) == (state == State::Running),
        };
        self.state.is_none_or(|only| only == state)
            && (!self.halted || state == State::Dead)
            && fits_outcome
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.time.0, self.id.0)
    }
}

impl FromStr for Cursor {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let parse = |(time, id): (&str, &str)| {
            Some(Self { time: Millis(time.parse().ok()?), id: JobId(id.parse().ok()?) })
        };
        text.split_once('-')
            .and_then(parse)
            .ok_or_else(|| ConfigError::setting("this is not a cursor"))
    }
}

impl Cursor {
    /// A place before every job.
    pub(crate) const START: Self = Self { time: Millis(i64::MIN), id: JobId(0) };
}
