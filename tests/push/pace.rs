//! Peers that are slow but steady, with the default timeouts.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, split};
use tokio::time::{Instant, sleep};
use zerohttp::websocket::{CloseCode, Error, Settings, WebSocket};
use zerohttp::{Client, RequestCtx, Server};

use crate::support::*;
use crate::{close_frame, echo, frame, next_text, open_raw, serving};

const LARGE: usize = 2 << 20;
/// What the kernels between two peers may hold: little on a slow link, and all for a slow reader.
const BUFFERS: [usize; 2] = [16 << 10, 4 << 20];

/// Passes bytes on at 20 KB/s.
async fn trickle(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let mut bytes = [0; 20_000];
    while let Ok(len @ 1..) = from.read(&mut bytes).await {
        sleep(Duration::from_micros(50 * len as u64)).await;
        _ = to.write_all(&bytes[..len]).await;
    }
    _ = to.shutdown().await;
}

/// A slow way to `far`, which holds `buffer` bytes in each direction.
fn slow_link(far: impl Io, buffer: usize) -> DuplexStream {
    let (near, middle) = tokio::io::duplex(buffer);
    let (mut queue_in, queue_out) = tokio::io::duplex(buffer);
    let ((mut from_far, to_far), (from_near, to_near)) = (split(far), split(middle));
    tokio::spawn(async move { tokio::io::copy(&mut from_far, &mut queue_in).await });
    tokio::spawn(trickle(queue_out, to_near));
    tokio::spawn(trickle(from_near, to_far));
    near
}

async fn open_slowly(server: &ServerUnderTest, buffer: usize) -> WebSocket {
    let link = std::sync::Mutex::new(Some(slow_link(server.dial(), buffer)));
    let dial = move |_| std::future::ready(Ok(link.lock().unwrap().take().unwrap()));
    Client::builder().dialer(dial).build().websocket("ws://a/").await.unwrap()
}

#[test]
fn a_large_message_goes_there_and_back_and_the_socket_lives_on() {
    over_http1(async |setup| {
        for buffer in BUFFERS {
            let server = setup.serve(serving(Settings::new(), echo));
            let mut socket = open_slowly(&server, buffer).await;
            for text in ["a".repeat(LARGE), "still there".into()] {
                socket.send(&text).await.unwrap();
                assert!(next_text(&mut socket).await == text);
            }
            assert_eq!(socket.close(CloseCode::NORMAL, "").await, Ok(()));
        }
    });
}

#[test]
fn a_ping_waits_behind_an_upload_to_a_server_that_says_nothing() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), async |mut socket: WebSocket| {
            let len = socket.recv().await?.unwrap().bytes().len();
            Ok(socket.send(len.to_string()).await?)
        }));
        for buffer in BUFFERS {
            let mut socket = open_slowly(&server, buffer).await;
            socket.send(vec![0; LARGE]).await.unwrap();
            assert_eq!(next_text(&mut socket).await, LARGE.to_string());
        }
    });
}

#[test]
fn a_close_is_answered_behind_a_long_tail_of_either_side() {
    async fn talk(mut socket: WebSocket, sends: bool, closes: bool) -> Result<(), Error> {
        if sends {
            socket.send(vec![0; LARGE]).await?;
        }
        if closes {
            sleep(secs(1)).await;
            socket.close(CloseCode::NORMAL, "").await?;
        }
        while socket.recv().await?.is_some() {}
        assert_eq!(socket.peer_close().unwrap().0, CloseCode::NORMAL);
        Ok(())
    }
    over_http1(async |setup| {
        for buffer in BUFFERS {
            for (sends, closes) in [(true, true), (true, false), (false, true), (false, false)] {
                let (told, mut heard) = tokio::sync::mpsc::unbounded_channel();
                let server = setup.serve(serving(Settings::new(), async move |socket| {
                    Ok(told.send(talk(socket, sends, closes).await)?)
                }));
                let client = talk(open_slowly(&server, buffer).await, !sends, !closes).await;
                let ends = (heard.recv().await.unwrap(), client);
                assert_eq!(
                    ends,
                    (Ok(()), Ok(())),
                    "{buffer}, server sends {sends}, closes {closes}"
                );
            }
        }
    });
}

/// Many libraries take nothing but a pong for a sign of life.
#[test]
fn a_ping_is_answered_in_the_middle_of_a_large_message() {
    use futures_util::{SinkExt, StreamExt};
    use tokio_tungstenite::tungstenite::Message;

    async fn ping(mut peer: tokio_tungstenite::WebSocketStream<DuplexStream>) {
        sleep(secs(1)).await;
        let start = Instant::now();
        peer.send(Message::Ping("p".into())).await.unwrap();
        assert_eq!(peer.next().await.unwrap().unwrap(), Message::Pong("p".into()));
        assert!(start.elapsed() < secs(20));
        while peer.next().await.unwrap().unwrap().len() != LARGE {}
        _ = peer.close(None).await;
    }
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), async |mut socket: WebSocket| {
            Ok(socket.send(vec![0; LARGE]).await?)
        }));
        if server.write_capacity() < 100_000 {
            let link = slow_link(server.dial(), BUFFERS[0]);
            ping(tokio_tungstenite::client_async("ws://a/", link).await.unwrap().0).await;
        }
        let (client, _) = in_memory(async |peer| {
            let link = slow_link(peer.stream, BUFFERS[0]);
            ping(tokio_tungstenite::accept_async(link).await.unwrap()).await;
            Some(())
        });
        let mut socket = client.build().websocket("ws://a/").await.unwrap();
        socket.send(vec![0; LARGE]).await.unwrap();
        assert_eq!(socket.recv().await, Ok(None));
    });
}

#[test]
fn patience_has_an_end() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), async |mut socket: WebSocket| {
            if next_text(&mut socket).await == "talk" {
                socket.send(vec![0; LARGE]).await?;
                socket.recv().await?;
            }
            Ok(())
        }));
        // It reads all, and answers no ping.
        let (mut mute, start) = (open_raw(&server).await, Instant::now());
        mute.send(frame(0x81, "talk")).await;
        crate::rest(&mut mute).await;
        assert!((60..=390).contains(&start.elapsed().as_secs()));

        // It goes on sending, and answers no close.
        for (len, most) in [(8192, 310), (1, 10)] {
            let (mut chatty, start) = (open_raw(&server).await, Instant::now());
            while chatty.stream.write_all(&frame(0x81, "a".repeat(len))).await.is_ok() {
                sleep(secs(1)).await;
            }
            assert!(start.elapsed() <= secs(most));
            assert_eq!(crate::rest(&mut chatty).await, close_frame(1000));
        }
    });
}

#[test]
fn an_event_stream_is_read_slowly_and_is_quiet_for_hours() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(async |ctx: &mut RequestCtx| {
            ctx.event_stream(async |events| {
                events.send("a".repeat(LARGE)).await?;
                sleep(secs(7200)).await;
                Ok(events.send("end").await?)
            });
        }));
        let (mut client, mut heard) = (server.send(get("/")).await, Vec::new());
        let mut bytes = [0; 20_000];
        while !heard.ends_with(b"\r\n0\r\n\r\n") {
            let len = client.stream.read(&mut bytes).await.unwrap();
            assert!(len > 0);
            heard.extend_from_slice(&bytes[..len]);
            sleep(Duration::from_micros(50 * len as u64)).await;
        }
        assert!(heard.len() > LARGE && String::from_utf8(heard).unwrap().contains("data: end\n\n"));
    });
}
