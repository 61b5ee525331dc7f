//! A buffer that is filled at the back and consumed from the front.

use std::mem;

/// Bytes that wait to be taken. Unlike a `VecDeque`'s, they are always one slice.
#[derive(Debug, Default)]
pub struct ByteQueue {
    bytes: Vec<u8>,
    consumed: usize,
}

impl ByteQueue {
    /// The bytes that have not been consumed.
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    /// Like [`Self::unread`], for work in place.
    pub fn unread_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.consumed..]
    }

    /// Whether all has been consumed.
    pub fn is_empty(&self) -> bool {
        self.consumed == self.bytes.len()
    }

    /// Drops `len` bytes from the front, or all if there are fewer.
    pub fn consume(&mut self, len: usize) {
        self.consumed += len.min(self.bytes.len() - self.consumed);
    }

    /// Consumes all, and lends it.
    pub fn take_unread(&mut self) -> &[u8] {
        let start = mem::replace(&mut self.consumed, self.bytes.len());
        &self.bytes[start..]
    }

    /// The buffer, to append to. Consumed bytes may still be at its front, unless the queue is empty.
    pub fn back(&mut self) -> &mut Vec<u8> {
        if self.is_empty() {
            self.bytes.clear();
            self.consumed = 0;
        }
        &mut self.bytes
    }

    /// The buffer, with only the unread bytes in it.
    pub fn compact(&mut self) -> &mut Vec<u8> {
        self.bytes.drain(..mem::take(&mut self.consumed));
        &mut self.bytes
    }
}

impl From<Vec<u8>> for ByteQueue {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, consumed: 0 }
    }
}
