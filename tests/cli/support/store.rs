use serde_json::Value;
use tempfile::{TempDir, tempdir};

use super::{Listener, Ran, Runs, command, listen};
use crate::servers::{Postgres, wait_until};

/// The URL of a store that holds an inbox.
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
        let lines = self.inbox(&format!("list --json {filters}")).exits(0).stdout;
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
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
