//! Counters: one set per worker, added up when somebody asks.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use http::StatusCode;

use crate::budget::Budget;

/// A number that one thread writes and any may read. Writing takes no locked instruction.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }

    #[inline]
    pub(crate) fn decrement(&self) {
        self.set(self.get() - 1);
    }
}

/// One worker's counters.
#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) accepted: Counter,
    /// Not a `Counter`, since a hijacked connection may end on any thread.
    pub(crate) open: AtomicU64,
    /// The same goes for this.
    cut: AtomicU64,
    /// Those of them that speak HTTP/2. They are counted only where connections are spread.
    pub(crate) open_http2: AtomicU64,
    /// The connections that have come from other workers. A shutdown relies on its order with `open`.
    moves: AtomicU64,
    /// The watchdog writes this one.
    pub(crate) stalls: Counter,
    pub(crate) rejected: Counter,
    pub(crate) failed_handshakes: Counter,
    pub(crate) busy: Counter,
    pub(crate) pooled: Counter,
    pub(crate) requests: Counter,
    pub(crate) shed: Counter,
    pub(crate) skipped_compressions: Counter,
    pub(crate) responses: [Counter; 5],
    /// Not a `Counter`, since a spawned job may panic on any thread.
    panics: AtomicU64,
    pub(crate) bytes_read: Counter,
    pub(crate) bytes_written: Counter,
}

impl Counters {
    #[inline]
    pub(crate) fn count_traffic(&self, read: u64, written: u64) {
        self.bytes_read.add(read);
        self.bytes_written.add(written);
    }

    pub(crate) fn count_move(&self) {
        self.moves.fetch_add(1, SeqCst);
    }

    pub(crate) fn moves(&self) -> u64 {
        self.moves.load(SeqCst)
    }

    pub(crate) fn count_cut(&self) {
        self.cut.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_panic(&self) {
        self.panics.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn count_response(&self, status: StatusCode) {
        self.responses[usize::from(status.as_u16() / 100 - 1).min(4)].add(1);
    }
}

/// A snapshot of a server's counters. The workers run on while it is taken, so the numbers may
/// be a few requests apart.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Stats {
    /// Connections accepted so far, those turned away included.
    pub connections_accepted: u64,
    /// Connections open now, hijacked ones included.
    pub connections_open: u64,
    /// Connections turned away by a cap, with 503 or 429.
    pub connections_rejected: u64,
    /// Connections that a shutdown closed before they had finished.
    pub connections_cut: u64,
    /// Times that a connection has come from another worker, because that was stalled or had more than its share.
    pub connections_moved: u64,
    /// Times that a worker has been blocked for the [`stall_warning`](crate::server::Server::stall_warning).
    pub worker_stalls: u64,
    /// Connections whose PROXY header or TLS handshake was bad, cut short or too slow.
    pub handshakes_failed: u64,
    /// Request contexts in use now: one for each connection in the middle of a request.
    pub contexts_busy: u64,
    /// Request contexts kept for reuse.
    pub contexts_pooled: u64,
    /// Requests begun, refused ones included.
    pub requests: u64,
    /// Final responses begun, by class: 1xx at index 0, up to 5xx and above at index 4.
    pub responses: [u64; 5],
    /// Panics that were contained.
    pub panics: u64,
    /// HTTP bytes read, before TLS.
    pub bytes_read: u64,
    /// HTTP bytes written, before TLS.
    pub bytes_written: u64,
    /// Requests that got 503 under [`max_concurrent_requests`](crate::server::Server::max_concurrent_requests),
    /// and jobs that were refused at the [`blocking_queue_timeout`](crate::server::Server::blocking_queue_timeout).
    pub requests_shed: u64,
    /// Jobs of [`ctx.blocking`](crate::RequestCtx::blocking) that are running now.
    pub blocking_jobs_running: u64,
    /// Such jobs that wait for their turn now.
    pub blocking_jobs_waiting: u64,
    /// Bytes of the [`memory_budget`](crate::server::Server::memory_budget) that are reserved now.
    pub memory_used: u64,
    /// Requests that wait for room in the memory budget now.
    pub memory_waiting: u64,
    /// Requests that have waited for room in vain.
    pub memory_refusals: u64,
    /// Responses that were sent plain, because there was no room for an encoder.
    pub compressions_skipped: u64,
}

impl Stats {
    pub(crate) fn sum<'a>(workers: impl IntoIterator<Item = &'a Counters>) -> Self {
        let mut sum = Self::default();
        for worker in workers {
            sum.connections_accepted += worker.accepted.get();
            sum.connections_open += worker.open.load(Relaxed);
            sum.connections_rejected += worker.rejected.get();
            sum.connections_cut += worker.cut.load(Relaxed);
            sum.connections_moved += worker.moves();
            sum.worker_stalls += worker.stalls.get();
            sum.handshakes_failed += worker.failed_handshakes.get();
            sum.contexts_busy += worker.busy.get();
            sum.contexts_pooled += worker.pooled.get();
            sum.requests += worker.requests.get();
            sum.requests_shed += worker.shed.get();
            sum.compressions_skipped += worker.skipped_compressions.get();
            for (sum, class) in sum.responses.iter_mut().zip(&worker.responses) {
                *sum += class.get();
            }
            sum.panics += worker.panics.load(Relaxed);
            sum.bytes_read += worker.bytes_read.get();
            sum.bytes_written += worker.bytes_written.get();
        }
        sum
    }

    pub(crate) fn with_budget(self, budget: &Budget) -> Self {
        let (memory_used, memory_waiting) = budget.usage();
        Self { memory_used, memory_waiting, memory_refusals: budget.refusals(), ..self }
    }
}
