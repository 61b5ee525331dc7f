//! [`EventStream`]: a response of server-sent events.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use super::ctx::RequestCtx;
use super::event_writer::EventWriter;
use crate::budget::SMALL;
use crate::push::{Broadcast, Event, Followed, Unsent};
use crate::select::race;
use crate::server::core::error::Result;
use crate::spare_buffers;

/// Server-sent events.
impl RequestCtx {
    /// Answers with the events that `function` sends. It is [detached](Self::detach), so it runs after the
    /// handler has returned, holds no buffer while it waits, and is dropped if the client leaves.
    ///
    /// ```
    /// # use std::time::Duration;
    /// use zerohttp::{RequestCtx, push::Event};
    ///
    /// async fn count(ctx: &mut RequestCtx) {
    ///     ctx.event_stream(async |events| {
    ///         let last: u32 = events.last_event_id().map_or(Ok(0), str::parse)?;
    ///         for number in (last..=100).skip(1).map(|number| number.to_string()) {
    ///             events.send(Event::new(&number).id(&number)).await?;
    ///             tokio::time::sleep(Duration::from_secs(1)).await;
    ///         }
    ///         Ok(())
    ///     });
    /// }
    /// ```
    ///
    /// The stream ends when the function returns `Ok`, and a browser then connects again. A shutdown
    /// cuts a [subscription](EventStream::set_subscription) at once, and any other stream at its
    /// deadline. A stream that is cut or fails is aborted, so it never looks whole.
    pub fn event_stream(&mut self, function: impl AsyncFnOnce(&EventStream) -> Result + 'static) {
        let last_event_id = self.request.header("last-event-id").map(Box::from);
        self.response.set_content_type("text/event-stream").set_body("");
        // nginx holds a response back until its buffer is full, unless it is told otherwise.
        for (name, value) in [("Cache-Control", "no-store"), ("X-Accel-Buffering", "no")] {
            if !self.response.headers().contains(name) {
                self.response.set_header(name, value);
            }
        }
        let is_head = self.request.method() == http::Method::HEAD;
        let is_get = self.request.method() == http::Method::GET;
        self.detach_with_values(async move |reply| {
            // Middleware may have answered in its place.
            if is_head || !reply.response().status().is_success() {
                return Ok(());
            }
            let writer = RefCell::new(EventWriter::new(Box::pin(reply.stream()).await?));
            let events = EventStream {
                writer,
                followed: RefCell::default(),
                last_event_id,
                keep_alive: Cell::new(Duration::from_secs(15)),
                is_subscription: Cell::new(is_get),
            };
            // Only the function changes what the later branches look at, so they need no waker for it.
            let ended = async {
                until(|| events.followed.borrow().has_ended()).await;
                Ok(())
            };
            let ended = race(ended, events.end_on(reply.stopping()));
            let upkeep = race(events.keep_alive(), events.send_unsent());
            race(function(&events), race(ended, upkeep)).await?;
            Ok(poll_fn(|cx| events.writer.borrow_mut().poll_finished(cx)).await?)
        });
    }
}

/// What an [event stream's](RequestCtx::event_stream) function sends through. Several of its calls can
/// be awaited at once, and one that is dropped never leaves half an event.
pub struct EventStream {
    writer: RefCell<EventWriter>,
    followed: RefCell<Followed>,
    last_event_id: Option<Box<str>>,
    keep_alive: Cell<Duration>,
    is_subscription: Cell<bool>,
}

