//! Writing a body to a connection, whatever its framing.

use std::fs::File;
use std::io;
use std::task::{Context, Poll, ready};

use super::{BufferedIo, Pipe};
use crate::message::{Headers, check_trailers, sent_trailers};
use crate::wire::{Framing, encode};

/// The most that one write takes on.
const WRITE_SLICE: usize = 256 * 1024;
/// The most that a write without chunks copies if the socket does not accept it, so that a peer which
/// has stopped reading holds little. A chunk whose size has been sent has to be taken whole.
const MAX_COPY: usize = 64 * 1024;

/// How the rest of one message's body is to be framed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Outgoing {
    Sized {
        left: u64,
    },
    Chunked,
    UntilClose,
    /// The message has no body on the wire, as in an answer to HEAD.
    Discard,
}

impl Outgoing {
    pub(crate) fn new(framing: Framing) -> Self {
        match framing {
            Framing::None => Self::Discard,
            Framing::Length(left) => Self::Sized { left },
            Framing::Chunked => Self::Chunked,
            Framing::UntilClose => Self::UntilClose,
        }
    }

    /// Takes the front of `bytes` and says how much. Waits only while the connection is congested.
    ///
    /// Whatever is taken is queued whole, so a dropped write never leaves half a chunk.
    pub(crate) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if io.is_congested() {
            ready!(io.poll_flush(cx))?;
        }
        Poll::Ready(self.write(cx, io, bytes))
    }

    /// Like [`Self::poll_write`], for a caller that has dealt with congestion.
    pub(crate) fn write(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        bytes: &[u8],
    ) -> io::Result<usize> {
        self.admit(bytes.len() as u64)?;
        if bytes.is_empty() || *self == Self::Discard {
            return Ok(bytes.len());
        }
        let bytes = &bytes[..bytes.len().min(WRITE_SLICE)];
        if let Self::Chunked = self {
            encode::chunk_size(&mut io.output, bytes.len());
            io.push(cx, bytes, WRITE_SLICE)?;
            io.output.extend_from_slice(encode::CRLF);
            return Ok(bytes.len());
        }
        let taken = io.push(cx, bytes, MAX_COPY)?;
        Ok(self.count(taken))
    }

    /// Copies all of `bytes` into the output, however much is waiting there.
    pub(crate) fn queue(&mut self, io: &mut BufferedIo, bytes: &[u8]) -> io::Result<()> {
        self.admit(bytes.len() as u64)?;
        match self {
            Self::Chunked if !bytes.is_empty() => {
                encode::chunk_size(&mut io.output, bytes.len());
                io.output.extend_from_slice(bytes);
                io.output.extend_from_slice(encode::CRLF);
            }
            Self::Discard => {}
            _ => io.output.extend_from_slice(bytes),
        }
        self.count(bytes.len());
        Ok(())
    }

    /// See [`BufferedIo::poll_send_file`].
    pub(crate) fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        file: &File,
        offset: u64,
        len: u64,
    ) -> Poll<io::Result<usize>> {
        self.admit(len)?;
        if let Self::Chunked | Self::Discard = self {
            return Poll::Ready(Err(io::ErrorKind::Unsupported.into()));
        }
        io.poll_send_file(cx, file, offset, len).map_ok(|sent| self.count(sent))
    }

    /// Takes all that is in `pipe`, for a body of declared length. See [`BufferedIo::push_pipe`].
    pub(crate) fn write_pipe(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        pipe: &mut Pipe,
    ) -> io::Result<()> {
        self.admit(pipe.len() as u64)?;
        self.count(pipe.len());
        io.push_pipe(cx, pipe)
    }

    /// Queues the end of the body. Fails if it is shorter than was declared.
    pub(crate) fn finish(self, io: &mut BufferedIo, trailers: &Headers) -> io::Result<()> {
        self.check_end()?;
        if self == Self::Chunked {
            check_trailers(trailers).map_err(misuse)?;
            io.output.extend_from_slice(encode::LAST_CHUNK);
            for (name, value) in sent_trailers(trailers) {
                encode::field(&mut io.output, name.as_bytes(), value);
            }
            io.output.extend_from_slice(encode::CRLF);
        }
        Ok(())
    }

    /// Fails if the body is shorter than was declared.
    pub(crate) fn check_end(self) -> io::Result<()> {
        match self {
            Self::Sized { left: left @ 1.. } => {
                Err(misuse(format!("the body ended {left} bytes short of its declared length")))
            }
            _ => Ok(()),
        }
    }

    /// Fails if `len` more bytes would make the body longer than was declared.
    pub(crate) fn admit(self, len: u64) -> io::Result<()> {
        match self {
            Self::Sized { left } if len > left => {
                Err(misuse("the body is longer than its declared length"))
            }
            _ => Ok(()),
        }
    }

    /// Notes that `sent` bytes have been taken, and returns that number.
    pub(crate) fn count(&mut self, sent: usize) -> usize {
        if let Self::Sized { left } = self {
            *left -= sent as u64;
        }
        sent
    }
}

/// An error that is the caller's doing, not the peer's or the network's.
#[cold]
pub(crate) fn misuse(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause)
}
