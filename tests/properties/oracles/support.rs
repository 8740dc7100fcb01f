//! Requests that are made and signed without the crate's help.

use std::time::{Duration, SystemTime};

use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderValue, Request, request::Parts};
use sha2::Sha256;
use tower_webhook::{
    Verified, Verifier,
    scheme::{Algorithm, Encoding, Scheme},
};

/// 2027-01-01T00:00:00Z.
pub(crate) const NOW: u64 = 1_798_761_600;
pub(crate) const SECRET: &str = "the secret of these tests";
pub(super) const FORM: &str = "application/x-www-form-urlencoded";

pub(crate) fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(NOW)
}

pub(crate) fn hex_hmac(content: &[&[u8]]) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes()).unwrap();
    const_hex::encode(mac.chain_update(content.concat()).finalize().into_bytes())
}

/// A scheme whose header `signature` holds a [`hex_hmac`].
pub(super) fn hmac_scheme() -> Scheme {
    Scheme::new("hmac", "signature").signature(Algorithm::HmacSha256, "", Encoding::Hex)
}

/// A scheme that lets any body through to its fields, with no hashing of that body.
pub(super) fn token_scheme() -> Scheme {
    Scheme::new("token", "token").signature(Algorithm::Token, "", Encoding::Text)
}

pub(super) fn deliver_by_token(verifier: &Verifier, body: &[u8]) -> Verified {
    verifier.verify(&head("/", [("token", SECRET)]).unwrap(), body.to_vec()).unwrap()
}

/// `None` if HTTP cannot carry it.
pub(crate) fn head<'a>(
    url: impl AsRef<[u8]>,
    headers: impl IntoIterator<Item = (&'a str, impl AsRef<[u8]>)>,
) -> Option<Parts> {
    let mut request = Request::post(url.as_ref());
    for (name, value) in headers {
        request = request.header(name, HeaderValue::from_bytes(value.as_ref()).ok()?);
    }
    Some(request.body(()).ok()?.into_parts().0)
}

pub(super) fn positions(text: &[u8], word: &[u8]) -> Vec<usize> {
    (0..=text.len()).filter(|at| text[*at..].starts_with(word)).collect()
}

/// Fails on a part of the secret too, and on its bytes as `Debug` lists them.
#[track_caller]
pub(super) fn assert_hides(output: &str, secret: &str) {
    for piece in secret.as_bytes().chunks_exact(12).take(3) {
        let listed = format!("{piece:?}");
        assert!(
            !output.contains(&*String::from_utf8_lossy(piece))
                && !output.contains(listed.trim_matches(['[', ']'])),
            "{output:?} shows the secret"
        );
    }
}
