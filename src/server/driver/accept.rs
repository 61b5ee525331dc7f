//! Taking connections from one listening socket, and pausing when that fails.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;
#[cfg(unix)]
use tokio::time::Instant;

use super::handshake::Handshake;
use crate::server::core::connection_info::{NO_ADDR, canonical};
use crate::server::core::shared::{WorkGuard, WorkerShared};
use crate::server::core::worker::WarningLimit;
#[cfg(unix)]
use crate::transport::sys::{self, Ring};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Closing a listener resets the connections in its queue, so a shutdown takes them first. This
/// bounds that, since clients may refill the queue as fast as it is emptied.
const MAX_FINAL_ACCEPTS: usize = 65_536;

pub(super) struct Acceptor {
    socket: Socket,
    handshake: Handshake,
    /// When `accept` is next worth calling. `None` until a poller reports a connection.
    #[cfg(unix)]
    ready_at: Option<Instant>,
    pause: Duration,
    warning: WarningLimit,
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
    pub(super) fn new(worker: &Arc<WorkerShared>, socket: Socket, handshake: Handshake) -> Self {
        Self {
            socket,
            handshake,
            #[cfg(unix)]
            ready_at: None,
            pause: FIRST_PAUSE,
            warning: WarningLimit::default(),
            _open: WorkGuard::new(Arc::clone(worker)),
        }
    }

    pub(super) fn socket(&self) -> &Socket {
        &self.socket
    }

    pub(super) fn handshake(&self) -> &Handshake {
        &self.handshake
    }

    /// Takes a non-blocking socket without waiting, with its peer's address if it has one.
    fn accept(&mut self) -> Accepted<(Socket, Option<SocketAddr>)> {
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
                if self.warning.allows_another() {
                    tracing::warn!(%error, "cannot accept connections; pausing and retrying");
                }
                let longer = (self.pause * 2).min(LONGEST_PAUSE);
                Accepted::Pause(std::mem::replace(&mut self.pause, longer))
            }
        }
    }
}

/// For a poller.
#[cfg(unix)]
impl Acceptor {
    /// Notes that a connection has been reported. A pause goes on.
    pub(super) fn set_ready(&mut self, now: Instant) {
        self.ready_at.get_or_insert(now);
    }

    pub(super) fn ready_at(&self) -> Option<Instant> {
        self.ready_at
    }

    pub(super) fn is_ready(&self, now: Instant) -> bool {
        self.ready_at.is_some_and(|at| at <= now)
    }

    /// Adds up to `max` connections to `accepted`, if it is ready.
    pub(super) fn accept_ready(
        &mut self,
        ring: &mut Ring,
        now: Instant,
        max: usize,
        accepted: &mut Vec<(Socket, Option<SocketAddr>)>,
    ) {
        // A ring has to be told how many. That also spares the try that finds none, which costs the kernel
        // a new socket: whoever comes after this count is reported anew.
        let queued = ring.is_on().then(|| sys::accept_queue_len(&self.socket)).flatten();
        let queued = queued.filter(|&queued| queued > 0);
        let mut left = queued.map_or(max, |queued| queued.min(max));
        let mut failure = None;
        if queued.is_some() {
            ring.accept(&self.socket, left, |outcome| {
                left -= 1;
                match outcome {
                    Ok(connection) => accepted.push(connection),
                    Err(error) => failure = Some(error),
                }
            });
        }
        let mut outcome = failure.map(|error| self.judge(Err(error)));
        loop {
            match outcome {
                None => {}
                Some(Accepted::Connection(connection)) => accepted.push(connection),
                Some(Accepted::Nothing) => return self.ready_at = None,
                Some(Accepted::Pause(pause)) => return self.ready_at = Some(now + pause),
            }
            if left == 0 || !self.is_ready(now) {
                break;
            }
            left -= 1;
            outcome = Some(self.accept());
        }
        if let Some(queued) = queued {
            self.pause = FIRST_PAUSE;
            self.ready_at.take_if(|_| queued <= max);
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
