//! Cookies and content codings.

use zerohttp::client::{CookieJar, ErrorKind};
use zerohttp::coding::{self, Coding, Level};
use zerohttp::testing::TestServer;
use zerohttp::{Client, Cookie, Method, RequestCtx, Response};

use crate::support::*;

#[tokio::test]
async fn the_jar_follows_a_login_and_keeps_to_its_site() {
    let (client, log) = answering(|seen| match seen.target() {
        "/login" => reply(303, "Set-Cookie: id=7; Path=/\r\nLocation: /home\r\n", ""),
        "/logout" => reply(200, "Set-Cookie: id=; Max-Age=0\r\n", ""),
        _ => ok(seen.field("cookie").unwrap_or("none")),
    });
    let jar = CookieJar::new();
    let client = client.cookie_jar(jar.clone()).build();
    assert_eq!(text(client.post("http://a.test/login").await), "id=7");
    assert_eq!(text(client.get("http://b.test/").await), "none");

    let mut own = request(Method::GET, "http://a.test/");
    own.set_header("Cookie", "own=1").set_header("After", "kept");
    assert_eq!(text(send(&client, &mut own).await), "own=1; id=7");
    assert_eq!(log.last().field("after"), Some("kept"));

    let logout = client.open(&request(Method::GET, "http://a.test/logout")).await.unwrap();
    logout.response(&mut Response::new()).await.unwrap();
    assert!(jar.cookies(own.uri()).is_empty());
}

#[tokio::test]
async fn the_jar_returns_the_bytes_that_it_was_given() {
    use tokio::io::AsyncBufReadExt as _;
    let (client, _) = in_memory(|mut peer| async move {
        peer.request().await?;
        peer.send(b"HTTP/1.1 204 OK\r\nSet-Cookie: town=Z\xfcrich\r\n\r\n").await?;
        let head = peer.stream.fill_buf().await.ok()?.escape_ascii().to_string();
        peer.send(ok(&head)).await
    });
    let client = client.cookie_jar(CookieJar::new()).build();
    client.get("http://a.test/").await.unwrap();
    let head = text(client.get("http://a.test/").await);
    assert!(head.contains(r"Cookie: town=Z\xfcrich\r"), "{head}");
}

#[test]
fn the_jar_keeps_a_hosts_cookie_apart_from_its_domains_and_from_plain_http() {
    let cases = [
        ("https://a.test/", "id=; Domain=a.test; Max-Age=0"),
        ("http://a.test/", "id=planted; Path=/account"),
        ("http://www.a.test/", "id=planted; Domain=a.test"),
    ];
    for (from, field) in cases {
        let jar = CookieJar::new();
        let set = |url: &str, it| jar.insert(&url.parse().unwrap(), &Cookie::parse(it).unwrap());
        set("https://a.test/", "id=7; Secure");
        set(from, field);
        let sent = jar.cookies(&"https://a.test/account".parse().unwrap());
        assert_eq!(Vec::from_iter(sent.iter().map(Cookie::value)), ["7"], "{field}");
    }
}

