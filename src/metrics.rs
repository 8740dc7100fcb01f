//! What the `metrics` feature reports. Without the feature, or with no recorder installed, no clock
//! is read and no label is built.
//!
//! A label's value comes from this crate or from the user's settings, and never from a request, so
//! that senders cannot create series.

use std::time::Instant;

#[derive(Clone, Copy)]
#[cfg_attr(not(any(feature = "postgres", feature = "sqlite")), expect(dead_code))]
pub(crate) enum Metric {
    Requests,
    RequestSeconds,
    HandlerSeconds,
    StoreSeconds,
    ClockSkewSeconds,
    SecretMatches,
    EarlyEvictions,
    Attempts,
    DeadLetters,
    InboxEvents,
    InboxAgeSeconds,
    OutboxAttempts,
    OutboxAttemptSeconds,
    OutboxDeadLetters,
    OutboxDeliveries,
    OutboxAgeSeconds,
}

type Labels<'a> = &'a [(&'static str, &'a str)];

impl Metric {
    #[cfg(not(feature = "metrics"))]
    pub(crate) fn record(self, _: Labels<'_>, _: f64) {}

    /// Adds to a counter, sets a gauge or fills a histogram.
    #[cfg(feature = "metrics")]
    pub(crate) fn record(self, labels: Labels<'_>, value: f64) {
        use ::metrics::{Label, counter, gauge, histogram};

        let labels =
            Vec::from_iter(labels.iter().map(|(name, text)| Label::new(*name, text.to_string())));
        let count = |name, labels: Vec<Label>| counter!(name, labels).increment(value as u64);
        let observe = |name, labels: Vec<Label>| histogram!(name, labels).record(value);
        let set = |name, labels: Vec<Label>| gauge!(name, labels).set(value);
        match self {
            Self::Requests => count("webhook_requests_total", labels),
            Self::RequestSeconds => observe("webhook_request_duration_seconds", labels),
            Self::HandlerSeconds => observe("webhook_handler_duration_seconds", labels),
            Self::StoreSeconds => observe("webhook_store_duration_seconds", labels),
            Self::ClockSkewSeconds => observe("webhook_clock_skew_seconds", labels),
            Self::SecretMatches => count("webhook_secret_matches_total", labels),
            Self::EarlyEvictions => count("webhook_early_evictions_total", labels),
            Self::Attempts => count("webhook_inbox_attempts_total", labels),
            Self::DeadLetters => count("webhook_inbox_dead_letters_total", labels),
            Self::InboxEvents => set("webhook_inbox_events", labels),
            Self::InboxAgeSeconds => set("webhook_inbox_oldest_waiting_seconds", labels),
            Self::OutboxAttempts => count("webhook_outbox_attempts_total", labels),
            Self::OutboxAttemptSeconds => {
                observe("webhook_outbox_attempt_duration_seconds", labels)
            }
            Self::OutboxDeadLetters => count("webhook_outbox_dead_letters_total", labels),
            Self::OutboxDeliveries => set("webhook_outbox_deliveries", labels),
            Self::OutboxAgeSeconds => set("webhook_outbox_oldest_waiting_seconds", labels),
        }
    }
}

#[cfg(not(feature = "metrics"))]
pub(crate) fn is_recorded() -> bool {
    false
}

/// Whether a recorder is installed, whichever metrics it filters out. It also sets `webhook_up`.
///
/// `metrics` has no call that tells. With no recorder it hands out its `NoopRecorder`, which has
/// no fields, so any recorder with a size is a real one.
#[cfg(feature = "metrics")]
pub(crate) fn is_recorded() -> bool {
    let up = ::metrics::gauge!("webhook_up");
    if ::metrics::with_recorder(|recorder| size_of_val(recorder)) == 0 {
        return is_live(&up);
    }
    up.set(1.0);
    true
}

/// Sets a gauge to 1, and tells whether anything took the value. This is the only way to tell a
/// user's recorder that has no fields from `NoopRecorder`.
#[cfg(feature = "metrics")]
fn is_live(gauge: &::metrics::Gauge) -> bool {
    struct One<'a>(&'a mut bool);

    impl ::metrics::IntoF64 for One<'_> {
        fn into_f64(self) -> f64 {
            *self.0 = true;
            1.0
        }
    }

    let mut was_taken = false;
    gauge.set(One(&mut was_taken));
    was_taken
}

/// Times one operation, if a recorder was installed when it began.
#[derive(Clone, Copy)]
pub(crate) struct Stopwatch(Option<Instant>);

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self(is_recorded().then(Instant::now))
    }

    pub(crate) fn is_running(self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn record(self, metric: Metric, labels: Labels<'_>) {
        if let Some(start) = self.0 {
            metric.record(labels, start.elapsed().as_secs_f64());
        }
    }
}
