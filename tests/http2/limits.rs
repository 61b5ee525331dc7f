//! Past each limit: the right code, promptly, and no harm to the streams beside it.

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};
use zerohttp::Http2Settings;

use crate::server::{acting, connect};
use crate::support::frames::*;
use crate::support::*;

const INITIAL_WINDOW_SIZE: u16 = 4;

/// Fills a new stream's window.
fn window_of_data(id: u32) -> Vec<u8> {
    [0; 65_535].chunks(16_384).flat_map(|data| frame(DATA, 0, id, data)).collect()
}

#[test]
fn each_flood_ends_its_connection_at_once_and_names_the_limit() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        for (name, flood, limit) in floods("/read") {
            let (start, client) = (Instant::now(), connect(&server).await);
            let last_words = client.last_words(&flood).await;
            // Replies to a flood that is read in one piece pass their own limit at the same frame.
            let is_named = last_words.contains(limit) || last_words.contains("max_queued_replies");
            assert!(last_words.starts_with("goaway 11 ") && is_named, "{name}: {last_words}");
            assert_eq!(start.elapsed(), secs(0), "{name}");
        }
        sleep(secs(10)).await;
        assert_eq!((server.stats().connections_open, server.stats().contexts_busy), (0, 0));
    });
}

#[test]
fn the_limits_can_be_set() {
    let settings = Http2Settings::new();
    let pings = frame(PING, 0, 0, [0; 8]).repeat(4);
    let cancelled = [1, 3, 5].map(|id| [open(id, "GET /"), cancel(id)].concat()).concat();
    let continued = [frame(HEADERS, 0, 1, ""), frame(CONTINUATION, 0, 1, "").repeat(6)].concat();
    let cases = [
        (settings.max_control_frames(3), &pings, "max_control_frames"),
        (settings.max_queued_replies(3), &pings, "max_queued_replies"),
        (settings.max_resets(2), &cancelled, "max_resets"),
        (settings.max_continuation_frames(0), &continued, "max_continuation_frames"),
    ];
    over_http2(async |setup| {
        for (settings, sent, limit) in cases {
            let server = setup.serve_as_is(acting().http2(settings));
            assert!(connect(&server).await.last_words(sent).await.contains(limit), "{limit}");
            assert!(!connect(&setup.serve(acting())).await.last_words(sent).await.contains(limit));
        }
    });
}

#[test]
fn a_client_that_works_or_waits_earns_more_resets_and_pings() {
    over_http2(async |setup| {
        let settings = Http2Settings::new().max_resets(2).max_control_frames(2);
        let server = setup.serve_as_is(acting().http2(settings));
        let (mut client, ping) = (connect(&server).await, frame(PING, 0, 0, [0; 8]));
        for id in (1..100).step_by(4) {
            client
                .send(
                    [open(id, "GET /"), open(id + 2, "GET /left"), cancel(id + 2), ping.clone()]
                        .concat(),
                )
                .await;
            client.expect(&[&format!("{id}: 200."), "pong"]).await;
        }
        let mut client = connect(&server).await;
        client.send(open(1, "GET /left")).await;
        for _ in 0..30 {
            sleep(secs(6)).await;
            client.send(&ping).await;
            client.expect(&["pong"]).await;
        }
    });
}

#[test]
fn a_cancelled_stream_frees_its_place_while_the_worker_has_room_for_its_handler() {
    over_http2(async |setup| {
        let settings = Http2Settings::new().max_concurrent_streams(1).max_abandoned_requests(2);
        let server = setup.serve_as_is(acting().http2(settings));
        let mut client = connect(&server).await;
        let slow = |id| [open(id, "GET /sleep?n=5"), cancel(id)].concat();
        for id in [1, 11] {
            client.send([slow(id), slow(id + 2), open(id + 4, "GET /")].concat()).await;
            client.expect(&[&format!("{}: 200.", id + 4)]).await;
            client.send([slow(id + 6), open(id + 8, "GET /")].concat()).await;
            client.expect(&[&format!("{}: reset 7", id + 8)]).await;
            sleep(secs(6)).await;
        }
    });
}

#[test]
fn the_handlers_of_connections_that_have_gone_are_bounded() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let ids = (1..256).step_by(2);
        // It breaks a rule, it cancels them all and closes, or it just closes.
        for ending in [credit(0, 0), ids.clone().flat_map(cancel).collect(), Vec::new()] {
            for _ in 0..20 {
                let mut client = connect(&server).await;
                client
                    .send(Vec::from_iter(ids.clone().flat_map(|id| open(id, "GET /sleep?n=10"))))
                    .await;
                sleep(secs(1) / 10).await;
                client.send(&ending).await;
                _ = client.stream.shutdown().await;
                let closed = async { while client.raw().await.is_some() {} };
                _ = tokio::time::timeout(secs(1) / 10, closed).await;
            }
            assert_eq!(server.stats().contexts_busy, 1024);
            sleep(secs(11)).await;
            assert_eq!((server.stats().contexts_busy, server.stats().memory_used), (0, 0));
        }
    });
}

