//! [`Listener`]: where connections come from, and the sockets that it is bound as.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
#[cfg(unix)]
use std::path::PathBuf;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::handshake::Handshake;
#[cfg(unix)]
use super::inherit::{Inheritance, Predecessor};
use crate::server::core::error::about;
#[cfg(feature = "tls")]
use crate::server::tls::settings::Tls;
#[cfg(feature = "deployment")]
use crate::transport::Networks;
use crate::wire::misuse;

/// The longest silence before TCP keep-alive probes that Linux allows (`MAX_TCP_KEEPIDLE`).
const MAX_KEEPALIVE: Duration = Duration::from_secs(32_767);

/// A place to accept connections, for [`Server::start_on`](crate::Server::start_on). It is bound
/// when the server starts.
///
/// ```
/// use zerohttp::{RequestCtx, Server, server::Listener};
///
/// let public = Listener::tcp("127.0.0.1:0")?.backlog(4096);
/// let admin = Listener::from(std::net::TcpListener::bind("127.0.0.1:0")?);
/// let server = Server::new(async |_: &mut RequestCtx| {}).start_on([public, admin])?;
/// assert_eq!(server.local_addrs().len(), 2);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Listener {
    place: Place,
    options: Options,
    handshake: Handshake,
    #[cfg(unix)]
    pub(crate) predecessor: Option<Predecessor>,
}

#[derive(Debug)]
enum Place {
    /// The first of these that can be bound.
    Tcp(Vec<SocketAddr>),
    #[cfg(unix)]
    Unix(PathBuf),
    /// One socket, or several that share a port.
    Bound(Vec<Socket>),
}

#[derive(Debug, Default)]
struct Options {
    backlog: Option<u32>,
    share_port: bool,
    defer_accept: bool,
    fast_open: bool,
    keepalive: Option<Duration>,
    #[cfg(unix)]
    mode: Option<u32>,
}

/// A listener that is listening.
pub(crate) struct Bound {
    /// One for each worker where the kernel balances between them, and otherwise one for all.
    pub(crate) sockets: Vec<Socket>,
    pub(crate) addr: Option<SocketAddr>,
    pub(crate) handshake: Handshake,
}

impl Listener {
    /// A TCP address. Of several that a name resolves to, the first that can be bound is used.
    /// `[::]` takes IPv4 too, and port 0 picks a free port.
    pub fn tcp(addr: impl ToSocketAddrs) -> io::Result<Self> {
        let addrs =
            addr.to_socket_addrs().map_err(|error| about("the address to listen on", error))?;
        Ok(Self::at(Place::Tcp(addrs.collect())))
    }

    /// A Unix socket. A socket file left at `path` by a dead server is replaced. Any other file,
    /// or a socket that is being served, is an error.
    #[cfg(unix)]
    pub fn unix(path: impl Into<PathBuf>) -> Self {
        Self::at(Place::Unix(path.into()))
    }

    /// The listeners that this process was started with, in order: by systemd's socket activation
    /// or by [`ServerHandle::hand_over`](crate::server::ServerHandle::hand_over).
    ///
    /// There are none if `LISTEN_FDS` is not set, if `LISTEN_PID` names another process, or if this
    /// has been called before. Without `LISTEN_PID`, there are none unless descriptor 3 is a listening
    /// socket, and whatever else it is stays open. They do not pass on to processes that this one starts.
    ///
    /// ```
    /// use zerohttp::server::Listener;
    ///
    /// let mut listeners = Listener::inherited()?;
    /// if listeners.is_empty() {
    ///     listeners.push(Listener::tcp("127.0.0.1:8080")?);
    /// }
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[cfg(all(unix, feature = "deployment"))]
    pub fn inherited() -> io::Result<Vec<Self>> {
        let Inheritance { listeners, predecessor } = Inheritance::claim()?;
        let adopt =
            |sockets| Self { predecessor: predecessor.clone(), ..Self::at(Place::Bound(sockets)) };
        Ok(listeners.into_iter().map(adopt).collect())
    }

    fn at(place: Place) -> Self {
        Self {
            place,
            options: Options::default(),
            handshake: Handshake::default(),
            #[cfg(unix)]
            predecessor: None,
        }
    }

