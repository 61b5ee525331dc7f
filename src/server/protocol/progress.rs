//! The words in which a request and its protocol speak of the response.

use std::error::Error;
use std::{fmt, io};

use crate::transport::misuse;

/// How far the response has come.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum ResponseProgress {
    Unsent,
    /// The head has been sent, and a body follows.
    InBody,
    /// The head has been sent and is all of it, as in an answer to HEAD.
    Bodiless,
    Whole,
    Aborted,
}

/// What goes on after a head is sent.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Delivery {
    /// The handler has returned, and the response holds its body.
    Whole,
    /// The handler goes on, and may yet read the request's body.
    Streamed,
    /// The handler takes the connection over.
    BeforeUpgrade,
}

/// Why a write fails if the response can have no body. A handler that passes it on has succeeded.
#[derive(Debug)]
pub(crate) struct Declined {
    is_root: bool,
}

impl Declined {
    pub(crate) fn error() -> io::Error {
        io::Error::new(io::ErrorKind::BrokenPipe, Self { is_root: false })
    }
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the response is complete: it answers HEAD, or its status allows no body")
    }
}

impl Error for Declined {
    /// Wrappers such as `io::Error` and `anyhow` hide the type of what they wrap, but not of its source.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        (!self.is_root).then_some(&Self { is_root: true })
    }
}

/// The error for a write that comes too late.
pub(crate) fn body_has_ended() -> io::Error {
    misuse("the response's body has ended or failed")
}

pub(crate) fn write_timed_out() -> io::Error {
    let cause = "the client stopped reading for longer than `write_timeout`";
    io::Error::new(io::ErrorKind::TimedOut, cause)
}
