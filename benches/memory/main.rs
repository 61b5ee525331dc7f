//! What the server holds in resident memory, on Linux:
//! `cargo bench --features http2 --bench memory`.
//!
//! Each case runs a server in a process of its own, which is this program with the case's name as
//! its argument, and reports how much that process grew. The race in `benches/peers` has the
//! figures for idle sockets.

mod crowd;
#[cfg(feature = "http2")]
mod http2;
mod sockets;

use std::io;

fn main() -> io::Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("serve") => sockets::serve(),
        Some("crowd") => crowd::hold(1_000_000),
        #[cfg(feature = "http2")]
        Some("http2") => http2::both_ways(1 << 30).and_then(|()| http2::idle(15_000)),
        _ => {
            sockets::upload(1 << 30)?;
            sockets::download(1 << 30)?;
            sockets::idle_after_a_burst(15_000)?;
            sockets::event_streams(15_000)?;
            sockets::spread(10_000)?;
            #[cfg(feature = "http2")]
            run_apart("http2")?;
            run_apart("crowd")
        }
    }
}

/// Runs a case that measures its own process.
fn run_apart(case: &str) -> io::Result<()> {
    let status = std::process::Command::new(std::env::current_exe()?).arg(case).status()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(format!("`{case}` failed")))
}

/// The bytes that `/proc` gives as `key` for a process: `VmRSS` now, or `VmHWM` at its peak.
fn resident(pid: u32, key: &str) -> io::Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find(|line| line.starts_with(key));
    let kib = line.and_then(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok());
    kib.map(|kib| kib * 1024).ok_or_else(|| io::Error::other(format!("no {key} for {pid}")))
}
