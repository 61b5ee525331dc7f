//! One origin's count of connections, and the queue of calls that wait for one.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use tokio::runtime;

use super::{Pool, PoolSettings};
use crate::client::connection::Connection;
use crate::client::dial::Hop;
use crate::client::{Destination, lock};

pub(in crate::client) struct Origin {
    pub(in crate::client) destination: Destination,
    pub(in crate::client) settings: PoolSettings,
    pub(in crate::client) proxy: Option<Arc<Hop>>,
    /// Whether a connection that comes back has to go through [`Self::offer`].
    contended: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Connections in any state, and places that have been granted and not yet taken up.
    open: usize,
    max: usize,
    /// In order of arrival, and so of number. The first `granted` have been served.
    queue: VecDeque<Waiter>,
    granted: usize,
    next_number: u64,
}

struct Waiter {
    number: u64,
    waker: Option<Waker>,
    /// What it was served, unless that was an empty place.
    connection: Option<Box<Connection>>,
}

impl Origin {
    pub(in crate::client) fn new(
        destination: Destination,
        settings: PoolSettings,
        proxy: Option<Arc<Hop>>,
    ) -> Self {
        let state = Mutex::new(State { max: settings.max_connections.max(1), ..State::default() });
        Self { destination, settings, proxy, contended: AtomicBool::new(false), state }
    }

    #[inline]
    pub(super) fn is_contended(&self) -> bool {
        self.contended.load(Relaxed)
    }

    /// The numbers of connections and of calls that wait.
    pub(super) fn load(&self) -> (usize, usize) {
        let state = lock(&self.state);
        (state.open, state.waiting())
    }

    pub(in crate::client) fn set_max(&self, max: usize) {
        self.update(|state| state.max = max.max(1));
    }

    /// Frees the place of a connection that is being dropped.
    pub(in crate::client) fn vacate(&self) {
        self.update(|state| state.open -= 1);
    }

    /// Gives `connection` to the first call that waits, or closes it if the limit has been
    /// lowered. Returns it if neither applies.
    pub(super) fn offer(connection: Box<Connection>) -> Option<Box<Connection>> {
        let origin = Arc::clone(&connection.origin);
        let mut offered = Some(connection);
        let (is_surplus, waker) = origin.update(|state| match state.open > state.max {
            false if state.waiting() > 0 => (false, state.serve(offered.take())),
            is_surplus => (is_surplus, None),
        });
        waker.into_iter().for_each(Waker::wake);
        offered.filter(|_| !is_surplus)
    }

    /// Changes the state, and then gives any free places to the calls that wait.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        while state.open < state.max && state.waiting() > 0 {
            state.open += 1;
            if let Some(waker) = state.serve(None) {
                // Waking may drop a task whose runtime has ended, and its connection with it.
                drop(state);
                waker.wake();
                state = lock(&self.state);
            }
        }
        self.contended.store(state.waiting() > 0 || state.open > state.max, Relaxed);
        result
    }
}

impl State {
    fn waiting(&self) -> usize {
        self.queue.len() - self.granted
    }

    fn serve(&mut self, connection: Option<Box<Connection>>) -> Option<Waker> {
        let waiter = &mut self.queue[self.granted];
        waiter.connection = connection;
        self.granted += 1;
        waiter.waker.take()
    }

    fn position(&self, number: u64) -> usize {
        self.queue.partition_point(|waiter| waiter.number < number)
    }

    /// Takes a call out of the queue, and returns it if it had been served.
    fn leave(&mut self, number: u64) -> Option<Waiter> {
        let index = self.position(number);
        let waiter = self.queue.remove(index).filter(|_| index < self.granted)?;
        self.granted -= 1;
        Some(waiter)
    }
}

/// A call's place in the queue. Dropping it passes on whatever the call had been granted.
pub(in crate::client) struct Ticket<'a> {
    pool: &'a Pool,
    pub(in crate::client) origin: Arc<Origin>,
    /// `None` once it has been redeemed.
    number: Option<u64>,
}

impl<'a> Ticket<'a> {
    pub(in crate::client) fn new(pool: &'a Pool, origin: Arc<Origin>) -> Self {
        let (number, is_first) = origin.update(|state| {
            let is_first = state.waiting() == 0 && state.open >= state.max;
            state.next_number += 1;
            let number = state.next_number;
            state.queue.push_back(Waiter { number, waker: None, connection: None });
            (number, is_first)
        });
        // Nothing is left idle while a call waits, so those behind the first need not look.
        if is_first {
            pool.share_idle(&origin);
        }
        Self { pool, origin, number: Some(number) }
    }

    /// Ready with a connection of `runtime`, which may be closed or stale.
    pub(in crate::client) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        runtime: runtime::Id,
    ) -> Poll<Box<Connection>> {
        let Some(number) = self.number else { return Poll::Pending };
        let mut state = lock(&self.origin.state);
        let index = state.position(number);
        if index >= state.granted {
            state.queue[index].waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let granted = state.leave(number).and_then(|waiter| waiter.connection);
        drop(state);
        self.number = None;
        let mut connection =
            granted.unwrap_or_else(|| Connection::vacant(Arc::clone(&self.origin), runtime));
        connection.move_to(runtime);
        Poll::Ready(connection)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        match self.origin.update(|state| state.leave(number)).map(|waiter| waiter.connection) {
            Some(Some(connection)) => self.pool.put_back(connection),
            Some(None) => self.origin.vacate(),
            None => {}
        }
    }
}
