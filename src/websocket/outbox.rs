//! The sending side of a connection: frames into its output, and that into the stream.

use std::cell::RefCell;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::Interest;

use super::{CloseCode, Error, buffers, deflate};
use crate::push::{Payload, SharedMessage};
use crate::transport::{BufferedIo, Progress, Timer, deadline_after};
use crate::wire::websocket::handshake::Deflate;
use crate::wire::websocket::{MAX_CONTROL_LEN, Opcode, Role, apply_mask, write_header};

pub(super) struct Outbox {
    role: Role,
    deflate: Option<Deflate>,
    /// Only while a flush has to wait.
    stall: Option<Box<Stall>>,
}

#[derive(Default)]
struct Stall {
    timer: Timer,
    progress: Progress,
    /// Only the latest ping is answered meanwhile (RFC 6455 §5.5.3), so a flood fills nothing.
    last_ping: Option<Vec<u8>>,
}

/// Each method queues a whole frame, so a call that is dropped never leaves half of one.
impl Outbox {
    pub(super) fn new(role: Role, deflate: Option<Deflate>) -> Self {
        Self { role, deflate, stall: None }
    }

    #[inline]
    pub(super) fn message(
        &self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        payload: Payload<'_>,
    ) -> Result<(), Error> {
        let compressed = self.may_compress(payload).then(|| deflate::compress(payload.bytes()));
        let compressed = compressed.flatten();
        let queued = self.data(cx, io, payload, compressed.as_deref());
        compressed.into_iter().for_each(buffers::give_back);
        queued
    }

    #[inline]
    pub(super) fn shared(
        &self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        message: &SharedMessage,
    ) -> Result<(), Error> {
        let payload = message.payload();
        self.data(
            cx,
            io,
            payload,
            self.may_compress(payload).then(|| message.compressed(deflate::compress)).flatten(),
        )
    }

    pub(super) fn ping(&self, io: &mut BufferedIo) -> Result<(), Error> {
        self.copy(io, Opcode::Ping, false, b"")
    }

    pub(super) fn pong(&mut self, io: &mut BufferedIo, ping: &[u8]) -> Result<(), Error> {
        match &mut self.stall {
            Some(stall) if io.is_congested() => stall.last_ping = Some(ping.to_vec()),
            _ => self.copy(io, Opcode::Pong, false, ping)?,
        }
        Ok(())
    }

    /// As much of `reason` is sent as fits.
    pub(super) fn close(
        &mut self,
        io: &mut BufferedIo,
        code: CloseCode,
        reason: &str,
    ) -> Result<(), Error> {
        self.stall.iter_mut().for_each(|stall| stall.last_ping = None);
        let fits = (0..=MAX_CONTROL_LEN - 2).rev().find_map(|len| reason.get(..len));
        let payload = [&code.as_u16().to_be_bytes(), fits.unwrap_or_default().as_bytes()].concat();
        self.copy(io, Opcode::Close, false, if code == CloseCode::NO_CODE { &[] } else { &payload })
    }

    #[inline]
    pub(super) fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    pub(super) fn forget_stall(&mut self) {
        self.stall = None;
    }

    /// Writes out all output. It fails once the peer has taken nothing for `timeout`.
    #[inline]
    pub(super) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        timeout: Duration,
    ) -> Poll<Result<(), Error>> {
        while io.poll_flush(cx).map_err(Error::from_io)?.is_ready() {
            match self.stall.take().and_then(|stall| stall.last_ping) {
                Some(ping) => self.pong(io, &ping)?,
                None => return Poll::Ready(Ok(())),
            }
        }
        let Stall { timer, progress, .. } = &mut **self.stall.get_or_insert_default();
        let (written, waiting) = (io.bytes_written(), (&io.stream, Interest::WRITABLE));
        ready!(
            progress.poll_stalled(cx, timer, written, waiting, |at| deadline_after(at, timeout))
        );
        Poll::Ready(Err(Error::Timeout))
    }

    #[inline]
    fn may_compress(&self, payload: Payload<'_>) -> bool {
        self.deflate.is_some_and(|deflate| deflate.admits(payload.bytes().len()))
    }

    #[inline]
    fn data(
        &self,
        cx: &mut Context<'_>,
        io: &mut BufferedIo,
        payload: Payload<'_>,
        compressed: Option<&[u8]>,
    ) -> Result<(), Error> {
        let opcode = if let Payload::Text(_) = payload { Opcode::Text } else { Opcode::Binary };
        let bytes = compressed.unwrap_or(payload.bytes());
        if self.role == Role::Client || BufferedIo::is_small(bytes) {
            return self.copy(io, opcode, compressed.is_some(), bytes);
        }
        write_header(io.borrow_output(), opcode, compressed.is_some(), bytes.len(), None);
        io.push(cx, bytes, usize::MAX).map(drop).map_err(Error::from_io)
    }

    #[inline]
    fn copy(
        &self,
        io: &mut BufferedIo,
        opcode: Opcode,
        is_compressed: bool,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let mask =
            (self.role == Role::Client).then(new_mask).transpose().map_err(Error::from_io)?;
        let out = io.borrow_output();
        write_header(out, opcode, is_compressed, bytes.len(), mask);
        let start = out.len();
        out.extend_from_slice(bytes);
        mask.into_iter().for_each(|mask| _ = apply_mask(&mut out[start..], mask));
        Ok(())
    }
}

/// A mask that whoever supplies the payload cannot guess (RFC 6455 §10.3). One system call makes 64.
fn new_mask() -> io::Result<[u8; 4]> {
    thread_local!(static MASKS: RefCell<([[u8; 4]; 64], usize)> = const { RefCell::new(([[0; 4]; 64], 0)) });
    MASKS.with_borrow_mut(|(masks, left)| {
        if *left == 0 {
            getrandom::fill(masks.as_flattened_mut()).map_err(io::Error::other)?;
            *left = masks.len();
        }
        *left -= 1;
        Ok(masks[*left])
    })
}
