//! New events through `Dedup` on real servers, beside the plain way on the same ones.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tower_webhook::{
    Dedup, Run,
    sqlx::{
        self, AssertSqlSafe,
        postgres::PgPoolOptions,
        sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous},
    },
    store::{MemoryStore, PostgresStore, RedisStore, SqliteStore, Store},
};

use crate::{
    layer::runtime,
    report::{Goal, Report},
    servers::{Postgres, Redis},
    timing::{Contender, race_for},
};

const RETENTION: Duration = Duration::from_secs(4 * 24 * 3600);

fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

fn in_flight<'a>(
    runtime: &'a Runtime,
    count: usize,
    event: impl AsyncFn(String) + 'a,
) -> Contender<'a> {
    Box::new(move |times| {
        let start = Instant::now();
        runtime.block_on(stream::iter(0..times).for_each_concurrent(count, |_| event(new_id())));
        start.elapsed()
    })
}

fn ours(runtime: &Runtime, count: usize, store: impl Store) -> Contender<'_> {
    let dedup = Dedup::builder().store("bench", store).build().unwrap();
    in_flight(runtime, count, async move |id| {
        assert_eq!(dedup.run(&id, async { Ok::<_, ()>(()) }).await.unwrap(), Run::Succeeded(()));
    })
}

pub(crate) fn sqlite_url(folder: &TempDir, name: impl std::fmt::Display) -> String {
    format!("sqlite:{}/{name}.db", folder.path().display())
}

/// On the disk that the project is on, since a temporary folder may be in memory.
pub(crate) fn folder() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// One prepared statement to claim and one to complete, on the store's own table.
macro_rules! plain_sql {
    ($pool:expr, $now:literal, $lease:literal, $retention:literal) => {
        async |id: String| {
            let (key, token) = (format!("bench:::{id}"), new_id());
            let claim = concat!(
                "INSERT INTO tower_webhook_events AS event VALUES ($1, $2, ", $now, " + ", $lease, ")
                 ON CONFLICT (key) DO UPDATE SET token = excluded.token, expires_at = excluded.expires_at
                 WHERE event.expires_at <= ", $now
            );
            assert_eq!(sqlx::query(claim).bind(&key).bind(token).execute($pool).await.unwrap().rows_affected(), 1);
            let complete = concat!("UPDATE tower_webhook_events SET token = NULL, expires_at = ", $now, " + ", $retention, " WHERE key = $1");
            sqlx::query(complete).bind(&key).execute($pool).await.unwrap();
        }
    };
}

pub(crate) fn run(report: &mut Report) {
    let runtime = &runtime();
    let _context = runtime.enter();
    let mut compare = |name: &str, count: usize, contenders: [Contender<'_>; 2]| {
        let [ours, plain] = race_for(21, Duration::from_millis(150), contenders);
        let goal = match (name, count) {
            ("Redis", _) => Goal::Speedup(Some(0.9)),
            (_, 1) => Goal::Cost(Some(1.2)),
            _ => Goal::Speedup(Some(4.0)),
        };
        report.add(
            &format!("{name}, {count} in flight / two plain statements"),
            &ours,
            &plain,
            goal,
        );
    };

    let server = Postgres::start(&[]);
    let store = runtime.block_on(PostgresStore::connect(&server.url())).unwrap();
    let pool = PgPoolOptions::new()
        .max_connections(10)
        .test_before_acquire(false)
        .connect_lazy(&server.url())
        .unwrap();
    for count in [64, 1] {
        let plain = plain_sql!(&pool, "clock_timestamp()", "interval '77 s'", "interval '4 days'");
        compare(
            "Postgres",
            count,
            [ours(runtime, count, store.clone()), in_flight(runtime, count, plain)],
        );
    }
    drop(server);

    let folder = folder();
    let url = sqlite_url(&folder, "events");
    let store = runtime.block_on(SqliteStore::connect(&url)).unwrap();
    let options = url
        .parse::<SqliteConnectOptions>()
        .unwrap()
        .synchronous(SqliteSynchronous::Full)
        .busy_timeout(RETENTION);
    // Writers that contend for SQLite's lock sleep, so one connection can beat ten.
    for (connections, count) in [(10, 64), (1, 64), (10, 1)] {
        let pool = SqlitePoolOptions::new()
            .max_connections(connections)
            .test_before_acquire(false)
            .connect_lazy_with(options.clone());
        let plain =
            plain_sql!(&pool, "CAST(unixepoch('subsec') * 1000 AS INTEGER)", "77000", "345600000");
        let name = if connections == 1 { "SQLite, their pool of one" } else { "SQLite" };
        compare(
            name,
            count,
            [ours(runtime, count, store.clone()), in_flight(runtime, count, plain)],
        );
    }

    let server = Redis::start("");
    let store = runtime.block_on(RedisStore::connect(&server.url())).unwrap();
    let address = redis::IntoConnectionInfo::into_connection_info(server.url()).unwrap();
    let client = redis::Client::open(
        address.set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true)),
    )
    .unwrap();
    let connection = runtime.block_on(client.get_multiplexed_async_connection()).unwrap();
    let plain = async |id: String| {
        let (key, connection) = (format!("tower-webhook:1:bench:::{id}"), &mut connection.clone());
        let claimed = redis::cmd("SET")
            .arg((&key, new_id(), "NX", "PX", 77_000))
            .query_async::<bool>(connection)
            .await;
        assert!(claimed.unwrap());
        redis::cmd("SET")
            .arg((&key, "done", "PX", 345_600_000))
            .exec_async(connection)
            .await
            .unwrap();
    };
    compare("Redis", 64, [ours(runtime, 64, store), in_flight(runtime, 64, plain)]);
}