    /// The TCP address that it has or will ask for first, which tells inherited listeners apart.
    /// `None` for a Unix socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        match &self.place {
            Place::Tcp(addrs) => addrs.first().copied(),
            #[cfg(unix)]
            Place::Unix(_) => None,
            Place::Bound(sockets) => sockets[0].local_addr().ok()?.as_socket(),
        }
    }

    /// The most connections that wait to be accepted, for each worker's socket. Default: the
    /// system's maximum. Beyond it, the kernel makes clients wait and retry.
    #[must_use]
    pub fn backlog(mut self, connections: u32) -> Self {
        self.options.backlog = Some(connections);
        self
    }

    /// Whether to join other processes that serve this port with `SO_REUSEPORT`. Default: no, so
    /// that starting a second server by mistake fails with `AddrInUse`.
    #[must_use]
    pub fn share_port(mut self, share: bool) -> Self {
        self.options.share_port = share;
        self
    }

    /// Whether Linux holds a connection back until its first bytes arrive (`TCP_DEFER_ACCEPT`).
    /// Default: no.
    #[must_use]
    pub fn defer_accept(mut self, defer: bool) -> Self {
        self.options.defer_accept = defer;
        self
    }

    /// Whether Linux accepts data in a connection's first packet (`TCP_FASTOPEN`). Default: no,
    /// since such data can be replayed.
    #[must_use]
    pub fn fast_open(mut self, accept: bool) -> Self {
        self.options.fast_open = accept;
        self
    }

    /// Sends TCP keep-alive probes after this much silence. By default there are none.
    ///
    /// It counts in whole seconds, from 1. Beyond 32,767 s (9 hours) Linux cannot do it, and the
    /// server fails to start.
    #[must_use]
    pub fn tcp_keepalive(mut self, silence: Duration) -> Self {
        self.options.keepalive = Some(silence);
        self
    }

    /// The permissions of a Unix socket's file, such as `0o660`. They are set before it listens.
    #[cfg(unix)]
    #[must_use]
    pub fn mode(mut self, mode: u32) -> Self {
        self.options.mode = Some(mode);
        self
    }

    /// Like [`Server::tls`](crate::Server::tls), for this listener alone. It overrides the server's.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn tls(mut self, tls: Tls) -> Self {
        self.handshake.tls = Some(tls);
        self
    }

    /// Like [`Server::proxy_protocol`](crate::Server::proxy_protocol), for this listener alone. It
    /// overrides the server's.
    #[cfg(feature = "deployment")]
    pub fn proxy_protocol(
        mut self,
        trusted: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> io::Result<Self> {
        self.handshake.proxies = Some(Networks::parse(trusted)?);
        Ok(self)
    }

    pub(crate) fn bind(self, workers: usize) -> io::Result<Bound> {
        let sockets = match self.place {
            Place::Tcp(addrs) => self.options.bind_any(&addrs, workers)?,
            #[cfg(unix)]
            Place::Unix(path) => {
                let bound = self.options.bind_unix(&path);
                vec![bound.map_err(|error| {
                    about(format_args!("listening on {}", path.display()), error)
                })?]
            }
            Place::Bound(sockets) => {
                sockets.iter().try_for_each(|socket| self.options.adopt(socket))?;
                sockets
            }
        };
        let addr = sockets[0].local_addr()?.as_socket();
        Ok(Bound { sockets, addr, handshake: self.handshake })
    }
}

impl Bound {
    /// The sockets that worker `index` of `workers` accepts from. Each socket has a worker and each
    /// worker a socket, even if they were made by a process with another number of workers.
    pub(crate) fn share(&self, index: usize, workers: usize) -> impl Iterator<Item = &Socket> {
        self.sockets.iter().skip(index % self.sockets.len()).step_by(workers)
    }
}

impl Options {
    fn bind_any(&self, addrs: &[SocketAddr], workers: usize) -> io::Result<Vec<Socket>> {
        let mut failure = io::Error::new(io::ErrorKind::InvalidInput, "no address to listen on");
        for &addr in addrs {
            match self.bind_tcp(addr, workers) {
                Ok(sockets) => return Ok(sockets),
                Err(error) => failure = about(format_args!("listening on {addr}"), error),
            }
            // Moving on to the name's other family would hide the server that is in the way.
            if failure.kind() == io::ErrorKind::AddrInUse {
                break;
            }
        }
        Err(failure)
    }

    /// The first socket listens without `SO_REUSEPORT`, so that it fails if the port is taken and
    /// gets a port of its own if it asks for 0. The others then join it.
    fn bind_tcp(&self, addr: SocketAddr, workers: usize) -> io::Result<Vec<Socket>> {
        let mut tries = 1;
        loop {
            let first = self.tcp_socket(addr, self.share_port)?;
            match self.listen_on_all(first, workers) {
                // Two servers can both bind a port on which nobody listens yet, and then each be in
                // the other's way. If one has got through, the other's next bind fails.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && tries < 10 => tries += 1,
                result => return result,
            }
            std::thread::sleep(Duration::from_micros(fastrand::u64(..10_000)));
        }
    }

