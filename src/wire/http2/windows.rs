//! Flow control, by the same rules on both sides (RFC 9113 §5.2, §6.9).
//!
//! | Question | Rule |
//! |---|---|
//! | How large is a stream's window? | 64 KiB at first. It grows while its reader keeps up, and each review shrinks it to what the reader has used |
//! | When does credit go back? | When a quarter of the window has been read, and at each review |
//! | What is progress for a sender? | 4 KiB more sent, or all that waited |
//! | How long may credit take? | One timeout for each `min_peer_pace` that the peer may still be reading |

use std::time::{Duration, Instant};

use super::error::{ErrorCode, Fault};
use super::frame::{self, DEFAULT_WINDOW, MAX_31_BITS, MAX_PAYLOAD};

/// A window that its reader keeps empty grows by this factor.
const GROWTH: u32 = 4;
/// A window shrinks no further than one frame.
const MIN_WINDOW: u32 = MAX_PAYLOAD as u32;
/// Less is no progress, or a byte of credit now and then would hold a response for ever.
const MIN_PROGRESS: u64 = 4 * 1024;
/// The largest window that a peer is taken to fill, which is OkHttp's and the JDK's. nginx gives
/// 2 GiB for a body that it reads at once.
const MAX_UNREAD: u64 = 16 * 1024 * 1024;
/// Less is not worth a frame to a peer that has credit left. Envoy counts the frames.
const MIN_CREDIT: u32 = 1024;

/// What this side may send, on a stream or on the connection.
#[derive(Default)]
pub(super) struct SendWindow {
    /// A new setting can make it negative (§6.9.2).
    room: i64,
    /// The most room that there has been, which is the size of the peer's buffer.
    peak: i64,
    sent: u64,
    /// What `sent` was at the last progress.
    progress: u64,
    /// How often credit has been progress, and how much has come since.
    credit_steps: u64,
    new_credit: u64,
}

impl SendWindow {
    #[inline]
    pub(super) fn new(room: u32) -> Self {
        Self { room: room.into(), peak: room.into(), ..Self::default() }
    }

    pub(super) fn room(&self) -> i64 {
        self.room
    }

    pub(super) fn add_credit(&mut self, increment: u32) -> Result<(), Fault> {
        self.room += i64::from(increment);
        self.peak = self.peak.max(self.room);
        self.new_credit += u64::from(increment);
        // Credit for more than has been sent tells of no reading.
        if self.new_credit >= MIN_PROGRESS && self.credit_steps < self.sent / MIN_PROGRESS {
            self.credit_steps += 1;
            self.new_credit = 0;
        }
        check_window(self.room)
    }

    /// Applies a new setting. That changes the peer's buffer, and says nothing of what it has read.
    pub(super) fn resize(&mut self, by: i64) -> Result<(), Fault> {
        self.room += by;
        self.peak += by;
        check_window(self.room)
    }

    /// Counts `len` bytes that have been framed. `is_all` if nothing waits behind them.
    #[inline]
    pub(super) fn count_sent(&mut self, len: usize, is_all: bool) {
        self.room -= len as i64;
        self.sent += len as u64;
        if is_all || self.sent >= self.progress + MIN_PROGRESS {
            self.progress = self.sent;
        }
    }

    /// A count that grows with each progress.
    pub(super) fn progress(&self) -> u64 {
        self.progress
    }

    /// All the credit that there has been, used or not.
    pub(super) fn granted(&self) -> i64 {
        self.room + self.sent as i64
    }

    /// The bytes that the peer may still be reading.
    pub(super) fn unread(&self) -> u64 {
        self.uncredited().min(MAX_UNREAD)
    }

    fn uncredited(&self) -> u64 {
        self.sent.min((self.peak - self.room) as u64)
    }

    /// Like [`Self::progress`], but it also grows with credit that lets nothing be sent: all has
    /// been, or a new setting has left the window far below zero.
    pub(super) fn peer_progress(&self) -> u64 {
        self.progress + self.credit_steps
    }
}

