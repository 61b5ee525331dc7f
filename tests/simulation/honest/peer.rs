//! One end of an HTTP/2 connection that stands for another implementation, and shares no flow
//! control with ours. It gives credit by a [`Policy`], and panics if that is overrun.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio::task::spawn_local;
use zerohttp::internals::http2::hpack::Decoder;

use super::credit::{FIRST_WINDOW, Policy, estimate};
use crate::support::frames::{self, *};

const ACK: u8 = 1;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;
const MAX_FRAME: usize = 16 * 1024;

#[derive(Clone)]
pub struct Peer(Rc<RefCell<Connection>>);

struct Connection {
    policy: Policy,
    streams: BTreeMap<u32, StreamState>,
    next_id: u32,
    takes_streams: bool,
    output: Vec<u8>,
    decoder: Decoder,
    /// The task that writes the output, and the calls that wait to open a stream.
    writer: Option<Waker>,
    openers: VecDeque<Waker>,

    /// What it may send, and the streams that wait for their turn at that.
    room: i64,
    turns: VecDeque<u32>,
    their_window: u32,
    their_max_streams: u32,

    /// What it may be sent, and the credit that it has not given back yet.
    credit: i64,
    owed: u32,
    /// The streams' window as the other side knows it, and then each that is not yet acknowledged.
    windows: VecDeque<u32>,
    /// The bytes that have come since a ping that is not yet answered.
    sample: Option<u32>,
}

#[derive(Default)]
struct StreamState {
    /// The path of a request, or the status of a response.
    head: Option<String>,
    inbox: BytesMut,
    has_received_all: bool,
    /// What has come beyond the credit that it has given back, and how much of that has been read.
    uncredited: i64,
    owed: u32,
    outbox: BytesMut,
    room: i64,
    has_sent_all: bool,
    failure: Option<(io::ErrorKind, String)>,
    waker: Option<Waker>,
}

impl StreamState {
    fn is_open(&self) -> bool {
        self.failure.is_none() && !(self.has_received_all && self.has_sent_all)
    }

    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn fail(&mut self, kind: io::ErrorKind, cause: impl Into<String>) {
        if self.is_open() {
            self.failure = Some((kind, cause.into()));
            self.wake();
        }
    }
}

impl Peer {
    pub fn client(io: DuplexStream, policy: Policy) -> Self {
        Self::start(io, policy, true, |_| unreachable!("a server opens no stream"))
    }

    pub fn serve(io: DuplexStream, policy: Policy, answer: impl Fn(Stream) + 'static) {
        Self::start(io, policy, false, answer);
    }

    fn start(
        io: DuplexStream,
        policy: Policy,
        is_client: bool,
        answer: impl Fn(Stream) + 'static,
    ) -> Self {
        let this = Self(Rc::new(RefCell::new(Connection::new(policy, is_client))));
        let (peer, (reader, writer)) = (this.clone(), tokio::io::split(io));
        spawn_local(async move {
            tokio::select! {
                biased;
                _ = peer.receive(reader, is_client, answer) => {}
                _ = peer.send(writer) => {}
            }
            peer.0.borrow_mut().close(0, io::ErrorKind::ConnectionAborted);
        });
        this
    }

    pub fn takes_streams(&self) -> bool {
        self.0.borrow().takes_streams
    }

    /// Waits for a place, and sends a head. `NotConnected` means that it has to go elsewhere.
    pub async fn open(&self, fields: &str, ends: bool) -> io::Result<Stream> {
        poll_fn(|cx| {
            let mut this = self.0.borrow_mut();
            if !this.takes_streams {
                return Poll::Ready(Err(io::ErrorKind::NotConnected.into()));
            }
            let open = this.streams.values().filter(|it| it.is_open()).count();
            if open >= this.their_max_streams as usize {
                this.openers.push_back(cx.waker().clone());
                return Poll::Pending;
            }
            let id = this.next_id;
            this.next_id += 2;
            this.add_stream(id).has_sent_all = ends;
            this.queue(&headers(id, fields, ends));
            Poll::Ready(Ok(Stream { peer: self.clone(), id }))
        })
        .await
    }

