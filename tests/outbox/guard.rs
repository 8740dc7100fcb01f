//! Only public addresses are dialled. The addresses here are only text: the stand-in network records
//! them, and connects to the test's own receiver.

use std::{future::ready, process::Command};

use tempfile::TempDir;
use tower_webhook::outbox::{EndpointConfig, Outbox, OutboxBuilder, State};

use crate::{
    databases::*,
    network::{PUBLIC, StandIn},
    receiver::Receiver,
    support::*,
};

const REFUSAL: &str = "the host's address is not public";

/// The first and the last address of each range, or near them.
const NOT_PUBLIC: &str = "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1
    127.255.255.255 169.254.0.0 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.0 192.0.0.255 192.0.2.0
    192.0.2.255 192.88.99.0 192.88.99.255 192.168.0.0 192.168.255.255 198.18.0.0 198.19.255.255 198.51.100.0
    198.51.100.255 203.0.113.0 203.0.113.255 224.0.0.0 239.255.255.255 240.0.0.0 255.255.255.255
    :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 ::ffff:11.0.0.1 ::ffff:0:a00:1 64:ff9b::a00:1 64:ff9b::b00:1 64:ff9b:1::1
    100::1 1fff:ffff::1 2001:: 2001:1ff:ffff::1 2001:db8:: 2001:db8:ffff::1 2002:: 2002:a00:1::1 3fff:: 3fff:fff::1
    4000:: 5f00::1 fc00::1 fdff::1 fe80::1 fec0::1 ff02::1";

/// The neighbours of those ranges.
const NEIGHBOURS: &str = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0
    169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.0.3.0 192.167.255.255 192.169.0.0
    198.17.255.255 198.20.0.0 203.0.114.0 223.255.255.255 2001:200::1 2001:db9::1 2003::1 3ffe::1 3fff:1000::1";

struct Site {
    _folder: TempDir,
    store: tower_webhook::store::SqliteStore,
    network: StandIn,
    receiver: Receiver,
}

impl Site {
    async fn new() -> Self {
        let (_folder, store) = sqlite().await;
        let receiver = Receiver::answering(|_| ready([("connection", "close")])).await;
        Self { _folder, store, network: StandIn::leading_to(receiver.address), receiver }
    }

    fn builder(&self) -> OutboxBuilder {
        Outbox::builder(&self.store, KEY).network(self.network.clone()).retries([])
    }

    fn allowing(&self, ranges: &[&str]) -> Outbox {
        let builder = self.builder().allow_http();
        ranges.iter().fold(builder, |builder, range| builder.allow_network(range)).build().unwrap()
    }
}

fn at(host: &str) -> EndpointConfig {
    let is_bare_v6 = host.parse::<std::net::Ipv6Addr>().is_ok();
    EndpointConfig::new(if is_bare_v6 {
        format!("http://[{host}]/")
    } else {
        format!("http://{host}/")
    })
}

#[tokio::test]
async fn only_https_is_allowed_by_default() {
    let site = Site::new().await;
    let outbox = site.builder().build().unwrap();
    for url in
        ["http://acme.test", "ftp://acme.test", "file:///tmp/x", "wss://acme.test", "acme.test:443"]
    {
        assert!(invalid(outbox.add(EndpointConfig::new(url)).await).contains("https://"), "{url}");
    }
    let endpoint = add(&outbox, EndpointConfig::new("HTTPS://Acme.test")).await;
    invalid(endpoint.update(|config| config.url("http://acme.test")).await);
    endpoint.remove().await.unwrap();

    // What a lenient process saved is not sent in the clear by a strict one.
    add(&site.allowing(&[]), at(PUBLIC)).await;
    publish(&outbox, ["a"]).await;
    let error = outbox.workers().run_until_idle().await.unwrap_err();
    assert!(error.to_string().contains("https://"), "{error}");
    assert_eq!(site.network.take_dialled(), [""; 0]);
}

#[tokio::test]
async fn each_range_is_refused_when_saved_and_when_dialled() {
    let site = Site::new().await;
    let outbox = site.allowing(&[]);
    let endpoint = add(&outbox, at("acme.test")).await;
    for address in NOT_PUBLIC.split_whitespace() {
        site.network.resolve_to(&[address]);
        assert!(invalid(outbox.add(at(address)).await).contains(REFUSAL), "{address}");
        assert!(invalid(outbox.add(at("new.test")).await).contains(REFUSAL), "{address}");
        assert!(endpoint.test().await.unwrap().error.unwrap().contains(REFUSAL), "{address}");
    }
    invalid(endpoint.update(|config| config.url("http://moved.test/")).await);
    assert_eq!(site.network.take_dialled(), [""; 0]);

    for address in NEIGHBOURS.split_whitespace() {
        site.network.resolve_to(&[address]);
        assert_eq!(endpoint.test().await.unwrap().status, Some(200), "{address}");
    }
}

