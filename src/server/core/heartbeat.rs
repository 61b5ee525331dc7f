//! What a worker shows of itself to other threads: whether it is awake and getting on, how busy it has
//! been, and which request it is running.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::stats::Counter;

/// Only the worker's thread writes to it.
pub(crate) struct Heartbeat {
    epoch: Instant,
    /// The lowest bit says that it is awake. The rest is the total that stands still meanwhile, in
    /// nanoseconds: of sleep while it is awake, and of work while it sleeps. So one load tells all.
    time: AtomicU64,
    turns: Counter,
    label: Label,
}

/// One reading of a heartbeat. Two are equal if the worker has neither slept nor begun a turn between them.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(crate) struct Beat {
    time: u64,
    turns: u64,
}

impl Beat {
    pub(crate) fn is_awake(self) -> bool {
        self.time & 1 == 1
    }
}

impl Default for Heartbeat {
    /// It begins asleep.
    fn default() -> Self {
        let time = AtomicU64::new(0);
        Self { epoch: Instant::now(), time, turns: Counter::default(), label: Label::default() }
    }
}

impl Heartbeat {
    pub(crate) fn set_awake(&self, is_awake: bool) {
        let before = self.read();
        if before.is_awake() != is_awake {
            let other_total = self.elapsed().saturating_sub(before.time >> 1);
            // Ordered before the look at the [`Alarm`] that follows a waking.
            self.time.store(other_total << 1 | u64::from(is_awake), SeqCst);
        }
    }

    #[inline]
    pub(crate) fn count_turn(&self) {
        self.turns.add(1);
    }

    pub(crate) fn read(&self) -> Beat {
        Beat { time: self.time.load(SeqCst), turns: self.turns.get() }
    }

    /// How long it has been awake in all.
    pub(crate) fn busy_time(&self) -> Duration {
        let beat = self.read();
        let total = beat.time >> 1;
        Duration::from_nanos(if beat.is_awake() {
            self.elapsed().saturating_sub(total)
        } else {
            total
        })
    }

    #[inline]
    pub(crate) fn label(&self) -> &Label {
        &self.label
    }

    fn elapsed(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }
}

/// Lets the watchdog sleep while all workers do, and has the first that wakes wake it too.
///
/// Each side writes its own state and then reads the other's, all in one order. So either the watchdog
/// sees the worker awake, or the worker sees the alarm set.
#[derive(Default)]
pub(crate) struct Alarm {
    is_set: AtomicBool,
    rung: Notify,
}

impl Alarm {
    /// For a worker that has just [woken](Heartbeat::set_awake).
    pub(crate) fn ring(&self) {
        if self.is_set.load(SeqCst) && self.is_set.swap(false, SeqCst) {
            self.rung.notify_one();
        }
    }

    /// Ready once one of `workers` is awake, or has been.
    pub(crate) async fn until_awake(&self, mut workers: impl Iterator<Item = &Heartbeat>) {
        self.is_set.store(true, SeqCst);
        // A worker that has taken the alarm meanwhile notifies, and that must not be left for next time.
        if !(workers.any(|it| it.read().is_awake()) && self.is_set.swap(false, SeqCst)) {
            self.rung.notified().await;
        }
    }
}

/// How many words of a label are kept.
const WORDS: usize = 12;

/// The route or the target of the request that a worker is running. Every request writes it, so it
/// takes no lock, and it reads true only while the worker is stuck.
#[derive(Default)]
pub(crate) struct Label {
    len: Counter,
    words: [Counter; WORDS],
}

impl Label {
    #[inline]
    pub(crate) fn set(&self, text: &[u8]) {
        let text = &text[..text.len().min(8 * WORDS)];
        let (whole, rest) = text.as_chunks();
        for (word, bytes) in self.words.iter().zip(whole) {
            word.set(u64::from_le_bytes(*bytes));
        }
        if let Some(word) = self.words.get(whole.len()) {
            // A copy of variable length would be a call, and the load of its result would stall.
            word.set(match text.last_chunk() {
                Some(last) => u64::from_le_bytes(*last).unbounded_shr(64 - 8 * rest.len() as u32),
                None => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
            });
        }
        self.len.set(text.len() as u64);
    }

    #[inline]
    pub(crate) fn clear(&self) {
        self.len.set(0);
    }

    #[inline]
    pub(crate) fn copy_from(&self, other: &Self) {
        let len = other.len.get();
        for (word, source) in self.words.iter().zip(&other.words).take(len.div_ceil(8) as usize) {
            word.set(source.get());
        }
        self.len.set(len);
    }

    /// The text without a query, which may hold secrets. `None` if no request is running.
    pub(crate) fn text(&self) -> Option<String> {
        let bytes = self.words.iter().flat_map(|word| word.get().to_le_bytes());
        let bytes = bytes.take(self.len.get() as usize).take_while(|&byte| byte != b'?');
        let bytes: Vec<u8> = bytes.collect();
        (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_reads_as_it_was_set_up_to_its_size() {
        let text: String = ('!'..='~').filter(|&it| it != '?').cycle().take(120).collect();
        let label = Label::default();
        let copy = Label::default();
        for len in (1..text.len()).rev() {
            label.set(&text.as_bytes()[..len]);
            copy.copy_from(&label);
            assert_eq!(copy.text().unwrap(), text[..len.min(8 * WORDS)]);
        }
        label.set(b"/reset?token=secret");
        assert_eq!(label.text().unwrap(), "/reset");
        label.clear();
        assert_eq!(label.text(), None);
    }

    #[test]
    fn only_time_awake_counts_as_busy() {
        let heartbeat = Heartbeat::default();
        let pause = Duration::from_millis(2);
        std::thread::sleep(pause);
        assert_eq!(heartbeat.busy_time(), Duration::ZERO);
        let woken = Instant::now();
        heartbeat.set_awake(true);
        std::thread::sleep(pause);
        assert!(heartbeat.busy_time() >= pause);
        heartbeat.set_awake(false);
        let busy = heartbeat.busy_time();
        assert!((pause..=woken.elapsed()).contains(&busy));
        std::thread::sleep(pause);
        assert_eq!(heartbeat.busy_time(), busy);
    }
}
