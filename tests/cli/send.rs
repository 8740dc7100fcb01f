use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
    sync::Arc,
    thread,
};

use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tower_webhook::{
    Verified, Verifier,
    scheme::{self, Scheme},
    testing,
};

use crate::{
    servers::{free_port, output},
    support::*,
};

fn verified(target: &Target, scheme: Scheme) -> Vec<Verified> {
    let verifier = Verifier::new(scheme, [SECRET]).unwrap();
    let requests = target.seen().into_iter().map(http::Request::into_parts);
    requests.map(|(parts, body)| verifier.verify(&parts, body).unwrap()).collect()
}

#[test]
fn what_is_sent_under_any_preset_passes_listen() {
    for scheme in scheme::all() {
        let name = scheme.name();
        let mut flags = format!("--scheme {name} --public-url http://front");
        let setup = testing::Setup::of(&scheme);
        flags.extend(
            setup.settings.iter().map(|(name, value)| format!(" --setting {name}={value}")),
        );

        let (root, mut listen) =
            (setup.root.map(file), command(&format!("listen --offline {flags}")));
        let documents = Vec::from_iter(setup.documents.iter().map(|(url, text)| (url, file(text))));
        for (url, document) in &documents {
            listen.args(["--document", url]).arg(document.path());
        }
        if let Some(root) = &root {
            listen.arg("--root").arg(root.path());
        }
        let listener = Listener::start(listen.env("WEBHOOK_SECRET", testing::secret(&scheme)));
        let mut send = command(&format!("send {flags} {}/a?b=c", listener.url()));
        send.env("WEBHOOK_SECRET", testing::signing_secret(&scheme)).run().exits(0);
        listener.stop().says("outcome=Handled");
    }
}

#[test]
fn a_retry_has_the_same_id_and_a_fresh_time() {
    // The id and the time are in headers, in the body, or one in each. Only whole seconds need a wait.
    for (name, wait) in [("standard", "1s"), ("workos", "2ms"), ("linear", "2ms")] {
        let target = Target::answering(&[500, 404, 204]);
        let send = format!("send --scheme {name} {} --retry {wait},0s,0s", target.url);
        let ran = command(&send).run().exits(0);
        assert_eq!(ran.stdout.lines().count(), 3);
        ran.says("attempt 1: 500").says("attempt 2: 404").says("attempt 3: 204");

        let [first, second, third] = &verified(&target, scheme::named(name).unwrap())[..] else {
            panic!("{name} was not sent three times");
        };
        assert!(first.id().is_some() && first.id() == second.id() && first.id() == third.id());
        assert!(first.timestamp() < second.timestamp(), "{name}");
    }
}

#[test]
fn the_id_the_type_the_headers_and_the_bytes_are_those_given() {
    let (target, bytes) = (Target::answering(&[]), b"\xef\xbb\xbf{}\xff\r\n");
    let send = format!("send --scheme github {} --id 7 --type push --body -", target.url);
    let headers = ["-H", "X-Note: a: b", "-H", "Content-Length: 1"];
    command(&send).args(headers).input(bytes).run().exits(0);

    let event = &verified(&target, scheme::github())[0];
    assert_eq!((event.id(), event.event_type().as_deref()), (Some("7"), Some("push")));
    assert_eq!(event.body(), &bytes[..]);
    assert_eq!(target.seen()[0].headers()["x-note"], "a: b");
}

#[test]
fn a_redirect_is_a_failure_and_is_not_followed() {
    let target = Target::answering(&[307, 302]);
    let send = format!("send --scheme standard {} --retry 0s", target.url);
    command(&send).run().exits(1).says("not followed").says("giving up");
    assert_eq!(Vec::from_iter(target.seen().iter().map(|seen| seen.uri().path())), ["/target"; 2]);
}

#[test]
fn a_token_that_the_receiver_quotes_is_not_printed() {
    let target = Target::answering(&[401]);
    // The target's answer has this word.
    let ran = command(&format!("send --scheme gitlab --secret target {}", target.url)).run();
    assert!(!ran.exits(1).says("from the").stdout.contains("target"));
}

#[test]
fn silence_and_a_closed_port_are_retried_and_then_given_up() {
    let silent = Target::gated(&[]);
    let send =
        |url| command(&format!("send --scheme standard {url} --timeout 100ms --retry 0s")).run();
    send(silent.url.clone()).exits(1).says("attempt 2: timed out");
    send(format!("http://127.0.0.1:{}/hunter2", free_port()))
        .exits(1)
        .says("attempt 2")
        .says("refused");
}

#[test]
fn https_needs_a_trusted_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let make = |name: &str| {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key \
             -out {name}.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        );
        output(Command::new("openssl").current_dir(&folder).args(arguments.split(' ')));
        folder.path().join(format!("{name}.pem"))
    };
    let (ours, other) = (make("ours"), make("other"));
    let key =
        PrivateKeyDer::from_pem_slice(&fs::read(ours.with_extension("key")).unwrap()).unwrap();
    let chain = vec![CertificateDer::from_pem_file(&ours).unwrap()];
    #[allow(deprecated, reason = "it takes the one provider that is built in")]
    let config = Arc::new(
        ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap(),
    );

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        let heads = listener.incoming().take(2).map(|stream| {
            let connection = ServerConnection::new(config.clone()).unwrap();
            let mut stream = StreamOwned::new(connection, stream.unwrap());
            let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
            let head = String::from_iter(lines.take_while(|line| !line.is_empty()));
            let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n");
            head.contains("webhook-signature: v1,")
        });
        Vec::from_iter(heads)
    });

    let send = |roots| {
        let mut send = command(&format!("send --scheme standard --body - {url}"));
        send.env("SSL_CERT_FILE", roots).env_remove("SSL_CERT_DIR").run()
    };
    send(other).exits(1).says("certificate");
    send(ours).exits(0).says("204");
    assert_eq!(server.join().unwrap(), [false, true]);
}

#[test]
fn a_wrong_call_sends_nothing() {
    let target = Target::answering(&[]);
    let calls = [
        ("stripe --id evt_2 --body -", "keeps the id in the body"),
        ("dropbox --id 1", "gives no id"),
        ("standard --retry 1s,,2s", "a number and a unit"),
        ("standard --timeout 0s", "above zero"),
        ("standard --retry 900000000000s", "longer than a year"),
        ("standard --secret whpk_11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=", "the private one"),
    ];
    for (arguments, cause) in calls {
        let mut send = command(&format!("send {} --scheme {arguments}", target.url));
        send.input(r#"{"id":"evt_1"}"#).run().wrong_call(cause);
    }
    let urls = [
        (target.url.replace("http://", ""), "must look like"),
        (target.url.replace("http://", "ftp://"), "must look like"),
        (target.url.replace("//", "//app:hunter2@"), "password"),
        (target.url.replace("/target", "00000"), "port"),
    ];
    for (url, cause) in urls {
        command(&format!("send --scheme standard {url}")).run().wrong_call(cause);
    }
    assert!(target.seen().is_empty());
}
