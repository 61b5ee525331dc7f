//! Getting a whole connection, from the pool or by dialling, and taking it back.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::leased::Leased;
use crate::client::destination::{FixedHost, Key};
use crate::client::dial::{DialCounts, Dialer, Dialled, Protocols, Target};
use crate::client::exchange::{BodyMode, Http1};
use crate::client::pool::{Lease, Origin, Pool};
use crate::client::settings::Settings;
use crate::client::time::Deadline;
use crate::client::{Error, ErrorKind, Phase, Stats};
use crate::message::{Request, Response};
use crate::spares::Spares;
use crate::sync::lock;
use crate::transport::{deadline_after, now_or_never, timeout_at, timeout_with_grace};

pub(in crate::client) struct Connector {
    pub(in crate::client) settings: Settings,
    pub(in crate::client) pool: Pool,
    pub(in crate::client) dialer: Arc<Dialer>,
    /// Emptied copies of the heads of streamed calls, for reuse.
    pub(in crate::client) spare_heads: Arc<Mutex<Spares<Request>>>,
    dials: DialCounts,
    retries: AtomicU64,
    timeouts: AtomicU64,
    late_responses: AtomicU64,
}

impl Connector {
    pub(in crate::client) fn new(settings: Settings, pool: Pool, dialer: Arc<Dialer>) -> Arc<Self> {
        Arc::new(Self {
            settings,
            pool,
            dialer,
            spare_heads: Arc::new(Mutex::new(Spares::new(32))),
            dials: DialCounts::default(),
            retries: AtomicU64::new(0),
            timeouts: AtomicU64::new(0),
            late_responses: AtomicU64::new(0),
        })
    }

    /// One with the same settings and dialer, and an empty pool whose connections all lead to `fixed`.
    pub(in crate::client) fn for_host(&self, fixed: FixedHost) -> Arc<Self> {
        let settings = Settings { fixed: Some(fixed), ..self.settings.clone() };
        Self::new(settings, self.pool.empty_copy(), Arc::clone(&self.dialer))
    }

    /// A lease on an HTTP/1 connection, for requests that are sent only once.
    pub(in crate::client) async fn lease(
        self: &Arc<Self>,
        key: Key<'_>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Box<Lease>, Error> {
        check_time(key, deadline)?;
        match self.pool.take(key, deadline.now(), false) {
            Ok(lease) => Ok(lease),
            Err(origin) => self.connect(origin, deadline).await,
        }
    }

