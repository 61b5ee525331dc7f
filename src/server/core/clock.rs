//! A worker's view of the time: read once for a turn, and again only when it has moved on.
//!
//! A turn is what a driver does between two yields to the runtime.

use std::cell::Cell;
use std::io::Write;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::wire::encode::DateLine;

/// A turn is over at the first tick of the coarse clock that comes at least this long into it. By Miri's
/// clock, no batch would get past its first member in a millisecond.
const TURN: Duration = Duration::from_millis(if cfg!(miri) { 10_000 } else { 1 });

pub(crate) struct Clock {
    now: Cell<Instant>,
    /// What the coarse clock showed when `now` was read.
    tick: Cell<u64>,
    turn_ends: Cell<Instant>,
    has_overrun: Cell<bool>,
    date_line: Cell<DateLine>,
    date_expires: Cell<Instant>,
}

impl Clock {
    pub(crate) fn new() -> Self {
        let now = Instant::now();
        let clock = Self {
            now: Cell::new(now),
            tick: Cell::new(0),
            turn_ends: Cell::new(now),
            has_overrun: Cell::new(false),
            date_line: Cell::new([0; size_of::<DateLine>()]),
            date_expires: Cell::new(now),
        };
        clock.start_turn();
        clock
    }

    /// The time at the last reading. A driver keeps that within a tick, except during a handler.
    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.now.get()
    }

    #[inline]
    pub(crate) fn date_line(&self) -> DateLine {
        self.date_line.get()
    }

    /// Reads the time.
    #[inline]
    pub(crate) fn read(&self) -> Instant {
        self.tick.set(coarse_tick());
        let now = Instant::now();
        self.now.set(now);
        if now >= self.date_expires.get() {
            self.renew_date(now);
        }
        now
    }

    /// The time, to within a tick.
    #[inline]
    pub(crate) fn refresh(&self) -> Instant {
        self.should_yield();
        self.now()
    }

    /// Reads the time, and starts a turn there.
    #[inline]
    pub(crate) fn start_turn(&self) -> Instant {
        let now = self.read();
        self.turn_ends.set(now + TURN);
        self.has_overrun.set(false);
        now
    }

    /// Whether the turn has run out since the last call. It is true once for each turn's length,
    /// so it also paces a handle that is used on a task which no driver knows of.
    #[inline]
    pub(crate) fn should_yield(&self) -> bool {
        coarse_tick() != self.tick.get() && self.check_turn()
    }

    /// Whether the turn has run out since it started.
    #[cfg(unix)]
    #[inline]
    pub(crate) fn turn_is_over(&self) -> bool {
        self.should_yield() || self.has_overrun.get()
    }

    #[cfg(unix)]
    pub(crate) fn one_turn_from_now(&self) -> Instant {
        self.check_turn();
        self.now() + TURN
    }

    /// Reads the time, and says whether the turn has just run out.
    #[inline(never)]
    fn check_turn(&self) -> bool {
        let now = self.read();
        let is_over = now >= self.turn_ends.get();
        if is_over {
            self.turn_ends.set(now + TURN);
            self.has_overrun.set(true);
        }
        is_over
    }

    #[cold]
    fn renew_date(&self, now: Instant) {
        // Miri has no calendar.
        let time = if cfg!(miri) { SystemTime::UNIX_EPOCH } else { SystemTime::now() };
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let date = httpdate::HttpDate::from(SystemTime::UNIX_EPOCH + since_1970);
        let mut line = [0; size_of::<DateLine>()];
        write!(&mut line[..], "Date: {date}\r\n").expect("an HTTP date has a fixed length");
        self.date_line.set(line);
        let into_second = Duration::from_nanos(since_1970.subsec_nanos().into());
        self.date_expires.set(now + (Duration::from_secs(1) - into_second));
    }
}

/// A number that changes every 1 to 10 ms, with the kernel's tick. It is cheap enough to read after
/// every request, which the precise time is not.
#[cfg(target_os = "linux")]
#[inline]
fn coarse_tick() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    (time.tv_sec as u64) << 32 | time.tv_nsec as u64
}

#[cfg(not(target_os = "linux"))]
fn coarse_tick() -> u64 {
    static START: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed().as_millis() as u64
}
