//! Scripted servers, on loopback or in memory, that record what they are sent.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};
use zerohttp::client::{ClientBuilder, Error, ErrorKind, Phase};
use zerohttp::{Client, Method, Request, Response};

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A whole response with `fields`, each of which ends in CRLF.
pub fn reply(status: u16, fields: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{fields}Content-Length: {}\r\n\r\n{body}", body.len())
}

pub fn ok(body: &str) -> String {
    reply(200, "", body)
}

pub const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

pub fn request(method: Method, url: impl AsRef<[u8]>) -> Request {
    let mut request = Request::new();
    request.set_method(method).set_uri(url).unwrap();
    request
}

pub async fn send(client: &Client, request: &mut Request) -> Result<Response, Error> {
    let mut response = Response::new();
    client.send(request, &mut response).await.map(|()| response)
}

#[track_caller]
pub fn text(result: Result<Response, Error>) -> String {
    String::from_utf8(result.unwrap().body().to_vec()).unwrap()
}

#[track_caller]
pub fn failure<T: std::fmt::Debug>(result: Result<T, Error>) -> (ErrorKind, Phase) {
    let error = result.unwrap_err();
    (error.kind(), error.phase())
}

/// Waits for something that another task or thread brings about.
pub async fn until(mut condition: impl FnMut() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(secs(60), poll).await.expect("the condition never held");
}

/// A port that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let addr = socket.local_addr().unwrap();
    (socket, addr)
}

/// What a mock has seen.
#[derive(Clone, Default)]
pub struct Log {
    connections: Arc<AtomicUsize>,
    requests: Arc<Mutex<Vec<Seen>>>,
}

impl Log {
    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.requests.lock().unwrap().clone()
    }

    pub fn last(&self) -> Seen {
        self.requests().pop().expect("no request was seen")
    }

    fn accept(&self, stream: impl Io + 'static) -> Peer {
        let number = self.connections.fetch_add(1, SeqCst);
        Peer { stream: BufReader::new(Box::new(stream)), number, log: self.clone() }
    }
}

/// One request.
#[derive(Clone, Debug)]
pub struct Seen {
    pub head: String,
    pub body: String,
    pub trailers: String,
}

impl Seen {
    pub fn line(&self) -> &str {
        self.head.lines().next().unwrap()
    }

    pub fn target(&self) -> &str {
        self.line().split(' ').nth(1).unwrap()
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        let fields = self.head.lines().filter_map(|line| line.split_once(": "));
        let mut values = fields.filter(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1);
        values.next().inspect(|_| assert_eq!(values.next(), None, "{name} is repeated"))
    }
}

/// A server on loopback that runs a script on each connection.
pub struct Mock {
    pub addr: SocketAddr,
    pub log: Log,
}

impl Mock {
    pub async fn new<F>(script: impl Fn(Peer) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Option<()>> + Send + 'static,
    {
        Self::on(TcpListener::bind("127.0.0.1:0").await.unwrap(), script)
    }

    pub fn on<F>(listener: TcpListener, script: impl Fn(Peer) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Option<()>> + Send + 'static,
    {
        let mock = Self { addr: listener.local_addr().unwrap(), log: Log::default() };
        let log = mock.log.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                tokio::spawn(script(log.accept(stream)));
            }
        });
        mock
    }

    /// Answers every request with what `answer` makes of it.
    pub async fn answering(answer: impl Fn(&Seen) -> String + Clone + Send + 'static) -> Self {
        Self::new(move |peer| peer.serve(answer.clone())).await
    }

    pub fn url(&self, target: &str) -> String {
        format!("http://{}{target}", self.addr)
    }
}

/// A client whose connections all lead to `script`, through pipes of `capacity` bytes. With no
/// socket involved, time can be paused.
pub fn piped<F>(
    capacity: usize,
    script: impl Fn(Peer) -> F + Send + Sync + 'static,
) -> (ClientBuilder, Log)
where
    F: Future<Output = Option<()>> + Send + 'static,
{
    let log = Log::default();
    let accepting = log.clone();
    let client = Client::builder().dialer(move |_| {
        let (ours, theirs) = tokio::io::duplex(capacity);
        tokio::spawn(script(accepting.accept(theirs)));
        async { Ok(ours) }
    });
    (client, log)
}

