//! The client: sharing connections, and what it makes of each way that a server ends a stream.

use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::time::{Instant, sleep, timeout};
use zerohttp::client::{ClientBuilder, ErrorKind, Phase, PipelineClient};
use zerohttp::server::Tls;
use zerohttp::{Client, Http2Settings, Method, RequestCtx, Response, Server, Version};

use crate::server::acting;
use crate::support::frames::*;
use crate::support::*;

pub type Script = Frames<DuplexStream>;

/// A client whose connections lead to `script`, which is also told how many came before.
pub fn scripted<F>(
    script: impl Fn(Script, usize) -> F + Clone + Send + Sync + 'static,
) -> ClientBuilder
where
    F: Future<Output = ()> + Send + 'static,
{
    let dials = AtomicUsize::new(0);
    Client::builder().http2_prior_knowledge(Http2Settings::new()).dialer(move |_| {
        let (script, number, (ours, theirs)) =
            (script.clone(), dials.fetch_add(1, SeqCst), tokio::io::duplex(1 << 16));
        tokio::spawn(async move {
            script(Frames::server(theirs, frame(SETTINGS, 0, 0, "")).await, number).await
        });
        async { Ok(ours) }
    })
}

/// Answers the first request with `reply`, and then only reads.
pub fn replying(reply: Vec<u8>) -> ClientBuilder {
    scripted(move |mut server, _| {
        let reply = reply.clone();
        async move {
            server.next().await;
            server.send(reply).await;
            while server.raw().await.is_some() {}
        }
    })
}

pub fn answer(id: u32, body: &str) -> Vec<u8> {
    [headers(id, ":status=200", false), frame(DATA, END_STREAM, id, body)].concat()
}

#[test]
fn calls_share_a_connection_up_to_the_servers_limit_and_then_dial_or_wait() {
    over_http2(async |setup| {
        for (max_connections, dials, seconds) in [(512, 3, 1), (2, 2, 2), (1, 1, 3)] {
            let server =
                setup.serve_as_is(acting().http2(Http2Settings::new().max_concurrent_streams(10)));
            let client = server.client().max_connections_per_origin(max_connections).build();
            let (start, calls) =
                (Instant::now(), (0..30).map(|_| client.get("http://a/sleep?n=1")));
            let midway = async {
                sleep(secs(1) / 2).await;
                client.stats().pending()
            };
            let (responses, pending) =
                tokio::join!(join_all(calls.map(IntoFuture::into_future)), midway);
            assert!(responses.into_iter().all(|it| it.unwrap().version() == Version::HTTP_2));
            let stats = client.stats();
            assert_eq!((stats.dials, stats.connections_idle, stats.retries), (dials, dials, 0));
            assert_eq!((start.elapsed(), pending, stats.pending()), (secs(seconds), 30, 0));
        }
    });
}

#[test]
fn calls_that_wait_for_a_stream_are_served_in_order() {
    over_http2(async |setup| {
        let server =
            setup.serve_as_is(acting().http2(Http2Settings::new().max_concurrent_streams(2)));
        let client = server.client().max_connections_per_origin(1).build();
        let start = Instant::now();
        let caller = async |_| {
            let mut ends = Vec::new();
            for _ in 0..3 {
                client.get("http://a/sleep?n=1").await.unwrap();
                ends.push(start.elapsed().as_secs());
            }
            ends
        };
        let mut ends = join_all((0..6).map(caller)).await;
        ends.sort();
        assert_eq!(ends, [[1, 4, 7], [1, 4, 7], [2, 5, 8], [2, 5, 8], [3, 6, 9], [3, 6, 9]]);
    });
}

#[test]
fn a_connection_that_takes_no_more_streams_leaves_its_place_to_another() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let client =
            server.client().max_connections_per_origin(1).max_connection_age(secs(2)).build();
        let later = async {
            sleep(secs(3)).await;
            let start = Instant::now();
            client.get("http://a/").await.unwrap();
            let stats = client.stats();
            assert_eq!((start.elapsed(), stats.connections_open, stats.pending()), (secs(0), 2, 1));
        };
        tokio::join!(client.get("http://a/sleep?n=9"), later).0.unwrap();
    });
}

