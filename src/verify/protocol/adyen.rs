//! Adyen's standard webhooks: each item of a list has a signature over eight of its fields.

use crate::{
    crypto::decode,
    payload::{
        json,
        object::{Malformed, Object},
    },
    refusal::Refusal,
    scheme::{Algorithm, Encoding},
    verify::{
        envelope::{Envelope, Needs, Proof},
        verified::Extra,
    },
};

pub(super) fn open(body: &[u8]) -> Result<Envelope<'_>, Refusal> {
    let proof = |element: &str| {
        let item = Object::parse(element.as_bytes())?.object("NotificationRequestItem")?;
        let signature = json::text_at(
            item.raw("additionalData")?.unwrap_or_default().as_bytes(),
            "hmacSignature",
        );
        let signature = signature
            .and_then(|text| decode(text.as_bytes(), Encoding::Base64))
            .ok_or(Malformed)?;
        Ok::<_, Malformed>(Proof { content: content(&item)?.into_bytes().into(), signature })
    };
    let proofs = Object::parse(body)?
        .list("notificationItems")?
        .into_iter()
        .map(proof)
        .collect::<Result<_, _>>()?;
    let envelope = Envelope::of_all(Algorithm::HmacSha256, Needs::Every, proofs);
    // Adyen counts items with equal signed fields as repeats. So a delivery is named by those alone, and one
    // whose other fields were changed is a duplicate.
    let mut contents = Vec::from_iter(envelope.proofs.iter().map(|proof| &proof.content));
    contents.dedup();
    let identity = contents
        .iter()
        .flat_map(|content| [&(content.len() as u64).to_be_bytes()[..], content].concat())
        .collect();
    Ok(Envelope { extra: Extra { identity: Some(identity), single_use: None }, ..envelope })
}

/// What is signed of one `NotificationRequestItem`.
pub(crate) fn content(item: &Object<'_>) -> Result<String, Malformed> {
    let amount = item.object("amount")?;
    let fields = [
        (item, "pspReference"),
        (item, "originalReference"),
        (item, "merchantAccountCode"),
        (item, "merchantReference"),
        (&amount, "value"),
        (&amount, "currency"),
        (item, "eventCode"),
        (item, "success"),
    ];
    let value = |(object, name): (&Object<'_>, &str)| {
        let value = object.text(name)?.unwrap_or_default();
        // Nothing is escaped. With a colon in one field at most, the text still splits in only one way.
        if name != "merchantReference" && value.contains(':') {
            Err(Malformed)
        } else {
            Ok(value.into_owned())
        }
    };
    Ok(fields.into_iter().map(value).collect::<Result<Vec<_>, _>>()?.join(":"))
}
