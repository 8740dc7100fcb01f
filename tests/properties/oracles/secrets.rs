use base64::{Engine, engine::general_purpose::STANDARD};
use http::Request;
use sha2::{Digest, Sha512};
use tower_webhook::{Secret, Signer, Verifier, scheme, scheme::Scheme, testing};

use super::{
    input::Input,
    reach::{reached, reached_if},
    support::{assert_hides, now},
};

const PADDING: &[&str] = &[" ", "\n", "\r\n", "\t", "\u{feff}", "\u{200b}", "\u{a0}"];
const WORDS: &[&str] = &[
    "\"", "'", "\n", " ", "\0", "=", ",", "é", "whsec_", "whpk_", "whsk_", "sk_live_", "-----",
    "\\n",
];

/// A pasted secret gives the key that was meant or an error, and no output shows it.
pub fn secrets(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    // A digest, so that no fuzzer can make the secret spell a word of a message.
    let key = &Sha512::digest([input.byte(), input.byte()])[..24 + input.below(41)];
    match input.below(8) {
        0 if input.rarely() => public_key_is_read_as_pasted(input),
        0..=2 => shared_key_is_read_as_pasted(input, key),
        3 => key_pair_is_no_shared_key(input, key),
        _ => damaged_secret_works_or_is_refused(input, key),
    }
}

fn padded(input: &mut Input<'_>, text: &str) -> String {
    let mut padding = || String::from_iter((0..input.below(3)).map(|_| input.pick(PADDING)));
    [padding(), text.into(), padding()].concat()
}

fn quoted(input: &mut Input<'_>, text: &str) -> String {
    let quote = input.pick(&["\"", "'"]);
    [quote, &padded(input, text), quote].concat()
}

fn passes(signer: &Signer, verifier: &Verifier) -> bool {
    let mut request = Request::post("/").header("webhook-id", "msg_1").body("{}").unwrap();
    signer.sign(&mut request).unwrap();
    let (head, body) = request.into_parts();
    verifier.verify(&head, body).is_ok()
}

fn shared_key_is_read_as_pasted(input: &mut Input<'_>, key: &[u8]) {
    let encoded = STANDARD.encode(key);
    let digits = if input.one_in(2) { encoded.trim_end_matches('=') } else { &encoded };
    let prefix = input.pick(&["whsec_", ""]);
    let text = [prefix, digits].concat();
    let (scheme, decodes) = match input.below(5) {
        0 => (scheme::standard(), true),
        1 => (scheme::openai(), !prefix.is_empty()),
        2 => (scheme::polar(), input.one_in(2)),
        3 => (scheme::stripe(), false),
        _ => (scheme::telegram(), false),
    };
    let meant = Secret::from_bytes(if decodes { key } else { text.as_bytes() });
    let is_quoted = input.one_in(4);
    let pasted = if is_quoted { quoted(input, &text) } else { text };
    let pasted = padded(input, &pasted);
    // Around a secret that is its own text, quotation marks could be a part of it.
    let is_ambiguous = is_quoted && (!decodes || scheme.name() == "polar");
    let verifier = Verifier::with_clock(scheme.clone(), [&pasted], now);
    assert_eq!(verifier.is_err(), is_ambiguous, "{} {pasted:?}: {verifier:?}", scheme.name());
    let Ok(verifier) = verifier else { return reached("ambiguous") };
    assert!(passes(&Signer::with_clock(scheme, [meant], now).unwrap(), &verifier), "{pasted:?}");
    reached("the key that was meant");
}

fn public_key_is_read_as_pasted(input: &mut Input<'_>) {
    let (scheme, text): (Scheme, String) = match input.below(3) {
        0 if cfg!(feature = "ecdsa") => {
            let (first, second) = testing::secret(&scheme::sendgrid()).split_at(64);
            let lines = ["-----BEGIN PUBLIC KEY-----", first, second, "-----END PUBLIC KEY-----"];
            (scheme::sendgrid(), lines.join(input.pick(&["\n", "\r\n", " ", "\\n", ""])))
        }
        1 if cfg!(feature = "ed25519") => {
            (scheme::discord(), testing::secret(&scheme::discord()).to_uppercase())
        }
        2 if cfg!(feature = "ed25519") => {
            let key = const_hex::decode(testing::secret(&scheme::discord())).unwrap();
            (scheme::standard(), format!("whpk_{}", STANDARD.encode(key)))
        }
        _ => return,
    };
    let private = match scheme.name() {
        "standard" => {
            let seed = const_hex::decode(testing::signing_secret(&scheme::discord())).unwrap();
            format!("whsk_{}", STANDARD.encode(seed))
        }
        _ => testing::signing_secret(&scheme).into(),
    };
    let pasted = padded(input, &text);
    let verifier = Verifier::with_clock(scheme.clone(), [&pasted], now).unwrap();
    assert!(passes(&Signer::with_clock(scheme, [private], now).unwrap(), &verifier), "{pasted:?}");
    reached("public key");
}

/// As an HMAC key, a public key would let anyone sign.
fn key_pair_is_no_shared_key(input: &mut Input<'_>, key: &[u8]) {
    let text = [input.pick(&["whpk_", "whsk_"]), &STANDARD.encode(key)].concat();
    let text = if input.one_in(4) { quoted(input, &text) } else { text };
    let pasted = padded(input, &text);
    let (scheme, secret) = match input.below(4) {
        0 => (scheme::stripe(), Secret::new(&pasted)),
        1 => (scheme::polar(), Secret::new(&pasted)),
        2 => (scheme::openai(), Secret::new(&pasted)),
        _ => (scheme::standard(), Secret::from_bytes(pasted.clone())),
    };
    assert!(Verifier::new(scheme, [secret]).is_err(), "took {pasted:?}");
    reached("half of a key pair");
}

fn damaged_secret_works_or_is_refused(input: &mut Input<'_>, key: &[u8]) {
    let schemes =
        [scheme::standard, scheme::openai, scheme::polar, scheme::stripe, scheme::telegram];
    let key_pairs = [scheme::discord, scheme::sendgrid];
    let is_shared = !input.one_in(8);
    let scheme = if is_shared { input.pick(&schemes)() } else { input.pick(&key_pairs)() };
    let digits = if input.one_in(4) { const_hex::encode(key) } else { STANDARD.encode(key) };
    let mut bytes = [input.pick(&["whsec_", ""]), &digits].concat().into_bytes();
    for _ in 0..=input.below(3) {
        input.edit(&mut bytes, WORDS);
    }
    let secret = match input.one_in(4) {
        true => Secret::from_bytes(bytes.clone()),
        false => Secret::new(String::from_utf8_lossy(&bytes)),
    };

    let verifier = Verifier::with_clock(scheme.clone(), [secret.clone()], now);
    let message = verifier.as_ref().err().map(ToString::to_string);
    assert_hides(&format!("{secret:?} {verifier:?} {message:?}"), &digits);
    reached_if(verifier.is_err(), "damaged and refused");
    // Any 32 bytes are a seed, and deriving its key pair is slow.
    if !is_shared {
        return;
    }
    let signer = Signer::with_clock(scheme.clone(), [secret], now);
    assert_hides(&format!("{signer:?}"), &digits);
    if let (Ok(signer), Ok(verifier)) = (signer, verifier) {
        assert!(passes(&signer, &verifier), "{} took \"{}\"", scheme.name(), bytes.escape_ascii());
        reached("damaged and usable");
    }
}
