//! A parser for each way of signing that is more than a template.
//!
//! A parser reads an unverified request. It refuses one that is malformed, out of time or meant for
//! another receiver, and gives the signed bytes, their signature, and the key that is named.

pub(crate) mod adyen;
#[cfg(feature = "x509")]
pub(crate) mod app_store;
pub(crate) mod graph;
#[cfg(feature = "jws")]
pub(crate) mod jws;
#[cfg(feature = "jws")]
mod jwt;
pub(crate) mod mailgun;
pub(crate) mod mercado_pago;
#[cfg(feature = "fetch")]
pub(crate) mod paypal;
#[cfg(feature = "jws")]
pub(crate) mod pubsub;
#[cfg(feature = "rfc9421")]
pub(crate) mod rfc9421;
#[cfg(all(test, feature = "ed25519", feature = "rfc9421", feature = "x509"))]
mod rfc9421_examples;
#[cfg(feature = "fetch")]
pub(crate) mod sns;

use std::time::Duration;

use bytes::Bytes;

use super::{Engine, Head, envelope::Envelope, time};
use crate::{
    payload::object::Malformed,
    refusal::{Refusal, RefusalKind},
    scheme::{Protocol, TimeFormat},
};

impl Engine {
    pub(crate) fn open<'a>(
        &self,
        head: &'a Head<'_>,
        body: &'a [u8],
    ) -> Result<Envelope<'a>, Refusal> {
        match &self.compiled.scheme.protocol {
            Protocol::Adyen => adyen::open(body),
            Protocol::Graph => graph::open(body),
            Protocol::Mailgun => mailgun::open(self, body),
            Protocol::MercadoPago => mercado_pago::open(self, head.parts, body),
            #[cfg(feature = "jws")]
            Protocol::Jwt(profile) => jwt::open(self, profile, head.parts, body),
            #[cfg(feature = "x509")]
            Protocol::AppStore => app_store::open(self, body),
            #[cfg(feature = "fetch")]
            Protocol::PayPal => paypal::open(self, &head.parts.headers, body),
            #[cfg(feature = "fetch")]
            Protocol::Sns => sns::open(self, &head.parts.headers, body),
            #[cfg(feature = "rfc9421")]
            Protocol::Rfc9421 => rfc9421::open(self, head.parts, body),
            // A user's own check has no envelope. An engine is not built without its protocol's feature.
            _ => Err(RefusalKind::NeedsAsync.into()),
        }
    }

    /// Refuses a request that no key could make genuine, as far as its head has not shown that.
    pub(crate) fn check_form(&self, head: &Head<'_>, body: &[u8]) -> Result<(), Refusal> {
        match self.compiled.scheme.protocol.is_template() {
            true => Ok(()),
            false => self.open(head, body).map(drop),
        }
    }

    /// The time, if it is within the scheme's tolerance.
    fn check_time(&self, text: &str, format: TimeFormat) -> Result<Duration, Refusal> {
        time::check(text.as_bytes(), format, self.now(), self.compiled.scheme.tolerance)
    }
}

/// The event inside a verified body.
pub(super) fn payload(protocol: &Protocol, body: &Bytes) -> Bytes {
    match protocol {
        #[cfg(feature = "x509")]
        Protocol::AppStore => app_store::claims(body).unwrap_or_default().into(),
        _ => body.clone(),
    }
}

/// A verified body without the secret that it may hold.
pub(super) fn redacted(protocol: &Protocol, body: &Bytes) -> Bytes {
    match protocol {
        Protocol::Graph => graph::redacted(body).unwrap_or_default().into(),
        _ => body.clone(),
    }
}

impl From<Malformed> for Refusal {
    fn from(Malformed: Malformed) -> Self {
        RefusalKind::MalformedBody.into()
    }
}
