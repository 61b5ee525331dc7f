use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::io::AsyncReadExt;
use tokio::time::{interval, sleep, timeout};
use tokio_tungstenite::tungstenite::Message;
use zerohttp::websocket::{CloseCode, Settings, WebSocket};

use crate::support::*;
use crate::{close_frame, echo, frame, next_text, open, open_raw, opening, rest, serving};

const LENGTHS: [usize; 8] = [0, 1, 125, 126, 16_384, 65_535, 65_536, 1 << 20];

#[test]
fn tungstenite_gets_back_what_it_sends() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), echo));
        let (mut socket, _) =
            tokio_tungstenite::client_async("ws://a/", server.dial()).await.unwrap();
        for len in LENGTHS {
            for message in [Message::text("é".repeat(len)), Message::binary(vec![0xff; len])] {
                socket.send(message.clone()).await.unwrap();
                assert!(socket.next().await.unwrap().unwrap() == message, "{len}");
            }
        }
        socket.close(None).await.unwrap();
        assert!(socket.next().await.unwrap().unwrap().is_close() && socket.next().await.is_none());
        assert_eq!((server.stats().connections_open, server.stats().contexts_busy), (0, 0));
    });
}

#[test]
fn our_client_does_too_and_compression_saves_bytes() {
    over_http1(async |setup| {
        for compresses in [false, true] {
            let settings = Settings::new().compress(compresses);
            let server = setup.serve(serving(settings.clone(), echo));
            let mut socket = open(&server, settings).await;
            for text in LENGTHS.map(|len| "a".repeat(len)) {
                socket.send(&text).await.unwrap();
                assert!(next_text(&mut socket).await == text);
            }
            socket.close(CloseCode::new(4000).unwrap(), &"é".repeat(99)).await.unwrap();
            assert_eq!(socket.peer_close().unwrap().0.as_u16(), 4000);
            let stats = server.stats();
            assert_eq!(
                [stats.bytes_read, stats.bytes_written].map(|it| it < 20_000),
                [compresses; 2]
            );
        }
    });
}

#[test]
fn bad_input_gets_its_code_behind_the_echoes_before_it() {
    // 1,000 times `a`.
    const BOMB: &[u8] = b"\x4a\x4c\x1c\x05\xa3\x60\x14\x0c\x77\0\0";
    over_http1(async |setup| {
        let server =
            setup.serve(serving(Settings::new().compress(true).max_message_size(999), echo));
        let cases = [
            (frame(0x83, ""), 1002),
            (b"\x81\x00".to_vec(), 1002),
            (frame(0x81, b"\xff"), 1007),
            ([frame(0x01, b"\xc3"), frame(0x00, b"a")].concat(), 1007),
            ([frame(0x01, b"\xc3"), frame(0x80, b"")].concat(), 1007),
            (frame(0xc2, b"\xff\xff"), 1007),
            (frame(0x82, [0; 1000])[..14].to_vec(), 1009),
            ([frame(0x02, [0; 999]), frame(0x80, "a")].concat(), 1009),
            (frame(0xc2, BOMB), 1009),
        ];
        for (bad, code) in cases {
            let mut client =
                server.send(opening("Sec-WebSocket-Extensions: permessage-deflate\r\n")).await;
            client.head().await;
            client
                .send([frame(0x01, b"\xc3"), frame(0x89, "p"), frame(0x80, b"\xa9"), bad].concat())
                .await;
            assert_eq!(
                rest(&mut client).await,
                [b"\x8a\x01p\x81\x02\xc3\xa9", &close_frame(code)[..]].concat()
            );
        }
    });
}

#[test]
fn bad_text_deep_in_a_long_frame_fails_before_the_frame_ends() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), echo));
        let mut text = "я".repeat(500_000).into_bytes();
        // The first leaves a spare buffer, into which the second is read in place.
        let mut socket = open(&server, Settings::new()).await;
        socket.send(str::from_utf8(&text).unwrap()).await.unwrap();
        assert!(socket.recv().await.unwrap().unwrap().bytes() == text);

        text[600_001] = b'a';
        let mut client = open_raw(&server).await;
        client.send(&frame(0x81, &text)[..600_100]).await;
        assert_eq!(rest(&mut client).await, close_frame(1007));
    });
}

#[test]
fn a_length_that_is_declared_but_not_sent_takes_no_spare_buffer() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), echo));
        let message = vec![0; 1 << 20];
        let mut socket = open(&server, Settings::new()).await;
        socket.send(&message).await.unwrap();
        assert!(socket.recv().await.unwrap().unwrap().bytes() == message);

        let mut client = open_raw(&server).await;
        client.send(&frame(0x82, &message)[..10_000]).await;
        sleep(secs(1) / 10).await;
        assert_eq!(server.stats().memory_used, 0);
    });
}

