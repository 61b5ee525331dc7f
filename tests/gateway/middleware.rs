//! What middleware does to a ready-made handler's response, it does at any size and timing.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::sleep;
use zerohttp::handlers::{Cors, Router};
use zerohttp::server::BoxHandler;
use zerohttp::{
    Cookie, Error, Handler, Method, Next, RequestCtx, Result, Server, StatusCode, streaming,
};

use crate::support::*;
use crate::{in_each_pairing, proxy_to};

const SIZES: [usize; 4] = [5, 8_000, 30_000, 200_000];
const LATE: Duration = Duration::from_millis(50);
const FIELDS: [(&str, &str); 4] = [
    ("x-internal", "secret"),
    ("cache-control", "public, max-age=60"),
    ("access-control-allow-origin", "*"),
    ("set-cookie", "up=3"),
];

/// What a target such as `/late/chunked/8000` asks for.
#[derive(Clone, Copy)]
struct Shape {
    is_late: bool,
    is_sized: bool,
    len: usize,
}

impl Shape {
    fn of(target: &str) -> Self {
        let len = target.rsplit('/').next().unwrap().parse().unwrap();
        Self { is_late: target.contains("late"), is_sized: target.contains("sized"), len }
    }
}

fn text(len: usize) -> &'static str {
    static TEXT: LazyLock<String> = LazyLock::new(|| prose(SIZES[3]));
    &TEXT[..len]
}

fn targets() -> impl Iterator<Item = (String, &'static str)> {
    let kinds = ["prompt/sized", "prompt/chunked", "late/sized", "late/chunked"];
    kinds.into_iter().flat_map(|kind| SIZES.map(|len| (format!("/{kind}/{len}"), text(len))))
}

async fn upstream(ctx: &mut RequestCtx) -> Result {
    let shape = Shape::of(ctx.request.path());
    ctx.response.headers_mut().extend(FIELDS);
    if shape.is_sized {
        ctx.response.set_content_length(shape.len as u64);
    }
    let mut body = ctx.stream().await?;
    if shape.is_late {
        sleep(LATE).await;
    }
    Ok(body.write_all(text(shape.len)).await?)
}

#[cfg(feature = "tower")]
fn service() -> impl Handler + Send + Sync {
    let app: axum::Router = axum::Router::new().fallback(async |uri: http::Uri| {
        let shape = Shape::of(uri.path());
        let body = match (shape.is_late, shape.is_sized) {
            (false, true) => axum::body::Body::from(text(shape.len)),
            _ => axum::body::Body::from_stream(futures_util::stream::once(async move {
                if shape.is_late {
                    sleep(LATE).await;
                }
                std::io::Result::Ok(text(shape.len))
            })),
        };
        (FIELDS, body)
    });
    zerohttp::handlers::tower::ServiceHandler::new(app)
}

/// Runs `test` on what `wrap` makes of each ready-made handler, in each pairing of protocols.
#[track_caller]
fn with_each_handler<H: Handler>(
    wrap: impl Fn(BoxHandler) -> H,
    test: impl AsyncFn(&ServerUnderTest, &str, &str),
) {
    let site = Site::new(&[]);
    for (target, body) in targets() {
        site.write(&target[1..], body);
    }
    in_each_pairing(async |front, back| {
        let upstream = back.serve(Server::new(upstream));
        let mut handlers = vec![("proxy", BoxHandler::new(proxy_to(upstream.client())))];
        if !back.is_http2 {
            let files = site.files().around(async |ctx, next| {
                ctx.response.headers_mut().extend(FIELDS[..2].iter().copied());
                next.run(ctx).await
            });
            handlers.push(("files", BoxHandler::new(files)));
            #[cfg(feature = "tower")]
            handlers.push(("tower", BoxHandler::new(service())));
        }
        for (name, handler) in handlers {
            let server = front.serve_handler(wrap(handler));
            for (target, body) in targets() {
                eprintln!("{name} {target}");
                test(&server, &target, body).await;
            }
        }
    });
}

#[test]
fn it_edits_the_head() {
    async fn censor(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        next.run(ctx).await?;
        ctx.response.headers_mut().remove("x-internal");
        ctx.response.set_status(StatusCode::ACCEPTED).set_header("Cache-Control", "no-store");
        ctx.response.trailers_mut().set("X-Checked", "yes");
        Ok(())
    }
    with_each_handler(
        |handler| handler.around(censor),
        async |server, target, body| {
            let response = server.get(target).await;
            assert!(brief(&response) == (202, body));
            assert_eq!(response.header("x-internal"), None);
            assert!(response.headers().get_all("cache-control").eq(["no-store"]));
            assert_eq!(response.trailers().get("x-checked"), Some("yes"));
        },
    );
}

