//! One request and its reply: the deadline, what counts as success, and when it is tried again.

use std::{
    collections::HashSet,
    future::ready,
    time::{Duration, SystemTime},
};

use http::StatusCode;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    time::sleep,
};
use tower_webhook::outbox::{Attempt, AttemptOutcome, EndpointConfig, Outbox, State};

use crate::{
    databases::*,
    network::{Names, PUBLIC, StandIn},
    receiver::Receiver,
    support::*,
};

const TIMEOUT: Duration = Duration::from_secs(1);

/// A server that answers with `first`, and then with `again` after each pause for as long as it can.
/// With nothing to repeat, it hangs up.
async fn raw(first: &'static str, again: &str, pause: Duration) -> EndpointConfig {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, again) = (format!("http://{}/", listener.local_addr().unwrap()), again.to_owned());
    tokio::spawn(async move {
        let (mut stream, mut request) = (listener.accept().await.unwrap().0, Vec::new());
        while !request.ends_with(b"{}") {
            request.push(stream.read_u8().await.unwrap());
        }
        stream.write_all(first.as_bytes()).await.unwrap();
        while !again.is_empty() && stream.write_all(again.as_bytes()).await.is_ok() {
            sleep(pause).await;
        }
    });
    EndpointConfig::new(url)
}

/// The record of the only attempt at one message for a new tenant.
async fn attempt_at(outbox: &Outbox, id: &str, config: EndpointConfig) -> Attempt {
    add(&outbox.tenant(id), config).await;
    publish(&outbox.tenant(id), [id]).await;
    work(outbox).await;
    let attempts = details(outbox, id).await.attempts;
    assert_eq!(attempts.len(), 1, "{attempts:?}");
    attempts[0].clone()
}

#[track_caller]
fn assert_timed_out(attempt: Attempt) {
    assert_eq!((attempt.outcome, attempt.status), (AttemptOutcome::TimedOut, None));
    // The queue's own deadline is later, and would leave no URL.
    assert!(attempt.duration.unwrap() >= TIMEOUT && attempt.url.is_some());
    assert_eq!(attempt.error.unwrap(), "the receiver did not answer in time");
}

#[tokio::test]
async fn one_deadline_covers_the_look_up_and_the_connection() {
    let ((_folder, store), receiver) = (sqlite().await, Receiver::accepting().await);
    let network = StandIn::leading_to(receiver.address);
    let outbox = builder(&store).timeout(TIMEOUT).network(network.clone()).build().unwrap();
    network.silence(PUBLIC);
    let silent = EndpointConfig::new(format!("http://{PUBLIC}/"));
    assert_timed_out(attempt_at(&outbox, "connecting", silent).await);

    add(&outbox, EndpointConfig::new("http://acme.test/")).await;
    network.set_names(Names::Hang);
    publish(&outbox, ["resolving"]).await;
    work(&outbox).await;
    assert_timed_out(details(&outbox, "resolving").await.attempts.remove(0));
}

#[tokio::test]
async fn one_deadline_covers_a_head_that_drips() {
    let (_folder, store) = sqlite().await;
    let outbox = builder(&store).timeout(TIMEOUT).build().unwrap();
    let dripping = raw("HTTP/1.1 200 OK\r\nx-slow: ", "x", Duration::from_millis(20)).await;
    assert_timed_out(attempt_at(&outbox, "dripping", dripping).await);
}

#[tokio::test]
async fn the_status_decides_however_the_body_behaves() {
    const HEAD: &str = "HTTP/1.1 200 OK\r\ncontent-length: 1152921504606846976\r\n\r\nstart";
    let (_folder, store) = sqlite().await;
    let outbox = builder(&store).timeout(HOUR).retries([AT_ONCE]).build().unwrap();
    for (id, config) in [
        ("endless", raw(HEAD, &"x".repeat(65_536), Duration::ZERO).await),
        ("dripping", raw(HEAD, "x", Duration::from_millis(20)).await),
        ("cut", raw(HEAD, "", Duration::ZERO).await),
    ] {
        let attempt = attempt_at(&outbox, id, config).await;
        assert_eq!((attempt.outcome, attempt.status), (AttemptOutcome::Succeeded, Some(200)));
        let reply = attempt.reply.unwrap();
        assert!(reply.starts_with("start") && reply.len() <= 1024, "{id}");
    }
}

#[tokio::test]
async fn a_reply_that_is_not_http_is_a_failure() {
    let (_folder, store) = sqlite().await;
    let outbox = outbox(&store);
    for (id, first, again) in [
        ("nothing", "", ""),
        ("ssh", "SSH-2.0\x1b[2J\r\n\r\n", ""),
        ("headers", "HTTP/1.1 200 OK\r\n", &*"a: b\r\n".repeat(200)),
        ("upgrade", "HTTP/1.1 101 Switching Protocols\r\nupgrade: x\r\n\r\n", ""),
    ] {
        let attempt = attempt_at(&outbox, id, raw(first, again, Duration::ZERO).await).await;
        assert_eq!(attempt.outcome, AttemptOutcome::Failed, "{id}");
        assert!(!attempt.error.unwrap().contains(char::is_control));
    }
}

