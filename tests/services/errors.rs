use std::sync::mpsc;
use std::{fmt, io};

use tracing::Level;
use zerohttp::handlers::Router;
use zerohttp::{Error, Handler, Next, RequestCtx, Result, Server, StatusCode};

use crate::support::*;

#[derive(Debug)]
struct ApiError(u16);

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "api {}", self.0)
    }
}

impl std::error::Error for ApiError {}

async fn fail(ctx: &mut RequestCtx) -> Result {
    match ctx.request.param("how").unwrap() {
        "conflict" => Err(ApiError(409))?,
        "down" => Err(ApiError(503))?,
        "in-io" => Err(io::Error::other(ApiError(410)))?,
        "explicit" => return Err(Error::new(StatusCode::FORBIDDEN, ApiError(409))),
        "missing" => Err(io::Error::from(io::ErrorKind::NotFound))?,
        "unsendable" => _ = ctx.response.set_header("A", "\n"),
        "fine" => {}
        _ => Err("plain")?,
    }
    Ok(())
}

async fn note_status(ctx: &mut RequestCtx, next: Next<'_>) -> Result {
    let result = next.respond(ctx).await;
    let status = ctx.response.status();
    ctx.response.headers_mut().append("X-Seen", status.as_str());
    result
}

#[test]
fn middleware_the_log_and_the_hook_all_have_the_status_that_is_sent() {
    let cases = [
        ("/conflict", 409, "api 409", "DEBUG"),
        ("/down", 503, "api 503", "ERROR"),
        ("/in-io", 410, "api 410", "DEBUG"),
        ("/explicit", 403, "Forbidden\nmapped", "DEBUG"),
        ("/missing", 404, "Internal Server Error\nmapped", "DEBUG"),
        ("/unsendable", 500, "Internal Server Error\nmapped", "ERROR"),
        ("/plain", 500, "Internal Server Error\nmapped", "ERROR"),
        ("/no/route", 404, "Not Found\nmapped", "DEBUG"),
        ("/fine", 200, "", ""),
    ];
    in_each_setup(async |setup| {
        let (told, heard) = mpsc::channel();
        let server =
            Server::new(Router::new().get("/{how}", fail).around(note_status).around(note_status))
                .error_response(|_: &fmt::Error, _| unreachable!())
                .error_response(|error: &ApiError, response| {
                    response
                        .set_status(StatusCode::from_u16(error.0).unwrap())
                        .set_body(error.to_string());
                })
                .map_errors(|error, _, response| {
                    if error
                        .downcast_ref::<io::Error>()
                        .is_some_and(|it| it.kind() == io::ErrorKind::NotFound)
                    {
                        response.set_status(StatusCode::NOT_FOUND);
                    }
                    response.append_body("mapped");
                })
                .on_complete(move |done| {
                    told.send(done.response().unwrap().status().as_u16()).unwrap()
                });
        let server = setup.serve(server);
        for (target, status, body, level) in cases {
            let log = LogCapture::new(Level::DEBUG);
            log.watch_this_thread();
            let response = server.get(target).await;
            assert_eq!((brief(&response), heard.try_recv()), ((status, body), Ok(status)));
            assert!(response.headers().get_all("x-seen").eq([&status.to_string(); 2]), "{target}");
            let (log, has_status) = (log.text(), format!("status={status}"));
            let line = log.lines().find(|line| line.contains("path="));
            assert!(
                line.map_or(level.is_empty(), |it| it.contains(level) && it.contains(&has_status)),
                "{log}"
            );
        }
    });
}
