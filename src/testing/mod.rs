//! What a test of a webhook handler needs: signed requests, a clock and a store that misbehaves.
//!
//! ```
//! use axum::{Router, routing::post};
//! use tower::ServiceExt;
//! use tower_webhook::{scheme, testing::{self, Delivery}};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let webhooks = testing::builder(scheme::stripe()).build()?;
//! let app = Router::new().route("/", post(async || "paid").route_layer(webhooks));
//!
//! let delivery = Delivery::new(scheme::stripe());
//! assert_eq!(app.clone().oneshot(delivery.signed()?).await?.status(), 200);
//! assert_eq!(app.clone().oneshot(delivery.tampered()?).await?.status(), 401);
//! assert_eq!(app.oneshot(delivery.stale()?).await?.status(), 401);
//! # Ok(()) }
//! ```
//!
//! The [manual](crate::manual::testing) has more recipes.

mod clock;
mod delivery;
mod error;
mod event;
mod gate;
mod keys;
mod store;

pub use self::{
    clock::FakeClock,
    delivery::Delivery,
    error::DeliveryError,
    gate::Gate,
    keys::{secret, signing_secret},
    store::{Call, Fault, FaultyStore},
};
use crate::{
    layer::{WebhookBuilder, WebhookLayer},
    scheme::Scheme,
};

/// The public origin of a [`Delivery`] and of a [`builder`], where the scheme has none.
pub const ORIGIN: &str = "https://hooks.example.com";

/// A layer's builder that accepts the [`Delivery`]s of this scheme: it has the [`secret`] and the
/// [`ORIGIN`].
pub fn builder(scheme: Scheme) -> WebhookBuilder {
    let secret = secret(&scheme);
    WebhookLayer::builder(with_origin(scheme)).secret(secret)
}

fn with_origin(mut scheme: Scheme) -> Scheme {
    scheme.public_origin.get_or_insert_with(|| ORIGIN.into());
    scheme
}
