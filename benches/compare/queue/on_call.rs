//! Finding, pausing and replaying events in a large inbox.

use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tower_webhook::inbox::{AttemptOutcome, Change, Filter, Pause, State};

use super::{
    database::{Database, Events, Kind},
    traffic::{TENANTS, plain, race_to_drain, with_tenants},
};
use crate::{
    layer::runtime,
    report::{Goal, Report},
    timing::{Times, each, race_for},
};

const SIZES: [u64; 2] = [1_000_000, 100_000];
/// Events that the filters pick. They are as many in each inbox, so a scan would cost ten times as much in the larger.
const RARE: u64 = 250;
const REPLAYED: u64 = 5000;

/// The rows of the searches and of the pause, which share a million events.
pub(crate) fn search_and_pause(report: &mut Report) {
    for kind in Kind::ALL {
        let runtime = &runtime();
        let _context = runtime.enter();
        let databases = SIZES.map(|size| mostly_paused(runtime, kind, size));
        search(report, runtime, kind, &databases);

        let empty = kind.start(runtime);
        let endpoints = [&databases[0], &empty].map(|database| database.endpoint(with_tenants));
        let [beside, alone] = race_to_drain(runtime, endpoints.each_ref());
        assert!(runtime.block_on(endpoints[0].inbox().counts()).unwrap().pending > SIZES[0]);
        let row = kind.row("draining beside 1,000,000 paused / beside none");
        report.add(&row, &beside, &alone, Goal::Cost(Some(1.3)));
    }
}

/// `size` paused events of a hundred tenants. Spread evenly among them are a small tenant's events,
/// and unhandled ones of another type, which all belong to tenant 1.
fn mostly_paused(runtime: &Runtime, kind: Kind, size: u64) -> Database {
    let database = kind.start(runtime);
    let inbox = database.endpoint(with_tenants).inbox();
    runtime.block_on(inbox.pause(&Pause::all().event_type("order"))).unwrap();
    let place = format!("n % {}", size / RARE);
    let if_unhandled =
        |then: &str, other: &str| format!("CASE {place} WHEN 1 THEN {then} ELSE {other} END");
    let events = Events {
        tenant: &format!("CASE {place} WHEN 0 THEN 'small' ELSE CAST(n % {TENANTS} AS text) END"),
        event_type: &if_unhandled("'refund'", "'order'"),
        type_action: &if_unhandled("'refund.created'", "'order.created'"),
        state: &if_unhandled("'done'", "'pending'"),
        due_at: &if_unhandled("received + retention", "received + 100000000000000"),
        outcome: &if_unhandled("'unhandled'", "NULL"),
        ..Events::pending(size + RARE)
    };
    database.fill(runtime, events);
    database
}

fn search(report: &mut Report, runtime: &Runtime, kind: Kind, databases: &[Database; 2]) {
    let inboxes = databases.each_ref().map(|database| database.endpoint(with_tenants).inbox());
    let mut compare = |what: &str, found: usize, filter: &dyn Fn(u64) -> Filter| {
        let searches = [0, 1].map(|n| {
            let inbox = &inboxes[n];
            each(move |_| {
                let page = runtime.block_on(inbox.list(&filter(SIZES[n]))).unwrap();
                assert_eq!(page.entries.len(), found);
            })
        });
        let [large, small] = race_for(21, Duration::from_millis(15), searches);
        let row = kind.row(&format!("{what}, among 1,000,000 / 100,000"));
        report.add(&row, &large, &small, Goal::Cost(Some(1.3)));
    };
    let by_id = |size| Filter::new().id(Events::id(fastrand::u64(..size)));
    // A lookup reads a page of the index for each tenant. No traffic has kept those pages in memory,
    // so the first lookups may wait for the disk.
    compare("the first lookups by id", 1, &by_id);
    for (inbox, size) in inboxes.iter().zip(SIZES) {
        (0..500).for_each(|_| drop(runtime.block_on(inbox.list(&by_id(size))).unwrap()));
    }
    compare("lookup by id, after 500 others", 1, &by_id);
    for (what, filter) in [
        ("tenant", Filter::new().tenant("small")),
        ("type.action", Filter::new().event_type("refund.created")),
        ("outcome", Filter::new().outcome(AttemptOutcome::Unhandled)),
        ("small tenant and common type", Filter::new().tenant("small").event_type("order")),
        ("large tenant and rare type", Filter::new().tenant("1").event_type("refund")),
    ] {
        compare(&format!("a page by {what}"), 100, &|_| filter.clone());
    }
}

/// Dead letters among 100,000 events: those of an outage, and those of one type, which share no pages.
pub(crate) fn replay(report: &mut Report) {
    let event_type = format!(
        "CASE WHEN n < {REPLAYED} THEN 'consecutive' WHEN n % 19 = 0 THEN 'scattered' ELSE 'order' END"
    );
    let if_dead =
        |then, other| format!("CASE {event_type} WHEN 'order' THEN {other} ELSE {then} END");
    let events = Events {
        event_type: &event_type,
        state: &if_dead("'dead'", "'done'"),
        due_at: &if_dead("received", "received + retention"),
        outcome: &if_dead("'failed'", "'succeeded'"),
        ..Events::pending(20 * REPLAYED)
    };
    for kind in Kind::ALL {
        let runtime = &runtime();
        let _context = runtime.enter();
        let database = kind.start(runtime);
        database.fill(runtime, events);
        for name in ["consecutive", "scattered"] {
            let filter = Filter::new().state(State::Dead).event_type(name);
            let [by_filter, one_by_one] = time_replays(runtime, &database, &filter);
            let row = kind.row(&format!("replaying 5,000 {name} events by filter / one by one"));
            report.add(&row, &by_filter, &one_by_one, Goal::Speedup(Some(20.0)));
        }
    }
}

/// In each round, the replay of them all by filter, and a fifth of the single replays, whose time is scaled up.
fn time_replays(runtime: &Runtime, database: &Database, filter: &Filter) -> [Times; 2] {
    const ROUNDS: u32 = 5;
    let inbox = database.endpoint(plain).inbox();
    // The single replays are given their keys for nothing.
    let (mut keys, mut next) = (Vec::new(), Some(filter.clone()));
    while let Some(page) = next {
        let page = runtime.block_on(inbox.list(&page)).unwrap();
        keys.extend(page.entries.into_iter().map(|entry| entry.key));
        next = page.next.map(|cursor| filter.clone().after(cursor));
    }
    assert_eq!(keys.len() as u64, REPLAYED);

    let time = |replay: &dyn Fn()| {
        let start = Instant::now();
        replay();
        let took = start.elapsed();
        let undo = "UPDATE tower_webhook_inbox SET state = 'dead', due_at = received_at, replayed_after = 0 WHERE state = 'pending'";
        database.execute(runtime, undo);
        took
    };
    let by_filter = || assert_eq!(runtime.block_on(inbox.bulk(filter).replay()).unwrap(), REPLAYED);
    let round = |keys: &[_]| {
        let one_by_one = || {
            for key in keys {
                assert_eq!(runtime.block_on(inbox.replay(key)).unwrap(), Change::Made);
            }
        };
        (time(&by_filter), ROUNDS * time(&one_by_one))
    };
    let (all, single): (Vec<_>, Vec<_>) =
        keys.chunks(keys.len() / ROUNDS as usize).map(round).unzip();
    [all, single].map(Times::from_iter)
}
