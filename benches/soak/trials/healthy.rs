//! A client that behaves, and times its requests while others do not.

use std::time::{Duration, Instant};
use std::{fmt, io};

use super::pause;
use super::peer::{Peer, body};

pub const PROMPT: Duration = Duration::from_millis(100);

/// A connection that can post a body, and fail unless it comes back.
pub trait Echo {
    async fn check_echo(&mut self, body: &[u8]) -> io::Result<()>;
}

impl Echo for Peer {
    async fn check_echo(&mut self, body: &[u8]) -> io::Result<()> {
        self.echo(body).await.map(drop)
    }
}

/// How long each request took, in order of length.
pub struct Waits(Vec<Duration>);

/// Runs on a thread of its own, so that it waits for the server and not for the other clients.
pub async fn watch<C: Echo>(
    connect: impl AsyncFn() -> io::Result<C> + Send + 'static,
    seconds: u64,
) -> io::Result<Waits> {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    tokio::task::spawn_blocking(move || runtime()?.block_on(time_requests(connect, seconds)))
        .await?
}

/// Every other request has a new connection.
async fn time_requests<C: Echo>(
    connect: impl AsyncFn() -> io::Result<C>,
    seconds: u64,
) -> io::Result<Waits> {
    let (mut peer, mut waits, start) = (connect().await?, Vec::new(), Instant::now());
    while start.elapsed().as_secs() < seconds {
        let asked = Instant::now();
        if waits.len() % 2 == 0 {
            peer = connect().await?;
        }
        peer.check_echo(&body(waits.len() as u64, 100)).await?;
        waits.push(asked.elapsed());
        pause(5).await;
    }
    waits.sort();
    Ok(Waits(waits))
}

impl Waits {
    pub fn percentile(&self, percent: usize) -> Duration {
        self.0[(self.0.len() - 1) * percent / 100]
    }
}

impl fmt::Display for Waits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, p99, longest] = [50, 99, 100].map(|percent| self.percentile(percent));
        let count = self.0.len();
        write!(f, "{count} answers, median {median:.1?}, p99 {p99:.1?}, longest {longest:.1?}")
    }
}
