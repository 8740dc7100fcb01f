//! X.509 certificates. webpki checks their chains, and x509-cert reads their fields.

use std::time::Duration;

use rustls_pki_types::{CertificateDer, TrustAnchor, UnixTime, pem::PemObject};
use webpki::{EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter, VerifiedPath};
use x509_cert::der::{Decode, Encode, oid::ObjectIdentifier};

use super::{VerifyingKey, ecdsa, rsa};
use crate::{error::ConfigError, scheme::Algorithm};

/// Certificates that are read from one text.
#[cfg(feature = "fetch")]
const MAX_CHAIN: usize = 8;

pub(crate) type Der = CertificateDer<'static>;

/// The authorities at which a chain must end.
pub(crate) struct Anchors(Vec<TrustAnchor<'static>>);

pub(crate) struct Certificate(x509_cert::Certificate);

/// The certificates in a PEM text, the first few only.
#[cfg(feature = "fetch")]
pub(crate) fn chain_of(pem: &[u8]) -> Vec<Der> {
    Der::pem_slice_iter(pem).take(MAX_CHAIN).map_while(Result::ok).collect()
}

impl Anchors {
    /// Reads texts that each hold certificates in PEM, or one in DER.
    pub(crate) fn parse(texts: &[impl AsRef<[u8]>]) -> Result<Self, ConfigError> {
        let mut anchors = Vec::new();
        for text in texts.iter().map(AsRef::as_ref) {
            let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
            let mut certificates = Vec::from_iter(Der::pem_slice_iter(text).flatten());
            certificates.extend(certificates.is_empty().then(|| Der::from(text.to_vec())));
            let Self(read) = Self::of(&certificates);
            if read.len() < certificates.len() {
                return Err(ConfigError::setting("a root certificate is neither PEM nor DER"));
            }
            anchors.extend(read);
        }
        Ok(Self(anchors))
    }

    /// Those of the certificates that can be read.
    pub(crate) fn of(certificates: &[Der]) -> Self {
        let anchor = |certificate| {
            webpki::anchor_from_trusted_cert(certificate).ok().map(|anchor| anchor.to_owned())
        };
        Self(certificates.iter().filter_map(anchor).collect())
    }

    #[cfg(feature = "fetch")]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the first certificate leads to one of these through the others, all valid at `time`, on a
    /// path whose intermediates `accepts` takes.
    pub(crate) fn vouch_for(
        &self,
        chain: &[Der],
        time: Duration,
        accepts: impl Fn(&[Certificate]) -> bool,
    ) -> bool {
        let Some((Ok(leaf), others)) =
            chain.split_first().map(|(leaf, others)| (EndEntityCert::try_from(leaf), others))
        else {
            return false;
        };
        let check_path = |path: &VerifiedPath<'_>| {
            let intermediates =
                path.intermediate_certificates().map(|one| Certificate::parse(&one.der()));
            let is_accepted =
                intermediates.collect::<Option<Vec<_>>>().is_some_and(|all| accepts(&all));
            if is_accepted { Ok(()) } else { Err(webpki::Error::UnknownIssuer) }
        };
        let (algorithms, time) = (webpki::ALL_VERIFICATION_ALGS, UnixTime::since_unix_epoch(time));
        leaf.verify_for_usage(
            algorithms,
            &self.0,
            others,
            time,
            AnyPurpose,
            None,
            Some(&check_path),
        )
        .is_ok()
    }
}

/// Senders mark their certificates by a name or an extension of their own, and not by a purpose.
struct AnyPurpose;

impl ExtendedKeyUsageValidator for AnyPurpose {
    fn validate(&self, _: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        Ok(())
    }
}

impl Certificate {
    pub(crate) fn parse(der: &[u8]) -> Option<Self> {
        x509_cert::Certificate::from_der(der).ok().map(Self)
    }

    /// Its key, if that is one for `algorithm`.
    pub(crate) fn key(&self, algorithm: Algorithm) -> Option<VerifyingKey> {
        let der = self.0.tbs_certificate().subject_public_key_info().to_der().ok()?;
        match algorithm {
            Algorithm::EcdsaP256Raw => {
                ecdsa::verifying_key(&der).ok().map(|key| VerifyingKey::Ecdsa(Box::new(key)))
            }
            _ => rsa::verifying_key(&der).ok().map(VerifyingKey::Rsa),
        }
    }

    pub(crate) fn has_extension(&self, oid: &str) -> bool {
        let mut extensions = self.0.tbs_certificate().extensions().into_iter().flatten();
        extensions.any(|extension| ObjectIdentifier::new(oid) == Ok(extension.extn_id))
    }

    #[cfg(feature = "fetch")]
    pub(crate) fn common_name(&self) -> Option<String> {
        Some(self.0.tbs_certificate().subject().common_name().ok()??.value().into_owned())
    }

    #[cfg(feature = "fetch")]
    pub(crate) fn is_self_issued(&self) -> bool {
        self.0.tbs_certificate().issuer() == self.0.tbs_certificate().subject()
    }

    /// The times since 1970 at which it is valid.
    pub(crate) fn validity(&self) -> std::ops::RangeInclusive<Duration> {
        let validity = self.0.tbs_certificate().validity();
        validity.not_before.to_unix_duration()..=validity.not_after.to_unix_duration()
    }
}
