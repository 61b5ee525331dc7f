//! What all workers share, and what each keeps to itself.

use std::cell::{Cell, Ref, RefCell};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use socket2::Socket;
use tokio::sync::watch;
use tokio::time::Instant;

use super::admission::Caps;
use super::roster::Roster;
use crate::server::Stats;
use crate::server::config::Config;

/// Stands for the address of a peer that has none.
pub(crate) const NO_ADDR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);

/// `Date: Thu, 01 Jan 1970 00:00:00 GMT` and CRLF.
const DATE_LINE_LEN: usize = 37;

/// One server. No request writes to any of it, unless a cap on connections is set.
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(super) rosters: Box<[Arc<Roster>]>,
    pub(super) caps: Arc<Caps>,
    /// Set once a shutdown is asked for: the moment at which it uses force.
    pub(super) stop: watch::Sender<Option<Instant>>,
    /// The listening sockets, kept for a successor. `None` once a shutdown is asked for.
    listeners: Mutex<Option<Vec<Socket>>>,
}

impl Shared {
    pub(super) fn new(config: Config, workers: usize) -> Arc<Self> {
        let caps = Arc::<Caps>::default();
        let rosters = (0..workers).map(|_| Arc::new(Roster::new(Arc::clone(&caps)))).collect();
        let (stop, listeners) = (watch::Sender::new(None), Mutex::new(Some(Vec::new())));
        Arc::new(Self { config, rosters, caps, stop, listeners })
    }

    pub(super) fn keep_listeners(&self, sockets: impl Iterator<Item = Socket>) {
        if let Some(kept) = &mut *self.kept_listeners() {
            kept.extend(sockets);
        }
    }

    /// Copies of the listening sockets.
    #[cfg(unix)]
    pub(super) fn listeners(&self) -> std::io::Result<Vec<Socket>> {
        match &*self.kept_listeners() {
            Some(kept) => kept.iter().map(Socket::try_clone).collect(),
            None => Err(std::io::Error::other("the server has begun to shut down")),
        }
    }

    fn kept_listeners(&self) -> MutexGuard<'_, Option<Vec<Socket>>> {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats::sum(self.rosters.iter().map(|roster| &roster.counters))
    }

    /// Begins a shutdown, or brings the deadline of one under way forward.
    pub(super) fn shut_down_within(&self, timeout: Duration) {
        self.kept_listeners().take();
        let deadline = crate::transport::deadline_after(Instant::now(), timeout);
        self.stop.send_modify(|stop| *stop = Some(stop.map_or(deadline, |old| old.min(deadline))));
    }
}

/// One thread's part of a server.
pub(crate) struct Worker {
    pub(crate) shared: Arc<Shared>,
    pub(crate) roster: Arc<Roster>,
    /// The time of the current wake-up.
    now: Cell<Instant>,
    date_line: RefCell<[u8; DATE_LINE_LEN]>,
    date_expires: Cell<Instant>,
    next_connection_id: Cell<u64>,
    /// How many connections that were turned away are still being closed.
    pub(super) turning_away: Cell<usize>,
    /// When a full server, and a failing `accept`, were last warned of.
    pub(super) warned_of_cap: Cell<Option<Instant>>,
    pub(super) warned_of_accept: Cell<Option<Instant>>,
}

impl Worker {
    pub(super) fn new(shared: Arc<Shared>, index: usize) -> Self {
        let now = Instant::now();
        let worker = Self {
            roster: Arc::clone(&shared.rosters[index]),
            shared,
            now: Cell::new(now),
            date_line: RefCell::new([0; DATE_LINE_LEN]),
            date_expires: Cell::new(now),
            next_connection_id: Cell::new(index as u64 + 1),
            turning_away: Cell::new(0),
            warned_of_cap: Cell::new(None),
            warned_of_accept: Cell::new(None),
        };
        worker.renew_date(now);
        worker
    }

    #[inline]
    pub(crate) fn config(&self) -> &Config {
        &self.shared.config
    }

    /// Reads the clock. A connection does so once each time it wakes.
    #[inline]
    pub(crate) fn tick(&self) -> Instant {
        let now = Instant::now();
        self.now.set(now);
        if now >= self.date_expires.get() {
            self.renew_date(now);
        }
        now
    }

    /// The time at the last [`Self::tick`].
    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.now.get()
    }

    #[inline]
    pub(crate) fn date_line(&self) -> Ref<'_, [u8; DATE_LINE_LEN]> {
        self.date_line.borrow()
    }

    #[cold]
    fn renew_date(&self, now: Instant) {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let date = httpdate::HttpDate::from(SystemTime::UNIX_EPOCH + since_1970);
        let mut line = [0; DATE_LINE_LEN];
        write!(&mut line[..], "Date: {date}\r\n").expect("an HTTP date has a fixed length");
        self.date_line.replace(line);
        let into_second = Duration::from_nanos(since_1970.subsec_nanos().into());
        self.date_expires.set(now + (Duration::from_secs(1) - into_second));
    }

    /// Whether a lasting trouble is due another warning, which it is once a minute.
    pub(super) fn may_warn(&self, last: &Cell<Option<Instant>>) -> bool {
        let now = self.tick();
        let is_due = last.get().is_none_or(|at| now - at >= Duration::from_secs(60));
        if is_due {
            last.set(Some(now));
        }
        is_due
    }

    /// Workers count in strides, so ids are unique without a shared counter.
    pub(crate) fn new_connection_id(&self) -> u64 {
        let id = self.next_connection_id.get();
        self.next_connection_id.set(id + self.shared.rosters.len() as u64);
        id
    }
}
