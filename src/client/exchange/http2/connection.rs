//! What the calls on a connection share with its driver.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Waker};

use http::StatusCode;
use tokio::runtime;
use tokio::time::Instant;

use super::lifetime::Lifetime;
use super::liveness::Liveness;
use super::memory::Memory;
use super::waiters::Waiters;
use crate::budget::Budget;
use crate::client::dial::Dialled;
use crate::client::settings::{ReadSettings, Settings};
use crate::client::{Destination, Error, PoolSettings};
use crate::message::{Headers, InterimList, Timings};
use crate::sync::lock;
use crate::transport::Timer;
use crate::wire::ProtocolError;
use crate::wire::http2::{Closing, Endpoint, Role, Session, StreamKey};

/// A place under the origin's limit on connections, which is freed when this is dropped.
pub(super) type Permit = Box<dyn Send>;

pub(in crate::client) struct Connection {
    state: Mutex<State>,
    pub(super) destination: Destination,
    pub(super) settings: ReadSettings,
    /// The remote and the local address of a TCP socket.
    pub(super) ends: Option<(SocketAddr, SocketAddr)>,
    /// Which of a fixed host's addresses it leads to.
    pub(super) address: usize,
    runtime: runtime::Id,
    waiters: Arc<Waiters>,
}

pub(super) struct State {
    pub(super) endpoint: Endpoint<StreamData>,
    pub(super) lifetime: Lifetime,
    pub(super) liveness: Liveness,
    pub(super) memory: Memory,
    /// How long the dial took, until the first stream takes that.
    pub(super) timings: Timings,
    /// What broke the connection, if it was more than a close.
    pub(super) failure: Option<Error>,
    /// The driver, while it sleeps.
    pub(super) driver: Option<Waker>,
    /// Only while it takes streams, or one long stream could keep a successor from being dialled.
    permit: Option<Permit>,
}

/// What the client keeps with a stream.
#[derive(Default)]
pub(super) struct StreamData {
    /// The status of the final response once it has come, or why its head is refused.
    pub(super) status: Option<Result<StatusCode, ProtocolError>>,
    pub(super) interims: InterimList,
    pub(super) headers: Headers,
    pub(super) trailers: Headers,
    /// The two directions may be driven by two tasks.
    pub(super) reader: Waiter,
    pub(super) writer: Waiter,
    /// The runtime that the timers belong to.
    runtime: Option<runtime::Id>,
}

#[derive(Default)]
pub(super) struct Waiter {
    pub(super) waker: Option<Waker>,
    pub(super) timer: Timer,
}

impl Waiter {
    #[inline]
    pub(super) fn register(&mut self, cx: &Context<'_>) {
        self.waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
    }
}

impl Connection {
    /// The state for a stream that has just been dialled on the current runtime.
    pub(in crate::client) fn new(
        dialled: &Dialled,
        destination: &Destination,
        pool: &PoolSettings,
        settings: &Settings,
        waiters: &Arc<Waiters>,
        permit: Permit,
    ) -> Arc<Self> {
        let now = Instant::now();
        let session = Session::new(
            Role::Client,
            settings.http2.settings.with_peer_pace(settings.read.linger.rate.pace),
            settings.read.head_limits,
            now.into_std(),
        );
        Arc::new(Self {
            state: Mutex::new(State {
                endpoint: Endpoint::new(session),
                lifetime: Lifetime::new(now, pool),
                liveness: Liveness::default(),
                memory: Memory::new(Arc::clone(&settings.http2.budget)),
                timings: dialled.timings,
                failure: None,
                driver: None,
                permit: Some(permit),
            }),
            destination: destination.clone(),
            settings: settings.read,
            ends: dialled.stream.ends(),
            address: dialled.address,
            runtime: runtime::Handle::current().id(),
            waiters: Arc::clone(waiters),
        })
    }

    /// The runtime that its driver is on.
    pub(in crate::client) fn runtime(&self) -> runtime::Id {
        self.runtime
    }

