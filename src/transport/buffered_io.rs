//! A stream with the bytes that have been read from it and the bytes that wait to be written.

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::{MaybeUninit, take};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::poll::ReadToVec;
use super::{Activity, Pipe, Stream};
use crate::spare_buffers;

/// The input buffer's first size. It grows for a longer head, and is no limit.
const INPUT_SIZE: usize = 16 * 1024;
/// Below this much room, the input buffer is compacted or grown before a read.
const MIN_READ: usize = 2 * 1024;
/// The most room that one read of a body asks for, so that memory follows the bytes that arrive
/// rather than the length that was declared.
pub(crate) const READ_SLICE: u64 = 64 * 1024;
/// Once this much output waits, writers wait too. So a peer that does not read stops being read.
const HIGH_WATER: usize = 64 * 1024;
/// Slices at least this long are offered to the socket before they are copied.
const WRITE_THROUGH: usize = 16 * 1024;
/// The most that one `sendfile` call takes on, so that a cold disk holds a worker only briefly.
const FILE_SLICE: u64 = 1024 * 1024;

#[derive(Default)]
pub(crate) struct BufferedIo {
    pub(crate) stream: Stream,
    input: Vec<u8>,
    /// How much of `input` has been consumed.
    consumed: usize,
    /// Encoders append here.
    pub(crate) output: Vec<u8>,
    /// How much of `output` the stream has taken.
    written: usize,
    /// Whether the stream may still hold bytes of its own, as TLS does.
    unflushed: bool,
    /// Whether the socket holds back the end of a file, for the last byte to join it.
    is_corked: bool,
    bytes_read: u64,
    bytes_written: u64,
}

impl BufferedIo {
    pub(crate) fn new(stream: Stream) -> Self {
        Self { stream, ..Self::default() }
    }
}

/// Reading.
impl BufferedIo {
    /// The bytes read and not yet consumed.
    #[inline]
    pub(crate) fn input(&self) -> &[u8] {
        &self.input[self.consumed..]
    }

    #[inline]
    pub(crate) fn has_input(&self) -> bool {
        self.consumed != self.input.len()
    }

    #[inline]
    pub(crate) fn input_mut(&mut self) -> &mut [u8] {
        &mut self.input[self.consumed..]
    }

    #[inline]
    pub(crate) fn consume(&mut self, len: usize) {
        self.consumed += len;
        debug_assert!(self.consumed <= self.input.len());
    }

    /// Puts `bytes` after the unconsumed input, as if they had just been read.
    #[inline]
    pub(crate) fn preload(&mut self, bytes: &[u8]) {
        if self.consumed > 0 {
            self.input.drain(..take(&mut self.consumed));
        }
        self.input.extend_from_slice(bytes);
    }

    /// Like [`Self::poll_fill`], but takes little at a time and needs no buffer while it waits.
    pub(crate) fn poll_fill_sparingly(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut bytes = [MaybeUninit::uninit(); MIN_READ];
        let mut bytes = ReadBuf::uninit(&mut bytes);
        ready!(Pin::new(&mut self.stream).poll_read(cx, &mut bytes))?;
        self.preload(bytes.filled());
        self.bytes_read += bytes.filled().len() as u64;
        Poll::Ready(Ok(bytes.filled().len()))
    }

    /// Reads input that nobody waits for yet, with room for `max` bytes in all. A quiet peer costs no
    /// buffer, and one that has sent much is not read in small steps.
    pub(crate) fn poll_fill_ahead(
        &mut self,
        cx: &mut Context<'_>,
        max: usize,
    ) -> Poll<io::Result<usize>> {
        if self.input().len() < MIN_READ {
            return self.poll_fill_sparingly(cx);
        }
        self.input.drain(..take(&mut self.consumed));
        let room = max.saturating_sub(self.input.len()).clamp(MIN_READ, READ_SLICE as usize);
        self.input.reserve(room);
        self.poll_fill(cx)
    }

