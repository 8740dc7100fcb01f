//! Both directions, against the senders' own npm packages. Run `npm ci` in `tests/cli/sdk` first.

use std::process::Command;

use bytes::Bytes;
use http::Request;
use serde_json::{Map, Value, json};

use crate::support::*;

const SCHEMES: [&str; 3] = ["standard", "stripe", "github"];
const BODY: &str = "{ \"id\": \"evt_1\", \"object\": \"event\",\r\n  \"note\": \"café 😀\" }\n";

fn official(action: &str, request: Value) -> Value {
    let mut node = Command::new("node");
    node.args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/sdk/official.js"), action]);
    let output = node.input(request.to_string()).output().expect("this test needs Node.js");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "run `npm ci` in tests/cli/sdk\n{errors}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn listen_accepts_what_the_official_packages_sign() {
    for scheme in SCHEMES {
        let listener = listen(&format!("--scheme {scheme}"));
        let headers = official("sign", json!({ "scheme": scheme, "secret": SECRET, "body": BODY }));
        let post = |body: &'static str| {
            let request = headers
                .as_object()
                .unwrap()
                .iter()
                .fold(Request::post("/"), |request, (name, value)| {
                    request.header(name, value.as_str().unwrap())
                });
            listener.begin(request.body(Bytes::from(body).into()).unwrap()).status()
        };
        assert_eq!([BODY.trim(), BODY, BODY].map(post), [401, 200, 200], "{scheme}");
        listener.stop().says(":evt_1").says("Handled").says("Duplicate");
    }
}

#[test]
fn the_official_packages_accept_what_send_sends() {
    for scheme in SCHEMES {
        let target = Target::answering(&[]);
        let send = format!("send --scheme {scheme} {}", target.url);
        command(&send).args(["--body", "-"]).input(BODY).run().exits(0);
        command(&send).run().exits(0);

        let [given, sample] = &target.seen()[..] else { panic!("{scheme} was not sent twice") };
        let verify = |request: &Request<Bytes>, body: &[u8]| {
            let headers = request.headers().iter();
            let headers =
                headers.map(|(name, value)| (name.to_string(), json!(value.to_str().unwrap())));
            let (headers, body) = (Map::from_iter(headers), str::from_utf8(body).unwrap());
            official(
                "verify",
                json!({ "scheme": scheme, "secret": SECRET, "body": body, "headers": headers }),
            )
        };
        assert_eq!(verify(given, given.body()), true, "{scheme}");
        assert_eq!(verify(sample, sample.body()), true, "{scheme}");
        assert_eq!(verify(given, sample.body()), false, "{scheme}");
    }
}
