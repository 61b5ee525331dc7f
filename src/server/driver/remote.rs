//! How a connection gets from one worker to another.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Waker;

use socket2::Socket;
use tokio::time::Instant;

use super::batch::Stage;
use super::handshake::Handshake;
use super::poller_state::PollerState;
use crate::server::core::peer::Peer;
use crate::server::core::shared::WorkGuard;
use crate::sync::lock;
use crate::transport::{PolledSocket, Stream};

/// How many transfers an inbox keeps room for.
const KEPT_CAPACITY: usize = 64;

/// What other threads can do with one worker.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Remote {
    state: OnceLock<Weak<Mutex<PollerState>>>,
    inbox: Mutex<Inbox>,
    /// Spares the worker the lock. It is written under that, and the waker orders it for the worker.
    has_arrivals: AtomicBool,
    is_stalled: AtomicBool,
    /// Until when it is promised to a worker that is busier.
    claimed_until: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Inbox {
    arrivals: VecDeque<Transfer>,
    /// The poller's task. Without one, nothing is delivered.
    poller: Option<Waker>,
}

/// A connection on its way. It counts as its old worker's until it has arrived.
pub(super) enum Transfer {
    /// It has only been accepted.
    New {
        socket: Socket,
        addr: Option<SocketAddr>,
        handshake: Handshake,
        _work: WorkGuard,
    },
    Open {
        stream: Stream,
        peer: Peer,
        carried: Carried,
    },
}

/// What an open connection was in the middle of.
pub(super) enum Carried {
    Nothing,
    /// Its time is up, and it is to have its last look.
    Overdue,
    /// What has been read from its socket.
    Input(Vec<u8>),
    /// It has been answered, and its socket had no room for this much.
    Output(Vec<u8>),
}

impl Transfer {
    /// Takes the connection with `key`, which must be able to move, out of the table and the batch.
    pub(super) fn take(state: &mut PollerState, key: usize) -> Self {
        let PollerState { table, batch, .. } = state;
        let mut carried = if table.is_overdue(key) { Carried::Overdue } else { Carried::Nothing };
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
        Self::Open { stream, peer, carried }
    }
}

/// For its own worker.
impl Remote {
    /// Takes deliveries from now on, and wakes `poller` for them.
    pub(super) fn open(&self, state: &Arc<Mutex<PollerState>>, poller: &Waker) {
        self.state.get_or_init(|| Arc::downgrade(state));
        let mut inbox = lock(&self.inbox);
        inbox.arrivals.reserve(KEPT_CAPACITY);
        inbox.poller = Some(poller.clone());
    }

    /// Takes no more deliveries. Those that have been made are still to be taken.
    pub(super) fn close(&self) {
        lock(&self.inbox).poller = None;
    }

    #[inline]
    pub(super) fn has_arrivals(&self) -> bool {
        self.has_arrivals.load(Relaxed)
    }

    pub(super) fn take_arrival(&self) -> Option<Transfer> {
        let mut inbox = lock(&self.inbox);
        let arrival = inbox.arrivals.pop_front();
        if inbox.arrivals.is_empty() {
            self.has_arrivals.store(false, Relaxed);
            inbox.arrivals.shrink_to(KEPT_CAPACITY);
        }
        arrival
    }
}

/// For other threads.
impl Remote {
    /// Gives the worker what `take` returns. If it has stopped, that is not called, and this returns false.
    /// So no connection is ever left with nobody to close it.
    pub(super) fn deliver(&self, take: impl FnOnce() -> Option<Transfer>) -> bool {
        let Inbox { arrivals, poller: Some(poller) } = &mut *lock(&self.inbox) else {
            return false;
        };
        let Some(transfer) = take() else { return false };
        arrivals.push_back(transfer);
        if !self.has_arrivals.swap(true, Relaxed) {
            poller.wake_by_ref();
        }
        true
    }

    /// Has the poller take a turn. False if there is none, since the worker is starting or stopping.
    pub(super) fn wake(&self) -> bool {
        lock(&self.inbox).poller.as_ref().map(Waker::wake_by_ref).is_some()
    }

    /// Whether it takes deliveries, and would see to them.
    pub(super) fn is_available(&self) -> bool {
        !self.is_stalled() && lock(&self.inbox).poller.is_some()
    }

    pub(super) fn state(&self) -> Option<Arc<Mutex<PollerState>>> {
        self.state.get()?.upgrade()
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

    /// Whether it is available, and not [claimed](Self::claim).
    pub(super) fn is_free(&self, now: Instant) -> bool {
        self.is_available() && lock(&self.claimed_until).is_none_or(|claimed| claimed <= now)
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
