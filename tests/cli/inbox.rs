//! `listen --inbox`, and the `inbox` commands on what it stores.

use std::fs;

use axum::{Router, routing::post};
use serde_json::json;
use tower::ServiceExt;
use tower_webhook::{
    WebhookLayer, scheme,
    sqlx::{PgConnection, SqliteConnection},
    store::SqliteStore,
};

use crate::{
    servers::{Postgres, free_port},
    support::*,
};

#[test]
fn an_event_is_acknowledged_retried_left_dead_and_replayed() {
    let ((sqlite, _folder), postgres) = (Store::sqlite(), Postgres::start(&[]));
    for store in [sqlite, Store(postgres.url())] {
        let target = Target::gated(&[500, 503, 500]);
        let listener = store.listen(
            "standard",
            &format!("--scheme standard --retry 0s,1ms --forward {}", target.url),
        );
        let delivery = event(scheme::standard()).id("e1").body(&b"\xff\r\n"[..]);
        assert_eq!([(); 2].map(|()| listener.status(&delivery)), [200; 2]);

        target.wait_for(1);
        assert_eq!(store.list("")[0]["state"], "running");
        assert!(store.inbox("replay --force standard:::e1").exits(1).stderr.contains("is running"));
        target.gate.open();
        store.wait_for("dead", 1);
        let [dead] = &store.list("")[..] else { panic!("the duplicate was stored") };
        let fixed = ["key", "id", "state", "attempts"].map(|field| &dead[field]);
        assert_eq!(json!(fixed), json!(["standard:::e1", "e1", "dead", 3]));
        store
            .inbox("show standard:::e1")
            .exits(0)
            .says("attempt 2")
            .says(r"from the \u{1b}[2Jtarget")
            .says("503 Service Unavailable");

        assert_eq!(store.inbox("replay --dead --json").exits(0).json(), json!({ "replayed": 1 }));
        store.wait_for("done", 1);
        store.inbox("replay --force standard:::e1").exits(0).says("replayed: 1");
        target.wait_for(5);
        listener.stop().says("Queued");
        assert_eq!(store.list("--state done")[0]["attempts"], 5);
        assert!(target.seen().iter().all(|seen| seen.body() == &b"\xff\r\n"[..] && seen.headers()["webhook-id"] == "e1"));
    }
}

#[test]
fn why_a_target_cannot_be_reached_is_recorded_and_is_kept_from_the_sender() {
    let (store, _folder) = Store::sqlite();
    let forward = format!("--scheme standard --forward http://127.0.0.1:{}/hunter2", free_port());
    let delivery = event(scheme::standard()).id("e1");
    let listener = store.listen("standard", &format!("{forward} --retry 0s"));
    assert_eq!(listener.status(&delivery), 200);
    store.wait_for("dead", 1);
    store.inbox("show standard:::e1").says("502 Bad Gateway").says("refused");

    let inline = listen(&forward);
    let answer = inline.begin(delivery.signed().unwrap()).text();
    assert!(answer.ends_with("the handler cannot be reached"), "{answer}");
}

#[test]
fn sigterm_finishes_the_running_event_and_the_next_process_takes_the_rest() {
    let ((store, _folder), target) = (Store::sqlite(), Target::gated(&[]));
    let arguments = format!("--scheme standard --concurrency 1 --forward {}", target.url);
    let listener = store.listen("a", &arguments);
    assert_eq!([(); 3].map(|()| listener.status(&event(scheme::standard()))), [200; 3]);
    target.wait_for(1);
    listener.terminate();
    target.gate.open();
    listener.wait().exits(0);
    assert!(store.list("--state running").is_empty() && !store.list("--state done").is_empty());

    let _next = store.listen("a", &arguments);
    store.wait_for("done", 3);
    assert_eq!(target.seen().len(), 3);
}

#[test]
fn a_list_has_every_page_and_each_filter_narrows_it() {
    let (store, _folder) = Store::sqlite();
    let (shop, files) =
        (store.listen("shop", "--scheme stripe"), store.listen("dropbox", "--scheme dropbox"));
    for number in 0..1001 {
        let event_type = if number < 2 { "paid" } else { "sent" };
        assert_eq!(
            shop.status(&event(scheme::stripe()).id(number.to_string()).event_type(event_type)),
            200
        );
    }
    assert_eq!(files.status(&event(scheme::dropbox())), 200);
    store.wait_for("done", 1002);

    let ids = |filters| json!(Vec::from_iter(store.list(filters).iter().map(|entry| &entry["id"])));
    assert_eq!(store.list("--since 1h").len(), 1002);
    assert_eq!(ids("--name dropbox"), json!([null]));
    assert_eq!(ids("--name shop --limit 2"), json!(["1000", "999"]));
    assert_eq!(ids("--type paid"), json!(["1", "0"]));
    for filters in ["--state dead", "--before 1h", "--since 2999-01-01T00:00:00Z", "--limit 0"] {
        assert_eq!(ids(filters), json!([]), "{filters}");
    }

    let partly = store.inbox("discard shop:::0 shop:::none").exits(1).says("discarded: 1");
    assert!(partly.stderr.contains("no event shop:::none"));
    store.inbox("show shop:::0").exits(1);
    store.inbox("show shop:::1 --name dropbox").exits(1);
    store.inbox("prune --older-than 1h").says("pruned: 0");
    store.inbox("prune --older-than 0s --name shop").says("pruned: 1000");
}

