//! Reading and writing a body on an HTTP/1 connection. [`wire`](crate::wire) does the framing.

use std::fs::File;
use std::io;
use std::task::{Context, Poll, ready};

use super::{BufferedIo, Pipe, READ_SLICE};
use crate::message::Headers;
use crate::wire::{BodyDecoder, BodyEncoder, encode};

/// The most that one write takes on, so that a fast reader holds a worker only briefly.
const WRITE_SLICE: usize = 2 * 1024 * 1024;
/// The same in chunks.
const MAX_CHUNK: usize = 256 * 1024;
/// The most that a write without chunks copies if the socket does not accept it, so that a peer which
/// has stopped reading holds little. A chunk whose size has been sent has to be taken whole.
const MAX_COPY: usize = 64 * 1024;

/// Appends the next bytes of the body to `body` and returns their number. Zero means that
/// the body is whole, and that `trailers` has been filled if there were any.
///
/// A body that is cut short, malformed or longer than `limit` is an error.
#[inline]
pub(crate) fn poll_read(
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
    poll_read_any(cx, io, decoder, body, trailers, limit)
}

fn poll_read_any(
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
            None => {
                // Chunks are read through the input. Longer reads halve their cost, and by now a server
                // that gathers the body has it on its budget.
                if decoder.received() > 2 * READ_SLICE {
                    io.widen_input();
                }
                ready!(io.poll_fill(cx)).or_else(ignore_missing_alert)?
            }
        };
        if read == 0 {
            decoder.end_input()?;
        }
        decoder.advance(body.len() - start);
    }
}

/// Moves up to `max` bytes of a body of declared length into `pipe`, and returns their number.
pub(crate) fn poll_fill_pipe(
    cx: &mut Context<'_>,
    io: &mut BufferedIo,
    decoder: &mut BodyDecoder,
    pipe: &mut Pipe,
    max: u64,
) -> Poll<io::Result<usize>> {
    let Some(left @ 1..) = decoder.remaining() else {
        return Poll::Ready(Err(io::ErrorKind::Unsupported.into()));
    };
    let read = ready!(io.poll_fill_pipe(cx, pipe, left.min(max)))?;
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

/// Takes the front of `bytes` and says how much. Waits only while the connection is congested.
///
/// Whatever is taken is queued whole, so a dropped write never leaves half a chunk.
pub(crate) fn poll_write(
    cx: &mut Context<'_>,
    io: &mut BufferedIo,
    encoder: &mut BodyEncoder,
    bytes: &[u8],
) -> Poll<io::Result<usize>> {
    if io.is_congested() {
        ready!(io.poll_flush(cx))?;
    }
    Poll::Ready(write(cx, io, encoder, bytes))
}

/// Like [`poll_write`], for a caller that has dealt with congestion.
pub(crate) fn write(
    cx: &mut Context<'_>,
    io: &mut BufferedIo,
    encoder: &mut BodyEncoder,
    bytes: &[u8],
) -> io::Result<usize> {
    encoder.admit(bytes.len() as u64)?;
    if bytes.is_empty() || *encoder == BodyEncoder::Discard {
        return Ok(bytes.len());
    }
    if *encoder == BodyEncoder::Chunked {
        let bytes = &bytes[..bytes.len().min(MAX_CHUNK)];
        encode::chunk_size(&mut io.output, bytes.len());
        io.push_with_end(cx, bytes, encode::CRLF)?;
        return Ok(bytes.len());
    }
    let taken = io.push(cx, &bytes[..bytes.len().min(WRITE_SLICE)], MAX_COPY)?;
    Ok(encoder.count(taken))
}

/// See [`BufferedIo::poll_send_file`].
pub(crate) fn poll_send_file(
    cx: &mut Context<'_>,
    io: &mut BufferedIo,
    encoder: &mut BodyEncoder,
    file: &File,
    offset: u64,
    len: u64,
) -> Poll<io::Result<usize>> {
    encoder.admit(len)?;
    if let BodyEncoder::Chunked | BodyEncoder::Discard = encoder {
        return Poll::Ready(Err(io::ErrorKind::Unsupported.into()));
    }
    io.poll_send_file(cx, file, offset, len).map_ok(|sent| encoder.count(sent))
}

/// Takes all that is in `pipe`, for a body of declared length. See [`BufferedIo::push_pipe`].
pub(crate) fn write_pipe(
    cx: &mut Context<'_>,
    io: &mut BufferedIo,
    encoder: &mut BodyEncoder,
    pipe: &mut Pipe,
) -> io::Result<()> {
    encoder.admit(pipe.len() as u64)?;
    encoder.count(pipe.len());
    io.push_pipe(cx, pipe)
}
