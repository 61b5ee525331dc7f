//! Addresses as the server reports them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Stands for the address of a peer that has none.
pub(crate) const NO_ADDR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// An IPv4 client of a dual-stack socket has an IPv4 address, not `::ffff:a.b.c.d`.
pub(crate) fn canonical(mut addr: SocketAddr) -> SocketAddr {
    addr.set_ip(addr.ip().to_canonical());
    addr
}
