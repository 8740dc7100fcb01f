//! Adding, changing, pausing, testing and removing endpoints.

use serde_json::json;
use tower_webhook::{Verifier, scheme};

use crate::support::*;

#[test]
fn an_endpoint_gets_its_tenants_messages_of_its_types_with_its_headers() {
    Store::on_both(|store| {
        let [invoices, all, other] = [(); 3].map(|()| Target::answering(&[]));
        let flags = "--tenant acme --type invoice.* --type user.made -H authorization:hunter2 --concurrency 4 --rate 600/m";
        let Added { id, secret } = store.add(&invoices, flags);
        store.add(&all, "--tenant acme");
        store.add(&other, "--tenant other");
        for (event_type, deliveries) in [("invoice.paid", 2), ("user.gone", 1)] {
            let published =
                store.publish(&format!("--tenant acme --type {event_type} --json"), event_type);
            assert_eq!(published.exits(0).json()["deliveries"], deliveries);
        }
        store.deliver("").says("succeeded: 3");

        assert_eq!(invoices.bodies(), ["invoice.paid"]);
        assert_eq!(invoices.header("authorization"), ["hunter2"]);
        assert_eq!((all.seen().len(), other.seen().len()), (2, 0));
        let (parts, body) = invoices.seen().remove(0).into_parts();
        Verifier::new(scheme::standard(), [&*secret]).unwrap().verify(&parts, body).unwrap();

        let listed = store.outbox("endpoints --tenant acme --json").exits(0).json_lines();
        let fields = ["id", "types", "headers", "concurrency", "rate_per_second"]
            .map(|field| &listed[0][field]);
        assert_eq!(
            json!(fields),
            json!([id, ["invoice.*", "user.made"], ["authorization"], 4, 10.0])
        );
        assert_eq!(listed.len(), 2);
        assert!(!store.outbox("endpoints").exits(0).says(&other.url).stdout.contains(&secret));
        store.keyed(&format!("secret {id}")).run().exits(0).says(&secret);
    });
}

#[test]
fn another_tenants_endpoint_and_deliveries_are_not_found() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    let id = store.add(&target, "--tenant acme").id;
    store.publish("--tenant acme --type paid --id m1", "{}").exits(0);
    let key = store.key_of("m1");
    let run = |action: String| store.keyed(&format!("--tenant other {action}")).run();
    for action in [
        "update",
        "rotate",
        "secret",
        "test",
        "pause",
        "resume",
        "remove",
        "show",
        "list --endpoint",
        "replay --endpoint",
    ] {
        run(format!("{action} {id}")).exits(1).notes("there is no such endpoint");
    }
    for action in ["show", "replay", "skip", "discard"] {
        run(format!("{action} {key}")).exits(1).notes("there is no delivery");
    }
    run("show m1".into()).exits(1);
    assert_eq!(run("list --json".into()).exits(0).stdout, "");
    run("discard".into()).exits(0).says("discarded: 0");
    for action in ["run --until-idle", "prune --older-than 0s"] {
        run(action.into()).wrong_call("leave --tenant out");
    }
    store.outbox(&format!("replay {key} --tenant acme")).exits(0).says("replayed: 1");
}

#[test]
fn an_update_changes_only_what_it_names_and_waiting_deliveries_follow() {
    let ((store, _folder), [old, new]) =
        (Store::sqlite(), [(); 2].map(|()| Target::answering(&[])));
    let id =
        store.add(&old, "--type paid -H x-old:1 -H x-kept:2 --rate 5/10s --description note").id;
    store.publish("--type paid", "{}").exits(0);
    let update = |flags: &str| store.keyed(&format!("update {id} --json {flags}")).run();
    assert_eq!(update("--concurrency 3").exits(0).json()["rate_per_second"], 0.5);
    update(&format!("--url {}", new.url)).wrong_call("--allow-http");
    let flags =
        format!("--url {} {LOOPBACK} --remove-header X-Old -H x-new:3 --rate none", new.url);
    let updated = update(&flags).exits(0).json();
    let fields =
        ["types", "description", "concurrency", "rate_per_second"].map(|field| &updated[field]);
    assert_eq!(json!(fields), json!([["paid"], "note", 3, null]));

    store.deliver("");
    assert!(old.seen().is_empty());
    assert_eq!(["x-old", "x-kept", "x-new"].map(|name| new.header(name).concat()), ["", "2", "3"]);
}

