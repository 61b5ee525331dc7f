//! What a timeout on making no progress needs to know of a connection, or of a stream on one.

use std::task::{Context, Poll, ready};

use tokio::io::Interest;
use tokio::time::Instant;

use super::{Progress, Stream, Timer};

#[derive(Clone, Copy)]
pub(crate) struct Activity<'a> {
    /// It is asked whether the awaited bytes have come after all.
    pub(crate) stream: &'a Stream,
    /// Counts that grow whenever bytes move in, and out.
    pub(crate) read: u64,
    pub(crate) written: u64,
    pub(crate) has_output: bool,
}

impl Activity<'_> {
    /// A count that grows whenever bytes move in either direction.
    pub(crate) fn traffic(&self) -> u64 {
        self.read + self.written
    }

    /// For a caller that waits for input, and for room if there is output: ready at the `deadline`
    /// that follows from when bytes last moved, either way.
    pub(crate) fn poll_stalled(
        &self,
        cx: &mut Context<'_>,
        progress: &mut Progress,
        timer: &mut Timer,
        deadline: impl Fn(Instant) -> Instant,
    ) -> Poll<()> {
        let awaited = match self.has_output {
            true => Interest::READABLE | Interest::WRITABLE,
            false => Interest::READABLE,
        };
        loop {
            ready!(progress.poll_stalled(
                cx,
                timer,
                self.traffic(),
                (self.stream, awaited),
                &deadline
            ));
            // The peer may still be taking what has left the output.
            if !progress.count_deliveries(self.stream) {
                return Poll::Ready(());
            }
        }
    }
}
