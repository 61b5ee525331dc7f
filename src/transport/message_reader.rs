//! [`MessageReader`]: messages from any stream or buffer, with no server or client around them.

use std::{fmt, io, mem};

use http::Method;
use tokio::io::{AsyncBufRead, AsyncBufReadExt};

use super::now_or_never;
use crate::message::{BadResponse, Headers, Request, Response};
use crate::wire::{
    BodyDecoder, ByteQueue, Field, HeadLimits, ProtocolError, RequestParser, Strictness,
    protocol_error,
};

/// The most that is copied from the caller's buffer at a time, since it may hold many messages.
const SLICE: usize = 4 * 1024;

/// Parses requests and responses from a buffer or from any buffered stream, by the rules of the
/// server and the client.
///
/// ```
/// use zerohttp::{MessageReader, Request};
///
/// let input = b"POST /log HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhiGET /";
/// let mut request = Request::new();
/// let len = MessageReader::new().parse_request(input, &mut request)?;
///
/// assert_eq!((request.path(), request.body()), ("/log", &b"hi"[..]));
/// assert_eq!(&input[len..], b"GET /");
/// assert_eq!(request.to_bytes()?, &input[..len]);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// It takes exactly one message's bytes from a stream, and has no timeouts. The way back is
/// [`Request::write_to`] and [`Response::write_to`].
///
/// # Errors
///
/// A malformed or oversized message is `InvalidData`, and one that is cut short `UnexpectedEof`.
/// Inside is a [`ProtocolError`], for a response within a [`BadResponse`]. After an error or a
/// dropped future, the stream is at no message's start.
pub struct MessageReader {
    head_limits: HeadLimits,
    max_body_size: u64,
    /// A copy of the stream's bytes, since a head may span several of its buffers.
    input: ByteQueue,
    fields: Vec<Field>,
    request_body: BodyDecoder,
    #[cfg(feature = "client")]
    responses: super::ResponseReader,
}

impl MessageReader {
    /// A reader with the default limits. It keeps its buffers from one message to the next.
    pub fn new() -> Self {
        Self {
            head_limits: HeadLimits::default(),
            max_body_size: 4 << 20,
            input: ByteQueue::default(),
            fields: Vec::new(),
            request_body: BodyDecoder::default(),
            #[cfg(feature = "client")]
            responses: super::ResponseReader::default(),
        }
    }

    /// The most bytes in a head, and in trailers, 32 KiB by default. More is an error.
    #[must_use]
    pub fn max_head_size(mut self, bytes: usize) -> Self {
        self.head_limits.max_size = bytes;
        self
    }

    /// The most fields in a head, and in trailers, 128 by default. More is an error.
    #[must_use]
    pub fn max_header_fields(mut self, fields: usize) -> Self {
        self.head_limits.max_fields = fields;
        self
    }

    /// The most bytes in a body, 4 MiB by default. More is an error.
    #[must_use]
    pub fn max_body_size(mut self, bytes: u64) -> Self {
        self.max_body_size = bytes;
        self
    }
}

/// Requests.
impl MessageReader {
    /// Parses the request at the front of `input`, and returns its length. Needs no runtime.
    #[inline] // Compiled only into the programs that use it, like the generic methods.
    pub fn parse_request(&mut self, input: &[u8], request: &mut Request) -> io::Result<usize> {
        let mut rest = input;
        if at_once(self.read_request(&mut rest, request))? {
            Ok(input.len() - rest.len())
        } else {
            Err(ProtocolError::IncompleteHead.into())
        }
    }

    /// Reads a whole request. False if the stream ended before one began.
    pub async fn read_request(
        &mut self,
        stream: &mut (impl AsyncBufRead + Unpin),
        request: &mut Request,
    ) -> io::Result<bool> {
        if !self.read_request_head(stream, request).await? {
            return Ok(false);
        }
        self.read_request_body(stream, request).await.map(|()| true)
    }

    /// Reads only the head, so that the caller can refuse the body or answer `Expect` first. False
    /// if the stream ended before a request began.
    pub async fn read_request_head(
        &mut self,
        stream: &mut (impl AsyncBufRead + Unpin),
        request: &mut Request,
    ) -> io::Result<bool> {
        let limits = self.head_limits;
        let mut parser = RequestParser::default();
        let mut may_skip_line = true;
        let is_whole = feed(&mut self.input, stream, |input| {
            // Old clients end a body with an extra line (RFC 9112 §2.2).
            if input.unread().starts_with(b"\r\n") && mem::take(&mut may_skip_line) {
                input.consume(2);
            }
            if let [] | [b'\r'] = input.unread() {
                return Ok(false);
            }
            let Some(head) = parser.parse(input.unread(), &mut self.fields, limits)? else {
                return Ok(false);
            };
            request.receive(&head, input.unread(), &mut self.fields)?;
            input.consume(head.len);
            self.request_body = BodyDecoder::new(head.framing, Strictness::Strict, limits);
            Ok(true)
        })
        .await?;
        if !is_whole && !self.input.is_empty() {
            return Err(ProtocolError::IncompleteHead.into());
        }
        Ok(is_whole)
    }

