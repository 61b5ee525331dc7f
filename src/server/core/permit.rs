//! A connection's place in the count of open ones, and under the caps.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use http::StatusCode;

use super::shared::ClientKey;
use super::shared::WorkerShared;
use super::worker::Worker;

/// Counts one connection as open until it is dropped. A shutdown waits for that.
pub(crate) struct Permit {
    worker: Arc<WorkerShared>,
    is_in_total: bool,
    client: Option<ClientKey>,
    is_hijacked: bool,
    is_http2: bool,
}

impl Permit {
    /// Counts a connection that has just been accepted, whether or not it is then admitted.
    pub(crate) fn new(worker: &Worker) -> Self {
        worker.counters().accepted.add(1);
        worker.counters().open.fetch_add(1, SeqCst);
        Self {
            worker: Arc::clone(worker.shared()),
            is_in_total: false,
            client: None,
            is_hijacked: false,
            is_http2: false,
        }
    }

    /// For a connection that no driver closes, and so none counts if a shutdown cuts it.
    pub(crate) fn hijacked(mut self) -> Self {
        self.is_hijacked = true;
        self
    }

    /// Counts the connection as `worker`'s from now on. The caps are the whole server's.
    pub(crate) fn move_to(&mut self, worker: &Arc<WorkerShared>) {
        if Arc::ptr_eq(&self.worker, worker) {
            return;
        }
        worker.counters().open.fetch_add(1, SeqCst);
        worker.counters().count_move();
        let before = std::mem::replace(&mut self.worker, Arc::clone(worker));
        if self.is_http2 {
            worker.counters().open_http2.fetch_add(1, Relaxed);
            before.counters().open_http2.fetch_sub(1, Relaxed);
        }
        before.count_down(&before.counters().open);
    }

    /// Counts it among its worker's HTTP/2 connections. False if it is already.
    #[cfg(all(unix, feature = "http2"))]
    pub(crate) fn count_as_http2(&mut self) -> bool {
        let is_new = !std::mem::replace(&mut self.is_http2, true);
        if is_new {
            self.worker.counters().open_http2.fetch_add(1, Relaxed);
        }
        is_new
    }

    /// Takes a place under the cap on all connections.
    pub(crate) fn admit(&mut self, worker: &Worker) -> Result<(), StatusCode> {
        let Some(max) = worker.config().max_connections else { return Ok(()) };
        self.is_in_total = self.worker.caps().try_add(max);
        if self.is_in_total { Ok(()) } else { Err(StatusCode::SERVICE_UNAVAILABLE) }
    }

    /// Takes a place under the cap for the client at `ip`.
    pub(crate) fn admit_from(&mut self, worker: &Worker, ip: IpAddr) -> Result<(), StatusCode> {
        let max = worker.config().max_connections_per_ip.filter(|_| !ip.is_unspecified());
        let Some(max) = max else { return Ok(()) };
        self.client = Some(ip.into()).filter(|&client| self.worker.caps().try_add_for(client, max));
        self.client.map(drop).ok_or(StatusCode::TOO_MANY_REQUESTS)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.is_hijacked && self.worker.shutdown().is_overdue() {
            self.worker.counters().count_cut();
        }
        if self.is_http2 {
            self.worker.counters().open_http2.fetch_sub(1, Relaxed);
        }
        if self.is_in_total {
            self.worker.caps().remove();
        }
        if let Some(client) = self.client {
            self.worker.caps().remove_for(client);
        }
        self.worker.count_down(&self.worker.counters().open);
    }
}