/// Each store holding a million ids, beside the same holding a tenth as many.
pub(crate) fn growth(report: &mut Report) {
    const SIZES: [usize; 2] = [1_000_000, 100_000];
    let runtime = &runtime();
    let mut compare = |name: &str, contenders: [Contender<'_>; 2]| {
        // Short, so that the smaller store stays small.
        let [large, small] =
            race_for(21, Duration::from_millis(if name == "Redis" { 8 } else { 40 }), contenders);
        report.add(
            &format!("{name} holding 1,000,000 ids / holding 100,000"),
            &large,
            &small,
            Goal::Cost(Some(1.3)),
        );
    };
    fn filled(runtime: &Runtime, size: usize, store: impl Store) -> Contender<'_> {
        let mut contender = ours(runtime, 64, store);
        contender(size);
        contender
    }

    compare(
        "memory",
        SIZES.map(|size| filled(runtime, size, MemoryStore::with_capacity(size as u64))),
    );

    let servers = SIZES.map(|size| (size, Redis::start("")));
    let open = |(size, server): &(usize, Redis)| {
        filled(runtime, *size, runtime.block_on(RedisStore::connect(&server.url())).unwrap())
    };
    compare("Redis", servers.each_ref().map(open));
    drop(servers);

    let servers = SIZES.map(|size| (size, Postgres::start(&[])));
    let open = |(size, server): &(usize, Postgres)| {
        let store = runtime.block_on(PostgresStore::connect(&server.url())).unwrap();
        let fill = format!(
            "INSERT INTO tower_webhook_events SELECT 'bench:::' || md5(n::text), NULL, now() + interval '1 day' + n * interval '1 ms'
             FROM generate_series(1, {size}) AS n"
        );
        for sql in [fill, "VACUUM ANALYZE".into(), "CHECKPOINT".into()] {
            runtime.block_on(sqlx::raw_sql(AssertSqlSafe(sql)).execute(store.pool())).unwrap();
        }
        // After a checkpoint, each page is logged whole at its first change.
        filled(runtime, 20_000, store)
    };
    compare("Postgres", servers.each_ref().map(open));
    drop(servers);

    let folder = folder();
    let open = |size| {
        let store = runtime.block_on(SqliteStore::connect(&sqlite_url(&folder, size))).unwrap();
        let fill = format!(
            "WITH RECURSIVE ids(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ids WHERE n < {size})
             INSERT INTO tower_webhook_events SELECT 'bench:::' || lower(hex(randomblob(16))), NULL, unixepoch() * 1000 + 86400000 + n FROM ids;
             PRAGMA wal_checkpoint(TRUNCATE)"
        );
        runtime.block_on(sqlx::raw_sql(AssertSqlSafe(fill)).execute(store.pool())).unwrap();
        filled(runtime, 20_000, store)
    };
    compare("SQLite", SIZES.map(open));
}
