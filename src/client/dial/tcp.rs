//! Connecting to whichever of a host's addresses answers first.

use std::io;
use std::net::{IpAddr, SocketAddr};

use tokio::net::{TcpSocket, TcpStream};

use super::stagger;

pub(super) async fn connect(
    mut addresses: Vec<SocketAddr>,
    local: Option<IpAddr>,
) -> io::Result<TcpStream> {
    addresses.retain(|address| local.is_none_or(|local| local.is_ipv6() == address.is_ipv6()));
    let attempts = addresses.into_iter().map(|address| attempt(address, local));
    let connected = stagger::first_success(attempts).await;
    connected.map_err(|errors| errors.into_iter().reduce(join).unwrap_or_else(wrong_family))
}

async fn attempt(address: SocketAddr, local: Option<IpAddr>) -> io::Result<TcpStream> {
    let connect = async {
        let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
        socket.set_nodelay(true)?;
        if let Some(local) = local {
            socket.bind(SocketAddr::new(local, 0))?;
        }
        socket.connect(address).await
    };
    connect.await.map_err(|error| io::Error::new(error.kind(), format!("{error} at {address}")))
}

/// Keeps both causes, since the last address is often the least telling, up to a readable length.
fn join(earlier: io::Error, error: io::Error) -> io::Error {
    match earlier.to_string().len() {
        ..=200 => io::Error::new(error.kind(), format!("{earlier}; {error}")),
        _ => earlier,
    }
}

fn wrong_family() -> io::Error {
    let cause = "the host has no address in the family of `local_ip`";
    io::Error::new(io::ErrorKind::AddrNotAvailable, cause)
}
