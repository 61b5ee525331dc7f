//! Sending a message's own body: bytes in memory, a reader or a file.

use std::cell::Cell;
use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::{Body, Parts, Source, end_body};
use crate::blocking;
use crate::file_version::{FileVersion, read_at};
use crate::wire::{BodyEncoder, misuse};

/// How much is read from a reader or a file at a time, and gathered for a stream.
const SLICE: usize = 64 * 1024;

/// Up to this much of a file is copied, even where `sendfile` is at hand. That takes three system calls
/// in place of eight, which saves an eighth of the time for 64 KiB and about nothing at this size.
const SHORT_FILE: usize = 128 * 1024;

/// Where a body goes: a connection or a stream, with its framing and its owner's timeouts.
pub(crate) trait BodySink {
    /// Takes the front of `bytes`, and says how much.
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>>;

    /// Sends some of the `len` bytes at `offset` uncopied. If that is `Unsupported`, the file is read.
    fn poll_send_file(
        &mut self,
        _cx: &mut Context<'_>,
        _file: &File,
        _offset: u64,
        _len: u64,
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(Err(io::ErrorKind::Unsupported.into()))
    }

    /// Whether a long write goes straight to a socket.
    fn is_plain_socket(&mut self) -> bool {
        false
    }

    /// Called while the source has nothing to give: the time to flush. An error ends the sending.
    fn idle(&mut self, cx: &mut Context<'_>) -> io::Result<()>;
}

/// Writes all of `body` to `sink`, without finishing or flushing it. A reader is spent afterwards.
pub(crate) async fn send_body(body: &mut Body, sink: &mut impl BodySink) -> io::Result<()> {
    match &body.source {
        Source::Buffer => return write_all(sink, &body.buffer).await,
        Source::Shared(bytes) => return write_all(sink, bytes).await,
        Source::File { file, range, version } => {
            let version = match version {
                Some(version) => **version,
                None => FileVersion::of(file)?,
            };
            send_file(file, range.clone(), &version, &mut body.buffer, sink).await?;
        }
        Source::Reader { .. } | Source::Relayed { .. } | Source::Unread | Source::Spent => {
            let (mut reader, len) = body.take_reader().ok_or_else(|| misuse(body.absence()))?;
            send_reader(&mut reader, len, &mut body.buffer, sink).await?;
        }
    }
    write_all(sink, &body.tail).await
}

pub(crate) fn write_all(
    sink: &mut impl BodySink,
    mut bytes: &[u8],
) -> impl Future<Output = io::Result<()>> {
    poll_fn(move |cx| {
        while !bytes.is_empty() {
            bytes = &bytes[ready!(sink.poll_write(cx, bytes))?..];
        }
        Poll::Ready(Ok(()))
    })
}

pub(crate) async fn send_reader(
    reader: &mut Pin<Box<dyn AsyncRead + Send>>,
    len: Option<u64>,
    scratch: &mut Vec<u8>,
    sink: &mut impl BodySink,
) -> io::Result<()> {
    let mut sent = 0;
    while len != Some(sent) {
        scratch.clear();
        scratch.reserve(SLICE);
        let read = poll_fn(|cx| match pin!(reader.read_buf(scratch)).poll(cx) {
            Poll::Pending => sink.idle(cx).map_or_else(|e| Poll::Ready(Err(e)), |()| Poll::Pending),
            read => read,
        });
        match read.await? {
            0 if len.is_none() => break,
            0 => return Err(misuse(format!("the body's reader ended early, after {sent} bytes"))),
            read => sent += read as u64,
        }
        // The framing does not check this if trailers have made it chunked.
        if len.is_some_and(|len| sent > len) {
            return Err(misuse("the body is longer than its declared length"));
        }
        write_all(sink, scratch).await?;
    }
    Ok(())
}

/// Sends `range` of `file`, and fails before its end if the file is no longer `version`.
async fn send_file(
    file: &Arc<File>,
    mut range: Range<u64>,
    version: &FileVersion,
    scratch: &mut Vec<u8>,
    sink: &mut impl BodySink,
) -> io::Result<()> {
    let len = range.end.saturating_sub(range.start);
    if (1..=SHORT_FILE as u64).contains(&len) && sink.is_plain_socket() {
        let write = |cx: &mut Context<'_>| poll_write_short(cx, file, &range, version, sink);
        range.start += poll_fn(write).await? as u64;
    }
    let mut zero_copy = true;
    while !range.is_empty() {
        let offset = range.start;
        let len = range.end - range.start;
        let sent = if !zero_copy {
            read_slice(file, offset, len, *version, scratch).await?;
            write_all(sink, scratch).await?;
            scratch.len()
        } else if len > 1 {
            // `sendfile` sends as it reads, so a check behind it comes too late for those bytes.
            // The last one is kept back, without which the peer does not take the body for whole.
            match poll_fn(|cx| sink.poll_send_file(cx, file, offset, len - 1)).await {
                Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                    zero_copy = false;
                    continue;
                }
                sent => sent?,
            }
        } else {
            let mut last = [0];
            let read = read_at(file, &mut last, offset)?;
            version.check(file)?;
            write_all(sink, &last[..read]).await?;
            read
        };
        if sent == 0 {
            let cause = format!("the file ended {len} bytes before the body that was announced");
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
        }
        range.start += sent as u64;
        if range.end - range.start > 1 {
            if zero_copy {
                version.check(file)?;
            }
            // A sink that is always ready would otherwise keep the thread for the whole file. The budget
            // is spent by the byte, since one call of `sendfile` may read much from a cold disk.
            for _ in 0..sent.div_ceil(SLICE) {
                tokio::task::coop::consume_budget().await;
            }
        }
    }
    Ok(())
}

