//! Names to addresses, through a bounded cache.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::client::Destination;
use crate::permits::{Permits, Place};
use crate::sync::lock;

pub(super) type IoFuture<T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send>>;
type Resolver = Box<dyn Fn(Destination) -> IoFuture<Vec<SocketAddr>> + Send + Sync>;

pub(in crate::client) struct Dns {
    pub(in crate::client) ttl: Duration,
    pub(in crate::client) capacity: usize,
    pub(in crate::client) resolver: Resolver,
    names: Mutex<HashMap<Destination, Arc<Name>>>,
}

#[derive(Default)]
struct Name {
    /// The addresses, and when they were looked up.
    answer: Mutex<Option<(Vec<SocketAddr>, Instant)>>,
    /// Held during a lookup, so that a burst of dials makes one.
    lookup: Permits,
    turn: AtomicUsize,
}

impl Default for Dns {
    fn default() -> Self {
        Self {
            ttl: Duration::from_secs(60),
            capacity: 1024,
            resolver: Box::new(|destination| Box::pin(ask_system(destination))),
            names: Mutex::default(),
        }
    }
}

impl Dns {
    /// At least one address, in the order in which to try them.
    pub(super) async fn resolve(&self, destination: &Destination) -> io::Result<Vec<SocketAddr>> {
        if let Some(ip) = destination.ip() {
            return Ok(vec![SocketAddr::new(ip, destination.port())]);
        }
        let name = self.name(destination);
        let addresses = self.addresses(&name, destination).await?;
        Ok(interleave(&addresses, name.turn.fetch_add(1, Relaxed)))
    }

    pub(in crate::client) fn flush(&self) {
        lock(&self.names).clear();
    }

    /// An answer is fresh for one `ttl`. For a second one it serves those who would otherwise
    /// wait for another caller's lookup, or fail with their own.
    async fn addresses(
        &self,
        name: &Name,
        destination: &Destination,
    ) -> io::Result<Vec<SocketAddr>> {
        let stale = || name.younger_than(self.ttl.saturating_mul(2));
        if name.lookup.free() == 0
            && let Some(addresses) = stale()
        {
            return Ok(addresses);
        }
        let mut place = Place::new(&name.lookup, 1);
        place.reach_front().await;
        if let Some(addresses) = name.younger_than(self.ttl) {
            return Ok(addresses);
        }
        match place.hold((self.resolver)(destination.clone())).await {
            Ok(addresses) if addresses.is_empty() => {
                Err(io::Error::new(io::ErrorKind::NotFound, "the name has no addresses"))
            }
            Ok(addresses) => {
                *lock(&name.answer) = Some((addresses.clone(), Instant::now()));
                Ok(addresses)
            }
            Err(error) => stale().ok_or(error),
        }
    }

    fn name(&self, destination: &Destination) -> Arc<Name> {
        if self.ttl.is_zero() || self.capacity == 0 {
            return Arc::default();
        }
        let mut names = lock(&self.names);
        if names.len() >= self.capacity && !names.contains_key(destination) {
            // The older half goes at once, so that making room costs little per name.
            let time = |name: &Name| lock(&name.answer).as_ref().map(|&(_, time)| time);
            let mut times: Vec<_> = names.values().map(|name| time(name)).collect();
            let median = *times.select_nth_unstable(names.len() / 2).1;
            names.retain(|_, name| time(name) > median);
        }
        Arc::clone(names.entry(destination.clone()).or_default())
    }
}

impl Name {
    fn younger_than(&self, age: Duration) -> Option<Vec<SocketAddr>> {
        let answer = lock(&self.answer);
        answer.as_ref().filter(|(_, time)| time.elapsed() < age).map(|(found, _)| found.clone())
    }
}

async fn ask_system(destination: Destination) -> io::Result<Vec<SocketAddr>> {
    // A URL escapes the `%` before the zone of an IPv6 address.
    let host = destination.host().replacen("%25", "%", 1);
    Ok(tokio::net::lookup_host((host, destination.port())).await?.collect())
}

/// Alternates the families, starting with the resolver's favourite (RFC 8305 §4). Within each,
/// `turn` picks the address to start with, which spreads connections over them.
fn interleave(addresses: &[SocketAddr], turn: usize) -> Vec<SocketAddr> {
    let (first, second): (Vec<_>, Vec<_>) =
        addresses.iter().partition(|address| address.is_ipv6() == addresses[0].is_ipv6());
    let nth = |family: &[SocketAddr], n: usize| {
        (n < family.len()).then(|| family[(turn % family.len() + n) % family.len()])
    };
    (0..addresses.len()).flat_map(|n| [nth(&first, n), nth(&second, n)]).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::destination::Key;

    fn destination(host: &str) -> Destination {
        Key { tls: false, port: 80, host }.to_destination()
    }

    /// A resolver whose nth answer has port n, and which fails while `is_down` says so.
    fn counting(is_down: impl Fn(usize) -> bool + Send + Sync + 'static) -> Dns {
        let lookups = AtomicUsize::new(0);
        let resolver = move |_| -> IoFuture<_> {
            let nth = lookups.fetch_add(1, Relaxed) + 1;
            let answer = match is_down(nth) {
                true => Err(io::Error::other("down")),
                false => Ok(vec![SocketAddr::from(([127, 0, 0, 1], nth as u16))]),
            };
            Box::pin(async { (tokio::time::sleep(Duration::from_secs(1)).await, answer).1 })
        };
        Dns { resolver: Box::new(resolver), ..Dns::default() }
    }

    async fn port(dns: &Dns, host: &str) -> Option<u16> {
        Some(dns.resolve(&destination(host)).await.ok()?[0].port())
    }

    #[tokio::test(start_paused = true)]
    async fn one_caller_looks_up_while_the_others_wait_or_use_the_old_answer() {
        let dns = counting(|_| false);
        assert_eq!(tokio::join!(port(&dns, "a"), port(&dns, "a")), (Some(1), Some(1)));
        tokio::time::advance(Duration::from_secs(61)).await;
        assert_eq!(tokio::join!(biased; port(&dns, "a"), port(&dns, "a")), (Some(2), Some(1)));
        dns.flush();
        assert_eq!(port(&dns, "a").await, Some(3));
    }

    #[tokio::test(start_paused = true)]
    async fn an_old_answer_outlives_a_failing_resolver_by_one_ttl() {
        let dns = counting(|nth| nth > 1);
        for expected in [Some(1), Some(1), None] {
            assert_eq!(port(&dns, "a").await, expected);
            tokio::time::advance(Duration::from_secs(61)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_cache_is_bounded() {
        let dns = Dns { capacity: 8, ..counting(|_| false) };
        for n in 1..=30 {
            assert_eq!(port(&dns, &format!("host{n}")).await, Some(n));
            assert!(lock(&dns.names).len() <= 8);
        }
        assert_eq!(port(&dns, "host30").await, Some(30));
    }

    #[test]
    fn families_alternate_and_addresses_take_turns() {
        let all = ["[::1]:1", "[::1]:2", "[::1]:3", "127.0.0.1:4"].map(|it| it.parse().unwrap());
        let ports = |turn| interleave(&all, turn).iter().map(SocketAddr::port).collect::<Vec<_>>();
        assert_eq!(ports(0), [1, 4, 2, 3]);
        assert_eq!(ports(1), [2, 4, 3, 1]);
    }
}
