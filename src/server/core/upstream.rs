//! What the completion hook is told of a request that was proxied.

use std::fmt::{Display, Write as _};
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

/// How a proxied request fared. See [`Completion::upstream`](crate::server::Completion::upstream).
#[derive(Clone, Debug)]
pub struct UpstreamInfo {
    address: String,
    attempts: u32,
    started: Option<Instant>,
    head: Option<(StatusCode, Duration)>,
    duration: Option<Duration>,
}

impl UpstreamInfo {
    pub(crate) fn new() -> Self {
        Self { address: String::new(), attempts: 0, started: None, head: None, duration: None }
    }

    /// The `host:port` of the last upstream that was tried.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// How often an upstream was tried, not counting the retries that its client makes by itself.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The status of its response, if one came.
    pub fn status(&self) -> Option<StatusCode> {
        self.head.map(|(status, _)| status)
    }

    /// The time from the first attempt to the head of the response, if one came.
    pub fn time_to_head(&self) -> Option<Duration> {
        self.head.map(|(_, time)| time)
    }

    /// The time from the first attempt to the end of the response, or to the failure.
    pub fn duration(&self) -> Duration {
        self.duration.unwrap_or_else(|| self.elapsed())
    }

    /// Notes that the upstream at `address` is being tried. See [`note_upstream`](crate::RequestCtx::note_upstream).
    pub fn note_attempt(&mut self, address: impl Display) {
        self.address.clear();
        // Writing to a `String` cannot fail.
        _ = write!(self.address, "{address}");
        self.attempts += 1;
        self.started.get_or_insert_with(Instant::now);
        self.head = None;
        self.duration = None;
    }

    /// Notes that the head of its response has come.
    pub fn note_head(&mut self, status: StatusCode) {
        self.head = Some((status, self.elapsed()));
    }

    /// Notes that its response has ended or failed. Without this, the time runs until the request completes.
    pub fn note_end(&mut self) {
        self.duration = Some(self.elapsed());
    }

    pub(crate) fn clear(&mut self) {
        self.attempts = 0;
        self.started = None;
    }

    fn elapsed(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| started.elapsed())
    }
}
