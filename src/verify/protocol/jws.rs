//! A compact JSON Web Signature, under the one algorithm that its scheme has.

use crate::{
    crypto::decode,
    payload::object::{Malformed, Object},
    scheme::{Algorithm, Encoding},
};

/// The three parts of a token, decoded.
pub(super) struct Jws<'a> {
    /// The first two parts as they were written.
    pub(super) signed: &'a str,
    header: Vec<u8>,
    pub(super) claims: Vec<u8>,
    pub(super) signature: Vec<u8>,
}

impl<'a> Jws<'a> {
    pub(super) fn parse(token: &'a str) -> Result<Self, Malformed> {
        let (signed, signature) = token.rsplit_once('.').ok_or(Malformed)?;
        let (header, claims) = signed.split_once('.').ok_or(Malformed)?;
        let [header, claims, signature] = [header, claims, signature]
            .map(|part| decode(part.as_bytes(), Encoding::Base64Url).ok_or(Malformed));
        Ok(Self { signed, header: header?, claims: claims?, signature: signature? })
    }

    /// The header, if it names `algorithm` and asks for no extension. Keys that it carries or links to are
    /// never read.
    pub(super) fn header(&self, algorithm: Algorithm) -> Result<Object<'_>, Malformed> {
        let header = Object::parse(&self.header)?;
        let is_plain = header.required("alg")? == name(algorithm) && header.raw("crit")?.is_none();
        if is_plain { Ok(header) } else { Err(Malformed) }
    }
}

/// The algorithm's name in a token's header.
pub(crate) fn name(algorithm: Algorithm) -> &'static str {
    match algorithm {
        Algorithm::RsaSha256 => "RS256",
        Algorithm::EcdsaP256Raw => "ES256",
        _ => "HS256",
    }
}
