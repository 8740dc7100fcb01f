//! A runtime that stops under running work causes one warning.

use std::pin::pin;

use axum::routing::post;
use futures_util::poll;
use tokio::runtime::Builder;
use tower_webhook::{
    store::{MemoryStore, Store},
    testing::{Call, Fault, FaultyStore, Gate},
};

use super::*;

/// Runs a `main` to its end on each kind of runtime, and checks how often the endpoint warned.
fn expect_warnings<T>(count: usize, name: &str, main: impl AsyncFn(&str) -> T) {
    for (kind, mut runtime) in
        [Builder::new_current_thread(), Builder::new_multi_thread()].into_iter().enumerate()
    {
        let endpoint = format!("{name}-{kind}");
        // What `main` gives back outlives the runtime, as a layer in a static would.
        let _kept = runtime.enable_all().build().unwrap().block_on(main(&endpoint));
        let field = format!("endpoint={endpoint:?}");
        assert_eq!(logged(&["WARN", &field, "await `shutdown`"]).len(), count, "{endpoint}");
        assert_eq!(logged(&["ERROR", &field]), [""; 0]);
    }
}

fn inline(endpoint: &str, store: impl Store) -> WebhookLayer {
    builder().secret(SECRET).store(endpoint, store).build().unwrap()
}

fn app(layer: &WebhookLayer, gate: &Gate) -> Router {
    let gate = gate.clone();
    Router::new().route("/hook", post(async move || gate.pass().await).route_layer(layer.clone()))
}

fn open() -> Gate {
    let gate = Gate::default();
    gate.open();
    gate
}

/// Sends an event, and returns once its handler is running.
async fn begin(layer: &WebhookLayer, event: Delivery) {
    let gate = Gate::default();
    tokio::spawn(send(app(layer, &gate), event));
    gate.reached().await;
}

#[test]
fn running_handlers_cause_one_warning() {
    expect_warnings(1, "handlers", async |endpoint| {
        let layer = inline(endpoint, MemoryStore::new());
        begin(&layer, event("a")).await;
        begin(&layer, event("b")).await;
        layer
    });
}

#[test]
fn a_success_that_is_not_recorded_causes_the_warning_unless_a_shutdown_records_it() {
    let unrecorded = async |endpoint: &str| {
        let store = FaultyStore::new();
        store.fail(Call::Complete, Fault::Refuse);
        let layer = inline(endpoint, store.clone());
        assert_eq!(send(app(&layer, &open()), event("a")).await.status(), 200);
        (layer, store)
    };
    expect_warnings(1, "unrecorded", unrecorded);
    expect_warnings(0, "recorded", async |endpoint| {
        let (layer, store) = unrecorded(endpoint).await;
        store.heal();
        layer.shutdown().await.unwrap();
    });
}

#[test]
fn a_running_attempt_causes_the_warning_even_if_a_shutdown_has_begun() {
    expect_warnings(1, "attempt", async |endpoint| {
        let ((folder, layer), gate) = (inbox(endpoint).await, Gate::default());
        layer.workers(app(&layer, &gate)).unwrap().start().unwrap();
        send(app(&layer, &gate), event("a")).await;
        gate.reached().await;
        assert!(poll!(pin!(layer.shutdown())).is_pending());
        folder
    });
}

#[test]
fn an_attempt_and_an_inline_handler_share_the_warning() {
    expect_warnings(1, "both", async |endpoint| {
        let scheme = scheme::standard().reply_matters_with([scheme::Field::json("question")]);
        let (folder, store) = sqlite().await;
        let _subscribed = builder();
        let layer = WebhookLayer::builder(scheme).secret(SECRET).inbox(endpoint, store);
        let (layer, gate) = (layer.build().unwrap(), Gate::default());
        layer.workers(app(&layer, &gate)).unwrap().start().unwrap();
        send(app(&layer, &gate), event("stored")).await;
        gate.reached().await;
        begin(&layer, event("inline").body(r#"{"question":"why"}"#)).await;
        folder
    });
}

#[test]
fn there_is_no_warning_if_nothing_is_running() {
    expect_warnings(0, "answered", async |endpoint| {
        let layer = inline(endpoint, MemoryStore::new());
        assert_eq!(send(app(&layer, &open()), event("a")).await.status(), 200);
        let panicking = post(async || -> () { std::panic::resume_unwind(Box::new(())) });
        let app = Router::new().route("/hook", panicking.route_layer(layer));
        assert!(tokio::spawn(send(app, event("b"))).await.unwrap_err().is_panic());
    });
    expect_warnings(0, "idle", async |endpoint| {
        let (folder, layer) = inbox(endpoint).await;
        layer.workers(app(&layer, &open())).unwrap().start().unwrap();
        assert!(layer.readiness().await.is_ready());
        folder
    });
}

#[test]
fn there_is_no_warning_if_the_sender_hangs_up_and_a_shutdown_waits() {
    expect_warnings(0, "finished", async |endpoint| {
        let (layer, gate) = (inline(endpoint, MemoryStore::new()), Gate::default());
        let sender = tokio::spawn(send(app(&layer, &gate), event("a")));
        gate.reached().await;
        sender.abort();
        assert!(sender.await.unwrap_err().is_cancelled());
        gate.open();
        layer.shutdown().await.unwrap();
    });
}
