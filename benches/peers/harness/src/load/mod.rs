//! The load generator: one thread, canned requests, and a check of every response.
//!
//! Every phase ends with nothing in flight, so that what the server spent and what the load counted
//! are the same requests.

mod check;
mod connection;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{hint, io, mem, process};

use mio::{Events, Poll, Token};
use rustls::ClientConfig;

use self::check::Checker;
use self::connection::Connection;
use crate::exchange::Exchange;
use crate::{Result, system};

/// How long a server may stay silent while it owes a response.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the load does while no response is ready.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiting {
    /// Keeps polling. Waking a sleeping load would be charged to the server, and to the fastest
    /// server most often.
    Spin,
    /// Leaves its core to an upstream server.
    Sleep,
}

/// What one phase did.
#[derive(Default)]
pub struct Tally {
    pub responses: usize,
    /// The size of the responses, heads included and TLS excluded.
    pub bytes: usize,
    pub elapsed: Duration,
    /// The load's own CPU time, without the share that it spent spinning.
    pub cpu: Duration,
    /// Only a paced phase has them.
    pub latencies: Vec<Duration>,
}

pub struct Load {
    server: SocketAddr,
    tls: Option<Arc<ClientConfig>>,
    /// `depth` requests, end to end.
    batch: Vec<u8>,
    depth: usize,
    waiting: Waiting,
    checker: Checker,
    poll: Poll,
    events: Events,
    input: Vec<u8>,
    connections: Vec<Connection>,
    /// How many connections are owed a response.
    busy: usize,
    tally: Tally,
    /// The time spent on polls that found nothing, and when the current run of them began.
    spun: Duration,
    spinning_since: Option<Instant>,
    /// When the last turn began, and when the last one that found something did.
    now: Instant,
    last_heard: Instant,
}

impl Load {
    pub fn new(
        server: SocketAddr,
        tls: Option<Arc<ClientConfig>>,
        exchange: Exchange,
        depth: usize,
        waiting: Waiting,
    ) -> io::Result<Self> {
        Ok(Self {
            server,
            tls,
            batch: exchange.request().repeat(depth),
            depth,
            waiting,
            checker: Checker::new(exchange),
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            input: vec![0; 256 * 1024],
            connections: Vec::new(),
            busy: 0,
            tally: Tally::default(),
            spun: Duration::ZERO,
            spinning_since: None,
            now: Instant::now(),
            last_heard: Instant::now(),
        })
    }