    /// Reads more input. Zero is the end of the stream.
    #[inline]
    pub(crate) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.consumed == self.input.len() {
            self.input.clear();
            self.consumed = 0;
        }
        if self.input.capacity() - self.input.len() < MIN_READ {
            self.make_room();
        }
        let read = ready!(self.stream.poll_read_vec(cx, &mut self.input))?;
        self.bytes_read += read as u64;
        Poll::Ready(Ok(read))
    }

    /// Makes room for a long read, unless input waits.
    #[inline]
    pub(super) fn widen_input(&mut self) {
        if self.input.capacity() < READ_SLICE as usize && !self.has_input() {
            self.input = Vec::with_capacity(READ_SLICE as usize);
            self.consumed = 0;
        }
    }

    /// Like [`Self::poll_fill`], for input that is taken only in whole frames. One that is cut short
    /// is usually part of a long body, which is better read several frames at a time.
    #[cfg(feature = "http2")]
    #[inline]
    pub(crate) fn poll_fill_frames(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.input.capacity() == 0 {
            // It has given its buffer up, and may wait for hours.
            return self.poll_fill_sparingly(cx);
        } else if self.input().len() >= MIN_READ {
            self.input.drain(..take(&mut self.consumed));
            self.input.reserve((2 * READ_SLICE as usize).saturating_sub(self.input.len()));
        }
        self.poll_fill(cx)
    }

    /// Like [`Self::poll_fill`], but it first borrows an input buffer if it has none.
    ///
    /// A polled socket with nothing to read is given no waker, so its poller has to poll the caller on
    /// each event.
    #[cfg(feature = "websocket")]
    #[inline]
    pub(crate) fn poll_fill_borrowing(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        #[cfg(unix)]
        if let Stream::Polled(socket) = &mut self.stream
            && !socket.is_readable()
        {
            socket.watch_input()?;
            return Poll::Pending;
        }
        self.borrow_input();
        self.poll_fill(cx)
    }

    /// Reads up to `max` bytes onto the end of `buffer`, which has room for them, while the input is empty.
    #[cfg(feature = "websocket")]
    pub(crate) fn poll_read_at_most(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut Vec<u8>,
        max: usize,
    ) -> Poll<io::Result<usize>> {
        debug_assert!(!self.has_input() && max > 0);
        let read = ready!(self.stream.poll_read_at_most(cx, buffer, max))?;
        self.bytes_read += read as u64;
        Poll::Ready(Ok(read))
    }

    #[cold]
    fn make_room(&mut self) {
        self.input.drain(..take(&mut self.consumed));
        self.input.reserve(INPUT_SIZE.saturating_sub(self.input.len()).max(MIN_READ));
    }

    /// Reads straight onto the end of `buffer`, while the input is empty. What arrives beyond `max`
    /// bytes becomes input, and is at most a [`READ_SLICE`] however much room `buffer` has.
    pub(crate) fn poll_read_into(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut Vec<u8>,
        max: u64,
    ) -> Poll<io::Result<usize>> {
        debug_assert!(self.input().is_empty() && max > 0);
        buffer.reserve(max.min(READ_SLICE) as usize);
        let most = max.saturating_add(READ_SLICE);
        let read = ready!(if (buffer.capacity() - buffer.len()) as u64 > most {
            self.stream.poll_read_at_most(cx, buffer, most as usize)
        } else {
            self.stream.poll_read_vec(cx, buffer)
        })?;
        self.bytes_read += read as u64;
        let wanted = (read as u64).min(max) as usize;
        if wanted < read {
            let end = buffer.len() - (read - wanted);
            self.preload(&buffer[end..]);
            buffer.truncate(end);
        }
        Poll::Ready(Ok(wanted))
    }
}

/// Writing.
impl BufferedIo {
    /// Whether there is anything left to flush.
    #[inline]
    pub(crate) fn has_output(&self) -> bool {
        !self.output.is_empty() || self.unflushed
    }

    /// The output that the stream has not taken.
    #[inline]
    pub(crate) fn unwritten(&self) -> &[u8] {
        &self.output[self.written..]
    }

    /// Whether so much output waits that no more should be added.
    #[inline]
    pub(crate) fn is_congested(&self) -> bool {
        self.output.len() >= HIGH_WATER
    }

    /// Whether `bytes` are better copied into the output than written on their own.
    #[inline]
    pub(crate) fn is_small(bytes: &[u8]) -> bool {
        bytes.len() < WRITE_THROUGH
    }

    /// Queues the front of `bytes`, and says how much. Long ones go to the stream uncopied, as far
    /// as it takes them now. Of the rest, up to `max_copy` bytes are copied.
    pub(crate) fn push(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
        max_copy: usize,
    ) -> io::Result<usize> {
        if self.is_corked {
            return self.push_and_uncork(cx, bytes, max_copy);
        }
        self.push_with(bytes, max_copy, |stream, slices| {
            Pin::new(stream).poll_write_vectored(cx, slices)
        })
    }

