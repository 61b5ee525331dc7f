//! A poller's connections: an entry each, the queue of those that are ready, and their deadlines.
//!
//! Everything here may cross threads. So an entry holds its connection only while that is idle.

use std::mem::{replace, take};
use std::sync::Arc;

use mio::Registry;
use slab::Slab;
use socket2::Socket;
use tokio::time::Instant;

use super::batch::Sockets;
use super::deadlines::{Deadlines, Stamp};
use super::run_queue::{Overruns, RunQueue};
use super::wake_queue::KEPT_CAPACITY;
use crate::server::core::peer::Peer;
use crate::server::core::shared::Wait;
use crate::server::core::worker::Worker;
use crate::transport::sys::{MAX_CALLS, Ring};
use crate::transport::{PolledSocket, Readiness, Registration, Stream};

pub(super) struct ConnectionTable {
    registry: Arc<Registry>,
    /// A connection's key is also its token in the poller. A key in any of the lists below may have passed
    /// to another connection, or to none.
    entries: Slab<Entry>,
    ready: RunQueue,
    /// Those with events that only the worker can pass on.
    signalled: Vec<u32>,
    /// What is to be closed with the next [flush](Self::flush).
    closing: Vec<Socket>,
    /// A connection keeps its place while it is busy, until it has served a request. So input that
    /// turns out to be none, such as empty lines, does not put its deadline off.
    deadlines: Deadlines,
    /// The clock's last reading, and the same as a stamp.
    now: (Instant, Stamp),
}

pub(super) struct Entry {
    /// While it is busy these two are vacant. They are traded for a context's, which spares making and
    /// dropping vacant ones for each request.
    stream: Stream,
    peer: Peer,
    /// Its index with the worker, while it is busy.
    busy: Option<u32>,
    is_queued: bool,
    /// What the poller has reported, while it is among the `signalled`.
    events: Readiness,
    /// Whether it has values on its worker's thread, which it cannot take along.
    pub(super) is_pinned: bool,
    pub(super) overruns: Overruns,
    /// How often it has been kept from reading, so that it might move.
    pub(super) holds: u8,
}

/// Adding and removing.
impl ConnectionTable {
    pub(super) fn new(registry: Arc<Registry>, now: Instant) -> Self {
        let deadlines = Deadlines::new(now);
        Self {
            registry,
            entries: Slab::new(),
            ready: RunQueue::new(),
            signalled: Vec::with_capacity(KEPT_CAPACITY),
            closing: Vec::with_capacity(MAX_CALLS),
            now: (now, deadlines.stamp(now)),
            deadlines,
        }
    }

    /// The key that the next [insertion](Self::insert) gets.
    pub(super) fn next_key(&self) -> usize {
        self.entries.vacant_key()
    }

    pub(super) fn registration(&self, key: usize) -> Registration {
        // There are fewer keys than descriptors, and those are 31 bits wide.
        Registration { registry: Arc::clone(&self.registry), token: key as u32 }
    }

    /// Adds a connection that is idle, or else one that the worker has under the index `busy`.
    pub(super) fn insert(&mut self, stream: Stream, peer: Peer, busy: Option<usize>) -> usize {
        self.entries.insert(Entry {
            stream,
            peer,
            busy: busy.map(|index| index as u32),
            is_queued: false,
            events: Readiness::default(),
            is_pinned: false,
            overruns: Overruns::default(),
            holds: 0,
        })
    }

    /// Returns its stream and its peer, which are vacant if it was busy.
    pub(super) fn remove(&mut self, key: usize) -> (Stream, Peer) {
        self.deadlines.remove(key);
        let Entry { stream, peer, .. } = self.entries.remove(key);
        (stream, peer)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = usize> {
        self.entries.iter().map(|(key, _)| key)
    }

    /// Frees what a burst of connections took.
    pub(super) fn trim(&mut self) {
        self.ready.trim();
        self.signalled.shrink_to(KEPT_CAPACITY);
        self.closing.shrink_to(KEPT_CAPACITY);
        if shrink(&mut self.entries) {
            self.deadlines.truncate(self.entries.capacity());
        }
    }
}

/// Where a connection is.
impl ConnectionTable {
    #[inline]
    pub(super) fn entry(&mut self, key: usize) -> &mut Entry {
        &mut self.entries[key]
    }

    /// Its index with the worker, if it is busy.
    #[inline]
    pub(super) fn busy_index(&self, key: usize) -> Option<usize> {
        self.entries.get(key)?.busy.map(|index| index as usize)
    }

    /// Its stream and its peer, if it is idle.
    #[inline]
    pub(super) fn idle(&mut self, key: usize) -> Option<(&mut Stream, &mut Peer)> {
        let entry = self.entries.get_mut(key).filter(|entry| entry.busy.is_none())?;
        Some((&mut entry.stream, &mut entry.peer))
    }

    #[inline]
    pub(super) fn idle_socket(&mut self, key: usize) -> Option<&mut PolledSocket> {
        self.idle(key)?.0.polled_mut()
    }

    /// Whether another worker could have it now.
    pub(super) fn can_move(&self, key: usize) -> bool {
        self.entries.get(key).is_some_and(|it| it.busy.is_none() && !it.is_pinned)
    }

    /// Notes that the worker has an idle connection under `index`. It has to take what this lends.
    #[inline]
    pub(super) fn check_out(&mut self, key: usize, index: usize) -> (&mut Stream, &mut Peer) {
        let entry = &mut self.entries[key];
        entry.busy = Some(index as u32);
        (&mut entry.stream, &mut entry.peer)
    }

