//! Writing events so that none is torn, and a large one is not copied into the connection's output.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::writer::BodyWriter;
use crate::budget::{Reservation, SMALL};
use crate::message::BodySink;
use crate::push::{Lagged, SharedMessage, Unsent};
use crate::sync::WakerSet;

pub(super) struct EventWriter {
    body: BodyWriter,
    /// The calls that wait for room. The connection wakes only the last.
    waiting: WakerSet,
    /// The end of a large event. Whoever writes next sends it first.
    unsent: Option<Box<Unsent>>,
}

impl EventWriter {
    pub(super) fn new(body: BodyWriter) -> Self {
        Self { body, waiting: WakerSet::default(), unsent: None }
    }

    /// Takes all of `bytes` or none, once there is room.
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<()>> {
        let written = match self.poll_unsent(cx) {
            Poll::Ready(Ok(())) => self.body.poll_write_whole(cx, bytes),
            unfinished => unfinished,
        };
        if written.is_pending() {
            self.waiting.register(cx.waker());
        } else {
            self.waiting.remove(cx.waker());
            self.waiting.wake_all();
        }
        written
    }

    /// Like [`Self::poll_write`], for an event that goes on with the last `left` bytes of `message`.
    pub(super) fn poll_write_shared(
        &mut self,
        cx: &mut Context<'_>,
        front: &[u8],
        (message, left): (&Arc<SharedMessage>, usize),
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_write(cx, front))?;
        let budget = self.body.budget()?;
        self.leave(Unsent::shared(message, SharedMessage::encoded_event, left, Some(&budget)));
        Poll::Ready(Ok(()))
    }

    /// Ready when a large event may be [left](Self::leave) here.
    pub(super) fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_write(cx, b"")
    }

    /// Has `event` sent ahead of whatever is written next.
    pub(super) fn leave(&mut self, event: Unsent) {
        self.unsent = Some(Box::new(event));
    }

    /// Ready once all of the last event has been written.
    pub(super) fn poll_finished(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.unsent.is_none() {
            return Poll::Ready(Ok(()));
        }
        ready!(self.poll_unsent(cx))?;
        self.waiting.wake_all();
        Poll::Ready(Ok(()))
    }

    pub(super) fn reservation(&self) -> io::Result<Reservation> {
        self.body.reservation()
    }

    pub(super) fn abort(&mut self) -> io::Result<()> {
        self.unsent = None;
        self.body.abort()
    }

    fn poll_unsent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(unsent) = &mut self.unsent {
            let written = unsent.advance(|rest| {
                let piece = &rest[..rest.len().min(SMALL)];
                self.body.poll_write(cx, piece).map_ok(|len| *rest = &rest[len..])
            });
            match written {
                Ok(written) => ready!(written)?,
                // No `reset` fits in the middle of an event. The client gets one when it comes back.
                Err(Lagged) => {
                    self.abort()?;
                    let cause = "the client has fallen too far behind a broadcast";
                    return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, cause)));
                }
            }
            self.unsent.take_if(|unsent| unsent.is_empty());
        }
        Poll::Ready(Ok(()))
    }
}