    /// Queues all of `bytes` and then `end`, which gets no packet of its own behind long ones.
    pub(super) fn push_with_end(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
        end: &[u8],
    ) -> io::Result<()> {
        // The flush that sends `end` also sends what the kernel has held back.
        self.push_with(bytes, usize::MAX, |stream, slices| {
            stream.poll_write_vectored_more(cx, slices)
        })?;
        self.output.extend_from_slice(end);
        Ok(())
    }

    #[inline]
    fn push_with(
        &mut self,
        mut bytes: &[u8],
        max_copy: usize,
        mut write: impl FnMut(&mut Stream, &[IoSlice<'_>]) -> Poll<io::Result<usize>>,
    ) -> io::Result<usize> {
        let len = bytes.len();
        while !Self::is_small(bytes) {
            let queued = &self.output[self.written..];
            let slices = [IoSlice::new(queued), IoSlice::new(bytes)];
            let slices = &slices[usize::from(queued.is_empty())..];
            let Poll::Ready(sent) = write(&mut self.stream, slices)? else {
                break;
            };
            bytes = &bytes[sent.saturating_sub(queued.len())..];
            self.advance(sent)?;
        }
        let (copied, left) = bytes.split_at(bytes.len().min(max_copy));
        self.output.extend_from_slice(copied);
        Ok(len - left.len())
    }

    /// Writes the output and then `slices`, as far as the stream takes them now. Says how many bytes of
    /// `slices` that was.
    #[cfg(feature = "websocket")]
    pub(crate) fn write_through(
        &mut self,
        cx: &mut Context<'_>,
        mut slices: &mut [IoSlice<'_>],
    ) -> io::Result<usize> {
        let mut taken = 0;
        while !slices.is_empty() && (self.output.is_empty() || self.poll_flush(cx)?.is_ready()) {
            let Poll::Ready(sent) = Pin::new(&mut self.stream).poll_write_vectored(cx, slices)?
            else {
                break;
            };
            self.advance(sent)?;
            IoSlice::advance_slices(&mut slices, sent);
            taken += sent;
        }
        Ok(taken)
    }

    /// Writes all output and flushes the stream.
    #[inline]
    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            let queued = &self.output[self.written..];
            let sent = ready!(Pin::new(&mut self.stream).poll_write(cx, queued))?;
            self.advance(sent)?;
        }
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Like [`Self::poll_flush`], for output that a file or a close follows at once.
    pub(crate) fn poll_flush_more(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            let sent = ready!(self.stream.poll_write_more(cx, &self.output[self.written..]))?;
            self.advance(sent)?;
        }
        self.poll_flush(cx)
    }

    #[inline]
    fn advance(&mut self, sent: usize) -> io::Result<()> {
        if sent == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        self.bytes_written += sent as u64;
        self.unflushed = true;
        self.written += sent;
        if self.written >= self.output.len() {
            self.output.clear();
            self.written = 0;
        }
        Ok(())
    }

    /// See [`Stream::encode`].
    #[cfg(unix)]
    #[inline]
    pub(crate) fn encode_output(&mut self, take: impl FnOnce(&[u8])) {
        self.stream.encode(&self.output[self.written..], take);
    }

    /// Queues `bytes` that [have been encoded](Stream::encode) already.
    #[cfg(unix)]
    #[cold]
    pub(crate) fn return_encoded(&mut self, bytes: &[u8]) {
        match &mut self.stream {
            #[cfg(feature = "tls")]
            Stream::Tls(tls) => {
                tls.return_unsent(bytes);
                self.unflushed = true;
            }
            _ => self.output.extend_from_slice(bytes),
        }
    }

    /// Notes that the output which was [encoded](Self::encode_output) has been written, but for `unsent`.
    #[cfg(all(unix, feature = "websocket"))]
    pub(crate) fn finish_encoded(&mut self, unsent: &[u8]) {
        let mut taken = self.unwritten().len();
        if self.stream.is_bare_socket() {
            taken -= unsent.len();
        } else if !unsent.is_empty() {
            self.return_encoded(unsent);
        }
        // If the socket took nothing, the next flush finds out why.
        _ = self.advance(taken);
    }

    #[cfg(feature = "websocket")]
    pub(crate) fn discard_output(&mut self) {
        self.output.clear();
        self.written = 0;
        self.unflushed = false;
    }
}

/// Moving bytes without copying them, by `sendfile` and `splice`.
impl BufferedIo {
    /// Sends the output and then some of `len` bytes of `file`, by `sendfile`. Zero means that
    /// the file has ended, and an `Unsupported` error that it has to be read and written instead.
    ///
    /// A [`push`](Self::push) has to follow the last call. The kernel keeps a packet that is not full
    /// until then.
    pub(crate) fn poll_send_file(
        &mut self,
        cx: &mut Context<'_>,
        file: &File,
        offset: u64,
        len: u64,
    ) -> Poll<io::Result<usize>> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut};
        if !self.stream.can_send_files() {
            return Poll::Ready(Err(io::ErrorKind::Unsupported.into()));
        }
        ready!(self.poll_flush_more(cx))?;
        if !self.is_corked {
            self.is_corked = self.stream.set_cork(true).is_ok();
        }
        let len = len.min(FILE_SLICE) as usize;
        Poll::Ready(match ready!(self.stream.poll_send_file(cx, file, offset, len)) {
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | TimedOut) => {
                Err(error)
            }
            // Some file systems cannot be read this way (sendfile(2), EINVAL). For any other
            // fault, a separate read and write will tell whether it is the file's.
            Err(_) => Err(io::ErrorKind::Unsupported.into()),
            Ok(sent) => {
                self.bytes_written += sent as u64;
                Ok(sent)
            }
        })
    }

    /// Sends what follows a file in one packet with the file's end.
    #[cold]
    fn push_and_uncork(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
        max_copy: usize,
    ) -> io::Result<usize> {
        self.is_corked = false;
        let taken = self.push(cx, bytes, max_copy)?;
        // If the socket is full, the rest leaves like any other output.
        _ = self.poll_flush(cx)?;
        self.stream.set_cork(false)?;
        Ok(taken)
    }

    /// Whether [`Self::poll_fill_pipe`] would get the next bytes.
    pub(crate) fn can_fill_pipe(&self) -> bool {
        self.stream.can_fill_pipes() && !self.has_input()
    }

    /// Reads up to `max` bytes into `pipe`. Zero is the end of the stream.
    pub(super) fn poll_fill_pipe(
        &mut self,
        cx: &mut Context<'_>,
        pipe: &mut Pipe,
        max: u64,
    ) -> Poll<io::Result<usize>> {
        let read = ready!(self.stream.poll_fill_pipe(cx, pipe, max))?;
        self.bytes_read += read as u64;
        Poll::Ready(Ok(read))
    }

    /// Whether so little output waits, such as a head and a first read, that it can leave together with
    /// a pipe's bytes. Behind more, those would have to be copied.
    pub(crate) fn has_room_for_pipe(&self) -> bool {
        self.output.len() <= 2 * WRITE_THROUGH
    }

    /// Whether [`Self::push_pipe`] can work.
    pub(crate) fn can_push_pipes(&self) -> bool {
        self.stream.can_send_files()
    }

    /// Queues all that is in `pipe`. It goes to the stream uncopied, as far as that takes it now.
    pub(super) fn push_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> io::Result<()> {
        self.send_pipe(cx, pipe)?;
        pipe.empty_into(&mut self.output)
    }

    /// Sends the output and then what is in `pipe`, as far as the stream takes them now.
    pub(crate) fn send_pipe(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> io::Result<()> {
        while pipe.len() > 0 && self.poll_flush_more(cx)?.is_ready() {
            match self.stream.poll_write_with(cx, |socket| pipe.send(socket))? {
                Poll::Ready(sent) => self.advance(sent)?,
                Poll::Pending => break,
            }
        }
        Ok(())
    }
}

