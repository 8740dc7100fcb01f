//! A secret that a sender delivers in a handshake.

use std::fmt;

use futures_util::future::BoxFuture;
use http::request::Parts;
use zeroize::Zeroizing;

pub(super) type OnSecret = dyn Fn(SecretOffer) -> BoxFuture<'static, bool> + Send + Sync;

/// A secret in an unauthenticated request, as [`on_secret`](crate::WebhookBuilder::on_secret) gets it.
pub struct SecretOffer {
    pub(super) head: Parts,
    pub(super) secret: Zeroizing<String>,
}

impl SecretOffer {
    /// The request's head, which tells the webhook that it is for.
    pub fn head(&self) -> &Parts {
        &self.head
    }

    /// The secret, to be stored.
    pub fn expose(&self) -> &str {
        &self.secret
    }
}

impl fmt::Debug for SecretOffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretOffer").finish_non_exhaustive()
    }
}
