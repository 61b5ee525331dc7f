//! The context's smaller promises: validators, redirects, clocks, signals and its own limits.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep};
use zerohttp::coding::{Coding, Level};
use zerohttp::{Handler, Method, Request, RequestCtx, Result, Server, StatusCode, streaming};

use crate::support::*;

#[test]
fn a_304_goes_by_whole_seconds_and_keeps_what_a_cache_needs() {
    in_each_setup(async |setup| {
        let server = setup.serve_handler(async |ctx: &mut RequestCtx| {
            let modified = SystemTime::UNIX_EPOCH + Duration::from_millis(784_111_777_900);
            ctx.response.set_last_modified(modified).set_content_type("text/html").set_body("page");
            ctx.response.set_header("ETag", "\"7\"").set_header("Vary", "Cookie");
            ctx.response.set_header("Cache-Control", "max-age=60");
            if !ctx.request.modified_since(modified) {
                ctx.response.not_modified();
            }
        });
        for (since, status) in [
            ("Sun, 06 Nov 1994 08:49:37 GMT", 304),
            ("Sunday, 06-Nov-94 08:49:37 GMT", 304),
            ("Sun Nov  6 08:49:38 1994", 304),
            ("Sun, 06 Nov 1994 08:49:36 GMT", 200),
            ("yesterday", 200),
        ] {
            let response =
                server.request(Request::new().set_header("If-Modified-Since", since)).await;
            assert_eq!(response.status(), status, "{since}");
            assert_eq!(response.header("last-modified"), Some("Sun, 06 Nov 1994 08:49:37 GMT"));
            assert!(
                ["etag", "vary", "cache-control"]
                    .iter()
                    .all(|name| response.headers().contains(name))
            );
            assert_eq!(response.content_type().is_some(), status == 200);
        }
    });
}

#[test]
fn a_redirect_stays_relative_and_cannot_add_a_field() {
    in_each_setup(async |setup| {
        let server = setup.serve_handler(async |ctx: &mut RequestCtx| {
            let status = ctx.request.path()[1..].parse::<StatusCode>().unwrap();
            ctx.response.redirect(status, ctx.request.query("to").unwrap());
        });
        for (target, status, location) in [
            ("/308?to=../next", 308, Some("../next")),
            ("/200?to=/home", 302, Some("/home")),
            ("/302?to=/%0D%0ASet-Cookie:a=b", 500, None),
        ] {
            let response = server.get(target).await;
            assert_eq!(
                (response.status().as_u16(), response.header("location")),
                (status, location)
            );
            assert!(!response.headers().contains("set-cookie"));
        }
    });
}

#[test]
fn the_clocks_tell_when_the_connection_opened_and_the_request_came_and_went() {
    async fn slow(ctx: &mut RequestCtx) {
        sleep(Duration::from_secs(5)).await;
        let waited = ctx.received_at() - ctx.connection().opened_at();
        write!(ctx.response, "after {waited:?}");
    }
    in_each_setup(async |setup| {
        let (sender, durations) = std::sync::mpsc::channel();
        let server = setup.serve(
            Server::new(slow).on_complete(move |done| sender.send(done.duration()).unwrap()),
        );
        let stream = server.dial();
        sleep(Duration::from_secs(3)).await;
        assert!(send_and_read_all(stream, LAST_GET).await.ends_with("after 3s"));
        assert_eq!(durations.try_recv(), Ok(Duration::from_secs(5)));
    });
}

#[test]
fn a_requests_own_write_timeout_replaces_the_servers() {
    async fn endless(ctx: &mut RequestCtx) -> Result {
        if ctx.request.path() == "/patient" {
            ctx.set_write_timeout(Duration::from_secs(90));
        }
        assert!(!ctx.response_has_begun());
        let mut body = ctx.stream().await?;
        assert!(ctx.response_has_begun());
        loop {
            body.write_all([0; 4096]).await?;
        }
    }
    in_each_setup(async |setup| {
        let (sender, mut ended) = tokio::sync::mpsc::unbounded_channel();
        let server = Server::new(endless).write_timeout(Duration::from_secs(2));
        let server =
            setup.serve(server.on_complete(move |done| sender.send(done.is_whole()).unwrap()));
        for (target, seconds) in [("/patient", 90), ("/", 2)] {
            let (mut stream, start) = (server.dial(), Instant::now());
            stream.write_all(GET.replacen('/', target, 1).as_bytes()).await.unwrap();
            assert_eq!((ended.recv().await, start.elapsed().as_secs()), (Some(false), seconds));
        }
    });
}

#[test]
fn a_handler_sees_a_shutdown_and_its_values_are_dropped_with_its_request() {
    in_each_setup(async |setup| {
        let resource = Rc::new(());
        let lent = Rc::clone(&resource);
        let wait = async |ctx: &mut RequestCtx| {
            let before = ctx.is_stopping();
            ctx.stopping().await;
            let after = ctx.is_stopping();
            write!(ctx.response, "{before} {after}");
        };
        let server = setup.serve_handler(wait.around(async move |ctx, next| {
            ctx.values.insert(Rc::clone(&lent));
            next.run(ctx).await
        }));
        let stop = async {
            eventually(|| Rc::strong_count(&resource) == 3).await;
            server.shutdown();
        };
        let response = tokio::join!(server.get("/"), stop).0;
        assert_eq!(
            (response.body(), response.connection_close()),
            (&b"false true"[..], !setup.is_http2)
        );
        assert_eq!(Rc::strong_count(&resource), 2);
    });
}

#[test]
fn a_buffer_over_the_pools_limit_is_not_kept() {
    async fn grow(ctx: &mut RequestCtx) {
        let found = ctx.response.body_mut().capacity();
        ctx.response.body_mut().reserve(ctx.request.path()[1..].parse().unwrap());
        ctx.response.set_body(if found >= 50_000 { "kept" } else { "fresh" });
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(grow).max_pooled_buffer_size(100_000));
        for (target, found) in [("/50000", "fresh"), ("/200000", "kept"), ("/0", "fresh")] {
            assert_eq!(server.get(target).await.body(), found.as_bytes());
        }
    });
}

#[test]
fn a_streamed_body_is_decoded_under_the_limit_and_a_bad_one_names_its_fault() {
    async fn measure(ctx: &mut RequestCtx) -> Result {
        let (mut body, mut len) = (ctx.decoded_body_reader()?, 0);
        while let Some(piece) = body.chunk().await? {
            len += piece.len();
        }
        write!(ctx.response, "{len}");
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(streaming(measure)).max_body_size(100_000));
        for &coding in Coding::ALL {
            let mut request = Request::new();
            request
                .set_method(Method::POST)
                .set_body(vec![0; 100_000])
                .encode_body(coding, Level::Default);
            assert_eq!(server.request(&mut request).await.body(), b"100000");
            if coding != Coding::Identity {
                request.body_mut().pop();
                assert_eq!(server.request(&mut request).await.status(), 400, "{coding:?}");
            }
            request.headers_mut().clear();
            request.set_body(vec![0; 100_001]).encode_body(coding, Level::Default);
            assert_eq!(server.request(&mut request).await.status(), 413, "{coding:?}");
            request.set_header("Content-Encoding", "compress");
            assert_eq!(server.request(&mut request).await.status(), 415);
        }
    });
}
