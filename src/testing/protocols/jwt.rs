use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Sender, lifetime};
use crate::{
    crypto::encode,
    scheme::{Encoding, Jwt, JwtTimes},
    sign::signed_url,
    testing::{DeliveryError, setup::KEY_ID},
    verify::protocol::jws,
};

pub(super) fn sign(
    sender: &Sender,
    profile: &Jwt,
    request: &mut Request<Bytes>,
) -> Result<(), DeliveryError> {
    let (scheme, mut header, mut claims) = (sender.scheme(), json!({ "typ": "JWT" }), json!({}));
    if profile.keys.is_fetched() {
        header["kid"] = KEY_ID.into();
    }
    if let Some(issuer) = profile.issuers.first() {
        claims["iss"] = (*issuer).into();
    }
    if profile.times != JwtTimes::None {
        claims["iat"] = sender.now.as_secs().into();
    }
    if profile.times == JwtTimes::Lifetime {
        claims["exp"] = (sender.now + lifetime(scheme)).as_secs().into();
    }
    if let Some((name, encoding)) = profile.body_hash {
        claims[name] = encode(&Sha256::digest(request.body()), encoding).into();
    }
    if let Some(name) = profile.url {
        claims[name] =
            signed_url(&sender.compiled, request.uri()).map_err(DeliveryError::new)?.into();
    }
    for (name, setting) in profile.receiver {
        claims[*name] = scheme.receiver.first(*setting).into();
    }
    for name in profile.must_be_true {
        claims[*name] = true.into();
    }
    let line = format!("{}{}", scheme.signatures[0].prefix, token(sender, header, &claims));
    sender.set_signature_header(request.headers_mut(), line)
}

/// A compact JSON Web Signature. The header gains the scheme's algorithm.
pub(super) fn token(sender: &Sender, mut header: Value, claims: &Value) -> String {
    header["alg"] = jws::name(sender.scheme().signatures[0].algorithm).into();
    let signed = [&header, claims]
        .map(|part| encode(part.to_string().as_bytes(), Encoding::Base64Url))
        .join(".");
    format!("{signed}.{}", sender.sign(&signed))
}