#[test]
fn a_paused_endpoint_can_be_tested_and_a_removed_one_gets_nothing() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[500]));
    let id = store.add(&target, "").id;
    store.outbox(&format!("pause {id}")).exits(0).says("state: paused");
    store.publish("--type paid --id m1", "first").exits(0);
    store.deliver("").says("succeeded: 0");
    store.outbox("show m1").exits(0).says("once its endpoint is resumed");

    let test = |flags| store.keyed(&format!("test {id} {LOOPBACK} {flags}")).run();
    test("").exits(1).says("status: 500");
    assert_eq!(test("--json").exits(0).json()["status"], 200);
    assert!(target.bodies().iter().all(|body| body.contains("webhook.test")));

    store.outbox(&format!("resume {id}")).exits(0).says("state: active");
    store.deliver("").says("succeeded: 1");
    store.publish("--type paid", "second").exits(0);
    store.outbox(&format!("remove {id}")).exits(0);
    store.deliver("");
    assert_eq!(target.bodies()[2..], ["first"]);
    assert!(store.deliveries("").is_empty());
}

#[test]
fn a_key_pair_and_a_secret_of_ones_own_sign() {
    let own = "whsec_YSBzZWNyZXQgZnJvbSBhbm90aGVyIHNlbmRlcg==";
    let (store, _folder) = Store::sqlite();
    let [paired, from_file, from_variable] = [(); 3].map(|()| Target::answering(&[]));
    let public = store.add(&paired, "--key-pair").secret;
    assert!(public.starts_with("whpk_"));
    let pasted = file(format!("\u{feff}{own}\r\n"));
    assert_eq!(
        store.add(&from_file, &format!("--secret-file {}", pasted.path().display())).secret,
        own
    );
    let add = format!("add {} {LOOPBACK} --secret-env OWN", from_variable.url);
    store.keyed(&add).env_remove("OWN").run().wrong_call("is not set");
    store.keyed(&add).env("OWN", own).run().exits(0);

    store.publish("--type paid", "{}").exits(0);
    store.deliver("");
    for (target, secret) in [(paired, &*public), (from_file, own), (from_variable, own)] {
        let (parts, body) = target.seen().remove(0).into_parts();
        Verifier::new(scheme::standard(), [secret]).unwrap().verify(&parts, body).unwrap();
    }
}

#[test]
fn loopback_in_any_spelling_and_plain_http_are_refused_unless_allowed() {
    let (store, _folder) = Store::sqlite();
    for host in [
        "127.0.0.1",
        "127.1",
        "2130706433",
        "0x7f.0.0.1",
        "0177.0.0.1",
        "[::1]",
        "[::ffff:127.0.0.1]",
        "localhost",
    ] {
        store
            .keyed(&format!("add https://{host}/"))
            .run()
            .wrong_call("not public; --allow-network");
    }
    store.keyed("add http://127.0.0.1/ --allow-network 127.0.0.1").run().wrong_call("--allow-http");
    assert_eq!(store.outbox("endpoints --json").exits(0).stdout, "");
}

#[test]
fn a_bad_setting_is_named_and_adds_nothing() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    for (flags, cause) in [
        ("--type in*voice", "is not a pattern"),
        ("--rate fast", "10/s"),
        ("--rate 5/0s", "10/s"),
        ("--rate 0/s", "one attempt or more"),
        ("--concurrency 0", "from 1 to"),
        ("--scheme nonesuch", "no scheme named"),
        ("-H webhook-signature:hunter2", "cannot be set"),
        ("-H hunter2", "'Name: value'"),
        ("-H a:hunter2 -H A:2", "given twice"),
        ("--secret-file hunter2", "cannot use the secret file"),
        ("--secret-file /dev/null", "empty"),
        ("--secret-env hunter2", "is not set"),
        ("--allow-network 127.0.0.1/33", "not a range"),
    ] {
        store.keyed(&format!("add {} {LOOPBACK} {flags}", target.url)).run().wrong_call(cause);
    }
    assert_eq!(store.outbox("endpoints --json").exits(0).stdout, "");
}

/// Every run is checked for raw control characters.
#[test]
fn a_customers_texts_stay_text() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[500]));
    let text = "a\x1b[2J\u{202e}\nb";
    let add = |url: &str| {
        store
            .keyed(&format!("add {LOOPBACK}"))
            .args([url, "--description", text, "--tenant", text])
            .run()
    };
    add(&format!("{}\x1b[2J", target.url)).wrong_call("control character");
    add(&format!("{}/\u{202e}", target.url)).exits(0);
    store
        .keyless("publish --type paid --id m1 --body -")
        .args(["--tenant", text])
        .input(text)
        .run()
        .exits(0);
    store.deliver("");

    let endpoint = store.outbox("endpoints --json").exits(0).json();
    assert_eq!([&endpoint["description"], &endpoint["tenant"]], [text, text]);
    assert_eq!(store.outbox("endpoints").exits(0).says("%E2%80%AE").stdout.lines().count(), 2);
    store.outbox(&format!("show {}", endpoint["id"])).exits(0).says("[2J");
    assert_eq!(store.outbox("list").exits(0).stdout.lines().count(), 2);
    store.outbox("show m1").exits(0).says("reply: from the ").says("[2Jtarget");
    assert_eq!(store.outbox("show m1 --json").exits(0).json()["body"], text);
}
