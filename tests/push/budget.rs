//! What peers can make WebSockets and event streams hold. It is on the budget, and comes back.

use std::future::pending;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};
use zerohttp::push::Broadcast;
use zerohttp::websocket::{Error, Settings, WebSocket};
use zerohttp::{RequestCtx, Server};

use crate::memory::Gauge;
use crate::support::*;
use crate::{close_frame, echo, frame, next_text, open, open_raw, opening, rest, serving};

const MIB: usize = 1 << 20;
const PEERS: usize = 16;
/// What both ends of a stalled connection, and the pipe between them, may hold off the budget.
const UNCOUNTED: usize = 448 * 1024;

/// A text in which no piece can take another's place unnoticed, and which compresses.
fn text(len: usize) -> String {
    let mut text = String::from_iter((0..len / 64 + 1).map(|number| format!("{number:64}")));
    text.truncate(len);
    text
}

/// A compressed message that inflates to `len` bytes.
fn bomb(len: usize) -> Vec<u8> {
    let mut deflated = Vec::with_capacity(len);
    let mut encoder = flate2::Compress::new(flate2::Compression::fast(), false);
    encoder.compress_vec(&vec![0; len], &mut deflated, flate2::FlushCompress::Sync).unwrap();
    frame(0xc2, &deflated[..deflated.len() - 4])
}

/// Checks that the thread holds little more than the budget counts, and that at most `limit`.
#[track_caller]
fn assert_counted(gauge: &Gauge, server: &ServerUnderTest, limit: usize) {
    let (held, counted) = (gauge.held().max(0) as usize, server.stats().memory_used as usize);
    assert!(held <= counted + PEERS * UNCOUNTED && counted <= limit, "{held} for {counted}");
}

/// Takes all of a small budget and its overdraft, for as long as the result is kept.
async fn exhaust(server: &ServerUnderTest) -> [RawClient; 2] {
    let mut hoarders = [open_raw(server).await, open_raw(server).await];
    hoarders[0].send(frame(0x02, vec![0; 200_000])).await;
    hoarders[1].send(frame(0x02, vec![0; 3 * MIB])).await;
    hoarders
}

#[test]
fn echoes_that_are_not_read_are_counted_and_come_back() {
    // With so small a window, the echo is not compressed.
    const OFFER: &str =
        "Sec-WebSocket-Extensions: permessage-deflate; server_max_window_bits=9\r\n";
    over_http1(async |setup| {
        for message in [bomb(2 * MIB), frame(0x82, vec![0; 2 * MIB])] {
            let server = serving(Settings::new().compress(true), echo).memory_budget(8 << 20);
            let (server, input) = (setup.serve(server), Arc::new(message.repeat(3)));
            let gauge = Gauge::new();
            for _ in 0..PEERS {
                let (mut client, input) = (server.send(opening(OFFER)).await, Arc::clone(&input));
                spawn_local(async move {
                    _ = client.stream.write_all(&input).await;
                    pending::<()>().await;
                });
            }
            sleep(secs(5)).await;
            assert_counted(&gauge, &server, 12 * MIB + 2);
            let mut modest = open(&server, Settings::new()).await;
            modest.send("small").await.unwrap();
            assert_eq!(timeout(secs(1), next_text(&mut modest)).await.unwrap(), "small");
            sleep(secs(400)).await;
            assert_eq!(server.stats().connections_open, 0);
            assert_counted(&gauge, &server, 0);
        }
    });
}

#[test]
fn honest_peers_take_turns_when_the_budget_is_short_and_keep_nothing() {
    over_http1(async |setup| {
        for (budget, compresses) in [(1 << 18, false), (1 << 18, true), (4 << 20, true)] {
            let settings = Settings::new().compress(compresses);
            let server = setup.serve(serving(settings.clone(), echo).memory_budget(budget));
            let (texts, gauge) = ([MIB, 65_537, 9, 700_000].map(text), Gauge::new());
            let talk = async |_| {
                let (mut sender, mut receiver) = open(&server, settings.clone()).await.split();
                let send = async {
                    for text in &texts {
                        sender.send(text).await.unwrap();
                    }
                };
                let receive = async {
                    for text in &texts {
                        assert!(receiver.recv().await.unwrap().unwrap().text() == Some(text));
                    }
                };
                tokio::join!(send, receive);
                (sender, receiver)
            };
            let start = Instant::now();
            let _idle = join_all((0..6).map(talk)).await;
            assert_eq!(start.elapsed().as_secs(), 0);
            sleep(secs(1)).await;
            assert_eq!(server.stats().memory_used, 0);
            assert!(gauge.held() < 4 << 20, "more than the thread's spares: {}", gauge.held());
        }
    });
}

