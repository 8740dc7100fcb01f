//! No secret or password reaches a log, an error, `Debug` output, a metric, a reply, the command's
//! output or a store. One test, alone in its process, since it sets the subscriber and the recorder.

mod command;
mod evidence;
mod outbox;
mod search;
mod senders;
#[path = "../servers/mod.rs"]
mod servers;
mod stores;

use metrics_exporter_prometheus::PrometheusBuilder;
use tower_webhook::{scheme, testing};

use crate::{evidence::*, search::Search};

/// Secrets beside the test kit's and the servers' own.
const WRONG_SECRET: &str = "whsec_cTdaazJ2WHA5TG00UnQ4V2IxTmM2SGQz";
const UNUSABLE_SECRET: &str = "whsec_!Jx5Qw8Er2Ty6Ui9Op3!";
const VERIFY_TOKEN: &str = "Vt4Kq9Zr2Mx7Bn5Lc8Wd";
const WRONG_PASSWORD: &str = "Pw3Gh8Sj1Fy6Ka9De4Ru";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_secret_or_password_is_in_anything_that_comes_out() {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::NEW)
        .with_writer(|| Source::Logs)
        .init();
    let metrics = PrometheusBuilder::new().install_recorder().unwrap();
    let (postgres, redis) = (servers::Postgres::start(&[]), servers::Redis::start(""));

    senders::every_preset().await;
    senders::the_handshake_with_a_token().await;
    senders::tenants().await;
    senders::mistakes_in_secrets();
    stores::memory().await;
    stores::redis(&redis).await;
    stores::postgres(&postgres).await;
    stores::sqlite().await;
    command::with_secrets();
    command::with_stores(&[postgres.url(), redis.url()]);
    command::listening(&postgres.url());
    command::sending(&postgres.url());
    Source::Metrics.keep(metrics.render());

    let others = [WRONG_SECRET, UNUSABLE_SECRET, VERIFY_TOKEN, WRONG_PASSWORD, servers::PASSWORD];
    let outbox_secrets = outbox::secrets();
    let others = others.into_iter().chain(outbox_secrets.iter().map(String::as_str));
    let search = Search::new(
        others.chain(scheme::all().map(|scheme| -> &str { testing::signing_secret(&scheme) })),
    );
    // Each source must hold what is no secret, or nothing was captured.
    let landmarks: [(_, &[_]); 6] = [
        (Source::Logs, &["sqlx::query", "outcome=Refused", "outcome=Queued", "webhook_delivery"]),
        (
            Source::Values,
            &["DeadLetter", "Diagnosis", "key is wrong", "password authentication failed"],
        ),
        (Source::Replies, &["the webhook signature does not match", "a-challenge"]),
        (Source::Metrics, &["outcome=\"LookupFailed\"", "webhook_outbox_attempts_total"]),
        (
            Source::Stored,
            &["in-redis", "in-postgres", "in-sqlite", "x-outbox-token", "idempotency-key"],
        ),
        (Source::Command, &["listening on", "idempotency-key", "does not match", "x-outbox-token"]),
    ];
    let mut leaks = Vec::new();
    for (source, landmarks) in landmarks {
        let kept = source.take();
        println!("{source:?}: {} bytes", kept.len());
        for landmark in landmarks {
            assert!(
                String::from_utf8_lossy(&kept).contains(landmark),
                "no {landmark} in {source:?}"
            );
        }
        leaks.extend(search.find(&kept).map(|context| format!("in {source:?}: {context}")));
    }
    assert!(leaks.is_empty(), "{leaks:#?}");

    tracing::trace!(canary = WRONG_SECRET);
    assert!(search.find(&Source::Logs.take()).is_some(), "the canary was not found");
}
