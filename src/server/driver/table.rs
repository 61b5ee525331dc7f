//! A poller's connections: an entry each, and a queue of those that are ready to be served.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use mio::Registry;
use mio::event::Event;
use slab::Slab;
use socket2::Socket;
use tokio::time::Instant;

use super::accept::remote_addr;
use super::batch::Batch;
use super::connection::{Connection, Status};
use super::deadlines::{Deadlines, Stamp};
use super::handshake::Admission;
use super::pools::Pools;
use super::run_queue::{Overruns, RunQueue};
use super::wake_queue::{KEPT_CAPACITY, KeyWaker, WakeQueue};
use crate::server::core::worker::Wait;
use crate::transport::{PolledSocket, Registration, SocketKind, Stream};

pub(super) struct ConnectionTable {
    pools: Rc<Pools>,
    registry: Arc<Registry>,
    /// A connection's key is also its token in the poller.
    entries: Slab<Entry>,
    ready: RunQueue,
    wake_queue: WakeQueue,
    batch: Batch,
    /// A connection keeps its place while it is busy, until it has served a request. So input that
    /// turns out to be none, such as empty lines, does not put its deadline off.
    deadlines: Deadlines,
    /// The clock's last reading, and the same as a stamp.
    now: (Instant, Stamp),
}

struct Entry {
    connection: Connection,
    /// Held only while it waits in the middle of something.
    waker: Option<Box<KeyWaker>>,
    is_queued: bool,
    /// Known once its handshake is over.
    is_tls: bool,
    overruns: Overruns,
}

impl ConnectionTable {
    pub(super) fn new(pools: Rc<Pools>, registry: Registry) -> Self {
        let now = pools.worker().clock().now();
        let deadlines = Deadlines::new(now);
        let entries = Slab::new();
        let ready = RunQueue::new();
        let wake_queue = WakeQueue::with_capacity(KEPT_CAPACITY);
        let registry = Arc::new(registry);
        let now = (now, deadlines.stamp(now));
        Self { pools, registry, entries, ready, wake_queue, batch: Batch::new(), deadlines, now }
    }

    /// Takes in a socket that has just been accepted. With `serve_now` it is read at once. Otherwise
    /// it waits for its first event, which also tells whether its client has reset it meanwhile.
    pub(super) fn insert(
        &mut self,
        admission: &Rc<Admission>,
        socket: Socket,
        addr: Option<SocketAddr>,
        serve_now: bool,
    ) {
        let key = self.entries.vacant_key();
        let kind = if addr.is_some() { SocketKind::Tcp } else { SocketKind::Unix };
        let stream = Stream::Polled(PolledSocket::new(socket, kind, self.registration(key)));
        let mut connection = Connection::from(admission.admit(stream, remote_addr(addr)));
        let socket = connection.idle_stream().and_then(Stream::polled_mut);
        let waits = socket.filter(|_| !serve_now).map(PolledSocket::assume_empty).is_some();
        if connection.idle_stream().is_some() {
            self.restart_deadline(key, Wait::FirstRequest);
        }
        let overruns = Overruns::default();
        self.entries.insert(Entry {
            connection,
            waker: None,
            is_queued: false,
            is_tls: false,
            overruns,
        });
        if waits { self.park(key) } else { self.serve(key) }
    }

    /// Passes `event` on to the socket that it is for.
    #[inline]
    pub(super) fn dispatch(&mut self, event: &Event) {
        let key = event.token().0;
        let Some(entry) = self.entries.get_mut(key) else { return };
        if let Some(socket) = entry.connection.idle_stream().and_then(Stream::polled_mut) {
            socket.set_ready(event);
            if event.is_error() && socket.has_failed() {
                // Nobody is left to hear the answers to whatever it has sent.
                self.remove(key);
            } else if socket.is_readable() {
                self.enqueue(key);
            }
        } else if let Some(true) = entry.connection.with_busy_socket(|socket| {
            socket.set_ready(event);
            event.is_error() && socket.has_failed()
        }) {
            entry.connection.disconnect();
            self.enqueue(key);
        } else if entry.connection.is_websocket() {
            self.enqueue(key);
        }
    }

    /// Queues the connections whose wakers have been woken.
    pub(super) fn collect_woken(&mut self) {
        for key in self.wake_queue.take() {
            Self::enqueue_in(&mut self.entries, &mut self.ready, key as usize);
        }
    }