    async fn receive(
        &self,
        reader: impl AsyncRead + Unpin,
        is_client: bool,
        answer: impl Fn(Stream),
    ) -> io::Result<()> {
        let mut reader = Frames::over(tokio::io::join(reader, tokio::io::sink()));
        if !is_client {
            reader.stream.read_exact(&mut [0; PREFACE.len()]).await?;
        }
        while let Some((kind, flags, id, payload)) = reader.raw().await {
            let is_new = !is_client && kind == HEADERS;
            if is_new {
                self.0.borrow_mut().add_stream(id);
            }
            self.0.borrow_mut().on_frame(kind, flags, id, &payload);
            if is_new {
                answer(Stream { peer: self.clone(), id });
            }
        }
        Ok(())
    }

    async fn send(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        loop {
            let output = poll_fn(|cx| {
                let mut this = self.0.borrow_mut();
                this.take_turns();
                if this.output.is_empty() {
                    this.writer = Some(cx.waker().clone());
                    return Poll::Pending;
                }
                Poll::Ready(std::mem::take(&mut this.output))
            });
            writer.write_all(&output.await).await?;
        }
    }
}

/// Sending.
impl Connection {
    fn new(policy: Policy, is_client: bool) -> Self {
        let mut output = if is_client { PREFACE.to_vec() } else { Vec::new() };
        let settings = [
            &setting(MAX_CONCURRENT_STREAMS, policy.max_streams)[9..],
            &setting(INITIAL_WINDOW_SIZE, policy.stream_window)[9..],
        ];
        output.extend(frame(SETTINGS, 0, 0, settings.concat()));
        if policy.connection_window > FIRST_WINDOW {
            output.extend(credit(0, policy.connection_window - FIRST_WINDOW));
        }
        Self {
            policy,
            streams: BTreeMap::new(),
            next_id: 1,
            takes_streams: true,
            output,
            decoder: Decoder::default(),
            writer: None,
            openers: VecDeque::new(),
            room: FIRST_WINDOW.into(),
            turns: VecDeque::new(),
            their_window: FIRST_WINDOW,
            // What RFC 9113 §6.5.2 recommends at least, and clients assume until they are told.
            their_max_streams: 100,
            credit: policy.connection_window.into(),
            owed: 0,
            windows: [FIRST_WINDOW, policy.stream_window].into(),
            sample: None,
        }
    }

    fn add_stream(&mut self, id: u32) -> &mut StreamState {
        let stream = StreamState { room: self.their_window.into(), ..StreamState::default() };
        self.streams.entry(id).or_insert(stream)
    }

