//! A server that runs in one [`Setup`], and the ways to talk to it.

use std::future::ready;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use zerohttp::client::{self, ClientBuilder};
use zerohttp::server::{LocalServer, Stats};
use zerohttp::{Client, Request, Response};

use super::bridge::bridge;
use super::transport::Transport;
use super::{Answer, Io, RawClient, Setup, brief, request};

pub struct ServerUnderTest {
    server: LocalServer,
    transport: Transport,
    is_http2: bool,
}

impl ServerUnderTest {
    pub(super) fn start(setup: Setup, server: LocalServer) -> Self {
        Self {
            transport: Transport::listen(setup.driver, &server),
            server,
            is_http2: setup.is_http2,
        }
    }

    pub fn stats(&self) -> Stats {
        self.server.stats()
    }

    pub fn shutdown(&self) {
        self.server.shutdown();
    }

    pub fn shutdown_within(&self, timeout: Duration) {
        self.server.shutdown_within(timeout);
    }

    pub fn trim(&self) {
        self.server.trim();
    }

    /// How many bytes the server can write to a connection that is not being read.
    pub fn write_capacity(&self) -> usize {
        self.transport.capacity()
    }

    /// A new connection, as a bare stream.
    pub fn dial(&self) -> Box<dyn Io> {
        self.transport.dial().unwrap()
    }
}

/// Whole messages, through the crate's client. A test that keeps to these knows no protocol.
impl ServerUnderTest {
    /// The settings of a client whose every connection leads here.
    pub fn client(&self) -> ClientBuilder {
        let transport = self.transport.clone();
        let client = Client::builder().dialer(move |_| ready(transport.dial()));
        #[cfg(feature = "http2")]
        if self.is_http2 {
            return client.http2_prior_knowledge(Default::default());
        }
        client
    }

    /// Sends `request` once, on a new connection. No redirect is followed, nothing is decoded, and
    /// only the server's timeouts apply.
    pub async fn try_request(&self, request: &mut Request) -> Result<Response, client::Error> {
        let patient = self.client().timeout(Duration::MAX).stall_timeout(Duration::MAX);
        let single = patient.idle_timeout(Duration::ZERO).max_attempts(1).max_redirects(0);
        let client = single.user_agent("").max_body_size(u64::MAX).build_host("localhost")?;
        let mut response = Response::new();
        client.send(request, &mut response).await.map(|()| response)
    }

    pub async fn request(&self, request: &mut Request) -> Response {
        self.try_request(request).await.unwrap()
    }

    /// Sends `line`, which is a target with an optional method before it, with `fields`.
    pub async fn call(&self, line: &str, fields: &[(&str, &str)]) -> Response {
        let (method, target) = line.split_once(' ').unwrap_or(("GET", line));
        let mut request = request(method.parse().unwrap(), target);
        request.headers_mut().extend(fields.iter().copied());
        self.request(&mut request).await
    }

    pub async fn try_get(&self, target: &str) -> Result<Response, client::Error> {
        self.try_request(&mut request(zerohttp::Method::GET, target)).await
    }

    pub async fn get(&self, target: &str) -> Response {
        self.try_get(target).await.unwrap()
    }

    pub async fn status(&self, target: &str) -> u16 {
        self.get(target).await.status().as_u16()
    }

    /// The body of a 200.
    pub async fn text(&self, target: &str) -> String {
        let response = self.get(target).await;
        assert_eq!(response.status(), 200, "{target}");
        brief(&response).1.into()
    }
}

/// HTTP/1, byte by byte. Each call opens a new connection, which for HTTP/2 goes by a bridge.
impl ServerUnderTest {
    pub fn connect(&self) -> RawClient {
        RawClient::new(if self.is_http2 { bridge(self.dial()) } else { self.dial() })
    }

    pub async fn send(&self, bytes: impl AsRef<[u8]>) -> RawClient {
        let mut client = self.connect();
        client.send(bytes).await;
        client
    }

    /// Sends `bytes`, and reads one response.
    pub async fn ask(&self, bytes: impl AsRef<[u8]>) -> Answer {
        self.send(bytes).await.answer().await
    }

    /// Sends `bytes`, shuts the write side, and returns all that the server says until it closes.
    pub async fn exchange(&self, bytes: impl AsRef<[u8]>) -> String {
        let (mut reader, mut writer) = tokio::io::split(self.dial());
        let mut answer = Vec::new();
        let write = async {
            writer.write_all(bytes.as_ref()).await?;
            writer.shutdown().await
        };
        // A server may close before it has read all, which fails the write and resets a socket.
        _ = tokio::join!(write, reader.read_to_end(&mut answer));
        String::from_utf8_lossy(&answer).into_owned()
    }
}
