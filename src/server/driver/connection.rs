//! A connection's life, from its handshake to its close. Both drivers poll this.
//!
//! ```text
//! Handshaking ──> Idle <──> Busy <──> Detached ──> WebSocket
//!                  ^         ├──> Lingering <─┘        any ──> Closed
//!                  v         v      ^
//!                  └──────> Http2 ──┘
//! ```
//!
//! An idle one lingers too, if it is closed before its client has the last response.

use std::future::poll_fn;
use std::mem::{replace, take};
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use super::context::PooledContext;
use super::handshake::{Admitted, HandshakeFuture};
use super::http1::detached::DetachedConnection;
#[cfg(feature = "http2")]
use super::http2::connection::Http2Connection;
use super::linger::Lingering;
use super::pools::Pools;
use crate::server::core::panics;
use crate::server::core::peer::Peer;
use crate::server::core::worker::Worker;
use crate::server::protocol::interface::AfterRequest;
#[cfg(feature = "websocket")]
use crate::server::protocol::websocket::WebSocketConnection;
use crate::server::request::state::SharedState;
#[cfg(unix)]
use crate::transport::PolledSocket;
use crate::transport::{BufferedIo, Linger, Stream, now_or_never};

/// Its driver must [close](Self::close) it rather than drop it, so that the hooks are told.
pub(super) enum Connection {
    Handshaking(HandshakeFuture),
    /// It waits for a request, and this is all that it holds.
    Idle(Stream, Peer),
    /// The stream and the peer are in the context's state.
    Busy(Box<PooledContext>),
    Detached(Box<DetachedConnection>),
    /// It is busy, and its streams borrow the contexts.
    #[cfg(feature = "http2")]
    Http2(Box<Http2Connection>),
    #[cfg(feature = "websocket")]
    WebSocket(Box<WebSocketConnection>, Peer),
    Lingering(Box<Lingering>, Peer),
    Closed,
}

/// Where a poll has left a connection, unless that waits to be woken.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Status {
    /// Its handshake is over, and it is to be polled again for its first request.
    Opened,
    /// It has no more input. The driver keeps the time until there is.
    Idle {
        has_served: bool,
    },
    /// It has no more input, and has left its output to the driver, which is to
    /// [take](Connection::take_output) and write that.
    Unwritten,
    Closed,
}

impl From<Admitted> for Connection {
    #[inline]
    fn from(admitted: Admitted) -> Self {
        match admitted {
            Admitted::Ready(stream, peer) => Self::Idle(stream, peer),
            Admitted::Pending(future) => Self::Handshaking(future),
        }
    }
}

