//! How a WebSocket ends: the codes of a close, and failures.

use std::{fmt, io};

use crate::wire::websocket::is_close_code;

/// Why a WebSocket is closed (RFC 6455 §7.4).
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct CloseCode(pub(super) u16);

impl CloseCode {
    /// 1000: its purpose is fulfilled.
    pub const NORMAL: Self = Self(1000);
    /// 1001: the server shuts down, or the browser leaves the page.
    pub const GOING_AWAY: Self = Self(1001);
    /// 1002: the peer broke the protocol.
    pub const PROTOCOL_ERROR: Self = Self(1002);
    /// 1003: this kind of message is not accepted.
    pub const UNSUPPORTED_DATA: Self = Self(1003);
    /// 1005: the close frame has no code. Closing with this sends such a frame.
    pub const NO_CODE: Self = Self(1005);
    /// 1007: a message is not what its type says.
    pub const INVALID_DATA: Self = Self(1007);
    /// 1008: a message breaks the application's rules.
    pub const POLICY_VIOLATION: Self = Self(1008);
    /// 1009: a message is too large.
    pub const TOO_LARGE: Self = Self(1009);
    /// 1011: this side has failed.
    pub const INTERNAL_ERROR: Self = Self(1011);
    /// 1013: connect again later.
    pub const TRY_AGAIN_LATER: Self = Self(1013);

    /// The code `number`, if that may be sent. An application's own are from 4000 to 4999.
    pub fn new(number: u16) -> Option<Self> {
        is_close_code(number).then_some(Self(number))
    }

    /// Its number.
    pub fn as_u16(self) -> u16 {
        self.0
    }
}

impl fmt::Display for CloseCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Why a WebSocket cannot be used any more. Each of its calls fails from then on.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Error {
    /// One side has begun to close, so no message can be sent.
    Closed,
    /// The connection ended without a close frame.
    Disconnected(io::ErrorKind),
    /// The peer broke the protocol in this way. It is told 1002.
    Protocol(&'static str),
    /// A text is not UTF-8, or a message does not inflate. The peer is told 1007.
    InvalidData,
    /// A message has over `limit` bytes, as sent or once inflated. The peer is told 1009.
    #[non_exhaustive]
    TooLarge {
        /// The [`max_message_size`](super::Settings::max_message_size).
        limit: usize,
    },
    /// The server's [memory budget](crate::Server::memory_budget) had no room for a large message within
    /// the [`memory_timeout`](super::Settings::memory_timeout), or for the rest of a send that was
    /// dropped. The peer is told 1013.
    MemoryBudgetFull,
    /// The peer has fallen too far behind a [`Broadcast`](crate::push::Broadcast). It is told 1013.
    Lagged,
    /// A server's function has left a large message unreceived for its
    /// [`function_timeout`](super::Settings::function_timeout). The peer is told 1013.
    Unreceived,
    /// The peer has not answered a ping or a close in time, or has stopped reading.
    Timeout,
}

impl Error {
    /// What the peer is told, if it can be.
    pub(super) fn close_code(self) -> Option<CloseCode> {
        match self {
            Self::Protocol(_) => Some(CloseCode::PROTOCOL_ERROR),
            Self::InvalidData => Some(CloseCode::INVALID_DATA),
            Self::TooLarge { .. } => Some(CloseCode::TOO_LARGE),
            Self::MemoryBudgetFull | Self::Lagged | Self::Unreceived => {
                Some(CloseCode::TRY_AGAIN_LATER)
            }
            Self::Closed | Self::Disconnected(_) | Self::Timeout => None,
        }
    }

    pub(super) fn from_io(error: io::Error) -> Self {
        Self::Disconnected(error.kind())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed => f.write_str("the WebSocket is closed"),
            Self::Disconnected(kind) => write!(f, "the WebSocket ended without a close: {kind}"),
            Self::Protocol(cause) => write!(f, "the peer broke the WebSocket protocol: {cause}"),
            Self::InvalidData => f.write_str("a text is not UTF-8, or a message does not inflate"),
            Self::TooLarge { limit } => {
                write!(f, "a message exceeds {limit} bytes; raise `max_message_size` to accept it")
            }
            Self::MemoryBudgetFull => f.write_str("the memory budget has no room for a message"),
            Self::Lagged => f.write_str("the peer has fallen too far behind a broadcast"),
            Self::Unreceived => {
                f.write_str("a large message was not received within `function_timeout`")
            }
            Self::Timeout => f.write_str("the peer has stopped answering or reading"),
        }
    }
}

impl std::error::Error for Error {}
