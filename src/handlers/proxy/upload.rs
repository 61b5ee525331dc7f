//! Streaming the visitor's body to an upstream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::AsyncBufRead;
use tokio::time::Sleep;

use super::request::copy_trailers;
use crate::budget::Budget;
use crate::client::{self, Replay, Upload};
use crate::server::BodyReader;
use crate::{Headers, Result};

/// The visitor's body, on its way to one upstream after another.
pub(super) struct Uploader {
    /// The upstream request's fields, by which trailers are vetted.
    head: Headers,
    body: BodyReader,
    replay: Replay,
    max_replay_size: usize,
    /// `None` until there is a connection, and once the upload has ended.
    upload: Option<Upload>,
    state: State,
}

enum State {
    /// The upstream has until then to ask for the body or to refuse it (RFC 9110 §10.1.1).
    AwaitingContinue(Pin<Box<Sleep>>),
    Copying,
    /// A piece has been queued, and leaves before the next is waited for.
    Flushing,
    Ended,
}

impl Uploader {
    pub(super) fn new(head: Headers, body: BodyReader, max_replay_size: usize) -> Self {
        Self {
            head,
            body,
            replay: Replay::new(Budget::current()),
            max_replay_size,
            upload: None,
            state: State::Copying,
        }
    }

    /// Leaves the last upstream. False if the start of the body is lost, so that no other can have it.
    pub(super) fn rewind(&mut self) -> bool {
        self.upload = None;
        self.state = State::Copying;
        self.replay.rewind()
    }

    /// Starts on `upload`. With a `continue_timeout`, the visitor is not asked for its body until the
    /// upstream wants that or has been silent for so long.
    pub(super) fn begin(&mut self, upload: Upload, continue_timeout: Option<Duration>) {
        self.upload = Some(upload);
        if let Some(timeout) = continue_timeout {
            self.state = State::AwaitingContinue(Box::pin(tokio::time::sleep(timeout)));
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
        self.replay.forget();
        match is_accepted {
            true => self.proceed(),
            false => self.state = State::Ended,
        }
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
        Poll::Ready(
            sent?.or_else(|error| if error.is_timeout() { Err(error.into()) } else { Ok(()) }),
        )
    }

    /// The outer error is the visitor's, and the inner one the upstream's.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<Result<(), client::Error>>> {
        let Some(upload) = &mut self.upload else { return Poll::Pending };
        loop {
            let next = match &mut self.state {
                State::AwaitingContinue(timeout) => {
                    ready!(timeout.as_mut().poll(cx));
                    Ok(State::Copying)
                }
                State::Flushing => ready!(upload.poll_send(cx)).map(|()| State::Copying),
                State::Copying if !self.replay.unsent().is_empty() => {
                    ready!(upload.poll_queue(cx, self.replay.unsent())).map(|len| {
                        self.replay.advance(len);
                        if self.replay.unsent().is_empty() {
                            State::Flushing
                        } else {
                            State::Copying
                        }
                    })
                }
                State::Copying => match ready!(Pin::new(&mut self.body).poll_fill_buf(cx))? {
                    [] => {
                        copy_trailers(&self.head, self.body.trailers(), upload.trailers_mut());
                        ready!(upload.poll_finish(cx)).map(|()| State::Ended)
                    }
                    piece => match ready!(upload.poll_queue(cx, piece)) {
                        Ok(len) => {
                            let is_all = len == piece.len();
                            self.replay.record(&piece[..len], |len| {
                                len <= self.max_replay_size || len <= upload.replay_limit()
                            });
                            Pin::new(&mut self.body).consume(len);
                            Ok(if is_all { State::Flushing } else { State::Copying })
                        }
                        Err(error) => Err(error),
                    },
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
