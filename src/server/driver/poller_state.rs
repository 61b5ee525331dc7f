//! The part of a poller that another thread can reach: its sockets, its idle connections and its batch.
//!
//! The worker holds the lock through a turn, except while it polls a connection. So whenever a handler
//! blocks, the watchdog finds it free, and all that is in it in order.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Registry, Token};
use socket2::Socket;
use tokio::time::Instant;

use super::accept::Acceptor;
use super::batch::Batch;
use super::table::ConnectionTable;
use crate::transport::Readiness;

/// How many events one system call fetches.
const EVENTS: usize = 1024;

pub(super) struct PollerState {
    poll: mio::Poll,
    events: Events,
    /// Their tokens count down from the largest, where no connection's gets.
    pub(super) acceptors: Vec<Acceptor>,
    pub(super) table: ConnectionTable,
    pub(super) batch: Batch,
}

impl PollerState {
    /// Also returns the poller's descriptor, which is readable while there are events.
    pub(super) fn new(acceptors: Vec<Acceptor>, now: Instant) -> io::Result<(Self, Arc<Registry>)> {
        let poll = mio::Poll::new()?;
        let registry = Arc::new(poll.registry().try_clone()?);
        for (index, acceptor) in acceptors.iter().enumerate() {
            let socket = acceptor.socket().as_raw_fd();
            registry.register(
                &mut SourceFd(&socket),
                Token(usize::MAX - index),
                Interest::READABLE,
            )?;
        }
        let table = ConnectionTable::new(Arc::clone(&registry), now);
        let events = Events::with_capacity(EVENTS);
        Ok((Self { poll, events, acceptors, table, batch: Batch::new() }, registry))
    }

    /// Hands every event to its connection or listener.
    pub(super) fn collect_events(&mut self, now: Instant) -> io::Result<()> {
        loop {
            match self.poll.poll(&mut self.events, Some(Duration::ZERO)) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            let mut count = 0;
            for event in &self.events {
                let key = event.token().0;
                match self.acceptors.get_mut(usize::MAX - key) {
                    Some(acceptor) => acceptor.set_ready(now),
                    None => self.table.signal(key, Readiness::of(event)),
                }
                count += 1;
            }
            // There was room for more, so there are none, and it takes no second call to see that.
            if count < EVENTS {
                return Ok(());
            }
        }
    }

    /// Closes the last listener, and says which it was. `take` gets the connections that were queued.
    #[cold]
    pub(super) fn close_listener(
        &mut self,
        take: impl FnMut(Socket, Option<SocketAddr>),
    ) -> Option<Acceptor> {
        let mut acceptor = self.acceptors.pop()?;
        acceptor.drain(take);
        // A successor may share the socket, and closing would then leave it in the poller.
        _ = self.poll.registry().deregister(&mut SourceFd(&acceptor.socket().as_raw_fd()));
        Some(acceptor)
    }
}
