//! Microsoft Graph's change notifications: each change in a list holds the secret itself.

use crate::{
    payload::object::{Malformed, Object},
    refusal::Refusal,
    scheme::Algorithm,
    verify::envelope::{Envelope, Needs, Proof},
};

pub(crate) const SECRET: &str = "clientState";

pub(super) fn open(body: &[u8]) -> Result<Envelope<'_>, Refusal> {
    let proof = |change: &str| {
        let secret = Object::parse(change.as_bytes())?.required(SECRET)?;
        Ok::<_, Malformed>(Proof {
            content: Default::default(),
            signature: secret.as_bytes().into(),
        })
    };
    let proofs =
        Object::parse(body)?.list("value")?.into_iter().map(proof).collect::<Result<_, _>>()?;
    Ok(Envelope::of_all(Algorithm::Token, Needs::Every, proofs))
}

/// The body with `"***"` for each secret.
pub(super) fn redacted(body: &[u8]) -> Option<Vec<u8>> {
    let (mut redacted, mut copied) = (Vec::with_capacity(body.len()), 0);
    for change in Object::parse(body).ok()?.list("value").ok()? {
        let secret = Object::parse(change.as_bytes()).ok()?.raw(SECRET).ok()??;
        // The value is a slice of the body, so its address gives its place.
        let start = secret.as_ptr().addr() - body.as_ptr().addr();
        redacted.extend([&body[copied..start], b"\"***\""].concat());
        copied = start + secret.len();
    }
    redacted.extend(&body[copied..]);
    Some(redacted)
}
