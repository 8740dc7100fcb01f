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

fn verdict(scheme: &str, secret: &str, request: &Request<Bytes>, body: &Bytes) -> Value {
    let headers = request.headers().iter();
    let headers = headers.map(|(name, value)| (name.to_string(), json!(value.to_str().unwrap())));
    let (headers, body) = (Map::from_iter(headers), str::from_utf8(body).unwrap());
    official(
        "verify",
        json!({ "scheme": scheme, "secret": secret, "body": body, "headers": headers }),
    )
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
        let verify = |request, body| verdict(scheme, SECRET, request, body);
        assert_eq!(verify(given, given.body()), true, "{scheme}");
        assert_eq!(verify(sample, sample.body()), true, "{scheme}");
        assert_eq!(verify(given, sample.body()), false, "{scheme}");
    }
}

#[test]
fn the_official_packages_accept_what_the_outbox_sends_with_either_secret_of_a_rotation() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    let Added { id, secret: first } = store.add(&target, "");
    let rotate = |arguments| {
        let rotated = store.keyed(&format!("rotate {id} --json {arguments}")).run().exits(0).json();
        rotated["secret"].as_str().unwrap().to_owned()
    };
    let send = |arguments: &str| {
        store.publish(&format!("--type paid {arguments}"), BODY).exits(0);
        store.deliver("");
    };
    send("");
    let second = rotate("");
    send("--envelope");
    let third = rotate("--overlap 0s");
    send("");

    let seen = target.seen();
    let expected = [[true, false, false], [true, true, false], [false, false, true]];
    assert_eq!(seen.len(), expected.len());
    for package in ["standard", "svix"] {
        for (request, expected) in seen.iter().zip(expected) {
            let verdicts = [&first, &second, &third]
                .map(|secret| verdict(package, secret, request, request.body()));
            assert_eq!(verdicts, expected, "{package}");
        }
        assert_eq!(verdict(package, &first, &seen[1], seen[0].body()), false, "{package}");
    }
}

#[test]
fn the_official_packages_accept_what_the_outbox_signs_under_their_schemes() {
    for scheme in ["svix", "stripe", "github"] {
        let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
        let Added { secret, .. } = store.add(&target, &format!("--scheme {scheme}"));
        store.publish("--type paid", BODY).exits(0);
        store.deliver("");
        let request = &target.seen()[0];
        let verdicts =
            [&*secret, SECRET].map(|secret| verdict(scheme, secret, request, request.body()));
        assert_eq!(verdicts, [true, false], "{scheme}");
    }
}
