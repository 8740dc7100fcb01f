//! The tower side: requests in, answers out.

mod admission;
mod body;
mod builder;
mod endpoint;
mod grpc;
mod handler;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod inbox;
mod key;
mod labels;
mod moves;
mod outcome;
mod report;
mod response;
mod secret_offer;
mod service;
mod signing;

use std::{fmt, sync::Arc};

use tower_layer::Layer;

pub(crate) use self::outcome::Explanation;
use self::{admission::Secrets, endpoint::Endpoint};
pub use self::{
    body::{RequestBody, ResponseBody},
    builder::WebhookBuilder,
    outcome::{Outcome, OutcomeKind, Unhandled},
    secret_offer::SecretOffer,
    service::{ResponseFuture, Webhook},
    signing::{Sign, SignLayer},
};
use crate::{
    error::ConfigError,
    key::Key,
    readiness::{Readiness, WorkerHealth},
    scheme::Scheme,
    secret::Secret,
    store::StoreError,
};

/// Verifies, time-checks and deduplicates each request before the inner service sees it.
///
/// A request reaches the handler only if:
///
/// 1. its headers are well formed and its signed time is inside the window;
/// 2. its body arrives whole, in time and under the limit;
/// 3. one of its signatures matches a live secret;
/// 4. its event has not succeeded before and is not running now.
///
/// The event is recorded once the handler answers 2xx, or gRPC `OK`. So finish the work before
/// answering: a task that the handler spawns is not covered.
///
/// Clones share their secrets, store and shutdown. Keep one as a handle for
/// [`set_secrets`](Self::set_secrets), [`forget`](Self::forget) and [`shutdown`](Self::shutdown).
/// The layer needs a tokio runtime with timers.
///
/// ```
/// use axum::{Router, routing::post};
/// use tower::ServiceExt;
/// use tower_webhook::{Signer, WebhookLayer, scheme};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let secret = "whsec_dGhlIHNlY3JldCBvZiB0aGlzIGV4YW1wbGU=";
/// let webhooks = WebhookLayer::new(scheme::standard(), secret)?;
/// let app = Router::new().route("/webhooks", post(async || "paid").route_layer(webhooks));
///
/// let mut request = http::Request::post("/webhooks").body("{}".to_owned())?;
/// assert_eq!(app.clone().oneshot(request.clone()).await?.status(), 401);
///
/// Signer::new(scheme::standard(), [secret])?.sign(&mut request)?;
/// assert_eq!(app.oneshot(request).await?.status(), 200);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct WebhookLayer {
    // axum may call `layer` for every request, so all state is built beforehand.
    endpoint: Arc<Endpoint>,
}

impl WebhookLayer {
    /// A layer with one secret, the scheme's own limits, and deduplication in memory.
    ///
    /// # Errors
    ///
    /// If the secret is unusable under the scheme, or the scheme is faulty.
    pub fn new(scheme: Scheme, secret: impl Into<Secret>) -> Result<Self, ConfigError> {
        Self::builder(scheme).secret(secret).build()
    }

    /// Chooses several secrets, a store or other limits.
    pub fn builder(scheme: Scheme) -> WebhookBuilder {
        WebhookBuilder::new(scheme)
    }

    /// Replaces the secrets in one step, under traffic. Remembered events stay remembered.
    ///
    /// # Errors
    ///
    /// If no secret is live, one is unusable, or the layer has tenants. Nothing changes then.
    pub fn set_secrets(
        &self,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
    ) -> Result<(), ConfigError> {
        match &self.endpoint.admission.secrets {
            Secrets::Fixed(verifier) => verifier.set_secrets(secrets),
            Secrets::ByTenant(_) => {
                Err(ConfigError::setting("this layer looks its secrets up; use invalidate_tenant"))
            }
        }
    }

    /// Has this process look up anew the [tenant](crate::Tenants) with this name.
    ///
    /// Call it when a secret is withdrawn, which would otherwise count for the cache's lifetime.
    pub fn invalidate_tenant(&self, name: &str) {
        if let Secrets::ByTenant(tenants) = &self.endpoint.admission.secrets {
            tenants.cache.invalidate(name);
        }
    }

    /// Forgets a finished event, so that a redelivery runs. Tells whether it was remembered.
    ///
    /// The key is in the log, in [`Outcome::key`] and in [`Verified::key`](crate::Verified::key).
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn forget(&self, key: &Key) -> Result<bool, StoreError> {
        self.endpoint.dedup.forget(key).await
    }

    /// Checks the store, the workers of this process, and whether a shutdown has begun.
    ///
    /// It claims and releases a key that no event has, so a store that cannot be written to fails
    /// the check. That takes the store timeout at most, and concurrent checks share one such probe.
    ///
    /// ```
    /// use axum::{Router, routing::get};
    /// use tower_webhook::{WebhookLayer, scheme};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let webhooks = WebhookLayer::new(scheme::github(), "a secret")?;
    /// assert!(webhooks.readiness().await.is_ready());
    ///
    /// let health: Router = Router::new().route("/ready", get(async move || webhooks.readiness().await));
    /// # Ok(()) }
    /// ```
    pub async fn readiness(&self) -> Readiness {
        let dedup = &self.endpoint.dedup;
        let store = dedup.store_health().await;
        Readiness { store, workers: self.worker_health(), shutting_down: dedup.is_shutting_down() }
    }

    fn worker_health(&self) -> WorkerHealth {
        #[cfg(any(feature = "postgres", feature = "sqlite"))]
        if let Some(intake) = &self.endpoint.intake {
            return intake.queue.health.of_workers();
        }
        WorkerHealth::NotStarted
    }

    /// Answers 503 to new events, waits for those that have verified, and records their outcomes.
    ///
    /// Call it after the server has stopped: a server does not wait for handlers whose senders
    /// hung up. With an inbox, it stops the workers, and new events are still stored. A new event
    /// from a sender that never retries still runs.
    ///
    /// If the runtime stops before a shutdown has ended, as it does when `main` returns, running
    /// events are cut short and may run again. The layer then logs one warning.
    ///
    /// # Errors
    ///
    /// If some successes could not be recorded. Those events run again if they are delivered again.
    pub async fn shutdown(&self) -> Result<(), StoreError> {
        let drained = self.drain().await;
        self.endpoint.dedup.drop_warning().cancel();
        drained
    }

    async fn drain(&self) -> Result<(), StoreError> {
        let inline = self.endpoint.dedup.drain();
        #[cfg(any(feature = "postgres", feature = "sqlite"))]
        if let Some(intake) = &self.endpoint.intake {
            let (inline, workers) =
                futures_util::future::join(inline, intake.queue.shutdown()).await;
            return inline.and(workers);
        }
        inline.await
    }
}

impl<S> Layer<S> for WebhookLayer {
    type Service = Webhook<S>;

    fn layer(&self, inner: S) -> Webhook<S> {
        Webhook { inner, endpoint: self.endpoint.clone() }
    }
}

impl fmt::Debug for WebhookLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WebhookLayer").field(&self.endpoint).finish()
    }
}
