use std::time::SystemTime;

use bytes::Bytes;
use http::{HeaderValue, Request};
use uuid::Uuid;

use super::Sender;
use crate::{
    scheme::Setting,
    testing::DeliveryError,
    verify::protocol::paypal::{ALGORITHM, CERTIFICATE, ID, SHA256_WITH_RSA, TIME, content},
};

pub(in crate::testing) const CERTIFICATE_URL: &str =
    "https://api.sandbox.paypal.com/v1/notifications/certs/CERT-tower-webhook-test";

/// A transmission id and a certificate's URL that the request has are kept.
pub(super) fn sign(sender: &Sender, request: &mut Request<Bytes>) -> Result<(), DeliveryError> {
    let value = |text: &str| HeaderValue::try_from(text).map_err(DeliveryError::new);
    let time = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + sender.now).to_string();
    let headers = request.headers_mut();
    headers.insert(TIME, value(&time)?);
    headers.insert(ALGORITHM, value(SHA256_WITH_RSA)?);
    headers.entry(CERTIFICATE).or_insert(value(CERTIFICATE_URL)?);
    let id = headers.entry(ID).or_insert(value(&Uuid::new_v4().to_string())?).clone();

    let webhook_id = sender.scheme().receiver.first(Setting::WebhookId).unwrap_or_default();
    let content =
        content(id.to_str().map_err(DeliveryError::new)?, &time, webhook_id, request.body());
    sender.set_signature_header(request.headers_mut(), sender.sign(content))
}
