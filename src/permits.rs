//! A fair semaphore for several runtimes, which a blocked one cannot drain.
//!
//! An ordinary one hands each permit to the oldest waiter, even if that one's thread is blocked and
//! will neither use it nor time out. Here those who wait on other runtimes check now and then for
//! such permits. They take them back, and set the rest of that runtime's waiters aside. A waiter
//! that has been set aside gets its old place in the queue again when it is next polled.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::runtime::{self, Handle};
use tokio::time::{Instant, sleep};

use crate::sync::lock;

/// How long a waiter has to answer a wake-up. It doubles each time that the waiter is set aside, so
/// that a runtime which is merely slow gets its turn.
const PATIENCE: Duration = Duration::from_millis(20);
/// A waiter checks first after [`PATIENCE`], and then ever less often, so a long queue costs little.
const MAX_CHECK_PERIOD: Duration = Duration::from_secs(1);

/// Permits that can be handed on together with a connection, `C`.
pub(crate) struct Permits<C = ()> {
    /// Whether a connection that comes back has to go through [`Self::offer`].
    is_contended: AtomicBool,
    free: AtomicUsize,
    state: Mutex<State<C>>,
}

struct State<C> {
    /// Permits that are in use, or have been granted and not yet taken up.
    open: usize,
    max: usize,
    /// Both queues are in order of arrival, and so of number.
    waiting: VecDeque<Waiter<C>>,
    served: VecDeque<Waiter<C>>,
    /// How many waiters are in neither.
    set_aside: usize,
    next_number: u64,
}

struct Waiter<C> {
    number: u64,
    /// How many permits it needs.
    count: usize,
    runtime: runtime::Id,
    patience: Duration,
    waker: Option<Waker>,
    /// Since when it has been served and woken, and not polled.
    woken: Option<Instant>,
    /// What it was served, unless that was a bare permit.
    connection: Option<C>,
}

/// The numbers of permits in use and of calls that wait.
#[derive(Default, Eq, PartialEq)]
pub(crate) struct Usage {
    pub(crate) open: usize,
    pub(crate) waiting: usize,
}

impl<C> Permits<C> {
    pub(crate) fn new(max: usize) -> Self {
        let state = State {
            open: 0,
            max,
            waiting: VecDeque::new(),
            served: VecDeque::new(),
            set_aside: 0,
            next_number: 0,
        };
        Self { is_contended: AtomicBool::new(false), free: max.into(), state: Mutex::new(state) }
    }

    #[inline]
    pub(crate) fn is_contended(&self) -> bool {
        self.is_contended.load(Relaxed)
    }

    #[inline]
    pub(crate) fn free(&self) -> usize {
        self.free.load(Relaxed)
    }

    pub(crate) fn usage(&self) -> Usage {
        let state = lock(&self.state);
        Usage { open: state.open, waiting: state.waiting.len() + state.set_aside }
    }

    pub(crate) fn max(&self) -> usize {
        lock(&self.state).max
    }

    pub(crate) fn set_max(&self, max: usize) {
        self.update(|state| state.max = max.max(1));
    }

    /// Gives permits back.
    pub(crate) fn release(&self, count: usize) {
        self.update(|state| state.open -= count);
    }

    /// Gives `connection` to the first call that waits, or drops it if the limit has been
    /// lowered. Returns it if neither applies.
    pub(crate) fn offer(&self, connection: C) -> Option<C> {
        let mut offered = Some(connection);
        let (is_surplus, waker) = self.update(|state| match state.open > state.max {
            false if !state.waiting.is_empty() => (false, state.serve(offered.take())),
            is_surplus => (is_surplus, None),
        });
        if let Some(waker) = waker {
            waker.wake();
        }
        offered.filter(|_| !is_surplus)
    }

    /// Changes the state, and then gives any free permits to the calls that wait.
    fn update<T>(&self, change: impl FnOnce(&mut State<C>) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        while let Some(count) = state.waiting.front().map(|waiter| waiter.count)
            && count <= state.free()
        {
            state.open += count;
            if let Some(waker) = state.serve(None) {
                // Waking may drop a task whose runtime has ended, and its connection with it.
                drop(state);
                waker.wake();
                state = lock(&self.state);
            }
        }
        self.is_contended.store(!state.waiting.is_empty() || state.open > state.max, Relaxed);
        self.free.store(state.free(), Relaxed);
        result
    }
}

/// A lock.
impl Default for Permits {
    fn default() -> Self {
        Self::new(1)
    }
}

impl<C> State<C> {
    fn free(&self) -> usize {
        self.max.saturating_sub(self.open)
    }

    /// Takes permits, if they are free and nobody waits.
    fn take_free(&mut self, count: usize) -> bool {
        let is_free = self.waiting.is_empty() && count <= self.free();
        self.open += if is_free { count } else { 0 };
        is_free
    }

    fn serve(&mut self, connection: Option<C>) -> Option<Waker> {
        let mut waiter = self.waiting.pop_front()?;
        waiter.connection = connection;
        let waker = waiter.take_waker();
        insert(&mut self.served, waiter);
        waker
    }

