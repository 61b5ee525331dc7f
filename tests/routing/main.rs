//! The router, the ready-made middleware, the access log, metrics and the tower bridge.

mod access_log;
mod cors;
mod limits;
mod metrics;
mod router;
#[cfg(feature = "tower")]
mod tower;

use std::panic::{AssertUnwindSafe, catch_unwind};

use zerohttp::testing::TestServer;
use zerohttp::{Request, Response};

/// Sends `METHOD target` with `fields`.
async fn ask(server: &TestServer, line: &str, fields: &[(&str, &str)]) -> Response {
    let (method, target) = line.split_once(' ').unwrap();
    let mut request = Request::new();
    request.set_method(method.parse().unwrap()).set_uri(target).unwrap();
    request.headers_mut().extend(fields.iter().copied());
    server.send(&mut request).await.unwrap()
}

/// The status and the body.
fn brief(response: &Response) -> String {
    let body = String::from_utf8_lossy(response.body());
    format!("{} {}", response.status().as_u16(), body.trim_end())
}

/// The head of a POST whose client waits to be asked for its `len` bytes.
fn expecting(target: &str, len: u64) -> String {
    let fields = format!("Host: a\r\nExpect: 100-continue\r\nContent-Length: {len}");
    format!("POST {target} HTTP/1.1\r\n{fields}\r\n\r\n")
}

fn chunked(target: &str, chunks: &str) -> String {
    format!("POST {target} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}")
}

#[track_caller]
fn assert_panics<T>(build: impl FnOnce() -> T, expected: &str) {
    let Err(panic) = catch_unwind(AssertUnwindSafe(build)) else { panic!("no {expected:?}") };
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or(panic.downcast_ref().copied()).unwrap();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
