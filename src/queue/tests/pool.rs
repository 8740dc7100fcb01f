//! When jobs are stored, fetched and recorded, and how a pool ends.

use futures_util::{FutureExt, future::join_all};

use super::{memory::Health, *};
use crate::{key::PathDigest, queue::AttemptOutcome::*};

#[tokio::test(start_paused = true)]
async fn copies_in_one_batch_are_stored_once_and_know_the_first_ones_path() {
    let (rig, path) = (Rig::new(succeed), Some(PathDigest::of("/a")));
    rig.add(["old"]).await;
    let first = Arc::new(NewJob { path, ..Arc::into_inner(job("b", 1)).unwrap() });
    let jobs = [first, job("old", 1), job("a", 1), job("b", 1), job("old", 1)];
    let answers = join_all(jobs.map(|job| rig.enqueue(job))).await;
    use Enqueued::*;
    assert_eq!(answers, [New, Known(None), New, Known(path), Known(None)]);
    assert_eq!(rig.driver.tables().enqueues, [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_small_job_does_not_wait_for_a_large_one_and_shutdown_waits_for_both() {
    let rig = Rig::new(succeed);
    rig.driver.tables().body_time = 10 * SECOND;
    let timed = async |job| (rig.enqueue(job).await, rig.started.elapsed().as_secs());
    let shutdown = async { (rig.queue.shutdown().await.is_ok(), rig.started.elapsed().as_secs()) };
    let ended = tokio::join!(
        timed(job("large", (128 << 10) + 1)),
        timed(job("small", 128 << 10)),
        shutdown
    );
    assert_eq!(ended, ((Enqueued::New, 10), (Enqueued::New, 0), (true, 10)));
}

#[tokio::test(start_paused = true)]
async fn large_bodies_are_written_and_read_four_mebibytes_at_a_time() {
    let rig = Rig::new(succeed);
    join_all((0..6).map(|id| rig.enqueue(job(&id.to_string(), MIB)))).await;
    assert_eq!(rig.driver.tables().enqueues, [4, 2]);
    rig.driver.tables().body_time = 10 * SECOND;
    rig.run_until_idle(settings(6, &[])).await;
    assert_eq!(rig.starts(), [10, 10, 10, 10, 20, 20]);
}

#[tokio::test(start_paused = true)]
async fn a_job_whose_caller_has_gone_is_not_written() {
    let rig = Rig::new(succeed);
    assert!(rig.enqueue(job("gone", 1)).now_or_never().is_none());
    rig.add(["waits"]).await;
    assert!(rig.driver.tables().jobs.keys().eq([&key("waits")]));
}

#[tokio::test(start_paused = true)]
async fn as_many_run_as_there_are_workers_and_each_round_serves_them_all() {
    let rig = Rig::new(succeed);
    rig.add(0..250).await;
    rig.run_until_idle(settings(100, &[])).await;
    assert_eq!(rig.starts(), [[0; 100].as_slice(), &[1; 100], &[2; 50]].concat());
    assert!(rig.driver.tables().jobs.values().all(|row| row.state == State::Done));
    assert!(
        rig.driver
            .tables()
            .fetches
            .iter()
            .all(|fetch| fetch.shares.iter().all(|share| share.max_jobs <= 64))
    );
    assert!(rig.rounds() <= 12, "{}", rig.rounds());
}

#[tokio::test(start_paused = true)]
async fn a_job_from_this_process_starts_at_once_and_one_from_another_at_the_next_poll() {
    let rig = Rig::new(succeed);
    assert!(!rig.queue.has_pool());
    rig.start(PoolSettings { poll_interval: 100 * SECOND, ..settings(1, &[]) }, Until::Stopped);
    assert!(rig.queue.has_pool());
    sleep(10 * SECOND).await;
    rig.add(["near"]).await;
    sleep(10 * SECOND).await;
    Rig::on(rig.driver.clone(), succeed).add(["far"]).await;
    sleep(100 * SECOND).await;
    // An operator's replay wakes the pool too.
    rig.row("near", |row| {
        (row.state, row.due_at) = (State::Pending, rig.driver.now_plus(Duration::ZERO))
    });
    rig.row("near", |row| row.attempts.clear());
    rig.queue.waker().anywhere();
    sleep(10 * SECOND).await;
    assert_eq!((rig.starts(), rig.rounds()), (vec![10, 111, 120], 7));
}

#[tokio::test(start_paused = true)]
async fn a_pool_with_no_free_worker_asks_the_database_nothing() {
    let rig = Rig::new(|_, _| (50 * SECOND, Verdict::Succeeded));
    rig.add(["a"]).await;
    rig.start(PoolSettings { poll_interval: SECOND, ..settings(1, &[]) }, Until::Stopped);
    sleep(SECOND).await;
    rig.add(["b"]).await;
    sleep(40 * SECOND).await;
    assert_eq!(rig.rounds(), 1);
}

#[tokio::test(start_paused = true)]
async fn fetches_resume_and_a_rescan_finds_what_they_passed_over() {
    let rig = Rig::new(|_, _| (Duration::ZERO, Verdict::Succeeded));
    rig.add(["locked"]).await;
    sleep(SECOND).await;
    rig.add(0..30).await;
    rig.row("locked", |row| row.is_locked = true);
    rig.driver.tables().round_time = SECOND / 10;
    rig.start(settings(1, &[]), Until::Stopped);
    sleep(SECOND * 5 / 2).await;
    rig.row("locked", |row| row.is_locked = false);
    sleep(10 * SECOND).await;

    // A rescan takes 0.1 s here, so the next comes 2 s after it.
    let fetches = rig.driver.tables().fetches.clone();
    let rescans =
        fetches.iter().enumerate().filter(|(_, fetch)| fetch.shares[0].due_from == Millis(0));
    assert!(rescans.map(|(round, _)| round).take(2).eq([0, 21]));
    assert_eq!((rig.history("locked"), rig.starts()[30]), ((State::Done, vec![Succeeded]), 5));
}

#[tokio::test(start_paused = true)]
async fn a_round_that_asks_for_no_job_does_not_put_a_rescan_off() {
    let (mut schedule, sent) =
        (schedule::Schedule::new(&Rig::new(succeed).queue, &settings(1, &[])), Instant::now());
    sleep(SECOND).await;
    let shares = schedule.shares(0).unwrap();
    schedule.note(&shares, sent, &Round::default(), 0);
    assert_eq!(schedule.next_look(scan::Found::NoneAhead), Some(sent));
}

#[tokio::test(start_paused = true)]
async fn a_pool_is_idle_only_once_a_rescan_finds_nothing() {
    let rig = Rig::new(succeed);
    rig.add(["locked"]).await;
    sleep(SECOND).await;
    rig.add(["a"]).await;
    rig.row("locked", |row| row.is_locked = true);
    rig.driver.tables().round_time = SECOND;
    let unlock = async {
        sleep(SECOND / 2).await;
        rig.row("locked", |row| row.is_locked = false);
    };
    tokio::join!(rig.run_until_idle(settings(1, &[])), unlock);
    assert_eq!((rig.history("locked").0, rig.starts()), (State::Done, vec![2, 5]));
}

#[tokio::test(start_paused = true)]
async fn a_locked_row_stops_no_other_job_and_is_recorded_once_it_is_free() {
    let rig = Rig::new(succeed);
    rig.add(["locked", "a", "b"]).await;
    rig.start(settings(1, &[]), Until::Stopped);
    sleep(SECOND / 2).await;
    rig.row("locked", |row| row.is_locked = true);
    sleep(200 * SECOND).await;
    assert_eq!((rig.starts(), rig.history("locked").0), (vec![0, 1, 2], State::Running));
    assert!(rig.rounds() < 450, "{}", rig.rounds());
    rig.row("locked", |row| row.is_locked = false);
    sleep(SECOND).await;
    assert_eq!((rig.starts().len(), rig.history("locked")), (3, (State::Done, vec![Succeeded])));
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_waited_out_with_backoff_and_so_is_a_panic() {
    let rig = Rig::new(succeed);
    rig.add(["a", "b"]).await;
    rig.start(settings(1, &[]), Until::Stopped);
    sleep(SECOND / 2).await;
    rig.driver.tables().health = Health::Down;
    sleep(60 * SECOND).await;
    assert!((15..22).contains(&rig.rounds()), "{}", rig.rounds());
    rig.driver.tables().health = Health::PanicsOnce;
    sleep(12 * SECOND).await;
    assert_eq!(
        [rig.history("a"), rig.history("b")],
        [(); 2].map(|()| (State::Done, vec![Succeeded]))
    );
    rig.queue.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn running_until_idle_reports_an_outage() {
    let rig = Rig::new(succeed);
    rig.driver.tables().health = Health::Down;
    let error = rig.start(settings(1, &[]), Until::Idle).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("it is down"));
    rig.queue.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn shutdown_begins_nothing_and_records_what_runs_even_through_an_outage() {
    let rig =
        Rig::new(|id, _| (if id == "slow" { 50 * SECOND } else { SECOND }, Verdict::Succeeded));
    rig.add(["quick", "slow", "waiting"]).await;
    rig.start(settings(2, &[]), Until::Stopped);
    sleep(SECOND / 2).await;
    rig.driver.tables().health = Health::Down;
    let heal = async {
        sleep(70 * SECOND).await;
        rig.driver.tables().health = Health::Up;
    };
    tokio::join!(rig.queue.shutdown(), heal).0.unwrap();
    let states = ["quick", "slow", "waiting"].map(|id| rig.history(id).0);
    assert_eq!(states, [State::Done, State::Done, State::Pending]);
    let refused = Pool::start(rig.queue.clone(), rig.clone(), settings(1, &[]), Until::Stopped);
    assert!(refused.unwrap_err().to_string().contains("shut down"));
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_as_soon_as_the_last_attempt_is_recorded() {
    let rig = Rig::new(succeed);
    rig.add(["a"]).await;
    rig.start(settings(1, &[]), Until::Stopped);
    sleep(SECOND / 2).await;
    rig.queue.shutdown().await.unwrap();
    assert_eq!((rig.history("a").0, rig.started.elapsed()), (State::Done, SECOND));
}

#[tokio::test(start_paused = true)]
async fn shutdown_gives_up_after_thirty_seconds_and_says_why() {
    type Fault = fn(&Rig);
    let faults: [(Fault, _); 3] = [
        (|rig| rig.driver.tables().health = Health::Down, "it is down"),
        (|rig| rig.row("a", |row| row.is_locked = true), "locked"),
        (|rig| rig.driver.tables().round_time = HOUR, "did not answer"),
    ];
    for (fault, cause) in faults {
        let rig = Rig::new(succeed);
        rig.add(["a"]).await;
        rig.start(settings(1, &[]), Until::Stopped);
        sleep(SECOND / 2).await;
        fault(&rig);
        let error = rig.queue.shutdown().await.unwrap_err().to_string();
        assert!(error.contains("could not record 1") && error.contains(cause), "{error}");
        assert!((31..38).contains(&rig.started.elapsed().as_secs()), "{:?}", rig.started.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_fetch_that_hangs_holds_a_shutdown_up_for_thirty_seconds() {
    let rig = Rig::new(succeed);
    rig.driver.tables().round_time = HOUR;
    rig.start(settings(1, &[]), Until::Stopped);
    sleep(100 * SECOND).await;
    rig.queue.shutdown().await.unwrap();
    assert_eq!(rig.started.elapsed().as_secs(), 130);
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_was_killed_is_reported_at_shutdown() {
    let rig = Rig::new(succeed);
    rig.start(settings(1, &[]), Until::Stopped).abort();
    assert!(rig.queue.shutdown().await.unwrap_err().to_string().contains("ended early"));
}

#[tokio::test(start_paused = true)]
async fn settings_out_of_range_are_refused() {
    let rig = Rig::new(succeed);
    let starts =
        |settings| Pool::start(rig.queue.clone(), rig.clone(), settings, Until::Idle).is_ok();
    assert_eq!(
        [0, 1, 10_000, 10_001].map(|workers| starts(settings(workers, &[0]))),
        [false, true, true, false]
    );
    assert!(!starts(settings(1, &[u32::MAX])));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_gives_up_frees_its_body_while_the_write_in_front_hangs() {
    let rig = Rig::new(succeed);
    rig.driver.tables().body_time = HOUR;
    let [first, second] = ["first", "second"].map(|id| job(id, MIB));
    let body = second.body.clone();
    for job in [first, second] {
        assert!(tokio::time::timeout(SECOND, rig.enqueue(job)).await.is_err());
    }
    assert!(body.is_unique());
}
