//! The ways to stall.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use flate2::{Compress, Compression, FlushCompress};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::super::frames::{self, *};
use crate::trials::pause;
use crate::trials::peer::get;

pub const STREAMS: u64 = 2000;
/// On a connection that is shared.
const STREAMS_EACH: u32 = 100;
const INITIAL_WINDOW_SIZE: u16 = 4;
const FIRST_WINDOW: u32 = 65_535;
const MAX_FRAME: u32 = 16 * 1024;

/// What keeps a connection open, and stalled, until it is dropped.
pub type Held = JoinSet<()>;

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    ZeroWindow,
    StopReading,
    QuietUploads,
    TrickledCredit,
    AbandonedHandlers,
    PageAndEvents,
    UnreadEcho,
}

impl Way {
    pub const ALL: [Self; 7] = [
        Self::ZeroWindow,
        Self::StopReading,
        Self::QuietUploads,
        Self::TrickledCredit,
        Self::AbandonedHandlers,
        Self::PageAndEvents,
        Self::UnreadEcho,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ZeroWindow => "a window of zero",
            Self::StopReading => "HTTP/1.1 that stops reading after 1 MiB",
            Self::QuietUploads => "uploads that go quiet",
            Self::TrickledCredit => "a byte of credit now and then",
            Self::AbandonedHandlers => "handlers that are abandoned",
            Self::PageAndEvents => "an event stream after a page",
            Self::UnreadEcho => "a WebSocket whose echo is unread",
        }
    }

    pub fn is_http2(self) -> bool {
        !matches!(self, Self::StopReading | Self::UnreadEcho)
    }

    pub fn connections(self) -> u64 {
        let is_shared = self.is_http2() && self != Self::PageAndEvents;
        if is_shared { STREAMS / u64::from(STREAMS_EACH) } else { STREAMS }
    }

    /// Takes one connection as far as its stall.
    pub async fn stall(self, addr: SocketAddr) -> io::Result<Held> {
        match self {
            Self::ZeroWindow => zero_window(addr).await,
            Self::StopReading => stop_reading(addr).await,
            Self::QuietUploads => quiet_uploads(addr).await,
            Self::TrickledCredit => trickled_credit(addr).await,
            Self::AbandonedHandlers => abandon_handlers(addr).await,
            Self::PageAndEvents => page_and_events(addr).await,
            Self::UnreadEcho => unread_echo(addr).await,
        }
    }
}

fn hold(work: impl Future<Output: Send> + Send + 'static) -> Held {
    let mut held = JoinSet::new();
    held.spawn(async {
        let _kept = work.await;
        std::future::pending().await
    });
    held
}

fn ids() -> impl Iterator<Item = u32> {
    (0..STREAMS_EACH).map(|index| 2 * index + 1)
}

fn on_each_stream(frames: impl Fn(u32) -> Vec<u8>) -> Vec<u8> {
    ids().flat_map(frames).collect()
}

/// Has an Ethernet's packets and a small buffer. On loopback's own, the kernel would take megabytes
/// for each socket that stalls, and hide what the server holds.
async fn dial(addr: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(32 * 1024)?;
    socket2::SockRef::from(&socket).set_tcp_mss(1460)?;
    // It leaves with a reset.
    socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
    let stream = socket.connect(addr).await?;
    stream.set_nodelay(true).map(|()| stream)
}

async fn dial_http2(addr: SocketAddr, window: u32) -> io::Result<Frames<TcpStream>> {
    let mut connection = Frames::client(dial(addr).await?).await;
    connection.send([setting(INITIAL_WINDOW_SIZE, window), credit(0, 1 << 30)].concat()).await;
    Ok(connection)
}

async fn zero_window(addr: SocketAddr) -> io::Result<Held> {
    let mut connection = dial_http2(addr, 0).await?;
    connection.send(on_each_stream(|id| open(id, "GET /endless"))).await;
    Ok(hold(async move { while connection.raw().await.is_some() {} }))
}

async fn stop_reading(addr: SocketAddr) -> io::Result<Held> {
    let mut stream = dial(addr).await?;
    stream.write_all(get("/endless", "").as_bytes()).await?;
    // One that is turned away gets less.
    let mut buffer = vec![0; 1 << 20];
    stream.read_exact(&mut buffer[..12]).await?;
    if buffer.starts_with(b"HTTP/1.1 200") {
        stream.read_exact(&mut buffer).await?;
    }
    Ok(hold(async { stream }))
}

/// Sends 400 KB on each stream, and then a byte now and then.
async fn quiet_uploads(addr: SocketAddr) -> io::Result<Held> {
    let mut connection = dial_http2(addr, FIRST_WINDOW).await?;
    upload(&mut connection, "POST /discard", 400_000).await;
    Ok(hold(drip(connection, |id| frame(DATA, 0, id, "x"))))
}

