//! The driver of a worker's own sockets: one task, with a poller of its own inside tokio's.
//!
//! It works in turns. Each collects what has become ready, serves that in line until the time is
//! up, and then sleeps or yields to the runtime's timers and other tasks.

use std::future::poll_fn;
use std::io;
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Token};
use socket2::Socket;
use tokio::io::unix::AsyncFd;
use tokio::time::Instant;

use super::accept::{Accepted, Acceptor};
use super::handshake::Handshake;
use super::pools::Pools;
use super::table::ConnectionTable;
use crate::server::core::worker::Worker;
use crate::transport::{Timer, poll_later, sys};

/// How many events one system call fetches.
const EVENTS: usize = 1024;

pub(crate) struct Poller {
    worker: Rc<Worker>,
    poll: AsyncFd<mio::Poll>,
    events: Events,
    /// Their tokens count down from the largest, where no connection's gets.
    listeners: Vec<PolledListener>,
    table: ConnectionTable,
    timer: Timer,
    /// How often unused memory is freed, and when that is next done.
    trimming: Option<(Duration, Instant)>,
    /// Whether the last turn ran out of time.
    is_behind: bool,
}

struct PolledListener {
    acceptor: Acceptor,
    /// When `accept` is next worth calling. `None` until the poller reports a connection.
    ready_at: Option<Instant>,
}

impl Poller {
    /// With a `trim_period`, it frees that often what it has not needed since the time before.
    pub(crate) fn new(
        pools: &Rc<Pools>,
        sockets: Vec<(Socket, Handshake)>,
        trim_period: Option<Duration>,
    ) -> io::Result<Self> {
        let worker = pools.worker();
        let poll = mio::Poll::new()?;
        let mut listeners = Vec::new();
        for (socket, handshake) in sockets {
            let token = Token(usize::MAX - listeners.len());
            poll.registry().register(
                &mut SourceFd(&socket.as_raw_fd()),
                token,
                Interest::READABLE,
            )?;
            let acceptor = Acceptor::new(worker, socket, handshake);
            listeners.push(PolledListener { acceptor, ready_at: None });
        }
        Ok(Self {
            worker: Rc::clone(worker),
            table: ConnectionTable::new(Rc::clone(pools), poll.registry().try_clone()?),
            poll: sys::watch(poll)?,
            events: Events::with_capacity(EVENTS),
            listeners,
            timer: Timer::default(),
            trimming: trim_period.map(|period| (period, worker.clock().now() + period)),
            is_behind: false,
        })
    }

    /// Serves until the deadline of a shutdown, and then closes whatever is left.
    pub(crate) async fn run(mut self) -> io::Result<()> {
        // tokio allocates its list of yielded tasks on first use, which should not fall to a request.
        tokio::task::yield_now().await;
        let worker = Rc::clone(&self.worker);
        let mut forced = pin!(worker.shutdown().deadline_passed());
        poll_fn(|cx| match forced.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(Ok(())),
            Poll::Pending => self.poll_turn(cx).map(Err),
        })
        .await
    }

    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        if let Err(error) = self.collect_events(cx) {
            return Poll::Ready(error);
        }
        let now = self.worker.clock().start_turn();
        self.table.collect_woken();
        self.table.collect_overdue(now);
        if let Some((period, due)) = self.trimming.as_mut().filter(|(_, due)| *due <= now) {
            *due = now + *period;
            self.table.trim();
        }
        self.accept(now);
        // Each half gets its time, so that neither new connections nor old ones can starve.
        let accepting_overran = self.worker.clock().turn_is_over();
        if accepting_overran {
            self.worker.clock().start_turn();
        }
        self.table.serve_ready();

        self.is_behind = accepting_overran || self.worker.clock().turn_is_over();
        let now = self.worker.clock().now();
        let due = self.next_due(now);
        let timer = due.map_or(Poll::Pending, |due| self.timer.poll_at(cx, Some(now), due));
        if due.is_none_or(|due| due > now) && timer.is_pending() && self.table.sleep(cx.waker()) {
            Poll::Pending
        } else {
            poll_later(cx)
        }
    }

    /// Hands every event to its connection or listener, and has the runtime report the next.
    fn collect_events(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while let Poll::Ready(guard) = self.poll.poll_read_ready_mut(cx) {
            let mut guard = guard?;
            match guard.get_inner_mut().poll(&mut self.events, Some(Duration::ZERO)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            let mut count = 0;
            for event in &self.events {
                match self.listeners.get_mut(usize::MAX - event.token().0) {
                    Some(it) => _ = it.ready_at.get_or_insert(self.worker.clock().now()),
                    None => self.table.dispatch(event),
                }
                count += 1;
            }
            // There was room for more, so there are none, and it takes no second call to see that.
            if count < EVENTS {
                guard.clear_ready();
            }
        }
        Ok(())
    }

    fn accept(&mut self, now: Instant) {
        if self.worker.shutdown().has_begun() {
            return self.close_listeners();
        }
        // A worker that keeps up serves a new connection at once, which spares registering one that
        // makes a single request. Otherwise it takes its place behind those that are waiting.
        let serve_now = !self.is_behind;
        for PolledListener { acceptor, ready_at } in &mut self.listeners {
            while ready_at.is_some_and(|at| at <= now) {
                match acceptor.accept() {
                    Accepted::Connection((socket, addr)) => {
                        self.table.insert(acceptor.admission(), socket, addr, serve_now);
                    }
                    Accepted::Nothing => *ready_at = None,
                    Accepted::Pause(pause) => *ready_at = Some(now + pause),
                }
                if self.worker.clock().turn_is_over() {
                    break;
                }
            }
        }
    }

    #[cold]
    fn close_listeners(&mut self) {
        for PolledListener { mut acceptor, .. } in self.listeners.drain(..) {
            let admission = Rc::clone(acceptor.admission());
            acceptor.drain(|socket, addr| self.table.insert(&admission, socket, addr, false));
            // A successor may share the socket, and closing would then leave it in the poller.
            _ = self
                .poll
                .get_ref()
                .registry()
                .deregister(&mut SourceFd(&acceptor.socket().as_raw_fd()));
        }
    }

    /// When there is next something to do that no event or waker will announce.
    fn next_due(&mut self, now: Instant) -> Option<Instant> {
        let accepts = self.listeners.iter().filter_map(|listener| listener.ready_at);
        accepts
            .chain(self.table.collect_overdue(now))
            .chain(self.trimming.map(|(_, due)| due))
            .min()
    }
}