    /// Opens `count` more connections, a few at a time, and makes one exchange on each.
    pub fn open(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let index = self.connections.len();
            // The kernel's search for a free port crawls once an address has used half of them.
            let source = Ipv4Addr::new(127, 0, 0, 1 + (index / 4096) as u8);
            self.connections.push(self.connect(index, Some(source))?);
            self.send(index)?;
            while self.busy >= 32 {
                self.turn(|_, _| Ok(()))?;
            }
        }
        self.drain(|_, _| Ok(()))
    }

    /// Has each connection ask again as soon as it is answered, for `span` and at least once.
    pub fn repeat(&mut self, span: Duration) -> Result<Tally> {
        self.closed_loop(span, Self::send)
    }

    /// Replaces each connection with a new one as soon as it is answered, for `span`.
    pub fn reconnect(&mut self, span: Duration) -> Result<Tally> {
        self.closed_loop(span, |load, index| {
            load.connections[index] = load.connect(index, None)?;
            load.send(index)
        })
    }

    /// Makes `rate` requests a second for `span`, each on the connection that has been free longest.
    ///
    /// Latency runs from when a request was due, not from when it left, so a stall counts against
    /// every request that it holds up.
    pub fn pace(&mut self, rate: f64, span: Duration) -> Result<Tally> {
        let total = (rate * span.as_secs_f64()).ceil() as usize;
        // Written now, so that no page fault lands in a request's time.
        let mut latencies = vec![Duration::MAX; total];
        let mut free: VecDeque<_> = (0..self.connections.len()).collect();
        let mut carried = vec![0; self.connections.len()];
        let tally = self.phase(|load, start| {
            let due = |request: usize| start + Duration::from_secs_f64(request as f64 / rate);
            let mut next = 0;
            while next < total || load.busy > 0 {
                if next < total
                    && due(next) <= load.now
                    && let Some(index) = free.pop_front()
                {
                    carried[index] = next;
                    next += 1;
                    load.send(index)?;
                }
                load.turn(|_, index| {
                    latencies[carried[index]] = due(carried[index]).elapsed();
                    free.push_back(index);
                    Ok(())
                })?;
            }
            Ok(())
        })?;
        Ok(Tally { latencies, ..tally })
    }

    fn closed_loop(
        &mut self,
        span: Duration,
        ask: impl Fn(&mut Self, usize) -> Result<()>,
    ) -> Result<Tally> {
        self.phase(|load, start| {
            (0..load.connections.len()).try_for_each(|index| ask(load, index))?;
            let end = start + span;
            load.drain(|load, index| if load.now < end { ask(load, index) } else { Ok(()) })
        })
    }

    fn phase(&mut self, run: impl FnOnce(&mut Self, Instant) -> Result<()>) -> Result<Tally> {
        (self.tally, self.spun) = (Tally::default(), Duration::ZERO);
        let cpu_before = system::cpu_time(process::id())?;
        let start = Instant::now();
        (self.now, self.last_heard) = (start, start);
        run(self, start)?;
        let elapsed = start.elapsed();
        let working = 1.0 - self.spun.div_duration_f64(elapsed);
        let cpu = (system::cpu_time(process::id())? - cpu_before).mul_f64(working);
        Ok(Tally { elapsed, cpu, ..mem::take(&mut self.tally) })
    }

    fn drain(&mut self, mut answered: impl FnMut(&mut Self, usize) -> Result<()>) -> Result<()> {
        while self.busy > 0 {
            self.turn(&mut answered)?;
        }
        Ok(())
    }

    /// Polls once, and calls `answered` for each connection that has had all it was owed.
    fn turn(&mut self, mut answered: impl FnMut(&mut Self, usize) -> Result<()>) -> Result<()> {
        self.now = Instant::now();
        let timeout = if self.waiting == Waiting::Spin { Duration::ZERO } else { PATIENCE };
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        if self.events.is_empty() {
            self.spinning_since.get_or_insert(self.now);
            // Two virtual cores can share a physical one, and pausing leaves it to the server.
            (0..32).for_each(|_| hint::spin_loop());
            if self.busy > 0 && self.now - self.last_heard > PATIENCE {
                return Err(
                    format!("{} connections got no answer in {PATIENCE:?}", self.busy).into()
                );
            }
            return Ok(());
        }
        self.last_heard = self.now;
        self.stop_spinning();
        let events = mem::replace(&mut self.events, Events::with_capacity(0));
        for event in &events {
            let Token(index) = event.token();
            if event.is_readable() && self.receive(index)? {
                self.busy -= 1;
                answered(self, index)?;
            } else {
                self.connections[index].flush(&self.batch)?;
            }
        }
        self.events = events;
        Ok(())
    }

    fn stop_spinning(&mut self) {
        if let Some(since) = self.spinning_since.take() {
            self.spun += self.now - since;
        }
    }

    fn connect(&self, index: usize, source: Option<Ipv4Addr>) -> Result<Connection> {
        Connection::open(self.server, source, self.tls.clone(), self.poll.registry(), Token(index))
    }

    fn send(&mut self, index: usize) -> Result<()> {
        self.stop_spinning();
        self.busy += 1;
        self.connections[index].send(&self.batch, self.depth)
    }

    /// Says whether this read brought the last response that the connection was owed.
    fn receive(&mut self, index: usize) -> Result<bool> {
        let Self { connections, checker, input, tally, .. } = self;
        connections[index].receive(input, |progress, bytes| {
            let responses = checker.check(progress, bytes)?;
            tally.bytes += bytes.len();
            tally.responses += responses;
            Ok(responses)
        })
    }
}
