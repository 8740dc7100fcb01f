//! Tenants take turns, and an operator can find and pause one tenant's events, or one type's.

use futures_util::future::join_all;
use tower_webhook::{
    Tenant, Tenants, Unhandled,
    inbox::{Filter, Pause, Permanent, State},
    scheme::Field,
};

use super::*;
use crate::every_store::{HOUR, eventually};

on_both!(
    a_flood_does_not_put_a_quiet_tenant_behind_it,
    a_tenant_that_hangs_leaves_workers_for_the_others,
    events_from_before_there_were_tenants_still_run,
    one_ordering_key_is_separate_for_each_tenant,
    filters_find_by_id_tenant_type_action_and_outcome,
    bulk_changes_count_first_and_leave_what_is_done,
    a_pause_holds_only_what_it_covers_on_every_replica,
    a_pause_holds_retries_replays_and_the_next_of_a_key,
    a_resume_that_was_cut_short_is_finished_by_the_sweeper,
    no_event_stays_parked_when_pauses_race_deliveries,
);

pub(super) fn with_action() -> Scheme {
    scheme::standard().action(Field::json("action"))
}

pub(super) fn with_tenants<DB: Sql>(store: &SqlStore<DB>) -> WebhookBuilder {
    let lookup = async |name: String| Ok::<_, std::io::Error>(Some(Tenant::new(name, [SECRET])));
    WebhookLayer::builder(with_action())
        .tenants(Tenants::by_header("x-tenant", lookup))
        .inbox("shop", store.clone())
}

/// Its handler goes by the event's type.
pub(super) fn by_type(builder: WebhookBuilder) -> Shop {
    Shop::new(builder, async |event| match (event.event_type().as_deref(), event.attempt()) {
        (Some("hang"), _) => std::future::pending().await,
        (Some("unknown"), _) => Unhandled.into_response(),
        (Some("bad"), Some(1)) => Permanent("no").into_response(),
        (Some("flaky"), Some(1)) => http::StatusCode::BAD_GATEWAY.into_response(),
        _ => ().into_response(),
    })
}

