//! The bounded queue between the workers and the thread that writes the log.

use std::io::{self, Write};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use super::LogFormat;
use crate::handlers::util::lock;

/// What each of the two buffers starts with. Only a sink that falls behind makes them grow.
const BUFFER_SIZE: usize = 256 * 1024;

/// The writer's pause between batches, unless one [is urgent](State::is_urgent). Lines that come meanwhile
/// do not wake it, since that costs as much as formatting a hundred of them.
const PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    has_written: Condvar,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    /// Lines that have been offered, and how many of those the writer has dealt with.
    offered: u64,
    processed: u64,
    dropped: u64,
    failure: Option<io::Error>,
    writer_sleeps: bool,
    /// Whether the lines take half of their room, or a flush waits for them.
    is_urgent: bool,
    handles: usize,
}

impl Queue {
    pub(super) fn new() -> Self {
        let state =
            State { lines: Vec::with_capacity(BUFFER_SIZE), handles: 1, ..State::default() };
        Self { state: Mutex::new(state), has_work: Condvar::new(), has_written: Condvar::new() }
    }

    pub(super) fn push(&self, line: &[u8], max_backlog_size: usize) {
        let mut state = lock(&self.state);
        state.offered += 1;
        if state.lines.len() + line.len() <= max_backlog_size {
            state.lines.extend_from_slice(line);
        } else {
            state.dropped += 1;
        }
        let is_half_full = state.lines.len() > BUFFER_SIZE.min(max_backlog_size) / 2;
        let has_become_urgent = is_half_full && !mem::replace(&mut state.is_urgent, true);
        if mem::take(&mut state.writer_sleeps) || has_become_urgent {
            drop(state);
            self.has_work.notify_one();
        }
    }

    pub(super) fn dropped(&self) -> u64 {
        lock(&self.state).dropped
    }

    pub(super) fn flush(&self, timeout: Duration) -> io::Result<()> {
        let mut state = lock(&self.state);
        let goal = state.offered;
        state.is_urgent = true;
        self.has_work.notify_one();
        let waited = self.has_written.wait_timeout_while(state, timeout, |it| it.processed < goal);
        let (state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        let (kind, cause) = match &state.failure {
            _ if wait.timed_out() => (io::ErrorKind::TimedOut, "its sink has stalled".into()),
            Some(failure) => (failure.kind(), failure.to_string()),
            None => return Ok(()),
        };
        Err(io::Error::new(kind, format!("cannot write the access log: {cause}")))
    }

    pub(super) fn add_handle(&self) {
        lock(&self.state).handles += 1;
    }

    pub(super) fn remove_handle(&self) {
        lock(&self.state).handles -= 1;
        self.has_work.notify_one();
    }

    /// The writer's loop. It ends when every handle is gone.
    pub(super) fn drain(&self, mut sink: impl Write, format: LogFormat) {
        let mut batch = Vec::with_capacity(BUFFER_SIZE);
        // The dropped lines that the log has reported, and whether it may end in half a line.
        let mut reported = 0;
        let mut torn = false;
        while let Some((offered, dropped)) = self.next_batch(&mut batch) {
            let lines = batch.len();
            if dropped > reported {
                tracing::warn!(lines = dropped - reported, "the access log has dropped lines");
                format.write_dropped(&mut batch, dropped - reported, SystemTime::now());
            }
            let write = || {
                sink.write_all(if torn { b"\n" } else { b"" })?;
                sink.write_all(&batch)?;
                sink.flush()
            };
            let written = catch_unwind(AssertUnwindSafe(write))
                .unwrap_or_else(|_| Err(io::Error::other("its sink panicked")));
            let lost = match &written {
                Ok(()) => {
                    reported = dropped;
                    0
                }
                Err(error) => {
                    if !torn {
                        tracing::error!(%error, "cannot write the access log");
                    }
                    memchr::memchr_iter(b'\n', &batch[..lines]).count() as u64
                }
            };
            torn = written.is_err();

            let mut state = lock(&self.state);
            state.dropped += lost;
            state.processed = offered;
            state.failure = written.err();
            drop(state);
            self.has_written.notify_all();
            let can_wait = |state: &mut State| !state.is_urgent && state.handles > 0;
            drop(self.has_work.wait_timeout_while(lock(&self.state), PAUSE, can_wait));
        }
    }

    /// Waits for lines, trades `batch` for them, and gives the counts offered and dropped.
    fn next_batch(&self, batch: &mut Vec<u8>) -> Option<(u64, u64)> {
        let idle = |state: &mut State| {
            state.writer_sleeps = state.processed == state.offered && state.handles > 0;
            state.writer_sleeps
        };
        let waited = self.has_work.wait_while(lock(&self.state), idle);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        batch.clear();
        mem::swap(batch, &mut state.lines);
        state.is_urgent = false;
        (state.processed < state.offered).then_some((state.offered, state.dropped))
    }
}
