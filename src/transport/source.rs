//! Sending a message's own body: bytes in memory, a reader or a file.

use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt};

use super::misuse;
use crate::blocking;
use crate::file_version::{FileVersion, read_at};
use crate::message::{Body, Source};

/// How much is read from a reader or a file at a time.
const SLICE: usize = 64 * 1024;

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
            let Source::Reader { reader, len } = std::mem::replace(&mut body.source, Source::Spent)
            else {
                return Err(misuse(body.absence()));
            };
            let mut reader = reader.into_inner().unwrap_or_else(PoisonError::into_inner);
            send_reader(&mut reader, len, &mut body.buffer, sink).await?;
        }
    }
    write_all(sink, &body.tail).await
}

pub(crate) async fn write_all(sink: &mut impl BodySink, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[poll_fn(|cx| sink.poll_write(cx, bytes)).await?..];
    }
    Ok(())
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
    let mut zero_copy = true;
    while !range.is_empty() {
        let (offset, len) = (range.start, range.end - range.start);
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
        if zero_copy && range.end - range.start > 1 {
            version.check(file)?;
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

/// Replaces `scratch` with some of the `len` bytes at `offset`, read on the blocking pool.
async fn read_slice(
    file: &Arc<File>,
    offset: u64,
    len: u64,
    version: FileVersion,
    scratch: &mut Vec<u8>,
) -> io::Result<()> {
    let (file, mut buffer) = (Arc::clone(file), std::mem::take(scratch));
    let read = blocking::file_io(move || {
        buffer.resize(len.min(SLICE as u64) as usize, 0);
        let read = read_at(&file, &mut buffer, offset)?;
        version.check(&file)?;
        buffer.truncate(read);
        Ok(buffer)
    });
    *scratch = read.await?;
    Ok(())
}
