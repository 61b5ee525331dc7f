//! Telling a gRPC call that is rightly quiet from an upload that has stalled.

use std::time::Duration;

use crate::{RequestCtx, Version};

/// Each message starts with a flag and four bytes of length.
const PREFIX_LEN: u8 = 5;

/// Follows the messages of a call. Its caller may pause between two, but not within one.
pub(super) struct Pauses {
    place: Place,
    within: Duration,
    between: Duration,
}

#[derive(Clone, Copy)]
enum Place {
    Prefix { seen: u8, len: u32 },
    Message { left: u32 },
}

const BETWEEN: Place = Place::Prefix { seen: 0, len: 0 };

impl Pauses {
    /// `None` unless the request in `ctx` is a gRPC call.
    pub(super) fn of(ctx: &RequestCtx, quiet_timeout: Duration) -> Option<Self> {
        (ctx.request.version() == Version::HTTP_2 && ctx.request.is_grpc()).then(|| {
            let within = ctx.read_timeout();
            Self { place: BETWEEN, within, between: quiet_timeout.max(within) }
        })
    }

    /// How long the next bytes may take.
    pub(super) fn read_timeout(&self) -> Duration {
        if let Place::Prefix { seen: 0, .. } = self.place { self.between } else { self.within }
    }

    pub(super) fn advance(&mut self, mut bytes: &[u8]) {
        while let Some(&byte) = bytes.first() {
            let (taken, place) = match self.place {
                // The flag is shifted out by the four bytes that follow it.
                Place::Prefix { seen, len } => {
                    (1, Place::Prefix { seen: seen + 1, len: (len << 8) | u32::from(byte) })
                }
                Place::Message { left } => {
                    let taken = bytes.len().min(left as usize);
                    (taken, Place::Message { left: left - taken as u32 })
                }
            };
            bytes = &bytes[taken..];
            self.place = match place {
                Place::Prefix { seen: PREFIX_LEN, len: 0 } | Place::Message { left: 0 } => BETWEEN,
                Place::Prefix { seen: PREFIX_LEN, len } => Place::Message { left: len },
                unfinished => unfinished,
            };
        }
    }
}
