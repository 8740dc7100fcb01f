//! Tenants, where a request can be refused before any key is tried.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use serde_json::json;
use tower_webhook::{Tenant, Tenants, WebhookLayer, scheme};

use crate::{signing::mailgun, support::*};

#[tokio::test]
async fn a_malformed_body_neither_reveals_a_tenant_nor_has_it_looked_up() {
    let lookups = Arc::new(AtomicUsize::new(0));
    let counter = lookups.clone();
    let tenants = Tenants::by_path("shop", move |shop| {
        counter.fetch_add(1, SeqCst);
        async move { Ok::<_, Infallible>((shop == "acme").then(|| Tenant::new(shop, [SECRET]))) }
    });
    let builder = WebhookLayer::builder(scheme::mailgun()).clock(FakeClock::at(NOW));
    let app = Handler::default().at("/{shop}", &builder.tenants(tenants).build().unwrap());
    let answer = async |path| Delivery::new("{}").to(path).send(&app).await.refused().body;

    assert_eq!(answer("/acme").await, answer("/nobody").await);
    assert_eq!(lookups.load(SeqCst), 0);
    mailgun("token", &json!({ "id": "1" })).to("/acme").send(&app).await.handled();
    assert_eq!(answer("/acme").await, answer("/nobody").await);
    assert_eq!(lookups.load(SeqCst), 1);
}
