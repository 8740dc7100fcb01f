use std::{collections::BTreeSet, time::SystemTime};

use serde_json::Value;

use super::Sender;
use crate::{
    payload::object::Object,
    scheme::{Scheme, Setting, sns_host},
    testing::{
        DeliveryError,
        event::{Event, Text},
        json::{fill, put},
    },
    verify::protocol::sns::content,
};

const CERTIFICATE_PATH: &str = "/SimpleNotificationService-test.pem";
const CONFIRMATION_PATH: &str = "/?Action=ConfirmSubscription&Token=test";

pub(super) fn prepare(scheme: &Scheme, event: &mut Event) -> Result<(), DeliveryError> {
    if let Text::Fallback(event_type) = &mut event.event_type {
        *event_type = "Notification".into();
    }
    let message = event.body.as_json()?;
    fill(message, "TopicArn", scheme.receiver.first(Setting::TopicArns));
    fill(message, "Message", "{}");
    Ok(())
}

pub(super) fn sign(sender: &Sender, message: &mut Value) -> Result<(), DeliveryError> {
    let host = message["TopicArn"].as_str().and_then(sns_host);
    let host = host.ok_or_else(|| DeliveryError::new("TopicArn is not a topic's ARN"))?;
    if message["Type"] != "Notification" {
        fill(message, "Token", "test");
        fill(message, "SubscribeURL", format!("https://{host}{CONFIRMATION_PATH}"));
    }
    let time = humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + sender.now);
    put(message, "Timestamp", time.to_string())?;
    put(message, "SignatureVersion", "2")?;
    put(message, "SigningCertURL", format!("https://{host}{CERTIFICATE_PATH}"))?;
    let content = Object::parse(message.to_string().as_bytes()).and_then(|fields| content(&fields));
    let content = content.map_err(|_| {
        DeliveryError::new(
            "the type must be Notification, SubscriptionConfirmation or UnsubscribeConfirmation, and \
             each signed field a string, with a line break only in Message",
        )
    })?;
    put(message, "Signature", sender.sign(content))
}

pub(in crate::testing) fn certificate_urls(
    scheme: &Scheme,
) -> impl Iterator<Item = String> + use<> {
    urls(scheme, CERTIFICATE_PATH)
}

pub(in crate::testing) fn confirmation_urls(
    scheme: &Scheme,
) -> impl Iterator<Item = String> + use<> {
    urls(scheme, CONFIRMATION_PATH)
}

/// The path on the host of each of the scheme's topics.
fn urls(scheme: &Scheme, path: &'static str) -> impl Iterator<Item = String> + use<> {
    let hosts = BTreeSet::from_iter(scheme.receiver.all(Setting::TopicArns).filter_map(sns_host));
    hosts.into_iter().map(move |host| format!("https://{host}{path}"))
}
