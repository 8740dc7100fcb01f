//! How keys are fetched.

use std::{collections::HashMap, error::Error, fmt, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};

use super::Scheme;
use crate::{error::BoxError, payload::json};

/// Makes the HTTPS requests by which a sender's keys are fetched, and an SNS subscription is confirmed.
///
/// The default one dials only public addresses, ignores proxy variables and follows no redirect. Replace
/// it to go through a proxy, or in tests. Every URL has been matched against the sender's own by then.
pub trait Fetcher: Send + Sync + 'static {
    /// Sends the request, and gives the response whatever its status. It must follow no redirect. The
    /// error is logged, and for Plaid the request's body holds a secret.
    fn fetch(
        &self,
        request: Request<Bytes>,
    ) -> impl Future<Output = Result<Response<Bytes>, Box<dyn Error + Send + Sync>>> + Send;
}

/// A [`Fetcher`] that serves fixed texts and uses no network. Any other URL gets 404.
///
/// Plaid's key is at its lookup's URL, followed by `#` and the key's id.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Documents(HashMap<String, Bytes>);

impl Documents {
    /// No documents.
    pub fn new() -> Self {
        Self::default()
    }

    /// Serves `document` at `url`.
    pub fn with(mut self, url: impl Into<String>, document: impl Into<Bytes>) -> Self {
        self.0.insert(url.into(), document.into());
        self
    }
}

impl Fetcher for Documents {
    async fn fetch(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let url = match json::text_at(request.body(), "key_id") {
            Some(key_id) => format!("{}#{key_id}", request.uri()),
            None => request.uri().to_string(),
        };
        let document = self.0.get(&url);
        let status = if document.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND };
        Ok(Response::builder().status(status).body(document.cloned().unwrap_or_default())?)
    }
}

impl Scheme {
    /// Fetches the sender's keys with `fetcher`, in place of the default one.
    pub fn fetcher(mut self, fetcher: impl Fetcher) -> Self {
        self.receiver.fetcher = Some(ErasedFetcher::new(fetcher));
        self
    }
}

type Fetch =
    dyn Fn(Request<Bytes>) -> BoxFuture<'static, Result<Response<Bytes>, BoxError>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct ErasedFetcher(pub(crate) Arc<Fetch>);

impl ErasedFetcher {
    pub(crate) fn new(fetcher: impl Fetcher) -> Self {
        let fetcher = Arc::new(fetcher);
        Self(Arc::new(move |request| {
            let fetcher = fetcher.clone();
            Box::pin(async move { fetcher.fetch(request).await })
        }))
    }
}

impl fmt::Debug for ErasedFetcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Fetcher")
    }
}
