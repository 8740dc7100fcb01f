//! What a readiness check found.

use axum::response::{IntoResponse, Response};
use http::{
    StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use serde::{Serialize, Serializer, ser::SerializeStruct};

/// Whether an endpoint can do its work, from [`WebhookLayer::readiness`](crate::WebhookLayer::readiness).
///
/// In axum it answers 200 if it [is ready](Self::is_ready) and 503 if not, with itself as JSON. It
/// holds no error's text, name or URL, so it is safe to serve to anyone.
///
/// ```json
/// {"ready":true,"store":"available","workers":"not_started","shutting_down":false}
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Readiness {
    /// Whether the store took a write.
    pub store: StoreHealth,
    /// How the inbox's workers in this process are doing.
    pub workers: WorkerHealth,
    /// Whether [`shutdown`](crate::WebhookLayer::shutdown) has been called.
    pub shutting_down: bool,
}

/// The store's part of a [`Readiness`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreHealth {
    /// It wrote and removed a record within the store timeout.
    Available,
    /// It failed or was too slow. The reason is in the log.
    Unavailable,
}

/// The workers' part of a [`Readiness`]. A `run_until_idle` does not count, since it is meant to end.
///
/// If workers were started several times, this tells of those that are doing best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WorkerHealth {
    /// None were started in this process, or the layer has no inbox.
    NotStarted,
    /// They are running or waiting for events. Handlers that fail do not change this.
    Running,
    /// Their last call to fetch and record events failed, or has gone unanswered for a whole lease.
    Failing,
    /// They were told to stop, or they have ended.
    Stopped,
}

impl Readiness {
    /// Whether the store is available, no shutdown has begun, and any workers that were started are
    /// running.
    pub fn is_ready(&self) -> bool {
        self.store == StoreHealth::Available
            && matches!(self.workers, WorkerHealth::NotStarted | WorkerHealth::Running)
            && !self.shutting_down
    }
}

impl Serialize for Readiness {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Readiness", 4)?;
        fields.serialize_field("ready", &self.is_ready())?;
        fields.serialize_field("store", &self.store)?;
        fields.serialize_field("workers", &self.workers)?;
        fields.serialize_field("shutting_down", &self.shutting_down)?;
        fields.end()
    }
}

impl Serialize for StoreHealth {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(match self {
            Self::Available => "available",
            Self::Unavailable => "unavailable",
        })
    }
}

impl Serialize for WorkerHealth {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(match self {
            Self::NotStarted => "not_started",
            Self::Running => "running",
            Self::Failing => "failing",
            Self::Stopped => "stopped",
        })
    }
}

impl IntoResponse for Readiness {
    fn into_response(self) -> Response {
        let status = if self.is_ready() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        let headers = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")];
        (status, headers, serde_json::to_string(&self).unwrap_or_default()).into_response()
    }
}