pub fn in_memory<F>(script: impl Fn(Peer) -> F + Send + Sync + 'static) -> (ClientBuilder, Log)
where
    F: Future<Output = Option<()>> + Send + 'static,
{
    piped(64 * 1024, script)
}

/// Like [`Mock::answering`], in memory.
pub fn answering(
    answer: impl Fn(&Seen) -> String + Clone + Send + Sync + 'static,
) -> (ClientBuilder, Log) {
    in_memory(move |peer| peer.serve(answer.clone()))
}

/// Sends `bytes` in answer to one request, and closes.
pub fn closing_after(bytes: impl AsRef<[u8]>) -> ClientBuilder {
    let bytes: Arc<[u8]> = bytes.as_ref().into();
    let script = move |mut peer: Peer| {
        let bytes = bytes.clone();
        async move {
            peer.request().await?;
            peer.send(bytes).await
        }
    };
    in_memory(script).0
}

/// The server's end of a connection. Its methods give `None` once the client has gone.
pub struct Peer {
    pub stream: BufReader<Box<dyn Io>>,
    /// Which connection of its mock this is, from zero.
    pub number: usize,
    log: Log,
}

impl Peer {
    pub fn new(stream: impl Io + 'static) -> Self {
        Log::default().accept(stream)
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) -> Option<()> {
        self.stream.write_all(bytes.as_ref()).await.ok()?;
        self.stream.flush().await.ok()
    }

    pub async fn serve(mut self, answer: impl Fn(&Seen) -> String) -> Option<()> {
        loop {
            let seen = self.request().await?;
            self.send(answer(&seen)).await?;
        }
    }

    /// Keeps the connection open, and neither reads nor writes.
    pub async fn hang(self) -> Option<()> {
        std::future::pending().await
    }

    pub async fn head(&mut self) -> Option<Seen> {
        let head = self.section().await?;
        Some(Seen { head, body: String::new(), trailers: String::new() })
    }

    /// Reads and logs a whole message.
    pub async fn request(&mut self) -> Option<Seen> {
        let mut seen = self.head().await?;
        if seen.field("transfer-encoding") == Some("chunked") {
            assert_eq!(seen.field("content-length"), None);
            while let Some(chunk) = Some(self.chunk().await?).filter(|it| !it.is_empty()) {
                seen.body += &chunk;
            }
            seen.trailers = self.section().await?;
        } else if let Some(len) = seen.field("content-length") {
            seen.body = String::from_utf8(self.take(len.parse().unwrap()).await?).unwrap();
        }
        self.log.requests.lock().unwrap().push(seen.clone());
        Some(seen)
    }

    /// The next chunk, which is empty if it is the last.
    pub async fn chunk(&mut self) -> Option<String> {
        let size = usize::from_str_radix(self.line().await?.trim_end(), 16).unwrap();
        let chunk = String::from_utf8(self.take(size).await?).unwrap();
        if size > 0 {
            assert_eq!(self.line().await?, "\r\n");
        }
        Some(chunk)
    }

    pub async fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.stream.read_exact(&mut bytes).await.ok().map(|_| bytes)
    }

    /// Answers a chunked request with its own chunks, each as it comes.
    pub async fn echo_chunks(mut self) -> Option<()> {
        loop {
            self.head().await?;
            self.send(CHUNKED).await?;
            while let Some(chunk) = Some(self.chunk().await?).filter(|it| !it.is_empty()) {
                self.send(format!("{:x}\r\n{chunk}\r\n", chunk.len())).await?;
            }
            let trailers = self.section().await?;
            self.send(format!("0\r\n{trailers}\r\n")).await?;
        }
    }

    /// The lines before the next empty one.
    async fn section(&mut self) -> Option<String> {
        let mut section = String::new();
        while let Some(line) = Some(self.line().await?).filter(|line| line != "\r\n") {
            section += &line;
        }
        Some(section)
    }

    async fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        self.stream.read_line(&mut line).await.ok()?;
        line.ends_with("\r\n").then_some(line)
    }
}
