use std::{
    error::Error,
    sync::{Arc, Mutex},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{Request, Response, Uri, request::Parts};
use serde_json::Value;
use tower_webhook::{
    Verifier,
    scheme::{self, Fetcher, Scheme, Setting},
};

use self::rsa::ONE;
use super::{
    input::Input,
    reach::reached,
    support::{head, now},
};

#[allow(dead_code, reason = "the senders' tests use the rest")]
#[path = "../../senders/keys/mod.rs"]
mod rsa;

const TOPIC: &str = "arn:aws:sns:eu-west-1:123456789012:orders";
const SNS: &str = "https://sns.eu-west-1.amazonaws.com/";
const SNS_CERTIFICATE: &str =
    "https://sns.eu-west-1.amazonaws.com/SimpleNotificationService-9c64.pem";
const TIME: &str = "2027-01-01T00:00:00Z";
const WORDS: &[&str] = &[
    "a", "7", "-", ".", "/", "..", "@", ":", "?", "#", "\\", "%2e", "_", "s3", "-m", ".sandbox",
    ".cn", ".example",
];

/// Whatever a request or a topic's ARN says, only a URL of the sender's own is fetched, and each such one is.
/// An SNS message passes only with the fields that were signed.
pub fn key_urls(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    input.pick(&[paypal, paypal, sns, sns, topic, topic, sns_fields])(input);
}

/// Keeps each URL, and answers it with a certificate. It uses no network.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<String>>>);

impl Fetcher for Recorder {
    async fn fetch(
        &self,
        request: Request<Bytes>,
    ) -> Result<Response<Bytes>, Box<dyn Error + Send + Sync>> {
        self.0.lock().unwrap().push(request.uri().to_string());
        Ok(Response::new(ONE.certificate.into()))
    }
}

/// Whether the request passed, and what was fetched for it. `None` if the scheme's settings are refused.
fn deliver(scheme: Scheme, head: &Parts, body: String) -> Option<(bool, Vec<String>)> {
    let (recorder, body) = (Recorder::default(), Bytes::from(body));
    let verifier = Verifier::with_clock(scheme.fetcher(recorder.clone()), [""; 0], now).ok()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let passed = runtime.block_on(async {
        match verifier.handshake_async(head, &body).await {
            Ok(None) => verifier.verify_async(head, body).await.is_ok(),
            answer => answer.is_ok(),
        }
    });
    Some((passed, std::mem::take(&mut recorder.0.lock().unwrap())))
}

fn deliver_to_topic(topic: &str, body: &Value) -> Option<(bool, Vec<String>)> {
    let head = head("/", [("content-type", "text/plain")]).unwrap();
    deliver(scheme::sns().setting(Setting::TopicArns, topic), &head, body.to_string())
}

fn edited(input: &mut Input<'_>, text: &str) -> String {
    let mut bytes = text.into();
    for _ in 0..input.below(3) {
        input.edit(&mut bytes, WORDS);
    }
    String::from_utf8_lossy(&bytes).into()
}

/// The host and the path, as a URL parser sees them, if the URL is HTTPS and has nothing else.
fn host_and_path(url: &str) -> Option<(String, String)> {
    let parsed = url.parse::<Uri>().ok()?;
    let (host, path) = (parsed.host()?, parsed.path());
    (format!("https://{host}{path}") == url).then(|| (host.into(), path.into()))
}

fn is_word(text: &str, marks: &str) -> bool {
    text.chars().all(|character| character.is_ascii_alphanumeric() || marks.contains(character))
}

fn paypal(input: &mut Input<'_>) {
    let url = edited(input, "https://api.paypal.com/v1/notifications/certs/CERT-360caa42-fca2a594");
    let headers = [
        ("paypal-transmission-id", "1"),
        ("paypal-transmission-time", TIME),
        ("paypal-transmission-sig", "AAAA"),
        ("paypal-auth-algo", "SHA256withRSA"),
        ("paypal-cert-url", &url),
    ];
    let Some(head) = head("/", headers) else { return };
    let url = url.trim_ascii();
    let is_own = host_and_path(url).is_some_and(|(host, path)| {
        let name = path.strip_prefix("/v1/notifications/certs/CERT-").unwrap_or_default();
        let labels = Vec::from_iter(host.split('.'));
        matches!(
            labels[..],
            ["api" | "api-m", "paypal", "com"] | ["api" | "api-m", "sandbox", "paypal", "com"]
        ) && (1..=64).contains(&name.len())
            && is_word(name, "-")
    });
    reached(if is_own { "paypal fetched" } else { "paypal not fetched" });
    let scheme = scheme::paypal().setting(Setting::WebhookId, "ID1");
    let expected = (false, Vec::from_iter(is_own.then(|| url.into())));
    assert_eq!(deliver(scheme, &head, "{}".into()), Some(expected), "{url:?}");
}

fn notification(topic: &str, certificate: &str) -> Value {
    serde_json::json!({
        "Type": "Notification", "Message": "m", "MessageId": "1", "Timestamp": TIME, "TopicArn": topic,
        "SignatureVersion": "2", "Signature": "AAAA", "SigningCertURL": certificate,
    })
}

fn sns(input: &mut Input<'_>) {
    let url = edited(input, SNS_CERTIFICATE);
    let is_own = host_and_path(&url).is_some_and(|(host, path)| {
        let name = path
            .strip_prefix("/SimpleNotificationService-")
            .and_then(|name| name.strip_suffix(".pem"));
        host == "sns.eu-west-1.amazonaws.com" && name.is_some_and(|name| is_word(name, ""))
    });
    reached(if is_own { "sns fetched" } else { "sns not fetched" });
    let expected = (false, Vec::from_iter(is_own.then(|| url.clone())));
    assert_eq!(deliver_to_topic(TOPIC, &notification(TOPIC, &url)), Some(expected), "{url:?}");
}

fn topic(input: &mut Input<'_>) {
    let partitions =
        [("aws", "com"), ("aws-us-gov", "com"), ("aws-cn", "com.cn"), ("aws-eusc", "eu")];
    let partition = input.pick(&partitions).0;
    let topic = edited(input, &TOPIC.replace("aws", partition));
    // A setting loses the white space and the quotation marks around it, which other oracles judge.
    if !topic.starts_with(|first: char| first.is_ascii_alphabetic())
        || !topic.ends_with(|last: char| last.is_ascii_graphic() && !"\"'`".contains(last))
    {
        return;
    }
    let host = || {
        let parts = Vec::from_iter(topic.split(':'));
        let ["arn", partition, "sns", region, account, name] = parts[..] else { return None };
        let (_, end) = partitions.iter().find(|(known, _)| *known == partition)?;
        let fits = is_word(region, "-") && is_word(account, "") && is_word(name, "-_.");
        (fits && !parts.contains(&"")).then(|| format!("sns.{region}.amazonaws.{end}"))
    };
    let url = host().map(|host| format!("https://{host}/SimpleNotificationService-9c64.pem"));
    reached(if url.is_some() { "topic taken" } else { "topic refused" });
    let body = notification(&topic, url.as_deref().unwrap_or(SNS_CERTIFICATE));
    assert_eq!(deliver_to_topic(&topic, &body), url.map(|url| (false, vec![url])), "{topic:?}");
}

fn sns_fields(input: &mut Input<'_>) {
    let kind = input.pick(&["Notification", "SubscriptionConfirmation", "UnsubscribeConfirmation"]);
    let message = input.text(&["m", "\n", "\nMessageId\n2", "\nMessageId\n2\nSubject\n"], 3);
    let subscribe_url =
        edited(input, &format!("{SNS}?Action=ConfirmSubscription")).replace('\n', "");
    let mut fields = vec![
        ("Message", &*message),
        ("MessageId", "1"),
        ("Timestamp", TIME),
        ("TopicArn", TOPIC),
        ("Type", kind),
    ];
    match kind {
        "Notification" => fields.extend(input.one_in(2).then_some(("Subject", "s"))),
        _ => fields.extend([("SubscribeURL", &*subscribe_url), ("Token", "t")]),
    }
    fields.sort_unstable();
    let content =
        String::from_iter(fields.iter().flat_map(|&(name, text)| [name, "\n", text, "\n"]));
    let mut signed = notification(TOPIC, SNS_CERTIFICATE);
    fields.iter().for_each(|&(name, text)| signed[name] = text.into());
    signed["Signature"] = STANDARD.encode(ONE.sign(&content)).into();

    let mut body = signed.clone();
    match (input.below(3), message.split_once("\nMessageId\n")) {
        // The same signed text, split at another line.
        (0 | 1, Some((start, rest))) => {
            reached("sns split anew");
            (body["Message"], body["MessageId"]) =
                (start.into(), format!("{rest}\nMessageId\n1").into());
        }
        (0, None) => {
            let (name, text) = input.pick(&fields);
            body[name] = edited(input, text).into();
        }
        _ => {}
    }
    let (passed, fetched) = deliver_to_topic(TOPIC, &body).unwrap();
    reached(if passed { "sns passed" } else { "sns refused" });
    let confirms = kind == "SubscriptionConfirmation";
    let can_confirm =
        subscribe_url.starts_with(&format!("{SNS}?")) && subscribe_url.parse::<Uri>().is_ok();
    assert_eq!(passed, body == signed && (can_confirm || !confirms), "{body}");
    let visited = Vec::from_iter(fetched.iter().filter(|url| *url != SNS_CERTIFICATE));
    assert_eq!(visited.len(), usize::from(passed && confirms), "{body}");
    assert!(visited.iter().all(|url| url.starts_with(&format!("{SNS}?"))));
}
