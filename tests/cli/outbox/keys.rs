//! `WEBHOOK_OUTBOX_KEY`: missing, wrong, and being changed.

use crate::support::*;

const NEW_KEY: &str = "whsec_YW5vdGhlciBrZXkgZm9yIHRoZSBzYW1lIG91dGJveCE=";

#[test]
fn a_missing_or_weak_key_is_named() {
    let (store, folder) = Store::sqlite();
    let id = "ep_000000000000000000000000";
    let add = "add https://127.0.0.1/";
    let by_id = ["update", "rotate", "secret", "test"].map(|action| format!("{action} {id}"));
    for action in by_id.iter().map(String::as_str).chain([add, "run", "reencrypt"]) {
        store.outbox(action).wrong_call("WEBHOOK_OUTBOX_KEY is not set");
    }
    store.keyless(add).env("WEBHOOK_OUTBOX_KEY", " ").run().wrong_call("is not set");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    store.keyless(add).env("WEBHOOK_OUTBOX_KEY", "hunter2").run().wrong_call("the outbox's key");
}

#[test]
fn under_a_wrong_key_deliveries_wait_and_spend_no_attempt() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    let id = store.add(&target, "").id;
    let wrong = |action: &str| {
        let mut command = store.keyless(action);
        command.env("WEBHOOK_OUTBOX_KEY", NEW_KEY);
        command
    };
    let runner = Runner::start(&mut wrong(&format!("run --poll-interval 50ms {LOOPBACK}")));
    runner.wait_for("check WEBHOOK_OUTBOX_KEY");
    store.publish("--type paid", "{}").exits(0);
    runner.wait_for("deliveries are waiting: the outbox's key is wrong");
    runner.stop();
    for action in
        [format!("add {} {LOOPBACK}", target.url), format!("rotate {id}"), "reencrypt".into()]
    {
        wrong(&action).run().wrong_call("key is wrong");
    }
    assert_eq!(store.deliveries("--state pending")[0]["attempts"], 0);
    assert!(target.seen().is_empty());

    let _runner = store.runner("");
    store.wait_for_deliveries("done", 1);
}

#[test]
fn the_key_is_changed_and_the_secrets_stay() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    let Added { id, secret } = store.add(&target, "");
    let run = |action: &str, others: &str| {
        let keys = [("WEBHOOK_OUTBOX_KEY", NEW_KEY), ("WEBHOOK_OUTBOX_OTHER_KEYS", others)];
        store.keyless(action).envs(keys).run().exits(0)
    };
    run(&format!("secret {id}"), &format!("{SECRET}, {KEY}\n")).says(&secret);
    run("reencrypt", KEY).says("reencrypted: 1");
    run("reencrypt", KEY).says("reencrypted: 0");
    run(&format!("secret {id}"), "").says(&secret);
    store.keyed(&format!("secret {id}")).run().wrong_call("key is wrong");
}
