//! A customer's text stays text, or is refused with a reason.

use std::{future::ready, time::Duration};

use tower_webhook::{
    outbox::{EndpointConfig, EndpointId, Filter, Message},
    store::SqlStore,
};

use crate::{databases::*, network::StandIn, receiver::Receiver, support::*};

const NASTY: &str =
    "'); DROP TABLE tower_webhook_inbox; -- \"\\ @id $1 %00 \0\r\n\x1b[2J\u{202e}\u{1f980}";

on_both!(odd_text_is_stored_and_found_exactly, a_reply_is_kept_short_and_printable);

async fn odd_text_is_stored_and_found_exactly<DB: Sql>(store: SqlStore<DB>) {
    let (outbox, receiver) = (outbox(&store), Receiver::accepting().await);
    let marks = String::from_iter(('!'..='~').filter(|mark| !".*,".contains(*mark)));
    let longest = (":".repeat(128), "\u{1f980}".repeat(32));
    for (id, tenant) in
        [(&*marks, NASTY), (&longest.0, &longest.1), ("007", "1e3"), ("null", "NULL")]
    {
        let (handle, url) =
            (outbox.tenant(tenant), format!("{}/'\"<é>?a='&@id=%0d%0a#cut", receiver.url));
        let config = EndpointConfig::new(url).description(NASTY).header("x-odd", &marks);
        let endpoint = add(&handle, config.event_types([id])).await.get().await.unwrap();
        assert_eq!((&*endpoint.description, endpoint.tenant.as_deref()), (NASTY, Some(tenant)));

        let published = handle.publish(Message::exact(id, NASTY).id(id).ordering_key(NASTY)).await;
        assert_eq!((published.unwrap().deliveries, work(&outbox).await.succeeded), (1, 1), "{id}");
        let request = receiver.last();
        assert_eq!((request.id(), request.header("x-odd")), (id, &*marks));
        assert_eq!(request.uri, "/hook/'%22%3C%C3%A9%3E?a=%27&@id=%0d%0a");

        let filter = Filter::new().id(id).tenant(tenant).event_type(id);
        let found = outbox.deliveries().list(&filter).await.unwrap().entries.remove(0);
        assert_eq!(
            (&*found.id, &*found.event_type, found.tenant.as_deref()),
            (id, id, Some(tenant))
        );
        assert!(found.key.as_str().bytes().all(|byte| byte.is_ascii_graphic()));
        let key = found.key.as_str().parse().unwrap();
        handle.deliveries().discard(&key).await.unwrap();
        assert_eq!(handle.deliveries().resend_missed(&filter).await.unwrap(), 1);
        assert_eq!(work(&outbox).await.succeeded, 1);
    }
    let all = Filter::new;
    for filter in
        [all().id(NASTY), all().id("%"), all().id(""), all().event_type(NASTY), all().tenant("%")]
    {
        assert_eq!(outbox.deliveries().list(&filter).await.unwrap().entries, []);
        assert_eq!(outbox.deliveries().resend_missed(&filter).await.unwrap(), 0);
    }
}

async fn a_reply_is_kept_short_and_printable<DB: Sql>(store: SqlStore<DB>) {
    let reply = [b"\xff\xfe", NASTY.repeat(1000).as_bytes()].concat();
    let (outbox, receiver) =
        (outbox(&store), Receiver::answering(move |_| ready(reply.clone())).await);
    add(&outbox, receiver.config()).await;
    publish(&outbox, ["a"]).await;
    assert_eq!(work(&outbox).await.succeeded, 1);
    let reply = details(&outbox, "a").await.attempts.remove(0).reply.unwrap();
    assert!(reply.starts_with("\u{fffd}\u{fffd}'); DROP") && reply.chars().count() == 1024);
    assert!(!reply.contains(|c: char| c.is_control() || c == '\u{202e}'));
}

#[tokio::test]
async fn what_cannot_be_sent_is_refused_with_a_printable_reason() {
    let ((_folder, store), receiver) = (sqlite().await, Receiver::accepting().await);
    let outbox = builder(&store).network(StandIn::leading_to(receiver.address)).build().unwrap();
    let (good, url, long) =
        (|| receiver.config(), |url: &str| EndpointConfig::new(url), "x".repeat(20_000));
    let many = ids(33).iter().fold(good(), |config, name| config.header(name, ""));
    let mut problems = Vec::new();
    for (config, reason) in [
        (url(""), "must look like"),
        (url("https://"), "must look like"),
        (url("https://a.test/\r\nX: y"), "control character"),
        (url("https://a.test/ HTTP/1.1"), "a space"),
        (url("https://user:t0ken@a.test/"), "Authorization"),
        (url("https://a.test:0/"), "port"),
        (url("https://a.test:65536/"), "port"),
        (url(&format!("https://a.test/{long}")), "longer than"),
        (good().header("x", "t0ken\r\nHost: b"), "line break"),
        (good().header("x", "t0ken\0"), "control character"),
        (good().header(NASTY, "t0ken"), "a header's name"),
        (good().header("", "t0ken"), "a header's name"),
        (good().header("x", &long), "16 KiB"),
        (many, "32 headers"),
        (good().header("Host", "b"), "cannot be set"),
        (good().header("Content-Length", "0"), "cannot be set"),
        (good().header("Transfer-Encoding", "chunked"), "cannot be set"),
        (good().header("Webhook-Signature", "v1,x"), "cannot be set"),
        (good().header("Svix-Id", "x"), "cannot be set"),
        (good().description(&long), "4 KiB"),
        (good().event_types([NASTY]), "not a pattern"),
        (good().scheme(NASTY), "no scheme"),
        (good().secret(""), "empty"),
        (good().concurrency(0), "concurrency"),
        (good().rate_limit(0, HOUR), "a rate"),
        (good().rate_limit(1, Duration::MAX), "a rate"),
    ] {
        problems.push((invalid(outbox.add(config).await), reason));
    }
    for (message, reason) in [
        (message(NASTY), "id"),
        (message(""), "id"),
        (message("a.1700000000"), "dot"),
        (message(&long[..129]), "128"),
        (Message::exact(NASTY, ""), "not a type"),
        (Message::exact(&long, ""), "not a type"),
        (message("a").content_type("a\r\nb: c"), "content type"),
    ] {
        problems.push((invalid(outbox.publish(message).await), reason));
    }
    problems.push((invalid(outbox.tenant(&long[..129]).publish(message("a")).await), "128"));
    problems.push((invalid(NASTY.parse::<EndpointId>()), "ep_"));
    for (problem, reason) in problems {
        assert!(problem.contains(reason) && problem.len() < 400, "{reason}: {problem}");
        assert!(!problem.contains(char::is_control) && !problem.contains("t0ken"), "{problem}");
    }
    assert_eq!(rows(&store, "endpoints").await + rows(&store, "messages").await, 0);
}
