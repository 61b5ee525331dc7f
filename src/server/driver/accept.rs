//! Taking connections from one listening socket, and pausing when that fails.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::handshake::{Admission, Handshake};
use crate::server::core::connection_info::{NO_ADDR, canonical};
use crate::server::core::shared::WorkGuard;
use crate::server::core::worker::Worker;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Closing a listener resets the connections in its queue, so a shutdown takes them first. This
/// bounds that, since clients may refill the queue as fast as it is emptied.
const MAX_FINAL_ACCEPTS: usize = 65_536;

pub(super) struct Acceptor {
    socket: Socket,
    admission: Rc<Admission>,
    pause: Duration,
    _open: WorkGuard,
}

pub(super) enum Accepted<T> {
    Connection(T),
    /// The queue is empty.
    Nothing,
    /// Accepting has failed, and is to be tried again after this long.
    Pause(Duration),
}

impl Acceptor {
    pub(super) fn new(worker: &Rc<Worker>, socket: Socket, handshake: Handshake) -> Self {
        Self {
            socket,
            admission: Admission::new(worker, handshake),
            pause: FIRST_PAUSE,
            _open: WorkGuard::new(Arc::clone(worker.shared())),
        }
    }

    pub(super) fn socket(&self) -> &Socket {
        &self.socket
    }

    pub(super) fn admission(&self) -> &Rc<Admission> {
        &self.admission
    }

    /// Takes a non-blocking socket without waiting, with its peer's address if it has one.
    pub(super) fn accept(&mut self) -> Accepted<(Socket, Option<SocketAddr>)> {
        let accepted = accept_now(&self.socket);
        self.judge(accepted.map(|(socket, addr)| (socket, addr.as_socket())))
    }

    /// Takes the connections that are still queued, ahead of a close.
    pub(super) fn drain(&mut self, mut take: impl FnMut(Socket, Option<SocketAddr>)) {
        for _ in 0..MAX_FINAL_ACCEPTS {
            match self.accept() {
                Accepted::Connection((socket, addr)) => take(socket, addr),
                Accepted::Pause(Duration::ZERO) => {}
                Accepted::Pause(_) | Accepted::Nothing => break,
            }
        }
    }

    /// Says what follows from the result of an `accept` call.
    pub(super) fn judge<T>(&mut self, accepted: io::Result<T>) -> Accepted<T> {
        use io::ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted, WouldBlock};
        match accepted {
            Ok(connection) => {
                self.pause = FIRST_PAUSE;
                Accepted::Connection(connection)
            }
            Err(error) if error.kind() == WouldBlock => Accepted::Nothing,
            // A client gave up while it was queued (accept(2)).
            Err(error)
                if matches!(error.kind(), ConnectionAborted | ConnectionReset | Interrupted) =>
            {
                Accepted::Pause(Duration::ZERO)
            }
            // Most likely descriptors or memory have run out. The queue keeps the clients.
            Err(error) => {
                if self.admission.worker().flood_limits().accept_warning.allows_another() {
                    tracing::warn!(%error, "cannot accept connections; pausing and retrying");
                }
                let longer = (self.pause * 2).min(LONGEST_PAUSE);
                Accepted::Pause(std::mem::replace(&mut self.pause, longer))
            }
        }
    }
}

/// The address to report for a peer that `accept` gave `addr`.
pub(super) fn remote_addr(addr: Option<SocketAddr>) -> SocketAddr {
    addr.map_or(NO_ADDR, canonical)
}

fn accept_now(listener: &Socket) -> io::Result<(Socket, socket2::SockAddr)> {
    #[cfg(target_os = "linux")]
    return listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
    #[cfg(not(target_os = "linux"))]
    return listener
        .accept()
        .and_then(|(socket, addr)| socket.set_nonblocking(true).map(|()| (socket, addr)));
}
