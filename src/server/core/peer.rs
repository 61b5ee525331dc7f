//! What the server remembers of a connection from one request to the next, whatever its protocol.

use std::net::SocketAddr;

use super::connection_info::{ConnectionInfo, ConnectionState, HandshakeInfo, NO_ADDR};
use super::permit::Permit;
use super::worker::Worker;
use crate::transport::{BufferedIo, LONG_OUTPUT, LingerLimits, Receipt, Upgraded};
#[cfg(feature = "http2")]
use crate::wire::http2::Session;

pub(crate) struct Peer {
    info: ConnectionInfo,
    permit: Option<Permit>,
    requests: u64,
    /// The bytes that it has been sent, apart from those in a batch. It stops at its largest value.
    written: u32,
    /// The line endings skipped since the last request, in bytes.
    blank_bytes: u8,
    /// What the connection hook was last told.
    state: ConnectionState,
    #[cfg(feature = "http2")]
    http2: Option<Box<Session>>,
}

impl Peer {
    /// A connection that is ready for its first request.
    #[inline]
    pub(crate) fn open(
        worker: &Worker,
        remote_addr: SocketAddr,
        handshake: Option<HandshakeInfo>,
        permit: Permit,
    ) -> Self {
        let id = worker.new_connection_id();
        let now = worker.clock().now();
        let info = ConnectionInfo::new(id, remote_addr, now, handshake);
        let peer = Self {
            info,
            permit: Some(permit),
            requests: 0,
            written: 0,
            blank_bytes: 0,
            state: ConnectionState::New,
            #[cfg(feature = "http2")]
            http2: None,
        };
        peer.tell_hook(worker);
        peer
    }

    /// Stands in where there is no connection.
    #[inline]
    pub(crate) fn vacant(worker: &Worker) -> Self {
        let info = ConnectionInfo::new(0, NO_ADDR, worker.clock().now(), None);
        Self {
            info,
            permit: None,
            requests: 0,
            written: 0,
            blank_bytes: 0,
            state: ConnectionState::Closed,
            #[cfg(feature = "http2")]
            http2: None,
        }
    }

    pub(crate) fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    /// `None` once it has been closed or hijacked.
    pub(crate) fn permit(&mut self) -> Option<&mut Permit> {
        self.permit.as_mut()
    }

    pub(crate) fn has_requests(&self) -> bool {
        self.requests > 0
    }

    /// Counts a request, and returns its number.
    #[inline]
    pub(crate) fn begin_request(&mut self, worker: &Worker) -> u64 {
        self.requests += 1;
        self.blank_bytes = 0;
        self.enter(ConnectionState::Active, worker);
        self.requests
    }

    /// Counts `len` more bytes of empty lines before the next request, and returns the total.
    pub(crate) fn count_blank_bytes(&mut self, len: u8) -> u8 {
        self.blank_bytes = self.blank_bytes.saturating_add(len);
        self.blank_bytes
    }

    #[inline]
    pub(crate) fn count_written(&mut self, len: u64) {
        self.written = self.written.saturating_add(len.try_into().unwrap_or(u32::MAX));
    }

    /// Whether a close is to ask the kernel what it still holds, though the client will send no more.
    /// The kernel goes on alone only for a while, and in a container not past the process's end.
    #[inline]
    pub(crate) fn may_have_backlog(&self, worker: &Worker) -> bool {
        u64::from(self.written) > LONG_OUTPUT || worker.shutdown().has_begun()
    }

    /// What the client has yet to send to show that it has read its responses, if anything.
    pub(crate) fn awaited_receipt(&self) -> Option<Receipt> {
        #[cfg(feature = "http2")]
        if let Some(session) = &self.http2 {
            return session.awaited_receipt().map(|(frame, unread)| Receipt { frame, unread });
        }
        None
    }

    /// Notes that the connection waits for a request. True if it has served one since it last did.
    #[inline]
    pub(crate) fn go_idle(&mut self, worker: &Worker) -> bool {
        let has_served = self.state == ConnectionState::Active;
        if has_served {
            self.enter(ConnectionState::Idle, worker);
        }
        has_served
    }

    /// Leaves the connection in `io`, and its permit, to a new owner.
    pub(crate) fn hijack(&mut self, io: &mut BufferedIo, worker: &Worker) -> Upgraded {
        worker.drop_connection_values(self.info.id());
        self.enter(ConnectionState::Hijacked, worker);
        let permit = self.permit.take().map(|permit| Box::new(permit.hijacked()) as _);
        // Its task does not hear of a shutdown, so it never waits for longer than one would.
        let config = worker.config();
        let limits =
            LingerLimits { close_timeout: config.shutdown_grace, ..config.linger_limits() };
        Upgraded::new(io, permit, limits)
    }

    /// Notes that the stream has been closed, unless it was handed over.
    pub(crate) fn close(&mut self, worker: &Worker) {
        if self.permit.take().is_some() {
            worker.drop_connection_values(self.info.id());
            self.enter(ConnectionState::Closed, worker);
        }
    }

    #[inline]
    fn enter(&mut self, state: ConnectionState, worker: &Worker) {
        if std::mem::replace(&mut self.state, state) != state {
            self.tell_hook(worker);
        }
    }

    #[inline]
    fn tell_hook(&self, worker: &Worker) {
        if let Some(hook) = &worker.config().on_connection {
            worker.contain("a connection hook", || hook(&self.info, self.state));
        }
    }
}

#[cfg(feature = "http2")]
impl Peer {
    /// Whether it has sent nothing before the input that is in hand.
    pub(crate) fn is_new(&self) -> bool {
        (self.requests, self.blank_bytes) == (0, 0)
    }

    pub(crate) fn switch_to_http2(&mut self, worker: &Worker) {
        self.http2 = Some(Box::new(worker.new_http2_session()));
    }

    /// Its session, if it speaks HTTP/2. While it is busy that is in the endpoint, and this is blank.
    #[inline]
    pub(crate) fn http2_session(&mut self) -> Option<&mut Session> {
        self.http2.as_deref_mut()
    }
}
