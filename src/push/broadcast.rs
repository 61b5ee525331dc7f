//! [`Broadcast`]: one backlog of messages, in which each subscriber has a place.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::task::{Context, Poll, Waker};

use slab::Slab;

use super::message::{Content, Position, SharedMessage};
use super::payload::{AsPayload, Payload};
use crate::sync::{Sharded, lock};

/// Sends each message to any number of WebSockets and event streams, on all workers.
///
/// ```
/// use zerohttp::{RequestCtx, push::Broadcast};
///
/// async fn follow(news: &Broadcast, ctx: &mut RequestCtx) {
///     let news = news.clone();
///     ctx.event_stream(async move |events| events.follow(&news).await);
/// }
///
/// async fn post(news: &Broadcast, ctx: &mut RequestCtx) {
///     news.send(ctx.request.query("text").unwrap_or_default());
/// }
/// ```
///
/// A message is copied, encoded and compressed once. All subscribers get all messages in the same
/// order, and sending never waits for them.
///
/// They share one [backlog](Self::with_backlog). One that falls so far behind that its next message has
/// left it is closed, and so never misses a message unawares: a WebSocket with 1013, and an event stream
/// after an event named [`reset`](crate::server::EventStream::follow).
///
/// Clones are the same channel.
#[derive(Clone)]
pub struct Broadcast(Arc<Channel>);

struct Channel {
    backlog: RwLock<Backlog>,
    /// The next message's number, for subscribers to look at without the lock.
    end: AtomicU64,
    subscribers: Sharded<Mutex<Slab<Waker>>>,
    /// Starts each event's id, so that one from another channel or process is not taken for its own.
    epoch: u64,
}

struct Backlog {
    messages: VecDeque<Arc<SharedMessage>>,
    /// The number of the first.
    start: u64,
    size: usize,
    max_len: usize,
    max_size: usize,
}

impl Broadcast {
    /// A channel whose backlog has up to 1,024 messages and 4 MiB.
    pub fn new() -> Self {
        Self::with_backlog(1024, 4 << 20)
    }

    /// A channel that keeps its latest `messages`, as far as they fit in `bytes`. The last is always
    /// kept. A burst that is larger closes even subscribers that are quick.
    ///
    /// `bytes` counts the payloads. A compressed copy, and one as an event, come on top once they are needed.
    pub fn with_backlog(messages: usize, bytes: usize) -> Self {
        let backlog = Backlog {
            messages: VecDeque::new(),
            start: 0,
            size: 0,
            max_len: messages,
            max_size: bytes,
        };
        Self(Arc::new(Channel {
            backlog: RwLock::new(backlog),
            end: AtomicU64::new(0),
            subscribers: Sharded::default(),
            epoch: fastrand::u64(..),
        }))
    }

    /// Sends a string as text, and bytes as binary, from any thread. An event stream gets bytes in
    /// base64, as an event named `binary`. Returns the number of subscribers.
    pub fn send(&self, message: impl AsPayload) -> usize {
        self.publish(match message.as_payload() {
            Payload::Text(text) => Content::Text { name: None, text: text.into() },
            Payload::Binary(bytes) => Content::Binary(bytes.into()),
        })
    }

    /// Like [`send`](Self::send), with a [name](super::Event::name) for event streams. WebSockets get the text.
    pub fn send_named(&self, name: &str, text: &str) -> usize {
        self.publish(Content::Text { name: Some(name.into()), text: text.into() })
    }

    /// How many WebSockets and event streams get its messages.
    pub fn subscribers(&self) -> usize {
        self.0.subscribers.iter().map(|shard| lock(shard).len()).sum()
    }

    fn publish(&self, content: Content) -> usize {
        {
            let mut backlog = self.0.backlog.write().unwrap_or_else(PoisonError::into_inner);
            let number = backlog.end();
            backlog.push(SharedMessage::new(
                content,
                Position { epoch: self.0.epoch, next: number + 1 },
            ));
            self.0.end.store(number + 1, Ordering::Release);
        }
        let mut count = 0;
        for shard in self.0.subscribers.iter() {
            for (_, waker) in lock(shard).iter() {
                waker.wake_by_ref();
                count += 1;
            }
        }
        count
    }

    /// A subscription to the messages from now on.
    pub(crate) fn subscribe(&self) -> Subscription {
        let shard = self.0.subscribers.local_index();
        let waker = Waker::noop().clone();
        let key = lock(self.0.subscribers.get(shard)).insert(waker.clone());
        let next = self.0.end.load(Ordering::Acquire);
        Subscription { channel: Arc::clone(&self.0), next, shard, key, waker }
    }
}

impl Default for Broadcast {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Broadcast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broadcast")
            .field("subscribers", &self.subscribers())
            .finish_non_exhaustive()
    }
}

impl Channel {
    fn backlog(&self) -> RwLockReadGuard<'_, Backlog> {
        self.backlog.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backlog {
    fn end(&self) -> u64 {
        self.start + self.messages.len() as u64
    }

    fn push(&mut self, message: SharedMessage) {
        self.size += message.payload().bytes().len();
        while (self.messages.len() >= self.max_len || self.size > self.max_size)
            && let Some(oldest) = self.messages.pop_front()
        {
            self.size -= oldest.payload().bytes().len();
            self.start += 1;
        }
        self.messages.push_back(Arc::new(message));
    }
}

/// One subscriber's place in a backlog.
pub(crate) struct Subscription {
    channel: Arc<Channel>,
    next: u64,
    /// Where its waker is among the channel's subscribers.
    shard: usize,
    key: usize,
    /// A copy of that waker, to compare without the lock.
    waker: Waker,
}

/// A subscriber's next message has left the backlog.
pub(crate) struct Lagged;

impl Subscription {
    /// The next message. It is returned again until [`Self::advance`] is called.
    #[inline]
    pub(crate) fn poll_peek(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Arc<SharedMessage>, Lagged>> {
        if !self.waker.will_wake(cx.waker()) {
            self.waker.clone_from(cx.waker());
            lock(self.channel.subscribers.get(self.shard))[self.key].clone_from(cx.waker());
        }
        if self.next == self.channel.end.load(Ordering::Acquire) {
            return Poll::Pending;
        }
        let backlog = self.channel.backlog();
        let index = self.next.checked_sub(backlog.start).ok_or(Lagged)?;
        Poll::Ready(Ok(Arc::clone(&backlog.messages[index as usize])))
    }

    pub(crate) fn advance(&mut self) {
        self.next += 1;
    }

    /// How many messages it has not taken.
    #[cfg(feature = "websocket")]
    pub(crate) fn waiting(&self) -> u64 {
        self.channel.end.load(Ordering::Acquire) - self.next
    }

    pub(crate) fn position(&self) -> Position {
        Position { epoch: self.channel.epoch, next: self.next }
    }

    /// Goes back to `position`. False if that is not this channel's, or has left the backlog.
    pub(crate) fn rewind_to(&mut self, position: Position) -> bool {
        let backlog = self.channel.backlog();
        let is_kept = position.epoch == self.channel.epoch
            && (backlog.start..=backlog.end()).contains(&position.next);
        if is_kept {
            self.next = position.next;
        }
        is_kept
    }

    /// Gives up on the messages that it has not taken.
    pub(crate) fn skip_to_end(&mut self) {
        self.next = self.channel.end.load(Ordering::Acquire);
    }

    pub(crate) fn is_to(&self, broadcast: &Broadcast) -> bool {
        Arc::ptr_eq(&self.channel, &broadcast.0)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(self.channel.subscribers.get(self.shard)).remove(self.key);
    }
}
