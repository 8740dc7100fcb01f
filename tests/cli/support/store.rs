use serde_json::Value;
use tempfile::{TempDir, tempdir};
use tower_webhook::sqlx::{self, Connection, Database, Executor, FromRow};

use super::{Listener, Ran, Runs, command, listen};
use crate::servers::{Postgres, wait_until};

/// The URL of a store that holds an inbox or an outbox.
pub(crate) struct Store(pub(crate) String);

impl Store {
    pub(crate) fn sqlite() -> (Self, TempDir) {
        let folder = tempdir().unwrap();
        (Self(format!("sqlite:{}/inbox.db", folder.path().display())), folder)
    }

    /// Runs `test` on a new SQLite file, and on a new Postgres server.
    pub(crate) fn on_both(test: impl Fn(&Self)) {
        let ((sqlite, _folder), postgres) = (Self::sqlite(), Postgres::start(&[]));
        [sqlite, Self(postgres.url())].iter().for_each(test);
    }

    /// Starts `listen --inbox` for the endpoint `name`.
    pub(crate) fn listen(&self, name: &str, arguments: &str) -> Listener {
        listen(&format!("--inbox --store {} --name {name} {arguments}", self.0))
    }

    pub(crate) fn inbox(&self, arguments: &str) -> Ran {
        command(&format!("inbox {arguments} --store {}", self.0)).env_remove("WEBHOOK_SECRET").run()
    }

    pub(crate) fn list(&self, filters: &str) -> Vec<Value> {
        self.inbox(&format!("list --json {filters}")).exits(0).json_lines()
    }

    /// The ids of the listed events, the oldest first, with spaces between them.
    pub(crate) fn ids(&self, filters: &str) -> String {
        let entries = self.list(filters);
        Vec::from_iter(entries.iter().rev().map(|entry| entry["id"].as_str().unwrap())).join(" ")
    }

    /// The key of the event that was received last.
    pub(crate) fn last_key(&self) -> String {
        self.list("--limit 1")[0]["key"].as_str().unwrap().into()
    }

    pub(crate) fn wait_for(&self, state: &str, events: usize) {
        wait_until(state, || self.inbox("count --json").json()[state] == events);
    }
}

/// Runs `sql` on the store, and gives the first column of each row.
pub(crate) async fn query<C: Connection>(store: &Store, sql: &'static str) -> Vec<String>
where
    for<'c> &'c mut C: Executor<'c, Database = C::Database>,
    (String,): for<'r> FromRow<'r, <C::Database as Database>::Row>,
{
    let mut connection = C::connect(&store.0).await.unwrap();
    let rows = sqlx::raw_sql(sql).fetch_all(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    rows.iter().flat_map(<(String,)>::from_row).map(|(text,)| text).collect()
}
