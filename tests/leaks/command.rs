//! Takes secrets and passwords through each of the command's parts.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    process::{Child, Command},
};

use tempfile::NamedTempFile;
use tower_webhook::{scheme, testing};

use crate::{
    UNUSABLE_SECRET, VERIFY_TOKEN, WRONG_PASSWORD, WRONG_SECRET,
    evidence::Source,
    outbox::{HEADER_VALUE, KEY, OLD_KEY, generated},
    senders::subscription,
    servers::{output, wait_until},
    stores::faulty_urls,
};

const UNNAMED_TOKEN: &str = "Un7Bq2Xw9Kd4Hs6Mz1Tc";

fn secret() -> &'static str {
    testing::secret(&scheme::gitlab())
}

fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tower-webhook"));
    command.args(arguments.split(' ')).env("WEBHOOK_SECRET", secret()).env_remove("WEBHOOK_STORE");
    command.env("WEBHOOK_OUTBOX_KEY", KEY).env("WEBHOOK_OUTBOX_OTHER_KEYS", OLD_KEY);
    command
}

fn run(command: &mut Command) -> String {
    let printed = output(command);
    Source::Command.keep(&printed);
    printed
}

pub(crate) fn with_secrets() {
    let secret = secret();
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, format!("WEBHOOK_SECRET={WRONG_SECRET}\n")).unwrap();
    let verify = "verify --body /dev/null --scheme";
    for arguments in [
        format!("{verify} gitlab -H x-gitlab-token:{secret} --json"),
        format!("{verify} gitlab -H x-gitlab-token:{WRONG_SECRET}"),
        format!("{verify} gitlab -H x-gitlab-token={secret}"),
        format!("{verify} standard -H x-gitlab-token:{secret}"),
        format!("{verify} standard --secret {UNUSABLE_SECRET}"),
        format!("{verify} standard --secret-file {}", file.path().display()),
        format!("{verify} standard --secret-file {WRONG_SECRET}"),
        format!("{verify} meta --method GET --url https://app{}", subscription(VERIFY_TOKEN)),
    ] {
        run(&mut command(&arguments));
    }
    // Help shows the values of variables unless it is told not to.
    for part in ["verify", "send", "listen", "inbox list", "outbox run"] {
        let url = format!("postgres://app:{WRONG_PASSWORD}@127.0.0.1/app");
        run(command(&format!("{part} --help")).env("WEBHOOK_STORE", url));
    }
}

pub(crate) fn with_stores(urls: &[String]) {
    for url in urls {
        for url in faulty_urls(url).iter().chain([url]) {
            run(&mut command(&format!("inbox list --store {url}")));
            run(&mut command(&format!("outbox list --store {url}")));
        }
        let [.., wrong] = faulty_urls(url);
        run(command("listen --scheme gitlab --name a --addr 127.0.0.1:0")
            .env("WEBHOOK_STORE", wrong));
    }
}

/// A `listen` whose output is kept when it is dropped.
struct Listener {
    process: Child,
    printed: NamedTempFile,
    address: String,
}

impl Listener {
    fn start(arguments: &str) -> Self {
        let printed = NamedTempFile::new().unwrap();
        let file = || printed.as_file().try_clone().unwrap();
        let mut command = command(&format!("listen --addr 127.0.0.1:0 --diagnose {arguments}"));
        let process = command.stdout(file()).stderr(file()).spawn().unwrap();
        let mut listener = Self { process, printed, address: String::new() };
        wait_until("the command listens", || {
            let text = fs::read_to_string(&listener.printed).unwrap();
            let line = text.split_once("listening on http://").and_then(|it| it.1.split_once('\n'));
            line.map(|(address, _)| listener.address = address.into()).is_some()
        });
        listener
    }

    fn get(&self, target: &str) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "GET {target} HTTP/1.1\r\nhost: app\r\nconnection: close\r\n\r\n").unwrap();
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).unwrap();
        Source::Replies.keep(reply);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        Source::Command.keep(fs::read(&self.printed).unwrap());
    }
}

pub(crate) fn listening(store: &str) {
    let meta = Listener::start(&format!("--scheme meta --verify-token {VERIFY_TOKEN}"));
    for token in [VERIFY_TOKEN, WRONG_PASSWORD] {
        meta.get(&subscription(token));
    }

    // The other listener refuses what this one forwards, so the event becomes a dead letter.
    let gitlab = Listener::start(&format!(
        "--scheme gitlab --name relay --print-body --store {store} --inbox --retry 1ms \
         --forward http://{}/?token={WRONG_PASSWORD}",
        meta.address
    ));
    let send = |rest: String| run(&mut command(&format!("send --scheme gitlab {rest}")));
    // No name here tells of a credential, so the inbox stores these and `show` must mask them.
    send(format!("http://{}/?code={UNNAMED_TOKEN} -H x-origin:{UNNAMED_TOKEN}", gitlab.address));
    send(format!("http://{} --secret {WRONG_SECRET} --retry 1ms", gitlab.address));
    send(format!("http://app:{WRONG_PASSWORD}@{}", meta.address));

    let inbox = |rest: &str| run(&mut command(&format!("inbox {rest} --store {store}")));
    let dead = || inbox("list --name relay --state dead --json");
    wait_until("the event is a dead letter", || dead().starts_with('{'));
    let entry: serde_json::Value = serde_json::from_str(&dead()).unwrap();
    let key = entry["key"].as_str().unwrap();
    for rest in [&format!("show {key}"), &format!("show {key} --json"), "list", "count"] {
        assert!(!inbox(rest).contains(UNNAMED_TOKEN));
    }
}

pub(crate) fn sending(store: &str) {
    // It has another secret, so it refuses every delivery.
    let receiver = Listener::start("--scheme standard");
    let outbox = |rest: &str| command(&format!("outbox {rest} --store {store}"));
    let loopback = "--allow-http --allow-network 127.0.0.1";
    let add = format!("add http://{} --tenant command {loopback}", receiver.address);
    for mistake in [
        format!("-H authorization={HEADER_VALUE}"),
        format!("-H authorization: {HEADER_VALUE}"),
        format!("--secret-file {WRONG_SECRET}"),
        format!("--secret-env {WRONG_SECRET}"),
        format!("--secret {WRONG_SECRET}"),
        format!("--secret={WRONG_SECRET}"),
    ] {
        run(&mut outbox(&format!("{add} {mistake}")));
    }
    for key in [UNUSABLE_SECRET.into(), format!("WEBHOOK_OUTBOX_KEY={KEY}")] {
        run(outbox(&add).env("WEBHOOK_OUTBOX_KEY", key));
    }

    // It is this command's job to print the secret, so its output is not kept.
    let added = output(&mut outbox(&format!("{add} -H x-outbox-token:{HEADER_VALUE} --json")));
    assert!(!added.contains(HEADER_VALUE));
    let added: serde_json::Value = serde_json::from_str(&added).unwrap();
    generated(added["secret"].as_str().unwrap());
    let id = added["id"].as_str().unwrap();

    run(&mut outbox("publish --tenant command --type paid --id m1 --body /dev/null"));
    assert!(run(&mut outbox(&format!("run --until-idle {loopback}"))).contains("401"));
    for rest in
        ["endpoints", "list", "show m1", &format!("update {id}"), &format!("test {id} {loopback}")]
    {
        run(&mut outbox(rest));
        run(&mut outbox(&format!("{rest} --json")));
    }
}
