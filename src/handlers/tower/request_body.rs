//! [`RequestBody`]: a request's body in a form that is `Send`.
//!
//! The connection belongs to its worker's thread, so a [`Feed`] stays there and passes frames on.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http_body::{Body, Frame, SizeHint};
use tokio::sync::{mpsc, oneshot};

use super::grpc::Pauses;
use crate::server::BodyReader;
use crate::{ConvertError, Headers, ProtocolError, RequestCtx};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A frame, a failure, or `None` for the body's true end.
type Piece = Option<io::Result<Frame<Bytes>>>;

/// The body of the request that a [`ServiceHandler`](super::ServiceHandler) gives its service.
///
/// Nothing is read, and no `100 Continue` is sent, until it is first polled. It can be read from
/// any task until the response has ended. After that, what has not arrived is an error.
#[derive(Debug)]
pub struct RequestBody {
    state: State,
    left: Option<u64>,
}

#[derive(Debug)]
enum State {
    InMemory(VecDeque<io::Result<Frame<Bytes>>>),
    Arriving { start: Option<oneshot::Sender<()>>, pieces: mpsc::Receiver<Piece> },
}

/// Reads the body from the connection, as the service asks for it.
#[derive(Default)]
pub(super) struct Feed {
    /// `None` once there is no more to pass on.
    running: Option<Pin<Box<dyn Future<Output = Option<ProtocolError>>>>>,
    fault: Option<ProtocolError>,
}

impl RequestBody {
    /// Takes the body from `ctx`. It moves only [during](Feed::during) a wait of the feed's.
    pub(super) fn take(ctx: &mut RequestCtx, pauses: Option<Pauses>) -> (Self, Feed) {
        if let Some(bytes) = ctx.request.try_body() {
            let data = (!bytes.is_empty()).then(|| Ok(data_frame(bytes)));
            let frames = data.into_iter().chain(trailer_frame(ctx.request.trailers())).collect();
            return (
                Self { state: State::InMemory(frames), left: Some(bytes.len() as u64) },
                Feed::default(),
            );
        }
        let (start, started) = oneshot::channel();
        let (sender, pieces) = mpsc::channel(1);
        let state = State::Arriving { start: Some(start), pieces };
        let body = Self { state, left: ctx.request.content_length() };
        let running = Box::pin(feed(ctx.body_reader(), pauses, started, sender));
        (body, Feed { running: Some(running), fault: None })
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Piece> {
        let piece = match &mut self.state {
            State::InMemory(frames) => frames.pop_front(),
            State::Arriving { start, pieces } => {
                _ = start.take().map(|start| start.send(()));
                let over = || Some(Err(io::Error::other("the request ended before its body")));
                ready!(pieces.poll_recv(cx)).unwrap_or_else(over)
            }
        };
        match &piece {
            Some(Ok(frame)) => {
                let len = frame.data_ref().map_or(0, Bytes::len) as u64;
                self.left = self.left.map(|left| left.saturating_sub(len));
            }
            Some(Err(_)) => {}
            None => self.state = State::InMemory(VecDeque::new()),
        }
        Poll::Ready(piece)
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.state, State::InMemory(frames) if frames.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Feed {
    /// Awaits `main`, and passes frames on meanwhile.
    pub(super) fn during<F: Future>(
        &mut self,
        mut main: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |cx| {
            let polled = main.as_mut().poll(cx);
            if polled.is_pending()
                && let Some(running) = &mut self.running
            {
                self.fault = ready!(running.as_mut().poll(cx));
                self.running = None;
            }
            polled
        })
    }

    /// What was wrong with the body, if that was the client's doing.
    pub(super) fn fault(&self) -> Option<ProtocolError> {
        self.fault
    }
}

/// Ends with the body, or once nobody wants more of it. Returns the client's fault, if there is one.
async fn feed(
    mut reader: BodyReader,
    mut pauses: Option<Pauses>,
    start: oneshot::Receiver<()>,
    pieces: mpsc::Sender<Piece>,
) -> Option<ProtocolError> {
    start.await.ok()?;
    loop {
        let room = pieces.reserve().await.ok()?;
        if let Some(pauses) = &pauses {
            reader.set_read_timeout(pauses.read_timeout());
        }
        match reader.chunk().await {
            Ok(Some(bytes)) => {
                if let Some(pauses) = &mut pauses {
                    pauses.advance(bytes);
                }
                room.send(Some(Ok(data_frame(bytes))));
            }
            Ok(None) => break,
            Err(error) => {
                let fault = error.get_ref().and_then(|cause| cause.downcast_ref()).copied();
                room.send(Some(Err(error)));
                return fault;
            }
        }
    }
    if let Some(trailers) = trailer_frame(reader.trailers()) {
        pieces.send(Some(trailers)).await.ok()?;
    }
    _ = pieces.send(None).await;
    None
}

pub(super) fn data_frame(bytes: &[u8]) -> Frame<Bytes> {
    Frame::data(Bytes::copy_from_slice(bytes))
}

pub(super) fn trailer_frame(trailers: &Headers) -> Piece {
    let convert = || HeaderMap::try_from(trailers).map(Frame::trailers).map_err(io::Error::other);
    (!trailers.is_empty()).then(convert)
}

/// A service cannot know that this crate refuses a framing field there, so that is left out and the rest arrive.
pub(super) fn append_trailers(map: &HeaderMap, trailers: &mut Headers) -> Result<(), ConvertError> {
    let mut sent =
        map.iter().filter(|(name, _)| ![CONTENT_LENGTH, TRANSFER_ENCODING].contains(name));
    let appended = sent.try_for_each(|(name, value)| trailers.try_append(name, value));
    appended.map_err(|_| ConvertError::InvalidField)
}
