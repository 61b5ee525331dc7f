//! A plain client that shares no code with the crate, and can be made to misbehave.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// An answer that takes longer than this counts as lost.
const PATIENCE: Duration = Duration::from_secs(130);

pub struct Peer(BufReader<Box<dyn Stream>>);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {
    fn socket(&self) -> &TcpStream;
}

impl Stream for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Stream for TlsStream<TcpStream> {
    fn socket(&self) -> &TcpStream {
        self.get_ref().0
    }
}

pub struct Answer {
    pub status: u16,
    /// In lower case.
    head: String,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn closes(&self) -> bool {
        self.field("connection") == Some("close")
    }

    pub fn expect(self, status: u16, body: &[u8]) -> io::Result<Self> {
        if self.status == status && self.body == body {
            return Ok(self);
        }
        Err(io::Error::other(format!(
            "a wrong answer of {} bytes: {:?}",
            self.body.len(),
            self.head
        )))
    }
}

impl Peer {
    pub async fn connect(addr: SocketAddr) -> io::Result<Self> {
        Self::connect_with(addr, None).await
    }

    pub async fn connect_with(
        addr: SocketAddr,
        tls: Option<Arc<ClientConfig>>,
    ) -> io::Result<Self> {
        Self::over(TcpStream::connect(addr).await?, tls).await
    }

    pub async fn connect_from(
        source: Ipv4Addr,
        addr: SocketAddr,
        tls: Option<Arc<ClientConfig>>,
    ) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((source, 0).into())?;
        Self::over(socket.connect(addr).await?, tls).await
    }

    async fn over(stream: TcpStream, tls: Option<Arc<ClientConfig>>) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let name = "soak.test".try_into().map_err(io::Error::other)?;
        let stream: Box<dyn Stream> = match tls {
            Some(tls) => Box::new(TlsConnector::from(tls).connect(name, stream).await?),
            None => Box::new(stream),
        };
        Ok(Self::from_stream(stream))
    }

    pub fn from_stream(stream: Box<dyn Stream>) -> Self {
        Self(BufReader::with_capacity(1024, stream))
    }

    /// The connection, for one that has not been read from.
    #[cfg(feature = "http2")]
    pub fn into_stream(self) -> Box<dyn Stream> {
        self.0.into_inner()
    }

    #[cfg(feature = "http2")]
    pub fn buffered(&mut self) -> &mut BufReader<Box<dyn Stream>> {
        &mut self.0
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.write_all(bytes.as_ref()).await?;
        self.0.flush().await
    }

    pub async fn ask(&mut self, request: impl AsRef<[u8]>) -> io::Result<Answer> {
        tokio::time::timeout(PATIENCE, self.send(request)).await??;
        self.answer().await
    }

    /// Posts `body`, and fails unless it comes back.
    pub async fn echo(&mut self, body: &[u8]) -> io::Result<Answer> {
        self.ask(post(body)).await?.expect(200, body)
    }

    pub async fn answer(&mut self) -> io::Result<Answer> {
        tokio::time::timeout(PATIENCE, self.read_answer()).await?
    }

    /// Closes with a reset, which also leaves no port in `TIME_WAIT`.
    pub fn reset(self) -> io::Result<()> {
        socket2::SockRef::from(self.0.get_ref().socket()).set_linger(Some(Duration::ZERO))
    }

    /// The next answer, without its body.
    pub async fn head(&mut self) -> io::Result<Answer> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head += &self.line().await?.to_ascii_lowercase();
        }
        let status = number(head.get(9..12).unwrap_or_default(), 10)? as u16;
        Ok(Answer { status, head, body: Vec::new() })
    }

    /// Adds the next chunk to `body`. False for the last one, which is empty.
    pub async fn chunk(&mut self, body: &mut Vec<u8>) -> io::Result<bool> {
        let len @ 1.. = number(&self.line().await?, 16)? else { return Ok(false) };
        self.append(body, len).await?;
        self.line().await.map(|_| true)
    }

    /// Fails unless `bytes` come next.
    pub async fn expect(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut read = Vec::new();
        tokio::time::timeout(PATIENCE, self.append(&mut read, bytes.len())).await??;
        if read == bytes { Ok(()) } else { Err(io::Error::other("other bytes came")) }
    }

    async fn read_answer(&mut self) -> io::Result<Answer> {
        let (mut answer, mut body) = (self.head().await?, Vec::new());
        if let Some(len) = answer.field("content-length").filter(|_| answer.status != 304) {
            self.append(&mut body, number(len, 10)?).await?;
        } else if answer.field("transfer-encoding").is_some() {
            while self.chunk(&mut body).await? {}
            while self.line().await? != "\r\n" {}
        }
        answer.body = body;
        Ok(answer)
    }

    async fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line).await?;
        if line.ends_with("\r\n") { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    async fn append(&mut self, body: &mut Vec<u8>, len: usize) -> io::Result<()> {
        body.reserve(len);
        let read = (&mut self.0).take(len as u64).read_to_end(body).await?;
        if read == len { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

fn number(digits: &str, radix: u32) -> io::Result<usize> {
    usize::from_str_radix(digits.trim_end(), radix).map_err(io::Error::other)
}

/// `fields` are whole lines.
pub fn get(target: &str, fields: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: soak.test\r\n{fields}\r\n")
}

pub fn post_head(len: usize) -> String {
    format!("POST / HTTP/1.1\r\nHost: soak.test\r\nContent-Length: {len}\r\n\r\n")
}

pub fn post(body: &[u8]) -> Vec<u8> {
    post_to("/", "", body)
}

/// `fields` are whole lines.
pub fn post_to(target: &str, fields: &str, body: &[u8]) -> Vec<u8> {
    let len = body.len();
    let head =
        format!("POST {target} HTTP/1.1\r\nHost: soak.test\r\n{fields}Content-Length: {len}");
    [head.as_bytes(), b"\r\n\r\n", body].concat()
}

/// `len` random letters, which compress to three quarters of their size.
pub fn text(seed: u64, len: usize) -> Vec<u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(seed), next);
    states.take(len).map(|state| b'0' + (state >> 58) as u8).collect()
}

/// `len` bytes that differ from those of any other `id`.
pub fn body(id: u64, len: usize) -> Vec<u8> {
    let unit = format!("{id};");
    let mut body = unit.repeat(len.div_ceil(unit.len())).into_bytes();
    body.truncate(len);
    body
}
