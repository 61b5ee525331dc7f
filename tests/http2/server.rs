//! Streams, their messages, and the end of a connection, as a client sees them frame by frame.

use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};
use zerohttp::server::Tls;
use zerohttp::{RequestCtx, Result, Server, Version, streaming};

use crate::support::frames::*;
use crate::support::*;

pub async fn connect(server: &ServerUnderTest) -> Frames<Box<dyn Io>> {
    Frames::client(server.dial()).await
}

/// Does what its path says.
pub async fn actor(ctx: &mut RequestCtx) -> Result {
    let number = ctx.request.query("n").map_or(Ok(0), str::parse)?;
    match ctx.request.path() {
        "/sleep" => sleep(secs(number)).await,
        "/bytes" => _ = ctx.response.set_body(vec![b'x'; number as usize]),
        "/read" => {
            let len = ctx.read_body().await?.len();
            write!(ctx.response, "{len}");
        }
        "/left" => ctx.client_left().await,
        "/events" => ctx.event_stream(async |_| std::future::pending().await),
        "/panic" => panic!(),
        "/cut" => {
            ctx.stream().await?.write_all("half").await?;
            Err("failed")?
        }
        "/close" => _ = ctx.response.set_connection_close(),
        "/hints" => {
            ctx.response.set_header("Link", "</a>");
            ctx.early_hints().await?;
        }
        "/hijack" => {
            let error = ctx.hijack().await.unwrap_err();
            ctx.response.set_body(&error.to_string()[..16]);
        }
        _ => {}
    }
    Ok(())
}

pub fn acting() -> Server {
    Server::new(streaming(actor))
}

#[test]
fn a_handler_sees_the_same_request_and_sends_only_what_http2_allows() {
    over_http2(async |setup| {
        let server = setup.serve(Server::new(async |ctx: &mut RequestCtx| {
            let (request, response) = (&ctx.request, &mut ctx.response);
            assert_eq!((request.version(), request.host()), (Version::HTTP_2, Some("a")));
            assert_eq!(
                (request.header("cookie"), request.cookie("b")),
                (Some("a=1; b=2"), Some("2"))
            );
            for name in ["Connection", "Keep-Alive", "Transfer-Encoding", "Upgrade", "X-Kept"] {
                response.set_header(name, " 1 ");
            }
            response.trailers_mut().set("Sum", request.trailers().get("sum").unwrap());
            write!(response, "{} {}", request.path(), request.query("q").unwrap());
        }));
        let mut client = connect(&server).await;
        client.send(open(1, "PUT /a/../b?q=1|cookie=a=1|x=y|cookie=b=2|host=A|te=trailers")).await;
        client.send(headers(1, "sum=7|content-length=9", true)).await;
        client.expect(&["1: 200 x-kept=1", r#"1: "/b 1""#, "1: sum=7."]).await;
    });
}

#[test]
fn a_response_that_waits_for_its_source_ends_with_its_connection() {
    over_http2(async |setup| {
        let server = setup.serve(Server::new(async |ctx: &mut RequestCtx| {
            // Its writer is kept, so the reader stays quiet.
            let (reader, writer) = tokio::io::duplex(1);
            ctx.values.insert(writer);
            ctx.response.set_body_reader(reader, None);
        }));
        let mut client = connect(&server).await;
        client.send(open(1, "GET /")).await;
        client.expect(&["1: 200"]).await;
        client.send(frame(PING, 0, 0, "short")).await;
        sleep(secs(1)).await;
        assert_eq!(server.stats().contexts_busy, 0);
    });
}

#[test]
fn a_malformed_request_never_reaches_a_handler_and_harms_no_other() {
    let bad_fields = [
        "Upper=1",
        "a b=1",
        "a:b=1",
        "=1",
        "a=1\r\nb: 2",
        "a=1\0",
        "connection=close",
        "transfer-encoding=chunked",
        "upgrade=h2c",
        "keep-alive=1",
        "proxy-connection=1",
        "te=gzip",
        "content-length=1",
        "content-length=+0",
        "content-length=0|content-length=1",
        "host=b",
        ":path=/",
        "a=1|:protocol=x",
        ":status=200",
    ];
    let mut heads = bad_fields.map(|it| request_fields(&format!("GET /|{it}"))).to_vec();
    heads.extend(
        ["GET /a b", "GET /a\r\n", "GET ", "GET a", "GET *", "G\nT /", "CONNECT /"]
            .map(request_fields),
    );
    heads.extend(
        ["a/b", "u@a", "a b"].map(|it| format!(":method=GET|:scheme=http|:path=/|:authority={it}")),
    );
    heads.extend([":method=GET|:path=/|host=a", ":scheme=http|:path=/|host=a"].map(String::from));
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let mut client = connect(&server).await;
        for (id, head) in (1..).step_by(2).zip(&heads) {
            client.send(headers(id, head, true)).await;
            assert_eq!(client.next().await, format!("{id}: reset 1"), "{head:?}");
        }
        client.send(open(999, "GET /")).await;
        assert_eq!((&*client.next().await, server.stats().requests), ("999: 200.", 1));
    });
}