    /// Reads the body and the trailers of the request whose head was read last.
    pub async fn read_request_body(
        &mut self,
        stream: &mut (impl AsyncBufRead + Unpin),
        request: &mut Request,
    ) -> io::Result<()> {
        let decoder = &mut self.request_body;
        read_body(&mut self.input, stream, decoder, request.content_mut(), self.max_body_size)
            .await?;
        request.body_state_mut().complete();
        Ok(())
    }
}

/// Responses. `method` is the request's, since the answer to a HEAD has no body. Interim responses
/// other than 101 are skipped. These need the feature `client`.
#[cfg(feature = "client")]
impl MessageReader {
    /// Parses the response at the front of `input`, and returns its length. A body of no declared
    /// length is all the rest. Needs no runtime.
    #[inline]
    pub fn parse_response(
        &mut self,
        input: &[u8],
        method: &Method,
        response: &mut Response,
    ) -> io::Result<usize> {
        let mut rest = input;
        at_once(self.read_response(&mut rest, method, response))?;
        Ok(input.len() - rest.len())
    }

    /// Reads a whole response.
    pub async fn read_response(
        &mut self,
        stream: &mut (impl AsyncBufRead + Unpin),
        method: &Method,
        response: &mut Response,
    ) -> io::Result<()> {
        self.read_response_head(stream, method, response).await?;
        self.read_response_body(stream, response).await
    }

    /// Reads only the head.
    pub async fn read_response_head(
        &mut self,
        stream: &mut (impl AsyncBufRead + Unpin),
        method: &Method,
        response: &mut Response,
    ) -> io::Result<()> {
        response.reset();
        self.responses.expect(method);
        let head = feed(&mut self.input, stream, |input| {
            while self.responses.after().is_none() && !input.is_empty() {
                match self.responses.parse(input.unread_mut(), response, self.head_limits)? {
                    Some(len) => input.consume(len),
                    None => break,
                }
            }
            Ok(self.responses.after().is_some())
        });
        if !head.await.map_err(in_response)? {
            return Err(in_response(ProtocolError::IncompleteHead.into()));
        }
        if !self.responses.is_done() {
            response.defer_body();
        }
        Ok(())
    }

    /// Reads the body and the trailers of the response whose head was read last.
    pub async fn read_response_body(
        &mut self,
        stream: &mut (impl AsyncBufRead + Unpin),
        response: &mut Response,
    ) -> io::Result<()> {
        let decoder = self.responses.body_decoder();
        let read =
            read_body(&mut self.input, stream, decoder, response.content_mut(), self.max_body_size);
        read.await.map_err(in_response)?;
        response.body_state_mut().complete();
        Ok(())
    }
}

impl Default for MessageReader {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MessageReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageReader")
            .field("head_limits", &self.head_limits)
            .field("max_body_size", &self.max_body_size)
            .finish_non_exhaustive()
    }
}

async fn read_body(
    input: &mut ByteQueue,
    stream: &mut (impl AsyncBufRead + Unpin),
    decoder: &mut BodyDecoder,
    (body, trailers): (&mut Vec<u8>, &mut Headers),
    limit: u64,
) -> io::Result<()> {
    let is_whole = feed(input, stream, |input| {
        let on_trailers = |section: &[u8], fields: &mut _| trailers.adopt(section, fields);
        let used = decoder.decode(input.unread(), body, limit, on_trailers)?;
        input.consume(used);
        decoder.check(limit)?;
        Ok(decoder.is_done())
    });
    if !is_whole.await? {
        decoder.end_input()?;
    }
    Ok(())
}

/// Copies more of `stream` to `input` until `parse` says that it is done. False if the stream ends first.
/// `stream` keeps the bytes that `parse` has not consumed by then.
async fn feed(
    input: &mut ByteQueue,
    stream: &mut (impl AsyncBufRead + Unpin),
    mut parse: impl FnMut(&mut ByteQueue) -> io::Result<bool>,
) -> io::Result<bool> {
    input.consume(usize::MAX);
    let mut copied = 0;
    while !parse(input)? {
        stream.consume(copied);
        let bytes = stream.fill_buf().await?;
        if bytes.is_empty() {
            return Ok(false);
        }
        copied = bytes.len().min(SLICE);
        input.compact().extend_from_slice(&bytes[..copied]);
    }
    stream.consume(copied.saturating_sub(input.unread().len()));
    Ok(true)
}

/// The result of reading from a slice, which never waits.
fn at_once<T>(read: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    now_or_never(read).unwrap_or_else(|| Err(io::ErrorKind::WouldBlock.into()))
}

fn in_response(error: io::Error) -> io::Error {
    match protocol_error(&error) {
        Some(cause) => io::Error::new(error.kind(), BadResponse(cause)),
        None => error,
    }
}
