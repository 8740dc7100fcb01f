//! Mandrill's signature is a template. Only its body is its own: a form with a list of events.

use serde_json::json;

use crate::testing::{
    event::{Body, Event},
    json::fill,
};

const EVENTS: &str = "mandrill_events";

pub(super) fn prepare(event: &mut Event) {
    match &mut event.body {
        Body::Json(events) if events.is_array() => *events = json!({ EVENTS: events.take() }),
        Body::Json(one) if one.get(EVENTS).is_none() => {
            fill(one, "event", "send");
            fill(one, "_id", &*event.nonce);
            *one = json!({ EVENTS: [one.take()] });
        }
        _ => {}
    }
}
