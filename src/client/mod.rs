//! The one HTTP client: the outbox's, and the command's.
//!
//! It adds no header but `Host` and `Content-Length`, follows no redirect, uses no proxy, and dials only
//! the addresses that its [`Guard`] permits.

mod connector;
mod guard;
mod network;
mod reply;

use std::{io, sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, header::CONNECTION};
use http_body::Body;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::ring,
    pki_types::{CertificateDer, pem::PemObject},
};

use self::connector::Connector;
pub use self::{guard::Guard, network::Network, reply::Reply};
use crate::error::{BoxError, ConfigError};

/// How long a connection is kept for the next request. Node.js and Apache close theirs after five
/// seconds, and a request that crosses the closing fails.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Sends requests whose bodies are of type `B`.
#[derive(Debug, Clone)]
pub struct Client<B> {
    client: legacy::Client<HttpsConnector<Connector>, B>,
    /// Each open connection holds a clone.
    sockets: Arc<()>,
    max_kept: usize,
}

/// The certificates that a client trusts.
#[derive(Debug, Clone)]
pub struct Roots(RootCertStore);

impl<B: Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static> Client<B> {
    /// While it has more than `max_kept` connections, it closes each after its request.
    pub fn new(guard: Guard, Roots(roots): Roots, max_kept: usize) -> io::Result<Self> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the stores use it")]
        let provider = ring::default_provider();
        let tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let sockets = Arc::new(());
        let connector = Connector { guard: Arc::new(guard), sockets: Arc::downgrade(&sockets) };
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(connector);
        let client = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(connector);
        Ok(Self { client, sockets, max_kept })
    }

    /// Sends a request, and gives the response once its head has come.
    pub async fn request(
        &self,
        mut request: Request<B>,
    ) -> Result<Response<Incoming>, legacy::Error> {
        if Arc::strong_count(&self.sockets) > self.max_kept {
            request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.client.request(request).await
    }
}

impl Roots {
    /// None, for a client that speaks only HTTP.
    pub fn none() -> Self {
        Self(RootCertStore::empty())
    }

    /// Adds the system's, or those that `SSL_CERT_FILE` names.
    pub fn and_the_systems(mut self) -> Self {
        self.0.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        self
    }

    /// Fails if there are none, since every HTTPS request would.
    pub fn check(&self) -> Result<(), ConfigError> {
        match self.0.is_empty() {
            true => {
                Err(ConfigError::setting("cannot load the root certificates; set SSL_CERT_FILE"))
            }
            false => Ok(()),
        }
    }

    pub(crate) fn add_pem(&mut self, pem: &[u8]) -> Result<(), ConfigError> {
        let certificates = CertificateDer::pem_slice_iter(pem).flatten();
        match self.0.add_parsable_certificates(certificates) {
            (1.., 0) => Ok(()),
            _ => Err(ConfigError::setting(
                "a root certificate must be in PEM, from BEGIN CERTIFICATE to END CERTIFICATE",
            )),
        }
    }
}
