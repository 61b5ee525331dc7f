//! [`EventStream`]: a response of server-sent events.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use std::{fmt, io};

use super::ctx::RequestCtx;
use super::writer::BodyWriter;
use crate::push::{Broadcast, Event, Lagged, Subscription};
use crate::server::error::Result;
use crate::transport::spare_buffers;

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
    /// The stream ends when the function returns or a shutdown begins. A browser then connects again.
    pub fn event_stream(&mut self, function: impl AsyncFnOnce(&EventStream) -> Result + 'static) {
        let last_event_id = self.request.header("last-event-id").map(Box::from);
        self.response.set_content_type("text/event-stream").set_body("");
        if !self.response.headers().contains("cache-control") {
            self.response.set_header("Cache-Control", "no-store");
        }
        let is_head = self.request.method() == http::Method::HEAD;
        self.detach_with_values(async move |reply| {
            // Middleware may have answered in its place.
            if is_head || !reply.response().status().is_success() {
                return Ok(());
            }
            let writer = RefCell::new(Box::pin(reply.stream()).await?);
            let keep_alive = Cell::new(Duration::from_secs(15));
            let (waiting, followed) = Default::default();
            let events = EventStream { writer, waiting, followed, last_event_id, keep_alive };
            tokio::select! {
                biased;
                () = reply.stopping() => Ok(()),
                result = function(&events) => result,
                result = events.keep_alive() => result,
            }
        });
    }
}

/// What an [event stream's](RequestCtx::event_stream) function sends through. Several of its calls can
/// be awaited at once, and one that is dropped never leaves half an event.
pub struct EventStream {
    writer: RefCell<BodyWriter>,
    /// The calls that wait for room. The connection wakes only the last.
    waiting: RefCell<Vec<Waker>>,
    /// Each channel's place, and the lines that are to tell the client of it.
    followed: RefCell<Vec<(Subscription, Vec<u8>)>>,
    last_event_id: Option<Box<str>>,
    keep_alive: Cell<Duration>,
}

impl EventStream {
    /// Sends an [`Event`], or a string. It waits while the client is behind.
    pub async fn send<'a>(&self, event: impl Into<Event<'a>>) -> io::Result<()> {
        let mut encoded = spare_buffers::take();
        event.into().encode(&mut encoded);
        let written = self.write(&encoded).await;
        spare_buffers::offer(&mut encoded);
        written
    }

    /// Sends the messages of `broadcast`, each with an id, from behind the [last](Self::last_event_id) that
    /// the client got. A new client gets those from this call on. So does one whose id is too old or another
    /// channel's, after an event named `reset` that tells it to fetch the state afresh.
    ///
    /// It returns `Ok` only when the client has fallen too far behind. If it is dropped, another call goes on
    /// where it stopped.
    pub fn follow(&self, broadcast: &Broadcast) -> impl Future<Output = Result> + use<'_> {
        let known = self.followed.borrow().iter().position(|(it, _)| it.is_to(broadcast));
        let index = known.unwrap_or_else(|| self.subscribe(broadcast));
        poll_fn(move |cx| {
            let (subscription, opening) = &mut self.followed.borrow_mut()[index];
            if !opening.is_empty() {
                ready!(self.poll_write(cx, opening))?;
                *opening = Vec::new();
            }
            loop {
                match ready!(subscription.poll_peek(cx)) {
                    Ok(message) => ready!(self.poll_write(cx, message.as_event()))?,
                    Err(Lagged) => return Poll::Ready(Ok(())),
                }
                subscription.advance();
            }
        })
    }

    /// Returns its place among those that are followed.
    fn subscribe(&self, broadcast: &Broadcast) -> usize {
        let (mut subscription, mut followed) = (broadcast.subscribe(), self.followed.borrow_mut());
        // An id without data is no event. It lets a client resume that has had none yet.
        let opening = match self.last_event_id() {
            Some(id) if subscription.rewind_to(id) => String::new(),
            Some(_) => format!("event: reset\nid: {}\ndata: \n\n", subscription.id()),
            None => format!("id: {}\n\n", subscription.id()),
        };
        followed.reserve_exact(1);
        followed.push((subscription, opening.into()));
        followed.len() - 1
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

    fn write(&self, event: &[u8]) -> impl Future<Output = io::Result<()>> {
        poll_fn(move |cx| self.poll_write(cx, event))
    }

    fn poll_write(&self, cx: &mut Context<'_>, event: &[u8]) -> Poll<io::Result<()>> {
        let (written, mut waiting) =
            (self.writer.borrow_mut().poll_write_whole(cx, event), self.waiting.borrow_mut());
        waiting.retain(|other| !other.will_wake(cx.waker()));
        match written {
            Poll::Pending => waiting.push(cx.waker().clone()),
            Poll::Ready(_) => waiting.drain(..).for_each(Waker::wake),
        }
        written
    }

    async fn keep_alive(&self) -> Result {
        loop {
            tokio::time::sleep(self.keep_alive.get()).await;
            self.write(b":\n\n").await?;
        }
    }
}

impl fmt::Debug for EventStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventStream").finish_non_exhaustive()
    }
}
