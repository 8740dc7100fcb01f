//! Lets a signature that leaves its body open pass with one body only.
//!
//! The first request records two keys: the signature's, and that of the signature with its body. A later one
//! that finds the first must find the second too. Every store can do that.

use std::time::Duration;

use super::Dedup;
use crate::{
    attempt::Token,
    error::StoreError,
    key::{Key, KeyField},
    store::Claim,
};

/// How much longer the second key is kept, so that the first is never found without it.
const MARGIN: Duration = Duration::from_secs(60);

pub(crate) enum SignatureUse {
    /// It is new, or has come with this same body.
    ThisBody,
    OtherBody,
    /// Another request with it is being recorded.
    InFlight,
}

impl Dedup {
    /// `signed` is what the signature is over, and `retention` how long it can pass the time check.
    pub(crate) async fn use_signature(
        &self,
        tenant: &str,
        signed: &[u8],
        body: &[u8],
        retention: Duration,
    ) -> Result<SignatureUse, StoreError> {
        let key = |body| {
            Key::new(
                self.endpoint(),
                tenant,
                KeyField::Text(""),
                KeyField::Signature { signed, body },
            )
        };
        let (store, token, alone, with_body) =
            (&self.0.store, Token::unique(), key(None), key(Some(body)));
        let claim = async |key| {
            store.claim(key, None, token, 3 * store.timeout).await.map(|claim| claim.without_path())
        };
        let first = claim(&alone).await?;
        if first == Claim::New {
            store.complete(&with_body, None, retention + MARGIN).await?;
            store.complete(&alone, None, retention).await?;
            return Ok(SignatureUse::ThisBody);
        }
        let second = claim(&with_body).await?;
        if second == Claim::New {
            store.release(&with_body, token).await;
        }
        Ok(match (first, second) {
            (_, Claim::Done) => SignatureUse::ThisBody,
            (Claim::Done, _) => SignatureUse::OtherBody,
            _ => SignatureUse::InFlight,
        })
    }
}