/// Writes as much of `range` as the kernel has in memory and `sink` takes at once, which may be nothing.
/// The buffer is the thread's, so a peer that is slow to read holds none of it.
fn poll_write_short(
    cx: &mut Context<'_>,
    file: &File,
    range: &Range<u64>,
    version: &FileVersion,
    sink: &mut impl BodySink,
) -> Poll<io::Result<usize>> {
    // It keeps its length, so that it is zeroed only once.
    thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

    let mut buffer = BUFFER.take();
    buffer.resize(SHORT_FILE, 0);
    let len = (range.end - range.start) as usize;
    let written = match version.try_read_at(file, &mut buffer[..len], range.start) {
        Some(read) => sink.poll_write(cx, &buffer[..read]),
        None => Poll::Ready(Ok(0)),
    };
    BUFFER.set(buffer);
    written
}

/// Replaces `scratch` with some of the `len` bytes at `offset`. The blocking pool reads those that
/// the kernel does not have in memory.
async fn read_slice(
    file: &Arc<File>,
    offset: u64,
    len: u64,
    version: FileVersion,
    scratch: &mut Vec<u8>,
) -> io::Result<()> {
    scratch.resize(len.min(SLICE as u64) as usize, 0);
    if let Some(read) = version.try_read_at(file, scratch, offset) {
        scratch.truncate(read);
        return Ok(());
    }
    let file = Arc::clone(file);
    let mut buffer = std::mem::take(scratch);
    let read = blocking::file_io(move || {
        let read = read_at(&file, &mut buffer, offset)?;
        version.check(&file)?;
        buffer.truncate(read);
        Ok(buffer)
    });
    *scratch = read.await?;
    Ok(())
}

/// Writes `head` to `stream`, then the body and the trailers of `message`, and flushes that.
pub(super) async fn write_message(
    stream: &mut (impl AsyncWrite + Unpin),
    head: Vec<u8>,
    outgoing: BodyEncoder,
    message: &mut Parts,
) -> io::Result<()> {
    let mut sink = StreamSink { stream, output: head, outgoing };
    if outgoing != BodyEncoder::Discard {
        send_body(&mut message.body, &mut sink).await?;
        end_body(&mut sink.output, sink.outgoing, &message.trailers)?;
    }
    poll_fn(|cx| sink.poll_flush(cx)).await
}

/// A caller's stream, with the output that is gathered for it.
struct StreamSink<'a, W> {
    stream: &'a mut W,
    output: Vec<u8>,
    outgoing: BodyEncoder,
}

