//! Looking at the start of a body, which then goes on whole.

use std::io;

use super::ctx::RequestCtx;
use crate::ProtocolError;
use crate::budget::{Reservation, SMALL};
use crate::coding::{Coding, Decoder, UndecodableRequest};
use crate::transport::misuse;

/// The most that is decoded in one step.
const PIECE: usize = 16 * 1024;

/// The start of a coded body, decoded. It is among the request's values, and ends with them.
struct Decoded {
    bytes: Vec<u8>,
    memory: Reservation,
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
            self.read_start(len).await?;
            let start = self.body_start()?;
            return Ok(&start[..len.min(start.len())]);
        }
        self.values.remove::<Decoded>();
        let decoded = Box::pin(self.decode_start(coding, len)).await?;
        self.values.insert(decoded);
        Ok(self.values.get().map_or(&[], |decoded: &Decoded| &decoded.bytes))
    }

    /// As much of the body as is in memory.
    fn body_start(&self) -> io::Result<&[u8]> {
        let body = &self.request.parts.body;
        match self.has_unread_body() {
            true => Ok(&body.buffer),
            false => body.bytes().ok_or_else(|| misuse(body.absence())),
        }
    }

    async fn decode_start(&mut self, coding: Coding, len: usize) -> io::Result<Decoded> {
        let (mut decoder, mut decoder_memory) =
            (Decoder::new(coding, self.max_body_size()), Reservation::new(Some(self.account())));
        let mut decoded =
            Decoded { bytes: Vec::new(), memory: Reservation::new(Some(self.account())) };
        let (mut read, max_read) = (0, len.saturating_mul(2).saturating_add(SMALL));
        while decoded.bytes.len() < len {
            tokio::task::coop::consume_budget().await;
            let needed = decoder.memory_for(&self.body_start()?[read..]);
            decoder_memory.cover(needed, needed).await?;
            let (start, room) = (decoded.bytes.len(), PIECE.min(len - decoded.bytes.len()));
            decoded.memory.grow(&mut decoded.bytes, room, None, len as u64).await?;
            decoded.bytes.resize(start + room, 0);
            let step = decoder
                .step(&self.body_start()?[read..], &mut decoded.bytes[start..])
                .map_err(UndecodableRequest)?;
            decoded.bytes.truncate(start + step.written);
            read += step.read;
            if !step.is_stalled() {
                continue;
            } else if !self.has_unread_body() {
                decoder.finish().map_err(UndecodableRequest)?;
                break;
            } else if read >= max_read {
                return Err(ProtocolError::BodyTooLarge { limit: max_read as u64 }.into());
            }
            self.read_start(self.body_start()?.len() + 1).await?;
        }
        Ok(decoded)
    }
}
