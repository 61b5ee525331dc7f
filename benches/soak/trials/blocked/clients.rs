//! The clients of one round, and the books that they keep together.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::RwLock;
use tokio::task::JoinSet;

use super::dice::Dice;
use super::server::MAX_PER_IP;
use super::{http1, http2};
use crate::trials::peer::{Peer, Stream};
use crate::trials::{Result, pause};

/// How a client uses each of its connections.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    KeepAlive,
    Pipelined,
    /// One request.
    Short,
    /// A few requests, from an address that has more clients than its cap allows.
    Crowd,
    Http2,
}

/// Each habit, with its clients in the clear and under TLS.
const CLIENTS: [(Habit, usize, usize); 5] = [
    (Habit::KeepAlive, 8, 4),
    (Habit::Pipelined, 4, 2),
    (Habit::Short, 4, 2),
    (Habit::Crowd, 2 * MAX_PER_IP, 0),
    (Habit::Http2, 2, 2),
];

/// Far longer than any run of blocks.
const PATIENCE: Duration = Duration::from_secs(60);

/// The settings for TLS.
pub struct Trust {
    http1: Arc<ClientConfig>,
    http2: Arc<ClientConfig>,
}

impl Trust {
    pub fn new(http1: Arc<ClientConfig>) -> Self {
        let mut http2 = ClientConfig::clone(&http1);
        http2.alpn_protocols = vec![b"h2".into()];
        Self { http1, http2: http2.into() }
    }
}

pub struct Clients {
    round: u64,
    plain: SocketAddr,
    secure: SocketAddr,
    trust: Trust,
    /// Held for reading throughout a dial.
    may_dial: RwLock<bool>,
    is_winding_down: AtomicBool,
    expects_shutdown: AtomicBool,
    books: Mutex<Books>,
}

#[derive(Default)]
pub struct Books {
    pub dialled: u64,
    pub refused: u64,
    /// By the names of connections.
    pub answered: HashMap<u64, u64>,
    /// Bytes on the connections that were let in, without TLS.
    pub received: u64,
    pub sent: u64,
    /// How much of `sent` a server that was shutting down had no need to read.
    pub sent_in_vain: u64,
    /// The connections of the crowd that have had an answer and are still open.
    pub crowd: usize,
    pub crowd_peak: usize,
}

/// A connection that the server has accepted, though it may yet refuse it.
pub struct Line {
    pub name: u64,
    pub traffic: Arc<Traffic>,
}

impl Clients {
    pub fn new(round: u64, addrs: &[SocketAddr], trust: Trust) -> Arc<Self> {
        Arc::new(Self {
            round,
            plain: addrs[0],
            secure: addrs[1],
            trust,
            may_dial: RwLock::new(true),
            is_winding_down: AtomicBool::new(false),
            expects_shutdown: AtomicBool::new(false),
            books: Mutex::default(),
        })
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().expect("nothing panics with the books open")
    }

    /// Starts all the clients. Each goes on until it may not dial again.
    pub fn start(self: &Arc<Self>) -> JoinSet<io::Result<()>> {
        let mut dice = Dice(self.round << 32 | self.books().dialled);
        let mut load = JoinSet::new();
        for (habit, plain, secure) in CLIENTS {
            for index in 0..plain + secure {
                let host = if habit == Habit::Crowd { 1 } else { 2 + load.len() as u8 };
                let is_tls = index >= plain;
                load.spawn(Arc::clone(self).visit(habit, host, is_tls, dice.fork()));
            }
        }
        load
    }

    async fn visit(
        self: Arc<Self>,
        habit: Habit,
        host: u8,
        is_tls: bool,
        mut dice: Dice,
    ) -> io::Result<()> {
        let tls = if habit == Habit::Http2 { &self.trust.http2 } else { &self.trust.http1 };
        loop {
            let may_dial = self.may_dial.read().await;
            if !*may_dial {
                return Ok(());
            }
            let dialled = self.dial(host, is_tls.then(|| Arc::clone(tls))).await?;
            drop(may_dial);
            if let Some((line, tap)) = dialled {
                let used = match habit {
                    Habit::Http2 => http2::converse(&self, &line, tap, &mut dice).await,
                    _ => http1::converse(&self, &line, tap, habit, &mut dice).await,
                };
                let name = line.name;
                used.map_err(|error| {
                    io::Error::other(format!("{habit:?} connection {name}, TLS {is_tls}: {error}"))
                })?;
            }
            pause(dice.below(10) as u64).await;
        }
    }

