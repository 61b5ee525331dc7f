//! The receiving half of a stream: how far its message has come, the bytes that wait for their
//! reader, and the window that bounds those (RFC 9113 §5.2, §8.1).

use std::collections::VecDeque;

use super::error::{ErrorCode, Fault, violation};
use super::windows::ReceiveWindow;

/// An empty buffer of up to this size is kept, for a stream of small messages.
const SMALL_BUFFER: usize = 1024;
/// The most that a streaming reader takes at a time.
const MAX_PIECE: usize = 64 * 1024;

#[derive(Default)]
pub struct Inbox {
    state: Receiving,
    bytes: VecDeque<u8>,
    /// The bytes of the body that have arrived, and those that its head declared.
    received: u64,
    declared: Option<u64>,
    window: ReceiveWindow,
    /// Whether it has seen a review, and so has had a whole period by the next.
    is_reviewed: bool,
    /// All the room that its reader's own buffer needs, if the body has slowed down.
    reader_needs: Option<usize>,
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

    /// The most that is to be unread or on its way.
    #[inline]
    pub fn window(&self) -> usize {
        self.window.size() as usize
    }

    /// Whether it holds bytes that came on credit for which the budget no longer kept room.
    pub fn is_overdrawn(&self) -> bool {
        self.window.is_overdrawn()
    }

    /// The bytes of the body that have arrived.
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
    pub(super) fn open(&mut self) {
        self.state = Receiving::Head;
        self.received = 0;
        self.declared = None;
        self.window = ReceiveWindow::new();
        self.is_reviewed = false;
        self.reader_needs = None;
    }

    pub(super) fn expect_no_body(&mut self) {
        self.state = Receiving::BodilessHead;
    }

    pub(super) fn state(&self) -> Receiving {
        self.state
    }

    #[inline]
    pub(super) fn growth(&self) -> u64 {
        self.window.growth().into()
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
        let unread = self.bytes.len() + data.len();
        self.window.count_received(size, unread as u32)?;
        if self.declared.is_some_and(|declared| data.len() as u64 > declared - self.received) {
            return Err(violation("a body is longer than its content-length"));
        }
        self.received += data.len() as u64;
        // No reader will ever give back the credit for padding.
        self.window.count_read(size - data.len() as u32);
        if unread > self.bytes.capacity() {
            // Doubling must not take more memory than the window, which is what the budget covers.
            let capacity = (2 * self.bytes.capacity()).min(self.window()).max(unread);
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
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
        let len = self.bytes.len().min(max);
        let (front, back) = self.bytes.as_slices();
        if into.is_empty() {
            // The reader's buffer is on no budget, so it is kept to the size that the body needs.
            self.reader_needs.take_if(|needs| len > *needs);
            match self.reader_needs {
                Some(needs) if len == 0 => into.shrink_to(needs),
                _ if len > into.capacity() => into.reserve_exact(len.next_power_of_two().min(max)),
                _ => {}
            }
        }
        let from_front = front.len().min(len);
        into.extend_from_slice(&front[..from_front]);
        into.extend_from_slice(&back[..len - from_front]);
        self.bytes.drain(..len);
        self.window.count_read(len as u32);
        len
    }

    /// See [`ReceiveWindow::renew`]. A window grows only if the rest of the body needs that.
    #[inline]
    pub(super) fn renew_credit(&mut self, max: u32, may_grow: impl FnOnce(u32) -> bool) -> u32 {
        if !self.needs_credit() {
            return 0;
        }
        let max = if self.to_come() > self.window.size().into() { max } else { 0 };
        self.window.renew(self.bytes.len() as u32, max, may_grow)
    }

    /// Whether the rest of the body may need more credit. If it does not, an update could find the
    /// stream closed, which Jetty and Tomcat count against the connection.
    #[inline]
    pub(super) fn needs_credit(&self) -> bool {
        !self.has_ended() && !self.window.has_credit_for(self.to_come())
    }

    #[inline]
    fn to_come(&self) -> u64 {
        self.declared.map_or(u64::MAX, |declared| declared - self.received)
    }

    /// The credit for a window that grows before anything has come.
    pub(super) fn widen(&mut self, max: u32, may_grow: impl FnOnce(u32) -> bool) -> u32 {
        self.window.grow(max, may_grow);
        self.window.top_up(0)
    }

    pub(super) fn awaits_head(&self) -> bool {
        matches!(self.state, Receiving::Head | Receiving::BodilessHead)
    }

    /// Whether the sender has more to send, and no credit for it.
    pub fn holds_sender_up(&self) -> bool {
        self.needs_credit() && self.window.is_shut()
    }

    /// See [`ReceiveWindow::stretch`].
    pub(super) fn stretch(&mut self, may_grow: impl FnOnce(u32) -> bool) -> u32 {
        self.window.stretch(may_grow)
    }

    /// Shrinks the window and the buffer to what the reader uses. True if the body has slowed down,
    /// so that its reader should look in and have its own buffer shrunk too.
    pub(super) fn shrink(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_reviewed, true) {
            return false;
        }
        let used = self.window.shrink(self.bytes.len() as u32) as usize;
        let for_use = used.saturating_mul(2).max(SMALL_BUFFER);
        let needed = if self.bytes.is_empty() { for_use.min(self.window()) } else { self.window() };
        if self.bytes.capacity() > needed + needed / 4 {
            self.bytes.shrink_to(needed);
        }
        let has_slowed = for_use <= self.reader_needs.unwrap_or(MAX_PIECE) / 2;
        if has_slowed {
            self.reader_needs = Some(for_use);
        }
        has_slowed
    }

    /// The credit that is owed, even if it is less than a quarter of the window.
    pub(super) fn take_credit(&mut self) -> u32 {
        if self.has_ended() {
            self.window.take_unreturned()
        } else {
            self.window.top_up(self.bytes.len() as u32)
        }
    }

    /// Frees what is unread, and the window with it. The body can then never look whole.
    pub(super) fn discard(&mut self) {
        self.state = Receiving::Body;
        self.bytes = VecDeque::new();
        self.window = ReceiveWindow::new();
    }

    pub(super) fn buffer(&mut self) -> &mut VecDeque<u8> {
        &mut self.bytes
    }
}

pub(super) const AFTER_END: Fault =
    ErrorCode::STREAM_CLOSED.because("a frame came after the end of its stream");