    fn queue(&mut self, frame: &[u8]) {
        self.output.extend_from_slice(frame);
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    fn await_turn(&mut self, id: u32) {
        if !self.turns.contains(&id) {
            self.turns.push_back(id);
        }
        self.queue(&[]);
    }

    /// Gives each stream that waits one frame, as far as the windows allow.
    fn take_turns(&mut self) {
        while self.output.len() < 2 * MAX_FRAME
            && self.room > 0
            && let Some(id) = self.turns.pop_front()
        {
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            let len = stream.outbox.len().min(stream.room.min(self.room).max(0) as usize);
            if len == 0 || stream.failure.is_some() {
                continue;
            }
            let frame = frame(DATA, 0, id, stream.outbox.split_to(len));
            self.output.extend_from_slice(&frame);
            self.room -= len as i64;
            stream.room -= len as i64;
            match stream.outbox.is_empty() {
                true => stream.wake(),
                false => self.turns.push_back(id),
            }
        }
    }

    /// Lets another call have the place of stream `id`, if that has closed.
    fn offer_place(&mut self, id: u32) {
        if !self.streams.get(&id).is_some_and(StreamState::is_open) {
            self.openers.pop_front().into_iter().for_each(Waker::wake);
        }
    }

    /// Takes no more streams, and fails those above `last_id`.
    fn close(&mut self, last_id: u32, kind: io::ErrorKind) {
        self.takes_streams = false;
        self.openers.drain(..).for_each(Waker::wake);
        for (_, stream) in self.streams.range_mut(last_id + 1..) {
            stream.fail(kind, "the connection has closed");
        }
    }
}

/// Receiving.
impl Connection {
    fn on_frame(&mut self, kind: u8, flags: u8, id: u32, mut payload: &[u8]) {
        match kind {
            HEADERS => self.on_head(id, payload, flags),
            DATA => self.on_data(id, payload, flags),
            SETTINGS if flags == ACK => _ = self.windows.pop_front(),
            SETTINGS => self.on_settings(payload),
            PING if flags == ACK => self.on_pong(),
            PING => self.queue(&frame(PING, ACK, 0, payload)),
            GOAWAY if self.next_id > 1 => {
                self.close(payload.get_u32(), io::ErrorKind::NotConnected);
            }
            WINDOW_UPDATE if id == 0 => {
                self.room += i64::from(payload.get_u32());
                self.queue(&[]);
            }
            WINDOW_UPDATE => {
                let Some(stream) = self.streams.get_mut(&id) else { return };
                stream.room += i64::from(payload.get_u32());
                self.await_turn(id);
            }
            RST_STREAM => {
                let Some(stream) = self.streams.get_mut(&id) else { return };
                stream.fail(io::ErrorKind::ConnectionReset, format!("reset {}", payload.get_u32()));
            }
            _ => {}
        }
        if matches!(kind, HEADERS | DATA | RST_STREAM) {
            self.offer_place(id);
        }
    }

    fn on_head(&mut self, id: u32, block: &[u8], flags: u8) {
        let mut head = None;
        let keep = |name: &[u8], value: &[u8]| {
            if matches!(name, b":path" | b":status") {
                head = String::from_utf8(value.into()).ok();
            }
        };
        self.decoder.decode(block, &mut Vec::new(), keep).unwrap();
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.head = stream.head.take().or(head);
            stream.has_received_all = flags & END_STREAM != 0;
            stream.wake();
        }
    }

    fn on_data(&mut self, id: u32, data: &[u8], flags: u8) {
        let len = data.len() as u32;
        self.credit -= i64::from(len);
        assert!(self.credit >= 0, "the connection's window was overrun");
        if self.policy.estimates && len > 0 {
            if self.sample.is_none() {
                self.queue(&frame(PING, 0, 0, [0; 8]));
            }
            *self.sample.get_or_insert(0) += len;
        }
        let Some(stream) = self.streams.get_mut(&id) else { return self.free_connection(len) };
        stream.uncredited += i64::from(len);
        assert!(len == 0 || stream.uncredited <= self.windows[0].into(), "a window was overrun");
        stream.inbox.extend_from_slice(data);
        stream.has_received_all = flags & END_STREAM != 0;
        stream.wake();
        if self.policy.frees_connection_early {
            self.free_connection(len);
        }
    }

    fn on_settings(&mut self, mut settings: &[u8]) {
        while !settings.is_empty() {
            match (settings.get_u16(), settings.get_u32()) {
                (MAX_CONCURRENT_STREAMS, streams) => self.their_max_streams = streams,
                (INITIAL_WINDOW_SIZE, window) => {
                    let change = i64::from(window) - i64::from(self.their_window);
                    self.their_window = window;
                    self.streams.values_mut().for_each(|stream| stream.room += change);
                    self.turns = self.streams.keys().copied().collect();
                }
                _ => {}
            }
        }
        self.openers.drain(..).for_each(Waker::wake);
        self.queue(&frame(SETTINGS, ACK, 0, ""));
    }

    fn on_pong(&mut self) {
        let sample = self.sample.take().expect("a ping was sent");
        let Some(window) = estimate(self.policy.stream_window, sample) else { return };
        self.policy.stream_window = window;
        self.windows.push_back(window);
        self.queue(&setting(INITIAL_WINDOW_SIZE, window));
        if let Some(more @ 1..) = window.checked_sub(self.policy.connection_window) {
            self.policy.connection_window = window;
            self.credit += i64::from(more);
            self.queue(&credit(0, more));
        }
        // What a stream owes can be due under a smaller window.
        for id in self.streams.keys().copied().collect::<Vec<_>>() {
            self.count_read(id, 0);
        }
    }

