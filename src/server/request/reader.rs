//! [`BodyReader`]: a request's body, piece by piece.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use tokio::io::{AsyncBufRead, AsyncRead, ReadBuf};

use super::state::Handle;
use crate::budget::{Reservation, SMALL};
use crate::message::Request;
use crate::transport::poll_read_buffered;
use crate::wire::{ByteQueue, misuse};
use crate::{Headers, large_buffers};
#[cfg(feature = "client")]
use crate::{client::Upload, transport::Pipe};

/// A shorter piece is copied rather than given away with its buffer.
const MIN_UNCOPIED: usize = 8 * 1024;
/// The room for a piece that is given away. Whoever collects a body that fits has nothing to copy.
const MAX_OWNED_PIECE: u64 = 128 * 1024;

/// A request's body as it arrives. See [`RequestCtx::body_reader`](super::RequestCtx::body_reader).
///
/// The first read sends `100 Continue` to a client that waits for it. A body that is over the
/// limit, malformed, cut short or stalled is an error, never an early end; `?` answers it with
/// 413, 400 or 408. So is a read after the request has ended. All reads are cancel-safe.
pub struct BodyReader {
    handle: Handle,
    piece: ByteQueue,
    rest: Rest,
    trailers: Headers,
    /// Covers a large piece that is a copy of a body in memory.
    _copy: Option<Reservation>,
}

/// What follows the current piece.
enum Rest {
    Nothing,
    OnConnection,
    InMemory(Bytes),
    Transformed(Box<dyn Transform>),
    /// The request's body is not one that this reader can yield, for this reason.
    Absent(&'static str),
}

/// Makes the pieces of one reader from those of another, as a decoder does.
pub(super) trait Transform {
    /// Puts the next piece into `piece`, which is empty. It stays so at the end, and unless this is ready.
    fn poll_piece(&mut self, cx: &mut Context<'_>, piece: &mut Vec<u8>) -> Poll<io::Result<()>>;

    fn trailers(&self) -> &Headers;
}

impl BodyReader {
    pub(super) fn transformed(handle: Handle, transform: impl Transform + 'static) -> Self {
        let rest = Rest::Transformed(Box::new(transform));
        Self { handle, piece: ByteQueue::default(), rest, trailers: Headers::new(), _copy: None }
    }

    pub(super) fn new(handle: Handle, request: &mut Request) -> Self {
        let spare = handle.try_get().map(|mut state| state.replace_piece(Vec::new()));
        let mut piece = spare.unwrap_or_default();
        piece.clear();
        let mut trailers = Headers::new();
        let body = request.body_state();
        let mut copy = None;
        let rest = if let Err(cause) = body.check_not_misread() {
            Rest::Absent(cause)
        } else if let Some(whole) = body.bytes() {
            trailers.clone_from(request.trailers());
            copy = reserve_copy(&handle, whole.len());
            if whole.len() <= SMALL || copy.is_some() {
                piece.extend_from_slice(whole);
                Rest::Nothing
            } else {
                request.share_body().map_or(Rest::Nothing, Rest::InMemory)
            }
        } else if body.is_unread() {
            if !body.buffered().is_empty() {
                // A peek, or a `read_body` that was cancelled, has left the start here, or all of it.
                std::mem::swap(&mut piece, request.body_state_mut().buffered_mut());
                trailers.clone_from(request.trailers());
            }
            request.body_state_mut().spend();
            Rest::OnConnection
        } else {
            Rest::Absent(body.absence())
        };
        Self { handle, piece: piece.into(), rest, trailers, _copy: copy }
    }

    /// The next piece, which is never empty, or `None` once the body is whole.
    pub async fn chunk(&mut self) -> io::Result<Option<&[u8]>> {
        poll_fn(|cx| self.poll_piece(cx)).await?;
        Ok(Some(self.piece.take_unread()).filter(|piece| !piece.is_empty()))
    }

    /// Like [`chunk`](Self::chunk), for a piece that is kept or goes to another task. It allocates, but a
    /// large piece is not copied. What is kept is outside the [memory budget](crate::Server::memory_budget).
    ///
    /// ```
    /// # use zerohttp::{RequestCtx, Result};
    /// async fn pass_on(ctx: &mut RequestCtx, queue: tokio::sync::mpsc::Sender<bytes::Bytes>) -> Result {
    ///     let mut body = ctx.body_reader();
    ///     while let Some(piece) = body.owned_chunk().await? {
    ///         queue.send(piece).await?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub async fn owned_chunk(&mut self) -> io::Result<Option<Bytes>> {
        self.make_room_to_give();
        poll_fn(|cx| self.poll_piece(cx)).await?;
        let len = self.piece.unread().len();
        // A piece that is kept must not hold much more memory than its length says.
        if len < MIN_UNCOPIED || len < self.piece.back().capacity() / 2 {
            return Ok((len > 0).then(|| Bytes::copy_from_slice(self.piece.take_unread())));
        }
        Ok(Some(large_buffers::share(std::mem::take(self.piece.compact()))))
    }

    /// Gets a spare buffer for the next piece of a long body.
    fn make_room_to_give(&mut self) {
        let (Rest::OnConnection, Some(mut state)) = (&self.rest, self.handle.try_get()) else {
            return;
        };
        let exchange = &mut state.exchange;
        let buffer = self.piece.back();
        let size = match exchange.body_left() {
            Some(0) => return,
            Some(left) if exchange.protocol().own_connection().is_some() => {
                left.min(MAX_OWNED_PIECE) as usize
            }
            // Chunks and frames are copied from the bytes in hand, so this only replaces one that has gone.
            _ if buffer.capacity() == 0 && exchange.bytes_received() >= SMALL as u64 => SMALL,
            _ => return,
        };
        if buffer.is_empty() && size >= MIN_UNCOPIED && size > buffer.capacity() {
            large_buffers::grow(buffer, size);
        }
    }