/// Counting bytes.
impl BufferedIo {
    /// A count that grows whenever reading makes progress.
    pub(crate) fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// A count that grows whenever writing makes progress.
    pub(crate) fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    /// Tells `count` the bytes read and written since the totals were `counted`, and updates those.
    #[inline]
    pub(crate) fn count_traffic(&self, counted: &mut (u64, u64), count: impl FnOnce(u64, u64)) {
        let (read, written) = std::mem::replace(counted, (self.bytes_read, self.bytes_written));
        count(self.bytes_read - read, self.bytes_written - written);
    }

    #[inline]
    pub(crate) fn activity(&self) -> Activity<'_> {
        let read = self.bytes_read;
        let written = self.bytes_written;
        Activity { stream: &self.stream, read, written, has_output: self.has_output() }
    }
}

/// The buffers' memory. An owner that is often idle borrows them from the thread's [`spare_buffers`]
/// while bytes move, and then [returns](Self::return_buffers) or [sheds](Self::shed_buffers) them.
impl BufferedIo {
    /// Forgets all input and output, keeping capacity.
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.input.clear();
        self.output.clear();
        self.consumed = 0;
        self.written = 0;
        self.unflushed = false;
        self.is_corked = false;
    }

    /// Borrows each buffer that it lacks.
    #[inline]
    pub(crate) fn borrow_buffers(&mut self) {
        spare_buffers::borrow(&mut self.input);
        spare_buffers::borrow(&mut self.output);
    }

    #[cfg(feature = "websocket")]
    #[inline]
    pub(crate) fn borrow_input(&mut self) {
        spare_buffers::borrow(&mut self.input);
    }

    /// The output, in a borrowed buffer if it had none.
    #[cfg(feature = "websocket")]
    #[inline]
    pub(crate) fn borrow_output(&mut self) -> &mut Vec<u8> {
        spare_buffers::borrow(&mut self.output)
    }

    /// Offers each empty buffer to the thread, and keeps one that the thread has no room for.
    #[inline]
    pub(crate) fn return_buffers(&mut self) {
        // In the reverse order of borrowing, so that each keeps its job and so its size.
        if self.output.is_empty() {
            spare_buffers::offer(&mut self.output);
        }
        if self.input().is_empty() {
            self.input.clear();
            self.consumed = 0;
            spare_buffers::offer(&mut self.input);
        }
    }

    /// Like [`Self::return_buffers`], but frees an empty buffer that the thread has no room for.
    #[inline]
    pub(crate) fn shed_buffers(&mut self) {
        self.return_buffers();
        self.release_over(0);
    }

    /// Frees each buffer that is empty and has room for more than `max` bytes.
    #[inline]
    pub(crate) fn release_over(&mut self, max: usize) {
        if self.input.capacity() > max && self.input().is_empty() {
            self.input = Vec::new();
            self.consumed = 0;
        }
        if self.output.capacity() > max && self.output.is_empty() {
            self.output = Vec::new();
        }
    }

    /// Frees the room that a connection does not need while it moves less than `size` in a second.
    #[cfg(feature = "http2")]
    pub(crate) fn trim(&mut self, size: usize) {
        self.release_over(size);
        if self.output.capacity() > size / 4 {
            self.output.shrink_to(0);
        }
    }

    /// Moves the stream and the bytes in flight to buffers that are just large enough.
    pub(crate) fn take_compact(&mut self) -> Self {
        let taken = Self {
            stream: take(&mut self.stream),
            input: self.input().to_vec(),
            output: self.unwritten().to_vec(),
            unflushed: self.unflushed,
            ..Self::default()
        };
        self.clear();
        taken
    }
}

