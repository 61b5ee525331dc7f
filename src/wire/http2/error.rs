//! Error codes, and why a stream or a connection has ended (RFC 9113 §5.4, §7).

use std::fmt;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ErrorCode(pub u32);

impl ErrorCode {
    pub const NO_ERROR: Self = Self(0);
    pub const PROTOCOL_ERROR: Self = Self(1);
    pub const INTERNAL_ERROR: Self = Self(2);
    pub const FLOW_CONTROL_ERROR: Self = Self(3);
    pub const STREAM_CLOSED: Self = Self(5);
    pub const FRAME_SIZE_ERROR: Self = Self(6);
    pub const REFUSED_STREAM: Self = Self(7);
    pub const CANCEL: Self = Self(8);
    pub const COMPRESSION_ERROR: Self = Self(9);
    pub const ENHANCE_YOUR_CALM: Self = Self(11);
    pub const HTTP_1_1_REQUIRED: Self = Self(13);

    pub const fn because(self, cause: &'static str) -> Fault {
        Fault { code: self, cause }
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: [&str; 14] = [
            "NO_ERROR",
            "PROTOCOL_ERROR",
            "INTERNAL_ERROR",
            "FLOW_CONTROL_ERROR",
            "SETTINGS_TIMEOUT",
            "STREAM_CLOSED",
            "FRAME_SIZE_ERROR",
            "REFUSED_STREAM",
            "CANCEL",
            "COMPRESSION_ERROR",
            "CONNECT_ERROR",
            "ENHANCE_YOUR_CALM",
            "INADEQUATE_SECURITY",
            "HTTP_1_1_REQUIRED",
        ];
        match NAMES.get(self.0 as usize) {
            Some(name) => f.write_str(name),
            None => write!(f, "error code {}", self.0),
        }
    }
}

/// What the peer has done wrong, and the code that tells it so. The cause never quotes the peer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Fault {
    pub code: ErrorCode,
    pub cause: &'static str,
}

/// A fault with the code that most have.
pub(super) const fn violation(cause: &'static str) -> Fault {
    ErrorCode::PROTOCOL_ERROR.because(cause)
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (HTTP/2 {})", self.cause, self.code)
    }
}

impl std::error::Error for Fault {}

/// Why nothing more passes on a stream.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Reset {
    ByPeer(ErrorCode),
    /// The server has not acted on it, and never will (§8.7). It has said so with this code, if it
    /// had to be told.
    Unprocessed(Option<ErrorCode>),
    /// The peer broke a rule, on this stream or on the connection.
    Fault(Fault),
    /// This side gave it up.
    Cancelled,
    /// The connection is gone, after a GOAWAY with this code if there was one.
    Disconnected(Option<ErrorCode>),
}

impl Reset {
    /// The code that the peer has given.
    pub fn code(self) -> Option<ErrorCode> {
        match self {
            Self::ByPeer(code) => Some(code),
            Self::Unprocessed(code) | Self::Disconnected(code) => code,
            Self::Fault(_) | Self::Cancelled => None,
        }
    }
}

impl fmt::Display for Reset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ByPeer(code) => write!(f, "the peer reset the stream (HTTP/2 {code})"),
            Self::Unprocessed(None) => f.write_str("the connection did not take the stream"),
            Self::Unprocessed(Some(code)) => {
                write!(f, "the server did not take the stream (HTTP/2 {code})")
            }
            Self::Fault(fault) => fault.fmt(f),
            Self::Cancelled => f.write_str("the stream was given up before its message was whole"),
            Self::Disconnected(None) => f.write_str("the connection ended under the stream"),
            Self::Disconnected(Some(code)) => {
                write!(f, "the peer closed the connection (HTTP/2 {code})")
            }
        }
    }
}

impl std::error::Error for Reset {}
