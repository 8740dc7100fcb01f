use serde_json::json;
use tower_webhook::scheme;

use crate::support::*;

#[test]
fn every_preset_is_listed_with_what_it_needs() {
    let text = command("schemes").run().exits(0).stdout;
    let lines = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(lines.len(), 83);
    assert!(lines.iter().zip(scheme::all()).all(|(line, scheme)| line[0] == scheme.name()));
    for expected in [
        "stripe --secret",
        "square --secret --url",
        "paypal --setting webhook_id",
        "plaid --secret --setting environment [--setting client_id]",
    ] {
        assert!(lines.iter().any(|line| line.join(" ") == expected), "{expected}");
    }

    let objects = command("schemes --json").run().exits(0).json_lines();
    assert_eq!(objects.len(), 83);
    assert!(objects.contains(&json!({
        "name": "pubsub", "secret": false, "settings": ["audience", "service_account"],
        "optional_settings": [], "signs_url": false, "coverage": "nothing",
    })));
}

#[test]
fn a_scheme_may_be_a_toml_or_json_file() {
    let toml = r#"
        name = "acme"
        signature_header = "X-Hub-Signature-256"
        signatures = [{ algorithm = "hmac_sha256", prefix = "sha256=", encoding = "hex" }]
        id = { header = "X-GitHub-Delivery" }
    "#;
    for (sender, text) in [("github", toml), ("sns", r#" { "preset": "sns" }"#)] {
        let described = file(text);
        for vector in vectors(sender) {
            vector.check(&format!("--scheme-file {}", described.path().display()));
        }
    }
}

#[test]
fn a_wrong_scheme_file_exits_2_and_is_not_quoted() {
    let files = [
        (
            "preset = 'stripe'\ntolerance = '5'",
            "a number and a unit, such as 90s, 10m or 7d at line 2",
        ),
        (r#"{"preset":"stripe","secret":"hunter2"}"#, "unknown field `secret`"),
        ("whsec_hunter2", "cannot use the scheme in"),
        ("", "needs a `preset`"),
    ];
    for (text, cause) in files {
        command("verify --body - --scheme-file").arg(file(text).path()).run().wrong_call(cause);
    }
    command("verify --body - --scheme stripe --scheme-file a")
        .run()
        .wrong_call("cannot be used with");
    command("verify --body -").run().wrong_call("--scheme");
}
