//! Going through HTTP and SOCKS5 proxies. Tunnels that carry TLS are tested with TLS.

use std::future::ready;

use zerohttp::Client;
use zerohttp::client::{ErrorKind, Phase, Proxy};

use crate::support::*;

#[tokio::test]
async fn plain_http_is_forwarded_and_not_tunnelled() {
    let proxy = Mock::answering(|_| ok("proxied")).await;
    let direct = Mock::answering(|_| ok("direct")).await;
    let settings = Proxy::all(&format!("http://me:p@ss@{}", proxy.addr)).unwrap();
    let client = Client::builder().proxy(settings.bypass("127.0.0.0/8")).build();

    assert_eq!(text(client.get("http://you:pw@a.test:443/a?b#c").await), "proxied");
    let seen = proxy.log.last();
    assert_eq!(seen.line(), "GET http://a.test:443/a?b HTTP/1.1");
    assert_eq!(seen.field("host"), Some("a.test:443"));
    assert_eq!(seen.field("proxy-authorization"), Some("Basic bWU6cEBzcw=="));
    assert_eq!(text(client.get(direct.url("/")).await), "direct");
    assert_eq!(direct.log.last().field("proxy-authorization"), None);
}

#[tokio::test]
async fn a_proxys_user_and_password_need_no_escapes() {
    let cases = [
        (r"http://ACME\pat:pw@127.0.0.1:3128", "QUNNRVxwYXQ6cHc="),
        (r"ACME%5Cpat:pw@127.0.0.1:3128/", "QUNNRVxwYXQ6cHc="),
        ("http://pat:a b@127.0.0.1:3128", "cGF0OmEgYg=="),
        (" http://pat:é%@127.0.0.1:3128\n", "cGF0OsOpJQ=="),
    ];
    for (url, encoded) in cases {
        let (client, log) = answering(|_| ok(""));
        client.proxy(Proxy::all(url).unwrap()).build().get("http://a.test/").await.unwrap();
        assert_eq!(log.last().field("proxy-authorization"), Some(&*format!("Basic {encoded}")));
    }
}

#[tokio::test]
async fn a_host_client_asks_a_proxy_for_its_own_service_alone() {
    let (client, log) = answering(|_| ok(""));
    let client = client.proxy(Proxy::all("proxy.test").unwrap()).build_host("a.test:81").unwrap();
    for url in ["/x", "http://elsewhere.test/x"] {
        client.get(url).await.unwrap();
        assert_eq!(log.last().line(), "GET http://a.test:81/x HTTP/1.1");
    }
}

#[test]
fn a_password_with_a_delimiter_in_it_is_not_taken_for_the_proxys_address() {
    for url in
        ["http://me:4711/hunter2@proxy.test", "me:4711#hunter2@proxy.test", "me:?@proxy.test"]
    {
        let shown = format!("{:?}", Proxy::all(url).unwrap());
        assert!(shown.contains("proxy.test:80") && !shown.contains("4711"), "{shown}");
    }
}

#[tokio::test]
async fn a_proxy_for_one_scheme_leaves_the_other_direct() {
    let proxy = Mock::answering(|_| ok("proxied")).await;
    let (direct, address) = (Mock::answering(|_| ok("direct")).await, proxy.addr.to_string());
    let only = Some(address.as_str());
    for (http, https, expected) in [(only, None, "proxied"), (None, only, "direct")] {
        let client = Client::builder().proxy(Proxy::by_scheme(http, https).unwrap()).build();
        assert_eq!(text(client.get(direct.url("/")).await), expected);
    }
}

#[tokio::test]
async fn a_refused_tunnel_names_the_proxy_and_not_its_password() {
    let cases = [
        (reply(407, "", ""), "407"),
        ("HTTP/1.1 200 OK\r\n\r\nstray".into(), "bytes behind it"),
        ("HTTP/1.1 2".into(), "head"),
    ];
    for (wire, cause) in cases {
        let proxy = Proxy::all("me:hunter2@proxy.test:3128").unwrap();
        let error = closing_after(wire).proxy(proxy).build().get("https://a.test/").await;
        let (shown, start) = (format!("{:?}", error.unwrap_err()), "Proxy(a.test:443: while talk");
        assert!(shown.starts_with(start) && shown.contains("proxy.test:3128"), "{shown}");
        assert!(shown.contains(cause) && !shown.contains("hunter2"), "{shown}");
    }
}

/// What a SOCKS5 proxy expects, and what it answers, in turn.
type Dialogue = &'static [(&'static [u8], &'static [u8])];

async fn through_socks(url: &str, dialogue: Dialogue) -> Result<String, zerohttp::client::Error> {
    let (client, _) = in_memory(move |mut peer| async move {
        for (expected, answer) in dialogue {
            assert_eq!(peer.take(expected.len()).await?, *expected);
            peer.send(answer).await?;
        }
        peer.serve(|seen| ok(seen.line())).await
    });
    let client = client.resolver(|_| ready(Ok(vec![([127, 0, 0, 9], 80).into()])));
    let client = client.proxy(Proxy::all(url).unwrap()).build();
    client.get("http://a.test/x").await.map(|response| text(Ok(response)))
}

#[tokio::test(start_paused = true)]
async fn socks_resolves_here_or_there_with_or_without_a_password() {
    const NAME: &[u8] = b"\x05\x01\0\x03\x06a.test\0\x50";
    let here: Dialogue = &[
        (b"\x05\x01\0", b"\x05\0"),
        (b"\x05\x01\0\x01\x7f\0\0\x09\0\x50", b"\x05\0\0\x01\0\0\0\0\0\0"),
    ];
    let there: Dialogue = &[
        (b"\x05\x02\0\x02", b"\x05\x02"),
        (b"\x01\x02me\x02pw", b"\x01\0"),
        (NAME, b"\x05\0\0\x03\x01p\0\0"),
    ];
    assert_eq!(through_socks("socks5://p", here).await.unwrap(), "GET /x HTTP/1.1");
    assert_eq!(through_socks("socks5h://me:pw@p", there).await.unwrap(), "GET /x HTTP/1.1");

    let refusals: [(Dialogue, &str); 3] = [
        (&[(b"\x05\x01\0", b"\x05\xff")], "credentials"),
        (&[(b"\x05\x01\0", b"HTTP/1.1 400")], "not SOCKS5"),
        (&[(b"\x05\x01\0", b"\x05\0"), (NAME, b"\x05\x05")], "refused"),
    ];
    for (dialogue, cause) in refusals {
        let error = through_socks("socks5h://p", dialogue).await.unwrap_err();
        assert_eq!((error.kind(), error.phase()), (ErrorKind::Proxy, Phase::Proxy));
        assert!(error.to_string().contains(cause), "{error}");
    }
}
