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
    /// again, whatever its method, and over HTTP/1.1 if the server asks for that.
    ///
    /// Upgrades, CONNECT, HTTP/1.0 requests, [pipelines](crate::client::PipelineClient) and
    /// [logins](crate::client::LoginSession) by NTLM or Negotiate stay on HTTP/1. A gRPC call with
    /// such a login gets a connection to itself.
    pub fn http2(mut self, settings: Http2Settings) -> Self {
        self.settings.http2.is_enabled = true;
        self.settings.http2.settings = settings;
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

    /// How many streams a connection resets in a short time. Default: 64, and a sixteenth of that
    /// comes back each second. Servers end a connection that resets too many.
    ///
    /// A connection that runs out takes no more calls, and those under way finish. Resets beyond the
    /// limit wait, as do more than 10 at once, which follow 25 ms apart.
    pub fn http2_max_resets(mut self, resets: u32) -> Self {
        self.settings.http2.max_resets = resets;
        self
    }

    /// The longest field that goes on a shared connection untried, to a server that names no limit on
    /// heads. Default: 4 KiB, and twice that for a whole head.
    ///
    /// nginx ends the connection for a head that it finds too large. So one that is larger than this,
    /// and than any that the server has taken, has a connection to itself for one round trip.
    pub fn http2_max_shared_field_size(mut self, bytes: usize) -> Self {
        self.settings.http2.max_shared_field_size = bytes;
        self
    }

    /// The most bytes of a streamed body that are kept, to be sent again if the server refuses the
    /// stream. Default: 2 MiB. It is 64 KiB at most once the server has given credit for the stream.
    ///
    /// More than 144 KiB draw on the [budget](Self::memory_budget), and are kept only while half of
    /// that is free.
    pub fn http2_max_replay_size(mut self, bytes: usize) -> Self {
        self.settings.http2.max_replay_size = bytes;
        self
    }

    /// Pings a server that has sent nothing for `interval`, and gives its connection up if nothing
    /// comes for another `timeout`.
    ///
    /// By default the only ping follows a call that gave up on a silent connection, and has 10 s.
    pub fn http2_ping(mut self, interval: Duration, timeout: Duration) -> Self {
        let interval = interval.max(Duration::from_millis(1));
        self.settings.http2.ping_interval = interval;
        self.settings.http2.ping_timeout = timeout;
        self
    }
}
