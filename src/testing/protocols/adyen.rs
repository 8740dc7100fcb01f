use serde_json::Value;

use super::Sender;
use crate::{
    payload::object::Object,
    testing::{
        DeliveryError,
        event::Event,
        json::{fill, list, put, slot},
    },
    verify::protocol::adyen::content,
};

const ITEMS: &str = "notificationItems";
const ITEM: &str = "NotificationRequestItem";

pub(super) fn prepare(event: &mut Event) -> Result<(), DeliveryError> {
    let body = event.body.as_json()?;
    fill(body, "live", "false");
    if let Some(item) = slot(body, &format!("{ITEMS}.0.{ITEM}")) {
        fill(item, "pspReference", &*event.nonce);
        fill(item, "merchantAccountCode", "TestMerchant");
        fill(item, "merchantReference", "test");
        fill(item, "amount.value", 1000);
        fill(item, "amount.currency", "EUR");
        fill(item, "success", "true");
    }
    Ok(())
}

pub(super) fn sign(sender: &Sender, body: &mut Value) -> Result<(), DeliveryError> {
    list(body, ITEMS)?.iter_mut().try_for_each(|element| {
        let content =
            Object::parse(element[ITEM].to_string().as_bytes()).and_then(|item| content(&item));
        let content = content.map_err(|_| {
            DeliveryError::new(
                "each item needs an amount, and only its merchantReference may hold a colon",
            )
        })?;
        put(element, &format!("{ITEM}.additionalData.hmacSignature"), sender.sign(content))
    })
}
