//! A cause goes to the attempt's record, and nowhere else.

use std::{error::Error, fmt, sync::Arc};

use axum::{body::to_bytes, handler::Handler, middleware::map_response, routing::post};
use http::StatusCode;
use tokio::sync::mpsc;
use tower_webhook::{Cause, Permanent, inbox::DeadLetter};

use super::*;

const PRIVATE: &str = "swordfish";

fn chain() -> anyhow::Error {
    anyhow::Error::new(io::Error::other(PRIVATE)).context("no ledger")
}

/// Runs the handler inline and in an inbox, checks that nothing leaks, and gives the stored error.
async fn recorded<T: 'static>(handler: impl Handler<T, ()>) -> String {
    let app = |layer: &WebhookLayer| {
        Router::new().route("/hook", post(handler.clone()).route_layer(layer.clone()))
    };
    let inline = builder().secret(SECRET).build().unwrap();
    let (head, body) = send(app(&inline), event("a")).await.into_parts();
    let (cause, body) = (head.extensions.get::<Cause>().unwrap(), to_bytes(body, 1 << 20).await);
    assert!(!format!("{head:?} {cause:?} {body:?}").contains(PRIVATE));

    let (_folder, layer) = inbox("causes").await;
    assert_eq!(send(app(&layer), event("a")).await.status(), 200);
    let (dead, mut letters) = mpsc::unbounded_channel::<DeadLetter>();
    let workers = layer.workers(app(&layer)).unwrap().retries([]).on_dead(move |letter| {
        dead.send(letter).unwrap();
        async {}
    });
    workers.run_until_idle().await.unwrap();
    let letter = letters.try_recv().unwrap();
    let details = layer.inbox().unwrap().get(letter.event.key().unwrap()).await.unwrap().unwrap();
    assert_eq!(details.attempts[0].error.as_ref(), Some(&letter.error));
    assert!(!format!("{letter:?} {details:?}").contains(PRIVATE));
    assert_eq!(logged(&[PRIVATE]), [""; 0]);
    letter.error
}

#[tokio::test]
async fn a_cause_is_made_of_text_or_of_a_whole_chain() {
    let expected = "500 Internal Server Error: no ledger: swordfish";
    let (local, shared): (Box<dyn Error>, Box<dyn Error + Send + Sync>) =
        (chain().into(), chain().into());
    let causes = [
        Cause::new(chain()),
        Cause::of(&*local),
        Cause::new(shared),
        Cause::new("no ledger: swordfish"),
        // This error prints its source itself.
        Cause::new(anyhow::anyhow!(PRIVATE).context("no ledger: swordfish")),
    ];
    for cause in causes {
        assert_eq!(recorded(async move || Err::<(), _>(cause)).await, expected);
    }
}

#[tokio::test]
async fn the_record_has_the_cause_and_then_the_reply() {
    assert_eq!(
        recorded(async || (Cause::new(chain()), Permanent("no such account"))).await,
        "500 Internal Server Error: no ledger: swordfish; the reply said: no such account"
    );
    let long = async || (StatusCode::BAD_GATEWAY, Cause::new("swordfish\n"), "x".repeat(5000));
    let error = recorded(long).await;
    assert!(error.starts_with(r"502 Bad Gateway: swordfish\n; the reply said: xx"), "{error}");
    assert_eq!(error.len(), 1024);
}

#[tokio::test]
async fn the_source_of_a_grpc_status_can_be_the_cause() {
    let failing = async || {
        let mut status = tonic::Status::internal("try later");
        status.set_source(Arc::new(io::Error::other(PRIVATE)));
        status.into_http::<Body>()
    };
    let with_cause = async |mut reply: Response| {
        let source = reply.extensions().get::<tonic::Status>().and_then(Error::source);
        let cause = source.map(Cause::of).unwrap();
        reply.extensions_mut().insert(cause);
        reply
    };
    assert_eq!(
        recorded(failing.layer(map_response(with_cause))).await,
        "gRPC status 13: swordfish; the reply said: try later"
    );
}

#[tokio::test]
async fn a_chain_that_is_a_cycle_ends() {
    #[derive(Debug)]
    struct Cycle;

    impl fmt::Display for Cycle {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("again")
        }
    }

    impl Error for Cycle {
        fn source(&self) -> Option<&(dyn Error + 'static)> {
            Some(self)
        }
    }

    let error = recorded(async || Cause::new(Cycle)).await;
    assert_eq!(error, "500 Internal Server Error: again: again");
}
