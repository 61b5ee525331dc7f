//! A listener and its dial side, joined by pipes in memory.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tokio::io::DuplexStream;
use tokio::sync::mpsc;

/// The address that a connection comes from, unless the test chooses one.
pub(super) const DEFAULT_PEER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 49152);

const BACKLOG: usize = 1024;
const PIPE_SIZE: usize = 64 * 1024;

/// Accepts connections that exist only in memory.
///
/// Up to 1,024 wait to be accepted, and then dialling waits. Each holds 64 KiB in either
/// direction, and then writing waits.
///
/// ```
/// use tokio::io::{AsyncReadExt, AsyncWriteExt};
/// use zerohttp::testing::MemoryListener;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// let mut listener = MemoryListener::new();
/// let mut client = listener.dialer().dial().await?;
/// let (mut server, _peer) = listener.accept().await;
///
/// client.write_u8(7).await?;
/// assert_eq!(server.read_u8().await?, 7);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct MemoryListener {
    queue: mpsc::Receiver<(DuplexStream, SocketAddr)>,
    dialer: MemoryDialer,
}

/// Connects to a [`MemoryListener`], from any task or thread.
#[derive(Clone, Debug)]
pub struct MemoryDialer {
    queue: mpsc::Sender<(DuplexStream, SocketAddr)>,
}

impl MemoryListener {
    /// A listener with no connections yet.
    pub fn new() -> Self {
        let (sender, queue) = mpsc::channel(BACKLOG);
        Self { queue, dialer: MemoryDialer { queue: sender } }
    }

    /// The way to connect to this listener.
    pub fn dialer(&self) -> MemoryDialer {
        self.dialer.clone()
    }

    /// Waits for a connection, and returns it with its peer's address. Cancel-safe.
    pub async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        self.queue.recv().await.expect("the listener holds a sender of its own")
    }
}

impl Default for MemoryListener {
    fn default() -> Self {
        Self::new()
    }
}

impl MemoryDialer {
    /// Connects from `127.0.0.1:49152`. It is refused once the listener has been dropped.
    pub async fn dial(&self) -> io::Result<DuplexStream> {
        self.dial_from(DEFAULT_PEER).await
    }

    /// Like [`dial`](Self::dial), from `peer`.
    pub async fn dial_from(&self, peer: SocketAddr) -> io::Result<DuplexStream> {
        let (ours, theirs) = pipe();
        match self.queue.send((theirs, peer)).await {
            Ok(()) => Ok(ours),
            Err(_) => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }
}

pub(super) fn pipe() -> (DuplexStream, DuplexStream) {
    tokio::io::duplex(PIPE_SIZE)
}
