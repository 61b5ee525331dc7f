//! [`Http2Settings`]: what one side allows its peer.

use super::frame::{DEFAULT_WINDOW, MAX_31_BITS};

/// The limits of an HTTP/2 connection, for a [server](crate::Server::http2) or a
/// [client](crate::client::ClientBuilder::http2). Needs the feature `http2`.
///
/// ```
/// use zerohttp::{Http2Settings, RequestCtx, Server};
///
/// let settings = Http2Settings::new().max_concurrent_streams(256);
/// let server = Server::new(async |_: &mut RequestCtx| {}).http2(settings);
/// ```
///
/// The limits on heads and bodies, and the timeouts, are the same as for HTTP/1.1.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[must_use]
pub struct Http2Settings {
    pub(crate) max_concurrent_streams: u32,
    pub(super) max_window_size: u32,
    pub(super) min_peer_pace: u64,
    pub(crate) max_abandoned_requests: usize,
    pub(super) max_continuation_frames: u32,
    pub(super) max_resets: u32,
    pub(super) max_control_frames: u32,
    pub(super) max_queued_replies: u32,
}

impl Http2Settings {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            max_concurrent_streams: 128,
            max_window_size: 4 * 1024 * 1024,
            min_peer_pace: u64::MAX,
            max_abandoned_requests: 1024,
            max_continuation_frames: 16,
            max_resets: 1000,
            max_control_frames: 1000,
            max_queued_replies: 1000,
        }
    }

    /// The most requests under way on a connection: 128 by default, and at least 1.
    ///
    /// A server answers one more with `REFUSED_STREAM`, and counts a stream until its handler has
    /// ended, even after a reset or the end of its response. A client opens another connection at
    /// this limit, or at the server's.
    pub fn max_concurrent_streams(self, streams: u32) -> Self {
        Self { max_concurrent_streams: streams.max(1), ..self }
    }

    /// The most bytes of one body that the peer may send ahead of its reader: 4 MiB by default, and
    /// at least 65,535. More is a `FLOW_CONTROL_ERROR`.
    ///
    /// A window starts at 64 KiB, grows while its reader keeps up and the memory budget has room,
    /// and shrinks to what the reader uses. A stream moves up to one window for each round trip.
    pub fn max_window_size(self, bytes: u32) -> Self {
        Self { max_window_size: bytes.clamp(DEFAULT_WINDOW, MAX_31_BITS), ..self }
    }

    /// With the `min_peer_pace` of the server or the client that has these settings.
    pub(crate) fn with_peer_pace(self, bytes: u64) -> Self {
        Self { min_peer_pace: bytes, ..self }
    }

    /// How many handlers each worker of a server lets run on after their client has left; 1,024 by
    /// default. Beyond that, cancelled streams count towards `max_concurrent_streams`, and the
    /// handlers of a connection that goes with more than one are dropped.
    pub fn max_abandoned_requests(self, requests: usize) -> Self {
        Self { max_abandoned_requests: requests, ..self }
    }

    /// The most CONTINUATION frames in one head, beyond those that its largest size needs; 16 by
    /// default. More end the connection with `ENHANCE_YOUR_CALM`.
    pub fn max_continuation_frames(self, frames: u32) -> Self {
        Self { max_continuation_frames: frames, ..self }
    }

    /// How many streams a client may cancel at once, or have refused or reset for its own faults,
    /// within 10 s; 1,000 by default. Each that is answered allows one more. It is free to cancel a
    /// stream that is 10 ms old, or whose response has begun.
    ///
    /// More bring a GOAWAY. The streams under way may finish, unless as many resets follow again.
    /// Then, or if there are none, the connection ends with `ENHANCE_YOUR_CALM`.
    pub fn max_resets(self, resets: u32) -> Self {
        Self { max_resets: resets, ..self }
    }

    /// How many frames that carry no part of a message the peer may send within 10 s, 1,000 by
    /// default: pings, settings, priorities, window updates, and empty or unknown ones. Each frame of
    /// a message, in either direction, allows four more. Window updates for bytes that the peer has
    /// been sent are not counted. More end the connection with `ENHANCE_YOUR_CALM`.
    pub fn max_control_frames(self, frames: u32) -> Self {
        Self { max_control_frames: frames, ..self }
    }

    /// The most acknowledgements and resets that wait for a peer which does not read, 1,000 by
    /// default. More end the connection with `ENHANCE_YOUR_CALM`.
    pub fn max_queued_replies(self, frames: u32) -> Self {
        Self { max_queued_replies: frames, ..self }
    }
}

impl Default for Http2Settings {
    fn default() -> Self {
        Self::new()
    }
}
