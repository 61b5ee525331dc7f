//! One origin's count of connections, and the queue of calls that wait for one.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use crate::sync::lock;

/// A fair semaphore whose permits can be handed on together with a connection, `C`.
pub(super) struct Permits<C> {
    /// Whether a connection that comes back has to go through [`Self::offer`].
    is_contended: AtomicBool,
    state: Mutex<State<C>>,
}

struct State<C> {
    /// Connections in any state, and permits that have been granted and not yet taken up.
    open: usize,
    max: usize,
    /// In order of arrival, and so of number. The first `granted` have been served.
    queue: VecDeque<Waiter<C>>,
    granted: usize,
    next_number: u64,
}

struct Waiter<C> {
    number: u64,
    waker: Option<Waker>,
    /// What it was served, unless that was a bare permit.
    connection: Option<C>,
}

/// The numbers of connections and of calls that wait.
#[derive(Default, Eq, PartialEq)]
pub(super) struct Usage {
    pub(super) open: usize,
    pub(super) waiting: usize,
}

impl<C> Permits<C> {
    pub(super) fn new(max: usize) -> Self {
        let state =
            State { open: 0, max: max.max(1), queue: VecDeque::new(), granted: 0, next_number: 0 };
        Self { is_contended: AtomicBool::new(false), state: Mutex::new(state) }
    }

    #[inline]
    pub(super) fn is_contended(&self) -> bool {
        self.is_contended.load(Relaxed)
    }

    pub(super) fn usage(&self) -> Usage {
        let state = lock(&self.state);
        Usage { open: state.open, waiting: state.waiting() }
    }

    pub(super) fn max(&self) -> usize {
        lock(&self.state).max
    }

    pub(super) fn set_max(&self, max: usize) {
        self.update(|state| state.max = max.max(1));
    }

    /// Gives a permit back.
    pub(super) fn release(&self) {
        self.update(|state| state.open -= 1);
    }

    /// Gives `connection` to the first call that waits, or drops it if the limit has been
    /// lowered. Returns it if neither applies.
    pub(super) fn offer(&self, connection: C) -> Option<C> {
        let mut offered = Some(connection);
        let (is_surplus, waker) = self.update(|state| match state.open > state.max {
            false if state.waiting() > 0 => (false, state.serve(offered.take())),
            is_surplus => (is_surplus, None),
        });
        if let Some(waker) = waker {
            waker.wake();
        }
        offered.filter(|_| !is_surplus)
    }

    /// Joins the queue. Returns the waiter's number, and whether it is the first that has to wait.
    pub(super) fn join(&self) -> (u64, bool) {
        self.update(|state| {
            let is_first = state.waiting() == 0 && state.open >= state.max;
            state.next_number += 1;
            let number = state.next_number;
            state.queue.push_back(Waiter { number, waker: None, connection: None });
            (number, is_first)
        })
    }

    /// Ready once the waiter has a permit, which may come with a connection. It then leaves the
    /// queue.
    pub(super) fn poll(&self, cx: &mut Context<'_>, number: u64) -> Poll<Option<C>> {
        let mut state = lock(&self.state);
        let index = state.position(number);
        if index >= state.granted {
            state.queue[index].waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(state.leave(number).and_then(|waiter| waiter.connection))
    }

    /// Leaves the queue early. A bare permit is passed on, and a connection returned.
    pub(super) fn cancel(&self, number: u64) -> Option<C> {
        self.update(|state| {
            let connection = state.leave(number)?.connection;
            state.open -= usize::from(connection.is_none());
            connection
        })
    }

    /// Changes the state, and then gives any free permits to the calls that wait.
    fn update<T>(&self, change: impl FnOnce(&mut State<C>) -> T) -> T {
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
        self.is_contended.store(state.waiting() > 0 || state.open > state.max, Relaxed);
        result
    }
}

impl<C> State<C> {
    fn waiting(&self) -> usize {
        self.queue.len() - self.granted
    }

    fn serve(&mut self, connection: Option<C>) -> Option<Waker> {
        let waiter = &mut self.queue[self.granted];
        waiter.connection = connection;
        self.granted += 1;
        waiter.waker.take()
    }

    fn position(&self, number: u64) -> usize {
        self.queue.partition_point(|waiter| waiter.number < number)
    }

    /// Takes a call out of the queue, and returns it if it had been served.
    fn leave(&mut self, number: u64) -> Option<Waiter<C>> {
        let index = self.position(number);
        let waiter = self.queue.remove(index).filter(|_| index < self.granted)?;
        self.granted -= 1;
        Some(waiter)
    }
}
