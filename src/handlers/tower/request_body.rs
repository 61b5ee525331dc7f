//! [`RequestBody`]: a request's body in a form that is `Send`.
//!
//! The connection belongs to its worker's thread, so a [`Feed`] stays there and passes frames on.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http_body::{Body, Frame, SizeHint};

use super::grpc::Pauses;
use crate::handlers::util::lock;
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
    Arriving(Arc<Mutex<Slot>>),
}

/// Where a feed leaves one piece at a time for its body.
#[derive(Debug, Default)]
struct Slot {
    piece: Option<Piece>,
    /// Whether the body has been polled.
    is_wanted: bool,
    /// Whether the feed has stopped.
    is_closed: bool,
    /// The task that waits for a piece.
    body: Option<Waker>,
    /// The task that waits to put one here.
    feed: Option<Waker>,
}

/// Reads the body from the connection, as the service asks for it.
#[derive(Default)]
pub(super) struct Feed {
    /// `None` once there is no more to pass on.
    source: Option<Source>,
    slot: Weak<Mutex<Slot>>,
    fault: Option<ProtocolError>,
}

struct Source {
    reader: BodyReader,
    pauses: Option<Pauses>,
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
        let slot = Arc::default();
        let left = ctx.request.content_length();
        let source = Some(Source { reader: ctx.body_reader(), pauses });
        let feed = Feed { source, slot: Arc::downgrade(&slot), fault: None };
        (Self { state: State::Arriving(slot), left }, feed)
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Piece> {
        let piece = match &mut self.state {
            State::InMemory(frames) => frames.pop_front(),
            State::Arriving(slot) => ready!(poll_slot(slot, cx)),
        };
        match &piece {
            Some(Ok(frame)) if frame.is_data() => {
                let len = frame.data_ref().map_or(0, Bytes::len) as u64;
                self.left = self.left.map(|left| left.saturating_sub(len));
            }
            Some(Err(_)) => {}
            // Trailers end it too.
            Some(Ok(_)) | None => self.state = State::InMemory(VecDeque::new()),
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

/// Takes the next piece, and asks the feed for another.
fn poll_slot(slot: &Mutex<Slot>, cx: &Context<'_>) -> Poll<Piece> {
    let mut slot = lock(slot);
    slot.is_wanted = true;
    let over = || Some(Err(io::Error::other("the request ended before its body")));
    let piece = slot.piece.take().or_else(|| slot.is_closed.then(over));
    slot.body = piece.is_none().then(|| cx.waker().clone());
    let feed = slot.feed.take();
    drop(slot);
    feed.into_iter().for_each(Waker::wake);
    piece.map_or(Poll::Pending, Poll::Ready)
}

impl Feed {
    /// Awaits `main`, and passes frames on meanwhile.
    ///
    /// The body is nearly always read within `main`. So that is polled again as soon as there is a
    /// piece, and neither side has to wake the other.
    pub(super) fn during<F: Future>(
        &mut self,
        mut main: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |cx| {
            let Some(slot) = self.slot.upgrade() else {
                self.source = None;
                return main.as_mut().poll(cx);
            };
            lock(&slot).feed = None;
            let mut polled = main.as_mut().poll(cx);
            // The other reference is the body's, which `main` may drop.
            while polled.is_pending() && Arc::strong_count(&slot) > 1 && self.fill(&slot, cx) {
                polled = main.as_mut().poll(cx);
            }
            // If a piece is still there, whoever waits for it is elsewhere.
            let mut slot = lock(&slot);
            let body = if slot.piece.is_some() { slot.body.take() } else { None };
            drop(slot);
            body.into_iter().for_each(Waker::wake);
            polled
        })
    }

    /// Puts the next piece into `slot`. If it cannot yet, the task of `cx` is woken when it can.
    fn fill(&mut self, slot: &Mutex<Slot>, cx: &mut Context<'_>) -> bool {
        let Some(source) = &mut self.source else { return false };
        let mut locked = lock(slot);
        if !locked.is_wanted || locked.piece.is_some() {
            locked.feed = Some(cx.waker().clone());
            return false;
        }
        drop(locked);
        let Poll::Ready(piece) = source.poll_piece(cx) else { return false };
        if let Some(Err(error)) = &piece {
            self.fault = error.get_ref().and_then(|cause| cause.downcast_ref()).copied();
        }
        if !matches!(&piece, Some(Ok(frame)) if frame.is_data()) {
            self.source = None;
        }
        let mut locked = lock(slot);
        locked.piece = Some(piece);
        locked.is_closed = self.source.is_none();
        true
    }

    /// What was wrong with the body, if that was the client's doing.
    pub(super) fn fault(&self) -> Option<ProtocolError> {
        self.fault
    }
}

impl Source {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Piece> {
        if let Some(pauses) = &self.pauses {
            self.reader.set_read_timeout(pauses.read_timeout());
        }
        let Some(bytes) = ready!(pin!(self.reader.owned_chunk()).poll(cx))? else {
            return Poll::Ready(trailer_frame(self.reader.trailers()));
        };
        if let Some(pauses) = &mut self.pauses {
            pauses.advance(&bytes);
        }
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let Some(slot) = self.slot.upgrade() else { return };
        let mut slot = lock(&slot);
        slot.is_closed = true;
        let body = slot.body.take();
        drop(slot);
        body.into_iter().for_each(Waker::wake);
    }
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
