//! The interfaces that no peer has, at the usual size and at ten times that, beside the bare HMAC.

use std::{convert::Infallible, future::ready, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use tower::{Layer, service_fn};
use tower_webhook::{RequestBody, SignLayer, Signer, WebhookLayer, scheme, testing};

use crate::{
    inputs::{SECRET, invoice, word},
    layer::{handle, new_events, runtime, serving},
    report::{Goal, Report},
    timing::{Contender, race_for},
    verify::bare_hmac,
};

const SIZES: [(&str, usize); 2] = [("3 KB", 3000), ("30 KB", 30_000)];

pub(crate) fn run(report: &mut Report) {
    let runtime = &runtime();
    let mut compare = |name: &str, (label, size), ours: Contender<'_>| {
        let [ours, bare] = race_for(15, Duration::from_millis(1), [ours, bare_hmac(size)]);
        report.add(&format!("{name}, {label} / bare HMAC"), &ours, &bare, Goal::Cost(None));
    };
    for sized @ (_, size) in SIZES {
        for scheme in scheme::all() {
            let layer = match testing::builder(scheme.clone()).build() {
                // A scheme whose feature is off has no layer.
                Err(error) if error.to_string().contains("` feature") => continue,
                built => built.unwrap(),
            };
            let name = format!("layer, {}", scheme.name());
            let mut random = fastrand::Rng::with_seed(7);
            let data: serde_json::Value =
                serde_json::from_slice(&invoice(size, &mut random)).unwrap();
            let next = move || {
                let document = serde_json::json!({ "data": data, "nonce": word(12, &mut random) });
                testing::Delivery::new(scheme.clone())
                    .json(document)
                    .signed()
                    .unwrap()
                    .map(RequestBody::into_bytes)
            };
            compare(
                &name,
                sized,
                serving(runtime, layer.layer(service_fn(handle::<RequestBody>)), next),
            );
        }

        let layer = WebhookLayer::new(scheme::standard(), SECRET).unwrap();
        let mut next = new_events(size, 8);
        let call = move || {
            let mut request = next();
            request.headers_mut().insert(CONTENT_TYPE, "application/grpc".parse().unwrap());
            request
        };
        compare("layer, gRPC", sized, serving(runtime, layer.layer(service_fn(unary)), call));

        let signing = SignLayer::new(Signer::new(scheme::standard(), [SECRET]).unwrap());
        compare(
            "signing layer",
            sized,
            serving(runtime, signing.layer(service_fn(handle::<RequestBody>)), new_events(size, 9)),
        );
    }
}

/// Answers as tonic does: an empty message, and then the status in trailers.
async fn unary(
    _: Request<RequestBody>,
) -> Result<Response<impl http_body::Body<Data = Bytes, Error = Infallible>>, Infallible> {
    let trailers = HeaderMap::from_iter([(http::HeaderName::from_static("grpc-status"), 0.into())]);
    let body = Full::new(Bytes::from_static(&[0; 5])).with_trailers(ready(Some(Ok(trailers))));
    Ok(Response::builder().header(CONTENT_TYPE, "application/grpc").body(body).unwrap())
}

/// Whole runs of `tower-webhook verify`, beside `--version`, which only starts the program.
#[cfg(feature = "cli")]
pub(crate) fn command(report: &mut Report) {
    use std::process::Command;

    let running = |arguments: Vec<String>, code| {
        crate::timing::each(move |_| {
            let output = Command::new(env!("CARGO_BIN_EXE_tower-webhook"))
                .args(&arguments)
                .output()
                .unwrap();
            assert_eq!(output.status.code(), Some(code));
        })
    };
    for (label, size) in [("30 KB", 30_000), ("300 KB", 300_000)] {
        let (request, file) = (new_events(size, 10)(), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, request.body()).unwrap();
        let verify = |secret: &str| {
            let headers = request
                .headers()
                .iter()
                .map(|(name, value)| format!("-H{name}: {}", value.to_str().unwrap()));
            let start = [
                "verify",
                "--scheme=standard",
                "--secret",
                secret,
                "--body",
                file.path().to_str().unwrap(),
            ];
            start.map(String::from).into_iter().chain(headers).collect()
        };
        let contenders = [
            running(verify(SECRET), 0),
            running(verify("whsec_d3Jvbmc="), 1),
            running(vec!["--version".into()], 0),
        ];
        let [passing, diagnosing, starting] = race_for(11, Duration::ZERO, contenders);
        report.add(
            &format!("command, verify {label} / its start"),
            &passing,
            &starting,
            Goal::Cost(None),
        );
        report.add(
            &format!("command, a whole diagnosis of {label} / its start"),
            &diagnosing,
            &starting,
            Goal::Cost(None),
        );
    }
}
