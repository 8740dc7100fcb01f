//! `outbox run`.

use std::process::Command;

use serde_json::json;

use crate::support::*;

#[test]
fn a_failure_is_retried_under_one_id_and_every_attempt_is_logged_and_kept() {
    Store::on_both(|store| {
        let target = Target::answering(&[500, 302]);
        let runner = store.runner("--retry 10ms,10ms --json");
        store.add(&target, "");
        store.publish("--type paid --id m1", "{}").exits(0);
        store.wait_for_deliveries("done", 1);
        assert_eq!(target.header("webhook-id"), ["m1"; 3]);

        let key = store.key_of("m1");
        let log = runner.stop().says("500 Internal Server Error").json_lines();
        let logged = log
            .iter()
            .filter(|line| line["key"] == *key)
            .map(|line| [&line["attempt"], &line["level"]]);
        assert_eq!(json!(Vec::from_iter(logged)), json!([[1, "WARN"], [2, "WARN"], [3, "INFO"]]));
        let history = &store.outbox(&format!("show {key} --json")).exits(0).json()["history"];
        assert_eq!([0, 1, 2].map(|attempt| &history[attempt]["status"]), [500, 302, 200]);
        store.outbox(&format!("show {key}")).says(&target.url).says("a redirect is not followed");
    });
}

#[test]
fn a_receiver_that_hangs_is_timed_out_and_at_last_disabled() {
    let ((store, _folder), target) = (Store::sqlite(), Target::gated(&[]));
    store.add(&target, "");
    store.publish("--type paid", "{}").exits(0);
    let retries = ["50ms"; 100].join(",");
    let runner = store.runner(&format!("--timeout 100ms --retry {retries} --disable-after 1s"));
    store.wait_for_deliveries("dead", 1);
    runner.stop().says("did not answer in time").says("has been disabled").says("dead letter");
    assert_eq!(store.outbox("endpoints --json").json()["disabled_for"], "failing");
}

#[test]
fn a_signal_lets_the_attempt_under_way_end_and_begins_no_other() {
    for signal in ["TERM", "INT"] {
        let ((store, _folder), target) = (Store::sqlite(), Target::gated(&[]));
        store.add(&target, "");
        store.publish("--type paid --lines", "1\n2\n3").exits(0);
        let runner = store.runner("--concurrency 1 --timeout 2m");
        target.wait_for(1);
        runner.signal(signal);
        runner.wait_for("stopping");
        target.gate.open();
        runner.wait().exits(0);
        store.outbox("count").says("done: 1").says("pending: 2");
        assert_eq!(target.seen().len(), 1);
    }
}

#[test]
fn proxy_variables_are_ignored() {
    let ((store, _folder), [target, proxy]) =
        (Store::sqlite(), [(); 2].map(|()| Target::answering(&[])));
    let id = store.add(&target, "").id;
    store.publish("--type paid", "{}").exits(0);
    let names =
        ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
    let proxies = names.map(|name| (name, proxy.url.trim_end_matches("/target")));
    for action in ["run --until-idle".into(), format!("test {id}")] {
        let mut command = store.keyed(&format!("{action} {LOOPBACK}"));
        command.envs(proxies).env_remove("no_proxy").env_remove("NO_PROXY").run().exits(0);
    }
    assert_eq!((target.seen().len(), proxy.seen().len()), (2, 0));
}

#[test]
fn what_add_allowed_is_not_dialled_unless_run_allows_it_too() {
    let ((store, _folder), target) = (Store::sqlite(), Target::answering(&[]));
    store.add(&target, "");
    store.publish("--type paid", "{}").exits(0);
    store
        .keyed("run --until-idle --allow-http --retry 1h")
        .run()
        .exits(0)
        .says("not public")
        .says("failed: 1");
    store.publish("--type paid", "{}").exits(0);
    store.keyed("run --until-idle --allow-network 127.0.0.1").run().exits(2).notes("--allow-http");
    assert!(target.seen().is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn the_limit_on_open_files_is_raised_or_named() {
    let (store, _folder) = Store::sqlite();
    let limited = |arguments: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"ulimit -Sn 100 && ulimit -Hn 500 && exec "$@""#, "sh", PROGRAM]);
        shell.args(["outbox", "run", "--store", &store.0]).args(arguments.split_whitespace());
        shell.env("WEBHOOK_OUTBOX_KEY", KEY);
        shell
    };
    limited("--concurrency 1000").run().wrong_call("raise `ulimit -n`");
    let runner = Runner::start(&mut limited(LOOPBACK));
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", runner.id())).unwrap();
    assert_eq!(
        limits.split_once("Max open files").unwrap().1.split_whitespace().next(),
        Some("500")
    );
}
