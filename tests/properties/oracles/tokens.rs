use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT as BASE64};
use sha2::{Digest, Sha256};
use tower_webhook::{Verifier, scheme};

use super::{
    input::Input,
    objects::{Fields, WORDS, number, quoted, write},
    reach::{reached, reached_if},
    support::{NOW, SECRET, head, hex_hmac, now},
};

const URL: &str = "https://example.com/hook";
const TOLERANCE: u64 = 300;

/// QStash's token, which has every kind of claim, passes if, and only if, a second reading finds it
/// signed under HS256, in time, and made for this URL and this body.
pub fn tokens(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let algorithm = mostly(input, "HS256", &["none", "hs256", "HS512", "RS256"]);
    let extra = mostly(input, "typ", &["crit", "jku", "jwk", "kid"]);
    let header = write(input, &[("alg", quoted(algorithm)), (extra, quoted("JWT"))], 8);

    let body = input.bytes(&["{}", " "], 2);
    let hashed = mostly(input, &body[..], &[b"another"]);
    let hash = BASE64.encode(Sha256::digest(hashed)) + input.pick(&["", "="]);
    let mut time = |usual, others: &[u64]| {
        mostly(input, usual, others).to_string() + mostly(input, "", &[".5"])
    };
    let (early, late) = (NOW - TOLERANCE, NOW + TOLERANCE);
    let claims = [
        ("iat", time(NOW, &[0, late, late + 1])),
        ("nbf", time(NOW, &[0, late, late + 1])),
        ("exp", time(late, &[0, early, early - 1])),
        ("iss", quoted(mostly(input, "Upstash", &["upstash", ""]))),
        ("sub", quoted(mostly(input, URL, &["https://example.com/hook/", "https://example.com"]))),
        ("body", quoted(&hash)),
    ];
    let mut parts = [header, write(input, &claims, 4)].map(String::into_bytes);
    // Damage before signing reaches the parser, and damage after it must be noticed.
    if input.one_in(4) {
        let part = input.below(2);
        input.edit(&mut parts[part], WORDS);
    }
    let signed = parts.map(|part| BASE64.encode(part)).join(".");
    let mut token = format!("{signed}.{}", BASE64.encode(mac(&signed))).into_bytes();
    if input.one_in(4) {
        input.edit(&mut token, &[".", "=", "A", "+", "-", " "]);
        reached("edited after signing");
    }

    let Some(head) = head("/hook", [("upstash-signature", &token)]) else { return };
    let scheme = scheme::qstash().public_origin("https://example.com");
    let verifier = Verifier::with_clock(scheme, [SECRET], now).unwrap();
    let (passed, expected) =
        (verifier.verify(&head, body.clone()).is_ok(), is_genuine(&token, &body));
    reached(if passed { "passed" } else { "refused" });
    reached_if(algorithm != "HS256", "another algorithm");
    assert_eq!(passed, expected.is_some(), "{}", token.escape_ascii());
}

fn mostly<T: Copy>(input: &mut Input<'_>, usual: T, others: &[T]) -> T {
    if input.one_in(10) { input.pick(others) } else { usual }
}

fn mac(content: &str) -> Vec<u8> {
    const_hex::decode(hex_hmac(&[content.as_bytes()])).unwrap()
}

fn is_genuine(token: &[u8], body: &[u8]) -> Option<()> {
    let token = str::from_utf8(token.trim_ascii()).ok()?;
    let [header, claims, signature] = Vec::from_iter(token.split('.'))[..] else { return None };
    let is_signed = BASE64.decode(signature).ok()? == mac(&format!("{header}.{claims}"));
    let (header, claims) = (BASE64.decode(header).ok()?, BASE64.decode(claims).ok()?);
    let (header, claims) = (Fields::read(&header)?, Fields::read(&claims)?);
    let time = |name, default| match claims.text(name)? {
        Some(text) => number(text.split('.').next()?),
        None => default,
    };
    let holds = is_signed
        && header.text("alg")?? == "HS256"
        && header.raw("crit")?.is_none()
        && claims.text("iss")?? == "Upstash"
        && claims.text("sub")?? == URL
        && BASE64.decode(claims.text("body")??).ok()? == Sha256::digest(body)[..]
        && time("iat", None)?.max(time("nbf", Some(0))?) <= NOW + TOLERANCE
        && time("exp", None)? >= NOW - TOLERANCE;
    holds.then_some(())
}
