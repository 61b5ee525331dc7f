//! The driver of a worker's own sockets: one task, with a poller of its own inside tokio's.
//!
//! It works in turns. Each collects what has become ready, serves that in line until the time is
//! up, and then sleeps or yields to the runtime's timers and other tasks.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use socket2::Socket;
use tokio::time::Instant;

use super::accept::Acceptor;
use super::balancer::Balancer;
use super::batch::MAX_LEN;
use super::batching;
use super::handshake::{Admission, Handshake};
use super::moving::{self, Holds};
use super::poller_state::PollerState;
use super::pools::Pools;
use super::remote::{Remote, Remotes};
use super::turn::{Local, Turn};
use crate::server::core::worker::Worker;
use crate::sync::Unlockable;
use crate::transport::sys::{self, Ring};
use crate::transport::{Timer, poll_later};

/// How many trims in a row free all that the last work has left. After those an idle worker sleeps on.
const TRIMS_AFTER_WORK: u8 = 3;

pub(crate) struct Poller {
    worker: Rc<Worker>,
    state: Arc<Mutex<PollerState>>,
    local: Local,
    schedule: Schedule,
}

/// What decides the course of a turn, and when the next one is.
struct Schedule {
    /// All of the server's workers, and this one's index among them.
    remotes: Arc<Remotes>,
    index: usize,
    readiness: sys::Watch,
    /// One for each acceptor.
    admissions: Vec<Rc<Admission>>,
    /// It is kept for its room.
    accepted: Vec<(Socket, Option<SocketAddr>)>,
    holds: Holds,
    timer: Timer,
    trimming: Option<Trimming>,
    /// Whether the last turn ran out of time.
    is_behind: bool,
}

struct Trimming {
    period: Duration,
    due: Instant,
    left: u8,
}

impl Poller {
    /// The poller of the worker with `index` among `remotes`. With a `trim_period`, it frees that often
    /// what it has not needed since the time before.
    pub(crate) fn new(
        pools: &Rc<Pools>,
        sockets: Vec<(Socket, Handshake)>,
        remotes: Arc<Remotes>,
        index: usize,
        trim_period: Option<Duration>,
    ) -> io::Result<Self> {
        let worker = pools.worker();
        let now = worker.clock().now();
        let admission = |(_, handshake): &(_, Handshake)| Admission::new(worker, handshake.clone());
        let admissions = sockets.iter().map(admission).collect();
        let acceptor = |(socket, handshake)| Acceptor::new(worker.shared(), socket, handshake);
        let (state, registry) = PollerState::new(sockets.into_iter().map(acceptor).collect(), now)?;
        let spreads = remotes.workers.len() > 1 && !worker.config().pin_connections;
        let balancer = spreads.then(|| Balancer::new(index, Arc::clone(&remotes), now));
        Ok(Self {
            worker: Rc::clone(worker),
            state: Arc::new(Mutex::new(state)),
            local: Local::new(Rc::clone(pools), balancer),
            schedule: Schedule {
                remotes,
                index,
                readiness: sys::watch(registry)?,
                admissions,
                accepted: Vec::with_capacity(MAX_LEN),
                holds: Holds::default(),
                timer: Timer::default(),
                trimming: trim_period.map(|period| Trimming { period, due: now, left: 0 }),
                is_behind: false,
            },
        })
    }

    /// Has it make batches of at least `min_calls` through a ring, if the kernel allows that.
    pub(crate) fn with_ring(mut self, min_calls: Option<usize>) -> Self {
        match min_calls.map(Ring::new) {
            Some(Ok(ring)) => self.local.ring = ring,
            Some(Err(error))
                if cfg!(target_os = "linux") && self.worker.server().is_first_without_ring() =>
            {
                tracing::info!(%error, "io_uring is not available, so each read and write is a system call");
            }
            _ => {}
        }
        self
    }

    /// Serves until the deadline of a shutdown, and then closes whatever is left.
    pub(crate) async fn run(mut self) -> io::Result<()> {
        self.schedule.remote().open(&self.state, &self.local.wake_queue.poller_waker());
        // tokio allocates its list of yielded tasks on first use, which should not fall to a request.
        tokio::task::yield_now().await;
        let worker = Rc::clone(&self.worker);
        let mut forced = pin!(worker.shutdown().deadline_passed());
        poll_fn(|cx| match forced.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(Ok(())),
            Poll::Pending => {
                let state = Unlockable::lock(&self.state);
                let turn = &mut Turn { state, local: &mut self.local, worker: &worker };
                self.schedule.poll_turn(cx, turn).map(Err)
            }
        })
        .await
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        let Schedule { remotes, index, .. } = &self.schedule;
        self.schedule.remote().close();
        let state = Unlockable::lock(&self.state);
        let turn = &mut Turn { state, local: &mut self.local, worker: &self.worker };
        turn.state.acceptors.clear();
        turn.cut_batch();
        // The hooks are to hear of these too.
        while let Some(transfer) = remotes.take_arrival(*index) {
            moving::adopt(turn, transfer);
            turn.cut_batch();
        }
        turn.close_all();
    }
}