#[test]
fn at_the_limit_on_resets_the_other_streams_finish() {
    over_http2(async |setup| {
        let server = setup.serve_as_is(acting().http2(Http2Settings::new().max_resets(2)));
        let mut client = connect(&server).await;
        let cancelled = [3, 5, 7].map(|id| [open(id, "GET /left"), cancel(id)].concat());
        client.send([open(1, "GET /sleep?n=5"), cancelled.concat()].concat()).await;
        let goodbye = "goaway 0 after 7 too many streams were reset; see `max_resets`";
        client.expect(&[goodbye, "1: 200.", "closed"]).await;
    });
}

#[test]
fn a_small_block_cannot_decode_to_a_large_head() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let mut client = connect(&server).await;
        let mut remembered = block(&format!("a={}", "b".repeat(4000)));
        remembered[0] = 0x40;
        let bomb = [block(&request_fields("GET /")), remembered, vec![0x80 + 62; 12_000]].concat();
        client.send(frame(HEADERS, END_HEADERS | END_STREAM, 1, bomb)).await;
        assert!(client.next().await.starts_with("1: 431"));
    });
}

#[test]
fn a_window_that_stays_shut_ends_its_stream_at_the_write_timeout() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let (start, mut client) = (Instant::now(), connect(&server).await);
        client.send(setting(INITIAL_WINDOW_SIZE, 0)).await;
        for (id, len) in [(1, 5), (3, 1_000_000), (5, 3)] {
            client.send(open(id, &format!("GET /bytes?n={len}"))).await;
        }
        client.expect(&["1: 200", "3: 200", "5: 200"]).await;
        // A byte of credit is no progress.
        for (frame, wait) in [(r#"5: "x""#, 10), (r#"5: "x""#, 15)] {
            sleep(secs(wait)).await;
            client.send(credit(5, 1)).await;
            client.expect(&[frame]).await;
        }
        let mut resets = [client.next().await, client.next().await, client.next().await];
        resets.sort();
        assert_eq!(resets, ["1: reset 8", "3: reset 8", "5: reset 8"]);
        assert_eq!(start.elapsed(), secs(30));
    });
}

#[test]
fn a_byte_of_credit_does_not_keep_every_stream_alive() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let mut client = connect(&server).await;
        client.send(setting(INITIAL_WINDOW_SIZE, 1 << 30)).await;
        client.send([1, 3, 5].map(|id| open(id, "GET /bytes?n=1000000")).concat()).await;
        for _ in 0..4 {
            _ = tokio::time::timeout(secs(20), async { while client.raw().await.is_some() {} })
                .await;
            client.send(credit(0, 1)).await;
        }
        assert_eq!(server.stats().contexts_busy, 0);
    });
}

#[test]
fn large_heads_draw_on_the_budget_and_are_refused_without_it() {
    over_http2(async |setup| {
        let server = setup.serve(acting().memory_budget(8 << 20));
        let mut client = connect(&server).await;
        let mut remembered = block(&format!("a={}", "b".repeat(4000)));
        remembered[0] = 0x40;
        for id in (1..200).step_by(2) {
            let first = if id == 1 { &remembered[..] } else { &[] };
            let head = [&block(&request_fields("GET /left")), first, &[0x80 + 62; 7]].concat();
            client.send(frame(HEADERS, END_HEADERS | END_STREAM, id, head)).await;
        }
        client.expect(&["153: reset 7"]).await;
        assert_eq!((server.stats().contexts_busy, server.stats().memory_used), (76, 3 << 20));
        drop(client);
        sleep(secs(1)).await;
        assert_eq!(server.stats().memory_used, 0);
    });
}

#[test]
fn credit_that_has_outlived_its_room_in_the_budget_holds_no_memory() {
    over_http2(async |setup| {
        let server = setup.serve(acting().memory_budget(8 << 20));
        let mut client = connect(&server).await;
        // Readers that keep up have their windows grown, and the connection's with them.
        client.send(open(1, "PUT /read")).await;
        for _ in 0..4 {
            sleep(secs(1) / 10).await;
            client.send(window_of_data(1)).await;
        }
        sleep(secs(1) / 10).await;
        client.send(cancel(1)).await;

        let other = server.client().build_host("a").unwrap();
        let hold = (0..40).map(|_| other.put("/sleep?n=9").body(vec![0; 1 << 20]).into_future());
        tokio::join!(futures_util::future::join_all(hold), async {
            sleep(secs(1)).await;
            for id in (3..12).step_by(2) {
                client.send([open(id, "PUT /sleep?n=5"), window_of_data(id)].concat()).await;
            }
            let start = Instant::now();
            let frame = client.next().await;
            assert!(frame.ends_with("reset 11"), "{frame}");
            assert_eq!(start.elapsed(), secs(0), "they were held until their handlers woke");
        });
    });
}

