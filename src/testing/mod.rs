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
mod json;
mod keys;
mod protocols;
mod setup;
mod store;

pub use self::{
    clock::FakeClock,
    delivery::Delivery,
    error::DeliveryError,
    gate::Gate,
    keys::{secret, signing_secret},
    setup::{ORIGIN, Setup, configured},
    store::{Call, Fault, FaultyStore},
};
use crate::{
    layer::{WebhookBuilder, WebhookLayer},
    scheme::Scheme,
};

/// A layer's builder that accepts the [`Delivery`]s of this scheme: the scheme is [`configured`], and has
/// the [`secret`] if it uses one.
pub fn builder(scheme: Scheme) -> WebhookBuilder {
    let secret = scheme.uses_secrets().then(|| secret(&scheme));
    secret.into_iter().fold(WebhookLayer::builder(configured(scheme)), WebhookBuilder::secret)
}
