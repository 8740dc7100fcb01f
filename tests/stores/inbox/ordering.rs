//! Events with one ordering key run one at a time, in the order in which they were accepted.

use axum::middleware::{Next, from_fn};
use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tower_webhook::{
    inbox::{Change, Filter, Permanent, State},
    scheme::Field,
};

use super::*;
use crate::every_store::{HOUR, eventually};

on_both!(
    a_batch_keeps_the_order_of_arrival,
    a_running_head_holds_only_its_own_key,
    a_retrying_head_holds_its_key,
    a_dead_head_halts_its_key_until_an_operator_acts,
    workers_can_go_on_after_a_dead_head,
    a_finished_event_that_is_replayed_joins_the_tail,
    a_head_that_succeeded_inline_frees_its_key,
    a_late_success_lets_no_successor_overlap_or_skip_ahead,
    discarding_a_key_by_filter_runs_none_of_it,
    a_duplicate_in_front_of_a_batch_leaves_no_key_asleep,
    a_replay_wakes_a_key_whose_head_was_deleted_by_hand,
    one_key_spans_the_routes_of_a_nested_router_behind_middleware,
);

pub(super) fn ordered<DB: Sql>(store: &SqlStore<DB>) -> WebhookBuilder {
    inbox_on(store).order_by(Field::json("customer"))
}

/// Its handler gives up on an id that ends in `-bad` and fails one that ends in `-flaky`, the first time.
fn picky(builder: WebhookBuilder) -> Shop {
    Shop::new(builder, async |event| match event.id().unwrap().rsplit('-').next() {
        Some("bad") if event.attempt() == Some(1) => Permanent("no").into_response(),
        Some("flaky") if event.attempt() == Some(1) => {
            http::StatusCode::BAD_GATEWAY.into_response()
        }
        _ => ().into_response(),
    })
}

