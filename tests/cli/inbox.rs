//! `listen --inbox`, and the `inbox` commands on what it stores.

use std::fs;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use tower_webhook::scheme;

use crate::{
    servers::{Postgres, free_port, wait_until},
    support::*,
};

struct Store(String);

impl Store {
    fn sqlite() -> (Self, TempDir) {
        let folder = tempdir().unwrap();
        (Self(format!("sqlite:{}/inbox.db", folder.path().display())), folder)
    }

    fn listen(&self, arguments: &str) -> Listener {
        listen(&format!("--inbox --store {} {arguments}", self.0))
    }

    fn inbox(&self, arguments: &str) -> Ran {
        command(&format!("inbox {arguments} --store {}", self.0)).env_remove("WEBHOOK_SECRET").run()
    }

    fn list(&self, filters: &str) -> Vec<Value> {
        let lines = self.inbox(&format!("list --json {filters}")).exits(0).stdout;
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn wait_for(&self, state: &str, events: usize) {
        wait_until(state, || self.inbox("count --json").json()[state] == events);
    }
}

#[test]
fn an_event_is_acknowledged_retried_left_dead_and_replayed() {
    let ((sqlite, _folder), postgres) = (Store::sqlite(), Postgres::start(&[]));
    for store in [sqlite, Store(postgres.url())] {
        let target = Target::gated(&[500, 503, 500]);
        let listener =
            store.listen(&format!("--scheme standard --retry 0s,1ms --forward {}", target.url));
        let delivery = event(scheme::standard()).id("e1").body(&b"\xff\r\n"[..]);
        assert_eq!([(); 2].map(|()| listener.status(&delivery)), [200; 2]);

        target.wait_for(1);
        assert_eq!(store.list("")[0]["state"], "running");
        store.inbox("replay standard:::e1").exits(1);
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
        store.inbox("replay standard:::e1").exits(0).says("replayed: 1");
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
    let listener = store.listen(&format!("{forward} --retry 0s"));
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
    let listener = store.listen(&arguments);
    assert_eq!([(); 3].map(|()| listener.status(&event(scheme::standard()))), [200; 3]);
    target.wait_for(1);
    listener.terminate();
    target.gate.open();
    listener.wait().exits(0);
    assert!(store.list("--state running").is_empty() && !store.list("--state done").is_empty());

    let _next = store.listen(&arguments);
    store.wait_for("done", 3);
    assert_eq!(target.seen().len(), 3);
}

#[test]
fn a_list_has_every_page_and_each_filter_narrows_it() {
    let (store, _folder) = Store::sqlite();
    let (shop, files) =
        (store.listen("--scheme stripe --name shop"), store.listen("--scheme dropbox"));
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
    let listener = store.listen("--scheme stripe");
    let body = "{\"id\":\"a\\u001b[2J\",\r\n\"type\":\"\u{9b}\\n\u{202e}\"}";
    let delivery = event(scheme::stripe()).body(body).header("x-note", "\u{9b}".as_bytes());
    assert_eq!(listener.status(&delivery.header("authorization", "hunter2")), 200);

    assert_eq!(store.inbox("list").exits(0).stdout.lines().count(), 2);
    let entry = &store.list("")[0];
    assert_eq!(entry["id"], "a\x1b[2J");
    let (key, saved) = (entry["key"].as_str().unwrap(), folder.path().join("body"));
    store.inbox(&format!("show {key} --save-body {}", saved.display())).says(r"x-note: \u{9b}");
    store.inbox(&format!("show {key}")).says(r#"{"id":"a\u001b[2J","#);
    assert_eq!(store.inbox(&format!("show {key} --json")).json()["body"], body);
    assert_eq!(fs::read_to_string(saved).unwrap(), body);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error_and_a_closed_pipe_is_not() {
    let (store, _folder) = Store::sqlite();
    assert_eq!(store.listen("--scheme stripe").status(&event(scheme::stripe())), 200);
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
        ("list --state lost", "pending, running, done or dead"),
        ("list --since yesterday", "an age such as"),
        ("list --name=", "blank"),
        ("show e1", "endpoint:tenant:scope:id"),
        ("show e\x1b[2J\u{9b}", r"e\u{1b}[2J\u{9b}"),
        ("show --e\u{9b}", r"--e\u{9b}"),
        ("replay", "KEY"),
        ("replay --dead a:::b", "cannot be used with"),
    ];
    for (arguments, cause) in calls {
        store.inbox(arguments).wrong_call(cause);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);

    command("inbox list").run().wrong_call("no store");
    command("inbox list --store memory").run().wrong_call("postgres://… or sqlite:PATH");
    let listen =
        |flags| command(&format!("listen --scheme stripe --addr 127.0.0.1:0 {flags}")).run();
    listen("--inbox").wrong_call("postgres://… or sqlite:PATH");
    listen("--retry 1s").wrong_call("--inbox");
}
