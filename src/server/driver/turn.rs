//! What a worker does with its connections in a turn: taking each from the table, polling it, and putting it
//! back.

use std::mem::{replace, take};
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::Poll;

use slab::Slab;
use socket2::Socket;

use super::accept::remote_addr;
use super::balancer::Balancer;
use super::connection::{Connection, Status};
use super::handshake::Admission;
use super::poller_state::PollerState;
use super::pools::Pools;
use super::remote::Transfer;
use super::table;
use super::wake_queue::{KEPT_CAPACITY, KeyWaker, WakeQueue};
use crate::server::core::peer::Peer;
use crate::server::core::shared::Wait;
use crate::server::core::worker::Worker;
use crate::sync::Unlockable;
use crate::transport::sys::Ring;
use crate::transport::{PolledSocket, Readiness, SocketKind, Stream};

/// The part of a poller that is bound to its thread.
pub(super) struct Local {
    pub(super) pools: Rc<Pools>,
    pub(super) ring: Ring,
    /// `None` if connections stay where they are.
    pub(super) balancer: Option<Balancer>,
    pub(super) wake_queue: WakeQueue,
    /// Set whenever a connection is seen to, and so may leave something to trim.
    pub(super) has_worked: bool,
    pub(super) busy: Slab<Busy>,
}

/// A connection that the worker has checked out of the table.
pub(super) struct Busy {
    pub(super) connection: Connection,
    /// Held only while it waits in the middle of something.
    pub(super) waker: Option<Box<KeyWaker>>,
}

/// Where a connection is that is to be polled.
pub(super) enum Polled<'a> {
    /// Among the busy ones.
    At(usize),
    Loose(&'a mut Busy),
}

impl Local {
    pub(super) fn new(pools: Rc<Pools>, balancer: Option<Balancer>) -> Self {
        let wake_queue = WakeQueue::with_capacity(KEPT_CAPACITY);
        let ring = Ring::default();
        // As with contexts, the first few cost no request an allocation.
        Self { pools, ring, balancer, wake_queue, has_worked: false, busy: Slab::with_capacity(16) }
    }

    /// Frees what a burst of connections took.
    pub(super) fn trim(&mut self) {
        self.pools.trim();
        self.wake_queue.trim(self.pools.worker().counters().pooled.get() as usize + 1);
        table::shrink(&mut self.busy);
    }
}

/// Both parts of a poller. After any poll of a connection, the watchdog may have taken idle ones out of
/// the table and the batch.
pub(super) struct Turn<'a> {
    pub(super) state: Unlockable<'a, PollerState>,
    pub(super) local: &'a mut Local,
    pub(super) worker: &'a Worker,
}

/// Taking connections in.
impl Turn<'_> {
    /// Takes in a socket that has just been accepted. With `read_now` it joins the batch. Otherwise it
    /// waits for its first event, which also tells whether its client has reset it meanwhile.
    pub(super) fn admit(
        &mut self,
        admission: &Rc<Admission>,
        socket: Socket,
        addr: Option<SocketAddr>,
        read_now: bool,
    ) {
        let table = &self.state.table;
        let kind = if addr.is_some() { SocketKind::Tcp } else { SocketKind::Unix };
        let socket = PolledSocket::new(socket, kind, table.registration(table.next_key()));
        let (key, is_idle) =
            self.insert(admission.admit(Stream::Polled(socket), remote_addr(addr)).into());
        if is_idle {
            self.restart_deadline(key, Wait::FirstRequest);
        }
        if read_now {
            self.state.batch.add(key, is_idle);
        } else if let Some(socket) = self.state.table.idle_socket(key) {
            socket.assume_empty();
            self.park(key);
        } else {
            self.state.table.enqueue(key);
        }
    }

    /// Gives `connection` a key, and says whether it is idle.
    pub(super) fn insert(&mut self, connection: Connection) -> (usize, bool) {
        if let Connection::Idle(stream, peer) = connection {
            return (self.state.table.insert(stream, peer, None), true);
        }
        let index = self.local.busy.insert(Busy { connection, waker: None });
        (self.state.table.insert(Stream::Closed, Peer::vacant(self.worker), Some(index)), false)
    }

    /// Gives up the requests that the batch has read, at the end of a shutdown.
    pub(super) fn cut_batch(&mut self) {
        let PollerState { table, batch, .. } = &mut *self.state;
        while let Some((member, key, _)) = batch.next() {
            // One that is busy is counted when it is closed.
            if !batch.input(member).is_empty() && table.idle(key).is_some() {
                self.worker.counters().count_cut();
            }
        }
        batch.clear();
    }

    /// Closes all connections, and cancels what they were doing.
    pub(super) fn close_all(&mut self) {
        for key in self.state.table.keys().collect::<Vec<_>>() {
            self.close(key);
        }
        self.state.table.flush(&mut self.local.ring);
    }
}

