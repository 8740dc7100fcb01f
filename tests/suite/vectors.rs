//! Signed requests whose verdicts come from the vendors' own verifiers.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::Value;
use tower_webhook::{
    ConfigError, OutcomeKind, RefusalKind, Verified, Verifier, VerifyError, WebhookLayer,
    scheme::{self, Scheme},
};

use crate::support::*;

#[derive(Deserialize)]
struct Vector {
    name: String,
    sender: String,
    secrets: Vec<String>,
    now: u64,
    method: String,
    url: String,
    headers: Vec<(String, String)>,
    body_base64: String,
    expect: Verdict,
    id: Option<String>,
    #[serde(default)]
    settings: BTreeMap<String, Value>,
    #[serde(default)]
    #[cfg_attr(not(feature = "fetch"), expect(dead_code))]
    documents: BTreeMap<String, String>,
    #[serde(default)]
    roots: Vec<String>,
}

impl Vector {
    /// The scheme, told what the vector says of the receiver. It fetches nothing.
    fn set_up(&self, mut scheme: Scheme) -> Scheme {
        for (name, values) in &self.settings {
            for value in values.as_array().map_or(std::slice::from_ref(values), |list| list) {
                let text = value.as_str().map_or_else(|| value.to_string(), String::from);
                scheme = scheme.setting(name.parse().unwrap(), text);
            }
        }
        #[cfg(feature = "fetch")]
        {
            // SNS's handshake is answered only once its URL has been fetched.
            let body =
                serde_json::from_slice::<Value>(&STANDARD.decode(&self.body_base64).unwrap());
            let confirmation = body
                .ok()
                .and_then(|body| Some((body["SubscribeURL"].as_str()?.into(), String::new())));
            let documents = self.documents.clone().into_iter().chain(confirmation);
            scheme = scheme.fetcher(
                documents.fold(scheme::Documents::new(), |all, (url, text)| all.with(url, text)),
            );
        }
        self.roots.iter().cloned().fold(scheme, Scheme::root_certificates)
    }

    fn delivery(&self) -> Delivery {
        let url: http::Uri = self.url.parse().unwrap();
        let delivery = Delivery::new(STANDARD.decode(&self.body_base64).unwrap())
            .to(url.path_and_query().unwrap().as_str())
            .by(self.method.parse().unwrap());
        self.headers.iter().fold(delivery, |delivery, (name, value)| delivery.and(name, value))
    }

    fn verifier(&self, scheme: Scheme) -> Result<Verifier, ConfigError> {
        Verifier::with_clock(scheme, &self.secrets, FakeClock::at(self.now))
    }

    async fn verify(&self, verifier: &Verifier) -> Result<Verified, VerifyError> {
        let (parts, body) = self.delivery().0.into_parts();
        verifier.verify_async(&parts, body).await
    }
}

#[derive(Deserialize, PartialEq, Debug)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Accept,
    Reject,
}

async fn check(vector: &Vector, scheme: Scheme) {
    let case = format!("{}: {}", vector.sender, vector.name);
    let url: http::Uri = vector.url.parse().unwrap();
    let scheme = vector.set_up(scheme).public_origin(format!(
        "{}://{}",
        url.scheme_str().unwrap(),
        url.authority().unwrap()
    ));
    let body = STANDARD.decode(&vector.body_base64).unwrap();
    let (delivery, clock) = (vector.delivery(), FakeClock::at(vector.now));

    let verifier = vector.verifier(scheme.clone());
    if let Some(feature) = missing_feature(&vector.sender) {
        return assert!(verifier.unwrap_err().to_string().contains(feature), "{case}");
    }
    let verifier = verifier.unwrap_or_else(|error| panic!("{case}: {error}"));
    let verified = vector.verify(&verifier).await.map_err(|error| match error {
        VerifyError::Refused(refusal) => refusal.kind(),
        other => panic!("{case}: {other}"),
    });
    // Only a scheme that fetches its keys cannot be checked at once.
    let at_once = delivery.verify_with(&verifier).map(drop).map_err(|refusal| refusal.kind());
    let fetches = ["paypal", "plaid", "pubsub", "sns"].contains(&&*vector.sender);
    assert_eq!(
        at_once,
        if fetches { Err(RefusalKind::NeedsAsync) } else { verified.clone().map(drop) },
        "{case}"
    );
    assert_eq!(verified.is_ok(), vector.expect == Verdict::Accept, "{case}: {verified:?}");
    assert_eq!(
        verified.as_ref().ok().and_then(|verified| verified.id()),
        vector.id.as_deref(),
        "{case}"
    );

    let layer =
        WebhookLayer::builder(scheme).secrets(&vector.secrets).clock(clock).build().unwrap();
    let handler = Handler::default();
    let app = handler.at(url.path(), &layer);
    let reply = delivery.send(&app).await;
    if vector.expect == Verdict::Reject {
        return assert_eq!((reply.status.as_u16(), handler.runs()), (401, 0), "{case}");
    }
    if vector.name == "handshake" {
        return assert_eq!(
            (reply.outcome().kind(), handler.runs()),
            (OutcomeKind::Handshake, 0),
            "{case}"
        );
    }
    let success = if vector.sender == "discord-events" { 204 } else { 200 };
    assert_eq!((reply.status.as_u16(), handler.runs()), (success, 1), "{case}");
    let (verified, received) = handler.last();
    assert_eq!((verified.id(), &received[..]), (vector.id.as_deref(), &body[..]), "{case}");
    if vector.id.is_some() {
        assert_eq!(delivery.send(&app).await.outcome().kind(), OutcomeKind::Duplicate, "{case}");
    }
}

fn vectors() -> Vec<Vector> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/vectors")).unwrap();
    let files = folder
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|end| end == "jsonl"));
    let text: String = files.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn every_vector_gets_its_verdict_and_its_id() {
    let vectors = vectors();
    assert_eq!(vectors.len(), 390 + 604);
    for vector in &vectors {
        check(vector, scheme::named(vector.sender.trim_end_matches("-ed25519")).unwrap()).await;
        if vector.sender == "svix" {
            check(vector, scheme::standard()).await;
        }
    }
}

/// A wrong path to the type would have `Dispatch` fail every event of a sender.
#[tokio::test]
async fn each_senders_valid_vector_has_a_type_unless_it_is_a_batch_or_has_none() {
    let untyped = "airtable asana dropbox gocardless hubspot line mandrill microsoft-graph okta pubsub qstash \
        quickbooks rfc9421 sendgrid twilio vonage xero";
    for vector in vectors()
        .iter()
        .filter(|vector| vector.name == "valid" && missing_feature(&vector.sender).is_none())
    {
        let scheme = scheme::named(vector.sender.trim_end_matches("-ed25519")).unwrap();
        let scheme = scheme.public_origin(tower_webhook::testing::ORIGIN);
        let verifier = vector.verifier(vector.set_up(scheme)).unwrap();
        let has_none = vector.verify(&verifier).await.unwrap().event_type().is_none();
        assert_eq!(
            has_none,
            untyped.split(' ').any(|name| name == vector.sender),
            "{}",
            vector.sender
        );
    }
}