#[test]
fn an_idle_connection_gives_way_to_a_call_that_needs_http1() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let client = server.client().max_connections_per_origin(1).build();
        let upgrade = async || {
            sleep(secs(1)).await;
            client.get("http://a/").header("Upgrade", "x").await.unwrap().version()
        };
        for (target, seconds) in [("http://a/", 1), ("http://a/sleep?n=2", 2)] {
            let (start, (first, version)) =
                (Instant::now(), tokio::join!(client.get(target), upgrade()));
            assert_eq!([first.unwrap().version(), version], [Version::HTTP_2, Version::HTTP_11]);
            assert_eq!(start.elapsed(), secs(seconds));
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_server_that_closes_one_new_connection_is_dialled_again() {
    for ending in [go_away(0, 0), vec![]] {
        let client = scripted(move |mut server, number| {
            let ending = ending.clone();
            async move {
                if number > 0 {
                    server.next().await;
                }
                server.send(if number == 0 { ending } else { answer(1, "second") }).await;
            }
        });
        assert_eq!(text(client.max_attempts(1).build().post("http://a/").await), "second");
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_goes_silent_after_its_ping_is_left() {
    let client = scripted(async |mut server, number| {
        while let Some((kind, _, id, payload)) = server.raw().await {
            match (kind, number) {
                (PING, _) => server.send(frame(PING, 1, 0, payload)).await,
                (HEADERS, 1) => server.send(answer(id, "alive")).await,
                _ => {}
            }
        }
    });
    let client = client.timeout(secs(4)).build();
    for _ in 0..4 {
        assert!(client.get("http://a/").await.unwrap_err().is_timeout());
    }
    assert_eq!(text(client.get("http://a/").await), "alive");
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_is_answered_early_arrives_though_the_client_has_gone() {
    let (report, mut reported) = tokio::sync::mpsc::unbounded_channel();
    let client = scripted(move |mut server, _| {
        let report = report.clone();
        async move {
            server.send([setting(4, 1 << 20), credit(0, 1 << 20)].concat()).await;
            server.next().await;
            server.send(answer(1, "early")).await;
            sleep(secs(2)).await;
            let mut len = 0;
            while let Some((kind, _, _, payload)) = server.raw().await {
                len += if kind == DATA { payload.len() } else { 0 };
            }
            report.send(len).unwrap();
        }
    });
    let client = client.build();
    assert_eq!(text(client.put("http://a/").body(vec![0; 120_000]).await), "early");
    drop(client);
    assert_eq!(reported.recv().await, Some(120_000));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_reaches_an_upload_whose_reader_is_quiet() {
    let client = replying(
        [headers(1, ":status=413", false), frame(DATA, END_STREAM, 1, "too long")].concat(),
    );
    let (mut request, mut response) = (request(Method::PUT, "http://a/"), Response::new());
    let (start, (reader, _writer)) = (Instant::now(), tokio::io::duplex(1));
    request.set_body_reader(reader, None);
    let client = client.max_body_size(2).build();
    let mut download = client.send_streaming(&mut request, &mut response).await.unwrap();
    assert_eq!((response.status().as_u16(), start.elapsed()), (413, secs(0)));
    assert_eq!(download.chunk().await.unwrap().unwrap(), b"too long");
}

#[test]
fn a_full_pool_fails_a_call_at_its_queue_timeout() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let client = server.client().http2(Http2Settings::new().max_concurrent_streams(1));
        let client = client.max_connections_per_origin(1).queue_timeout(secs(1)).build();
        let (first, second) =
            tokio::join!(client.get("http://a/sleep?n=5"), client.get("http://a/sleep?n=5"));
        assert_eq!(failure(first.and(second)), (ErrorKind::Unavailable, Phase::Queue));
    });
}

#[test]
fn a_call_that_is_dropped_anywhere_resets_only_its_stream() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let client = server.client().timeout(Duration::MAX).build_host("a").unwrap();
        let dropping = async {
            for polls in 0..30 {
                let mut call = client.put("/read").body(vec![0; 900_000]).into_future();
                let mut left = polls;
                poll_fn(|cx| {
                    left -= 1;
                    if left < 0 { Poll::Ready(()) } else { call.as_mut().poll(cx).map(drop) }
                })
                .await;
            }
            assert_eq!(
                failure(client.get("/left").timeout(secs(1)).await),
                (ErrorKind::Timeout, Phase::Head)
            );
            drop(client.get("/bytes?n=9999999").stream().await.unwrap());
        };
        assert_eq!(tokio::join!(client.get("/sleep?n=5"), dropping).0.unwrap().status(), 200);
        assert_eq!(
            (client.stats().dials, client.stats().pending(), server.stats().contexts_busy),
            (1, 0, 0)
        );
    });
}