    /// Frees a bare permit, or returns the connection that has it.
    fn revoke(&mut self, served: Waiter<C>) -> Option<C> {
        if served.connection.is_none() {
            self.open -= served.count;
        }
        served.connection
    }

    /// Takes back what the waiters of runtimes other than `own` have left lying.
    fn check(&mut self, own: runtime::Id, wakers: &mut Vec<Waker>, connections: &mut Vec<C>) {
        let now = Instant::now();
        let mut blocked = Vec::new();
        for _ in 0..self.served.len() {
            let Some(mut waiter) = self.served.pop_front() else { break };
            if waiter.runtime == own {
                self.served.push_back(waiter);
            } else if waiter.woken.is_some_and(|woken| now - woken >= waiter.patience) {
                if !blocked.contains(&waiter.runtime) {
                    blocked.push(waiter.runtime);
                }
                self.set_aside += 1;
                connections.extend(self.revoke(waiter));
            } else {
                // One that holds its place while it waits for something else has to show that it runs.
                wakers.extend(waiter.take_waker());
                self.served.push_back(waiter);
            }
        }
        if !blocked.is_empty() {
            self.waiting.retain_mut(|waiter| {
                let is_blocked = blocked.contains(&waiter.runtime);
                if is_blocked {
                    self.set_aside += 1;
                    wakers.extend(waiter.waker.take());
                }
                !is_blocked
            });
        }
    }
}

impl<C> Waiter<C> {
    /// The waker of one that has been served, whose time to answer starts now.
    fn take_waker(&mut self) -> Option<Waker> {
        let waker = self.waker.take()?;
        self.woken = Some(Instant::now());
        Some(waker)
    }
}

fn insert<C>(queue: &mut VecDeque<Waiter<C>>, waiter: Waiter<C>) {
    queue.insert(queue.partition_point(|other| other.number < waiter.number), waiter);
}

fn position<C>(queue: &VecDeque<Waiter<C>>, number: u64) -> Option<usize> {
    queue.binary_search_by_key(&number, |waiter| waiter.number).ok()
}

fn find<C>(queue: &mut VecDeque<Waiter<C>>, number: u64) -> Option<&mut Waiter<C>> {
    queue.get_mut(position(queue, number)?)
}

fn remove<C>(queue: &mut VecDeque<Waiter<C>>, number: u64) -> Option<Waiter<C>> {
    queue.remove(position(queue, number)?)
}

/// Leads to [`Permits`], and keeps the connections that nobody has.
pub(crate) trait Source {
    type Connection;

    fn permits(&self) -> &Permits<Self::Connection>;

    /// Called when a waiter is the first that has to wait.
    fn on_shortage(&self) {}

    /// Takes a connection that a waiter was served and will not use.
    fn put_back(&self, _connection: Self::Connection) {}
}

impl Source for &Permits {
    type Connection = ();

    fn permits(&self) -> &Permits {
        self
    }
}

impl Source for Arc<Permits> {
    type Connection = ();

    fn permits(&self) -> &Permits {
        self
    }
}

/// A place in the queue. Dropping it passes on whatever it has been served.
pub(crate) struct Place<S: Source> {
    source: S,
    /// `None` before it has joined, and after it has left.
    number: Option<u64>,
    count: usize,
    runtime: runtime::Id,
    patience: Duration,
}

impl<S: Source> Place<S> {
    /// A place for one who needs `count` permits. It joins the queue when it first waits.
    pub(crate) fn new(source: S, count: usize) -> Self {
        Self { source, number: None, count, runtime: Handle::current().id(), patience: PATIENCE }
    }

    /// Waits for the permits, which may come with a connection. The caller has to release them.
    pub(crate) async fn wait(&mut self) -> Option<S::Connection> {
        if self.number.is_none() && self.source.permits().update(|it| it.take_free(self.count)) {
            return None;
        }
        self.reach_front().await;
        self.leave().and_then(|served| served.connection)
    }

    /// Waits until the permits are kept for this place.
    pub(crate) async fn reach_front(&mut self) {
        let mut period = PATIENCE;
        let mut timer = pin!(None);
        poll_fn(|cx| {
            while self.poll_served(cx).is_pending() {
                if timer.is_none() {
                    timer.set(Some(sleep(period)));
                }
                if timer.as_mut().as_pin_mut().is_some_and(|it| it.poll(cx).is_pending()) {
                    return Poll::Pending;
                }
                timer.set(None);
                period = MAX_CHECK_PERIOD.min(2 * period);
                self.check();
            }
            Poll::Ready(())
        })
        .await;
    }

    /// Runs `work` at the front. If this runtime is blocked meanwhile, the permits go to the next.
    pub(crate) async fn hold<F: Future>(&self, work: F) -> F::Output {
        let mut work = pin!(work);
        poll_fn(|cx| {
            if let Some(number) = self.number
                && let Some(waiter) = find(&mut lock(&self.source.permits().state).served, number)
            {
                waiter.woken = None;
                waiter.waker = Some(cx.waker().clone());
            }
            work.as_mut().poll(cx)
        })
        .await
    }

