//! Deliveries that name a customer and a tenant, and the race to drain them.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Request;
use tokio::runtime::Runtime;
use tower_webhook::{Tenant, Tenants, WebhookBuilder, scheme::Field};

use crate::{
    inbox::Endpoint,
    inputs::SECRET,
    layer::new_events,
    timing::{Contender, Times, race_for},
};

pub(super) const ENDPOINT: &str = "bench";
pub(super) const TENANT: &str = "x-tenant";
pub(super) const TENANTS: u64 = 100;
const CUSTOMER: &str = "x-customer";
const CUSTOMERS: u64 = 1000;

const ROUNDS: usize = 21;
const EVENTS_IN_A_TURN: usize = 500;
/// Twice what the race drains, so that no ordering key runs dry.
const BACKLOG: usize = 2 * (ROUNDS + 2) * EVENTS_IN_A_TURN;

pub(super) fn plain(builder: WebhookBuilder) -> WebhookBuilder {
    builder.secret(SECRET)
}

pub(super) fn ordered(builder: WebhookBuilder) -> WebhookBuilder {
    plain(builder).order_by(Field::header(CUSTOMER))
}

pub(super) fn with_tenants(builder: WebhookBuilder) -> WebhookBuilder {
    let lookup = async |name| Ok::<_, Infallible>(Some(Tenant::new(name, [SECRET])));
    builder.tenants(Tenants::by_header(TENANT, lookup))
}

/// The same new events each time, of customers and tenants that are picked at random.
pub(super) fn deliveries(size: usize) -> impl FnMut() -> Request<Bytes> {
    let (mut next, mut random) = (new_events(size, 1), fastrand::Rng::with_seed(2));
    move || {
        let mut request = next();
        request.headers_mut().insert(CUSTOMER, random.u64(..CUSTOMERS).into());
        request.headers_mut().insert(TENANT, random.u64(..TENANTS).into());
        request
    }
}

/// Has each endpoint receive the same backlog, and gives the time that each takes to run one event of it.
pub(super) fn race_to_drain<const N: usize>(
    runtime: &Runtime,
    endpoints: [&Endpoint; N],
) -> [Times; N] {
    for endpoint in endpoints {
        let requests = stream::repeat_with(deliveries(1 << 10)).take(BACKLOG);
        let send = async |request| assert!(endpoint.send(request).await);
        runtime.block_on(requests.for_each_concurrent(64, send));
    }
    let turns = endpoints.map(|endpoint| {
        let mut drain = endpoint.draining(runtime);
        Box::new(move |times| drain(times * EVENTS_IN_A_TURN) / EVENTS_IN_A_TURN as u32)
            as Contender<'_>
    });
    race_for(ROUNDS, Duration::ZERO, turns)
}
