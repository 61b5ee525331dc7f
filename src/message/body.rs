//! A message's body: bytes in memory, or a source that is read while the message is sent.

use std::fs::File;
use std::ops::Range;
use std::panic::Location;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, mem};

use bytes::Bytes;
use tokio::io::AsyncRead;

use crate::budget::{SMALL, large_capacity};
use crate::file_version::FileVersion;
use crate::large_buffers;

type Reader = Pin<Box<dyn AsyncRead + Send>>;

#[derive(Default)]
pub(crate) struct Body {
    /// The body itself for [`Source::Buffer`], and scratch space for the other sources.
    pub(super) buffer: Vec<u8>,
    pub(super) source: Source,
    /// What has been appended to a source that is not in memory. It follows that source's bytes.
    pub(super) tail: Vec<u8>,
    /// Whether bytes were asked for while they were not in memory. The caller got none and may have acted
    /// on that, so the message can no longer be sent or answered, whatever body it is given.
    is_misread: AtomicBool,
}

#[derive(Default)]
pub(super) enum Source {
    #[default]
    Buffer,
    Shared(Bytes),
    /// The mutex is never locked. It makes a message `Sync` whatever the reader is.
    Reader {
        reader: Mutex<Reader>,
        len: Option<u64>,
    },
    File {
        file: Arc<File>,
        range: Range<u64>,
        /// The version that the head describes. Without one, it is that at the start of the body.
        version: Option<Arc<FileVersion>>,
    },
    /// Still on its way from an upstream or a service. The server's context has the source with this
    /// `serial`.
    Relayed {
        serial: u32,
        len: Option<u64>,
    },
    /// Still on the connection.
    Unread,
    /// A stream that has been consumed, or that a copy of the message could not take along.
    Spent,
}

impl Body {
    /// The whole body, if it is in memory.
    #[inline]
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        // Tested apart, since the compiler turns a single `match` into a dozen conditional moves.
        if self.is_buffer() {
            return Some(&self.buffer);
        }
        crate::wire::rarely();
        match &self.source {
            Source::Shared(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub(crate) fn is_buffer(&self) -> bool {
        matches!(self.source, Source::Buffer)
    }

    /// Whether it is bytes in a buffer that the memory budget would not count.
    #[inline(always)]
    pub(crate) fn is_small(&self) -> bool {
        self.is_buffer() && self.buffer.capacity() <= SMALL
    }

    /// Whether it was a reader, which has been sent or left behind by a copy.
    pub(crate) fn is_spent(&self) -> bool {
        matches!(self.source, Source::Spent)
    }

    pub(crate) fn large_capacity(&self) -> usize {
        large_capacity(&self.buffer)
    }

    /// The whole body without a copy, if it is in memory. Its buffer is not used again.
    pub(crate) fn share(&mut self) -> Option<Bytes> {
        if self.is_buffer() {
            self.source = Source::Shared(large_buffers::share(mem::take(&mut self.buffer)));
        }
        if let Source::Shared(bytes) = &self.source { Some(bytes.clone()) } else { None }
    }

    /// The length, if it is known before sending.
    #[inline]
    pub(crate) fn len(&self) -> Option<u64> {
        let len = match &self.source {
            Source::Reader { len, .. } | Source::Relayed { len, .. } => (*len)?,
            Source::File { range, .. } => range.end.saturating_sub(range.start),
            _ => return self.bytes().map(|bytes| bytes.len() as u64),
        };
        Some(len.saturating_add(self.tail.len() as u64))
    }

    /// Whether it is a source that is read while the message is sent.
    #[inline]
    pub(crate) fn is_stream(&self) -> bool {
        !self.is_buffer()
            && matches!(
                self.source,
                Source::Reader { .. } | Source::File { .. } | Source::Relayed { .. }
            )
    }

    /// The whole body, or else nothing, which [fails the message](Self::check_not_misread).
    #[inline]
    #[track_caller]
    pub(crate) fn bytes_or_fail(&self) -> &[u8] {
        match self.bytes() {
            Some(bytes) => bytes,
            None => {
                self.note_misread();
                &[]
            }
        }
    }

    /// The body as an editable buffer. Shared bytes are copied into it. Any others would be lost, which
    /// [fails the message](Self::check_not_misread).
    #[inline]
    #[track_caller]
    pub(crate) fn buffer_mut(&mut self) -> &mut Vec<u8> {
        if !self.is_buffer() {
            self.leave_source();
        }
        &mut self.buffer
    }

    #[cold]
    #[track_caller]
    fn leave_source(&mut self) {
        if !matches!(self.source, Source::Shared(_) | Source::Spent) {
            self.note_misread();
        }
        self.buffer.clear();
        self.tail = Vec::new();
        if let Source::Shared(bytes) = mem::take(&mut self.source) {
            large_buffers::append(&mut self.buffer, &bytes);
        }
    }

    #[cold]
    #[track_caller]
    fn note_misread(&self) {
        if !self.is_misread.swap(true, Relaxed) {
            let at = Location::caller();
            let cause = self.absence();
            tracing::error!(%at, cause, "a body was used that is not in memory");
        }
    }

    #[inline(always)]
    pub(crate) fn check_not_misread(&self) -> Result<(), &'static str> {
        if !self.is_misread.load(Relaxed) {
            Ok(())
        } else {
            Err("a body was used that is not in memory; await `ctx.read_body()` for the \
        request's, or `ctx.read_response_body(limit)` for the response's")
        }
    }

    pub(crate) fn keep_misreading_of(&mut self, other: &Self) {
        *self.is_misread.get_mut() |= other.is_misread.load(Relaxed);
    }

    /// Empties it for another message.
    #[inline]
    pub(crate) fn reset(&mut self) {
        self.clear();
        self.forget_misreading();
    }

    #[inline(always)]
    pub(crate) fn forget_misreading(&mut self) {
        *self.is_misread.get_mut() = false;
    }

    #[inline]
    pub(super) fn set_source(&mut self, source: Source) {
        self.clear();
        self.source = source;
    }

    pub(super) fn set_reader(&mut self, reader: Reader, len: Option<u64>) {
        self.clear();
        self.put_reader(reader, len);
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.buffer.clear();
        if !self.is_buffer() {
            self.drop_source();
        }
    }

    #[inline(never)]
    fn drop_source(&mut self) {
        self.tail = Vec::new();
        self.source = Source::Buffer;
    }

    pub(crate) fn copy_from(&mut self, other: &Self) {
        self.set_source(match &other.source {
            Source::Buffer => Source::Buffer,
            Source::Shared(bytes) => Source::Shared(bytes.clone()),
            Source::File { file, range, version } => {
                Source::File { file: file.clone(), range: range.clone(), version: version.clone() }
            }
            Source::Reader { .. } | Source::Relayed { .. } | Source::Unread | Source::Spent => {
                Source::Spent
            }
        });
        if let Source::Buffer = self.source {
            large_buffers::append(&mut self.buffer, &other.buffer);
        }
        self.tail.clone_from(&other.tail);
    }

    /// Whether there is a body to send.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        match self.source {
            Source::Unread | Source::Spent => Err(self.absence()),
            _ => self.check_not_misread(),
        }
    }

    /// Why [`Self::bytes`] has nothing to give.
    #[cold]
    pub(crate) fn absence(&self) -> &'static str {
        match self.source {
            Source::Unread => {
                "the body has not been read yet: await `ctx.read_body()` first, or pull it from \
                 `ctx.body_reader()`, or in a client from the `Download`"
            }
            Source::Spent => {
                "the body was a stream, and has been consumed or left behind by a copy; to read a request's \
                 body twice, await `ctx.read_body()` first"
            }
            _ => {
                "the body is a stream or a file, not bytes in memory; middleware can await \
                 `ctx.read_response_body(limit)`"
            }
        }
    }
}

