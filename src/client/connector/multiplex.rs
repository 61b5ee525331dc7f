//! Getting a stream on an HTTP/2 connection: one that has room, or else one of those that are
//! dialled for all who wait.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::Instant;

use super::connections::{Connector, pool_is_full};
use super::leased::Leased;
use crate::client::destination::Key;
use crate::client::dial::Protocols;
use crate::client::exchange::http2::{Connection, Driver, Http2Stream, Lifetime};
use crate::client::pool::{Lease, Origin, SharedDial};
use crate::client::time::Deadline;
use crate::client::{Error, Phase, PoolSettings};
use crate::message::Request;
use crate::permits::{Permits, Place};
use crate::select::{Either, select};
use crate::sync::lock;
use crate::transport::{deadline_after, now_or_never, timeout_with_grace};

impl Connector {
    /// A stream, or a whole connection if the origin speaks only HTTP/1.
    #[inline]
    pub(super) async fn multiplex(
        self: &Arc<Self>,
        request: &Request,
        key: Key<'_>,
        deadline: &mut Deadline<'_>,
        is_repeatable: bool,
    ) -> Result<Leased, Error> {
        match self.pool.take_stream(key, deadline.now()) {
            Ok(stream) => Ok(Leased::Stream(stream)),
            Err(origin) => self.wait_for_lease(request, &origin, deadline, is_repeatable).await,
        }
    }

    /// The same, for a call that has been counted.
    #[inline]
    pub(super) async fn wait_for_lease(
        self: &Arc<Self>,
        request: &Request,
        origin: &Arc<Origin>,
        deadline: &mut Deadline<'_>,
        is_repeatable: bool,
    ) -> Result<Leased, Error> {
        if !needs_http1(request, origin)
            && let Some(stream) = Box::pin(self.wait_for_stream(request, origin, deadline)).await?
        {
            return Ok(Leased::Stream(stream));
        }
        self.take_http1(origin.destination.key(), deadline, is_repeatable).await
    }

    /// A whole connection, for a call that has asked for a stream and been counted.
    #[inline]
    pub(super) async fn take_http1(
        self: &Arc<Self>,
        key: Key<'_>,
        deadline: &mut Deadline<'_>,
        is_repeatable: bool,
    ) -> Result<Leased, Error> {
        match self.pool.take_idle(key, deadline.now(), is_repeatable) {
            Ok(lease) => Ok(Leased::Connection(lease)),
            Err(origin) => self.connect(origin, deadline).await.map(Leased::Connection),
        }
    }

