//! [`Settings`]: a WebSocket's limits, and what its handshake allows.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::message::normalize_origin;
use crate::wire::is_token;

/// The settings of WebSockets, on a server or a client. Clones are cheap, and sockets share them.
///
/// ```
/// let settings = zerohttp::websocket::Settings::new()
///     .protocols(["chat.v2", "chat.v1"])
///     .allow_origin("https://app.example.com")
///     .max_message_size(64 * 1024)
///     .compress(true);
/// ```
///
/// `Duration::MAX` turns a timeout off.
#[derive(Clone, Debug)]
#[must_use]
pub struct Settings(Arc<Values>);

#[derive(Clone, Debug)]
pub(crate) struct Values {
    pub(crate) protocols: Vec<Box<str>>,
    /// Besides the server's own. `None` allows all.
    pub(crate) origins: Option<Vec<Box<str>>>,
    pub(crate) compresses: bool,
    pub(super) max_message_size: usize,
    pub(super) ping_interval: Duration,
    pub(super) ping_timeout: Duration,
    pub(super) write_timeout: Duration,
    pub(super) close_timeout: Duration,
}

impl Settings {
    /// The defaults.
    pub fn new() -> Self {
        static DEFAULTS: LazyLock<Settings> = LazyLock::new(|| {
            Settings(Arc::new(Values {
                protocols: Vec::new(),
                origins: Some(Vec::new()),
                compresses: false,
                max_message_size: 4 << 20,
                ping_interval: Duration::from_secs(30),
                ping_timeout: Duration::from_secs(30),
                write_timeout: Duration::from_secs(30),
                close_timeout: Duration::from_secs(5),
            }))
        });
        DEFAULTS.clone()
    }

    /// The subprotocols that this side speaks, the best first. A client offers them all, and a server
    /// chooses the first that is on offer. Without one in common the socket opens with
    /// [none](super::WebSocket::protocol).
    ///
    /// # Panics
    ///
    /// If a name is not a token.
    #[track_caller]
    pub fn protocols(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names: Vec<Box<str>> = names.into_iter().map(|name| name.as_ref().into()).collect();
        for name in &names {
            assert!(is_token(name.as_bytes()), "`{name}` cannot be the name of a subprotocol");
        }
        self.with(|it| it.protocols = names)
    }

    /// Lets pages from one more origin connect to a server, such as `https://app.example.com`.
    ///
    /// Any page can make a browser open a WebSocket, with the user's cookies. So a request whose
    /// `Origin` is neither here nor the server's own gets 403. One without that field is no browser's.
    ///
    /// # Panics
    ///
    /// If `origin` is not a scheme, a host and perhaps a port, since it would never match.
    #[track_caller]
    pub fn allow_origin(self, origin: &str) -> Self {
        let Some(origin) = normalize_origin(origin) else {
            panic!("`{origin}` is not an origin such as `https://example.com`");
        };
        self.with(|it| {
            if let Some(origins) = &mut it.origins {
                origins.push(origin.into());
            }
        })
    }

    /// Lets any page connect. Use it only if neither cookies nor the visitor's network grant access.
    pub fn allow_any_origin(self) -> Self {
        self.with(|it| it.origins = None)
    }

    /// Whether permessage-deflate is offered and accepted. Off by default. Each message of 128 bytes or
    /// more is compressed by itself, so a socket keeps no state for it.
    ///
    /// The size of a compressed message can give away a secret that stands beside a stranger's text.
    pub fn compress(self, compress: bool) -> Self {
        self.with(|it| it.compresses = compress)
    }

    /// The most bytes in a message that is received, as sent and once inflated. Default: 4 MiB. A larger
    /// one closes the socket with 1009.
    pub fn max_message_size(self, bytes: usize) -> Self {
        self.with(|it| it.max_message_size = bytes)
    }

    /// How often the peer is pinged, unless it has sent something meanwhile. Default: 30 s.
    pub fn ping_interval(self, interval: Duration) -> Self {
        self.with(|it| it.ping_interval = interval.max(Duration::from_millis(1)))
    }

    /// How long the peer may be silent after a ping. Default: 30 s. Then the connection is dropped.
    pub fn ping_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.ping_timeout = timeout)
    }

    /// How long the peer may take nothing of what is sent. Default: 30 s. Then the connection is dropped.
    pub fn write_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.write_timeout = timeout)
    }

    /// How long closing may take, once all that was sent has left. Default: 5 s. Then the connection is
    /// dropped, and so is a server's function that is still running.
    pub fn close_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.close_timeout = timeout)
    }

    fn with(mut self, change: impl FnOnce(&mut Values)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    #[inline]
    pub(crate) fn values(&self) -> &Values {
        &self.0
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new()
    }
}
