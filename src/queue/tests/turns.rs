//! Groups take turns.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

/// The jobs of a tenant whose name starts with `hang` never end. All others take a second.
fn hang_or_succeed(id: &str, _: &AttemptState) -> (Duration, Verdict) {
    (if id.starts_with("hang") { HOUR } else { SECOND }, Verdict::Succeeded)
}

fn taking_turns(driver: MemoryDriver, script: Script) -> Rig {
    let takes_turns = Some(Arc::new(AtomicBool::new(true)));
    Rig::with(driver, Discipline { takes_turns, ..Discipline::default() }, script)
}

fn ids(tenant: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |number| format!("{tenant}/{number:04}"))
}

impl Rig {
    /// The whole second at which each of this tenant's attempts began.
    fn starts_of(&self, tenant: &str) -> Vec<u64> {
        let runs = lock(&self.runs);
        let theirs = runs.iter().filter(|(id, ..)| key(id).tenant_field() == tenant);
        theirs.map(|(_, start, _)| start.as_secs()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn one_worker_serves_each_tenant_in_turn_and_each_in_its_own_order() {
    let rig = taking_turns(MemoryDriver::new(), succeed);
    for batch in [ids("flood", 4), ids("quiet", 2), ids("", 1)] {
        rig.add(batch).await;
        sleep(Duration::from_millis(5)).await;
    }
    rig.run_until_idle(settings(1, &[])).await;
    let order = Vec::from_iter(lock(&rig.runs).iter().map(|(id, ..)| id.replace("/000", "")));
    assert_eq!(order, ["flood0", "quiet0", "0", "flood1", "quiet1", "flood2", "flood3"]);
}

#[tokio::test(start_paused = true)]
async fn tenants_that_hang_one_after_another_leave_workers_for_the_next() {
    let rig = taking_turns(MemoryDriver::new(), hang_or_succeed);
    rig.start(settings(16, &[]), Until::Stopped);
    for batch in [ids("hang1", 100), ids("hang2", 100), ids("quiet", 3)] {
        rig.add(batch).await;
        sleep(10 * SECOND).await;
    }
    assert_eq!([rig.starts_of("hang1").len(), rig.starts_of("hang2").len()], [12, 3]);
    assert_eq!(rig.starts_of("quiet"), [20, 21, 22]);
    // A tenant that has had its share causes no rounds while it waits.
    let rounds = rig.rounds();
    sleep(20 * SECOND).await;
    assert_eq!(rig.rounds(), rounds);
}

#[tokio::test(start_paused = true)]
async fn no_tenant_gets_every_worker_unless_there_is_only_one() {
    for (workers, most) in [(1, 1), (2, 1), (3, 2), (4, 3), (200, 150)] {
        let rig = taking_turns(MemoryDriver::new(), hang_or_succeed);
        rig.add(ids("hang", 200)).await;
        rig.start(settings(workers, &[]), Until::Stopped);
        sleep(SECOND).await;
        assert_eq!(rig.starts().len(), most, "of {workers}");
    }
}

#[tokio::test(start_paused = true)]
async fn another_replicas_jobs_are_found_at_the_next_poll_though_a_flood_keeps_the_pool_busy() {
    let driver = MemoryDriver::new();
    let [worker, receiver] = [(); 2].map(|()| taking_turns(driver.clone(), succeed));
    receiver.add(ids("flood", 500)).await;
    worker.start(PoolSettings { poll_interval: 5 * SECOND, ..settings(4, &[]) }, Until::Stopped);
    sleep(SECOND * 13 / 2).await;
    receiver.add(ids("quiet", 1)).await;
    sleep(20 * SECOND).await;
    assert_eq!(worker.starts_of("quiet"), [10]);
    assert_eq!(driver.tables().surveys.len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_retry_and_a_replay_need_not_wait_for_the_poll() {
    let rig = taking_turns(MemoryDriver::new(), fail);
    rig.add(ids("acme", 1)).await;
    rig.start(settings(4, &[5]), Until::Stopped);
    sleep(30 * SECOND).await;
    rig.row("acme/0000", |row| {
        (row.state, row.due_at, row.attempts) = (State::Pending, Millis(1), Vec::new())
    });
    rig.queue.waker().anywhere();
    sleep(SECOND).await;
    assert_eq!(rig.starts(), [0, 5, 30]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_run_covers_retries_that_are_due_and_ends_beside_a_locked_job() {
    let rig = taking_turns(MemoryDriver::new(), fail);
    rig.add(ids("acme", 2).chain(ids("locked", 1))).await;
    rig.row("locked/0000", |row| row.is_locked = true);
    let summary = rig.start(settings(4, &[0, 0, 600]), Until::Idle).await.unwrap().unwrap();
    assert_eq!(summary, Summary { failed: 6, ..Summary::default() });
}

#[tokio::test(start_paused = true)]
async fn a_failed_survey_is_made_again_and_ends_an_idle_run() {
    let rig = taking_turns(MemoryDriver::new(), succeed);
    rig.add(ids("acme", 1)).await;
    rig.driver.tables().health = memory::Health::Down;
    assert!(rig.start(settings(4, &[]), Until::Idle).await.unwrap().is_err());
    rig.start(settings(4, &[]), Until::Stopped);
    sleep(30 * SECOND).await;
    rig.driver.tables().health = memory::Health::Up;
    sleep(6 * SECOND).await;
    assert_eq!(rig.starts().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn until_the_index_is_built_jobs_run_in_the_order_in_which_they_fell_due() {
    let is_indexed = Arc::new(AtomicBool::new(false));
    let discipline = Discipline { takes_turns: Some(is_indexed.clone()), ..Discipline::default() };
    let rig = Rig::with(MemoryDriver::new(), discipline, succeed);
    rig.add(ids("flood", 100).chain(ids("quiet", 1))).await;
    rig.start(settings(2, &[]), Until::Stopped);
    sleep(SECOND * 7 / 2).await;
    assert_eq!(rig.starts_of("flood").len(), 8);
    is_indexed.store(true, Ordering::Relaxed);
    sleep(2 * SECOND).await;
    assert_eq!(rig.starts_of("quiet").first(), Some(&4));
}
