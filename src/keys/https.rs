//! The default [`Fetcher`].

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use tokio::sync::OnceCell;

use crate::{
    cause::Cause,
    client::{Client, Guard, Roots},
    error::BoxError,
    scheme::Fetcher,
};

/// The largest document. Key sets and chains have a few kilobytes.
pub(super) const MAX_DOCUMENT: usize = 256 << 10;
const MAX_CONNECTIONS: usize = 16;

/// Its client is made at the first fetch, since that reads the system's certificates.
#[derive(Default)]
pub(super) struct Https(pub(super) OnceCell<Client<Full<Bytes>>>);

impl Fetcher for Https {
    async fn fetch(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let make = async || {
            let roots = Roots::none().and_the_systems();
            roots.check()?;
            Ok::<_, BoxError>(Client::new(Guard::public_only(), roots, MAX_CONNECTIONS)?)
        };
        let response = self.0.get_or_try_init(make).await?.request(request.map(Full::new)).await;
        let (head, body) = response.map_err(|error| Cause::of(&error).0)?.into_parts();
        Ok(Response::from_parts(head, Limited::new(body, MAX_DOCUMENT).collect().await?.to_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{self, BufRead, BufReader, Write},
        net::{IpAddr, SocketAddr, TcpListener},
        sync::{Arc, mpsc},
    };

    use futures_util::future::BoxFuture;
    use rustls::{
        ServerConfig, ServerConnection, StreamOwned,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    };
    use tokio::net::TcpStream;

    use super::*;
    use crate::client::Network;

    const ROOT: &[u8] = include_bytes!("../../tests/senders/keys/root.pem");
    const CERTIFICATE: &[u8] = include_bytes!("../../tests/senders/keys/one.pem");
    const KEY: &[u8] = include_bytes!("../../tests/senders/keys/one.key");
    /// An address for documentation, which these tests allow in the place of a public one.
    const ALLOWED: &str = "192.0.2.1";

    /// Gives every name one address, and leads every connection to the test's own server.
    struct StandIn {
        address: IpAddr,
        server: SocketAddr,
    }

    impl Network for StandIn {
        fn resolve<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
            Box::pin(async { Ok(vec![self.address]) })
        }

        fn connect(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<TcpStream>> {
            Box::pin(TcpStream::connect(self.server))
        }
    }

    /// Answers each request with `head` and so many bytes, and reports its first line.
    fn serve(head: &'static str, length: usize) -> (SocketAddr, mpsc::Receiver<String>) {
        #[allow(deprecated, reason = "the client uses it too")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(CERTIFICATE).unwrap()],
                PrivateKeyDer::from_pem_slice(KEY).unwrap(),
            );
        let (tls, listener) = (Arc::new(tls.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
        let (address, (report, requests)) = (listener.local_addr().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut stream =
                    StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
                let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
                if let Some(first) =
                    Vec::from_iter(lines.take_while(|line| !line.is_empty())).first()
                {
                    let _ = report.send(first.clone());
                    let body = "k".repeat(length);
                    let _ =
                        write!(stream, "HTTP/1.1 {head}\r\ncontent-length: {length}\r\n\r\n{body}");
                }
            }
        });
        (address, requests)
    }

    async fn fetch(
        host: &str,
        address: &str,
        server: SocketAddr,
    ) -> Result<Response<Bytes>, String> {
        let (mut guard, mut roots) = (Guard::public_only(), Roots::none());
        guard.network = Arc::new(StandIn { address: address.parse().unwrap(), server });
        guard.allowed.push(ALLOWED.parse::<IpAddr>().unwrap().into());
        roots.add_pem(ROOT).unwrap();
        let fetcher = Https(Client::new(guard, roots, MAX_CONNECTIONS).unwrap().into());
        let request = Request::get(format!("https://{host}/keys")).body(Bytes::new()).unwrap();
        fetcher.fetch(request).await.map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn it_fetches_a_document_up_to_the_limit_and_no_larger() {
        let (server, requests) = serve("200 OK", MAX_DOCUMENT);
        let response = fetch("keys.example.com", ALLOWED, server).await.unwrap();
        assert_eq!(response.body().len(), MAX_DOCUMENT);
        assert_eq!(Vec::from_iter(requests.try_iter()), ["GET /keys HTTP/1.1"]);

        let (server, _requests) = serve("200 OK", MAX_DOCUMENT + 1);
        let error = fetch("keys.example.com", ALLOWED, server).await.unwrap_err();
        assert!(error.contains("limit"), "{error}");
    }

    #[tokio::test]
    async fn it_follows_no_redirect() {
        let (server, requests) = serve("302 Found\r\nlocation: /elsewhere", 0);
        assert_eq!(fetch("keys.example.com", ALLOWED, server).await.unwrap().status(), 302);
        assert_eq!(requests.try_iter().count(), 1);
    }

    #[tokio::test]
    async fn it_asks_no_server_with_another_name_or_a_private_address() {
        let (server, requests) = serve("200 OK", 1);
        let error = fetch("other.example.com", ALLOWED, server).await.unwrap_err();
        assert!(error.contains("certificate"), "{error}");
        let error = fetch("keys.example.com", "127.0.0.1", server).await.unwrap_err();
        assert!(error.contains("not public"), "{error}");
        assert_eq!(requests.try_iter().count(), 0);
    }
}
