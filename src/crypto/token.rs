use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::parse::verbatim;
use crate::{
    error::{ConfigError, ConfigErrorKind},
    secret::Secret,
};

/// A secret that is sent as it is. Comparing digests keeps its length out of the timing too.
#[derive(Clone)]
pub(crate) struct TokenDigest(Zeroizing<[u8; 32]>);

impl TokenDigest {
    pub(super) fn new(token: &[u8]) -> Self {
        Self(Zeroizing::new(Sha256::digest(token).into()))
    }

    pub(crate) fn of_verify_token(secret: &Secret) -> Result<Self, ConfigError> {
        let unusable =
            |cause| ConfigError::new(ConfigErrorKind::Secret, format!("the verify token {cause}"));
        Ok(Self::new(&verbatim(&secret.material).map_err(unusable)?))
    }

    pub(crate) fn matches(&self, offered: &[u8]) -> bool {
        self.0.ct_eq(&*Self::new(offered).0).into()
    }
}
