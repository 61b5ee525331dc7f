//! Sending a body that is a reader, in such a way that it can be put back if the server refuses it.

use std::io::{self, Cursor};
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt as _};

use super::upload::Sink;
use crate::client::replay::Replay;
use crate::client::settings::Settings;
use crate::message::{Body, Source};
use crate::transport::{BodySink, send_reader, write_all};

pub(super) struct Rewindable {
    /// `None` once it has ended, after which it must not be read.
    reader: Option<Pin<Box<dyn AsyncRead + Send>>>,
    len: Option<u64>,
    replay: Replay,
}

impl Rewindable {
    /// Takes the reader out of `body`, if it has one.
    pub(super) fn take(body: &mut Body, settings: &Settings) -> Option<Box<Self>> {
        match std::mem::replace(&mut body.source, Source::Spent) {
            Source::Reader { reader, len } => {
                let reader = Some(reader.into_inner().unwrap_or_else(PoisonError::into_inner));
                Some(Box::new(Self { reader, len, replay: Replay::new(settings.budget()) }))
            }
            other => {
                body.source = other;
                None
            }
        }
    }

    /// Like [`send_body`](crate::transport::send_body), for the `body` that it was taken from.
    pub(super) async fn send(&mut self, body: &mut Body, sink: &mut Sink<'_>) -> io::Result<()> {
        if let Some(reader) = &mut self.reader {
            let mut recorder = Recorder { sink, replay: &mut self.replay };
            send_reader(reader, self.len, &mut body.buffer, &mut recorder).await?;
        }
        self.reader = None;
        write_all(sink, &body.tail).await
    }

    /// Leaves `body` as good as unread, unless its start is lost.
    pub(super) fn put_back(mut self, body: &mut Body) {
        if self.replay.rewind() {
            let rest = self.reader.unwrap_or_else(|| Box::pin(tokio::io::empty()));
            let reader = Box::pin(Cursor::new(self.replay).chain(rest));
            body.source = Source::Reader { reader: Mutex::new(reader), len: self.len };
        }
    }
}

struct Recorder<'a, 'b> {
    sink: &'a mut Sink<'b>,
    replay: &'a mut Replay,
}

impl BodySink for Recorder<'_, '_> {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(self.sink.poll_write(cx, bytes));
        // After a failure these are all that has been read and not written.
        let len = *written.as_ref().unwrap_or(&bytes.len());
        self.replay.record(&bytes[..len], |len| len <= self.sink.replay_limit());
        Poll::Ready(written)
    }

    fn idle(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        self.sink.idle(cx)
    }
}
