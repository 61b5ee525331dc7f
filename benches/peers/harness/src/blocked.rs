//! How long other clients wait while one handler blocks its thread.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::load::{Pool, RESPONSE_TIMEOUT, waves};
use crate::sample::Sample;
use crate::server::Server;

/// How long the blocking request has to reach its handler before the others are sent.
const HEAD_START: Duration = Duration::from_millis(5);

/// Blocks a handler for `span` twice: under so many `clients` that are connected, and then under as
/// many that have yet to connect.
pub fn measure(
    server: &Server,
    new_pool: impl Fn() -> Result<Pool>,
    clients: usize,
    span: Duration,
) -> Result<Sample> {
    let mut open = new_pool()?;
    waves::open(&mut open, clients)?;
    let open_wait =
        time_behind_block(server, span, || waves::repeat(&mut open, Duration::ZERO, Pool::send))?;
    drop(open);

    let mut new = new_pool()?;
    let new_wait = time_behind_block(server, span, || waves::open(&mut new, clients))?;
    Ok(Sample { open_wait: Some(open_wait), new_wait: Some(new_wait), ..Sample::default() })
}

/// The nanoseconds that `wave` takes, while a handler blocks for `span`.
fn time_behind_block(
    server: &Server,
    span: Duration,
    wave: impl FnOnce() -> Result<()>,
) -> Result<f64> {
    let mut blocker = TcpStream::connect(server.addr)?;
    blocker.set_read_timeout(Some(span + RESPONSE_TIMEOUT))?;
    server.wait_until_asleep()?;
    let millis = span.as_millis();
    let request = format!("GET /block/{millis} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let blocked_at = Instant::now();
    blocker.write_all(request.as_bytes())?;
    thread::sleep(HEAD_START);

    let start = Instant::now();
    wave()?;
    let wait = start.elapsed();

    let mut status = [0; 12];
    blocker.read_exact(&mut status)?;
    if &status != b"HTTP/1.1 200" || blocked_at.elapsed().as_millis() < millis {
        return Err(format!("did not block for {millis} ms and then answer 200").into());
    }
    Ok(wait.as_nanos() as f64)
}