    /// `None` once `request` has turned out to need HTTP/1.
    async fn wait_for_stream(
        self: &Arc<Self>,
        request: &Request,
        origin: &Arc<Origin>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Option<Http2Stream>, Error> {
        let shared = &origin.multiplexed;
        let runtime = Handle::current().id();
        let start = deadline.now();
        let _waiting = (shared.waiters.for_stream.join(), shared.add_demand(runtime));
        let mut dial = None::<Arc<SharedDial>>;
        let mut may_redial = true;
        let mut must_queue = shared.waiters.has_queue();
        let mut front = None;
        loop {
            let end = deadline_after(start, origin.settings.queue_timeout).min(deadline.at());
            if must_queue && front.is_none() {
                let reached = pin!(shared.waiters.reach_front());
                let reached = timeout_with_grace(start, end, reached).await;
                front = Some(reached.ok_or_else(|| pool_is_full(origin, end == deadline.at()))?);
            }
            let mut changed = pin!(shared.waiters.changed(front.is_some()));
            changed.as_mut().enable();
            deadline.waited();
            deadline.extend_if_overdue();
            // Read first, since a dial that falls back to HTTP/1 ends as a failure afterwards.
            let ended = dial.take_if(|dial| dial.has_ended());
            let failure = ended.and_then(|dial| Some((dial.failure()?, dial.was_closed())));
            if needs_http1(request, origin) {
                return Ok(None);
            } else if let Some(stream) = self.pool.open_stream(origin, deadline.now()) {
                return Ok(Some(stream));
            } else if let Some((error, was_closed)) = failure
                && !(was_closed && std::mem::take(&mut may_redial))
            {
                return Err(error.at(&origin.destination));
            }
            dial = dial.or_else(|| self.dial_for_waiters(origin)).or_else(|| shared.dial(runtime));
            if let Some(dial) = &dial {
                let changed = timeout_with_grace(start, deadline.at(), changed);
                let changed = holding(front.as_ref(), changed).await;
                changed
                    .ok_or_else(|| Error::timeout(*lock(&dial.phase)).at(&origin.destination))?;
                continue;
            }
            let mut permit = pin!(self.pool.wait(origin));
            let mut lease = now_or_never(permit.as_mut());
            if lease.is_none() {
                // Another runtime's connection costs a thread's wake-up, so it is the last resort.
                if let Some((stream, _)) = shared.open(runtime, deadline.now(), |_| true) {
                    return Ok(Some(stream));
                } else if !std::mem::replace(&mut must_queue, true) {
                    continue;
                }
                let either = pin!(async {
                    match select(changed, permit).await {
                        Either::First(()) => None,
                        Either::Second(lease) => Some(lease),
                    }
                });
                let woken = holding(front.as_ref(), timeout_with_grace(start, end, either)).await;
                lease = woken.ok_or_else(|| pool_is_full(origin, end == deadline.at()))?;
            }
            dial = lease.and_then(|lease| self.start_dial(lease));
        }
    }

    /// Starts the dials that the calls which wait on this runtime still need, as far as the origin's
    /// limit allows. Returns the last.
    fn dial_for_waiters(self: &Arc<Self>, origin: &Arc<Origin>) -> Option<Arc<SharedDial>> {
        let max_streams = self.settings.http2.settings.max_concurrent_streams;
        let mut last = None;
        for _ in 0..origin.multiplexed.missing_dials(Handle::current().id(), max_streams) {
            let Some(lease) = now_or_never(pin!(self.pool.wait(origin))) else { break };
            last = self.start_dial(lease).or(last);
        }
        last
    }

    /// Spawns the task that dials, and then drives the connection under the permit of `lease`.
    fn start_dial(self: &Arc<Self>, mut lease: Box<Lease>) -> Option<Arc<SharedDial>> {
        lease.exchange.close();
        let connector = Arc::clone(self);
        let origin = Arc::clone(lease.origin());
        let max_streams = self.settings.http2.settings.max_concurrent_streams;
        let dial = origin.multiplexed.begin_dial(lease.runtime(), max_streams)?;
        let task = DialTask { origin, dial: Arc::clone(&dial) };
        tokio::spawn(async move {
            let shared = &task.origin.multiplexed;
            match connector.establish(lease, &task.dial, &task.origin.settings).await {
                Ok(Established::Http2(connection, driver)) => {
                    shared.end_dial(&task.dial, Ok(connection));
                    // The client must be free to end, which retires its connections.
                    drop(connector);
                    driver.run().await;
                }
                Ok(Established::Http1(lease)) => {
                    connector.pool.park(lease, Instant::now());
                    shared.fall_back();
                }
                Err(error) => shared.end_dial(&task.dial, Err(error)),
            }
        });
        Some(dial)
    }

    /// A stream for a `request` that logs in, on a connection that closes behind it.
    pub(super) async fn dial_alone(
        &self,
        request: &Request,
        key: Key<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Leased, Error> {
        let origin = self.pool.origin(key);
        let mut lease = self.queue(&origin, deadline).await?;
        lease.exchange.close();
        let dial = SharedDial::new(lease.runtime());
        let once = PoolSettings { idle_timeout: Duration::ZERO, ..origin.settings.clone() };
        match self.establish_for_call(lease, &dial, &once, deadline).await? {
            Established::Http2(connection, driver) => {
                let stream = Http2Stream::open(&connection, connection.runtime(), deadline.now());
                tokio::spawn(driver.run());
                stream.map(Leased::Stream).ok_or_else(|| connection.closed_unused().at(key))
            }
            Established::Http1(mut lease) => {
                lease.note_login(request);
                Ok(Leased::Connection(lease))
            }
        }
    }

    /// The only stream of a connection. If that is new, `publish` gets what adds it to the pool.
    pub(super) async fn lease_alone(
        &self,
        origin: &Arc<Origin>,
        deadline: &mut Deadline<'_>,
        publish: &mut Option<Box<dyn FnOnce() + Send>>,
    ) -> Result<Leased, Error> {
        let shared = &origin.multiplexed;
        let runtime = Handle::current().id();
        let idle = shared
            .open(runtime, deadline.now(), |it| it.runtime() == runtime && it.stream_count() == 0);
        if let Some((stream, _)) = idle {
            return Ok(Leased::Stream(stream));
        }
        let mut lease = {
            let mut queue = pin!(self.queue(origin, deadline));
            match now_or_never(queue.as_mut()) {
                Some(lease) => lease?,
                None => {
                    // A connection that is shared may never fall idle, so one gives up its place.
                    shared.retire_one();
                    queue.await?
                }
            }
        };
        lease.exchange.close();
        let dial = Arc::new(SharedDial::new(runtime));
        match self.establish_for_call(lease, &dial, &origin.settings, deadline).await? {
            Established::Http1(lease) => Ok(Leased::Connection(lease)),
            Established::Http2(connection, driver) => {
                let stream = Http2Stream::open(&connection, runtime, deadline.now());
                let stream =
                    stream.ok_or_else(|| connection.closed_unused().at(&origin.destination))?;
                let task = DialTask { origin: Arc::clone(origin), dial };
                *publish = Some(Box::new(move || {
                    task.origin.multiplexed.end_dial(&task.dial, Ok(connection));
                    tokio::spawn(async move {
                        driver.run().await;
                        drop(task);
                    });
                }));
                Ok(Leased::Stream(stream))
            }
        }
    }

    /// Dials for one call, and no longer than until its deadline.
    async fn establish_for_call(
        &self,
        lease: Box<Lease>,
        dial: &SharedDial,
        pool: &PoolSettings,
        deadline: &mut Deadline<'_>,
    ) -> Result<Established, Error> {
        let origin = Arc::clone(lease.origin());
        let establish = pin!(self.establish(lease, dial, pool));
        let established = timeout_with_grace(Instant::now(), deadline.at(), establish).await;
        deadline.waited();
        let established = established.unwrap_or_else(|| Err(Error::timeout(*lock(&dial.phase))));
        established.map_err(|error| error.at(&origin.destination))
    }

    async fn establish(
        &self,
        mut lease: Box<Lease>,
        dial: &SharedDial,
        pool: &PoolSettings,
    ) -> Result<Established, Error> {
        let origin = Arc::clone(lease.origin());
        let settings = &self.settings;
        let start = Instant::now();
        let dialled = self.dial_origin(&origin, Protocols::Both, &dial.phase).await?;
        if dialled.is_forwarded
            || (origin.destination.is_tls() && !dialled.stream.has_chosen_http2())
        {
            lease.fill(dialled, settings.read);
            return Ok(Established::Http1(lease));
        }
        dial.note_connected();
        let Origin { destination, multiplexed, .. } = &*origin;
        let waiters = &multiplexed.waiters;
        let learned = &multiplexed.learned;
        let lifetime = Lifetime::new(pool.max_connection_age, pool.idle_timeout, learned);
        let connection =
            Connection::new(&dialled, destination, lifetime, settings, waiters, learned, lease);
        let mut driver = Driver::new(&connection, dialled.stream, settings);
        let end = deadline_after(start, self.dialer.timeout);
        let established = timeout_with_grace(start, end, pin!(driver.establish())).await;
        established.unwrap_or_else(|| Err(Error::timeout(Phase::Connect)))?;
        Ok(Established::Http2(connection, driver))
    }
}

/// Waits so that a call at the `front` gives way to the next if its runtime is blocked.
async fn holding<F: Future>(front: Option<&Place<&Permits>>, wait: F) -> F::Output {
    match front {
        Some(front) => front.hold(wait).await,
        None => wait.await,
    }
}

/// Whether `origin` speaks only HTTP/1, or has asked for it. A gRPC call could not use it.
#[inline]
fn needs_http1(request: &Request, origin: &Origin) -> bool {
    let shared = &origin.multiplexed;
    shared.is_http1() || (shared.learned.requires_http1() && !request.is_grpc())
}

/// What the server has chosen to speak.
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
enum Established {
    Http1(Box<Lease>),
    Http2(Arc<Connection>, Driver),
}

/// Leaves nothing behind for calls to wait for or to use, however the task ends.
struct DialTask {
    origin: Arc<Origin>,
    dial: Arc<SharedDial>,
}

impl Drop for DialTask {
    fn drop(&mut self) {
        let error = Error::dial_aborted(*lock(&self.dial.phase));
        self.origin.multiplexed.end_dial(&self.dial, Err(error));
        self.origin.multiplexed.remove(&self.dial);
    }
}