#[test]
fn a_body_that_breaks_its_length_or_is_reset_never_looks_whole() {
    over_http2(async |setup| {
        let (server, log) = record_completions(acting());
        let server = setup.serve(server);
        let mut client = connect(&server).await;
        let endings = [
            frame(DATA, END_STREAM, 1, "x"),
            frame(DATA, 0, 3, "xxx"),
            headers(5, "a=1", true),
            headers(7, "a=1", false),
            cancel(9),
        ];
        for (id, ending) in (1..).step_by(2).zip(endings) {
            client.send([open(id, "PUT /read|content-length=2"), ending].concat()).await;
        }
        client.send(open(11, "GET /sleep?n=1")).await;
        client.expect(&["1: reset 1", "3: reset 1", "5: reset 1", "7: reset 1", "11: 200."]).await;
        assert_eq!(log.lock().unwrap()[..5], ["0 /read 0 0 false"; 5]);
    });
}

#[test]
fn what_http1_refuses_with_a_status_gets_the_same() {
    over_http2(async |setup| {
        let server = setup.serve(acting().max_head_size(500).max_header_fields(3).max_body_size(1));
        let mut client = connect(&server).await;
        let cases = [
            (request_fields(&format!("GET /|a={}", "b".repeat(500))), 431),
            (request_fields("GET /|a=1|b=1|c=1"), 431),
            (request_fields(&format!("GET /{}", "b".repeat(500))), 414),
            (request_fields("GET /|expect=more"), 417),
            (":method=GET|:scheme=http|:path=/".into(), 400),
        ];
        for (id, (head, status)) in (1..).step_by(2).zip(cases) {
            client.send(headers(id, &head, true)).await;
            assert!(client.next().await.starts_with(&format!("{id}: {status} ")), "{head}");
            assert!(client.next().await.ends_with('.'));
        }
    });
}

#[test]
fn streams_overtake_each_other_and_fail_alone() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let mut client = connect(&server).await;
        let paths = ["/sleep?n=2", "/panic", "/cut", "/hijack", "/hints"];
        for (id, path) in (1..).step_by(2).zip(paths) {
            client.send(open(id, &format!("GET {path}"))).await;
        }
        client
            .expect(&["3: 500 x-content-type-options=nosniff", r#"3: "Internal Server Error\n"."#])
            .await;
        client
            .expect(&[
                "5: 200",
                r#"5: "half""#,
                "5: reset 2",
                "7: 200",
                r#"7: "an HTTP/2 stream"."#,
            ])
            .await;
        client.expect(&["9: 103 link=</a>", "9: 200 link=</a>.", "1: 200."]).await;
    });
}

#[test]
fn a_reset_or_a_close_tells_the_handler_that_its_client_has_left() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let mut client = connect(&server).await;
        client
            .send([open(1, "GET /left"), open(3, "GET /left"), open(5, "GET /sleep?n=9")].concat())
            .await;
        sleep(secs(1)).await;
        client.send(cancel(1)).await;
        sleep(secs(1)).await;
        assert_eq!(server.stats().contexts_busy, 2);
        client.stream.shutdown().await.unwrap();
        client.expect(&["goaway 0 after 5", "3: 200.", "5: 200.", "closed"]).await;
    });
}

