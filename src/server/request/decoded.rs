//! A request's body with its content coding undone, whole or piece by piece.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{io, mem};

use tokio::io::AsyncBufRead;
use tokio::task::coop;

use super::ctx::RequestCtx;
use super::handle::Handle;
use super::reader::{BodyReader, Transform};
use crate::Headers;
use crate::budget::{Account, Reservation, SMALL};
use crate::coding::{Coding, DecodeError, Decoder, UndecodableRequest, decode_small};
use crate::message::{Source, URLENCODED};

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
            decoder: Decoder::new(coding, self.max_body_size()),
            limit: self.max_body_size(),
            has_begun: false,
            memory: Reservation::new(Some(account)),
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
            let (limit, mut memory) =
                (self.max_body_size(), Reservation::new(Some(self.account())));
            let body = &mut self.request.parts_mut().body;
            body.set_source(Source::Spent);
            let mut decoded = mem::take(&mut body.buffer);
            while let Some(piece) = reader.chunk().await? {
                memory.grow(&mut decoded, piece.len(), None, limit).await?;
                decoded.extend_from_slice(piece);
            }
            let parts = self.request.parts_mut();
            parts.body.clear();
            parts.body.buffer = decoded;
            parts.trailers.clone_from(reader.trailers());
            parts.describe_coding(Coding::Identity);
            drop(reader);
            self.adopt_decoded_body(memory).await?;
        }
        self.read_body().await
    }

    /// Whether the body is coded JSON or a coded urlencoded form. `request.json` and `request.form` cannot
    /// wait for memory, so such a body is decoded before a plain handler is called.
    #[inline]
    pub(crate) fn has_coded_input(&self) -> bool {
        let body = &self.request.parts.body;
        !(body.is_buffer() && body.buffer.is_empty()) && self.is_body_coded_input()
    }

    fn is_body_coded_input(&self) -> bool {
        let request = &self.request;
        request.content_coding().is_ok_and(|coding| coding != Coding::Identity)
            && request.media_type().is_some_and(|it| it.is_json() || it.is(URLENCODED))
            && (self.has_unread_body() || request.try_body().is_some())
    }

    /// Boxed, so that it adds nothing to the future of each plain handler.
    #[cold]
    pub(crate) fn decode_input(&mut self) -> Pin<Box<dyn Future<Output = io::Result<()>> + '_>> {
        Box::pin(async { self.read_decoded_body().await.map(drop) })
    }
}

struct Decoding {
    body: BodyReader,
    decoder: Decoder,
    limit: u64,
    /// Whether it is too late to decode the body in one go.
    has_begun: bool,
    /// Covers the decoder.
    memory: Reservation,
}

impl Transform for Decoding {
    fn poll_piece(&mut self, cx: &mut Context<'_>, piece: &mut Vec<u8>) -> Poll<io::Result<()>> {
        let polled = self.poll_decode(cx, piece);
        piece.truncate(if let Poll::Ready(Ok(len)) = polled { len } else { 0 });
        polled.map_ok(drop)
    }

    fn trailers(&self) -> &Headers {
        self.body.trailers()
    }
}

impl Decoding {
    /// Decodes into the front of `piece`, and returns how many bytes those are. None is the end.
    fn poll_decode(
        &mut self,
        cx: &mut Context<'_>,
        piece: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        loop {
            // One read can decode to gigabytes, and other connections must get their turn.
            ready!(coop::poll_proceed(cx)).made_progress();
            ready!(self.body.poll_turn(cx));
            piece.resize(PIECE, 0);
            let mut progress = self.decoder.step(&[], piece).map_err(UndecodableRequest)?;
            if progress.is_stalled() {
                let input = ready!(Pin::new(&mut self.body).poll_fill_buf(cx))?;
                if input.is_empty() {
                    return Poll::Ready(self.finish().map(|()| 0));
                }
                let bytes = self.decoder.memory_for(input);
                if bytes > SMALL as u64 && !self.has_begun {
                    match ready!(self.poll_small_body(cx, piece))? {
                        0 => continue,
                        len => return Poll::Ready(Ok(len)),
                    }
                }
                ready!(self.memory.poll_cover(cx, bytes, bytes))?;
                self.has_begun = true;
                progress = self.decoder.step(input, piece).map_err(UndecodableRequest)?;
                Pin::new(&mut self.body).consume(progress.read);
            }
            if progress.written > 0 {
                return Poll::Ready(Ok(progress.written));
            }
        }
    }

    /// Decodes a body that is small, and stays so, in one go. No decoder is then held while anything
    /// is awaited, so it needs none of the budget however large a window it names.
    fn poll_small_body(
        &mut self,
        cx: &mut Context<'_>,
        piece: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        let whole = ready!(self.body.poll_small_rest(cx))?;
        self.has_begun = true;
        let limit = self.limit.min(SMALL as u64);
        piece.clear();
        match whole {
            Some(whole) if decode_small(self.decoder.coding(), limit, whole, piece) => {
                let len = whole.len();
                Pin::new(&mut self.body).consume(len);
                Poll::Ready(Ok(piece.len()))
            }
            _ => Poll::Ready(Ok(0)),
        }
    }

    /// The handler may keep this reader for long, so the decoder's memory is given back now.
    fn finish(&mut self) -> io::Result<()> {
        self.decoder.finish().map_err(UndecodableRequest)?;
        self.decoder = Decoder::new(self.decoder.coding(), self.limit);
        self.memory.set(0);
        Ok(())
    }
}
