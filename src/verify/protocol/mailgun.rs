//! Mailgun: the body holds a signature over a time and a random token, and over nothing of the event.

use crate::{
    crypto::decode,
    payload::{
        json,
        object::{Malformed, Object},
    },
    refusal::Refusal,
    scheme::{Algorithm, Encoding, IdNames, TimeFormat},
    verify::{
        Engine,
        envelope::{Envelope, Needs, Proof},
        verified::Extra,
    },
};

pub(super) fn open<'a>(engine: &Engine, body: &'a [u8]) -> Result<Envelope<'a>, Refusal> {
    let document = Object::parse(body)?;
    let fields = document.object("signature")?;
    let time = fields.required("timestamp")?;
    let signed_at = engine.check_time(&time, TimeFormat::Seconds)?;
    let content = content(&time, &fields.required("token")?);
    // A subaccount's event is also signed with its parent's key.
    let signatures =
        [fields.text("signature")?, fields.text("parent-signature")?].into_iter().flatten();
    let signatures = signatures.filter_map(|text| decode(text.as_bytes(), Encoding::Hex));
    let proofs = Vec::from_iter(
        signatures.map(|signature| Proof { content: content.clone().into(), signature }),
    );
    if proofs.is_empty() {
        return Err(Malformed.into());
    }
    // A retry that is signed anew has another body, so only the event in it counts towards a duplicate.
    let is_named_by_body = engine.compiled.scheme.id_names == IdNames::Anything;
    let event = document.raw("event-data")?.map(str::as_bytes);
    let identity = event.filter(|event| is_named_by_body && json::text_at(event, "id").is_some());
    Ok(Envelope {
        signed_at: Some(signed_at),
        extra: Extra { identity: identity.map(Vec::from), single_use: Some(content) },
        ..Envelope::of_all(Algorithm::HmacSha256, Needs::Any, proofs)
    })
}

/// What is signed.
pub(crate) fn content(time: &str, token: &str) -> Vec<u8> {
    [time, token].concat().into_bytes()
}
