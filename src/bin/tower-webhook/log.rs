//! The lines that `listen` and `outbox run` print. They are the library's own log, which also covers
//! deliveries whose sender has hung up.

use std::{fmt::Debug, time::SystemTime};

use axum::{extract::Request, middleware::Next, response::Response};
use serde_json::{Value, json};
use tracing::{
    Event, Instrument, Level, Subscriber,
    field::{self, Field, Visit},
};
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::Context, prelude::*};

use crate::{
    format::Format,
    output::{self, LogWriter},
    util::text::printable,
};

/// Characters of a request's path that are logged.
const MAX_PATH: usize = 200;

/// Logs this crate's events and no others, since a database driver's may quote what it was sent.
pub(crate) fn to_stdout(format: Format) {
    let lines = match format {
        Format::Text => fmt::layer().with_target(false).with_writer(|| LogWriter).boxed(),
        Format::Json => JsonLines.boxed(),
    };
    let ours = Targets::new().with_target("tower_webhook", Level::INFO);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// Puts the method and the path on a request's line, but not the query, which can hold a token.
pub(crate) async fn in_span(request: Request, next: Next) -> Response {
    let span = tracing::info_span!(
        "delivery",
        method = %printable(request.method().as_str(), MAX_PATH),
        path = %printable(request.uri().path(), MAX_PATH),
        target = field::Empty,
    );
    next.run(request).instrument(span).await
}

/// Prints each event as one object of its time, its level and its fields.
struct JsonLines;

struct Fields(Value);

impl<S: Subscriber> Layer<S> for JsonLines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let mut fields =
            Fields(json!({ "time": time, "level": event.metadata().level().as_str() }));
        event.record(&mut fields);
        output::json(&fields.0);
    }
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0[field.name()] = value.into();
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0[field.name()] = value.into();
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0[field.name()] = format!("{value:?}").into();
    }
}
