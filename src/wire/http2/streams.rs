//! The streams of a connection, by key and by id. Their places and buffers are reused.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Instant;

use super::error::Reset;
use super::frame;
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::windows::CALM_SIZE;

/// The most room that the buffers of vacant places keep between them.
const MAX_KEPT: usize = 512 * 1024;

/// A stream's place in the table, until it is released.
pub type StreamKey = u32;

/// One stream, and whatever its owner keeps with it.
#[derive(Default)]
pub struct Stream<T> {
    /// Zero until a client has sent its head.
    id: u32,
    reset: Option<Reset>,
    /// When a server took it.
    pub(super) opened: Option<Instant>,
    /// Whether it is in each of the two queues.
    awaits_turn: bool,
    has_news: bool,
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// It is left as it is for the next stream in this place.
    pub user: T,
}

impl<T> Stream<T> {
    pub(super) fn id(&self) -> u32 {
        self.id
    }

    pub fn reset(&self) -> Option<Reset> {
        self.reset
    }

    /// Whether the peer has to be told if it is given up.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.id != 0 && self.reset.is_none() && !(self.inbox.has_ended() && self.outbox.has_ended())
    }

    /// Queues a window update, unless there is no `credit` to give or nobody to give it to.
    #[inline]
    pub(super) fn give_credit(&self, out: &mut Vec<u8>, credit: u32) {
        if credit > 0 && self.is_open() {
            frame::write_window_update(out, self.id, credit);
        }
    }

    fn buffers(&mut self) -> [&mut VecDeque<u8>; 2] {
        [self.inbox.buffer(), self.outbox.buffer()]
    }
}

#[derive(Default)]
pub(super) struct Streams<T> {
    places: Vec<Stream<T>>,
    vacant: Vec<StreamKey>,
    /// Sorted, since ids only grow.
    by_id: VecDeque<(u32, StreamKey)>,
    /// Those that have a frame to send, in turn.
    turns: VecDeque<StreamKey>,
    /// Those that something has happened to, which their owner has not heard of.
    news: Vec<StreamKey>,
    /// The streams that had the last two turns.
    last_turns: [StreamKey; 2],
    /// The capacity of the buffers of vacant places.
    kept: usize,
    /// How many have been reset, and still have their place.
    resets: usize,
}

