//! Whether the time of a refusal tells how much of the offered signature is right, by the method of
//! dudect (Reparaz, Balasch and Verbauwhede, "Dude, is my code constant time?", 2017).
//!
//! Run it on a quiet machine: `cargo bench --bench constant_time`.

use std::{hint::black_box, process::ExitCode, time::Instant};

use bytes::Bytes;
use http::{HeaderValue, Request, request::Parts};
use tower_webhook::{
    RefusalKind, Signer, Verifier,
    scheme::{self, Scheme},
};

/// Two classes that take the same time pass this about once in 100,000 tests.
const THRESHOLD: f64 = 4.5;
const BATCHES: usize = 1000;
const BATCH: usize = 1000;
/// The shares of the quickest samples that are tested. Interrupts are among the slowest.
const CROPS: [f64; 4] = [0.5, 0.75, 0.9, 0.99];

const HEX: &[u8] = b"0123456789abcdef";
const BASE64: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

#[derive(Clone, Copy, PartialEq)]
enum Class {
    NearlyRight,
    AllWrong,
}

struct Subject {
    name: &'static str,
    scheme: fn() -> Scheme,
    header: &'static str,
    digits: &'static [u8],
}

const SUBJECTS: [Subject; 3] = [
    Subject {
        name: "base64 HMAC",
        scheme: scheme::xero,
        header: "x-xero-signature",
        digits: BASE64,
    },
    Subject { name: "hex HMAC", scheme: scheme::lemonsqueezy, header: "x-signature", digits: HEX },
    Subject {
        name: "token",
        scheme: scheme::telegram,
        header: "x-telegram-bot-api-secret-token",
        digits: HEX,
    },
];

struct Forgery {
    class: Class,
    head: Parts,
    body: Bytes,
    offered: HeaderValue,
    genuine: HeaderValue,
}

struct Sample {
    class: Class,
    nanos: f64,
}

fn main() -> ExitCode {
    println!("Largest |t| of {} refusals; above {THRESHOLD} is a leak.", BATCHES * BATCH);
    println!("{:<12} {:>8} {:>11}", "", "ours", "leaky twin");
    let mut is_sound = true;
    for subject in SUBJECTS {
        let ours = largest_t(subject.measure(accepts));
        let twin = largest_t(subject.measure(accepts_leakily));
        let fault = match (ours < THRESHOLD, twin > THRESHOLD) {
            (false, _) => "  ours leaks",
            (_, false) => "  the twin was not caught, so this run shows nothing",
            _ => "",
        };
        println!("{:<12} {ours:>8.2} {twin:>11.2}{fault}", subject.name);
        is_sound &= fault.is_empty();
    }
    if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn accepts(verifier: &Verifier, forgery: &Forgery) -> bool {
    let result = verifier.verify(&forgery.head, forgery.body.clone());
    // Any other refusal would come before the comparison.
    result.map_err(|refusal| assert_eq!(refusal.kind(), RefusalKind::SignatureMismatch)).is_ok()
}

/// The same work, and a comparison that stops at the first wrong byte.
fn accepts_leakily(verifier: &Verifier, forgery: &Forgery) -> bool {
    let mut pairs = forgery.offered.as_bytes().iter().zip(forgery.genuine.as_bytes());
    accepts(verifier, forgery) | pairs.all(|(offered, genuine)| black_box(offered) == genuine)
}

impl Subject {
    fn measure(&self, accepts: fn(&Verifier, &Forgery) -> bool) -> Vec<Sample> {
        let mut samples = Vec::with_capacity(BATCHES * BATCH);
        for _ in 0..BATCHES {
            let secret = const_hex::encode(fastrand::u128(..).to_be_bytes());
            let signer = Signer::new((self.scheme)(), [&secret]).unwrap();
            let verifier = Verifier::new((self.scheme)(), [&secret]).unwrap();
            // Made ahead, so that making one leaves no trace in its own time.
            let forgeries = Vec::from_iter((0..BATCH).map(|_| self.forge(&signer)));
            for forgery in &forgeries {
                let start = Instant::now();
                let accepted = black_box(accepts(&verifier, black_box(forgery)));
                let nanos = start.elapsed().as_nanos() as f64;
                samples.push(Sample { class: forgery.class, nanos });
                assert!(!accepted);
            }
        }
        samples
    }

    /// Each has a body of its own, so that a signature is random digits in either class. A decoder
    /// is quicker on text that it has seen before, which tells the sender nothing that is secret.
    fn forge(&self, signer: &Signer) -> Forgery {
        let mut request = Request::new(Bytes::from(fastrand::u128(..).to_be_bytes().to_vec()));
        signer.sign(&mut request).unwrap();
        let (mut head, body) = request.into_parts();
        let genuine = head.headers[self.header].clone();

        let class = if fastrand::bool() { Class::NearlyRight } else { Class::AllWrong };
        let mut offered = genuine.as_bytes().to_vec();
        // Base64's last digit has bits that must be zero, and padding follows it.
        let end = offered.len() - if offered.ends_with(b"=") { 2 } else { 0 };
        let start = if class == Class::NearlyRight { end - 4 } else { 0 };
        for digit in &mut offered[start..end] {
            let right = *digit;
            while *digit == right {
                *digit = self.digits[fastrand::usize(..self.digits.len())];
            }
        }
        let offered = HeaderValue::try_from(offered).unwrap();
        head.headers.insert(self.header, offered.clone());
        Forgery { class, head, body, offered, genuine }
    }
}

fn largest_t(mut samples: Vec<Sample>) -> f64 {
    // The first batches warm the caches.
    samples.drain(..10 * BATCH);
    samples.sort_unstable_by(|a, b| a.nanos.total_cmp(&b.nanos));
    let cropped = CROPS.map(|share| {
        // By time and not by rank, so that equal times stay together.
        let slowest = samples[(samples.len() as f64 * share) as usize].nanos;
        welch_t(&samples[..samples.partition_point(|sample| sample.nanos <= slowest)])
    });
    cropped.into_iter().map(f64::abs).fold(welch_t(&samples).abs(), f64::max)
}

fn welch_t(samples: &[Sample]) -> f64 {
    let mean_and_its_variance = |class| {
        let times =
            samples.iter().filter(|sample| sample.class == class).map(|sample| sample.nanos);
        let count = times.clone().count() as f64;
        let mean = times.clone().sum::<f64>() / count;
        (mean, times.map(|time| (time - mean).powi(2)).sum::<f64>() / (count - 1.0) / count)
    };
    let (near, near_variance) = mean_and_its_variance(Class::NearlyRight);
    let (far, far_variance) = mean_and_its_variance(Class::AllWrong);
    (near - far) / (near_variance + far_variance).sqrt()
}