impl<W: AsyncWrite + Unpin> StreamSink<'_, W> {
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut stream = Pin::new(&mut *self.stream);
        let output = &mut self.output;
        while !output.is_empty() {
            match ready!(stream.as_mut().poll_write(cx, output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => drop(output.drain(..written)),
            }
        }
        stream.poll_flush(cx)
    }
}

impl<W: AsyncWrite + Unpin> BodySink for StreamSink<'_, W> {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.output.len() >= SLICE {
            ready!(self.poll_flush(cx))?;
        }
        let bytes = &bytes[..bytes.len().min(SLICE)];
        Poll::Ready(self.outgoing.encode(&mut self.output, bytes).map(|()| bytes.len()))
    }

    fn idle(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        match self.poll_flush(cx) {
            Poll::Ready(flushed) => flushed,
            Poll::Pending => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Method, Request, Response, StatusCode};

    /// A peer that keeps up with a slow disk never makes the sender wait.
    #[cfg(not(miri))]
    #[tokio::test]
    async fn a_file_is_sent_in_turns_to_a_sink_that_is_always_ready() {
        struct Ready<'a>(&'a Cell<usize>);

        impl BodySink for Ready<'_> {
            fn poll_write(&mut self, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
                Poll::Ready(Ok(bytes.len()))
            }

            fn poll_send_file(
                &mut self,
                _: &mut Context<'_>,
                _: &File,
                _: u64,
                len: u64,
            ) -> Poll<io::Result<usize>> {
                let sent = len.min(1 << 20) as usize;
                self.0.set(self.0.get() + sent);
                Poll::Ready(Ok(sent))
            }

            fn idle(&mut self, _: &mut Context<'_>) -> io::Result<()> {
                Ok(())
            }
        }

        let file = Arc::new(tempfile::tempfile().unwrap());
        file.set_len(32 << 20).unwrap();
        let version = FileVersion::of(&file).unwrap();
        let sent = Cell::new(0);
        let (mut scratch, mut sink) = (Vec::new(), Ready(&sent));
        let mut sending = pin!(send_file(&file, 0..32 << 20, &version, &mut scratch, &mut sink));
        let in_turns = poll_fn(|cx| {
            let polled = sending.as_mut().poll(cx);
            assert!(sent.take() <= 9 << 20);
            polled
        });
        in_turns.await.unwrap();
    }

    #[test]
    fn a_request_names_its_host_as_a_client_does() {
        let cases = [
            (Method::CONNECT, "https://a.test", "CONNECT a.test:443", "a.test"),
            (Method::CONNECT, "http://a.test", "CONNECT a.test:80", "a.test"),
            (Method::CONNECT, "https://a.test:81", "CONNECT a.test:81", "a.test:81"),
            (Method::CONNECT, "https://[fe80::1%25lo]", "CONNECT [fe80::1]:443", "[fe80::1]"),
            (Method::GET, "http://[fe80::1%25lo]:81/a", "GET /a", "[fe80::1]:81"),
        ];
        for (method, url, start, host) in cases {
            let mut request = Request::new();
            request.set_method(method).set_uri(url).unwrap();
            let wire = String::from_utf8(request.to_bytes().unwrap()).unwrap();
            assert_eq!(wire, format!("{start} HTTP/1.1\r\nHost: {host}\r\n\r\n"));
        }
    }

    #[test]
    fn a_response_is_framed_as_a_server_does() {
        let cases = [
            (200, "hi", "9", "Content-Length: 2\r\n\r\nhi"),
            (200, "hi", "many", "Content-Length: 2\r\n\r\nhi"),
            (200, "", "9", "Content-Length: 9\r\n\r\n"),
            (204, "hi", "9", "\r\n"),
            (205, "hi", "9", "Content-Length: 0\r\n\r\n"),
            (205, "", "9", "Content-Length: 0\r\n\r\n"),
            (304, "hi", "9", "Content-Length: 9\r\n\r\n"),
        ];
        for (code, body, declared, rest) in cases {
            let mut response = Response::new();
            response.set_status(StatusCode::from_u16(code).unwrap()).set_body(body);
            let wire = response.set_header("Content-Length", declared).to_bytes().unwrap();
            assert_eq!(
                str::from_utf8(&wire).unwrap().split_once("\r\n").unwrap().1,
                rest,
                "{code}"
            );
        }
    }
}