#[test]
fn a_detached_stream_holds_no_context_and_ends_with_a_reset() {
    over_http2(async |setup| {
        let (server, log) = record_completions(Server::new(async |ctx: &mut RequestCtx| {
            ctx.detach(async |reply| {
                reply.stream().await?.write_all("news").await?;
                std::future::pending().await
            });
        }));
        let server = setup.serve(server);
        let mut client = connect(&server).await;
        client.send(open(1, "GET /")).await;
        client.expect(&["1: 200", r#"1: "news""#]).await;
        assert_eq!(server.stats().contexts_busy, 0);
        client.send(cancel(1)).await;
        sleep(secs(1)).await;
        assert_eq!(*log.lock().unwrap(), ["200 / 0 4 false"]);
    });
}

#[test]
fn the_rest_of_an_answered_request_is_drained_or_else_reset() {
    over_http2(async |setup| {
        let server = setup.serve(acting().max_drain_size(100_000).max_body_size(1));
        let (start, mut client) = (Instant::now(), connect(&server).await);
        client.send(open(1, "PUT /|content-length=100001")).await;
        client.expect(&["1: 200.", "1: reset 0"]).await;
        // What crosses the reset is ignored.
        client.send([frame(DATA, 0, 1, "late"), headers(1, "a=1", true)].concat()).await;
        let mut upload = request(zerohttp::Method::PUT, "/");
        assert_eq!(server.request(upload.set_body([0; 100_000])).await.status(), 200);
        assert_eq!(start.elapsed(), secs(0));

        // After an error curl ends its body short, and would take a reset for a failure.
        client
            .send(
                [open(3, "PUT /read|content-length=999999"), open(5, "PUT /read|content-length=9")]
                    .concat(),
            )
            .await;
        for _ in 0..4 {
            assert!(!client.next().await.contains("reset"));
        }
        client.send(frame(DATA, END_STREAM, 3, "")).await;
        assert_eq!((&*client.next().await, start.elapsed()), ("5: reset 0", secs(1)));
    });
}

#[test]
fn a_shutdown_takes_the_streams_that_cross_its_first_goaway() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let mut client = connect(&server).await;
        client.send(open(1, "GET /sleep?n=5")).await;
        sleep(secs(1)).await;
        server.shutdown();
        client.expect(&["ping goodbye.", "goaway 0 after 2147483647"]).await;
        client.send([frame(PING, 1, 0, "goodbye."), open(3, "GET /")].concat()).await;
        client.expect(&["ping farewell", "3: 200."]).await;
        client.send([frame(PING, 1, 0, "farewell"), open(5, "GET /")].concat()).await;
        client.expect(&["goaway 0 after 3", "5: reset 7", "1: 200.", "closed"]).await;
    });
}

#[test]
fn a_shutdown_reaches_an_idle_client_and_outlasts_a_silent_one() {
    over_http2(async |setup| {
        let (server, log) = record_completions(acting().shutdown_timeout(secs(6)));
        let server = setup.serve(server);
        let (mut idle, mut stuck) = (connect(&server).await, connect(&server).await);
        idle.send(open(1, "GET /")).await;
        stuck.send(open(1, "GET /sleep?n=99")).await;
        idle.expect(&["1: 200."]).await;
        sleep(secs(1)).await;
        let start = Instant::now();
        server.shutdown();
        for (client, within) in [(&mut idle, 2), (&mut stuck, 6)] {
            client
                .expect(&[
                    "ping goodbye.",
                    "goaway 0 after 2147483647",
                    "goaway 0 after 1",
                    "closed",
                ])
                .await;
            assert!(start.elapsed() <= secs(within));
        }
        assert_eq!(*log.lock().unwrap(), ["200 / 0 0 true", "0 /sleep 0 0 false"]);
        assert_eq!((server.stats().connections_open, server.stats().contexts_busy), (0, 0));
    });
}

#[test]
fn the_last_allowed_request_and_a_handler_can_end_the_connection() {
    over_http2(async |setup| {
        let server = setup.serve(acting().max_requests_per_connection(2));
        let mut client = connect(&server).await;
        client.send([1, 3, 5].map(|id| open(id, "GET /")).concat()).await;
        client.expect(&["1: 200.", "goaway 0 after 3", "3: 200.", "5: reset 7", "closed"]).await;
        let mut client = connect(&server).await;
        client.send(open(1, "GET /close")).await;
        client
            .expect(&[
                "1: 200.",
                "ping goodbye.",
                "goaway 0 after 2147483647",
                "goaway 0 after 1",
                "closed",
            ])
            .await;
    });
}

