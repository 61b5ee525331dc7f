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

#[tokio::test]
async fn behind_a_proxy_or_a_dialer_every_address_has_to_pass() {
    let proxy = Mock::answering(|_| ok("reached")).await;
    let ((_first, good), (_second, bad)) = (closed_port(), closed_port());
    let proxied = || Client::builder().proxy(Proxy::all(&proxy.url("/")).unwrap());
    let dialled = || answering(|_| ok("reached")).0;
    for builder in [&proxied as &dyn Fn() -> ClientBuilder, &dialled] {
        let client =
            |all| resolving_to(builder(), all).address_filter(move |it| it == good).build();
        let (passing, mixed) = ([good], [good, bad]);
        assert_eq!(text(client(&passing).get("http://a.test/").await), "reached");
        for url in ["http://a.test/".to_owned(), format!("http://{bad}/")] {
            assert_eq!(failure(client(&mixed).get(url).await).0, ErrorKind::AddressForbidden);
        }
    }
    assert_eq!(proxy.log.connections(), 1);
}

#[tokio::test]
async fn a_filter_is_shown_the_ipv4_address_inside_a_mapped_one() {
    let mock = Mock::answering(|_| ok("secret")).await;
    let client = Client::builder().address_filter(|it| !it.ip().is_loopback()).build();
    let result = client.get(format!("http://[::ffff:127.0.0.1]:{}/", mock.addr.port())).await;
    assert_eq!((failure(result).0, mock.log.connections()), (ErrorKind::AddressForbidden, 0));
}