impl Shop {
    /// Sends an event of a `kind` such as `issue` or `issue/opened`.
    pub(super) async fn deliver_to(&self, tenant: &str, id: &str, kind: &str) {
        let (kind, action) = kind.split_once('/').unwrap_or((kind, ""));
        let mut request =
            event(id, format!(r#"{{"type":"{kind}","action":"{action}","customer":"c"}}"#));
        request.headers_mut().insert("x-tenant", tenant.parse().unwrap());
        assert_eq!(send(&self.app, request).await, QUEUED);
    }

    async fn deliver_many(&self, tenant: &str, count: usize, kind: &str) {
        join_all(
            (0..count).map(async |n| {
                self.deliver_to(tenant, &format!("{tenant}-{kind}-{n}"), kind).await
            }),
        )
        .await;
    }

    /// The sorted ids of the events that `filter` lists. Its count must agree.
    pub(super) async fn found(&self, filter: Filter) -> String {
        let (mut ids, mut page_of) = (Vec::new(), filter.clone().limit(2));
        loop {
            let page = self.inbox().list(&page_of).await.unwrap();
            ids.extend(page.entries.into_iter().map(|entry| entry.id.unwrap()));
            let Some(next) = page.next else { break };
            page_of = page_of.after(next);
        }
        let counts = self.inbox().count(&filter).await.unwrap();
        assert_eq!(
            counts.pending + counts.blocked + counts.running + counts.done + counts.dead,
            ids.len() as u64
        );
        ids.sort();
        ids.join(" ")
    }

    async fn work_and_tell(&self) -> String {
        self.runs.lock().unwrap().clear();
        self.work().await;
        let mut ids = self.ran("");
        ids.sort();
        ids.join(" ")
    }
}

async fn a_flood_does_not_put_a_quiet_tenant_behind_it<DB: Sql>(store: SqlStore<DB>) {
    let receiver = by_type(with_tenants(&store));
    receiver.deliver_many("flood", 1000, "paid").await;
    receiver.deliver_many("quiet", 3, "paid").await;
    let worker = by_type(with_tenants(&store));
    assert_eq!(worker.workers().concurrency(4).run_until_idle().await.unwrap().succeeded, 1003);
    let last_quiet = worker.ran("").iter().rposition(|id| id.starts_with("quiet")).unwrap();
    assert!(last_quiet < 20, "{last_quiet}");
}

async fn a_tenant_that_hangs_leaves_workers_for_the_others<DB: Sql>(store: SqlStore<DB>) {
    let shop = by_type(with_tenants(&store));
    shop.workers().poll_interval(HOUR).start().unwrap();
    shop.deliver_many("stuck", 100, "hang").await;
    eventually("it has its share", async || shop.runs() >= 12).await;
    for round in 0..10 {
        shop.deliver_many(&format!("quiet{round}"), 10, "paid").await;
        eventually("they have run", async || shop.ran("quiet").len() == 10 * round + 10).await;
    }
    assert_eq!(shop.ran("stuck").len(), 12);
}

async fn events_from_before_there_were_tenants_still_run<DB: Sql>(store: SqlStore<DB>) {
    let (before, after) = (Shop::succeeding(inbox_on(&store)), by_type(with_tenants(&store)));
    before.deliver("a").await;
    after.deliver_to("acme", "b", "paid").await;
    assert_eq!(after.work_and_tell().await, "a b");
    after.deliver_to("acme", "c", "paid").await;
    assert_eq!(before.work_and_tell().await, "c");
}

async fn one_ordering_key_is_separate_for_each_tenant<DB: Sql>(store: SqlStore<DB>) {
    let shop = by_type(with_tenants(&store).order_by(Field::json("customer")));
    shop.workers().poll_interval(HOUR).start().unwrap();
    shop.deliver_to("acme", "a1", "bad").await;
    shop.deliver_to("acme", "a2", "paid").await;
    let ids = Vec::from_iter((0..40).map(|n| format!("b{n}")));
    for id in &ids {
        shop.deliver_to("bolt", id, "paid").await;
    }
    eventually("the other's have run", async || shop.ran("b") == ids && shop.dead().len() == 1)
        .await;
    assert_eq!(shop.found(Filter::new().state(State::Blocked)).await, "a2");
    shop.inbox().skip(shop.dead()[0].event.key().unwrap()).await.unwrap();
    eventually("skipping wakes a worker", async || shop.ran("a") == ["a1", "a2"]).await;
    shop.layer.shutdown().await.unwrap();
}

async fn filters_find_by_id_tenant_type_action_and_outcome<DB: Sql>(store: SqlStore<DB>) {
    let shop = by_type(with_tenants(&store));
    let (odd, long) = ("o'dd:%_ @id", "x".repeat(200));
    for (tenant, id, kind) in [
        ("acme", "a", "issue/opened"),
        ("acme", "ab", "issue/closed"),
        ("acme", "c", "issue.opened"),
        ("acme:%", "a", "unknown"),
        ("acme:%", odd, "bad"),
        (&long, &long, "flaky"),
    ] {
        shop.deliver_to(tenant, id, kind).await;
    }
    let chosen = by_type(with_tenants(&store).id_fn(|_| Some("mine".into())));
    chosen.deliver_to("acme", "theirs", "paid").await;
    shop.work().await;
    shop.deliver_to("bolt", "new", "issue").await;

    let all = Filter::new;
    for (filter, expected) in [
        (all().id("a"), "a a"),
        (all().id("a").tenant("acme"), "a"),
        (all().id("a").state(State::Dead), ""),
        (all().id(odd), odd),
        (all().id(&long), &long),
        (all().id("theirs"), "theirs"),
        (all().id("mine"), "theirs"),
        (all().id(""), ""),
        (all().tenant("acme"), "a ab c theirs"),
        (all().tenant("acme:%").state(State::Dead), odd),
        (all().tenant(&long), &long),
        (all().tenant("acm"), ""),
        (all().event_type("issue"), "a ab new"),
        (all().event_type("issue.opened"), "a c"),
        (all().event_type("issue").tenant("bolt"), "new"),
        (all().event_type("opened"), ""),
        (all().event_type(""), ""),
        (all().outcome(AttemptOutcome::Unhandled), "a"),
        (all().outcome(AttemptOutcome::Failed), &format!("{odd} {long}")),
        (all().outcome(AttemptOutcome::Failed).state(State::Pending), &long),
        (all().outcome(AttemptOutcome::Succeeded), "a ab c theirs"),
        (all().outcome(AttemptOutcome::Interrupted), ""),
        (all().halted().state(State::Done), ""),
    ] {
        assert_eq!(shop.found(filter.clone()).await, expected, "{filter:?}");
    }
    let everywhere = Inbox::new(&store).list(&all().id("ab")).await.unwrap().entries;
    let [entry] = &everywhere[..] else { panic!("{everywhere:?}") };
    assert_eq!(
        (entry.action.as_deref(), entry.outcome),
        (Some("closed"), Some(AttemptOutcome::Succeeded))
    );
    assert!(
        Inbox::new(&store).endpoint("sho").list(&all().id("ab")).await.unwrap().entries.is_empty()
    );

    let_time_pass(&store).await;
    shop.work().await;
    assert_eq!(shop.found(all().outcome(AttemptOutcome::Failed)).await, odd);
}

async fn bulk_changes_count_first_and_leave_what_is_done<DB: Sql>(store: SqlStore<DB>) {
    let shop = by_type(with_tenants(&store));
    for (tenant, count, kind) in
        [("acme", 300, "bad"), ("acme", 300, "flaky"), ("acme", 5, "paid"), ("bolt", 7, "bad")]
    {
        shop.deliver_many(tenant, count, kind).await;
    }
    let work = async || shop.workers().retries([HOUR]).run_until_idle().await.unwrap().succeeded;
    assert_eq!(work().await, 5);
    let (inbox, acme, bolt) =
        (shop.inbox(), Filter::new().tenant("acme"), Filter::new().tenant("bolt"));
    assert_eq!(inbox.bulk(&acme).dry_run().replay().await.unwrap(), 600);
    assert_eq!(inbox.bulk(&acme).dry_run().force().replay().await.unwrap(), 605);
    assert_eq!(inbox.bulk(&acme).dry_run().discard().await.unwrap(), 600);
    assert_eq!(inbox.bulk(&acme.clone().state(State::Done)).replay().await.unwrap(), 0);
    assert_eq!(work().await, 0);

    // Workers that finish events as they are replayed make none run twice.
    shop.workers().poll_interval(Duration::from_millis(1)).start().unwrap();
    assert_eq!(inbox.bulk(&acme).replay().await.unwrap(), 600);
    eventually("they are done", async || inbox.count(&acme).await.unwrap().done == 605).await;
    assert_eq!(shop.runs(), 612 + 600);
    assert_eq!(inbox.bulk(&acme.clone().event_type("paid")).force().replay().await.unwrap(), 5);
    eventually("they have run again", async || shop.runs() == 612 + 605).await;
    shop.layer.shutdown().await.unwrap();

    assert_eq!(inbox.bulk(&bolt.clone().limit(2)).dry_run().discard().await.unwrap(), 2);
    assert_eq!(inbox.bulk(&bolt.clone().limit(2)).discard().await.unwrap(), 2);
    assert_eq!(inbox.bulk(&Filter::new()).discard().await.unwrap(), 5);
    assert_eq!(inbox.bulk(&acme.state(State::Done)).discard().await.unwrap(), 605);
}

async fn a_pause_holds_only_what_it_covers_on_every_replica<DB: Sql>(store: SqlStore<DB>) {
    let (shop, operator) = (by_type(with_tenants(&store)), Inbox::new(&store));
    let pauses = [
        (Pause::all(), ""),
        (Pause::all().tenant("ac:me"), "c d"),
        (Pause::all().event_type("issue"), "b d"),
        (Pause::all().event_type("issue.opened"), "b c d"),
        (Pause::all().event_type("paid").tenant("bolt"), "a b c"),
    ];
    for (round, (pause, runs)) in pauses.iter().enumerate() {
        let events = [
            ("ac:me", "a", "issue/opened"),
            ("ac:me", "b", "paid"),
            ("bolt", "c", "issue/closed"),
            ("bolt", "d", "paid"),
        ];
        // Half of them are stored before the pause, and half during it.
        for (position, (tenant, id, kind)) in events.into_iter().enumerate() {
            if position == 2 {
                assert_eq!(
                    [
                        operator.pause(pause).await.unwrap(),
                        shop.inbox().pause(pause).await.unwrap()
                    ],
                    [true, false]
                );
            }
            shop.deliver_to(tenant, &format!("{id}{round}"), kind).await;
        }
        let held = shop.inbox().list(&Filter::new().state(State::Pending)).await.unwrap().entries;
        let held = Vec::from_iter(
            held.into_iter().filter(|entry| entry.paused && entry.next_attempt_at.is_none()),
        );
        assert_eq!(held.len(), 4 - runs.split_whitespace().count());
        assert_eq!(shop.work_and_tell().await.replace(&round.to_string(), ""), *runs);
        let listed = operator.pauses().await.unwrap();
        assert_eq!((listed.len(), &*listed[0].endpoint, &listed[0].pause), (1, "shop", pause));

        assert!(!operator.clone().endpoint("other").resume(pause).await.unwrap());
        assert_eq!(
            [operator.resume(pause).await.unwrap(), operator.resume(pause).await.unwrap()],
            [true, false]
        );
        assert_eq!(shop.work_and_tell().await.split_whitespace().count(), held.len());
        assert!(shop.runs.lock().unwrap().iter().all(|run| run.attempt() == Some(1)));
    }
    assert!(!operator.pause(&Pause::all().tenant("")).await.unwrap());
    assert_eq!(run(store.pool(), "SELECT count(*) FROM tower_webhook_pauses").await, 0);

    // An event that two pauses cover waits for both.
    shop.deliver_to("bolt", "both", "paid").await;
    let [first, second] = [Pause::all().tenant("bolt"), Pause::all().event_type("paid")];
    for pause in [&first, &second] {
        operator.pause(pause).await.unwrap();
    }
    operator.resume(&first).await.unwrap();
    assert_eq!(shop.work_and_tell().await, "");
    operator.resume(&second).await.unwrap();
    assert_eq!(shop.work_and_tell().await, "both");
}

async fn a_pause_holds_retries_replays_and_the_next_of_a_key<DB: Sql>(store: SqlStore<DB>) {
    let order_by = |event: &Verified| event.id()?.starts_with("ordered").then(|| "key".into());
    for (builder, tenant) in
        [(with_tenants(&store), "acme"), (builder(with_action()).inbox("plain", store.clone()), "")]
    {
        let shop = by_type(builder.order_by_fn(order_by));
        shop.deliver_many(tenant, 40, "bad").await;
        shop.deliver_to(tenant, "retry", "flaky").await;
        shop.workers().retries([HOUR]).run_until_idle().await.unwrap();
        let pauses = ["bad", "flaky"].map(|kind| Pause::all().event_type(kind));
        for pause in &pauses {
            shop.inbox().pause(pause).await.unwrap();
        }
        assert_eq!(shop.inbox().replay_dead().await.unwrap(), 40);
        for (id, kind) in
            [("ordered1", "paid"), ("ordered2", "bad"), ("ordered3", "paid"), ("last", "paid")]
        {
            shop.deliver_to(tenant, id, kind).await;
        }
        assert_eq!(shop.work_and_tell().await, "last ordered1");
        for pause in &pauses {
            shop.inbox().resume(pause).await.unwrap();
        }
        // The retry has kept its time, and the second of the key fails.
        let summary = shop.workers().run_until_idle().await.unwrap();
        assert_eq!((summary.succeeded, summary.dead), (40, 1));
        assert_eq!(shop.found(Filter::new().state(State::Pending)).await, "retry");
    }
}

async fn a_resume_that_was_cut_short_is_finished_by_the_sweeper<DB: Sql>(store: SqlStore<DB>) {
    let shop = by_type(with_tenants(&store));
    shop.inbox().pause(&Pause::all()).await.unwrap();
    shop.deliver_many("acme", 300, "paid").await;
    run(store.pool(), "UPDATE tower_webhook_pauses SET lifted_at = 1").await;
    assert_eq!(shop.inbox().pauses().await.unwrap(), []);
    let _sweeps_at_its_start = SqlStore::from_pool(store.pool()).await.unwrap();
    let pauses = async || run(store.pool(), "SELECT count(*) FROM tower_webhook_pauses").await;
    eventually("the pause is gone", async || pauses().await == 0).await;
    assert_eq!(shop.workers().run_until_idle().await.unwrap().succeeded, 300);
}

async fn no_event_stays_parked_when_pauses_race_deliveries<DB: Sql>(store: SqlStore<DB>) {
    let shop = by_type(with_tenants(&store));
    let (operator, pause) =
        (Inbox::new(&SqlStore::from_pool(store.pool()).await.unwrap()), Pause::all());
    shop.workers().poll_interval(Duration::from_millis(5)).start().unwrap();
    for round in 0..25 {
        shop.inbox().pause(&pause).await.unwrap();
        let deliveries = async {
            for n in 0..8 {
                shop.deliver_many(&format!("t{round}-{n}"), 3, "paid").await;
            }
        };
        assert!(tokio::join!(deliveries, operator.resume(&pause)).1.unwrap());
        eventually("every event has run", async || shop.runs() == 24 * (round + 1)).await;
    }
    shop.layer.shutdown().await.unwrap();
}