#[test]
fn every_silence_has_its_timeout() {
    const LATE: &str = "a frame or a head did not arrive in time";
    over_http2(async |setup| {
        let cases = [
            (vec![], "goaway 0 after 0".to_owned(), 10),
            (open(1, "GET /"), "goaway 0 after 1".into(), 75),
            (open(1, "GET /")[..12].into(), format!("goaway 1 after 0 {LATE}"), 10),
            (
                [open(1, "GET /left"), frame(HEADERS, 0, 3, "")].concat(),
                format!("goaway 1 after 1 {LATE}"),
                10,
            ),
            // A 408 after 30 s, a second for the client to stop, and then the idle timeout.
            (open(1, "PUT /read"), "goaway 0 after 1".into(), 106),
        ];
        let server = setup.serve(acting());
        for (sent, last_words, seconds) in cases {
            let start = Instant::now();
            assert_eq!(connect(&server).await.last_words(&sent).await, last_words);
            assert_eq!(start.elapsed().as_secs(), seconds, "{last_words}");
        }
        let (start, mut pinging) = (Instant::now(), connect(&server).await);
        while {
            pinging.send(frame(PING, 0, 0, [0; 8])).await;
            pinging.next().await == "pong"
        } {
            sleep(Duration::from_millis(700)).await;
        }
        assert_eq!(start.elapsed().as_secs(), 10);
    });
}

#[test]
fn the_preface_counts_only_first_and_only_if_http2_is_set() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let late = server.exchange([GET.as_bytes(), PREFACE].concat()).await;
        assert!(late.starts_with("HTTP/1.1 200") && late.contains("HTTP/1.1 505"), "{late}");
        assert!(setup.serve_as_is(acting()).exchange(PREFACE).await.starts_with("HTTP/1.1 505"));

        let mut client = RawClient::new(server.dial());
        for byte in [PREFACE, &frame(SETTINGS, 0, 0, ""), &open(1, "GET /bytes?n=3")].concat() {
            client.send([byte]).await;
            sleep(Duration::from_millis(1)).await;
        }
        let mut answer = Vec::new();
        tokio::io::AsyncReadExt::read_to_end(&mut client.stream, &mut answer).await.unwrap();
        assert!(answer.windows(12).any(|it| it == frame(DATA, END_STREAM, 1, "xxx")));
    });
}

#[test]
fn alpn_chooses_the_protocol_and_a_hand_off_still_wins() {
    over_http2(async |setup| {
        let own = certificate("localhost");
        let tls = || Tls::builder().add_certificate_pem(own.pem(), own.key_pem());
        let describe = async |ctx: &mut RequestCtx| {
            let alpn =
                String::from_utf8_lossy(ctx.tls().unwrap().alpn_protocol().unwrap()).into_owned();
            let version = ctx.request.version();
            write!(ctx.response, "{version:?} {alpn}");
        };
        let server = || Server::new(describe).tls(tls().build().unwrap());
        let get = async |server: &ServerUnderTest| {
            text(client_of(server, own.pem()).build().get("https://localhost/").await)
        };
        assert_eq!(get(&setup.serve(server())).await, "HTTP/2.0 h2");
        assert_eq!(get(&setup.serve_as_is(server())).await, "HTTP/1.1 http/1.1");
        let old_client = Setup { is_http2: false, ..setup };
        assert_eq!(
            get(&old_client.serve(server().http2(Default::default()))).await,
            "HTTP/1.1 http/1.1"
        );

        let handing_off =
            tls().hand_off("h2", async |mut stream, _| _ = stream.write_all(b"mine").await);
        let server = setup.serve(Server::new(hello).tls(handing_off.build().unwrap()));
        let mut config = trusting(&own);
        config.alpn_protocols = vec![b"h2".into()];
        assert_eq!(RawClient::new(secure(&config, server.dial()).await).take(4).await, "mine");
    });
}
