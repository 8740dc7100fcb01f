//! The span of a worker's attempt.

use tracing::{Span, field::Empty};

use crate::{util::text::printable, verify::Verified};

/// Characters of a sender's text in one field. Every log line inside the span repeats them.
const MAX_FIELD: usize = 128;

pub(super) fn of_attempt(endpoint: &str, event: &Verified) -> Span {
    let span = tracing::info_span!(
        target: "tower_webhook",
        parent: None,
        "webhook_attempt",
        endpoint,
        key = event.key().map(tracing::field::display),
        attempt = event.attempt(),
        id = Empty,
        event_type = Empty,
        tenant = Empty,
    );
    // Finding the type may parse the body. With tracing's `log` feature, the macro would evaluate
    // its fields even though there is no subscriber.
    if !span.is_disabled() {
        let event_type = event.event_type();
        let texts =
            [("id", event.id()), ("event_type", event_type.as_deref()), ("tenant", event.tenant())];
        for (field, text) in texts {
            if let Some(text) = text {
                span.record(field, printable(text, MAX_FIELD));
            }
        }
    }
    span
}
