//! The pace of a client's resets.
//!
//! Servers end a connection that resets too many streams (RFC 9113 §10.5), and with it the calls that
//! have done nothing. Netty allows 200 in 30 s, Jetty 128 a second, and hyper 20 of streams that it
//! has not yet accepted. So a reset waits if it would be too many, and a connection that runs out
//! takes no more streams. If that closes first, the resets that wait are not needed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::error::ErrorCode;
use super::frame;

/// The time in which the whole allowance comes back.
const RENEWAL: Duration = Duration::from_secs(16);
/// So many resets leave at once, and then one in each step.
const BURST: u32 = 10;
const BURST_STEP: Duration = Duration::from_millis(25);

pub(super) struct Cancels {
    allowance: Bucket,
    burst: Bucket,
    /// Streams that have been given up, and that the server still takes for open.
    owed: VecDeque<(u32, ErrorCode)>,
    sent: u32,
}

impl Cancels {
    pub(super) fn new(max: u32) -> Self {
        let max = max.max(1);
        let allowance = Bucket::new(max, (RENEWAL / max).max(Duration::from_nanos(1)));
        Self { allowance, burst: Bucket::new(BURST, BURST_STEP), owed: VecDeque::new(), sent: 0 }
    }

    /// Resets a stream, now or when its turn comes.
    pub(super) fn push(&mut self, out: &mut Vec<u8>, id: u32, code: ErrorCode) {
        if self.owed.is_empty() && self.may_send() {
            self.send(out, id, code)
        } else {
            self.owed.push_back((id, code))
        }
    }

    /// Sends those whose turn has come. Returns when the next one's will.
    #[inline]
    pub(super) fn send_due(&mut self, out: &mut Vec<u8>, now: Instant) -> Option<Instant> {
        self.allowance.refill(now);
        self.burst.refill(now);
        while self.may_send()
            && let Some((id, code)) = self.owed.pop_front()
        {
            self.send(out, id, code);
        }
        self.owed.front()?;
        Some(self.allowance.next_token(now).max(self.burst.next_token(now)))
    }

    #[inline]
    pub(super) fn owed(&self) -> usize {
        self.owed.len()
    }

    pub(super) fn sent(&self) -> u32 {
        self.sent
    }

    pub(super) fn has_run_out(&self) -> bool {
        self.owed.len() >= self.allowance.tokens as usize
    }

    fn may_send(&self) -> bool {
        self.allowance.tokens > 0 && self.burst.tokens > 0
    }

    fn send(&mut self, out: &mut Vec<u8>, id: u32, code: ErrorCode) {
        self.allowance.tokens -= 1;
        self.burst.tokens -= 1;
        self.sent = self.sent.saturating_add(1);
        frame::write_reset(out, id, code);
    }
}

/// A token bucket. Tokens are taken with no clock at hand, so its time starts at the next refill.
struct Bucket {
    size: u32,
    tokens: u32,
    step: Duration,
    /// When the next token comes back.
    next: Option<Instant>,
}

impl Bucket {
    fn new(size: u32, step: Duration) -> Self {
        Self { size, tokens: size, step, next: None }
    }

    #[inline]
    fn refill(&mut self, now: Instant) {
        while self.tokens < self.size {
            let next = self.next.get_or_insert(now + self.step);
            if now < *next {
                return;
            }
            *next += self.step;
            self.tokens += 1;
        }
        self.next = None;
    }

    fn next_token(&mut self, now: Instant) -> Instant {
        if self.tokens > 0 { now } else { *self.next.get_or_insert(now + self.step) }
    }
}
