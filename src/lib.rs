//! A tower layer that verifies, time-checks and deduplicates webhooks, for axum, hyper and tonic.
//! Its [outbox](manual::outbox) sends them.
//!
//! ```
//! use axum::{Router, routing::post};
//! use tower_webhook::{Verified, WebhookLayer, scheme};
//!
//! async fn handle(event: Verified) {
//!     println!("event {:?}", event.id());
//! }
//!
//! # let secret = "whsec_dGhlIHNlY3JldCBvZiB0aGlzIGV4YW1wbGU=";
//! let webhooks = WebhookLayer::new(scheme::standard(), secret)?;
//! let app: Router = Router::new().route("/webhooks", post(handle).route_layer(webhooks));
//! # Ok::<(), tower_webhook::ConfigError>(())
//! ```
//!
//! | To | See |
//! | --- | --- |
//! | guard an endpoint | [`WebhookLayer`], [`WebhookBuilder`] |
//! | choose or describe a sender | [`scheme`] |
//! | read a delivery in the handler | [`Verified`], [`Event`] |
//! | pick a handler by the event's type | [`Dispatch`] |
//! | keep a secret for each customer | [`Tenants`] |
//! | see what became of a request | [`Outcome`], [`Refusal`] |
//! | answer a readiness probe | [`WebhookLayer::readiness`] |
//! | remember events elsewhere | [`store`] |
//! | acknowledge at once and process later | the [inbox](manual::inbox) |
//! | verify or deduplicate without tower | [`Verifier`], [`Dedup`] |
//! | send webhooks, with retries and history | the [outbox](manual::outbox) |
//! | sign a request yourself | [`Signer`], [`SignLayer`] |
//! | test a handler | the [`testing`](manual::testing) feature |
//! | find why a signature fails | [troubleshooting](manual::troubleshooting) |
//! | learn how it works, and its limits | [`manual`] |
//!
//! # Features
//!
//! - `redis`, `postgres`, `sqlite`: shared [stores](store), the last two with `Transaction` and
//!   the inbox.
//! - `outbox`: [sending](manual::outbox), on `postgres` or `sqlite`.
//! - `ed25519`: Discord, Telnyx, and Standard Webhooks `v1a` signatures.
//! - `ecdsa`: SendGrid.
//! - `sha1`: Twilio, Vercel, Intercom, Trello and Mandrill.
//! - `jws`: Netlify, QStash and Vonage.
//! - `rsa`: Wise.
//! - `x509`: the App Store. It turns on `ecdsa`, `jws` and `rsa`.
//! - `fetch`: PayPal, Amazon SNS, Google Pub/Sub and Plaid, whose keys are fetched. It turns on `x509`.
//! - `rfc9421`: HTTP Message Signatures.
//! - `config`: `Deserialize` for a scheme, to [read it from configuration](manual::configuration).
//! - `testing`: signed requests, a fake clock and a store that fails, for your tests.
//! - `diagnosis`: `Diagnoser`, which finds why a signature does not match.
//! - `metrics`: [counters and histograms](manual::operations), on the `metrics` crate.
//! - `cli`: the [`tower-webhook` command](manual::command).

#![cfg_attr(docsrs, feature(doc_cfg))]

// A module imports only from the groups above it.
#[cfg_attr(not(feature = "cli"), allow(unreachable_pub))]
mod util;

mod budget;
mod cause;
mod clock;
mod drop_warning;
mod error;
mod key;
mod metrics;
mod payload;
mod permanent;
mod readiness;
mod refusal;
mod secret;

mod attempt;

pub mod scheme;

mod crypto;

mod verify;

#[cfg(any(
    feature = "fetch",
    all(feature = "outbox", any(feature = "postgres", feature = "sqlite"))
))]
#[cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unreachable_pub, unused_imports, reason = "each user needs a part")
)]
mod client;

mod keys;

mod verifier;

#[cfg(feature = "diagnosis")]
mod diagnosis;
mod sign;

#[cfg(any(feature = "postgres", feature = "sqlite"))]
#[cfg_attr(
    not(feature = "outbox"),
    allow(dead_code, unused_imports, reason = "the outbox uses the rest")
)]
mod queue;

pub mod store;

mod dedup;

#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub mod inbox;

#[cfg(all(feature = "outbox", any(feature = "postgres", feature = "sqlite")))]
pub mod outbox;

mod layer;

mod extract;

#[cfg(feature = "testing")]
pub mod testing;

/// The HTTP client, and the text and lock helpers, that the `tower-webhook` command shares with the library. Not public API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod __cli {
    pub use crate::{
        client::{Client, Guard, Reply, Roots},
        util::{sync, text},
    };
}

#[cfg(doc)]
pub mod manual;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// The version of sqlx that the SQL stores and [`Transaction`] take.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use sqlx;

#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use crate::dedup::{Transaction, TransactionError};
#[cfg(feature = "diagnosis")]
pub use crate::diagnosis::{Diagnoser, Diagnosis};
pub use crate::{
    cause::Cause,
    clock::Clock,
    dedup::{Dedup, DedupBuilder, EventId, Run, RunError, StoreOutage},
    error::{ConfigError, ConfigErrorKind},
    extract::{Dispatch, Event, ExtractRejection},
    key::Key,
    keys::{Tenant, Tenants},
    layer::{
        Outcome, OutcomeKind, RequestBody, ResponseBody, ResponseFuture, SecretOffer, Sign,
        SignLayer, Unhandled, Webhook, WebhookBuilder, WebhookLayer,
    },
    permanent::Permanent,
    readiness::{Readiness, StoreHealth, WorkerHealth},
    refusal::{Hint, Refusal, RefusalKind, UrlDifference, VerifyError},
    secret::Secret,
    sign::{SignError, Signer},
    verifier::Verifier,
    verify::Verified,
};