    /// Has `first` listen, and on Linux a further socket for each further worker. No other system
    /// spreads connections over the sockets of a port.
    fn listen_on_all(&self, first: Socket, workers: usize) -> io::Result<Vec<Socket>> {
        self.listen(&first)?;
        #[cfg(target_os = "linux")]
        first.set_reuse_port(true)?;
        let addr = first.local_addr()?.as_socket().expect("it is a TCP socket");
        let mut sockets = vec![first];
        while cfg!(target_os = "linux") && sockets.len() < workers {
            let socket = self.tcp_socket(addr, true)?;
            self.listen(&socket)?;
            sockets.push(socket);
        }
        Ok(sockets)
    }

    fn tcp_socket(&self, addr: SocketAddr, join: bool) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
        if addr.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        // On Windows `SO_REUSEADDR` would let another process take the port over.
        socket.set_reuse_address(cfg!(unix) || join)?;
        #[cfg(unix)]
        socket.set_reuse_port(join)?;
        socket.bind(&addr.into())?;
        self.tune(&socket)?;
        Ok(socket)
    }

    #[cfg(unix)]
    fn bind_unix(&self, path: &std::path::Path) -> io::Result<Socket> {
        use std::os::unix::fs::{FileTypeExt, PermissionsExt};

        let addr = socket2::SockAddr::unix(path)?;
        let new_socket = || {
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            socket.set_nonblocking(true).map(|()| socket)
        };
        // Another server's socket looks dead between its bind and its listen.
        let _lock = lock_directory_of(path);
        let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
        let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if is_socket && new_socket()?.connect(&addr).is_err_and(refused) {
            std::fs::remove_file(path)?;
        }
        let socket = new_socket()?;
        socket.bind(&addr)?;
        if let Some(mode) = self.mode {
            std::fs::set_permissions(path, std::fs::Permissions::from_mode(mode))?;
        }
        self.listen(&socket)?;
        Ok(socket)
    }

    fn adopt(&self, socket: &Socket) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if !socket.is_listener()? {
            let cause = "the socket to accept from is not listening; with systemd, set `Accept=no`";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        self.tune(socket)?;
        self.backlog.map_or(Ok(()), |_| self.listen(socket))
    }

    /// Accepted sockets inherit these options, which saves setting them on each.
    fn tune(&self, socket: &Socket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        if socket.local_addr()?.as_socket().is_none() {
            return Ok(());
        }
        socket.set_tcp_nodelay(true)?;
        if let Some(silence) = self.keepalive {
            if cfg!(target_os = "linux") && silence.as_secs() > MAX_KEEPALIVE.as_secs() {
                let cause =
                    format!("`tcp_keepalive` is {silence:?}, and can be 1s to {MAX_KEEPALIVE:?}");
                return Err(misuse(cause));
            }
            // The kernel counts in whole seconds, and refuses zero.
            let silence = silence.max(Duration::from_secs(1));
            let set = socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(silence));
            set.map_err(|error| about("setting `tcp_keepalive`", error))?;
        }
        #[cfg(target_os = "linux")]
        for (setting, wanted, name, value) in [
            ("setting `defer_accept`", self.defer_accept, libc::TCP_DEFER_ACCEPT, 1),
            ("setting `fast_open`", self.fast_open, libc::TCP_FASTOPEN, 16_384),
        ] {
            if wanted {
                crate::transport::sys::set_tcp_option(socket, name, value)
                    .map_err(|error| about(setting, error))?;
            }
        }
        Ok(())
    }

    /// The kernel lowers a backlog to its own maximum (listen(2)).
    fn listen(&self, socket: &Socket) -> io::Result<()> {
        socket.listen(self.backlog.and_then(|backlog| backlog.try_into().ok()).unwrap_or(i32::MAX))
    }
}

/// Keeps other servers from setting up a socket in the directory of `path`, until the result is
/// dropped. A directory that cannot be read, or that some other program keeps locked, is left as it is.
#[cfg(unix)]
fn lock_directory_of(path: &std::path::Path) -> Option<std::fs::File> {
    let directory = std::fs::File::open(path.with_file_name(".")).ok()?;
    for _ in 0..1000 {
        match crate::transport::sys::try_lock(&directory) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(1))
            }
            locked => return locked.ok().map(|()| directory),
        }
    }
    None
}

/// A socket that is listening already. All workers accept from it.
impl From<std::net::TcpListener> for Listener {
    fn from(listener: std::net::TcpListener) -> Self {
        Self::at(Place::Bound(vec![listener.into()]))
    }
}

/// A socket that is listening already. All workers accept from it.
#[cfg(unix)]
impl From<std::os::unix::net::UnixListener> for Listener {
    fn from(listener: std::os::unix::net::UnixListener) -> Self {
        Self::at(Place::Bound(vec![listener.into()]))
    }
}

/// A TCP or Unix socket that is listening already. All workers accept from it.
#[cfg(unix)]
impl From<std::os::fd::OwnedFd> for Listener {
    fn from(listener: std::os::fd::OwnedFd) -> Self {
        Self::at(Place::Bound(vec![listener.into()]))
    }
}