#[test]
fn an_unread_download_holds_up_no_other_call() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let client = server.client().build_host("a").unwrap();
        let (mut response, mut unread) = client.get("/bytes?n=9000000").stream().await.unwrap();
        assert_eq!(client.get("/bytes?n=9000000").await.unwrap().body().len(), 9_000_000);
        assert_eq!((unread.remaining(), unread.has_arrived()), (Some(9_000_000), false));
        unread.read_body(&mut response).await.unwrap();
        assert_eq!((response.body().len(), client.stats().dials), (9_000_000, 1));
    });
}

#[test]
fn an_upload_that_is_given_up_never_looks_whole() {
    over_http2(async |setup| {
        let (server, log) = record_completions(acting());
        let server = setup.serve(server);
        let client = server.client().build();
        let (mut upload, reply) =
            client.open(&request(Method::PUT, "http://a/read")).await.unwrap().split();
        upload.write_all("half").await.unwrap();
        sleep(secs(1)).await;
        drop(upload);
        assert_eq!(failure(reply.response(&mut Response::new()).await).0, ErrorKind::Closed);
        sleep(secs(1)).await;
        assert_eq!(*log.lock().unwrap(), ["0 /read 4 0 false"]);
    });
}

#[test]
fn no_post_fails_or_is_sent_twice_though_connections_keep_ending() {
    over_http2(async |setup| {
        let server = setup.serve(acting().max_requests_per_connection(20));
        let client = server.client().build();
        for result in
            join_all((0..200).map(|_| client.post("http://a/read").body("once").into_future()))
                .await
        {
            assert_eq!(text(result), "4");
        }
        assert_eq!(server.stats().requests, 200);
    });
}

