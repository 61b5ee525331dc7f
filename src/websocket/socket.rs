//! [`WebSocket`] and its halves.

use std::fmt;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use super::endpoint::{Endpoint, Sending};
use super::error::{CloseCode, Error};
use super::message::Message;
use super::settings::Agreed;
use crate::budget::Budget;
use crate::push::{AsPayload, Broadcast};
use crate::sync::lock;
use crate::transport::BufferedIo;
use crate::wire::websocket::Role;

/// An open WebSocket, from [`RequestCtx::websocket`](crate::RequestCtx::websocket) or
/// [`Client::websocket`](crate::Client::websocket). While it is idle it holds no buffer.
///
/// Pings, pongs and the peer's close are seen to without being asked. On a server that happens all the
/// time, up to the first message that has not been received, which holds the peer back. On a client it happens while
/// [`recv`](Self::recv) is awaited or a send waits, so keep receiving.
pub struct WebSocket {
    sender: Sender,
    receiver: Receiver,
    protocol: Option<Box<str>>,
}

/// The half of a [`WebSocket`] that sends.
pub struct Sender(Arc<Mutex<Endpoint>>);

/// The half of a [`WebSocket`] that receives. Once it is dropped, a server drops the peer's messages too.
pub struct Receiver(Arc<Mutex<Endpoint>>);

impl WebSocket {
    pub(crate) fn new(
        io: BufferedIo,
        role: Role,
        agreed: Agreed,
        budget: Option<Arc<Budget>>,
    ) -> Self {
        let protocol = agreed.protocol.map(|at| agreed.settings.values().protocols[at].clone());
        let endpoint = Arc::new(Mutex::new(Endpoint::new(io, role, agreed, budget)));
        Self { sender: Sender(Arc::clone(&endpoint)), receiver: Receiver(endpoint), protocol }
    }

    pub(crate) fn endpoint(&self) -> &Arc<Mutex<Endpoint>> {
        &self.sender.0
    }

    /// The next message, or `None` once the peer has [closed](Self::peer_close) the socket, or has
    /// answered this side's close.
    ///
    /// Dropping the future loses nothing, so it can be used in `select!`.
    #[inline]
    pub fn recv(&mut self) -> impl Future<Output = Result<Option<Message>, Error>> + Send {
        self.receiver.recv()
    }

    /// Sends a string as text, bytes as binary, and a [`Message`] as it came. It waits while the peer is
    /// behind. What a server's function sends without waiting in between leaves in one write.
    ///
    /// If the future is dropped, the message is sent whole or not at all. If the memory budget has no room
    /// for the rest of one that has begun, the socket is closed with 1013.
    #[inline]
    pub fn send(&mut self, message: impl AsPayload) -> impl Future<Output = Result<(), Error>> {
        self.sender.send(message)
    }

    /// Also sends whatever `broadcast` is given from now on, in its order.
    pub fn subscribe(&self, broadcast: &Broadcast) {
        self.sender.subscribe(broadcast);
    }

    /// Sends no more of `broadcast`.
    pub fn unsubscribe(&self, broadcast: &Broadcast) {
        self.sender.unsubscribe(broadcast);
    }

    /// Closes the socket, and waits for the peer's answer. Messages that come before that are dropped.
    /// Of `reason`, 123 bytes at most are sent. 1000 becomes 1013 if broadcasts are left that the peer has
    /// no room for.
    pub async fn close(&mut self, code: CloseCode, reason: &str) -> Result<(), Error> {
        self.sender.close(code, reason).await?;
        while self.recv().await?.is_some() {}
        Ok(())
    }

    /// The code and the reason in the peer's close frame, once that has come.
    pub fn peer_close(&self) -> Option<(CloseCode, String)> {
        self.receiver.peer_close()
    }

    /// The [subprotocol](super::Settings::protocols) that was agreed.
    pub fn protocol(&self) -> Option<&str> {
        self.protocol.as_deref()
    }

    /// Splits it into halves, which can be used at the same time, also on other tasks. On a server they
    /// last until the socket's function returns.
    pub fn split(self) -> (Sender, Receiver) {
        (self.sender, self.receiver)
    }
}

impl Sender {
    /// See [`WebSocket::send`].
    #[inline]
    pub async fn send(&mut self, message: impl AsPayload) -> Result<(), Error> {
        let mut guard = SendGuard::new(&self.0, Sending::Whole(message.as_payload()));
        poll_fn(|cx| guard.poll(|endpoint, sending| endpoint.poll_send(cx, sending))).await
    }

    /// See [`WebSocket::subscribe`].
    pub fn subscribe(&self, broadcast: &Broadcast) {
        lock(&self.0).subscribe(broadcast);
    }

    /// See [`WebSocket::unsubscribe`].
    pub fn unsubscribe(&self, broadcast: &Broadcast) {
        lock(&self.0).unsubscribe(broadcast);
    }

    /// Begins to close the socket, unless that has begun. The receiver goes on until the peer answers.
    pub async fn close(&mut self, code: CloseCode, reason: &str) -> Result<(), Error> {
        lock(&self.0).close(code, reason);
        let mut guard = SendGuard::new(&self.0, Sending::Rest(&[]));
        poll_fn(|cx| guard.poll(|endpoint, _| endpoint.poll_sent(cx))).await
    }
}

impl Receiver {
    /// See [`WebSocket::recv`].
    #[inline]
    pub fn recv(&mut self) -> impl Future<Output = Result<Option<Message>, Error>> + Send {
        poll_fn(|cx| lock(&self.0).poll_recv(cx))
    }

    /// See [`WebSocket::peer_close`].
    pub fn peer_close(&self) -> Option<(CloseCode, String)> {
        lock(&self.0).peer_close()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        lock(&self.0).forget_receiver();
    }
}

/// Tells the endpoint if a sender's future is dropped while it waits.
struct SendGuard<'a> {
    endpoint: &'a Mutex<Endpoint>,
    sending: Sending<'a>,
    is_waiting: bool,
}

impl<'a> SendGuard<'a> {
    #[inline]
    fn new(endpoint: &'a Mutex<Endpoint>, sending: Sending<'a>) -> Self {
        Self { endpoint, sending, is_waiting: false }
    }

    #[inline]
    fn poll<T>(
        &mut self,
        poll: impl FnOnce(&mut Endpoint, &mut Sending<'a>) -> Poll<T>,
    ) -> Poll<T> {
        let polled = poll(&mut lock(self.endpoint), &mut self.sending);
        self.is_waiting = polled.is_pending();
        polled
    }
}

impl Drop for SendGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.is_waiting {
            lock(self.endpoint).forget_sender(self.sending);
        }
    }
}

impl fmt::Debug for WebSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSocket").field("protocol", &self.protocol).finish_non_exhaustive()
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").finish_non_exhaustive()
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}
