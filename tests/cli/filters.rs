//! The flags that pick events, in `list`, `count`, `replay` and `discard`.

use std::io;

use axum::{Router, response::IntoResponse, routing::post};
use serde_json::json;
use tower::ServiceExt;
use tower_webhook::{
    Tenant, Tenants, Unhandled, Verified, WebhookLayer,
    inbox::{Cursor, Filter},
    scheme,
    store::SqliteStore,
};

use crate::support::*;

/// Leaves `e1` and `e2` dead, and `e3` done. All but `e2` are of the type `paid`.
fn two_dead_and_one_done(store: &Store) -> (Listener, Target) {
    let target = Target::answering(&[500; 4]);
    let listener =
        store.listen("a", &format!("--scheme stripe --retry 0s --forward {}", target.url));
    for (id, event_type, state, total) in
        [("e1", "paid", "dead", 1), ("e2", "sent", "dead", 2), ("e3", "paid", "done", 1)]
    {
        assert_eq!(listener.status(&event(scheme::stripe()).id(id).event_type(event_type)), 200);
        store.wait_for(state, total);
    }
    (listener, target)
}

#[test]
fn every_command_picks_the_same_events_and_a_dry_run_changes_none() {
    Store::on_both(|store| {
        let _running = two_dead_and_one_done(store);
        let before = store.list("");
        let cases = [
            ("--id e2", "e2", 1),
            ("--id e", "", 0),
            ("--type paid", "e1 e3", 1),
            ("--outcome failed", "e1 e2", 2),
            ("--state dead --type sent --since 1h", "e2", 1),
            ("--before 1h", "", 0),
            ("--tenant north", "", 0),
            ("--halted", "", 0),
        ];
        for (filters, ids, dead) in cases {
            assert_eq!(store.ids(filters), ids, "{filters}");
            let json = |action| store.inbox(&format!("{action} {filters} --json")).exits(0).json();
            assert_eq!(json("count")["dead"], dead, "{filters}");
            assert_eq!(json("replay --dry-run"), json!({ "would_replay": dead }), "{filters}");
            assert_eq!(json("discard --dry-run"), json!({ "would_discard": dead }), "{filters}");
        }
        store
            .inbox("replay a:::e1 a:::e3 --dry-run")
            .exits(1)
            .says("would_replay: 1")
            .notes("is done");
        store.inbox("replay a:::e1 a:::e3 --dry-run --force").exits(0).says("would_replay: 2");
        store.inbox("discard a:::e3 a:::e9 --dry-run").exits(1).says("would_discard: 1");
        assert_eq!(store.list(""), before);
    });
}

#[test]
fn a_filter_leaves_done_events_alone_until_they_are_asked_for() {
    Store::on_both(|store| {
        let (_listener, target) = two_dead_and_one_done(store);
        store.inbox("replay --dead --type paid").exits(0).says("replayed: 1");
        store.wait_for("done", 2);
        store.inbox("replay --type paid").exits(0).says("replayed: 0").notes("2 done; --force");
        store.inbox("replay --state done").exits(1).says("replayed: 0").notes("2 done; --force");
        store.inbox("replay --id e3 --force").exits(0).says("replayed: 1");
        store.wait_for("done", 2);
        assert_eq!(target.header("tower-webhook-key")[5..], ["a:::e1", "a:::e3"]);

        store.inbox("discard --id e3").exits(1).says("discarded: 0").notes("--state done");
        store.inbox("discard --since 1h").exits(0).says("discarded: 1");
        store.inbox("discard --id e3 --state done").exits(0).says("discarded: 1");
        assert_eq!(store.ids(""), "e1");
    });
}

#[test]
fn a_time_is_any_that_rfc_3339_allows() {
    let (store, _folder) = Store::sqlite();
    assert_eq!(store.listen("a", "--scheme stripe").status(&event(scheme::stripe())), 200);
    let received = store.list("")[0]["received_at"].as_str().unwrap().replace('Z', "");
    let spaced = received.replace('T', " ");
    let earlier = [
        format!("{received}+00:01"),
        format!("{}z", received.to_lowercase()),
        format!("{spaced}-00:00"),
        spaced.clone(),
        "2016-12-31T23:59:60Z".into(),
        "0001-01-01T00:00:00+14:00".into(),
    ];
    let later = [
        format!("{received}-00:01"),
        format!("{spaced}.123456789012-05:30"),
        "9999-12-31T23:59:59-08:00".into(),
    ];
    for (times, is_earlier) in [(&earlier[..], true), (&later[..], false)] {
        for time in times {
            let matches = |flag| {
                let mut list = command(&format!("inbox list --json --store {} {flag}", store.0));
                !list.arg(time).run().exits(0).stdout.is_empty()
            };
            assert_eq!(
                [matches("--since"), matches("--before")],
                [is_earlier, !is_earlier],
                "{time}"
            );
        }
    }
}

// `listen` has no tenants and no `Unhandled`, so the library stands in for it.
#[tokio::test]
async fn tenants_actions_and_unhandled_events_are_found_as_the_library_serializes_them() {
    let (store, _folder) = Store::sqlite();
    let find = async |name: String| io::Result::Ok(Some(Tenant::new(name, [SECRET])));
    let webhooks =
        WebhookLayer::builder(scheme::github()).tenants(Tenants::by_path("tenant", find));
    let webhooks =
        webhooks.inbox("a", SqliteStore::connect(&store.0).await.unwrap()).build().unwrap();
    let handle = async |event: Verified| match event.action().as_deref() {
        Some("opened") => ().into_response(),
        _ => Unhandled.into_response(),
    };
    let app = Router::new().route("/{tenant}", post(handle).route_layer(webhooks.clone()));
    for (id, path, action) in
        [("e1", "/north", "opened"), ("e2", "/south", "opened"), ("e3", "/north", "closed")]
    {
        let delivery = event(scheme::github()).to(path).id(id).event_type("issues");
        let request = delivery.json(json!({ "action": action })).signed().unwrap();
        assert!(app.clone().oneshot(request).await.unwrap().status().is_success());
    }
    store.inbox("pause --tenant south").exits(0).says("south");
    let summary = webhooks.workers(app).unwrap().run_until_idle().await.unwrap();
    assert_eq!(json!(summary), json!({ "succeeded": 1, "unhandled": 1, "failed": 0, "dead": 0 }));

    assert_eq!(store.ids("--tenant north"), "e1 e3");
    assert_eq!(store.ids("--type issues.opened"), "e1 e2");
    assert_eq!(store.ids("--outcome unhandled"), "e3");
    store.inbox("list --id e3").says("issues.closed");
    store.inbox("replay --outcome unhandled --force").exits(0).says("replayed: 1");
    store.inbox("discard --tenant south").exits(0).says("discarded: 1");

    let inbox = webhooks.inbox().unwrap();
    let page = inbox.list(&Filter::new().limit(1)).await.unwrap();
    assert_eq!(json!(page)["entries"], json!(store.list("--limit 1")));
    assert_eq!(json!(page)["next"].as_str().unwrap().parse::<Cursor>().ok(), page.next);
    let details = inbox.get(&page.entries[0].key).await.unwrap().unwrap();
    let (masked, revealed) = (json!(details), json!(details.revealed()));
    assert_eq!([&masked["path"], &revealed["path"]], ["/***", "/north"]);
    assert_eq!([masked, revealed].map(|view| view.to_string().contains("sha256=")), [false, true]);
}
