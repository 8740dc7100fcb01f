use serde_json::{Value, json};

use super::Sender;
use crate::{
    sign::random_id,
    testing::{DeliveryError, json::put},
    verify::protocol::mailgun::content,
};

pub(super) fn sign(sender: &Sender, body: &mut Value) -> Result<(), DeliveryError> {
    let (time, token) = (sender.now.as_secs().to_string(), random_id());
    let signature = sender.sign(content(&time, &token));
    put(body, "signature", json!({ "timestamp": time, "token": token, "signature": signature }))
}