#[cfg(all(test, target_os = "linux", not(miri)))]
mod tests {
    use std::future::poll_fn;
    use std::io::Write;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    /// Input is outside the memory budget, and a body's buffer may have megabytes to spare.
    #[tokio::test]
    async fn a_roomy_buffer_takes_in_little_of_what_follows_its_body() {
        let (ours, mut theirs) = tokio::io::duplex(1 << 20);
        theirs.write_all(&vec![1; 1 << 20]).await.unwrap();
        let mut io = BufferedIo::new(Stream::other(ours));
        let mut body = Vec::with_capacity(1 << 20);
        assert_eq!(poll_fn(|cx| io.poll_read_into(cx, &mut body, 100_000)).await.unwrap(), 100_000);
        assert_eq!((body.len(), io.input().len()), (100_000, READ_SLICE as usize));
    }

    /// A socket that stayed corked would hold the end of each later response for 200 ms.
    #[tokio::test]
    async fn what_follows_a_file_uncorks_the_socket() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"file").unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut peer, _) = listener.accept().await.unwrap();
        let mut io = BufferedIo::new(Stream::Tcp(socket));
        let is_corked = |io: &BufferedIo| {
            rustix::net::sockopt::tcp_cork(&*io.stream.socket().unwrap()).unwrap()
        };

        assert_eq!(poll_fn(|cx| io.poll_send_file(cx, &file, 0, 3)).await.unwrap(), 3);
        assert!(is_corked(&io));
        assert_eq!(poll_fn(|cx| Poll::Ready(io.push(cx, b"e", 1))).await.unwrap(), 1);
        assert!(!is_corked(&io) && !io.has_output());
        let mut received = [0; 4];
        peer.read_exact(&mut received).await.unwrap();
        assert_eq!(&received, b"file");
    }
}
