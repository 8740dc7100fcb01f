//! Public keys as JSON Web Keys.

use super::{VerifyingKey, decode, rsa};
use crate::{
    payload::object::Object,
    scheme::{Algorithm, Encoding},
};

/// The key, if it is one for signatures under `algorithm`.
pub(crate) fn verifying_key(jwk: &Object<'_>, algorithm: Algorithm) -> Option<VerifyingKey> {
    let text = |name| jwk.text(name).ok().flatten();
    let bytes = |name| decode(text(name)?.as_bytes(), Encoding::Base64Url);
    let is_for = |alg| {
        text("alg").is_none_or(|own| own == alg) && text("use").is_none_or(|own| own == "sig")
    };
    match (algorithm, &*text("kty")?) {
        (Algorithm::RsaSha256, "RSA") if is_for("RS256") => {
            rsa::of_numbers(&bytes("n")?, &bytes("e")?).map(VerifyingKey::Rsa)
        }
        (Algorithm::EcdsaP256Raw, "EC") if is_for("ES256") && text("crv")? == "P-256" => {
            let point = [vec![4], bytes("x")?, bytes("y")?].concat();
            Some(VerifyingKey::Ecdsa(Box::new(
                p256::ecdsa::VerifyingKey::from_sec1_bytes(&point).ok()?,
            )))
        }
        _ => None,
    }
}
