//! How long the parts of a client's call took.

use std::time::Duration;

/// How long the parts of the exchange that brought a response took. See
/// [`record_timings`](crate::client::ClientBuilder::record_timings).
///
/// The parts follow each other and do not overlap. Those of a dial are `None` on a connection that
/// was open already.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Timings {
    /// Finding the addresses, which takes next to no time for one that is literal or cached. `None`
    /// with a dialer of the program's own.
    pub dns: Option<Duration>,
    /// Connecting, including a proxy's tunnel.
    pub connect: Option<Duration>,
    /// TLS handshakes. `None` without TLS.
    pub tls: Option<Duration>,
    /// From starting to send the request until the first byte of an answer.
    pub first_byte: Duration,
}
