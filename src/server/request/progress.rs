//! The words in which a request and its protocol speak of the response.

use std::io;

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

/// The error for a write that comes too late.
pub(crate) fn body_has_ended() -> io::Error {
    misuse("the response's body has ended or failed")
}

pub(crate) fn write_timed_out() -> io::Error {
    let cause = "the client stopped reading for longer than `write_timeout`";
    io::Error::new(io::ErrorKind::TimedOut, cause)
}