#[test]
fn it_replaces_the_body_or_leaves_it_out_or_fails() {
    async fn overrule(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        next.run(ctx).await?;
        match ctx.request.header("x-verdict") {
            Some("replace") => ctx.response.set_body("other"),
            Some("unchanged") => ctx.response.set_status(StatusCode::NOT_MODIFIED),
            _ => return Err(Error::from_status(StatusCode::FORBIDDEN)),
        };
        Ok(())
    }
    with_each_handler(
        |handler| handler.around(overrule),
        async |server, target, _| {
            for (verdict, expected) in [
                ("replace", (200, "other")),
                ("unchanged", (304, "")),
                ("no", (403, "Forbidden\n")),
            ] {
                assert_eq!(brief(&server.call(target, &[("X-Verdict", verdict)]).await), expected);
            }
        },
    );
}

#[test]
fn it_goes_on_with_a_stream_of_its_own() {
    async fn sign(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        next.run(ctx).await?;
        ctx.response.headers_mut().remove("content-length");
        Ok(ctx.stream().await?.write_all("signed").await?)
    }
    with_each_handler(
        |handler| handler.around(sign),
        async |server, target, body| assert!(server.text(target).await == format!("{body}signed")),
    );
}

#[test]
fn it_reads_the_body_up_to_a_limit() {
    async fn shout(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        next.run(ctx).await?;
        let louder = ctx.read_response_body(30_000).await?.to_ascii_uppercase();
        ctx.response.set_body(louder).append_body("!");
        Ok(())
    }
    with_each_handler(
        |handler| handler.around(shout),
        async |server, target, body| {
            let response = server.get(target).await;
            match body.len() {
                ..=30_000 => assert!(brief(&response) == (200, &(body.to_uppercase() + "!"))),
                _ => assert_eq!(response.status(), 500),
            }
        },
    );
}

#[test]
fn a_large_body_that_it_reads_is_on_the_budget() {
    async fn measure(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        next.run(ctx).await?;
        let len = ctx.read_response_body(u64::MAX).await?.len() as u64;
        assert!(len < 200_000 || ctx.server_stats().memory_used >= len);
        Ok(())
    }
    in_each_pairing(async |front, back| {
        let upstream = back.serve(Server::new(upstream));
        let gateway = front.serve_handler(proxy_to(upstream.client()).around(measure));
        for (target, body) in targets().filter(|(target, _)| target.contains("late")) {
            assert!(gateway.text(&target).await == body, "{target}");
            // The window that it came through goes back at the next review.
            tokio::time::sleep(secs(2)).await;
            assert_eq!(gateway.stats().memory_used, 0, "{target}");
        }
    });
}

#[test]
fn reading_a_body_takes_no_memory_on_the_upstreams_word() {
    in_each_setup(async |setup| {
        let (client, _) = in_memory(|mut peer| async move {
            peer.head().await?;
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", 1_u64 << 33);
            peer.send(head + "part").await?;
            sleep(secs(2)).await;
            Some(())
        });
        let gateway = setup.serve_handler(proxy_to(client).around(read_all));
        let mut visitor = gateway.send(get("/")).await;
        sleep(secs(1)).await;
        assert!(gateway.stats().memory_used < 1 << 20);
        assert_eq!(visitor.head().await.status, 502);
    });
}

async fn read_all(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
    next.run(ctx).await?;
    ctx.read_response_body(u64::MAX).await?;
    Ok(())
}

#[cfg(feature = "tower")]
#[test]
fn it_does_not_read_a_body_as_whole_that_lacks_its_declared_length() {
    in_each_setup(async |setup| {
        let app: axum::Router = axum::Router::new().fallback(async |uri: http::Uri| {
            let late = futures_util::stream::once(async {
                sleep(LATE).await;
                std::io::Result::Ok("hello")
            });
            ([("content-length", uri.path()[1..].to_owned())], axum::body::Body::from_stream(late))
        });
        let service = zerohttp::handlers::tower::ServiceHandler::new(app);
        let server = setup.serve_handler(service.around(read_all));
        for (target, status) in [("/4", 500), ("/5", 200), ("/6", 500)] {
            assert_eq!(server.status(target).await, status, "{target}");
        }
    });
}