    /// Takes a connection back that has become idle. `fill` puts its stream and its peer in their place.
    #[inline]
    pub(super) fn check_in(
        &mut self,
        key: usize,
        worker: &Worker,
        fill: impl FnOnce(&mut Stream, &mut Peer),
    ) {
        let entry = &mut self.entries[key];
        fill(&mut entry.stream, &mut entry.peer);
        entry.busy = None;
        entry.is_pinned = worker.connection_values().has_any(entry.peer.info().id());
    }
}

/// Events, and the queue.
impl ConnectionTable {
    /// Passes `events` on to an idle socket, or else keeps them for the worker.
    #[inline]
    pub(super) fn signal(&mut self, key: usize, events: Readiness) {
        if !events.is_error()
            && let Some(socket) = self.idle_socket(key)
        {
            socket.set_ready(events);
            if socket.is_readable() {
                self.enqueue(key);
            }
        } else if let Some(entry) = self.entries.get_mut(key) {
            if entry.events.is_empty() {
                self.signalled.push(key as u32);
            }
            entry.events |= events;
        }
    }

    /// Takes the events that have been kept for one connection after another, in their order.
    #[inline]
    pub(super) fn take_signal(&mut self, index: usize) -> Option<(usize, Readiness)> {
        let Some(&key) = self.signalled.get(index) else {
            self.signalled.clear();
            return None;
        };
        let events = self.entries.get_mut(key as usize).map(|entry| take(&mut entry.events));
        Some((key as usize, events.unwrap_or_default()))
    }

    #[inline]
    pub(super) fn enqueue(&mut self, key: usize) {
        if let Some(entry) = self.entries.get_mut(key)
            && !replace(&mut entry.is_queued, true)
        {
            self.ready.push(key, entry.overruns);
        }
    }

    /// Takes the first of the `left` connections at the front of the queue.
    #[inline]
    pub(super) fn dequeue(&mut self, left: &mut usize) -> Option<usize> {
        while *left > 0 {
            *left -= 1;
            let key = self.ready.pop()?;
            if self.entries.get_mut(key).is_some_and(|entry| take(&mut entry.is_queued)) {
                return Some(key);
            }
        }
        None
    }

    pub(super) fn queue(&mut self) -> &mut RunQueue {
        &mut self.ready
    }

    /// The connections that wait for the worker.
    pub(super) fn waiting(&self) -> impl Iterator<Item = usize> {
        self.ready.keys().chain(self.signalled.iter().map(|&key| key as usize))
    }

    /// Takes the connections that have left out of the queue, so that each look at it stays short.
    pub(super) fn forget_removed(&mut self) {
        self.ready.retain(|key| self.entries.contains(key));
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.ready.is_empty() || !self.signalled.is_empty()
    }
}

/// Waiting for input.
impl ConnectionTable {
    /// Leaves an idle connection to wait for its next event. False if none would ever come.
    #[inline]
    pub(super) fn park(&mut self, key: usize) -> bool {
        let Some(socket) = self.idle_socket(key) else { return false };
        let is_parked = socket.park().is_ok();
        if is_parked && socket.is_readable() {
            self.enqueue(key);
        }
        is_parked
    }

    /// Closes `socket` with the next [flush](Self::flush).
    pub(super) fn close_later(&mut self, socket: Socket) {
        self.closing.push(socket);
    }

    /// Closes the sockets that wait for that.
    #[inline]
    pub(super) fn flush(&mut self, ring: &mut Ring) {
        if !self.closing.is_empty() {
            ring.close(&mut self.closing);
        }
    }

    #[inline]
    pub(super) fn restart_deadline(&mut self, key: usize, wait: Wait, now: Instant) {
        if now != self.now.0 {
            self.now = (now, self.deadlines.stamp(now));
        }
        self.deadlines.restart(key, wait, self.now.1);
    }

    /// Whether its deadline has passed since it last served a request.
    #[inline]
    pub(super) fn is_overdue(&self, key: usize) -> bool {
        !self.deadlines.contains(key)
    }

    /// Queues the idle connections whose time is up for a last look: a request that has arrived
    /// beats the deadline, whether or not the poller has reported it. Returns the next deadline.
    pub(super) fn collect_overdue(
        &mut self,
        now: Instant,
        deadline: impl Fn(Wait, Instant) -> Instant,
    ) -> Option<Instant> {
        loop {
            let (key, deadline) = self.deadlines.first(&deadline)?;
            if deadline > now {
                return Some(deadline);
            }
            self.deadlines.remove(key);
            if let Some(socket) = self.idle_socket(key) {
                socket.assume_readable();
                self.enqueue(key);
            }
        }
    }
}

impl Sockets for ConnectionTable {
    /// That of an idle connection, unless TLS holds bytes that have to come first, or has ended.
    #[inline]
    fn socket(&mut self, _: usize, key: usize) -> Option<&mut PolledSocket> {
        match self.idle(key)?.0 {
            #[cfg(feature = "tls")]
            Stream::Tls(tls) if !tls.is_drained() => None,
            stream => stream.polled_mut(),
        }
    }
}

/// Frees the room of a `slab` that is nearly empty, and says whether it did.
pub(super) fn shrink<T>(slab: &mut Slab<T>) -> bool {
    let is_sparse = slab.capacity() > KEPT_CAPACITY && slab.len() < slab.capacity() / 8;
    if is_sparse {
        slab.shrink_to_fit();
    }
    is_sparse
}
