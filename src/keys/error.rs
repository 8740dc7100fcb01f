use std::{fmt, sync::Arc};

use crate::util::text::printable;

/// Why a lookup gave no answer. It goes to the log, and never to the sender.
#[derive(Debug, Clone)]
pub(crate) struct LookupError {
    what: &'static str,
    cause: Arc<str>,
}

impl LookupError {
    /// The message may quote an unauthenticated client's text, so it is escaped.
    pub(crate) fn new(message: impl AsRef<str>) -> Self {
        Self { what: "the tenant lookup", cause: printable(message.as_ref(), 1024).into() }
    }

    /// Names what failed, if that is not a tenant's lookup.
    pub(crate) fn of(self, what: &'static str) -> Self {
        Self { what, ..self }
    }
}

impl fmt::Display for LookupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", self.what, self.cause)
    }
}

impl std::error::Error for LookupError {}
