//! Which commands may make or migrate the tables.

use std::{fs, thread};

use tower_webhook::sqlx::{PgConnection, SqliteConnection};

use crate::{servers::Postgres, support::*};

const PUBLISH: &str = "publish --type paid --body /dev/null";
const ADD: &str = "add https://127.0.0.1/ --allow-network 127.0.0.1";

/// Every command that changes no schema.
fn the_others() -> Vec<String> {
    let by_id = ["update", "rotate", "secret", "test", "pause", "resume", "remove", "show"];
    let plain = [
        "endpoints",
        "list",
        "count",
        "replay --failed",
        "skip a:::b",
        "discard a:::b",
        "prune --older-than 1d",
        "reencrypt",
    ];
    let by_id = by_id.map(|action| format!("{action} ep_000000000000000000000000"));
    by_id.into_iter().chain(plain.map(String::from)).collect()
}

#[test]
fn only_add_publish_and_run_make_the_tables_and_they_may_race() {
    Store::on_both(|store| {
        for action in the_others() {
            store.keyed(&action).run().wrong_call(if store.0.starts_with("sqlite") {
                "no such file"
            } else {
                "no tables"
            });
        }
        thread::scope(|scope| {
            for action in [PUBLISH, ADD].repeat(3) {
                scope.spawn(move || store.keyed(action).run().exits(0));
            }
        });
        assert_eq!(store.outbox("endpoints --json").exits(0).json_lines().len(), 3);
    });
    command("outbox list --store memory").run().wrong_call("an outbox needs");
    command("outbox list").run().wrong_call("WEBHOOK_STORE");
}

#[tokio::test]
async fn only_run_migrates_an_older_format() {
    let ((sqlite, folder), server) = (Store::sqlite(), Postgres::start(&[]));
    let (postgres, path) = (Store(server.url()), folder.path().join("inbox.db"));
    fs::write(&path, "").unwrap();
    query::<SqliteConnection>(&sqlite, include_str!("../../formats/sqlite-2.sql")).await;
    query::<PgConnection>(&postgres, include_str!("../../formats/postgres-2.sql")).await;
    let columns = "SELECT table_name || '.' || column_name FROM information_schema.columns WHERE table_name LIKE 'tower%' ORDER BY 1";
    let contents =
        async || (fs::read(&path).unwrap(), query::<PgConnection>(&postgres, columns).await);

    let before = contents().await;
    for action in the_others().iter().map(String::as_str).chain([PUBLISH, ADD]) {
        sqlite.keyed(action).run().wrong_call("older format 2");
        postgres.keyed(action).run().wrong_call("older format 2");
    }
    assert!(before == contents().await, "a database was changed");
    for store in [&sqlite, &postgres] {
        store.deliver("");
        command(&format!("outbox {PUBLISH}")).env("WEBHOOK_STORE", &store.0).run().exits(0);
    }
}
