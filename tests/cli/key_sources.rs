//! Settings, roots and documents. Every run that could fetch a key is offline.

use tower_webhook::{scheme, testing};

use crate::support::*;

#[test]
fn offline_a_key_that_no_document_has_is_refused() {
    for sender in ["paypal", "plaid", "pubsub", "sns"] {
        let ran =
            vector(sender, "valid").without("documents").verify(&format!("--scheme {sender}"));
        ran.exits(1).says("refused: the webhook's key is unknown or not trusted");
    }
}

#[test]
fn a_chain_must_end_at_the_senders_root_or_a_given_one() {
    let valid = || vector("app-store", "valid");
    valid().verify("--scheme app-store").exits(0);
    valid().without("roots").verify("--scheme app-store").exits(1).says("not trusted");
}

#[test]
fn a_pass_says_how_little_is_signed() {
    let verify = |sender| vector(sender, "valid").verify(&format!("--scheme {sender}")).exits(0);
    assert!(!verify("paypal").says("signed: only a checksum").stdout.contains("secret"));
    verify("pubsub").says("signed: nothing").says("key: ");
    assert!(!verify("stripe").stdout.contains("signed"));
}

#[test]
fn another_receivers_delivery_is_refused_with_the_setting_to_check() {
    let topic = "--setting topic_arns=arn:aws:sns:eu-west-1:123456789012:other";
    let ran = vector("sns", "valid").without("settings").verify(&format!("--scheme sns {topic}"));
    assert_eq!(ran.exits(1).stdout.matches("check the setting topic_arns").count(), 1);
    vector("sns", "valid").verify(&format!("--scheme sns {topic}")).exits(0);
}

#[test]
fn offline_plaid_ignores_its_credentials() {
    vector("plaid", "valid").verify("--scheme plaid --secret hunter2").exits(0);
}

#[test]
fn a_pem_key_may_be_in_a_file() {
    let valid = vector("wise", "valid");
    let key = file(valid.0["secrets"][0].as_str().unwrap().replace('\n', "\r\n"));
    let arguments = format!("--scheme wise --secret-file {}", key.path().display());
    valid.without("secrets").verify(&arguments).exits(0);
}

#[test]
fn listen_takes_settings_and_roots() {
    let mut listen = command("listen --scheme app-store");
    let notification = vector("app-store", "valid");
    let _files = notification.set_up(&mut listen);
    let listener = Listener::start(&mut listen);
    assert_eq!(listener.begin(notification.request()).status(), 200);
    listener.stop().says("outcome=Handled");
}

#[test]
fn the_test_keys_are_trusted_only_on_request() {
    for sender in ["app-store", "paypal", "plaid", "pubsub", "sns"] {
        let settings = testing::Setup::of(&scheme::named(sender).unwrap()).settings;
        let settings = settings.iter().map(|(name, value)| format!(" --setting {name}={value}"));
        let untrusting = format!("--offline{}", String::from_iter(settings));
        for (flags, code) in [("--trust-test-keys", 0), (&*untrusting, 1)] {
            let listener = listen(&format!("--scheme {sender} {flags}"));
            command(&format!("send --scheme {sender} {}", listener.url())).run().exits(code);
            assert_eq!(listener.stop().stdout.contains("anyone can forge"), code == 0);
        }
    }
    command("verify --body - --scheme stripe --trust-test-keys").run().wrong_call("takes a secret");
}

#[test]
fn send_signs_for_the_receiver_that_it_is_told() {
    let listener = listen("--scheme paypal --trust-test-keys --setting webhook_id=OURS");
    let send = |id| format!("send --scheme paypal --setting webhook_id={id} {}", listener.url());
    command(&send("OURS")).run().exits(0);
    command(&send("THEIRS")).run().exits(1).says("401");
}

#[test]
fn listen_prints_no_secret_that_a_body_holds() {
    let valid = vector("microsoft-graph", "valid");
    let mut listen = command("listen --scheme microsoft-graph --print-body");
    valid.set_up(&mut listen);
    let listener = Listener::start(&mut listen);
    assert_eq!(listener.begin(valid.request()).status(), 200);
    let printed = listener.stop().says("clientState").stdout;
    assert!(!printed.contains(valid.0["secrets"][0].as_str().unwrap()), "{printed}");
}

#[test]
fn a_wrong_setting_root_or_document_exits_2_and_names_its_cause() {
    let text = file("no certificate");
    let paypal = "--scheme paypal --setting webhook_id=1JE4";
    let calls = [
        ("--scheme paypal".into(), "needs the setting webhook_id"),
        ("--scheme paypal --setting webhook_id".into(), "give NAME=VALUE"),
        ("--scheme paypal --setting webhook=1".into(), "a setting is one of webhook_id"),
        ("--scheme paypal --setting webhook_id=".into(), "give a value"),
        ("--scheme stripe --setting audience=a".into(), "takes no setting audience"),
        (format!("{paypal} --setting webhook_id=2"), "two values"),
        (format!("{paypal} --secret hunter2"), "takes no secret"),
        (format!("{paypal} --root no-such-file"), "no-such-file"),
        (format!("{paypal} --root {}", text.path().display()), "certificate"),
        (format!("{paypal} --document https://a.example no-such-file"), "no-such-file"),
        (format!("{paypal} --document a.pem https://a.example"), "a URL, and then a file"),
        (format!("--scheme stripe --root {}", text.path().display()), "takes no root"),
    ];
    for (arguments, cause) in calls {
        for start in ["verify --body -", "listen --addr 127.0.0.1:0"] {
            command(&format!("{start} --offline {arguments}")).run().wrong_call(cause);
        }
    }
}
