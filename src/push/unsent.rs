//! [`Unsent`]: the end of a large message, for which its peer is not ready yet.

use std::sync::{Arc, Weak};

use super::broadcast::Lagged;
use super::message::{Retained, SharedMessage};
use crate::budget::{Budget, Reservation};

/// One of a broadcast message's encodings.
type Encoding = fn(&SharedMessage) -> &[u8];

pub(crate) struct Unsent {
    source: Source,
    /// How many bytes at the end of the source have not been taken.
    left: usize,
}

enum Source {
    Own {
        bytes: Vec<u8>,
        _memory: Reservation,
    },
    /// Unless it is retained, it lasts only as long as the backlog or another subscriber keeps it.
    Shared {
        message: Weak<SharedMessage>,
        encoding: Encoding,
        _retained: Option<Arc<Retained>>,
    },
}

impl Unsent {
    /// The last `left` of `bytes`, which `memory` covers.
    pub(crate) fn own(mut bytes: Vec<u8>, left: usize, mut memory: Reservation) -> Self {
        bytes.shrink_to_fit();
        memory.set(bytes.capacity() as u64);
        Self { source: Source::Own { bytes, _memory: memory }, left }
    }

    /// The last `left` bytes of `message` in an `encoding`.
    pub(crate) fn shared(
        message: &Arc<SharedMessage>,
        encoding: Encoding,
        left: usize,
        budget: Option<&Arc<Budget>>,
    ) -> Self {
        let source = Source::Shared {
            message: Arc::downgrade(message),
            encoding,
            _retained: message.retain(budget),
        };
        Self { source, left }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.left == 0
    }

    /// Lets `take` cut bytes off the front.
    pub(crate) fn advance<T>(&mut self, take: impl FnOnce(&mut &[u8]) -> T) -> Result<T, Lagged> {
        let shared;
        let whole = match &self.source {
            Source::Own { bytes, .. } => bytes,
            Source::Shared { message, encoding, .. } => {
                shared = message.upgrade().ok_or(Lagged)?;
                encoding(&shared)
            }
        };
        let mut rest = &whole[whole.len() - self.left..];
        let output = take(&mut rest);
        self.left = rest.len();
        Ok(output)
    }
}
