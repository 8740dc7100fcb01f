//! A healthy endpoint beside a dead one for which 1,000,000 deliveries are due, and beside none.

use tower_webhook::{
    outbox::{EndpointConfig, Message},
    sqlx::{self, AssertSqlSafe, Executor},
    store::{PostgresStore, SqlDatabase, SqlStore, SqliteStore},
};

use super::{
    sender::{Call, Sender, Turn, on_postgres, on_sqlite, outbox, runtime},
    traffic::{EVENT_TYPE, Receiver},
};
use crate::{
    memory,
    report::{Goal, Report},
    timing::Times,
};

const WAITING: usize = 1_000_000;
const ROUNDS: usize = 3;

pub(super) fn postgres(report: &mut Report) {
    runtime().block_on(async {
        compare(report, [on_postgres().await, on_postgres().await], "CHECKPOINT").await
    });
}

pub(super) fn sqlite(report: &mut Report) {
    let settle = "PRAGMA wal_checkpoint(TRUNCATE)";
    runtime()
        .block_on(async { compare(report, [on_sqlite().await, on_sqlite().await], settle).await });
}

fn turn(call: Call) -> Turn {
    let messages = match call {
        Call::Publish => 10_000,
        Call::PublishIn => 3000,
    };
    Turn::all_arriving(call, messages, |_| "healthy".into())
}

async fn compare<DB: SqlDatabase>(report: &mut Report, senders: [Sender<DB>; 2], settle: &str)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let receiver = &Receiver::start();
    for sender in &senders {
        for (tenant, path) in [("healthy", "/"), ("dead", "/dead")] {
            let config = EndpointConfig::new(receiver.url(&format!("{tenant}.example"), path));
            outbox(&sender.store).tenant(tenant).add(config).await.unwrap();
        }
    }
    fill(&senders[0], settle).await;

    for call in Call::ALL {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (sender, times) in senders.iter().zip(&mut times) {
                times.push(turn(call).time(&sender.store, receiver).await);
            }
        }
        let [large, none] = times.map(Times::from_iter);
        let row = call.row::<DB>("1,000,000 waiting for a dead endpoint / none");
        report.add(&row, &large, &none, Goal::Cost(Some(1.3)));
    }
    let [large, none] =
        senders.each_ref().map(|sender| memory::in_child("outbox", &sender.url) / 1e6);
    let row = Call::Publish.row::<DB>("peak MB, 1,000,000 waiting / none");
    report.add_figures(&row, large, none, Goal::Cost(Some(1.3)));
}

/// Copies one real message and its delivery, a millisecond apart. The body is small, since few are read.
async fn fill<DB: SqlDatabase>(sender: &Sender<DB>, settle: &str)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let dead = outbox(&sender.store).tenant("dead");
    dead.publish(Message::exact(EVENT_TYPE, "{}").id("first")).await.unwrap();
    let numbers = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {WAITING})"
    );
    let (id, age) = (format!("'msg_{:025}' || ({WAITING} + n)", 0), format!("({WAITING} - n)"));
    let copies = format!(
        "{numbers} INSERT INTO tower_webhook_messages (key, tenant, event_type, content_type, published_at, expires_at, sweep_at, body)
         SELECT replace(key, 'first', {id}), tenant, event_type, content_type, published_at - {age}, expires_at, sweep_at, body
         FROM numbers, (SELECT * FROM tower_webhook_messages LIMIT 1) AS first;
         {numbers} INSERT INTO tower_webhook_inbox (key, endpoint, event_type, type_action, sender_id, received_at, retention, due_at)
         SELECT replace(key, 'first', {id}), endpoint, event_type, type_action, replace(sender_id, 'first', {id}),
             received_at - {age}, retention, due_at - {age}
         FROM numbers, (SELECT * FROM tower_webhook_inbox LIMIT 1) AS first"
    );
    for sql in [copies, settle.into()] {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(sender.store.pool()).await.unwrap();
    }
}

/// Delivers 10,000 messages, to a receiver of its own.
pub(crate) fn probe(url: &str) {
    async fn deliver<DB: SqlDatabase>(store: SqlStore<DB>) {
        let (receiver, outbox) = (Receiver::start(), outbox(&store));
        for (tenant, path) in [("healthy", "/"), ("dead", "/dead")] {
            let url = receiver.url(&format!("{tenant}.example"), path);
            let endpoint = outbox.tenant(tenant).endpoints().await.unwrap().remove(0);
            outbox.endpoint(&endpoint.id).update(move |config| config.url(&url)).await.unwrap();
        }
        turn(Call::Publish).time(&store, &receiver).await;
    }
    let runtime = runtime();
    memory::report_growth(|| {
        runtime.block_on(async {
            match url.starts_with("postgres") {
                true => deliver(PostgresStore::connect(url).await.unwrap()).await,
                false => deliver(SqliteStore::connect(url).await.unwrap()).await,
            }
        })
    });
}
