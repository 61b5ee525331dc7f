//! What an origin's server has shown of its ways, for its other connections to go by.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

use super::trial::HeadSize;
use crate::sync::lock;

/// How long a server's complaint is obeyed. It may have been about one path, or by one of several
/// servers behind the name.
const HEEDED_FOR: Duration = Duration::from_secs(10 * 60);
/// How long a limit on requests is kept to. It is a guess, which nothing corrects meanwhile.
const REQUEST_LIMIT_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(in crate::client) struct Learned {
    lessons: Mutex<Lessons>,
    /// Spares each call the lock and the clock.
    may_require_http1: AtomicBool,
}

#[derive(Default)]
struct Lessons {
    /// The largest that a head has been in each respect, and passed its trial.
    head: HeadSize,
    /// A lower limit on resets, and until when.
    max_resets: Option<(u32, Instant)>,
    ping_doublings: u32,
    /// How many requests the server took on the last connection where it left some out.
    requests_taken: u32,
    /// Until when that counts as its limit.
    limits_requests_until: Option<Instant>,
    http1_until: Option<Instant>,
}

/// Heads.
impl Learned {
    pub(in crate::client) fn takes_head(&self, size: HeadSize, max_shared_field: usize) -> bool {
        size.is_within(lock(&self.lessons).head.max(HeadSize::ordinary(max_shared_field)))
    }

    pub(super) fn note_head(&self, size: HeadSize) {
        let head = &mut lock(&self.lessons).head;
        *head = head.max(size);
    }

    pub(super) fn forget_heads(&self) {
        lock(&self.lessons).head = HeadSize::default();
    }
}

/// `ENHANCE_YOUR_CALM`.
impl Learned {
    /// Notes that the server has said so on a connection that had sent these resets and pings. It does
    /// not say which were too many, but no server objects to one or two.
    pub(super) fn calm_down(&self, resets: u32, pings: u32, max_resets: u32) {
        let lower = resets.min(self.max_resets(max_resets)) / 2;
        let mut lessons = lock(&self.lessons);
        if resets > 2 {
            lessons.max_resets = Some((lower, Instant::now() + HEEDED_FOR));
        }
        if pings > 2 {
            lessons.ping_doublings += 1;
        }
    }

    pub(super) fn max_resets(&self, setting: u32) -> u32 {
        let lower = lock(&self.lessons).max_resets.filter(|&(_, until)| Instant::now() < until);
        lower.map_or(setting, |(resets, _)| resets)
    }

    pub(super) fn ping_interval(&self, setting: Duration) -> Duration {
        setting.saturating_mul(2_u32.saturating_pow(lock(&self.lessons).ping_doublings))
    }
}

/// A limit on the requests of one connection, which no setting can name.
impl Learned {
    /// Notes a GOAWAY that has taken so many requests, and left later ones out. A reload does that
    /// too, but not twice at the same count.
    pub(super) fn note_requests_taken(&self, taken: u32) {
        let mut lessons = lock(&self.lessons);
        let is_repeated = std::mem::replace(&mut lessons.requests_taken, taken) == taken;
        lessons.limits_requests_until = is_repeated.then(|| Instant::now() + REQUEST_LIMIT_FOR);
    }

    pub(super) fn max_requests(&self) -> u32 {
        let lessons = lock(&self.lessons);
        let is_limited = lessons.limits_requests_until.is_some_and(|until| Instant::now() < until);
        if is_limited { lessons.requests_taken } else { u32::MAX }
    }
}

/// `HTTP_1_1_REQUIRED`.
impl Learned {
    pub(super) fn require_http1(&self) {
        let mut lessons = lock(&self.lessons);
        lessons.http1_until = Some(Instant::now() + HEEDED_FOR);
        self.may_require_http1.store(true, Relaxed);
    }

    #[inline]
    pub(in crate::client) fn requires_http1(&self) -> bool {
        self.may_require_http1.load(Relaxed) && {
            let lessons = lock(&self.lessons);
            let is_required = lessons.http1_until.is_some_and(|until| Instant::now() < until);
            self.may_require_http1.store(is_required, Relaxed);
            is_required
        }
    }
}
