//! One worker's accept loop on one listening socket.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use socket2::Socket;
use tokio::task::spawn_local;

use super::entrance::Arrival;
use super::{Entrance, NO_ADDR};
use crate::server::conn::Pool;
use crate::transport::Stream;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// Bounds the last look at the queue, which clients may refill as fast as it is emptied.
const MAX_FINAL_ACCEPTS: usize = 65_536;

pub(super) struct Acceptor {
    #[cfg(unix)]
    socket: tokio::io::unix::AsyncFd<Socket>,
    #[cfg(not(unix))]
    socket: tokio::net::TcpListener,
    entrance: Entrance,
}

impl Acceptor {
    pub(super) fn new(socket: Socket, entrance: Entrance) -> io::Result<Self> {
        #[cfg(unix)]
        let socket = crate::transport::sys::watch(socket)?;
        #[cfg(not(unix))]
        let socket = tokio::net::TcpListener::from_std(socket.into())?;
        Ok(Self { socket, entrance })
    }

    /// Accepts until the server stops.
    pub(super) async fn run(self, pool: Rc<Pool>) {
        tokio::select! {
            biased;
            () = pool.worker.roster.stopping() => {}
            () = self.accept_forever(&pool) => {}
        }
        // Closing a listener resets the connections in its queue, so they are taken first.
        for _ in 0..MAX_FINAL_ACCEPTS {
            match accept_now(&socket2::SockRef::from(&self.socket)) {
                Ok((stream, addr)) => self.spawn(&pool, stream, addr),
                Err(error) if concerns_one_connection(&error) => {}
                Err(_) => break,
            }
        }
    }

    async fn accept_forever(&self, pool: &Rc<Pool>) {
        let mut pause = FIRST_PAUSE;
        loop {
            match self.accept().await {
                Ok((stream, addr)) => {
                    pause = FIRST_PAUSE;
                    self.spawn(pool, stream, addr);
                }
                Err(error) if concerns_one_connection(&error) => {}
                // Most likely descriptors or memory have run out. The queue keeps the clients.
                Err(error) => {
                    if pool.worker.may_warn(&pool.worker.warned_of_accept) {
                        tracing::warn!(%error, "cannot accept connections; pausing and retrying");
                    }
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
            }
        }
    }

    async fn accept(&self) -> io::Result<(Stream, SocketAddr)> {
        #[cfg(unix)]
        return self.socket.async_io(tokio::io::Interest::READABLE, accept_now).await;
        #[cfg(not(unix))]
        return self
            .socket
            .accept()
            .await
            .map(|(stream, addr)| (Stream::Tcp(stream), canonical(addr)));
    }

    fn spawn(&self, pool: &Rc<Pool>, stream: Stream, addr: SocketAddr) {
        match self.entrance.receive(pool, stream, addr) {
            Arrival::Ready(connection) => drop(spawn_local(connection)),
            // A second task, so that the one that stays is as small as a plain connection's.
            Arrival::Pending(greeting) => {
                drop(spawn_local(async { greeting.await.map(spawn_local) }))
            }
        }
    }
}

/// Accepts without waiting, and without telling the reactor about a TCP socket.
fn accept_now(listener: &Socket) -> io::Result<(Stream, SocketAddr)> {
    #[cfg(target_os = "linux")]
    let (socket, addr) = listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
    #[cfg(not(target_os = "linux"))]
    let (socket, addr) = listener.accept()?;
    #[cfg(not(target_os = "linux"))]
    socket.set_nonblocking(true)?;

    Ok(match addr.as_socket() {
        #[cfg(unix)]
        None => (Stream::Unix(tokio::net::UnixStream::from_std(socket.into())?), NO_ADDR),
        addr => (Stream::Fresh(socket.into()), addr.map_or(NO_ADDR, canonical)),
    })
}

/// An IPv4 client of a dual-stack socket has an IPv4 address, not `::ffff:a.b.c.d`.
pub(crate) fn canonical(mut addr: SocketAddr) -> SocketAddr {
    addr.set_ip(addr.ip().to_canonical());
    addr
}

/// Whether `error` is about a client that gave up while it was queued (accept(2)).
fn concerns_one_connection(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted};
    matches!(error.kind(), ConnectionAborted | ConnectionReset | Interrupted)
}