#[test]
fn a_function_that_holds_one_message_gets_the_next() {
    over_http1(async |setup| {
        let server = serving(Settings::new(), async |mut socket: WebSocket| {
            let (first, second) = (socket.recv().await?, socket.recv().await?);
            Ok(socket.send((first == second).to_string()).await?)
        });
        let mut socket = open(&setup.serve(server.memory_budget(1 << 18)), Settings::new()).await;
        for _ in 0..2 {
            socket.send(vec![7; MIB]).await.unwrap();
        }
        assert_eq!(next_text(&mut socket).await, "true");
    });
}

#[test]
fn a_message_waits_for_memory_but_not_for_ever() {
    over_http1(async |setup| {
        let settings = Settings::new().compress(true);
        let server = setup.serve(serving(settings.clone(), echo).memory_budget(1 << 19));
        let hoarders = exhaust(&server).await;
        let mut refused =
            server.send(opening("Sec-WebSocket-Extensions: permessage-deflate\r\n")).await;
        refused.head().await;
        refused.send(bomb(MIB)).await;
        let start = Instant::now();
        assert_eq!(rest(&mut refused).await, close_frame(1013));
        assert_eq!((start.elapsed().as_secs(), server.stats().memory_refusals), (30, 1));

        let mut patient = open(&server, settings).await;
        patient.send(text(MIB)).await.unwrap();
        sleep(secs(10)).await;
        drop(hoarders);
        assert!(next_text(&mut patient).await == text(MIB));
    });
}

#[test]
fn a_send_that_is_dropped_is_finished_or_cut_in_the_open() {
    over_http1(async |setup| {
        for (budget, is_whole) in [(256 << 20, true), (3 << 20, true), (1 << 19, false)] {
            let server = serving(Settings::new(), async |mut socket: WebSocket| {
                socket.recv().await?;
                _ = timeout(secs(1), socket.send(text(2 * MIB))).await;
                Ok(socket.send("next").await?)
            });
            let server = setup.serve(server.memory_budget(budget));
            let _hoarders = if is_whole { None } else { Some(exhaust(&server).await) };
            let mut socket = open(&server, Settings::new()).await;
            socket.send("go").await.unwrap();
            sleep(secs(2)).await;
            assert!(server.stats().memory_used > MIB as u64);
            if is_whole {
                assert!(next_text(&mut socket).await == text(2 * MIB));
                assert_eq!(next_text(&mut socket).await, "next");
            }
            assert_eq!(socket.recv().await, Ok(None));
            assert_eq!(socket.peer_close().unwrap().0.as_u16(), if is_whole { 1000 } else { 1013 });
        }
    });
}

#[test]
fn a_client_on_a_worker_draws_on_its_servers_budget() {
    over_http1(async |setup| {
        let upstream = setup.serve(serving(Settings::new(), async |mut socket: WebSocket| {
            socket.send(vec![0; MIB]).await?;
            sleep(secs(100)).await;
            Ok(())
        }));
        let client = upstream.client().build();
        let server = setup.serve(Server::new(async move |_: &mut RequestCtx| {
            let mut socket = client.websocket("ws://a/").await.unwrap();
            let message = socket.recv().await.unwrap().unwrap();
            sleep(secs(10)).await;
            socket.send("not received").await.unwrap();
            assert_eq!(socket.send([message.bytes(); 2].concat()).await, Err(Error::Timeout));
        }));
        let mut visitor = server.send(get("/")).await;
        for (wait, least) in [(5, MIB), (10, 2 * MIB)] {
            sleep(secs(wait)).await;
            assert!(server.stats().memory_used >= least as u64);
        }
        assert_eq!((visitor.head().await.status, server.stats().memory_used), (200, 0));
    });
}

