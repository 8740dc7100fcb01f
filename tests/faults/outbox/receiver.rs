//! The receiver: an ordered inbox whose handler sometimes fails, and whose answers are slow or wrong.

use std::time::Duration;

use axum::{
    Router,
    extract::Request,
    middleware::{Next, from_fn},
    routing::post,
};
use http::StatusCode;
use tokio::{net::TcpListener, time::sleep};
use tower_webhook::{
    Transaction, TransactionError, Verified, WebhookLayer,
    scheme::{self, Field},
    sqlx::{self, AssertSqlSafe, Executor},
    store::{SqlDatabase, SqlStore},
};

use crate::replica::SECRET;

pub(super) async fn serve<DB: SqlDatabase>(store: SqlStore<DB>, port: u16)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let pool = store.pool().clone();
    let handler = async move |event: Verified| -> Result<StatusCode, TransactionError> {
        let mut transaction = Transaction::begin(&event, &pool).await?;
        let insert = format!("INSERT INTO effects (id) VALUES ('{}')", event.id().unwrap());
        sqlx::raw_sql(AssertSqlSafe(insert)).execute(&mut *transaction).await?;
        match fastrand::u8(..25) {
            0 => Ok(StatusCode::INTERNAL_SERVER_ERROR),
            _ => transaction.commit().await.map(|()| StatusCode::OK),
        }
    };
    let layer = WebhookLayer::builder(scheme::standard())
        .secret(SECRET)
        .handler_timeout(Duration::from_secs(1))
        .store_timeout(Duration::from_secs(1))
        .inbox("orders", store)
        .order_by(Field::json("key"))
        .build()
        .unwrap();
    let app = Router::new().route("/", post(handler).route_layer(layer.clone()));
    layer.workers(app.clone()).unwrap().retries([Duration::from_millis(20); 100]).start().unwrap();
    let app = app.layer(from_fn(spoil_answers));
    axum::serve(TcpListener::bind(("127.0.0.1", port)).await.unwrap(), app).await.unwrap();
}

/// Holds each answer back, so that kills fall between storing and answering, and loses one in fifty.
async fn spoil_answers(request: Request, next: Next) -> StatusCode {
    let status = next.run(request).await.status();
    sleep(Duration::from_millis(fastrand::u64(..10))).await;
    if fastrand::u8(..50) == 0 { StatusCode::BAD_GATEWAY } else { status }
}
