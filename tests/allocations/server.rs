//! A warm worker allocates nothing, over real sockets.

use std::io::{Read, Write};
use std::net::TcpStream;

use zerohttp::{Cookie, Handler, RequestCtx, Result, Server, streaming};

use crate::counting::Allocations;
use crate::support::{GET, expecting, secs, start_workers};

const REQUESTS: usize = 10_000;

const BROWSER: &str = "GET /caf%C3%A9/../shop/shoes?colour=dark+red&page=2 HTTP/1.1\r\n\
    Host: www.example.com\r\n\
    Connection: keep-alive\r\n\
    sec-ch-ua: \"Chromium\";v=\"140\", \"Not=A?Brand\";v=\"24\"\r\n\
    sec-ch-ua-mobile: ?0\r\n\
    sec-ch-ua-platform: \"Linux\"\r\n\
    Upgrade-Insecure-Requests: 1\r\n\
    User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0.0.0\r\n\
    Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,*/*;q=0.8\r\n\
    Sec-Fetch-Site: same-origin\r\n\
    Sec-Fetch-Mode: navigate\r\n\
    Sec-Fetch-User: ?1\r\n\
    Sec-Fetch-Dest: document\r\n\
    Referer: https://www.example.com/shop\r\n\
    Accept-Encoding: gzip, deflate, br, zstd\r\n\
    Accept-Language: en-GB\r\n\
    Cookie: session=6f1c2a9b; theme=dark\r\n\r\n";
const SIZED: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nzero-copy";
const CHUNKED: &str = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n\
    4;note=1\r\nzero\r\n5\r\n-copy\r\n0\r\n\r\n";

/// What a worker allocates for [`REQUESTS`] warm requests, or 100 MB of them, sent `depth` at a time.
/// Every response has to end with `ending`.
pub fn allocations<H: Handler>(
    handler: fn() -> H,
    request: &str,
    depth: usize,
    ending: &str,
) -> u64 {
    let allocations = Allocations::new();
    let server = Server::per_worker(move || {
        allocations.watch_this_thread();
        handler()
    });
    let server = start_workers(1, server);
    let mut client = TcpStream::connect(server.local_addr()).unwrap();
    let batch = request.repeat(depth);
    let mut exchange = || {
        client.write_all(batch.as_bytes()).unwrap();
        let (mut answers, mut buffer) = (String::new(), [0; 16 * 1024]);
        while answers.matches(ending).count() < depth {
            let read = client.read(&mut buffer).unwrap();
            answers += str::from_utf8(&buffer[..read]).unwrap();
            assert!(read > 0 && !answers.contains("nosniff"), "{answers}");
        }
        assert!(answers.starts_with("HTTP/1.1 200 ") && answers.ends_with(ending), "{answers}");
    };
    (0..10).for_each(|_| exchange());
    let warm = allocations.count();
    (0..REQUESTS.min(100_000_000 / request.len()) / depth).for_each(|_| exchange());
    allocations.count() - warm
}

async fn read_the_head(ctx: &mut RequestCtx) {
    let (request, response) = (&ctx.request, &mut ctx.response);
    let (colour, language) = (request.query("colour"), request.header("accept-language"));
    write!(response, "{} {} {}", request.path(), colour.unwrap(), language.unwrap());
}

async fn echo(ctx: &mut RequestCtx) {
    ctx.response.set_body(ctx.request.body());
}

#[test]
fn the_count_sees_a_handler_allocate() {
    async fn wasteful(ctx: &mut RequestCtx) {
        ctx.response.set_body(std::hint::black_box(String::from("wasted")));
    }
    assert_eq!(allocations(|| wasteful, GET, 16, "wasted"), REQUESTS as u64);
}

#[test]
fn a_browsers_get() {
    assert_eq!(allocations(|| read_the_head, BROWSER, 1, "/shop/shoes dark red en-GB"), 0);
}

#[test]
fn a_pipelined_batch() {
    assert_eq!(allocations(|| read_the_head, BROWSER, 16, "/shop/shoes dark red en-GB"), 0);
}

#[test]
fn a_sized_post() {
    assert_eq!(allocations(|| echo, SIZED, 1, "\r\n\r\nzero-copy"), 0);
}

#[test]
fn a_post_that_draws_on_the_memory_budget() {
    async fn measure(ctx: &mut RequestCtx) -> Result {
        let (mut reader, mut len) = (ctx.body_reader(), 0);
        while let Some(piece) = reader.chunk().await? {
            len += piece.len();
        }
        write!(ctx.response, "{len} bytes, counted: {}", ctx.server_stats().memory_used > 0);
        Ok(())
    }
    let allocations = Allocations::new();
    let server = Server::per_worker(move || {
        allocations.watch_this_thread();
        measure
    });
    let server = start_workers(1, server);
    let mut client = TcpStream::connect(server.local_addr()).unwrap();
    // With `Expect` every body has to be waited for, so the first warms that path too.
    let steps = [
        (expecting("/", 70_000), "Continue\r\n\r\n"),
        ("x".repeat(70_000), "70000 bytes, counted: true"),
    ];
    let mut exchange = || {
        for (sent, ending) in &steps {
            client.write_all(sent.as_bytes()).unwrap();
            let (mut answer, mut buffer) = (Vec::new(), [0; 1024]);
            while !answer.ends_with(ending.as_bytes()) {
                let read = client.read(&mut buffer).unwrap();
                assert!(read > 0, "{}", answer.escape_ascii());
                answer.extend_from_slice(&buffer[..read]);
            }
        }
    };
    (0..10).for_each(|_| exchange());
    let warm = allocations.count();
    (0..1000).for_each(|_| exchange());
    assert_eq!(allocations.count(), warm);
}

