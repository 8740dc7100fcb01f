//! Amazon SNS: the body holds an RSA signature over a list of its fields.

use std::borrow::Cow;

use http::HeaderMap;

use crate::{
    crypto::decode,
    payload::object::{Malformed, Object},
    refusal::{Hint, Refusal, RefusalKind},
    scheme::{Algorithm, Encoding, Setting, TimeFormat, sns_host},
    verify::{
        Engine,
        envelope::{Envelope, KeyRef},
    },
};

const NOTIFICATION: &[&str] = &["Message", "MessageId", "Subject", "Timestamp", "TopicArn", "Type"];
const CONFIRMATION: &[&str] =
    &["Message", "MessageId", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type"];
const MAX_CERTIFICATE_NAME: usize = 64;

pub(super) fn open<'a>(
    engine: &Engine,
    headers: &HeaderMap,
    body: &'a [u8],
) -> Result<Envelope<'a>, Refusal> {
    if headers.contains_key("x-amz-sns-rawdelivery") {
        return Err(Refusal::new(RefusalKind::MalformedBody).with_hint(Hint::RawDelivery));
    }
    let message = Object::parse(body)?;
    let (content, topic) = (content(&message)?, message.required("TopicArn")?);
    let algorithm = match &*message.required("SignatureVersion")? {
        "1" => Algorithm::RsaSha1,
        "2" => Algorithm::RsaSha256,
        _ => return Err(Malformed.into()),
    };
    let signature =
        decode(message.required("Signature")?.as_bytes(), Encoding::Base64).ok_or(Malformed)?;
    engine.require_own(Setting::TopicArns, Some(&topic))?;
    let signed_at = engine.check_time(&message.required("Timestamp")?, TimeFormat::Rfc3339)?;

    // The host follows from our own topic. Any label in the region's place could name someone's S3 bucket.
    let origin = format!("https://{}/", sns_host(&topic).ok_or(Malformed)?);
    let url = message.required("SigningCertURL")?;
    let name = url
        .strip_prefix(&origin)
        .and_then(|path| path.strip_prefix("SimpleNotificationService-")?.strip_suffix(".pem"));
    let is_name = |name: &str| {
        name.len() <= MAX_CERTIFICATE_NAME && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    let stays_there =
        |url: Cow<'_, str>| url.strip_prefix(&origin).is_some_and(|rest| rest.starts_with('?'));
    if !name.is_some_and(is_name) || !confirmation_url(&message)?.is_none_or(stays_there) {
        return Err(RefusalKind::UntrustedKey.into());
    }
    Ok(Envelope {
        key: KeyRef::Fetched { document: url, id: None },
        signed_at: Some(signed_at),
        ..Envelope::new(algorithm, content.into_bytes(), signature)
    })
}

/// What is signed.
pub(crate) fn content(message: &Object<'_>) -> Result<String, Malformed> {
    let names = match &*message.required("Type")? {
        "Notification" => NOTIFICATION,
        "SubscriptionConfirmation" | "UnsubscribeConfirmation" => CONFIRMATION,
        _ => return Err(Malformed),
    };
    let mut content = String::new();
    for name in names {
        let value = match message.text(name)? {
            None if *name == "Subject" => continue,
            // Nothing is escaped. With a line break in one field at most, the text still splits in only one way.
            Some(value) if *name == "Message" || !value.contains('\n') => value,
            _ => return Err(Malformed),
        };
        content.extend([name, "\n", &value, "\n"]);
    }
    Ok(content)
}

/// The URL whose fetching confirms a subscription, if the message asks for that. The one in the notice
/// of an ended subscription would begin it again, so it is not given.
pub(crate) fn confirmation_url<'a>(
    message: &Object<'a>,
) -> Result<Option<Cow<'a, str>>, Malformed> {
    (message.required("Type")? == "SubscriptionConfirmation")
        .then(|| message.required("SubscribeURL"))
        .transpose()
}
