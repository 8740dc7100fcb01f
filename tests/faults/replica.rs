//! One replica: a real server whose handler fails in every way that it can.

use std::{env::var, fs::OpenOptions, io::Write, time::Duration};

use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
    routing::{MethodRouter, post},
};
use http::{StatusCode, Uri};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tower_webhook::{
    Transaction, TransactionError, Verified, WebhookBuilder, WebhookLayer,
    scheme::{self, Field},
    sqlx::{self, AssertSqlSafe, Executor},
    store::{PostgresStore, RedisStore, SqlDatabase, SqlStore, SqliteStore},
};

use crate::{mode::Mode, ordering::Trace};

pub(crate) const SECRET: &str = "whsec_dGhlIHNlY3JldCBvZiB0aGVzZSB0ZXN0cw==";
pub(crate) const DESTINATIONS: [&str; 2] = ["/billing", "/mail"];
const TIMEOUT: Duration = Duration::from_secs(1);
/// The two timeouts and the least margin.
pub(crate) const LEASE: Duration = Duration::from_secs(3);

pub(crate) async fn serve(port: u16) {
    // A replica that starts during an outage keeps trying, as its supervisor would.
    let (route, layer) = loop {
        match open(&var("STORE").unwrap()).await {
            Ok(opened) => break opened,
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    };
    let app = Router::new().route("/{destination}", route.route_layer(layer.clone()));
    if layer.inbox().is_some() {
        let workers = layer
            .workers(app.clone().layer(from_fn(time_out)).layer(from_fn(hide_failures)))
            .unwrap();
        workers.retries([Duration::from_millis(20); 30]).start().unwrap();
    }
    let app = app.layer(from_fn(time_out));
    axum::serve(TcpListener::bind(("127.0.0.1", port)).await.unwrap(), app).await.unwrap();
}

/// Middleware that gives some requests less time than a handler needs.
async fn time_out(request: Request, next: Next) -> Response {
    let limit = Duration::from_millis(if fastrand::u8(..10) == 0 { 2 } else { 10_000 });
    let reply = timeout(limit, next.run(request)).await;
    reply.unwrap_or_else(|_| StatusCode::GATEWAY_TIMEOUT.into_response())
}

/// Middleware that reports every failure as a success.
async fn hide_failures(request: Request, next: Next) -> StatusCode {
    next.run(request).await;
    StatusCode::OK
}

/// The name of the effect that an event must have once at each destination.
pub(crate) fn effect(id: &str, path: &str) -> String {
    format!("{id} at {path}")
}

async fn open(url: &str) -> Result<(MethodRouter, WebhookLayer), Box<dyn std::error::Error>> {
    Ok(match url.split(':').next() {
        Some("postgres") => in_transactions(PostgresStore::connect(url).await?),
        Some("sqlite") => in_transactions(SqliteStore::connect(url).await?),
        _ => (
            post(append_to_file),
            builder().store("ledger", RedisStore::connect(url).await?).build()?,
        ),
    })
}

fn builder() -> WebhookBuilder {
    WebhookLayer::builder(scheme::standard())
        .secret(SECRET)
        .separate_paths(DESTINATIONS)
        .handler_timeout(TIMEOUT)
        .store_timeout(TIMEOUT)
}

fn in_transactions<DB: SqlDatabase>(store: SqlStore<DB>) -> (MethodRouter, WebhookLayer)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let (pool, mode) = (store.pool().clone(), Mode::of(&var("CHECK").unwrap()));
    let handler = async move |event: Verified, uri: Uri| -> Result<StatusCode, TransactionError> {
        let _trace = (mode == Mode::Ordered).then(|| Trace::begin(&event));
        sleep(Duration::from_millis(fastrand::u64(..5))).await;
        let mut transaction = Transaction::begin(&event, &pool).await?;
        let effect = effect(event.id().unwrap(), uri.path());
        let insert = format!("INSERT INTO effects VALUES ('{effect}')");
        sqlx::raw_sql(AssertSqlSafe(insert)).execute(&mut *transaction).await?;
        match fastrand::u8(..25) {
            0 => Ok(StatusCode::INTERNAL_SERVER_ERROR),
            1 => std::panic::resume_unwind(Box::new(())),
            // It forgets to commit.
            2 => Ok(StatusCode::OK),
            3 => transaction.commit().await.map(|()| StatusCode::INTERNAL_SERVER_ERROR),
            _ => transaction.commit().await.map(|()| StatusCode::OK),
        }
    };
    let layer = match mode {
        Mode::Inline => builder().store("ledger", store),
        Mode::Inbox => builder().inbox("ledger", store),
        Mode::Ordered => builder().inbox("ledger", store).order_by(Field::json("key")),
    };
    (post(handler), layer.build().unwrap())
}

async fn append_to_file(event: Verified, uri: Uri) -> StatusCode {
    sleep(Duration::from_millis(fastrand::u64(..5))).await;
    match fastrand::u8(..12) {
        0 => StatusCode::INTERNAL_SERVER_ERROR,
        1 => std::panic::resume_unwind(Box::new(())),
        _ => {
            let mut file =
                OpenOptions::new().append(true).create(true).open(var("EFFECTS").unwrap()).unwrap();
            file.write_all((effect(event.id().unwrap(), uri.path()) + "\n").as_bytes()).unwrap();
            StatusCode::OK
        }
    }
}
