//! The hints on a mismatch that take no more hashing.

use http::{HeaderMap, header::CONTENT_ENCODING};

use super::{Engine, Head, Keys, declared_length};
use crate::{
    refusal::{Hint, Refusal, RefusalKind},
    scheme::Coverage,
};

const GZIP_START: &[u8] = b"\x1f\x8b\x08";

impl Engine {
    #[cold]
    pub(super) fn mismatch(&self, head: &Head<'_>, body: &[u8], keys: &Keys) -> Refusal {
        let live = || keys.entries().iter().filter(|entry| entry.is_live(|| self.now()));
        let hint = if live().next().is_none() && !keys.entries().is_empty() {
            Some(Hint::SecretsExpired)
        } else if self.compiled.scheme.protocol.is_template()
            && !keys.entries().is_empty()
            && !keys.entries().iter().any(|entry| head.has(entry.algorithm))
        {
            Some(Hint::OtherAlgorithm)
        } else if live().any(|entry| entry.resembles_api_key) {
            Some(Hint::ApiKey)
        } else if self.compiled.scheme.coverage() != Coverage::Body {
            None
        } else {
            for_body(&head.parts.headers, body)
        };
        Refusal::new(RefusalKind::SignatureMismatch).with_hint(hint)
    }
}

pub(super) fn for_body(headers: &HeaderMap, body: &[u8]) -> Option<Hint> {
    let is_encoded = headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity");
    if is_encoded || body.starts_with(GZIP_START) {
        return Some(Hint::Compressed);
    }
    (declared_length(headers)? != body.len() as u64).then_some(Hint::LengthDiffers)
}