impl<T: Default> Streams<T> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.places.len() - self.vacant.len()
    }

    #[inline]
    pub(super) fn len_unreset(&self) -> usize {
        self.len() - self.resets
    }

    /// Adds a stream with this window for sending. It has no id yet.
    #[inline]
    pub(super) fn open(&mut self, send: u32) -> StreamKey {
        let key = self.vacant.pop().unwrap_or_else(|| {
            self.places.push(Stream::default());
            self.places.len() as StreamKey - 1
        });
        self.kept -= self[key].buffers().iter().map(|it| it.capacity()).sum::<usize>();
        self[key].inbox.open();
        self[key].outbox.open(send);
        key
    }

    #[inline]
    pub(super) fn set_id(&mut self, key: StreamKey, id: u32) {
        self[key].id = id;
        self.by_id.push_back((id, key));
    }

    #[inline]
    pub(super) fn find(&self, id: u32) -> Option<StreamKey> {
        self.position(id).map(|index| self.by_id[index].1)
    }

    #[inline]
    fn position(&self, id: u32) -> Option<usize> {
        self.by_id.binary_search_by_key(&id, |&(id, _)| id).ok()
    }

    /// The key of the stream that is at `index` when they are sorted by id.
    pub(super) fn nth(&self, index: usize) -> Option<StreamKey> {
        self.by_id.get(index).map(|&(_, key)| key)
    }

    /// In order of id.
    pub(super) fn keys(&self) -> impl DoubleEndedIterator<Item = StreamKey> {
        self.by_id.iter().map(|&(_, key)| key)
    }

    #[inline]
    pub(super) fn remove(&mut self, key: StreamKey) {
        let stream = &mut self.places[key as usize];
        stream.outbox.discard();
        self.resets -= usize::from(stream.reset.take().is_some());
        for buffer in stream.buffers() {
            buffer.clear();
            match self.kept + buffer.capacity() {
                kept @ ..=MAX_KEPT => self.kept = kept,
                _ => *buffer = VecDeque::new(),
            }
        }
        let id = std::mem::take(&mut stream.id);
        self.leave_turns(key);
        if let Some(index) = self.position(id) {
            self.by_id.remove(index);
        }
        self.vacant.push(key);
    }

    /// The capacity of the buffers of vacant places.
    pub(super) fn kept(&self) -> usize {
        self.kept
    }

    pub(super) fn free_kept(&mut self) {
        for &key in &self.vacant {
            for buffer in self.places[key as usize].buffers() {
                *buffer = VecDeque::new();
            }
        }
        self.kept = 0;
    }

    /// Frees the buffers of vacant places, and those places that no stream comes behind.
    pub(super) fn trim(&mut self) {
        for stream in self.places.iter_mut().filter(|it| it.outbox.is_empty()) {
            if stream.outbox.buffer().capacity() >= CALM_SIZE / 4 && stream.id != 0 {
                *stream.outbox.buffer() = VecDeque::new();
            }
        }
        if self.kept + self.vacant.len() * size_of::<Stream<T>>() < CALM_SIZE / 4 {
            return;
        }
        // The lowest are taken first from now on, so that the next trim can free more.
        self.vacant.sort_unstable_by(|a, b| b.cmp(a));
        for &key in &self.vacant {
            let has_news = self.places[key as usize].has_news;
            self.places[key as usize] = Stream { has_news, ..Stream::default() };
        }
        let last_keys = (0..self.places.len() as StreamKey).rev();
        let unneeded = self.vacant.iter().zip(last_keys).take_while(|(key, last)| *key == last);
        let unneeded = unneeded.count();
        let len = self.places.len() - unneeded;
        self.vacant.drain(..unneeded);
        self.places.truncate(len);
        self.places.shrink_to_fit();
        self.news.retain(|&key| (key as usize) < len);
        self.kept = 0;
    }

    /// Ends a stream. If it has been reset before, it keeps the earlier reason.
    pub(super) fn reset(&mut self, key: StreamKey, reason: Reset) {
        self.resets += usize::from(self[key].reset.is_none());
        self[key].reset.get_or_insert(reason);
        self[key].outbox.discard();
        self.leave_turns(key);
        self.add_news(key);
    }

    /// Resets the streams that `reason` has one for. The others get news.
    pub(super) fn reset_where(&mut self, reason: impl Fn(&Stream<T>) -> Option<Reset>) {
        let mut index = 0;
        while let Some(key) = self.nth(index) {
            match reason(&self[key]) {
                Some(reason) => self.reset(key, reason),
                None => self.add_news(key),
            }
            index += 1;
        }
    }

    /// Puts a stream in line, if it has something that it can send.
    pub(super) fn await_turn(&mut self, key: StreamKey) {
        let stream = &mut self.places[key as usize];
        if stream.outbox.wants_turn() && !std::mem::replace(&mut stream.awaits_turn, true) {
            self.turns.push_back(key);
        }
    }

    #[inline]
    pub(super) fn any_awaits_turn(&self) -> bool {
        !self.turns.is_empty()
    }

    #[inline]
    pub(super) fn next_turn(&mut self) -> Option<StreamKey> {
        let key = self.turns.pop_front()?;
        self[key].awaits_turn = false;
        self.last_turns = [self.last_turns[1], key];
        Some(key)
    }

    /// Whether more than one stream has been taking turns.
    #[inline]
    pub(super) fn is_contended(&self) -> bool {
        self.last_turns[0] != self.last_turns[1]
    }

    #[inline]
    fn leave_turns(&mut self, key: StreamKey) {
        if std::mem::take(&mut self[key].awaits_turn) {
            self.turns.retain(|&other| other != key);
        }
    }

    #[inline]
    pub(super) fn add_news(&mut self, key: StreamKey) {
        if !std::mem::replace(&mut self[key].has_news, true) {
            self.news.push(key);
        }
    }

    /// Calls `tell` with each stream that has news, in order. It may have been released since.
    #[inline]
    pub(super) fn take_news(&mut self, mut tell: impl FnMut(&mut Stream<T>)) {
        for key in self.news.drain(..) {
            let stream = &mut self.places[key as usize];
            stream.has_news = false;
            tell(stream);
        }
    }
}

impl<T> Index<StreamKey> for Streams<T> {
    type Output = Stream<T>;

    #[inline]
    fn index(&self, key: StreamKey) -> &Stream<T> {
        &self.places[key as usize]
    }
}

impl<T> IndexMut<StreamKey> for Streams<T> {
    #[inline]
    fn index_mut(&mut self, key: StreamKey) -> &mut Stream<T> {
        &mut self.places[key as usize]
    }
}

/// Sums over the streams, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// What waits in inboxes.
    pub unread: u64,
    /// What the windows have grown by.
    pub growth: u64,
    /// All the bodies that have arrived.
    pub received: u64,
    /// All the output that has been taken.
    pub taken: u64,
}

/// Which ids have been used (RFC 9113 §5.1.1), which is all that is remembered of streams that have closed.
/// Only a client opens any, so ids are odd.
#[derive(Default)]
pub(super) struct Ids {
    /// The highest that has been opened.
    last: u32,
    /// The highest that this side has reset. The peer may still send frames for those up to it.
    last_reset: u32,
    /// What `last` was when the output was last taken to be written.
    last_flushed: u32,
}

impl Ids {
    /// Whether no stream has had `id`, or a higher one (§5.1.1).
    #[inline]
    pub(super) fn is_idle(&self, id: u32) -> bool {
        id > self.last || id.is_multiple_of(2)
    }

    #[inline]
    pub(super) fn open(&mut self, id: u32) {
        self.last = id;
    }

    pub(super) fn last(&self) -> u32 {
        self.last
    }

    #[inline]
    pub(super) fn next(&self) -> u32 {
        (self.last + 1) | 1
    }

    pub(super) fn note_reset(&mut self, id: u32) {
        self.last_reset = self.last_reset.max(id);
    }

    pub(super) fn may_have_been_reset(&self, id: u32) -> bool {
        id <= self.last_reset
    }

    #[inline]
    pub(super) fn note_flush(&mut self) {
        self.last_flushed = self.last;
    }

    /// Whether nothing has left since the stream was opened.
    pub(super) fn is_unflushed(&self, id: u32) -> bool {
        id > self.last_flushed
    }
}
