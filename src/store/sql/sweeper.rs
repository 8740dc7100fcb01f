//! Reclaims the space of what has expired. No answer depends on it.

use std::{sync::Weak, time::Duration};

use super::{Access, Flavour, Session};

const PAUSE: Duration = Duration::from_secs(60);
/// More than a batch adds, and little enough not to hold one up for long.
const IDS_AT_ONCE: usize = 1000;
/// Fewer, since each has a body.
pub(crate) const EVENTS_AT_ONCE: usize = 256;

/// Ends when the store has been dropped.
pub(super) async fn sweep(session: Weak<dyn Session>) {
    while let Some(session) = session.upgrade() {
        let found_more = sweep_some(&*session).await.inspect_err(|error| {
            tracing::warn!(target: "tower_webhook", %error, "expired events were not swept");
        });
        drop(session);
        if !found_more.unwrap_or(false) {
            tokio::time::sleep(PAUSE).await;
        }
    }
}

async fn sweep_some(session: &dyn Session) -> sqlx::Result<bool> {
    let flavour = session.flavour();
    let now = flavour.now();
    let (moment, inbox) = match flavour {
        Flavour::Postgres => ("now()", "tower_webhook_inbox"),
        // Left to itself, SQLite reads every finished event.
        Flavour::Sqlite => (now, "tower_webhook_inbox INDEXED BY tower_webhook_inbox_expiry"),
    };
    let ids = flavour.keys_among(
        "tower_webhook_events",
        &format!("expires_at <= {moment} ORDER BY expires_at"),
        IDS_AT_ONCE,
    );
    let events = flavour.keys_among(
        inbox,
        &format!("state = 'done' AND due_at <= {now} ORDER BY due_at"),
        EVENTS_AT_ONCE,
    );
    let ids = format!("DELETE FROM tower_webhook_events WHERE {ids} RETURNING 1");
    let events = format!("DELETE FROM tower_webhook_inbox WHERE {events} RETURNING 1");
    Ok(session.query(Access::Write, &[&ids, &events], &[]).await?.len() >= EVENTS_AT_ONCE)
}
