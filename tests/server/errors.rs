//! Handlers that fail, and what the mapper and the hooks are told.

use std::rc::Rc;

use zerohttp::{Error, Handler, RequestCtx, Result, Server, StatusCode};

use crate::support::*;

async fn faulty(ctx: &mut RequestCtx) -> Result {
    ctx.response.set_header("Access-Control-Allow-Origin", "*").set_header("ETag", "\"1\"");
    ctx.response.set_header("Content-Encoding", "gzip").set_body("half a page");
    match ctx.request.path() {
        "/io" => Err(std::io::Error::other("the secret is 42"))?,
        "/status" => Err(Error::new(StatusCode::CONFLICT, "the secret is 42"))?,
        "/public" => Err(Error::public(StatusCode::CONFLICT, "taken"))?,
        "/success" => Err(Error::from_status(StatusCode::OK))?,
        "/field" => _ = ctx.response.set_header("X", "1\r\nInjected: yes"),
        "/reason" => _ = ctx.response.set_reason("OK\r\nInjected: yes"),
        "/trailer" => _ = ctx.response.trailers_mut().set("Content-Length", "1"),
        "/interim" => _ = ctx.response.set_status(StatusCode::SWITCHING_PROTOCOLS),
        "/panic" => panic!("the secret is 42"),
        _ => {}
    }
    Ok(())
}

#[test]
fn an_error_becomes_a_status_that_keeps_cors_and_hides_its_cause() {
    const INTERNAL: (u16, &str) = (500, "Internal Server Error\n");
    in_each_setup(async |setup| {
        let cases = [
            ("/io", INTERNAL),
            ("/status", (409, "Conflict\n")),
            ("/public", (409, "taken\n")),
            ("/success", INTERNAL),
            ("/field", INTERNAL),
            ("/reason", INTERNAL),
            ("/trailer", INTERNAL),
            ("/interim", INTERNAL),
            ("/panic", INTERNAL),
        ];
        let server = setup.serve(Server::new(faulty));
        for (path, expected) in cases {
            let answer = server.ask(get(path)).await;
            let closes = path == "/panic" && !setup.is_http2;
            assert_eq!((answer.brief(), answer.closes()), (expected, closes), "{path}");
            assert_eq!(answer.field("access-control-allow-origin"), Some("*"));
            assert_eq!(
                ["etag", "content-encoding", "injected"].map(|it| answer.field(it)),
                [None; 3]
            );
        }
        assert_eq!(server.ask(GET).await.status, 200);
        assert_eq!((server.stats().panics, server.stats().responses), (1, [0, 1, 0, 2, 7]));
    });
}

#[test]
fn the_mapper_rewrites_errors_and_refusals_but_cannot_break_framing() {
    over_http1(async |setup| {
        let server = Server::new(faulty).map_errors(|error, request, response| {
            response.set_body(format!("{} at {}", error.status().as_u16(), request.path()));
            match request.path() {
                "/status" => _ = response.set_header("X", "\n"),
                "/public" => panic!("in the mapper"),
                _ => {}
            }
        });
        let server = setup.serve(server);
        assert_eq!(server.ask(get("/io")).await.brief(), (500, "500 at /io"));
        assert_eq!(server.ask("GET /x HTTP/1.1\r\n\r\n").await.brief(), (400, "400 at /"));
        assert_eq!(server.ask(get("/status")).await.brief(), (409, ""));
        assert_eq!(server.send(get("/public")).await.rest().await, "");
        assert_eq!(server.ask(GET).await.status, 200);
    });
}

#[test]
fn the_completion_hook_sees_every_request_once() {
    over_http1(async |setup| {
        let (server, log) = record_completions(Server::new(faulty));
        let server = setup.serve(server);
        let pipeline = post("/", "Content-Length: 2") + "hi" + &get("/public") + &get("/panic");
        for wire in [&pipeline, "nonsense\r\n\r\n", "GET /last HTTP/1.0\r\n\r\n"] {
            server.send(wire).await.rest().await;
        }
        let mut log = log.lock().unwrap();
        assert!(log.remove(3).starts_with("400 - 0 "));
        assert_eq!(
            *log,
            [
                "200 / 2 11 true",
                "409 /public 0 6 true",
                "500 /panic 0 22 true",
                "200 /last 0 11 true"
            ]
        );
    });
}

#[test]
fn nothing_of_one_request_shows_in_the_next() {
    async fn inner(ctx: &mut RequestCtx) {
        let (value, addr, limit) =
            (ctx.values.get::<Rc<str>>(), ctx.remote_addr(), ctx.max_body_size());
        write!(ctx.response, "{value:?} {addr} {limit} {:?}", ctx.request.header("x"));
    }
    in_each_setup(async |setup| {
        let handler = inner.around(async |ctx, next| {
            if ctx.request.path() == "/set" {
                ctx.values.insert(Rc::<str>::from("user"));
                ctx.set_remote_addr("192.0.2.1:1".parse().unwrap());
                ctx.set_max_body_size(1);
                ctx.response.set_status(StatusCode::CREATED).trailers_mut().set("T", "1");
            }
            next.run(ctx).await
        });
        let server = setup.serve(Server::new(handler));
        let mut peer = server.send(post("/set", "X: 1") + GET).await;
        assert_eq!(peer.answer().await.brief(), (201, r#"Some("user") 192.0.2.1:1 1 Some("1")"#));
        let next = peer.answer().await;
        assert_eq!((next.brief(), &*next.trailers), ((200, "None 0.0.0.0:0 4194304 None"), ""));
    });
}

/// The compiler could lay out neither of these while `Next` carried the inner handler's type.
#[test]
fn middleware_functions_stack_deep_around_a_closure_that_holds_a_reference() {
    async fn mark(ctx: &mut RequestCtx, next: zerohttp::Next<'_>) -> Result {
        ctx.response.append_body(">");
        next.run(ctx).await
    }
    fn four(handler: impl Handler + Send + Sync) -> impl Handler + Send + Sync {
        handler.around(mark).around(mark).around(mark).around(mark)
    }
    in_each_setup(async |setup| {
        let greeting: &'static str = "hello";
        let greet = async move |ctx: &mut RequestCtx| _ = ctx.response.append_body(greeting);
        let server = setup.serve(Server::new(four(four(four(greet.around(mark))))));
        assert_eq!(server.ask(GET).await.body, ">".repeat(13) + "hello");
    });
}

#[test]
fn the_log_has_the_root_of_a_failure() {
    #[derive(Debug)]
    struct Loading(std::io::Error);

    impl std::fmt::Display for Loading {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("loading the user")
        }
    }

    impl std::error::Error for Loading {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }

    in_each_setup(async |setup| {
        let failing =
            async |_: &mut RequestCtx| Err(Loading(std::io::Error::other("disk on fire")));
        let log = LogCapture::new(tracing::Level::ERROR);
        log.watch_this_thread();
        let server = setup.serve(Server::new(failing));
        server.ask(GET).await;
        let log = log.text();
        assert!(log.contains("loading the user: disk on fire"), "{log}");
    });
}
