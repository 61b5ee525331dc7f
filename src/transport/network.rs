//! Blocks of IP addresses.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::wire::misuse;

/// A set of IP networks, such as those whose peers are trusted. Clones share it.
///
/// ```
/// let office = zerohttp::server::Networks::parse(["10.0.0.0/8", "::1"])?;
/// assert!(office.contains("::ffff:10.1.2.3".parse().unwrap()));
/// assert!(!office.contains("192.0.2.1".parse().unwrap()));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Networks(Arc<[Network]>);

impl Networks {
    /// Reads addresses and CIDR blocks. The error names the first that is malformed.
    pub fn parse(networks: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<Self> {
        let parse = |text: &str| {
            Network::parse(text)
                .ok_or_else(|| misuse(format!("{text:?} is not an IP address or a CIDR block")))
        };
        networks.into_iter().map(|text| parse(text.as_ref())).collect::<Result<_, _>>().map(Self)
    }

    /// A peer on a Unix socket is trusted, since the permissions of its file say who may be one.
    pub(crate) fn include_peer(&self, ip: IpAddr, is_unix_socket: bool) -> bool {
        is_unix_socket || self.contains(ip)
    }

    /// Whether `ip` is in one of the networks. An IPv4 address that is mapped to IPv6 counts as itself.
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(ip.to_canonical()))
    }
}

/// A block of addresses, as a setting names it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Network(IpNet);

impl Network {
    /// Reads `10.0.0.0/8`, `fd00::/8`, or one address on its own, which may be in brackets.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.replace(['[', ']'], "");
        text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok().map(Self)
    }

    pub(crate) fn contains(self, ip: IpAddr) -> bool {
        self.0.contains(&ip)
    }
}
