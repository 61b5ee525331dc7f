//! Each way in which a WebSocket ends, with the code and the time.

use std::future::pending;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use zerohttp::websocket::{CloseCode, Error, Settings, WebSocket};
use zerohttp::{Result, StatusCode};

use crate::support::*;
use crate::{close_frame, echo, frame, next_text, open, open_raw, rest, serving};

#[test]
fn how_the_function_ends_decides_the_code() {
    async fn obey(mut socket: WebSocket) -> Result {
        match &*next_text(&mut socket).await {
            "fail" => Err("no database".into()),
            "refuse" => Err(zerohttp::Error::from_status(StatusCode::FORBIDDEN)),
            "panic" => panic!("on purpose"),
            "close" => Ok(socket.close(CloseCode::UNSUPPORTED_DATA, "").await?),
            _ => Ok(()),
        }
    }
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), obey));
        for (word, code) in
            [("end", 1000), ("fail", 1011), ("refuse", 1008), ("panic", 1011), ("close", 1003)]
        {
            let (mut socket, start) = (open(&server, Settings::new()).await, Instant::now());
            socket.send(word).await.unwrap();
            socket.send("unread").await.unwrap();
            assert_eq!(
                (socket.recv().await, socket.send("late").await),
                (Ok(None), Err(Error::Closed))
            );
            assert_eq!(
                (socket.peer_close().unwrap().0.as_u16(), start.elapsed().as_secs()),
                (code, 0)
            );
        }
        assert_eq!((server.stats().connections_open, server.stats().panics), (0, 1));
    });
}

#[test]
fn a_silent_peer_is_pinged_and_then_dropped_and_one_that_answers_stays() {
    over_http1(async |setup| {
        let server = setup
            .serve(serving(Settings::new().ping_interval(secs(10)).ping_timeout(secs(3)), echo));
        let (mut client, start) = (open_raw(&server).await, Instant::now());
        for _ in 0..5 {
            assert_eq!(client.stream.read_u16().await.unwrap(), 0x8900);
            client.send(frame(0x8a, "")).await;
        }
        assert_eq!(rest(&mut client).await, b"\x89\x00");
        assert_eq!(start.elapsed().as_secs(), 63);
        sleep(secs(1)).await;
        assert_eq!(server.stats().connections_open, 0);
    });
}

#[test]
fn a_function_that_does_not_receive_still_answers_pings_and_a_close_and_is_then_dropped() {
    over_http1(async |setup| {
        let held = Arc::new(());
        let weak = Arc::downgrade(&held);
        let server = setup.serve(serving(Settings::new(), async move |_socket| {
            let _held = weak.upgrade();
            pending().await
        }));
        let mut client = open_raw(&server).await;
        client.send([frame(0x89, "p"), frame(0x88, 1001_u16.to_be_bytes())].concat()).await;
        assert_eq!(rest(&mut client).await, [b"\x8a\x01p", &close_frame(1001)[..]].concat());
        for (wait, holders) in [(4, 2), (2, 1)] {
            sleep(secs(wait)).await;
            assert_eq!(Arc::strong_count(&held), holders);
        }
        assert_eq!(server.stats().connections_open, 0);
    });
}

#[test]
fn a_slow_function_does_not_make_its_peer_look_dead() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), async |socket| {
            sleep(secs(600)).await;
            echo(socket).await
        }));
        let mut socket = open(&server, Settings::new().ping_interval(secs(3600))).await;
        socket.send("waiting").await.unwrap();
        assert_eq!(next_text(&mut socket).await, "waiting");
    });
}

#[test]
fn the_function_is_told_how_its_peer_has_failed() {
    over_http1(async |setup| {
        let (told, mut heard) = tokio::sync::mpsc::unbounded_channel();
        let server =
            setup.serve(serving(Settings::new().write_timeout(secs(7)), async move |socket| {
                let (start, error) = (Instant::now(), echo(socket).await.unwrap_err());
                Ok(told
                    .send((*error.downcast_ref::<Error>().unwrap(), start.elapsed().as_secs()))?)
            }));
        drop(open_raw(&server).await);
        assert!(matches!(heard.recv().await.unwrap(), (Error::Disconnected(_), 0)));

        let _silent = open_raw(&server).await;
        assert_eq!(heard.recv().await.unwrap(), (Error::Timeout, 60));

        let mut deaf = open_raw(&server).await;
        deaf.send(frame(0x82, vec![0; 2 << 20])).await;
        assert_eq!(heard.recv().await.unwrap(), (Error::Timeout, 7));
    });
}

#[test]
fn a_shutdown_says_1001_and_waits_for_the_answer_but_not_for_long() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), echo));
        let (mut polite, mut mute) =
            (open(&server, Settings::new()).await, open_raw(&server).await);
        let start = Instant::now();
        server.shutdown();
        assert_eq!(polite.recv().await, Ok(None));
        assert_eq!(
            (polite.peer_close().unwrap().0, start.elapsed().as_secs()),
            (CloseCode::GOING_AWAY, 0)
        );
        assert_eq!((rest(&mut mute).await, start.elapsed().as_secs()), (close_frame(1001), 5));
    });
}

