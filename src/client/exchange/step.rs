//! The types that a call passes to an exchange of either protocol.

use std::fs::File;
use std::io;
use std::task::{Context, Poll};

use crate::client::Error;
use crate::message::Headers;
use crate::transport::{Activity, Timer};

/// Polled while a read or a write is pending, and ready once it has taken too long.
pub(in crate::client) trait Timeout:
    FnOnce(&mut Context<'_>, Activity<'_>, &mut Timer) -> Poll<()>
{
}

impl<F: FnOnce(&mut Context<'_>, Activity<'_>, &mut Timer) -> Poll<()>> Timeout for F {}

/// What becomes of the response's body.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(in crate::client) enum BodyMode {
    /// It is read into the response.
    Buffered,
    /// It stays on the connection.
    Streamed,
}

/// One step of writing a request's body.
#[derive(Clone, Copy)]
pub(in crate::client) enum Step<'a> {
    /// Takes the front of these.
    Bytes(&'a [u8]),
    /// Sends some of a file, from an offset and up to a length. It may be `Unsupported`.
    File(&'a File, u64, u64),
    /// Ends the body, with these trailers.
    End(&'a Headers),
    Flush,
    /// Flushes and stays pending, so that the timeout covers a source that has nothing to give.
    Idle,
}

/// The bytes that a step took. The inner error is about the body, and the outer ends the upload.
pub(in crate::client) type Written = Result<io::Result<usize>, Error>;
