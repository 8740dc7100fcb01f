//! Two RSA keys with their certificates, and tokens that are signed without the crate's help.
//!
//! OpenSSL made the files. Each certificate is valid from 2020 to 2099, and also names `keys.example.com`.

use std::sync::LazyLock;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use ring::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair, RsaPublicKeyComponents},
};
use serde_json::{Value, json};

/// The issuer of both certificates.
pub(crate) const ROOT: &str = include_str!("root.pem");

pub(crate) static ONE: LazyLock<RsaKey> =
    LazyLock::new(|| RsaKey::new("key-one", include_str!("one.key"), include_str!("one.pem")));
pub(crate) static TWO: LazyLock<RsaKey> =
    LazyLock::new(|| RsaKey::new("key-two", include_str!("two.key"), include_str!("two.pem")));

pub(crate) struct RsaKey {
    pub(crate) id: &'static str,
    /// It has the common name of PayPal's.
    pub(crate) certificate: &'static str,
    pair: RsaKeyPair,
}

impl RsaKey {
    fn new(id: &'static str, key: &str, certificate: &'static str) -> Self {
        let base64 = String::from_iter(key.lines().filter(|line| !line.starts_with('-')));
        let pair = RsaKeyPair::from_pkcs8(&STANDARD.decode(base64).unwrap()).unwrap();
        Self { id, certificate, pair }
    }

    pub(crate) fn sign(&self, content: &str) -> Vec<u8> {
        let (mut signature, random) = (vec![0; 256], SystemRandom::new());
        self.pair.sign(&RSA_PKCS1_SHA256, &random, content.as_bytes(), &mut signature).unwrap();
        signature
    }

    pub(crate) fn public(&self) -> RsaPublicKeyComponents<Vec<u8>> {
        self.pair.public().into()
    }

    pub(crate) fn jwk(&self) -> Value {
        let [n, e] = [self.public().n, self.public().e].map(|part| URL_SAFE_NO_PAD.encode(part));
        json!({ "kty": "RSA", "alg": "RS256", "use": "sig", "kid": self.id, "n": n, "e": e })
    }
}

pub(crate) fn jwt(header: &Value, claims: &Value, sign: impl FnOnce(&str) -> Vec<u8>) -> String {
    let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(sign(&signed)))
}
