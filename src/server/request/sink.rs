//! [`Sink`]: where a relayed body goes, which is to the client, or into memory for middleware.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use super::writer::BodyWriter;
use crate::budget::Reservation;
use crate::message::BodySink;
use crate::wire::misuse;
#[cfg(feature = "client")]
use crate::{client::Download, server::core::error::Result, transport::Pipe};

/// Where a [`BodySource`](super::BodySource) writes: to the client through the response's filters, or into memory
/// for middleware that [reads the body](super::RequestCtx::read_response_body).
pub struct Sink {
    target: Target,
    /// How many bytes the source has promised. The framing cannot be left to check that: it may be chunks,
    /// or have room for what middleware appends.
    len: Option<u64>,
    /// Includes a write that was refused as too long, so that a source cannot pass over that error.
    written: u64,
}

enum Target {
    Client(BodyWriter),
    Memory(Collector),
}

impl Sink {
    pub(super) fn to_client(writer: BodyWriter, len: Option<u64>) -> Self {
        Self { target: Target::Client(writer), len, written: 0 }
    }

    pub(super) fn to_memory(collector: Collector) -> Self {
        Self { target: Target::Memory(collector), len: None, written: 0 }
    }

    pub(super) fn into_collector(self) -> Collector {
        match self.target {
            Target::Memory(collector) => collector,
            // A source has no other sink to swap in, short of taking one from a second request.
            Target::Client(_) => panic!("a body source has replaced its sink"),
        }
    }

    /// Fails unless the source has written what it promised. Any number of bytes may follow.
    pub(super) fn end_source(&mut self) -> io::Result<()> {
        match self.len.take() {
            Some(len) if len != self.written => Err(wrong_length()),
            _ => Ok(()),
        }
    }

    /// Writes all of `bytes`. It waits while the client is behind, and fails as a [`BodyWriter`] does, or if the
    /// body would be longer than was declared.
    pub async fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let end = self.written + bytes.len() as u64;
        if self.len.is_some_and(|len| end > len) {
            self.written = end;
            return Err(wrong_length());
        }
        // Counted piece by piece, since the source may drop this future and go on.
        while !bytes.is_empty() {
            let taken = poll_fn(|cx| match &mut self.target {
                Target::Client(writer) => writer.poll_write(cx, bytes),
                Target::Memory(collector) => collector.poll_write(cx, bytes),
            })
            .await?;
            self.written += taken as u64;
            bytes = &bytes[taken..];
        }
        Ok(())
    }

    /// Waits until the client has taken what was written, as far as the operating system tells. Bytes leave by
    /// themselves whenever the source waits, so only one that tells a slow client from a slow upstream needs this.
    pub async fn drain(&mut self) -> io::Result<()> {
        let Target::Client(writer) = &self.target else { return Ok(()) };
        poll_fn(|cx| {
            let mut state = writer.handle().get()?;
            ready!(state.poll_room(cx))?;
            state.exchange.poll_flush(cx)
        })
        .await
    }

    /// Whether the next bytes of `download` can be [spliced](Self::splice). That takes Linux, plain HTTP/1 and a
    /// declared length on both sides, no filter, and that what the download has buffered has been read.
    #[cfg(feature = "client")]
    pub fn can_splice(&self, download: &mut Download) -> bool {
        let Target::Client(writer) = &self.target else { return false };
        download.can_fill_pipe() && writer.handle().get().is_ok_and(|mut it| it.can_write_pipes())
    }

    /// Moves the next bytes of `download` from socket to socket, inside the kernel. That pays from about 64 KiB on.
    /// False if nothing was moved, because they [cannot be](Self::can_splice) or no pipe could be opened.
    ///
    /// ```
    /// use zerohttp::{Result, client::Download, server::Sink};
    ///
    /// async fn copy(download: &mut Download, sink: &mut Sink) -> Result {
    ///     loop {
    ///         while sink.splice(download).await? {}
    ///         let Some(chunk) = download.chunk().await? else { return Ok(()) };
    ///         sink.write_all(chunk).await?;
    ///     }
    /// }
    /// ```
    #[cfg(feature = "client")]
    pub async fn splice(&mut self, download: &mut Download) -> Result<bool> {
        if !self.can_splice(download) {
            return Ok(false);
        }
        let Target::Client(writer) = &self.target else { return Ok(false) };
        poll_fn(|cx| {
            let mut state = writer.handle().get()?;
            ready!(state.poll_room(cx))?;
            state.exchange.poll_room_for_pipe(cx)
        })
        .await?;
        poll_fn(|cx| {
            let moved = Pipe::lend(|pipe| {
                ready!(download.poll_fill_pipe(cx, pipe))?;
                self.written += pipe.len() as u64;
                writer.handle().get()?.write_pipe(cx, pipe)?;
                Poll::Ready(Ok(true))
            });
            moved.unwrap_or(Poll::Ready(Ok(false)))
        })
        .await
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").finish_non_exhaustive()
    }
}

/// Gathers a body in memory, on the budget.
pub(super) struct Collector {
    bytes: Vec<u8>,
    len: Option<u64>,
    limit: u64,
    memory: Reservation,
}

impl Collector {
    pub(super) fn new(len: Option<u64>, limit: u64, memory: Reservation) -> Self {
        Self { bytes: Vec::new(), len, limit, memory }
    }

    /// The body, and what covers it.
    pub(super) fn finish(self) -> (Vec<u8>, Reservation) {
        (self.bytes, self.memory)
    }
}

impl BodySink for Collector {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let needed = (self.bytes.len() + bytes.len()) as u64;
        if needed > self.limit {
            return Poll::Ready(Err(too_large(self.limit)));
        }
        if needed > self.bytes.capacity() as u64 {
            // The length is only an upstream's word, so the buffer grows with what arrives.
            let len = self.len.filter(|&len| len >= needed);
            let size = (2 * self.bytes.capacity() as u64).clamp(needed, len.unwrap_or(self.limit));
            ready!(self.memory.poll_cover(cx, size, len.unwrap_or(size)))?;
            self.bytes.reserve_exact(size as usize - self.bytes.len());
        }
        self.bytes.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn idle(&mut self, _: &mut Context<'_>) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn wrong_length() -> io::Error {
    misuse("the response's body does not have its declared length")
}

pub(super) fn too_large(limit: u64) -> io::Error {
    misuse(format!("the response's body exceeds the {limit} bytes given to `read_response_body`"))
}