    fn count_read(&mut self, id: u32, len: u32) {
        if !self.policy.frees_connection_early {
            self.free_connection(len);
        }
        let stream = self.streams.get_mut(&id).unwrap();
        stream.owed += len;
        let is_due = self.policy.step.is_due(stream.owed, self.policy.stream_window);
        if is_due && stream.is_open() && !stream.has_received_all {
            let owed = std::mem::take(&mut stream.owed);
            stream.uncredited -= i64::from(owed);
            self.queue(&credit(id, owed));
        }
    }

    fn free_connection(&mut self, len: u32) {
        self.owed += len;
        if self.policy.step.is_due(self.owed, self.policy.connection_window) {
            let owed = std::mem::take(&mut self.owed);
            self.credit += i64::from(owed);
            self.queue(&credit(0, owed));
        }
    }
}

/// It is read and written by reference, from one task. Dropping it cancels it.
pub(super) struct Stream {
    peer: Peer,
    id: u32,
}

impl Stream {
    /// The path of its request, or the status of its response.
    pub async fn head(&self) -> io::Result<String> {
        poll_fn(|cx| self.poll(cx, |stream| stream.head.clone())).await
    }

    pub async fn failure(&self) -> io::Error {
        poll_fn(|cx| self.poll(cx, |_| None::<()>)).await.unwrap_err()
    }

    pub fn send_head(&self, fields: &str) {
        let mut connection = self.peer.0.borrow_mut();
        if connection.streams[&self.id].is_open() {
            connection.queue(&headers(self.id, fields, false));
        }
    }

    /// Waits until `attempt` gives something, or the stream has failed.
    fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        attempt: impl FnOnce(&mut StreamState) -> Option<T>,
    ) -> Poll<io::Result<T>> {
        let mut connection = self.peer.0.borrow_mut();
        let stream = connection.streams.get_mut(&self.id).unwrap();
        if let Some((kind, cause)) = &stream.failure {
            return Poll::Ready(Err(io::Error::new(*kind, cause.clone())));
        }
        let Some(value) = attempt(stream) else {
            stream.waker = Some(cx.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(Ok(value))
    }

    fn await_turn(&self) {
        self.peer.0.borrow_mut().await_turn(self.id);
    }
}

impl AsyncRead for &Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = self.poll(cx, |stream| {
            let len = stream.inbox.len().min(buf.remaining());
            buf.put_slice(&stream.inbox[..len]);
            stream.inbox.advance(len);
            (len > 0 || stream.has_received_all).then_some(len as u32)
        });
        read.map_ok(|len| self.peer.0.borrow_mut().count_read(self.id, len))
    }
}

impl AsyncWrite for &Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let bytes = &bytes[..bytes.len().min(MAX_FRAME)];
        let taken =
            self.poll(cx, |it| it.outbox.is_empty().then(|| it.outbox.extend_from_slice(bytes)));
        taken.map_ok(|()| self.await_turn()).map_ok(|()| bytes.len())
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(cx, |stream| stream.outbox.is_empty().then_some(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut connection = self.peer.0.borrow_mut();
        let stream = connection.streams.get_mut(&self.id).unwrap();
        // An empty frame needs no credit.
        if stream.outbox.is_empty() && stream.is_open() && !stream.has_sent_all {
            stream.has_sent_all = true;
            connection.queue(&frame(DATA, END_STREAM, self.id, ""));
            connection.offer_place(self.id);
        }
        drop(connection);
        self.poll(cx, |stream| stream.has_sent_all.then_some(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut connection = self.peer.0.borrow_mut();
        let stream = connection.streams.remove(&self.id).unwrap();
        if stream.is_open() {
            connection.queue(&frames::cancel(self.id));
            connection.offer_place(self.id);
        }
        if !connection.policy.frees_connection_early {
            connection.free_connection(stream.inbox.len() as u32);
        }
    }
}
