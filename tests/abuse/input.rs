//! Single requests that are shaped to cost the most.

use std::time::{Instant, UNIX_EPOCH};

use axum::{Router, routing::post};
use serde_json::Value;
use tower_webhook::{Dispatch, Event, OutcomeKind::*, scheme, testing::Delivery};

use crate::{client::*, meter::*, server::*};

#[test]
fn huge_headers_are_refused_without_waiting_for_a_body() {
    capped(two_threads(), async |meter| {
        let app = Router::new().route("/", guarded(scheme::standard(), accept()));
        let server = Server::start(app).await;
        let genuine = usual("/");
        let with = |name: &'static str, value: String| {
            let mut request = genuine.clone();
            request.headers_mut().insert(name, value.try_into().unwrap());
            request
        };
        let signature = genuine.headers()["webhook-signature"].to_str().unwrap();
        let wrong = (0..6_000).map(|number| format!("v1,{number:042}A= "));
        let for_the_layer = [
            with("webhook-signature", String::from_iter(wrong) + signature),
            with("webhook-signature", format!("v1,{}", "A".repeat(300_000))),
            with("webhook-signature", ", ".repeat(150_000) + "v1,"),
            with("webhook-timestamp", "9".repeat(300_000)),
        ];
        let huge_id = with("webhook-id", "x".repeat(300_000));
        let too_much_for_hyper = with("x-padding", "x".repeat(2 * MIB));

        meter.reset();
        let start = Instant::now();
        for _ in 0..10 {
            for request in &for_the_layer {
                let head_only = Connection::declare(&server, request, USUAL_SIZE).await;
                assert_eq!(head_only.status().await, Some(401));
            }
            assert_eq!(send(&server, &huge_id).await, Some(401));
            assert!(matches!(send(&server, &too_much_for_hyper).await, Some(431) | None));
        }
        let peak = meter.peak();
        println!("60 huge heads in {:.1?}: peak {}", start.elapsed(), in_mib(peak));
        assert!(peak < 24 * MIB);
        assert_eq!(server.arrived(), 50);
        assert_eq!(send(&server, &genuine).await, Some(200));
    });
}

/// A reader that recursed would overflow its thread's stack, and so end the process.
#[test]
fn deep_json_is_skipped_by_every_reader_or_refused() {
    const DEPTH: usize = 50_000;
    capped(two_threads(), async |meter| {
        // Between them: an id, a type, a nested type, a time, a key as the type, and handshakes.
        let senders = [
            (scheme::stripe(), "paid"),
            (scheme::slack(), "nested"),
            (scheme::linear(), "paid"),
            (scheme::telegram(), "before"),
        ];
        let mut app = Router::new();
        for (scheme, event_type) in &senders {
            let by_type = post(Dispatch::new().on(event_type, async || ()).unwrap());
            let typed = post(async |_: Event<Value>| ());
            for (reader, handler) in [("dispatch", by_type), ("event", typed)] {
                let path = format!("/{}/{reader}", scheme.name());
                app = app.route(&path, guarded(scheme.clone(), handler));
            }
        }
        let server = Server::start(app).await;

        let start = Instant::now();
        for (number, (open, close)) in [("[", "]"), (r#"{"a":"#, "}")].into_iter().enumerate() {
            let deep = format!("{}0{}", open.repeat(DEPTH), close.repeat(DEPTH));
            for (scheme, _) in &senders {
                let now = UNIX_EPOCH.elapsed().unwrap().as_millis();
                // The padding keeps the fields out of reach of a look at the end.
                let body = format!(
                    r#"{{"before":{deep},"id":"{number}","event_id":"{number}","update_id":{number},
                    "type":"paid","event":{{"before":{deep},"type":"nested"}},
                    "webhookTimestamp":{now},"padding":"{:300}"}}"#,
                    ""
                );
                let to = |reader| {
                    let path = format!("/{}/{reader}", scheme.name());
                    signed(Delivery::new(scheme.clone()).to(path).body(body.clone()))
                };
                let name = scheme.name();
                assert_eq!(send(&server, &to("event")).await, Some(500), "{name}");
                let dispatched = to("dispatch");
                for _ in 0..2 {
                    assert_eq!(send(&server, &dispatched).await, Some(200), "{name}");
                }
            }
        }
        let peak = meter.peak();
        println!("24 bodies {DEPTH} levels deep in {:.1?}: peak {}", start.elapsed(), in_mib(peak));
        assert_eq!([Handled, Duplicate].map(|kind| server.ended(kind)), [8, 8]);
        assert!(peak < 24 * MIB);
    });
}

#[test]
fn one_byte_frames_cost_no_more_than_their_bytes() {
    const FRAMES: usize = 200_000;
    capped(two_threads(), async |meter| {
        let app = Router::new().route("/", guarded(scheme::standard(), accept()));
        let server = Server::start(app).await;
        let request = signed(Delivery::new(scheme::standard()).body(vec![b'x'; FRAMES]));
        let chunks = "1\r\nx\r\n".repeat(FRAMES) + "0\r\n\r\n";

        meter.reset();
        let start = Instant::now();
        let mut upload = Connection::open(&server, &request, "transfer-encoding: chunked").await;
        upload.write(chunks.as_bytes()).await;
        assert_eq!(upload.status().await, Some(200));
        let peak = meter.peak();
        println!("{FRAMES} one-byte frames in {:.1?}: peak {}", start.elapsed(), in_mib(peak));
        // A handle for each frame would take 6 MiB.
        assert!(peak < 3 * MIB);
    });
}