#[tokio::test(start_paused = true)]
async fn only_a_request_that_was_not_processed_is_sent_again() {
    let reset = |code: u32| frame(RST_STREAM, 0, 1, code.to_be_bytes());
    let cases = [
        (reset(7), None),
        (go_away(0, 0), None),
        (reset(2), Some("INTERNAL_ERROR")),
        (go_away(1, 11), Some("ENHANCE_YOUR_CALM")),
        (vec![], Some("connection ended")),
    ];
    for (ending, cause) in cases {
        let client = scripted(move |mut server, number| {
            let reply = if number == 0 { ending.clone() } else { answer(1, "second") };
            async move {
                server.expect(&["1: POST /."]).await;
                server.send(reply).await;
            }
        });
        match (client.max_attempts(1).build().post("http://a/").await, cause) {
            (result, None) => assert_eq!(text(result), "second"),
            (result, Some(cause)) => {
                let error = result.unwrap_err();
                assert!(
                    error.may_have_been_received() && error.to_string().contains(cause),
                    "{error}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_everything_fails_the_call_soon() {
    let client = replying(frame(RST_STREAM, 0, 1, 7_u32.to_be_bytes())).build();
    let (start, error) = (Instant::now(), client.post("http://a/").await.unwrap_err());
    assert_eq!((error.may_have_been_received(), client.stats().dials), (false, 18));
    assert!(start.elapsed() > secs(1) && start.elapsed() < secs(2), "{:?}", start.elapsed());
    let put = request(Method::PUT, "http://a/");
    let mut exchange = client.open(&put).await.unwrap();
    exchange.upload().write_all("start").await.unwrap();
    let error = exchange.response(&mut Response::new()).await.unwrap_err();
    assert_eq!((error.may_have_been_received(), client.stats().dials), (false, 18 + 17));
    let client = scripted(async |mut server, _| server.send(go_away(0, 0)).await).build();
    assert_eq!(failure(client.get("http://a/").await).0, ErrorKind::Connect);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_is_malformed_or_cut_is_an_error() {
    use ErrorKind::{BodyTooLarge, Closed, Protocol};
    let head = |fields: &str| headers(1, &format!(":status=200{fields}"), false);
    let cases = [
        (headers(1, "a=1", true), Protocol),
        (headers(1, ":status=101", false), Protocol),
        (headers(1, ":status=103", true), Protocol),
        (headers(1, ":status=103", false).repeat(2000), Protocol),
        (head("|transfer-encoding=chunked"), Protocol),
        (head("|a=1\r\nb: 2"), Protocol),
        (head(&format!("|a={}", "b".repeat(2000))), Protocol),
        (frame(DATA, END_STREAM, 1, "x"), Protocol),
        ([head("|content-length=2"), frame(DATA, END_STREAM, 1, "x")].concat(), Protocol),
        ([head("|content-length=2"), frame(DATA, 0, 1, "xxx")].concat(), Protocol),
        (frame(5, END_HEADERS, 1, [0, 0, 0, 2]), Protocol),
        (answer(3, "never asked for"), Protocol),
        ([head(""), frame(DATA, 0, 1, "half"), frame(RST_STREAM, 0, 1, [0; 4])].concat(), Closed),
        (head("|content-length=11"), BodyTooLarge),
        ([head(""), frame(DATA, 0, 1, [0; 11])].concat(), BodyTooLarge),
    ];
    for (number, (reply, kind)) in cases.into_iter().enumerate() {
        let client = replying(reply).max_head_size(1000).max_body_size(10).build();
        assert_eq!(failure(client.get("http://a/").await).0, kind, "case {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn interim_responses_padding_trailers_and_a_late_reset_are_read() {
    let reply = [
        headers(1, ":status=103|link=x", false),
        headers(1, ":status=200|content-length=2|content-length=2|a= b ", false),
        frame(DATA, 8, 1, b"\x02hi\0\0"),
        headers(1, "sum=1", true),
        frame(RST_STREAM, 0, 1, [0; 4]),
    ];
    let client = replying(reply.concat()).record_timings(true).build();
    let response = client.put("http://a/").body(vec![0; 1 << 20]).await.unwrap();
    assert_eq!((brief(&response), response.header("a")), ((200, "hi"), Some("b")));
    assert_eq!((response.trailers().get("sum"), response.timings().is_some()), (Some("1"), true));
    let client = replying(headers(1, ":status=200|content-length=9", true)).build();
    assert_eq!(client.head("http://a/").await.unwrap().content_length(), Some(9));
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_is_found_out_by_a_ping() {
    let client = replying(vec![]).http2_ping(secs(3), secs(2)).max_attempts(1).build();
    let (start, error) = (Instant::now(), client.get("http://a/").await.unwrap_err());
    assert!(error.to_string().contains("did not answer a ping"), "{error}");
    assert_eq!(start.elapsed().as_secs(), 5);

    // Without the setting, a call that gives up brings it about.
    let client = scripted(async |mut server, number| {
        server.next().await;
        server.send(if number == 0 { vec![] } else { answer(1, "alive") }).await;
        while server.raw().await.is_some() {}
    });
    let client = client.build();
    assert!(timeout(secs(1), client.get("http://a/")).await.is_err());
    assert_eq!(text(client.get("http://a/").await), "alive");
}

#[test]
fn pings_that_are_answered_keep_a_slow_call_alive() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let client = server.client().http2_ping(secs(1), secs(1)).build();
        assert_eq!(client.get("http://a/sleep?n=20").await.unwrap().status(), 200);
    });
}

#[test]
fn a_connection_closes_when_it_is_idle_old_unwanted_or_its_client_has_gone() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let open_after =
            async |seconds| (sleep(secs(seconds)).await, server.stats().connections_open).1;
        let client = server.client().max_connection_age(secs(60)).build_host("a").unwrap();
        client.get("/").await.unwrap();
        assert_eq!([open_after(9).await, open_after(2).await], [1, 0]);
        for _ in 0..20 {
            client.get("/sleep?n=5").await.unwrap();
        }
        assert_eq!((client.stats().dials, open_after(1).await), (3, 1));
        client.close_idle();
        assert_eq!(open_after(1).await, 0);
        let (mut response, mut download) = client.get("/bytes?n=999999").stream().await.unwrap();
        drop(client);
        download.read_body(&mut response).await.unwrap();
        drop(download);
        assert_eq!(open_after(1).await, 0);
    });
}

#[test]
fn upgrades_and_pipelines_stay_on_http1() {
    over_http2(async |setup| {
        let server = setup.serve(acting());
        let client = server.client().build_host("a").unwrap();
        assert_eq!(
            client.get("/").header("Upgrade", "x").await.unwrap().version(),
            Version::HTTP_11
        );
        let mut response = client.get("/").await.unwrap();
        assert_eq!(response.version(), Version::HTTP_2);
        PipelineClient::new(client).send(&request(Method::GET, "/"), &mut response).await.unwrap();
        assert_eq!(response.version(), Version::HTTP_11);
    });
}

#[test]
fn a_mismatch_of_protocols_is_named() {
    over_http2(async |setup| {
        let only_http1 = setup.serve_as_is(acting());
        let error = only_http1.client().build().post("http://a/").await.unwrap_err();
        assert!(
            error.to_string().contains("does not speak HTTP/2") && !error.may_have_been_received()
        );

        let (client, _) =
            in_memory(async |mut peer| peer.stream.write_all(&setting(3, 100)).await.ok());
        let error = client.build().get("http://a/").await.unwrap_err();
        assert!(error.to_string().contains("speak only HTTP/2"), "{error}");

        let own = certificate("localhost");
        let config = zerohttp::rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions();
        let mut config = config
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![der(&own)], key(&own))
            .unwrap();
        config.alpn_protocols = vec![b"h2".into()];
        let tls = Tls::builder().config(config).hand_off("h2", async |_, _| {}).build().unwrap();
        let only_http2 = Setup { is_http2: false, ..setup }.serve(acting().tls(tls));
        let error =
            client_of(&only_http2, own.pem()).build().get("https://localhost/").await.unwrap_err();
        assert!(error.to_string().contains("speak only HTTP/2"), "{error}");
    });
}

#[test]
fn runtimes_share_a_connection_if_they_must_and_survive_its_runtime() {
    let server = Server::new(async |ctx: &mut RequestCtx| {
        let id = ctx.connection().id();
        write!(ctx.response, "{id}")
    });
    let server = start(server.http2(Http2Settings::new()));
    let client = Client::builder().http2_prior_knowledge(Http2Settings::new()).timeout(PATIENCE);
    let client =
        client.max_connections_per_origin(1).build_host(&server.local_addr().to_string()).unwrap();
    let [first, second] = [(); 2].map(|()| tokio::runtime::Runtime::new().unwrap());
    let id = text(first.block_on(client.get("/").into_future()));
    let call = |client: zerohttp::client::HostClient| {
        second.spawn(async move { text(client.get("/").await) })
    };
    let ids = second.block_on(join_all(vec![client.clone(); 500].into_iter().map(call)));
    assert!(ids.into_iter().all(|other| other.unwrap() == id));
    drop(first);
    assert_ne!(text(second.block_on(client.get("/").into_future())), id);
}
