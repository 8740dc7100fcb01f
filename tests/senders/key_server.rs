//! One server on loopback that plays the key servers of PayPal, Amazon, Google and Plaid.

use std::{
    collections::HashMap,
    error::Error,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::Router;
use bytes::Bytes;
use http::{Request, Response, StatusCode, request::Parts};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde_json::{Value, json};
use tower_webhook::{
    WebhookBuilder, WebhookLayer,
    scheme::{self, Fetcher, Scheme, Setting},
};

use crate::{
    keys::{ROOT, RsaKey},
    signing::*,
    support::{Delivery, FakeClock, Gate, NOW, serve},
};

pub(crate) const PLAID_SECRET: &str = "79g03eoofwl8240v776r2h667442119";
pub(crate) const PLAID_LOOKUP: &str = "https://production.plaid.com/webhook_verification_key/get";
const KEY_SET: &str = "https://www.googleapis.com/oauth2/v3/certs";

#[derive(Clone)]
pub(crate) struct KeyServer {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(crate) struct State {
    /// By URL. Each of Plaid's keys is at the lookup's URL, `#` and its id.
    pub(crate) documents: HashMap<String, String>,
    pub(crate) is_down: bool,
    /// Holds each request until it opens.
    pub(crate) gate: Option<Gate>,
    pub(crate) fetches: u64,
    pub(crate) last_url: String,
}

/// The senders whose keys are fetched.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Sender {
    PayPal,
    Sns,
    PubSub,
    Plaid,
}

pub(crate) const SENDERS: [Sender; 4] =
    [Sender::PayPal, Sender::Sns, Sender::PubSub, Sender::Plaid];

impl KeyServer {
    pub(crate) async fn with(keys: &[&RsaKey]) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let app = Router::new().fallback(async move |head: Parts, body: Bytes| {
            let url = head.headers["x-url"].to_str().unwrap();
            let gate = {
                let mut state = shared.lock().unwrap();
                (state.fetches, state.last_url) = (state.fetches + 1, url.into());
                state.gate.clone()
            };
            if let Some(gate) = gate {
                gate.pass().await;
            }
            shared.lock().unwrap().answer(url, &body)
        });
        let server = Self { address: serve(app).await, state };
        server.publish(keys);
        server
    }

    /// Serves these keys, and no others.
    pub(crate) fn publish(&self, keys: &[&RsaKey]) {
        let set = json!({ "keys": Vec::from_iter(keys.iter().map(|key| key.jwk())) });
        let fixed = [(KEY_SET.into(), set.to_string()), (SUBSCRIBE_URL.into(), String::new())];
        let of_keys = keys.iter().flat_map(|key| {
            [
                (paypal_url(key.id), key.certificate.into()),
                (sns_url(key.id), key.certificate.into()),
                (
                    format!("{PLAID_LOOKUP}#{}", key.id),
                    json!({ "key": plaid_jwk(key) }).to_string(),
                ),
            ]
        });
        self.state().documents = of_keys.chain(fixed).collect();
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(crate) fn fetches(&self) -> u64 {
        self.state().fetches
    }
}

impl State {
    fn answer(&self, url: &str, body: &[u8]) -> (StatusCode, String) {
        let plaid_error =
            |code| (StatusCode::BAD_REQUEST, json!({ "error_code": code }).to_string());
        let find = |url: &str| self.documents.get(url).map(|text| (StatusCode::OK, text.clone()));
        match serde_json::from_slice::<Value>(body) {
            _ if self.is_down => (StatusCode::BAD_GATEWAY, String::new()),
            Ok(asked) if asked["client_id"] != "client" || asked["secret"] != PLAID_SECRET => {
                plaid_error("INVALID_API_KEYS")
            }
            Ok(asked) => find(&format!("{url}#{}", asked["key_id"].as_str().unwrap()))
                .unwrap_or_else(|| plaid_error("INVALID_WEBHOOK_VERIFICATION_KEY_ID")),
            Err(_) => find(url).unwrap_or((StatusCode::NOT_FOUND, String::new())),
        }
    }
}

impl Fetcher for KeyServer {
    async fn fetch(
        &self,
        mut request: Request<Bytes>,
    ) -> Result<Response<Bytes>, Box<dyn Error + Send + Sync>> {
        let url =
            std::mem::replace(request.uri_mut(), format!("http://{}/", self.address).parse()?);
        request.headers_mut().insert("x-url", url.to_string().parse()?);
        let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(0).build_http();
        let (head, body) = client.request(request.map(Full::new)).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}

impl Sender {
    pub(crate) fn scheme(self, server: &KeyServer) -> Scheme {
        let scheme = match self {
            Self::PayPal => {
                scheme::paypal().setting(Setting::WebhookId, WEBHOOK_ID).root_certificates(ROOT)
            }
            Self::Sns => scheme::sns().setting(Setting::TopicArns, TOPIC),
            Self::PubSub => scheme::pubsub()
                .setting(Setting::Audience, AUDIENCE)
                .setting(Setting::ServiceAccount, ACCOUNT),
            Self::Plaid => scheme::plaid()
                .setting(Setting::Environment, "production")
                .setting(Setting::ClientId, "client"),
        };
        scheme.fetcher(server.clone())
    }

    pub(crate) fn secret(self) -> Option<&'static str> {
        (self == Self::Plaid).then_some(PLAID_SECRET)
    }

    pub(crate) fn builder(self, server: &KeyServer) -> WebhookBuilder {
        WebhookLayer::builder(self.scheme(server)).secrets(self.secret()).clock(FakeClock::at(NOW))
    }

    pub(crate) fn event(self, key: &RsaKey, id: &str) -> Delivery {
        match self {
            Self::PayPal => {
                paypal(key, &format!("{id}-{}", key.id), json!({ "id": id }).to_string())
            }
            Self::Sns => sns(key, "Notification", TOPIC, id),
            Self::PubSub => pubsub(key, id),
            Self::Plaid => plaid(key, id),
        }
    }
}
