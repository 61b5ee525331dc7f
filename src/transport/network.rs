//! Blocks of IP addresses.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use super::misuse;

/// The networks whose peers are trusted to say who the client is.
#[derive(Clone, Debug)]
pub(crate) struct TrustedNetworks(Arc<[Network]>);

impl TrustedNetworks {
    pub(crate) fn parse(networks: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<Self> {
        let parse = |text: &str| {
            Network::parse(text)
                .ok_or_else(|| misuse(format!("{text:?} is not an IP address or a CIDR block")))
        };
        networks.into_iter().map(|text| parse(text.as_ref())).collect::<Result<_, _>>().map(Self)
    }

    /// A peer without an address is on a Unix socket, which its file's permissions guard.
    pub(crate) fn include_peer(&self, ip: IpAddr) -> bool {
        ip.is_unspecified() || self.include(ip)
    }

    pub(crate) fn include(&self, ip: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(ip.to_canonical()))
    }
}

/// The addresses that share their first `prefix` bits with `base`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Network {
    base: IpAddr,
    prefix: u32,
}

impl Network {
    /// Reads `10.0.0.0/8`, `fd00::/8`, or one address on its own.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (base, prefix) = text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
        let base: IpAddr = base.trim_matches(['[', ']']).parse().ok()?;
        let width = if base.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Ok(width), str::parse).ok()?;
        (prefix <= width).then_some(Self { base, prefix })
    }

    pub(crate) fn contains(self, ip: IpAddr) -> bool {
        let shared_bits = match (self.base, ip) {
            (IpAddr::V4(base), IpAddr::V4(ip)) => (base.to_bits() ^ ip.to_bits()).leading_zeros(),
            (IpAddr::V6(base), IpAddr::V6(ip)) => (base.to_bits() ^ ip.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared_bits >= self.prefix
    }
}

/// What counts as one client. It is made of bytes to keep an idle connection small.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(crate) enum ClientKey {
    V4([u8; 4]),
    /// One subscriber has a whole /64 to choose addresses from (RFC 6177).
    V6([u8; 8]),
}

impl From<IpAddr> for ClientKey {
    fn from(ip: IpAddr) -> Self {
        match ip.to_canonical() {
            IpAddr::V4(ip) => Self::V4(ip.octets()),
            IpAddr::V6(ip) => Self::V6(((ip.to_bits() >> 64) as u64).to_be_bytes()),
        }
    }
}
