//! The streams that lead to each driver.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite, DuplexStream};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use zerohttp::server::LocalServer;

use super::Driver;

const PIPE_CAPACITY: usize = 64 * 1024;

/// Any stream.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

/// Opens connections to one server.
#[derive(Clone)]
pub enum Transport {
    Pipes(mpsc::UnboundedSender<DuplexStream>),
    /// The directory that the listening socket is in.
    #[cfg(unix)]
    Sockets(std::sync::Arc<tempfile::TempDir>),
}

impl Transport {
    /// Has `driver` serve for `server`, on the current `LocalSet`.
    pub fn listen(driver: Driver, server: &LocalServer) -> Self {
        match driver {
            Driver::Task => {
                let (server, (sender, mut pipes)) = (server.clone(), mpsc::unbounded_channel());
                spawn_local(async move {
                    while let Some(pipe) = pipes.recv().await {
                        spawn_local(server.serve_connection(pipe));
                    }
                });
                Self::Pipes(sender)
            }
            #[cfg(unix)]
            Driver::Poller | Driver::Ring => {
                let min_ring_calls = (driver == Driver::Ring).then_some(1);
                let directory = tempfile::tempdir().unwrap();
                let listener = zerohttp::server::Listener::unix(directory.path().join("socket"));
                let serving =
                    zerohttp::internals::serve_listener(server, listener, min_ring_calls).unwrap();
                spawn_local(async { serving.await.unwrap() });
                Self::Sockets(directory.into())
            }
        }
    }

    /// Connects without waiting. The server accepts when it next runs.
    pub fn dial(&self) -> io::Result<Box<dyn Io>> {
        match self {
            Self::Pipes(server) => {
                let (ours, theirs) = tokio::io::duplex(PIPE_CAPACITY);
                server.send(theirs).map_err(|_| io::ErrorKind::ConnectionRefused)?;
                Ok(Box::new(ours))
            }
            #[cfg(unix)]
            Self::Sockets(directory) => {
                let path = directory.path().join("socket");
                let socket = std::os::unix::net::UnixStream::connect(path)?;
                socket.set_nonblocking(true)?;
                Ok(Box::new(tokio::net::UnixStream::from_std(socket)?))
            }
        }
    }

    /// How many bytes the server can write before it has to wait for its client to read.
    pub fn capacity(&self) -> usize {
        match self {
            Self::Pipes(_) => PIPE_CAPACITY,
            // An accepted Unix socket has the system's send buffer, whatever its listener's is.
            #[cfg(unix)]
            Self::Sockets(_) => {
                use std::io::Write;
                let (mut writer, _reader) = std::os::unix::net::UnixStream::pair().unwrap();
                writer.set_nonblocking(true).unwrap();
                let block = vec![0; 1 << 20];
                std::iter::from_fn(|| writer.write(&block).ok()).sum()
            }
        }
    }
}
