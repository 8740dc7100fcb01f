//! How the replicas take their events.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Inline,
    Inbox,
    /// An inbox with ordering keys. No replica is frozen, since a run that outlasts its lease may overlap the next.
    Ordered,
}

impl Mode {
    /// The mode of a check such as `postgres-inbox`.
    pub(crate) fn of(check: &str) -> Self {
        match check.split_once('-') {
            None => Self::Inline,
            Some((_, "inbox")) => Self::Inbox,
            Some(_) => Self::Ordered,
        }
    }

    pub(crate) fn has_inbox(self) -> bool {
        self != Self::Inline
    }
}
