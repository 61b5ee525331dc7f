//! Making a connection: the name, the socket, a proxy's tunnel, and TLS.

mod dns;
mod proxy;
mod public;
#[cfg(feature = "tls")]
mod roots;
#[cfg(feature = "tls")]
mod sessions;
mod tcp;
#[cfg(feature = "tls")]
mod tls;
mod tunnel;
#[cfg(feature = "tls")]
mod verify;

use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

use tokio::time::Instant;

use self::dns::{Dns, IoFuture};
pub(super) use self::proxy::Hop;
use self::proxy::Protocol;
pub use self::proxy::Proxy;
pub use self::public::is_public_address;
#[cfg(feature = "tls")]
use self::tls::Tls;
use super::{Destination, Error, ErrorKind, Phase};
use crate::message::Timings;
use crate::permits::{Permit, Permits};
use crate::select::race;
use crate::sync::lock;
use crate::transport::{Stream, deadline_after, timeout_with_grace};

type CustomDialer = Box<dyn Fn(Destination) -> IoFuture<Stream> + Send + Sync>;
type AddressFilter = Box<dyn Fn(SocketAddr) -> bool + Send + Sync>;

/// How connections are made.
pub(super) struct Dialer {
    pub(super) timeout: Duration,
    pub(super) permits: DialPermits,
    pub(super) dns: Dns,
    pub(super) local_ip: Option<IpAddr>,
    pub(super) filter: Option<AddressFilter>,
    pub(super) custom: Option<CustomDialer>,
    #[cfg(feature = "tls")]
    pub(super) tls: Tls,
}

#[derive(Default)]
pub(super) struct DialCounts {
    pub(super) begun: AtomicU64,
    pub(super) failed: AtomicU64,
}

/// What to connect to.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    /// At least one. Any of them will do.
    pub(super) addresses: &'a [Destination],
    /// The one to start with.
    pub(super) first: usize,
    pub(super) proxy: Option<&'a Hop>,
    pub(super) share: &'a DialShare,
    pub(super) counts: &'a DialCounts,
    pub(super) protocols: Protocols,
}

/// What is offered to the origin by ALPN.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(super) enum Protocols {
    Http1,
    #[cfg(feature = "http2")]
    Both,
}

pub(super) struct Dialled {
    pub(super) stream: Stream,
    /// Which of the target's addresses it leads to.
    pub(super) address: usize,
    pub(super) timings: Timings,
    /// Whether it leads to a proxy that forwards requests, rather than through a tunnel.
    pub(super) is_forwarded: bool,
}

impl Default for Dialer {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            permits: DialPermits::new(1000),
            dns: Dns::default(),
            local_ip: None,
            filter: None,
            custom: None,
            #[cfg(feature = "tls")]
            tls: Tls::default(),
        }
    }
}

impl Dialer {
    /// Connects to whichever address of `target` is ready first, and keeps `phase` up to date.
    pub(super) async fn dial(
        &self,
        target: Target<'_>,
        phase: &Mutex<Phase>,
    ) -> Result<Dialled, Error> {
        let count = target.addresses.len();
        let dials = (0..count).map(|n| self.dial_one(target, (target.first + n) % count, phase));
        tcp::first_success(dials).await.map_err(|mut errors| errors.swap_remove(count - 1))
    }

    async fn dial_one(
        &self,
        target: Target<'_>,
        address: usize,
        reported: &Mutex<Phase>,
    ) -> Result<Dialled, Error> {
        target.counts.begun.fetch_add(1, Relaxed);
        let destination = &target.addresses[address];
        let start = Instant::now();
        let phase = Phase::Connect;
        let timings = Timings::default();
        let mut dial =
            Dial { dialer: self, reported, phase, since: start, timings, is_forwarded: false };
        let deadline = deadline_after(start, self.timeout);
        let result = timeout_with_grace(start, deadline, pin!(dial.run(destination, target))).await;
        let error = match result {
            Some(Ok(stream)) => {
                let Dial { timings, is_forwarded, .. } = dial;
                return Ok(Dialled { stream, address, timings, is_forwarded });
            }
            Some(Err(cause)) => failure(dial.phase, cause),
            None => Error::timeout(dial.phase),
        };
        target.counts.failed.fetch_add(1, Relaxed);
        Err(error.at(destination))
    }
}

