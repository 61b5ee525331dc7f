//! A response's body that is still on its way when its handler returns.
//!
//! A ready-made handler leaves the head in the response, and a [`BodySource`] in the context. The head
//! is sent only when all middleware has returned, so that can edit it or put another body in its place.
//! The response says [`Source::Relayed`] for as long as the source is its body.

use std::any::Any;
use std::io;
use std::task::{Context, Poll, ready};

use http::StatusCode;

use super::ctx::RequestCtx;
use super::erased_future::{ErasedFuture, FutureStorage};
use super::send;
use super::writer::BodyWriter;
use crate::Trace;
use crate::budget::Reservation;
use crate::message::Source;
use crate::server::core::error::Result;
use crate::server::protocol::interface::Delivery;
use crate::transport::{BodySink, misuse, send_body, write_all};

/// The rest of a response that is made elsewhere. Dropping it cancels that.
pub(crate) trait BodySource: 'static {
    /// Moves the body into `sink`, and adds its trailers to the response's. It is called once at most.
    fn pump(&mut self, ctx: &mut RequestCtx, sink: &mut Sink) -> impl Future<Output = Result>;

    /// Whether whoever makes the response has accepted the request, and is still owed some of its body.
    fn is_uploading(&self) -> bool {
        false
    }

    /// Passes on the rest of the request's body, after the response has ended.
    fn finish_upload(&mut self, _: &mut RequestCtx) -> impl Future<Output = Result> {
        std::future::ready(Ok(()))
    }
}

/// Where a source's bytes go.
pub(crate) struct Sink(Target);

enum Target {
    Client(BodyWriter),
    Memory(Collector),
}

impl Sink {
    pub(crate) async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.0 {
            Target::Client(writer) => write_all(writer, bytes).await,
            Target::Memory(collector) => write_all(collector, bytes).await,
        }
    }
}

/// A context's source. Its room outlasts the request, so that the next need not allocate.
#[derive(Default)]
pub(super) struct SourceSlot {
    room: Option<Box<dyn Room>>,
    /// Counts the sources, so that a response which was put aside is not given a later one's body.
    serial: u32,
    is_filled: bool,
}

impl SourceSlot {
    #[inline(always)]
    pub(super) fn is_filled(&self) -> bool {
        self.is_filled
    }

    fn fill<S: BodySource>(&mut self, source: S) -> u32 {
        let room = self.room.as_deref_mut().and_then(|it| (it as &mut dyn Any).downcast_mut());
        match room {
            Some(room) => *room = Some(source),
            None => self.room = Some(Box::new(Some(source))),
        }
        self.is_filled = true;
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    pub(super) fn clear(&mut self) {
        if std::mem::take(&mut self.is_filled)
            && let Some(room) = &mut self.room
        {
            room.vacate();
        }
    }
}

enum Job<'a> {
    Pump(&'a mut Sink),
    FinishUpload,
}

/// [`BodySource`] in a form that can be a trait object, at no allocation per request.
trait Room: Any {
    fn start<'a>(
        &'a mut self,
        ctx: &'a mut RequestCtx,
        job: Job<'a>,
        storage: FutureStorage,
    ) -> ErasedFuture<'a>;

    fn is_uploading(&self) -> bool;

    fn vacate(&mut self);
}

impl<S: BodySource> Room for Option<S> {
    fn start<'a>(
        &'a mut self,
        ctx: &'a mut RequestCtx,
        job: Job<'a>,
        storage: FutureStorage,
    ) -> ErasedFuture<'a> {
        ErasedFuture::new(storage, || async move {
            match (self, job) {
                (Some(source), Job::Pump(sink)) => source.pump(ctx, sink).await,
                (Some(source), Job::FinishUpload) => source.finish_upload(ctx).await,
                (None, _) => Err(misuse(GONE).into()),
            }
        })
    }

    fn is_uploading(&self) -> bool {
        self.as_ref().is_some_and(S::is_uploading)
    }

    fn vacate(&mut self) {
        drop(self.take());
    }
}

const GONE: &str = "the response's body was relayed, and a later handler has taken its place";

/// A response's body, for middleware.
impl RequestCtx {
    /// Reads the response's whole body into memory, unless it is there already, and returns it.
    ///
    /// After `next.run`, the body of a proxy, a file server or a tower service may still be on its way.
    /// Middleware that reads the body calls this first. One that only edits the head, or appends to the
    /// body or replaces it, has no need to.
    ///
    /// ```
    /// # use zerohttp::{Next, RequestCtx, Result};
    /// async fn shout(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
    ///     // A part of the old body is no part of the new one.
    ///     ctx.request.headers_mut().remove("range");
    ///     next.run(ctx).await?;
    ///     if ctx.response.media_type().is_some_and(|it| it.is("text/plain")) {
    ///         ctx.read_response_body(1 << 20).await?;
    ///         ctx.response.decode_body(1 << 20)?;
    ///         ctx.response.body_mut().make_ascii_uppercase();
    ///         ctx.response.headers_mut().remove("etag");
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// The body is as it would be sent: perhaps compressed, a range, or empty in answer to HEAD.
    /// It waits for the body's end, so for an event stream use a [filter](Self::add_filter). A large body
    /// draws on the [memory budget](crate::Server::memory_budget).
    ///
    /// # Errors
    ///
    /// If the body has more than `limit` bytes or breaks off, or if the head has been sent. Unless the
    /// body's length was known to be over the limit, the response then has none to send.
    pub async fn read_response_body(&mut self, limit: u64) -> Result<&[u8]> {
        self.state().borrow().exchange.check_unsent()?;
        let len = self.response.body_len();
        if len.is_some_and(|len| len > limit) {
            return Err(too_large(limit).into());
        }
        if self.response.try_body().is_none() {
            Box::pin(self.collect(len, limit)).await?;
        }
        Ok(self.response.body())
    }

