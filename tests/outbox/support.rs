//! An outbox that may reach loopback, and short ways to use it.

use std::{
    fmt::Debug,
    future::{Ready, ready},
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use tokio::time::sleep;
use tower_webhook::{
    outbox::{
        Counts, Details, EndpointConfig, EndpointHandle, Filter, Message, Outbox, OutboxBuilder,
        OutboxError, Summary,
    },
    store::{SqlDatabase, SqlStore},
};

pub(crate) const KEY: &str = "whsec_dGhlIGtleSBvZiB0aGUgdGVzdHMnIG91dGJveGVz";
pub(crate) const AT_ONCE: Duration = Duration::ZERO;
pub(crate) const HOUR: Duration = Duration::from_secs(3600);
pub(crate) const POLL: Duration = Duration::from_millis(25);

/// The calls of a hook.
pub(crate) struct Calls<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone + Send> Calls<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn hook(&self) -> impl Fn(T) -> Ready<()> + use<T> {
        let calls = self.0.clone();
        move |value| {
            calls.lock().unwrap().push(value);
            ready(())
        }
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

/// An outbox that may send to loopback, and makes no retries.
pub(crate) fn builder<DB: SqlDatabase>(store: &SqlStore<DB>) -> OutboxBuilder {
    builder_with_key(store, KEY)
}

pub(crate) fn builder_with_key<DB: SqlDatabase>(store: &SqlStore<DB>, key: &str) -> OutboxBuilder {
    Outbox::builder(store, key).allow_http().allow_network("127.0.0.1").retries([])
}

pub(crate) fn outbox<DB: SqlDatabase>(store: &SqlStore<DB>) -> Outbox {
    builder(store).build().unwrap()
}

pub(crate) fn message(id: &str) -> Message {
    Message::exact("invoice.paid", "{}").id(id)
}

/// Ids that sort as their numbers do.
pub(crate) fn ids(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("m{number:03}")).collect()
}

pub(crate) async fn add(outbox: &Outbox, config: EndpointConfig) -> EndpointHandle {
    outbox.endpoint(&outbox.add(config).await.unwrap().endpoint.id)
}

pub(crate) async fn publish(outbox: &Outbox, ids: impl IntoIterator<Item: AsRef<str>>) {
    let publishing = ids.into_iter().map(|id| outbox.publish(message(id.as_ref())));
    futures_util::future::try_join_all(publishing).await.unwrap();
}

pub(crate) fn start(outbox: &Outbox) {
    outbox.workers().poll_interval(POLL).start().unwrap();
}

pub(crate) async fn work(outbox: &Outbox) -> Summary {
    outbox.workers().run_until_idle().await.unwrap()
}

pub(crate) async fn counts(outbox: &Outbox) -> Counts {
    outbox.deliveries().count(&Filter::new()).await.unwrap()
}

pub(crate) async fn until_done(outbox: &Outbox, count: u64) {
    eventually(&format!("{count} are done"), async || counts(outbox).await.done == count).await;
}

/// The one delivery of the message with this id.
pub(crate) async fn details(outbox: &Outbox, id: &str) -> Details {
    let found = outbox.deliveries().list(&Filter::new().id(id)).await.unwrap().entries;
    assert_eq!(found.len(), 1, "{id}: {found:?}");
    outbox.deliveries().get(&found[0].key).await.unwrap().unwrap()
}

pub(crate) async fn statuses(outbox: &Outbox, id: &str) -> Vec<u16> {
    details(outbox, id).await.attempts.iter().map(|one| one.status.unwrap_or(0)).collect()
}

/// A time between what was published before the call and what is published after it.
pub(crate) async fn moment() -> SystemTime {
    sleep(Duration::from_millis(3)).await;
    let now = SystemTime::now();
    sleep(Duration::from_millis(3)).await;
    now
}

#[track_caller]
pub(crate) fn invalid<T: Debug>(result: Result<T, OutboxError>) -> String {
    match result {
        Err(OutboxError::Invalid(problem)) => problem,
        other => panic!("not refused as invalid: {other:?}"),
    }
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(40), "never saw that {what}");
        sleep(Duration::from_millis(10)).await;
    }
}
