//! Acknowledge at once, process later, and lose nothing.
//!
//! [`WebhookBuilder::inbox`](crate::WebhookBuilder::inbox) has the layer store each delivery and
//! answer, [`Workers`] run the handlers, and [`Inbox`] finds, replays, discards and pauses the stored
//! events. The [manual](crate::manual::inbox) says when to choose it.

mod entry;
mod intake;
mod labels;
mod mask;
mod operator;
mod ordering;
mod redact;
mod stored_request;
mod views;
mod workers;

pub use self::{
    entry::{Details, Entry, Page},
    operator::Inbox,
    workers::{DeadLetter, Workers},
};
pub(crate) use self::{
    intake::{Intake, IntakeSettings},
    ordering::OrderBy,
    redact::Redaction,
    workers::StoredDelivery,
};
pub use crate::{
    permanent::Permanent,
    queue::{
        Attempt, AttemptOutcome, Bulk, Change, Counts, Cursor, Filter, Pause, Paused, State,
        Summary,
    },
};
