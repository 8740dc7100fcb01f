//! What a protocol's parser finds in a request, and the one check of it.

use std::{borrow::Cow, sync::Arc, time::Duration};

use bytes::Bytes;

use super::{Engine, Head, Keys, Verified, time, verified::Extra};
use crate::{
    clock::since_epoch,
    crypto::{Entry, Origin, VerifyingKey},
    refusal::{Refusal, RefusalKind},
    scheme::{Algorithm, Content, Genuine},
};

/// A request that is well formed, in time and meant for this receiver, and whose signature is not checked yet.
pub(crate) struct Envelope<'a> {
    pub(crate) key: KeyRef<'a>,
    pub(super) algorithm: Algorithm,
    /// Never empty.
    pub(super) proofs: Vec<Proof<'a>>,
    pub(super) needs: Needs,
    pub(super) signed_at: Option<Duration>,
    /// The id, the type and the action, where the protocol finds them.
    pub(super) labels: [Option<Cow<'a, str>>; 3],
    pub(super) extra: Extra,
}

/// Some signed bytes, and their signature.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Proof<'a> {
    pub(super) content: Cow<'a, [u8]>,
    pub(super) signature: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Needs {
    /// Each proof stands for a part of the request.
    Every,
    /// The proofs are alternatives.
    Any,
}

/// Which keys a request asks to be checked with.
pub(crate) enum KeyRef<'a> {
    Secrets,
    /// Those in a document, or only the one there with this id. The document's name has been matched
    /// against the sender's pattern.
    #[cfg_attr(not(feature = "fetch"), allow(dead_code))]
    Fetched {
        document: Cow<'a, str>,
        id: Option<Cow<'a, str>>,
    },
    /// The key of a certificate that came with the request, whose chain has been checked.
    #[cfg(feature = "x509")]
    Certified(Arc<Keys>),
}

impl<'a> Envelope<'a> {
    /// An envelope with one proof, under the receiver's secrets.
    #[cfg(any(feature = "jws", feature = "rfc9421"))]
    pub(super) fn new(
        algorithm: Algorithm,
        content: impl Into<Cow<'a, [u8]>>,
        signature: Vec<u8>,
    ) -> Self {
        Self::of_all(algorithm, Needs::Every, vec![Proof { content: content.into(), signature }])
    }

    pub(super) fn of_all(algorithm: Algorithm, needs: Needs, mut proofs: Vec<Proof<'a>>) -> Self {
        proofs.sort_unstable();
        proofs.dedup();
        Self {
            key: KeyRef::Secrets,
            algorithm,
            proofs,
            needs,
            signed_at: None,
            labels: Default::default(),
            extra: Extra::default(),
        }
    }

    /// Whether this is a key that the request names.
    pub(crate) fn names(&self, entry: &Entry<VerifyingKey>) -> bool {
        match &self.key {
            KeyRef::Fetched { id: Some(id), .. } => entry.origin.label.as_deref() == Some(id),
            _ => true,
        }
    }
}

impl Engine {
    /// Checks an envelope's signatures. `keys` are the receiver's secrets, or those that were fetched for it.
    pub(crate) fn check_envelope(
        &self,
        head: &Head<'_>,
        envelope: &Envelope<'_>,
        body: &Bytes,
        keys: &Keys,
    ) -> Result<Verified, Refusal> {
        let keys = match &envelope.key {
            #[cfg(feature = "x509")]
            KeyRef::Certified(keys) => keys,
            _ => keys,
        };
        let usable = || {
            keys.entries()
                .iter()
                .filter(|entry| envelope.names(entry) && entry.is_live(|| self.now()))
        };
        let signer_of = |Proof { content, signature }: &Proof<'_>| {
            usable().find(|entry| {
                entry.key.verifies(envelope.algorithm, &Content::of(content), signature)
            })
        };
        let mut signers = envelope.proofs.iter().map(signer_of);
        let matched = match envelope.needs {
            Needs::Any => signers.flatten().next(),
            Needs::Every => {
                signers.next().flatten().filter(|_| signers.all(|signer| signer.is_some()))
            }
        };
        let Some(entry) = matched else {
            return Err(match envelope.key {
                KeyRef::Secrets => self.mismatch(head, body, keys),
                _ if usable().next().is_none() => RefusalKind::UntrustedKey.into(),
                _ => RefusalKind::SignatureMismatch.into(),
            });
        };
        self.check_receiver(body)?;
        let labels = envelope.labels.each_ref().map(Option::as_deref);
        let verified = self.verified(entry.origin.clone(), head, labels, envelope.signed_at, body);
        Ok(verified.with_extra(envelope.extra.clone()))
    }

    /// Takes the word of the user's own check, unless its time is outside the window.
    pub(crate) fn accept(
        &self,
        head: &Head<'_>,
        genuine: &Genuine,
        body: &Bytes,
    ) -> Result<Verified, Refusal> {
        let signed_at = genuine.time.map(since_epoch);
        signed_at
            .map(|signed_at| time::within(signed_at, self.now(), self.compiled.scheme.tolerance))
            .transpose()?;
        self.check_receiver(body)?;
        let origin =
            Origin { compiled: self.compiled.clone(), tenant: None, index: 0, label: None };
        let labels = [Some(&*genuine.id), Some(&*genuine.event_type), None];
        Ok(self.verified(Arc::new(origin), head, labels, signed_at, body))
    }

    /// A header that the scheme names for the id, the type or the action comes before what was `found`.
    fn verified(
        &self,
        origin: Arc<Origin>,
        head: &Head<'_>,
        found: [Option<&str>; 3],
        signed_at: Option<Duration>,
        body: &Bytes,
    ) -> Verified {
        let in_headers = [head.id.unwrap_or_default(), head.event_type, head.action];
        let label = |index: usize| match in_headers[index] {
            "" => found[index].unwrap_or_default(),
            text => text,
        };
        Verified::restore(origin, std::array::from_fn(label), signed_at, body.clone())
    }
}
