//! What becomes of middleware's work when its handler fails or streams, and what the log is told.

use std::time::Duration;

use tracing::Level;
use zerohttp::handlers::{BodyLimit, Cors, Router, Timeout};
use zerohttp::{Error, Handler, Method, RequestCtx, Result, Server, StatusCode};

use crate::support::*;

fn watch(level: Level) -> LogCapture {
    let log = LogCapture::new(level);
    log.watch_this_thread();
    log
}

async fn stream(ctx: &mut RequestCtx) -> Result {
    ctx.response.set_header("Vary", "Accept").set_header("X-Internal", "secret");
    Ok(ctx.stream().await?.write_all("streamed").await?)
}

#[test]
fn an_edit_after_the_head_has_left_is_named_in_a_warning() {
    in_each_setup(async |setup| {
        type Edit = fn(&mut zerohttp::Response);
        let edits: [(Edit, &str); 4] = [
            (|it| _ = it.set_header("Set-Cookie", "id=confidential"), "Set-Cookie"),
            (|it| _ = it.headers_mut().remove("x-internal"), "X-Internal"),
            (|it| _ = it.set_status(StatusCode::CREATED), "the status"),
            (|it| _ = it.set_body("more"), "the body"),
        ];
        for (edit, named) in edits {
            let log = watch(Level::WARN);
            let server = setup.serve_handler(stream.around(async move |ctx, next| {
                next.run(ctx).await?;
                edit(&mut ctx.response);
                Ok(())
            }));
            assert_eq!(server.text("/").await, "streamed");
            let text = log.text();
            assert!(text.contains(named) && !text.contains("confidential"), "{named}: {text}");
        }
    });
}

#[test]
fn a_filter_that_comes_too_late_is_named_in_a_warning() {
    struct Censor;
    impl zerohttp::server::ResponseFilter for Censor {
        fn head(&mut self, _: &mut zerohttp::Response, _: Option<u64>) -> bool {
            true
        }
    }
    in_each_setup(async |setup| {
        let log = watch(Level::WARN);
        let server = setup.serve_handler(stream.around(async |ctx, next| {
            next.run(ctx).await?;
            ctx.add_filter(Censor);
            Ok(())
        }));
        assert_eq!(server.text("/").await, "streamed");
        assert!(log.text().contains("Censor"));
    });
}

#[test]
fn a_stream_inside_cors_varies_by_origin_and_draws_no_warning() {
    in_each_setup(async |setup| {
        let log = watch(Level::WARN);
        let server = setup.serve_handler(Cors::new(stream).allow_origin("https://a.test"));
        let response = server.call("/", &[("Origin", "https://a.test")]).await;
        assert!(response.headers().has_token("vary", "origin"));
        assert_eq!(response.header("access-control-allow-origin"), Some("https://a.test"));
        assert_eq!(log.text(), "");
    });
}

#[test]
fn an_error_keeps_what_forbids_caching_and_loses_what_allows_it() {
    in_each_setup(async |setup| {
        let server = setup.serve_handler(Router::new().around(async |ctx, next| {
            let asked = ctx.request.header("x-control").unwrap();
            ctx.response.set_header("Cache-Control", asked).set_header("CDN-Cache-Control", asked);
            next.run(ctx).await
        }));
        let cases = [
            ("no-store", Some("no-store")),
            ("Private, max-age=600", Some("private")),
            ("no-cache, no-store, must-revalidate", Some("no-store, no-cache")),
            ("private=\"set-cookie\", max-age=600", Some("private")),
            ("public, max-age=600", None),
        ];
        for (set, sent) in cases {
            let response = server.call("/", &[("X-Control", set)]).await;
            assert_eq!((response.status().as_u16(), response.header("cache-control")), (404, sent));
            assert_eq!(response.header("cdn-cache-control"), sent);
        }
    });
}

#[test]
fn looking_at_an_unread_body_fails_the_request_without_a_panic() {
    in_each_setup(async |setup| {
        let log = watch(Level::ERROR);
        let act = async |ctx: &mut RequestCtx| write!(ctx.response, "acted");
        let server = setup.serve_handler(act.around(async |ctx, next| {
            match ctx.request.path() {
                "/edit" => ctx.request.body_mut().clear(),
                "/append" => _ = ctx.request.append_body("more"),
                _ if ctx.request.body().starts_with(b"DROP") => return Err("refused".into()),
                "/answer" => return Ok(()),
                _ => {}
            }
            let result = next.run(ctx).await;
            assert_eq!(ctx.response.body().is_empty(), result.is_err());
            result
        }));
        for path in ["/guard", "/answer", "/edit", "/append"] {
            let mut visitor = server.send(post(path, "Content-Length: 4") + "DROP").await;
            assert_eq!(visitor.answer().await.status, 500, "{path}");
            visitor.send(GET).await;
            assert_eq!(visitor.answer().await.brief(), (200, "acted"), "{path}");
        }
        assert_eq!(server.stats().panics, 0);
        assert!(log.text().contains("ctx.read_body()") && log.text().contains(file!()));
    });
}