    /// Queues for a lease, and dials unless a live connection comes with it.
    pub(super) async fn connect(
        self: &Arc<Self>,
        origin: Arc<Origin>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Box<Lease>, Error> {
        let mut lease = self.queue(&origin, deadline).await?;
        if lease.is_usable(deadline.now(), false) {
            return Ok(lease);
        }
        Box::pin(self.dial(lease, deadline)).await
    }

    /// Waits for a lease, whose connection may be closed or stale.
    pub(super) async fn queue(
        &self,
        origin: &Arc<Origin>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Box<Lease>, Error> {
        let queue_timeout = origin.settings.queue_timeout;
        let start = deadline.now();
        let end = deadline_after(start, queue_timeout).min(deadline.at());
        deadline.waited();
        let granted = {
            let mut wait = pin!(self.pool.wait(origin));
            match now_or_never(wait.as_mut()) {
                None if !queue_timeout.is_zero() => {
                    #[cfg(feature = "http2")]
                    let _reclaiming = origin.multiplexed.reclaim_idle();
                    timeout_with_grace(start, end, wait).await
                }
                granted => granted,
            }
        };
        let lease = granted.ok_or_else(|| pool_is_full(origin, end == deadline.at()))?;
        deadline.extend_if_overdue();
        Ok(lease)
    }

    /// Gives `lease` a new connection.
    ///
    /// The dial is a task of its own, which pools the connection if the caller has given up.
    /// Otherwise deadlines that are shorter than a handshake would never let the pool get warm.
    pub(in crate::client) async fn dial(
        self: &Arc<Self>,
        mut lease: Box<Lease>,
        deadline: &mut Deadline<'_>,
    ) -> Result<Box<Lease>, Error> {
        lease.exchange.close();
        let origin = Arc::clone(lease.origin());
        let phase = Arc::new(Mutex::new(Phase::Connect));
        let (sender, receiver) = oneshot::channel();
        let mut pending = PendingDial { pool: &self.pool, receiver };
        let connector = Arc::clone(self);
        let reported = Arc::clone(&phase);
        tokio::spawn(async move {
            if let Err(Ok(unclaimed)) = sender.send(connector.dial_into(lease, &reported).await) {
                connector.pool.park(unclaimed, Instant::now());
            }
        });
        deadline.waited();
        let receiver = Pin::new(&mut pending.receiver);
        let error = match timeout_with_grace(Instant::now(), deadline.at(), receiver).await {
            Some(Ok(filled)) => return filled.inspect(|_| _ = deadline.extend_if_overdue()),
            Some(Err(_)) => Error::dial_aborted(*lock(&phase)),
            None => Error::timeout(*lock(&phase)),
        };
        Err(error.at(&origin.destination))
    }

    async fn dial_into(
        &self,
        mut lease: Box<Lease>,
        phase: &Mutex<Phase>,
    ) -> Result<Box<Lease>, Error> {
        let dialled = self.dial_origin(lease.origin(), Protocols::Http1, phase).await?;
        lease.fill(dialled, self.settings.read);
        Ok(lease)
    }

    pub(super) async fn dial_origin(
        &self,
        origin: &Origin,
        protocols: Protocols,
        phase: &Mutex<Phase>,
    ) -> Result<Dialled, Error> {
        let (addresses, first) = match &self.settings.fixed {
            Some(fixed) => fixed.rotation(),
            None => (std::slice::from_ref(&origin.destination), 0),
        };
        let proxy = origin.proxy.as_ref().map_err(|error| error.clone().at(&origin.destination))?;
        let target = Target {
            addresses,
            first,
            proxy: proxy.as_deref(),
            share: &origin.dial_share,
            counts: &self.dials,
            protocols,
        };
        self.dialer.dial(target, phase).await
    }

    /// Pools the connection if its exchange has ended well, and closes it otherwise. A stream is freed.
    #[inline]
    pub(in crate::client) fn release(&self, lease: Leased, now: impl FnOnce() -> Instant) {
        if let Some(lease) = lease.into_connection().filter(|it| it.exchange.is_reusable()) {
            self.pool.park(lease, now());
        }
    }

    /// Takes the lease of an exchange whose response nobody waits for any more. If the client is
    /// set to, a task reads the response to its end and pools the connection.
    #[cold]
    pub(in crate::client) fn abandon(self: &Arc<Self>, mut lease: Box<Lease>) {
        let timeout = self.settings.late_response_timeout;
        if timeout.is_zero() || !lease.exchange.may_become_reusable() {
            return;
        }
        let runtime = Handle::try_current().ok().filter(|it| it.id() == lease.runtime());
        let (Some(runtime), connector) = (runtime, Arc::clone(self)) else { return };
        runtime.spawn(async move {
            let end = deadline_after(Instant::now(), timeout);
            if let Some(Ok(())) = timeout_at(end, discard_response(&mut lease.exchange)).await {
                connector.late_responses.fetch_add(1, Relaxed);
                connector.release(Leased::Connection(lease), Instant::now);
            }
        });
    }

    pub(in crate::client) fn count_retry(&self) {
        self.retries.fetch_add(1, Relaxed);
    }

    /// Counts the error that a call ends with.
    pub(in crate::client) fn count_failure(&self, error: &Error) {
        self.timeouts.fetch_add(error.is_timeout().into(), Relaxed);
    }

    pub(in crate::client) fn add_to(&self, stats: &mut Stats) {
        self.pool.add_to(stats);
        stats.dials += self.dials.begun.load(Relaxed);
        stats.dials_failed += self.dials.failed.load(Relaxed);
        stats.retries += self.retries.load(Relaxed);
        stats.timeouts += self.timeouts.load(Relaxed);
        stats.late_responses += self.late_responses.load(Relaxed);
    }
}

/// The error of a call that has queued until its own deadline, or for as long as the pool allows.
#[cold]
pub(super) fn pool_is_full(origin: &Origin, is_deadline: bool) -> Error {
    let cause = "the pool is full; raise `max_connections_per_origin` or `queue_timeout`";
    let error = if is_deadline {
        Error::timeout(Phase::Queue)
    } else {
        Error::new(ErrorKind::Unavailable, Phase::Queue, cause)
    };
    error.at(&origin.destination)
}

/// Fails a call that has no time left to ask for a connection.
#[inline]
pub(in crate::client) fn check_time(
    key: Key<'_>,
    deadline: &mut Deadline<'_>,
) -> Result<(), Error> {
    if deadline.has_passed() { Err(Error::timeout(Phase::Prepare).at(key)) } else { Ok(()) }
}

async fn discard_response(exchange: &mut Http1) -> Result<(), Error> {
    let mut response = Response::new();
    poll_fn(|cx| {
        exchange.poll_response(cx, &mut response, BodyMode::Streamed, |_, _, _| Poll::Pending)
    })
    .await?;
    let (body, trailers) = response.content_mut();
    while exchange.may_become_reusable() && !exchange.is_response_done() {
        poll_fn(|cx| exchange.poll_body(cx, (body, trailers), |_, _, _| Poll::Pending)).await?;
        body.clear();
    }
    Ok(())
}

/// Pools a connection that was ready, but not yet taken, when its caller gave up.
struct PendingDial<'a> {
    pool: &'a Pool,
    receiver: oneshot::Receiver<Result<Box<Lease>, Error>>,
}

impl Drop for PendingDial<'_> {
    fn drop(&mut self) {
        self.receiver.close();
        if let Ok(Ok(unclaimed)) = self.receiver.try_recv() {
            self.pool.park(unclaimed, Instant::now());
        }
    }
}