/// Sends what it may of 4 MiB on each stream, and takes a byte of the echo now and then.
async fn trickled_credit(addr: SocketAddr) -> io::Result<Held> {
    let mut connection = dial_http2(addr, 0).await?;
    upload(&mut connection, "POST /relay", 4 << 20).await;
    Ok(hold(drip(connection, |id| credit(id, 1))))
}

/// Opens each stream, and sends `len` bytes on it. It stops early if no credit comes for 2 s.
async fn upload(connection: &mut Frames<TcpStream>, line: &str, len: u32) {
    connection.send(on_each_stream(|id| open(id, line))).await;
    // The credit of each stream, and the bytes that it has left.
    let mut streams: BTreeMap<_, _> = ids().map(|id| (id, (FIRST_WINDOW, len))).collect();
    let mut shared = FIRST_WINDOW;
    while !streams.is_empty() {
        for (&id, (own, left)) in &mut streams {
            while let len @ 1.. = MAX_FRAME.min(shared).min(*own).min(*left) {
                connection.send(frame(DATA, 0, id, vec![0; len as usize])).await;
                shared -= len;
                *own -= len;
                *left -= len;
            }
        }
        streams.retain(|_, (_, left)| *left > 0);
        let Ok(Some((kind, _, id, payload))) =
            timeout(Duration::from_secs(2), connection.raw()).await
        else {
            return;
        };
        let increment = payload.try_into().map_or(0, u32::from_be_bytes);
        match (kind, streams.get_mut(&id)) {
            (WINDOW_UPDATE, None) if id == 0 => shared += increment,
            (WINDOW_UPDATE, Some((own, _))) => *own += increment,
            (RST_STREAM, _) => _ = streams.remove(&id),
            _ => {}
        }
    }
}

/// Sends a frame on each stream every 3 s, and discards what comes.
async fn drip(mut connection: Frames<TcpStream>, frame: fn(u32) -> Vec<u8>) {
    loop {
        let (next, mut sink) = (Instant::now() + Duration::from_secs(3), tokio::io::sink());
        if timeout_at(next, tokio::io::copy(&mut connection.stream, &mut sink)).await.is_ok() {
            return;
        }
        connection.send(on_each_stream(frame)).await;
    }
}

/// Starts handlers that take 10 s, resets the connection, and does it again, four times a second.
async fn abandon_handlers(addr: SocketAddr) -> io::Result<Held> {
    Ok(hold(async move {
        while let Ok(mut connection) = dial_http2(addr, FIRST_WINDOW).await {
            connection.send(on_each_stream(|id| open(id, "GET /slow"))).await;
            pause(250).await;
        }
    }))
}

/// Loads 30 assets at once, and keeps an event stream open.
async fn page_and_events(addr: SocketAddr) -> io::Result<Held> {
    const ASSETS: usize = 30;
    let mut connection = dial_http2(addr, 6 << 20).await?;
    let assets = ids().take(ASSETS).flat_map(|id| open(id, "GET /asset"));
    connection.send(assets.chain(open(99, "GET /events")).collect::<Vec<_>>()).await;
    let (mut loaded, mut has_event) = (0, false);
    while loaded < ASSETS || !has_event {
        match connection.raw().await {
            Some((DATA, _, 99, _)) => has_event = true,
            Some((DATA, END_STREAM, ..)) => loaded += 1,
            Some((RST_STREAM | frames::GOAWAY, ..)) | None => {
                return Err(io::Error::other("an honest page did not load"));
            }
            _ => {}
        }
    }
    Ok(hold(async move { while connection.raw().await.is_some() {} }))
}

/// Sends two messages that inflate to 4 MiB. The small window that it asks for keeps their echo plain.
async fn unread_echo(addr: SocketAddr) -> io::Result<Held> {
    const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
        Sec-WebSocket-Extensions: permessage-deflate; server_max_window_bits=10\r\n";
    static MESSAGE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(packed_zeros);

    let (mut stream, mut status) = (dial(addr).await?, [0; 12]);
    stream.write_all(get("/socket", UPGRADE).as_bytes()).await?;
    stream.read_exact(&mut status).await?;
    if &status != b"HTTP/1.1 101" {
        return Err(io::Error::other("a WebSocket was refused"));
    }
    stream.write_all(&MESSAGE.repeat(2)).await?;
    Ok(hold(async { stream }))
}

/// A binary frame that is compressed, and masked with zeros (RFC 7692 §7.2.1).
fn packed_zeros() -> Vec<u8> {
    let mut packed = Vec::with_capacity(60_000);
    let mut deflate = Compress::new(Compression::best(), false);
    deflate.compress_vec(&vec![0; 4 << 20], &mut packed, FlushCompress::Sync).expect("it fits");
    packed.truncate(packed.len() - 4);
    [&[0xc2, 0x80 | 126][..], &(packed.len() as u16).to_be_bytes(), &[0; 4], &packed].concat()
}
