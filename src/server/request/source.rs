//! A response's body that is still on its way when its handler returns.
//!
//! A handler leaves the head in the response, and a [`BodySource`] in the context. The head
//! is sent only when all middleware has returned, so that can edit it or put another body in its place.
//! The response has its serial for as long as the source is its body.

use http::StatusCode;

use super::ctx::{Job, RequestCtx, SourceRoom};
use super::erased_future::{ErasedFuture, FutureStorage};
use super::send;
use super::sink::{Collector, Sink, too_large, wrong_length};
use super::writer::BodyWriter;
use crate::Trace;
use crate::budget::Reservation;
use crate::message::send_body;
use crate::server::core::error::Result;
use crate::server::protocol::interface::Delivery;
use crate::wire::misuse;

/// The body of a response that is made elsewhere, such as an upstream's. See [`RequestCtx::set_body_source`].
///
/// ```
/// use zerohttp::server::{BodySource, Sink};
/// use zerohttp::{RequestCtx, Result};
///
/// struct Countdown(u32);
///
/// impl BodySource for Countdown {
///     async fn pump(&mut self, _: &mut RequestCtx, sink: &mut Sink) -> Result {
///         for number in (1..=self.0).rev() {
///             sink.write_all(format!("{number}\n").as_bytes()).await?;
///         }
///         Ok(())
///     }
/// }
///
/// async fn launch(ctx: &mut RequestCtx) {
///     ctx.set_body_source(Countdown(10), None);
/// }
/// ```
///
/// It is dropped when the request ends. That may be before it was pumped: if middleware has failed or set another
/// body, or if the response can have none, as for HEAD.
pub trait BodySource: 'static {
    /// Moves the body into `sink`, and adds its trailers to the response's. It is called once at most.
    /// An error aborts a response that has begun, so that a part cannot pass for the whole.
    fn pump(&mut self, ctx: &mut RequestCtx, sink: &mut Sink) -> impl Future<Output = Result>;

    /// Whether [`pump`](Self::pump) may add trailers, which HTTP/1.1 has only behind chunks. If so, the server
    /// adds no `Content-Length` for a known length, and the body is chunked unless the response has that field.
    fn may_add_trailers(&self) -> bool {
        false
    }

    /// Whether whoever makes the response has accepted the request, and is still owed some of its body.
    /// If so, and the status is a success, [`finish_upload`](Self::finish_upload) follows the response.
    fn is_uploading(&self) -> bool {
        false
    }

    /// Passes on the rest of the request's body, after the response has ended.
    fn finish_upload(&mut self, _: &mut RequestCtx) -> impl Future<Output = Result> {
        std::future::ready(Ok(()))
    }
}

impl<S: BodySource> SourceRoom for Option<S> {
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

    fn may_add_trailers(&self) -> bool {
        self.as_ref().is_some_and(S::may_add_trailers)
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
        let mut collector = Collector::new(len, limit, memory);
        if self.has_relayed_body() {
            let tail = self.response.body_state_mut().take_tail();
            self.response.body_state_mut().spend();
            let mut sink = Sink::to_memory(collector);
            self.run_source(Job::Pump(&mut sink)).await?;
            sink.write_all(&tail).await?;
            collector = sink.into_collector();
        } else {
            send_body(self.response.body_state_mut(), &mut collector).await?;
        }
        let (bytes, memory) = collector.finish();
        let is_omitted = self.state().borrow().exchange.answers_head()
            || self.response.status() == StatusCode::NOT_MODIFIED;
        if !is_omitted && len.is_some_and(|len| len != bytes.len() as u64) {
            return Err(wrong_length().into());
        }
        self.response.body_state_mut().replace(bytes);
        self.hold_until_sent(memory);
        Ok(())
    }
}

/// A body that is sent after the middleware has returned.
impl RequestCtx {
    /// Makes `source` the response's body, which has `len` bytes if that is known.
    ///
    /// Unlike [`stream`](Self::stream), this sends nothing yet. So middleware can still edit the head,
    /// [read the body](Self::read_response_body) or replace it. When all of it has returned, the server sends the
    /// head and pumps the source.
    ///
    /// As with [`set_body_reader`](crate::Response::set_body_reader), a known length is sent as `Content-Length`,
    /// also for HEAD, and is shown to filters. A source that writes more or fewer bytes aborts the response.
    /// One that [may add trailers](BodySource::may_add_trailers) is held to its length too, but does not declare it.
    ///
    /// The room for a source is reused by the next of its type, so this does not allocate.
    pub fn set_body_source(&mut self, source: impl BodySource, len: Option<u64>) {
        let serial = self.source_slot().fill(Some(source));
        self.response.body_state_mut().set_relayed(serial, len);
    }

    /// Keeps `source` only for the [rest of its upload](BodySource::finish_upload), since the response has
    /// another body.
    pub fn keep_source(&mut self, source: impl BodySource) {
        self.source_slot().fill(Some(source));
    }

    /// Whether the response's body is the source that this context has.
    pub(super) fn has_relayed_body(&mut self) -> bool {
        let Some(serial) = self.response.body_state().relayed_serial() else { return false };
        self.source_slot().holds(serial)
    }

    /// Sends the response that the middleware has left, if it still needs the source.
    pub(super) async fn send_source(&mut self) -> Result {
        if !self.response_has_begun() {
            if self.has_relayed_body() {
                self.declare_source_length();
            } else if !self.owes_upload() {
                return Ok(());
            } else if let Some(len) = self.response.body_len() {
                self.response.set_content_length(len);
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

    /// Sets `Content-Length` to the source's length, to which [`Self::open_stream`] adds the tail's.
    fn declare_source_length(&mut self) {
        let Some(len) = self.response.body_len() else { return };
        // The field then describes a body that was left out, as it does beside an empty one in memory.
        let is_omitted = self.response.status() == StatusCode::NOT_MODIFIED
            || (len == 0 && self.state().borrow().exchange.answers_head());
        let may_add_trailers =
            self.source_slot().room.as_ref().is_some_and(|room| room.may_add_trailers());
        if !is_omitted && !may_add_trailers {
            let tail_len = self.response.body_state().tail().len() as u64;
            self.response.set_content_length(len - tail_len);
        }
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
        let mut len = None;
        if is_relayed {
            tail = self.response.body_state_mut().take_tail();
            len = self.response.body_len();
            self.response.body_state_mut().clear();
        }
        if !tail.is_empty()
            && let Some(declared) = self.response.content_length()
        {
            self.response.set_content_length(declared.saturating_add(tail.len() as u64));
        }
        let (state, _, response) = self.split();
        let writer = send::open_stream(state, response).await?;
        if is_relayed && self.state().borrow().exchange.is_in_body() {
            let mut sink = Sink::to_client(writer.duplicate(), len);
            let opening = send::Opening::new(self.state());
            self.run_source(Job::Pump(&mut sink)).await?;
            sink.end_source()?;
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
