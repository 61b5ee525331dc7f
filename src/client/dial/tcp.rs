//! Connecting to whichever of a host's addresses answers first (RFC 8305 §5).

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream};
use tokio::time::Instant;

/// The head start of one address over the next.
const STAGGER: Duration = Duration::from_millis(250);

/// Starts on the next address whenever one fails or has had its head start.
pub(super) async fn connect(
    mut addresses: Vec<SocketAddr>,
    local: Option<IpAddr>,
) -> io::Result<TcpStream> {
    addresses.retain(|address| local.is_none_or(|local| local.is_ipv6() == address.is_ipv6()));
    let mut untried = addresses.into_iter();
    let (mut attempts, mut failure) = (Vec::new(), None);
    let mut stagger = pin!(tokio::time::sleep(STAGGER));
    let mut is_due = true;
    poll_fn(|cx| {
        loop {
            if std::mem::take(&mut is_due)
                && let Some(address) = untried.next()
            {
                attempts.push(Box::pin(attempt(address, local)));
                stagger.as_mut().reset(Instant::now() + STAGGER);
            }
            for index in (0..attempts.len()).rev() {
                match attempts[index].as_mut().poll(cx) {
                    Poll::Pending => continue,
                    Poll::Ready(Ok(stream)) => return Poll::Ready(Ok(stream)),
                    Poll::Ready(Err(error)) => failure = Some(join(failure.take(), error)),
                }
                drop(attempts.remove(index));
                is_due = true;
            }
            match (untried.len(), attempts.len()) {
                (0, 0) => return Poll::Ready(Err(failure.take().unwrap_or_else(wrong_family))),
                (0, _) => return Poll::Pending,
                _ if is_due || stagger.as_mut().poll(cx).is_ready() => is_due = true,
                _ => return Poll::Pending,
            }
        }
    })
    .await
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
fn join(earlier: Option<io::Error>, error: io::Error) -> io::Error {
    match earlier {
        None => error,
        Some(earlier) if earlier.to_string().len() > 200 => earlier,
        Some(earlier) => io::Error::new(error.kind(), format!("{earlier}; {error}")),
    }
}

fn wrong_family() -> io::Error {
    let cause = "the host has no address in the family of `local_ip`";
    io::Error::new(io::ErrorKind::AddrNotAvailable, cause)
}