/// Finding out what is ready.
impl Turn<'_> {
    /// Passes on the events that the table has kept, and queues the connections that have been woken.
    pub(super) fn collect(&mut self) {
        let mut index = 0;
        while let Some((key, events)) = self.state.table.take_signal(index) {
            self.dispatch(key, events);
            index += 1;
        }
        for key in self.local.wake_queue.take() {
            self.state.table.enqueue(key as usize);
        }
    }

    #[inline]
    fn dispatch(&mut self, key: usize, events: Readiness) {
        let has_failed = |socket: &mut PolledSocket| {
            socket.set_ready(events);
            events.is_error() && socket.has_failed()
        };
        let PollerState { table, batch, .. } = &mut *self.state;
        if let Some(index) = table.busy_index(key) {
            let connection = &mut self.local.busy[index].connection;
            if connection.with_busy_socket(has_failed) == Some(true) {
                connection.disconnect();
                table.enqueue(key);
            } else if connection.is_websocket() {
                table.enqueue(key);
            }
        } else if let Some(socket) = table.idle_socket(key) {
            if has_failed(socket) {
                // Nobody is left to hear the answers to whatever it has sent.
                batch.position(key).inspect(|&index| batch.forget(index));
                self.close(key);
            } else if socket.is_readable() {
                table.enqueue(key);
            }
        }
    }
}

