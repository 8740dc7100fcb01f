use serde_json::Value;

use super::Sender;
use crate::{
    testing::{
        DeliveryError,
        event::Event,
        json::{fill, list, put},
    },
    verify::protocol::graph::SECRET,
};

pub(super) fn prepare(event: &mut Event) -> Result<(), DeliveryError> {
    let body = event.body.as_json()?;
    fill(body, "value.0.changeType", "updated");
    fill(body, "value.0.resource", format!("me/messages/{}", event.nonce));
    Ok(())
}

pub(super) fn sign(sender: &Sender, body: &mut Value) -> Result<(), DeliveryError> {
    list(body, "value")?.iter_mut().try_for_each(|change| put(change, SECRET, sender.sign("")))
}
