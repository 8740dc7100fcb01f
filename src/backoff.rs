//! How writes that a store has failed are tried again, inline and by the inbox's workers.

use std::time::Duration;

/// How long a shutdown keeps trying to record what has run.
pub(crate) const LAST_FLUSH: Duration = Duration::from_secs(30);

pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(100);

pub(crate) fn longer(pause: Duration) -> Duration {
    (pause * 2).min(Duration::from_secs(5))
}
