//! [`Message`]: one whole message that has been received.

use std::{fmt, mem};

use crate::budget::Reservation;
use crate::push::{AsPayload, Payload};
use crate::spare_buffers::sized;

/// A text or a binary message. Its buffer goes back to the thread's pool when it is dropped.
///
/// On a server's worker, one of over 64 KiB is on the [memory budget](crate::Server::memory_budget)
/// until then. A clone is not, so keep a clone if you keep it for long.
pub struct Message {
    content: Content,
    _memory: Option<Box<Reservation>>,
}

#[derive(Clone, Eq, PartialEq)]
pub(super) enum Content {
    Text(String),
    Binary(Vec<u8>),
}

impl Content {
    pub(super) fn capacity(&self) -> usize {
        match self {
            Self::Text(text) => text.capacity(),
            Self::Binary(bytes) => bytes.capacity(),
        }
    }
}

impl Message {
    pub(super) fn new(content: Content, memory: Option<Box<Reservation>>) -> Self {
        Self { content, _memory: memory }
    }

    /// The text, unless it is a binary message.
    #[inline]
    pub fn text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    /// The bytes, of either kind of message.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.as_payload().bytes()
    }
}

impl AsPayload for Message {
    #[inline]
    fn as_payload(&self) -> Payload<'_> {
        match &self.content {
            Content::Text(text) => Payload::Text(text),
            Content::Binary(bytes) => Payload::Binary(bytes),
        }
    }
}

impl Clone for Message {
    fn clone(&self) -> Self {
        Self { content: self.content.clone(), _memory: None }
    }
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        self.content == other.content
    }
}

impl Eq for Message {}

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        sized::give_back(match &mut self.content {
            Content::Text(text) => mem::take(text).into_bytes(),
            Content::Binary(bytes) => mem::take(bytes),
        });
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_payload().fmt(f)
    }
}
