//! The address filter. Every address here is a mock's on loopback, and every name is resolved here.

use std::future::ready;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use zerohttp::client::{ClientBuilder, ErrorKind, PipelineClient, Proxy};
use zerohttp::{Client, Method, Response};

use crate::support::*;

fn resolving_to(builder: ClientBuilder, addresses: &[SocketAddr]) -> ClientBuilder {
    let addresses = addresses.to_vec();
    builder.resolver(move |_| ready(Ok(addresses.clone())))
}

#[tokio::test]
async fn no_spelling_and_no_way_of_calling_reaches_a_private_address() {
    let mock = Mock::answering(|_| ok("secret")).await;
    let guarded = || resolving_to(Client::builder(), &[mock.addr]).public_addresses_only();
    for host in ["127.0.0.1", "[::ffff:127.0.0.1]", "a.test", "localhost", "2130706433", "0x7f.1"] {
        let url = format!("http://{host}:{}/", mock.addr.port());
        let (request, response) = (&mut request(Method::GET, &url), &mut Response::new());
        let (client, fixed) = (guarded().build(), guarded().build_host(&url).unwrap());
        let errors = [
            client.get(&url).await.unwrap_err(),
            client.send_streaming(request, response).await.unwrap_err(),
            client.open(request).await.unwrap_err(),
            PipelineClient::new(fixed).send(request, response).await.unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::AddressForbidden, "{error}");
            assert!(error.to_string().contains("127.0.0.1") && !error.may_have_been_received());
        }
    }
    assert_eq!(mock.log.connections(), 0);
}

#[tokio::test]
async fn each_redirect_and_each_address_of_a_name_is_judged() {
    let inner = Mock::answering(|_| ok("secret")).await;
    let location = format!("Location: {}\r\n", inner.url("/"));
    let outer = Mock::answering(move |_| reply(302, &location, "")).await;
    let (seen, allowed) = (Arc::new(Mutex::new(Vec::new())), outer.addr);
    let asked = Arc::clone(&seen);
    let client = resolving_to(Client::builder(), &[inner.addr, outer.addr])
        .address_filter(move |address| (asked.lock().unwrap().push(address), address == allowed).1);

    assert_eq!(failure(client.build().get("http://a.test/").await).0, ErrorKind::AddressForbidden);
    assert_eq!(*seen.lock().unwrap(), [inner.addr, outer.addr, inner.addr]);
    assert_eq!((outer.log.connections(), inner.log.connections()), (1, 0));
}

/// A name whose first address is refused. Nothing is dialled: every connection is a pipe.
fn filtered(builder: ClientBuilder) -> ClientBuilder {
    let addresses = ["127.0.0.2:80", "127.0.0.3:81", "127.0.0.4:82"].map(|it| it.parse().unwrap());
    resolving_to(builder, &addresses).address_filter(move |it| it.ip() != addresses[0].ip())
}

#[tokio::test]
async fn an_http_proxy_gets_an_address_that_passed_and_the_server_gets_the_name() {
    let (client, log) = answering(|seen| match seen.target() {
        "127.0.0.3:81" => reply(503, "", ""),
        "127.0.0.4:82" => "HTTP/1.1 200 OK\r\n\r\n".into(),
        _ => ok("reached"),
    });
    let client = filtered(client).proxy(Proxy::all("me:pw@proxy.test").unwrap()).build();
    for url in ["http://a.test/x", "http://127.0.0.5/x"] {
        assert_eq!(text(client.get(url).await), "reached");
    }
    assert_eq!(failure(client.get("http://127.0.0.2/").await).0, ErrorKind::AddressForbidden);
    let seen = log.requests().into_iter().map(|it| {
        let has_password = it.field("proxy-authorization").is_some();
        format!("{} {} {has_password}", it.line(), it.field("host").unwrap())
    });
    let expected = [
        "CONNECT 127.0.0.3:81 HTTP/1.1 127.0.0.3:81 true",
        "CONNECT 127.0.0.4:82 HTTP/1.1 127.0.0.4:82 true",
        "GET /x HTTP/1.1 a.test false",
        "GET http://127.0.0.5/x HTTP/1.1 127.0.0.5 true",
    ];
    assert_eq!(Vec::from_iter(seen), expected);
}

#[tokio::test]
async fn a_tunnel_for_tls_leads_to_an_address_and_a_refused_password_is_tried_once() {
    let (client, log) = answering(|_| reply(407, "", ""));
    let client = filtered(client).proxy(Proxy::all("me:pw@proxy.test").unwrap()).build();
    assert_eq!(failure(client.get("https://a.test/").await).0, ErrorKind::Proxy);
    assert_eq!((log.last().target(), log.connections()), ("127.0.0.3:81", 1));
}

#[tokio::test]
async fn a_socks_proxy_gets_the_address_and_the_port_that_passed() {
    let (client, _) = in_memory(async |mut peer| {
        peer.take(3).await?;
        peer.send(b"\x05\0").await?;
        let asked = peer.take(10).await?;
        peer.send(b"\x05\0\0\x01\0\0\0\0\0\0").await?;
        peer.serve(|_| ok(&format!("{:?}", &asked[3..]))).await
    });
    let client = filtered(client).proxy(Proxy::all("socks5h://proxy.test").unwrap()).build();
    assert_eq!(text(client.get("http://a.test/").await), "[1, 127, 0, 0, 3, 0, 81]");
}

#[tokio::test]
async fn a_dialer_gets_the_addresses_that_passed() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&asked);
    let client = filtered(Client::builder()).dialer(move |destination| {
        noted.lock().unwrap().push(destination.to_string());
        ready(Err::<tokio::io::Empty, _>(std::io::Error::other("down")))
    });
    assert_eq!(failure(client.build().get("http://a.test/").await).0, ErrorKind::Connect);
    assert_eq!(*asked.lock().unwrap(), ["127.0.0.3:81", "127.0.0.4:82"]);
}

#[tokio::test]
async fn a_filter_is_shown_the_ipv4_address_inside_a_mapped_one() {
    let mock = Mock::answering(|_| ok("secret")).await;
    let client = Client::builder().address_filter(|it| !it.ip().is_loopback()).build();
    let result = client.get(format!("http://[::ffff:127.0.0.1]:{}/", mock.addr.port())).await;
    assert_eq!((failure(result).0, mock.log.connections()), (ErrorKind::AddressForbidden, 0));
}
