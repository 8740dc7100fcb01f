//! Two senders deliver from their outbox to our own inbox, while both sides and their databases are killed.
//!
//! Each sender writes an order and its message in one transaction, so the table of orders says which
//! messages were committed. The receiver writes an effect for each message that it gets.

mod receiver;
mod sender;

use std::{
    collections::{HashMap, HashSet},
    env::{current_exe, var},
    fs,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use tokio::runtime::Runtime;
use tower_webhook::store::{PostgresStore, SqliteStore};

use crate::{
    select,
    servers::{Postgres, Process, free_port, wait_until},
};

/// Set in each process that the check starts.
pub(crate) const ROLE: &str = "OUTBOX_ROLE";
const ORDERS: &str = "SELECT CAST(count(*) AS text) FROM orders";
const EFFECTS: &str = "SELECT CAST(count(*) AS text) FROM effects";
const UNFINISHED: &str =
    "SELECT CAST(count(*) AS text) FROM tower_webhook_inbox WHERE state <> 'done'";
const INTERRUPTED: &str =
    "SELECT CAST(count(*) AS text) FROM tower_webhook_attempts WHERE outcome IS NULL";

/// The database of one side, and its processes.
struct Side<'a> {
    processes: Vec<Process>,
    server: Option<Postgres>,
    url: String,
    runtime: &'a Runtime,
}

/// Plays a sender or the receiver. One that starts during an outage keeps trying, as its supervisor would.
pub(crate) async fn play(role: &str) {
    let (url, port) = (var("STORE").unwrap(), var("RECEIVER_PORT").unwrap().parse().unwrap());
    macro_rules! on {
        ($store:ty) => {
            match (<$store>::connect(&url).await, role) {
                (Ok(store), "receiver") => receiver::serve(store, port).await,
                (Ok(store), _) => sender::publish(store).await,
                (Err(_), _) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        };
    }
    loop {
        if url.starts_with("postgres") { on!(PostgresStore) } else { on!(SqliteStore) }
    }
}

pub(crate) fn check(runtime: &Runtime, name: &str, least_messages: usize) {
    let (folder, port, start) = (tempfile::tempdir().unwrap(), free_port(), Instant::now());
    let [mut sending, mut receiving] = ["sender", "receiver"].map(|role| {
        let server = name.starts_with("postgres").then(|| Postgres::start(&[]));
        let file = format!("sqlite:{}/{role}?mode=rwc", folder.path().display());
        let url = server.as_ref().map_or(file, Postgres::url);
        Side { processes: Vec::new(), server, url, runtime }
    });
    // With no unique index on the id, so that a second effect would show.
    sending.select("CREATE TABLE orders (id text)");
    receiving.select(match receiving.server {
        Some(_) => "CREATE TABLE effects (number serial, id text)",
        None => "CREATE TABLE effects (number integer PRIMARY KEY, id text)",
    });
    runtime.block_on(sender::add_endpoint(&sending.url, port));
    for (side, role, count) in [(&mut sending, "sender", 2), (&mut receiving, "receiver", 1)] {
        for _ in 0..count {
            let mut command = Command::new(current_exe().unwrap());
            command.env(ROLE, role).env("STORE", &side.url).env("RECEIVER_PORT", port.to_string());
            command.current_dir(&folder);
            side.processes.push(Process::start(command));
        }
    }

    let (mut rounds, between) = (0, (least_messages / 40).max(100));
    while rounds == 0 || sending.count(ORDERS) < least_messages {
        receiving.wait_for_effects(between);
        sending.processes[rounds % 2].restart();
        receiving.wait_for_effects(between);
        receiving.processes[0].restart();
        receiving.wait_for_effects(between);
        sending.crash();
        receiving.wait_for_effects(between);
        receiving.crash();
        rounds += 1;
    }
    // A transaction that is open now could commit after the outbox was seen empty.
    fs::write(folder.path().join(sender::STOP_FILE), "").unwrap();
    sending.crash();
    sending.wait_until_finished("the outbox");
    receiving.wait_until_finished("the inbox");

    let orders = HashSet::<String>::from_iter(sending.select("SELECT id FROM orders"));
    let effects = receiving.select("SELECT id FROM effects ORDER BY number");
    let affected = HashSet::<String>::from_iter(effects.iter().cloned());
    let (lost, repeated) = (orders.difference(&affected).count(), effects.len() - affected.len());
    // The order of a message that was published alone is written afterwards, and a kill may come between.
    let uncommitted =
        affected.difference(&orders).filter(|id| !id.starts_with(sender::ALONE)).count();
    let ordered = Vec::from_iter(effects.iter().filter_map(|id| sender::place_of(id)));
    let mut latest = HashMap::new();
    let inverted =
        ordered.iter().filter(|(key, place)| latest.insert(key, place) > Some(place)).count();
    let rolled_back = fs::metadata(folder.path().join(sender::ROLLBACKS_FILE)).unwrap().len();
    println!(
        "{name}: {} committed, {} of them ordered, {rolled_back} rolled back, {rounds} rounds of faults, {} attempts killed, \
         {lost} lost, {repeated} repeated, {uncommitted} sent uncommitted, {inverted} inverted, {:.0?}",
        orders.len(),
        ordered.len(),
        sending.count(INTERRUPTED),
        start.elapsed()
    );
    assert!(rolled_back > 0 && !ordered.is_empty(), "the senders left a case out");
    assert_eq!(lost, 0, "committed messages have no effect");
    assert_eq!(repeated, 0, "effects were repeated");
    assert_eq!(uncommitted, 0, "messages that were rolled back have arrived");
    assert_eq!(inverted, 0, "the order within a key was not kept");
}

impl Side<'_> {
    fn select(&self, sql: &'static str) -> Vec<String> {
        self.runtime.block_on(select(&self.url, sql))
    }

    /// It pauses first, since it is called in loops and each call connects anew.
    fn count(&self, sql: &'static str) -> usize {
        sleep(Duration::from_millis(100));
        self.select(sql)[0].parse().unwrap()
    }

    /// So that each fault strikes while messages are flowing.
    fn wait_for_effects(&self, more: usize) {
        let before = self.count(EFFECTS);
        wait_until("messages flow again", || self.count(EFFECTS) > before + more);
    }

    /// Waits for as long as there is progress. A dead letter counts as unfinished.
    fn wait_until_finished(&self, what: &str) {
        let mut left = self.count(UNFINISHED);
        while left > 0 {
            let before = left;
            wait_until(&format!("{what} finishes one of its last {left}"), || {
                left = self.count(UNFINISHED);
                left < before
            });
        }
    }

    /// As when a machine is lost: every process dies before any comes back.
    fn crash(&mut self) {
        self.processes.iter_mut().for_each(Process::kill);
        self.server.iter_mut().for_each(Postgres::restart);
        self.processes.iter_mut().for_each(Process::restart);
    }
}
