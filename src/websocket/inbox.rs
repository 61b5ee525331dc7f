//! The receiving side of a connection: it puts a message together from its parts, and keeps it until
//! it is received. Room for a large one is reserved before it is taken.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::buffer::Buffer;
use super::deflate::{self, Inflated};
use super::error::Error;
use super::memory::Memory;
use super::message::{Content, Message};
use super::scheduling::MAX_TURN_BYTES;
use super::settings::Values;
use crate::budget::{Budget, large_capacity};
use crate::large_buffers;
use crate::spare_buffers::sized;
use crate::transport::BufferedIo;
use crate::wire::websocket::{Decoder, Forecast, Part};

/// Less than this is read into the connection's input, along with the frames behind it.
const MIN_DIRECT_READ: usize = 16 * 1024;

pub(super) struct Inbox {
    /// The message that is arriving. It has no capacity between messages.
    buffer: Buffer,
    stage: Stage,
    /// A whole message. Nothing more is read until it has been received.
    next: Option<Message>,
    demand: Demand,
    memory: Memory,
}

/// What the receiver wants.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Demand {
    /// Nothing yet, so the next message is only read ahead.
    Idle,
    Asked,
    /// The receiver has been dropped, so messages are read and thrown away.
    Dropped,
}

#[derive(Clone, Copy)]
enum Stage {
    Gathering,
    /// All of a compressed message is here, and it waits for the room to inflate to `len` bytes.
    Measured {
        len: usize,
        is_text: bool,
    },
}

/// For the receiver.
impl Inbox {
    pub(super) fn new(budget: Option<Arc<Budget>>) -> Self {
        let memory = Memory::new(budget);
        Self {
            buffer: Buffer::default(),
            stage: Stage::Gathering,
            next: None,
            demand: Demand::Idle,
            memory,
        }
    }

    /// Asks for the next message. True if that lets one which was held back join the queue for memory.
    pub(super) fn ask(&mut self) -> bool {
        mem::replace(&mut self.demand, Demand::Asked) == Demand::Idle && self.memory.is_waiting()
    }

    pub(super) fn has_message(&self) -> bool {
        self.next.is_some()
    }

    pub(super) fn take(&mut self) -> Option<Message> {
        let message = self.next.take()?;
        self.discard_partial();
        if self.demand == Demand::Asked {
            self.demand = Demand::Idle;
        }
        Some(message)
    }

    pub(super) fn drop_receiver(&mut self) {
        self.demand = Demand::Dropped;
        self.take();
    }

    pub(super) fn has_receiver(&self) -> bool {
        self.demand != Demand::Dropped
    }

    /// Whether reading has stopped at a message, which is whole or waits for memory.
    pub(super) fn is_blocked(&self) -> bool {
        self.has_message() || self.memory.is_waiting()
    }

    /// Whether a message that is not being received has been on the budget for `timeout`.
    pub(super) fn is_neglected_for(&self, timeout: Duration) -> bool {
        let is_unwanted = self.memory.is_waiting() && self.demand != Demand::Asked;
        (self.has_message() || is_unwanted) && self.memory.has_rested_for(timeout)
    }
}

