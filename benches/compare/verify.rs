//! Standard Webhooks verification alone.

use std::hint::black_box;

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use http::request::Parts;
use sha2::Sha256;
use tower_webhook::{RefusalKind, Signer, Verifier, scheme};
use webhook_verify::{Provider, VerifyOptions};

use crate::{
    inputs::{KEY, SECRET, SIZES, delivery, invoice, lent, word},
    report::{Goal, Report},
    timing::{Contender, each, race},
};

const VARIETY: usize = 8;

pub(crate) fn run(report: &mut Report) {
    let signer = Signer::new(scheme::standard(), [SECRET]).unwrap();
    let verifier = Verifier::new(scheme::standard(), [SECRET]).unwrap();
    let official = standardwebhooks::Webhook::new(SECRET).unwrap();
    let peer_secret = webhook_verify::Secret::new(SECRET);
    let random = &mut fastrand::Rng::with_seed(1);

    for (label, size) in SIZES {
        let requests: [(Parts, Bytes); VARIETY] = std::array::from_fn(|_| {
            delivery(&signer, lent(invoice(size, random)), random).into_parts()
        });
        let request = |turn: usize| black_box(&requests[turn % VARIETY]);

        let [ours, bare, official, peer] = race([
            each(|turn| {
                let (parts, body) = request(turn);
                black_box(verifier.verify(parts, body.clone()).unwrap());
            }),
            bare_hmac(size),
            each(|turn| {
                let (parts, body) = request(turn);
                official.verify(body, &parts.headers).unwrap();
            }),
            each(|turn| {
                let (parts, body) = request(turn);
                let options = VerifyOptions::default();
                webhook_verify::verify(
                    Provider::StandardWebhooks,
                    &parts.headers,
                    body,
                    &peer_secret,
                    options,
                )
                .unwrap();
            }),
        ]);
        let at_1_kib = |target| (size == 1 << 10).then_some(target);
        report.add(
            &format!("verify, {label} / bare HMAC"),
            &ours,
            &bare,
            Goal::Cost(at_1_kib(1.25).or((size > 1 << 10).then_some(1.05))),
        );
        report.add(
            &format!("verify, {label} / standardwebhooks"),
            &ours,
            &official,
            Goal::Speedup(at_1_kib(5.0)),
        );
        report.add(
            &format!("verify, {label} / webhook-verify"),
            &ours,
            &peer,
            Goal::Speedup((size == 256).then_some(2.0)),
        );
    }

    let rotating =
        Verifier::new(scheme::standard(), ["whsec_dGhlIG5leHQgc2VjcmV0", SECRET]).unwrap();
    for (label, size) in [SIZES[1], SIZES[2]] {
        let (parts, body) = delivery(&signer, lent(invoice(size, random)), random).into_parts();
        let [second, only] =
            race([&rotating, &verifier].map(|verifier| verifying(verifier, &parts, &body, true)));
        report.add(
            &format!("verify, {label}, the second of two secrets / one secret"),
            &second,
            &only,
            Goal::Cost(Some(1.1)),
        );
    }

    let (parts, body) = delivery(&signer, lent(invoice(20 << 10, random)), random).into_parts();
    let forged = [32, 1].map(|count| {
        let signatures = Vec::from_iter((0..count).map(|_| format!("v1,{}A=", word(42, random))));
        let mut parts = parts.clone();
        parts.headers.insert("webhook-signature", signatures.join(" ").parse().unwrap());
        assert_eq!(
            verifier.verify(&parts, body.clone()).unwrap_err().kind(),
            RefusalKind::SignatureMismatch
        );
        parts
    });
    let [most, one] =
        race(forged.each_ref().map(|parts| verifying(&verifier, parts, &body, false)));
    report.add("verify, 20 KiB, 32 forged signatures / one", &most, &one, Goal::Cost(Some(1.25)));
}

fn verifying<'a>(
    verifier: &'a Verifier,
    parts: &'a Parts,
    body: &'a Bytes,
    passes: bool,
) -> Contender<'a> {
    each(move |_| {
        assert_eq!(black_box(verifier.verify(black_box(parts), body.clone())).is_ok(), passes)
    })
}

/// Keyed beforehand, over as many bytes as a delivery of this size signs, in one piece.
pub(crate) fn bare_hmac(size: usize) -> Contender<'static> {
    let keyed = Hmac::<Sha256>::new_from_slice(KEY).unwrap();
    let content = word("msg_..1798761600".len() + 27 + size, &mut fastrand::Rng::with_seed(1));
    each(move |_| _ = black_box(keyed.clone().chain_update(black_box(&content)).finalize()))
}
