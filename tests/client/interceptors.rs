//! Interceptors that stack, sign, and leave the caller's request alone.

use tokio::time::{sleep, timeout};
use zerohttp::client::{Attempt, CookieJar, Intercepted, Interceptor};
use zerohttp::{Cookie, Method, Request, Response};

use crate::support::*;

/// Adds its name to the request's body and to a field, and then to the response's body.
struct Stamp(&'static str);

impl Interceptor for Stamp {
    fn intercept<'a>(
        &'a self,
        request: &'a mut Request,
        response: &'a mut Response,
        next: Attempt<'a, '_>,
    ) -> Intercepted<'a> {
        Box::pin(async move {
            request.headers_mut().append("Via", self.0);
            write!(request, "{}", self.0);
            next.send(request, response).await?;
            write!(response, "{}", self.0);
            Ok(())
        })
    }
}

#[tokio::test]
async fn interceptors_nest_and_their_changes_never_add_up() {
    let (client, log) = answering(|seen| ok(&format!("{}|", seen.body)));
    let client = client.interceptor(Stamp("replaced")).interceptor(Stamp("1"));
    let client = client.add_interceptor(Stamp("2")).build();
    let mut request = request(Method::POST, "http://a/");
    request.set_body("own");
    for _ in 0..3 {
        assert_eq!(text(send(&client, &mut request).await), "own12|21");
        assert_eq!(log.last().head.matches("Via").count(), 2);
        assert_eq!((request.body(), request.headers().len()), (&b"own"[..], 0));
    }
}

/// Sends, as a field, what it was told would be sent. It answers `/mock` itself.
struct Signer;

impl Interceptor for Signer {
    fn intercept<'a>(
        &'a self,
        request: &'a mut Request,
        response: &'a mut Response,
        mut next: Attempt<'a, '_>,
    ) -> Intercepted<'a> {
        Box::pin(async move {
            let fields = next.fields(request).await?;
            if request.path() == "/mock" {
                write!(response, "{}", next.url(request));
                return Ok(());
            }
            let lines = fields.iter().map(|(name, value)| [name.as_bytes(), b": ", value].concat());
            request.set_header("Signature", lines.collect::<Vec<_>>().join(&b'|'));
            next.send(request, response).await
        })
    }
}

#[tokio::test]
async fn an_interceptor_learns_exactly_what_will_be_sent() {
    let jar = CookieJar::new();
    jar.insert(&"http://a/".parse().unwrap(), &Cookie::new("k", "v"));
    let (client, log) = answering(|_| reply(200, "Connection: close\r\n", ""));
    let client = client.cookie_jar(jar).default_header("Tenant", "7").interceptor(Signer);
    let client = client.build_host("a, b:81").unwrap();
    for host in ["a", "b:81", "a"] {
        let mut request = request(Method::PUT, "/x");
        send(&client, request.set_body_reader(&b"body"[..], Some(4))).await.unwrap();
        let seen = log.last();
        let sent = seen.head.trim().lines().skip(1).filter(|line| !line.starts_with("Signature"));
        assert_eq!(seen.field("signature").unwrap(), sent.collect::<Vec<_>>().join("|"));
        let fields = ["host", "tenant", "cookie", "content-length"].map(|name| seen.field(name));
        assert_eq!((fields, &*seen.body), ([host, "7", "k=v", "4"].map(Some), "body"));
    }
}

#[tokio::test]
async fn an_attempt_that_is_not_made_leaves_the_connection_and_the_reader() {
    for (addresses, dials) in [("a", 0), ("a, b", 1)] {
        let client = answering(|seen| ok(&seen.body)).0.interceptor(Signer);
        let client = client.build_host(addresses).unwrap();
        let mut request = request(Method::PUT, "/mock");
        request.set_body_reader(&b"unread"[..], None);
        assert_eq!(text(send(&client, &mut request).await), "http://a/mock");
        assert_eq!((client.stats().dials, client.stats().connections_idle), (dials, dials));

        request.set_uri("/real").unwrap();
        assert_eq!(text(send(&client, &mut request).await), "unread");
        assert!(send(&client, &mut request).await.is_err(), "a reader was sent twice");
        assert_eq!(client.stats().dials, 1);
    }
}

/// Gives up on the server after a second, and answers with a reader.
struct Fallback;

impl Interceptor for Fallback {
    fn intercept<'a>(
        &'a self,
        request: &'a mut Request,
        response: &'a mut Response,
        next: Attempt<'a, '_>,
    ) -> Intercepted<'a> {
        Box::pin(async move {
            assert!(timeout(secs(1), next.send(request, response)).await.is_err());
            response.set_body_reader(&b"stale"[..], None);
            Ok(())
        })
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_is_dropped_has_no_part_in_the_download() {
    let (client, _) = in_memory(|mut peer| async move {
        peer.request().await?;
        sleep(secs(2)).await;
        peer.send(ok("late")).await
    });
    let client = client.interceptor(Fallback).build();
    let (mut request, mut response) = (request(Method::GET, "http://a/"), Response::new());
    let mut download = client.send_streaming(&mut request, &mut response).await.unwrap();
    assert_eq!((download.chunk().await.unwrap(), client.stats().connections_open), (None, 0));
}
