use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue};

use crate::{
    crypto::{Keyring, SigningKey},
    scheme::{CompiledScheme, Content, KeyFormat, Protocol, Scheme},
    secret::Secret,
    testing::DeliveryError,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::testing) enum Proof {
    Genuine,
    /// Well formed, and for other bytes than those that are sent.
    Forged,
}

/// A sender at one moment, with its key.
pub(in crate::testing) struct Sender {
    pub(super) compiled: Arc<CompiledScheme>,
    pub(super) now: Duration,
    keyring: Keyring<SigningKey>,
    proof: Proof,
}

impl Sender {
    pub(in crate::testing) fn new(
        mut scheme: Scheme,
        secrets: Vec<Secret>,
        now: Duration,
        proof: Proof,
    ) -> Result<Self, DeliveryError> {
        if matches!(scheme.protocol, Protocol::Custom(..)) {
            return Err(unknown_signature());
        }
        // Such a receiver is given no key, so its scheme does not say how one is written.
        if !scheme.uses_secrets() {
            scheme.key_format = KeyFormat::Pem;
        }
        let compiled = Arc::new(CompiledScheme::new(scheme).map_err(DeliveryError::new)?);
        let keyring = Keyring::new(&compiled, None, secrets, now).map_err(DeliveryError::new)?;
        Ok(Self { compiled, now, keyring, proof })
    }

    pub(super) fn scheme(&self) -> &Scheme {
        &self.compiled.scheme
    }

    /// The signature of `content` under the first live secret, in the scheme's encoding.
    pub(super) fn sign(&self, content: impl AsRef<[u8]>) -> String {
        let entry = self.keyring.entries().iter().find(|entry| entry.is_live(|| self.now));
        let key = &entry.expect("a keyring has a key that is live when it is made").key;
        let extra = if self.proof == Proof::Forged { "x" } else { "" };
        let content = [content.as_ref(), extra.as_bytes()].concat();
        let signature = key.sign(&Content::of(&content), self.scheme().signatures[0].encoding);
        if self.scheme().sends_token() { signature + extra } else { signature }
    }

    pub(super) fn set_signature_header(
        &self,
        headers: &mut HeaderMap,
        text: String,
    ) -> Result<(), DeliveryError> {
        let mut value = HeaderValue::try_from(text).map_err(DeliveryError::new)?;
        value.set_sensitive(true);
        headers.insert(&self.compiled.header_set.signature, value);
        Ok(())
    }
}

pub(super) fn unknown_signature() -> DeliveryError {
    DeliveryError::new("this scheme has a check of your own, so only you can sign for it")
}
