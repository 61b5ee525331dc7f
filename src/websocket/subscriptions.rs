//! The broadcasts that a WebSocket follows, and moving their messages into its output.

use std::task::{Context, Poll, Waker};

use super::error::Error;
use super::outbox::Outbox;
use super::scheduling::Turn;
use crate::push::{Broadcast, Lagged, Subscription};
use crate::transport::BufferedIo;

#[derive(Default)]
pub(super) struct Subscriptions(Vec<Subscription>);

impl Subscriptions {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// False if it follows `broadcast` already.
    pub(super) fn add(&mut self, broadcast: &Broadcast) -> bool {
        if self.0.iter().any(|it| it.is_to(broadcast)) {
            return false;
        }
        if self.0.is_empty() {
            // Most sockets follow only one, and `push` would make room for four.
            self.0.reserve_exact(1);
        }
        self.0.push(broadcast.subscribe());
        true
    }

    pub(super) fn remove(&mut self, broadcast: &Broadcast) {
        self.0.retain(|it| !it.is_to(broadcast));
    }

    /// Queues what has been broadcast, as far as there is room. The rest waits in its channel.
    pub(super) fn queue(
        &mut self,
        cx: &mut Context<'_>,
        outbox: &mut Outbox,
        io: &mut BufferedIo,
        turn: &mut Turn,
    ) -> Result<(), Error> {
        for index in 0..self.0.len() {
            while !outbox.is_full(io)
                && turn.poll_proceed(cx).is_ready()
                && queue_next(cx, &mut self.0[index], outbox, io, turn)?
            {}
            if outbox.is_full(io) {
                // A busy channel must not starve those behind it. A flush comes back for the rest.
                self.0.rotate_left(index + 1);
                break;
            }
        }
        Ok(())
    }

    /// Queues all that has been broadcast so far, ahead of a close. False if the peer is too far behind
    /// for that.
    #[cold]
    pub(super) fn queue_last(
        &mut self,
        outbox: &mut Outbox,
        io: &mut BufferedIo,
        turn: &mut Turn,
    ) -> bool {
        let cx = &mut Context::from_waker(Waker::noop());
        self.0.iter_mut().all(|subscription| {
            (0..subscription.waiting()).all(|_| {
                let has_room = !outbox.is_full(io)
                    || (outbox.poll_drain(cx, io) == Poll::Ready(Ok(())) && !outbox.is_full(io));
                has_room && queue_next(cx, subscription, outbox, io, turn).is_ok()
            })
        })
    }
}

/// Queues the next message of `subscription`. False if there is none.
fn queue_next(
    cx: &mut Context<'_>,
    subscription: &mut Subscription,
    outbox: &mut Outbox,
    io: &mut BufferedIo,
    turn: &mut Turn,
) -> Result<bool, Error> {
    let Poll::Ready(next) = subscription.poll_peek(cx) else { return Ok(false) };
    let message = next.map_err(|Lagged| Error::Lagged)?;
    subscription.advance();
    turn.count_bytes(message.payload().bytes().len());
    outbox.shared(cx, io, &message).map(|()| true)
}