#[tokio::test]
async fn a_literal_address_is_refused_in_every_spelling() {
    let site = Site::new().await;
    let (strict, lenient) = (site.allowing(&[]), site.allowing(&["0.0.0.0/0", "::/0"]));
    // A spelling that was taken for a name would pass.
    site.network.resolve_to(&[PUBLIC]);
    let spellings = "127.0.0.1 127.1 127.0.1 2130706433 0x7f000001 0X7F.1 0177.0.0.1 017700000001 0 127.0.0.1.
        %31%32%37.0.0.1 １２７．０．０．１ ①②⑦。0。0。1 127.0.0.1:80 127.0.0.1\\@acme.test 127.0.0.1#@acme.test /127.0.0.1
        [::1] [0:0:0:0:0:0:0:1] [::FFFF:7F00:1] [::ffff:127.0.0.1] [::127.0.0.1] [64:ff9b::127.0.0.1] [2002:7f00:1::]";
    for host in spellings.split_whitespace() {
        assert!(invalid(strict.add(at(host)).await).contains(REFUSAL), "{host}");
        let id = lenient.add(at(host)).await.unwrap().endpoint.id;
        assert!(
            strict.endpoint(&id).test().await.unwrap().error.unwrap().contains(REFUSAL),
            "{host}"
        );
    }
    for host in
        ["[fe80::1%25eth0]", "acme.test@127.0.0.1", "127.0.0.1.1", "0x100000000", "[127.0.0.1]"]
    {
        invalid(strict.add(at(host)).await);
    }
    publish(&strict, ["a"]).await;
    assert_eq!(work(&strict).await.succeeded, 0);
    assert_eq!((site.network.lookups(), site.network.take_dialled()), (0, vec![]));
}

#[tokio::test]
async fn a_name_that_is_rebound_is_refused_at_the_next_connection() {
    let site = Site::new().await;
    let outbox = site.allowing(&[]);
    site.network.resolve_to(&[PUBLIC]);
    add(&outbox, at("acme.test:8080")).await;
    for (id, address) in [("a", "10.0.0.1"), ("b", PUBLIC), ("c", "::ffff:127.0.0.1")] {
        site.network.resolve_to(&[address]);
        publish(&outbox, [id]).await;
        work(&outbox).await;
    }
    // There is one look-up for each connection, so none can come between the check and the dialling.
    assert_eq!(site.network.lookups(), 1 + 3);
    assert_eq!(site.network.take_dialled(), [format!("{PUBLIC}:8080")]);
    assert_eq!((site.receiver.count(), site.receiver.last().header("host")), (1, "acme.test:8080"));
    let refused = details(&outbox, "a").await;
    assert_eq!(refused.delivery.state, State::Dead);
    assert_eq!(refused.attempts[0].error.as_deref(), Some(REFUSAL));
}

#[tokio::test]
async fn of_mixed_answers_only_the_public_ones_are_dialled() {
    let site = Site::new().await;
    site.network.resolve_to(&["10.0.0.1", PUBLIC, "::1", "11.0.0.2", "127.0.0.1", "2003::1"]);
    site.network.silence(PUBLIC);
    site.network.silence("2003::1");
    let endpoint = add(&site.allowing(&[]), at("acme.test")).await;
    assert_eq!(endpoint.test().await.unwrap().status, Some(200));
    assert_eq!(site.network.take_dialled(), ["11.0.0.1:80", "[2003::1]:80", "11.0.0.2:80"]);
}

#[tokio::test]
async fn an_exception_covers_its_range_and_no_more() {
    let site = Site::new().await;
    let outbox = site.allowing(&["10.20.0.0/16", "fd12::1", "64:ff9b::/96"]);
    for address in
        ["10.20.255.1", "::ffff:10.20.0.1", "fd12::1", "64:ff9b::b00:1", "64:ff9b::a14:1"]
    {
        assert_eq!(add(&outbox, at(address)).await.test().await.unwrap().status, Some(200));
    }
    for address in ["10.21.0.0", "127.0.0.1", "fd12::2", "64:ff9b::7f00:1", "64:ff9b::a15:1"] {
        assert!(invalid(outbox.add(at(address)).await).contains(REFUSAL), "{address}");
    }
}

#[tokio::test]
async fn proxy_variables_are_ignored() {
    // Variables cannot be set safely in a process with threads, so the test runs itself again.
    if std::env::var_os("OUTBOX_TEST_IS_CHILD").is_some() {
        let ((_folder, store), receiver) = (sqlite().await, Receiver::accepting().await);
        add(&outbox(&store), receiver.config()).await.test().await.unwrap();
        return assert_eq!(receiver.count(), 1);
    }
    let (proxy, mut child) =
        (Receiver::accepting().await, Command::new(std::env::current_exe().unwrap()));
    child.args(["--exact", "guard::proxy_variables_are_ignored"]).env("OUTBOX_TEST_IS_CHILD", "1");
    for name in ["http_proxy", "https_proxy", "all_proxy"] {
        let url = format!("http://{}", proxy.address);
        child.env(name, &url).env(name.to_uppercase(), &url);
    }
    child.env_remove("no_proxy").env_remove("NO_PROXY");
    let output =
        tokio::task::spawn_blocking(move || crate::servers::output(&mut child)).await.unwrap();
    assert!(output.contains("ok. 1 passed") && proxy.count() == 0, "{output}");
}