#[test]
fn a_body_that_it_stops_waiting_for_does_not_look_whole() {
    over_http1(async |setup| {
        let (client, _) = in_memory(|mut peer| async move {
            peer.head().await?;
            peer.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\none\r\n").await?;
            std::future::pending().await
        });
        let gateway = setup.serve_handler(proxy_to(client).around(async |ctx, next| {
            next.run(ctx).await?;
            _ = tokio::time::timeout(secs(1), ctx.stream()).await;
            Ok(())
        }));
        let client = gateway.client().build_host("a").unwrap();
        let mut response = zerohttp::Response::new();
        assert!(client.send(&mut request(Method::GET, "/"), &mut response).await.is_err());
    });
}

#[test]
fn it_appends_to_the_body() {
    async fn sign(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        next.run(ctx).await?;
        write!(ctx.response, "signed {}", 7);
        if ctx.request.headers().contains("x-read") {
            ctx.read_response_body(u64::MAX).await?;
        }
        ctx.response.append_body("!");
        Ok(())
    }
    with_each_handler(
        |handler| handler.around(sign),
        async |server, target, body| {
            for fields in [&[][..], &[("X-Read", "1")]] {
                let response = server.call(target, fields).await;
                assert!(brief(&response) == (200, &format!("{body}signed 7!")));
            }
        },
    );
}

#[test]
fn it_never_takes_a_body_that_is_not_in_memory_for_an_empty_one() {
    async fn shout(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        next.run(ctx).await?;
        if ctx.request.headers().contains("x-edit") {
            ctx.response.body_mut().push(b'!');
        } else {
            let louder = [ctx.response.body(), b"!"].concat();
            ctx.response.set_body(louder);
        }
        Ok(())
    }
    with_each_handler(
        |handler| handler.around(shout),
        async |server, target, body| {
            for fields in [&[][..], &[("X-Edit", "1")]] {
                let response = server.call(target, fields).await;
                assert!(response.status() == 500 || brief(&response) == (200, &format!("{body}!")));
            }
            assert_eq!(server.stats().panics, 0);
        },
    );
}

#[test]
fn when_it_fails_its_own_fields_stay_and_the_relayed_ones_go() {
    async fn refuse(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        ctx.response.set_header("X-Before", "1").set_cookie(Cookie::new("before", "1"));
        next.run(ctx).await?;
        ctx.response.set_header("X-After", "2").set_cookie(Cookie::new("after", "2"));
        Err(Error::from_status(StatusCode::FORBIDDEN))
    }
    in_each_setup(async |setup| {
        let (client, _) =
            answering(|_| reply(200, "X-Internal: secret\r\nSet-Cookie: up=3\r\n", ""));
        let mut handlers: Vec<BoxHandler> = vec![BoxHandler::new(proxy_to(client))];
        #[cfg(feature = "tower")]
        handlers.push(BoxHandler::new(service()));
        for handler in handlers {
            let response = setup.serve_handler(handler.around(refuse)).get("/late/5").await;
            let fields = ["x-before", "x-after", "x-internal"].map(|name| response.header(name));
            assert_eq!((response.status().as_u16(), fields), (403, [Some("1"), Some("2"), None]));
            assert!(response.headers().get_all("set-cookie").eq(["before=1", "after=2"]));
        }
    });
}

#[test]
fn early_hints_carry_no_field_that_it_would_have_removed() {
    in_each_setup(async |setup| {
        let hints = "HTTP/1.1 103 X\r\nLink: </a.css>\r\nX-Internal: secret\r\n\r\n";
        let (client, _) = answering(move |_| hints.to_owned() + &ok(""));
        let gateway = setup.serve_handler(proxy_to(client));
        let head = gateway.send(GET).await.head().await;
        let fields = ["link", "x-internal"].map(|name| head.field(name));
        assert_eq!((head.status, fields), (103, [Some("</a.css>"), None]));
    });
}

#[cfg(feature = "tower")]
#[test]
fn a_service_cannot_accept_an_upload_that_is_declared_too_large() {
    in_each_setup(async |setup| {
        let app: axum::Router = axum::Router::new().fallback(async |body: axum::body::Body| body);
        let server = setup.serve_handler(zerohttp::handlers::tower::ServiceHandler::new(app));
        let mut visitor = server.send(post("/", "Content-Length: 50000000")).await;
        assert_eq!(visitor.head().await.status, 413);
    });
}

