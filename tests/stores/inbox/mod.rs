//! The inbox, on both databases.

/// Makes a test for each database out of each `async fn check<DB>(SqlStore<DB>)`.
macro_rules! on_both {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                let (_folder, url) = crate::sqlite::file();
                super::$check(tower_webhook::store::SqliteStore::connect(&url).await.unwrap()).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn postgres() {
                let server = crate::servers::Postgres::start(&[]);
                super::$check(crate::postgres::open(&server).await).await;
            }
        }
    )*};
}

mod backlog_plans;
mod dropped;
mod edges;
mod lending;
mod middleware;
mod moves;
mod once;
mod operating;
mod ordering;
mod ordering_races;
mod outages;
mod postgres_overload;
mod postgres_plans;
mod postgres_set_up;
mod readiness;
mod receiving;
mod released;
mod tenants;
mod working;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    response::{IntoResponse, Response},
    routing::post,
};
use http::Request;
use tower::ServiceExt;
use tower_webhook::{
    Key, Outcome, OutcomeKind, Signer, Verified, WebhookBuilder, WebhookLayer,
    inbox::{AttemptOutcome, DeadLetter, Details, Inbox, Workers},
    scheme::{self, Scheme},
    store::SqlStore,
};

use crate::sql::{Sql, run};

const SECRET: &str = "whsec_dGhlIHNlY3JldCBvZiB0aGVzZSB0ZXN0cw==";
const QUEUED: (u16, OutcomeKind) = (200, OutcomeKind::Queued);
const DUPLICATE: (u16, OutcomeKind) = (200, OutcomeKind::Duplicate);
const HANDLED: (u16, OutcomeKind) = (200, OutcomeKind::Handled);
const AT_ONCE: Duration = Duration::ZERO;

/// An endpoint at `/hook` that notes its handler's runs and its dead letters.
#[derive(Clone)]
struct Shop {
    layer: WebhookLayer,
    app: Router,
    runs: Arc<Mutex<Vec<Verified>>>,
    dead: Arc<Mutex<Vec<DeadLetter>>>,
}

fn builder(scheme: Scheme) -> WebhookBuilder {
    WebhookLayer::builder(scheme).secret(SECRET)
}

fn inbox_on<DB: Sql>(store: &SqlStore<DB>) -> WebhookBuilder {
    builder(scheme::standard()).inbox("shop", store.clone())
}

fn signed(scheme: Scheme, mut request: Request<String>) -> Request<String> {
    Signer::new(scheme, [SECRET]).unwrap().sign(&mut request).unwrap();
    request
}

fn event(id: &str, body: impl Into<String>) -> Request<String> {
    signed(
        scheme::standard(),
        Request::post("/hook").header("webhook-id", id).body(body.into()).unwrap(),
    )
}

fn key(id: &str) -> Key {
    format!("shop::/hook:{id}").parse().unwrap()
}

async fn send(app: &Router, request: Request<impl Into<Body>>) -> (u16, OutcomeKind) {
    let reply = app.clone().oneshot(request.map(Into::into)).await.unwrap();
    (reply.status().as_u16(), reply.extensions().get::<Outcome>().unwrap().kind())
}

/// As if every delay and lease had run out.
async fn let_time_pass<DB: Sql>(store: &SqlStore<DB>) {
    let lapse = format!(
        "UPDATE tower_webhook_events SET expires_at = {} WHERE token IS NOT NULL",
        DB::PAST
    );
    run(store.pool(), &lapse).await;
    run(
        store.pool(),
        "UPDATE tower_webhook_inbox SET due_at = 1 WHERE state IN ('pending', 'running')",
    )
    .await;
}

impl Shop {
    fn new<F>(
        builder: WebhookBuilder,
        handler: impl Fn(Verified) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output: IntoResponse> + Send,
    {
        let (layer, runs) = (builder.build().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let noted = runs.clone();
        let handler = async move |event: Verified| -> Response {
            noted.lock().unwrap().push(event.clone());
            handler(event).await.into_response()
        };
        let app = Router::new().route("/hook", post(handler).route_layer(layer.clone()));
        Self { layer, app, runs, dead: Arc::default() }
    }

    fn succeeding(builder: WebhookBuilder) -> Self {
        Self::new(builder, async |_| ())
    }

    async fn deliver(&self, id: &str) -> (u16, OutcomeKind) {
        send(&self.app, event(id, "{}")).await
    }

    fn workers(&self) -> Workers {
        let dead = self.dead.clone();
        let workers = self.layer.workers(self.app.clone()).unwrap();
        workers.on_dead(move |letter| {
            dead.lock().unwrap().push(letter);
            async {}
        })
    }

    fn workers_of_another_process<DB: Sql>(&self, store: &SqlStore<DB>) -> Workers {
        inbox_on(store).build().unwrap().workers(self.app.clone()).unwrap()
    }

    async fn work(&self) {
        self.workers().run_until_idle().await.unwrap();
    }

    fn inbox(&self) -> &Inbox {
        self.layer.inbox().unwrap()
    }

    async fn get(&self, id: &str) -> Details {
        self.inbox().get(&key(id)).await.unwrap().unwrap()
    }

    async fn outcomes(&self, id: &str) -> Vec<AttemptOutcome> {
        self.get(id).await.attempts.iter().map(|attempt| attempt.outcome).collect()
    }

    fn runs(&self) -> usize {
        self.runs.lock().unwrap().len()
    }

    fn dead(&self) -> Vec<DeadLetter> {
        self.dead.lock().unwrap().clone()
    }
}
