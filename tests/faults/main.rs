//! Three replicas as real processes, killed and frozen under a sender that retries and duplicates.
//! Some events fan out to two destinations, middleware interferes, and an operator replays events.
//! In the ordered mode, the events have 1,000 ordering keys. The outbox has a check of its own, in `outbox/`.
//!
//! `FAULT_EVENTS=100000 cargo test --release --all-features --test faults -- [redis|postgres|sqlite|inbox|ordered|outbox]`
//! is the long form. This program is also each replica.

mod mode;
mod operator;
mod ordering;
mod outbox;
mod replica;
#[path = "../servers/mod.rs"]
mod servers;

use std::{
    collections::HashMap,
    env::var,
    net::TcpStream,
    process::Command,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use futures_util::{
    StreamExt,
    future::{OptionFuture, join_all},
    stream,
};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{
    runtime::Runtime,
    time::{sleep, timeout},
};
use tower_webhook::{
    Signer, scheme,
    sqlx::{self, PgPool, SqlitePool},
};

use crate::{
    mode::Mode,
    ordering::{Accepted, Findings},
    replica::{DESTINATIONS, LEASE, effect},
    servers::*,
};

enum Backend {
    Redis(Redis),
    Postgres(Postgres),
    Sqlite,
}

#[derive(Default)]
struct Tally {
    acknowledged: AtomicUsize,
    requests: AtomicUsize,
    /// Rounds of one kill, one freeze past the lease (or a second kill) and one restart of the store.
    rounds: AtomicUsize,
    replayed: AtomicUsize,
    finished: AtomicBool,
}

fn main() {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    if let Ok(port) = var("REPLICA_PORT") {
        return runtime.block_on(replica::serve(port.parse().unwrap()));
    }
    if let Ok(role) = var(outbox::ROLE) {
        return runtime.block_on(outbox::play(&role));
    }
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let events = var("FAULT_EVENTS").map_or(1000, |events| events.parse().unwrap());
    for name in [
        "redis",
        "postgres",
        "sqlite",
        "postgres-inbox",
        "sqlite-inbox",
        "postgres-ordered",
        "sqlite-ordered",
    ]
    .into_iter()
    .filter(|name| name.contains(&filter))
    {
        check(&runtime, name, events);
    }
    for name in
        ["postgres-outbox", "sqlite-outbox"].into_iter().filter(|name| name.contains(&filter))
    {
        outbox::check(&runtime, name, events);
    }
}

fn check(runtime: &Runtime, name: &str, least_events: usize) {
    let folder = tempfile::tempdir().unwrap();
    let effects_file = folder.path().join("effects");
    let trace_file = folder.path().join("trace");
    let mode = Mode::of(name);
    let has_inbox = mode.has_inbox();
    let least_events = match mode {
        Mode::Ordered => least_events.max(ordering::LEAST_EVENTS),
        Mode::Inline | Mode::Inbox => least_events,
    };
    let mut backend = match name.split('-').next().unwrap() {
        "redis" => Backend::Redis(Redis::start("")),
        "postgres" => Backend::Postgres(Postgres::start(&[])),
        _ => Backend::Sqlite,
    };
    let url = match &backend {
        Backend::Redis(server) => server.url(),
        Backend::Postgres(server) => server.url(),
        Backend::Sqlite => format!("sqlite:{}?mode=rwc", effects_file.display()),
    };
    // With no unique index, so that a second effect would show.
    runtime.block_on(select(&url, "CREATE TABLE effects (id text)"));

    let ports = [(); 3].map(|()| free_port());
    let mut replicas = ports.map(|port| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .env("REPLICA_PORT", port.to_string())
            .env("STORE", &url)
            .env("CHECK", name)
            .env("TRACE", &trace_file)
            .env("EFFECTS", &effects_file);
        Process::start(command)
    });
    wait_until("the replicas listen", || {
        ports.iter().all(|port| TcpStream::connect(("127.0.0.1", *port)).is_ok())
    });

    let (tally, accepted, start) = (Tally::default(), Accepted::new(), Instant::now());
    let events = thread::scope(|threads| {
        threads.spawn(|| {
            make_trouble(&mut replicas, &mut backend, mode, (least_events / 40).max(300), &tally)
        });
        if has_inbox {
            threads.spawn(|| runtime.block_on(operator::replay_until_finished(&url, &tally)));
        }
        let events = threads
            .spawn(|| runtime.block_on(send(ports, least_events, mode, &accepted, &tally)))
            .join();
        tally.finished.store(true, Relaxed);
        events.unwrap()
    });
    if has_inbox {
        let waiting =
            "SELECT key FROM tower_webhook_inbox WHERE state IN ('pending', 'running') LIMIT 1";
        wait_until("the inbox is empty", || runtime.block_on(select(&url, waiting)).is_empty());
    }
    drop(replicas);

    let effects = match backend {
        Backend::Redis(_) => {
            std::fs::read_to_string(effects_file).unwrap().lines().map(str::to_owned).collect()
        }
        _ => runtime.block_on(select(&url, "SELECT id FROM effects")),
    };
    let mut counts = HashMap::new();
    effects.into_iter().for_each(|id| *counts.entry(id).or_insert(0) += 1);
    let expected = (0..events).flat_map(|event| {
        destinations(event, mode).iter().map(move |path| effect(&format!("msg_{event}"), path))
    });
    let lost = expected.filter(|effect| !counts.contains_key(effect)).count();
    let replayed = tally.replayed.into_inner();
    let repeated = counts.values().filter(|count| **count > 1).count();
    let (requests, rounds) = (tally.requests.into_inner(), tally.rounds.into_inner());
    println!(
        "{name}: {events} events, {requests} requests, {rounds} rounds of faults, {replayed} replayed, {lost} lost, {repeated} repeated, {:.0?}",
        start.elapsed()
    );
    if mode == Mode::Ordered {
        let asleep =
            "SELECT min(key) FROM tower_webhook_inbox WHERE state = 'blocked' GROUP BY lane";
        let asleep = runtime.block_on(select(&url, asleep)).len();
        let Findings { overlaps, inverted, killed_heads } =
            accepted.judge(&std::fs::read_to_string(trace_file).unwrap());
        println!(
            "{name}: {killed_heads} heads killed mid-run, {overlaps} overlaps, {inverted} keys inverted, {asleep} keys asleep"
        );
        assert_eq!((overlaps, inverted, asleep), (0, 0, 0), "the order within a key was not kept");
    }
    assert_eq!(lost, 0, "acknowledged events have no effect");
    assert_eq!(replayed > 0, has_inbox, "the operator replayed nothing");
    // Redis has no transaction to offer, and forgets everything at each restart here.
    assert!(
        if name == "redis" { repeated < events / 10 } else { repeated == 0 },
        "effects were repeated"
    );
}

