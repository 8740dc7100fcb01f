//! The whole layer, beside the recipe: `webhook-verify`'s layer followed by a moka cache of ids.

use std::{
    convert::Infallible,
    fmt::Debug,
    hint::black_box,
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_webhook::{RequestBody, Signer, Tenant, Tenants, WebhookLayer, scheme};
use webhook_verify::{Provider, tower::VerifyLayer};

use crate::{
    inputs::{Frames, SECRET, SIZES, delivery, invoice},
    report::{Goal, Report},
    timing::{Contender, race, race_for},
    verify::bare_hmac,
};

/// Requests are made outside the timing, this many at a time so that they are still in cache.
const CHUNK: usize = 32;

pub(crate) trait Endpoint:
    Service<Request<Frames>, Response = Response<Self::Body>, Error: Debug> + Clone + Send
{
    type Body;
}

impl<S: Service<Request<Frames>, Response = Response<B>, Error: Debug> + Clone + Send, B> Endpoint
    for S
{
    type Body = B;
}

pub(crate) fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn ours() -> impl Endpoint {
    WebhookLayer::new(scheme::standard(), SECRET).unwrap().layer(service_fn(handle::<RequestBody>))
}

/// Marks a request's id on arrival.
pub(crate) fn id_cache(capacity: u64) -> impl Fn(&str) + Copy + Send + Sync {
    let seen = moka::sync::Cache::builder()
        .max_capacity(capacity)
        .time_to_live(Duration::from_secs(4 * 24 * 3600))
        .build();
    // A leaked reference is the cheapest thing for a service to clone.
    let seen: &moka::sync::Cache<String, ()> = Box::leak(Box::new(seen));
    move |id| _ = black_box(seen.entry_by_ref(id).or_insert(()).is_fresh())
}

fn recipe() -> impl Endpoint {
    let mark = id_cache(450_000);
    let verify =
        VerifyLayer::<Bytes>::new(Provider::StandardWebhooks, webhook_verify::Secret::new(SECRET));
    verify.layer(service_fn(move |request: Request<Bytes>| {
        mark(request.headers()["webhook-id"].to_str().unwrap());
        handle(request)
    }))
}

fn official() -> impl Endpoint {
    let (mark, official) =
        (id_cache(450_000), &*Box::leak(Box::new(standardwebhooks::Webhook::new(SECRET).unwrap())));
    service_fn(move |request: Request<Frames>| async move {
        let (parts, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        official.verify(&body, &parts.headers).unwrap();
        mark(parts.headers["webhook-id"].to_str().unwrap());
        handle(Request::from_parts(parts, body)).await
    })
}

pub(crate) fn new_events(size: usize, seed: u64) -> impl FnMut() -> Request<Bytes> + Send {
    let (signer, mut random) =
        (Signer::new(scheme::standard(), [SECRET]).unwrap(), fastrand::Rng::with_seed(seed));
    let body = invoice(size, &mut random);
    move || delivery(&signer, body.clone(), &mut random)
}

/// Goes round requests that were signed beforehand.
fn repeating(requests: Vec<Request<Bytes>>) -> impl FnMut() -> Request<Bytes> + Clone {
    let mut requests = requests.into_iter().cycle();
    move || requests.next().unwrap()
}

pub(crate) fn run(report: &mut Report) {
    let runtime = &runtime();
    for (label, size) in SIZES {
        let [ours, recipe, official, bare] = race([
            serving(runtime, ours(), new_events(size, 2)),
            serving(runtime, recipe(), new_events(size, 2)),
            serving(runtime, official(), new_events(size, 2)),
            bare_hmac(size),
        ]);
        let row = |baseline| format!("layer, new events, {label} / {baseline}");
        let at_1_kib = |target| (size == 1 << 10).then_some(target);
        report.add(&row("the recipe"), &ours, &recipe, Goal::Speedup(at_1_kib(2.0)));
        report.add(
            &row("standardwebhooks and moka"),
            &ours,
            &official,
            Goal::Speedup(at_1_kib(3.0)),
        );
        report.add(&row("bare HMAC"), &ours, &bare, Goal::Cost((size > 1 << 10).then_some(1.15)));
    }

    let contenders = [on_two_threads(ours()), on_two_threads(recipe()), on_two_threads(official())];
    let [mine, theirs, official] = race_for(61, Duration::from_millis(8), contenders);
    report.add(
        "layer, new events, 1 KiB, two threads / the recipe",
        &mine,
        &theirs,
        Goal::Speedup(Some(2.0)),
    );
    report.add(
        "layer, new events, 1 KiB, two threads / standardwebhooks and moka",
        &mine,
        &official,
        Goal::Speedup(Some(3.0)),
    );

    let duplicates =
        repeating(Vec::from_iter(std::iter::repeat_with(new_events(1 << 10, 2)).take(1000)));
    let [mine, theirs] = race([
        serving(runtime, ours(), duplicates.clone()),
        serving(runtime, recipe(), duplicates),
    ]);
    report.add("layer, duplicates, 1 KiB / the recipe", &mine, &theirs, Goal::Speedup(None));

    let mut full = [
        serving(runtime, ours(), new_events(1 << 10, 2)),
        serving(runtime, recipe(), new_events(1 << 10, 2)),
    ];
    full.iter_mut().for_each(|contender| _ = contender(500_000));
    let [mine, theirs] = race(full);
    report.add(
        "layer, new events, 1 KiB, a full store / the recipe",
        &mine,
        &theirs,
        Goal::Speedup(None),
    );

    refusals(report, runtime);
    tenants(report, runtime);
}

fn refusals(report: &mut Report, runtime: &Runtime) {
    let genuine = new_events(1 << 20, 2)();
    let (mut stale, mut unsigned) = (genuine.clone(), genuine);
    stale.headers_mut().insert("webhook-timestamp", 1_700_000_000.into());
    unsigned.headers_mut().remove("webhook-signature");
    for (name, request) in [("stale", stale), ("unsigned", unsigned)] {
        let requests = repeating(vec![request]);
        let [mine, theirs] = race([
            answering(runtime, ours(), requests.clone(), false),
            answering(runtime, recipe(), requests, false),
        ]);
        report.add(
            &format!("layer, refusing 1 MiB that is {name} / the recipe"),
            &mine,
            &theirs,
            Goal::Speedup(Some(100.0)),
        );
    }
}

/// Deliveries spread over 10,000 cached tenants, beside the same under one fixed secret.
fn tenants(report: &mut Report, runtime: &Runtime) {
    let requests = || {
        let (mut next, mut sent) = (new_events(1 << 10, 2), 0);
        move || {
            let mut request = next();
            sent += 1;
            request.headers_mut().insert("x-tenant", (sent * 7919 % 10_000).into());
            request
        }
    };
    let lookup = async |name| Ok::<_, Infallible>(Some(Tenant::new(name, [SECRET])));
    let by_tenant = WebhookLayer::builder(scheme::standard())
        .tenants(Tenants::by_header("x-tenant", lookup))
        .build();
    let layers = [by_tenant, WebhookLayer::new(scheme::standard(), SECRET)];
    let [ours, fixed] = race(layers.map(|layer| {
        let mut contender =
            serving(runtime, layer.unwrap().layer(service_fn(handle::<RequestBody>)), requests());
        contender(10_000);
        contender
    }));
    report.add(
        "layer, 10,000 cached tenants, 1 KiB / one fixed secret",
        &ours,
        &fixed,
        Goal::Cost(Some(1.25)),
    );
}

pub(crate) async fn handle<B>(request: Request<B>) -> Result<Response<Empty<Bytes>>, Infallible> {
    black_box(request);
    Ok(Response::default())
}

pub(crate) fn serving<'a>(
    runtime: &'a Runtime,
    service: impl Endpoint + 'a,
    next: impl FnMut() -> Request<Bytes> + 'a,
) -> Contender<'a> {
    answering(runtime, service, next, true)
}

