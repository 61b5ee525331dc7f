//! Streaming the visitor's body to an upstream.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncWrite};
use tokio::time::Sleep;

use super::request::copy_trailers;
use crate::client::{self, Upload};
use crate::server::BodyReader;
use crate::{Headers, Result};

/// Pieces that have arrived together are gathered until they have this many bytes.
const GATHERED: usize = 16 * 1024;

/// The visitor's body, on its way to the upstream.
pub(super) struct Uploader {
    /// The upstream request's fields, by which trailers are vetted.
    head: Headers,
    body: BodyReader,
    /// `None` until there is a connection, and once the upload has ended.
    upload: Option<Upload>,
    state: State,
    /// The bytes that have been queued since the last flush.
    queued: usize,
}

enum State {
    /// The upstream has until then to ask for the body or to refuse it (RFC 9110 §10.1.1).
    AwaitingContinue(Pin<Box<Sleep>>),
    Copying,
    /// What has been queued leaves before more is waited for.
    Flushing,
    Ended,
}

impl Uploader {
    pub(super) fn new(head: Headers, body: BodyReader) -> Self {
        Self { head, body, upload: None, state: State::Copying, queued: 0 }
    }

    /// Leaves an exchange that has been given none of the body.
    pub(super) fn leave(&mut self) {
        self.upload = None;
        self.state = State::Copying;
    }

    /// Starts on `upload`. With a `continue_timeout`, the visitor is not asked for its body until the
    /// upstream wants that or has been silent for so long.
    pub(super) fn begin(&mut self, upload: Upload, continue_timeout: Option<Duration>) {
        self.upload = Some(upload);
        if let Some(timeout) = continue_timeout {
            self.state = State::AwaitingContinue(Box::pin(tokio::time::sleep(timeout)));
        }
    }

    /// Queues the start of the body if that has arrived, so that it shares its packets with the head.
    pub(super) fn queue_start(&mut self, cx: &mut Context<'_>) {
        // A failure on either side lasts, and is met again when this is polled.
        if let (State::Copying, Some(upload)) = (&self.state, &mut self.upload)
            && let Poll::Ready(Ok(piece @ [_, ..])) = Pin::new(&mut self.body).poll_fill_buf(cx)
            && let Poll::Ready(Ok(len)) = Pin::new(&mut *upload).poll_write(cx, piece)
        {
            Pin::new(&mut self.body).consume(len);
            self.queued = len;
            self.body.try_splice(cx, upload);
        }
    }

    /// The upstream has asked for the body.
    pub(super) fn proceed(&mut self) {
        if let State::AwaitingContinue(_) = self.state {
            self.state = State::Copying;
        }
    }

    /// The head of the response has come. Unless it accepts the request, no more of the body is wanted.
    pub(super) fn answered(&mut self, is_accepted: bool) {
        if is_accepted { self.proceed() } else { self.state = State::Ended }
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    /// Ready when the upload ends. It fails by the visitor's fault, or if the upstream stalls. If that
    /// stops reading in any other way, its response says why.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result> {
        let sent = ready!(self.poll_send(cx));
        self.upload = None;
        self.state = State::Ended;
        Poll::Ready(match sent?.map_err(io::Error::downcast::<client::Error>) {
            Err(Ok(error)) if error.is_timeout() => Err(error.into()),
            _ => Ok(()),
        })
    }

    /// The outer error is the visitor's, and the inner one the upstream's.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<io::Result<()>>> {
        let Some(upload) = &mut self.upload else { return Poll::Pending };
        loop {
            let next = match &mut self.state {
                State::AwaitingContinue(timeout) => {
                    ready!(timeout.as_mut().poll(cx));
                    Ok(State::Copying)
                }
                State::Flushing => {
                    self.queued = 0;
                    ready!(Pin::new(&mut *upload).poll_flush(cx)).map(|()| State::Copying)
                }
                State::Copying if self.body.try_splice(cx, upload) > 0 => Ok(State::Copying),
                State::Copying => match Pin::new(&mut self.body).poll_fill_buf(cx)? {
                    Poll::Pending if self.queued == 0 => return Poll::Pending,
                    Poll::Pending => Ok(State::Flushing),
                    Poll::Ready([]) => {
                        copy_trailers(&self.head, self.body.trailers(), upload.trailers_mut());
                        ready!(Pin::new(&mut *upload).poll_shutdown(cx)).map(|()| State::Ended)
                    }
                    Poll::Ready(piece) => {
                        let available = piece.len();
                        ready!(Pin::new(&mut *upload).poll_write(cx, piece)).map(|len| {
                            Pin::new(&mut self.body).consume(len);
                            self.queued += len;
                            let is_due = len == available && self.queued >= GATHERED;
                            if is_due { State::Flushing } else { State::Copying }
                        })
                    }
                },
                State::Ended => return Poll::Ready(Ok(Ok(()))),
            };
            match next {
                Ok(state) => self.state = state,
                Err(error) => return Poll::Ready(Ok(Err(error))),
            }
        }
    }
}