#[test]
fn a_client_that_does_not_read_stops_being_read_and_is_closed() {
    over_http2(async |setup| {
        let server = setup.serve(acting().name(&"n".repeat(2000)));
        let (start, mut client) = (Instant::now(), connect(&server).await);
        let requests: Vec<_> = (0..50_000).flat_map(|n| open(2 * n + 1, "GET /")).collect();
        assert!(client.stream.write_all(&requests).await.is_err());
        assert_eq!(start.elapsed(), secs(30));
        let bound = (server.write_capacity() as u64 + 600_000) / 1500;
        assert!(server.stats().requests < bound, "{:?}", server.stats());
    });
}

#[test]
fn a_window_that_can_never_open_is_not_waited_for() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let (start, mut client) = (Instant::now(), connect(&server).await);
        client.send([setting(INITIAL_WINDOW_SIZE, 5), open(1, "GET /bytes?n=9")].concat()).await;
        client.stream.shutdown().await.unwrap();
        while client.raw().await.is_some() {}
        assert_eq!(start.elapsed(), secs(0));
    });
}

#[test]
fn streams_with_data_take_turns() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let mut client = connect(&server).await;
        let requests = [1, 3].map(|id| open(id, "GET /bytes?n=1000000")).concat();
        client
            .send([setting(INITIAL_WINDOW_SIZE, 1 << 30), credit(0, 1 << 30), requests].concat())
            .await;
        let mut received = [0, 0];
        while received[0] < 1_000_000 {
            if let (DATA, _, id, data) = client.raw().await.unwrap() {
                received[id as usize / 2] += data.len();
            }
        }
        assert!(received[1] > 500_000, "{received:?}");
    });
}

#[test]
fn unread_streams_draw_on_the_budget_and_stall_no_neighbour() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let client = server.client().build_host("a").unwrap();
        let put = |path| client.put(path).body(vec![0; 1 << 20]).into_future();
        let unread = futures_util::future::join_all((0..100).map(|_| put("/sleep?n=9")));
        let neighbour = async {
            sleep(secs(1)).await;
            let start = Instant::now();
            assert_eq!((&*text(put("/read").await), start.elapsed()), ("1048576", secs(0)));
            assert!(
                (7 << 20..10 << 20).contains(&server.stats().memory_used),
                "{:?}",
                server.stats()
            );
        };
        assert!(tokio::join!(unread, neighbour).0.iter().all(Result::is_ok));
        sleep(secs(1)).await;
        assert_eq!((server.stats().memory_used, server.stats().connections_accepted), (0, 1));
    });
}

#[test]
fn without_room_in_the_budget_a_connection_gets_no_more_credit() {
    over_http2(async |setup| {
        let server = setup.serve(acting().memory_budget(1 << 20));
        let mut client = connect(&server).await;
        let mut last_words = String::new();
        for id in (1..40).step_by(2) {
            sleep(secs(1)).await;
            client.send([open(id, "PUT /left"), window_of_data(id)].concat()).await;
            assert!(server.stats().memory_used <= 1 << 18);
        }
        while !last_words.starts_with("goaway") {
            last_words = client.next().await;
        }
        assert!(last_words.starts_with("goaway 3 after 1"), "{last_words}");
    });
}

#[test]
fn a_stream_that_overruns_its_window_is_reset() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let mut client = connect(&server).await;
        client.send([open(1, "PUT /left"), window_of_data(1)].concat()).await;
        sleep(secs(1)).await;
        client.send([frame(DATA, 0, 1, "x"), open(3, "GET /")].concat()).await;
        client.expect(&["1: reset 3", "3: 200."]).await;
    });
}

#[test]
fn uploads_that_wait_for_memory_never_stall_those_that_have_it() {
    over_http2(async |setup| {
        // In the second, the windows of those that wait are more than the budget can cover.
        for (budget, is_enough) in [(64 << 20, true), (8 << 20, false)] {
            let server = setup.serve(acting().memory_budget(budget));
            let client = server.client().build_host("a").unwrap();
            let body = bytes::Bytes::from(vec![0; 1 << 20]);
            let upload = |_| {
                client.post("/read").edit(|it| _ = it.set_body_shared(body.clone())).into_future()
            };
            let (start, results) =
                (Instant::now(), futures_util::future::join_all((0..150).map(upload)).await);
            let (whole, shed): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
            assert_eq!((start.elapsed(), shed.is_empty()), (secs(0), is_enough), "{shed:?}");
            assert!(whole.len() > 10 && whole.into_iter().all(|it| text(it) == "1048576"));
            assert!(
                shed.into_iter()
                    .all(|it| it.unwrap_err().to_string().contains("ENHANCE_YOUR_CALM"))
            );
        }
    });
}
