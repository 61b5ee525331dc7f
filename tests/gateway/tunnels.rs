//! Tunnels whose sides are slow, or rightly quiet.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;
use zerohttp::Server;

use crate::proxy_to;
use crate::support::*;

const OFFER: &str = "GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: chat\r\n\r\n";
const SWITCH: &str = "HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: chat\r\n\r\n";

/// As a command in a container does, whose input has ended.
#[test]
fn a_side_may_think_for_long_once_the_other_has_finished() {
    over_http1(async |setup| {
        let (client, _) = in_memory(async |mut peer| {
            peer.head().await?;
            peer.send(SWITCH).await?;
            peer.stream.read_to_end(&mut Vec::new()).await.ok()?;
            sleep(secs(600)).await;
            peer.send("done").await
        });
        let mut visitor = setup.serve(Server::new(proxy_to(client))).send(OFFER).await;
        visitor.head().await;
        visitor.stream.shutdown().await.unwrap();
        assert_eq!(visitor.rest().await, "done");
    });
}

#[test]
fn a_slow_visitor_that_talks_gets_the_last_words_of_an_upstream_that_has_left() {
    const LEN: usize = 2 << 20;
    over_http1(async |setup| {
        let (client, _) = in_memory(async |mut peer| {
            peer.head().await?;
            peer.send(SWITCH.to_owned() + &"a".repeat(LEN)).await
        });
        let mut visitor = setup.serve(Server::new(proxy_to(client))).send(OFFER).await;
        visitor.head().await;
        for _ in 0..LEN / 16_384 {
            visitor.take(16_384).await;
            _ = visitor.stream.write_all(b"pong").await;
            sleep(secs(1)).await;
        }
        assert_eq!(visitor.rest().await, "");
    });
}

/// Linux calls a socket writable only once a third of its buffer is free.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn what_the_kernel_delivers_to_a_slow_reader_is_progress() {
    const LEN: usize = 8 << 20;
    let (client, _) = in_memory(async |mut peer| {
        peer.head().await?;
        peer.send(SWITCH.to_owned() + &"a".repeat(LEN)).await
    });
    let gateway = start_workers(1, Server::new(proxy_to(client).stall_timeout(secs(3))));
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(16_384).unwrap();
    let mut visitor = RawClient::new(socket.connect(gateway.local_addr()).await.unwrap());
    visitor.send(OFFER).await;
    visitor.head().await;
    for _ in 0..45 {
        visitor.take(16_384).await;
        sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(visitor.rest().await.len(), LEN - 45 * 16_384);
}
