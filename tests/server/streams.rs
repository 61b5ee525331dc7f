//! Responses that are sent piece by piece.

use std::io::{self, Write};
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use zerohttp::server::ResponseFilter;
use zerohttp::{Handler, RequestCtx, Response, Result, Server};

use crate::support::*;

async fn pieces(ctx: &mut RequestCtx) -> Result {
    if let Some(len) = ctx.request.query("len") {
        ctx.response.set_content_length(len.parse()?);
    }
    ctx.response.set_body("one ");
    let mut out = ctx.stream().await?;
    sleep(secs(5)).await;
    write!(out, "two {}", ctx.request.path()).await?;
    match ctx.request.path() {
        "/fail" => Err("failed")?,
        "/panic" => panic!(),
        _ => Ok(()),
    }
}

/// Holds its input back until it is flushed, and then gives it in brackets.
struct Brackets(&'static str, Vec<u8>);

impl ResponseFilter for Brackets {
    fn head(&mut self, response: &mut Response, len: Option<u64>) -> bool {
        response.headers_mut().append(format!("Len-{}", self.0.as_bytes()[0]), format!("{len:?}"));
        true
    }

    fn chunk(&mut self, input: &[u8], _: &mut Vec<u8>) -> io::Result<()> {
        Write::write_all(&mut self.1, input)
    }

    fn flush(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        let held = String::from_utf8(std::mem::take(&mut self.1)).unwrap();
        write!(output, "{}{held}{}", &self.0[..1], &self.0[1..])
    }
}

fn filtered(handler: impl Handler + Send + Sync) -> Server {
    Server::new(handler.around(async |ctx, next| {
        ctx.add_filter(Brackets("[]", Vec::new()));
        ctx.add_filter(Brackets("()", Vec::new()));
        next.run(ctx).await
    }))
}

#[test]
fn what_is_written_leaves_before_the_handler_waits() {
    in_each_setup(async |setup| {
        for (server, first, rest) in
            [(Server::new(pieces), "one ", "two /"), (filtered(pieces), "[(one )]", "[(two /)]")]
        {
            let server = setup.serve(server);
            let (start, mut peer) = (Instant::now(), server.send(GET).await);
            assert_eq!(peer.head().await.field("transfer-encoding"), Some("chunked"));
            assert_eq!((&*peer.chunk().await, start.elapsed()), (first, secs(0)));
            assert_eq!(peer.chunks().await.0, rest);
        }
    });
}

#[test]
fn a_finished_response_does_not_wait_for_a_slow_one_behind_it() {
    in_each_setup(async |setup| {
        let handler = async |ctx: &mut RequestCtx| {
            if ctx.request.path() == "/slow" {
                sleep(secs(5)).await;
            }
        };
        let server = setup.serve(Server::new(handler));
        let (start, mut peer) = (Instant::now(), server.send(get("/fast") + &get("/slow")).await);
        assert_eq!((peer.answer().await.status, start.elapsed()), (200, secs(0)));
        assert_eq!((peer.answer().await.status, start.elapsed()), (200, secs(5)));
    });
}

#[test]
fn a_stream_is_framed_by_its_length_or_for_http_1_0_by_a_close() {
    over_http1(async |setup| {
        let server = setup.serve(Server::new(pieces));
        let sized = server.ask(get("/?len=9")).await;
        assert_eq!((sized.brief(), sized.field("content-length")), ((200, "one two /"), Some("9")));
        let old = server.ask("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").await;
        assert_eq!((old.brief(), old.closes()), ((200, "one two /"), true));
    });
}

#[test]
fn a_failed_stream_never_looks_whole() {
    in_each_setup(async |setup| {
        let cases = [
            ("/fail", "4\r\none \r\n9\r\ntwo /fail\r\n"),
            ("/panic", "4\r\none \r\na\r\ntwo /panic\r\n"),
            ("/?len=10", "one two /"),
            ("/?len=8", "one "),
        ];
        let (server, log) = record_completions(Server::new(pieces));
        let server = setup.serve(server);
        for (target, sent) in cases {
            let mut peer = server.send(get(target) + GET).await;
            assert_eq!((peer.head().await.status, &*peer.rest().await), (200, sent), "{target}");
        }
        assert_eq!(log.lock().unwrap().iter().filter(|line| line.ends_with("false")).count(), 4);
        let server = setup.serve(filtered(pieces));
        for target in ["/fail", "/?len=10", "/?len=8"] {
            assert!(!server.send(get(target)).await.rest().await.contains("\r\n0\r\n"), "{target}");
        }
    });
}

#[test]
fn head_ends_an_endless_stream_and_keeps_the_connection() {
    async fn endless(ctx: &mut RequestCtx) -> Result {
        let mut out = ctx.stream().await?;
        loop {
            out.write_all("more").await?;
        }
    }
    in_each_setup(async |setup| {
        let (server, log) = record_completions(Server::new(endless));
        let server = setup.serve(server);
        let mut peer = server.send("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(2)).await;
        assert_eq!((peer.head().await.status, peer.head().await.status), (200, 200));
        assert_eq!(*log.lock().unwrap(), ["200 / 0 0 true"; 2]);
    });
}

#[test]
fn bodies_come_from_shared_bytes_readers_and_files() {
    in_each_setup(async |setup| {
        let text: String = (0..100_000).map(|number| format!("{number},")).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        let (bytes, file, len) =
            (bytes::Bytes::from(text.clone()), Arc::new(file), text.len() as u64);
        let handler = async move |ctx: &mut RequestCtx| {
            let reader = io::Cursor::new(bytes.clone());
            match ctx.request.path() {
                "/shared" => ctx.response.set_body_shared(bytes.clone()),
                "/sized" => ctx.response.set_body_reader(reader, Some(len)),
                "/chunked" => ctx.response.set_body_reader(reader, None),
                "/short-reader" => ctx.response.set_body_reader(reader, Some(len + 1)),
                "/short-file" => ctx.response.set_body_file(file.clone(), 0..len + 1),
                _ => ctx.response.set_body_file(file.clone(), 0..len),
            };
        };
        let server = setup.serve(Server::new(handler.clone()));
        let mut peer = server.connect();
        for path in ["/shared", "/sized", "/chunked", "/file"] {
            peer.send(get(path)).await;
            let answer = peer.answer().await;
            assert!(answer.body == text, "{path}");
            assert_eq!(answer.field("content-length").is_none(), path == "/chunked");
        }
        for path in ["/short-reader", "/short-file"] {
            let mut peer = server.send(get(path) + GET).await;
            assert_eq!(peer.head().await.field("content-length"), Some(&*(len + 1).to_string()));
            // A reset overtakes what waits for a window.
            let rest = peer.rest().await;
            assert!(rest == text || (setup.is_http2 && text.starts_with(&rest)), "{path}");
        }
        let server = setup.serve(filtered(handler));
        for path in ["/shared", "/sized", "/file"] {
            let answer = server.ask(get(path)).await;
            assert!(
                answer.body.replace(['[', '(', ')', ']'], "") == text
                    && answer.body.starts_with("[(")
            );
            assert_eq!(answer.field("content-length").is_some(), path == "/shared");
            assert_eq!(answer.field("len-40"), Some(&*format!("Some({len})")));
            assert_eq!(answer.field("len-91"), Some("None"));
        }
    });
}

#[test]
fn trailers_are_declared_and_make_a_body_chunked_except_for_http_1_0() {
    over_http1(async |setup| {
        let handler = async |ctx: &mut RequestCtx| {
            _ = ctx.response.set_body("x").trailers_mut().set("Sum", "1")
        };
        let server = setup.serve(Server::new(handler));
        let answer = server.ask(GET).await;
        assert_eq!(
            (&*answer.body, answer.field("trailer"), &*answer.trailers),
            ("x", Some("Sum"), "Sum: 1\r\n")
        );
        assert_eq!(server.ask("GET / HTTP/1.0\r\n\r\n").await.field("content-length"), Some("1"));
    });
}

#[test]
fn early_hints_keep_their_place_in_a_pipeline_and_skip_http_1_0() {
    async fn handler(ctx: &mut RequestCtx) -> io::Result<()> {
        if ctx.request.path() == "/page" {
            ctx.response.set_header("Link", "</a.css>; rel=preload");
        }
        ctx.early_hints().await
    }
    over_http1(async |setup| {
        let server = setup.serve(Server::new(handler));
        let mut peer = server.send(GET.to_owned() + &get("/page")).await;
        assert_eq!(peer.answer().await.status, 200);
        let hints = peer.head().await;
        assert_eq!((hints.status, hints.field("link")), (103, Some("</a.css>; rel=preload")));
        assert_eq!(peer.answer().await.status, 200);
        assert_eq!(server.ask("GET /page HTTP/1.0\r\n\r\n").await.status, 200);
    });
}

#[test]
fn a_writer_on_another_task_is_flushed_and_gets_backpressure() {
    async fn handler(ctx: &mut RequestCtx) -> Result {
        let mut out = ctx.stream().await?;
        let task = tokio::task::spawn_local(async move {
            out.write_all("first").await?;
            sleep(secs(5)).await;
            tokio::io::copy(&mut tokio::io::repeat(b'x').take(1 << 20), &mut out).await?;
            out.shutdown().await
        });
        Ok(task.await??)
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(handler));
        let (start, mut peer) = (Instant::now(), server.send(GET).await);
        peer.head().await;
        assert_eq!((&*peer.chunk().await, start.elapsed()), ("first", secs(0)));
        sleep(secs(10)).await;
        assert_eq!(peer.chunks().await.0.len(), 1 << 20);
    });
}

