//! Send webhooks from your own database: signed, retried, recorded, and only to public addresses.
//!
//! An [`Outbox`] keeps your customers' endpoints and takes [`Message`]s, also inside your own
//! transactions. Its [`Workers`] deliver them. The [manual](crate::manual::outbox) has the whole story.
//!
//! ```no_run
//! use tower_webhook::outbox::{EndpointConfig, Message, Outbox};
//!
//! # #[cfg(feature = "sqlite")]
//! # async fn send(store: tower_webhook::store::SqliteStore, key: &str) -> Result<(), Box<dyn std::error::Error>> {
//! let outbox = Outbox::new(&store, key)?;
//! outbox.workers().start()?;
//!
//! let acme = outbox.tenant("acme");
//! let added = acme.add(EndpointConfig::new("https://acme.example/webhooks")).await?;
//! println!("show the customer {}", added.secret.expose());
//!
//! let mut transaction = store.pool().begin().await?;
//! // Your own writes go here.
//! acme.publish_in(&mut transaction, Message::new("invoice.paid", &[4200])?).await?;
//! transaction.commit().await?;
//! # Ok(()) }
//! ```

// A module imports only from the groups above it.
mod error;
mod event_type;
mod id;
mod url;

mod attempt;
mod message;
mod secret;

mod config;
mod delivery;
mod publisher;
mod rate;
mod running;

mod destination;
mod endpoint;

mod shared;

mod deliveries;

mod endpoint_handle;
mod runner;

mod workers;

mod handle;

mod builder;

pub use self::{
    attempt::Attempt,
    builder::OutboxBuilder,
    config::EndpointConfig,
    deliveries::Deliveries,
    delivery::{Delivery, Details, Page},
    endpoint::{Added, DisabledFor, Endpoint, EndpointState},
    endpoint_handle::EndpointHandle,
    error::OutboxError,
    handle::Outbox,
    id::EndpointId,
    message::{Message, Published},
    secret::EndpointSecret,
    workers::Workers,
};
pub use crate::{
    client::Network,
    queue::{AttemptOutcome, Change, Counts, Cursor, Filter, State, Summary},
};