/// For the connection.
impl Inbox {
    /// Ready once there is room for the `next` part of a message that has begun.
    pub(super) fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        next: Forecast,
        settings: &Values,
    ) -> Poll<Result<(), Error>> {
        let max = next.total.unwrap_or(settings.max_message_size);
        let Some(size) = sized::next_size(self.buffer.bytes(), next.part, max) else {
            return Poll::Ready(Ok(()));
        };
        if !self.try_spare(next, settings) {
            // A guess of two more doublings lets a few finish, where all would stop halfway.
            let expected = next.total.unwrap_or(size.saturating_mul(4).min(max));
            ready!(self.poll_memory(cx, size, expected, settings))?;
            self.buffer.grow(size);
        }
        Poll::Ready(Ok(()))
    }

    /// Moves to a spare buffer for the whole message, if enough of that has come and memory is plentiful.
    /// A spare one is resident already, so it need not be let in step by step.
    fn try_spare(&mut self, next: Forecast, settings: &Values) -> bool {
        let arrived = self.buffer.bytes().len() + next.part;
        let size = next.total.map(sized::size_for);
        let Some(size) = size.filter(|&size| large_buffers::has_earned(arrived, size)) else {
            return false;
        };
        let Some(spare) = sized::take_spare(size) else { return false };
        if !self.memory.is_waiting()
            && self.memory.try_cover(spare.capacity(), settings.memory_timeout)
        {
            self.buffer.move_into(spare);
            return true;
        }
        sized::give_back(spare);
        false
    }

    /// How much of the frame that `decoder` is in can be [read in place](Self::poll_read), if that pays.
    pub(super) fn direct_room(&self, decoder: &Decoder) -> Option<usize> {
        let bytes = self.buffer.bytes();
        let room = decoder.payload_left().min(bytes.capacity() - bytes.len());
        (room >= MIN_DIRECT_READ).then_some(room.min(MAX_TURN_BYTES))
    }

    /// Reads up to `room` bytes of a payload to where they belong, and then goes on like [`Self::push`].
    /// Zero is the end of the stream.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        decoder: &mut Decoder,
        room: usize,
        settings: &Values,
    ) -> Poll<Result<usize, Error>> {
        let bytes = ready!(self.buffer.poll_read(cx, io, room)).map_err(Error::from_io)?;
        let Some(part) = decoder.payload(bytes) else { return Poll::Ready(Ok(0)) };
        let len = part.bytes.len();
        let part = Part { bytes: &[], ..part };
        Poll::Ready(self.advance(&part, settings).map(|()| len))
    }

    /// Adds `part`, which is small or has been given [room](Self::poll_room). A last one makes the
    /// message whole, unless that [has yet to be inflated](Self::is_inflating).
    pub(super) fn push(&mut self, part: &Part<'_>, settings: &Values) -> Result<(), Error> {
        let first = Forecast { part: part.bytes.len(), total: part.total };
        if self.buffer.bytes().capacity() == 0
            && first.part > 0
            && (part.is_last || !self.try_spare(first, settings))
        {
            self.buffer = Buffer::new(sized::take(first.part));
        }
        self.buffer.append(part.bytes);
        self.advance(part, settings)
    }

    /// Acts on a `part` whose bytes are in the buffer.
    fn advance(&mut self, part: &Part<'_>, settings: &Values) -> Result<(), Error> {
        match (part.is_last, part.is_compressed) {
            // Bad text fails at once, since the rest of its message may never come.
            (false, false) if part.is_text && !self.buffer.check_text() => Err(Error::InvalidData),
            (false, _) => Ok(()),
            (true, false) => self.finish(part.is_text),
            (true, true) => {
                self.inflate(self.buffer.bytes().len().saturating_mul(2), part.is_text, settings)
            }
        }
    }

    pub(super) fn is_inflating(&self) -> bool {
        matches!(self.stage, Stage::Measured { .. })
    }

    /// Waits for the room to inflate a message, and then goes on like [`Self::push`].
    #[cold]
    pub(super) fn poll_inflate(
        &mut self,
        cx: &mut Context<'_>,
        settings: &Values,
    ) -> Poll<Result<(), Error>> {
        let Stage::Measured { len, is_text } = self.stage else { return Poll::Ready(Ok(())) };
        // With a byte to spare, the decoder can tell that it has come to the end.
        let both = self.buffer.bytes().capacity() + sized::size_for(len + 1);
        ready!(self.poll_memory(cx, both, both, settings))?;
        Poll::Ready(self.inflate(len + 1, is_text, settings))
    }

    fn poll_memory(
        &mut self,
        cx: &mut Context<'_>,
        bytes: usize,
        expected: usize,
        settings: &Values,
    ) -> Poll<Result<(), Error>> {
        let is_wanted = self.demand != Demand::Idle;
        self.memory.poll_cover(cx, bytes, expected, is_wanted, settings.memory_timeout)
    }

    fn inflate(&mut self, guess: usize, is_text: bool, settings: &Values) -> Result<(), Error> {
        let held = large_capacity(self.buffer.bytes());
        let may_take = |size| self.memory.try_cover(held + size, settings.memory_timeout);
        match deflate::inflate(self.buffer.bytes(), guess, settings.max_message_size, may_take)? {
            Inflated::Whole(inflated) => {
                sized::give_back(
                    mem::replace(&mut self.buffer, Buffer::new(inflated)).into_bytes(),
                );
                self.finish(is_text)
            }
            Inflated::Measured(len) => {
                self.stage = Stage::Measured { len, is_text };
                Ok(())
            }
        }
    }

    fn finish(&mut self, is_text: bool) -> Result<(), Error> {
        let buffer = mem::take(&mut self.buffer);
        self.stage = Stage::Gathering;
        let content = if is_text {
            Content::Text(buffer.into_text().ok_or(Error::InvalidData)?)
        } else {
            Content::Binary(buffer.into_bytes())
        };
        let memory = self.memory.hand_over(content.capacity());
        self.next = Some(Message::new(content, memory));
        Ok(())
    }

    /// Lets go of a message that is not whole, and of its memory.
    pub(super) fn discard_partial(&mut self) {
        self.buffer = Buffer::default();
        self.stage = Stage::Gathering;
        self.memory.release();
    }

    /// The length of the whole message, if there is one.
    pub(super) fn message_len(&self) -> Option<usize> {
        self.next.as_ref().map(|message| message.bytes().len())
    }

    /// Whether a large message is arriving, or has not been received.
    pub(super) fn is_on_budget(&self) -> bool {
        self.memory.is_held()
    }

    /// Whether a message on the budget has grown enough since this last said so, or is whole.
    pub(super) fn has_advanced(&mut self) -> bool {
        self.memory.has_advanced(self.buffer.bytes().len())
    }
}