/// Receiving. A body that is unread gathers in the buffer, and counts as whole only once it is complete.
impl Body {
    /// Empties it, for a body that is still on the connection.
    pub(crate) fn defer(&mut self) {
        self.set_source(Source::Unread);
    }

    pub(crate) fn is_unread(&self) -> bool {
        matches!(self.source, Source::Unread)
    }

    /// The buffer, which has as much of an unread body as has arrived.
    pub(crate) fn buffered(&self) -> &Vec<u8> {
        &self.buffer
    }

    pub(crate) fn buffered_mut(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Takes what has arrived for the whole body.
    #[inline]
    pub(crate) fn complete(&mut self) {
        self.source = Source::Buffer;
    }

    /// Empties it, for a body that a reader elsewhere has taken over.
    pub(crate) fn spend(&mut self) {
        self.set_source(Source::Spent);
    }

    /// Makes `bytes` the body, and returns the old buffer, empty.
    pub(crate) fn replace(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        self.clear();
        mem::replace(&mut self.buffer, bytes)
    }
}

/// Sources that are read while the message is sent.
impl Body {
    pub(crate) fn is_reader(&self) -> bool {
        matches!(self.source, Source::Reader { .. })
    }

    pub(crate) fn is_file(&self) -> bool {
        matches!(self.source, Source::File { .. })
    }

    /// Takes out its reader and that one's length, if it has a reader. It is then spent.
    pub(crate) fn take_reader(&mut self) -> Option<(Reader, Option<u64>)> {
        match mem::replace(&mut self.source, Source::Spent) {
            Source::Reader { reader, len } => {
                Some((reader.into_inner().unwrap_or_else(PoisonError::into_inner), len))
            }
            other => {
                self.source = other;
                None
            }
        }
    }

    /// Puts `reader` before what has been appended.
    pub(crate) fn put_reader(&mut self, reader: Reader, len: Option<u64>) {
        self.source = Source::Reader { reader: Mutex::new(reader), len };
    }

    /// Exchanges the sources, so that a copy of a message can borrow one that cannot be copied.
    pub(crate) fn swap_source(&mut self, other: &mut Self) {
        mem::swap(&mut self.source, &mut other.source);
    }

    /// Makes it stand for the source with this `serial` in the server's context.
    pub(crate) fn set_relayed(&mut self, serial: u32, len: Option<u64>) {
        self.set_source(Source::Relayed { serial, len });
    }

    #[inline]
    pub(crate) fn relayed_serial(&self) -> Option<u32> {
        if let Source::Relayed { serial, .. } = self.source { Some(serial) } else { None }
    }

    /// What has been appended behind the source.
    pub(crate) fn tail(&self) -> &[u8] {
        &self.tail
    }

    pub(crate) fn take_tail(&mut self) -> Vec<u8> {
        mem::take(&mut self.tail)
    }
}

impl Drop for Body {
    #[inline]
    fn drop(&mut self) {
        large_buffers::give(mem::take(&mut self.buffer));
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.source, self.len()) {
            (Source::Unread, _) => f.write_str("unread"),
            (_, Some(len)) => write!(f, "{len} bytes"),
            (_, None) => f.write_str("stream"),
        }
    }
}
