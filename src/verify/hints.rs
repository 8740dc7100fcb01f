//! The hints that take no hashing. They run only once a request has been refused.

use http::{
    HeaderMap,
    header::{CONTENT_ENCODING, CONTENT_LENGTH},
};

use super::{Engine, Head, Keys};
use crate::{
    refusal::{Hint, Refusal, RefusalKind},
    scheme::{Plan, senders_of},
};

const GZIP_START: &[u8] = b"\x1f\x8b\x08";

/// Says whose request it may be, if it has no signature header of this scheme.
#[cold]
pub(super) fn for_head(plan: &Plan, headers: &HeaderMap, refusal: Refusal) -> Refusal {
    if refusal.kind() != RefusalKind::MissingHeader
        || plan.families().any(|family| headers.contains_key(&family.signature))
    {
        return refusal;
    }
    let mut ids = plan.families().filter_map(|family| family.id.as_ref());
    let unsigned = || ids.any(|id| headers.contains_key(id)).then_some(Hint::Unsigned);
    refusal.with_hint(senders_of(headers).map(Hint::OtherSender).or_else(unsigned))
}

impl Engine {
    #[cold]
    pub(super) fn mismatch(&self, head: &Head<'_>, body: &[u8], keys: &Keys) -> Refusal {
        let live = || keys.entries().iter().filter(|entry| entry.is_live(|| self.now()));
        let hint = if live().next().is_none() {
            Some(Hint::SecretsExpired)
        } else if !keys.entries().iter().any(|entry| head.has(entry.algorithm)) {
            Some(Hint::OtherAlgorithm)
        } else if live().any(|entry| entry.resembles_api_key) {
            Some(Hint::ApiKey)
        } else if self.plan.scheme.sends_token() {
            None
        } else {
            for_body(&head.parts.headers, body)
        };
        Refusal::new(RefusalKind::SignatureMismatch).with_hint(hint)
    }
}

fn for_body(headers: &HeaderMap, body: &[u8]) -> Option<Hint> {
    let is_encoded = headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity");
    if is_encoded || body.starts_with(GZIP_START) {
        return Some(Hint::Compressed);
    }
    let declared: usize = headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()?;
    (declared != body.len()).then_some(Hint::LengthDiffers)
}
