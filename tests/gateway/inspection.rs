//! Looking at the start of a body that then goes on.

use zerohttp::coding::{self, Coding, Level};
use zerohttp::{Handler, Method, Request, RequestCtx, Result, Server};

use crate::proxy_to;
use crate::support::*;

async fn echo(ctx: &mut RequestCtx) {
    ctx.response.set_body(ctx.request.body()).trailers_mut().clone_from(ctx.request.trailers());
}

/// Peeks at as many bytes as the query says, twice, and adds their number to the response.
fn inspecting(handler: impl Handler + Send + Sync) -> Server {
    Server::new(handler.around(async |ctx, next| -> Result {
        let len = ctx.request.query("n").unwrap().parse()?;
        let half = ctx.peek_body(len / 2).await?.to_vec();
        let start = ctx.peek_body(len).await?.to_vec();
        assert!(start == noise(start.len()) && start.starts_with(&half));
        ctx.response.headers_mut().set_display("X-Peeked", start.len());
        next.run(ctx).await
    }))
}

fn noise(len: usize) -> Vec<u8> {
    (0..len as u64)
        .map(|n| (n.wrapping_mul(n).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as u8)
        .collect()
}

fn coded(coding: Coding, body: &[u8], peek: usize) -> Request {
    let mut request = request(Method::POST, format!("/?n={peek}"));
    coding::encode(coding, Level::Fastest, body, request.body_mut());
    request.set_header("Content-Encoding", coding.as_str());
    request
}

#[test]
fn the_start_is_decoded_and_the_body_goes_on_as_it_came() {
    in_each_setup(async |setup| {
        let upstream = setup.serve(Server::new(echo));
        let servers =
            [setup.serve(inspecting(proxy_to(upstream.client()))), setup.serve(inspecting(echo))];
        for &coding in [Coding::Identity].iter().chain(Coding::ALL) {
            for (len, peek) in
                [(0, 10), (10, 10), (10, 99), (20_000, 10), (200_000, 10), (200_000, 100_000)]
            {
                let mut request = coded(coding, &noise(len), peek);
                for sum in [None, Some("7")] {
                    request.trailers_mut().extend(sum.map(|sum| ("Sum", sum)));
                    for server in &servers {
                        let response = server.request(&mut request).await;
                        let seen = (response.header("x-peeked"), response.trailers().get("sum"));
                        assert_eq!(
                            seen,
                            (Some(&*len.min(peek).to_string()), sum),
                            "{coding:?} {len}"
                        );
                        assert!(response.body() == request.body());
                    }
                }
            }
        }
    });
}

#[test]
fn it_waits_for_no_more_than_it_needs() {
    in_each_setup(async |setup| {
        let server = setup.serve(inspecting(zerohttp::streaming(async |_: &mut RequestCtx| {})));
        let head = b"POST /?n=9 HTTP/1.1\r\nHost: a\r\nContent-Length: 999999\r\n\r\n";
        assert_eq!(server.ask([&head[..], &noise(9)].concat()).await.field("x-peeked"), Some("9"));
        assert_eq!(server.ask([&head[..], &noise(8)].concat()).await.status, 408);
    });
}

#[cfg(feature = "gzip")]
#[test]
fn a_body_that_cannot_be_looked_into_is_refused() {
    in_each_setup(async |setup| {
        let server = setup.serve(inspecting(echo));
        let whole = coded(Coding::Gzip, &noise(9), 0).body().to_vec();
        let empty_blocks = [&whole[..10], &b"\0\0\0\xff\xff".repeat(50_000), &whole[10..]].concat();
        for (coding, body, status) in [
            ("gzip", &empty_blocks[..], 413),
            ("gzip", &whole[..12], 400),
            ("gzip", b"plain text, in fact", 400),
            ("compress", &whole, 415),
        ] {
            let mut request = request(Method::POST, "/?n=99");
            request.set_header("Content-Encoding", coding).set_body(body);
            assert_eq!(server.request(&mut request).await.status(), status);
        }
    });
}
