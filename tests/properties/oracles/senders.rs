//! Every preset that this build's `Signer` can sign for, with what its sender says that it signs.

use std::sync::LazyLock;

use http::{Request, header::CONTENT_TYPE, request::Parts};
use tower_webhook::{
    Signer, Verifier,
    scheme::{self, Algorithm, Encoding, Field, Part, Scheme, TimeFormat},
    testing,
};

use self::Piece::*;
use super::{
    input::Input,
    support::{FORM, head, now},
};

const OPTIONAL: [(&[&str], bool); 4] = [
    (&["discord", "discord-events", "telnyx"], cfg!(feature = "ed25519")),
    (&["sendgrid"], cfg!(feature = "ecdsa")),
    (&["intercom", "mandrill", "trello", "twilio", "vercel"], cfg!(feature = "sha1")),
    (&["wise"], cfg!(feature = "rsa")),
];
#[path = "protocols.rs"]
mod protocols;
use protocols::OTHER_PROTOCOLS;

pub(crate) static SENDERS: LazyLock<Vec<Sender>> = LazyLock::new(|| {
    let presets = scheme::all().filter(|scheme| {
        OPTIONAL.iter().all(|(names, is_built)| *is_built || !names.contains(&scheme.name()))
    });
    let presets = presets.filter(|scheme| !OTHER_PROTOCOLS.contains(&scheme.name()));
    presets.chain([id_between_delimiters()]).map(Sender::new).collect()
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Piece {
    Method,
    Url,
    Id,
    Time,
    Body,
    Signature,
}

/// A request, by its pieces. The URL is a path and a query, and the signature has its prefix.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Delivery([Vec<u8>; 6]);

pub(crate) struct Sender {
    pub(crate) name: String,
    pub(super) verifier: Verifier,
    pub(super) secret: &'static str,
    /// The signed pieces, in order. A sender of a token has none.
    pub(super) signs: &'static [Piece],
    pub(super) delimiter: &'static str,
    pub(super) signature_header: String,
    pub(super) id_header: Option<String>,
    pub(super) time_header: Option<String>,
    /// The prefix of the time, where that is in the signature header.
    pub(super) time_entry: Option<&'static str>,
    signer: Signer,
}

/// No preset has this shape.
fn id_between_delimiters() -> Scheme {
    Scheme::new("id-between", "signature")
        .signature(Algorithm::HmacSha512, "", Encoding::Base64)
        .timestamp(Field::header("time"), TimeFormat::Seconds)
        .id(Field::header("id"))
        .signs([Part::Timestamp, Part::Text(":"), Part::Id, Part::Text(":"), Part::Body])
}

fn signed_content(name: &str) -> (&'static [Piece], &'static str) {
    match name {
        "gitlab-signed" | "openai" | "polar" | "standard" | "svix" => (&[Id, Time, Body], "."),
        "twitch" => (&[Id, Time, Body], ""),
        "id-between" => (&[Time, Id, Body], ":"),
        "buildkite" | "calendly" | "elevenlabs" | "generic-timestamp" | "mux"
        | "paystack-timestamp" | "sanity" | "stripe" | "workos" => (&[Time, Body], "."),
        "grafana-timestamp" | "paddle" | "slack" | "webflow" | "zoom" => (&[Time, Body], ":"),
        "discord" | "discord-events" | "sendgrid" | "zendesk" => (&[Time, Body], ""),
        "telnyx" => (&[Time, Body], "|"),
        "box" => (&[Body, Time], ""),
        "trello" => (&[Body, Url], ""),
        "hubspot" => (&[Method, Url, Body, Time], ""),
        "mandrill" | "square" | "twilio" => (&[Url, Body], ""),
        "adyen-header" | "airtable" | "asana" | "bitbucket" | "checkout" | "circleci"
        | "coinbase-commerce" | "docusign" | "dropbox" | "generic-body" | "gitea" | "github"
        | "gocardless" | "grafana" | "intercom" | "jira" | "lemonsqueezy" | "line" | "linear"
        | "meta" | "mollie" | "notion" | "pagerduty" | "paystack" | "quickbooks" | "razorpay"
        | "sentry" | "shopify" | "teams" | "typeform" | "vercel" | "wise" | "woocommerce"
        | "xero" => (&[Body], ""),
        "chargebee" | "gitlab" | "okta" | "postmark" | "telegram" => (&[], ""),
        _ => panic!("say here what {name} signs"),
    }
}

impl Sender {
    fn new(scheme: Scheme) -> Self {
        let scheme = testing::configured(scheme);
        let (name, secret) = (scheme.name().to_owned(), testing::secret(&scheme));
        let signer =
            Signer::with_clock(scheme.clone(), [testing::signing_secret(&scheme)], now).unwrap();
        let mut sample = Request::new("");
        signer.sign(&mut sample).unwrap();
        let header = |starts: &[u8]| {
            let mut plain = sample.headers().iter().filter(|(_, value)| !value.is_sensitive());
            let found = plain.find(|(_, value)| starts.contains(&value.as_bytes()[0]));
            found.map(|(name, _)| name.to_string())
        };
        let (signature_header, line) =
            sample.headers().iter().find(|(_, value)| value.is_sensitive()).unwrap();
        let (signs, delimiter) = signed_content(&name);
        Self {
            name,
            verifier: Verifier::with_clock(scheme, [secret], now).unwrap(),
            secret,
            signs,
            delimiter,
            signature_header: signature_header.to_string(),
            id_header: header(b"m"),
            time_header: header(b"12"),
            time_entry: ["t=", "ts=", "timestamp="]
                .into_iter()
                .find(|t| line.as_bytes().starts_with(t.as_bytes())),
            signer,
        }
    }

    /// The more pieces a sender signs, the likelier it is. One with a key pair is slow, and so rare.
    pub(super) fn choose(input: &mut Input<'_>) -> &'static Self {
        static WEIGHTED: LazyLock<[Vec<&Sender>; 2]> = LazyLock::new(|| {
            let all = SENDERS.iter().flat_map(|sender| vec![sender; sender.signs.len().max(1)]);
            let quick = all.clone().filter(|sender| !sender.has_key_pair());
            [quick.collect(), all.collect()]
        });
        let senders = &WEIGHTED[usize::from(input.rarely())];
        input.pick(senders)
    }

    fn has_key_pair(&self) -> bool {
        matches!(&*self.name, "discord" | "discord-events" | "sendgrid" | "telnyx" | "wise")
    }

    /// `None` if HTTP cannot carry it, or the signer refuses it.
    pub(super) fn sign(&self, url: &[u8], id: &[u8], body: &[u8]) -> Option<Delivery> {
        let mut body = body.to_vec();
        let opening = match &*self.name {
            "linear" => r#"{"webhookTimestamp":1798761600000,"data":"#,
            "mandrill" => "mandrill_events=",
            "wise" => r#"{"subscription_id":"00000000-0000-4000-8000-000000000000","data":"#,
            _ => "",
        };
        body.splice(..0, opening.bytes());
        let headers = self.id_header.iter().map(|name| (&**name, id));
        let parts = head(url, headers.chain([(CONTENT_TYPE.as_str(), FORM.as_bytes())]))?;
        let mut request = Request::from_parts(parts, body);
        self.signer.sign(&mut request).ok()?;

        let value = |name: &String| request.headers()[name].to_str().unwrap();
        let line = value(&self.signature_header);
        let (time, signature) = match self.time_entry {
            Some(prefix) => line[prefix.len()..].split_once([',', ';']).unwrap(),
            None => (self.time_header.as_ref().map_or("", value), line),
        };
        let url = request.uri().to_string();
        let pieces =
            [b"POST", url.as_bytes(), id, time.as_bytes(), request.body(), signature.as_bytes()];
        Some(Delivery(pieces.map(Vec::from)))
    }

    pub(super) fn head(&self, delivery: &Delivery) -> Option<Parts> {
        let line = match self.time_entry {
            Some(prefix) => {
                [prefix.as_bytes(), &delivery[Time], b",", &delivery[Signature]].concat()
            }
            None => delivery[Signature].clone(),
        };
        let mut headers = vec![("content-type", FORM.as_bytes()), (&self.signature_header, &line)];
        headers.extend(self.id_header.as_deref().zip(Some(&delivery[Id][..])));
        headers.extend(self.time_header.as_deref().zip(Some(&delivery[Time][..])));
        let mut parts = head(&delivery[Url], headers)?;
        parts.method = delivery[Method][..].try_into().ok()?;
        Some(parts)
    }
}

impl std::ops::Index<Piece> for Delivery {
    type Output = Vec<u8>;

    fn index(&self, piece: Piece) -> &Vec<u8> {
        &self.0[piece as usize]
    }
}

impl std::ops::IndexMut<Piece> for Delivery {
    fn index_mut(&mut self, piece: Piece) -> &mut Vec<u8> {
        &mut self.0[piece as usize]
    }
}

impl std::fmt::Debug for Delivery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|piece| piece.escape_ascii().to_string())).finish()
    }
}
