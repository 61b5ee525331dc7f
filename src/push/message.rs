//! [`SharedMessage`]: one message of a broadcast, which all its subscribers send from the same bytes.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::event::Event;
use super::payload::Payload;
use crate::budget::{Budget, Reservation};
use crate::sync::lock;

/// A message, with each encoding that a subscriber has needed so far.
pub(crate) struct SharedMessage {
    content: Content,
    /// Where a subscriber stands that has taken it.
    position: Position,
    event: OnceLock<Box<[u8]>>,
    #[cfg(feature = "websocket")]
    compressed: OnceLock<Option<Box<[u8]>>>,
    retained: Mutex<Weak<Retained>>,
}

pub(super) enum Content {
    Text { name: Option<Box<str>>, text: Box<str> },
    Binary(Box<[u8]>),
}

impl SharedMessage {
    pub(super) fn new(content: Content, position: Position) -> Self {
        Self {
            content,
            position,
            event: OnceLock::new(),
            #[cfg(feature = "websocket")]
            compressed: OnceLock::new(),
            retained: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn payload(&self) -> Payload<'_> {
        match &self.content {
            Content::Text { text, .. } => Payload::Text(text),
            Content::Binary(bytes) => Payload::Binary(bytes),
        }
    }

    pub(crate) fn position(&self) -> Position {
        self.position
    }

    /// The bytes in it and in the encodings that have been made.
    fn size(&self) -> usize {
        let size = self.payload().bytes().len() + self.event.get().map_or(0, |it| it.len());
        #[cfg(feature = "websocket")]
        let size = size + self.compressed.get().and_then(Option::as_ref).map_or(0, |it| it.len());
        size
    }

    /// Keeps it beyond the backlog, unless nobody does so yet and memory is short.
    pub(super) fn retain(self: &Arc<Self>, budget: Option<&Arc<Budget>>) -> Option<Arc<Retained>> {
        let mut current = lock(&self.retained);
        // It grows with each encoding that a subscriber needs.
        let size = self.size();
        if let Some(retained) = current.upgrade().filter(|retained| retained.size >= size) {
            return Some(retained);
        }
        let memory = match budget {
            Some(budget) => Reservation::optional(budget, size as u64)?,
            None => Reservation::default(),
        };
        let retained = Arc::new(Retained { _message: Arc::clone(self), size, _memory: memory });
        *current = Arc::downgrade(&retained);
        Some(retained)
    }

    /// The message as an event without an id.
    fn to_event(&self) -> Event<'_> {
        match &self.content {
            Content::Text { name: None, text } => Event::new(&**text),
            Content::Text { name: Some(name), text } => Event::new(&**text).name(&**name),
            Content::Binary(bytes) => Event::new(BASE64_STANDARD.encode(bytes)).name("binary"),
        }
    }

    /// That event as it is sent, with its position as the id.
    pub(crate) fn encoded_event(&self) -> &[u8] {
        self.event.get_or_init(|| {
            let mut out = Vec::new();
            self.to_event().id(self.position.to_string()).encode(&mut out);
            out.into()
        })
    }

    /// The lines of the [encoded event](Self::encoded_event) that come before its id, and behind it.
    pub(super) fn around_id(&self) -> (&[u8], &[u8]) {
        let event = self.encoded_event();
        let next_line =
            |at: usize| memchr::memchr(b'\n', &event[at..]).map_or(at, |len| at + len + 1);
        let start = if event.starts_with(b"id:") { 0 } else { next_line(0) };
        (&event[..start], &event[next_line(start)..])
    }

    /// What `compress` made of it, the first time that this was asked.
    #[cfg(feature = "websocket")]
    pub(crate) fn compressed(&self, compress: fn(&[u8]) -> Option<Vec<u8>>) -> Option<&[u8]> {
        self.compressed.get_or_init(|| compress(self.payload().bytes()).map(Into::into)).as_deref()
    }
}

/// Keeps a message even if it leaves the backlog. The subscribers that are in the middle of it
/// share one, so the budget pays once.
pub(super) struct Retained {
    _message: Arc<SharedMessage>,
    size: usize,
    _memory: Reservation,
}

/// A channel, and the number of the message that a client needs next. Events have it as their id.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub(super) epoch: u64,
    pub(super) next: u64,
}

impl Position {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (epoch, next) = text.split_once('-')?;
        Some(Self { epoch: u64::from_str_radix(epoch, 16).ok()?, next: next.parse().ok()? })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{}", self.epoch, self.next)
    }
}
