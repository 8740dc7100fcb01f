//! What the outbox tells of an endpoint.

use std::{
    collections::HashSet,
    fmt,
    time::{Duration, SystemTime},
};

use serde::{Serialize, Serializer};

use super::{
    config::Settings,
    delivery::{optional_time, time},
    error::Result,
    id::{EndpointId, tenant_of},
    secret::EndpointSecret,
};
use crate::{queue::Paused, store::sql::outbox::EndpointRow};

/// An endpoint, without its secrets and the values of its headers. The texts are its owner's.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Endpoint {
    /// Its id.
    pub id: EndpointId,
    /// The tenant that it belongs to, if that has a name.
    pub tenant: Option<String>,
    /// Its URL, which can hold a token.
    pub url: String,
    /// Its owner's note.
    pub description: String,
    /// The patterns of the types that it gets.
    #[serde(rename = "types")]
    pub event_types: Vec<String>,
    /// The names of its extra headers.
    pub headers: Vec<String>,
    /// The name of the scheme that it is signed under.
    pub scheme: String,
    /// How many attempts each process may have under way there.
    pub concurrency: usize,
    /// How many attempts may begin in which period. It serializes as attempts a second.
    #[serde(rename = "rate_per_second", serialize_with = "rate")]
    pub rate_limit: Option<(u32, Duration)>,
    /// Whether it gets deliveries.
    pub state: EndpointState,
    /// Why it is disabled, if it is.
    pub disabled_for: Option<DisabledFor>,
    /// Since when every attempt has failed.
    #[serde(serialize_with = "optional_time")]
    pub failing_since: Option<SystemTime>,
    /// When it was added.
    #[serde(serialize_with = "time")]
    pub created_at: SystemTime,
}

/// Whether an endpoint gets deliveries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EndpointState {
    /// It does.
    Active,
    /// Its deliveries wait until it is resumed.
    Paused,
    /// It misses new messages, and its waiting deliveries become dead letters, until it is resumed.
    Disabled,
}

/// Why an endpoint was disabled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DisabledFor {
    /// It answered 410 Gone.
    Gone,
    /// Every attempt failed for [too long](super::OutboxBuilder::disable_after).
    Failing,
}

/// An endpoint that has just been added.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Added {
    /// The endpoint.
    pub endpoint: Endpoint,
    /// What its owner verifies deliveries with.
    pub secret: EndpointSecret,
}

impl Endpoint {
    fn of(row: &EndpointRow, is_paused: bool) -> Result<Self> {
        let Settings { url, description, patterns, header_names, scheme, concurrency, rate } =
            Settings::of(&row.record)?;
        let disabled_for = row.disabled_for.as_deref().map(DisabledFor::of);
        Ok(Self {
            id: EndpointId(row.record.id.clone()),
            tenant: tenant_of(&row.record.tenant),
            url,
            description,
            event_types: patterns,
            headers: header_names,
            scheme,
            concurrency,
            rate_limit: rate.map(|rate| (rate.attempts, rate.period)),
            state: match (disabled_for, is_paused) {
                (Some(_), _) => EndpointState::Disabled,
                (None, true) => EndpointState::Paused,
                (None, false) => EndpointState::Active,
            },
            disabled_for,
            failing_since: row.failing_since.map(Into::into),
            created_at: row.created_at.into(),
        })
    }

    /// `pauses` are the outbox's. To the queue, each names its endpoint as a tenant.
    pub(super) fn of_all(rows: &[EndpointRow], pauses: &[Paused]) -> Result<Vec<Self>> {
        let paused = HashSet::<_>::from_iter(
            pauses.iter().filter_map(|paused| paused.pause.tenant.as_ref()),
        );
        rows.iter().map(|row| Self::of(row, paused.contains(&row.record.id))).collect()
    }
}

impl DisabledFor {
    /// As it is stored.
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Gone => "gone",
            Self::Failing => "failing",
        }
    }

    fn of(stored: &str) -> Self {
        if stored == Self::Gone.as_str() { Self::Gone } else { Self::Failing }
    }
}

fn rate<S: Serializer>(
    rate: &Option<(u32, Duration)>,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    rate.map(|(attempts, period)| f64::from(attempts) / period.as_secs_f64()).serialize(serializer)
}

// The URL can hold a token.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("id", &self.id)
            .field("tenant", &self.tenant)
            .field("event_types", &self.event_types)
            .field("state", &self.state)
            .field("disabled_for", &self.disabled_for)
            .finish_non_exhaustive()
    }
}
