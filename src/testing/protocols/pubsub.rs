use http::{HeaderMap, HeaderValue};

use crate::{
    payload::json::text_at,
    scheme::{Field, Place, Scheme},
    testing::{
        event::{Body, Event},
        json::fill,
    },
    verify::protocol::pubsub::{ID, ID_HEADER, SUBSCRIPTION_HEADER},
};

const SUBSCRIPTION: &str = "projects/test/subscriptions/test";

/// Exact bytes that are no wrapped message are sent as an unwrapped one, with its metadata in headers.
pub(super) fn prepare(scheme: &mut Scheme, event: &mut Event, headers: &mut HeaderMap) {
    let field = match &mut event.body {
        Body::Json(body) => {
            // `{}` in base64.
            fill(body, "message.data", "e30=");
            fill(body, "subscription", SUBSCRIPTION);
            Field::json(ID)
        }
        Body::Exact(body) if text_at(body, ID).is_some() => Field::json(ID),
        Body::Exact(_) => {
            headers.entry(SUBSCRIPTION_HEADER).or_insert(HeaderValue::from_static(SUBSCRIPTION));
            Field::header(ID_HEADER)
        }
    };
    if let Some(id) = scheme.id.as_mut().filter(|id| id.place == Place::Found) {
        *id = field;
    }
}