/// One connection.
impl Turn<'_> {
    /// The connection with `key`, which is checked out if it was idle.
    pub(super) fn connection(&mut self, key: usize) -> &mut Connection {
        let index = self.check_out(key);
        &mut self.local.busy[index].connection
    }

    /// Takes the connection from the table if it is idle, and returns its index among the busy ones.
    #[inline]
    pub(super) fn check_out(&mut self, key: usize) -> usize {
        self.local.has_worked = true;
        let table = &mut self.state.table;
        table.busy_index(key).unwrap_or_else(|| {
            let (stream, peer) = table.check_out(key, self.local.busy.vacant_key());
            let connection =
                Connection::Idle(take(stream), replace(peer, Peer::vacant(self.worker)));
            self.local.busy.insert(Busy { connection, waker: None })
        })
    }

    /// Puts a connection that is idle back in the table.
    #[inline]
    fn check_in(&mut self, key: usize, index: usize) {
        let Connection::Idle(stream, peer) = self.local.busy.remove(index).connection else {
            unreachable!("its status has said that it is idle");
        };
        self.state.table.check_in(key, self.worker, |its_stream, its_peer| {
            *its_stream = stream;
            *its_peer = peer;
        });
    }

    pub(super) fn serve(&mut self, key: usize) {
        let index = self.check_out(key);
        let status = self.poll(key, Polled::At(index), 0);
        self.settle(key, index, status);
    }

    #[inline]
    pub(super) fn poll(
        &mut self,
        key: usize,
        polled: Polled<'_>,
        output_room: usize,
    ) -> Poll<Status> {
        let Local { pools, balancer, wake_queue, busy, .. } = &mut *self.local;
        let Busy { connection, waker } = match polled {
            Polled::At(index) => &mut busy[index],
            Polled::Loose(busy) => busy,
        };
        let clock = self.worker.clock();
        let began = clock.now();
        let measuring = balancer.as_mut().filter(|it| it.is_measuring());
        let measuring = measuring.map(|balancer| (balancer, std::time::Instant::now()));
        let status = self.state.unlocked(|| {
            wake_queue.poll(key as u32, waker, |cx| connection.poll(cx, pools, output_room))
        });
        let table = &mut self.state.table;
        if let Some((balancer, started)) = measuring {
            balancer.measure(
                key,
                started.elapsed(),
                connection.can_move() && !table.entry(key).is_pinned,
            );
        }
        let before = take(&mut table.entry(key).overruns);
        // The clock is read within a poll only when that finds a tick gone by.
        if status.is_pending() && clock.now() != began {
            table.entry(key).overruns = table.queue().count_overrun(before);
        }
        status
    }

    /// Does what follows from a poll.
    #[inline]
    pub(super) fn settle(&mut self, key: usize, index: usize, status: Poll<Status>) {
        match status {
            Poll::Pending => {
                // A new connection whose handler waits may not have had to wait for its socket yet. A read
                // or a write that needs the poller tries again, and reports the failure.
                let connection = &self.local.busy[index].connection;
                if !connection.is_websocket() {
                    _ = connection.with_busy_socket(PolledSocket::watch_input);
                }
            }
            Poll::Ready(Status::Idle { has_served }) => {
                self.check_in(key, index);
                self.worker.clock().refresh();
                self.rest(key, has_served);
            }
            Poll::Ready(Status::Opened) => {
                self.check_in(key, index);
                self.open(key);
            }
            Poll::Ready(Status::Unwritten) => unreachable!("only a batch offers room for output"),
            Poll::Ready(Status::Closed) => self.close(key),
        }
    }

    /// Notes that all the output of an idle connection has been written.
    #[inline]
    pub(super) fn go_idle(&mut self, key: usize) {
        let has_served =
            self.state.table.idle(key).is_some_and(|(_, peer)| peer.go_idle(self.worker));
        self.rest(key, has_served);
    }

    /// Has an idle connection wait for its next request, here or on another worker, if it has time left.
    #[inline]
    fn rest(&mut self, key: usize, has_served: bool) {
        if has_served {
            self.restart_deadline(key, Wait::NextRequest);
        } else if self.state.table.is_overdue(key) {
            let worker = self.worker;
            return if self.connection(key).end_idle(worker) {
                self.serve(key)
            } else {
                self.close(key)
            };
        }
        if !self.hand_over(key) {
            self.park(key);
        }
    }

    /// Sends an idle connection to another worker, if the balancer has chosen it. True if it has gone.
    #[inline]
    pub(super) fn hand_over(&mut self, key: usize) -> bool {
        let destination = self.local.balancer.as_mut().and_then(|it| it.destination(key));
        destination.is_some_and(|remote| {
            self.state.table.can_move(key)
                && remote.deliver(|| Transfer::take(&mut self.state, key))
        })
    }

    #[inline]
    fn park(&mut self, key: usize) {
        if !self.state.table.park(key) {
            self.close(key);
        }
    }

    /// Takes the socket back from the runtime, which has watched it during its handshake.
    fn open(&mut self, key: usize) {
        let table = &mut self.state.table;
        let registration = table.registration(key);
        match table.idle(key).map(|(stream, _)| stream.move_to_poller(registration)) {
            Some(Ok(())) => {
                table.enqueue(key);
                self.restart_deadline(key, Wait::FirstRequest);
            }
            _ => self.close(key),
        }
    }

    /// Closes an idle connection whose client will send no more, unless it has to linger.
    pub(super) fn close_ended(&mut self, key: usize) {
        let worker = self.worker;
        let may_linger =
            self.state.table.idle(key).is_some_and(|(_, peer)| peer.may_have_backlog(worker));
        if may_linger && self.connection(key).linger_for_backlog(worker) {
            self.serve(key)
        } else {
            self.close(key)
        }
    }

    pub(super) fn close(&mut self, key: usize) {
        self.local.has_worked = true;
        let index = self.state.table.busy_index(key);
        let (stream, peer) = self.state.table.remove(key);
        let mut connection = match index {
            Some(index) => self.local.busy.remove(index).connection,
            None => Connection::Idle(stream, peer),
        };
        // During a shutdown, closing asks the socket whether it cuts anything.
        if self.local.ring.is_on()
            && !self.worker.shutdown().has_begun()
            && let Some(socket) = connection.idle_stream().and_then(Stream::take_polled_socket)
        {
            self.state.table.close_later(socket);
        }
        connection.close(&self.local.pools);
    }

    #[inline]
    pub(super) fn restart_deadline(&mut self, key: usize, wait: Wait) {
        self.state.table.restart_deadline(key, wait, self.worker.clock().now());
    }
}