    /// The state, for the driver.
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Lends the state, and wakes the driver if that leaves it anything to do.
    #[inline]
    pub(super) fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = act(&mut state);
        let driver = if state.needs_driver() { state.driver.take() } else { None };
        let permit = state.take_unneeded_permit();
        drop((state, permit));
        driver.into_iter().for_each(Waker::wake);
        result
    }

    /// Makes a place for a stream of a call on `runtime`, if there is room. Also returns the timings
    /// that the call reports.
    #[inline]
    pub(super) fn open(&self, runtime: runtime::Id, now: Instant) -> Option<(StreamKey, Timings)> {
        self.with(|state| {
            state.expire(now);
            let key = state.endpoint.has_room().then(|| state.endpoint.open())?;
            // Only a call can tell whose worker this is. The driver is a task of the runtime's.
            if !state.lifetime.is_used()
                && let Some(budget) = Budget::current()
            {
                state.memory = Memory::new(budget);
            }
            state.lifetime.note_use();
            let data = &mut state.endpoint[key].user;
            data.status = None;
            if data.runtime.replace(runtime) != Some(runtime) {
                (data.reader, data.writer) = Default::default();
            }
            Some((key, std::mem::take(&mut state.timings)))
        })
    }

    /// Frees a stream's place. `reads` is [`Liveness::reads`] as it was when the request was queued.
    #[inline]
    pub(super) fn release(&self, key: StreamKey, reads: Option<u64>) {
        self.with(|state| {
            let data = &mut state.endpoint[key].user;
            (data.reader.waker, data.writer.waker) = (None, None);
            drop(data.interims.take());
            if !data.trailers.is_empty() {
                data.trailers.clear();
            }
            if reads == Some(state.liveness.reads()) && state.liveness.note_silence(Instant::now())
            {
                state.endpoint.drain();
            }
            state.endpoint.release(key);
            state.close_for_waiter(&self.waiters);
        });
        self.waiters.wake_one();
    }

    pub(super) fn waiters(&self) -> &Waiters {
        &self.waiters
    }

    pub(in crate::client) fn stream_count(&self) -> usize {
        self.with(|state| state.endpoint.stream_count())
    }

    /// The most streams that both sides allow.
    pub(in crate::client) fn max_streams(&self) -> usize {
        self.with(|state| state.endpoint.session().max_streams())
    }

    pub(in crate::client) fn has_permit(&self) -> bool {
        self.with(|state| state.permit.is_some())
    }

    /// Whether it has stopped taking streams before it ever had one.
    pub(in crate::client) fn has_closed_unused(&self) -> bool {
        self.with(|state| !state.lifetime.is_used() && !state.endpoint.takes_streams())
    }

    /// Closes it if it is idle and a call waits for a whole connection. Says whether it did.
    pub(in crate::client) fn close_for_waiter(&self) -> bool {
        self.with(|state| state.close_for_waiter(&self.waiters))
    }

    /// Has it close once its streams have ended.
    pub(in crate::client) fn retire(&self) {
        self.with(|state| state.endpoint.drain());
    }
}

impl State {
    #[inline]
    fn needs_driver(&mut self) -> bool {
        self.endpoint.wants_to_send()
            || self.endpoint.reviews().is_unscheduled()
            || self.is_over()
            || self.liveness.wants_ping()
    }

    #[inline]
    pub(super) fn is_over(&self) -> bool {
        match self.endpoint.session().closing() {
            Closing::No | Closing::Announced => false,
            Closing::Draining => self.endpoint.stream_count() == 0,
            Closing::Closed => true,
        }
    }

    /// The permit, once the connection is closing. Dropping it wakes a call, so drop it only after
    /// the lock is free.
    #[inline]
    pub(super) fn take_unneeded_permit(&mut self) -> Option<Permit> {
        let is_closing = self.endpoint.session().closing() != Closing::No;
        self.permit.take_if(|_| is_closing)
    }

    #[inline]
    fn close_for_waiter(&mut self, waiters: &Waiters) -> bool {
        let closes = self.endpoint.stream_count() == 0
            && self.lifetime.is_used()
            && waiters.for_connection.get() > 0
            && self.endpoint.takes_streams();
        if closes {
            self.endpoint.drain();
        }
        closes
    }

    /// Ends every stream, since the connection is gone.
    pub(super) fn disconnect(&mut self, failure: Option<Error>) {
        self.failure = self.failure.take().or(failure);
        self.endpoint.disconnect();
    }

    /// Takes no more streams if it is too old, has been idle for too long, or has run out of ids.
    #[inline]
    pub(super) fn expire(&mut self, now: Instant) {
        if now >= self.lifetime.end(self.endpoint.stream_count() == 0)
            || !self.endpoint.takes_streams()
        {
            self.endpoint.drain();
        }
    }
}