fn answering<'a>(
    runtime: &'a Runtime,
    mut service: impl Endpoint + 'a,
    mut next: impl FnMut() -> Request<Bytes> + 'a,
    succeeds: bool,
) -> Contender<'a> {
    Box::new(move |times| {
        let chunks = (0..times).step_by(CHUNK).map(|done| {
            let requests = Vec::from_iter((0..CHUNK.min(times - done)).map(|_| next().map(Frames)));
            runtime.block_on(serve(&mut service, requests, succeeds))
        });
        chunks.sum()
    })
}

async fn serve(
    service: &mut impl Endpoint,
    requests: Vec<Request<Frames>>,
    succeeds: bool,
) -> Duration {
    let start = Instant::now();
    for request in requests {
        let response = service.ready().await.unwrap().call(request).await.unwrap();
        assert_eq!(response.status().is_success(), succeeds);
    }
    start.elapsed()
}

/// Each thread makes its requests, and then both serve theirs at once.
fn on_two_threads<'a>(service: impl Endpoint + 'a) -> Contender<'a> {
    let mut threads = [2, 3].map(|seed| (runtime(), service.clone(), new_events(1 << 10, seed)));
    Box::new(move |times| {
        let ready = &Barrier::new(2);
        thread::scope(|scope| {
            let running = threads.each_mut().map(|(runtime, service, next)| {
                scope.spawn(move || {
                    let requests =
                        Vec::from_iter((0..times.div_ceil(2)).map(|_| next().map(Frames)));
                    ready.wait();
                    runtime.block_on(serve(service, requests, true))
                })
            });
            running.map(|thread| thread.join().unwrap()).into_iter().max().unwrap()
        })
    })
}
