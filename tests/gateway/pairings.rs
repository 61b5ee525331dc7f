//! Whole exchanges with a real upstream, in each pairing of protocols.

use tokio::time::sleep;
use zerohttp::{Handler, Method, RequestCtx, Response, Result, Server, StatusCode, streaming};

use crate::support::*;
use crate::{in_each_pairing, proxy_to};

async fn upstream(ctx: &mut RequestCtx) -> Result {
    match ctx.request.path() {
        "/hints" => {
            ctx.response.set_header("Link", "</a.css>");
            ctx.early_hints().await?;
            sleep(secs(5)).await;
        }
        "/bare" => _ = ctx.response.set_status(StatusCode::IM_A_TEAPOT).set_body("tea"),
        "/te" => _ = ctx.response.set_body(ctx.request.header("te").unwrap_or("none")),
        "/cut" => {
            ctx.stream().await?.write_all("part").await?;
            sleep(secs(1)).await;
            return Err("gave up".into());
        }
        _ => {
            let (mut reader, mut writer) = (ctx.body_reader(), ctx.stream().await?);
            while let Some(chunk) = reader.chunk().await? {
                writer.write_all(chunk).await?;
            }
            ctx.response.trailers_mut().clone_from(reader.trailers());
        }
    }
    Ok(())
}

fn pair(front: Setup, back: Setup) -> (ServerUnderTest, ServerUnderTest) {
    let upstream = back.serve(Server::new(streaming(upstream)).default_content_type(None));
    (front.serve(Server::new(proxy_to(upstream.client()))), upstream)
}

#[test]
fn bodies_of_every_size_come_back_with_their_trailers() {
    in_each_pairing(async |front, back| {
        let (gateway, _upstream) = pair(front, back);
        for (len, has_trailers) in
            [0, 1, 16_384, 16_385, 3 << 20].into_iter().flat_map(|len| [(len, false), (len, true)])
        {
            let (mut request, body) =
                (request(Method::POST, "/"), Vec::from_iter((0..len).map(|n| (n % 251) as u8)));
            if has_trailers {
                request.trailers_mut().set("Sum", "7").set("X_Forwarded_For", "forged");
            }
            let response = gateway.request(request.set_body(&body)).await;
            assert!(response.body() == body, "{len}");
            let trailers = Vec::from_iter(response.trailers().iter().map(|(_, value)| value));
            assert_eq!(trailers, Vec::from_iter(has_trailers.then_some(b"7")), "{len}");
        }
    });
}

#[test]
fn each_side_hears_the_other_at_once_however_slow_the_visitor_is() {
    in_each_pairing(async |front, back| {
        let (gateway, _upstream) = pair(front, back);
        let client = gateway.client().build_host("a").unwrap();
        // Even a GET can have a body.
        let mut request = request(Method::GET, "/");
        request.set_header("Transfer-Encoding", "chunked");
        let (mut upload, reply) = client.open(&request).await.unwrap().split();
        upload.write_all("first").await.unwrap();
        let mut download = reply.response(&mut Response::new()).await.unwrap();
        assert_eq!(download.chunk().await.unwrap().unwrap(), b"first");
        for word in ["one", "two", "three"] {
            sleep(secs(20)).await;
            upload.write_all(word).await.unwrap();
            assert_eq!(download.chunk().await.unwrap().unwrap(), word.as_bytes());
        }
        upload.finish().await.unwrap();
        assert_eq!(download.chunk().await.unwrap(), None);
    });
}

#[test]
fn heads_pass_as_they_are() {
    in_each_pairing(async |front, back| {
        let (gateway, _upstream) = pair(front, back);
        let response = gateway.get("/bare").await;
        assert_eq!((brief(&response), response.content_type()), ((418, "tea"), None));
        assert_eq!(gateway.call("HEAD /bare", &[]).await.content_length(), Some(3));
        assert_eq!(brief(&gateway.call("/te", &[("TE", "trailers")]).await).1, "trailers");
        assert_eq!(gateway.text("/te").await, "none");
        assert!(gateway.try_get("/cut").await.is_err());

        let (start, mut visitor) = (tokio::time::Instant::now(), gateway.send(get("/hints")).await);
        let hints = visitor.head().await;
        assert_eq!(
            (hints.status, hints.field("link"), start.elapsed()),
            (103, Some("</a.css>"), secs(0))
        );
        assert_eq!(visitor.answer().await.status, 200);
    });
}

#[test]
fn a_body_over_the_limit_reaches_no_upstream() {
    in_each_pairing(async |front, back| {
        let (gateway, upstream) = pair(front, back);
        let head = "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 99999999\r\n\r\n";
        assert_eq!((gateway.ask(head).await.status, upstream.stats().requests), (413, 0));
    });
}

#[test]
fn middleware_may_read_the_body_and_set_fields_first() {
    in_each_pairing(async |front, back| {
        let upstream = back.serve(Server::new(streaming(upstream)));
        let handler = proxy_to(upstream.client()).around(async |ctx, next| {
            let len = ctx.read_body().await?.len();
            ctx.response.set_header("X-Id", "7").set_header("Content-Type", "lost");
            next.run(ctx).await?;
            assert_eq!(ctx.request.body().len(), len);
            Ok(())
        });
        let gateway = front.serve(Server::new(handler));
        for body in ["small".to_owned(), "large".repeat(100_000)] {
            let response = gateway.request(request(Method::PUT, "/").set_body(&body)).await;
            assert!(response.body() == body.as_bytes() && response.header("x-id") == Some("7"));
            assert!(response.headers().get_all("content-type").eq(["text/plain; charset=utf-8"]));
        }
    });
}
