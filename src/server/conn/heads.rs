//! Getting from one request to the head of the next.

use std::task::{Context, Poll, ready};

use super::Exchange;
use crate::Request;
use crate::transport::Stall;
use crate::wire::{Field, HeadParser, ProtocolError};

/// RFC 9112 §2.2 asks a server to skip at least one empty line before a request.
const MAX_BLANK_BYTES: u8 = 64;

pub(super) enum Arrival {
    /// A turn has begun for a request that is now in the context.
    Request,
    /// A turn has begun for a head that has to be refused.
    Refused(ProtocolError),
    /// Everything is answered and flushed, and the stream has the waker.
    Nothing,
    Closed,
}

#[derive(Default)]
pub(super) struct Heads {
    parser: HeadParser,
    fields: Vec<Field>,
    timer: Stall,
    /// Counts heads. As the timer's measure of progress, it makes the timeout span a whole one.
    serial: u64,
}

impl Heads {
    /// Answers every whole request in the buffer before it writes or reads again.
    #[inline]
    pub(super) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        exchange: &mut Exchange,
        request: &mut Request,
    ) -> Poll<Arrival> {
        let arrival = ready!(self.poll_head(cx, exchange, request));
        self.serial += 1;
        Poll::Ready(match arrival {
            Ok(Arrival::Request) => Arrival::Request,
            Ok(other) => {
                self.parser.reset();
                other
            }
            Err(error) => self.refuse(exchange, request, error),
        })
    }

    #[inline]
    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        exchange: &mut Exchange,
        request: &mut Request,
    ) -> Poll<Result<Arrival, ProtocolError>> {
        loop {
            if !exchange.channel.is_congested() && self.parse(exchange, request)? {
                return Poll::Ready(Ok(Arrival::Request));
            }
            if exchange.channel.has_output() {
                let was_congested = exchange.channel.is_congested();
                if ready!(exchange.poll_flush(cx)).is_err() {
                    return Poll::Ready(Ok(Arrival::Closed));
                }
                exchange.link.quiet_since.set(exchange.link.worker.now());
                if was_congested {
                    continue;
                }
            }
            let in_head = !exchange.channel.input().is_empty();
            return Poll::Ready(match exchange.channel.poll_fill(cx) {
                Poll::Ready(Ok(1..)) => continue,
                Poll::Ready(Ok(0)) if in_head => Err(ProtocolError::IncompleteHead),
                Poll::Ready(_) => {
                    exchange.channel.stream.announce_close(cx);
                    Ok(Arrival::Closed)
                }
                Poll::Pending if in_head => {
                    let timeout = exchange.link.worker.config().head_timeout;
                    ready!(self.timer.poll_expired(cx, self.serial, timeout));
                    Err(ProtocolError::HeadTimeout)
                }
                Poll::Pending => Ok(Arrival::Nothing),
            });
        }
    }

    /// Begins a turn if the input starts with a whole head.
    #[inline]
    fn parse(
        &mut self,
        exchange: &mut Exchange,
        request: &mut Request,
    ) -> Result<bool, ProtocolError> {
        if let [b'\r' | b'\n', ..] = exchange.channel.input() {
            skip_blank_lines(exchange)?;
        }
        let input = exchange.channel.input();
        if let [] | [b'\r'] = input {
            return Ok(false);
        }
        let limits = exchange.link.worker.config().head_limits;
        let Some(head) = self.parser.request(input, &mut self.fields, limits)? else {
            return Ok(false);
        };
        request.receive(&head, input, &mut self.fields)?;
        exchange.channel.consume(head.len);
        exchange.begin_turn(Some(&head));
        Ok(true)
    }

    #[cold]
    fn refuse(
        &mut self,
        exchange: &mut Exchange,
        request: &mut Request,
        error: ProtocolError,
    ) -> Arrival {
        self.parser.reset();
        request.reset();
        exchange.begin_turn(None);
        if exchange.channel.input().starts_with(b"HEAD ") {
            exchange.turn.verb = super::exchange::Verb::Head;
        }
        Arrival::Refused(error)
    }
}

#[cold]
fn skip_blank_lines(exchange: &mut Exchange) -> Result<(), ProtocolError> {
    loop {
        let len = match exchange.channel.input() {
            [b'\r', b'\n', ..] => 2,
            [b'\n', ..] => 1,
            _ => return Ok(()),
        };
        let skipped = exchange.link.blank_bytes.get() + len;
        if skipped > MAX_BLANK_BYTES {
            return Err(ProtocolError::TooManyBlankLines);
        }
        exchange.link.blank_bytes.set(skipped);
        exchange.channel.consume(len.into());
    }
}