#[test]
fn filters_are_flushed_after_a_writer_has_had_to_wait() {
    async fn backlog_then_event(ctx: &mut RequestCtx) -> Result {
        let mut out = ctx.stream().await?;
        out.write_all("x".repeat(ctx.request.path()[1..].parse()?)).await?;
        out.flush().await?;
        out.write_all("event").await?;
        sleep(secs(20)).await;
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = setup.serve(filtered(backlog_then_event));
        let mut backlog = server.write_capacity() + 135_000;
        let (start, mut peer) = (Instant::now(), server.send(get(&format!("/{backlog}"))).await);
        peer.head().await;
        while backlog > 0 {
            backlog -= peer.chunk().await.matches('x').count();
        }
        assert_eq!((&*peer.chunk().await, start.elapsed()), ("[(event)]", secs(0)));
    });
}

#[test]
fn a_reader_is_held_to_its_length_even_if_trailers_make_it_chunked() {
    in_each_setup(async |setup| {
        let handler = async |ctx: &mut RequestCtx| {
            let len = ctx.request.path()[1..].parse().ok();
            ctx.response.set_body_reader(&b"12345"[..], len).trailers_mut().set("Sum", "1");
        };
        let server = setup.serve(Server::new(handler).max_requests_per_connection(1));
        for (target, is_whole) in [("/4", false), ("/5", true), ("/6", false)] {
            let received = server.send(get(target)).await.rest().await;
            assert_eq!(received.ends_with("0\r\nSum: 1\r\n\r\n"), is_whole, "{received:?}");
        }
    });
}

#[test]
fn head_ends_a_stream_quietly_however_the_error_is_wrapped() {
    async fn wrapping(ctx: &mut RequestCtx) -> Result<(), String> {
        let mut out = ctx.stream().await.unwrap();
        out.write_all("news").await.map_err(|error| format!("sending the news: {error}"))
    }
    in_each_setup(async |setup| {
        let server = Server::new(wrapping).on_complete(|done| assert!(done.error().is_none()));
        let server = setup.serve(server);
        let mut peer = server.send(GET.replace("GET", "HEAD") + GET).await;
        assert_eq!(peer.head().await.status, 200);
        assert_eq!(peer.answer().await.brief(), (200, "news"));
    });
}
