use std::fs;

use serde_json::json;
use tower_webhook::{scheme, testing::FakeClock};

use crate::support::*;

#[test]
fn every_vector_gets_its_exit_code_and_its_id() {
    let senders = scheme::all().map(|scheme| scheme.name().to_owned());
    let mut count = 0;
    for sender in senders.chain(["standard-ed25519".into()]) {
        for vector in vectors(&sender) {
            vector.check(&format!("--scheme {sender}"));
            count += 1;
        }
    }
    assert_eq!(count, 994);
}

#[test]
fn a_refusal_comes_with_its_diagnosis() {
    let request = event(scheme::stripe()).clock(FakeClock::at(5000)).body("{}").signed().unwrap();
    let verify = |arguments, body| command(arguments).request(&request).input(body).run().exits(1);

    verify("verify --scheme stripe --now 5000", "{}\n").says("hint: a newline was added");
    verify("verify --scheme stripe --now 5600", "{}").says("too old").says("stale by 600 s");
    verify("verify --scheme github", "{}").says("another sender: stripe");
    verify("verify --scheme stripe --now 5000 --secret sk_live_hunter2", "{}").says("API key");
    assert_eq!(
        verify("verify --scheme stripe --now 5000 --json --secret hunter2", "{}").json(),
        json!({ "verified": false, "id": null, "reason": "the webhook signature does not match", "hint": null })
    );
    let told = verify("verify --scheme stripe --now 5000 --json", "{ }").json();
    assert!(told["hint"].as_str().unwrap().contains("re-serialised"), "{told}");

    command("verify --scheme stripe --now 5600 --tolerance 10m").request(&request).run().exits(0);
}

#[test]
fn the_url_is_the_whole_one_that_the_sender_called() {
    let request = event(scheme::square()).to("https://shop.example/a?b=c").signed().unwrap();
    let verify = |url| command(&format!("verify --scheme square {url}")).request(&request).run();
    verify("--url https://shop.example/a?b=c").exits(0);
    verify("--url http://shop.example/a?b=c").exits(1).says("a different URL");
    verify("--url /a?b=c").wrong_call("--url must look like");
    verify("").wrong_call("give --url");
}

#[test]
fn a_body_file_is_never_altered() {
    for bytes in [&b"\xef\xbb\xbf{}\r\n\r\n"[..], b"\xff\xfe\0", b" ", b""] {
        let request = event(scheme::standard()).body(bytes).signed().unwrap();
        let lines = request.headers().iter().map(|(name, value)| {
            format!("{}:  {} \r\n", name.as_str().to_uppercase(), value.to_str().unwrap())
        });
        let headers =
            file(format!("\u{feff}POST /hook HTTP/1.1\r\n{}\r\n", String::from_iter(lines)));
        let body = file(bytes);
        let mut verify = command("verify --scheme standard --body");
        verify.arg(body.path()).arg("-H").arg(format!("@{}", headers.path().display()));
        verify.run().exits(0).says("verified");
        assert_eq!(fs::read(&body).unwrap(), bytes);
    }
}

#[test]
fn a_senders_control_characters_stay_text() {
    let id = "a\x1b[2J\n\x7f\u{9b}\u{202e}😀\"";
    let request = event(scheme::stripe()).id(id).event_type(id).signed().unwrap();
    command("verify --scheme stripe").request(&request).run().exits(0).says(r"id: a\u{1b}[2J\n");
    assert_eq!(command("verify --scheme stripe --json").request(&request).run().json()["id"], id);
}

#[test]
fn a_header_may_be_any_utf8() {
    let request = event(scheme::standard()).id("café").signed().unwrap();
    command("verify --scheme standard").request(&request).run().exits(0).says("id: café");
}

#[test]
fn a_wrong_call_exits_2_and_names_its_cause() {
    let calls = [
        ("--scheme strip --body -", "stripe"),
        ("--scheme stripe", "--body"),
        ("--scheme stripe --body no-such-file", "no-such-file"),
        ("--scheme stripe --body - -H hunter2", "header 1 is not of the form"),
        ("--scheme stripe --body - --now 1798761600000", "milliseconds"),
        ("--scheme stripe --body - --now 1.5", "whole seconds"),
        ("--scheme stripe --body - --tolerance 5", "a number and a unit"),
        ("--scheme standard --body - --secret whsec_hunter2!", "not base64"),
        ("--scheme standard --body - --secret sk_test_hunter2", "API key"),
        ("--scheme stripe --body - --secret old hunter2", "a value with no flag"),
    ];
    for (arguments, cause) in calls {
        command(&format!("verify {arguments}")).run().wrong_call(cause);
    }
}