    async fn collect(&mut self, len: Option<u64>, limit: u64) -> Result {
        let memory = Reservation::new(Some(self.state().borrow_mut().account()));
        let collector = Collector { bytes: Vec::new(), len, limit, memory };
        let mut sink = Sink(Target::Memory(collector));
        if self.has_relayed_body() {
            let tail = std::mem::take(&mut self.response.parts.body.tail);
            self.response.parts.body.set_source(Source::Spent);
            self.run_source(Job::Pump(&mut sink)).await?;
            sink.write_all(&tail).await?;
        } else if let Target::Memory(collector) = &mut sink.0 {
            send_body(&mut self.response.parts.body, collector).await?;
        }
        if let Target::Memory(Collector { bytes, memory, .. }) = sink.0 {
            let is_omitted = self.state().borrow().exchange.answers_head()
                || self.response.status() == StatusCode::NOT_MODIFIED;
            if !is_omitted && len.is_some_and(|len| len != bytes.len() as u64) {
                return Err(misuse("the response's body does not have its declared length").into());
            }
            self.response.parts.body.clear();
            self.response.parts.body.buffer = bytes;
            self.hold_until_sent(memory);
        }
        Ok(())
    }
}

/// Sending a source.
impl RequestCtx {
    /// Makes `source` the response's body, which has `len` bytes if that is known.
    #[inline]
    pub(crate) fn set_body_source(&mut self, source: impl BodySource, len: Option<u64>) {
        let serial = self.source_slot().fill(source);
        self.response.parts.body.set_source(Source::Relayed { serial, len });
    }

    /// Keeps `source` for the rest of its upload, though the response has another body.
    pub(crate) fn keep_source(&mut self, source: impl BodySource) {
        self.source_slot().fill(source);
    }

    /// Whether the response's body is the source that this context has.
    pub(super) fn has_relayed_body(&mut self) -> bool {
        let SourceSlot { serial: own, is_filled, .. } = *self.source_slot();
        matches!(self.response.parts.body.source, Source::Relayed { serial, .. } if is_filled && serial == own)
    }

    /// Sends the response that the middleware has left, if it still needs the source.
    pub(super) async fn send_source(&mut self) -> Result {
        if !self.response_has_begun() {
            if !self.has_relayed_body() {
                if !self.owes_upload() {
                    return Ok(());
                }
                if let Some(len) = self.response.body_len() {
                    self.response.set_content_length(len);
                }
            }
            self.open_stream().await?;
        }
        if self.owes_upload() {
            // The client gets its whole response first, since it may be waiting for that.
            let (state, _, response) = self.split();
            Box::pin(send::rest(state, response, Delivery::Streamed)).await?;
            self.run_source(Job::FinishUpload).await?;
        }
        Ok(())
    }

    /// A client that is told of success counts on all of its upload arriving.
    fn owes_upload(&mut self) -> bool {
        self.response.status().is_success()
            && self.source_slot().room.as_ref().is_some_and(|room| room.is_uploading())
    }

    /// Sends the head and whatever body the response has, and returns the writer for more.
    pub(super) async fn open_stream(&mut self) -> Result<BodyWriter> {
        let is_relayed = self.has_relayed_body();
        let mut tail = Vec::new();
        if is_relayed {
            tail = std::mem::take(&mut self.response.parts.body.tail);
            self.response.parts.body.clear();
        }
        if !tail.is_empty()
            && let Some(declared) = self.response.content_length()
        {
            self.response.set_content_length(declared.saturating_add(tail.len() as u64));
        }
        let (state, _, response) = self.split();
        let writer = send::open_stream(state, response).await?;
        if is_relayed && self.state().borrow().exchange.is_in_body() {
            let mut sink = Sink(Target::Client(writer.duplicate()));
            let opening = send::Opening::new(self.state());
            self.run_source(Job::Pump(&mut sink)).await?;
            sink.write_all(&tail).await?;
            opening.succeed();
        }
        Ok(writer)
    }

    async fn run_source(&mut self, job: Job<'_>) -> Result {
        let mut room = self.source_slot().room.take().ok_or_else(|| misuse(GONE))?;
        let trace = self.values.get::<Trace>().cloned();
        let storage = self.storage().pop().unwrap_or_default();
        let mut future = room.start(self, job, storage);
        let result = Trace::within(trace.as_ref(), &mut future).await;
        let storage = future.into_storage();
        self.storage().push(storage);
        self.source_slot().room = Some(room);
        result
    }
}

/// Gathers a body in memory, on the budget.
struct Collector {
    bytes: Vec<u8>,
    len: Option<u64>,
    limit: u64,
    memory: Reservation,
}

impl BodySink for Collector {
    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let needed = (self.bytes.len() + bytes.len()) as u64;
        if needed > self.limit {
            return Poll::Ready(Err(too_large(self.limit)));
        }
        if needed > self.bytes.capacity() as u64 {
            // The length is only an upstream's word, so the buffer grows with what arrives.
            let len = self.len.filter(|&len| len >= needed);
            let size = (2 * self.bytes.capacity() as u64).clamp(needed, len.unwrap_or(self.limit));
            ready!(self.memory.poll_cover(cx, size, len.unwrap_or(size)))?;
            self.bytes.reserve_exact(size as usize - self.bytes.len());
        }
        self.bytes.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn idle(&mut self, _: &mut Context<'_>) -> io::Result<()> {
        Ok(())
    }
}

fn too_large(limit: u64) -> io::Error {
    misuse(format!("the response's body exceeds the {limit} bytes given to `read_response_body`"))
}