impl Connection {
    /// Does all that the connection can do now. The driver offers to write up to `output_room`
    /// bytes for it, if nothing else is then left to do.
    #[inline]
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        pools: &Pools,
        output_room: usize,
    ) -> Poll<Status> {
        // Handlers and hooks are contained further in. This is for a stream, or a filter that
        // panics when it is flushed.
        panics::catch(|| self.advance(cx, pools, output_room)).unwrap_or_else(|panic| {
            pools.worker().report_panic("a connection", &panic);
            self.flush_once(pools.worker());
            Poll::Ready(Status::Closed)
        })
    }

    #[inline]
    fn advance(&mut self, cx: &mut Context<'_>, pools: &Pools, output_room: usize) -> Poll<Status> {
        loop {
            let after = match self {
                Self::Idle(..) => {
                    self.borrow_context(pools, &[]);
                    continue;
                }
                Self::Busy(context) => {
                    context.state().borrow_mut().http1().io().set_output_room(output_room);
                    let polled = context.poll(cx);
                    let has_output = {
                        let mut state = context.state().borrow_mut();
                        state.http1().count_traffic();
                        !state.http1().buffered().unwritten().is_empty()
                    };
                    match ready!(polled) {
                        AfterRequest::KeepAlive if has_output => {
                            return Poll::Ready(Status::Unwritten);
                        }
                        AfterRequest::Detached => {
                            let detached = DetachedConnection::new(context.take_detached());
                            self.release_context(pools, |_| Self::Detached(detached));
                            continue;
                        }
                        #[cfg(feature = "http2")]
                        AfterRequest::Http2 => {
                            self.switch_to_http2(pools);
                            continue;
                        }
                        after => {
                            self.release_context(pools, Self::idle_from);
                            after
                        }
                    }
                }
                #[cfg(feature = "http2")]
                Self::Http2(busy) => match ready!(busy.poll(cx, pools.contexts(), output_room)) {
                    AfterRequest::KeepAlive if busy.with_io(|io| !io.output.is_empty()) => {
                        return Poll::Ready(Status::Unwritten);
                    }
                    after => {
                        self.release_http2(pools);
                        after
                    }
                },
                Self::Detached(detached) => {
                    let after = ready!(detached.poll(cx));
                    let state = Rc::clone(detached.state());
                    *self = Self::idle_from(&state);
                    #[cfg(feature = "websocket")]
                    if let Some(socket) = state.borrow_mut().http1().take_successor()
                        && let Self::Idle(_, peer) = replace(self, Self::Closed)
                    {
                        *self = Self::WebSocket(socket, peer);
                        continue;
                    }
                    if after == AfterRequest::KeepAlive {
                        // Requests may have been pipelined behind it.
                        self.borrow_context(pools, state.borrow_mut().http1().buffered().input());
                        continue;
                    }
                    after
                }
                Self::Handshaking(future) => {
                    let Some((stream, peer)) = ready!(future.as_mut().poll(cx)) else { break };
                    *self = Self::Idle(stream, peer);
                    return Poll::Ready(Status::Opened);
                }
                #[cfg(feature = "websocket")]
                Self::WebSocket(socket, _) => break ready!(socket.poll(cx, output_room > 0)),
                Self::Lingering(lingering, _) => break ready!(lingering.poll(cx, pools.worker())),
                Self::Closed => break,
            };
            match after {
                AfterRequest::KeepAlive => return Poll::Ready(self.go_idle(pools.worker())),
                AfterRequest::Linger => self.start_lingering(pools.worker(), |stream, peer| {
                    Linger::after_shutdown(stream, peer.may_have_backlog(pools.worker()))
                }),
                AfterRequest::Close if self.linger_for_backlog(pools.worker()) => {}
                _ => break,
            }
        }
        Poll::Ready(Status::Closed)
    }

    /// Notes that an idle connection has nothing left to write.
    #[inline]
    fn go_idle(&mut self, worker: &Worker) -> Status {
        match self {
            Self::Idle(_, peer) => Status::Idle { has_served: peer.go_idle(worker) },
            _ => Status::Closed,
        }
    }

    /// Makes a busy connection of an idle one, with `input` that the driver has read from its socket. It
    /// leaves `stream` and `peer` vacant.
    #[cfg(unix)]
    #[inline]
    pub(super) fn receive(
        pools: &Pools,
        stream: &mut Stream,
        peer: &mut Peer,
        input: &[u8],
    ) -> Self {
        #[cfg(feature = "tls")]
        if let Stream::Tls(tls) = stream
            && !input.is_empty()
        {
            tls.preload(input);
            return Self::busy(pools, stream, peer, &[]);
        }
        Self::busy(pools, stream, peer, input)
    }

    /// Makes an idle connection busy, with `input` that has been read from its stream.
    #[inline]
    fn borrow_context(&mut self, pools: &Pools, input: &[u8]) {
        if let Self::Idle(stream, peer) = self {
            *self = Self::busy(pools, stream, peer, input);
        }
    }

    #[inline(always)]
    fn busy(pools: &Pools, stream: &mut Stream, peer: &mut Peer, input: &[u8]) -> Self {
        #[cfg(feature = "http2")]
        if peer.http2_session().is_some() {
            let mut busy = pools.take_http2();
            busy.attach(stream, peer, input);
            return Self::Http2(busy);
        }
        let context = pools.contexts().take();
        context.state().borrow_mut().http1().attach(stream, peer, input);
        Self::Busy(context)
    }

    /// Shows `take` what the socket is to get of a connection whose status is [`Status::Unwritten`]. It is
    /// idle then, and goes to the vacant `stream` and `peer`.
    #[cfg(unix)]
    #[inline(always)]
    pub(super) fn take_output(
        &mut self,
        pools: &Pools,
        stream: &mut Stream,
        peer: &mut Peer,
        take: impl FnOnce(&[u8]),
    ) {
        match replace(self, Self::Closed) {
            Self::Busy(context) => {
                {
                    let mut state = context.state().borrow_mut();
                    encode_output(state.http1().buffered(), pools.worker(), take);
                    state.http1().swap(stream, peer);
                }
                pools.contexts().give_back(context);
            }
            #[cfg(feature = "http2")]
            Self::Http2(mut busy) => {
                busy.with_io(|io| encode_output(io, pools.worker(), take));
                busy.detach_to(stream, peer);
                pools.give_back_http2(busy);
            }
            _ => unreachable!("no other leaves its output to the driver"),
        }
    }

    /// Makes an idle connection busy again, with `output` that its socket had no room for.
    #[cfg(unix)]
    #[cold]
    pub(super) fn return_output(&mut self, pools: &Pools, output: &[u8]) {
        self.borrow_context(pools, &[]);
        #[cfg(feature = "http2")]
        if let Self::Http2(busy) = self {
            busy.with_io(|io| io.return_encoded(output));
        }
        if let Some(state) = self.state() {
            let mut state = state.borrow_mut();
            state.reset_limits();
            state.http1().buffered().return_encoded(output);
        }
    }

    /// Takes the stream and the peer out of `state`.
    #[inline]
    fn idle_from(state: &SharedState) -> Self {
        let (stream, peer) = state.borrow_mut().http1().detach();
        Self::Idle(stream, peer)
    }

    #[inline]
    fn release_context(&mut self, pools: &Pools, next: impl FnOnce(&SharedState) -> Self) {
        if let Self::Busy(context) = replace(self, Self::Closed) {
            *self = next(context.state());
            pools.contexts().give_back(context);
        }
    }

    /// Moves a busy connection, whose input starts with the preface, from its context.
    #[cfg(feature = "http2")]
    #[cold]
    fn switch_to_http2(&mut self, pools: &Pools) {
        self.release_context(pools, |state| {
            let mut next = Self::idle_from(state);
            if let Self::Idle(_, peer) = &mut next {
                peer.switch_to_http2(pools.worker());
            }
            next.borrow_context(pools, state.borrow_mut().http1().buffered().input());
            next
        });
    }

    #[cfg(feature = "http2")]
    #[inline]
    fn release_http2(&mut self, pools: &Pools) {
        if let Self::Http2(mut busy) = replace(self, Self::Closed) {
            let (stream, peer) = busy.detach();
            *self = Self::Idle(stream, peer);
            pools.give_back_http2(busy);
        }
    }

    #[cold]
    fn start_lingering(&mut self, worker: &Worker, begin: impl FnOnce(Stream, &Peer) -> Linger) {
        if let Self::Idle(stream, peer) = replace(self, Self::Closed) {
            let linger = begin(stream, &peer).with_receipt(peer.awaited_receipt());
            *self = Self::Lingering(Box::new(Lingering::new(linger, worker)), peer);
        }
    }

    /// For an idle connection whose client will send no more: has it linger if the kernel still holds
    /// a long response. If not, this returns false, and it is to be closed.
    #[inline]
    pub(super) fn linger_for_backlog(&mut self, worker: &Worker) -> bool {
        let has_backlog = matches!(self, Self::Idle(stream, peer)
            if peer.may_have_backlog(worker) && stream.has_backlog());
        if has_backlog {
            self.start_lingering(worker, |stream, _| Linger::new(BufferedIo::new(stream)));
        }
        has_backlog
    }

    /// Makes one try at sending the responses that were finished before a panic.
    #[cold]
    fn flush_once(&mut self, worker: &Worker) {
        if let Some(state) = self.state() {
            let cx = &mut Context::from_waker(Waker::noop());
            worker.contain("a connection", || _ = state.borrow_mut().exchange.poll_flush(cx));
        }
    }

    /// The state of the request under way, if there is one.
    #[inline]
    fn state(&self) -> Option<&SharedState> {
        match self {
            Self::Busy(context) => Some(context.state()),
            Self::Detached(response) => Some(response.state()),
            _ => None,
        }
    }

    /// Lends the socket of a connection that is busy, if a poller watches it.
    #[cfg(unix)]
    #[inline]
    pub(super) fn with_busy_socket<T>(
        &self,
        act: impl FnOnce(&mut PolledSocket) -> T,
    ) -> Option<T> {
        #[cfg(feature = "http2")]
        if let Self::Http2(busy) = self {
            return busy.with_io(|io| io.stream.polled_mut().map(act));
        }
        #[cfg(feature = "websocket")]
        if let Self::WebSocket(socket, _) = self {
            return socket.endpoint().io().stream.polled_mut().map(act);
        }
        self.state()?.borrow_mut().http1().buffered().stream.polled_mut().map(act)
    }

    /// Closes the stream of a connection that is busy. Its requests go on to their end.
    #[inline]
    pub(super) fn disconnect(&mut self) {
        #[cfg(feature = "http2")]
        if let Self::Http2(busy) = self {
            busy.disconnect();
        }
        #[cfg(feature = "websocket")]
        if let Self::WebSocket(socket, _) = self {
            socket.endpoint().disconnect();
        }
        self.state().inspect(|state| state.borrow_mut().exchange.disconnect());
    }

    /// A WebSocket is always reading, so it watches its socket itself, and is polled on each event.
    #[cfg(unix)]
    #[inline]
    pub(super) fn is_websocket(&self) -> bool {
        #[cfg(feature = "websocket")]
        return matches!(self, Self::WebSocket(..));
        #[cfg(not(feature = "websocket"))]
        return false;
    }

    #[cfg(all(unix, feature = "websocket"))]
    #[inline]
    pub(super) fn websocket(&self) -> Option<&WebSocketConnection> {
        if let Self::WebSocket(socket, _) = self { Some(socket) } else { None }
    }

    #[cfg(unix)]
    pub(super) fn is_http2(&self) -> bool {
        #[cfg(feature = "http2")]
        return matches!(self, Self::Http2(_));
        #[cfg(not(feature = "http2"))]
        return false;
    }

    /// Whether it is idle or likely to be so soon, which another worker would have to wait for.
    #[cfg(unix)]
    pub(super) fn can_move(&self) -> bool {
        matches!(self, Self::Idle(..) | Self::Busy(_)) || self.is_http2()
    }

    /// The stream of a connection that is idle.
    #[inline]
    pub(super) fn idle_stream(&mut self) -> Option<&mut Stream> {
        if let Self::Idle(stream, _) = self { Some(stream) } else { None }
    }

    /// Ends an idle connection whose time is up, and tells its client where HTTP/2 or TLS has a way to.
    /// True if it lingers, and is to be polled. If not, it is to be closed.
    #[cold]
    pub(super) fn end_idle(&mut self, worker: &Worker) -> bool {
        let is_unfinished = self.is_unfinished();
        let Self::Idle(stream, _peer) = self else { return false };
        let mut io = BufferedIo::new(take(stream));
        #[cfg(feature = "http2")]
        if let Some(session) = _peer.http2_session() {
            session.drain(&mut io.output);
        }
        if is_unfinished {
            self.start_lingering(worker, |_, _| Linger::new(io));
        } else {
            worker.contain("a connection", move || {
                now_or_never(poll_fn(|cx| {
                    _ = io.poll_flush(cx);
                    io.stream.announce_close(cx);
                    Poll::Ready(())
                }));
            });
        }
        is_unfinished
    }

    /// Whether a close now would cut a request, or might keep the client from reading a response.
    #[cold]
    fn is_unfinished(&self) -> bool {
        match self {
            Self::Handshaking(_) | Self::Closed => false,
            Self::Idle(stream, peer) => peer.awaited_receipt().is_some() || stream.has_backlog(),
            Self::Lingering(lingering, _) => lingering.is_unfinished(),
            _ => true,
        }
    }

    /// Closes the connection now, and cancels whatever it was doing.
    pub(super) fn close(&mut self, pools: &Pools) {
        let worker = pools.worker();
        // One that lingers in vain may give up before the deadline.
        if worker.shutdown().has_begun()
            && (matches!(self, Self::Lingering(..)) || worker.shutdown().is_overdue())
            && self.is_unfinished()
        {
            worker.counters().count_cut();
        }
        let state = self.state().cloned();
        worker.contain("a stream's destructor", || self.disconnect());
        let peer = match replace(self, Self::Closed) {
            Self::Idle(stream, peer) => {
                worker.contain("a stream's destructor", || drop(stream));
                Some(peer)
            }
            Self::Lingering(lingering, peer) => {
                worker.contain("a stream's destructor", || drop(lingering));
                Some(peer)
            }
            #[cfg(feature = "websocket")]
            Self::WebSocket(socket, peer) => {
                worker.contain("the destructor of a cancelled future", || drop(socket));
                Some(peer)
            }
            Self::Busy(context) => {
                pools.contexts().discard(context);
                None
            }
            #[cfg(feature = "http2")]
            Self::Http2(mut busy) => {
                busy.cancel(pools.contexts());
                Some(busy.detach().1)
            }
            other => {
                worker.contain("the destructor of a cancelled future", || drop(other));
                None
            }
        };
        // A cancelled request has been completed by now, for which its state needed the peer.
        if let Some(state) = state {
            Self::idle_from(&state).close(pools);
        }
        if let Some(mut peer) = peer {
            peer.close(worker);
        }
    }
}

/// Shows `take` the output of `io` as the socket is to get it. Under TLS the driver never sees the
/// plaintext, so that is counted here.
#[cfg(unix)]
#[inline]
fn encode_output(io: &mut BufferedIo, worker: &Worker, take: impl FnOnce(&[u8])) {
    if !io.stream.is_bare_socket() {
        worker.counters().count_traffic(0, io.unwritten().len() as u64);
    }
    io.encode_output(take);
}
