//! The inbox on real servers, beside a plain queue on the same ones.

use std::{
    convert::Infallible,
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http::{Request, Response};
use http_body_util::Full;
use tokio::{runtime::Runtime, sync::Semaphore};
use tower::{
    Layer, ServiceExt, service_fn,
    util::{BoxCloneService, MapResponse},
};
use tower_webhook::{
    RequestBody, Verifier, WebhookBuilder, WebhookLayer,
    inbox::{Filter, Inbox, State},
    scheme,
    sqlx::{
        self, AssertSqlSafe, Executor, Row,
        postgres::PgPoolOptions,
        sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous},
    },
    store::{PostgresStore, SqlDatabase, SqlStore, SqliteStore},
};

use crate::{
    inputs::SECRET,
    layer::{handle, new_events, runtime},
    memory,
    report::{Goal, Report},
    servers::Postgres,
    stores::{folder, sqlite_url},
    timing::{Contender, Times, race_for},
};

const WORKERS: usize = 16;
const HOUR: Duration = Duration::from_secs(3600);
const TURN: Duration = Duration::from_millis(80);

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) workers: usize,
    pub(crate) handler_time: Duration,
    pub(crate) store_timeout: Duration,
    /// Gives the layer its secrets, and any other setting.
    pub(crate) configure: fn(WebhookBuilder) -> WebhookBuilder,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workers: WORKERS,
            handler_time: Duration::ZERO,
            store_timeout: HOUR,
            configure: |builder| builder.secret(SECRET),
        }
    }
}

/// An endpoint whose handler waits for a permit, so that a turn drains a known number of events.
pub(crate) struct Endpoint {
    layer: WebhookLayer,
    service: BoxCloneService<Request<Full<Bytes>>, bool, Infallible>,
    may_run: Arc<Semaphore>,
    have_run: Arc<Semaphore>,
    start_workers: Box<dyn Fn()>,
}

impl Endpoint {
    fn new<DB: SqlDatabase>(name: &str, store: &SqlStore<DB>) -> Self {
        Self::with(name, store, Settings::default())
    }

    pub(crate) fn with<DB: SqlDatabase>(
        name: &str,
        store: &SqlStore<DB>,
        settings: Settings,
    ) -> Self {
        let builder = WebhookLayer::builder(scheme::standard()).inbox(name, store.clone());
        let layer = (settings.configure)(builder)
            .body_limit(25 << 20)
            .handler_timeout(HOUR)
            .store_timeout(settings.store_timeout)
            .build()
            .unwrap();
        let gates = [(); 2].map(|()| Arc::new(Semaphore::new(0)));
        let [may_run, have_run] = gates.clone();
        let service = layer.layer(service_fn(move |request: Request<RequestBody>| {
            let [may_run, have_run] = gates.clone();
            async move {
                may_run.acquire().await.unwrap().forget();
                if !settings.handler_time.is_zero() {
                    tokio::time::sleep(settings.handler_time).await;
                }
                have_run.add_permits(1);
                handle(request).await
            }
        }));
        let (for_workers, theirs) = (layer.clone(), service.clone());
        let start = move || {
            for_workers
                .workers(theirs.clone())
                .unwrap()
                .concurrency(settings.workers)
                .start()
                .unwrap()
        };
        let service = BoxCloneService::new(MapResponse::new(service, |reply: Response<_>| {
            reply.status().is_success()
        }));
        Self { layer, service, may_run, have_run, start_workers: Box::new(start) }
    }

    pub(crate) fn inbox(&self) -> Inbox {
        self.layer.inbox().unwrap().clone()
    }

    /// Whether the delivery was acknowledged.
    pub(crate) async fn send(&self, request: Request<Bytes>) -> bool {
        self.service.clone().oneshot(request.map(Full::new)).await.unwrap()
    }

    /// Starts the workers, with a handler that waits for no permit.
    pub(crate) fn run_freely(&self, runtime: &Runtime) {
        self.may_run.add_permits(1 << 30);
        runtime.block_on(async { (self.start_workers)() });
    }

    pub(crate) async fn one_has_run(&self) {
        self.have_run.acquire().await.unwrap().forget();
    }

    /// How many events have run that nothing has waited for.
    pub(crate) fn runs(&self) -> usize {
        self.have_run.available_permits()
    }

    fn acknowledging<'a>(&'a self, runtime: &'a Runtime) -> Contender<'a> {
        receiving(runtime, async |request| assert!(self.send(request).await))
    }

