//! Trying a large head where it can harm no other call.
//!
//! A server that names no limit on heads still has one, and nginx ends the whole connection at it. So
//! a head that is larger than any that the server has taken has a connection to itself, until the
//! server has answered it or a ping behind it.

use http::StatusCode;

use crate::wire::http2::hpack::string_len;
use crate::wire::http2::{ErrorCode, StreamKey};

/// What each field adds to the size of a list (RFC 9113 §6.5.2).
const FIELD_OVERHEAD: usize = 32;

/// The size of a head, in each way that servers limit it.
#[derive(Clone, Copy, Default)]
pub(in crate::client) struct HeadSize {
    /// All fields, as `SETTINGS_MAX_HEADER_LIST_SIZE` counts them.
    pub(super) list: usize,
    /// The longest name or value, as it is and as it is sent.
    field: usize,
    encoded_field: usize,
}

impl HeadSize {
    /// The most that any server is trusted to take.
    pub(super) fn ordinary(field: usize) -> Self {
        Self { list: field.saturating_mul(2), field, encoded_field: field }
    }

    /// A quick upper bound on the size in any respect, of a head that is `text` in HTTP/1.1.
    #[inline]
    pub(super) fn at_most(text: &[u8]) -> usize {
        // The request line becomes three fields, whose names it does not have.
        text.len() + FIELD_OVERHEAD * (memchr::memchr_iter(b'\n', text).count() + 3)
    }

    pub(super) fn add(&mut self, name: &[u8], value: &[u8]) {
        self.list += name.len() + value.len() + FIELD_OVERHEAD;
        self.field = self.field.max(name.len()).max(value.len());
        self.encoded_field = self.encoded_field.max(name.len()).max(string_len(value));
    }

    pub(super) fn max(self, other: Self) -> Self {
        Self {
            list: self.list.max(other.list),
            field: self.field.max(other.field),
            encoded_field: self.encoded_field.max(other.encoded_field),
        }
    }

    pub(super) fn is_within(self, limit: Self) -> bool {
        self.list <= limit.list
            && self.field <= limit.field
            && self.encoded_field <= limit.encoded_field
    }
}

/// The head that a connection is kept for.
pub(super) struct Trial {
    pub(super) key: StreamKey,
    pub(super) size: HeadSize,
    /// Whether the server has turned it away. It may then have skipped the rest of it.
    pub(super) is_rejected: bool,
}

/// Whether a server may answer a head that is too large for it with `status`.
pub(super) fn is_rejecting_status(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 414 | 431)
}

/// The same for the `code` of a reset or a GOAWAY.
pub(super) fn is_rejecting_code(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::ENHANCE_YOUR_CALM
            | ErrorCode::COMPRESSION_ERROR
            | ErrorCode::FRAME_SIZE_ERROR
            | ErrorCode::PROTOCOL_ERROR
    )
}
