//! A request's body with its content coding undone, whole, piece by piece, or only its start.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{io, mem};

use tokio::io::AsyncBufRead;
use tokio::task::coop;

use super::ctx::RequestCtx;
use super::reader::{BodyReader, Transform};
use super::state::Handle;
use crate::Headers;
use crate::budget::{Account, Reservation, SMALL};
use crate::coding::{Coding, DecodeError, Decoder, Progress, UndecodableRequest, decode_small};
use crate::wire::ProtocolError;
use crate::wire::misuse;

/// The size of a decoded piece, in bytes.
const PIECE: usize = 32 << 10;

/// Coded bodies.
impl RequestCtx {
    /// Like [`body_reader`](Self::body_reader), with `Content-Encoding` undone. The
    /// [limit on the body](Self::max_body_size) holds both before and after decoding.
    ///
    /// It fails if the coding is not supported, and `?` then answers with 415. A read fails if the
    /// body is corrupt or cut, with a [`DecodeError`] as the source, which `?` answers with 400. The window of a
    /// brotli or zstd decoder is drawn from the [memory budget](crate::Server::memory_budget).
    pub fn decoded_body_reader(&mut self) -> Result<BodyReader, DecodeError> {
        let account = self.account().unpaced();
        self.decode_on(account)
    }

    pub(super) fn account(&self) -> Account {
        self.state().borrow_mut().account()
    }

    /// A reader whose decoder is drawn from `account`.
    pub(super) fn decode_on(&mut self, account: Account) -> Result<BodyReader, DecodeError> {
        let coding = self.request.content_coding()?;
        if coding == Coding::Identity {
            return Ok(self.body_reader());
        }
        let decoding = Decoding {
            body: self.body_reader(),
            decoder: RequestDecoder::new(coding, self.max_body_size(), account),
            limit: self.max_body_size(),
            has_begun: false,
        };
        Ok(BodyReader::transformed(Handle::new(self.state()), decoding))
    }

    /// Like [`read_body`](Self::read_body), and undoes `Content-Encoding`, which it removes. It stays
    /// within the [memory budget](crate::Server::memory_budget), and gives other connections their turns.
    /// For JSON and urlencoded forms, this has been done before a plain handler is called.
    ///
    /// ```
    /// # use zerohttp::{RequestCtx, Result};
    /// async fn ingest(ctx: &mut RequestCtx) -> Result {
    ///     let lines = ctx.read_decoded_body().await?.split(|&byte| byte == b'\n').count();
    ///     write!(ctx.response, "{lines} lines");
    ///     Ok(())
    /// }
    /// ```
    ///
    /// It fails as [`decoded_body_reader`](Self::decoded_body_reader) does. After that, or if the future
    /// is dropped, any other read of a coded body fails too.
    pub async fn read_decoded_body(&mut self) -> io::Result<&[u8]> {
        if self.request.content_coding()? != Coding::Identity {
            let mut reader = self.decode_on(self.account())?;
            let limit = self.max_body_size();
            let mut memory = Reservation::new(Some(self.account()));
            let body = self.request.body_state_mut();
            body.spend();
            let mut decoded = mem::take(body.buffered_mut());
            while let Some(piece) = reader.chunk().await? {
                memory.grow(&mut decoded, piece.len(), None, limit).await?;
                decoded.extend_from_slice(piece);
            }
            self.request.set_decoded_body(decoded, reader.trailers());
            drop(reader);
            self.adopt_decoded_body(memory).await?;
        }
        self.read_body().await
    }

    /// Whether the body is coded JSON or a coded urlencoded form. `request.json` and `request.form` cannot
    /// wait for memory, so such a body is decoded before a plain handler is called.
    #[inline]
    pub(crate) fn has_coded_input(&self) -> bool {
        let body = self.request.body_state();
        !(body.is_buffer() && body.buffered().is_empty()) && self.is_body_coded_input()
    }

    fn is_body_coded_input(&self) -> bool {
        let request = &self.request;
        request.content_coding().is_ok_and(|coding| coding != Coding::Identity)
            && (request.is_urlencoded() || request.media_type().is_some_and(|it| it.is_json()))
            && (self.has_unread_body() || request.try_body().is_some())
    }

    /// Boxed, so that it adds nothing to the future of each plain handler.
    #[cold]
    pub(crate) fn decode_input(&mut self) -> Pin<Box<dyn Future<Output = io::Result<()>> + '_>> {
        Box::pin(async { self.read_decoded_body().await.map(drop) })
    }
}

/// Inspection.
impl RequestCtx {
    /// The first `len` bytes of the body, or all of a shorter one, with `Content-Encoding` undone.
    /// Nothing is consumed: whoever reads the body next gets all of it, as it was sent.
    ///
    /// ```
    /// # use zerohttp::{Error, Next, RequestCtx, Result, StatusCode};
    /// async fn no_scripts(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
    ///     if ctx.peek_body(8192).await?.windows(7).any(|it| it == b"<script") {
    ///         return Err(Error::from_status(StatusCode::FORBIDDEN));
    ///     }
    ///     next.run(ctx).await
    /// }
    /// ```
    ///
    /// It waits for those bytes, so it holds up a stream whose client waits for an answer first. It
    /// allocates only for a coded body. Cancel-safe.
    ///
    /// It never gives less than was asked for and is there. It fails as
    /// [`read_decoded_body`](Self::read_decoded_body) does, and also with 413 if twice `len` and
    /// 64 KiB of a coded body do not yield enough, as with padding that is meant to hide the rest.
    pub async fn peek_body(&mut self, len: usize) -> io::Result<&[u8]> {
        let coding = self.request.content_coding()?;
        if coding == Coding::Identity {
            return self.peek_raw_body(len).await;
        }
        self.values.remove::<DecodedStart>();
        let decoded = Box::pin(self.decode_start(coding, len)).await?;
        self.values.insert(decoded);
        Ok(self.values.get().map_or(&[], |decoded: &DecodedStart| &decoded.bytes))
    }

