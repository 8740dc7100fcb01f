//! What ordering costs the workers.

use super::{
    database::{Events, Kind},
    traffic::{self, plain, race_to_drain, with_tenants},
};
use crate::{
    layer::runtime,
    report::{Goal, Report},
};

/// The same events with ordering keys, with tenants that take turns, and with neither.
pub(crate) fn ordered(report: &mut Report) {
    for kind in Kind::ALL {
        let runtime = &runtime();
        let _context = runtime.enter();
        let databases = [(); 3].map(|()| kind.start(runtime));
        let [ordered, in_turns, unordered] = race_to_drain(
            runtime,
            [
                &databases[0].endpoint(traffic::ordered),
                &databases[1].endpoint(with_tenants),
                &databases[2].endpoint(plain),
            ],
        );
        let row = kind.row("draining 1,000 ordered keys / unordered");
        report.add(&row, &ordered, &unordered, Goal::Speedup(Some(0.7)));
        let row = kind.row("draining 100 tenants in turn / no tenants");
        report.add(&row, &in_turns, &unordered, Goal::Speedup(None));
    }
}

/// Ordered events, on an endpoint where a thousand dead letters each block a thousand others.
pub(crate) fn blocked(report: &mut Report) {
    let halted = Events {
        state: "CASE WHEN n < 1000 THEN 'dead' ELSE 'blocked' END",
        outcome: "CASE WHEN n < 1000 THEN 'failed' END",
        // Spread over the whole range, as digests are.
        lane: "(n % 1000 - 500) * 18014398509481984",
        lane_position: "n / 1000 + 1",
        ..Events::pending(1_001_000)
    };
    for kind in Kind::ALL {
        let runtime = &runtime();
        let _context = runtime.enter();
        let databases = [(); 2].map(|()| kind.start(runtime));
        databases[0].fill(runtime, halted);
        let endpoints = databases.each_ref().map(|database| database.endpoint(traffic::ordered));
        let [beside, alone] = race_to_drain(runtime, endpoints.each_ref());
        assert!(runtime.block_on(endpoints[0].inbox().counts()).unwrap().blocked > 1_000_000);
        let row = kind.row("draining beside 1,000,000 blocked / beside none");
        report.add(&row, &beside, &alone, Goal::Cost(Some(1.3)));
    }
}
