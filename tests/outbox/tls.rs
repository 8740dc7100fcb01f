//! Deliveries over real TLS, with certificates that openssl makes.

use std::{fs, net::SocketAddr, path::Path, process::Command, sync::Arc};

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tower_webhook::outbox::{EndpointConfig, Outbox};

use crate::{
    databases::sqlite,
    network::{PUBLIC, StandIn},
    receiver::Receiver,
    servers::output,
    support::*,
};

fn certificate(folder: &Path, name: &str) -> Vec<u8> {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key \
         -out {name}.pem -addext subjectAltName=DNS:acme.test -addext basicConstraints=critical,CA:FALSE"
    );
    output(Command::new("openssl").current_dir(folder).args(arguments.split(' ')));
    fs::read(folder.join(format!("{name}.pem"))).unwrap()
}

/// Ends TLS in front of the receiver.
async fn terminator(certificate: &[u8], key: &Path, receiver: SocketAddr) -> SocketAddr {
    let chain = vec![CertificateDer::from_pem_slice(certificate).unwrap()];
    #[allow(deprecated, reason = "it takes the one provider that is built in")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            let accepting = acceptor.accept(listener.accept().await.unwrap().0);
            tokio::spawn(async move {
                let (mut secure, mut plain) =
                    (accepting.await?, TcpStream::connect(receiver).await?);
                tokio::io::copy_bidirectional(&mut secure, &mut plain).await
            });
        }
    });
    address
}

#[tokio::test]
async fn a_delivery_needs_a_trusted_certificate_for_its_name() {
    let ((folder, store), receiver) = (sqlite().await, Receiver::accepting().await);
    let [ours, other] = ["ours", "other"].map(|name| certificate(folder.path(), name));
    let server = terminator(&ours, &folder.path().join("ours.key"), receiver.address).await;
    let network = StandIn::leading_to(server);
    network.resolve_to(&[PUBLIC]);

    let mut errors = Vec::new();
    for (id, root, host) in
        [("good", &ours, "acme"), ("name", &ours, "evil"), ("root", &other, "acme")]
    {
        let outbox = Outbox::builder(&store, KEY).network(network.clone()).root_certificates(root);
        let outbox = outbox.build().unwrap();
        let config = EndpointConfig::new(format!("https://{host}.test/hook?a=1"));
        let secret = outbox.tenant(id).add(config).await.unwrap().secret;
        publish(&outbox.tenant(id), [id]).await;
        if work(&outbox).await.succeeded == 1 {
            let (request, verifier) =
                (receiver.last(), standardwebhooks::Webhook::new(secret.expose()));
            verifier.unwrap().verify(&request.body, &request.headers).unwrap();
        }
        errors.push(details(&outbox, id).await.attempts.remove(0).error.unwrap_or_default());
    }
    assert_eq!(
        (receiver.ids(), receiver.last().uri),
        (vec!["good".into()], "/hook?a=1".parse().unwrap())
    );
    assert_eq!(network.take_dialled(), ["11.0.0.1:443"; 3]);
    assert!(
        errors[1].contains("not valid for name") && errors[2].contains("UnknownIssuer"),
        "{errors:?}"
    );
}
