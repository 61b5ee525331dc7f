//! Interceptors that stack, sign, and leave the caller's request alone.

use tokio::time::{sleep, timeout};
use zerohttp::client::{Attempt, CookieJar, Error, Intercepted, Interceptor};
use zerohttp::{Client, Cookie, Method, Request, Response};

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
    let client = client.add_interceptor(Stamp("1"));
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
            let fields = next.headers(request).await?;
            if request.path() == "/mock" {
                write!(response, "{}", next.uri(request));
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
    let client = client.cookie_jar(jar).default_header("Tenant", "7").add_interceptor(Signer);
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
        let client = answering(|seen| ok(&seen.body)).0.add_interceptor(Signer);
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
    let client = client.add_interceptor(Fallback).build();
    let (mut request, mut response) = (request(Method::GET, "http://a/"), Response::new());
    let mut download = client.send_streaming(&mut request, &mut response).await.unwrap();
    assert_eq!((download.chunk().await.unwrap(), client.stats().connections_open), (None, 0));
}

/// Edits the request, and may spoil a success.
struct Edit(fn(&mut Request, &mut Attempt<'_, '_>), Option<Error>);

impl Interceptor for Edit {
    fn intercept<'a>(
        &'a self,
        request: &'a mut Request,
        response: &'a mut Response,
        mut next: Attempt<'a, '_>,
    ) -> Intercepted<'a> {
        Box::pin(async move {
            self.0(request, &mut next);
            next.send(request, response).await?;
            self.1.clone().map_or(Ok(()), Err)
        })
    }
}

fn moved(seen: &SeenMessage) -> String {
    match seen.target() {
        "/old" => reply(302, "Location: /new\r\n", ""),
        "/away" => reply(302, "Location: http://other/new\r\n", ""),
        _ => ok(seen.field("secret").unwrap_or("new")),
    }
}

#[tokio::test]
async fn an_error_after_the_attempt_never_says_that_the_request_stayed() {
    let unsent = Client::new().get("ftp://a/").await.unwrap_err();
    let client = answering(|_| ok("")).0.add_interceptor(Edit(|_, _| {}, Some(unsent))).build();
    assert!(client.post("http://a/").await.unwrap_err().may_have_been_received());
}

#[tokio::test]
async fn redirects_and_retries_go_by_what_was_really_sent() {
    let to_base = Edit(|it, _| it.uri_mut().set_origin(&"http://base/".parse().unwrap()), None);
    let client = answering(moved).0.add_interceptor(to_base).build();
    for target in ["/old", "/new"] {
        let response = client.get(target).await.unwrap();
        assert_eq!(response.uri().unwrap().to_string(), "http://base/new");
    }

    let (client, log) = in_memory(|mut peer| async move { peer.request().await.map(drop) });
    let client =
        client.add_interceptor(Edit(|it, _| _ = it.set_method(Method::POST), None)).build();
    assert_eq!((client.get("http://a/").await.is_err(), log.connections()), (true, 1));
}

#[tokio::test]
async fn an_interceptors_fields_stay_with_their_origin() {
    let sign =
        |request: &mut Request, _: &mut Attempt<'_, '_>| _ = request.set_header("Secret", "signed");
    let client = answering(moved).0.add_interceptor(Edit(sign, None)).build();
    assert_eq!(text(client.get("http://a/old").await), "signed");
    assert_eq!(text(client.get("http://a/away").await), "new");

    let by_host = |request: &mut Request, next: &mut Attempt<'_, '_>| {
        let host = request.host().unwrap().to_owned();
        request.set_header("Secret", host).set_header("Other", "withheld");
        next.keep_header("secret");
        next.keep_header("signature");
    };
    let (client, log) = answering(moved);
    let client = client.add_interceptor(Edit(by_host, None)).add_interceptor(Signer).build();
    assert_eq!(text(client.get("http://a/away").await), "other");
    let seen = log.last();
    assert!(seen.field("signature").unwrap().contains("Secret") && !seen.head.contains("withheld"));
}

#[tokio::test]
async fn a_redirect_on_a_fixed_host_names_the_address_that_it_reaches() {
    let (client, _) = answering(|seen| match seen.target() {
        "/old" => reply(302, "Location: /new\r\nConnection: close\r\n", ""),
        "/to-b" => reply(302, "Location: http://b/new\r\nConnection: close\r\n", ""),
        _ => reply(200, "Connection: close\r\n", seen.field("host").unwrap()),
    });
    let client = client.build_host("a, b").unwrap();
    for target in ["/old", "/to-b"] {
        assert_eq!(text(client.get(target).await), "b");
    }
}
