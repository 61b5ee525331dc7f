//! Comparing the clients' books with the servers' books and counters, when nothing is under way.

use std::collections::HashMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use zerohttp::server::{ConnectionState, Stats};

use super::clients::Clients;
use super::server::Instance;
use crate::trials::{Result, pause};

/// Gives servers that are still running the time to note the last closes.
pub async fn settle(clients: &Clients, servers: &[Instance]) -> Result {
    let start = Instant::now();
    while compare(clients, servers).is_err() && start.elapsed() < Duration::from_secs(10) {
        pause(20).await;
    }
    compare(clients, servers)
}

pub fn compare(clients: &Clients, servers: &[Instance]) -> Result {
    let mut handled = HashMap::new();
    for server in servers {
        check_alone(server)?;
        for connection in server.books().connections.values() {
            let Some(name) = connection.name else { continue };
            if handled.insert(name, connection.handled.len() as u64).is_some() {
                return Err(format!("connection {name} has had two ids").into());
            }
        }
    }
    let books = clients.books();
    for name in handled.keys().chain(books.answered.keys()) {
        let what = format_args!("the requests handled on connection {name}");
        agree(what, handled.get(name), books.answered.get(name))?;
    }

    let sum =
        |count: fn(Stats) -> u64| servers.iter().map(|it| count(it.handle.stats())).sum::<u64>();
    agree("connections_accepted", sum(|it| it.connections_accepted), books.dialled)?;
    agree("connections_rejected", sum(|it| it.connections_rejected), books.refused)?;
    agree("bytes_written", sum(|it| it.bytes_written), books.received)?;
    let read = sum(|it| it.bytes_read);
    agree("bytes_read", read, read.clamp(books.sent - books.sent_in_vain, books.sent))
}

/// Compares a server's counters with what its handler and hooks have seen.
fn check_alone(server: &Instance) -> Result {
    let books = server.books();
    if let Some(fault) = books.faults.first() {
        return Err(format!("{fault} (the first of {} faults)", books.faults.len()).into());
    }
    for (id, connection) in &books.connections {
        let what = format_args!("the last state of connection {id}");
        agree(what, connection.state, ConnectionState::Closed)?;
    }

    let stats = server.handle.stats();
    let requests = books.requests_by_thread.values().sum();
    let admitted = stats.connections_accepted - stats.connections_rejected;
    agree("the connections let in", admitted, books.connections.len() as u64)?;
    agree("requests", stats.requests, requests)?;
    agree("responses", stats.responses, [0, requests, 0, 0, 0])?;
    agree("the whole completions", books.completed, requests)?;
    for (what, count) in [
        ("connections_cut", stats.connections_cut),
        ("handshakes_failed", stats.handshakes_failed),
        ("panics", stats.panics),
        ("memory_used", stats.memory_used),
        ("blocking_jobs_running", stats.blocking_jobs_running),
    ] {
        agree(what, count, 0)?;
    }

    // A count that goes up on one worker and down on another would cancel out in the sum.
    for (index, worker) in server.handle.worker_stats().enumerate() {
        let handled = books.requests_by_thread.get(&format!("zerohttp-{index}"));
        agree(format_args!("worker {index}'s requests"), worker.requests, *handled.unwrap_or(&0))?;
        agree(format_args!("worker {index}'s responses"), worker.responses[1], worker.requests)?;
        agree(format_args!("worker {index}'s connections_open"), worker.connections_open, 0)?;
        agree(format_args!("worker {index}'s contexts_busy"), worker.contexts_busy, 0)?;
    }
    Ok(())
}

fn agree<T: Debug + PartialEq>(what: impl std::fmt::Display, found: T, expected: T) -> Result {
    if found == expected {
        return Ok(());
    }
    Err(format!("{what}: {found:?}, and should be {expected:?}").into())
}