#[test]
fn a_half_that_outlives_its_function_fails() {
    over_http1(async |setup| {
        let (told, mut heard) = tokio::sync::mpsc::unbounded_channel();
        let server = setup.serve(serving(Settings::new(), async move |socket: WebSocket| {
            Ok(told.send(socket.split()).map_err(|_| "gone")?)
        }));
        assert_eq!(open(&server, Settings::new()).await.recv().await, Ok(None));
        let (mut sender, mut receiver) = heard.recv().await.unwrap();
        assert_eq!(
            (sender.send("late").await, receiver.recv().await),
            (Err(Error::Closed), Ok(None))
        );
    });
}

#[test]
fn a_message_on_the_budget_has_to_grow_and_pongs_do_not_keep_it() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), echo));
        let mut client = open_raw(&server).await;
        client.send(frame(0x02, vec![0; 100_000])).await;
        for (more, is_kept) in
            [(frame(0x00, [0; 4096]), true), ([frame(0x00, "a"), frame(0x8a, "")].concat(), false)]
        {
            for _ in 0..10 {
                sleep(secs(10)).await;
                _ = client.stream.write_all(&more).await;
            }
            assert_eq!(server.stats().memory_used > 0, is_kept);
        }
    });
}

#[test]
fn without_a_receiver_messages_are_dropped_and_a_close_is_still_answered() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), async |socket: WebSocket| {
            let _sender = socket.split().0;
            pending().await
        }));
        let mut client = open_raw(&server).await;
        client.send([frame(0x81, "a"), frame(0x81, "b"), frame(0x88, "")].concat()).await;
        assert_eq!(rest(&mut client).await, b"\x88\x00");
    });
}

#[test]
fn a_peer_that_stops_sending_without_a_close_still_gets_what_was_queued() {
    over_http1(async |setup| {
        let mut client = open_raw(&setup.serve(serving(Settings::new(), echo))).await;
        client.send(frame(0x81, "last")).await;
        client.stream.shutdown().await.unwrap();
        assert_eq!(rest(&mut client).await, b"\x81\x04last");
    });
}

#[test]
fn a_function_finishes_with_what_its_peer_sent_before_the_end() {
    over_http1(async |setup| {
        // The seconds for each message, their number, and whether a shutdown begins meanwhile.
        for (pause, count, stops) in [(6, 1, false), (40, 5, false), (6, 4, true)] {
            let (told, mut heard) = tokio::sync::mpsc::unbounded_channel();
            let store = async move |mut socket: WebSocket| {
                let mut stored = 0;
                while let Ok(Some(_)) = socket.recv().await {
                    sleep(secs(pause)).await;
                    stored += 1;
                }
                Ok(told.send(stored)?)
            };
            let server = setup.serve(serving(Settings::new(), store));
            let mut client = open_raw(&server).await;
            client.send([frame(0x81, "a").repeat(count), frame(0x88, "")].concat()).await;
            drop(client);
            sleep(secs(1)).await;
            if stops {
                server.shutdown();
            }
            sleep(secs(300)).await;
            assert_eq!(heard.try_recv(), Ok(count), "{pause} s each");
        }
    });
}

#[test]
fn a_function_that_never_ends_is_dropped_at_last_with_a_warning() {
    over_http1(async |setup| {
        let log = LogCapture::new(tracing::Level::WARN);
        log.watch_this_thread();
        let server = setup.serve(serving(Settings::new(), async |socket| {
            echo(socket).await?;
            pending().await
        }));
        open_raw(&server).await.send(frame(0x88, "")).await;
        for (wait, open) in [(299, 1), (2, 0)] {
            sleep(secs(wait)).await;
            assert_eq!(server.stats().connections_open, open);
        }
        assert!(log.text().contains("function_timeout"), "{}", log.text());
    });
}

#[test]
fn a_function_that_only_sends_puts_nothing_on_the_budget() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), async |mut socket: WebSocket| {
            sleep(secs(100)).await;
            let len = socket.recv().await?.unwrap().bytes().len();
            Ok(socket.send(len.to_string()).await?)
        }));
        let mut socket = open(&server, Settings::new().write_timeout(secs(200))).await;
        let look = async {
            sleep(secs(1)).await;
            server.stats().memory_used
        };
        assert_eq!(tokio::join!(socket.send(vec![0; 1 << 20]), look), (Ok(()), 0));
        assert_eq!(next_text(&mut socket).await, "1048576");
    });
}

#[test]
fn a_large_message_that_is_never_received_gives_its_memory_back() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), async |mut socket: WebSocket| {
            socket.recv().await?;
            pending().await
        }));
        let mut client = open_raw(&server).await;
        client.send([frame(0x81, "a"), frame(0x82, vec![0; 1 << 20])].concat()).await;
        for (wait, is_held) in [(290, true), (45, false)] {
            sleep(secs(wait)).await;
            assert_eq!(server.stats().memory_used > 0, is_held);
        }
        assert!(rest(&mut client).await.ends_with(&close_frame(1013)));
    });
}
