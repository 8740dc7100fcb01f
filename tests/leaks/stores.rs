//! Takes passwords through each store, and a sender's token through the inbox.

use std::{fmt::Debug, fs, time::Duration};

use axum::Router;
use tower_webhook::{
    Dedup, Transaction, Verified,
    inbox::Filter,
    scheme,
    sqlx::{self, AssertSqlSafe},
    store::{
        MemoryStore, PostgresStore, RedisStore, SqlDatabase, SqlStore, SqliteStore, Store,
        StoreError,
    },
    testing::{self, Delivery},
};

use crate::{
    WRONG_PASSWORD,
    evidence::*,
    outbox::through_the_outbox,
    senders::{received, send, talkative},
    servers::{PASSWORD, Postgres, Redis},
};

/// A wrong password, and the ways in which a URL with one goes wrong.
pub(crate) fn faulty_urls(url: &str) -> [String; 9] {
    let with = |password: String| url.replace(PASSWORD, &password);
    let wrong = with(WRONG_PASSWORD.into());
    [
        with(format!("{WRONG_PASSWORD}/x")),
        with(format!("1#{WRONG_PASSWORD}")),
        with(format!("1?{WRONG_PASSWORD}")),
        with(format!("{WRONG_PASSWORD}%ff")),
        wrong.replace("127.0.0.1:", "127.0.0.1:x"),
        format!("STORE={wrong}"),
        format!("{wrong}?sslpassword={WRONG_PASSWORD}"),
        format!("{wrong}?pasword={WRONG_PASSWORD}"),
        wrong,
    ]
}

fn refused<T: Debug>(result: Result<T, StoreError>) {
    let error = result.unwrap_err();
    show_error(&error);
    show_error(error.get_ref());
}

/// GitLab sends the secret itself. The id 666 fails.
pub(crate) fn with_token(id: &str) -> Delivery {
    Delivery::new(scheme::gitlab()).id(id)
}

async fn inline(name: &str, store: impl Store + Clone + Debug) -> Router {
    let dedup = shown(shown(Dedup::builder().store(name, shown(store.clone()))).build().unwrap());
    show_result(dedup.run("one", async { Err::<(), _>(std::fmt::Error) }).await);
    let layer = shown(testing::builder(scheme::gitlab()).store(name, store)).build().unwrap();
    let app = Router::new().route("/", talkative().route_layer(shown(layer)));
    for (id, status) in [("1", 200), ("1", 200), ("666", 502)] {
        assert_eq!(send(&app, received(with_token(id).signed())).await, status);
    }
    app
}

async fn through_the_inbox<DB: SqlDatabase>(store: &SqlStore<DB>) {
    for scheme in [scheme::gitlab(), scheme::telegram(), scheme::standard()] {
        let builder = testing::builder(scheme.clone()).inbox(scheme.name(), store.clone());
        let layer = shown(shown(builder).build().unwrap());
        let app = Router::new().route("/", talkative().route_layer(layer.clone()));
        for id in ["1", "666"] {
            let mut request = received(Delivery::new(scheme.clone()).id(id).signed());
            let credential = format!("Bearer {WRONG_PASSWORD}").try_into().unwrap();
            request.headers_mut().insert("authorization", credential);
            assert_eq!(send(&app, request).await, 200);
        }
        let workers = layer.workers(app).unwrap().retries([Duration::from_millis(1)]);
        shown(workers.on_dead(async |letter| drop(shown(letter)))).start().unwrap();
        let inbox = shown(layer.inbox().unwrap());
        let settled = async {
            while shown(inbox.counts().await.map(|now| (now.done, now.dead))).unwrap() != (1, 1) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), settled).await.unwrap();
        layer.shutdown().await.unwrap();
        for entry in shown(inbox.list(&shown(Filter::new())).await.unwrap()).entries {
            shown(inbox.get(&entry.key).await.unwrap().unwrap());
        }
    }
}

pub(crate) async fn memory() {
    let _ = inline("in-memory", MemoryStore::new()).await;
}

pub(crate) async fn redis(server: &Redis) {
    for url in faulty_urls(&server.url()) {
        refused(RedisStore::connect(&url).await);
        refused(RedisStore::cluster([&url]).await);
        refused(RedisStore::sentinel([&url], &url).await);
    }
    let _ = inline("in-redis", RedisStore::connect(&server.url()).await.unwrap()).await;
    for key in server.cli("keys *").lines() {
        Source::Stored.keep(format!("{key} {}\n", server.cli(&format!("get {key}"))));
    }

    // The store reconnects with a password that is no longer right.
    server.cli(&format!("acl setuser other on >{PASSWORD} +@all ~*"));
    let url = server.url().replace("//:", "//other:");
    let locked_out = inline("in-redis-too", RedisStore::connect(&url).await.unwrap()).await;
    server.cli("acl deluser other");
    for id in ["2", "3"] {
        send(&locked_out, received(with_token(id).signed())).await;
    }
}

pub(crate) async fn postgres(server: &Postgres) {
    for url in faulty_urls(&server.url()) {
        refused(PostgresStore::connect(&url).await);
    }
    let store = PostgresStore::connect(&server.url()).await.unwrap();
    let _ = inline("in-postgres", store.clone()).await;
    through_the_inbox(&store).await;
    through_the_outbox(&store).await;
    // A pool of the user's own logs its statements.
    let pool = sqlx::PgPool::connect(&server.url()).await.unwrap();
    in_a_transaction(&shown(PostgresStore::from_pool(&pool).await.unwrap())).await;

    let tables = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'";
    for table in sqlx::query_scalar::<_, String>(tables).fetch_all(store.pool()).await.unwrap() {
        let rows = AssertSqlSafe(format!("SELECT whole::text FROM {table} whole"));
        let rows: Vec<String> = sqlx::query_scalar(rows).fetch_all(store.pool()).await.unwrap();
        Source::Stored.keep(rows.join("\n"));
    }
}

async fn in_a_transaction(store: &PostgresStore) {
    let layer = testing::builder(scheme::gitlab()).store("ledger", store.clone()).build().unwrap();
    let store = store.clone();
    let handler = axum::routing::post(async move |event: Verified| {
        shown(Transaction::begin(&event, store.pool()).await.unwrap()).commit().await.unwrap();
        show_result(Transaction::begin(&event, store.pool()).await);
    });
    let app = Router::new().route("/", handler.route_layer(layer));
    assert_eq!(send(&app, received(with_token("1").signed())).await, 200);
}

pub(crate) async fn sqlite() {
    // Another store's URL, given by mistake.
    refused(SqliteStore::connect(&format!("postgres://app:{WRONG_PASSWORD}@127.0.0.1/app")).await);
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}", folder.path().join("webhooks.db").display());
    let store = SqliteStore::connect(&url).await.unwrap();
    let _ = inline("in-sqlite", store.clone()).await;
    through_the_inbox(&store).await;
    through_the_outbox(&store).await;
    // The files, and not only the rows: the log and free pages keep what was deleted.
    for file in fs::read_dir(&folder).unwrap() {
        Source::Stored.keep(fs::read(file.unwrap().path()).unwrap());
    }
}
