//! Resolving names and dialling addresses.

use std::{
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
};

use futures_util::future::BoxFuture;
use tokio::{net::TcpStream, sync::Semaphore, task::spawn_blocking};

/// A look-up cannot be cancelled, and holds one of the runtime's 512 blocking threads. This bound leaves
/// the rest to the application when name servers hang.
static LOOKUPS: Semaphore = Semaphore::const_new(256);

/// How the outbox resolves names and dials addresses. The provided methods use the system's.
///
/// Replace them to use a resolver of your own or to tunnel through a proxy. The outbox still checks each
/// address between the two calls.
pub trait Network: Send + Sync + 'static {
    /// The addresses of a name, in the order in which to try them.
    fn resolve<'a>(&'a self, name: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        let name = name.to_owned();
        Box::pin(async move {
            let permit = LOOKUPS.acquire().await;
            let lookup = spawn_blocking(move || {
                let _held = permit;
                Ok((name, 0).to_socket_addrs()?.map(|address| address.ip()).collect())
            });
            lookup.await?
        })
    }

    /// A connection to an address that has been checked.
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<TcpStream>> {
        Box::pin(TcpStream::connect(address))
    }
}

pub(super) struct System;

impl Network for System {}