#[test]
fn a_refusal_tells_the_client_the_cause_and_the_log_the_setting() {
    in_each_setup(async |setup| {
        let log = watch(Level::DEBUG);
        let route = BodyLimit::new(async |_: &mut RequestCtx| {}, 1000);
        let handler = route.around(async |ctx, next| {
            match ctx.request.path() {
                "/form" => _ = ctx.form().await?,
                _ => _ = ctx.read_body().await?,
            }
            next.run(ctx).await
        });
        let server = Server::new(handler).max_body_size(10).map_errors(|error, _, response| {
            response.set_header("X-Error", error.to_string());
        });
        let server = setup.serve(server);
        for path in ["/", "/form"] {
            let mut request = request(Method::POST, path);
            request.set_content_type("application/x-www-form-urlencoded").set_body(prose(11));
            let response = server.request(&mut request).await;
            assert_eq!(response.status(), 413);
            for text in [brief(&response).1.trim(), response.header("x-error").unwrap()] {
                assert!(text.ends_with("body exceeds 10 bytes"), "{text}");
            }
        }
        assert!(log.text().contains("max_body_size") && log.text().contains("BodyLimit"));
    });
}

#[test]
fn every_failure_of_the_servers_own_is_logged_as_one() {
    in_each_setup(async |setup| {
        let stall = async |_: &mut RequestCtx| std::future::pending::<()>().await;
        let down = async |_: &mut RequestCtx| -> Result {
            Err(Error::public(StatusCode::BAD_GATEWAY, "the shop is down"))
        };
        let router = Router::new().get("/slow", Timeout::new(stall, secs(1))).get("/down", down);
        let server = setup.serve_handler(router);
        for (path, status, cause) in [("/slow", 503, "too long"), ("/down", 502, "is down")] {
            let log = watch(Level::ERROR);
            assert_eq!(server.status(path).await, status);
            assert!(log.text().contains(cause), "{path}");
        }
    });
}

#[test]
fn the_body_of_an_error_fits_the_status_that_it_is_given() {
    in_each_setup(async |setup| {
        let fail = async |ctx: &mut RequestCtx| -> Result {
            match ctx.request.path() {
                "/typed" => Err(std::fmt::Error.into()),
                _ => Err("other".into()),
            }
        };
        let server = Server::new(fail)
            .error_response(|_: &std::fmt::Error, it| _ = it.set_status(StatusCode::IM_A_TEAPOT))
            .map_errors(|_, _, it| _ = it.set_status(StatusCode::CONFLICT));
        let server = setup.serve(server);
        assert_eq!(brief(&server.get("/typed").await), (418, "I'm a teapot\n"));
        assert_eq!(brief(&server.get("/").await), (409, "Conflict\n"));
    });
}

#[cfg(feature = "gzip")]
#[test]
fn only_its_own_undecodable_body_is_the_clients_fault() {
    use zerohttp::coding::{self, Coding};

    in_each_setup(async |setup| {
        let server = setup.serve_handler(async |ctx: &mut RequestCtx| -> Result {
            ctx.read_decoded_body().await?;
            Ok(coding::decode(Coding::Gzip, 100, b"from an upstream", &mut Vec::new())?)
        });
        assert_eq!(brief(&server.get("/").await), (500, "Internal Server Error\n"));
        let mut request = request(Method::POST, "/");
        request.set_header("Content-Encoding", "gzip").set_body("from the visitor");
        assert_eq!(server.request(&mut request).await.status(), 400);
    });
}

#[test]
fn a_failed_call_is_the_upstreams_fault() {
    in_each_setup(async |setup| {
        let call = async |ctx: &mut RequestCtx| -> Result {
            let client = match ctx.request.path() {
                "/silent" => in_memory(Peer::hang).0.timeout(Duration::from_secs(1)),
                _ => closing_after("nonsense\r\n\r\n"),
            };
            client.build().get("http://up.test/").await?;
            Ok(())
        };
        let server = setup.serve_handler(call);
        assert_eq!(brief(&server.get("/silent").await), (504, "Gateway Timeout\n"));
        assert_eq!(brief(&server.get("/broken").await), (502, "Bad Gateway\n"));
    });
}
