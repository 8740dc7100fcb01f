//! `outbox publish`.

use std::{fs, io::Write, process::Stdio};

use serde_json::json;
use tower_webhook::outbox::Message;

use crate::support::*;

#[test]
fn a_body_is_sent_byte_for_byte_and_an_id_is_published_once() {
    let ((store, folder), target) = (Store::sqlite(), Target::answering(&[]));
    store.publish("--type paid", "{}").exits(0).notes("no endpoint");
    store.add(&target, "");
    let body = b"\xef\xbb\xbf\xff\x00\r\n";
    let publish = |body| {
        store.publish("--type paid --id m1 --content-type image/png --json", body).exits(0).json()
    };
    assert_eq!(publish(&body[..]), json!({ "id": "m1", "is_new": true, "deliveries": 1 }));
    assert_eq!(publish(b"other"), json!({ "id": "m1", "is_new": false, "deliveries": 0 }));
    store.deliver("");

    assert_eq!(target.seen()[0].body(), &body[..]);
    assert_eq!(
        [target.header("webhook-id"), target.header("content-type")],
        [["m1"], ["image/png"]]
    );
    let saved = folder.path().join("body");
    store.outbox(&format!("show m1 --save-body {}", saved.display())).exits(0);
    assert_eq!(fs::read(saved).unwrap(), body);
}

#[test]
fn an_envelope_keeps_the_datas_text() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    store.add(&target, "");
    let data = r#"{"b":123456789012345678901234567890,"a":1.10}"#;
    store.publish("--type paid --envelope", format!("\u{feff}{data}\r\n")).exits(0);
    store.deliver("");
    let body = &target.bodies()[0];
    assert!(body.starts_with(r#"{"type":"paid","timestamp":"2"#), "{body}");
    assert!(body.ends_with(&format!(r#""data":{data}}}"#)), "{body}");
}

#[test]
fn a_bad_message_is_named() {
    let (store, _folder) = Store::sqlite();
    store.publish("--type paid --envelope", "{").wrong_call("needs JSON");
    store.publish("--type paid.*", "{}").wrong_call("is not a type");
    store.publish("--type paid --id a.b", "{}").wrong_call("other than the dot");
    store.publish("--type paid", vec![b'1'; Message::MAX_BYTES + 1]).wrong_call("8 MiB");
    store.publish("--type paid --lines", b"\xff\xfe{\0}\0").wrong_call("UTF-16");
    store.outbox("publish --type paid --lines --body /nonesuch").wrong_call("/nonesuch");
}

#[test]
fn lines_lose_their_ends_and_a_rerun_publishes_only_the_new_ones() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    store.add(&target, "");
    let publish = |text| {
        store.publish("--type paid --lines --id day --ordering-key k --json", text).exits(0).json()
    };
    let first = publish("\u{feff}one\r\n\r\n \t\n same \n same ");
    assert_eq!(first, json!({ "published": 3, "duplicates": 0, "deliveries": 3 }));
    let second = publish("one\n\n\n same \n same \nlast\n");
    assert_eq!(second, json!({ "published": 1, "duplicates": 3, "deliveries": 1 }));
    store.deliver("");
    assert_eq!(target.bodies(), ["one", " same ", " same ", "last"]);
    assert_eq!(target.header("webhook-id"), ["day-1", "day-4", "day-5", "day-6"]);
}

#[test]
fn a_bad_line_is_named_and_exactly_those_before_it_are_published() {
    let longest = "1".repeat(Message::MAX_BYTES);
    for (flags, bad, cause) in [
        ("--envelope", "{".into(), "needs JSON"),
        ("", format!("{longest}1"), "8 MiB"),
        ("", format!("{longest}{longest}"), "8 MiB"),
    ] {
        let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
        store.add(&target, "");
        let text = format!("1\n\n3\n{bad}\n5\n");
        let ran = store.publish(&format!("--type paid --lines --id m {flags}"), text);
        ran.notes("stopped at line 4").wrong_call(cause);
        assert_eq!(
            Vec::from_iter(store.deliveries("").iter().map(|delivery| &delivery["id"])),
            ["m-3", "m-1"]
        );
    }
}

#[test]
fn lines_keep_their_order_over_many_commits() {
    Store::on_both(|store| {
        let target = Target::answering(&[]);
        store.add(&target, "");
        let lines =
            Vec::from_iter((1..=1300).map(|number| "x".repeat(number % 97) + &number.to_string()));
        store
            .publish("--type paid --lines --ordering-key k", lines.join("\n"))
            .exits(0)
            .says("published: 1300");
        assert_eq!(store.deliveries("--limit 1100").len(), 1100);
        store.deliver("");
        assert!(target.bodies() == lines);
    });
}

#[test]
fn a_line_is_stored_before_the_next_comes_and_memory_stays_bounded() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    store.add(&target, "");
    let mut publish = store.keyless("publish --type paid --lines --body -");
    let mut child = publish.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"first\n").unwrap();
    store.wait_for_deliveries("pending", 1);

    let line = "x".repeat(256 << 10) + "\n";
    (0..512).for_each(|_| input.write_all(line.as_bytes()).unwrap());
    store.wait_for_deliveries("pending", 513);
    #[cfg(target_os = "linux")]
    {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        assert!(peak.parse::<u32>().unwrap() < 96 << 10, "{peak} kB for 128 MiB of lines");
    }
    drop(input);
    assert!(child.wait().unwrap().success());
}