/// Serves `room` to WebSockets and to event streams, of which `/two` follows another one too.
fn serving_room(room: &Broadcast) -> Server {
    let room = room.clone();
    Server::new(async move |ctx: &mut RequestCtx| {
        let (room, other) = (room.clone(), Broadcast::new());
        if ctx.wants_websocket() {
            return ctx.websocket(async move |socket| {
                socket.subscribe(&room);
                echo(socket).await
            });
        }
        let follows_two = ctx.request.path() == "/two";
        ctx.event_stream(async move |events| match follows_two {
            true => tokio::try_join!(events.follow(&other), events.follow(&room)).map(drop),
            false => events.follow(&room).await,
        });
        Ok(())
    })
}

#[test]
fn subscribers_that_stall_in_a_large_broadcast_share_it() {
    over_http1(async |setup| {
        for request in [opening(""), get("/"), get("/two")] {
            // All in one message, and then each in a message that has left the backlog.
            for is_staggered in [false, true] {
                let room = Broadcast::with_backlog(1, 0);
                let server = setup.serve(serving_room(&room).memory_budget(16 << 20));
                let (gauge, mut stalled) = (Gauge::new(), Vec::new());
                for number in 1..=PEERS {
                    stalled.push(server.send(&request).await);
                    sleep(secs(1) / 10).await;
                    if is_staggered || number == PEERS {
                        room.send("a".repeat(MIB));
                        sleep(secs(1) / 10).await;
                    }
                }
                assert_counted(&gauge, &server, if is_staggered { 8 * MIB } else { 3 * MIB });
                drop(stalled);
                sleep(secs(40)).await;
                assert_eq!(server.stats().memory_used, 0);
            }
        }
    });
}

#[test]
fn a_subscriber_keeps_a_message_that_leaves_the_backlog_only_if_there_is_room() {
    in_each_setup(async |setup| {
        for (budget, is_kept) in [(256 << 20, true), (1 << 20, false)] {
            let room = Broadcast::with_backlog(1, 0);
            let server = setup.serve(serving_room(&room).memory_budget(budget));
            let client = server.client().build();
            let (mut call, mut head) =
                (request(zerohttp::Method::GET, "http://a/two"), Default::default());
            let mut events = client.send_streaming(&mut call, &mut head).await.unwrap();
            let mut socket = client.websocket("ws://a/").await.ok();
            for message in [&text(4 * MIB), "end"] {
                sleep(secs(1)).await;
                room.send(message);
            }
            let mut heard = Vec::new();
            while !heard.ends_with(b"end\n\n")
                && let Ok(chunk) = events.chunk().await
            {
                heard.extend_from_slice(chunk.unwrap());
            }
            let whole = format!("\ndata: {}\n\nid: ", text(4 * MIB));
            assert_eq!(String::from_utf8(heard).unwrap().contains(&whole), is_kept);
            let Some(socket) = &mut socket else { continue };
            if is_kept {
                assert!(next_text(socket).await == text(4 * MIB));
                assert_eq!(next_text(socket).await, "end");
            } else {
                assert_eq!(socket.recv().await, Ok(None));
                assert_eq!(socket.peer_close().unwrap().0.as_u16(), 1013);
            }
        }
    });
}

#[test]
fn large_events_wait_for_memory_and_arrive_whole() {
    over_http1(async |setup| {
        let data = Arc::new(text(2 * MIB));
        let expected = format!("data: {data}\n\ndata: a\n\ndata: {data}\n\n");
        let server = Server::new(async move |ctx: &mut RequestCtx| {
            let data = Arc::clone(&data);
            ctx.event_stream(async move |events| {
                tokio::try_join!(events.send(&*data), events.send("a"))?;
                Ok(events.send(&*data).await?)
            });
        });
        let (server, gauge) = (setup.serve(server.memory_budget(4 << 20)), Gauge::new());
        let mut readers = join_all((0..PEERS).map(|_| server.send(get("/")))).await;
        sleep(secs(5)).await;
        assert_counted(&gauge, &server, 7 * MIB);
        let read = async |reader: &mut RawClient| {
            // A small event need not wait behind one that waits for memory.
            let small = "data: a\n\n";
            let body = reader.answer().await.body;
            assert!(
                body.len() == expected.len()
                    && body.replace(small, "") == expected.replace(small, "")
            );
        };
        join_all(readers.iter_mut().map(read)).await;
        assert_eq!(server.stats().memory_used, 0);
    });
}
