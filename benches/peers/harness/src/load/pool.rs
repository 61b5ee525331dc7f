//! The load's connections to one server, and the count of what has come back on them.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::{io, mem};

use mio::{Registry, Token};
use rustls::ClientConfig;

use super::check::{Checker, Progress};
use super::connection::Connection;
use super::http2::{Script, Session};
use super::websocket;
use crate::exchange::Exchange;
use crate::workloads::Workload;
use crate::{Result, tls};

/// A connection is known by its index, which is also its token in epoll.
pub struct Pool {
    server: SocketAddr,
    exchange: Exchange,
    tls: Option<Arc<ClientConfig>>,
    /// `depth` requests, end to end.
    batch: Vec<u8>,
    depth: usize,
    /// How many requests have been numbered, where they vary.
    numbered: usize,
    http2: Option<Rc<Script>>,
    /// For a WebSocket, the frames that are sent and the text that comes back.
    frames: Vec<u8>,
    text: Vec<u8>,
    checker: Checker,
    input: Vec<u8>,
    connections: Vec<(Connection, State)>,
    registry: Option<Registry>,
    received: Received,
}

/// What a connection remembers between reads.
enum State {
    Http1(Progress),
    Http2(Box<Session>),
    WebSocket(websocket::Session),
}

#[derive(Default)]
pub struct Received {
    pub responses: usize,
    /// The size of the responses, heads included and TLS excluded.
    pub bytes: usize,
}

impl Pool {
    pub fn new(workload: &Workload, server: SocketAddr, cert_file: &Path) -> Result<Self> {
        let Workload { protocol, exchange, mode, .. } = *workload;
        let depth = mode.depth();
        let tls = protocol.is_tls().then(|| tls::client_config(cert_file, protocol.is_http2()));
        let http2 = protocol.is_http2().then(|| Script::new(exchange, protocol));
        let text = if exchange.is_websocket() { exchange.body() } else { Vec::new() };
        Ok(Self {
            server,
            exchange,
            tls: tls.transpose()?,
            batch: exchange.request(0).repeat(depth),
            depth,
            numbered: 0,
            http2: http2.transpose()?.map(Rc::new),
            frames: websocket::frames(&text, depth),
            text,
            checker: Checker::new(exchange),
            input: vec![0; 256 * 1024],
            connections: Vec::new(),
            registry: None,
            received: Received::default(),
        })
    }

    pub fn len(&self) -> usize {
        self.connections.len()
    }

    pub fn connection(&self, index: usize) -> &Connection {
        &self.connections[index].0
    }

    /// Adds every connection to `registry`, those that are opened later too.
    pub fn register(&mut self, registry: Registry) -> io::Result<()> {
        for (index, (connection, _)) in self.connections.iter_mut().enumerate() {
            connection.register(&registry, Token(index))?;
        }
        self.registry = Some(registry);
        Ok(())
    }

    /// Opens one more connection.
    pub fn grow(&mut self) -> Result<()> {
        let index = self.len();
        // The kernel's search for a free port crawls once an address has used half of them.
        let source = Ipv4Addr::new(127, 0, 0, 1 + (index / 4096) as u8);
        self.connections.push(self.connect(index, Some(source))?);
        Ok(())
    }

    /// Starts sending a batch of requests.
    pub fn send(&mut self, index: usize) -> Result<()> {
        let (connection, state) = &mut self.connections[index];
        match state {
            State::Http1(progress) if self.exchange.varies() => {
                progress.number = self.numbered;
                self.numbered += 1;
                connection.send(&self.exchange.request(progress.number), 1)
            }
            State::Http1(_) => connection.send(&self.batch, self.depth),
            State::Http2(session) => {
                session.ask(self.depth);
                connection.send(&session.take_output(), self.depth)
            }
            State::WebSocket(websocket::Session::Opening(_)) => {
                connection.send(&self.exchange.request(0), 1)
            }
            State::WebSocket(websocket::Session::Open(_)) => {
                let only_listens = self.exchange == Exchange::Chat && index > 0;
                connection.send(if only_listens { &[] } else { &self.frames }, self.depth)
            }
        }
    }

    /// Replaces the connection with a new one first.
    pub fn reconnect_and_send(&mut self, index: usize) -> Result<()> {
        self.connections[index] = self.connect(index, None)?;
        self.send(index)
    }

    /// Writes what is left of the batch, as far as the socket takes it.
    pub fn flush(&mut self, index: usize) -> io::Result<()> {
        self.connections[index].0.flush()
    }

    /// Checks what has arrived. Says whether the last response of the batch was in it.
    pub fn receive(&mut self, index: usize) -> Result<bool> {
        let Self { connections, checker, input, received, text, .. } = self;
        let (connection, state) = &mut connections[index];
        let is_answered = connection.receive(input, |bytes| {
            let responses = match state {
                State::Http1(progress) => checker.check(progress, bytes)?,
                State::Http2(session) => session.check(bytes)?,
                State::WebSocket(session) => session.check(bytes, text)?,
            };
            received.bytes += bytes.len();
            received.responses += responses;
            Ok(responses)
        })?;
        if let State::Http2(session) = state {
            connection.send_more(&session.take_output())?;
        }
        Ok(is_answered)
    }

    /// What has arrived since the last call.
    pub fn take_received(&mut self) -> Received {
        mem::take(&mut self.received)
    }

    fn connect(&self, index: usize, source: Option<Ipv4Addr>) -> Result<(Connection, State)> {
        let mut connection = Connection::open(self.server, source, self.tls.clone())?;
        if let Some(registry) = &self.registry {
            connection.register(registry, Token(index))?;
        }
        let state = match &self.http2 {
            Some(script) => State::Http2(Box::new(Session::new(script.clone()))),
            None if self.exchange.is_websocket() => {
                State::WebSocket(websocket::Session::Opening(Vec::new()))
            }
            None => State::Http1(Progress::default()),
        };
        Ok((connection, state))
    }
}
