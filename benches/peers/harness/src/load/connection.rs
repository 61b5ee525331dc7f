//! One non-blocking connection of the load, plain or TLS.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::{ClientConfig, ClientConnection};
use socket2::{Domain, Socket, Type};

use crate::{Result, system};

pub struct Connection {
    socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
    /// The bytes that the socket has yet to take.
    unsent: VecDeque<u8>,
    /// How many responses the server has yet to finish.
    owed: usize,
}

impl Connection {
    pub fn open(
        server: SocketAddr,
        source: Option<Ipv4Addr>,
        tls: Option<Arc<ClientConfig>>,
    ) -> Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        // Closing sends the usual FIN, and then forgets the connection instead of keeping it in
        // TIME_WAIT, where a second of reconnecting would use up every port for a minute.
        system::set_option(&socket, libc::IPPROTO_TCP, libc::TCP_LINGER2, -1)?;
        if let Some(source) = source {
            system::set_option(&socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1)?;
            socket.bind(&SocketAddr::from((source, 0)).into())?;
        }
        match socket.connect(&server.into()) {
            Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
            outcome => outcome?,
        }
        let socket = TcpStream::from_std(socket.into());
        let tls = match tls {
            Some(config) => {
                let mut tls = ClientConnection::new(config, "localhost".try_into()?)?;
                // An upload is handed over whole.
                tls.set_buffer_limit(None);
                Some(Box::new(tls))
            }
            None => None,
        };
        Ok(Self { socket, tls, unsent: VecDeque::new(), owed: 0 })
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut self.socket, token, Interest::READABLE | Interest::WRITABLE)
    }

    /// Sleeps until there is something to read, or room for what is unsent. Says whether that
    /// happened within `timeout`.
    pub fn wait(&self, timeout: Duration) -> io::Result<bool> {
        let sending = self.tls.as_ref().map_or(!self.unsent.is_empty(), |tls| tls.wants_write());
        let events = if sending { libc::POLLIN | libc::POLLOUT } else { libc::POLLIN };
        system::poll(&self.socket, events, timeout)
    }

    /// Starts sending `batch`, which holds so many `requests`.
    pub fn send(&mut self, batch: &[u8], requests: usize) -> Result<()> {
        self.owed = requests;
        self.send_more(batch)
    }

    /// Starts sending `bytes`, which hold no new request.
    pub fn send_more(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.tls {
            Some(tls) => tls.writer().write_all(bytes)?,
            None => self.unsent.extend(bytes),
        }
        Ok(self.flush()?)
    }

    /// Writes what is left of the batch, as far as the socket takes it.
    pub fn flush(&mut self) -> io::Result<()> {
        loop {
            let written = match &mut self.tls {
                Some(tls) if tls.wants_write() => tls.write_tls(&mut self.socket).map(drop),
                None if !self.unsent.is_empty() => {
                    let written = self.socket.write(self.unsent.make_contiguous());
                    written.map(|len| drop(self.unsent.drain(..len)))
                }
                _ => return Ok(()),
            };
            if ready(written)?.is_none() {
                return Ok(());
            }
        }
    }

    /// Passes what has arrived to `check`, which counts the responses that end in it. Says whether
    /// the last one owed was among them.
    pub fn receive(
        &mut self,
        buffer: &mut [u8],
        mut check: impl FnMut(&[u8]) -> Result<usize>,
    ) -> Result<bool> {
        let mut responses = 0;
        while let Some(len) = ready(self.socket.read(buffer))? {
            let mut input = &buffer[..len];
            match &mut self.tls {
                _ if len == 0 => return Err("the server closed a connection".into()),
                None => responses += check(input)?,
                Some(tls) => {
                    while !input.is_empty() {
                        tls.read_tls(&mut input)?;
                        while tls.process_new_packets()?.plaintext_bytes_to_read() > 0 {
                            let mut reader = tls.reader();
                            let plain = reader.fill_buf()?;
                            responses += check(plain)?;
                            let len = plain.len();
                            reader.consume(len);
                        }
                        if tls.process_new_packets()?.peer_has_closed() {
                            return Err("the server closed a connection".into());
                        }
                    }
                }
            }
            // A short read emptied the socket, and more bytes will bring a new event.
            if len < buffer.len() {
                break;
            }
        }
        self.owed = self.owed.checked_sub(responses).ok_or("more responses than requests")?;
        Ok(responses > 0 && self.owed == 0)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            _ = tls.write_tls(&mut self.socket);
        }
    }
}

/// Turns "try again later" into `None`.
fn ready<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}
