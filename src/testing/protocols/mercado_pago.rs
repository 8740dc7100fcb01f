use bytes::Bytes;
use http::{HeaderValue, Request, Uri};

use super::Sender;
use crate::{
    payload::{self, json::text_at},
    sign::random_id,
    testing::{
        DeliveryError,
        event::{Body, Event},
        json::fill,
    },
    verify::protocol::mercado_pago::{REQUEST_ID, RESOURCE, content},
};

pub(super) fn prepare(event: &mut Event, head: &Request<()>) {
    if let Body::Json(body) = &mut event.body {
        fill(body, RESOURCE, resource_in(head.uri()).unwrap_or_else(|| "123456789".into()));
    }
}

pub(super) fn sign(sender: &Sender, request: &mut Request<Bytes>) -> Result<(), DeliveryError> {
    if let (None, Some(resource)) = (resource_in(request.uri()), text_at(request.body(), RESOURCE))
    {
        let mark = if request.uri().query().is_some() { '&' } else { '?' };
        let escaped = String::from_iter(form_urlencoded::byte_serialize(resource.as_bytes()));
        let url = format!("{}{mark}{RESOURCE}={escaped}", request.uri());
        *request.uri_mut() = url.parse().map_err(DeliveryError::new)?;
    }
    let (resource, time) =
        (resource_in(request.uri()).unwrap_or_default(), sender.now.as_secs().to_string());
    let random = HeaderValue::try_from(random_id()).map_err(DeliveryError::new)?;
    let request_id = request.headers_mut().entry(REQUEST_ID).or_insert(random);
    let signature =
        sender.sign(content(&resource, request_id.to_str().map_err(DeliveryError::new)?, &time));
    sender.set_signature_header(request.headers_mut(), format!("ts={time},v1={signature}"))
}

fn resource_in(uri: &Uri) -> Option<String> {
    payload::form_field(uri.query()?.as_bytes(), RESOURCE).map(String::from)
}
