//! What operators find an event by, and the labelling of events that an earlier release stored.

use std::{collections::HashMap, sync::Arc};

use tokio::time::{Instant, sleep};

use super::stored_request::StoredHead;
use crate::{
    error::StoreError,
    key::Key,
    queue::{
        Action, AdminDriver, Candidate, Cursor, Filter, JobSummary, Labels, MAX_BATCH_JOBS, Only,
        Queues, batches,
    },
    scheme::CompiledScheme,
    util::text::first_characters,
    verify::Verified,
};

/// Characters of an event's type, and of its action, that are stored for filtering.
const MAX_TYPE: usize = 256;

pub(super) fn of(key: &Key, verified: &Verified) -> Labels {
    let event_type = verified.event_type().unwrap_or_default();
    with_type(key, first_characters(&event_type, MAX_TYPE), verified.id(), verified)
}

fn with_type(key: &Key, event_type: &str, id: Option<&str>, verified: &Verified) -> Labels {
    let action = verified.action().filter(|_| !event_type.is_empty());
    let type_action =
        action.map(|action| format!("{event_type}.{}", first_characters(&action, MAX_TYPE)));
    Labels {
        event_type: event_type.into(),
        type_action: type_action.unwrap_or_default(),
        sender_id: id.map(Key::field).filter(|id| id != key.id_field()),
    }
}

/// Labels one page of the queue's unlabelled events from `after` on, and gives where the next begins.
pub(super) async fn add_missing(
    driver: &dyn AdminDriver,
    queue: Arc<str>,
    compiled: &Arc<CompiledScheme>,
    after: Option<Cursor>,
) -> Result<Option<Cursor>, StoreError> {
    let started = Instant::now();
    let filter = Filter { after, ..Filter::new() }.only(Only::Unlabelled).limit(MAX_BATCH_JOBS);
    let page = driver.list(&Queues::One(queue), &filter).await?;
    let jobs = Vec::from_iter(page.iter().map(|summary| summary.job.clone()));
    let needs_bodies = compiled.scheme.action.as_ref().is_some_and(|action| action.place.is_body());
    let mut summaries = page.iter();
    for batch in batches(&jobs) {
        let mut bodies = HashMap::new();
        if needs_bodies {
            let ids = Vec::from_iter(batch.iter().map(|job| (job.cursor.id, job.key.clone())));
            bodies.extend(driver.bodies(&ids).await?);
        }
        let label = |JobSummary {
                         job: Candidate { key, cursor, .. }, event_type, head, ..
                     }: &JobSummary| {
            let head = StoredHead::read(head);
            let verified = head.verified(compiled, bodies.remove(&cursor.id).unwrap_or_default());
            with_type(key, event_type, head.id(), &verified)
        };
        let labels = Vec::from_iter(summaries.by_ref().take(batch.len()).map(label));
        driver.apply(Action::Label(&labels), batch).await?;
    }
    // The pause leaves most of the database's time to deliveries.
    sleep(3 * started.elapsed()).await;
    Ok(jobs.get(MAX_BATCH_JOBS).map(|last| last.cursor))
}