/// A connection to `::ffff:10.0.0.1` goes to `10.0.0.1`, so that is what the filter is shown.
fn is_allowed(filter: &AddressFilter, mut address: SocketAddr) -> bool {
    address.set_ip(address.ip().to_canonical());
    filter(address)
}

fn failure(phase: Phase, cause: io::Error) -> Error {
    let kind = match phase {
        _ if cause.get_ref().is_some_and(|it| it.is::<Forbidden>()) => ErrorKind::AddressForbidden,
        _ if cause.kind() == io::ErrorKind::TimedOut => ErrorKind::Timeout,
        Phase::Dns => ErrorKind::Dns,
        Phase::Proxy => ErrorKind::Proxy,
        Phase::Tls => ErrorKind::Tls,
        _ => ErrorKind::Connect,
    };
    Error::new(kind, phase, cause)
}

/// One dial, and how far it has come.
struct Dial<'a> {
    dialer: &'a Dialer,
    /// For a caller that gives up first.
    reported: &'a Mutex<Phase>,
    phase: Phase,
    /// When the phase began.
    since: Instant,
    timings: Timings,
    is_forwarded: bool,
}

impl Dial<'_> {
    async fn run(&mut self, destination: &Destination, target: Target<'_>) -> io::Result<Stream> {
        self.enter(Phase::Connect);
        let _permit = self.dialer.permits.acquire(target.share).await;
        let stream = match (target.proxy, &self.dialer.custom) {
            (None, None) => {
                let addresses = self.allowed_addresses(destination).await?;
                Stream::Tcp(tcp::connect(addresses, self.dialer.local_ip).await?)
            }
            (proxy, _) => self.delegate(proxy, destination).await?,
        };
        let stream = self.secure(stream, destination, Some(target.protocols)).await?;
        // Counts the time of the last phase.
        self.enter(self.phase);
        Ok(stream)
    }

    /// Has `proxy`, or else the program's dialer, reach `destination`.
    async fn delegate(
        &mut self,
        proxy: Option<&Hop>,
        destination: &Destination,
    ) -> io::Result<Stream> {
        // Whoever resolved the name again might get another answer than the filter has seen.
        if self.dialer.filter.is_none() && !proxy.is_some_and(Hop::needs_address) {
            return self.reach(proxy, destination, true).await;
        }
        // A proxy makes `Host` of the URL that it forwards, so for a name only a tunnel will do.
        let may_forward = destination.ip().is_some();
        let mut addresses = self.allowed_addresses(destination).await?.into_iter().peekable();
        loop {
            let address = addresses.next().ok_or(io::ErrorKind::NotFound)?;
            let reached = self.reach(proxy, &destination.at(address), may_forward).await;
            // A proxy that is down or refuses the password would do the same for any address.
            let is_about_address = |error: &io::Error| {
                proxy.is_none() || error.kind() == io::ErrorKind::HostUnreachable
            };
            if addresses.peek().is_none() || !reached.as_ref().is_err_and(is_about_address) {
                return reached;
            }
        }
    }

    async fn reach(
        &mut self,
        proxy: Option<&Hop>,
        destination: &Destination,
        may_forward: bool,
    ) -> io::Result<Stream> {
        let Some(proxy) = proxy else { return self.connect(destination).await };
        self.connect_through(proxy, destination, may_forward).await.map_err(|cause| {
            io::Error::new(cause.kind(), format!("proxy {}: {cause}", proxy.address))
        })
    }

    /// At least one address of `destination`, and only those that the filter allows.
    async fn allowed_addresses(
        &mut self,
        destination: &Destination,
    ) -> io::Result<Vec<SocketAddr>> {
        let mut addresses = self.resolve(destination).await?;
        let first = addresses[0];
        if let Some(filter) = &self.dialer.filter {
            addresses.retain(|&address| is_allowed(filter, address));
        }
        if addresses.is_empty() { Err(Forbidden(first).into()) } else { Ok(addresses) }
    }

    async fn resolve(&mut self, destination: &Destination) -> io::Result<Vec<SocketAddr>> {
        self.enter(Phase::Dns);
        let addresses = self.dialer.dns.resolve(destination).await?;
        self.enter(Phase::Connect);
        Ok(addresses)
    }

    /// Connects without asking the filter.
    async fn connect(&mut self, destination: &Destination) -> io::Result<Stream> {
        if let Some(custom) = &self.dialer.custom {
            return custom(destination.clone()).await;
        }
        let addresses = self.resolve(destination).await?;
        tcp::connect(addresses, self.dialer.local_ip).await.map(Stream::Tcp)
    }

    async fn connect_through(
        &mut self,
        proxy: &Hop,
        destination: &Destination,
        may_forward: bool,
    ) -> io::Result<Stream> {
        // The program chose its proxy, so the filter is not asked.
        let stream = self.connect(&proxy.address).await?;
        let mut stream = self.secure(stream, &proxy.address, None).await?;
        self.enter(Phase::Proxy);
        self.is_forwarded = may_forward && proxy.forwards(destination).is_some();
        match &proxy.protocol {
            Protocol::Http { .. } if self.is_forwarded => Ok(stream),
            Protocol::Http { lines } => tunnel::open_http(stream, destination, lines).await,
            Protocol::Socks { credentials, .. } => {
                tunnel::open_socks(&mut stream, destination, credentials.as_ref()).await?;
                Ok(stream)
            }
        }
    }

    /// Adds TLS if `peer` speaks it. `protocols` is `None` for a proxy.
    async fn secure(
        &mut self,
        stream: Stream,
        peer: &Destination,
        protocols: Option<Protocols>,
    ) -> io::Result<Stream> {
        if !peer.is_tls() {
            return Ok(stream);
        }
        self.enter(Phase::Tls);
        #[cfg(feature = "tls")]
        {
            let is_origin = protocols.is_some();
            let offers_http2 = protocols.is_some_and(|it| it != Protocols::Http1);
            self.dialer.tls.handshake(stream, peer, is_origin, offers_http2).await
        }
        #[cfg(not(feature = "tls"))]
        {
            _ = protocols;
            Err(io::Error::other("https needs the `tls` feature of zerohttp"))
        }
    }

    /// Adds the time of the current phase to the timings, and starts `phase`.
    fn enter(&mut self, phase: Phase) {
        let now = Instant::now();
        let total = match self.phase {
            Phase::Dns => &mut self.timings.dns,
            Phase::Tls => &mut self.timings.tls,
            _ => &mut self.timings.connect,
        };
        *total.get_or_insert_default() += now - self.since;
        self.phase = phase;
        self.since = now;
        *lock(self.reported) = phase;
    }
}

