//! The `metrics` feature. Each test has a recorder and a thread of its own.

use std::{convert::Infallible, sync::LazyLock, time::Duration};

use axum::{Router, routing::post};
use http::{Request, StatusCode};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle, PrometheusRecorder};
use tower::ServiceExt;
use tower_webhook::{
    RequestBody, Secret, Tenant, Tenants, Verified, WebhookBuilder, WebhookLayer,
    outbox::{EndpointConfig, Message, Outbox},
    scheme,
    store::{MemoryStore, SqliteStore},
    testing::{self, Delivery, FakeClock, FaultyStore},
};

const SENDERS_TEXT: &str = "zzz";

fn recording(test: impl AsyncFnOnce(&PrometheusHandle)) {
    let recorder = PrometheusBuilder::new().build_recorder();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    metrics::with_local_recorder(&recorder, || runtime.block_on(test(&recorder.handle())));
    let page = recorder.handle().render();
    assert!(!page.contains(SENDERS_TEXT) && !page.contains("whsec"), "{page}");
}

fn value(page: &PrometheusHandle, series: &str) -> Option<f64> {
    page.render().lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
}

#[track_caller]
fn shows(page: &PrometheusHandle, expected: &[(&str, f64)]) {
    for (series, number) in expected {
        assert_eq!(value(page, series), Some(*number), "{series} in\n{}", page.render());
    }
}

