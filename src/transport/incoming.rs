//! Reading a body from a connection, whatever its framing.

use std::io;
use std::task::{Context, Poll, ready};

use super::{BufferedIo, Pipe};
use crate::message::Headers;
use crate::wire::{BodyDecoder, Framing, HeadLimits, ProtocolError, Strictness};

#[derive(Default)]
pub(crate) struct Incoming(BodyDecoder);

impl std::ops::Deref for Incoming {
    type Target = BodyDecoder;

    fn deref(&self) -> &BodyDecoder {
        &self.0
    }
}

impl Incoming {
    #[inline]
    pub(crate) fn new(framing: Framing, strictness: Strictness, limits: HeadLimits) -> Self {
        Self(BodyDecoder::new(framing, strictness, limits))
    }

    pub(crate) fn fail(&mut self, error: ProtocolError) -> io::Error {
        self.0.fail(error).into()
    }

    pub(crate) fn check(&mut self, limit: u64) -> io::Result<()> {
        Ok(self.0.check(limit)?)
    }

    /// See [`poll_body`].
    #[inline]
    pub(crate) fn poll_append(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        body: &mut Vec<u8>,
        trailers: &mut Headers,
        limit: u64,
    ) -> Poll<io::Result<usize>> {
        poll_body(cx, io, &mut self.0, body, trailers, limit)
    }
}

/// Appends the next bytes of the body to `body` and returns their number. Zero means that
/// the body is whole, and that `trailers` has been filled if there were any.
///
/// A body that is cut short, malformed or longer than `limit` is an error.
#[inline]
pub(crate) fn poll_body(
    cx: &mut Context<'_>,
    io: &mut BufferedIo,
    decoder: &mut BodyDecoder,
    body: &mut Vec<u8>,
    trailers: &mut Headers,
    limit: u64,
) -> Poll<io::Result<usize>> {
    // A short body usually comes with its head. This saves it 90 instructions.
    if let Some(rest) = decoder.take_rest(io.input(), limit) {
        let len = rest.len();
        body.extend_from_slice(rest);
        io.consume(len);
        return Poll::Ready(Ok(len));
    }
    poll_any_body(cx, io, decoder, body, trailers, limit)
}

fn poll_any_body(
    cx: &mut Context<'_>,
    io: &mut BufferedIo,
    decoder: &mut BodyDecoder,
    body: &mut Vec<u8>,
    trailers: &mut Headers,
    limit: u64,
) -> Poll<io::Result<usize>> {
    let start = body.len();
    loop {
        let on_trailers = |section: &[u8], fields: &mut _| trailers.adopt(section, fields);
        let decoded = decoder.decode(io.input(), body, limit, on_trailers);
        // What was read straight into `body` may have taken it over the limit.
        io.consume(decoded.inspect_err(|_| body.truncate(start))?);
        if body.len() > start || decoder.is_done() {
            return Poll::Ready(Ok(body.len() - start));
        }
        let read = match decoder.remaining() {
            Some(left) => {
                ready!(io.poll_read_into(cx, body, left)).or_else(ignore_missing_alert)?
            }
            None if decoder.ends_with_close() => ready!(io.poll_read_into(cx, body, u64::MAX))?,
            None => ready!(io.poll_fill(cx)).or_else(ignore_missing_alert)?,
        };
        if read == 0 {
            decoder.end_input()?;
        }
        decoder.advance(body.len() - start);
    }
}

/// Moves the next bytes of a body of declared length into `pipe`, and returns their number.
pub(super) fn poll_fill_pipe(
    cx: &mut Context<'_>,
    io: &mut BufferedIo,
    decoder: &mut BodyDecoder,
    pipe: &mut Pipe,
) -> Poll<io::Result<usize>> {
    let Some(left @ 1..) = decoder.remaining() else {
        return Poll::Ready(Err(io::ErrorKind::Unsupported.into()));
    };
    let read = ready!(io.poll_fill_pipe(cx, pipe, left))?;
    if read == 0 {
        decoder.end_input()?;
    }
    decoder.advance(read);
    Poll::Ready(Ok(read))
}

/// Takes a close without TLS's closing alert for an ordinary end of the stream. Use it only where
/// framing shows whether a message is whole.
pub(super) fn ignore_missing_alert(error: io::Error) -> io::Result<usize> {
    if error.kind() == io::ErrorKind::UnexpectedEof { Ok(0) } else { Err(error) }
}