impl Schedule {
    fn remote(&self) -> &Remote {
        &self.remotes.workers[self.index]
    }

    fn poll_turn(&mut self, cx: &mut Context<'_>, turn: &mut Turn<'_>) -> Poll<io::Error> {
        let worker = turn.worker;
        let clock = worker.clock();
        worker.shared().heartbeat().count_turn();
        if let Err(error) = self.collect_events(cx, turn) {
            return Poll::Ready(error);
        }
        let now = clock.start_turn();
        self.holds.release_due(turn, now);
        turn.collect();
        turn.state.table.collect_overdue(now, |wait, since| worker.idle_deadline(wait, since));
        if !turn.state.batch.is_empty() {
            batching::run_batch(turn);
        }
        if turn.local.balancer.as_mut().is_some_and(|it| it.review(worker.server(), now)) {
            self.holds.send_chosen(turn, now);
        }
        moving::serve_arrivals(turn, &self.remotes, self.index);
        self.accept(turn, now);
        // Each half gets its time, so that neither new connections nor old ones can starve.
        let first_half_overran = clock.turn_is_over();
        if first_half_overran {
            worker.shared().heartbeat().count_turn();
            clock.start_turn();
        }
        batching::serve_ready(turn);
        turn.state.table.flush(&mut turn.local.ring);

        self.is_behind = first_half_overran || clock.turn_is_over();
        let now = clock.now();
        self.trim(turn, now);
        let due = self.next_due(turn, now);
        let timer = due.map_or(Poll::Pending, |due| self.timer.poll_at(cx, Some(now), due));
        let has_work = due.is_some_and(|due| due <= now)
            || timer.is_ready()
            || turn.state.table.has_waiting()
            || !turn.state.batch.is_empty()
            || self.remotes.has_arrivals(self.index);
        if !has_work && turn.local.wake_queue.sleep(cx.waker()) {
            Poll::Pending
        } else {
            poll_later(cx)
        }
    }

    /// Collects the poller's events, and has the runtime report the next.
    fn collect_events(&self, cx: &mut Context<'_>, turn: &mut Turn<'_>) -> io::Result<()> {
        while let Poll::Ready(guard) = self.readiness.poll_read_ready(cx) {
            turn.state.collect_events(turn.worker.clock().now())?;
            guard?.clear_ready();
        }
        Ok(())
    }

    fn trim(&mut self, turn: &mut Turn<'_>, now: Instant) {
        let Some(Trimming { period, due, left }) = &mut self.trimming else { return };
        if *left == 0 {
            *due = now + *period;
        } else if *due <= now {
            *due = now + *period;
            *left -= 1;
            turn.local.trim();
            turn.state.table.trim();
        }
        if std::mem::take(&mut turn.local.has_worked) {
            *left = TRIMS_AFTER_WORK;
        }
    }

    fn accept(&mut self, turn: &mut Turn<'_>, now: Instant) {
        if turn.worker.shutdown().has_begun() {
            return self.close_listeners(turn);
        }
        for (index, admission) in self.admissions.iter().enumerate() {
            // The watchdog closes the listeners of a worker that is stalled during a shutdown.
            while let Some(acceptor) =
                turn.state.acceptors.get_mut(index).filter(|it| it.is_ready(now))
            {
                acceptor.accept_ready(&mut turn.local.ring, now, MAX_LEN, &mut self.accepted);
                // A worker that keeps up serves new connections at once, which spares registering one that
                // makes a single request. Otherwise they take their places behind those that are waiting.
                let read_now = !self.is_behind && turn.state.batch.is_empty();
                for (socket, addr) in self.accepted.drain(..) {
                    turn.admit(admission, socket, addr, read_now);
                }
                if read_now {
                    batching::serve_batch(turn);
                }
                if turn.worker.clock().turn_is_over() {
                    break;
                }
            }
        }
    }

    #[cold]
    fn close_listeners(&mut self, turn: &mut Turn<'_>) {
        // The acceptor counts as work until its connections do.
        while let Some(_acceptor) =
            turn.state.close_listener(|socket, addr| self.accepted.push((socket, addr)))
        {
            let admission = &self.admissions[turn.state.acceptors.len()];
            for (socket, addr) in self.accepted.drain(..) {
                turn.admit(admission, socket, addr, false);
            }
        }
    }

    /// When there is next something to do that no event or waker will announce.
    fn next_due(&self, turn: &mut Turn<'_>, now: Instant) -> Option<Instant> {
        let worker = turn.worker;
        let idle =
            turn.state.table.collect_overdue(now, |wait, since| worker.idle_deadline(wait, since));
        let accepts = turn.state.acceptors.iter().filter_map(Acceptor::ready_at);
        let trim = self.trimming.as_ref().filter(|it| it.left > 0).map(|it| it.due);
        accepts.chain(idle).chain(trim).chain(self.holds.due()).min()
    }
}
