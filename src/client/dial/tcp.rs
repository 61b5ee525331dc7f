//! Connecting to whichever of a host's addresses answers first. Each has a head start over the next
//! (RFC 8305 §5).

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};
use tokio::time::Instant;

const HEAD_START: Duration = Duration::from_millis(250);

pub(super) async fn connect(
    mut addresses: Vec<SocketAddr>,
    local: Option<IpAddr>,
) -> io::Result<TcpStream> {
    addresses.retain(|address| local.is_none_or(|local| local.is_ipv6() == address.is_ipv6()));
    let attempts = addresses.into_iter().map(|address| attempt(address, local));
    let connected = first_success(attempts).await;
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

/// The first of `attempts` to succeed, or else their errors in the order in which they came. The
/// next one starts whenever one fails or has had its head start.
pub(super) async fn first_success<T, E>(
    mut attempts: impl ExactSizeIterator<Item = impl Future<Output = Result<T, E>>>,
) -> Result<T, Vec<E>> {
    let mut running = Vec::new();
    let mut errors = Vec::new();
    let mut head_start = pin!(tokio::time::sleep(HEAD_START));
    let mut is_due = true;
    poll_fn(|cx| {
        loop {
            if std::mem::take(&mut is_due)
                && let Some(attempt) = attempts.next()
            {
                running.push(Box::pin(attempt));
                head_start.as_mut().reset(Instant::now() + HEAD_START);
            }
            for index in (0..running.len()).rev() {
                match running[index].as_mut().poll(cx) {
                    Poll::Pending => continue,
                    Poll::Ready(Ok(success)) => return Poll::Ready(Ok(success)),
                    Poll::Ready(Err(error)) => errors.push(error),
                }
                drop(running.remove(index));
                is_due = true;
            }
            match (attempts.len(), running.len()) {
                (0, 0) => return Poll::Ready(Err(std::mem::take(&mut errors))),
                (0, _) => return Poll::Pending,
                _ if is_due || head_start.as_mut().poll(cx).is_ready() => is_due = true,
                _ => return Poll::Pending,
            }
        }
    })
    .await
}