    /// A turn ends when every event that it sent has run.
    pub(crate) fn receiving_and_draining<'a>(&'a self, runtime: &'a Runtime) -> Contender<'a> {
        self.run_freely(runtime);
        let mut receive = self.acknowledging(runtime);
        Box::new(move |times| {
            let (receiving, start) = (receive(times), Instant::now());
            runtime.block_on(self.have_run.acquire_many(times as u32)).unwrap().forget();
            receiving + start.elapsed()
        })
    }

    pub(crate) fn draining<'a>(&'a self, runtime: &'a Runtime) -> Contender<'a> {
        runtime.block_on(async { (self.start_workers)() });
        Box::new(move |times| {
            let start = Instant::now();
            // The workers hold one event each, so the last of a turn are settled in the next.
            self.may_run.add_permits(times);
            runtime.block_on(self.have_run.acquire_many(times as u32)).unwrap().forget();
            start.elapsed()
        })
    }

    fn listing<'a>(&'a self, runtime: &'a Runtime, filter: Filter) -> Contender<'a> {
        crate::timing::each(move |_| drop(runtime.block_on(self.inbox().list(&filter)).unwrap()))
    }
}

/// New deliveries of 1 KiB, 64 at a time. They are signed outside the timing.
fn receiving<'a>(
    runtime: &'a Runtime,
    receive: impl AsyncFn(Request<Bytes>) + 'a,
) -> Contender<'a> {
    let mut next = new_events(1 << 10, fastrand::u64(..));
    Box::new(move |times| {
        let requests = Vec::from_iter((0..times).map(|_| next()));
        let start = Instant::now();
        runtime
            .block_on(stream::iter(requests).for_each_concurrent(64, |request| receive(request)));
        start.elapsed()
    })
}

pub(crate) fn execute<DB: SqlDatabase>(
    runtime: &Runtime,
    store: &SqlStore<DB>,
    sql: impl Into<String>,
) where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    runtime.block_on(sqlx::raw_sql(AssertSqlSafe(sql.into())).execute(store.pool())).unwrap();
}

/// The plain queue: one table with one index for what is due, and one for the attempts.
macro_rules! plain_queue {
    ($runtime:expr, $pool:expr, now: $now:literal, fetch: $fetch:literal, finish: $finish:literal) => {{
        let (runtime, pool) = ($runtime, $pool);
        let verifier = Verifier::new(scheme::standard(), [SECRET]).unwrap();
        let acknowledging = receiving(runtime, async move |request| {
            let (parts, body) = request.into_parts();
            let event = verifier.verify(&parts, body).unwrap();
            let lines = parts
                .headers
                .iter()
                .flat_map(|(name, value)| [name.as_ref(), &b" "[..], value.as_bytes(), b"\n"]);
            let insert = concat!(
                "INSERT INTO plain (key, due_at, head, body) VALUES ($1, ",
                $now,
                ", $2, $3) ON CONFLICT DO NOTHING"
            );
            let insert = sqlx::query(insert)
                .bind(event.id())
                .bind(Vec::from_iter(lines).concat())
                .bind(&event.body()[..]);
            insert.execute(pool).await.unwrap();
        });
        let draining: Contender<'_> = Box::new(move |times| {
            let start = Instant::now();
            runtime.block_on(join_all((0..WORKERS).map(async |worker| {
                for _ in (worker..times).step_by(WORKERS) {
                    let row = sqlx::query($fetch).fetch_all(pool).await.unwrap().remove(0);
                    black_box([row.get::<&[u8], _>(2), row.get(3)]);
                    sqlx::query($finish)
                        .bind(row.get::<&str, _>(0))
                        .bind(row.get::<i64, _>(1))
                        .execute(pool)
                        .await
                        .unwrap();
                }
            })));
            start.elapsed()
        });
        [acknowledging, draining]
    }};
}