    /// Like [`peek_body`](Self::peek_body), but gives the bytes as they were sent, whatever their coding.
    ///
    /// ```
    /// # use zerohttp::{RequestCtx, Result};
    /// async fn has_body(ctx: &mut RequestCtx) -> Result<bool> {
    ///     Ok(!ctx.peek_raw_body(1).await?.is_empty())
    /// }
    /// ```
    pub async fn peek_raw_body(&mut self, len: usize) -> io::Result<&[u8]> {
        self.read_start(len).await?;
        let start = self.body_start()?;
        Ok(&start[..len.min(start.len())])
    }

    /// As much of the body as is in memory.
    fn body_start(&self) -> io::Result<&[u8]> {
        let body = self.request.body_state();
        if self.has_unread_body() {
            Ok(body.buffered())
        } else {
            body.bytes().ok_or_else(|| misuse(body.absence()))
        }
    }

    async fn decode_start(&mut self, coding: Coding, len: usize) -> io::Result<DecodedStart> {
        let mut decoder = RequestDecoder::new(coding, self.max_body_size(), self.account());
        let mut bytes = Vec::new();
        let mut memory = Reservation::new(Some(self.account()));
        let mut read = 0;
        let max_read = len.saturating_mul(2).saturating_add(SMALL);
        while bytes.len() < len {
            let room = PIECE.min(len - bytes.len());
            memory.grow(&mut bytes, room, None, len as u64).await?;
            let input = &self.body_start()?[read..];
            let progress = poll_fn(|cx| decoder.poll_step(cx, input, &mut bytes, room)).await?;
            read += progress.read;
            if !progress.is_stalled() {
                continue;
            } else if !self.has_unread_body() {
                decoder.finish()?;
                break;
            } else if read >= max_read {
                return Err(ProtocolError::BodyTooLarge { limit: max_read as u64 }.into());
            }
            self.read_start(self.body_start()?.len() + 1).await?;
        }
        Ok(DecodedStart { bytes, _memory: memory })
    }
}

/// The start of a coded body, decoded. It is among the request's values, and ends with them.
struct DecodedStart {
    bytes: Vec<u8>,
    _memory: Reservation,
}

/// A decoder whose memory is drawn from the budget, and whose faults are the client's.
struct RequestDecoder {
    inner: Decoder,
    memory: Reservation,
}

impl RequestDecoder {
    fn new(coding: Coding, limit: u64, account: Account) -> Self {
        Self { inner: Decoder::new(coding, limit), memory: Reservation::new(Some(account)) }
    }

    /// Waits until the memory for `input` is granted, and then does [`Decoder::append`].
    fn poll_step(
        &mut self,
        cx: &mut Context<'_>,
        input: &[u8],
        out: &mut Vec<u8>,
        room: usize,
    ) -> Poll<io::Result<Progress>> {
        // One read can decode to gigabytes, and other tasks must get their turn.
        ready!(coop::poll_proceed(cx)).made_progress();
        let bytes = self.inner.memory_for(input);
        ready!(self.memory.poll_cover(cx, bytes, bytes))?;
        Poll::Ready(Ok(self.inner.append(input, out, room).map_err(UndecodableRequest)?))
    }

    /// A handler may keep its reader for long, so the memory is given back now.
    fn finish(&mut self) -> io::Result<()> {
        self.inner.finish().map_err(UndecodableRequest)?;
        self.inner.reset();
        self.memory.set(0);
        Ok(())
    }
}

/// Makes the pieces of a decoded body from those of the coded one.
struct Decoding {
    body: BodyReader,
    decoder: RequestDecoder,
    limit: u64,
    /// Whether it is too late to decode the body in one go.
    has_begun: bool,
}

impl Transform for Decoding {
    fn poll_piece(&mut self, cx: &mut Context<'_>, piece: &mut Vec<u8>) -> Poll<io::Result<()>> {
        while piece.is_empty() {
            ready!(self.body.poll_turn(cx));
            // What the decoder still holds comes first, since more input may never arrive.
            if !ready!(self.decoder.poll_step(cx, &[], piece, PIECE))?.is_stalled() {
                continue;
            }
            let input = ready!(Pin::new(&mut self.body).poll_fill_buf(cx))?;
            if input.is_empty() {
                return Poll::Ready(self.decoder.finish());
            }
            if !self.has_begun && self.decoder.inner.memory_for(input) > SMALL as u64 {
                ready!(self.poll_small_body(cx, piece))?;
                continue;
            }
            let progress = ready!(self.decoder.poll_step(cx, input, piece, PIECE))?;
            self.has_begun = true;
            Pin::new(&mut self.body).consume(progress.read);
        }
        Poll::Ready(Ok(()))
    }

    fn trailers(&self) -> &Headers {
        self.body.trailers()
    }
}

impl Decoding {
    /// Decodes a body that is small, and stays so, in one go. No decoder is then held while anything
    /// is awaited, so it needs none of the budget however large a window it names.
    fn poll_small_body(
        &mut self,
        cx: &mut Context<'_>,
        piece: &mut Vec<u8>,
    ) -> Poll<io::Result<()>> {
        let whole = ready!(self.body.poll_small_rest(cx))?;
        self.has_begun = true;
        let limit = self.limit.min(SMALL as u64);
        match whole {
            Some(whole) if decode_small(self.decoder.inner.coding(), limit, whole, piece) => {
                let len = whole.len();
                Pin::new(&mut self.body).consume(len);
            }
            _ => piece.clear(),
        }
        Poll::Ready(Ok(()))
    }
}
