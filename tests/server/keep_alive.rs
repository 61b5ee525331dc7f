//! What a connection does after a response is what the response's head said.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::sleep;
use tracing::Level;
use zerohttp::{Error, RequestCtx, Result, Server, StatusCode, streaming};

use crate::support::*;

async fn ignore_the_body(ctx: &mut RequestCtx) -> Result {
    match ctx.request.path() {
        "/error" => Err(Error::from_status(StatusCode::FORBIDDEN))?,
        "/stream" => _ = ctx.stream().await?,
        "/stream-error" => {
            ctx.response.set_status(StatusCode::FORBIDDEN);
            ctx.stream().await?;
        }
        "/finish-then-fail" => {
            ctx.stream().await?.finish().await?;
            Err("failed")?
        }
        "/finish-then-panic" => {
            ctx.stream().await?.finish().await?;
            panic!("on purpose");
        }
        "/bad-hijack" => {
            ctx.response
                .set_status(StatusCode::SWITCHING_PROTOCOLS)
                .set_header("Upgrade", "a\r\nb");
            ctx.hijack().await?;
        }
        _ => {}
    }
    Ok(())
}

#[test]
fn the_head_says_whether_another_request_is_answered() {
    let chunk = |len: usize| format!("{len:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(len));
    let sized = |len: usize| (format!("Content-Length: {len}"), "x".repeat(len));
    let chunks = |len| ("Transfer-Encoding: chunked".to_owned(), chunk(len));
    // The target, the framing and the body, whether the body comes late, and whether it closes.
    let cases = [
        ("/error", sized(100), true, false),
        ("/error", sized(101), false, true),
        ("/error", chunks(100), false, false),
        ("/error", chunks(101), false, true),
        ("/error", chunks(1), true, true),
        ("/", chunks(5000), false, true),
        ("/stream", sized(1000), true, false),
        ("/stream", sized(1001), true, true),
        ("/stream", chunks(1000), true, false),
        ("/stream-error", sized(101), true, true),
        ("/stream-error", chunks(1), true, true),
        ("/finish-then-fail", sized(0), false, false),
        ("/finish-then-panic", sized(0), false, false),
        ("/bad-hijack", sized(0), false, true),
    ];
    over_http1(async |setup| {
        let server =
            Server::new(streaming(ignore_the_body)).max_drain_size(100).max_body_size(1000);
        let server = setup.serve(server);
        for (target, (framing, body), is_late, closes) in &cases {
            let name = format!("{target} with {framing}, {} bytes", body.len());
            let (early, late) = body.split_at(if *is_late { 0 } else { body.len() });
            let mut client = server.send(post(target, framing) + early).await;
            assert_eq!(client.answer().await.closes(), *closes, "{name}");
            client.send(late.to_owned() + LAST_GET).await;
            client.stream.shutdown().await.unwrap();
            assert_eq!(client.rest().await.starts_with("HTTP/1.1 200"), !closes, "{name}");
        }
    });
}

#[test]
fn a_body_that_is_discarded_does_not_look_whole_to_a_reader_left_behind() {
    over_http1(async |setup| {
        let (results, mut read) = tokio::sync::mpsc::unbounded_channel();
        let server = setup.serve_handler(streaming(async move |ctx: &mut RequestCtx| {
            let (mut body, results) = (ctx.body_reader(), results.clone());
            // Too long to leave at once, so the request is still under way when the reader starts.
            ctx.response.set_body(vec![b'x'; 4 << 20]);
            tokio::task::spawn_local(async move {
                results.send(body.read_to_end(&mut Vec::new()).await.is_ok()).unwrap();
            });
        }));
        let _client = server.send(chunked("/", "2\r\nhi\r\n0\r\n\r\n")).await;
        assert_eq!(read.recv().await, Some(false));
    });
}

#[test]
fn a_failure_after_a_declined_write_is_reported() {
    async fn failing(ctx: &mut RequestCtx) -> Result {
        _ = ctx.stream().await?.write_all("news").await;
        Err("the disk is full")?
    }
    in_each_setup(async |setup| {
        let (log, (errors, mut reported)) =
            (LogCapture::new(Level::ERROR), tokio::sync::mpsc::unbounded_channel());
        log.watch_this_thread();
        let server = Server::new(failing)
            .on_complete(move |done| _ = errors.send(done.error().map(Error::to_string)));
        let mut client = setup.serve(server).send(GET.replace("GET", "HEAD").repeat(2)).await;
        assert_eq!((client.head().await.closes(), client.head().await.status), (false, 200));
        assert_eq!(reported.recv().await.unwrap().as_deref(), Some("the disk is full"));
        assert!(log.text().contains("the disk is full"), "{}", log.text());
    });
}

#[test]
fn empty_lines_do_not_put_the_idle_deadline_off() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(hello));
        let mut client = server.send(GET).await;
        client.answer().await;
        let start = tokio::time::Instant::now();
        for piece in ["\r\n", "\r", "\n"] {
            sleep(secs(if piece == "\n" { 5 } else { 30 })).await;
            client.send(piece).await;
        }
        assert_eq!((&*client.rest().await, start.elapsed()), ("", secs(75)));
    });
}

#[test]
fn a_failure_while_the_handler_waits_is_reported() {
    struct Failing;
    impl zerohttp::server::ResponseFilter for Failing {
        fn head(&mut self, _: &mut zerohttp::Response, _: Option<u64>) -> bool {
            true
        }

        fn flush(&mut self, _: &mut Vec<u8>) -> std::io::Result<()> {
            Err(std::io::Error::other("the filter is stuck"))
        }
    }
    async fn write_and_wait(ctx: &mut RequestCtx) -> Result {
        if ctx.request.path() == "/filter" {
            ctx.add_filter(Failing);
        }
        let mut out = ctx.stream().await?;
        while tokio::time::timeout(secs(1), out.write_all([0; 16 << 10])).await.is_ok() {
            if ctx.request.path() == "/filter" {
                break;
            }
        }
        sleep(secs(100)).await;
        Ok(())
    }
    in_each_setup(async |setup| {
        let (errors, mut reported) = tokio::sync::mpsc::unbounded_channel();
        let report = move |done: &zerohttp::server::Completion<'_>| {
            _ = errors.send(done.error().map(Error::to_string))
        };
        let server = setup.serve(Server::new(write_and_wait).on_complete(report));
        for (target, cause) in [("/filter", "the filter is stuck"), ("/unread", "`write_timeout`")]
        {
            let _client = server.send(get(target)).await;
            let error = reported.recv().await.unwrap().expect(target);
            assert!(error.contains(cause), "{error}");
        }
    });
}
