//! Why a call to the outbox failed.

use std::{error::Error, fmt};

use crate::{error::StoreError, util::batcher::DatabaseError};

/// Why a call to the [`Outbox`](super::Outbox) failed. No message holds a secret or a URL.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum OutboxError {
    /// A URL, header, type, id or message cannot be used, and nothing was changed. The text says why,
    /// and can be shown to the customer who gave it.
    Invalid(String),
    /// There is no such endpoint, or it is another tenant's.
    NoSuchEndpoint,
    /// This process lacks what it needs for the endpoint, such as the key that it was encrypted with.
    SetUp(String),
    /// The database failed. The call may or may not have taken effect.
    Store(StoreError),
}

pub(super) type Result<T> = std::result::Result<T, OutboxError>;

/// Fails as [`Invalid`](OutboxError::Invalid) unless `holds`.
pub(super) fn require(holds: bool, problem: impl fmt::Display) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(problem)) }
}

pub(super) fn invalid(problem: impl fmt::Display) -> OutboxError {
    OutboxError::Invalid(problem.to_string())
}

impl From<StoreError> for OutboxError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<DatabaseError> for OutboxError {
    fn from(error: DatabaseError) -> Self {
        Self::Store(error.into())
    }
}

impl fmt::Display for OutboxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(problem) | Self::SetUp(problem) => f.write_str(problem),
            Self::NoSuchEndpoint => f.write_str("there is no such endpoint"),
            Self::Store(error) => error.fmt(f),
        }
    }
}

impl Error for OutboxError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Store(error) => error.source(),
            _ => None,
        }
    }
}
