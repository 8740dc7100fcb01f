//! `listen --order-by`, and freeing a key that a dead letter halts.

use serde_json::json;
use tower_webhook::scheme;

use crate::support::*;

/// Sends these events one after another. The first letter of an id is its customer.
fn send(listener: &Listener, ids: &str) {
    for id in ids.split(' ') {
        let delivery = event(scheme::standard()).id(id).header("x-customer", &id[..1]);
        assert_eq!(
            listener.status(&delivery.json(json!({ "data": { "customer": &id[..1] } }))),
            200
        );
    }
}

fn ordered(store: &Store, target: &Target, flags: &str) -> Listener {
    store.listen("shop", &format!("--scheme standard --retry 0s --forward {} {flags}", target.url))
}

fn forwarded(target: &Target) -> String {
    target.header("webhook-id").join(" ")
}

#[test]
fn one_customers_events_run_in_order_while_anothers_go_on() {
    Store::on_both(|store| {
        let target = Target::gated(&[]);
        let listener = ordered(store, &target, "--order-by json:data.customer");
        send(&listener, "a3 a1 a4 a2 b1");
        target.wait_for(2);
        assert_eq!(store.ids("--state running"), "a3 b1");
        assert_eq!(store.ids("--state blocked"), "a1 a4 a2");
        store.inbox("count").says("blocked: 3\n");
        store.inbox("show shop:::a4").says("waits_for: shop:::a3\n").says("ordering_key: a\n");
        assert_eq!(store.inbox("show shop:::a4 --json").json()["waits_for"], "shop:::a3");
        for flag in ["", "--dry-run"] {
            store.inbox(&format!("replay shop:::a4 {flag}")).exits(1).notes("is blocked");
            store.inbox(&format!("replay --id a4 {flag}")).exits(1).notes("1 blocked");
            store.inbox(&format!("discard shop:::a3 {flag}")).exits(1).notes("is running");
        }
        store.inbox("skip shop:::a3").exits(1).notes("is running");

        target.gate.open();
        store.wait_for("done", 5);
        let mut seen = target.header("webhook-id");
        seen.retain(|id| id != "b1");
        assert_eq!(seen, ["a3", "a1", "a4", "a2"]);
    });
}

#[test]
fn a_dead_letter_halts_its_key_until_it_is_replayed_skipped_or_discarded() {
    let cures = [
        ("replay --halted", "replayed: 1", "a1 a1 a1 a2 a3", ""),
        ("skip shop:::a1", "skipped: 1", "a1 a1 a2 a3", "a1"),
        ("discard --halted", "discarded: 1", "a1 a1 a2 a3", ""),
    ];
    for (cure, total, order, dead) in cures {
        let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[500, 500]));
        let listener = ordered(&store, &target, "--order-by header:X-Customer");
        send(&listener, "a1 a2 a3");
        store.wait_for("dead", 1);
        assert_eq!([store.ids("--halted"), store.ids("--state blocked")], ["a1", "a2 a3"]);
        store.inbox("show shop:::a1").says("halted: true").says("halts its ordering key");

        store.inbox(cure).exits(0).says(total);
        store.wait_for("done", order.split(' ').count() - 2);
        assert_eq!(forwarded(&target), order);
        assert_eq!([store.ids("--halted"), store.ids("--state dead")], ["", dead]);
        store.inbox("skip shop:::a2 shop:::a9").exits(1).notes("is done").notes("no event");
    }
}

#[test]
fn a_key_goes_on_past_a_dead_letter_when_told_to() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[500, 500]));
    let listener = ordered(&store, &target, "--order-by header:x-customer --continue-after-dead");
    send(&listener, "a1 a2 a3");
    store.wait_for("done", 2);
    assert_eq!(forwarded(&target), "a1 a1 a2 a3");
    assert_eq!([store.ids("--halted"), store.ids("--state dead")], ["", "a1"]);
}

#[test]
fn a_place_that_no_delivery_could_have_is_refused() {
    let (store, _folder) = Store::sqlite();
    let listen =
        format!("listen --scheme stripe --addr 127.0.0.1:0 --inbox --name a --store {}", store.0);
    for (place, cause) in [("json:$.customer", "items.0.id"), ("header:x(y", "not a header's name")]
    {
        command(&format!("{listen} --order-by {place}")).run().wrong_call(cause);
    }
}
