//! The memory that remembered ids and one large delivery take.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};
use tower_webhook::{Dedup, RequestBody, WebhookLayer, scheme, store::MemoryStore};

use crate::{
    inputs::{Frames, SECRET, word},
    layer::{handle, id_cache, new_events, runtime},
    memory::{in_child, report_growth},
    report::{Goal, Report},
};

const IDS: u64 = 1_000_000;
const LARGE: usize = 25_000_000;

pub(crate) fn run(report: &mut Report) {
    let [ours, recipe] = ["ours", "recipe"].map(|whose| in_child("ids", whose) / IDS as f64);
    report.add_figures(
        "memory, bytes for each of 1,000,000 ids / the recipe",
        ours,
        recipe,
        Goal::Cost(Some(1.0)),
    );
    let peak = in_child("delivery", "") / 1e6;
    report.add_figures(
        "memory, peak MB for one delivery / its 25 MB",
        peak,
        LARGE as f64 / 1e6,
        Goal::Cost(Some(1.3)),
    );
}

pub(crate) fn ids(whose: &str) {
    let (runtime, mut random) = (runtime(), fastrand::Rng::with_seed(5));
    let ids = (0..IDS).map(|_| format!("msg_{}", word(27, &mut random)));
    let dedup =
        Dedup::builder().store("standard", MemoryStore::with_capacity(IDS)).build().unwrap();
    let mark = id_cache(IDS);
    report_growth(|| {
        for id in ids {
            match whose {
                "ours" => {
                    _ = runtime.block_on(dedup.run(&id, async { Ok::<_, Infallible>(()) })).unwrap()
                }
                _ => mark(&id),
            }
        }
    });
}

pub(crate) fn delivery() {
    let layer = WebhookLayer::builder(scheme::standard())
        .secret(SECRET)
        .body_limit(25 << 20)
        .build()
        .unwrap();
    let (runtime, service) = (runtime(), layer.layer(service_fn(handle::<RequestBody>)));
    let sent = new_events(LARGE, 6)();
    // Each frame is an allocation of its own, as a server's are, and the length is not known beforehand.
    let request = sent.clone().map(|body| {
        Frames(body).map_frame(|frame| frame.map_data(|data| Bytes::copy_from_slice(&data)))
    });
    report_growth(|| {
        assert!(runtime.block_on(service.oneshot(request)).unwrap().status().is_success())
    });
}
