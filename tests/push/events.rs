use std::future::pending;

use tokio::time::{Instant, sleep, timeout};
use zerohttp::push::Event;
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
        let fields = ["content-type", "cache-control"].map(|name| response.header(name).unwrap());
        assert_eq!(fields, ["text/event-stream", "no-store"]);
    });
}

#[test]
fn a_stream_ends_at_a_shutdown_and_a_head_request_starts_none() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(async |ctx: &mut RequestCtx| {
            ctx.event_stream(async |_| pending().await);
        }));
        let start = Instant::now();
        assert_eq!(server.request(&mut request(Method::HEAD, "/")).await.status(), 200);
        let stop = async {
            sleep(secs(1)).await;
            assert_eq!((server.stats().connections_open, server.stats().contexts_busy), (1, 0));
            server.shutdown();
        };
        assert_eq!(
            (tokio::join!(server.text("/"), stop).0, start.elapsed().as_secs()),
            ("".into(), 1)
        );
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
