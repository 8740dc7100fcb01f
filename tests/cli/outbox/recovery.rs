//! `outbox replay`, `skip`, `discard` and `prune`.

use serde_json::json;

use crate::support::*;

#[test]
fn a_replay_sends_what_failed_and_what_was_missed_while_disabled() {
    Store::on_both(|store| {
        let target = Target::answering(&[410]);
        let id = store.add(&target, "").id;
        store.publish("--type paid", "failed").exits(0);
        store.deliver("").says("dead: 1");
        store.outbox("endpoints").says("disabled");
        for event_type in ["paid", "sent"] {
            store
                .publish(&format!("--type {event_type}"), event_type)
                .exits(0)
                .notes("no endpoint");
        }
        let replay = |flags: &str| store.outbox(&format!("replay --json {flags}")).exits(0);
        assert_eq!(replay("--missed").notes("resume it").json()["replayed"], 0);
        store.outbox(&format!("resume {id}")).exits(0).notes("outbox replay");

        assert_eq!(
            replay("--since 1h --dry-run").notes("cannot be counted").json(),
            json!({ "would_replay": 1 })
        );
        assert_eq!(replay("--before 1h").json()["replayed"], 0);
        assert_eq!(replay("--failed --type sent").json()["replayed"], 0);
        assert_eq!(replay("--state dead --type sent").json()["replayed"], 0);
        assert_eq!(replay("--missed --type paid").json(), json!({ "replayed": 1, "missed": 1 }));
        assert_eq!(
            replay(&format!("--endpoint {id}")).json(),
            json!({ "replayed": 2, "missed": 1 })
        );
        store.deliver("").says("succeeded: 3");
        assert_eq!(replay("--since 1h").json()["replayed"], 0);

        let mut bodies = target.bodies();
        bodies.sort();
        assert_eq!(bodies, ["failed", "failed", "paid", "sent"]);
    });
}

#[test]
fn a_key_resends_even_what_succeeded_and_a_bare_call_is_refused() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    store.add(&target, "");
    store.publish("--type paid --id m1", "{}").exits(0);
    store.deliver("");
    let key = store.key_of("m1");
    for action in ["replay", "discard"] {
        store.outbox(action).wrong_call("give a KEY");
        store.outbox(&format!("{action} {key} --type paid")).wrong_call("either keys or filters");
        store
            .outbox(&format!("{action} {key} --dry-run"))
            .exits(0)
            .says(&format!("would_{action}: 1"));
    }
    store.outbox("count").says("done: 1");
    store
        .outbox(&format!("replay {key} {key} a:::b"))
        .exits(1)
        .says("replayed: 1")
        .notes("no delivery a:::b");
    store.deliver("");
    assert_eq!(target.header("webhook-id"), ["m1", "m1"]);
}

#[test]
fn a_dead_letter_halts_its_ordering_key_until_it_is_skipped_unless_the_run_goes_on() {
    for goes_on in [false, true] {
        let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[400, 400]));
        store.add(&target, "");
        store.publish("--type paid --lines --id m --ordering-key k", "1\n2").exits(0);
        let _runner =
            store.runner(if goes_on { "--retry 1ms --continue-after-dead" } else { "--retry 1ms" });
        store.wait_for_deliveries("dead", 1);
        if !goes_on {
            let key = store.key_of("m-1");
            assert_eq!(store.deliveries("--halted")[0]["key"], *key);
            store.outbox("show m-2").says(&format!("waits_for: {key}"));
            store.outbox(&format!("skip {key}")).exits(0).says("skipped: 1");
        }
        store.wait_for_deliveries("done", 1);
        assert_eq!(target.bodies(), ["1", "1", "2"]);
    }
}

#[test]
fn discard_leaves_what_is_done_and_prune_takes_it() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    store.add(&target, "");
    store.publish("--type paid --id m1", "{}").exits(0);
    store.deliver("");
    store.publish("--type paid --lines", "1\n2").exits(0);
    store.outbox("discard --type paid --dry-run").exits(0).says("would_discard: 2");
    store.outbox("discard --type paid").exits(0).says("discarded: 2");
    store.outbox("prune --older-than 1h").exits(0).says("pruned: 0");
    store.outbox("prune --older-than 0s").exits(0).says("pruned: 1");
    store.publish("--type paid --id m1", "{}").exits(0).says("is_new: true");
}
