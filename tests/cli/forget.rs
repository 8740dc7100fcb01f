//! `inbox forget`, on every shared store.

use serde_json::json;
use tower_webhook::scheme;

use crate::{
    servers::{Postgres, Redis},
    support::*,
};

#[test]
fn a_forgotten_event_runs_again_when_it_is_redelivered() {
    let ((sqlite, _folder), postgres) = (Store::sqlite(), Postgres::start(&[]));
    let redis = Redis::start("");
    for store in [sqlite, Store(postgres.url()), Store(redis.url())] {
        let target = Target::answering(&[]);
        let listener = listen(&format!(
            "--scheme standard --name a+b --store {} --forward {}",
            store.0, target.url
        ));
        let delivery = event(scheme::standard()).id("e1");
        assert_eq!([(); 2].map(|()| listener.status(&delivery)), [200; 2]);
        let [key] = &target.header("tower-webhook-key")[..] else { panic!("it ran twice") };

        store.inbox(&format!("forget {key} --name b")).wrong_call("not a key of the endpoint b");
        let forgotten = store.inbox(&format!("forget {key} {key} --name a+b --json")).exits(0);
        assert_eq!(forgotten.json(), json!({ "forgotten": 1 }));
        store.inbox(&format!("forget {key}")).exits(1).says("forgotten: 0").notes("not remembered");
        assert_eq!([(); 2].map(|()| listener.status(&delivery)), [200; 2]);
        assert_eq!(target.seen().len(), 2);
    }
    Store("memory".into()).inbox("forget a:::e1").wrong_call("a shared store");
}

#[test]
fn in_an_inbox_a_redelivery_replaces_a_forgotten_event_and_a_dead_one_stays() {
    Store::on_both(|store| {
        let target = Target::answering(&[500, 500]);
        let listener =
            store.listen("a", &format!("--scheme standard --retry 0s --forward {}", target.url));
        let [dead, done] = ["dead", "done"].map(|state| {
            let delivery = event(scheme::standard()).id(state);
            assert_eq!(listener.status(&delivery), 200);
            store.wait_for(state, 1);
            delivery
        });

        store
            .inbox("forget a:::dead a:::done")
            .exits(1)
            .says("forgotten: 1")
            .notes("a:::dead is not");
        assert_eq!(store.ids("--state done"), "done");
        assert_eq!([&dead, &done].map(|delivery| listener.status(delivery)), [200; 2]);
        target.wait_for(4);
        store.wait_for("done", 1);
        assert_eq!(target.header("webhook-id"), ["dead", "dead", "done", "done"]);
        assert_eq!(store.ids("--state dead"), "dead");
    });
}
