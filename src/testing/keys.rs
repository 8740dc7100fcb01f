//! Keys for tests. They are public, private halves included, so they protect nothing.

use super::setup::with_settings;
use crate::scheme::{Algorithm, KeyFormat, Scheme};

struct Pair {
    sender: &'static str,
    receiver: &'static str,
}

const fn shared(secret: &'static str) -> Pair {
    Pair { sender: secret, receiver: secret }
}

const SHARED: Pair = shared("whsec_dGhlIGN1cnJlbnQgc2VjcmV0IG9mIHRoZXNlIHRlc3RzIQ==");
const SHARED_HEX: Pair = shared("612073656372657420666f72207465737473206f6e6c79");
const USER_AND_PASSWORD: Pair = shared("webhooks:a-password-for-tests-only");

/// The first key of RFC 8032, section 7.1.
const ED25519_HEX: Pair = Pair {
    sender: "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60",
    receiver: "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a",
};
const ED25519: Pair = Pair {
    sender: "whsk_nWGxne/9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A=",
    receiver: "whpk_11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=",
};
const ED25519_BASE64: Pair = Pair {
    sender: "nWGxne/9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A=",
    receiver: "11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=",
};
const ED25519_PEM: Pair = Pair {
    sender: "MC4CAQAwBQYDK2VwBCIEIJ1hsZ3v/VpguoRK9JLsLMREScVpezJpGXA7rAMcrn9g",
    receiver: "MCowBQYDK2VwAyEA11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=",
};
const RSA: Pair = Pair {
    sender: include_str!("fixtures/rsa-private.txt"),
    receiver: include_str!("fixtures/rsa-public.txt"),
};
const P256: Pair = Pair {
    sender: "MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQg6w01J9JLNIg7Xg3EUm1P2vrjzjEsgeXrMxBY2PTfAQShRANCAARYe5JRcZKBs07TK06phstw3vG+tMtxDdBLJ/T70OR5xXHFuGLekJnvSTUJZFtGySrphD7jvb5b1wbkUVNXyZA6",
    receiver: "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEWHuSUXGSgbNO0ytOqYbLcN7xvrTLcQ3QSyf0+9DkecVxxbhi3pCZ70k1CWRbRskq6YQ+472+W9cG5FFTV8mQOg==",
};

/// The secret, or the public key, under which this scheme's [`Delivery`](super::Delivery)s verify.
///
/// Everyone knows it, so use it only in tests. A scheme that [uses no secrets](Scheme::uses_secrets)
/// must not be given it: [`configured`](super::configured) lets that one find the key.
pub fn secret(scheme: &Scheme) -> &'static str {
    pair(scheme).receiver
}

/// The sender's side of [`secret`]: the same secret, or the private key.
pub fn signing_secret(scheme: &Scheme) -> &'static str {
    pair(scheme).sender
}

fn pair(scheme: &Scheme) -> Pair {
    // A setting may choose the algorithm.
    let scheme = with_settings(scheme.clone()).settled();
    match (scheme.signatures.first().map(|format| format.algorithm), scheme.key_format) {
        (Some(Algorithm::Ed25519), KeyFormat::Hex) => ED25519_HEX,
        (Some(Algorithm::Ed25519), KeyFormat::Base64) => ED25519_BASE64,
        (Some(Algorithm::Ed25519), KeyFormat::Pem) => ED25519_PEM,
        (Some(Algorithm::Ed25519), _) => ED25519,
        (Some(Algorithm::EcdsaP256 | Algorithm::EcdsaP256Raw), _) => P256,
        (Some(Algorithm::RsaSha256 | Algorithm::RsaSha1 | Algorithm::RsaPssSha512), _) => RSA,
        (_, KeyFormat::Hex) => SHARED_HEX,
        (_, KeyFormat::UserAndPassword) => USER_AND_PASSWORD,
        _ => SHARED,
    }
}