#[test]
fn a_request_and_a_response_that_are_too_large_for_a_context_to_keep() {
    async fn measure(ctx: &mut RequestCtx) {
        let len = ctx.response.set_body(ctx.request.body()).body().len();
        write!(ctx.response.set_body(""), "{len} bytes");
    }
    let head = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 900000\r\n\r\n";
    let request = head.to_owned() + &"x".repeat(900_000);
    assert_eq!(allocations(|| measure, &request, 1, "900000 bytes"), 0);
}

#[test]
fn a_chunked_post() {
    assert_eq!(allocations(|| echo, CHUNKED, 1, "\r\n\r\nzero-copy"), 0);
}

#[test]
fn cookies_and_a_form() {
    async fn sign_in(ctx: &mut RequestCtx) {
        let (theme, user) = (ctx.request.cookie("theme"), ctx.request.form().unwrap().get("user"));
        ctx.response.set_cookie(Cookie::new("session", "7").with_path("/"));
        write!(ctx.response, "{} likes it {}", user.unwrap(), theme.unwrap());
    }
    let request = "POST / HTTP/1.1\r\nHost: a\r\nCookie: a=1; theme=dark\r\n\
        Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 16\r\n\r\n\
        x=1&user=Ann+Lee";
    assert_eq!(allocations(|| sign_in, request, 1, "Ann Lee likes it dark"), 0);
}

#[test]
fn two_middlewares_and_a_typed_value() {
    struct User(u32);
    async fn greet(ctx: &mut RequestCtx) {
        write!(ctx.response, "user {}", ctx.values.get::<User>().unwrap().0);
    }
    let handler = || {
        greet
            .around(async |ctx, next| {
                ctx.values.insert(User(7));
                next.run(ctx).await
            })
            .around(async |ctx, next| {
                next.run(ctx).await?;
                ctx.response.set_header("X-Frame-Options", "DENY").append_body("!");
                Ok(())
            })
    };
    assert_eq!(allocations(handler, GET, 1, "user 7!"), 0);
}

#[test]
fn a_streamed_request_and_response() {
    async fn relay(ctx: &mut RequestCtx) -> Result {
        let mut body = ctx.body_reader();
        let mut out = ctx.stream().await?;
        while let Some(chunk) = body.chunk().await? {
            out.write_all(chunk).await?;
        }
        Ok(write!(out, "{}", 7).await?)
    }
    assert_eq!(allocations(|| streaming(relay), CHUNKED, 1, "1\r\n7\r\n0\r\n\r\n"), 0);
}

#[test]
fn a_handler_that_waits_on_a_timer() {
    async fn nap(ctx: &mut RequestCtx) {
        // Most requests only start a timer, since one that fires takes a millisecond.
        tokio::select! {
            biased;
            () = tokio::time::sleep(secs(1) / 1000) => {}
            () = tokio::task::yield_now(), if ctx.request_number() % 100 != 1 => {}
        }
        ctx.response.set_body("rested");
    }
    assert_eq!(allocations(|| nap, GET, 1, "rested"), 0);
}

#[test]
fn a_handler_that_waits_on_a_channel_from_another_thread() {
    let handler = || {
        let (ask, mut asked) = tokio::sync::watch::channel(());
        let (answer, answered) = tokio::sync::watch::channel(());
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            while runtime.block_on(asked.changed()).is_ok() && answer.send(()).is_ok() {}
        });
        async move |ctx: &mut RequestCtx| -> Result {
            let mut answered = answered.clone();
            answered.mark_unchanged();
            ask.send(())?;
            answered.changed().await?;
            ctx.response.set_body("answered");
            Ok(())
        }
    };
    assert_eq!(allocations(handler, GET, 1, "answered"), 0);
}

#[test]
fn a_new_connection() {
    let allocations = Allocations::new();
    let server = Server::per_worker(move || {
        allocations.watch_this_thread();
        echo
    });
    let server = start_workers(1, server);
    let last = "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    let visit = |round: usize| {
        let mut client = TcpStream::connect(server.local_addr()).unwrap();
        // Either side may be the one to close.
        client.write_all([GET, last][round % 2].as_bytes()).unwrap();
        assert!(client.read(&mut [0; 1024]).unwrap() > 0);
        drop(client);
        while server.stats().connections_open > 0 {
            std::thread::yield_now();
        }
    };
    (0..10).for_each(visit);
    let warm = allocations.count();
    (0..1000).for_each(visit);
    assert_eq!(allocations.count() - warm, 0);
}