/// What the peer may send on a stream. Its methods take the bytes that are `unread`.
#[derive(Default)]
pub(super) struct ReceiveWindow {
    /// The most that is to be unread or on its way.
    size: u32,
    /// What the peer may still send. Credit cannot be taken back, so this can outlast `size`.
    credit: u32,
    /// What has been read since credit last went back, and since the last review.
    unreturned: u32,
    used: u32,
    /// Whether credit that had outlasted the window has filled it past its size.
    is_overdrawn: bool,
}

impl ReceiveWindow {
    #[inline]
    pub(super) fn new() -> Self {
        Self { size: DEFAULT_WINDOW, credit: DEFAULT_WINDOW, ..Self::default() }
    }

    pub(super) fn size(&self) -> u32 {
        self.size
    }

    /// How much larger it is than at first.
    #[inline]
    pub(super) fn growth(&self) -> u32 {
        self.size.saturating_sub(DEFAULT_WINDOW)
    }

    /// Whether the peer can send `len` bytes without more credit, even if it pads them.
    #[inline]
    pub(super) fn has_credit_for(&self, len: u64) -> bool {
        len.saturating_add(256) <= self.credit.into()
    }

    pub(super) fn is_overdrawn(&self) -> bool {
        self.is_overdrawn
    }

    /// Counts a frame that takes `size` bytes of credit, and leaves so much `unread`.
    #[inline]
    pub(super) fn count_received(&mut self, size: u32, unread: u32) -> Result<(), Fault> {
        let overrun = ErrorCode::FLOW_CONTROL_ERROR.because("a body overran its stream's window");
        self.credit = self.credit.checked_sub(size).ok_or(overrun)?;
        if unread > self.size {
            self.size = unread;
            self.is_overdrawn = true;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn count_read(&mut self, len: u32) {
        self.unreturned = self.unreturned.saturating_add(len);
        self.used = self.used.saturating_add(len);
    }

    /// The credit to give back for what has been read, once that is worth a frame. If the reader
    /// keeps up, the window first grows towards `max`.
    #[inline]
    pub(super) fn renew(
        &mut self,
        unread: u32,
        max: u32,
        may_grow: impl FnOnce(u32) -> bool,
    ) -> u32 {
        let quarter = self.size / 4;
        if self.unreturned < quarter {
            return 0;
        }
        if unread < quarter {
            self.is_overdrawn = false;
            self.grow(max, may_grow);
        }
        self.top_up(unread)
    }

    /// Grows a step towards `max`. `may_grow` is asked about any bytes beyond the first size.
    pub(super) fn grow(&mut self, max: u32, may_grow: impl FnOnce(u32) -> bool) {
        let size = match self.size {
            ..DEFAULT_WINDOW => DEFAULT_WINDOW,
            size => size.saturating_mul(GROWTH).min(max),
        };
        if size > self.size && (size == DEFAULT_WINDOW || may_grow(size - self.size)) {
            self.size = size;
        }
    }

    pub(super) fn is_shut(&self) -> bool {
        self.credit == 0
    }

    /// The least credit that a sender takes for progress, beyond what the reader has made room for.
    pub(super) fn stretch(&mut self, may_grow: impl FnOnce(u32) -> bool) -> u32 {
        let step = MIN_PROGRESS as u32;
        if self.size + step > MAX_31_BITS || !may_grow(step) {
            return 0;
        }
        self.size += step;
        self.credit += step;
        step
    }

    /// The credit that fills the window.
    pub(super) fn top_up(&mut self, unread: u32) -> u32 {
        let increment = self.size.saturating_sub(self.credit + unread);
        if increment < MIN_CREDIT && self.credit >= MIN_WINDOW / 2 {
            return 0;
        }
        self.credit += increment;
        self.unreturned = 0;
        increment
    }

    /// What has been read since credit last went back, for a body that has all arrived.
    pub(super) fn take_unreturned(&mut self) -> u32 {
        std::mem::take(&mut self.unreturned)
    }

    /// Shrinks to twice what the reader has used since the last call. A slow reader's sender still
    /// gets half of that as credit, so that it sees progress while the window empties. Returns
    /// what it has used.
    pub(super) fn shrink(&mut self, unread: u32) -> u32 {
        let used = std::mem::take(&mut self.used);
        let needed = used
            .saturating_mul(2)
            .max(unread.saturating_add(used / 2))
            .max((self.credit + unread).clamp(MIN_WINDOW, DEFAULT_WINDOW));
        self.size = self.size.min(needed);
        used
    }
}

/// The windows of the connection as a whole.
pub(super) struct Windows {
    pub(super) send: SendWindow,
    /// What the peer may still send.
    credit: u32,
}

impl Windows {
    pub(super) fn new() -> Self {
        Self { send: SendWindow::new(DEFAULT_WINDOW), credit: DEFAULT_WINDOW }
    }

    #[inline]
    pub(super) fn count_received(&mut self, size: u32) -> Result<(), Fault> {
        let overrun = ErrorCode::FLOW_CONTROL_ERROR.because("data overran the connection's window");
        self.credit = self.credit.checked_sub(size).ok_or(overrun)?;
        Ok(())
    }

    /// Raises the peer's credit to `target`, once that is worth a frame.
    #[inline]
    pub(super) fn renew_credit(&mut self, target: u32, out: &mut Vec<u8>) {
        if self.credit < target - target / 4 {
            frame::write_window_update(out, 0, target - self.credit);
            self.credit = target;
        }
    }
}

pub(super) fn check_window(window: i64) -> Result<(), Fault> {
    if window > MAX_31_BITS.into() {
        Err(ErrorCode::FLOW_CONTROL_ERROR.because("a window was made too large"))
    } else {
        Ok(())
    }
}

const REVIEW_PERIOD: Duration = Duration::from_secs(1);
/// It takes this many reviews for a new stream to have had a whole period without moving.
const TO_SETTLE: u8 = 2;
/// A connection that moves less in a period needs no buffer larger than this.
pub const CALM_SIZE: usize = 16 * 1024;

/// When a connection looks over its windows and buffers: each second, until nothing moves.
#[derive(Default)]
pub struct Reviews {
    /// How many are still to come if nothing else happens.
    wanted: u8,
    next: Option<Instant>,
    /// The bytes that had moved at the last one.
    traffic: u64,
}

impl Reviews {
    /// Notes that something holds memory or credit, which may have to go back.
    #[inline]
    pub fn request(&mut self) {
        self.wanted = TO_SETTLE;
    }

    /// Whether one is wanted, and [`Self::next`] has not been asked since.
    #[inline]
    pub fn is_unscheduled(&self) -> bool {
        self.wanted > 0 && self.next.is_none()
    }

    /// When the next one is due, if one is wanted.
    #[inline]
    pub fn next(&mut self, now: Instant) -> Option<Instant> {
        if self.is_unscheduled() {
            self.next = Some(now + REVIEW_PERIOD);
        }
        self.next
    }

    /// Counts one, after so much `traffic` in all. True if the period has been calm.
    pub(super) fn count(&mut self, traffic: u64) -> bool {
        self.wanted = self.wanted.saturating_sub(1);
        self.next = None;
        let is_calm = traffic - std::mem::replace(&mut self.traffic, traffic) < CALM_SIZE as u64;
        if !is_calm {
            self.wanted = self.wanted.max(1);
        }
        is_calm
    }

    /// Starts on another connection, which has no streams.
    #[inline]
    pub(super) fn restart(&mut self, traffic: u64) {
        *self = Self { wanted: 0, next: None, traffic };
    }
}
