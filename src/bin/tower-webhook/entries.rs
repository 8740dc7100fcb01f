//! The inbox's events and pauses as text.

use anyhow::Result;
use serde_json::{Value, json};
use tower_webhook::inbox::{Attempt, Details, Entry, Paused};

use crate::{
    format::{Format, Row, time},
    output,
};

impl Row for Entry {
    fn heading() -> String {
        entry_line(["RECEIVED", "STATE", "ATTEMPTS", "TYPE", "KEY"])
    }

    fn line(&self) -> String {
        let names = [&self.event_type, &self.action].into_iter().filter_map(Option::as_deref);
        entry_line([
            &time(self.received_at),
            self.state.as_str(),
            &self.attempts.to_string(),
            &Vec::from_iter(names).join("."),
            self.key.as_str(),
        ])
    }
}

fn entry_line([received, state, attempts, event_type, key]: [&str; 5]) -> String {
    format!("{received:20}  {state:7}  {attempts:>8}  {event_type:28}  {key}")
}

impl Row for Paused {
    fn heading() -> String {
        pause_line(["PAUSED SINCE", "ENDPOINT", "TYPE", "TENANT"])
    }

    fn line(&self) -> String {
        let [event_type, tenant] = [&self.pause.event_type, &self.pause.tenant]
            .map(|name| name.as_deref().unwrap_or("(any)"));
        pause_line([&time(self.since), &self.endpoint, event_type, tenant])
    }
}

fn pause_line([since, endpoint, event_type, tenant]: [&str; 4]) -> String {
    format!("{since:20}  {endpoint:16}  {event_type:28}  {tenant}")
}

pub(crate) fn print_details(details: &Details, reveal: bool, format: Format) -> Result<()> {
    let view = match reveal {
        true => serde_json::to_value(details.revealed())?,
        false => serde_json::to_value(details)?,
    };
    if let Format::Json = format {
        return format.fields(view);
    }
    let Details { entry, request, attempts, route, dropped, waits_for, .. } = details;
    let dropped = (!dropped.is_empty()).then(|| dropped.join(", "));
    format.fields(entry)?;
    format.fields(json!({ "route": route, "dropped": dropped, "waits_for": waits_for }))?;
    format.fields(json!({ "hint": hint(details) }))?;
    attempts.iter().map(attempt_line).for_each(output::line);
    output::line("");
    print_head(&view);
    output::line("");
    String::from_utf8_lossy(request.body()).lines().for_each(output::line);
    Ok(())
}

/// What holds the event back, or what it holds back.
fn hint(Details { entry, waits_for, .. }: &Details) -> Option<&'static str> {
    if entry.halted {
        Some("it halts its ordering key until it is replayed, skipped or discarded")
    } else if entry.paused {
        Some("it runs once it is resumed; `inbox pauses` lists the pauses in force")
    } else {
        waits_for.as_ref().map(|_| "it runs after the earlier events with its ordering key")
    }
}

fn attempt_line(Attempt { number, started_at, duration, outcome, error, .. }: &Attempt) -> String {
    let took = duration.map(|took| format!(" after {} ms", took.as_millis())).unwrap_or_default();
    let error = error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    format!("attempt {number} at {}: {outcome}{took}{error}", time(*started_at))
}

/// Takes the request's head from the serialized view, so that text and JSON are masked alike.
fn print_head(view: &Value) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    output::line(format!("{} {}", text(&view["method"]), text(&view["path"])));
    for header in view["headers"].as_array().into_iter().flatten() {
        output::line(format!("{}: {}", text(&header[0]), text(&header[1])));
    }
}
