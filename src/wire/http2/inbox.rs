//! The receiving half of a stream: how far its message has come, the bytes that wait for their
//! reader, and the window that bounds those (RFC 9113 §5.2, §8.1).

use std::collections::VecDeque;

use super::error::{ErrorCode, Fault, violation};

/// A window that its reader keeps empty grows by this factor.
const GROWTH: u32 = 4;

#[derive(Default)]
pub struct Inbox {
    state: Receiving,
    bytes: VecDeque<u8>,
    /// The bytes of the body that have arrived, and those that its head declared.
    received: u64,
    declared: Option<u64>,
    /// The most that may be on its way or unread, and how much of that the peer may still send.
    window: u32,
    credit: u32,
    /// How much of the window it did not start with.
    growth: u32,
}

#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(super) enum Receiving {
    #[default]
    Head,
    /// The head of an answer to HEAD, whose length is not that of its body.
    BodilessHead,
    Body,
    Ended,
}

/// For its reader.
impl Inbox {
    /// Whether all of the message has arrived, though it may not have been read.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.state == Receiving::Ended
    }

    /// The bytes that wait to be read.
    #[inline]
    pub fn unread(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.has_ended() && self.bytes.is_empty()
    }

    /// The bytes of the body that have arrived.
    #[inline]
    pub fn received(&self) -> u64 {
        self.received
    }

    /// The least that the whole body will have.
    #[inline]
    pub fn least_len(&self) -> u64 {
        self.declared.unwrap_or(self.received)
    }

    /// The bytes that are still to be read, if the head declared a length.
    #[inline]
    pub fn left(&self) -> Option<u64> {
        self.declared.map(|declared| declared - self.received + self.bytes.len() as u64)
    }
}

/// For the endpoint.
impl Inbox {
    #[inline]
    pub(super) fn open(&mut self, window: u32) {
        (self.state, self.received, self.declared) = (Receiving::Head, 0, None);
        (self.window, self.credit, self.growth) = (window, window, 0);
    }

    pub(super) fn expect_no_body(&mut self) {
        self.state = Receiving::BodilessHead;
    }

    #[inline]
    pub(super) fn state(&self) -> Receiving {
        self.state
    }

    pub(super) fn growth(&self) -> u32 {
        self.growth
    }

    /// Takes the final head, which has `declared` a length or not.
    #[inline]
    pub(super) fn accept_head(&mut self, declared: Option<u64>, ends: bool) -> Result<(), Fault> {
        self.declared = if self.state == Receiving::BodilessHead { Some(0) } else { declared };
        self.state = Receiving::Body;
        if ends { self.end() } else { Ok(()) }
    }

    /// Takes `data`, whose frame takes `size` bytes of the window.
    #[inline]
    pub(super) fn accept_data(&mut self, data: &[u8], size: u32) -> Result<(), Fault> {
        match self.state {
            Receiving::Body => {}
            Receiving::Ended => return Err(AFTER_END),
            _ => return Err(violation("a body came before its head")),
        }
        let overrun = ErrorCode::FLOW_CONTROL_ERROR.because("a body overran its stream's window");
        self.credit = self.credit.checked_sub(size).ok_or(overrun)?;
        if self.declared.is_some_and(|declared| data.len() as u64 > declared - self.received) {
            return Err(violation("a body is longer than its content-length"));
        }
        self.received += data.len() as u64;
        self.bytes.extend(data);
        Ok(())
    }

    #[inline]
    pub(super) fn end(&mut self) -> Result<(), Fault> {
        if self.declared.is_some_and(|declared| declared != self.received) {
            return Err(violation("a body is shorter than its content-length"));
        }
        self.state = Receiving::Ended;
        Ok(())
    }

    /// Moves up to `max` bytes to the end of `into`, and says how many.
    #[inline]
    pub(super) fn read(&mut self, into: &mut Vec<u8>, max: usize) -> usize {
        let (len, (front, back)) = (self.bytes.len().min(max), self.bytes.as_slices());
        let from_front = front.len().min(len);
        into.extend_from_slice(&front[..from_front]);
        into.extend_from_slice(&back[..len - from_front]);
        self.bytes.drain(..len);
        len
    }

    /// Gives back the credit for what has been read, once that is worth a frame. If the reader keeps
    /// up, the window grows towards `max` by as much as `may_grow` allows.
    #[inline]
    pub(super) fn renew_credit(
        &mut self,
        max: u32,
        may_grow: impl FnOnce(u32) -> bool,
    ) -> Option<u32> {
        let (unread, quarter) = (self.bytes.len() as u32, self.window / 4);
        if self.has_ended() || self.window - self.credit - unread < quarter {
            return None;
        }
        let to_come = self.declared.map_or(u64::MAX, |declared| declared - self.received);
        let extra = self.window.saturating_mul(GROWTH).min(max) - self.window;
        if extra > 0 && unread < quarter && to_come > self.window.into() && may_grow(extra) {
            (self.window, self.growth) = (self.window + extra, self.growth + extra);
        }
        let increment = self.window - self.credit - unread;
        self.credit += increment;
        Some(increment)
    }

    #[inline]
    pub(super) fn buffer(&mut self) -> &mut VecDeque<u8> {
        &mut self.bytes
    }
}

pub(super) const AFTER_END: Fault =
    ErrorCode::STREAM_CLOSED.because("a frame came after the end of its stream");
