//! Who reads a request's body, and what happens to one that nobody reads.

use tokio::io::AsyncReadExt;
use zerohttp::{Error, Handler, RequestCtx, Result, Server, StatusCode, streaming};

use crate::support::*;

const EXPECT: &str = "Expect: 100-Continue\r\nContent-Length: 5";

async fn relay(ctx: &mut RequestCtx) -> Result {
    let mut out = ctx.stream().await?;
    let mut body = ctx.body_reader();
    while let Some(chunk) = body.chunk().await? {
        out.write_all(chunk).await?;
    }
    ctx.response.trailers_mut().clone_from(body.trailers());
    Ok(())
}

fn guarded() -> Server {
    Server::new(echo.around(async |ctx, next| {
        match ctx.request.path() {
            "/deny" => return Err(Error::from_status(StatusCode::FORBIDDEN)),
            "/small" => ctx.set_max_body_size(4),
            "/large" => ctx.set_max_body_size(1 << 30),
            _ => {}
        }
        next.run(ctx).await
    }))
}

#[test]
fn continue_goes_out_when_the_body_is_read() {
    in_each_setup(async |setup| {
        for (server, body) in
            [(Server::new(echo), "/hello"), (Server::new(streaming(relay)), "hello")]
        {
            let server = setup.serve(server);
            let mut peer = server.send(post("/", EXPECT)).await;
            assert_eq!(peer.head().await.status, 100);
            peer.send("hello").await;
            let answer = peer.answer().await;
            assert_eq!((answer.brief(), answer.closes()), ((200, body), false));
        }
    });
}

#[test]
fn a_refused_upload_is_not_invited() {
    in_each_setup(async |setup| {
        let server = setup.serve(guarded());
        for (path, status) in [("/deny", 403), ("/small", 413)] {
            let answer = server.ask(post(path, EXPECT)).await;
            assert_eq!((answer.status, answer.closes()), (status, !setup.is_http2));
        }
        let server = setup.serve(Server::new(streaming(relay)).max_body_size(4));
        assert_eq!(server.ask(post("/", EXPECT)).await.status, 413);
    });
}

#[test]
fn middleware_sets_the_limit_for_one_request() {
    in_each_setup(async |setup| {
        let server = setup.serve(guarded().max_body_size(10));
        let upload = |path| post(path, "Content-Length: 11") + "hello world";
        let mut peer = server.send(upload("/large") + &upload("/")).await;
        assert_eq!(peer.answer().await.brief(), (200, "/largehello world"));
        assert_eq!(peer.answer().await.status, 413);

        let chunked = |body| post("/small", "Transfer-Encoding: chunked") + body;
        assert_eq!(server.ask(chunked("2\r\nab\r\n2\r\ncd\r\n0\r\n\r\n")).await.status, 200);
        assert_eq!(server.ask(chunked("2\r\nab\r\n3\r\ncde\r\n")).await.status, 413);
    });
}

#[test]
fn an_unread_body_is_drained_up_to_the_bound_and_never_parsed() {
    over_http1(async |setup| {
        let smuggled = |len| get("/smuggled").repeat(1000)[..len].to_owned();
        let sized = |len| post("/deny", &format!("Content-Length: {len}")) + &smuggled(len);
        let chunked = |len| {
            post("/deny", "Transfer-Encoding: chunked")
                + &format!("{len:x}\r\n{}\r\n0\r\n\r\n", smuggled(len))
        };
        let cases = [
            (sized(20_000), true),
            (chunked(20_000), true),
            (sized(20_001), false),
            (chunked(20_001), false),
        ];
        let server = setup.serve(guarded().max_drain_size(20_000));
        for (request, goes_on) in cases {
            let mut peer = server.send(request + &get("/second")).await;
            assert_eq!(peer.answer().await.status, 403);
            match goes_on {
                true => assert_eq!(peer.answer().await.brief(), (200, "/second")),
                false => assert_eq!(peer.rest().await, ""),
            }
        }
    });
}

#[test]
fn asking_for_an_unread_body_is_loud() {
    in_each_setup(async |setup| {
        let peeking = echo.around(async |ctx, next| {
            assert_eq!((ctx.request.try_body(), ctx.has_unread_body()), (None, true));
            if ctx.request.path() == "/read" {
                ctx.read_body().await?;
            }
            ctx.response.set_header("Seen", ctx.request.body());
            next.run(ctx).await
        });
        let server = Server::new(peeking)
            .map_errors(|error, _, response| _ = response.set_body(error.to_string()));
        let server = setup.serve(server);
        let answer = server.ask(post("/read", "Content-Length: 2") + "hi").await;
        assert_eq!((answer.brief(), answer.field("seen")), ((200, "/readhi"), Some("hi")));
        let answer = server.ask(post("/", "Content-Length: 2") + "hi").await;
        assert!(answer.status == 500 && answer.body.contains("ctx.read_body()"), "{answer:?}");
    });
}

#[test]
fn the_request_is_read_while_the_response_is_written() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(streaming(relay)));
        let mut peer = server.send(post("/", "Transfer-Encoding: chunked")).await;
        assert_eq!(peer.head().await.status, 200);
        for word in ["one", "two"] {
            peer.send(format!("3\r\n{word}\r\n")).await;
            assert_eq!(peer.chunk().await, word);
        }
        peer.send("0\r\nSum: 6\r\n\r\n").await;
        assert_eq!(peer.chunks().await, (String::new(), "Sum: 6\r\n".into()));
    });
}

