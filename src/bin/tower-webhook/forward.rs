//! Makes another service the handler.

use anyhow::Result;
use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{
    HeaderMap, Method, Request, StatusCode, Uri,
    header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST},
    request::Parts,
};
use tower_webhook::Verified;
use tracing::Span;

use crate::{
    client::{Client, client_for},
    output,
    url::Url,
};

/// Besides these, `Connection` names headers that are meant for one connection.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(crate) struct Forward {
    url: Url,
    client: Client,
}

impl Forward {
    pub(crate) fn to(url: Url) -> Result<Self> {
        Ok(Self { client: client_for(&url)?, url })
    }

    /// The target's answer, or a 502, which has the sender try again.
    pub(crate) async fn pass_on(&self, parts: Parts, event: &Verified) -> Response {
        let answer = self.call(parts, event.body().clone()).await;
        let target =
            answer.as_ref().map_or_else(output::causes, |answer| answer.status().to_string());
        Span::current().record("target", &target);
        answer.unwrap_or_else(|_| {
            // A worker's answer goes into the attempt's record, and any other to the sender.
            let cause = event.attempt().map(|_| format!(": {target}")).unwrap_or_default();
            (StatusCode::BAD_GATEWAY, format!("the handler cannot be reached{cause}"))
                .into_response()
        })
    }

    async fn call(&self, parts: Parts, body: Bytes) -> Result<Response> {
        let mut request =
            Request::builder().method(&parts.method).uri(self.uri(&parts)?).body(body.into())?;
        let headers = request.headers_mut();
        *headers = parts.headers;
        drop_hop_by_hop(headers);
        // The client writes the first two anew, and the body is here already.
        for name in [HOST, CONTENT_LENGTH, EXPECT] {
            headers.remove(name);
        }
        let (mut answer, body) = self.client.request(request).await?.into_parts();
        drop_hop_by_hop(&mut answer.headers);
        Ok((answer.status, answer.headers, Body::new(body)).into_response())
    }

    /// A GET has its fields in the query, so there the query is passed on as a body would be.
    fn uri(&self, parts: &Parts) -> Result<Uri> {
        let target = self.url.uri();
        let Some(query) = parts.uri.query().filter(|_| parts.method == Method::GET) else {
            return Ok(target.clone());
        };
        let mark = if target.query().is_some() { '&' } else { '?' };
        Ok(format!("{target}{mark}{query}").parse()?)
    }
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let lines = Vec::from_iter(headers.get_all(CONNECTION).iter().cloned());
    let named = lines.iter().flat_map(|line| line.to_str()).flat_map(|line| line.split(','));
    for name in named.map(str::trim).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
