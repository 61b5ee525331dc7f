//! Putting a message together from its parts.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Error, Message, buffers, deflate};
use crate::budget::{Budget, OptionalReservation, SMALL};
use crate::wire::websocket::Part;

/// How much a message on the budget has to grow for that to count.
const MIN_PROGRESS: usize = 4096;

pub(super) struct Assembler {
    /// Has no capacity between messages.
    bytes: Vec<u8>,
    /// How much of a text is known to be UTF-8.
    checked: usize,
    /// A server's, which pays for a large message until that has been received.
    budget: Option<Arc<Budget>>,
    reserved: Option<Box<Reserved>>,
}

/// A large message's share of the budget.
struct Reserved {
    _memory: OptionalReservation,
    /// The message's length when it last [advanced](Assembler::has_advanced), and when that was.
    mark: usize,
    advanced_at: Instant,
}

impl Assembler {
    pub(super) fn new(budget: Option<Arc<Budget>>) -> Self {
        Self { bytes: Vec::new(), checked: 0, budget, reserved: None }
    }

    /// Adds `part`, and returns the message if that was its last. [Release](Self::release) it then.
    #[inline]
    pub(super) fn push(&mut self, part: &Part<'_>, limit: usize) -> Result<Option<Message>, Error> {
        let room = self.bytes.capacity();
        buffers::reserve(&mut self.bytes, part.bytes.len(), limit);
        self.bytes.extend_from_slice(part.bytes);
        if part.is_last && part.is_compressed {
            let inflated = deflate::inflate(&self.bytes, limit)?;
            buffers::give_back(mem::replace(&mut self.bytes, inflated));
        }
        if self.bytes.capacity() > room.max(SMALL) {
            self.reserve()?;
        }
        if !part.is_last {
            return self.check_unfinished(part).map(|()| None);
        }
        Message::new(mem::take(&mut self.bytes), part.is_text).ok_or(Error::InvalidData).map(Some)
    }

    /// Lets go of the last message, whole or not.
    #[inline]
    pub(super) fn release(&mut self) {
        (self.bytes, self.checked, self.reserved) = (Vec::new(), 0, None);
    }

    #[inline]
    pub(super) fn holds_budget(&self) -> bool {
        self.reserved.is_some()
    }

    /// Whether a message on the budget has grown enough since this last said so, or is whole.
    #[inline]
    pub(super) fn has_advanced(&mut self) -> bool {
        let Some(reserved) = &mut self.reserved else { return false };
        let has_advanced = self.bytes.len().abs_diff(reserved.mark) >= MIN_PROGRESS;
        if has_advanced {
            reserved.mark = self.bytes.len();
            reserved.advanced_at = Instant::now();
        }
        has_advanced
    }

    /// Whether a message has been on the budget for `timeout` since it last advanced.
    pub(super) fn has_rested_for(&self, timeout: Duration) -> bool {
        self.reserved.as_ref().is_some_and(|it| it.advanced_at.elapsed() >= timeout)
    }

    #[cold]
    fn reserve(&mut self) -> Result<(), Error> {
        if let Some(budget) = &self.budget {
            self.reserved = None;
            let reserved =
                budget.try_reserve(self.bytes.capacity() as u64).ok_or(Error::MemoryBudgetFull)?;
            self.reserved = Some(Box::new(Reserved {
                _memory: reserved,
                mark: 0,
                advanced_at: Instant::now(),
            }));
        }
        Ok(())
    }

    fn check_unfinished(&mut self, part: &Part<'_>) -> Result<(), Error> {
        if part.is_text && !part.is_compressed {
            self.checked += match str::from_utf8(&self.bytes[self.checked..]) {
                Ok(text) => text.len(),
                // A character may span two parts.
                Err(cut) if cut.error_len().is_none() => cut.valid_up_to(),
                Err(_) => return Err(Error::InvalidData),
            };
        }
        Ok(())
    }
}
