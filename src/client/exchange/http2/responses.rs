//! What a connection holds of each response, and what that draws on the budget.
//!
//! Each stream's own window bounds what waits for its reader, and the connection's has no limit. So
//! a reader that stalls holds up no other.

use std::sync::Arc;
use std::task::{Context, Waker};

use http::StatusCode;
use tokio::runtime;

use crate::budget::{Budget, ConnectionMemory};
use crate::message::{Headers, InterimList};
use crate::transport::Timer;
use crate::wire::ProtocolError;
use crate::wire::http2::{Endpoint, Stream, StreamKey};

/// A reader with no more than this unread may just not have had its turn yet.
const BURST: usize = 256 * 1024;
/// How many reviews, a second apart, a proxy's upstream waits for a sign of life.
const MAX_SILENT_REVIEWS: u8 = 10;

/// What the client keeps with a stream.
#[derive(Default)]
pub(super) struct StreamData {
    /// The status of the final response once it has come, or why its head is refused.
    pub(super) status: Option<Result<StatusCode, ProtocolError>>,
    /// Whether its head is on trial, or has failed that.
    pub(super) is_on_trial: bool,
    /// Whether a proxy passes its response on, and for how many reviews that has taken nothing.
    pub(super) is_relayed: bool,
    pub(super) silent_reviews: u8,
    pub(super) interims: InterimList,
    pub(super) headers: Headers,
    pub(super) trailers: Headers,
    /// The two directions may be driven by two tasks.
    pub(super) reader: Waiter,
    pub(super) writer: Waiter,
    /// The runtime that the timers belong to.
    pub(super) runtime: Option<runtime::Id>,
}

#[derive(Default)]
pub(super) struct Waiter {
    pub(super) waker: Option<Waker>,
    pub(super) timer: Timer,
}

impl Waiter {
    #[inline]
    pub(super) fn register(&mut self, cx: &Context<'_>) {
        self.waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
    }
}

pub(super) struct Memory(ConnectionMemory);

impl Memory {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self(ConnectionMemory::new(budget))
    }

    /// Moves up to `max` bytes of a body to the end of `into`. Its window grows if the budget allows.
    #[inline]
    pub(super) fn read(
        &mut self,
        endpoint: &mut Endpoint<StreamData>,
        key: StreamKey,
        into: &mut Vec<u8>,
        max: usize,
    ) -> usize {
        let growth = endpoint.totals().growth;
        endpoint.read(key, into, max, |more| self.0.grow_window(growth, more))
    }

    /// See [`Endpoint::widen_if_expected`].
    #[inline]
    pub(super) fn widen(&mut self, endpoint: &mut Endpoint<StreamData>, key: StreamKey) {
        let growth = endpoint.totals().growth;
        endpoint.widen_if_expected(key, |more| self.0.grow_window(growth, more));
    }

    /// Call this after each review. A proxy's visitor may read for minutes without a sign, and the
    /// upstream, which cannot know of that, would give up first. So it gets a little credit now and
    /// then, for as long as the proxy waits and the budget allows.
    pub(super) fn keep_upstreams_moving(&mut self, endpoint: &mut Endpoint<StreamData>) {
        let mut index = 0;
        while let Some(key) = endpoint.nth(index) {
            index += 1;
            let stream = &mut endpoint[key];
            if !stream.user.is_relayed
                || stream.reset().is_some()
                || !stream.inbox.holds_sender_up()
            {
                stream.user.silent_reviews = 0;
                continue;
            }
            stream.user.silent_reviews = (stream.user.silent_reviews + 1) % MAX_SILENT_REVIEWS;
            if stream.user.silent_reviews == 0 {
                let growth = endpoint.totals().growth;
                endpoint.stretch_window(key, |more| self.0.grow_window(growth, more));
            }
            endpoint.reviews().request();
        }
    }

    /// Counts what is held, and gives back what no longer is.
    ///
    /// A window that has shrunk leaves its credit with the server, which may fill it at any time. If
    /// that finds the budget full and the reader away, the stream is reset.
    #[inline]
    pub(super) fn balance(&mut self, endpoint: &mut Endpoint<StreamData>) {
        let must_go = |it: &Stream<StreamData>| {
            it.inbox.is_overdrawn() && it.inbox.unread() > BURST && it.user.reader.waker.is_none()
        };
        while !self.0.cover_windows(0, endpoint.totals().growth) && endpoint.shed(must_go) {}
        let totals = endpoint.totals();
        self.0.count_responses(totals.unread, totals.growth);
    }
}