impl EventStream {
    /// Sends an [`Event`], or a string. It waits while the client is behind. One of over 64 KiB also
    /// waits for room on the [memory budget](crate::Server::memory_budget), as a request's body does.
    pub async fn send<'a>(&self, event: impl Into<Event<'a>>) -> io::Result<()> {
        let event = event.into();
        if let Some(len) = event.len_over(SMALL) {
            return Box::pin(self.send_large(event, len)).await;
        }
        let mut encoded = spare_buffers::take();
        event.encode(&mut encoded);
        drop(event);
        let written = self.write(&encoded).await;
        spare_buffers::offer(&mut encoded);
        written
    }

    async fn send_large(&self, event: Event<'_>, len: usize) -> io::Result<()> {
        // The last one leaves first, so that the stream holds nothing while it waits for memory.
        poll_fn(|cx| self.writer.borrow_mut().poll_ready(cx)).await?;
        let mut memory = self.writer.borrow().reservation()?;
        memory.cover(len as u64, len as u64).await?;
        poll_fn(|cx| self.writer.borrow_mut().poll_ready(cx)).await?;
        let mut encoded = Vec::with_capacity(len);
        event.encode(&mut encoded);
        let left = encoded.len();
        self.writer.borrow_mut().leave(Unsent::own(encoded, left, memory));
        Ok(())
    }

    /// Sends the messages of `broadcast`, each with an id, from behind the [last](Self::last_event_id) that
    /// the client got. A new client gets those from this call on. So does one whose id is too old or another
    /// channel's, after an event named `reset` that tells it to fetch the state afresh.
    ///
    /// A stream can follow several broadcasts at once, and resumes the first 64 of them. If the future
    /// is dropped, another call goes on where it stopped.
    ///
    /// It returns `Ok` only when the client has fallen too far behind one of them. The client has then
    /// been sent a `reset`, and the stream ends as soon as its function returns or waits.
    pub fn follow(&self, broadcast: &Broadcast) -> impl Future<Output = Result> + use<'_> {
        let index = self.followed.borrow_mut().add(broadcast, self.last_event_id());
        poll_fn(move |cx| {
            let mut followed = self.followed.borrow_mut();
            let sent = followed.poll_send(cx, index, |cx, front, rest| match rest {
                Some(rest) => self.writer.borrow_mut().poll_write_shared(cx, front, rest),
                None => self.writer.borrow_mut().poll_write(cx, front),
            });
            sent.map_err(Into::into)
        })
    }

    /// The [id](Event::id) of the last event that the client got before it connected again.
    pub fn last_event_id(&self) -> Option<&str> {
        self.last_event_id.as_deref()
    }

    /// How often a comment is sent, so that proxies keep a quiet stream, and a client that has vanished
    /// is noticed. Default: 15 s. `Duration::MAX` sends none. Set it before the function first waits.
    pub fn set_keep_alive(&self, interval: Duration) {
        self.keep_alive.set(interval.max(Duration::from_millis(1)));
    }

    /// Whether this is a subscription, which a shutdown does not wait for, rather than an answer that
    /// has an end. Default: yes for a GET, which its client can repeat, and no for any other method.
    ///
    /// A subscription that [follows](Self::follow) a broadcast ends cleanly, and any other is aborted.
    pub fn set_subscription(&self, is_subscription: bool) {
        self.is_subscription.set(is_subscription);
    }

    /// Ends a subscription once `stopping` is ready.
    async fn end_on(&self, stopping: impl Future<Output = ()>) -> Result {
        stopping.await;
        until(|| self.is_subscription.get()).await;
        // A broadcast has no end for which this one could be mistaken.
        if self.followed.borrow().is_empty() {
            self.writer.borrow_mut().abort()?;
        }
        Ok(())
    }

    fn write(&self, event: &[u8]) -> impl Future<Output = io::Result<()>> {
        poll_fn(move |cx| self.writer.borrow_mut().poll_write(cx, event))
    }

    /// Goes on with a large event whose call has returned. Ready only if that fails.
    fn send_unsent(&self) -> impl Future<Output = Result> {
        poll_fn(|cx| {
            ready!(self.writer.borrow_mut().poll_finished(cx))?;
            Poll::Pending
        })
    }

    async fn keep_alive(&self) -> Result {
        loop {
            tokio::time::sleep(self.keep_alive.get()).await;
            self.write(b":\n\n").await?;
        }
    }
}

/// Ready at the first poll at which `condition` holds. It never asks for one.
fn until(condition: impl Fn() -> bool) -> impl Future<Output = ()> {
    poll_fn(move |_| if condition() { Poll::Ready(()) } else { Poll::Pending })
}

impl fmt::Debug for EventStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventStream").finish_non_exhaustive()
    }
}
