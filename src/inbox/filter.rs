//! Which events to list.

use std::{fmt, str::FromStr, time::SystemTime};

use super::{Entry, State};
use crate::error::ConfigError;

/// Picks a page of events for [`Inbox::list`](super::Inbox::list), the newest first.
#[derive(Debug, Clone)]
#[must_use]
pub struct Filter {
    pub(super) state: Option<State>,
    pub(super) event_type: Option<String>,
    pub(super) since: Option<SystemTime>,
    pub(super) before: Option<SystemTime>,
    pub(super) after: Option<Cursor>,
    pub(super) limit: usize,
}

/// One page of a list.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Page {
    /// The events, the newest first.
    pub entries: Vec<Entry>,
    /// Give it to [`Filter::after`] for the next page. The last page has none.
    pub next: Option<Cursor>,
}

/// A place in a list, which holds while events come and change. It prints and parses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub(super) received_at: i64,
    pub(super) seq: i64,
}

impl Filter {
    /// Every event, 100 to a page.
    pub fn new() -> Self {
        Self { state: None, event_type: None, since: None, before: None, after: None, limit: 100 }
    }

    /// Only those in this state.
    pub fn state(self, state: State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only those of exactly this [type](crate::Verified::event_type).
    pub fn event_type(self, event_type: impl Into<String>) -> Self {
        Self { event_type: Some(event_type.into()), ..self }
    }

    /// Only those received at `time` or later.
    pub fn since(self, time: SystemTime) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Only those received before `time`.
    pub fn before(self, time: SystemTime) -> Self {
        Self { before: Some(time), ..self }
    }

    /// The page that follows the one with this [`next`](Page::next).
    pub fn after(self, cursor: Cursor) -> Self {
        Self { after: Some(cursor), ..self }
    }

    /// Sets the size of a page, which is held between 1 and 1,000.
    pub fn limit(self, events: usize) -> Self {
        Self { limit: events.clamp(1, 1000), ..self }
    }
}

impl Default for Filter {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.received_at, self.seq)
    }
}

impl FromStr for Cursor {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let parse = |(time, seq): (&str, &str)| {
            Some(Self { received_at: time.parse().ok()?, seq: seq.parse().ok()? })
        };
        text.split_once('-')
            .and_then(parse)
            .ok_or_else(|| ConfigError::setting("this is not a cursor"))
    }
}
