//! A client's settings for HTTP/2.

use std::time::Duration;

use super::ClientBuilder;
use crate::Http2Settings;
use crate::budget::Budget;

/// HTTP/2. Needs the feature `http2`.
impl ClientBuilder {
    /// Offers HTTP/2 to `https` origins by ALPN, and falls back to HTTP/1.1 for those that lack it.
    ///
    /// Calls then share a connection, and another is dialled when that is full. One that is dropped
    /// or times out resets only its own stream. A request that the server refuses unread is sent
    /// again, whatever its method, unless its body was a reader or it was made with `open`.
    ///
    /// Upgrades, CONNECT, HTTP/1.0 requests, [pipelines](crate::client::PipelineClient) and
    /// [logins](crate::client::LoginSession) by NTLM or Negotiate stay on HTTP/1. A gRPC call with
    /// such a login gets a connection to itself.
    pub fn http2(mut self, settings: Http2Settings) -> Self {
        (self.settings.http2.is_enabled, self.settings.http2.settings) = (true, settings);
        self
    }

    /// Like [`http2`](Self::http2), and also speaks it to `http` origins, without asking. A call to
    /// one that lacks it fails. Requests that an HTTP proxy forwards stay on HTTP/1.
    pub fn http2_prior_knowledge(mut self, settings: Http2Settings) -> Self {
        self.settings.http2.has_prior_knowledge = true;
        self.http2(settings)
    }

    /// The budget that the windows of HTTP/2 responses grow on. Default: 256 MiB, of which they take
    /// an eighth as they grow, and a quarter at most. Each call also has its first 64 KiB.
    ///
    /// A connection that a handler has dialled draws on its server's
    /// [`memory_budget`](crate::Server::memory_budget) instead.
    pub fn memory_budget(mut self, bytes: u64) -> Self {
        self.settings.http2.budget = Budget::new(bytes);
        self
    }

    /// Pings a server that has sent nothing for `interval`, and gives its connection up if nothing
    /// comes for another `timeout`.
    ///
    /// By default the only ping follows a call that gave up on a silent connection, and has 10 s.
    pub fn http2_ping(mut self, interval: Duration, timeout: Duration) -> Self {
        let interval = interval.max(Duration::from_millis(1));
        (self.settings.http2.ping_interval, self.settings.http2.ping_timeout) = (interval, timeout);
        self
    }
}
