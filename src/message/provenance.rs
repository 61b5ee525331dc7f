//! What a client notes beside a response: where it came from, how long it took, and the interim responses.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::StatusCode;

use super::{Headers, Uri};
use crate::sync::lock;

/// The most interim responses that wait to be taken.
const MAX_WAITING: usize = 16;

/// Where a client got a response.
#[derive(Default)]
pub(super) struct Provenance {
    /// The remote and the local address.
    pub(super) addrs: Option<(SocketAddr, SocketAddr)>,
    /// Has no host while it is unknown.
    pub(super) uri: Uri,
    pub(super) timings: Option<Timings>,
}

/// How long the parts of the exchange that brought a response took. See
/// [`record_timings`](crate::client::ClientBuilder::record_timings).
///
/// The parts follow each other and do not overlap. Those of a dial are `None` on a connection that
/// was open already.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Timings {
    /// Finding the addresses, which takes next to no time for one that is literal or cached. `None`
    /// with a dialer of the program's own.
    pub dns: Option<Duration>,
    /// Connecting, including a proxy's tunnel.
    pub connect: Option<Duration>,
    /// TLS handshakes. `None` without TLS.
    pub tls: Option<Duration>,
    /// From starting to send the request until the first byte of an answer.
    pub first_byte: Duration,
}

/// The interim (1xx) responses that have come before a final one. See
/// [`Response::collect_interims`](super::Response::collect_interims).
///
/// It is a queue that its clones share, so that it can be read while a call has borrowed the response.
#[derive(Clone, Debug, Default)]
pub struct Interims(Arc<Mutex<InterimList>>);

#[derive(Debug, Default)]
pub(crate) struct InterimList(Vec<(StatusCode, Headers)>);

impl Interims {
    #[cold]
    pub(crate) fn push(&self, status: StatusCode, headers: Headers) {
        lock(&self.0).push(status, headers);
    }

    /// Takes out those that have come. Up to 16 wait for this, and any more are dropped.
    pub fn take(&self) -> impl Iterator<Item = (StatusCode, Headers)> + use<> {
        lock(&self.0).take()
    }
}

impl InterimList {
    pub(crate) fn push(&mut self, status: StatusCode, headers: Headers) {
        if self.0.len() < MAX_WAITING {
            self.0.push((status, headers));
        }
    }

    #[inline]
    pub(crate) fn take(&mut self) -> impl Iterator<Item = (StatusCode, Headers)> + use<> {
        std::mem::take(&mut self.0).into_iter()
    }
}