    fn poll_served(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            if let Some(number) = self.number {
                let mut state = lock(&self.source.permits().state);
                if let Some(waiter) = find(&mut state.served, number) {
                    // Without these it cannot be revoked before it leaves or holds its place.
                    waiter.woken = None;
                    waiter.waker = None;
                    return Poll::Ready(());
                } else if let Some(waiter) = find(&mut state.waiting, number) {
                    waiter.waker = Some(cx.waker().clone());
                    return Poll::Pending;
                }
            }
            self.join();
        }
    }

    /// Joins the queue at its end, or where it was before it was set aside.
    fn join(&mut self) {
        let is_first = self.source.permits().update(|state| {
            if self.number.is_some() {
                state.set_aside -= 1;
                self.patience = self.patience.saturating_mul(2);
            }
            state.next_number += 1;
            let waiter = Waiter {
                number: *self.number.get_or_insert(state.next_number),
                count: self.count,
                runtime: self.runtime,
                patience: self.patience,
                waker: None,
                woken: None,
                connection: None,
            };
            insert(&mut state.waiting, waiter);
            state.waiting.len() == 1 && state.free() < self.count
        });
        if is_first {
            self.source.on_shortage();
        }
    }

    /// Leaves the queue with what it has been served, if anything.
    fn leave(&mut self) -> Option<Waiter<S::Connection>> {
        let served = remove(&mut lock(&self.source.permits().state).served, self.number?)?;
        self.number = None;
        Some(served)
    }

    #[cold]
    fn check(&self) {
        let mut wakers = Vec::new();
        let mut connections = Vec::new();
        self.source.permits().update(|it| it.check(self.runtime, &mut wakers, &mut connections));
        for connection in connections {
            self.source.put_back(connection);
        }
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl<S: Source + Clone> Place<S> {
    /// Takes up the permits, unless they have gone to the next during [`Self::hold`].
    pub(crate) fn take(&mut self) -> Option<Permit<S>> {
        self.leave().map(|_| Permit { source: self.source.clone(), count: self.count })
    }
}

impl<S: Source> Drop for Place<S> {
    fn drop(&mut self) {
        let Some(number) = self.number else { return };
        let connection = self.source.permits().update(|state| {
            if let Some(served) = remove(&mut state.served, number) {
                return state.revoke(served);
            }
            state.set_aside -= usize::from(remove(&mut state.waiting, number).is_none());
            None
        });
        if let Some(connection) = connection {
            self.source.put_back(connection);
        }
    }
}

/// Permits that are in use until this is dropped.
pub(crate) struct Permit<S: Source = Arc<Permits>> {
    source: S,
    count: usize,
}

impl<S: Source<Connection = ()> + Clone> Permit<S> {
    pub(crate) fn try_acquire(source: &S, count: usize) -> Option<Self> {
        let is_free = source.permits().update(|state| state.take_free(count));
        is_free.then(|| Self { source: source.clone(), count })
    }

    pub(crate) async fn acquire(source: S, count: usize) -> Self {
        if let Some(permit) = Self::try_acquire(&source, count) {
            return permit;
        }
        Place::new(source.clone(), count).wait().await;
        Self { source, count }
    }
}

impl<S: Source> Drop for Permit<S> {
    fn drop(&mut self) {
        self.source.permits().release(self.count);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::runtime::{Builder, Runtime};

    use super::*;

    /// It is as good as blocked whenever it is not run.
    fn runtime() -> Runtime {
        Builder::new_current_thread().enable_time().build().unwrap()
    }

    #[test]
    fn a_waiter_that_was_set_aside_gets_its_old_place_back() {
        let permits = &Permits::default();
        let slow = runtime();
        let other = runtime();
        let acquire = || Box::pin(Permit::acquire(permits, 1));
        let held = slow.block_on(acquire());
        let mut early = [acquire(), acquire(), acquire()];
        slow.block_on(async {
            assert!(early.iter_mut().all(|it| it.now_or_never().is_none()));
        });
        drop(held);

        let held = other.block_on(acquire());
        let mut late = acquire();
        assert!(other.block_on(async { (&mut late).now_or_never().is_none() }));
        assert_eq!(permits.usage().waiting, 4);
        let [mut first, mut second, cancelled] = early;
        drop(cancelled);
        slow.block_on(async {
            assert!([&mut second, &mut first].into_iter().all(|it| it.now_or_never().is_none()));
            drop(held);
            assert!(first.now_or_never().is_some());
            assert!(second.now_or_never().is_some());
        });
        drop(other.block_on(late));
        assert!(permits.usage() == Usage::default());
    }

    #[test]
    fn a_place_is_held_until_its_runtime_stops_answering() {
        let permits = &Permits::default();
        let slow = runtime();
        let mut place = slow.block_on(async {
            let mut place = Place::new(permits, 1);
            place.reach_front().await;
            assert!(place.hold(std::future::pending::<()>()).now_or_never().is_none());
            place
        });
        drop(runtime().block_on(Permit::acquire(permits, 1)));
        assert!(place.take().is_none());
        slow.block_on(place.reach_front());
        assert!(place.take().is_some());
        assert!(permits.usage() == Usage::default());
    }
}
