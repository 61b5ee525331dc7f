use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, timeout};
use zerohttp::push::{Broadcast, Event};
use zerohttp::{Method, RequestCtx, Server};

use crate::support::*;

#[test]
fn events_have_their_fields_and_a_quiet_stream_gets_comments() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(async |ctx: &mut RequestCtx| {
            ctx.event_stream(async |events| {
                events.set_keep_alive(secs(4));
                events.send(Event::new("a\nb").id("8").name("n")).await?;
                sleep(secs(9)).await;
                Ok(events.send(events.last_event_id().unwrap_or("none")).await?)
            });
        }));
        let response = server.call("GET /", &[("Last-Event-ID", "7")]).await;
        assert_eq!(
            brief(&response),
            (200, "event: n\nid: 8\ndata: a\ndata: b\n\n:\n\n:\n\ndata: 7\n\n")
        );
        let fields = ["content-type", "cache-control", "x-accel-buffering"];
        let fields = fields.map(|name| response.header(name).unwrap());
        assert_eq!(fields, ["text/event-stream", "no-store", "no"]);
    });
}

#[test]
fn a_subscription_ends_at_a_shutdown_and_a_head_request_starts_none() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(async |ctx: &mut RequestCtx| {
            ctx.event_stream(async |events| events.follow(&Broadcast::new()).await);
        }));
        let start = Instant::now();
        assert_eq!(server.request(&mut request(Method::HEAD, "/")).await.status(), 200);
        let stop = async {
            sleep(secs(1)).await;
            assert_eq!((server.stats().connections_open, server.stats().contexts_busy), (1, 0));
            server.shutdown();
        };
        assert!(tokio::join!(server.text("/"), stop).0.starts_with("id: "));
        assert_eq!(start.elapsed().as_secs(), 1);
    });
}

#[test]
fn a_send_that_is_dropped_leaves_no_half_event() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(async |ctx: &mut RequestCtx| {
            ctx.event_stream(async |events| {
                while timeout(secs(1), events.send(&"a".repeat(300_000))).await.is_ok() {}
                Ok(events.send("end").await?)
            });
        }));
        let mut client = server.send(GET).await;
        sleep(secs(5)).await;
        let body = client.answer().await.body;
        let lengths = Vec::from_iter(body.split_terminator("\n\n").map(str::len));
        assert!(
            matches!(&lengths[..], [whole @ .., 9] if whole.iter().all(|&len| len == 300_006)),
            "{lengths:?}"
        );
    });
}

#[test]
fn at_a_shutdown_an_answer_runs_on_and_one_that_is_cut_does_not_look_whole() {
    async fn answer(ctx: &mut RequestCtx) {
        let tokens: usize = ctx.request.query("tokens").unwrap().parse().unwrap();
        ctx.event_stream(async move |events| {
            for _ in 0..tokens {
                events.send("token").await?;
                sleep(secs(1)).await;
            }
            Ok(())
        });
    }
    in_each_setup(async |setup| {
        // The tokens that arrive, unless the call fails, and the seconds that it takes.
        let cases = [
            (Method::POST, "/?tokens=20", (Some(20), 20)),
            (Method::POST, "/?tokens=100", (None, 31)),
            (Method::GET, "/?tokens=20", (None, 1)),
        ];
        for (method, target, expected) in cases {
            let server = setup.serve(Server::new(answer));
            let start = Instant::now();
            let stop = async {
                sleep(secs(1)).await;
                server.shutdown();
            };
            let mut request = request(method, target);
            let response = tokio::join!(server.try_request(&mut request), stop).0;
            let tokens = response.ok().map(|it| brief(&it).1.matches("token").count());
            assert_eq!((tokens, start.elapsed().as_secs()), expected, "{request:?}");
        }
    });
}

/// A server whose streams follow all `rooms` for a minute.
fn following(rooms: &[Broadcast]) -> Server {
    let rooms = rooms.to_vec();
    Server::new(async move |ctx: &mut RequestCtx| {
        let rooms = rooms.clone();
        ctx.event_stream(async move |events| {
            let all = try_join_all(rooms.iter().map(|room| events.follow(room)));
            _ = timeout(secs(60), all).await;
            Ok(())
        });
    })
}

