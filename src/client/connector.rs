//! Opens a connection to an address that the guard has just permitted, so that no second look-up can
//! lead elsewhere.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::{Uri, uri::Scheme};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};
use tokio::{net::TcpStream, task::JoinSet, time::timeout};
use tower_service::Service;
use tracing::Instrument;

use super::Guard;

/// How long an address is tried alone before the next is tried beside it, as RFC 8305 recommends.
const STAGGER: Duration = Duration::from_millis(250);
/// Addresses of one host that are tried.
const MAX_ADDRESSES: usize = 4;
/// A connection that a request no longer waits for is still made, for the next one. This ends that.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub(super) struct Connector {
    pub(super) guard: Arc<Guard>,
    pub(super) sockets: Weak<()>,
}

/// A connection that counts among its client's.
pub(super) struct Socket {
    stream: TokioIo<TcpStream>,
    _counted: Option<Arc<()>>,
}

impl Service<Uri> for Connector {
    type Response = Socket;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Socket>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (guard, counted) = (self.guard.clone(), self.sockets.upgrade());
        Box::pin(async move {
            let stream = timeout(CONNECT_TIMEOUT, dial(&guard, &uri)).await??;
            stream.set_nodelay(true)?;
            Ok(Socket { stream: TokioIo::new(stream), _counted: counted })
        })
    }
}

async fn dial(guard: &Guard, uri: &Uri) -> io::Result<TcpStream> {
    let port =
        uri.port_u16().unwrap_or(if uri.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 });
    let mut addresses = guard.resolve(uri.host().unwrap_or_default()).await?;
    // The other family comes second, in case this host cannot reach the first at all.
    if let Some(other) =
        addresses.iter().position(|other| other.is_ipv4() != addresses[0].is_ipv4())
    {
        addresses.swap(1, other);
    }
    let mut addresses = addresses.into_iter().take(MAX_ADDRESSES);
    let (mut dialling, mut last_error) = (JoinSet::new(), io::ErrorKind::NotFound.into());
    loop {
        if let Some(address) = addresses.next() {
            let network = guard.network.clone();
            let connecting = async move { network.connect(SocketAddr::new(address, port)).await };
            dialling.spawn(connecting.in_current_span());
        }
        let wait = if addresses.len() > 0 { STAGGER } else { CONNECT_TIMEOUT };
        match timeout(wait, dialling.join_next()).await {
            Ok(Some(joined)) => match joined? {
                Ok(stream) => return Ok(stream),
                Err(error) => last_error = error,
            },
            Ok(None) => return Err(last_error),
            Err(_) => {}
        }
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
