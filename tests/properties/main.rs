//! The fuzz targets' oracles on seeded inputs. Each test also holds that they reach its cases.

mod found;
// The fuzz crate exports the oracles.
#[allow(unreachable_pub)]
mod oracles;

use oracles::{reach::REACHED, senders::SENDERS};

/// Runs `oracle`, and holds it to judging each of `cases` at least so often.
fn check(oracle: fn(&[u8]), runs: u64, cases: &[(&str, u32)]) {
    for seed in 0..runs {
        let mut input = [0; 256];
        fastrand::Rng::with_seed(seed).fill(&mut input);
        oracle(&input);
    }
    let reached = REACHED.take();
    println!("{reached:?}");
    for (case, least) in cases {
        let count = reached.get(case).copied().unwrap_or_default();
        assert!(count >= *least, "{case:?} was reached {count} times, and not {least}");
    }
}

#[test]
fn forms_agree_with_form_urlencoded() {
    let cases = [("field", 500), ("query", 200), ("sorted", 500), ("form inside JSON", 1000)];
    check(oracles::forms, 10_000, &cases);
}

#[test]
fn headers_pass_however_they_are_split_and_only_with_the_signature() {
    let cases = [
        ("split", 500),
        ("joined", 300),
        ("two ids or times", 150),
        ("only near misses", 300),
        ("garbled and passed", 100),
        ("garbled and refused", 300),
    ];
    check(oracles::headers, 5000, &cases);
}

#[test]
fn json_fields_agree_with_serde_json() {
    let cases = [
        ("id", 1000),
        ("nested id", 50),
        ("id near the end", 100),
        ("only an inner id near the end", 50),
        ("invalid", 1000),
    ];
    check(oracles::json, 50_000, &cases);
}

#[test]
fn different_events_never_share_a_key() {
    let cases = [
        ("two events in the layer", 200),
        ("two events in Dedup", 1500),
        ("digest", 300),
        ("text parsed", 500),
        ("text refused", 500),
    ];
    check(oracles::keys, 4000, &cases);
}

#[test]
fn secrets_are_read_as_meant_and_never_shown() {
    let cases = [
        ("the key that was meant", 1000),
        ("ambiguous", 100),
        ("half of a key pair", 300),
        ("damaged and usable", 500),
        ("damaged and refused", 500),
        ("public key", u32::from(cfg!(feature = "ed25519"))),
    ];
    check(oracles::secrets, 6000, &cases);
}

#[test]
fn times_pass_only_inside_the_window() {
    let cases = [
        ("number accepted", 1000),
        ("date accepted", 500),
        ("on the edge", 300),
        ("outside the window", 1000),
        ("malformed", 1000),
    ];
    check(oracles::times, 15_000, &cases);
}

#[test]
fn no_change_to_signed_content_passes() {
    let mut cases = vec![
        ("edited", 2000),
        ("boundary moved", 1000),
        ("split at another time", 100),
        ("harmless change", 50),
    ];
    cases.extend(SENDERS.iter().map(|sender| (&*sender.name, 1)));
    check(oracles::verifier, 25_000, &cases);
}

#[test]
fn a_body_passes_only_with_each_signed_field_once() {
    let cases = [
        ("adyen passed", 400),
        ("adyen refused", 400),
        ("graph passed", 400),
        ("graph refused", 400),
        ("mailgun passed", 400),
        ("mailgun refused", 400),
        ("mercado pago passed", 400),
        ("mercado pago refused", 400),
        ("adyen, colon moved", 200),
        ("several secrets redacted", 100),
    ];
    check(oracles::fields, 12_000, &cases);
}

#[test]
fn dates_with_an_offset_pass_only_inside_the_window() {
    let cases = [
        ("east accepted", 500),
        ("west accepted", 500),
        ("outside the window", 300),
        ("malformed", 1000),
    ];
    check(oracles::offsets, 8000, &cases);
}

#[cfg(feature = "jws")]
#[test]
fn a_token_passes_only_if_every_claim_holds() {
    let cases = [
        ("passed", 1000),
        ("refused", 1000),
        ("another algorithm", 400),
        ("edited after signing", 1000),
    ];
    check(oracles::tokens, 8000, &cases);
}

#[cfg(feature = "fetch")]
#[test]
fn only_the_senders_own_urls_are_fetched() {
    let cases = [
        ("paypal fetched", 300),
        ("paypal not fetched", 300),
        ("sns fetched", 300),
        ("sns not fetched", 300),
        ("topic taken", 300),
        ("topic refused", 300),
        ("sns passed", 150),
        ("sns refused", 150),
        ("sns split anew", 100),
    ];
    check(oracles::key_urls, 6000, &cases);
}

#[cfg(feature = "rfc9421")]
#[test]
fn a_message_signature_passes_only_over_its_base() {
    let cases = [
        ("passed", 800),
        ("covers too little", 1000),
        ("no such component", 500),
        ("wrong parameters", 500),
    ];
    check(oracles::signature_base, 8000, &cases);
}
