//! A server in memory, and a raw client that parses its answers with `httparse`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::task::{LocalSet, spawn_local};
use zerohttp::server::LocalServer;
use zerohttp::{RequestCtx, Server};

pub const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

pub fn get(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n")
}

pub fn post(target: &str, fields: &str) -> String {
    format!("POST {target} HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n")
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub async fn echo(ctx: &mut RequestCtx) {
    ctx.response.set_body(ctx.request.path()).append_body(ctx.request.body());
}

/// Runs `test` against `server` with paused time. A test that hangs fails at once.
pub fn in_memory(server: Server, test: impl AsyncFnOnce(Net)) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        tokio::time::timeout(secs(3600), test(Net(server.into_local()))).await.expect("hung");
    });
}

/// Adds a completion hook that records `status path received sent whole`.
pub fn logged(server: Server) -> (Server, Arc<Mutex<Vec<String>>>) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let lines = log.clone();
    let server = server.on_complete(move |done| {
        let status = done.status().map_or(0, |status| status.as_u16());
        let path = done.request().map_or("-", |request| request.path());
        let (received, sent, whole) = (done.bytes_received(), done.bytes_sent(), done.is_whole());
        lines.lock().unwrap().push(format!("{status} {path} {received} {sent} {whole}"));
    });
    (server, log)
}

pub struct Net(pub LocalServer);

impl Net {
    pub fn connect(&self) -> Peer<DuplexStream> {
        let (client, stream) = tokio::io::duplex(64 * 1024);
        spawn_local(self.0.serve_connection(stream));
        Peer::new(client)
    }

    pub async fn send(&self, bytes: impl AsRef<[u8]>) -> Peer<DuplexStream> {
        let mut peer = self.connect();
        peer.send(bytes).await;
        peer
    }

    pub async fn ask(&self, bytes: impl AsRef<[u8]>) -> Answer {
        self.send(bytes).await.answer().await
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub fields: Vec<(String, String)>,
    pub body: String,
    pub trailers: String,
}

impl Answer {
    pub fn field(&self, name: &str) -> Option<&str> {
        let mut values = self.fields.iter().filter(|(other, _)| other == name);
        let first = values.next().map(|(_, value)| value.as_str());
        assert!(values.next().is_none(), "{name} is repeated in {self:?}");
        first
    }

    pub fn closes(&self) -> bool {
        self.field("connection") == Some("close")
    }

    pub fn brief(&self) -> (u16, &str) {
        (self.status, &self.body)
    }
}

pub struct Peer<S> {
    pub stream: S,
    buffer: Vec<u8>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, buffer: Vec::new() }
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write_all(bytes.as_ref()).await.unwrap();
    }

    pub async fn head(&mut self) -> Answer {
        let head = self.until("\r\n\r\n").await;
        let mut fields = [httparse::EMPTY_HEADER; 32];
        let mut parsed = httparse::Response::new(&mut fields);
        assert!(parsed.parse(head.as_bytes()).unwrap().is_complete());
        assert!(head.starts_with("HTTP/1.1 "), "{head:?}");
        let field = |it: &httparse::Header| (it.name.to_lowercase(), text(it.value.to_vec()));
        let fields = parsed.headers.iter().map(field).collect();
        Answer {
            status: parsed.code.unwrap(),
            fields,
            body: String::new(),
            trailers: String::new(),
        }
    }

    pub async fn answer(&mut self) -> Answer {
        let mut answer = self.head().await;
        if let Some(len) = answer.field("content-length") {
            assert_eq!(answer.field("transfer-encoding"), None);
            answer.body = self.take(len.parse().unwrap()).await;
        } else if answer.field("transfer-encoding") == Some("chunked") {
            (answer.body, answer.trailers) = self.chunks().await;
        } else {
            answer.body = self.rest().await;
        }
        answer
    }

    /// The next chunk, which is empty if it is the last.
    pub async fn chunk(&mut self) -> String {
        let size = usize::from_str_radix(self.until("\r\n").await.trim_end(), 16).unwrap();
        let chunk = self.take(size).await;
        if size > 0 {
            assert_eq!(self.take(2).await, "\r\n");
        }
        chunk
    }

    /// The rest of a chunked body, and its trailers.
    pub async fn chunks(&mut self) -> (String, String) {
        let (mut body, mut trailers) = (String::new(), String::new());
        while let Some(chunk) = Some(self.chunk().await).filter(|chunk| !chunk.is_empty()) {
            body += &chunk;
        }
        while let Some(line) = Some(self.until("\r\n").await).filter(|line| line != "\r\n") {
            trailers += &line;
        }
        (body, trailers)
    }

    pub async fn take(&mut self, len: usize) -> String {
        while self.buffer.len() < len {
            self.fill().await;
        }
        text(self.buffer.drain(..len).collect())
    }

    /// Everything up to the close.
    pub async fn rest(&mut self) -> String {
        self.stream.read_to_end(&mut self.buffer).await.unwrap();
        text(std::mem::take(&mut self.buffer))
    }

    async fn until(&mut self, end: &str) -> String {
        loop {
            match self.buffer.windows(end.len()).position(|window| window == end.as_bytes()) {
                Some(at) => return self.take(at + end.len()).await,
                None => self.fill().await,
            }
        }
    }

    async fn fill(&mut self) {
        self.buffer.reserve(64 * 1024);
        let read = self.stream.read_buf(&mut self.buffer).await.unwrap();
        assert!(read > 0, "closed after {:?}", String::from_utf8_lossy(&self.buffer));
    }
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}
