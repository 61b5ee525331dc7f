//! The receiving side of a connection: it puts a message together from its parts, and keeps it until
//! it is received. Room for a large one is reserved before it is taken.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::deflate::{self, Inflated};
use super::error::Error;
use super::memory::Memory;
use super::message::Message;
use super::settings::Values;
use crate::budget::{Budget, large_capacity};
use crate::spare_buffers::sized;
use crate::wire::websocket::{Forecast, Part};

pub(super) struct Inbox {
    /// The message that is arriving. It has no capacity between messages.
    bytes: Vec<u8>,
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
    /// So much of a text is known to be UTF-8.
    Gathering { checked: usize },
    /// All of a compressed message is here, and it waits for the room to inflate to `len` bytes.
    Measured { len: usize, is_text: bool },
}

const START: Stage = Stage::Gathering { checked: 0 };

/// For the receiver.
impl Inbox {
    pub(super) fn new(budget: Option<Arc<Budget>>) -> Self {
        let memory = Memory::new(budget);
        Self { bytes: Vec::new(), stage: START, next: None, demand: Demand::Idle, memory }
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
        let Some(size) = sized::next_size(&self.bytes, next.part, max) else {
            return Poll::Ready(Ok(()));
        };
        // A guess of two more doublings lets a few finish, where all would stop halfway.
        let expected = next.total.unwrap_or(size.saturating_mul(4).min(max));
        ready!(self.poll_memory(cx, size, expected, settings))?;
        sized::grow(&mut self.bytes, size);
        Poll::Ready(Ok(()))
    }

    /// Adds `part`, which is small or has been given [room](Self::poll_room). A last one makes the
    /// message whole, unless that [has yet to be inflated](Self::is_inflating).
    pub(super) fn push(&mut self, part: &Part<'_>, settings: &Values) -> Result<(), Error> {
        if self.bytes.capacity() == 0 && !part.bytes.is_empty() {
            self.bytes = sized::take(part.bytes.len());
        }
        self.bytes.extend_from_slice(part.bytes);
        match (part.is_last, part.is_compressed) {
            (false, _) => self.check_unfinished(part),
            (true, false) => self.finish(part.is_text),
            (true, true) => {
                self.inflate(self.bytes.len().saturating_mul(2), part.is_text, settings)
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
        let both = self.bytes.capacity() + sized::size_for(len + 1);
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
        let held = large_capacity(&self.bytes);
        let may_take = |size| self.memory.try_cover(held + size, settings.memory_timeout);
        match deflate::inflate(&self.bytes, guess, settings.max_message_size, may_take)? {
            Inflated::Whole(inflated) => {
                sized::give_back(mem::replace(&mut self.bytes, inflated));
                self.finish(is_text)
            }
            Inflated::Measured(len) => {
                self.stage = Stage::Measured { len, is_text };
                Ok(())
            }
        }
    }

    fn finish(&mut self, is_text: bool) -> Result<(), Error> {
        let mut bytes = mem::take(&mut self.bytes);
        sized::trim(&mut bytes);
        self.stage = START;
        let memory = self.memory.hand_over(bytes.capacity());
        self.next = Some(Message::new(bytes, is_text, memory).ok_or(Error::InvalidData)?);
        Ok(())
    }

    /// Lets go of a message that is not whole, and of its memory.
    pub(super) fn discard_partial(&mut self) {
        self.bytes = Vec::new();
        self.stage = START;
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
        self.memory.has_advanced(self.bytes.len())
    }

    fn check_unfinished(&mut self, part: &Part<'_>) -> Result<(), Error> {
        if let Stage::Gathering { checked } = &mut self.stage
            && part.is_text
            && !part.is_compressed
        {
            *checked += match str::from_utf8(&self.bytes[*checked..]) {
                Ok(text) => text.len(),
                // A character may span two parts.
                Err(cut) if cut.error_len().is_none() => cut.valid_up_to(),
                Err(_) => return Err(Error::InvalidData),
            };
        }
        Ok(())
    }
}
