//! [`AccessLog`]: one line for every request, written by a thread of its own.

mod line;
mod queue;

use std::cell::Cell;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, thread};

use self::line::Extras;
pub use self::line::LogFormat;
use self::queue::Queue;
use crate::server::Completion;

thread_local! {
    static LINE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Logs every request that a server sees, refused heads, panics and cut responses included.
///
/// ```no_run
/// use zerohttp::handlers::{AccessLog, LogFormat};
/// use zerohttp::{RequestCtx, Server};
///
/// # async fn hello(_: &mut RequestCtx) {}
/// let log = AccessLog::new(std::io::stdout(), LogFormat::Combined)?;
/// Server::new(hello).on_complete(log.hook()).stop_on_signals().serve("127.0.0.1:8080")?;
/// log.flush()?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// A worker only formats its line and queues it, so a slow sink never holds up a request. Lines
/// that do not fit the [backlog](Self::max_backlog_size), or that the sink fails to take, are
/// [counted](Self::dropped), and the log itself says how many once the sink takes lines again. A line
/// waits up to 10 ms for others to share its write.
///
/// Clones write to the same sink. Dropping one does what [`flush`](Self::flush) does, so keep one
/// until the server has stopped.
pub struct AccessLog {
    queue: Arc<Queue>,
    format: LogFormat,
    extras: Extras,
    max_backlog_size: usize,
    flush_timeout: Duration,
}

impl AccessLog {
    /// Starts the thread that writes to `sink`. It writes whole lines in batches, so the sink
    /// needs no buffer, and ends with the last clone of the log.
    pub fn new(sink: impl Write + Send + 'static, format: LogFormat) -> io::Result<Self> {
        let queue = Arc::new(Queue::new());
        let theirs = Arc::clone(&queue);
        thread::Builder::new()
            .name("zerohttp-log".into())
            .spawn(move || theirs.drain(sink, format))?;
        let max_backlog_size = 4 << 20;
        let flush_timeout = Duration::from_secs(5);
        Ok(Self { queue, format, extras: Extras::default(), max_backlog_size, flush_timeout })
    }

    /// Whether a line ends with its request's [upstream](Completion::upstream). Off by default.
    ///
    /// In the combined format these are the address, its status, the attempts, and the seconds to its
    /// head and to its end: `"10.0.0.1:80" 200 1 0.000412 0.000431`. In JSON, `upstream` is `null` or has
    /// `address`, `status`, `attempts`, `head_seconds` and `seconds`.
    #[must_use]
    pub fn show_upstream(mut self, show: bool) -> Self {
        self.extras.shows_upstream = show;
        self
    }

    /// Ends each line with the text that `write` appends to an empty string. It is escaped, and goes in
    /// quotes, or in JSON under `name`. No text gives `"-"` or `null`.
    ///
    /// ```
    /// # use zerohttp::handlers::{AccessLog, LogFormat};
    /// struct User(String);
    ///
    /// let log = AccessLog::new(std::io::stdout(), LogFormat::Json)?
    ///     .field("id", |done, out| out.extend(done.request_id()))
    ///     .field("user", |done, out| out.extend(done.value().map(|User(name)| &**name)));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[must_use]
    pub fn field(
        mut self,
        name: &str,
        write: impl Fn(&Completion<'_>, &mut String) + Send + Sync + 'static,
    ) -> Self {
        self.extras.fields.push((name.into(), Arc::new(write)));
        self
    }

    /// The most bytes that wait for the sink, besides the batch that it is taking. Default: 4 MiB.
    /// Further lines are dropped and counted.
    #[must_use]
    pub fn max_backlog_size(mut self, bytes: usize) -> Self {
        self.max_backlog_size = bytes;
        self
    }

    /// How long a flush or a drop waits for the sink. Default: 5 s.
    #[must_use]
    pub fn flush_timeout(mut self, timeout: Duration) -> Self {
        self.flush_timeout = timeout;
        self
    }

    /// A hook for [`Server::on_complete`](crate::Server::on_complete) that records every request.
    pub fn hook(&self) -> impl Fn(&Completion<'_>) + Send + Sync + use<> {
        let log = self.clone();
        move |done| log.record(done)
    }

    /// Queues the line for one request. Call it from a hook of your own to log only some.
    pub fn record(&self, done: &Completion<'_>) {
        let mut line = LINE.take();
        line.clear();
        self.format.write_request(&mut line, done, SystemTime::now(), &self.extras);
        self.queue.push(&line, self.max_backlog_size);
        LINE.set(line);
    }

    /// How many lines have been lost so far. When a write fails, its whole batch counts.
    pub fn dropped(&self) -> u64 {
        self.queue.dropped()
    }

    /// Blocks until the lines queued so far have been written.
    ///
    /// # Errors
    ///
    /// If the sink's last write failed, or at the [timeout](Self::flush_timeout).
    pub fn flush(&self) -> io::Result<()> {
        self.queue.flush(self.flush_timeout)
    }
}

impl Clone for AccessLog {
    fn clone(&self) -> Self {
        self.queue.add_handle();
        Self { queue: Arc::clone(&self.queue), extras: self.extras.clone(), ..*self }
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        _ = self.flush();
        self.queue.remove_handle();
    }
}

impl fmt::Debug for AccessLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AccessLog").field("format", &self.format).finish_non_exhaustive()
    }
}
