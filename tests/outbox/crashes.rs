//! Workers that stop or die, and rows that are damaged. No delivery is lost or stuck.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};
use tower_webhook::{
    outbox::{AttemptOutcome, State, Workers},
    store::SqlStore,
    testing::Gate,
};

use crate::{databases::*, receiver::Receiver, support::*};

on_both!(
    a_delivery_whose_worker_died_is_made_again_and_at_last_becomes_a_dead_letter,
    hooks_that_a_crash_cut_short_are_called_again,
    a_crash_just_after_disabling_still_calls_the_hook,
    a_delivery_whose_message_is_lost_becomes_a_dead_letter,
    a_shutdown_waits_for_attempts_and_begins_no_more,
);

/// Workers on a runtime of their own, which ends without warning when this is dropped.
struct Process(Option<Runtime>);

impl Process {
    fn start(workers: Workers) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        runtime.handle().clone().spawn(async { workers.start().unwrap() });
        Self(Some(runtime))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        tokio::task::block_in_place(|| drop(self.0.take()));
    }
}

async fn a_delivery_whose_worker_died_is_made_again_and_at_last_becomes_a_dead_letter<DB: Sql>(
    store: SqlStore<DB>,
) {
    let new =
        async || builder(&replica(&store).await).timeout(HOUR).retries([HOUR]).build().unwrap();
    let (outbox, (receiver, _gate)) = (new().await, Receiver::gated().await);
    add(&outbox, receiver.config()).await;
    publish(&outbox, ["a"]).await;
    for attempt in [1, 2] {
        let process = Process::start(new().await.workers());
        receiver.until(attempt).await;
        drop(process);

        // No other worker takes it while the request could still be under way.
        let lease = "SELECT due_at - (SELECT max(started_at) FROM tower_webhook_attempts) FROM tower_webhook_inbox";
        assert!(run(&store, lease).await[0].parse::<u128>().unwrap() > HOUR.as_millis());
        assert_eq!(work(&outbox).await, Default::default());
        make_due(&store).await;
    }
    let dead = Calls::new();
    outbox.workers().on_dead(dead.hook()).run_until_idle().await.unwrap();
    assert_eq!(receiver.ids(), ["a", "a"]);
    let letter = dead.all().remove(0);
    assert!(letter.attempts.iter().map(|one| one.outcome).eq([AttemptOutcome::Interrupted; 2]));
}

async fn hooks_that_a_crash_cut_short_are_called_again<DB: Sql>(store: SqlStore<DB>) {
    let (dying, outbox, gate) = (outbox(&replica(&store).await), outbox(&store), Gate::default());
    add(&outbox, Receiver::with_status(410).await.config()).await;
    publish(&outbox, ["a"]).await;
    let waiting = gate.clone();
    let process = Process::start(dying.workers().on_disabled(move |_| {
        let gate = waiting.clone();
        async move { gate.pass().await }
    }));
    gate.reached().await;
    drop(process);

    let (dead, disabled) = (Calls::new(), Calls::new());
    for _ in 0..2 {
        make_due(&store).await;
        let workers = outbox.workers().on_dead(dead.hook()).on_disabled(disabled.hook());
        workers.run_until_idle().await.unwrap();
        assert_eq!((dead.all().len(), disabled.all().len()), (1, 1));
    }
}

async fn a_crash_just_after_disabling_still_calls_the_hook<DB: Sql>(store: SqlStore<DB>) {
    let outbox = builder(&store).retries([HOUR]).build().unwrap();
    let (receiver, _gate) = Receiver::gated().await;
    add(&outbox, receiver.config()).await;
    publish(&outbox, ["a"]).await;
    let process = Process::start(builder(&replica(&store).await).build().unwrap().workers());
    receiver.until(1).await;
    drop(process);
    let disable = "UPDATE tower_webhook_endpoints
        SET disabled_at = 1, disabled_for = 'gone', disabled_by = (SELECT key FROM tower_webhook_inbox)";
    run(&store, disable).await;
    make_due(&store).await;

    let disabled = Calls::new();
    outbox.workers().on_disabled(disabled.hook()).run_until_idle().await.unwrap();
    assert_eq!((disabled.all().len(), receiver.count()), (1, 1));
}

async fn a_delivery_whose_message_is_lost_becomes_a_dead_letter<DB: Sql>(store: SqlStore<DB>) {
    let outbox = builder(&store).retries([AT_ONCE]).build().unwrap();
    let receiver = Receiver::accepting().await;
    add(&outbox, receiver.config()).await;
    publish(&outbox, ["lost", "kept"]).await;
    run(&store, "DELETE FROM tower_webhook_messages WHERE key = 'lost:'").await;
    let dead = Calls::new();
    let summary = outbox.workers().on_dead(dead.hook()).run_until_idle().await.unwrap();
    assert_eq!((summary.dead, receiver.ids()), (1, vec!["kept".into()]));
    let letter = dead.all().pop().expect("the hook was called");
    assert!(letter.attempts[0].error.as_ref().unwrap().contains("not in the database"));
}

async fn a_shutdown_waits_for_attempts_and_begins_no_more<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, (receiver, gate)) = (outbox(&store), Receiver::gated().await);
    add(&outbox, receiver.config()).await;
    for id in ["a", "b"] {
        outbox.publish(message(id).ordering_key("k")).await.unwrap();
    }
    start(&outbox);
    gate.reached().await;
    let mut shutdown = outbox.shutdown().boxed();
    assert!(tokio::time::timeout(Duration::from_millis(100), &mut shutdown).await.is_err());
    gate.open();
    shutdown.await.unwrap();

    assert_eq!(details(&outbox, "a").await.delivery.state, State::Done);
    assert_eq!(details(&outbox, "b").await.delivery.attempts, 0);
    assert!(outbox.workers().start().unwrap_err().to_string().contains("shut down"));
    publish(&outbox, ["c"]).await;
    assert_eq!(work(&crate::support::outbox(&store)).await.succeeded, 2);
}
