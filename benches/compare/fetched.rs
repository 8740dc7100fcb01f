//! Senders whose keys are fetched, once the key is in the cache.

use std::{
    hint::black_box,
    time::{SystemTime, UNIX_EPOCH},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, request::Parts};
use ring::signature::RSA_PKCS1_2048_8192_SHA256;
use serde_json::json;
use tokio::runtime::Runtime;
use tower_webhook::{
    Verifier,
    scheme::{self, Documents, Scheme, Setting},
};
use webhook_verify::{Provider, VerifyOptions, VerifyingKeyMaterial};

use self::keys::{ONE, ROOT, jwt};
use crate::{
    inputs::{invoice, lent},
    report::{Goal, Report},
    timing::{Contender, each, race},
};

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/senders/keys/mod.rs"]
mod keys;

const WEBHOOK_ID: &str = "1JE4291016473214C";
const CERTIFICATE: &str =
    "https://api.paypal.com/v1/notifications/certs/CERT-360caa42-fca2a594-a5cafa77";

pub(crate) fn run(report: &mut Report) {
    let runtime = Runtime::new().unwrap();
    let _entered = runtime.enter();
    let random = &mut fastrand::Rng::with_seed(1);
    paypal(report, &runtime, "1 KiB", lent(invoice(1 << 10, random)));
    paypal(report, &runtime, "20 KiB", lent(invoice(20 << 10, random)));
    pubsub(report, &runtime);
}

fn paypal(report: &mut Report, runtime: &Runtime, label: &str, body: Bytes) {
    let id = "69cd13f0-d67a-11e5-baa3-778b53f4ae55";
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let content = format!("{id}|{time}|{WEBHOOK_ID}|{}", crc32fast::hash(&body));
    let parts = head([
        ("paypal-transmission-id", id),
        ("paypal-transmission-time", &time),
        ("paypal-transmission-sig", &STANDARD.encode(ONE.sign(&content))),
        ("paypal-auth-algo", "SHA256withRSA"),
        ("paypal-cert-url", CERTIFICATE),
    ]);
    let scheme = scheme::paypal()
        .setting(Setting::WebhookId, WEBHOOK_ID)
        .root_certificates(ROOT)
        .fetcher(Documents::new().with(CERTIFICATE, ONE.certificate));
    let secret = webhook_verify::Secret::new("unused");
    let options = VerifyOptions::default()
        .with_webhook_id(WEBHOOK_ID)
        .with_verifying_material(VerifyingKeyMaterial::X509Certificate(ONE.certificate.into()));
    let [ours, bare, peer] = race([
        cached(runtime, scheme, &parts, &body),
        bare_rsa(&content),
        each(|_| {
            let headers = black_box(&parts.headers);
            webhook_verify::verify(Provider::PayPal, headers, &body, &secret, options.clone())
                .unwrap();
        }),
    ]);
    let row = |against| format!("paypal, {label}, a cached key / {against}");
    report.add(&row("webhook-verify"), &ours, &peer, Goal::Speedup(Some(1.0)));
    report.add(&row("bare RSA"), &ours, &bare, Goal::Cost(Some(1.1)));
}

fn pubsub(report: &mut Report, runtime: &Runtime) {
    let (audience, account) = ("https://example.com/hook", "push@shop.iam.gserviceaccount.com");
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let claims = json!({
        "aud": audience, "azp": "113774264463038321964", "email": account, "email_verified": true,
        "exp": now + 3600, "iat": now, "iss": "https://accounts.google.com", "sub": "113774264463038321964",
    });
    let header = json!({ "alg": "RS256", "kid": ONE.id, "typ": "JWT" });
    let token = jwt(&header, &claims, |signed| ONE.sign(signed));
    let parts = head([("authorization", &format!("Bearer {token}"))]);
    let body = json!({
        "message": { "data": STANDARD.encode([7; 660]), "messageId": "2070443601311540" },
        "subscription": "projects/shop/subscriptions/orders",
    });
    let set = json!({ "keys": [ONE.jwk()] }).to_string();
    let scheme = scheme::pubsub()
        .setting(Setting::Audience, audience)
        .setting(Setting::ServiceAccount, account)
        .fetcher(Documents::new().with("https://www.googleapis.com/oauth2/v3/certs", set));
    let body = Bytes::from(body.to_string());
    let [ours, bare] =
        race([cached(runtime, scheme, &parts, &body), bare_rsa(token.rsplit_once('.').unwrap().0)]);
    report.add("pubsub, 1 KiB, a cached key / bare RSA", &ours, &bare, Goal::Cost(Some(1.1)));
}

fn head<const N: usize>(headers: [(&str, &str); N]) -> Parts {
    let request = Request::post("/hook").header("content-type", "application/json");
    let request =
        headers.iter().fold(request, |request, (name, line)| request.header(*name, *line));
    request.body(()).unwrap().into_parts().0
}

/// The first request fetches the key, and no later one may wait.
fn cached<'a>(
    runtime: &Runtime,
    scheme: Scheme,
    parts: &'a Parts,
    body: &'a Bytes,
) -> Contender<'a> {
    let verifier = Verifier::without_secrets(scheme).unwrap();
    runtime.block_on(verifier.verify_async(parts, body.clone())).unwrap();
    each(move |_| {
        let verdict = verifier.verify_async(black_box(parts), body.clone()).now_or_never();
        black_box(verdict.unwrap().unwrap());
    })
}

/// ring's check alone, with the signed text and the signature made beforehand.
fn bare_rsa(content: &str) -> Contender<'_> {
    let (key, signature) = (ONE.public(), ONE.sign(content));
    each(move |_| {
        key.verify(&RSA_PKCS1_2048_8192_SHA256, black_box(content.as_bytes()), &signature).unwrap()
    })
}