fn app(builder: WebhookBuilder) -> (Router, WebhookLayer) {
    let handler = async |event: Verified| {
        if event.id() == Some("zzz_bad") { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
    };
    let layer = builder.build().unwrap();
    (Router::new().route("/{any}", post(handler).route_layer(layer.clone())), layer)
}

fn event(id: &str) -> Delivery {
    Delivery::new(scheme::standard()).to("/zzz").id(format!("zzz_{id}")).event_type(SENDERS_TEXT)
}

async fn send(app: &Router, request: Result<Request<RequestBody>, testing::DeliveryError>) {
    app.clone().oneshot(request.unwrap()).await.unwrap();
}

#[test]
fn outcomes_latencies_skew_and_secrets() {
    recording(async |page| {
        let (ours, theirs) = (FakeClock::at(1_800_000_007), FakeClock::at(1_800_000_000));
        let secrets = [
            Secret::new("whsec_bmV3"),
            Secret::new(testing::secret(&scheme::standard())).label("old"),
        ];
        let (app, _) = app(WebhookLayer::builder(scheme::standard())
            .secrets(secrets)
            .clock(ours)
            .store("shop", FaultyStore::new()));
        let event = |id| event(id).clock(theirs.clone());
        for request in [
            event("a").signed(),
            event("a").signed(),
            event("bad").signed(),
            event("b").tampered(),
            event("b").stale(),
            event("b").secret("whsec_bmV3").signed(),
        ] {
            send(&app, request).await;
        }
        shows(
            page,
            &[
                (r#"webhook_requests_total{endpoint="shop",outcome="Handled",reason=""}"#, 2.0),
                (r#"webhook_requests_total{endpoint="shop",outcome="Duplicate",reason=""}"#, 1.0),
                (
                    r#"webhook_requests_total{endpoint="shop",outcome="HandlerFailed",reason=""}"#,
                    1.0,
                ),
                (
                    r#"webhook_requests_total{endpoint="shop",outcome="Refused",reason="SignatureMismatch"}"#,
                    1.0,
                ),
                (
                    r#"webhook_requests_total{endpoint="shop",outcome="Refused",reason="Stale"}"#,
                    1.0,
                ),
                (
                    r#"webhook_request_duration_seconds_count{endpoint="shop",outcome="Refused"}"#,
                    2.0,
                ),
                (r#"webhook_handler_duration_seconds_count{endpoint="shop"}"#, 3.0),
                (r#"webhook_store_duration_seconds_count{endpoint="shop",call="claim"}"#, 4.0),
                (r#"webhook_secret_matches_total{endpoint="shop",secret="old"}"#, 3.0),
                (r#"webhook_secret_matches_total{endpoint="shop",secret="0"}"#, 1.0),
                ("webhook_up", 1.0),
                (r#"webhook_clock_skew_seconds_sum{endpoint="shop"}"#, 4.0 * 7.0),
            ],
        );
        assert!(
            value(page, r#"webhook_handler_duration_seconds_sum{endpoint="shop"}"#) > Some(0.0)
        );
    });
}

#[test]
fn tenants_add_no_series_and_early_evictions_are_counted() {
    recording(async |page| {
        let lookup = async |name: String| {
            let secret = Secret::new(testing::secret(&scheme::standard())).label(&name);
            Ok::<_, Infallible>(Some(Tenant::new(name, [secret])))
        };
        let store = MemoryStore::with_capacity(2);
        let (app, _) = app(WebhookLayer::builder(scheme::standard())
            .tenants(Tenants::by_path("any", lookup))
            .store("shop", store.clone()));
        for id in ["a", "b", "c", "d", "e"] {
            send(&app, event(id).signed()).await;
        }
        assert_eq!(store.forgotten_early(), 3);
        shows(
            page,
            &[
                ("webhook_early_evictions_total", 3.0),
                (r#"webhook_secret_matches_total{endpoint="shop",secret="0"}"#, 5.0),
            ],
        );
    });
}

#[test]
fn the_inboxs_depth_age_and_attempts() {
    recording(async |page| {
        let folder = tempfile::tempdir().unwrap();
        let store = SqliteStore::connect(&format!("sqlite:{}/inbox.db", folder.path().display()))
            .await
            .unwrap();
        let inbox = || testing::builder(scheme::standard()).inbox("shop", store.clone());
        let (app, layer) = app(inbox());
        send(&app, event("a").signed()).await;
        send(&app, event("bad").signed()).await;
        layer
            .workers(app.clone())
            .unwrap()
            .retries([Duration::ZERO])
            .run_until_idle()
            .await
            .unwrap();
        send(&app, event("waiting").signed()).await;
        let age = "UPDATE tower_webhook_inbox SET received_at = received_at - 3600000";
        tower_webhook::sqlx::query(age).execute(store.pool()).await.unwrap();

        // A new layer looks at once, with or without workers.
        let _layer = inbox().build().unwrap();
        let has_looked = async {
            while value(page, r#"webhook_inbox_oldest_waiting_seconds{endpoint="shop"}"#)
                < Some(3600.0)
            {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), has_looked).await.unwrap();
        shows(
            page,
            &[
                (r#"webhook_requests_total{endpoint="shop",outcome="Queued",reason=""}"#, 3.0),
                (r#"webhook_inbox_attempts_total{endpoint="shop",outcome="succeeded"}"#, 1.0),
                (r#"webhook_inbox_attempts_total{endpoint="shop",outcome="failed"}"#, 2.0),
                (r#"webhook_inbox_dead_letters_total{endpoint="shop"}"#, 1.0),
                (r#"webhook_inbox_events{endpoint="shop",state="pending"}"#, 1.0),
                (r#"webhook_inbox_events{endpoint="shop",state="dead"}"#, 1.0),
            ],
        );
    });
}

#[test]
fn the_outboxs_depth_age_and_attempts() {
    recording(async |page| {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/zzz", listener.local_addr().unwrap());
        let answer = async |status: String| status.parse::<StatusCode>().unwrap();
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        let folder = tempfile::tempdir().unwrap();
        let store = format!("sqlite:{}/outbox.db", folder.path().display());
        let store = SqliteStore::connect(&store).await.unwrap();
        let outbox = Outbox::builder(&store, testing::secret(&scheme::standard()));
        let outbox = outbox.allow_http().allow_network("127.0.0.1").retries([Duration::ZERO]);
        let outbox = outbox.build().unwrap();
        let tenant = outbox.tenant(SENDERS_TEXT);
        let id = tenant.add(EndpointConfig::new(url)).await.unwrap().endpoint.id;
        for status in ["200", "400"] {
            tenant.publish(Message::exact(SENDERS_TEXT, status)).await.unwrap();
        }
        outbox.workers().run_until_idle().await.unwrap();
        tenant.endpoint(&id).pause().await.unwrap();
        tenant.publish(Message::exact(SENDERS_TEXT, "200")).await.unwrap();
        let age = "UPDATE tower_webhook_inbox SET received_at = received_at - 3600000";
        tower_webhook::sqlx::query(age).execute(store.pool()).await.unwrap();

        outbox.workers().start().unwrap();
        let has_looked = async {
            while value(page, "webhook_outbox_oldest_waiting_seconds") < Some(3600.0) {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), has_looked).await.unwrap();
        shows(
            page,
            &[
                (r#"webhook_outbox_attempts_total{outcome="succeeded"}"#, 1.0),
                (r#"webhook_outbox_attempts_total{outcome="failed"}"#, 2.0),
                ("webhook_outbox_attempt_duration_seconds_count", 3.0),
                ("webhook_outbox_dead_letters_total", 1.0),
                (r#"webhook_outbox_deliveries{state="pending"}"#, 1.0),
                (r#"webhook_outbox_deliveries{state="dead"}"#, 1.0),
            ],
        );
        assert!(!page.render().contains("webhook_inbox") && !page.render().contains("ep_"));
    });
}

/// Passes on to the recorder that its function gives, unless that gives none for the metric.
struct Filter<F>(F);

impl<'a, F: Fn(&Key) -> Option<&'a PrometheusRecorder>> Recorder for Filter<F> {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        self.0(key).map_or_else(Counter::noop, |inner| inner.register_counter(key, metadata))
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        self.0(key).map_or_else(Gauge::noop, |inner| inner.register_gauge(key, metadata))
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        self.0(key).map_or_else(Histogram::noop, |inner| inner.register_histogram(key, metadata))
    }
}

fn one_request_is_counted(recorder: &dyn Recorder, page: &PrometheusHandle) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (app, _) = app(testing::builder(scheme::standard()).store("shop", MemoryStore::new()));
    metrics::with_local_recorder(recorder, || runtime.block_on(send(&app, event("a").signed())));
    shows(
        page,
        &[
            (r#"webhook_requests_total{endpoint="shop",outcome="Handled",reason=""}"#, 1.0),
            (r#"webhook_handler_duration_seconds_count{endpoint="shop"}"#, 1.0),
        ],
    );
}

#[test]
fn a_filter_on_one_metric_leaves_the_others_on() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let filter = Filter(|key: &Key| (key.name() != "webhook_up").then_some(&recorder));
    one_request_is_counted(&filter, &recorder.handle());
    assert_eq!(value(&recorder.handle(), "webhook_up"), None);
}

#[test]
fn a_recorder_with_no_fields_is_noticed() {
    static RECORDER: LazyLock<PrometheusRecorder> =
        LazyLock::new(|| PrometheusBuilder::new().build_recorder());
    let stateless = Filter(|_: &Key| Some(&*RECORDER));
    assert_eq!(size_of_val(&stateless), 0);
    one_request_is_counted(&stateless, &RECORDER.handle());
}
