//! [`Unsent`]: the end of a large message, for which its peer is not ready yet.

use std::sync::{Arc, Weak};

use super::broadcast::{Lagged, SharedMessage};
use crate::budget::{Budget, Reservation};
use crate::sync::lock;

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
    /// Without a claim, it lasts only as long as the backlog or another subscriber keeps it.
    Shared {
        message: Weak<SharedMessage>,
        encoding: Encoding,
        _claim: Option<Arc<Claim>>,
    },
}

/// Keeps a message even if it leaves the backlog. The subscribers that are in the middle of it
/// share one, so the budget pays once.
pub(super) struct Claim {
    _message: Arc<SharedMessage>,
    size: usize,
    _memory: Reservation,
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
        let claim = Claim::share(message, budget);
        let source = Source::Shared { message: Arc::downgrade(message), encoding, _claim: claim };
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

impl Claim {
    /// The claim on `message`, unless there is none and memory is short.
    fn share(message: &Arc<SharedMessage>, budget: Option<&Arc<Budget>>) -> Option<Arc<Self>> {
        let mut current = lock(message.claim());
        // It grows with each encoding that a subscriber needs.
        let size = message.size();
        if let Some(claim) = current.upgrade().filter(|claim| claim.size >= size) {
            return Some(claim);
        }
        let memory = match budget {
            Some(budget) => Reservation::optional(budget, size as u64)?,
            None => Reservation::default(),
        };
        let claim = Arc::new(Self { _message: Arc::clone(message), size, _memory: memory });
        *current = Arc::downgrade(&claim);
        Some(claim)
    }
}
