//! `inbox forget`, which works on the store's memory of ids and so needs no inbox.

use anyhow::{Result, ensure};
use percent_encoding::percent_decode_str;
use tower_webhook::{Key, store::Store};

use crate::{
    report::{Report, distinct},
    store::{SharedStore, StoreUrl},
};

pub(super) async fn run(
    store: &StoreUrl<'_>,
    name: Option<&str>,
    keys: &[Key],
    report: &mut Report,
) -> Result<()> {
    if let Some(name) = name {
        for key in keys {
            let endpoint = key.as_str().split(':').next().unwrap_or_default();
            let is_ours = percent_decode_str(endpoint).eq(name.bytes());
            ensure!(is_ours, "{key} is not a key of the endpoint {name}");
        }
    }
    match store.existing_store().await? {
        SharedStore::Redis(store) => forget_each(&store, keys, report).await,
        SharedStore::Postgres(store) => forget_each(&store, keys, report).await,
        SharedStore::Sqlite(store) => forget_each(&store, keys, report).await,
    }
}

async fn forget_each(store: &impl Store, keys: &[Key], report: &mut Report) -> Result<()> {
    let mut forgotten = 0;
    for key in distinct(keys) {
        match store.forget(key).await? {
            true => forgotten += 1,
            false => report.miss(format!(
                "{key} is not remembered as having succeeded; if it waits in an inbox or is dead, replay it"
            )),
        }
    }
    report.format.total("forgotten", forgotten)
}
