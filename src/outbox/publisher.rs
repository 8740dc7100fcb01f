//! Stores messages that are published outside a caller's transaction, many to a commit.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    key::Key,
    queue::Wake,
    store::sql::outbox::{NewMessage, Publication, Stored, Tables},
    util::batcher::{Batch, DatabaseError},
};

/// Where messages go, and for how long.
pub(super) struct Storage {
    pub(super) reader: Tables,
    pub(super) retention: Duration,
}

pub(super) struct Publisher {
    pub(super) writer: Tables,
    pub(super) storage: Arc<Storage>,
    pub(super) wake: Wake,
}

impl Storage {
    pub(super) async fn publication<'a>(
        &'a self,
        messages: &'a [&'a NewMessage],
    ) -> Result<Publication<'a>, DatabaseError> {
        let schema = self.reader.schema().await?;
        Ok(Publication { schema, messages, retention: self.retention })
    }
}

impl Batch for Publisher {
    type Call = NewMessage;
    /// The keys of its deliveries, or `None` if the message was there already.
    type Answer = Option<Vec<Key>>;

    fn bytes(message: &NewMessage) -> usize {
        message.body.len()
    }

    async fn run(&self, messages: &[&NewMessage]) -> Result<Vec<Self::Answer>, DatabaseError> {
        let mut seen = HashSet::new();
        let firsts =
            Vec::from_iter(messages.iter().copied().filter(|message| seen.insert(&message.key)));
        let sent = Instant::now();
        let Stored(mut stored) =
            self.writer.publish(self.storage.publication(&firsts).await?).await?;
        self.wake.stored(stored.values().flatten(), sent);
        if firsts.iter().any(|message| message.lane.is_some()) {
            // Ordered deliveries get their places before a survey.
            self.wake.anywhere();
        }
        Ok(messages.iter().map(|message| stored.remove(&message.key)).collect())
    }
}