impl Shop {
    /// Sends an event whose customer is the first letter of its id.
    pub(super) async fn deliver_ordered(&self, id: &str) -> (u16, OutcomeKind) {
        send(&self.app, event(id, format!(r#"{{"customer":"{}"}}"#, &id[..1]))).await
    }

    pub(super) async fn accept(&self, ids: &[&str]) {
        for id in ids {
            assert_eq!(self.deliver_ordered(id).await, QUEUED);
        }
    }

    /// The ids of the runs that start with `prefix`, in order.
    pub(super) fn ran(&self, prefix: &str) -> Vec<String> {
        let runs = self.runs.lock().unwrap();
        let ids = runs.iter().map(|run| run.id().unwrap().to_owned());
        ids.filter(|id| id.starts_with(prefix)).collect()
    }

    pub(super) async fn state(&self, id: &str) -> State {
        self.get(id).await.entry.state
    }
}

async fn a_batch_keeps_the_order_of_arrival<DB: Sql>(store: SqlStore<DB>) {
    let shop = Shop::new(ordered(&store), |_| tokio::task::yield_now());
    // They are written together, and their ids sort the other way round.
    let ids = Vec::from_iter((0..300).map(|n| format!("{}{}", ["a", "b", "c"][n % 3], 999 - n)));
    let sent = ids.iter().map(|id| tokio::task::unconstrained(shop.deliver_ordered(id)));
    assert_eq!(join_all(sent).await, [QUEUED; 300]);
    let counts = shop.inbox().counts().await.unwrap();
    assert_eq!((counts.pending, counts.blocked), (3, 297));
    let listed = shop.inbox().list(&Filter::new().limit(300)).await.unwrap().entries;
    assert!(listed.iter().rev().map(|entry| entry.id.as_ref().unwrap()).eq(&ids));

    let others = shop.workers_of_another_process(&store).run_until_idle();
    let (ours, theirs) = tokio::join!(shop.workers().run_until_idle(), others);
    assert_eq!(ours.unwrap().succeeded + theirs.unwrap().succeeded, 300);
    for customer in ["a", "b", "c"] {
        assert!(shop.ran(customer).iter().eq(ids.iter().filter(|id| id.starts_with(customer))));
    }
}

async fn a_running_head_holds_only_its_own_key<DB: Sql>(store: SqlStore<DB>) {
    let gate = Arc::new(Semaphore::new(0));
    let waits = gate.clone();
    let shop = Shop::new(ordered(&store), move |event| {
        let gate = waits.clone();
        async move {
            if event.id() == Some("a1") {
                gate.acquire().await.unwrap().forget();
            }
        }
    });
    shop.workers().poll_interval(HOUR).start().unwrap();
    shop.accept(&["a1", "a2", "b1", "b2"]).await;
    assert_eq!(shop.deliver("keyless").await, QUEUED);
    eventually("the others are done", async || shop.inbox().counts().await.unwrap().done == 3)
        .await;

    let waiting = shop.get("a2").await;
    assert_eq!((waiting.entry.state, waiting.waits_for), (State::Blocked, Some(key("a1"))));
    assert_eq!((waiting.entry.ordering_key.as_deref(), waiting.entry.attempts), (Some("a"), 0));
    assert_eq!(shop.deliver_ordered("a2").await, DUPLICATE);
    assert_eq!(shop.inbox().replay(&key("a2")).await.unwrap(), Change::Blocked);
    assert_eq!(shop.inbox().skip(&key("a1")).await.unwrap(), Change::Running);
    assert_eq!(shop.ran("a"), ["a1"]);
    gate.add_permits(1);
    eventually("the next has run", async || shop.ran("a") == ["a1", "a2"]).await;
    shop.layer.shutdown().await.unwrap();
}

async fn a_retrying_head_holds_its_key<DB: Sql>(store: SqlStore<DB>) {
    let shop = picky(ordered(&store));
    shop.accept(&["a1-flaky", "a2", "b1"]).await;
    let summary = shop.workers().run_until_idle().await.unwrap();
    assert_eq!((summary.succeeded, summary.failed, summary.dead), (1, 1, 0));
    shop.accept(&["a3"]).await;
    shop.work().await;
    assert_eq!(shop.ran("a"), ["a1-flaky"]);
    let_time_pass(&store).await;
    shop.work().await;
    assert_eq!(shop.ran("a"), ["a1-flaky", "a1-flaky", "a2", "a3"]);
}

async fn a_dead_head_halts_its_key_until_an_operator_acts<DB: Sql>(store: SqlStore<DB>) {
    let shop = picky(ordered(&store));
    let inbox = shop.inbox();
    shop.accept(&["a1-bad", "a2", "b1-bad", "b2", "c1-bad", "c2"]).await;
    shop.deliver("keyless-bad").await;
    assert_eq!(shop.workers().run_until_idle().await.unwrap().dead, 4);
    shop.accept(&["b3"]).await;
    let halted = async || {
        let entries = inbox.list(&Filter::new().halted()).await.unwrap().entries;
        assert!(entries.iter().all(|entry| entry.halted));
        Vec::from_iter(entries.into_iter().map(|entry| entry.ordering_key.unwrap()))
    };
    assert_eq!((halted().await, shop.runs()), (["c", "b", "a"].map(String::from).into(), 4));

    assert_eq!(inbox.replay(&key("a1-bad")).await.unwrap(), Change::Made);
    assert_eq!(inbox.skip(&key("b1-bad")).await.unwrap(), Change::Made);
    assert_eq!(inbox.discard(&key("c1-bad")).await.unwrap(), Change::Made);
    assert_eq!((halted().await.len(), shop.state("b1-bad").await), (0, State::Dead));
    // What was skipped has given up its place.
    assert_eq!(inbox.replay(&key("b1-bad")).await.unwrap(), Change::Made);
    shop.work().await;
    assert_eq!(shop.ran("a"), ["a1-bad", "a1-bad", "a2"]);
    assert_eq!(shop.ran("b"), ["b1-bad", "b2", "b3", "b1-bad"]);
    assert_eq!(shop.ran("c"), ["c1-bad", "c2"]);
    assert_eq!(inbox.skip(&key("a2")).await.unwrap(), Change::AlreadyDone);
    assert_eq!(inbox.skip(&key("c1-bad")).await.unwrap(), Change::NotFound);
}

async fn workers_can_go_on_after_a_dead_head<DB: Sql>(store: SqlStore<DB>) {
    let shop = picky(ordered(&store));
    shop.accept(&["a3-bad", "a2-bad", "a1-bad", "a4"]).await;
    shop.workers().continue_after_dead().run_until_idle().await.unwrap();
    assert_eq!((shop.runs(), shop.dead().len()), (4, 3));
    assert!(shop.inbox().list(&Filter::new().halted()).await.unwrap().entries.is_empty());

    shop.accept(&["a5"]).await;
    assert_eq!(shop.inbox().replay_dead().await.unwrap(), 3);
    assert_eq!(shop.inbox().counts().await.unwrap().blocked, 3);
    shop.work().await;
    assert_eq!(shop.ran("a")[4..], ["a5", "a3-bad", "a2-bad", "a1-bad"]);
}

async fn a_finished_event_that_is_replayed_joins_the_tail<DB: Sql>(store: SqlStore<DB>) {
    let shop = Shop::succeeding(ordered(&store));
    shop.accept(&["a1", "b1"]).await;
    shop.work().await;
    shop.accept(&["a2", "a3"]).await;
    for id in ["a1", "b1"] {
        assert_eq!(shop.inbox().force_replay(&key(id)).await.unwrap(), Change::Made);
    }
    assert_eq!([shop.state("a1").await, shop.state("b1").await], [State::Blocked, State::Pending]);
    shop.accept(&["a4"]).await;
    shop.work().await;
    assert_eq!((shop.ran("a").join(" "), shop.ran("b").len()), ("a1 a2 a3 a1 a4".into(), 2));
}

async fn a_head_that_succeeded_inline_frees_its_key<DB: Sql>(store: SqlStore<DB>) {
    let shop = picky(ordered(&store));
    shop.accept(&["a1-bad", "a2", "b1-flaky", "b2", "c1-bad", "c2"]).await;
    shop.workers().retries([HOUR]).run_until_idle().await.unwrap();
    let inline = Shop::succeeding(builder(scheme::standard()).store("shop", store.clone()));
    for id in ["a1-bad", "b1-flaky"] {
        assert_eq!(inline.deliver_ordered(id).await, HANDLED);
    }
    shop.work().await;
    assert_eq!([shop.ran("a"), shop.ran("b")], [["a1-bad", "a2"], ["b1-flaky", "b2"]]);
    assert_eq!([shop.state("a1-bad").await, shop.state("c2").await], [State::Done, State::Blocked]);
}

async fn a_late_success_lets_no_successor_overlap_or_skip_ahead<DB: Sql>(store: SqlStore<DB>) {
    // Each attempt at the head waits for its own gate, and the second event for the third gate.
    let gates = Arc::new([(); 3].map(|()| Semaphore::new(0)));
    let waits = gates.clone();
    let shop = Shop::new(ordered(&store), move |event| {
        let gates = waits.clone();
        let gate = if event.id() == Some("a1") { event.attempt().unwrap() as usize - 1 } else { 2 };
        async move { gates[gate].acquire().await.unwrap().forget() }
    });
    shop.accept(&["a1", "a2", "a3"]).await;
    let frozen = tokio::spawn(shop.workers().concurrency(1).run_until_idle());
    eventually("the head runs", async || shop.runs() == 1).await;
    let_time_pass(&store).await;
    let other = tokio::spawn(shop.workers_of_another_process(&store).run_until_idle());
    eventually("it runs again", async || shop.runs() == 2).await;

    gates[0].add_permits(1);
    frozen.await.unwrap().unwrap();
    assert_eq!([shop.state("a1").await, shop.state("a2").await], [State::Running, State::Blocked]);
    gates[1].add_permits(1);
    eventually("the second runs", async || shop.runs() == 3).await;
    assert_eq!(shop.state("a3").await, State::Blocked);
    gates[2].add_permits(2);
    other.await.unwrap().unwrap();
    assert_eq!(shop.ran("a"), ["a1", "a1", "a2", "a3"]);
}

async fn discarding_a_key_by_filter_runs_none_of_it<DB: Sql>(store: SqlStore<DB>) {
    let shop = picky(ordered(&store));
    shop.accept(&["a0-bad"]).await;
    join_all((1..700).map(async |n| shop.deliver_ordered(&format!("a{n}")).await)).await;
    shop.workers().poll_interval(Duration::from_millis(1)).start().unwrap();
    eventually("the key is halted", async || shop.dead().len() == 1).await;
    assert_eq!(shop.inbox().bulk(&Filter::new()).discard().await.unwrap(), 700);
    shop.accept(&["a700"]).await;
    eventually("the key goes on", async || shop.state("a700").await == State::Done).await;
    assert_eq!(shop.ran("a"), ["a0-bad", "a700"]);
    shop.layer.shutdown().await.unwrap();
}

async fn a_duplicate_in_front_of_a_batch_leaves_no_key_asleep<DB: Sql>(store: SqlStore<DB>) {
    let shop = Shop::succeeding(ordered(&store));
    for round in 0..20 {
        let ids = [format!("a{round}"), format!("a{}", round + 1), format!("a{round}-next")];
        join_all(ids.iter().map(|id| shop.deliver_ordered(id))).await;
        shop.work().await;
        assert_eq!(shop.runs(), 2 * round + 3);
    }
}

async fn a_replay_wakes_a_key_whose_head_was_deleted_by_hand<DB: Sql>(store: SqlStore<DB>) {
    let shop = Shop::succeeding(ordered(&store));
    shop.accept(&["a1", "a2", "a3"]).await;
    run(store.pool(), "DELETE FROM tower_webhook_inbox WHERE state = 'pending'").await;
    shop.inbox().replay(&key("a3")).await.unwrap();
    shop.work().await;
    assert_eq!(shop.ran("a"), ["a2", "a3"]);
}

async fn one_key_spans_the_routes_of_a_nested_router_behind_middleware<DB: Sql>(
    store: SqlStore<DB>,
) {
    let layer = inbox_on(&store).order_by(Field::query("customer")).build().unwrap();
    let runs = Arc::<Mutex<Vec<String>>>::default();
    let noted = runs.clone();
    let handler = post(async move |event: Verified| {
        noted.lock().unwrap().push(event.id().unwrap().into());
        match (event.id(), event.attempt()) {
            (Some("a2"), Some(1)) => http::StatusCode::BAD_GATEWAY,
            _ => http::StatusCode::OK,
        }
    });
    let hooks = Router::new().route("/orders", handler.clone()).route("/refunds", handler);
    let hide_failures = async |request: Request<Body>, next: Next| {
        let mut reply = next.run(request).await;
        *reply.status_mut() = http::StatusCode::OK;
        reply
    };
    let api = Router::new().nest("/hooks", hooks.route_layer(layer.clone()));
    let app = Router::new().nest("/v1", api).layer(from_fn(hide_failures));
    for (id, route) in [("a1", "refunds"), ("a2", "orders"), ("a3", "refunds"), ("a4", "orders")] {
        let request = Request::post(format!("/v1/hooks/{route}?customer=a"));
        let request = request.header("webhook-id", id).body("{}".into()).unwrap();
        assert_eq!(send(&app, signed(scheme::standard(), request)).await, QUEUED);
    }
    let work = || layer.workers(app.clone()).unwrap().retries([HOUR]).run_until_idle();
    work().await.unwrap();
    assert_eq!(*runs.lock().unwrap(), ["a1", "a2"]);
    let_time_pass(&store).await;
    work().await.unwrap();
    assert_eq!(*runs.lock().unwrap(), ["a1", "a2", "a2", "a3", "a4"]);
}

#[tokio::test]
async fn the_key_can_come_from_a_header_the_query_or_a_function_and_hold_any_text() {
    let (_folder, url) = crate::sqlite::file();
    let store = tower_webhook::store::SqliteStore::connect(&url).await.unwrap();
    let long = "é'\0\n".repeat(5000);
    let text = long.clone();
    let sources = [
        (inbox_on(&store).order_by(Field::header("X-Customer")), "cus 1"),
        (inbox_on(&store).order_by(Field::query("customer")), "cus/2"),
        (inbox_on(&store).order_by(Field::json("items.0.n")), "3"),
        (inbox_on(&store).order_by_fn(move |_| Some(text.clone())), &long[..1280]),
    ];
    for (number, (builder, expected)) in sources.into_iter().enumerate() {
        let shop = Shop::succeeding(builder);
        for id in [format!("{number}-first"), format!("{number}-second")] {
            let request = Request::post("/hook?customer=cus%2F2").header("x-customer", "cus 1");
            let request = request.header("webhook-id", id).body(r#"{"items":[{"n":3}]}"#.into());
            assert_eq!(send(&shop.app, signed(scheme::standard(), request.unwrap())).await, QUEUED);
        }
        let second = shop.get(&format!("{number}-second")).await;
        assert_eq!(second.entry.ordering_key.as_deref(), Some(expected));
        assert_eq!(second.waits_for, Some(key(&format!("{number}-first"))));
    }

    for (builder, cause) in [
        (inbox_on(&store).order_by(Field::json("$.customer")), "such as items.0.id"),
        (inbox_on(&store).order_by(Field::header("x customer")), "not a header's name"),
        (builder(scheme::standard()).order_by(Field::json("customer")), "only the inbox"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