    /// Connects from the address that ends in `host`. `None` if a cap has cut the handshake short.
    pub async fn dial(
        &self,
        host: u8,
        tls: Option<Arc<ClientConfig>>,
    ) -> io::Result<Option<(Line, Tap)>> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};

        let name = {
            let mut books = self.books();
            books.dialled += 1;
            books.dialled
        };
        // Each round has its own addresses, whose ports are not in `TIME_WAIT`.
        let source = Ipv4Addr::new(127, 1, self.round as u8, host);
        let addr = if tls.is_some() { self.secure } else { self.plain };
        match Peer::connect_from(source, addr, tls).await {
            Ok(peer) => {
                let traffic = Arc::<Traffic>::default();
                let tap = Tap { stream: peer.into_stream(), traffic: Arc::clone(&traffic) };
                Ok(Some((Line { name, traffic }, tap)))
            }
            // If it was no cap, the server's count of refusals will be short.
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) => {
                self.books().refused += 1;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Enters a connection that has been read to its end.
    pub fn record(&self, line: &Line, answered: u64, sent_in_vain: u64) {
        let mut books = self.books();
        if answered > 0 {
            books.answered.insert(line.name, answered);
        }
        books.received += line.traffic.received.load(Relaxed);
        books.sent += line.traffic.sent();
        books.sent_in_vain += sent_in_vain;
    }

    /// Returns when the last connection is in the server's queue.
    pub async fn stop_dialling(&self) {
        *self.may_dial.write().await = false;
        // A client counts as connected before the server's side has had its acknowledgement.
        pause(20).await;
    }

    /// Has each client close its connection after the answers that it is owed.
    pub fn wind_down(&self) {
        self.is_winding_down.store(true, Relaxed);
    }

    pub fn is_winding_down(&self) -> bool {
        self.is_winding_down.load(Relaxed)
    }

    pub fn expect_shutdown(&self) {
        self.expects_shutdown.store(true, Relaxed);
    }

    pub fn expects_shutdown(&self) -> bool {
        self.expects_shutdown.load(Relaxed)
    }

    pub async fn resume(&self) {
        self.is_winding_down.store(false, Relaxed);
        *self.may_dial.write().await = true;
    }
}

/// Waits for all the clients, or the first that fails.
pub async fn finish(mut load: JoinSet<io::Result<()>>) -> Result {
    loop {
        match tokio::time::timeout(PATIENCE, load.join_next()).await {
            Ok(Some(outcome)) => outcome??,
            Ok(None) => return Ok(()),
            Err(_) => return Err(format!("{} clients hang", load.len()).into()),
        }
    }
}

/// Closes the client's side, and returns whatever still comes until the server has closed too.
pub async fn hang_up(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<Vec<u8>> {
    // It fails if the connection is closed already.
    _ = stream.shutdown().await;
    let mut rest = Vec::new();
    stream.read_to_end(&mut rest).await?;
    Ok(rest)
}

#[derive(Default)]
pub struct Traffic {
    received: AtomicU64,
    sent: AtomicU64,
}

impl Traffic {
    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }
}

/// Counts the bytes that pass, above TLS.
pub struct Tap {
    stream: Box<dyn Stream>,
    traffic: Arc<Traffic>,
}

impl Stream for Tap {
    fn socket(&self) -> &TcpStream {
        self.stream.socket()
    }
}

impl AsyncRead for Tap {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.traffic.received.fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tap {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let len = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes))?;
        self.traffic.sent.fetch_add(len as u64, Relaxed);
        Poll::Ready(Ok(len))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