    /// Queues the idle connections whose time is up for a last look: a request that has arrived
    /// beats the deadline, whether or not the poller has reported it. Returns the next deadline.
    pub(super) fn collect_overdue(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let worker = self.pools.worker();
            let (key, deadline) =
                self.deadlines.first(|wait, since| worker.idle_deadline(wait, since))?;
            if deadline > now {
                return Some(deadline);
            }
            self.deadlines.remove(key);
            if let Some(socket) =
                self.entries[key].connection.idle_stream().and_then(Stream::polled_mut)
            {
                socket.assume_readable();
                self.enqueue(key);
            }
        }
    }

    /// Serves those that are ready, in order, until the turn is over. One that becomes ready
    /// meanwhile waits for the next turn, so that waking itself cannot prolong this one.
    pub(super) fn serve_ready(&mut self) {
        let mut left = self.ready.start_turn();
        while left > 0 {
            self.read_batch(&mut left);
            self.run_batch();
            self.write_batch();
            if self.pools.worker().clock().turn_is_over() {
                break;
            }
        }
    }

    /// Has the next wake-up of a connection wake `poller`. False if there is work to do first.
    pub(super) fn sleep(&self, poller: &Waker) -> bool {
        self.ready.is_empty() && self.wake_queue.sleep(poller)
    }

    /// Frees what a burst of connections took.
    pub(super) fn trim(&mut self) {
        self.pools.trim();
        self.wake_queue.trim(self.pools.worker().counters().pooled.get() as usize + 1);
        self.ready.trim();
        if self.entries.capacity() > KEPT_CAPACITY
            && self.entries.len() < self.entries.capacity() / 8
        {
            self.entries.shrink_to_fit();
            self.deadlines.truncate(self.entries.capacity());
        }
    }

    /// Takes some of the `left` connections from the front of the queue, and reads the idle ones.
    fn read_batch(&mut self, left: &mut usize) {
        self.batch.clear();
        // One alone reads straight into its context.
        let is_alone = *left == 1;
        while *left > 0
            && self.batch.has_room()
            && let Some(key) = self.ready.pop()
        {
            *left -= 1;
            // The key may have passed to another connection, or to none.
            let Some(entry) = self.entries.get_mut(key) else { continue };
            if !std::mem::take(&mut entry.is_queued) {
                continue;
            }
            #[cfg(feature = "websocket")]
            if let Connection::WebSocket(socket, _) = &entry.connection {
                self.batch.add_websocket(key, &mut socket.endpoint(), is_alone);
                continue;
            }
            if !self.batch.add(key, entry.is_tls, entry.idle_socket().filter(|_| !is_alone)) {
                if entry.connection.linger_for_backlog(self.pools.worker()) {
                    self.serve(key)
                } else {
                    self.remove(key)
                }
            }
        }
    }

    fn run_batch(&mut self) {
        // A turn's length of its own, since postponing takes a context for each member. A batch of
        // quick requests is finished even if the turn ends in it.
        let ends = (self.batch.len() > 1).then(|| self.pools.worker().clock().one_turn_from_now());
        for index in 0..self.batch.len() {
            let key = self.batch.key(index);
            self.entries[key].connection.receive(&self.pools, self.batch.input(index));
            let output_room = if self.batch.len() > 1 { self.batch.output_room() } else { 0 };
            match self.poll(key, output_room) {
                Poll::Ready(Status::Unwritten) => {
                    let connection = &mut self.entries[key].connection;
                    connection
                        .take_output(&self.pools, |output| self.batch.set_output(index, output));
                }
                status => self.settle(key, status),
            }
            if ends.is_some_and(|ends| self.pools.worker().clock().refresh() >= ends) {
                return self.postpone_batch(index + 1);
            }
        }
    }

    /// Puts the batch from `index` on back at the front of the queue, with what has been read.
    #[cold]
    fn postpone_batch(&mut self, index: usize) {
        for index in (index..self.batch.len()).rev() {
            let key = self.batch.key(index);
            let entry = &mut self.entries[self.batch.key(index)];
            entry.connection.receive(&self.pools, self.batch.input(index));
            entry.is_queued = true;
            self.ready.push_front(key);
        }
    }

    fn write_batch(&mut self) {
        for index in 0..self.batch.len() {
            if self.batch.output(index).is_some()
                && let Some(socket) = self.entries[self.batch.key(index)].idle_socket()
            {
                self.batch.write(index, socket);
            }
            #[cfg(feature = "websocket")]
            if self.batch.output(index).is_none() {
                self.write_websocket(self.batch.key(index));
            }
        }
        self.batch.count_traffic(self.pools.worker().counters());
        for index in 0..self.batch.len() {
            let Some(unwritten) = self.batch.output(index) else { continue };
            let key = self.batch.key(index);
            let entry = &mut self.entries[key];
            // No event would report a TLS session that has failed to encrypt, so it is polled now.
            let has_failed = entry.is_tls && entry.idle_socket().is_none();
            if unwritten.is_empty() && !has_failed {
                let status = entry.connection.go_idle(self.pools.worker());
                self.settle(key, Poll::Ready(status));
            } else {
                entry.connection.return_output(&self.pools, unwritten);
                self.serve(key);
            }
        }
    }

    /// Makes the write that the connection with `key` has postponed, if that is a WebSocket.
    #[cfg(feature = "websocket")]
    #[inline]
    fn write_websocket(&mut self, key: usize) {
        if let Some(Connection::WebSocket(socket, _)) =
            self.entries.get_mut(key).map(|it| &mut it.connection)
            && !socket.write_postponed()
        {
            self.serve(key);
        }
    }

    fn serve(&mut self, key: usize) {
        let status = self.poll(key, 0);
        self.settle(key, status);
    }

    #[inline]
    fn poll(&mut self, key: usize, output_room: usize) -> Poll<Status> {
        let entry = &mut self.entries[key];
        let clock = self.pools.worker().clock();
        let began = clock.now();
        let overruns = std::mem::take(&mut entry.overruns);
        let status = self.wake_queue.poll(key as u32, &mut entry.waker, |cx| {
            entry.connection.poll(cx, &self.pools, output_room)
        });
        // The clock is read within a poll only when that finds a tick gone by.
        if status.is_pending() && clock.now() != began {
            entry.overruns = self.ready.count_overrun(overruns);
        }
        status
    }

    /// Does what follows from a poll.
    #[inline]
    fn settle(&mut self, key: usize, status: Poll<Status>) {
        let Poll::Ready(status) = status else { return self.watch_for_reset(key) };
        match status {
            Status::Idle { has_served: true } => {
                self.restart_deadline(key, Wait::NextRequest);
                self.park(key);
            }
            Status::Idle { has_served: false } if self.deadlines.contains(key) => self.park(key),
            Status::Idle { has_served: false } => self.close_idle(key),
            Status::Opened => self.adopt(key),
            Status::Unwritten => unreachable!("only a batch offers room for output"),
            Status::Closed => self.remove(key),
        }
    }

    /// A new connection whose handler waits may not have had to wait for its socket yet.
    fn watch_for_reset(&mut self, key: usize) {
        // A read or a write that needs the poller tries again, and reports the failure.
        let connection = &self.entries[key].connection;
        if !connection.is_websocket() {
            _ = connection.with_busy_socket(PolledSocket::watch_input);
        }
    }

    /// Leaves an idle connection to wait for its next event.
    #[inline]
    fn park(&mut self, key: usize) {
        let socket = self.entries[key].connection.idle_stream().and_then(Stream::polled_mut);
        match socket.map(|socket| socket.park().map(|()| socket.is_readable())) {
            Some(Ok(false)) => {}
            Some(Ok(true)) => self.enqueue(key),
            Some(Err(_)) | None => self.remove(key),
        }
    }

    /// Takes the socket back from the runtime, which has watched it during its handshake.
    fn adopt(&mut self, key: usize) {
        let registration = self.registration(key);
        let entry = &mut self.entries[key];
        entry.is_tls = entry.connection.idle_stream().is_some_and(|it| !it.is_bare_socket());
        match entry.connection.idle_stream().map(|it| it.move_to_poller(registration)) {
            Some(Ok(())) => {
                self.restart_deadline(key, Wait::FirstRequest);
                self.enqueue(key);
            }
            _ => self.remove(key),
        }
    }

    #[cold]
    fn close_idle(&mut self, key: usize) {
        if self.entries[key].connection.end_idle(self.pools.worker()) {
            self.serve(key)
        } else {
            self.remove(key)
        }
    }

    fn remove(&mut self, key: usize) {
        self.deadlines.remove(key);
        self.entries[key].connection.close(&self.pools);
        self.entries.remove(key);
    }

    #[inline]
    fn restart_deadline(&mut self, key: usize, wait: Wait) {
        let now = self.pools.worker().clock().refresh();
        if now != self.now.0 {
            self.now = (now, self.deadlines.stamp(now));
        }
        self.deadlines.restart(key, wait, self.now.1);
    }

    #[inline]
    fn enqueue(&mut self, key: usize) {
        Self::enqueue_in(&mut self.entries, &mut self.ready, key);
    }

    #[inline]
    fn enqueue_in(entries: &mut Slab<Entry>, ready: &mut RunQueue, key: usize) {
        if let Some(entry) = entries.get_mut(key)
            && !std::mem::replace(&mut entry.is_queued, true)
        {
            ready.push(key, entry.overruns);
        }
    }

    fn registration(&self, key: usize) -> Registration {
        // There are fewer keys than descriptors, and those are 31 bits wide.
        Registration { registry: Arc::clone(&self.registry), token: key as u32 }
    }
}

impl Entry {
    /// The socket of an idle connection, unless TLS holds bytes that have to come first, or has ended.
    #[inline]
    fn idle_socket(&mut self) -> Option<&mut PolledSocket> {
        match self.connection.idle_stream()? {
            #[cfg(feature = "tls")]
            Stream::Tls(tls) if !tls.is_drained() => None,
            stream => stream.polled_mut(),
        }
    }
}

impl Drop for ConnectionTable {
    fn drop(&mut self) {
        self.entries.iter_mut().for_each(|(_, entry)| entry.connection.close(&self.pools));
    }
}
