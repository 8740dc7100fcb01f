//! Every preset: sign, deliver, deliver again, then flip each signed part.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::Method;
use serde_json::Value;
use tower_webhook::{
    OutcomeKind, StoreOutage,
    scheme::{self, Coverage},
};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Signed {
    Body,
    /// The body is not signed, but a signature passes with only one.
    OneBody,
    Id(&'static str),
    /// The header that holds the time.
    Time(&'static str),
    Url,
    Method,
    /// Those of the token that is the signature.
    Claims,
    /// Some text of the body, and another for its place.
    InBody(&'static str, &'static str),
    /// The same in a header.
    InHeader(&'static str, &'static str, &'static str),
}

#[derive(Clone, Copy, PartialEq)]
enum Again {
    Acknowledged(u16),
    /// The reply matters.
    Unavailable,
    Runs,
}

struct Case {
    name: &'static str,
    /// Its header or, for a sender that signs in the body, its JSON pointer.
    signature: &'static str,
    signed: &'static [Signed],
    headers: &'static [(&'static str, &'static str)],
    /// Holds `4200`, for the test to change.
    body: &'static str,
    event_type: Option<&'static str>,
    again: Again,
}

#[rustfmt::skip]
fn cases() -> Vec<Case> {
    use {Again::*, Signed::*};
    const STANDARD: &[Signed] = &[Body, Id("webhook-id"), Time("webhook-timestamp")];
    const TYPED: &str = r#"{"id":"e1","event_id":"e1","type":"paid","n":4200}"#;
    const BATCH: &str = r#"[{"n":4200}]"#;
    const GITLAB: &str = r#"{"object_kind":"push","n":4200}"#;
    let ok = Acknowledged(200);
    let case = |name, signature, signed, headers, body, event_type, again| Case { name, signature, signed, headers, body, event_type, again };
    vec![
        case("adyen", "/notificationItems/0/NotificationRequestItem/additionalData/hmacSignature", &[Body, InBody("paid", "void"), InBody("EUR", "USD"), InBody("true", "false")], &[], r#"{"notificationItems":[{"NotificationRequestItem":{"eventCode":"paid","amount":{"value":4200}}}]}"#, Some("paid"), ok),
        case("adyen-header", "hmacsignature", &[Body], &[], TYPED, Some("paid"), Runs),
        case("airtable", "x-airtable-content-mac", &[Body], &[], TYPED, None, ok),
        case("app-store", "/signedPayload", &[Claims], &[], r#"{"notificationUUID":"e1","notificationType":"paid","n":4200}"#, Some("paid"), ok),
        case("asana", "x-hook-signature", &[Body], &[], r#"{"events":[{"n":4200}]}"#, None, ok),
        case("bitbucket", "x-hub-signature", &[Body], &[("x-event-key", "repo:push")], TYPED, Some("repo:push"), ok),
        case("box", "box-signature-primary", &[Body, Time("box-delivery-timestamp")], &[], r#"{"id":"e1","trigger":"paid","n":4200}"#, Some("paid"), ok),
        case("buildkite", "x-buildkite-signature", &[Body, Time("x-buildkite-signature")], &[], r#"{"event":"paid","n":4200}"#, Some("paid"), ok),
        case("calendly", "calendly-webhook-signature", &[Body, Time("calendly-webhook-signature")], &[], r#"{"event":"paid","n":4200}"#, Some("paid"), ok),
        case("chargebee", "authorization", &[], &[], r#"{"id":"e1","event_id":"e1","event_type":"paid","n":4200}"#, Some("paid"), ok),
        case("checkout", "cko-signature", &[Body], &[], TYPED, Some("paid"), ok),
        case("circleci", "circleci-signature", &[Body], &[], TYPED, Some("paid"), ok),
        case("coinbase-commerce", "x-cc-webhook-signature", &[Body], &[], r#"{"id":1,"event":{"id":"e1","type":"paid"},"n":4200}"#, Some("paid"), ok),
        case("discord", "x-signature-ed25519", &[Body, Time("x-signature-timestamp")], &[], r#"{"id":"1","type":2,"n":4200}"#, Some("2"), Unavailable),
        case("discord-events", "x-signature-ed25519", &[Body, Time("x-signature-timestamp")], &[], r#"{"type":1,"event":{"type":"A"},"n":4200}"#, Some("A"), Acknowledged(204)),
        case("docusign", "x-docusign-signature-1", &[Body], &[], r#"{"event":"paid","n":4200}"#, Some("paid"), ok),
        case("dropbox", "x-dropbox-signature", &[Body], &[], TYPED, None, Runs),
        case("elevenlabs", "elevenlabs-signature", &[Body, Time("elevenlabs-signature")], &[], TYPED, Some("paid"), ok),
        case("generic-body", "x-webhook-signature", &[Body], &[], TYPED, Some("paid"), ok),
        case("generic-timestamp", "x-signature", &[Body, Time("x-timestamp")], &[], TYPED, Some("paid"), ok),
        case("gitea", "x-gitea-signature", &[Body], &[("x-gitea-event", "push")], TYPED, Some("push"), ok),
        case("github", "x-hub-signature-256", &[Body], &[("x-github-event", "push")], TYPED, Some("push"), ok),
        case("gitlab", "x-gitlab-token", &[], &[], GITLAB, Some("push"), ok),
        case("gitlab-signed", "webhook-signature", STANDARD, &[], GITLAB, Some("push"), ok),
        case("gocardless", "webhook-signature", &[Body], &[], r#"{"events":[{"n":4200}]}"#, None, ok),
        case("grafana", "x-grafana-alerting-signature", &[Body], &[], r#"{"status":"firing","n":4200}"#, Some("firing"), Runs),
        case("grafana-timestamp", "x-grafana-alerting-signature", &[Body, Time("x-grafana-alerting-timestamp")], &[], r#"{"status":"firing","n":4200}"#, Some("firing"), ok),
        case("hubspot", "x-hubspot-signature-v3", &[Body, Url, Method, Time("x-hubspot-request-timestamp")], &[], BATCH, None, ok),
        case("intercom", "x-hub-signature", &[Body], &[], r#"{"id":"e1","topic":"paid","n":4200}"#, Some("paid"), ok),
        case("jira", "x-hub-signature", &[Body], &[], r#"{"webhookEvent":"paid","n":4200}"#, Some("paid"), ok),
        case("lemonsqueezy", "x-signature", &[Body], &[], r#"{"meta":{"event_name":"paid"},"n":4200}"#, Some("paid"), Runs),
        case("line", "x-line-signature", &[Body], &[], r#"{"events":[{"n":4200}]}"#, None, ok),
        case("linear", "linear-signature", &[Body], &[], r#"{"type":"Issue","webhookTimestamp":1798761600000,"n":4200}"#, Some("Issue"), ok),
        case("mailgun", "/signature/signature", &[InBody("1798761600", "1798761601"), InBody("msg_", "msh_"), OneBody], &[], r#"{"event-data":{"id":"e1","event":"opened","n":4200}}"#, Some("opened"), ok),
        case("mandrill", "x-mandrill-signature", &[Body, Url], &[("content-type", FORM)], "mandrill_events=%5B4200%5D", None, Runs),
        case("mercadopago", "x-signature", &[Body, Url, Id("x-request-id"), Time("x-signature")], &[], r#"{"id":1,"action":"paid","data":{"id":"4200"}}"#, Some("paid"), ok),
        case("meta", "x-hub-signature-256", &[Body], &[], r#"{"object":"page","n":4200}"#, Some("page"), ok),
        case("microsoft-graph", "/value/0/clientState", &[], &[], r#"{"value":[{"n":4200}]}"#, None, Runs),
        case("mollie", "x-mollie-signature", &[Body], &[], TYPED, Some("paid"), ok),
        case("mux", "mux-signature", &[Body, Time("mux-signature")], &[], TYPED, Some("paid"), ok),
        case("netlify", "x-webhook-signature", &[Body, Claims], &[("x-netlify-event", "deploy_created")], TYPED, Some("deploy_created"), Runs),
        case("notion", "x-notion-signature", &[Body], &[], TYPED, Some("paid"), ok),
        case("okta", "authorization", &[], &[], r#"{"eventId":"e1","n":4200}"#, None, ok),
        case("openai", "webhook-signature", STANDARD, &[], TYPED, Some("paid"), ok),
        case("paddle", "paddle-signature", &[Body, Time("paddle-signature")], &[], r#"{"event_id":"e1","event_type":"paid","n":4200}"#, Some("paid"), ok),
        case("pagerduty", "x-pagerduty-signature", &[Body], &[], r#"{"event":{"id":"e1","event_type":"paged"},"n":4200}"#, Some("paged"), ok),
        case("paypal", "paypal-transmission-sig", &[Body, InHeader("paypal-transmission-id", "-", "+"), InHeader("paypal-transmission-time", "00Z", "01Z")], &[], r#"{"id":"e1","event_id":"e1","event_type":"paid","n":4200}"#, Some("paid"), ok),
        case("paystack", "x-paystack-signature", &[Body], &[], r#"{"event":"paid","n":4200}"#, Some("paid"), Runs),
        case("paystack-timestamp", "paystack-signature", &[Body, Time("paystack-signature")], &[], r#"{"event":"paid","n":4200}"#, Some("paid"), ok),
        case("plaid", "plaid-verification", &[Body, Claims], &[], r#"{"webhook_type":"ITEM","n":4200}"#, Some("ITEM"), ok),
        case("polar", "webhook-signature", STANDARD, &[], TYPED, Some("paid"), ok),
        case("postmark", "authorization", &[], &[], r#"{"RecordType":"Bounce","n":4200}"#, Some("Bounce"), Runs),
        case("pubsub", "authorization", &[Claims], &[], r#"{"message":{"messageId":"4200"},"subscription":"s"}"#, None, ok),
        case("qstash", "upstash-signature", &[Body, Url, Claims], &[], TYPED, None, ok),
        case("quickbooks", "intuit-signature", &[Body], &[], TYPED, None, ok),
        case("razorpay", "x-razorpay-signature", &[Body], &[], r#"{"event":"paid","n":4200}"#, Some("paid"), ok),
        case("rfc9421", "signature", &[Body, Url, Method, Time("signature-input")], &[], TYPED, None, ok),
        case("sanity", "sanity-webhook-signature", &[Body, Time("sanity-webhook-signature")], &[("sanity-operation", "create")], TYPED, Some("create"), ok),
        case("sendgrid", "x-twilio-email-event-webhook-signature", &[Body, Time("x-twilio-email-event-webhook-timestamp")], &[], BATCH, None, ok),
        case("sentry", "sentry-hook-signature", &[Body], &[("sentry-hook-resource", "issue")], TYPED, Some("issue"), Runs),
        case("shopify", "x-shopify-hmac-sha256", &[Body], &[("x-shopify-topic", "orders/paid")], TYPED, Some("orders/paid"), ok),
        case("slack", "x-slack-signature", &[Body, Time("x-slack-request-timestamp")], &[], r#"{"type":"event_callback","event":{"type":"message"},"event_id":"e1","n":4200}"#, Some("message"), ok),
        case("sns", "/Signature", &[Body, InBody("msg_", "msh_"), InBody(":00.", ":01.")], &[], r#"{"Type":"Notification","Message":"n=4200"}"#, Some("Notification"), ok),
        case("square", "x-square-hmacsha256-signature", &[Body, Url], &[], TYPED, Some("paid"), ok),
        case("standard", "webhook-signature", STANDARD, &[], TYPED, Some("paid"), ok),
        case("stripe", "stripe-signature", &[Body, Time("stripe-signature")], &[], TYPED, Some("paid"), ok),
        case("svix", "svix-signature", &[Body, Id("svix-id"), Time("svix-timestamp")], &[], TYPED, Some("paid"), ok),
        case("teams", "authorization", &[Body], &[], TYPED, Some("paid"), Unavailable),
        case("telegram", "x-telegram-bot-api-secret-token", &[], &[], r#"{"update_id":4200,"message":{}}"#, Some("message"), ok),
        case("telnyx", "telnyx-signature-ed25519", &[Body, Time("telnyx-timestamp")], &[], r#"{"data":{"id":"e1","event_type":"paid"},"n":4200}"#, Some("paid"), ok),
        case("trello", "x-trello-webhook", &[Body, Url], &[], r#"{"action":{"id":"e1","type":"paid"},"n":4200}"#, Some("paid"), ok),
        case("twilio", "x-twilio-signature", &[Body, Url], &[("content-type", FORM)], "From=%2B1&Body=4200", None, Unavailable),
        case("twitch", "twitch-eventsub-message-signature", &[Body, Id("twitch-eventsub-message-id"), Time("twitch-eventsub-message-timestamp")], &[], r#"{"subscription":{"type":"channel.update"},"n":4200}"#, Some("channel.update"), ok),
        case("typeform", "typeform-signature", &[Body], &[], r#"{"id":"e1","event_id":"e1","event_type":"paid","n":4200}"#, Some("paid"), ok),
        case("vercel", "x-vercel-signature", &[Body], &[], TYPED, Some("paid"), ok),
        case("vonage", "authorization", &[Body, Claims], &[], TYPED, None, ok),
        case("webflow", "x-webflow-signature", &[Body, Time("x-webflow-timestamp")], &[], r#"{"triggerType":"paid","n":4200}"#, Some("paid"), ok),
        case("wise", "x-signature-sha256", &[Body], &[], r#"{"subscription_id":"00000000-0000-4000-8000-000000000000","event_type":"paid","n":4200}"#, Some("paid"), ok),
        case("woocommerce", "x-wc-webhook-signature", &[Body], &[("x-wc-webhook-topic", "order.paid")], TYPED, Some("order.paid"), Runs),
        case("workos", "workos-signature", &[Body, Time("workos-signature")], &[], r#"{"id":"e1","event":"user.created","n":4200}"#, Some("user.created"), ok),
        case("xero", "x-xero-signature", &[Body], &[], r#"{"events":[{"n":4200}]}"#, None, ok),
        case("zendesk", "x-zendesk-webhook-signature", &[Body, Time("x-zendesk-webhook-signature-timestamp")], &[], TYPED, Some("paid"), ok),
        case("zoom", "x-zm-signature", &[Body, Time("x-zm-request-timestamp")], &[], r#"{"event":"meeting.ended","n":4200}"#, Some("meeting.ended"), ok),
    ]
}

impl Case {
    /// What the sender gets when the handler answers 200.
    fn success(&self) -> u16 {
        if self.name == "discord-events" { 204 } else { 200 }
    }

    fn delivery(&self) -> Delivery {
        let delivery = kit(preset(self.name)).to("/hook?n=1").body(self.body);
        let headers = self.headers.iter();
        let delivery =
            headers.fold(delivery, |delivery, (name, value)| delivery.header(*name, *value));
        delivery.signed().unwrap().into()
    }

    /// The delivery with another signature, or with none.
    fn resigned(&self, genuine: &Delivery, change: impl Fn(&str) -> Option<String>) -> Delivery {
        if !signs_in_body(self.name) {
            let unsigned = genuine.clone().without(self.signature);
            let changed = change(&genuine.get(self.signature));
            return changed.iter().fold(unsigned, |forged, text| forged.set(self.signature, text));
        }
        let mut body: Value = serde_json::from_slice(genuine.0.body()).unwrap();
        let signature = body.pointer_mut(self.signature).unwrap();
        *signature = change(signature.as_str().unwrap()).into();
        genuine.clone().body(body.to_string())
    }
}

fn flipped(case: &Case, genuine: &Delivery, part: Signed) -> Delivery {
    let genuine = genuine.clone();
    let replaced = |name, from: &str, to: &str| {
        genuine.clone().set(name, &genuine.get(name).replacen(from, to, 1))
    };
    match part {
        Signed::Body | Signed::OneBody => flipped(case, &genuine, Signed::InBody("4200", "4201")),
        Signed::InBody(from, to) => {
            genuine.clone().body(str::from_utf8(genuine.0.body()).unwrap().replace(from, to))
        }
        Signed::InHeader(name, from, to) => replaced(name, from, to),
        Signed::Claims => case.resigned(&genuine, |token| {
            let claims = token.split('.').nth(1).unwrap();
            let spaced = [URL_SAFE_NO_PAD.decode(claims).unwrap(), b" ".into()].concat();
            Some(token.replace(claims, &URL_SAFE_NO_PAD.encode(spaced)))
        }),
        Signed::Id(name) => replaced(name, "msg_", "msh_"),
        // By a second, so that it stays inside the window.
        Signed::Time(name) if genuine.get(name).ends_with('Z') => replaced(name, ":00.", ":01."),
        Signed::Time(name) => replaced(name, &NOW.to_string(), &(NOW + 1).to_string()),
        Signed::Url => genuine.to("/hook?n=2"),
        Signed::Method => genuine.by(Method::GET),
    }
}

#[test]
fn the_table_covers_every_preset() {
    let names: Vec<_> = scheme::all().map(|scheme| scheme.name().to_owned()).collect();
    assert_eq!(names, cases().iter().map(|case| case.name).collect::<Vec<_>>());
    assert_eq!(names.len(), 83);
    assert!(scheme::named("braintree").is_none());
}

#[tokio::test]
async fn each_preset_delivers_once_and_refuses_any_change_to_what_it_signs() {
    for case in cases() {
        let name = case.name;
        if let Some(feature) = missing_feature(name) {
            let error = builder_of(name).build().unwrap_err().to_string();
            assert!(error.contains(&format!("`{feature}` feature")), "{name}: {error}");
            continue;
        }
        let (app, handler) = app_of(name);
        let genuine = case.delivery();
        genuine.send(&app).await.is(case.success(), OutcomeKind::Handled);
        let (verified, body) = handler.last();
        let sent = if signs_in_body(name) { genuine.0.body() } else { case.body.as_bytes() };
        assert_eq!(
            (verified.event_type().as_deref(), &body[..]),
            (case.event_type, sent),
            "{name}"
        );

        let again = genuine.send(&app).await;
        let expected = match case.again {
            Again::Acknowledged(status) => (status, OutcomeKind::Duplicate, 1),
            Again::Unavailable => (503, OutcomeKind::Duplicate, 1),
            Again::Runs => (200, OutcomeKind::Handled, 2),
        };
        assert_eq!(
            (again.status.as_u16(), again.outcome().kind(), handler.runs()),
            expected,
            "{name}"
        );

        let with_a_typo = |signature: &str| {
            let (start, end) = signature.split_at(signature.len() - 10);
            Some(format!("{start}{}{}", if end.starts_with('1') { '2' } else { '1' }, &end[1..]))
        };
        let forgeries = case.signed.iter().map(|part| flipped(&case, &genuine, *part));
        let forgeries = forgeries
            .chain([case.resigned(&genuine, with_a_typo), case.resigned(&genuine, |_| None)]);
        for (n, forged) in forgeries.enumerate() {
            assert_eq!(forged.send(&app).await.status, 401, "{name}: forgery {n}");
        }
        assert_eq!(handler.runs(), expected.2, "{name}");
    }
}

#[tokio::test]
async fn each_preset_survives_a_proxy_that_repeats_every_header() {
    for case in cases().into_iter().filter(|case| missing_feature(case.name).is_none()) {
        let genuine = case.delivery();
        let names = || {
            genuine
                .0
                .headers()
                .keys()
                .map(|name| name.as_str())
                // RFC 9421 signs the value of `Content-Digest`, over all its lines.
                .filter(|name| !["content-type", "content-digest"].contains(name))
        };
        let split =
            names().fold(genuine.clone(), |delivery, name| delivery.and(name, &genuine.get(name)));
        let joined = names().fold(genuine.clone(), |delivery, name| {
            delivery.set(name, &format!("{0}, {0}", genuine.get(name)))
        });
        for delivery in [split, joined] {
            let (app, handler) = app_of(case.name);
            assert_eq!(delivery.send(&app).await.status, case.success(), "{}", case.name);
            assert_eq!(handler.last().0.event_type().as_deref(), case.event_type);
        }
    }
}

#[tokio::test]
async fn no_mangled_request_panics_or_passes_with_other_signed_bytes() {
    let random = &mut fastrand::Rng::with_seed(11);
    let mut mangle = |bytes: &[u8]| {
        let (mut bytes, start) = (bytes.to_vec(), random.usize(..=bytes.len()));
        let end = random.usize(start..=bytes.len().min(start + 4));
        let inserts: [&[u8]; 12] =
            [b"", b",", b";", b"=", b".", b"9", b"+", b"%", b"\xff", b"\"", b"{", b"&"];
        bytes.splice(start..end, random.choice(inserts).unwrap().iter().copied());
        bytes
    };
    for case in cases().into_iter().filter(|case| missing_feature(case.name).is_none()) {
        let (verifier, genuine) = (verifier_of(case.name), case.delivery());
        let payload = genuine.verify_async(&verifier).await.unwrap().payload();
        for _ in 0..40 {
            for (name, value) in genuine.0.headers() {
                let mut mangled = genuine.clone();
                mangled.0.headers_mut().insert(name, mangle(value.as_bytes()).try_into().unwrap());
                if let Ok(verified) = mangled.verify_async(&verifier).await {
                    assert!(verified.timestamp().is_none_or(|at| at == time(NOW)), "{}", case.name);
                }
            }
            let body = mangle(genuine.0.body());
            if let Ok(verified) = genuine.clone().body(body.clone()).verify_async(&verifier).await {
                let is_as_signed = match (case.name, verified.coverage()) {
                    // They sign a form's fields and not their framing.
                    ("mandrill" | "twilio", _) => true,
                    ("app-store", _) => verified.payload() == payload,
                    // Its signed id is in the query, and a body need not repeat it.
                    ("mercadopago", _) => serde_json::from_slice::<Value>(&body)
                        .ok()
                        .is_none_or(|body| body.pointer("/data/id").is_none_or(|id| id == "4200")),
                    (_, Coverage::Fields) => String::from_utf8_lossy(&body).contains("4200"),
                    (_, Coverage::Nothing) => !case.signed.contains(&Signed::Body),
                    _ => body == genuine.0.body()[..],
                };
                assert!(is_as_signed, "{}: {}", case.name, body.escape_ascii());
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_senders_that_never_retry_run_through_an_outage() {
    let never_retry = [
        "buildkite",
        "discord",
        "docusign",
        "elevenlabs",
        "gitea",
        "github",
        "gitlab",
        "gitlab-signed",
        "line",
        "teams",
        "twilio",
    ];
    for case in cases()
        .into_iter()
        .filter(|case| missing_feature(case.name).is_none() && case.again != Again::Runs)
    {
        let store = FaultyStore::new();
        store.go_down();
        let builder = || builder_of(case.name).store("shop", store.clone());
        let reply = case.delivery().send(&app(&builder().build().unwrap()).0).await;
        assert_eq!(
            reply.status,
            if never_retry.contains(&case.name) { 200 } else { 503 },
            "{}",
            case.name
        );

        let strict = builder().on_store_outage(StoreOutage::Refuse).build().unwrap();
        case.delivery().send(&app(&strict).0).await.is(503, OutcomeKind::StoreUnavailable);
    }
}