const PLAIN_TABLES: &str = "
    CREATE TABLE plain (key text COLLATE \"C\" PRIMARY KEY, due_at bigint, attempts bigint NOT NULL DEFAULT 0, head bytea, body bytea);
    CREATE INDEX plain_due ON plain (due_at) WHERE due_at IS NOT NULL;
    CREATE TABLE plain_attempts (key text COLLATE \"C\", number bigint, started_at bigint, took bigint, outcome text, error text, PRIMARY KEY (key, number))";

pub(crate) fn run(report: &mut Report) {
    let runtime = &runtime();
    let _context = runtime.enter();

    let server = Postgres::start(&[]);
    let store = runtime.block_on(PostgresStore::connect(&server.url())).unwrap();
    execute(runtime, &store, PLAIN_TABLES);
    let pool = PgPoolOptions::new()
        .max_connections(WORKERS as u32)
        .test_before_acquire(false)
        .connect_lazy(&server.url())
        .unwrap();
    let plain = plain_queue!(runtime, &pool, now: "extract(epoch FROM now()) * 1000",
        fetch: "WITH taken AS (
                UPDATE plain SET due_at = extract(epoch FROM now()) * 1000 + 77000, attempts = attempts + 1 WHERE ctid = (
                    SELECT ctid FROM plain WHERE due_at <= (extract(epoch FROM now()) * 1000)::bigint ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
                RETURNING key, attempts, head, body
            ), begun AS (INSERT INTO plain_attempts SELECT key, attempts, extract(epoch FROM now()) * 1000 FROM taken)
            SELECT * FROM taken",
        finish: "WITH ended AS (UPDATE plain_attempts SET took = 0, outcome = 'succeeded' WHERE key = $1 AND number = $2)
            UPDATE plain SET due_at = NULL WHERE key = $1");
    compare(report, runtime, "Postgres", &store, plain);
    drop(server);

    let folder = folder();
    let url = sqlite_url(&folder, "inbox");
    let store = runtime.block_on(SqliteStore::connect(&url)).unwrap();
    execute(runtime, &store, PLAIN_TABLES.replace(" COLLATE \"C\"", ""));
    // One connection is SQLite's best, since writers that contend for its lock sleep.
    let options = url
        .parse::<SqliteConnectOptions>()
        .unwrap()
        .synchronous(SqliteSynchronous::Full)
        .pragma("cache_size", "-32768");
    let pool = SqlitePoolOptions::new()
        .max_connections(1)
        .test_before_acquire(false)
        .connect_lazy_with(options);
    execute(runtime, &store, "CREATE TRIGGER begun AFTER UPDATE OF attempts ON plain BEGIN
        INSERT INTO plain_attempts (key, number, started_at) VALUES (new.key, new.attempts, new.due_at - 77000); END");
    let plain = plain_queue!(runtime, &pool, now: "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
        fetch: "UPDATE plain SET due_at = CAST(unixepoch('subsec') * 1000 AS INTEGER) + 77000, attempts = attempts + 1 WHERE rowid = (
                SELECT rowid FROM plain WHERE due_at <= unixepoch('subsec') * 1000 ORDER BY due_at LIMIT 1)
            RETURNING key, attempts, head, body",
        finish: "BEGIN IMMEDIATE; UPDATE plain_attempts SET took = 0, outcome = 'succeeded' WHERE key = $1 AND number = $2;
            UPDATE plain SET due_at = NULL WHERE key = $1; COMMIT");
    compare(report, runtime, "SQLite", &store, plain);
}

fn compare<DB: SqlDatabase>(
    report: &mut Report,
    runtime: &Runtime,
    name: &str,
    store: &SqlStore<DB>,
    [inserting, draining]: [Contender<'_>; 2],
) where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let endpoint = Endpoint::new("bench", store);
    let mut inserting = inserting;
    // Enough that neither side runs dry while it is drained.
    inserting(10_000);
    endpoint.acknowledging(runtime)(10_000);
    let [ours, plain] = race_for(21, TURN, [endpoint.acknowledging(runtime), inserting]);
    report.add(
        &format!("inbox, {name}, acknowledging / one insert a request"),
        &ours,
        &plain,
        Goal::Speedup(Some(3.0)),
    );
    let [ours, plain] = race_for(21, TURN, [endpoint.draining(runtime), draining]);
    report.add(
        &format!("inbox, {name}, draining / one row a fetch and a finish"),
        &ours,
        &plain,
        Goal::Speedup(Some(2.0)),
    );

    // From a request's arrival to its handler's start. A second layer hears of it only by polling.
    let [near, sender, far] = ["near", "far", "far"].map(|name| Endpoint::new(name, store));
    let waits = [(&near, &near), (&sender, &far)].map(|(receiver, worker)| {
        let (mut receive, mut run) = (receiver.acknowledging(runtime), worker.draining(runtime));
        Box::new(move |times: usize| {
            let once = |_| {
                // The worker looks again shortly after its last event, and is idle only after that.
                runtime.block_on(tokio::time::sleep(Duration::from_millis(250)));
                receive(1) + run(1)
            };
            (0..times).map(once).sum()
        }) as Contender<'_>
    });
    let [woken, polling] = race_for(3, Duration::ZERO, waits);
    report.add(
        &format!("inbox, {name}, an idle worker's start / one that polls"),
        &woken,
        &polling,
        Goal::Cost(Some(0.1)),
    );
}

/// An inbox where a million events wait, beside one with a tenth as many.
pub(crate) fn growth(report: &mut Report) {
    const SIZES: [usize; 2] = [1_000_000, 100_000];
    let runtime = &runtime();

    let servers = SIZES.map(|_| Postgres::start(&["max_wal_size=8GB"]));
    let urls = servers.each_ref().map(Postgres::url);
    let stores = [0, 1].map(|n| {
        let store = runtime.block_on(PostgresStore::connect(&urls[n])).unwrap();
        fill(runtime, &store, SIZES[n], "md5(n::text)");
        execute(runtime, &store, "CHECKPOINT");
        store
    });
    compare_sizes(report, runtime, "Postgres", &stores, &urls);
    drop(servers);

    let folder = folder();
    let urls = SIZES.map(|size| sqlite_url(&folder, size));
    let stores = [0, 1].map(|n| {
        let store = runtime.block_on(SqliteStore::connect(&urls[n])).unwrap();
        fill(runtime, &store, SIZES[n], "lower(hex(randomblob(16)))");
        execute(runtime, &store, "PRAGMA wal_checkpoint(TRUNCATE)");
        store
    });
    compare_sizes(report, runtime, "SQLite", &stores, &urls);
}

/// Copies one real delivery under many keys.
fn fill<DB: SqlDatabase>(runtime: &Runtime, store: &SqlStore<DB>, size: usize, id: &str)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    Endpoint::new("bench", store).acknowledging(runtime)(1);
    let copies = format!(
        "WITH RECURSIVE ids(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM ids WHERE n < {size})
         INSERT INTO tower_webhook_inbox (key, endpoint, event_type, type_action, received_at, retention, due_at)
         SELECT 'bench:::msg_' || {id}, endpoint, event_type, type_action, received_at - {size} + n, retention, due_at - {size} + n
         FROM ids, (SELECT * FROM tower_webhook_inbox LIMIT 1) AS first;
         INSERT INTO tower_webhook_requests SELECT event.seq, head, body
         FROM tower_webhook_inbox AS event, (SELECT * FROM tower_webhook_requests LIMIT 1) AS first WHERE event.seq <> first.seq ORDER BY event.seq"
    );
    execute(runtime, store, copies);
}

fn compare_sizes<DB: SqlDatabase>(
    report: &mut Report,
    runtime: &Runtime,
    name: &str,
    stores: &[SqlStore<DB>; 2],
    urls: &[String; 2],
) {
    let row = |what: &str| format!("inbox, {name}, {what}, 1,000,000 waiting / 100,000");
    // After a checkpoint, Postgres logs each page whole at its first change, so this also warms up.
    let [large, small] = urls.each_ref().map(|url| memory::in_child("inbox", url) / 1e6);
    report.add_figures(&row("peak MB"), large, small, Goal::Cost(Some(1.3)));

    let endpoints = stores.each_ref().map(|store| Endpoint::new("bench", store));
    let mut add = |what: &str, [large, small]: [Times; 2], most| {
        report.add(&row(what), &large, &small, Goal::Cost(most))
    };
    let turn = TURN / 4;
    add(
        "acknowledging",
        race_for(21, turn, endpoints.each_ref().map(|endpoint| endpoint.acknowledging(runtime))),
        Some(1.3),
    );
    add(
        "draining",
        race_for(21, turn, endpoints.each_ref().map(|endpoint| endpoint.draining(runtime))),
        Some(1.3),
    );
    for (what, filter) in
        [("a page of all", Filter::new()), ("a page of the dead", Filter::new().state(State::Dead))]
    {
        add(
            what,
            race_for(
                11,
                turn,
                endpoints.each_ref().map(|endpoint| endpoint.listing(runtime, filter.clone())),
            ),
            None,
        );
    }
    let counting = endpoints.each_ref().map(|endpoint| {
        crate::timing::each(move |_| _ = runtime.block_on(endpoint.inbox().counts()).unwrap())
    });
    add("counts", race_for(5, turn, counting), None);
}

/// Receives and drains 20,000 events.
pub(crate) fn probe(url: &str) {
    let runtime = &runtime();
    memory::report_growth(|| {
        let endpoint = match url.starts_with("postgres") {
            true => Endpoint::new("bench", &runtime.block_on(PostgresStore::connect(url)).unwrap()),
            false => Endpoint::new("bench", &runtime.block_on(SqliteStore::connect(url)).unwrap()),
        };
        let mut acknowledge = endpoint.acknowledging(runtime);
        (0..20).for_each(|_| _ = acknowledge(1000));
        endpoint.draining(runtime)(20_000);
    });
}