#[test]
fn a_senders_text_is_shown_as_text_and_its_body_is_saved_exactly() {
    let (store, folder) = Store::sqlite();
    let listener = store.listen("a", "--scheme stripe");
    let body = "{\"id\":\"a\\u001b[2J\",\r\n\"type\":\"\u{9b}\\n\u{202e}\"}";
    let delivery = event(scheme::stripe()).body(body).header("x-note", "\u{9b}".as_bytes());
    assert_eq!(listener.status(&delivery.header("authorization", "hunter2")), 200);

    assert_eq!(store.inbox("list").exits(0).stdout.lines().count(), 2);
    let entry = &store.list("")[0];
    assert_eq!(entry["id"], "a\x1b[2J");
    let (key, saved) = (entry["key"].as_str().unwrap(), folder.path().join("body"));
    store
        .inbox(&format!("show {key} --reveal --save-body {}", saved.display()))
        .says(r"x-note: \u{9b}");
    store.inbox(&format!("show {key}")).says(r#"{"id":"a\u001b[2J","#);
    assert_eq!(store.inbox(&format!("show {key} --json")).json()["body"], body);
    assert_eq!(fs::read_to_string(saved).unwrap(), body);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error_and_a_closed_pipe_is_not() {
    let (store, _folder) = Store::sqlite();
    assert_eq!(store.listen("a", "--scheme stripe").status(&event(scheme::stripe())), 200);
    let list = || command(&format!("inbox list --json --store {}", store.0));
    list().stdout(fs::File::create("/dev/full").unwrap()).run().wrong_call("cannot write");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    list().stdout(writer).run().exits(0);
}

#[test]
fn a_wrong_call_creates_nothing() {
    let (store, folder) = Store::sqlite();
    let calls = [
        ("list", "no such file"),
        ("list --state lost", "pending, blocked, running, done or dead"),
        ("list --since yesterday", "an age such as"),
        ("list --name=", "blank"),
        ("show e1", "endpoint:tenant:scope:id"),
        ("show e\x1b[2J\u{9b}", r"e\u{1b}[2J\u{9b}"),
        ("show --e\u{9b}", r"--e\u{9b}"),
        ("list --outcome lost", "succeeded, unhandled"),
        ("list --since 2027-02-30T00:00:00+01:00", "an age such as"),
        ("replay", "KEY"),
        ("replay --force --dry-run --name a", "KEY, or a filter"),
        ("discard", "KEY, or a filter"),
        ("discard --tenant=", "blank"),
        ("discard a:::b --type paid", "cannot be used with"),
        ("replay --dead --state done", "cannot be used with"),
        ("pause --type=", "blank"),
        ("skip", "KEY"),
        ("forget a:::b", "no such file"),
        ("replay --dead --force", "cannot be used with"),
        ("replay --dead a:::b", "cannot be used with"),
    ];
    for (arguments, cause) in calls {
        store.inbox(arguments).wrong_call(cause);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);

    command("inbox list").run().wrong_call("no store");
    command("inbox list --store memory").run().wrong_call("postgres://… or sqlite:PATH");
    let listen =
        |flags: &str| command(&format!("listen --scheme stripe --addr 127.0.0.1:0 {flags}")).run();
    listen("--inbox").wrong_call("postgres://… or sqlite:PATH");
    listen("--keep a").wrong_call("--inbox");
    listen("--concurrency 1").wrong_call("--inbox");
    listen("--order-by json:customer").wrong_call("--inbox");
    listen("--inbox --continue-after-dead").wrong_call("--order-by");
    for place in ["customer", "json:", "header:", "body:customer"] {
        listen(&format!("--inbox --order-by {place}")).wrong_call("json:PATH or header:NAME");
    }
    listen("--retry 1s").wrong_call("--inbox");
}

#[test]
fn replaying_a_list_that_workers_have_finished_meanwhile_runs_nothing_twice() {
    let ((sqlite, _folder), postgres) = (Store::sqlite(), Postgres::start(&[]));
    for store in [sqlite, Store(postgres.url())] {
        let target = Target::gated(&[]);
        let listener = store
            .listen("a", &format!("--scheme standard --concurrency 1 --forward {}", target.url));
        assert_eq!([(); 20].map(|()| listener.status(&event(scheme::standard()))), [200; 20]);
        target.wait_for(1);
        let pending = store.list("--state pending");
        let keys = Vec::from_iter(pending.iter().map(|entry| entry["key"].as_str().unwrap()));
        target.gate.open();
        store.wait_for("done", 20);

        let replay = store.inbox(&format!("replay {}", keys.join(" "))).says("replayed: 0");
        assert_eq!(replay.exits(1).stderr.matches("--force runs it again").count(), 19);
        assert_eq!(store.list("--state done").len(), 20);

        store.inbox(&format!("replay --force {0} {0}", keys[0])).exits(0).says("replayed: 1");
        target.wait_for(21);
        listener.stop();
        assert_eq!(target.seen().len(), 21);
    }
}

#[test]
fn show_masks_what_may_be_a_credential_until_it_is_asked_for() {
    let (store, _folder) = Store::sqlite();
    let listener = store.listen("a", "--scheme standard");
    let target = "/hooks/opaque1?code=opaque2&sig=opaque3&opaque4&opaque5==";
    let delivery = event(scheme::standard()).id("e1").to(target);
    assert_eq!(listener.status(&delivery.header("x-origin-verify", "opaque6")), 200);

    for format in ["", "--json"] {
        let masked = store.inbox(&format!("show a:::e1 {format}")).exits(0);
        assert!(!masked.stdout.contains("opaque") && !masked.stdout.contains("v1,"), "{masked:?}");
        masked.says("/***/***?code=***&sig=***&***&***").says("application/json");
        store.inbox(&format!("show a:::e1 --reveal {format}")).says(target).says("opaque6");
    }
    store.inbox("show a:::e1").says("x-origin-verify: ***").says("webhook-id: e1");
}

#[tokio::test]
async fn show_keeps_the_fixed_segments_of_a_route() {
    let (store, _folder) = Store::sqlite();
    let webhooks = WebhookLayer::builder(scheme::standard()).secret(SECRET);
    let webhooks = webhooks.inbox("a", SqliteStore::connect(&store.0).await.unwrap());
    let handler = post(async || ()).route_layer(webhooks.build().unwrap());
    let app = Router::new().route("/hooks/{token}/in/{*rest}", handler);
    let request = event(scheme::standard()).to("/hooks/hunter2/in/hunter2/x").signed().unwrap();
    assert_eq!(app.oneshot(request).await.unwrap().status(), 200);

    let shown = store.inbox(&format!("show {} --json", store.last_key())).json();
    assert_eq!(shown["path"], "/hooks/***/in/***/***");
    assert_eq!(shown["route"], "/hooks/{token}/in/{*rest}");
}

#[test]
fn a_dropped_header_is_named_and_a_kept_one_reaches_the_target() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    let listener =
        store.listen("a", &format!("--scheme standard --keep X-Api-Key --forward {}", target.url));
    let delivery = event(scheme::standard()).id("e1").header("x-api-key", "kept");
    assert_eq!(listener.status(&delivery.header("authorization", "hunter2")), 200);
    target.wait_for(1);
    assert_eq!(target.header("x-api-key"), ["kept"]);
    assert!(target.header("authorization").is_empty());
    store.inbox("show a:::e1").says("dropped: authorization\n").says("x-api-key: ***");
}

const EVERY_ACTION: [&str; 10] = [
    "count",
    "list",
    "show a:::b",
    "replay --dead",
    "discard a:::b",
    "skip a:::b",
    "pause",
    "resume",
    "pauses",
    "prune --older-than 1d",
];

#[tokio::test]
async fn the_wrong_database_and_an_older_format_are_named_and_left_as_they_are() {
    let ((sqlite, folder), server) = (Store::sqlite(), Postgres::start(&[]));
    let (postgres, path) = (Store(server.url()), folder.path().join("inbox.db"));
    fs::write(&path, "").unwrap();
    let tables = "SELECT tablename::text FROM pg_tables WHERE tablename LIKE 'tower%' ORDER BY 1";
    let other = "CREATE TABLE orders (id integer)";
    let (old_sqlite, old_postgres) =
        (include_str!("../formats/sqlite-1.sql"), include_str!("../formats/postgres-1.sql"));

    for (for_sqlite, for_postgres, cause) in
        [(other, other, "no tables"), (old_sqlite, old_postgres, "older")]
    {
        query::<SqliteConnection>(&sqlite, for_sqlite).await;
        query::<PgConnection>(&postgres, for_postgres).await;
        let contents =
            async || (fs::read(&path).unwrap(), query::<PgConnection>(&postgres, tables).await);
        let before = contents().await;
        for action in EVERY_ACTION {
            sqlite.inbox(action).wrong_call(cause);
            postgres.inbox(action).wrong_call(cause);
        }
        assert!(before == contents().await, "a database was changed");
    }
}

#[test]
fn a_name_or_a_store_that_has_no_inbox_is_named() {
    let (store, _folder) = Store::sqlite();
    listen(&format!("--scheme stripe --name inline --store {}", store.0)).stop();
    store.inbox("count").wrong_call("no endpoint has an inbox");

    let listener = store.listen("stripe", "--scheme stripe");
    store.inbox("count --name stripe").exits(0).says("pending: 0");
    assert_eq!(listener.status(&event(scheme::stripe())), 200);
    for action in EVERY_ACTION {
        store.inbox(&format!("{action} --name strpie")).wrong_call("those that do are stripe");
    }
}
