//! [`Settings`]: a WebSocket's limits, and what its handshake allows.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::message::Uri;
use crate::wire::websocket::handshake::Deflate;
use crate::wire::{is_token, misuse};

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
    pub(super) drain_timeout: Duration,
    pub(super) memory_timeout: Duration,
    pub(super) function_timeout: Duration,
    /// The first thing that was given and cannot be used. It may be a peer's text, so it is no panic.
    fault: Option<String>,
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
                drain_timeout: Duration::from_secs(300),
                memory_timeout: Duration::from_secs(30),
                function_timeout: Duration::from_secs(300),
                fault: None,
            }))
        });
        DEFAULTS.clone()
    }

    /// The subprotocols that this side speaks, the best first. A client offers them all, and a server
    /// chooses the first that is on offer. Without one in common the socket opens with
    /// [none](super::WebSocket::protocol).
    ///
    /// If a name is not a token, each handshake with these settings fails and says so.
    pub fn protocols(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names: Vec<Box<str>> = names.into_iter().map(|name| name.as_ref().into()).collect();
        match names.iter().find(|name| !is_token(name.as_bytes())) {
            Some(name) => self.refuse(format!("{name:?} cannot be the name of a subprotocol")),
            None => self.with(|it| it.protocols = names),
        }
    }

    /// Lets pages from one more origin connect to a server, such as `https://app.example.com`.
    ///
    /// Any page can make a browser open a WebSocket, with the user's cookies. So a request whose
    /// `Origin` is neither here nor the server's own gets 403. One without that field is no browser's.
    ///
    /// If `origin` is not a scheme, a host and perhaps a port, it would never match. Each handshake
    /// with these settings then fails and says so.
    pub fn allow_origin(self, origin: &str) -> Self {
        let Some(origin) = Uri::normalize_origin(origin) else {
            return self
                .refuse(format!("{origin:?} is not an origin such as `https://example.com`"));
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
    /// dropped. A server's function that only sends is dropped as long after that.
    pub fn close_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.close_timeout = timeout)
    }

    /// The most time that a slow peer gets on top of the ping and the close timeout. Default: 5 minutes.
    ///
    /// It gets a second for each 4 KiB that it may not have read yet. A close also waits while the peer
    /// sends 4 KiB in each close timeout.
    pub fn drain_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.drain_timeout = timeout)
    }

    /// How long a message of over 64 KiB may wait for room on the server's
    /// [memory budget](crate::Server::memory_budget). Default: 30 s. Then the socket is closed with 1013.
    pub fn memory_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.memory_timeout = timeout)
    }

    /// How long a server's function may run on once its socket has ended, and how long it may leave a
    /// message of over 64 KiB unreceived. Default: 5 minutes. In the first case it is then dropped, with
    /// a warning in the log. In the second the socket is closed with 1013.
    pub fn function_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.function_timeout = timeout)
    }

    /// Fails if a subprotocol or an origin was malformed.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.0.fault.as_deref().map_or(Ok(()), |fault| Err(misuse(fault)))
    }

    fn refuse(self, fault: String) -> Self {
        self.with(|it| _ = it.fault.get_or_insert(fault))
    }

    fn with(mut self, change: impl FnOnce(&mut Values)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn values(&self) -> &Values {
        &self.0
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new()
    }
}

/// What a handshake has settled.
pub(crate) struct Agreed {
    pub(crate) settings: Settings,
    /// The subprotocol, as an index into those of the settings.
    pub(crate) protocol: Option<usize>,
    pub(crate) deflate: Option<Deflate>,
}
