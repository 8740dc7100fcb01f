//! Keys for tests. They are public, so they protect nothing.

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

/// The first key of RFC 8032, section 7.1.
const ED25519_HEX: Pair = Pair {
    sender: "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60",
    receiver: "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a",
};
const ED25519: Pair = Pair {
    sender: "whsk_nWGxne/9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A=",
    receiver: "whpk_11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=",
};
const P256: Pair = Pair {
    sender: "MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQg6w01J9JLNIg7Xg3EUm1P2vrjzjEsgeXrMxBY2PTfAQShRANCAARYe5JRcZKBs07TK06phstw3vG+tMtxDdBLJ/T70OR5xXHFuGLekJnvSTUJZFtGySrphD7jvb5b1wbkUVNXyZA6",
    receiver: "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEWHuSUXGSgbNO0ytOqYbLcN7xvrTLcQ3QSyf0+9DkecVxxbhi3pCZ70k1CWRbRskq6YQ+472+W9cG5FFTV8mQOg==",
};

/// The secret, or the public key, under which this scheme's [`Delivery`](super::Delivery)s verify.
///
/// Everyone knows it, so use it only in tests.
pub fn secret(scheme: &Scheme) -> &'static str {
    pair(scheme).receiver
}

/// The sender's side of [`secret`]: the same secret, or the private key.
pub fn signing_secret(scheme: &Scheme) -> &'static str {
    pair(scheme).sender
}

fn pair(scheme: &Scheme) -> Pair {
    match (scheme.signatures.first().map(|format| format.algorithm), scheme.key_format) {
        (Some(Algorithm::Ed25519), KeyFormat::Hex) => ED25519_HEX,
        (Some(Algorithm::Ed25519), _) => ED25519,
        (Some(Algorithm::EcdsaP256), _) => P256,
        (_, KeyFormat::Hex) => SHARED_HEX,
        _ => SHARED,
    }
}
