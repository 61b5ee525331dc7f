use std::sync::mpsc;

use tracing::Level;
use zerohttp::handlers::Traced;
use zerohttp::websocket::{Settings, WebSocket};
use zerohttp::{Error, Handler, RequestCtx, Result, Server, StatusCode, Trace};

use crate::support::*;
use crate::{echo, frame, next_text, open, opening, rest, serving};

#[test]
fn a_request_that_is_no_handshake_is_told_why() {
    over_http1(async |setup| {
        let (server, good) = (setup.serve(serving(Settings::new(), echo)), opening(""));
        let cases = [
            (GET.to_owned(), 426),
            (good.replace("Version: 13", "Version: 8"), 426),
            (good.replace("HTTP/1.1", "HTTP/1.0"), 426),
            (good.replace("GET", "POST"), 400),
            (good.replace("ZQ==", "ZQ"), 400),
            (opening("Content-Length: 1\r\n") + "x", 400),
        ];
        for (request, status) in cases {
            let answer = server.ask(&request).await;
            assert_eq!(answer.status, status, "{request}");
            assert_eq!(answer.field("sec-websocket-version"), (status == 426).then_some("13"));
        }
    });
    over_http2(async |setup| {
        assert_eq!(setup.serve(serving(Settings::new(), echo)).status("/").await, 426)
    });
}

#[test]
fn only_the_own_origin_and_those_allowed_get_in() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new().allow_origin("https://App.test/"), echo));
        let open = setup.serve(serving(Settings::new().allow_any_origin(), echo));
        let cases = [
            ("http://a.test", 101),
            ("https://A.test", 101),
            ("http://a.test:80", 101),
            ("https://app.test", 101),
            ("http://app.test", 403),
            ("http://a.test:81", 403),
            ("https://a.test.evil.test", 403),
            ("null", 403),
        ];
        for (origin, status) in cases {
            let request = opening(&format!("Origin: {origin}\r\n"));
            assert_eq!(server.send(&request).await.head().await.status, status, "{origin}");
            assert_eq!(open.send(&request).await.head().await.status, 101);
        }
    });
}

#[test]
fn the_server_chooses_a_subprotocol_and_compression_if_it_is_set_to() {
    over_http1(async |setup| {
        let offer = "Sec-WebSocket-Protocol: v0, v1\r\nSec-WebSocket-Protocol: v2\r\n\
                     Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n";
        let set = Settings::new().protocols(["v3", "v2", "v1"]).compress(true);
        for (settings, protocol) in [(set, Some("v2")), (Settings::new(), None)] {
            let head = setup.serve(serving(settings, echo)).send(opening(offer)).await.head().await;
            assert_eq!(head.field("sec-websocket-accept"), Some("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
            assert_eq!(head.field("sec-websocket-protocol"), protocol);
            assert_eq!(head.field("sec-websocket-extensions").is_some(), protocol.is_some());
        }
    });
}

#[test]
fn requests_before_it_are_answered_and_frames_behind_it_are_kept() {
    over_http1(async |setup| {
        let server = setup.serve(serving(Settings::new(), echo));
        let wire =
            [GET.into(), opening("").into_bytes(), frame(0x81, "hi"), frame(0x88, "")].concat();
        let mut client = server.send(wire).await;
        assert_eq!([client.answer().await.status, client.head().await.status], [426, 101]);
        assert_eq!(rest(&mut client).await, b"\x81\x02hi\x88\x00");
    });
}

#[test]
fn middleware_has_the_last_word_and_the_hook_sees_the_101() {
    over_http1(async |setup| {
        let handler =
            (async |ctx: &mut RequestCtx| ctx.websocket(echo)).around(async |ctx, next| {
                ctx.values.insert(7_u8);
                next.respond(ctx).await?;
                ctx.response.set_header("X-Seen", "yes");
                match ctx.request.header("x-then") {
                    Some("fail") => return Err(Error::from_status(StatusCode::FORBIDDEN)),
                    Some(_) => _ = ctx.response.set_status(StatusCode::CONFLICT),
                    None => {}
                }
                Ok(())
            });
        let (told, heard) = mpsc::channel();
        let server = setup.serve(Server::new(handler).on_complete(move |done| {
            told.send((done.status().unwrap().as_u16(), done.value::<u8>().copied())).unwrap();
        }));
        for (fields, status) in [("", 101), ("X-Then: fail\r\n", 403), ("X-Then: edit\r\n", 409)] {
            let head = server.send(opening(fields)).await.head().await;
            assert_eq!((head.status, head.field("x-seen")), (status, Some("yes")));
            assert_eq!(heard.try_recv(), Ok((status, Some(7))));
        }
    });
}

#[test]
fn the_trace_of_the_handshake_covers_the_function_and_its_failure() {
    async fn tell_id(mut socket: WebSocket) -> Result {
        next_text(&mut socket).await;
        tracing::error!("from the function");
        socket.send(Trace::current().unwrap().request_id()).await?;
        Err("failed".into())
    }
    over_http1(async |setup| {
        let log = LogCapture::new(Level::ERROR);
        log.watch_this_thread();
        let handler = Traced::new(async |ctx: &mut RequestCtx| ctx.websocket(tell_id));
        let server = setup.serve(Server::new(handler));
        let mut socket = open(&server, Settings::new()).await;
        socket.send("hi").await.unwrap();
        let span = format!("request{{id={} trace_id=", next_text(&mut socket).await);
        assert_eq!(socket.recv().await, Ok(None));
        let log = log.text();
        assert_eq!(log.lines().filter(|line| line.contains(&span)).count(), 2, "{log}");
    });
}

#[test]
fn settings_made_of_a_peers_text_fail_the_handshake_without_a_panic() {
    async fn mirror(ctx: &mut zerohttp::RequestCtx) -> zerohttp::Result {
        let mut settings = Settings::new().protocols(ctx.request.header("sec-websocket-protocol"));
        if let Some(origin) = ctx.request.header("origin") {
            settings = settings.allow_origin(origin);
        }
        ctx.websocket_with(&settings, echo)
    }
    over_http1(async |setup| {
        let server = setup.serve_handler(mirror);
        for field in ["Origin: null\r\n", "Sec-WebSocket-Protocol: a b\r\n"] {
            assert_eq!(server.ask(opening(field)).await.status, 500);
        }
        assert_eq!(server.stats().panics, 0);

        let settings = Settings::new().protocols(["a\r\nb"]);
        let client = server.client().build();
        let mut request = request(zerohttp::Method::GET, "ws://a.test/");
        let opened = client.websocket_with(&settings, &mut request, &mut Default::default()).await;
        assert!(format!("{:?}", opened.unwrap_err()).contains("subprotocol"));
    });
}