/// One event in five fans out, unless they are ordered.
fn destinations(event: usize, mode: Mode) -> &'static [&'static str] {
    &DESTINATIONS[..if event.is_multiple_of(5) && mode != Mode::Ordered { 2 } else { 1 }]
}

async fn select(url: &str, sql: &'static str) -> Vec<String> {
    match url.split(':').next() {
        Some("postgres") => {
            sqlx::query_scalar(sql).fetch_all(&PgPool::connect(url).await.unwrap()).await.unwrap()
        }
        Some("sqlite") => sqlx::query_scalar(sql)
            .fetch_all(&SqlitePool::connect(url).await.unwrap())
            .await
            .unwrap(),
        _ => Vec::new(),
    }
}

fn make_trouble(
    replicas: &mut [Process; 3],
    backend: &mut Backend,
    mode: Mode,
    events_between: usize,
    tally: &Tally,
) {
    // Each fault strikes while events are flowing.
    let amid_traffic = || {
        let before = tally.acknowledged.load(Relaxed);
        wait_until("events flow again", || {
            tally.acknowledged.load(Relaxed) > before + events_between
                || tally.finished.load(Relaxed)
        });
        !tally.finished.load(Relaxed)
    };
    while amid_traffic() {
        replicas[fastrand::usize(..3)].restart();
        amid_traffic();
        let victim = &mut replicas[fastrand::usize(..3)];
        if mode == Mode::Ordered {
            victim.restart();
        } else {
            victim.signal("STOP");
            thread::sleep(LEASE + Duration::from_secs(1));
            victim.signal("CONT");
        }
        amid_traffic();
        match backend {
            Backend::Redis(server) => server.restart(),
            Backend::Postgres(server) => server.restart(),
            // Its store is its processes, so all die before any comes back.
            Backend::Sqlite => {
                replicas.iter_mut().for_each(Process::kill);
                replicas.iter_mut().for_each(Process::restart);
            }
        }
        if amid_traffic() {
            tally.rounds.fetch_add(1, Relaxed);
        }
    }
}

/// Sends events until there have been enough and a whole round of faults, and tells how many.
async fn send(
    ports: [u16; 3],
    least_events: usize,
    mode: Mode,
    accepted: &Accepted,
    tally: &Tally,
) -> usize {
    let client = Client::builder(TokioExecutor::new()).build_http();
    let signer = Signer::new(scheme::standard(), [replica::SECRET]).unwrap();
    let until_acknowledged = async |event: usize, path: &str| {
        let start = Instant::now();
        loop {
            let url = format!("http://127.0.0.1:{}{path}", fastrand::choice(ports).unwrap());
            let mut request = http::Request::post(url)
                .header("webhook-id", format!("msg_{event}"))
                .body(format!(r#"{{"key":{}}}"#, ordering::key_of(event)))
                .unwrap();
            signer.sign(&mut request).unwrap();
            tally.requests.fetch_add(1, Relaxed);
            // At times it hangs up before the handler is done.
            let patience = Duration::from_millis(if fastrand::u8(..20) == 0 { 3 } else { 1500 });
            if timeout(patience, client.request(request))
                .await
                .is_ok_and(|reply| reply.is_ok_and(|reply| reply.status().is_success()))
            {
                return;
            }
            assert!(start.elapsed() < Duration::from_secs(120), "msg_{event} is wedged");
            sleep(Duration::from_millis(fastrand::u64(..80))).await;
        }
    };
    let events = (0..).take_while(|event| *event < least_events || tally.rounds.load(Relaxed) == 0);
    let deliveries = stream::iter(events).map(async |event| {
        let turn =
            OptionFuture::from((mode == Mode::Ordered).then(|| accepted.take_turn(event))).await;
        let copies = (0..=event % 2).flat_map(|_| destinations(event, mode));
        join_all(copies.map(|path| until_acknowledged(event, path))).await;
        drop(turn);
        tally.acknowledged.fetch_add(1, Relaxed);
        // Or the inbox would take far more during a freeze than its workers finish in the test's time.
        if mode.has_inbox() {
            sleep(Duration::from_millis(if cfg!(debug_assertions) { 200 } else { 60 })).await;
        }
    });
    deliveries.buffer_unordered(96).count().await
}
