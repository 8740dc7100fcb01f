//! The handshakes that `listen` answers without a signature.

use std::{fs, os::unix::fs::PermissionsExt};

use bytes::Bytes;
use http::{Method, Request};
use tower_webhook::{RequestBody, scheme, testing::Delivery};

use crate::support::*;

const FIRST: &str = "first-hunter2";
const SECOND: &str = "second-hunter2";

fn offer(sender: &str, secret: &str) -> Request<RequestBody> {
    let (request, body) = match sender {
        "asana" => (Request::post("/").header("x-hook-secret", secret), String::new()),
        _ => (Request::post("/"), format!(r#"{{"verification_token":"{secret}"}}"#)),
    };
    request.body(Bytes::from(body).into()).unwrap()
}

#[test]
fn one_delivered_secret_is_taken_kept_and_used_after_a_restart() {
    for sender in ["asana", "notion"] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("secret");
        let start = || {
            listen(&format!("--scheme {sender} --print-body --expect-secret {}", path.display()))
        };
        let signed = |secret| Delivery::new(scheme::named(sender).unwrap()).secret(secret);

        let listener = start();
        assert_eq!(listener.status(&signed(SECRET)), 401, "WEBHOOK_SECRET is not read");
        let answer = listener.begin(offer(sender, FIRST)).text();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        assert_eq!(answer.contains(FIRST), sender == "asana");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);

        for listener in [listener, start()] {
            assert_eq!(listener.begin(offer(sender, SECOND)).status(), 401);
            assert_eq!(listener.status(&signed(SECOND)), 401);
            assert_eq!(listener.status(&signed(FIRST)), 200);
            listener.stop();
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), FIRST);
    }
}

#[test]
fn a_secret_that_cannot_be_written_is_refused_and_a_deleted_file_lets_no_other_in() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("secret");
    let listener = listen(&format!("--scheme asana --expect-secret {}", path.display()));
    fs::remove_dir(&folder).unwrap();
    assert_eq!(listener.begin(offer("asana", SECOND)).status(), 401);
    fs::create_dir(&folder).unwrap();
    assert_eq!(listener.begin(offer("asana", FIRST)).status(), 200);
    fs::remove_file(&path).unwrap();
    assert_eq!(listener.begin(offer("asana", SECOND)).status(), 401);
    listener.stop().says("cannot write").says("took a delivered secret");
}

#[test]
fn without_the_flag_no_secret_is_taken() {
    assert_eq!(listen("--scheme asana").begin(offer("asana", FIRST)).status(), 401);
}

#[test]
fn a_file_or_a_sender_that_cannot_work_exits_2() {
    let (empty, full) = (file(""), file(FIRST));
    let calls = [
        ("asana", "no-such-folder/secret".as_ref(), "its folder does not exist"),
        ("asana", empty.path(), "empty"),
        ("stripe", full.path(), "delivers no secret"),
    ];
    for (sender, path, cause) in calls {
        let mut listen = command(&format!("listen --addr 127.0.0.1:0 --scheme {sender}"));
        listen.arg("--expect-secret").arg(path).run().wrong_call(cause);
    }
}

#[test]
fn handshakes_by_any_method_reach_the_layer() {
    let handshakes = [
        ("trello", Method::HEAD, "/", ""),
        ("mandrill", Method::HEAD, "/a", ""),
        ("okta", Method::GET, "/", r#"{"verification":"abc"}"#),
        ("microsoft-graph", Method::POST, "/?validationToken=a%20b", "a b"),
    ];
    for (sender, method, uri, reply) in handshakes {
        let listener = listen(&format!("--scheme {sender} --public-url https://front"));
        let request = Request::builder().method(method).uri(uri);
        let request = request.header("x-okta-verification-challenge", "abc");
        let answer = listener.begin(request.body(Bytes::new().into()).unwrap()).text();
        assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with(reply), "{answer}");
        listener.stop().says("Handshake");
    }
}