/// One visit, during which `meanwhile` is called. Returns the names and data of its events, and
/// updates `last_id` as a browser would.
async fn visit(server: &ServerUnderTest, last_id: &mut String, meanwhile: impl FnOnce()) -> String {
    let fields = Vec::from_iter((!last_id.is_empty()).then_some(("Last-Event-ID", &**last_id)));
    let later = async {
        sleep(secs(1)).await;
        meanwhile();
    };
    let response = tokio::join!(server.call("/", &fields), later).0;
    let mut words = Vec::new();
    for line in brief(&response).1.lines() {
        match line.split_once(": ") {
            Some(("id", id)) => *last_id = id.into(),
            Some((_, word)) if !word.is_empty() => words.push(word),
            _ => {}
        }
    }
    words.sort();
    words.join(" ")
}

#[test]
fn a_stream_resumes_64_broadcasts_and_is_told_to_reset_if_it_has_more() {
    in_each_setup(async |setup| {
        for (count, resumed) in [(64, "first last"), (65, "first reset")] {
            let rooms = Vec::from_iter((0..count).map(|_| Broadcast::new()));
            let (first, last) = (&rooms[0], &rooms[count - 1]);
            let server = setup.serve(following(&rooms));
            let mut id = String::new();
            assert_eq!(visit(&server, &mut id, || _ = last.send("live")).await, "live");
            assert_eq!(id.split('.').count(), 64);
            first.send("first");
            last.send("last");
            assert_eq!(visit(&server, &mut id, || {}).await, resumed);
        }
    });
}

#[test]
fn a_stream_of_two_broadcasts_resumes_both() {
    in_each_setup(async |setup| {
        let rooms = [Broadcast::new(), Broadcast::new()];
        let server = setup.serve(following(&rooms));
        let mut id = String::new();
        assert_eq!(visit(&server, &mut id, || _ = rooms[0].send("a1")).await, "a1");
        rooms[0].send("a2");
        rooms[1].send("b1");
        assert_eq!(visit(&server, &mut id, || _ = rooms[1].send("b2")).await, "a2 b1 b2");
        assert_eq!(visit(&server, &mut id, || {}).await, "");

        for odd in ["-", ".", "0-99999999999999999999", "é-é", &id.replace('-', "-9")] {
            assert_eq!(visit(&server, &mut odd.into(), || {}).await, "reset", "{odd}");
        }
    });
}

#[test]
fn a_stream_that_falls_behind_one_of_two_broadcasts_says_so_and_ends() {
    in_each_setup(async |setup| {
        let rooms = [Broadcast::with_backlog(2, 999), Broadcast::new()];
        let server = setup.serve(following(&rooms));
        let (mut id, start) = (String::new(), Instant::now());
        let burst = || (0..3).for_each(|_| _ = rooms[0].send("lost"));
        assert_eq!(visit(&server, &mut id, burst).await, "reset");
        assert_eq!(start.elapsed().as_secs(), 1);
        rooms[0].send("a");
        rooms[1].send("b");
        assert_eq!(visit(&server, &mut id, || {}).await, "a b");
    });
}

#[test]
fn a_function_can_say_whether_a_shutdown_waits_for_it() {
    in_each_setup(async |setup| {
        for (method, is_whole) in [(Method::GET, true), (Method::POST, false)] {
            let server = setup.serve(Server::new(async move |ctx: &mut RequestCtx| {
                ctx.event_stream(async move |events| {
                    events.set_subscription(!is_whole);
                    sleep(secs(9)).await;
                    Ok(())
                });
            }));
            let stop = async {
                sleep(secs(1)).await;
                server.shutdown();
            };
            let mut request = request(method, "/");
            assert_eq!(tokio::join!(server.try_request(&mut request), stop).0.is_ok(), is_whole);
        }
    });
}
