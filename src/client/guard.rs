//! Which addresses may be dialled. Whoever chooses a URL must not reach the network behind this server.

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, LazyLock},
};

use ipnet::IpNet;

use super::network::{Network, System};

/// The ranges in which public addresses lie. Mapped and NAT64 addresses are outside them.
static UNICAST: LazyLock<Vec<IpNet>> = LazyLock::new(|| ranges(&["0.0.0.0/0", "2000::/3"]));

/// The parts of those that are not public, after IANA's registries of special-purpose addresses.
static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    ranges(&[
        "0.0.0.0/8",
        "10.0.0.0/8",
        "100.64.0.0/10",
        "127.0.0.0/8",
        // Azure's hosts answer their guests at this otherwise public address.
        "168.63.129.16/32",
        "169.254.0.0/16",
        "172.16.0.0/12",
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "192.168.0.0/16",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/4",
        "240.0.0.0/4",
        "2001::/23",
        "2001:db8::/32",
        "2002::/16",
        "3fff::/20",
    ])
});

/// The prefix under which a NAT64 gateway reaches the IPv4 address in the last 32 bits.
const NAT64: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

/// Resolves a host to those of its addresses that are public or that have been allowed.
#[derive(Clone)]
pub struct Guard {
    pub(crate) network: Arc<dyn Network>,
    pub(crate) allowed: Vec<IpNet>,
    /// Whether the URLs are the operator's own, so that no address is refused.
    is_open: bool,
}

fn ranges(texts: &[&str]) -> Vec<IpNet> {
    texts.iter().map(|text| text.parse().expect("the ranges above are valid")).collect()
}

impl Guard {
    pub(crate) fn public_only() -> Self {
        Self { network: Arc::new(System), allowed: Vec::new(), is_open: false }
    }

    /// Permits every address.
    #[cfg(feature = "cli")]
    pub fn open() -> Self {
        Self { is_open: true, ..Self::public_only() }
    }

    /// The addresses that may be dialled for the host of a URL. If it has only others, the error is of
    /// the kind `PermissionDenied`. That names no address, since a customer may be shown it.
    pub(crate) async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        let mut addresses = match host.trim_matches(['[', ']']).parse() {
            Ok(literal) => vec![literal],
            Err(_) => self.network.resolve(host).await.map_err(io::Error::other)?,
        };
        if addresses.is_empty() {
            return Err(io::Error::other("the host has no address"));
        }
        addresses.retain(|address| self.permits(*address));
        if addresses.is_empty() {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "the host's address is not public",
            ));
        }
        Ok(addresses)
    }

    fn permits(&self, address: IpAddr) -> bool {
        let is_in = |ranges: &[IpNet], address| ranges.iter().any(|range| range.contains(&address));
        let behind_gateway = match address {
            IpAddr::V6(address) if address.segments().starts_with(&NAT64) => {
                Some(Ipv4Addr::from_bits(address.to_bits() as u32).into())
            }
            _ => None,
        };
        let is_public = is_in(&UNICAST, address) && !is_in(&SPECIAL, address);
        self.is_open
            || (is_public || is_in(&self.allowed, address.to_canonical()))
                && behind_gateway.is_none_or(|inner| self.permits(inner))
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("allowed", &self.allowed).finish_non_exhaustive()
    }
}