fn coded(coding: Coding, body: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    coding::encode(coding, Level::Default, body, &mut bytes);
    edit(&mut bytes);
    let fields = format!("Content-Encoding: {coding}\r\nContent-Length: {}", bytes.len());
    [format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\n").into_bytes(), bytes].concat()
}

/// The body as `send` gives it, which must be what a download gives.
async fn both_ways(client: Client) -> Result<Vec<u8>, ErrorKind> {
    let (request, response) = (&mut request(Method::GET, "http://a/"), &mut Response::new());
    let mut download = client.send_streaming(request, response).await.unwrap();
    let streamed = download.read_body(response).await.map(|()| response.body().to_vec());
    let buffered = client.send(request, response).await.map(|()| response.body().to_vec());
    let [streamed, buffered] = [streamed, buffered].map(|result| result.map_err(|it| it.kind()));
    assert!(streamed == buffered);
    buffered
}

#[tokio::test]
async fn bodies_are_decoded_on_request_and_under_the_limit() {
    let body = b"squeeze me ".repeat(10_000);
    for &coding in Coding::ALL.iter().filter(|&&it| it != Coding::Identity) {
        let (whole, cut) = (coded(coding, &body, |_| ()), coded(coding, &body, |it| _ = it.pop()));
        assert!(whole.ends_with(&both_ways(closing_after(&whole).build()).await.unwrap()));

        let decoding = |wire| closing_after(wire).decompress(true);
        assert!(both_ways(decoding(&whole).build()).await.unwrap() == body, "{coding}");
        assert_eq!(both_ways(decoding(&cut).build()).await, Err(ErrorKind::Decode), "{coding}");
        let limited = decoding(&whole).max_body_size(100_000).build();
        assert_eq!(both_ways(limited).await, Err(ErrorKind::BodyTooLarge));
        assert!(decoding(&whole).build().get("http://a/").await.unwrap().headers().is_empty());
    }
}

/// A response whose body is in `codings`, in that order, and has `padding` behind each of them.
fn layered(codings: &[Coding], body: &[u8], padding: &[u8]) -> Vec<u8> {
    let coded = codings.iter().fold(body.to_vec(), |inner, &coding| {
        let mut outer = Vec::new();
        zerohttp::coding::encode(coding, zerohttp::coding::Level::Fastest, &inner, &mut outer);
        [&outer, padding].concat()
    });
    let names: Vec<_> = codings.iter().map(|coding| coding.as_str()).collect();
    let head = format!("HTTP/1.1 200 OK\r\nContent-Encoding: {}\r\n\r\n", names.join(", "));
    [head.as_bytes(), &coded].concat()
}

#[tokio::test]
async fn codings_are_undone_in_layers_and_padding_is_skipped() {
    let body: Vec<u8> = (0..30_000u32).flat_map(u32::to_le_bytes).collect();
    let decoded = async |wire| both_ways(closing_after(wire).decompress(true).build()).await;
    for &inner in Coding::ALL {
        for &outer in Coding::ALL {
            for codings in [&[inner][..], &[inner, outer], &[inner, outer, inner]] {
                assert!(
                    decoded(layered(codings, &body, b"\0\r\n")).await.unwrap() == body,
                    "{codings:?}"
                );
            }
        }
        assert_eq!(
            decoded(layered(&[inner; 2], b"x", b"\nmore text")).await,
            Err(ErrorKind::Decode)
        );
        let too_deep = layered(&[inner; 4], b"x", b"");
        let left = decoded(too_deep.clone()).await.unwrap();
        assert!(too_deep.ends_with(&[b"\r\n\r\n", &left[..]].concat()));
    }
}

#[cfg(feature = "gzip")]
#[tokio::test]
async fn a_download_of_nothing_but_compressed_padding_is_refused() {
    let wire = layered(&[Coding::Gzip; 2], b"x", &vec![0; 2 << 20]);
    let client = closing_after(wire).decompress(true).build();
    let (mut response, mut download) = client.get("http://a/").stream().await.unwrap();
    assert_eq!(failure(download.read_body(&mut response).await).0, ErrorKind::Decode);
}

#[cfg(feature = "gzip")]
#[tokio::test]
async fn what_cannot_be_decoded_is_not_asked_for_and_left_alone() {
    let (client, log) = answering(|seen| match seen.field("range") {
        Some(_) => reply(206, "Content-Encoding: gzip\r\n", "part"),
        None => reply(200, "Content-Encoding: rot13\r\n", "mreb"),
    });
    let (client, mut request) =
        (client.decompress(true).build(), request(Method::GET, "http://a/"));
    assert_eq!(text(send(&client, &mut request).await), "mreb");
    assert!(log.last().field("accept-encoding").unwrap().contains("gzip"));
    assert_eq!(text(send(&client, request.set_byte_range(4..)).await), "part");
    assert_eq!(log.last().field("accept-encoding"), None);
}

#[tokio::test]
async fn an_upstreams_fault_is_not_blamed_on_a_handlers_client() {
    let server = TestServer::new(async |ctx: &mut RequestCtx| -> zerohttp::Result {
        let wire = reply(200, "Content-Encoding: rot13\r\n", "{");
        let mut upstream = closing_after(wire).build().get("http://a/").await?;
        match ctx.request.path() {
            "/decode" => upstream.decode_body(100)?,
            #[cfg(feature = "json")]
            "/json" => Response::new().set_body("{").json::<()>()?,
            _ => _ = closing_after("nonsense\r\n\r\n").build().get("http://a/").await?,
        }
        Ok(())
    });
    for (path, status) in [("/decode", 500), ("/json", 500), ("/malformed", 502)] {
        let response = server.get(path).await.unwrap();
        assert_eq!(response.status(), status, "{path}");
    }
}

#[tokio::test]
async fn a_cookie_goes_back_in_the_bytes_that_were_set() {
    let fields = b"Set-Cookie: \xe9=1\r\nSet-Cookie: \xe8=2\r\nSet-Cookie: \xc3\xa9=a\tb\r\n";
    let (client, _) = in_memory(async |mut peer| {
        peer.request().await?;
        peer.send([b"HTTP/1.1 204 X\r\n", &fields[..], b"\r\n"].concat()).await?;
        let expected =
            b"GET / HTTP/1.1\r\nHost: a\r\nCookie: \xe9=1; \xe8=2; \xc3\xa9=a\tb\r\n\r\n";
        let sent = peer.take(expected.len()).await?;
        peer.send(ok(&(sent == expected).to_string())).await
    });
    let client = client.cookie_jar(CookieJar::new()).user_agent("").timeout(secs(5)).build();
    client.get("http://a/").await.unwrap();
    assert_eq!(text(client.get("http://a/").await), "true");
}
