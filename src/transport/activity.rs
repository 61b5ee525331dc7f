//! What a timeout on making no progress needs to know of a connection, or of a stream on one.

use std::task::{Context, Poll, ready};

use tokio::io::Interest;
use tokio::time::Instant;

use super::{MinRate, Progress, Stream, Timer};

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
    /// that follows from when bytes last moved, either way. See [`Progress::excuse`] for the rest.
    pub(crate) fn poll_stalled(
        &self,
        cx: &mut Context<'_>,
        progress: &mut Progress,
        timer: &mut Timer,
        deadline: impl Fn(Instant) -> Instant,
        (rate, awaited): (MinRate, u64),
    ) -> Poll<()> {
        let interest = match self.has_output {
            true => Interest::READABLE | Interest::WRITABLE,
            false => Interest::READABLE,
        };
        loop {
            let since = progress.since(self.traffic());
            ready!(timer.poll_io(cx, None, deadline(since), (self.stream, interest)));
            // The peer may still be taking what has left the output.
            if !progress.excuse(self.stream, rate, awaited) {
                return Poll::Ready(());
            }
        }
    }
}
