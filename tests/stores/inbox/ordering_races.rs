//! An ordering key never falls asleep, and one that is locked holds up no other.

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_webhook::{inbox::State, sqlx, store::PostgresStore};

use super::{ordering::ordered, *};
use crate::{
    every_store::{HOUR, eventually},
    postgres::open,
    servers::Postgres,
};

on_both!(an_insert_that_races_the_finish_of_its_head_leaves_no_key_asleep);

async fn an_insert_that_races_the_finish_of_its_head_leaves_no_key_asleep<DB: Sql>(
    store: SqlStore<DB>,
) {
    const SENDERS: u64 = 8;
    const ROUNDS: u64 = 40;
    let shop = Shop::succeeding(ordered(&store));
    shop.workers().start().unwrap();
    // Each key gets two events and no more, so that nothing could wake it later.
    let sender = async |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        for round in 0..ROUNDS {
            let customer = format!("{seed}-{round}");
            for place in ["head", "next"] {
                let body = format!(r#"{{"customer":"{customer}"}}"#);
                let event = event(&format!("{customer}-{place}"), body);
                assert_eq!(send(&shop.app, event).await, QUEUED);
                sleep(Duration::from_millis(random.u64(..8))).await;
            }
        }
    };
    join_all((0..SENDERS).map(sender)).await;
    shop.layer.shutdown().await.unwrap();
    shop.workers_of_another_process(&store).run_until_idle().await.unwrap();

    let counts = shop.inbox().counts().await.unwrap();
    assert_eq!((counts.blocked, counts.done), (0, 2 * SENDERS * ROUNDS));
    for customer in (0..SENDERS * ROUNDS).map(|n| format!("{}-{}-", n / ROUNDS, n % ROUNDS)) {
        assert_eq!(shop.ran(&customer), ["head", "next"].map(|place| format!("{customer}{place}")));
    }
}

async fn postgres() -> (Postgres, PostgresStore, Shop) {
    let server = Postgres::start(&["fsync=off"]);
    let store = open(&server).await;
    let shop = Shop::succeeding(ordered(&store));
    (server, store, shop)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_head_that_ends_while_its_successor_is_being_committed_still_wakes_it() {
    let (_server, store, _) = postgres().await;
    let shop = Shop::succeeding(ordered(&store).store_timeout(Duration::from_secs(60)));
    shop.accept(&["a1", "b1"]).await;
    let hold_commits = "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
            AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON tower_webhook_requests INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold()";
    run(store.pool(), hold_commits).await;
    let mut gate = store.pool().begin().await.unwrap();
    <sqlx::Postgres as Sql>::run(&mut gate, "SELECT pg_advisory_xact_lock(1)").await.unwrap();

    let finish_the_head = async {
        let waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
        eventually("it has seen its head", async || run(store.pool(), waiting).await == 1).await;
        shop.workers().poll_interval(HOUR).start().unwrap();
        // The two are fetched and recorded together, so the other's state shows that the round is over.
        eventually("both heads have ended", async || {
            shop.runs() == 2 && shop.state("b1").await == State::Done
        })
        .await;
        gate.commit().await.unwrap();
    };
    tokio::join!(shop.accept(&["a2"]), finish_the_head);
    eventually("the successor runs", async || shop.ran("a") == ["a1", "a2"]).await;
    shop.layer.shutdown().await.unwrap();
}

/// While `lock` holds the key `a`, its head runs and cannot be recorded. `meanwhile` runs then.
async fn other_keys_go_on(lock: &str, meanwhile: impl AsyncFnOnce(&Shop)) {
    let (_server, store, shop) = postgres().await;
    shop.accept(&["a1", "a2"]).await;
    let mut holder = store.pool().begin().await.unwrap();
    <sqlx::Postgres as Sql>::run(&mut holder, lock).await.unwrap();
    shop.workers().poll_interval(HOUR).start().unwrap();
    eventually("the head has run", async || shop.runs() == 1).await;

    meanwhile(&shop).await;
    // Each takes a round of its own, so they would not end in time if rounds waited for the lock.
    let sent = join_all((0..300).map(async |n| shop.deliver_ordered(&format!("b{n}")).await));
    assert_eq!(sent.await, [QUEUED; 300]);
    eventually("the other key is through", async || shop.ran("b").len() == 300).await;
    assert_eq!([shop.state("a1").await, shop.state("a2").await], [State::Running, State::Blocked]);

    holder.commit().await.unwrap();
    shop.accept(&["a3"]).await;
    eventually("the key goes on", async || shop.ran("a") == ["a1", "a2", "a3"]).await;
    shop.layer.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_locked_successor_holds_up_no_other_key() {
    let lock = "SELECT FROM tower_webhook_inbox WHERE state = 'blocked' FOR UPDATE";
    other_keys_go_on(lock, async |_| ()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_key_that_a_frozen_replica_has_locked_holds_up_no_other() {
    let lock = "SELECT tower_webhook_lock_lanes_3(array_agg(lane)) FROM tower_webhook_inbox";
    other_keys_go_on(lock, async |shop| {
        let ids = Vec::from_iter((0..60).map(|n| format!("{}-{n}", ["a", "c"][n % 2])));
        let answers = join_all(ids.iter().map(|id| shop.deliver_ordered(id))).await;
        assert_eq!(answers, [(503, OutcomeKind::StoreUnavailable), QUEUED].repeat(30));
        assert_eq!(shop.deliver_ordered("a2").await, DUPLICATE);
    })
    .await;
}