#[tokio::test]
async fn only_2xx_counts_and_no_redirect_is_followed() {
    let ((_folder, store), elsewhere) = (sqlite().await, Receiver::accepting().await);
    let (outbox, location) = (outbox(&store), elsewhere.url.clone());
    let receiver = Receiver::answering(move |request| {
        let status = request.id().parse::<StatusCode>().unwrap();
        ready((status, [("location", location.clone())]))
    })
    .await;
    for status in [200, 202, 299, 301, 302, 303, 304, 307, 308, 400, 404, 500] {
        let attempt = attempt_at(&outbox, &status.to_string(), receiver.config()).await;
        let succeeded = attempt.outcome == AttemptOutcome::Succeeded;
        assert_eq!((attempt.status, succeeded), (Some(status), status < 300));
        assert_eq!(attempt.error.unwrap_or_default().contains("not followed"), status / 100 == 3);
    }
    assert_eq!(elsewhere.count(), 0);
}

/// Makes one attempt, and checks that the next is due after `delay` and up to a tenth more.
async fn assert_retried_after(outbox: &Outbox, id: &str, delay: Duration) {
    let before = moment().await;
    assert_eq!(work(outbox).await.failed, 1, "{id}");
    let due = details(outbox, id).await.delivery.next_attempt_at.unwrap();
    let range = before + delay..moment().await + delay.mul_f64(1.1);
    assert!(range.contains(&due), "{id}: {:?} is not {delay:?}", due.duration_since(before));
}

#[tokio::test]
async fn retries_follow_the_schedule_of_the_specification() {
    let ((_folder, store), receiver) = (sqlite().await, Receiver::with_status(404).await);
    let outbox =
        Outbox::builder(&store, KEY).allow_http().allow_network("127.0.0.1").build().unwrap();
    let schedule = ["5s", "5m", "30m", "2h", "5h", "10h", "14h", "20h", "24h"];
    assert_eq!(outbox.retries(), schedule.map(|delay| humantime::parse_duration(delay).unwrap()));
    add(&outbox, receiver.config()).await;
    publish(&outbox, ["a"]).await;
    for delay in outbox.retries() {
        assert_retried_after(&outbox, "a", *delay).await;
        make_due(&store).await;
    }
    assert_eq!((work(&outbox).await.dead, receiver.count()), (1, 10));
}

#[tokio::test]
async fn retry_after_lengthens_a_delay_up_to_a_day() {
    let (_folder, store) = sqlite().await;
    let outbox = builder(&store).retries([HOUR]).build().unwrap();
    let date = httpdate::fmt_http_date(SystemTime::now() + 3 * HOUR + Duration::from_secs(60));
    for (id, asked, delay) in [
        ("seconds", "7200", 2 * HOUR),
        ("date", &date, 3 * HOUR),
        ("shorter", "1", HOUR),
        ("past", "Sun, 06 Nov 1994 08:49:37 GMT", HOUR),
        ("negative", "-5", HOUR),
        ("years", "18446744073709551615", 24 * HOUR),
    ] {
        let answer = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", asked.to_owned())]);
        let receiver = Receiver::answering(move |_| ready(answer.clone())).await;
        add(&outbox.tenant(id), receiver.config()).await;
        publish(&outbox.tenant(id), [id]).await;
        if id == "date" {
            work(&outbox).await;
            let due = details(&outbox, id).await.delivery.next_attempt_at.unwrap();
            assert!((delay..4 * HOUR).contains(&due.duration_since(SystemTime::now()).unwrap()));
        } else {
            assert_retried_after(&outbox, id, delay).await;
        }
    }
}

#[tokio::test]
async fn a_name_that_does_not_resolve_is_tried_again() {
    let ((_folder, store), receiver) = (sqlite().await, Receiver::accepting().await);
    let network = StandIn::leading_to(receiver.address);
    let outbox = builder(&store).retries([HOUR]).network(network.clone()).build().unwrap();
    let attempt = attempt_at(&outbox, "a", EndpointConfig::new("http://acme.test/")).await;
    assert!(attempt.error.unwrap().contains("no such name"));
    network.resolve_to(&[PUBLIC]);
    make_due(&store).await;
    work(&outbox).await;
    assert_eq!(details(&outbox, "a").await.delivery.state, State::Done);
}

#[tokio::test]
async fn deliveries_share_connections() {
    let (_folder, store) = sqlite().await;
    let (outbox, receiver) = (outbox(&store), Receiver::answering(|_| ready("thank you")).await);
    add(&outbox, receiver.config().concurrency(4)).await;
    publish(&outbox, ids(200)).await;
    assert_eq!(work(&outbox).await.succeeded, 200);
    let connections = HashSet::<_>::from_iter(receiver.received().iter().map(|one| one.peer));
    assert!(connections.len() <= 16, "{}", connections.len());
}
