//! Putting a message together from its parts. Room for a large one is reserved before it is taken.

use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::deflate::{self, Inflated};
use super::memory::Memory;
use super::settings::Values;
use super::{Error, Message};
use crate::budget::Budget;
use crate::spare_buffers::sized;
use crate::wire::websocket::{Forecast, Part};

pub(super) struct Assembler {
    /// Has no capacity between messages.
    bytes: Vec<u8>,
    stage: Stage,
    memory: Memory,
}

#[derive(Clone, Copy)]
enum Stage {
    /// So much of a text is known to be UTF-8.
    Gathering { checked: usize },
    /// All of a compressed message is here, and it waits for the room to inflate to `len` bytes.
    Measured { len: usize, is_text: bool },
}

const START: Stage = Stage::Gathering { checked: 0 };

impl Assembler {
    pub(super) fn new(budget: Option<Arc<Budget>>) -> Self {
        Self { bytes: Vec::new(), stage: START, memory: Memory::new(budget) }
    }

    /// Ready once there is room for the `next` part of a message that has begun.
    pub(super) fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        next: Forecast,
        is_asked: bool,
        settings: &Values,
    ) -> Poll<Result<(), Error>> {
        let max = next.total.unwrap_or(settings.max_message_size);
        let Some(size) = sized::next_size(&self.bytes, next.part, max) else {
            return Poll::Ready(Ok(()));
        };
        // A guess of two more doublings lets a few finish, where all would stop halfway.
        let expected = next.total.unwrap_or(size.saturating_mul(4).min(max));
        ready!(self.memory.poll_cover(cx, (size, expected), is_asked, settings.memory_timeout))?;
        sized::grow(&mut self.bytes, size);
        Poll::Ready(Ok(()))
    }

    /// Adds `part`, which is small or has been given [room](Self::poll_room). Returns the message if
    /// that is whole, unless it [has yet to be inflated](Self::is_inflating). [Release](Self::release)
    /// it then.
    #[inline]
    pub(super) fn push(
        &mut self,
        part: &Part<'_>,
        settings: &Values,
    ) -> Result<Option<Message>, Error> {
        if self.bytes.capacity() == 0 && !part.bytes.is_empty() {
            self.bytes = sized::take(part.bytes.len());
        }
        self.bytes.extend_from_slice(part.bytes);
        match (part.is_last, part.is_compressed) {
            (false, _) => self.check_unfinished(part).map(|()| None),
            (true, false) => self.finish(part.is_text).map(Some),
            (true, true) => {
                self.inflate(self.bytes.len().saturating_mul(2), part.is_text, settings)
            }
        }
    }

    #[inline]
    pub(super) fn is_inflating(&self) -> bool {
        matches!(self.stage, Stage::Measured { .. })
    }

    /// Waits for the room to inflate a message, and then goes on like [`Self::push`].
    #[cold]
    pub(super) fn poll_inflate(
        &mut self,
        cx: &mut Context<'_>,
        is_asked: bool,
        settings: &Values,
    ) -> Poll<Result<Option<Message>, Error>> {
        let Stage::Measured { len, is_text } = self.stage else { return Poll::Ready(Ok(None)) };
        // With a byte to spare, the decoder can tell that it has come to the end.
        let both = self.bytes.capacity() + sized::size_for(len + 1);
        ready!(self.memory.poll_cover(cx, (both, both), is_asked, settings.memory_timeout))?;
        Poll::Ready(self.inflate(len + 1, is_text, settings))
    }

    fn inflate(
        &mut self,
        guess: usize,
        is_text: bool,
        settings: &Values,
    ) -> Result<Option<Message>, Error> {
        let held = crate::budget::large_capacity(&self.bytes);
        let may_take = |size| self.memory.try_cover(held + size, settings.memory_timeout);
        match deflate::inflate(&self.bytes, guess, settings.max_message_size, may_take)? {
            Inflated::Whole(inflated) => {
                sized::give_back(mem::replace(&mut self.bytes, inflated));
                self.finish(is_text).map(Some)
            }
            Inflated::Measured(len) => {
                self.stage = Stage::Measured { len, is_text };
                Ok(None)
            }
        }
    }

    #[inline]
    fn finish(&mut self, is_text: bool) -> Result<Message, Error> {
        let mut bytes = mem::take(&mut self.bytes);
        sized::trim(&mut bytes);
        self.stage = START;
        let memory = self.memory.hand_over(bytes.capacity());
        Message::new(bytes, is_text, memory).ok_or(Error::InvalidData)
    }

    /// Lets go of the last message, whole or not.
    #[inline]
    pub(super) fn release(&mut self) {
        self.bytes = Vec::new();
        self.stage = START;
        self.memory.release();
    }

    #[inline]
    pub(super) fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Whether a message on the budget has grown enough since this last said so, or is whole.
    #[inline]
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