/// An address that the filter refused.
#[derive(Debug)]
struct Forbidden(SocketAddr);

impl fmt::Display for Forbidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the address filter does not allow {}", self.0)
    }
}

impl std::error::Error for Forbidden {}

impl From<Forbidden> for io::Error {
    fn from(cause: Forbidden) -> Self {
        Self::new(io::ErrorKind::PermissionDenied, cause)
    }
}

/// One permit in this many is reserved.
const RESERVED_PART: usize = 4;
/// The most reserved permits that one origin holds.
const SHARE: usize = 4;

/// The limit on dials under way, shared so that hosts which do not answer cannot use it up.
pub(super) struct DialPermits {
    common: Permits,
    /// `None` if the limit is too low to reserve any.
    reserved: Option<Permits>,
}

/// An origin's claim on the reserved permits.
pub(super) struct DialShare(Permits);

impl DialPermits {
    pub(super) fn new(max: usize) -> Self {
        let reserved = max / RESERVED_PART;
        let common = Permits::new((max - reserved).max(1));
        Self { common, reserved: (reserved > 0).then(|| Permits::new(reserved)) }
    }

    /// Waits for whichever comes first: a common permit, or a reserved one within `share`.
    async fn acquire<'a>(&'a self, share: &'a DialShare) -> [Option<Permit<&'a Permits>>; 2] {
        let common = async { [Some(Permit::acquire(&self.common, 1).await), None] };
        let Some(reserved) = &self.reserved else { return common.await };
        let reserved = async {
            [Some(Permit::acquire(&share.0, 1).await), Some(Permit::acquire(reserved, 1).await)]
        };
        race(common, reserved).await
    }
}

impl Default for DialShare {
    fn default() -> Self {
        Self(Permits::new(SHARE))
    }
}
