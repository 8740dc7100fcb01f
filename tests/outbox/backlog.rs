//! Workers that start beside a backlog.

use tower_webhook::store::SqlStore;

use crate::{databases::*, receiver::Receiver, support::*};

on_both!(a_delivery_is_found_behind_a_failing_endpoints_backlog);

/// The backlog is larger than what a survey reads job by job.
async fn a_delivery_is_found_behind_a_failing_endpoints_backlog<DB: Sql>(store: SqlStore<DB>) {
    let outbox = outbox(&store);
    let (failing, healthy) = (Receiver::with_status(503).await, Receiver::accepting().await);
    add(&outbox.tenant("failing"), failing.config()).await;
    publish(&outbox.tenant("failing"), ids(1200)).await;
    moment().await;
    for tenant in ["acme", "globex"] {
        add(&outbox.tenant(tenant), healthy.config()).await;
        publish(&outbox.tenant(tenant), [tenant]).await;
    }
    assert_eq!(work(&outbox).await.succeeded, 2);
    assert!(counts(&outbox).await.pending > 1000);
}