    /// Moves bytes that have arrived to `upload`, from socket to socket inside the kernel, and returns their
    /// number. That takes Linux, plain HTTP/1 and a declared length on both sides, and at least 32 KiB still to
    /// come. What the upload [keeps for another attempt](crate::Client::open_with_replay) is not spliced.
    ///
    /// It neither waits nor fails. After zero, read and write a piece as usual, which does both.
    ///
    /// ```
    /// use std::{future::poll_fn, task::Poll};
    /// use zerohttp::{Result, client::Upload, server::BodyReader};
    ///
    /// async fn copy(mut body: BodyReader, mut upload: Upload) -> Result {
    ///     loop {
    ///         while poll_fn(|cx| Poll::Ready(body.try_splice(cx, &mut upload))).await > 0 {}
    ///         let Some(chunk) = body.chunk().await? else { return Ok(upload.finish().await?) };
    ///         upload.write_all(chunk).await?;
    ///     }
    /// }
    /// ```
    #[cfg(feature = "client")]
    pub fn try_splice(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> usize {
        /// Fewer bytes are copied, which takes fewer system calls.
        const MIN_SPLICED: u64 = 32 * 1024;
        /// The most that is moved at a time, and so that becomes a piece if the upstream is behind.
        const MAX_SPLICED: u64 = 128 * 1024;

        let left = match (&self.rest, self.handle.try_get()) {
            (Rest::OnConnection, Some(mut state)) => state.exchange.left_for_pipes().unwrap_or(0),
            _ => 0,
        };
        if !self.piece.is_empty() || left < MIN_SPLICED || !upload.can_take_pipes(left) {
            return 0;
        }
        let sent = Pipe::lend(|pipe| {
            self.handle.try_get()?.fill_pipe(cx, pipe, MAX_SPLICED);
            let sent = upload.take_from_pipe(cx, pipe);
            if pipe.len() > 0 && (pipe.empty_into(self.piece.back()).is_err() || pipe.len() > 0) {
                self.rest = Rest::Absent("a part of the body was lost in a pipe");
            }
            Some(sent)
        });
        sent.flatten().unwrap_or(0)
    }

    /// The fields that followed the body. Empty until it has been read to its end.
    pub fn trailers(&self) -> &Headers {
        match &self.rest {
            Rest::Transformed(transform) => transform.trailers(),
            _ => &self.trailers,
        }
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.piece.is_empty() {
            return Poll::Ready(Ok(()));
        }
        let piece = self.piece.back();
        match &mut self.rest {
            Rest::OnConnection => {
                if ready!(self.handle.get()?.poll_body(cx, piece, &mut self.trailers))? == 0 {
                    self.rest = Rest::Nothing;
                }
            }
            Rest::InMemory(rest) => piece.extend_from_slice(&rest.split_to(rest.len().min(SMALL))),
            Rest::Transformed(transform) => return transform.poll_piece(cx, piece),
            Rest::Nothing => {}
            Rest::Absent(cause) => return Poll::Ready(Err(misuse(*cause))),
        }
        Poll::Ready(Ok(()))
    }

    /// [Sets the read timeout](super::RequestCtx::set_read_timeout) from here on, as between the messages of a stream.
    pub fn set_read_timeout(&self, timeout: std::time::Duration) {
        if let Some(mut state) = self.handle.try_get() {
            state.exchange.limits_mut().read_timeout = timeout;
        }
    }

    /// Yields if the worker's turn is over, for work on the body that reads nothing.
    pub(super) fn poll_turn(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.handle.try_get().map_or(Poll::Ready(()), |mut state| state.poll_turn(cx))
    }

    /// All that is left of the body, without taking it, if that is known to be [`SMALL`].
    pub(super) fn poll_small_rest(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Option<&[u8]>>> {
        while let Rest::OnConnection = self.rest {
            let mut state = self.handle.get()?;
            let room = SMALL.saturating_sub(self.piece.unread().len()) as u64;
            if state.exchange.body_left().is_none_or(|left| left > room) {
                break;
            } else if ready!(state.poll_body(cx, self.piece.back(), &mut self.trailers))? == 0 {
                self.rest = Rest::Nothing;
            }
        }
        let rest = self.piece.unread();
        let is_whole = matches!(self.rest, Rest::Nothing) && rest.len() <= SMALL;
        Poll::Ready(Ok(is_whole.then_some(rest)))
    }
}

/// Copying a body allocates nothing once warm, where sharing it costs the request its buffer. So a
/// large one is still copied if its buffer would be kept, and the budget has room.
fn reserve_copy(handle: &Handle, len: usize) -> Option<Reservation> {
    let state = handle.try_get()?;
    let worker = state.worker();
    let is_worth_it = len > SMALL && len <= worker.config().max_pooled_buffer_size;
    is_worth_it.then(|| Reservation::optional(worker.server().budget(), len as u64))?
}

impl AsyncBufRead for BodyReader {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let reader = self.get_mut();
        reader.poll_piece(cx).map_ok(|()| reader.piece.unread())
    }

    fn consume(mut self: Pin<&mut Self>, len: usize) {
        self.piece.consume(len);
    }
}

impl AsyncRead for BodyReader {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        poll_read_buffered(self, cx, buf)
    }
}

impl Drop for BodyReader {
    fn drop(&mut self) {
        if let Some(mut state) = self.handle.try_get() {
            state.replace_piece(std::mem::take(self.piece.back()));
        }
    }
}

impl fmt::Debug for BodyReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodyReader").finish_non_exhaustive()
    }
}
