//! Mercado Pago: a signature over a resource's id from the query, the request's id and a time.

use http::{HeaderName, request::Parts};

use crate::{
    crypto::decode,
    payload::object::Object,
    refusal::{Hint, Refusal, RefusalKind},
    scheme::{Algorithm, Encoding, TimeFormat, entries::Entries},
    util::route::original_uri,
    verify::{
        Engine,
        envelope::{Envelope, Needs, Proof},
        headers::{malformed, single},
        verified::Extra,
    },
};

pub(crate) const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub(crate) const RESOURCE: &str = "data.id";
/// Entries that are read from the signature header.
const MAX_ENTRIES: usize = 8;
/// A time with more digits is in milliseconds.
const MAX_DIGITS_OF_SECONDS: usize = 11;

pub(super) fn open<'a>(
    engine: &Engine,
    parts: &Parts,
    body: &'a [u8],
) -> Result<Envelope<'a>, Refusal> {
    let header = &engine.compiled.header_set.signature;
    let (mut time, mut signatures) = (None, Vec::new());
    let mut room = 0..MAX_ENTRIES;
    for mut entries in
        parts.headers.get_all(header).iter().map(|line| Entries::new(line.as_bytes()))
    {
        while !entries.is_empty() && room.next().is_some() {
            if let Some(text) = entries.take("ts=", |text| str::from_utf8(text).ok()) {
                time.get_or_insert(text);
            } else if let Some(signature) = entries.take("v1=", |text| decode(text, Encoding::Hex))
            {
                signatures.push(signature);
            } else {
                entries.skip();
            }
        }
    }
    let time = time.filter(|_| !signatures.is_empty()).ok_or_else(|| malformed(header))?;
    let format = if time.len() > MAX_DIGITS_OF_SECONDS {
        TimeFormat::Milliseconds
    } else {
        TimeFormat::Seconds
    };
    let signed_at = engine.check_time(time, format).map_err(|refusal| refusal.in_header(header))?;

    let query = form_urlencoded::parse(original_uri(parts).query().unwrap_or_default().as_bytes());
    let mut resources = query.filter_map(|(name, value)| (name == RESOURCE).then_some(value));
    let (resource, request_id) = (
        resources.next().unwrap_or_default(),
        single(&parts.headers, &REQUEST_ID)?.unwrap_or_default(),
    );
    // The body is not signed, so it must at least be about the signed resource. A semicolon in a value
    // could stand for the start of the next.
    let in_body = Object::parse(body)?.object("data")?.text("id")?;
    if resources.any(|other| other != resource)
        || in_body.is_some_and(|id| !resource.is_empty() && !id.eq_ignore_ascii_case(&resource))
        || [&resource, request_id].iter().any(|value| value.contains(';'))
    {
        return Err(Refusal::new(RefusalKind::MalformedBody).with_hint(Hint::ConflictingValues));
    }

    // The documentation has the resource's id signed in lower case, and the SDK as it is.
    let contents = [&*resource, &resource.to_ascii_lowercase()]
        .map(|resource| content(resource, request_id, time).into_bytes());
    let proofs = signatures.iter().flat_map(|signature| {
        contents
            .iter()
            .map(|content| Proof { content: content.clone().into(), signature: signature.clone() })
    });
    // Without a request id, two events of one resource in one second have the same signature.
    let single_use = (!request_id.is_empty()).then(|| contents[1].clone());
    Ok(Envelope {
        signed_at: Some(signed_at),
        extra: Extra { identity: None, single_use },
        ..Envelope::of_all(Algorithm::HmacSha256, Needs::Any, proofs.collect())
    })
}

/// What is signed. An empty value is left out with its label.
pub(crate) fn content(resource: &str, request_id: &str, time: &str) -> String {
    let pairs = [("id", resource), ("request-id", request_id), ("ts", time)].into_iter();
    pairs
        .filter(|(_, value)| !value.is_empty())
        .map(|(label, value)| format!("{label}:{value};"))
        .collect()
}