#[test]
fn cors_has_the_last_word() {
    async fn maybe_stream(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        next.run(ctx).await?;
        if ctx.request.header("x-stream") == Some("yes") {
            ctx.stream().await?;
        }
        Ok(())
    }
    with_each_handler(
        |handler| Cors::new(handler.around(maybe_stream)).allow_origin("https://app.test"),
        async |server, target, _| {
            for (origin, is_allowed) in [("https://app.test", true), ("https://evil.test", false)] {
                for streams in ["no", "yes"] {
                    let fields = [("Origin", origin), ("X-Stream", streams)];
                    let response = server.call(target, &fields).await;
                    let allowed = response.headers().get_all("access-control-allow-origin");
                    assert!(allowed.eq(is_allowed.then_some(origin)), "{fields:?}");
                    assert!(response.headers().has_token("vary", "origin"));
                }
            }
        },
    );
}

#[test]
fn a_cookie_that_it_has_set_is_not_made_public() {
    async fn session(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
        ctx.response.set_header("Cache-Control", "no-store").set_header("Set-Cookie", "id=7");
        next.run(ctx).await
    }
    with_each_handler(
        |handler| handler.around(session),
        async |server, target, _| {
            assert!(server.get(target).await.headers().has_token("cache-control", "no-store"));
        },
    );
}

#[test]
fn it_edits_or_refuses_an_upgrade() {
    over_http1(async |setup| {
        let (client, _) = in_memory(|mut peer| async move {
            peer.head().await?;
            let fields = "Connection: upgrade\r\nUpgrade: echo\r\nX-Internal: secret";
            peer.send(format!("HTTP/1.1 101 X\r\n{fields}\r\n\r\n")).await?;
            let word = peer.take(4).await?;
            peer.send(word).await
        });
        let gateway = setup.serve_handler(proxy_to(client).around(async |ctx, next| {
            let result = next.respond(ctx).await;
            ctx.response.headers_mut().remove("x-internal");
            if ctx.request.path() == "/refused" {
                ctx.response.error(StatusCode::FORBIDDEN, "no");
            }
            result
        }));
        let head = |path| {
            get(path).replace("\r\n\r\n", "\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n")
        };
        let mut visitor = gateway.send(head("/")).await;
        let answer = visitor.head().await;
        assert_eq!((answer.status, answer.field("x-internal")), (101, None));
        visitor.send("ping").await;
        assert_eq!(visitor.take(4).await, "ping");
        assert_eq!(gateway.ask(head("/refused")).await.brief(), (403, "no\n"));
    });
}

#[test]
fn an_upload_that_was_accepted_early_arrives_whatever_answers_it() {
    in_each_pairing(async |front, back| {
        let (report, mut reported) = tokio::sync::mpsc::unbounded_channel();
        let upstream = back.serve_handler(streaming(async move |ctx: &mut RequestCtx| -> Result {
            let mut body = ctx.body_reader();
            ctx.stream().await?.write_all("accepted").await?;
            let len = tokio::io::copy_buf(&mut body, &mut tokio::io::sink()).await;
            Ok(report.send(len.ok())?)
        }));
        let gateway = front.serve_handler(proxy_to(upstream.client()).around(async |ctx, next| {
            next.run(ctx).await?;
            ctx.response.set_body("thanks");
            Ok(())
        }));
        let client = gateway.client().build_host("a").unwrap();
        let (mut upload, reply) = client.open(&request(Method::PUT, "/")).await.unwrap().split();
        upload.write_all("first").await.unwrap();
        let mut download = reply.response(&mut zerohttp::Response::new()).await.unwrap();
        assert_eq!(download.chunk().await.unwrap().unwrap(), b"thanks");
        upload.write_all("second").await.unwrap();
        upload.finish().await.unwrap();
        assert_eq!(reported.recv().await, Some(Some(11)));
    });
}

#[test]
fn relayed_event_streams_do_not_use_up_the_cap_on_requests() {
    in_each_pairing(async |front, back| {
        let events = async |ctx: &mut RequestCtx| -> Result {
            ctx.response.set_content_type("text/event-stream");
            ctx.stream().await?.write_all("data: 1\n\n").await?;
            std::future::pending().await
        };
        let upstream = back.serve_handler(events);
        let router = Router::new()
            .get("/events", proxy_to(upstream.client()))
            .get("/", async |_: &mut RequestCtx| {});
        let gateway = front.serve(Server::new(router).max_concurrent_requests(4));
        let mut visitors = Vec::new();
        for _ in 0..4 {
            let mut visitor = gateway.send(get("/events")).await;
            assert_eq!(visitor.head().await.status, 200);
            visitors.push(visitor);
        }
        assert_eq!(gateway.status("/").await, 200);
    });
}