#[test]
fn large_messages_under_way_draw_on_the_memory_budget() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), echo).memory_budget(4 << 20));
        let (mut held, start) = (Vec::new(), frame(0x02, vec![0; 600_000]));
        for _ in 0..8 {
            held.push(open_raw(&server).await);
            held.last_mut().unwrap().send(&start).await;
        }
        sleep(secs(1)).await;
        assert!((600_000..=5 << 20).contains(&server.stats().memory_used));
        drop(held);
        sleep(secs(1)).await;
        assert_eq!(server.stats().memory_used, 0);
    });
}

#[test]
fn a_flood_of_pings_that_is_not_read_fills_nothing() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), echo));
        let mut client = open_raw(&server).await;
        client.send([frame(0x89, [1; 125]).repeat(20_000), frame(0x89, "last")].concat()).await;
        let mut pongs = Vec::new();
        while !pongs.ends_with(b"\x8a\x04last") {
            assert!(client.stream.read_buf(&mut pongs).await.unwrap() > 0);
        }
        assert!(pongs.len() < server.write_capacity() + 200_000, "{}", pongs.len());
    });
}

#[test]
fn a_receive_that_is_dropped_in_mid_message_loses_nothing() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), async |socket: WebSocket| {
            let ((mut sender, mut receiver), mut ticks) =
                (socket.split(), interval(Duration::from_millis(1)));
            loop {
                tokio::select! {
                    message = receiver.recv() => return Ok(sender.send(message?.unwrap()).await?),
                    _ = ticks.tick() => {}
                }
            }
        }));
        let mut client = open_raw(&server).await;
        for byte in [frame(0x01, "ab"), frame(0x80, "c")].concat() {
            client.send([byte]).await;
            sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(rest(&mut client).await, [b"\x81\x03abc", &close_frame(1000)[..]].concat());
    });
}

#[test]
fn a_send_that_is_dropped_leaves_a_whole_message_or_none() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), async |socket| {
            sleep(secs(10)).await;
            echo(socket).await
        }));
        let (mut socket, mut sent) = (open(&server, Settings::new()).await, 0);
        while timeout(secs(1), socket.send(vec![7; 100_000])).await.is_ok() {
            sent += 1;
        }
        timeout(secs(1), socket.send("never queued")).await.ok();
        for _ in 0..=sent {
            assert!(socket.recv().await.unwrap().unwrap().bytes() == [7; 100_000]);
        }
    });
}

/// Each side sends far more than the sockets hold, before it has received anything.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn halves_work_on_other_threads() {
    async fn both_ways(socket: WebSocket, runtime: tokio::runtime::Handle) {
        let (mut sender, mut receiver) = socket.split();
        let sending = runtime.spawn(async move {
            for number in 0..200_u8 {
                sender.send(vec![number; 50_000]).await.unwrap();
            }
        });
        let receiving = runtime.spawn(async move {
            for number in 0..200_u8 {
                assert!(receiver.recv().await.unwrap().unwrap().bytes() == [number; 50_000]);
            }
        });
        tokio::try_join!(sending, receiving).unwrap();
    }
    let (runtime, (told, mut heard)) =
        (tokio::runtime::Handle::current(), tokio::sync::mpsc::channel(1));
    let theirs = runtime.clone();
    let server = start(serving(Settings::new(), async move |socket| {
        both_ways(socket, theirs.clone()).await;
        Ok(told.send(()).await?)
    }));
    let socket = zerohttp::Client::new().websocket(format!("ws://{}", server.local_addr())).await;
    let done = async { tokio::join!(both_ways(socket.unwrap(), runtime), heard.recv()) };
    timeout(PATIENCE, done).await.unwrap();
}

#[test]
fn a_function_that_never_waits_lets_others_run() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), async |mut socket: WebSocket| {
            loop {
                socket.send("again").await?;
            }
        }));
        let (mut first, mut second) =
            (open(&server, Settings::new()).await, open(&server, Settings::new()).await);
        for _ in 0..1000 {
            assert_eq!([next_text(&mut first).await, next_text(&mut second).await], ["again"; 2]);
        }
    });
}

#[test]
fn sockets_that_are_served_in_one_batch_each_get_their_own() {
    over_http1(async |setup| {
        let (server, mut sockets) = (setup.serve(serving(Settings::new(), echo)), Vec::new());
        for _ in 0..40 {
            sockets.push(open(&server, Settings::new()).await);
        }
        for len in [1, 10_000, 40_000] {
            for (index, socket) in sockets.iter_mut().enumerate() {
                socket.send(vec![index as u8; len]).await.unwrap();
            }
            sockets.pop();
            for (index, socket) in sockets.iter_mut().enumerate() {
                assert!(socket.recv().await.unwrap().unwrap().bytes() == vec![index as u8; len]);
            }
        }
        sleep(secs(1)).await;
        assert_eq!(server.stats().connections_open, 37);
    });
}
