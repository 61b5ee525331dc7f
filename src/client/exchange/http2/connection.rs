//! What the calls on a connection share with its driver.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use tokio::runtime;
use tokio::time::Instant;

use super::learned::Learned;
use super::lifetime::Lifetime;
use super::liveness::Liveness;
use super::responses::{Memory, StreamData, Waiter};
use super::trial::{HeadSize, Trial, is_rejecting_code, is_rejecting_status};
use super::waiters::Waiters;
use crate::budget::Budget;
use crate::client::dial::Dialled;
use crate::client::settings::{ReadSettings, Settings};
use crate::client::{Destination, Error};
use crate::message::Timings;
use crate::sync::lock;
use crate::wire::http2::{
    Closing, Endpoint, ErrorCode, Event, GoAway, Reset, Role, Session, StreamKey,
};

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
    pub(super) learned: Arc<Learned>,
    max_resets: u32,
    pub(super) max_replay_size: usize,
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
    /// While there is one, it takes no other stream.
    trial: Option<Trial>,
    /// The trial's place under the origin's limit on trials.
    pub(super) turn: Option<Permit>,
    /// Whether the driver knows that resets wait for their turn.
    pub(super) is_pacing: bool,
}

impl Connection {
    /// The state for a stream that has just been dialled on the current runtime.
    pub(in crate::client) fn new(
        dialled: &Dialled,
        destination: &Destination,
        lifetime: Lifetime,
        settings: &Settings,
        waiters: &Arc<Waiters>,
        learned: &Arc<Learned>,
        permit: Permit,
    ) -> Arc<Self> {
        let now = Instant::now();
        let session = Session::new(
            Role::Client,
            settings.http2.settings.with_peer_pace(settings.read.linger.rate.pace),
            settings.read.head_limits,
            now.into_std(),
        )
        .with_paced_resets(learned.max_resets(settings.http2.max_resets));
        Arc::new(Self {
            state: Mutex::new(State {
                endpoint: Endpoint::new(session),
                lifetime,
                liveness: Liveness::default(),
                memory: Memory::new(Arc::clone(&settings.http2.budget)),
                timings: dialled.timings,
                failure: None,
                driver: None,
                permit: Some(permit),
                trial: None,
                turn: None,
                is_pacing: false,
            }),
            destination: destination.clone(),
            settings: settings.read,
            ends: dialled.stream.ends(),
            address: dialled.address,
            runtime: runtime::Handle::current().id(),
            waiters: Arc::clone(waiters),
            learned: Arc::clone(learned),
            max_resets: settings.http2.max_resets,
            max_replay_size: settings.http2.max_replay_size,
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
        if let Some(waker) = driver {
            waker.wake();
        }
        result
    }

    /// Makes a place for a stream of a call on `runtime`, if there is room. Also returns the timings
    /// that the call reports.
    #[inline]
    pub(super) fn open(&self, runtime: runtime::Id, now: Instant) -> Option<(StreamKey, Timings)> {
        self.with(|state| {
            state.expire(now);
            let key = state.has_room().then(|| state.endpoint.open())?;
            // Only a call can tell whose worker this is. The driver is a task of the runtime's.
            if !state.lifetime.is_used()
                && let Some(budget) = Budget::current()
            {
                state.memory = Memory::new(budget);
            }
            state.lifetime.note_use();
            let data = &mut state.endpoint[key].user;
            data.status = None;
            data.is_on_trial = false;
            data.silent_reviews = 0;
            if data.runtime.replace(runtime) != Some(runtime) {
                data.reader = Waiter::default();
                data.writer = Waiter::default();
            }
            Some((key, std::mem::take(&mut state.timings)))
        })
    }

    /// Frees a stream's place. `reads` is [`Liveness::reads`] as it was when the request was queued.
    #[inline]
    pub(super) fn release(&self, key: StreamKey, reads: Option<u64>) {
        self.with(|state| {
            let data = &mut state.endpoint[key].user;
            data.reader.waker = None;
            data.writer.waker = None;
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
        self.with(|state| {
            state.endpoint.session().max_streams().min(state.lifetime.max_requests() as usize)
        })
    }

    pub(in crate::client) fn has_permit(&self) -> bool {
        self.with(|state| state.permit.is_some())
    }

    /// Whether it has stopped taking streams before it ever had one.
    pub(in crate::client) fn has_closed_unused(&self) -> bool {
        self.with(|state| !state.lifetime.is_used() && !state.endpoint.takes_streams())
    }

    /// The error of a call that it was dialled for, if it has closed before it took a stream.
    pub(in crate::client) fn closed_unused(&self) -> Error {
        self.with(|state| Error::closed_unused(state.endpoint.go_away_code()))
    }

    /// Whether it is open to the calls of all.
    pub(in crate::client) fn is_shared(&self) -> bool {
        self.with(|state| state.trial.is_none() && state.endpoint.takes_streams())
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

/// Learning from the server.
impl Connection {
    /// Goes by the code with which the server has reset a stream.
    pub(super) fn heed_reset(&self, reset: Option<Reset>) {
        if reset.and_then(Reset::code) == Some(ErrorCode::HTTP_1_1_REQUIRED) {
            self.learned.require_http1();
        }
    }

    /// Goes by the server's GOAWAY.
    #[cold]
    pub(super) fn heed_go_away(&self, state: &State, GoAway { code, taken }: GoAway) {
        if let (ErrorCode::NO_ERROR, Some(taken @ 1..)) = (code, taken) {
            self.learned.note_requests_taken(taken);
        }
        if code == ErrorCode::HTTP_1_1_REQUIRED {
            self.learned.require_http1();
        }
        // During a trial the head is to blame, which its call is told.
        if state.trial.is_none() && is_rejecting_code(code) {
            self.learned.forget_heads();
            if code == ErrorCode::ENHANCE_YOUR_CALM {
                let resets = state.endpoint.session().resets_sent();
                self.learned.calm_down(resets, state.liveness.pings(), self.max_resets);
            }
        }
    }

    /// Ends a trial if `event` shows that the connection has outlived its head.
    #[inline]
    pub(super) fn follow_trial(&self, state: &mut State, event: Event) {
        let is_last_pong = event == Event::PingAnswered && state.liveness.note_pong();
        let Some(trial) = &mut state.trial else { return };
        let is_over = match event {
            Event::Head(_) => {
                trial.is_rejected = is_rejecting_status(state.endpoint.section().status());
                !trial.is_rejected
            }
            Event::Reset(_) => {
                trial.is_rejected = true;
                false
            }
            _ => is_last_pong,
        };
        let Some(trial) = state.trial.take_if(|_| is_over) else { return };
        // After a GOAWAY the server may have skipped the head.
        if !trial.is_rejected && state.endpoint.go_away_code().is_none() {
            self.learned.note_head(trial.size);
            // The stream may have been released, and its place freed.
            if state.endpoint.stream_count() > 0 {
                state.endpoint[trial.key].user.is_on_trial = false;
            }
        }
    }
}

impl State {
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.trial.is_none() && self.endpoint.has_room()
    }

    pub(super) fn has_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// Keeps the connection for the head of `size`, which its only stream has just queued.
    #[cold]
    pub(super) fn begin_trial(&mut self, key: StreamKey, size: HeadSize) {
        self.trial = Some(Trial { key, size, is_rejected: false });
        self.endpoint[key].user.is_on_trial = true;
        self.ping();
    }

    pub(super) fn ping(&mut self) {
        self.endpoint.ping();
        self.liveness.note_ping();
    }

    #[inline]
    fn needs_driver(&mut self) -> bool {
        self.endpoint.wants_to_send()
            || self.endpoint.reviews().is_unscheduled()
            || self.is_over()
            || self.liveness.wants_ping()
            || (self.endpoint.owes_resets() && !self.is_pacing)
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
        self.trial = None;
        self.endpoint.disconnect();
    }

    /// Takes no more streams if it is too old, has been idle for too long, or has had its last.
    #[inline]
    pub(super) fn expire(&mut self, now: Instant) {
        if now >= self.lifetime.end(self.endpoint.stream_count() == 0)
            || self.lifetime.is_used_up()
            || !self.endpoint.takes_streams()
        {
            self.endpoint.drain();
        }
    }
}