#[test]
fn owned_chunks_keep_their_bytes_while_others_are_read() {
    async fn keep(ctx: &mut RequestCtx) -> Result {
        let mut body = ctx.body_reader();
        let mut pieces = Vec::new();
        while let Some(piece) = body.owned_chunk().await? {
            assert!(!piece.is_empty());
            pieces.push(piece);
        }
        ctx.response.set_body(pieces.concat());
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(streaming(keep)));
        for len in [0, 5, 300_000, 200_000] {
            let text = String::from_iter((0..len / 5).map(|number| format!("{number:05}")));
            let answer = server.ask(post("/", &format!("Content-Length: {len}")) + &text).await;
            assert!(answer.brief() == (200, &text), "{len}");
        }
    });
}

#[test]
fn a_reader_yields_a_body_that_is_buffered_already() {
    in_each_setup(async |setup| {
        let server = setup.serve(Server::new(relay));
        let answer = server
            .ask(post("/", "Transfer-Encoding: chunked") + "2\r\nhi\r\n0\r\nA: b\r\n\r\n")
            .await;
        assert_eq!((answer.brief(), &*answer.trailers), ((200, "hi"), "A: b\r\n"));
    });
}

#[test]
fn trailers_that_belong_in_a_head_are_dropped_and_frame_nothing() {
    in_each_setup(async |setup| {
        let misplaced = "Vary: *\r\nContent-Type: text/plain\r\nContent-Length: 9\r\nHost: b\r\n\
                         Transfer-Encoding: chunked\r\nConnection: close\r\n";
        for server in [setup.serve(Server::new(relay)), setup.serve(Server::new(streaming(relay)))]
        {
            let kept = ["", "A: b\r\n", ""];
            let head = post("/", "Transfer-Encoding: chunked");
            let requests = kept.map(|kept| format!("{head}2\r\nhi\r\n0\r\n{misplaced}{kept}\r\n"));
            let mut peer = server.send(requests.concat()).await;
            for kept in kept {
                let answer = peer.answer().await;
                assert_eq!((answer.brief(), &*answer.trailers), ((200, "hi"), kept));
            }
        }
    });
}

#[test]
fn a_fault_in_the_body_keeps_its_status_however_it_is_wrapped() {
    in_each_setup(async |setup| {
        let wrapping = streaming(async |ctx: &mut RequestCtx| {
            let read = ctx.body_reader().read_to_end(&mut Vec::new()).await;
            read.map(drop).map_err(|error| format!("upload failed: {error}"))
        });
        let server = setup.serve(Server::new(wrapping).max_body_size(1));
        assert_eq!(server.ask(post("/", "Content-Length: 2") + "hi").await.status, 413);
    });
}

#[test]
fn a_cancelled_read_loses_nothing() {
    in_each_setup(async |setup| {
        let impatient = echo.around(async |ctx, next| {
            assert!(tokio::time::timeout(secs(1), ctx.read_body()).await.is_err());
            next.run(ctx).await
        });
        let server = setup.serve(Server::new(impatient));
        let mut peer = server.send(post("/", "Content-Length: 4") + "ab").await;
        tokio::time::sleep(secs(2)).await;
        peer.send("cd").await;
        assert_eq!(peer.answer().await.brief(), (200, "/abcd"));
    });
}

#[test]
fn handles_expire_with_their_request() {
    in_each_setup(async |setup| {
        let server = Server::per_worker(|| {
            let kept = std::cell::Cell::new(None);
            streaming(async move |ctx: &mut RequestCtx| -> Result {
                let Some((mut reader, mut writer)) = kept.take() else {
                    kept.set(Some((ctx.body_reader(), ctx.stream().await?)));
                    return Ok(());
                };
                let mut own = ctx.stream().await?;
                assert!(reader.chunk().await.is_err() && writer.write_all("stale").await.is_err());
                Ok(own.write_all(ctx.read_body().await?).await?)
            })
        });
        let server = setup.serve(server);
        let mut peer = server.send((post("/", "Content-Length: 2") + "hi").repeat(2)).await;
        assert_eq!(peer.answer().await.brief(), (200, ""));
        assert_eq!(peer.answer().await.brief(), (200, "hi"));
    });
}

#[test]
fn a_body_that_is_not_there_never_passes_for_an_empty_one() {
    async fn careless(ctx: &mut RequestCtx) -> Result {
        if ctx.request.path() == "/swap" {
            std::mem::swap(ctx.response.body_mut(), ctx.request.body_mut());
            return Ok(());
        }
        ctx.form().await?;
        match ctx.request.path() {
            "/form" => _ = ctx.form().await?,
            _ => _ = ctx.body_reader().chunk().await?,
        }
        Ok(())
    }
    in_each_setup(async |setup| {
        let server = Server::new(streaming(careless))
            .map_errors(|error, _, response| _ = response.set_body(error.to_string()));
        let server = setup.serve(server);
        let fields = "Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 3";
        for (target, cause) in
            [("/swap", "ctx.read_body()"), ("/form", "consumed"), ("/reader", "consumed")]
        {
            let answer = server.ask(post(target, fields) + "a=1").await;
            assert!(answer.status == 500 && answer.body.contains(cause), "{target}: {answer:?}");
        }
    });
}
