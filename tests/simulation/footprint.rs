//! What the client's connections hold while no bytes move.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::sleep;
use zerohttp::Client;

use crate::memory::Gauge;

const CALLS: isize = 200;
const SECOND: Duration = Duration::from_secs(1);

/// A connection that answers its first request after two seconds, and stays open.
async fn slow_server() -> std::io::Result<tokio::io::DuplexStream> {
    let (ours, mut theirs) = tokio::io::duplex(256);
    tokio::spawn(async move {
        _ = theirs.read(&mut [0; 256]).await;
        sleep(2 * SECOND).await;
        _ = theirs.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi").await;
        _ = theirs.read_u8().await;
    });
    Ok(ours)
}

#[tokio::test(start_paused = true)]
async fn a_waiting_or_idle_connection_holds_no_buffer() {
    let (client, mut calls) = (Client::builder().dialer(|_| slow_server()).build(), JoinSet::new());
    let gauge = Gauge::new();
    for _ in 0..CALLS {
        let client = client.clone();
        calls
            .spawn(async move { assert_eq!(client.get("http://a/").await.unwrap().body(), b"hi") });
    }
    // Tasks, messages and pipes count too, but come to far less than a buffer's 16 KiB.
    sleep(SECOND).await;
    assert_eq!(client.stats().pending(), CALLS as u64);
    assert!(gauge.held() / CALLS < 8 * 1024, "waiting: {}", gauge.held() / CALLS);

    calls.join_all().await;
    assert_eq!(client.stats().connections_idle, CALLS as u64);
    assert!(gauge.held() / CALLS < 4 * 1024, "idle: {}", gauge.held() / CALLS);
}
