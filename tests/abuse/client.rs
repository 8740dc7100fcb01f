//! HTTP/1.1 by hand, so that a request can be malformed or left unfinished, and costs no memory.

use bytes::Bytes;
use http::Request;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tower_webhook::{RequestBody, scheme, testing::Delivery};

use crate::server::Server;

/// More than most senders' events.
pub(crate) const USUAL_SIZE: usize = 20_000;

pub(crate) fn signed(delivery: Delivery) -> Request<Bytes> {
    delivery.signed().unwrap().map(RequestBody::into_bytes)
}

/// A new, genuine event. Its head over any other body is a forgery that has to be read.
pub(crate) fn usual(path: &str) -> Request<Bytes> {
    signed(Delivery::new(scheme::standard()).to(path).body(vec![b'x'; USUAL_SIZE]))
}

pub(crate) struct Connection(TcpStream);

impl Connection {
    /// Sends the head, with `framing` as its last line.
    pub(crate) async fn open(server: &Server, request: &Request<Bytes>, framing: &str) -> Self {
        let mut connection = Self(TcpStream::connect(server.address).await.unwrap());
        connection.0.set_nodelay(true).unwrap();
        let mut head = format!("POST {} HTTP/1.1\r\nhost: app\r\n", request.uri());
        for (name, value) in request.headers() {
            head += &format!("{name}: {}\r\n", value.to_str().unwrap());
        }
        connection.write(format!("{head}{framing}\r\n\r\n").as_bytes()).await;
        connection
    }

    pub(crate) async fn declare(server: &Server, request: &Request<Bytes>, length: usize) -> Self {
        Self::open(server, request, &format!("content-length: {length}")).await
    }

    /// Tells whether all was taken: a server that has answered may close early.
    pub(crate) async fn write(&mut self, bytes: &[u8]) -> bool {
        self.0.write_all(bytes).await.is_ok()
    }

    /// `None` if the connection was closed first.
    pub(crate) async fn status(mut self) -> Option<u16> {
        let mut start = *b"HTTP/1.1 000";
        self.0.read_exact(&mut start).await.ok()?;
        str::from_utf8(&start[9..]).unwrap().parse().ok()
    }
}

pub(crate) async fn send(server: &Server, request: &Request<Bytes>) -> Option<u16> {
    let mut connection = Connection::declare(server, request, request.body().len()).await;
    connection.write(request.body()).await;
    connection.status().await
}
