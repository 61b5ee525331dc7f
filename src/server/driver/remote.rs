//! How a connection gets from one worker to another.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Waker;
use std::thread::{self, ThreadId};

use socket2::Socket;
use tokio::time::Instant;

use super::batch::Stage;
use super::handshake::Handshake;
use super::poller_state::PollerState;
use crate::server::core::peer::Peer;
use crate::server::core::shared::WorkGuard;
use crate::sync::lock;
use crate::transport::{PolledSocket, Stream};

/// How many transfers a queue keeps room for.
const KEPT_CAPACITY: usize = 64;

/// All of a server's workers.
pub(crate) struct Remotes {
    pub(super) workers: Box<[Remote]>,
    /// What has been taken from stalled workers. Each worker serves from its front, one connection at a
    /// time, and before its own. So if all keep stalling, requests are still served in their order.
    pub(super) backlog: Queue,
}

impl Remotes {
    pub(crate) fn new(workers: usize) -> Arc<Self> {
        let workers = (0..workers).map(|_| Remote::default()).collect();
        Arc::new(Self { workers, backlog: Queue::default() })
    }

    /// Whether a connection waits for the worker with `index`.
    #[inline]
    pub(super) fn has_arrivals(&self, index: usize) -> bool {
        self.backlog.len() > 0 || self.workers[index].inbox.len() > 0
    }

    pub(super) fn take_arrival(&self, index: usize) -> Option<Transfer> {
        self.workers[index].inbox.pop().or_else(|| self.backlog.pop())
    }
}

/// What other threads can do with one worker.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Remote {
    state: OnceLock<Weak<Mutex<PollerState>>>,
    thread: OnceLock<ThreadId>,
    /// Wakes the poller. Without it, nothing is delivered.
    poller: Mutex<Option<Waker>>,
    /// What other workers have handed it.
    pub(super) inbox: Queue,
    is_stalled: AtomicBool,
    /// Until when it is promised to a worker that is busier.
    claimed_until: Mutex<Option<Instant>>,
}

#[derive(Default)]
pub(super) struct Queue {
    transfers: Mutex<VecDeque<Transfer>>,
    /// Spares a worker the lock in each turn. The wake-up that follows a push orders it for that worker.
    len: AtomicUsize,
}

impl Queue {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(super) fn push(&self, transfer: Transfer) {
        let mut transfers = lock(&self.transfers);
        transfers.push_back(transfer);
        self.len.store(transfers.len(), Relaxed);
    }

    pub(super) fn pop(&self) -> Option<Transfer> {
        let mut transfers = lock(&self.transfers);
        let transfer = transfers.pop_front();
        self.len.store(transfers.len(), Relaxed);
        if transfers.is_empty() {
            transfers.shrink_to(KEPT_CAPACITY);
        }
        transfer
    }
}

/// A connection on its way. It counts as its old worker's until it has arrived.
pub(super) enum Transfer {
    /// It has only been accepted.
    New { socket: Socket, addr: Option<SocketAddr>, handshake: Handshake, work: WorkGuard },
    Open {
        stream: Stream,
        peer: Peer,
        carried: Carried,
        /// Whether its time is up, so that this is its last look.
        is_overdue: bool,
    },
}

/// What an open connection was in the middle of.
pub(super) enum Carried {
    Nothing,
    /// What has been read from its socket.
    Input(Vec<u8>),
    /// It has been answered, and its socket had no room for this much.
    Output(Vec<u8>),
}

impl Transfer {
    /// Takes the connection with `key`, which must be able to move, out of the table and the batch.
    pub(super) fn take(state: &mut PollerState, key: usize) -> Self {
        let PollerState { table, batch, .. } = state;
        let is_overdue = table.is_overdue(key);
        let mut carried = Carried::Nothing;
        if let Some(index) = batch.position(key) {
            match batch.member(index).1 {
                Stage::Waiting if !batch.input(index).is_empty() => {
                    carried = Carried::Input(batch.input(index).to_vec());
                }
                Stage::Answered => carried = Carried::Output(batch.output(index).to_vec()),
                _ => {}
            }
            batch.forget(index);
        }
        let (mut stream, peer) = table.remove(key);
        stream.polled_mut().map(PolledSocket::unwatch);
        Self::Open { stream, peer, carried, is_overdue }
    }
}

/// For its own worker.
impl Remote {
    /// Takes deliveries from now on, and wakes `poller` for them.
    pub(super) fn open(&self, state: &Arc<Mutex<PollerState>>, poller: &Waker) {
        self.state.get_or_init(|| Arc::downgrade(state));
        self.thread.get_or_init(|| thread::current().id());
        *lock(&self.poller) = Some(poller.clone());
    }

    /// Takes no more deliveries. Those that have been made are still to be taken.
    pub(super) fn close(&self) {
        *lock(&self.poller) = None;
    }
}

/// For other threads.
impl Remote {
    /// Gives the worker what `take` returns. If it has stopped, that is not called, and this returns false.
    /// So no connection is ever left with nobody to close it.
    pub(super) fn deliver(&self, take: impl FnOnce() -> Transfer) -> bool {
        let Some(poller) = &*lock(&self.poller) else { return false };
        self.inbox.push(take());
        poller.wake_by_ref();
        true
    }

    /// Has the poller take a turn. False if there is none, since the worker is starting or stopping.
    pub(super) fn wake(&self) -> bool {
        lock(&self.poller).as_ref().map(Waker::wake_by_ref).is_some()
    }

    pub(super) fn state(&self) -> Option<Arc<Mutex<PollerState>>> {
        self.state.get()?.upgrade()
    }

    pub(super) fn thread(&self) -> Option<ThreadId> {
        self.thread.get().copied()
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.is_stalled.load(Relaxed)
    }

    pub(super) fn set_stalled(&self, is_stalled: bool) {
        // The worker reads this cache line in every turn.
        if self.is_stalled() != is_stalled {
            self.is_stalled.store(is_stalled, Relaxed);
        }
    }

    /// Whether it is neither stalled nor [claimed](Self::claim).
    pub(super) fn is_free(&self, now: Instant) -> bool {
        !self.is_stalled() && lock(&self.claimed_until).is_none_or(|claimed| claimed <= now)
    }

    /// Reserves the worker's spare time `until` then, so that several busy ones do not all fill it.
    /// False if another has it.
    pub(super) fn claim(&self, now: Instant, until: Instant) -> bool {
        let mut claimed = lock(&self.claimed_until);
        let is_free = claimed.is_none_or(|claimed| claimed <= now);
        if is_free {
            *claimed = Some(until);
        }
        is_free
    }
}
