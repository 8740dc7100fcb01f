//! The sender's side of each protocol in `verify::protocol`, from which it takes what is signed.

mod adyen;
#[cfg(feature = "x509")]
mod app_store;
mod graph;
#[cfg(feature = "jws")]
mod jwt;
mod mailgun;
mod mandrill;
mod mercado_pago;
#[cfg(feature = "fetch")]
pub(super) mod paypal;
#[cfg(feature = "jws")]
mod pubsub;
#[cfg(feature = "rfc9421")]
mod rfc9421;
mod sender;
#[cfg(feature = "fetch")]
pub(super) mod sns;

use std::time::Duration;

use bytes::Bytes;
use http::Request;
use serde_json::Value;

pub(super) use self::sender::{Proof, Sender};
use super::{
    DeliveryError,
    event::{Body, Event},
};
use crate::{
    payload,
    scheme::{JwtTimes, Protocol, Scheme},
};

/// Gives an event the fields that its sender always has, and has the scheme say where the id and the type
/// go if only its protocol knew.
pub(super) fn prepare(
    scheme: &mut Scheme,
    event: &mut Event,
    head: &mut Request<()>,
) -> Result<(), DeliveryError> {
    if let Some(feature) = scheme.protocol.missing_feature() {
        let problem =
            format!("the scheme {:?} needs the `{feature}` feature of tower-webhook", scheme.name);
        return Err(DeliveryError::new(problem));
    }
    match scheme.protocol {
        Protocol::Adyen => adyen::prepare(event)?,
        #[cfg(feature = "x509")]
        Protocol::AppStore => app_store::prepare(scheme, event)?,
        Protocol::Graph => graph::prepare(event)?,
        Protocol::Mailgun => event.body.as_json().map(drop)?,
        Protocol::MercadoPago => mercado_pago::prepare(event, head),
        #[cfg(feature = "jws")]
        Protocol::Jwt(crate::scheme::Jwt {
            names_events: crate::scheme::EventNames::AsPubSub,
            ..
        }) => pubsub::prepare(scheme, event, head.headers_mut()),
        #[cfg(feature = "fetch")]
        Protocol::Sns => sns::prepare(scheme, event)?,
        Protocol::Template if scheme.name == "mandrill" => mandrill::prepare(event),
        _ => {}
    }
    Ok(())
}

/// Signs a request under a scheme that is not a template.
pub(super) fn sign(sender: &Sender, request: &mut Request<Bytes>) -> Result<(), DeliveryError> {
    match sender.scheme().protocol {
        Protocol::Adyen => rewrite(request, |body| adyen::sign(sender, body)),
        #[cfg(feature = "x509")]
        Protocol::AppStore => rewrite(request, |body| app_store::sign(sender, body)),
        Protocol::Graph => rewrite(request, |body| graph::sign(sender, body)),
        #[cfg(feature = "jws")]
        Protocol::Jwt(profile) => jwt::sign(sender, profile, request),
        Protocol::Mailgun => rewrite(request, |body| mailgun::sign(sender, body)),
        Protocol::MercadoPago => mercado_pago::sign(sender, request),
        #[cfg(feature = "fetch")]
        Protocol::PayPal => paypal::sign(sender, request),
        #[cfg(feature = "rfc9421")]
        Protocol::Rfc9421 => rfc9421::sign(sender, request),
        #[cfg(feature = "fetch")]
        Protocol::Sns => rewrite(request, |body| sns::sign(sender, body)),
        _ => Err(sender::unknown_signature()),
    }
}

/// How long after its signing a request says that it expires.
pub(super) fn lifetime(scheme: &Scheme) -> Duration {
    match scheme.protocol {
        Protocol::Jwt(profile) if profile.times == JwtTimes::Lifetime => Duration::from_secs(300),
        _ => Duration::ZERO,
    }
}

fn rewrite(
    request: &mut Request<Bytes>,
    edit: impl FnOnce(&mut Value) -> Result<(), DeliveryError>,
) -> Result<(), DeliveryError> {
    let mut document = parse(request.body())?;
    edit(&mut document)?;
    *request.body_mut() = document.to_string().into();
    Ok(())
}

fn parse(body: &[u8]) -> Result<Value, DeliveryError> {
    let document = payload::document(body).and_then(|text| serde_json::from_slice(&text).ok());
    document.filter(Value::is_object).ok_or_else(|| {
        DeliveryError::new(
            "this sender keeps its signature in the body, which must be a JSON object",
        )
    })
}

impl Body {
    /// The document, for a sender that writes its signature there. Exact bytes become one.
    fn as_json(&mut self) -> Result<&mut Value, DeliveryError> {
        match self {
            Self::Json(document) => Ok(document),
            Self::Exact(bytes) => {
                *self = Self::Json(parse(bytes)?);
                self.as_json()
            }
        }
    }
}
