//! The outbox's endpoints, deliveries and attempts as text.

use anyhow::Result;
use serde_json::json;
use tower_webhook::outbox::{Attempt, Delivery, Details, Endpoint, EndpointState};

use crate::{
    format::{Format, Row, time},
    output,
};

impl Row for Endpoint {
    fn heading() -> String {
        endpoint_line(["ID", "STATE", "TENANT", "TYPES", "URL"])
    }

    fn line(&self) -> String {
        let state = match self.state {
            EndpointState::Disabled => "disabled",
            EndpointState::Paused => "paused",
            _ if self.failing_since.is_some() => "failing",
            _ => "active",
        };
        let tenant = self.tenant.as_deref().unwrap_or("-");
        endpoint_line([self.id.as_str(), state, tenant, &self.event_types.join(","), &self.url])
    }
}

fn endpoint_line([id, state, tenant, types, url]: [&str; 5]) -> String {
    format!("{id:27}  {state:8}  {tenant:16}  {types:20}  {url}")
}

impl Row for Delivery {
    fn heading() -> String {
        delivery_line(["PUBLISHED", "STATE", "ATTEMPTS", "TYPE", "KEY"])
    }

    fn line(&self) -> String {
        delivery_line([
            &time(self.published_at),
            self.state.as_str(),
            &self.attempts.to_string(),
            &self.event_type,
            self.key.as_str(),
        ])
    }
}

fn delivery_line([published, state, attempts, event_type, key]: [&str; 5]) -> String {
    format!("{published:20}  {state:7}  {attempts:>8}  {event_type:28}  {key}")
}

pub(crate) fn print_details(details: &Details, format: Format) -> Result<()> {
    if let Format::Json = format {
        return format.fields(details);
    }
    let Details { delivery, content_type, body, attempts, waits_for, .. } = details;
    format.fields(delivery)?;
    format.fields(json!({ "content_type": content_type, "waits_for": waits_for }))?;
    format.fields(json!({ "hint": hint(details) }))?;
    attempts.iter().try_for_each(|attempt| print_attempt(attempt, format))?;
    output::line("");
    String::from_utf8_lossy(body).lines().for_each(output::line);
    Ok(())
}

/// What holds the delivery back, or what it holds back.
fn hint(Details { delivery, waits_for, .. }: &Details) -> Option<&'static str> {
    if delivery.halted {
        Some("it halts its ordering key until it is replayed, skipped or discarded")
    } else if delivery.paused {
        Some("it is sent once its endpoint is resumed")
    } else {
        waits_for.as_ref().map(|_| "it is sent after the earlier messages with its ordering key")
    }
}

pub(crate) fn print_attempt(attempt: &Attempt, format: Format) -> Result<()> {
    if let Format::Json = format {
        return format.fields(attempt);
    }
    let Attempt { number, started_at, duration, outcome, url, status, reply, error, .. } = attempt;
    let took = duration.map(|took| format!(" after {} ms", took.as_millis())).unwrap_or_default();
    output::line(format!("attempt {number} at {}: {outcome}{took}", time(*started_at)));
    let status = status.map(|status| status.to_string());
    for (name, text) in [("url", url), ("status", &status), ("error", error), ("reply", reply)] {
        text.iter().for_each(|text| output::line(format!("  {name}: {text}")));
    }
    Ok(())
}
