//! `inbox pause`, `resume` and `pauses`, beside a running `listen`.

use serde_json::json;
use tower_webhook::scheme;

use crate::support::*;

#[test]
fn a_paused_type_is_received_and_spends_no_attempt_until_it_is_resumed() {
    Store::on_both(|store| {
        let listener = store.listen("shop", "--scheme stripe");
        store.inbox("pause --type paid").exits(0).says("shop").says("paid");
        store.inbox("pause --type paid").exits(0);
        for (id, event_type) in [("e1", "paid"), ("e2", "sent")] {
            assert_eq!(
                listener.status(&event(scheme::stripe()).id(id).event_type(event_type)),
                200
            );
        }
        store.wait_for("done", 1);
        let held = &store.list("--id e1")[0];
        let fields = ["state", "paused", "attempts", "next_attempt_at"].map(|field| &held[field]);
        assert_eq!(json!(fields), json!(["pending", true, 0, null]));
        store.inbox("show shop:::e1").says("paused: true").says("inbox pauses");
        let pause = store.inbox("pauses --json").exits(0).json();
        let fields = ["endpoint", "type", "tenant"].map(|field| &pause[field]);
        assert_eq!(json!(fields), json!(["shop", "paid", null]));

        for other in ["", "--type sent", "--type paid --tenant north"] {
            store
                .inbox(&format!("resume {other}"))
                .exits(1)
                .notes("nothing was resumed")
                .says("paid");
        }
        assert_eq!(store.inbox("resume --type paid --json").exits(0).stdout, "");
        store.wait_for("done", 2);
    });
}

#[test]
fn a_pause_covers_the_named_endpoint_or_else_all() {
    let (store, _folder) = Store::sqlite();
    let listeners = ["a", "b"].map(|name| store.listen(name, "--scheme stripe"));
    store.inbox("pause --name a").exits(0);
    for listener in &listeners {
        assert_eq!(listener.status(&event(scheme::stripe())), 200);
    }
    store.wait_for("done", 1);
    assert_eq!(store.list("--name a")[0]["paused"], true);
    store.inbox("resume --name b").exits(1);

    assert_eq!(store.inbox("pause --json").exits(0).stdout.lines().count(), 2);
    assert_eq!(store.inbox("resume --json").exits(0).stdout, "");
    store.wait_for("done", 2);
}
