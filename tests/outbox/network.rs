//! A stand-in for the network. It asks no name server, and dials nothing but the test's own server.

use std::{
    future::{pending, ready},
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::net::TcpStream;
use tower_webhook::outbox::Network;

/// An address that the guard takes for public. It is only ever recorded.
pub(crate) const PUBLIC: &str = "11.0.0.1";

#[derive(Clone)]
pub(crate) struct StandIn {
    server: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    names: Names,
    lookups: usize,
    silent: Vec<IpAddr>,
    asked_for: Vec<SocketAddr>,
}

/// What a look-up of any name gives.
#[derive(Default)]
pub(crate) enum Names {
    #[default]
    Fail,
    Hang,
    Give(Vec<IpAddr>),
}

impl StandIn {
    /// Every connection leads to `server`, whichever address was asked for.
    pub(crate) fn leading_to(server: SocketAddr) -> Self {
        assert!(server.ip().is_loopback());
        Self { server, state: Arc::default() }
    }

    pub(crate) fn set_names(&self, names: Names) {
        self.state.lock().unwrap().names = names;
    }

    pub(crate) fn resolve_to(&self, addresses: &[&str]) {
        self.set_names(Names::Give(addresses.iter().map(|text| text.parse().unwrap()).collect()));
    }

    /// Has connections to this address hang.
    pub(crate) fn silence(&self, address: &str) {
        self.state.lock().unwrap().silent.push(address.parse().unwrap());
    }

    pub(crate) fn lookups(&self) -> usize {
        self.state.lock().unwrap().lookups
    }

    /// The addresses that the outbox has wanted to dial since the last call.
    pub(crate) fn take_dialled(&self) -> Vec<String> {
        self.state.lock().unwrap().asked_for.drain(..).map(|address| address.to_string()).collect()
    }
}

impl Network for StandIn {
    fn resolve<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<Vec<IpAddr>>> {
        let mut state = self.state.lock().unwrap();
        state.lookups += 1;
        match &state.names {
            Names::Fail => ready(Err(io::Error::other("no such name"))).boxed(),
            Names::Hang => pending().boxed(),
            Names::Give(addresses) => ready(Ok(addresses.clone())).boxed(),
        }
    }

    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<TcpStream>> {
        let mut state = self.state.lock().unwrap();
        state.asked_for.push(address);
        match state.silent.contains(&address.ip()) {
            true => pending().boxed(),
            false => TcpStream::connect(self.server).boxed(),
        }
    }
}
